#!/usr/bin/env bats
# What diff gives on request, and its sums in float.
load ../common

R='1 3 0 2'
DEMO=$ROOT/data/gpt2.logits.zst

# summary FILTER ARGUMENT...: a part of the summary, with numbers to four places.
summary() {
    sample diff -q --format jsonl "${@:2}" | tail -n 1 |
        jq -c "$1 | walk(if type == \"number\" then . * 1e4 | round / 1e4 else . end)"
}

# logs ROW...: the logarithms of rows of probabilities.
logs() {
    printf '%s\n' "$@" | awk '{ for (i = 1; i <= NF; i++) $i = $i ? sprintf("%.9f", log($i)) : "-inf" } 1'
}

four_rows() {
    logs '.5 .3 .2' '.5 .3 .2' '.5 .3 .2' '.5 .3 .2' |
        sample pack -q --recorded <(echo 0 1 2 0) --prompt-ids 2,2 -o a.logits
    logs '.4 .4 .2' '.5 .3 .2' '.1 .3 .6' '.25 .5 .25' >b
    echo '{"x": 0, "\u001b[2Jy": 1, "z": 2}' >vocab.json
}

@test "the total variation counts tokens that one side lacks" {
    logs '.5 .3 .2' >a
    same "$(summary .tv.worst a <(logs '.1 .3 .6'))" 0.4
    same "$(summary '[.tv.worst, .kl.worst]' a <(logs '.625 .375 0'))" '[0.2,0]'
    same "$(summary .tv.worst <(logs '0 1 0') <(logs '.5 0 .5'))" 1
    same "$(summary .tv.worst a --vs '--top-k 1')" 0.5
    same "$(sample diff --format jsonl <(echo "$R") <(echo 11 13 10 12) | jq -s '.[0].tv')" 0
    run -0 sample diff a --vs '--top-k 2' --tolerance tv=0.21
    contains "$output" 'total variation'
    run -1 sample diff a --vs '--top-k 2' --tolerance tv=0.19
}

@test "--stats gives percentiles of KL, and each side's perplexity" {
    four_rows
    # KL is 0.0253, 0, 0.585 and 0.1487. The tokens' p multiply to 0.015 in A, and to 0.018 in B.
    same "$(summary '[.kl_percentiles["10", "50", "99"], .perplexity, .scored_rows]' a.logits b --stats)" \
        '[0.0076,0.087,0.5719,[2.8574,2.7301],4]'
    run -1 sample diff b a.logits --stats
    contains "$output" 'Perplexity on 4 recorded tokens: A 2.7301, B 2.8574 (+4.66%).'
    run -1 sample diff a.logits --vs '--top-k 2' --stats
    contains "$output" $'A 2.8574, B inf.\nB gives 1 of them no probability.'
    run -0 sample diff b b --stats
    contains "$output" 'Perplexity is not known'
}

@test "--worst sorts the rows, and gives the text before each and both sides' leading tokens" {
    four_rows
    same "$(summary '.worst_rows | map([.row, .before])' a.logits b --worst 9)" '[[2,[2,2,0,1]],[3,[2,2,0,1,2]],[0,[2,2]]]'
    same "$(summary '.worst_rows[].leading | map([.token] + .p)' a.logits b --worst 1 --n-probs 1)" '[[0,0.5,0.1],[2,0.2,0.6]]'
    same "$(summary '.worst_rows | map(.row)' a.logits b --worst 9 --by kept --min-p 0.7)" '[2,3,0]'
    same "$(summary '.worst_rows | map(.row)' a.logits b --worst 9 --by kept)" '[]'
    run -1 sample diff a.logits b --worst 1 --vocab vocab.json
    contains "$output" $'Row 2: KL 0.585, total variation 0.4, logit 1.35, overlap 100%\nafter "zzx\\x1b[2Jy"\n'
    contains "$output" '20.00%  60.00%  <- recorded'
    refuses '--by needs --worst' diff a.logits b --by tv
}

@test "--worst and --stats change no other figure, and --rows keeps the text before a row" {
    sample pack -q "$DEMO" --to-dtype bf16 -o b.logits
    local flags
    for flags in 'b.logits --replay' 'b.logits --mirostat 2' 'b.logits --as llama.cpp' '--top-p 0.9 --vs=--temp=2'; do
        read -ra flags <<<"$flags --rows 30:36"
        same "$(summary 'del(.worst_rows, .kl_percentiles, .perplexity, .scored_rows)' "$DEMO" "${flags[@]}" --worst 4 --stats)" \
            "$(summary . "$DEMO" "${flags[@]}")"
    done
    same "$(summary '.worst_rows[0].before' "$DEMO" b.logits --rows 32 --worst 1)" \
        "$(sample -q --replay "$DEMO" --rows 16:32 | jq -sc .)"
}

@test "partial rows give the full rows' perplexity, and no total variation" {
    sample pack -q "$DEMO" --top 5 -o top.logits
    same "$(summary '[.perplexity, .scored_rows, .tv.mean]' "$DEMO" top.logits --stats)" '[[7.5669,7.5669],47,null]'
    run -2 sample diff "$DEMO" top.logits --tolerance tv=0.1
    contains "$output" 'cannot tell'
    logs '.5 .3 .2' | sample pack -q --top 1 -o a.logits
    same "$(summary '.worst_rows[0].leading | map([.token] + .p)' a.logits <(logs '.2 .7 .1') --worst 1 --by logit --n-probs 1)" \
        '[[0,0.5,0.2],[1,null,0.7]]'
}

@test "--shared-ids compares rows of two widths as if the wider were cut" {
    echo "$R" >a
    echo '1 3 0 2.5' >cut.txt
    echo '1 3 0 2.5 9 nan' >wide
    refuses 'add --shared-ids to compare the ids that both have' diff a wide
    for chain in --top-k=2 --as=llama.cpp; do
        same "$(summary . a wide --shared-ids $chain)" "$(summary . a cut.txt $chain)"
        same "$(summary . wide a --shared-ids $chain)" "$(summary . cut.txt a $chain)"
    done
    repeat 2 "$R 7" | sample pack -q --prompt-ids 4 --recorded <(echo 4 1) -o wide.logits
    run -0 sample diff wide.logits <(repeat 2 "$R") --shared-ids --repeat-penalty 2 --stats
    contains "$output" 'ids from 4 on are left out: only wide.logits has them'
    contains "$output" 'Perplexity on 1 recorded token of 2 rows: A 1.553, B 1.553'
    sample pack -q wide.logits --top 2 -o top.logits
    refuses '--shared-ids needs full rows' diff top.logits a --shared-ids
}

@test "the text report's KL has the digits of the exact one" {
    local kernel
    sample pack -q "$DEMO" --to-dtype bf16 -o b.logits
    exits 1 sample diff "$DEMO" b.logits --format jsonl | jq -r 'select(.type == "row") | "\(.logit) \(.kl)"' |
        awk '{ printf "%.3g %.3g\n", $1, $2 }' >exact
    same "$(wc -l <exact)" 47
    for kernel in --kernel=portable -q; do
        exits 1 sample diff "$DEMO" b.logits --list -1 $kernel | awk '$1 ~ /^[0-9]+$/ { print $2, $3 }' | diff - exact
    done
}
