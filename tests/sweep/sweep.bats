#!/usr/bin/env bats
# A sweep's settings, measures and output.
load ../common
load sweep

@test "lists and ranges, stepped in decimal" {
    echo 1 2 >row
    same "$(swept temp --temp 0.2:1.4:0.1 row)" '0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9 1 1.1 1.2 1.3 1.4'
    same "$(swept temp --temp '0,.5:1.2:.25, 2.50' row)" '0 0.5 0.75 1 2.5'
    same "$(swept min_p --min-p 3e-5:0:-1E-5 row)" '3e-05 2e-05 1e-05 0'
    same "$(swept top_k --top_k 1:3,10:30:10,5:5,1e2:2e2:1e2 row)" '1 2 3 10 20 30 5 100 200'
    same "$(swept eps --eps AUTO,0.25 row)" 'auto 0.25'
    same "$(swept seed -s 7,18446744073709551614:18446744073709551615,10:20:5 row)" \
        '7 18446744073709551614 18446744073709551615 10 15 20'
    same "$(swept logit_bias -l 0-1:1:1,1-inf row)" '0-1 0+0 0+1 1-inf'
    same "$(swept logit_bias -l 0+1,0+2 -l 1+3 row)" '0+1,1+3 0+2,1+3'
    same "$(swept kept_max --ban '|0' --allow '0,1|1' row)" '2 1 1 1'
    same "$(swept samplers --samplers 'top_p,temp|temp;top_p' row)" 'top_p,temp temp;top_p'
    same "$(swept engine --as llama.cpp,OLLAMA row)" 'llama.cpp@2026-12 ollama@2026-08'
}

@test "ranges by a factor" {
    echo 1 2 >row
    same "$(swept eps --eps 0,1e-5:1e-2:x10 row)" '0 1e-05 0.0001 0.001 0.01'
    same "$(swept min_p --min-p '0.3:3e-7: X0.1' row)" '0.3 0.03 0.003 0.0003 3e-05 3e-06 3e-07'
    same "$(swept top_k --top-k '1:100:*3,5:5:x2' row)" '1 3 9 27 81 5'
    same "$(swept temp --temp 1:1.331:x1.1 row)" '1 1.1 1.21 1.331'
    same "$(swept logit_bias -l 0-1:-4:x2 row)" '0-1 0-2 0-4'
    refuses 'list 0 separately' sweep --eps 0:1:x10 row
    refuses 'the same sign' sweep --temp 1:inf:x10 row
    local factor
    for factor in 0.1 1 0 -2 inf; do
        refuses 'its factor does not lead' sweep --temp 1:2:x$factor row
    done
    refuses "'' is not a number" sweep --temp 1:2:x row
    refuses 'seeds take a step' sweep -s 1:8:x2 row
    refuses 'ten million' sweep --temp 1e-300:1:x1.000000000000001 row
}

@test "the last flag turns fastest, and the seed faster still" {
    same "$(echo 1 2 | sweep -s 1,2 --temp 9 --top-k 1,2 --temp 3,4 | cut -f 1-3 | tr '\t\n' ', ')" \
        'top_k,temp,seed 1,3,1 1,3,2 1,4,1 1,4,2 2,3,1 2,3,2 2,4,1 2,4,2 '
}

@test "a wrong list or range is refused before any row is awaited" {
    mkfifo never
    refuses 'FIRST:LAST:STEP' sweep --temp 0.2:0.1:1.4 never
    refuses 'FIRST:LAST:STEP' sweep --temp 0.1:0.1:1 never
    refuses 'FIRST:LAST:STEP' sweep --temp 0:1:0 never
    refuses 'FIRST:LAST:STEP' sweep --temp 0:1:1:1 never
    refuses 'FIRST:LAST:STEP' sweep -s 9:1 never
    refuses 'needs a step' sweep --temp 0.2:0.9 never
    refuses '18 digits' sweep --temp 1e-30:1:0.5 never
    refuses "'inf' is not a decimal" sweep --temp 0:inf:1 never
    refuses 'empty item' sweep --temp 0.8, never
    refuses '--top-p: 1.1 is above the maximum, 1' sweep --top-p 0.9:1.1:0.1 never
    refuses "--top-k: '1.5' is not a whole" sweep --top-k 1:2:0.5 never
    refuses "--seed: '-1'" sweep -s 1,-1 never
    refuses 'has no eta' sweep --as ollama --eta-cutoff 0.1,0.2 never
    refuses 'not one of tsv|csv|jsonl' sweep --format ids never
    refuses 'no setting has that flag' sweep --cost top-k --temp 1,2 never
    refuses "--cost: 'ban'" sweep --cost ban never
}

