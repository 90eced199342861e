#!/usr/bin/env bats
# Shards, --merge, and the manual's recipe for GNU parallel.
# shellcheck disable=SC2030,SC2031 # each test has a GRID of its own
load ../common
load sweep

GRID=(--top-p '0.6,0.9,1' --temp '0.7,1.3' --seed 1:3 --cost top-p)

# shards INPUT ROWS...: writes a file of each name, with the flags in GRID.
shards() {
    local rows
    for rows in "${@:2}"; do
        sweep "${GRID[@]}" --rows "$rows" --partial "$rows" "$1"
        [ -s "$rows" ]
    done
}

@test "shards by rows join, in any order, into the bytes of a single run" {
    shards "$DEMO" :1 1:20 20:46 46:99
    local format
    for format in tsv csv jsonl; do
        sweep "${GRID[@]}" --format $format --plot single.svg "$DEMO" >single
        sweep --merge --format $format --plot merged.svg 46:99 :1 20:46 1:20 | cmp - single
        cmp single.svg merged.svg
    done
}

@test "so do the lines of --per-row, and settings that depend on earlier rows" {
    random_rows 30 100 1 >rows
    GRID+=(--repeat-penalty '1,1.5' --xtc-probability 0.5 --as llama.cpp)
    shards rows :7 7:
    sweep --merge 7: :7 | cmp - <(sweep "${GRID[@]}" rows)
    GRID+=(--per-row)
    shards rows :7 7:
    sweep --merge 7: :7 | cmp - <(sweep "${GRID[@]}" rows)
}

