#!/usr/bin/env bats
# Sweeps of texts with --score, --texts, --resume and --parallel.
# shellcheck disable=SC2016,SC2154 # the scorers' shells expand these; run sets stderr
load ../common
load texts

GRID=(--prompts prompts -n 12 --top-p '0.7,0.9,1' --temp '0.8,1' --seed 1:2 --vocab vocab.json)
RUN=(--exec 'toy_runner -l log $FAULT' "${GRID[@]}")

# jq buffers its output, so these scores come only at the end.
LENGTH=(--score "jq '.text | length'")
TWO=(--score "jq -c --unbuffered '{size: (.text | length), \"has-a\": (.text | test(\"a\"))}'")

@test "the scorer gets each text without its stop id, and its prompt's fields as they are written" {
    printf '%s\n' '{"q": "one", "answer" : 12345678901234567890123, "text": "x", "a": {"text": [1.0]} }' >named
    each_text --exec toy_runner --prompts named --prompt-field q -n 40 -s 1:9 --vocab vocab.json \
        --score 'echo >>starts; tee seen | sed "s/.*/1/"' >lines
    same "$(wc -l <starts)" 1
    contains "$(head -1 seen)" '{"q": "one", "answer" : 12345678901234567890123,"prompt_text": "x", "a": {"text": [1.0]},"text":"'
    contains "$(cat lines)" '<|end|>'
    same "$(jq .text seen)" "$(jq '.text | rtrimstr("<|end|>")' lines)"
    texts "${RUN[@]}" --score 'tee seen | sed "s/.*/1/"' >/dev/null
    same "$(jq -r .prompt seen | uniq)" "$(cat prompts)"
}

@test "a score's standard error is over the prompts, or over the seeds of a single prompt" {
    error_of() { printf '%s\n' "${@:2}" >scores && texts --exec toy_runner --vocab vocab.json -n 2 --prompts prompts \
        -s 1:2 --rows "$1" --temp 0 --score 'cat >/dev/null; cat scores' --columns score,score_se | cut -f 2,3 | tail -1; }
    # The prompts' means are 1, 0.5 and 0.
    same "$(error_of : 1 true 0 1 false 0)" $'0.5\t0.2886751346'
    same "$(error_of 0 1e9 1000000004)" $'1000000002\t2'
    each_text "${RUN[@]}" "${TWO[@]}" >lines
    texts "${RUN[@]}" "${TWO[@]}" --format jsonl >totals
    jq -e 'select(.size != (.text | rtrimstr("<|end|>") | length))' lines && false
    same "$(jq -sc 'map(.size * 6, .["has-a"] * 6 | round)' totals)" \
        "$(jq -sc 'group_by(.top_p, .temp) | map((map(.size), map(.["has-a"])) | add)' lines)"
    same "$(texts "${RUN[@]}" "${LENGTH[@]}" --format jsonl | jq .score,.score_se)" "$(jq .size,.size_se totals)"
}

@test "scores are plotted with bands, and go through shards" {
    texts "${RUN[@]}" "${TWO[@]}" --plot single.svg >single
    contains "$(cat single.svg)" 'one standard'
    same "$(grep -cE '>(size|has-a|Perplexity)<' single.svg)" 2
    for rows in 0 1:; do texts "${RUN[@]}" "${TWO[@]}" --rows $rows --partial $rows; done
    texts --merge 1: 0 --plot merged.svg | cmp - single
    cmp single.svg merged.svg
    texts "${RUN[@]}" "${TWO[@]}" --plot x.svg --plot-x size --plot-y has-a --columns size_se >/dev/null
    texts "${RUN[@]}" "${LENGTH[@]}" --rows 0 --partial other
    refuses 'mismatched shard' sweep --merge other 1:
    refuses "'sise' is not a measure" sweep "${RUN[@]}" "${TWO[@]}" --columns sise
}

@test "a scorer that dies or prints nonsense is an error, and loses no text" {
    each_text "${RUN[@]}" | jq -c .tokens >whole
    fails() {
        rm -f file
        run -2 --separate-stderr each_text "${RUN[@]}" --texts file --score "$2"
        contains "$stderr" "$1"
        same "$(jq -c .tokens <<<"$output")" "$(jq -c .tokens file)"
        each_text "${RUN[@]}" --texts file --resume "${LENGTH[@]}" | jq -c .tokens | cmp - whole
    }
    fails 'the scorer exited with status 3' 'read -r line; echo 1; exit 3'
    fails 'the scorer exited with status 4' 'sed s/.*/1/; exit 4'
    fails 'the scorer ended after 2 lines' 'sed -n 1,2s/.*/1/p'
    fails 'more lines than' 'yes 1'
    fails 'longer than 16 KiB' 'cat /dev/zero'
    for line in right NaN 1e999 null '"1"' '[1]' '{}' '{"a":"1"}' ''; do
        fails "line 1 of the scorer is '$line': it must print a number" "sed 's/.*/${line//[/\\[}/'"
    done
    fails 'its first line had the score "a"' 'sed "1s/.*/{\"a\":1}/; 1!s/.*/1/"'
    fails 'its first line had other scores' 'sed "1s/.*/1/; 1!s/.*/{\"score\":1,\"b\":2}/"'
    fails '"length" is the name of another column' 'jq -c "{length: 1}"'
    fails '"a_se" is the name of another column' 'jq -c "{a: 1, a_se: 1}"'
    fails 'starts with a letter' 'jq -c "{\"=1\": 1}"'
    refuses 'needs --vocab' sweep --exec toy_runner "${LENGTH[@]}"
}