@test "more than ten million settings are refused without being listed" {
    mkfifo never
    refuses '10000001 settings, and the limit is ten million' sweep -s 0:10000000 never
    refuses 'ten million' sweep -s 0:18446744073709551615 --temp 0:1:1e-17 never
    repeat 3 '--top-k 1:2000' >lines
    refuses 'lines: line 3: these flags make 12000000' sweep -s 1:2000 --settings lines never
}

@test "the measures of a row whose probabilities are known" {
    repeat 16 "$HALVES" >rows
    local grid=(--top-k '1,2,0' --temp '1,0.5' -s 42 rows)
    same "$(swept kept_mean "${grid[@]}")" '1 1 2 2 4 4'
    same "$(rounded mass "${grid[@]}")" '0.5 0.5 0.75 0.75 1 1'
    # Of (2/3, 1/3), (4/5, 1/5), the row itself, and (16, 4, 1, 1)/22.
    same "$(rounded entropy "${grid[@]}")" '0 0 0.636514 0.500402 1.21301 0.822561'
    same "$(rounded mass --ban 0 -l 3+9 --top-k 1,0 rows)" '0.125 0.5'
    sample -q -s 42 rows >drawn
    same "$(rounded top_share -s 42 rows)" "$(awk '{ n += !$1 } END { print n / NR }' drawn)"
    same "$(rounded log_prob -s 42 rows)" \
        "$(awk '{ s -= ($1 > 2 ? 3 : $1 + 1) * log(2) } END { print sprintf("%.6f", s / NR) + 0 }' drawn)"
    same "$(swept agreement -s 42 rows)" ''
    same "$(swept agreement -s 42 --recorded drawn rows)" 1
    { repeat 3 0 && echo 1 && repeat 12 -1; } >some
    same "$(swept agreement --temp 0 --recorded some rows)" 0.75
}

@test "a log-probability far past any sum's usual range" {
    repeat 3 '0 -3e38 -5000' >rows
    same "$(swept log_prob --allow '1|2' rows)" '-3.000000005e+38 -5000'
}

@test "the totals are those of the lines of --per-row" {
    local grid=(--top-p '0.5,0.95,1' --xtc-probability '0,0.5' --cost top-p -s 1:2 --format jsonl "$DEMO")
    sweep "${grid[@]}" >totals
    sweep --per-row "${grid[@]}" >rows
    same "$(jq -n --slurpfile totals totals --slurpfile rows rows '
        def mean(f): map(f) | add / length;
        [$totals[] as $t | $rows
            | map(select([.top_p, .xtc_probability, .seed] == ($t | [.top_p, .xtc_probability, .seed])))
            | (map(.kept) | sort[23]) as $median
            | ([length - $t.rows, mean(.kept) / $t.kept_mean - 1, (map(.kept) | max) - $t.kept_max,
                mean(.mass) - $t.mass, mean(.entropy) - $t.entropy, mean(.is_top) - $t.top_share,
                mean(.log_prob) - $t.log_prob, mean(.agrees) - $t.agreement, mean(.changed) - $t.changed,
                mean(.lost_mass) - $t.lost_mass, (map(.lost_mass) | max) - $t.lost_mass_max]
               | all(fabs < 1e-8)) and $t.kept_median >= $median and $t.kept_median <= $median * 65 / 64]
        | map(select(.)) | length')" 12
}

@test "the median is exact up to 128, and past that a count that is near it" {
    local count
    for count in 3 10 127 128 1000 1001 1900; do
        awk -v n=$count 'BEGIN { for (i = 0; i < 2000; i++) printf "%s ", i < n ? 0 : "-inf"; print "" }'
    done >rows
    same "$(swept kept_median --rows :4 rows) $(swept kept_median rows)" '68.5 128'
    same "$(swept kept_median --rows 3:6 rows) $(swept kept_max rows)" '1001 1900'
}

@test "--cost compares each setting with that flag turned off" {
    repeat 40 "$HALVES" >rows
    same "$(rounded lost_mass --top-p 0.8 --eps 0,auto,0.2,0.3 --cost eps rows)" '0 0 0.125 0.375'
    same "$(rounded lost_mass --top-k 1 --min-p 0.4 --cost --top_k,min-p rows)" 0.5
    same "$(rounded lost_mass --as llama.cpp --top-k 2 --cost top-k rows)" 0.25
    same "$(swept changed --top-k 64 --top-p 0.99 -s 5 --cost top-k "$DEMO")" "$(
        paste <(sample -q --top-k 64 --top-p 0.99 -s 5 "$DEMO") <(sample -q --top-p 0.99 -s 5 "$DEMO") |
            awk '{ n += $1 != $2 } END { if (n) printf "%.10g", n / NR }'
    )"
}

