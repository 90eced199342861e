#!/usr/bin/env bats
# --as vllm, sglang and mlx-lm: engines that run on a GPU.
load ../common
load ../engines/trials

ENGINES=(vllm@0.35 vllm@0.36 sglang mlx-lm)

# replay ENGINE COUNT [DIFFERING]: all tokens but so many are those that the engine gave. These are
# called near a tie, and few others are.
replay() {
    trials vllm "$2"
    awk -v engine="$1" -f "$ROOT/tests/engines/gpu_trials.awk" trials >adapted
    mv adapted trials
    answer "$1" --format jsonl | jq -r '"\(.token) \(.near_tie)"' >ours
    frozen "$1" | tr ' ' '\n' | paste -d ' ' ours - >both
    same "$(awk '$1 != $3 && $2 != "true"' both | wc -l) $(wc -l <ours)" "0 $(($(frozen "$1" | wc -w)))"
    [ "$(grep -c true both)" -lt $(($2 * 25 / 5)) ]
    same "$(awk '$1 != $3' both | wc -l)" "${3:-0}"
}

even_rows() {
    for _ in {1..12}; do echo 2 1.5 1 0.5 0; done >rows
}

@test "the tokens of vLLM's kernels" {
    replay vllm@0.35 100 24
    replay vllm@0.36 100
}

@test "SGLang's tokens, with either sort" {
    replay sglang 100
    replay sglang@1.0-cuda 60
}

@test "mlx-lm's tokens" {
    replay mlx-lm 100
}

@test "vLLM drops the least logit where its search cannot get below it" {
    kept() { sample -q --as vllm@0.35 -s 1 --prompt-ids 0 --format jsonl "${@:2}" <<<"$1" | jq .kept; }
    same "$(kept '3 2 0 0 0' --top-k 3)" 2
    same "$(kept '3 2 1 1 0' --top-k 3)" 3
    same "$(kept '3 2 1 -9 -9' --min-p 0.01 --top-k 4 --top-p 0.99)" 2
    same "$(kept '3 2 1 -9 -9' --min-p 0.01 --top-p 0.99)" 3
    same "$(kept '3 2 1 -9 -9' --min-p 0.01 --top-k 4 --top-p 0.999)" 3
}

@test "SGLang measures top-p before top-k has cut" {
    same "$(echo 2 1 1 1 1 | sample -q --as sglang --top-k 2 --top-p 0.6 --format jsonl | jq .kept)" 2
}

@test "values that the engines refuse" {
    even_rows
    refused() {
        run -2 sample --as "${@:2}" rows
        [[ $output == *"$1"* ]]
    }
    refused '-1 turns it off' sglang --top-k 0
    refused 'at most 2' sglang --repeat-penalty 2.5
    refused 1e30 sglang --logit-bias 1-inf
    refused 'has no ban_sequence' sglang --ban-sequence 1,2
    refused 'below the size' mlx-lm --temp 1 --top-k 5
    refused '0 to 0.5' mlx-lm --temp 1 --xtc-probability 1 --xtc-threshold 0.6
    refused 'has no min_tokens' mlx-lm --min-tokens 1
    seq -s ' ' 2000 >rows
    refused 'at most 1024' vllm@0.35 --allow 0-1024
}

@test "the draws of vLLM and SGLang move with the prompt's length" {
    even_rows
    for engine in vllm@0.35 sglang; do
        sample -q -s 5 --as $engine --prompt-ids 0 rows >one
        sample -q -s 5 --as $engine --prompt-ids 0,0,0 rows >three
        same "$(head -n 10 three)" "$(tail -n 10 one)"
    done
}

@test "a cut of a dump gives the tokens of the whole" {
    even_rows
    for engine in "${ENGINES[@]}" 'mlx-lm --xtc-probability 0.5'; do
        rm -f whole.logits cut.logits
        # shellcheck disable=SC2086
        sample -q --as $engine -s 9 --temp 1.5 --presence-penalty 0.4 --prompt-ids 1,2,3 \
            --record whole.logits rows >tokens
        sample pack -q --rows 5:12 -o cut.logits whole.logits
        same "$(sample -q --replay cut.logits)" "$(tail -n 7 tokens)"
        sample check -q --replay cut.logits | grep -q 'gives every recorded token'
    done
}

@test "a near tie is reported, and check cannot tell" {
    # Top-p ends within rounding of the second token, so a GPU may keep the third or not.
    for _ in {1..30}; do echo 0 -0.6931472 -1.609438 -1.7917595 -2.014903; done >rows
    for engine in "${ENGINES[@]}"; do
        flags=(--as "$engine" -s 3 --temp 1 --prompt-ids 0)
        sample "${flags[@]}" --top-p 0.75 --format jsonl rows >near 2>warnings
        count=$(grep -c '"near_tie":true' near)
        first=$(jq 'select(.near_tie).row' near | head -n 1)
        grep -q "$count of 30 rows .* near a tie, the first being row $first:" warnings

        for p in 0.7 0.8; do
            sample "${flags[@]}" --top-p $p rows >"tokens$p" 2>warnings
            run -1 grep 'near a tie' warnings
            sample check -q "${flags[@]}" --top-p 0.75 --recorded "tokens$p" rows >"report$p" ||
                same $? 2
        done
        grep -q GPU report0.7 report0.8
        # A seed that gives other tokens in many rows is no pass, even if each is a near tie.
        for p in 0.7 0.8; do
            sample check -q "${flags[@]}" --top-p 0.75 --recorded "tokens$p" rows --format jsonl || true
        done | jq -c 'select(.near_ties) | .ok' >>verdicts
        run -1 sample check -q "${flags[@]}" --top-p 0.7 --recorded tokens0.8 rows
    done
    same "$(sort -u verdicts)" null
}