@test "--resume prints what one run would have, from any part of the file" {
    # These tokens are a NUL and half of a character.
    printf %s '{"Ġa":0,"Ā":1,"Ã":2,"©":3,"e":4,"fg":5,"h":6,"Ġ":7,"\"":8,"=":9,"Ċ":10,"<|end|>":11}' >vocab.json
    local mode cut
    for mode in --per-text --format=jsonl; do
        texts "${RUN[@]}" $mode "${LENGTH[@]}" --texts full --resume >single
        same "$(wc -l <full)" 36
        for cut in 'head -c 9' 'head -c 3000' 'head -c -1' 'sed 1~3d' 'sed 2~2p' 'sort -r' 'sed s/$/\r/'; do
            $cut full >part
            texts "${RUN[@]}" $mode "${LENGTH[@]}" --texts part --resume | cmp - single
            same "$(jq -c . part | sort -u)" "$(jq -c . full | sort)"
        done
        grep -q '"bytes"' full
        rm full
    done
}

@test "--resume goes on after a crash or Ctrl-C, and repeats no finished text" {
    texts "${RUN[@]}" >single
    FAULT='-d 70' exits 2 texts "${RUN[@]}" --texts file >/dev/null
    local kept
    kept=$(wc -l <file)
    : >log
    FAULT='-w 70' env --default-signal=INT sample sweep "${RUN[@]}" --texts file --resume >/dev/null 2>&1 3>&- &
    for _ in {1..600}; do [ "$(wc -l <log)" = 70 ] || ! kill -0 $! || sleep 0.05; done
    refuses 'another sweep is using' sweep "${RUN[@]}" --texts file --resume
    kill -INT $!
    exits 130 wait $!
    ((kept > 0 && kept < $(wc -l <file) && $(wc -l <file) < 36))
    kept=$(wc -l <file)
    sample sweep "${RUN[@]}" --texts file --resume 2>report | cmp - single
    contains "$(cat report)" "$kept texts came from file"$'\n'"sample: $((36 - kept)) texts of"
    same "$(wc -l <file)" 36
}

@test "with every text present, --resume needs no model, even for flags that read its header" {
    local grid=(--prompts prompts -n 6 --replay --ignore-eos --temp '1,2' --vocab vocab.json --texts file --resume)
    each_text --exec 'toy_runner -l log' "${grid[@]}" "${TWO[@]}" >single
    rm log vocab.json
    each_text --exec 'toy_runner -l log' "${grid[@]}" "${TWO[@]}" | cmp - single
    each_text "${grid[@]}" "${TWO[@]}" | cmp - single
    each_text "${grid[@]}" "${TWO[@]}" --rows 1 | cmp - <(sed -n 3,4p single)
    sed -i 2d file
    refuses "lacks 1 text, so it needs its runner: --exec 'toy_runner -l log'" sweep "${grid[@]}"
    [ ! -e log ]
}

@test "--texts refuses a file of other settings, or of another kind, and leaves it as it is" {
    texts "${RUN[@]}" --texts full >/dev/null
    head -c 5000 full | tee before >file
    rm log
    refuses 'add --resume' sweep "${RUN[@]}" --texts file
    for other in --n-predict=11 --top-p=0.7,0.8,1 --temp=1 --seed=2:3 --stop=a --top-k=3 --hide-special; do
        refuses 'of other settings' sweep "${RUN[@]}" --texts file --resume $other
    done
    refuses 'of another runner' sweep "${RUN[@]}" --texts file --resume --exec toy_runner
    sed '3s/"tokens":\[/&99,/' full >damaged
    refuses 'line 3: it is damaged' sweep "${RUN[@]}" --texts damaged --resume
    sed 's/"texts_version":1/"texts_version":2/' full >later
    refuses 'later version' sweep "${RUN[@]}" --texts later --resume
    printf notes >notes
    refuses 'line 1: this is not a line that --texts wrote' sweep "${RUN[@]}" --texts notes --resume
    refuses prompts sweep "${RUN[@]}" --texts prompts --resume
    refuses 'regular file' sweep "${RUN[@]}" --texts -
    refuses 'needs --texts' sweep "${RUN[@]}" --resume
    sed -i s/two/too/ prompts
    refuses 'of other settings' sweep "${RUN[@]}" --texts file --resume
    cmp before file
    same "$(cat notes)" notes
    [ ! -e log ]
}