@test "a flag that keeps more mass has a negative loss" {
    printf '%s\n' "$HALVES" '0 0 0 0' >rows
    local flags=(--top-p 0.4 --min-keep 3 --cost min-keep rows)
    same "$(rounded lost_mass "${flags[@]}")" -0.3125
    same "$(rounded lost_mass --per-row "${flags[@]}")" '-0.375 -0.25'
}

@test "a settings file as people type it" {
    random_rows 4 30 1 >rows
    printf -- '--top-k 5 --temp 0.8\n--min-p 0.1,0.2 -s 3\n' >clean
    sweep -s 1:2 --temp 0.5 --settings clean rows >expected
    same "$(cut -f 1-4 expected | tr '\t\n' ', ')" \
        'top_k,temp,min_p,seed 5,0.8,0,1 5,0.8,0,2 0,0.5,0.1,3 0,0.5,0.2,3 '
    local text
    for text in '\xef\xbb\xbf--top-k 5 --temp 0.8\r\n--min-p 0.1,0.2 -s 3\r\n' \
        '--top-k 5 --temp 0.8\r--min-p 0.1,0.2 -s 3' \
        '# mine \\\n\n\t--top_k=5 \\\r\n  --temperature\t.80  # warm\n \nsample --min-p "0.1, 0.2" --seed 3\n\n'; do
        printf '%b' "$text" >typed
        sweep -s 1:2 --temp 0.5 --settings typed rows | cmp - expected
    done
    sweep -s 1:2 --temp 0.5 --settings - rows <clean | cmp - expected
    sweep -s 1:2 --temp 0.5 --settings <(head -1 clean) --settings <(tail -1 clean) rows | cmp - expected
}

@test "a wrong line is named" {
    echo 1 2 >row
    refuses "line 1: 'My' is not a flag; a line holds" sweep --settings <(echo My settings) row
    refuses 'line 3: --top-p: 95 is above 1' sweep --settings <(printf -- '--temp 1\n\n--top-p 95') row
    refuses 'line 1: --rows is not a flag of the chain' sweep --settings <(echo --rows 1) row
    refuses 'line 1: a quote is not closed' sweep --settings <(echo "--temp '1") row
    refuses 'save it as UTF-8' sweep --settings <(printf '\xff\xfe-\0-\0') row
    refuses 'no line of flags' sweep --settings <(echo '# none') row
    refuses 'absent: No such file' sweep --settings absent row
    refuses '--settings: .: is a folder' sweep --settings . row
    refuses 'both come from standard input' sweep --settings - <row
    # shellcheck disable=SC2094 # both only read it
    refuses 'both come from standard input' sweep --settings - --settings row <row
}

@test "a file of ids is read once, so it may be a pipe" {
    same "$(echo 1 2 3 | swept kept_max --temp 1,2,3 --ban @<(echo 0-1))" '1 1 1'
}

@test "users' text stays text in each format" {
    local flags=(--rows 0 -s 1 --vocab "$ROOT/data/gpt2-vocab.json" --dry-sequence-breaker $'=a,"\t\e' "$DEMO")
    same "$(sweep "${flags[@]}" | tail -1 | cut -f 1)" '"\x3da,""\t\x1b"'
    contains "$(sweep --format csv "${flags[@]}")" $'\n"\'=a,""\\t\\x1b",1,1,'
    same "$(sweep --format jsonl "${flags[@]}" | jq -r .dry_sequence_breaker)" $'=a,"\t\e'
}

@test "JSON has nulls for what is missing, and strings for seeds that it would round" {
    echo 1 2 >row
    same "$(sweep --format jsonl -s 9007199254740991 --eps auto,0 row | jq -c '[.seed, .eps, .agreement]' | xargs -d '\n')" \
        '[9007199254740991,"auto",null] [9007199254740991,0,null]'
    same "$(sweep --format jsonl -s 1,9007199254740993 row | jq -sc 'map(.seed)')" '["1","9007199254740993"]'
}

@test "the first line on stderr repeats the run, and the timings are last" {
    sample sweep --top-p 0.9,1 --samplers 'top_p;temp' "$DEMO" >first 2>log
    eval "$(head -1 log)" -q '"$DEMO"' | cmp - first
    same "$(tail -n +2 log | grep -c '^llama_print_timings:') $(wc -l <log)" '5 7'
}

@test "--replay is the base that lists vary" {
    [[ $(swept agreement --replay --temp 0.8,5 "$DEMO") == '1 0.'* ]]
}

