#!/usr/bin/env bats
# The stages and the draw, on rows small enough to work out by hand. Most are kinds of fault that
# samplers have shipped. Each holds on the fast path and on the reference.
load ../common

R='1 3 0 2' # p = .087 .644 .032 .237

# both EXPECTED ROWS FILTER FLAG...: jq's FILTER gives EXPECTED from the jsonl of ROWS.
both() {
    local kernel
    for kernel in "" reference portable; do
        sample -q -s 1 --format jsonl --n-probs 99 ${kernel:+--kernel "$kernel"} "${@:4}" <<<"$2" >out
        same "$(jq -r "$3" out | paste -sd ';')" "$1"
    done
}

# keeps TOKENS ROWS FLAG...: in rank order, and rows apart by semicolons.
keeps() {
    both "$1" "$2" 'select(.kept == (.top | length)) | [.top[].token] | join(" ")' "${@:3}"
}

# draws TOKENS ROWS FLAG...
draws() {
    same "$(tokens "${@:3}" <<<"$2")" "$1"
    same "$(tokens --kernel reference "${@:3}" <<<"$2")" "$1"
    same "$(tokens --format tsv "${@:3}" <<<"$2" | awk '{ for (i = 6; i <= NF; i += 4) print $i }' | xargs)" "$1"
}

# chances PERCENTS ROW FLAG...: the kept tokens' p, in rank order, in hundredths of a percent.
chances() {
    both "$1" "$2" '[.top[].p * 10000 | round] | join(" ")' "${@:3}"
}

@test "the tokens that a seed gives are fixed for ever" {
    local small wide
    small=$(repeat 16 '2 1 0.5 0 -1')
    wide=$(repeat 8 "$(awk 'BEGIN { for (i = 0; i < 200; i++) printf "%s ", 37 * i % 101 / 16 }')")
    draws '0 3 4 0 0 0 0 0 0 0 2 3 0 3 2 1' "$small" -s 42
    draws '0 1 0 0 0 0 0 0 0 0 2 0 0 0 2 1' "$small" -s 42 --top-p 0.8
    draws '35 191 98 150 131 98 150 128' "$wide" -s 7
    draws '150 131 98 150 131 98 150 128' "$wide" -s 7 --top-p 0.5 --temp 0.8
    both '23;23;23;23;23;23;23;23' "$wide" .kept --top-p 0.5 --temp 0.8
}

@test "with no flags, p is the softmax" {
    chances '6439 2369 871 321' "$R"
}

@test "top-p keeps the token that crosses p" {
    keeps '1 3' "$R" --top-p 0.7
    keeps '1' "$R" --top-p 0.64
    chances '7311 2689' "$R" --top-p 0.7
}

@test "top-p stops where the mass equals p" {
    keeps '0 1' '0 0 0 0' --top-p 0.5
    keeps '0 1 2 3 4' '0 0 0 0 0 0 0 0 0 0' --top-p 0.5
    keeps '0 1 2' '7 7 7 7 7 7 7 7 7 7' --top-p 0.3
}

@test "no stage leaves nothing" {
    local flags
    for flags in '--top-p 1e-8' '--top-p 0' '--eps 1' '--min-p 1' '--epsilon-cutoff 1' \
        '--top-n-sigma 1e-9' '--mirostat 2 --mirostat-ent 0'; do
        # shellcheck disable=SC2086
        keeps 1 "$R" $flags
    done
}

@test "a stage at its neutral value keeps even the faintest token" {
    keeps '0 1' '0 -2000' --top-p 1 --typical 1 --min-p 0 --top-n-sigma -1 --top-k -1
}

@test "ties at the top-k edge go to the lower id, and -0 ties with 0" {
    keeps '1 0' '2 5 2 2 0' --top-k 2
    keeps '0 1' '-0 0 -0 0' --top-k 2
    draws 0 '-0 0' --temp 0
}

@test "k of 0, or past the vocabulary, keeps all" {
    keeps '1 3 0 2' "$R" --top-k 9
    keeps '1 3 0 2' "$R" --top-k 0
}

@test "tiny and huge temperatures do not overflow" {
    draws 1 '10 11 9' --temp 1e-38
    draws 1 '3e38 3.1e38 -3e38' --temp 1e-320
    chances '3333 3333 3333' '10 11 9' --temp 1e38
}

@test "huge logits win" {
    keeps '5000 6000' "$(awk 'BEGIN { for (i = 0; i < 32000; i++) printf "%s ", i == 5000 || i == 6000 ? 1e30 : 0 }')" \
        --top-k 0 --top-p 0.95
}