@test "--parallel gives the same lines, evaluates each prefix once, and fills its batches" {
    seq 30 >prompts
    local count grid=(--exec 'toy_runner -c 9 -l log' "${GRID[@]}" --repeat-penalty '1,1.5' --per-text)
    texts "${grid[@]}" >single
    sort log >evaluated
    for count in 2 7 256; do
        rm log
        texts "${grid[@]}" --parallel $count | cmp - single
        sort log | cmp - evaluated
    done
    exits 2 texts "${grid[@]}" --exec 'toy_runner -c 9 -l log -d 900' --parallel 7 --texts file >lines
    cmp lines <(head -"$(wc -l <lines)" single)
    sed -i 's/ -d 900//' file
    texts "${grid[@]}" --parallel 5 --texts file --resume | cmp - single
    texts --exec toy_runner -n 9 -s 1:9 --per-text --parallel 4 | cmp - <(texts --exec toy_runner -n 9 -s 1:9 --per-text)
    # One text for each prompt: 32 first rows, and then 9 steps for each 8 prompts.
    seq 32 >prompts
    sample sweep --exec toy_runner --prompts prompts -n 10 --ignore-eos --parallel 8 2>report >/dev/null
    contains "$(cat report)" '320 evaluations of the model, in 36 batches'
    sample sweep --exec 'toy_runner -o' -n 3 --parallel 8 2>report >/dev/null
    contains "$(cat report)" 'offers no batches'
}

@test "tables and plots say which order ran, with the stages that an engine turns on" {
    printf '%s\n' '--top-p 0.9' '--top-p 0.9 --samplers "temperature;top_p"' '--top-p 0.9 --as transformers' >settings
    local grid=(--exec toy_runner -n 3 -s 1 --settings settings --temp '1,2')
    same "$(texts "${grid[@]}" --plot plot.svg --plot-x temp | awk -F '\t' '{ print $NF }' | xargs)" \
        'order top_p top_p;temperature top_p temperature;top_p top_k=50;top_p temperature;top_k=50;top_p'
    contains "$(sed 's/<[^>]*>//g' plot.svg | xargs)" 'Order: top_p;temperature or temperature;top_k=50;top_p'
    same "$(each_text --exec toy_runner -n 1 --as llama.cpp --top-k 3 | jq -r .order)" \
        'top_k;top_p=0.95;min_p=0.05;temperature=0.8'
    same "$(echo 1 2 | texts --temp 2 --min-p 0.1 --format jsonl | jq -r .order)" 'min_p;temperature'
    same "$(echo 1 2 | texts -s 1 --columns rows,order | xargs)" 'seed rows order 1 1 none'
    contains "$(echo 1 2 | sample sweep --top-k 1 2>&1 >/dev/null)" 'the order is top_k'
}

@test "memory does not grow with the prompts, when texts are batched, kept, scored and resumed" {
    ! grep -qaE '__[at]san_init' "$BUILD/sample" || skip 'the sanitizers keep freed memory'
    peak() {
        seq -f "%0200.0f" "$1" | command time -f %M -o peak sample sweep -q --exec toy_runner --prompts - --vocab vocab.json \
            -n 2 -s 1:4 --parallel 8 --texts "$1" --resume --score 'tac | sed s/.*/1/' --format jsonl |
            grep -q "\"texts\":$(($1 * 4))," && cat peak
    }
    local few many
    for _ in written resumed; do
        few=$(peak 300) many=$(peak 3000)
        ((few > 0 && many < few + 500))
    done
}

@test "a frozen file of --texts, and frozen shards with scores, keep opening" {
    local frozen=$ROOT/tests/frozen/scores
    cp "$frozen/texts.jsonl" .
    same_totals() { jq -c --slurpfile now "$1" '. as $old | $now | any(contains($old))' "$frozen/totals.jsonl" | uniq; }
    texts --prompts "$frozen/prompts.jsonl" -n 12 --top-p 0.7,1 -s 1:2 --vocab vocab.json --texts texts.jsonl --resume \
        "${TWO[@]}" --format jsonl >resumed
    same "$(same_totals resumed)" true
    texts --merge "$frozen"/*.sweep --format jsonl >merged
    same "$(same_totals merged)" true
}
