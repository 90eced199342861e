#!/usr/bin/env bats
# The command line of plain sampling: flags, output, timings, signals and exit status.
# shellcheck disable=SC2154 # bats sets $stderr and $stderr_lines
load ../common

R='1 3 0 2'

@test "the demo prints the recorded text" {
    run -0 --separate-stderr sample --replay --vocab "$ROOT/data/gpt2-vocab.json" "$ROOT/data/gpt2.logits.zst"
    contains "$output" 'a couple of young men came across a lighthouse'
    same "${stderr_lines[0]}" 'sample --top-p 0.95 --min-p 0.05 --temp 0.8 --seed 11'
}

@test "values out of range are refused, not clamped" {
    refuses '--top-p: 95 is above 1; for 95% write 0.95' --top-p 95 <<<"$R"
    refuses '--temp: -1 is below the least value, 0' --temp -1 <<<"$R"
    refuses "--top-k: '4x' is not a whole number" --top-k 4x <<<"$R"
    refuses "--temp: 'nan' is not a number" --temp nan <<<"$R"
    refuses '--temp: inf is above' --temp inf <<<"$R"
    refuses "--temp: '1e-999' is too small" --temp 1e-999 <<<"$R"
    refuses 'decimals take a point' --temp 0,8 <<<"$R"
    refuses "--min-p: '' is not a number" --min-p '' <<<"$R"
    refuses "--seed: '-2' is not" -s -2 <<<"$R"
    refuses "--seed: '18446744073709551616' is not" -s 18446744073709551616 <<<"$R"
    refuses "--vocab-size: '16777217' is not" --vocab-size 16777217 </dev/null
    refuses "--threads: '0' is not" -j 0 <<<"$R"
    refuses "--format: 'csv' is not one of ids|text|tsv|jsonl" --format csv <<<"$R"
    refuses "--kernel: 'mmx' does not run on this CPU" --kernel mmx <<<"$R"
    refuses "--as: 'gpt' is not one of llama.cpp" --as gpt <<<"$R"
    refuses "--logit-bias: '5' is not an id, a sign and a number" -l 5 <<<"$R"
    refuses 'give the flag again' -l 1-100,3-100 <<<"$R"
    refuses '--exec: the command is empty' --exec ''
    refuses '--allow forces a token' -l 1+inf <<<"$R"
    refuses "--ban: the range '3-1' runs backwards" --ban 3-1 <<<"$R"
    refuses '--rows: 3:3 holds no row' --rows 3:3 <<<"$R"
    refuses "--rows: '1-2' is not" --rows 1-2 <<<"$R"
}

@test "ids that the row does not have are refused" {
    local flag
    for flag in --allow --ban --prompt-ids --stop-token; do
        refuses "$flag: there is no token 4 in a row of 4" $flag 4 <<<"$R"
    done
    refuses '--logit-bias: there is no token 4' -l 4+1 <<<"$R"
    refuses '--rows 5: the input has no such row' --rows 5 <<<"$R"
}

@test "a flag that would be ignored is refused" {
    refuses '--top-k turns on top_k, which --samplers does not list' --samplers top_p --top-k 2 <<<"$R"
    refuses "'top_q' is not a stage" --samplers top_q <<<"$R"
    refuses 'top_k is listed twice' --samplers 'top_k;top-k' <<<"$R"
    refuses 'choose one' --mirostat 2 --adaptive-target 0.5 <<<"$R"
    refuses '--n-probs needs --format jsonl' --n-probs 2 <<<"$R"
    refuses '--format text needs --vocab' --format text <<<"$R"
    refuses '--replay: the input has no recorded flags' --replay <<<"$R"
    refuses '--ignore-eos: the input names no stop ids' --ignore-eos <<<"$R"
}

@test "a mistyped flag or command suggests the right one" {
    refuses 'unknown option --topp; did you mean --top-p?' --topp 0.9
    refuses 'did you mean --temp?' --tmep 1
    refuses 'did you mean --top-k?' -top-k 4
    refuses 'did you mean --seed?' -seed 4
    refuses 'did you mean --repeat-penalty?' --repetition-penalty=1.1
    refuses 'did you mean --keep-going?' --keep-g
    refuses 'unknown option --zzzzzz; --help lists them' --zzzzzz
    refuses "--to-dtype is an option of \`sample pack\`" --to-dtype f16
    refuses "did you mean \`sample info\`?" inof
    refuses '--temp needs a value' --temp
    refuses '--quiet takes no value' --quiet=yes
}

@test "a misplaced command, and a runner's flags, are named as such" {
    refuses 'The command is the first word' -s 1 explain --token 1 rows
    refuses "did you mean \`sample --help\`?" help
    refuses "-ngl is an option of a model's runner" -ngl 99
    refuses 'unknown option --smoothing; --help' --smoothing 1
    refuses 'with the flags that --replay brought: --top-p' --replay --as gemma.cpp "$ROOT/data/gpt2.logits.zst"
}