@test "shards by file, of any format, are numbered through the whole stream" {
    random_rows 5 100 1 >a
    random_rows 9 100 2 | sample pack -q -o b
    random_rows 4 100 3 | zstd -q >c
    GRID+=(--presence-penalty '0,1')
    for file in a b c; do
        sweep "${GRID[@]}" --only ./$file --partial - a b c >$file.sweep
    done
    sweep --merge ./*.sweep | cmp - <(sweep "${GRID[@]}" a b c)
    refuses 'missing shard: no shard holds the rows from 14 on' sweep --merge a.sweep b.sweep
    refuses 'c is not one of the input files' sweep --only c a b
    refuses 'a is listed more than once in' sweep --only a a a
}

@test "files cut by sample pack are shards by themselves" {
    sample pack -q --rows :20 -o a "$DEMO"
    sample pack -q --rows 20: -o b "$DEMO"
    for file in a b; do
        sweep "${GRID[@]}" --partial $file.sweep $file
        sweep -s 1 --mirostat 2 --fresh-state --partial $file.learner $file
    done
    sweep --merge --rows :47 a.sweep b.sweep | cmp - <(sweep "${GRID[@]}" a b)
    refuses 'if these are all, give --rows 0:47' sweep --merge a.sweep b.sweep
    refuses 'depend on earlier rows' sweep --merge --rows :47 a.learner b.learner
}

@test "a missing or repeated shard is refused" {
    shards "$DEMO" :10 10:30 25:30 30:
    refuses 'missing shard: no shard holds rows 0 to 9' sweep --merge 10:30 30:
    refuses 'missing shard: no shard holds rows 10 to 29, between :10 and 30:' sweep --merge :10 30:
    refuses 'missing shard: no shard holds the rows from 30 on' sweep --merge :10 10:30
    refuses 'missing shard: no shard holds rows 47 to 49' sweep --merge --rows :50 :10 10:30 30:
    refuses 'repeated shard: :10 and :10 both hold rows 0 to 9' sweep --merge :10 10:30 30: :10
    refuses 'repeated shard: 10:30 and 25:30 both hold rows 25 to 29' sweep --merge :10 10:30 25:30 30:
    refuses 'cannot use only a part of a shard' sweep --merge --rows 11:30 10:30
    sweep --merge --rows 10:30 10:30 | cmp - <(sweep "${GRID[@]}" --rows 10:30 "$DEMO")
}

@test "a mismatched shard is refused" {
    random_rows 10 100 1 >rows
    random_rows 10 100 2 >others
    echo 1 >ids
    GRID+=(--ban @ids)
    shards rows :5
    local change
    for change in --seed=1:4 --temp=0.7,1.31 --per-row --cost=temp; do
        sweep "${GRID[@]}" $change --rows 5: --partial 5: rows
        refuses 'mismatched shard: :5 and 5: were run with different settings' sweep --merge :5 5:
    done
    shards others 5: :6
    refuses 'different dumps, which differ in row 5' sweep --merge :5 5:
    refuses 'both start at row 0, but of different dumps' sweep --merge :5 :6
    sweep -s 1 --repeat-penalty 2 --prompt-ids 1 --rows :5 --partial a rows
    sweep -s 1 --repeat-penalty 2 --prompt-ids 2 --rows 5: --partial b rows
    refuses 'different prompts' sweep --merge a b
    echo 2 >ids
    shards rows 5:
    refuses 'were run with different settings' sweep --merge :5 5:
}

@test "what is no whole shard is refused" {
    shards "$DEMO" 0:
    head -c -1 0: >short
    refuses 'short: this shard is cut off or damaged' sweep --merge short
    head -c 20 0: >short
    refuses 'short: this shard is cut off or damaged' sweep --merge short
    { head -c 999 0: && printf x && tail -c +1001 0:; } >changed
    refuses 'changed: this shard is cut off or damaged' sweep --merge changed
    refuses 'this is not a shard' sweep --merge "$DEMO"
    refuses 'needs the files' sweep --merge </dev/null
    refuses '--temp cannot be used with --merge' sweep --merge --temp 1 0:
    refuses '--partial needs --seed' sweep --temp 1,2 --partial x "$DEMO"
    refuses 'give --plot to --merge' sweep -s 1 --plot y --partial x "$DEMO"
}

@test "a shard that fails leaves no file, and bad rows that were passed over still count" {
    printf '1 2\nnan 1\n2 1\n' >rows
    refuses 'row 1: token 0 is NaN' sweep -s 1 --partial shard rows
    same "$(echo shard*)" 'shard*'
    run -2 sweep -s 1 --keep-going --partial shard rows
    run -2 --separate-stderr sweep --merge shard
    same "$output" "$(exits 2 sweep -s 1 --keep-going rows 2>/dev/null)"
}

@test "a shard does not decompress the rows before its own" {
    zstd -qdc "$DEMO" >once
    cat once once once once | sample pack -q -o dump
    cp dump damaged
    printf 'not what was here' | dd of=damaged bs=1 seek=900000 conv=notrunc status=none
    refuses 'damaged: row' sweep -s 1 damaged
    shards dump :150
    shards damaged 150:
    sweep --merge :150 150: | cmp - <(sweep "${GRID[@]}" dump)
}

# The manual's recipe, on this machine alone.
recipe() {
    HOME=$PWD parallel --will-cite --sshloginfile hosts --workdir . --joblog sweep.log \
        --resume --resume-failed --return 'part-{#}.sweep' \
        sample sweep -q -j 1 "${GRID[@]}" --rows '{}' --partial 'part-{#}.sweep' "$1" \
        ::: 0:12 12:24 24:36 36:
}

@test "GNU parallel resumes after a worker is killed" {
    echo 2/: >hosts
    # Each worker reads a dump of its own name. The third one's is a pipe that falls silent.
    for job in 1 2 4; do ln -s "$DEMO" dump-$job; done
    mkfifo dump-3
    mkdir bin
    # shellcheck disable=SC2016
    printf '#!/bin/sh\necho $$ >"pid-$PARALLEL_SEQ"\nexec "%s" "$@"\n' "$BUILD/sample" >bin/sample
    chmod +x bin/sample
    PATH=$PWD/bin:$PATH recipe 'dump-{#}' 3>&- &
    local scheduler=$! code=0
    exec 7>dump-3
    head -c $(($(wc -c <"$DEMO") * 2 / 3)) "$DEMO" >&7
    kill -KILL "$(cat pid-3)"
    exec 7>&-
    wait $scheduler || code=$?
    same $code 1
    refuses 'missing shard: no shard holds rows 24 to 35' sweep --merge part-*.sweep

    rm pid-* dump-3
    ln -s "$DEMO" dump-3
    PATH=$PWD/bin:$PATH recipe 'dump-{#}'
    same "$(echo pid-*)" pid-3
    sweep --merge part-*.sweep | cmp - <(sweep "${GRID[@]}" "$DEMO")
}

# merged CUTS ARGUMENT...: the shards of those --rows give what a single run gives.
merged() {
    local rows mode
    for mode in --columns=rows,kept_mean,kept_max,mass,entropy,log_prob,agreement,recorded_kept --per-row; do
        rm -f ./*.part
        for rows in $1; do sweep "${@:2}" $mode --rows "$rows" --partial "$rows.part"; done
        sweep "${@:2}" $mode -j 1 >single
        sweep "${@:2}" $mode -j 3 | cmp - single
        sweep --merge ./*.part | cmp - single
    done
}

@test "rows after a setting's stop token do not count" {
    random_rows 12 6 5 >rows
    echo 0 0 0 1 0 0 0 2 0 1 0 0 >ids
    local flags=(rows --recorded ids -s 1:2 --top-k 3)
    same "$(swept rows "${flags[@]}" --stop-token '1|2|5')" '4 4 8 8 12 12'
    same "$(swept rows "${flags[@]}" --stop-token 1 --rows 4:)" '6 6'
    same "$(sample explain -q rows --recorded ids --stop-token 1 --rows 4: --format jsonl | jq -s 'map(select(.row)) | length')" 6
    same "$(swept entropy "${flags[@]}" --stop-token 2)" "$(swept entropy "${flags[@]}" --rows :8)"
    same "$(swept row rows --recorded ids --stop-token '1|2' --rows 2: --per-row)" '2 2 3 3 4 5 6 7'
    for stops in 1 '1|2' '1|2|5'; do
        merged ':2 2:4 4:9 9:' "${flags[@]}" --stop-token "$stops"
    done
    sed -i '6s/.*/nan nan nan nan nan nan/' rows
    same "$(swept rows "${flags[@]}" --stop-token 1 -j 3)" '4 4'
}

