#!/usr/bin/env bats
# A cut of a run gives that run's tokens.
load ../common
load ../input/dumps

CHAINS=(
    '--mirostat 1'
    '--mirostat 2 --mirostat-ent 2 --mirostat-lr 0.7'
    '--adaptive-target 0.3 --repeat-penalty 1.5'
    '--as llama.cpp@2026-05'
    '--as llama.cpp@2026-05 --top-k 2 --min-p 0.7'
    '--as llama.cpp@2026-05 --xtc-probability 0.5 --xtc-threshold 0.05 --presence-penalty 1'
    '--as llama.cpp@2026-05 --mirostat 1'
    '--as llama.cpp@2026-05 --mirostat 2 --mirostat-ent 2 --mirostat-lr 0.7'
    '--as llama.cpp@2026-05 --adaptive-target 0.3 --samplers top_k;adaptive_p'
    '--as ollama@2026-05'
    '--as llama2.c'
    '--as gemma.cpp --top-k 10'
    '--as transformers --repeat-penalty 1.3'
    '--as vllm@0.35-torch --ban-sequence 3,4,5 --ban-sequence 4,9'
    '--as vllm@0.35-torch --presence-penalty 1 --frequency-penalty 0.5'
    '--as vllm@0.35'
    '--as sglang --presence-penalty 1'
    '--top-p 0.9'
    '--frequency-penalty 1 --repeat-last-n 3'
    '--as llama.cpp@2026-05 --repeat-penalty 2 --repeat-last-n 2'
    '--dry-multiplier 3 --dry-allowed-length 1 --dry-penalty-last-n 4 --dry-sequence-breaker none'
    '--no-repeat-ngram 2'
    '--top-k 3 --ban-sequence 3,4 --ban-sequence 4,9,2'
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
    sample -q --as llama.cpp@2026-05 -s 42 --mirostat 2 --record whole.logits rows >ids
    sample pack whole.logits --rows 5: -o cut.zst
    sample check -q --replay cut.zst
    sample explain -q --replay --rows 9 whole.logits >whole
    sample explain -q --replay --rows 9 cut.zst | diff whole -
    sample diff -q --replay --vs '--mirostat-lr 0.1' cut.zst
    sample diff -q --replay cut.zst cut.zst
    same "$(sample sweep -q --replay --per-row --format jsonl cut.zst | jq .token | xargs)" "$(tokens --replay cut.zst)"
}

@test "the state is for the recorded chain only, however its flags are written" {
    results --as llama.cpp@2026-05 -s 42 --temp 0.5 --top-k 9 rows --record whole.logits >/dev/null
    sample pack whole.logits --rows 5: -o cut.logits
    sed '1s/sampler_state/unknown_key__/' cut.logits >stateless.logits
    same "$(results --top-k 9 --temp .50 -s 42 --as llama.cpp@2026-05 cut.logits)" "$(results --replay cut.logits)"
    same "$(results --replay --stop-token 0-15 cut.logits)" "$(results --replay -n 1 cut.logits)"
    same "$(results --replay -s 7 --rows 5: whole.logits)" "$(results --replay -s 7 cut.logits)"
    [ "$(results --replay cut.logits)" != "$(results --replay stateless.logits)" ]
    for other in '--temp 0.6' '--mirostat 2' '--logit-bias 1+2' '--as ollama@2026-05'; do
        read -ra flags <<<"--replay $other"
        refuses 'or --fresh-state' "${flags[@]}" cut.logits
        flags+=(--fresh-state)
        same "$(results "${flags[@]}" cut.logits)" "$(results "${flags[@]}" stateless.logits)"
        sample pack -q "${flags[@]}" cut.logits -o other.zst
        same "$(results --replay other.zst)" "$(results "${flags[@]}" stateless.logits)"
    done
}

header() {
    zstd -dcf "$1" | head -n 1 | cut -c 10- | jq -c "$2"
}

@test "a cut holds no history, path or text that its chain does not need" {
    printf 'LOGITS/1 {"vocab_size":4,"tokens":true,"prompt":[2,3],"args":["--seed","1"],%s}\n' \
        '"model":"/SECRET/m.gguf","meta":{"a":"SECRET"},"note":"SECRET"' >whole
    for token in 3 2 0; do printf '\0\0\0\x42%012d%b\0\0\0' 0 "\\0$token"; done >>whole
    echo '{"a":0,"b":1,"SECRET":2,"SECRETS":3}' >vocab.json
    local cut=(--rows 2 --top 1 --vocab vocab.json whole)
    sample pack "${cut[@]}" -o packed.logits
    sample -q --replay "${cut[@]}" --record recorded.logits
    for file in packed.logits recorded.logits; do
        same "$(grep -ac SECRET $file)" 0
        same "$(header $file '[.omitted, .prompt]')" '[4,null]'
        same "$(tokens --replay --format text $file)" a
    done
    sample pack "${cut[@]}" --keep-context -o packed.logits
    sample -q --replay "${cut[@]}" --keep-context --record recorded.logits
    for file in packed.logits recorded.logits; do
        same "$(header $file '[.omitted, .prompt, .model, .meta.a, .note]')" \
            '[null,[2,3,3,2],"/SECRET/m.gguf","SECRET","SECRET"]'
    done
    contains "$(sample pack -q "${cut[@]}" --repeat-penalty 2 --repeat-last-n 3 -o packed.logits 2>&1)" \
        'holds the last 3 of the 4 tokens'
    same "$(header packed.logits '[.omitted, .prompt]')" '[1,[3,3,2]]'
    echo '{"decoder":{"type":"Metaspace","replacement":"_","prepend_scheme":"always"},
        "model":{"vocab":[["_a",0],["b",0],["c",0],["d",0]]}}' | sed 's/_/▁/g' >spaced.json
    sample pack --rows 2 whole -o packed.logits
    same "$(sample -q --replay --vocab spaced.json --format text packed.logits)" ' a'
    sample pack "${cut[@]}" --as vllm@0.35-torch --presence-penalty 1 -o packed.logits
    same "$(header packed.logits .prompt)" '[3,2]'
    sample pack --rows 0 whole -o packed.logits
    same "$(facts '.[0].omitted' packed.logits)" 2
    same "$(header packed.logits '[.omitted, .prompt]')" '[2,null]'
}

