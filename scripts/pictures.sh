#!/bin/sh
# Draws the README's pictures of a transcript and a sweep, from the demo's dump.
# Usage: pictures.sh [FOLDER]. The default folder is docs/.
set -eu
root=$(dirname "$0")/..
sample=${BUILD:-$root/build}/sample
folder=${1:-$root/docs}
dump=$root/data/gpt2.logits.zst

# The dump was not sampled with --top-k 15, so some of its tokens are marked as impossible.
"$sample" explain -q --transcript --top-k 15 --unlikely 0.015 --rows 2: --format svg \
    --vocab "$root/data/gpt2-vocab.json" "$dump" >"$folder/sample-transcript.svg"

printf '%s\n' '--top-p 0.5:0.9:0.1' '--min-p 0.01:0.32:x2' '--top-k 2:128:x2' |
    "$sample" sweep -q --settings /dev/stdin -s 1:5 --plot-x entropy \
        --plot-y recorded_kept,log_prob --plot "$folder/sample-sweep.svg" "$dump" >/dev/null