@test "a bad row ends the totals, or is passed over" {
    printf '1 2\n2 1\nnan 1\n1 -inf\n' >rows
    run -2 --separate-stderr sweep --temp 0,1 rows
    same "$(column_of rows <<<"$output")" '2 2'
    # shellcheck disable=SC2154
    same "$stderr" $'sample: rows: row 2: token 0 is NaN\nsample: the totals are of rows 0 to 1 only'
    run -2 --separate-stderr sweep --keep-going --ban '|0' rows
    same "$(column_of rows <<<"$output")" '3 2'
    contains "$stderr" 'rows: row 3: setting 2: no candidate'
    run -2 --separate-stderr sweep --keep-going --per-row --ban '|0' --temp 0 rows
    same "$(column_of token <<<"$output")" '1 1 0 1 -1 -1 0 -1'
}

@test "a failed write is an error" {
    run -2 bash -c 'echo 1 2 | sample sweep -q --temp 1,2 >/dev/full'
    same "$output" 'sample: cannot write to standard output: No space left on device'
}

@test "Ctrl-C prints the totals so far and the timings, and leaves no file" {
    mkfifo pipe
    env --default-signal=INT sample sweep --temp 1,2 -s 1 --plot plot.svg pipe >totals 2>log 3>&- &
    local pid=$! code=0
    exec 7>pipe
    # More than a pipe holds, so some of it has been swept when this returns.
    repeat 20000 "$(seq -s ' ' 100)" >&7
    kill -INT $pid
    wait $pid || code=$?
    exec 7>&-
    same $code 130
    local rows
    rows=$(column_of rows <totals | cut -d ' ' -f 1)
    contains "$(cat log)" "the totals are of rows 0 to $((rows - 1)) only"
    contains "$(tail -1 log)" 'total time'
    same "$(echo plot*)" 'plot*'
}

@test "a progress bar with the time left, only at a terminal" {
    local slow='{ for i in 1 2 3 4; do echo 1 2; sleep 0.15; done; } | sample sweep --rows :4 --temp 1,2'
    TERM=xterm script -qec "$slow >table" screen </dev/null >/dev/null
    grep -aqE '[0-9]+% 0:0[0-9] left \[#+\.*\] [2-4] of 4 rows' screen
    same "$(wc -l <table)" 3
    TERM=xterm script -qec "$slow -q" screen </dev/null >/dev/null
    same "$(grep -ac left screen)" 0
    same "$(bash -c "$slow" 2>&1 | grep -c left)" 0
}

@test "an output file replaces only one of its own kind" {
    echo 1 2 | tee a >b
    refuses "'a' does not end in .svg" sweep --temp 1,2 --plot a b
    ln -s a link.svg
    refuses 'link.svg exists and is a different kind of file' sweep --temp 1,2 --plot link.svg a
    refuses 'a exists and is a different kind of file' sweep -s 1 --partial a b
    cmp a b
    sweep --temp 1,2 --plot plot.svg a >/dev/null
    sweep --top-k 1,2 --plot plot.svg a >/dev/null
    contains "$(cat plot.svg)" 'A sweep of --top-k'
}

@test "a thousand settings need no row-sized scratch each" {
    [ -z "${SANITIZED-}" ] || skip 'the sanitizers reserve terabytes of addresses'
    head -c 2000000 /dev/zero >rows
    ulimit -v 262144
    same "$(sweep -j 1 --vocab-size 250000 --top-k 1:100 --temp 1:10 rows | wc -l)" 1001
    same "$(sweep -j 1 --vocab-size 250000 --top-k 4 --repeat-penalty 1.1 -s 1:1000 rows | wc -l)" 1001
    same "$(sweep -j 1 --vocab-size 250000 --as ollama --temp 0 -s 1:1000 --rows 0 rows | wc -l)" 1001
}

@test "--per-row with --vocab has each token's text, and so has --merge" {
    local vocab=(--vocab "$ROOT/data/gpt2-vocab.json") format
    same "$(sweep --per-row --replay --format jsonl "${vocab[@]}" "$DEMO" | jq -j .text)" \
        "$(sample -q --replay "${vocab[@]}" "$DEMO")"
    same "$(swept text --per-row --allow '1|28|262' --rows 0 "${vocab[@]}" "$DEMO")" '"""" "\x3d" " the"'
    sweep --per-row --replay --partial shard "$DEMO"
    for format in csv jsonl; do
        sweep --merge --format $format "${vocab[@]}" shard |
            cmp - <(sweep --per-row --replay --format $format "${vocab[@]}" "$DEMO")
    done
}

@test "a flag given twice, and an engine with no seed and no top-k of 0" {
    echo 1 2 >row
    contains "$(sample sweep --top-p 0.5 --top-p 0.9 row 2>&1)" 'note: --top-p 0.5 is overridden'
    same "$(swept seed -s 1 --as gemma.cpp,llama.cpp row)" ' 1'
    refuses '--cost cannot run this setting without the flag: --top-k' sweep --as gemma.cpp --top-k 1,2 --prompt-ids 1 --cost top-k row
}
