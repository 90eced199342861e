#!/bin/sh
# page.sh docs/NAME.N.md: prints that page of the manual in roff. It needs lowdown and GNU sed.
set -eu
page=$(basename "$1" .md)
title=$(echo "${page%.*}" | tr '[:lower:]' '[:upper:]')
date=$(sed -n 's/^## [0-9.]* (\(.*\))$/\1/p' "$(dirname "$0")/../CHANGELOG.md" | head -n 1)

# The title and the line under it become NAME, and the other headings move up a level.
roff=$(sed -e '1s/.*/# NAME/' -e "3s/^/${page%.*} - /" -e 's/^#\(##* \)/\1/' "$1" |
    lowdown -s -tman --nroff-nolinks --out-no-smarty --parse-no-super --parse-no-metadata \
        --parse-no-deflists --parse-no-autolink -M title="$title" -M section="${page##*.}" \
        -M date="$date" -M source=sample)

# Code is bold, and can be pasted: no word is split, and its dashes and quotes are a shell's.
printf '%s\n' "'\\\" t" ".\\\" Made by \`make pages\` from docs/$page.md."
printf '%s\n' "$roff" | sed -E '1d; /^\.(if |sp )/d; /^\.S[HS]$/ { N; s/\n/ /; s/^\.SH.*/\U&/; }' |
    sed -Ez 's/(\n\.S[HS] [^\n]*)\n\.[LP]P/\1/g' |
    sed -E -e '/^\.TH/ { s/$/\n.nr HY 0\n.nh\n.ds AD l\n.ad l/; b; }' \
        -e 's/\\f(C|\[CB\]|\(CB)/\\fB/g; s/-/\\-/g' \
        -e "s/'/\\\\(aq/g; s/\`/\\\\(ga/g; s/\\^/\\\\(ha/g"
