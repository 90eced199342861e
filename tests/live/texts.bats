#!/usr/bin/env bats
# Sweeps of whole texts: the measures by brute force, both runners, and the manual's example.

load ../common
load ../sweep/texts

export PATH=$DEPS/venv/bin:$PATH OMP_NUM_THREADS=1

measures() {
    python "$BATS_TEST_DIRNAME/text_measures.py" "$@"
}

# The last line is on the last branch of the last prompt, so the runner has gone back to reach it.
last_repeats() {
    bash -c "$(tail -1 "$1" | jq -r .command)" >alone
    [ -s alone ]
    tail -1 "$1" | jq -j .text | cmp - alone
}

@test "every measure agrees with brute force, in one group of texts and in several" {
    local count grid
    for count in 1 9 350; do
        seq $count >prompts
        grid=(--exec toy_runner --prompts prompts -n 14 -s 1:3 --allow '0-11|0,1,11' --format jsonl)
        texts "${grid[@]}" --per-text >lines
        texts "${grid[@]}" --columns +distinct_3,distinct_4,prompt_self_bleu >totals
        same "$(measures lines totals)" "$((count * 6 * 4 + 2 * 13)) values agree"
    done
    jq -se 'any(.repetition > 0) and all(.stopped > 0 and .stopped < 1)' totals
}

@test "run_transformers.py: a text is that of a separate run, and has the model's perplexity" {
    each_text --exec "$ROOT/scripts/run_transformers.py -m distilbert/distilgpt2" \
        --prompts "$ROOT/data/prompts.txt" --rows :2 -n 10 --temp 0.7,0.9,1.1 -s 1 >lines
    same "$(measures lines /dev/null distilbert/distilgpt2)" '24 values agree'
    last_repeats lines
}

@test "run_llama: each text is that of a separate run" {
    make -s -C "$ROOT" BUILD="$BUILD" runner
    python "$ROOT/scripts/tiny_gguf.py" tiny.gguf
    each_text --exec 'run_llama -m tiny.gguf -t 1' --prompts prompts -n 16 --temp 0.7,0.9,1.1 -s 1:2 >lines
    same "$(wc -l <lines)" 18
    for count in {1..18}; do
        head -"$count" lines >some
        last_repeats some
    done
}

@test "the manual's example finds what Holtzman et al. did" {
    ln -s "$ROOT/data" "$ROOT/scripts" .
    sed -n '/^\.SH EXAMPLE/,/^\.EE/p' "$ROOT/man/sample-sweep-texts.7" |
        sed "1,/^\.EX/d; \$d; s/\\\\-/-/g; s/\\\\(aq/'/g; s/\\\\e/\\\\/; s/ <<END/ --format jsonl&/" >example
    bash -e example >totals
    same "$(wc -l <totals)" 4
    jq -se '. as [$greedy, $pure, $top_k, $nucleus] |
        $greedy.perplexity < $top_k.perplexity and $top_k.perplexity < $nucleus.perplexity and
        $nucleus.perplexity < $pure.perplexity and
        all(.[1:][]; .rep_4 < $greedy.rep_4 and .repetition < $greedy.repetition and .zipf < $greedy.zipf)' totals
}