@test "NaN, +inf and a row without a candidate are errors, greedy or not" {
    local flags
    for flags in '--temp 1' '--temp 0' '--top-k 1' '--kernel reference'; do
        # shellcheck disable=SC2086
        {
            refuses 'row 0: token 0 is NaN' $flags <<<'nan 1 2'
            refuses 'row 1: token 1 is +inf' $flags <<<$'0 0 1\n0 inf 1'
            refuses 'row 0: token 1 is +inf' --ban 1 $flags <<<'0 inf 1'
            refuses 'row 0: no candidate: every logit is -inf' $flags <<<'-inf -inf -inf'
            refuses 'no candidate: --allow, --ban and --logit-bias' --ban 0 -l 1-inf $flags <<<'1 2 -inf'
        }
    done
}

@test "a masked token is never drawn" {
    same "$(repeat 20000 '-inf 0 0' | sample -q -s 5 | sort -u | xargs)" '1 2'
}

@test "masks come first, then bias" {
    draws 1 '-3 -2 -4 0' --ban 3- --temp 0
    keeps '3 0' "$R" --allow 0-1,3 --ban 1
    keeps '3 0' "$R" --allow 0 --allow 3 -l 1+100
    keeps '2 1 3' "$R" -l 2+2 -l 2+1.5 -l 0-inf
    keeps '1 3 0 2' "$R" --ban 4-
}

@test "a list of ids reads the same from a file, however it was saved" {
    printf '\xef\xbb\xbfToken IDs\r\n\r\n0;\t3 # the last\r\n' >ids
    keeps '3 0' "$R" --allow @ids
    echo '[0, 3]' >ids
    keeps '1 2' "$R" --ban @ids
}

@test "the repeat penalty lowers negative logits too" {
    draws 1 '-1 -1.5' --prompt-ids 0 --repeat-penalty 2 --temp 0
    draws 1 '2 1.5' --prompt-ids 0 --repeat-penalty 2 --temp 0
}

@test "frequency counts each time, presence once, and only within the window" {
    chances '7311 2689' '2.5 0' --prompt-ids 0,0 --frequency-penalty 0.5 --presence-penalty 0.5
    chances '8176 1824' '2.5 0' --prompt-ids 0,0 --frequency-penalty 0.5 --presence-penalty 0.5 --repeat-last-n 1
    draws '0 1 2 0 1 2' "$(repeat 6 '3 2 1')" --presence-penalty 9 --repeat-last-n 2 --temp 0
    draws '0 1 2 0 0 0' "$(repeat 6 '3 2 1')" --presence-penalty 9 --repeat-last-n -1 --temp 0
}

@test "history follows recorded tokens where there are any" {
    echo '2 2 2' >recorded
    draws '0 0 0' "$(repeat 3 '3 2 1')" --presence-penalty 9 --temp 0 --recorded recorded
}

@test "penalties after a cut or a temperature see what those left" {
    keeps '3 1' "$R" --samplers 'top_k;penalties' --top-k 2 --prompt-ids 1 --presence-penalty 9
    chances '5000 5000' '2 1' --samplers 'temperature;penalties' --temp 0.5 --prompt-ids 0 --presence-penalty 2
}

@test "DRY penalises the token that would extend a repeat" {
    # 0 1 2 has been followed by 3: a repeat of three, one past the allowed two, costs 1 x 2^1.
    chances '3189 3189 3189 432' '0 0 0 0' --prompt-ids 0,1,2,3,0,1,2 --dry-multiplier 1 --dry-base 2 \
        --dry-sequence-breaker none
}

@test "temperature counts where it stands in the chain" {
    keeps '1 3' "$R" --temp 0.5 --top-p 0.8
    keeps '1' "$R" --temp 0.5 --top-p 0.8 --samplers 'temperature;top_p'
    keeps '1' "$R" --temp 0.5 --top-p 0.8 --samplers 'Temp, nucleus'
    keeps '1' "$R" --temp 0.5 --top-p 0.8 --sampler-seq tp
}

@test "min-p comes after top-p unless told otherwise" {
    keeps '1 3' "$R" --min-p 0.3 --top-p 0.7
    keeps '1' "$R" --min-p 0.3 --top-p 0.7 --samplers 'min_p;top_p'
}

