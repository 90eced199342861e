# A cut of a run gives that run's tokens.
load common
load dumps

CHAINS=(
    '--mirostat 1'
    '--mirostat 2 --mirostat-ent 2 --mirostat-lr 0.7'
    '--adaptive-target 0.3 --repeat-penalty 1.5'
    '--as llama.cpp'
    '--as llama.cpp --top-k 2 --min-p 0.7'
    '--as llama.cpp --xtc-probability 0.5 --xtc-threshold 0.05 --presence-penalty 1'
    '--as llama.cpp --mirostat 1'
    '--as llama.cpp --mirostat 2 --mirostat-ent 2 --mirostat-lr 0.7'
    '--as llama.cpp --adaptive-target 0.3 --samplers top_k;adaptive_p'
    '--as ollama'
    '--as llama2.c'
    '--as gemma.cpp --top-k 10'
    '--as transformers --repeat-penalty 1.3'
    '--as vllm --ban-sequence 3,4,5 --ban-sequence 4,9'
    '--as vllm --presence-penalty 1 --frequency-penalty 0.5'
)

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    awk 'BEGIN {
        for (state = 7; row++ < 24;) {
            for (i = 0; i < 16; i++) printf "%.3f ", (state = state * 48271 % 2147483647) / 5e8
            print ""
        }
    }' >rows
}

# results ARGUMENT...: each row's token, its probability, and how many were kept.
results() {
    sample -q --format tsv "$@" >results && tail -n +2 results
}

@test "a cut, a cut of a cut and a recording with --rows give the whole run's results" {
    for chain in "${CHAINS[@]}"; do
        echo "$chain"
        read -ra flags <<<"$chain --prompt-ids 3,4"
        [[ $chain == *gemma* ]] || flags+=(-s 42)
        whole=$(results "${flags[@]}" --record whole.logits rows)
        rest=$(tail -n +6 <<<"$whole") last=$(tail -n +12 <<<"$whole")
        sample pack whole.logits --rows 5: -o recorded.zst
        sample pack "${flags[@]}" rows --rows 5: -o sampled.zst
        same "$(results "${flags[@]}" --rows 5: --record direct.zst rows)" "$rest"
        for cut in recorded.zst sampled.zst direct.zst; do
            same "$(results --replay $cut)" "$rest"
            sample pack $cut -o copy.zst
            sample pack copy.zst --rows 11: -o copy.zst
            same "$(results --replay copy.zst)" "$last"
        done
        results --replay --rows 11: --record again.zst sampled.zst >/dev/null
        same "$(results --replay again.zst)" "$last"
    done
}

@test "explain, check and diff take up a cut's state" {
    sample -q --as llama.cpp -s 42 --mirostat 2 --record whole.logits rows >ids
    sample pack whole.logits --rows 5: -o cut.zst
    sample check -q --replay cut.zst
    sample explain -q --replay --rows 9 whole.logits >whole
    sample explain -q --replay --rows 9 cut.zst | diff whole -
    sample diff -q --replay --vs '--mirostat-lr 0.1' cut.zst
    sample diff -q --replay cut.zst cut.zst
    same "$(sample sweep -q --replay --per-row --format jsonl cut.zst | jq .token | xargs)" "$(tokens --replay cut.zst)"
}

@test "the state is for the recorded chain only, however its flags are written" {
    results --as llama.cpp -s 42 --temp 0.5 --top-k 9 rows --record whole.logits >/dev/null
    sample pack whole.logits --rows 5: -o cut.logits
    sed '1s/sampler_state/unknown_key__/' cut.logits >stateless.logits
    same "$(results --top-k 9 --temp .50 -s 42 --as llama.cpp cut.logits)" "$(results --replay cut.logits)"
    same "$(results --replay --stop-token 0-15 cut.logits)" "$(results --replay -n 1 cut.logits)"
    same "$(results --replay -s 7 --rows 5: whole.logits)" "$(results --replay -s 7 cut.logits)"
    [ "$(results --replay cut.logits)" != "$(results --replay stateless.logits)" ]
    for other in '--temp 0.6' '--mirostat 2' '--logit-bias 1+2' '--as ollama'; do
        read -ra flags <<<"--replay $other"
        same "$(results "${flags[@]}" cut.logits)" "$(results "${flags[@]}" stateless.logits)"
        contains "$(warnings "${flags[@]}" cut.logits)" 'starts afresh at row 5'
        sample pack -q "${flags[@]}" cut.logits -o other.zst
        same "$(results --replay other.zst)" "$(results "${flags[@]}" stateless.logits)"
    done
}

@test "a state that is damaged or absurd is refused" {
    with_state() {
        printf 'LOGITS/1 {"vocab_size":1,"args":["--as","llama.cpp"],"sampler_state":%s}\n\0\0\0\0' "$1"
    }
    same "$(with_state '{"draws":3}' | tokens --replay)" 0
    with_state '[]' | refuses '"sampler_state": it must be an object' --replay
    with_state '{"draws":-1}' | refuses '"draws" must be a whole number' --replay
    with_state '{"mu":"1"}' | refuses '"mu" must be a finite number' --replay
    with_state '{"mu":1e999}' | refuses '"mu" must be a finite number' --replay
    with_state '{"draws":9007199254740991}' | refuses 'out of range' --replay
}

@test "frozen: stored cuts give the tokens that release 1.0.0 gave for their whole runs" {
    for name in llama-xtc mirostat adaptive-p vllm; do
        same "$(tokens --replay "$ROOT/tests/frozen/cuts/$name.logits")" \
            "$(cat "$ROOT/tests/frozen/cuts/$name.tokens")"
    done
}
