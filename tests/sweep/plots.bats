#!/usr/bin/env bats
# A sweep's plots.
load ../common
load sweep

@test "--plot keeps text as text, and refuses at once what it cannot draw" {
    echo 1 2 >row
    echo 0 >$'<a&\1\xff'
    sweep --ban $'@<a&\1\xff|1' --plot plot.svg row >/dev/null
    contains "$(cat plot.svg)" '>@&#60;a&#38;&#65533;&#65533;<'
    refuses '--temp, --top-k and --min-p all vary' sweep --temp 1,2 --top-k 1,2 --min-p 0,1 --plot x.svg row
    refuses 'needs a flag with a list' sweep --temp 1 --plot x.svg row
    refuses 'at most 1000 values of --top-k' sweep --top-k 0:1000 --plot x.svg row
    refuses '--per-row' sweep --temp 1,2 --per-row --plot x.svg row
    refuses 'no/x.svg: No such file' sweep --temp 1,2 --plot no/x.svg row
    same "$(echo x*)" 'x*'
}

# plot ARGUMENT...: of a few small rows, into plot.svg.
plot() {
    random_rows 6 50 1 >rows
    sweep -s 1 --plot plot.svg "$@" rows >table
}

# The plot's texts, between bars.
texts() {
    echo "|$(sed -n 's/^<text[^>]*>\(.*\)<\/text>$/\1/p' plot.svg | paste -sd '|')|"
}

# A line for each curve, with x and y of each of its points.
curves() {
    sed -n 's/^<path d="M\([^h"]*\)" fill="none".*/\1/p' plot.svg | tr L ' '
}

points() {
    curves | awk '{ print NF / 2 }' | xargs
}

@test "one flag gives a curve for each measure, and a band over the seeds" {
    plot --temp 0.5:1.5:0.25 --top-k 9 -s 1:3
    sweep --temp 0.5:1.5:0.25 --top-k 9 -s 1:3 rows | cmp - table
    contains "$(texts)" '|6 rows of 50 logits, mean of 3 seeds (bands: lowest to highest), with --top-k 9. Order: top_k;temperature|'
    # No row has a recorded token, so agreement has no panel. Only the draws depend on the seed.
    same "$(points), $(grep -c '<polygon' plot.svg)" '5 5 5 5 5, 2'
    plot --temp 1,2 --columns mass,entropy
    same "$(points), $(grep -c '<polygon' plot.svg || true)" '2 2, 0'
}

@test "points lie where their values say" {
    echo "$HALVES" >row
    sweep --top-k 1,2,0 --plot-x kept_mean --plot-y mass --plot plot.svg row >/dev/null
    # (1, 50%), (2, 75%) and (4, 100%): the middle one is a third across, and half way up.
    same "$(curves | awk '{ printf "%.2f %.2f %d", ($3 - $1) / ($5 - $1), ($4 - $2) / ($6 - $2), ($6 < $2) }')" '0.33 0.50 1'
    contains "$(texts)" '|90|100|Mass kept (%)|'
    sweep --min-p 0.001,0.01,1 --plot-y mass --plot plot.svg row >/dev/null
    same "$(curves | awk '{ printf "%.2f", ($3 - $1) / ($5 - $1) }')" 0.33
    contains "$(texts)" '|0.001|0.01|1|--min-p (log scale)|'
}

@test "a band runs from the lowest seed to the highest" {
    plot --temp 1,2 -s 1:4 --plot-y log_prob
    same "$(points)" 2
    # How far the mean is from the lowest to the highest, at the first point.
    same "$(echo "$(curves) $(sed -n 's/^<polygon points="\([^"]*\)".*/\1/p' plot.svg | tr , ' ')" |
        awk '{ printf "%.1f", ($2 - $6) / ($12 - $6) }')" "$(column_of log_prob <table | awk '{
            low = high = $1
            for (i = 1; i <= 4; i++) { sum += $i; if ($i < low) low = $i; if ($i > high) high = $i }
            printf "%.1f", (sum / 4 - low) / (high - low) }')"
}