@test "a floor cuts into the nucleus, but not the automatic one" {
    keeps '1 3 0' "$R" --top-p 0.99 --eps 0.05
    keeps '1 3 0 2' "$R" --top-p 0.99 --eps auto
}

@test "top-n-sigma uses the population's deviation, without the masked tokens" {
    keeps '1 3' '1 3 0 2 -inf' --top-n-sigma 1.78 # sigma is 1.118, and 1.291 for a sample
    keeps '1 3 0' "$R" --top-n-sigma 1.79
    keeps '0 1' '0 -2' --top-n-sigma 2
}

@test "typical may drop the top, and keeps ties with its last" {
    keeps '3' "$R" --typical 0.2 # the mean logit under p is 2.49
    keeps '1 3' "$R" --typical 0.3
    keeps '1 2 3 4 5 6' '1 0 0 0 0 0 0' --typical 0.2
}

@test "epsilon is a floor on p, and eta lowers it where entropy is high" {
    keeps '1 3' "$R" --epsilon-cutoff 0.1
    keeps '0 1 2 3' '0 0 0 0' --epsilon-cutoff 0.25
    keeps '1 3' "$R" --eta-cutoff 0.3 # min(0.3, 0.548 x 0.388)
    keeps '1' "$R" --epsilon-cutoff 0.3
}

@test "XTC drops all but the last of the likely tokens, on the rows that its coin picks" {
    keeps '3 0 2' "$R" --xtc-probability 1 --xtc-threshold 0.2
    keeps '1 3 0 2' "$R" --xtc-probability 1 --xtc-threshold 0.3
    local struck
    struck=$(repeat 1000 "$R" | sample -q -s 1 --xtc-probability 0.3 --format tsv | grep -c '3$')
    ((struck > 250 && struck < 350))
}

@test "dynamic temperature follows the entropy" {
    # H / ln 2 is 0.840, so the temperature is 0.5 + 0.840.
    chances '6784 3216' '1 0' --dynatemp-range 0.5
}

@test "mirostat keeps its state from row to row" {
    keeps '1;1 3' "$(repeat 2 "$R")" --mirostat 2 --mirostat-ent 0.75 --mirostat-lr 1
    # Zipf's law with s = 2 over 8 tokens and mu = 4 gives k = sqrt(16 / (1 - 1/8)) = 4.3.
    keeps '0 1 2 3' "$(awk 'BEGIN { for (i = 1; i <= 8; i++) printf "%s ", -2 * log(i) }')" --mirostat 1 --mirostat-ent 2
}

@test "adaptive-p favours the token whose p is nearest its target" {
    both 3 "$R" '.top[0].token' --adaptive-target 0.25
    both 1 "$R" '.top[0].token' --adaptive-target 0.6
}

@test "--rows gives the whole run's tokens, with history too" {
    local flags all
    for flags in '--top-p 0.9' '--repeat-penalty 1.5 --dry-multiplier 1 --dry-sequence-breaker none' \
        '--mirostat 2' '--adaptive-target 0.2'; do
        repeat 30 '2 1 0.5 0 -1' >rows
        # shellcheck disable=SC2086
        {
            all=$(tokens -s 3 $flags rows)
            same "$(tokens -s 3 $flags rows --rows 11:20)" "$(cut -d ' ' -f 12-20 <<<"$all")"
            same "$(tokens -s 3 $flags rows --rows 25:)" "$(cut -d ' ' -f 26- <<<"$all")"
            same "$(tokens -s 3 $flags rows --rows :2)" "$(cut -d ' ' -f -2 <<<"$all")"
            same "$(tokens -s 3 $flags rows --rows 7)" "$(cut -d ' ' -f 8 <<<"$all")"
        }
    done
}

@test "rows of more than 64^3 logits, up to the limit of 2^24" {
    local size leaders
    for size in 262145 16777216; do
        head -c $((2 * size)) /dev/zero >row
        leaders=(-q --vocab-size "$size" --dtype f16 -l 7+30 -l 262143+31 -l $((size - 1))+32 row)
        same "$(sample "${leaders[@]}" --min-p 0.1 --format jsonl --n-probs 4 | jq -c '[.top[].token]')" \
            "[$((size - 1)),262143,7]"
        same "$(sample "${leaders[@]}" --top-p 0.8 --format jsonl | jq .kept)" 2
        same "$(sample "${leaders[@]}" --top-k 5 --format jsonl --n-probs 9 | jq -c '[.top[3:][].token]')" '[0,1]'
    done
    refuses 16777216 --vocab-size 16777217 row
}
