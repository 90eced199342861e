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

# With -c 256, the texts outgrow the cache together, and each ends when its own context is full.
@test "run_llama: batches give the texts of separate runs but for rounding, whatever its cache" {
    make -s -C "$ROOT" BUILD="$BUILD" runner
    python "$ROOT/scripts/tiny_gguf.py" tiny.gguf
    python "$BATS_TEST_DIRNAME/cache_ggufs.py"
    local model grid
    for model in tiny window recurrent; do
        grid=(--exec "run_llama -m $model.gguf -t 1 -c 256" --prompts prompts --ignore-eos --top-k '2,3,4' -s 1:2)
        [ $model != recurrent ] || grid+=(-n 5)
        each_text "${grid[@]}" >alone
        sample sweep --per-text --format jsonl "${grid[@]}" --parallel 5 >batched 2>report
        contains "$(cat report)" "$([ $model = recurrent ] && echo 'offers no batches' || echo ' batches')"
        jq -ne --slurpfile a alone --slurpfile b batched '[$a, $b | sort_by(.prompt, .top_k, .seed)] | transpose |
            length == 18 and all(.[0].length == .[1].length) and (map(select(.[0].tokens == .[1].tokens and
            (.[0].perplexity / .[1].perplexity | log | fabs) < 1e-3)) | length) >= 12'
    done
}

# example TEXT: writes the command of the guide that holds TEXT to a file, with JSON for its output.
example() {
    ln -s "$ROOT/data" "$ROOT/scripts" .
    block_with "$1" sample-guide.7 | sed 's/^sample sweep/& --format jsonl/' >example
}

@test "the manual's example finds what the min-p paper did, and scores its texts again" {
    example min-p.txt
    sed -i "s/^sample sweep/& --rows :$(case_count 3 12)/" example
    bash -e example >totals
    jq -se 'map(select(.temp >= 2)) | group_by(.order) |
        map({(.[0].order): (map(.accuracy) | add / length)}) | add | debug |
        .temperature < 0.1 and .["temperature;top_p"] < 0.1 and
        .["temperature;min_p"] > 0.1 and .["top_p;temperature"] > 0.1' totals
    rsvg-convert accuracy.svg >accuracy.png
    bash -e example 2>report | cmp - totals
    [[ $(cat report) == *'texts came from'* && $(cat report) != *evaluations* ]]
}

@test "the manual's example finds what Holtzman et al. did" {
    example self_bleu
    bash -e example >totals
    same "$(wc -l <totals)" 4
    jq -se '. as [$greedy, $pure, $top_k, $nucleus] |
        $greedy.perplexity < $top_k.perplexity and $top_k.perplexity < $nucleus.perplexity and
        $nucleus.perplexity < $pure.perplexity and
        all(.[1:][]; .rep_4 < $greedy.rep_4 and .repetition < $greedy.repetition and .zipf < $greedy.zipf)' totals
}