@test "a flag that does nothing alone earns a warning, unless it is at its default" {
    contains "$(sample --xtc-threshold 0.3 <<<"$R" 2>&1)" '--xtc-threshold does nothing without --xtc-probability'
    run -0 sample --xtc-threshold 0.1 --mirostat 0 --mirostat-ent 3 --repeat-last-n 9 --presence-penalty 1 <<<"$R"
    contains "$output" 'sample --'
    [[ $output != *warning* ]]
}

# shellcheck disable=SC2094 # the slip that is being tested
@test "a recording never replaces an input" {
    repeat 3 "$R" >rows
    ln -s rows link
    echo 1 2 3 >ids
    refuses 'link is also an input' rows --record link
    refuses 'rows is also an input' --record rows <rows
    refuses 'ids is also an input' rows --recorded ids --record ids
    refuses 'standard output has the tokens' rows --record -
    same "$(cat rows ids)" "$(repeat 3 "$R" && echo 1 2 3)"
}

@test "a recording replays its run, also where the input's tokens were the history" {
    repeat 6 '3 2 1' >rows
    echo 2 2 2 1 1 1 >ids
    echo 1 >banned
    run -0 --separate-stderr sample -s 1 --presence-penalty 2 --ban @banned rows --recorded ids --record dump
    contains "$stderr" 'the recording keeps them'
    rm banned
    same "$(sample -q --replay dump)" "$output"
}

@test "control characters in a message are escaped" {
    run -2 sample $'\e[31mred'
    contains "$output" '[31mred: No such file'
    [[ $output != *$'\e'* ]]
}

@test "llama.cpp's spellings work, and options may follow the files" {
    repeat 40 "$R" >rows
    cp rows ./-dash
    local expected
    expected=$(tokens -s 4 --temp 2 --top-k 3 --typical 0.9 -n 30 rows)
    same "$(tokens rows --seed=4 --temperature 2 --top_k 3 --typical-p 0.9 --predict 30)" "$expected"
    same "$(POSIXLY_CORRECT=1 tokens rows -s4 --temp 9 --temp 2 --top-k 3 --typical 0.9 -n30)" "$expected"
    same "$(tokens -s 4 --temp 2 --top-k 3 --typical 0.9 -n 30 -- -dash)" "$expected"
}

@test "several files are one stream, and - is standard input" {
    repeat 8 '2 1 0.5 0 -1' >half
    same "$(tokens -s 42 half - < <(cat half))" '0 3 4 0 0 0 0 0 0 0 2 3 0 3 2 1'
}

@test "a seed from the system differs each time, and the first line repeats the run" {
    repeat 64 '0 0 0 0' >rows
    sample -s -1 --samplers 'temperature;top_k' --top-k 3 --prompt-ids '1, 2' --repeat-penalty 1 rows >first 2>first.log
    sample rows >second 2>second.log
    same "$(wc -l <first)" 64
    run -1 cmp -s first second
    eval "$(head -n 1 first.log) -q rows" | cmp - first
    eval "$(head -n 1 second.log) -q rows" | cmp - second
    same "$(sample -s 18446744073709551615 rows 2>&1 >/dev/null | head -n 1)" 'sample --seed 18446744073709551615'
}

@test "-n and --stop-token end the run" {
    repeat 16 '2 1 0.5 0 -1' >rows
    same "$(tokens -s 42 -n 2 rows)" '0 3'
    same "$(tokens -s 42 -n 0 rows)" ''
    same "$(tokens -s 42 --stop-token 1,4 rows)" '0 3 4'
    same "$(yes "$R" | tokens --temp 0 -n 3)" '1 1 1'
}

@test "--ignore-eos bans the header's stop ids" {
    printf 'LOGITS/1 {"vocab_size":2,"stop":[1]}\n\0\0\0\0\0\0\x80\x3f' >dump
    same "$(tokens --temp 0 dump)" 1
    same "$(tokens --temp 0 --ignore-eos dump)" 0
}

@test "recorded flags can name no file and no command" {
    local args
    echo 0 >ids
    for args in '"--exec","touch ran"' '"--record","ran"' '"--ban","@ids"' '"ran"' '"--vocab","ids"'; do
        printf 'LOGITS/1 {"vocab_size":2,"args":[%s]}\n\0\0\0\0\0\0\x80\x3f' "$args" >dump
        refuses '--replay: the recorded flags' --replay dump
        same "$(tokens --temp 0 dump)" 1
    done
    [ ! -e ran ]
}

@test "tsv and jsonl have row, token, p and kept" {
    same "$(sample -q --top-k 1 --format tsv <<<"$R")" $'row\ttoken\tp\tkept\n0\t1\t1\t1'
    same "$(sample -q -s 2 --top-k 2 --temp 0 --format jsonl --n-probs 5 <<<"$R")" \
        '{"row":0,"token":1,"p":1,"kept":1,"certain":true,"top":[{"token":1,"p":1,"raw_p":0.6439142599}]}'
    same "$(sample -q --ban 1 --temp 0 --format jsonl --n-probs 1 <<<"$R" | jq '.top[0].raw_p')" 0.2368828181
}