@test "top-k 0 is drawn last, as off" {
    plot --top-k 0,1,2,3 --plot-y kept_mean
    contains "$(texts)" '|1|2|3|off|--top-k|'
    same "$(curves | awk '{ print ($7 > $5 && $8 < $6) }')" 1
}

@test "two flags give curves if one has few values, and else a heat map" {
    plot --top-k 0,5 --temp 1:7 --plot-y entropy
    same "$(points)" '7 7'
    contains "$(texts)" '|--top-k off|--top-k 5|'
    plot --top-k 0,5 --temp 1:7 --plot-y entropy --plot-x top-k
    same "$(points)" '2 2 2 2 2 2 2'
    plot --top-k 0:7 --temp 1:7 --plot-y kept_mean
    # Of the 56 cells, those of top-k 1 are darkest and those of "off" are lightest.
    same "$(grep -c 'width="47.50"' plot.svg)" 56
    same "$(grep 'width="47.50"' plot.svg | grep -nE '#440154|#fde725' | head -2 | cut -d : -f 1 | xargs)" '1 8'
    plot --top-k 0,5 --temp 1:3 --min-p 0,0.1 --plot-y entropy --plot-x temp
    same "$(points)" '3 3 3 3'
}

@test "each line of --settings is a curve, in a single run and from shards" {
    printf '%s\n' '--top-p 0.5:0.9:0.2' '--min-p 0.1,0.2' '--temp 1' '--top-k 0,2:8:x2' '--top-k 16,32' >lines
    plot --settings lines --columns mass
    same "$(points)" '3 2 4 2'
    contains "$(texts)" '|--top-p 0.5 to 0.9|--min-p 0.1 to 0.2|defaults|--top-k 2 to off|--top-k 16 to 32|'
    contains "$(texts)" '|Entropy (nats)|'
    sweep --settings lines --columns mass -s 1 --partial shard rows
    sweep --merge --plot merged.svg shard >/dev/null
    cmp merged.svg plot.svg
    printf '%s\n' '--top-p 0.9 --temp 1:3' '--min-p 0.1 --temp 2:5' >lines
    plot --settings lines --plot-y entropy
    same "$(points)" '3 4'
    contains "$(texts)" '|1|2|3|4|5|--temp|'
}

@test "words are written out, and no line joins them" {
    plot --samplers 'top_k;top_p;min_p;temp|top_k;temp;top_p|temp;top_p;top_k' --top-k 5 --plot-y mass
    contains "$(texts)" '|top_k;top_p;min_p;temp||top_k;temp;top_p||temp;top_p;top_k|--samplers|'
    same "$(points)" ''
    plot --as llama.cpp,ollama,mlx-lm --temp 1,2 --plot-y mass
    contains "$(texts)" '|--as llama.cpp@2026-12|--as ollama@2026-08|--as mlx-lm@0.32|'
}

@test "a measure that is only plotted is computed, and a wrong axis is refused" {
    plot --eps 0.01:0.04:x2 --plot-x EPS --plot-y eps-candidates
    same "$(points) $(grep -c eps_cand table || true)" '3 0'
    refuses '--plot-x needs --plot' sweep --temp 1,2 --plot-x temp rows
    refuses "--plot-x: 'top_p' is not a measure or a flag of this sweep" sweep --temp 1,2 --plot-x top-p --plot x.svg rows
    refuses "--plot-y: 'speed' is not a measure" sweep --temp 1,2 --plot-y speed --plot x.svg rows
    refuses '--top-k has only one value' sweep --temp 1,2 --top-k 1 --plot-x top-k --plot x.svg rows
    refuses 'at most 12 curves' sweep --temp 1:13 --top-k 1,2 --plot-x mass --plot x.svg rows
    refuses 'at most 10000 cells' sweep --temp 1:101 --top-k 1:100 --plot x.svg rows
}