@test "every command refuses a chain that needs more history than a cut holds" {
    local chain=(-s 1 --frequency-penalty 1 --repeat-last-n 3) more='needs 4 earlier tokens, and the slice holds 3'
    sample -q "${chain[@]}" --prompt-ids 3,4 --record whole.logits rows >ids
    sample pack whole.logits --rows 5: -o cut.zst
    refuses "$more" --replay --repeat-last-n 4 cut.zst
    for command in explain check 'pack -o out' 'pack --rows 6 -o out'; do
        read -ra words <<<"$command"
        refuses "$more" "${words[@]}" --replay --repeat-last-n 4 cut.zst
    done
    refuses "$more" sweep --replay --repeat-last-n 2,4 --top-k 2,3 cut.zst
    refuses "$more" diff --replay --vs '--repeat-last-n 4' cut.zst
    same "$(tokens --replay --repeat-last-n 2 cut.zst)" "$(tokens --replay --repeat-last-n 2 --rows 5: whole.logits)"
    same "$(tokens --replay --repeat-last-n 9 --prompt-ids "3 4 $(head -n 5 ids | xargs)" cut.zst)" \
        "$(tokens --replay --repeat-last-n 9 --rows 5: whole.logits)"
    # The prompt's length survives, for any chain.
    same "$(tokens --as vllm@0.35 -s 3 cut.zst)" "$(tokens --as vllm@0.35 -s 3 --rows 5: whole.logits)"
    refuses 'or --fresh-state' --as llama.cpp@2026-05 -s 3 cut.zst
    sample explain -q --as llama.cpp@2026-05 cut.zst
}

@test "a cut that could not be replayed is not made" {
    refuses "give the run's --seed, or --recorded" pack --repeat-penalty 2 --rows 5 rows -o cut
    refuses 'earlier rows have no recorded token' pack --keep-context --rows 5 rows -o cut
    printf 'LOGITS/1 {"vocab_size":1,"args":["--prompt-ids","0"]}\n\0\0\0\0' >odd
    refuses 'the recorded flags cannot be run' pack --rows 0 odd -o cut
    [ ! -e cut ]
}

@test "what partial rows left uncertain is still uncertain in a cut" {
    sample pack rows --top 2 --mirostat 2 -s 1 -o whole
    echo '50 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0' >last
    sample pack whole last --rows 24 -o cut
    same "$(sample -q --replay --format jsonl cut | jq .certain)" false
}

@test "a chain that needs what the input lacks is refused, and the flag settles it" {
    for engine in 'vllm@0.35 -s 1' 'sglang -s 1' 'gemma.cpp --top-k 3'; do
        read -ra flags <<<"--as $engine"
        refuses "the prompt's length; give --prompt-ids" "${flags[@]}" rows
        same "$(tokens "${flags[@]}" --prompt-ids '' --record run rows)" "$(tokens "${flags[@]}" --prompt-ids 7 rows)"
        same "$(tokens --replay run)" "$(tokens "${flags[@]}" --prompt-ids 7 rows)"
        same "$(tokens "${flags[@]}" --temp 0 rows)" "$(tokens --temp 0 rows)"
    done
    sample -q --as vllm@0.35 rows
    refuses 'give --prompt-ids' sweep --as vllm@0.35 --seed 1,2 rows
    refuses 'or --dry-sequence-breaker none' --dry-multiplier 1 rows
    refuses 'or --dry-sequence-breaker none' sweep --dry-multiplier 0,1 rows
    printf 'LOGITS/1 {"vocab_size":1,"log_probs":true}\n\0\0\0\0' >logs
    refuses '--values logits' --repeat-penalty 2 logs
    same "$(tokens --repeat-penalty 2 --values logits logs)" 0
}

@test "a dump's model is read only if it is surely its vocabulary" {
    naming() { printf 'LOGITS/1 {"vocab_size":2,"model":"%s"}\n\0\0\0\0\0\0\0\x42' "$1" >dump; }
    mkdir model sparse large
    echo '{"model":{"vocab":{"a":0,"b":1}}}' >model/tokenizer.json
    for path in model model/tokenizer.json; do
        naming $path
        same "$(tokens --format text dump)" b
    done
    echo SECRET | tee secret.txt >tokenizer.json
    echo '{"SECRET":0,"SECRETS":1}' >secret.json
    echo '{"SECRET":1}' >sparse/vocab.json
    echo '{"SECRET":0,"SECRETS":1,"c":2}' >large/vocab.json
    for path in secret.txt tokenizer.json secret.json sparse large; do
        naming $path
        sample dump >said 2>&1
        contains "$(cat said)" 'not surely its vocabulary'
        sample pack --top 1 dump -o out.logits 2>>said
        same "$(cat said out.logits | grep -ac SECRET)" 0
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

@test "frozen: stored cuts give the tokens of their whole runs" {
    for name in llama-xtc mirostat adaptive-p vllm omitted; do
        same "$(tokens --replay "$ROOT/tests/frozen/cuts/$name.logits")" \
            "$(cat "$ROOT/tests/frozen/cuts/$name.tokens")"
    done
}