@test "a token's text stays one cell of the tsv" {
    printf '%s' '{"\"":0,"a\"b":1,"ĉĊ":2,"Ġ":3}' >vocab.json
    same "$(printf '1 0 0\n0 1 0\n0 0 1\n' | sample -q --temp 0 --vocab vocab.json --format tsv | cut -f 5)" \
        "$(printf '%s\n' text '""""' '"a""b"' '\t\n')"
}

@test "the tokens before a bad row are printed, and --keep-going prints -1 for it" {
    printf '1 2\nnan 1\n2 1\n' >rows
    run -2 --separate-stderr sample -q --temp 0 rows
    same "$output" 1
    same "$stderr" 'sample: rows: row 1: token 0 is NaN'
    run -2 --separate-stderr sample -q --temp 0 --keep-going rows
    same "$output" $'1\n-1\n0'
    run -2 --separate-stderr sample -q --temp 0 --keep-going --format jsonl --n-probs 1 rows
    same "$(jq -c 'select(.token == -1) | [.kept, .top, .error]' <<<"$output")" '[0,[],"rows: row 1: token 0 is NaN"]'
}

@test "the timings are llama.cpp's five lines, and come last" {
    run -0 --separate-stderr sample --prompt-ids 1,2,3 < <(repeat 12 "$R")
    local time=' time = [ 0-9]{7}\.[0-9]{2} ms' rate='\([ 0-9]{5,}\.[0-9]{2} ms per token, [ 0-9]{5,}\.[0-9]{2} tokens per second\)$'
    same "${#stderr_lines[@]}" 6
    [[ ${stderr_lines[1]} =~ ^'llama_print_timings:        load'$time$ ]]
    [[ ${stderr_lines[2]} =~ ^'llama_print_timings:      sample'$time' /    12 runs   '$rate ]]
    [[ ${stderr_lines[3]} =~ ^'llama_print_timings: prompt eval'$time' /     3 tokens '$rate ]]
    [[ ${stderr_lines[4]} =~ ^'llama_print_timings:        eval'$time' /    11 runs   '$rate ]]
    [[ ${stderr_lines[5]} =~ ^'llama_print_timings:       total'$time' /    14 tokens'$ ]]
}

@test "timings hold no inf or nan when nothing was counted, and come as JSON or not at all" {
    run -0 --separate-stderr sample -n 0 <<<"$R"
    contains "$stderr" '0 runs   (    0.00 ms per token,     0.00 tokens per second)'
    same "$(sample -q --timings json <<<"$R" 2>&1 >/dev/null | jq -c '[.sample_runs, .eval_runs, .total_ms > 0]')" '[1,0,true]'
    same "$(sample -s 1 --timings none <<<"$R" 2>&1 >/dev/null)" 'sample --seed 1'
    same "$(sample -q <<<"$R" 2>&1 >/dev/null)" ''
}

@test "a slow producer gets each token before it sends the next row, and Ctrl-C prints the timings" {
    mkfifo rows chosen
    # A background job ignores SIGINT unless told otherwise.
    env --default-signal=INT sample --temp 0 <rows >chosen 2>log &
    local pid=$! token code=0
    exec 7>rows 8<chosen
    printf 'LOGITS/1 {"vocab_size":2}\n\0\0\0\0\0\0\x80\x3f' >&7
    read -r -t 20 token <&8
    same "$token" 1
    printf '\0\0\x80\x3f\0\0\0\0' >&7
    read -r -t 20 token <&8
    same "$token" 0
    kill -INT $pid
    wait $pid || code=$?
    exec 7>&- 8<&-
    same "$code" 130
    contains "$(cat log)" '/     2 runs'
}

@test "a failed write to stdout is an error" {
    run -2 bash -c "sample -q <<<'$R' >/dev/full"
    contains "$output" 'cannot write to standard output: No space left on device'
    run -2 bash -c "sample --help >/dev/full"
    run -2 bash -c "sample -q --record dump <<<'$R' >&-"
    same "$(tokens --temp 0 dump)" 1
    run -2 bash -c "yes '$R' | sample -q | head -n 1 >/dev/null; exit \${PIPESTATUS[1]}"
    contains "$output" 'cannot write to standard output: Broken pipe'
}

@test "at a terminal with no input, the usage is short" {
    run -2 script -qec sample /dev/null
    contains "$output" 'Usage: sample [OPTION]... [FILE]...'
    ((${#lines[@]} < 20))
}

@test "--help is short, and every option of --help-all is in the manual" {
    local command option manual count=0
    for command in '' explain check diff sweep probe pack list info wrap; do
        manual=$(cat "$ROOT"/docs/{sample.1,"sample${command:+-}$command.1",sample-sweep-texts.7}.md)
        for option in $(sample $command --help-all | grep -oE '^  (-., |    )--[a-z-]+' | grep -oE -- '--[a-z-]+'); do
            [[ $manual =~ ${option}[^a-z-] ]] || same "sample $command $option" 'in the manual'
            count=$((count + 1))
        done
    done
    ((count > 200))
}