@test "what partial rows leave unknown is empty, in shards too, and the rest is the full rows'" {
    sample pack -q --rows :12 -o full "$DEMO"
    sample pack -q --top 20 -o short full
    local mode flags=(--top-k '5,0' --temp '0,1' -s 1:2 --cost top-k)
    for mode in --per-row --rows=0:; do
        paste <(sweep "${flags[@]}" $mode --format jsonl short) <(sweep "${flags[@]}" $mode --format jsonl full) >pairs
        same "$(jq -sc '[range(0; length; 2) as $i | .[$i + 1] as $full | .[$i] | del(.certain, .uncertain, .order)
            | to_entries[] | select(.value != null and (.value - $full[.key] | fabs) > 1e-4) | .key] | unique' pairs)" '[]'
    done
    same "$(sweep "${flags[@]}" --temp 1 -s 1 --format jsonl short | jq -c '[.rows, .kept_mean, .entropy != null, .lost_mass]' | xargs)" \
        '[12,5,true,null] [12,null,false,null]'
    merged ':5 5:' short "${flags[@]}"
    sweep short --top-k 2,5,100 -s 1 --plot-y kept_mean --plot short.svg >/dev/null
    sweep full --top-k 2,5,100 -s 1 --plot-y kept_mean --plot full.svg >/dev/null
    same "$(($(grep -o 'm-3.2 0' full.svg | wc -l) - $(grep -o 'm-3.2 0' short.svg | wc -l)))" 1
}

@test "huge numbers in --rows and in ranges are not cut to fit" {
    echo 0 2 >row
    sweep row -s 1 --partial shard
    refuses --rows sweep --merge shard --rows "$(printf '%035d' 1):"
    refuses 1e99999999999 sweep row --temp 1:1e99999999999:1
    refuses 'too small' sweep row --temp 1e-99999999999:2:1
}
