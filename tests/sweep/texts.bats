#!/usr/bin/env bats
# `sample sweep --exec`: whole texts. live/texts.bats checks the measures on many more.
# shellcheck disable=SC2016 # the runner's shell expands $SAMPLE_PROMPT
load ../common
load texts
load ../sample/mock_runner

GRID=(-n 12 --top-p '0.7,0.9,1' --temp '0.8,1' --seed 1:2)

# commands_repeat LINES: each line's command prints the line's text, and its tokens.
commands_repeat() {
    jq -r '.command + "; echo; " + .command + " --format ids | xargs"' "$1" >script
    bash script 2>/dev/null >alone
    jq -r '.text, (.tokens | join(" "))' "$1" | diff - alone
    [ -s alone ]
}

@test "the model evaluates each distinct prefix once" {
    sample sweep --exec 'toy_runner -l log' --prompts prompts "${GRID[@]}" --per-text --format jsonl \
        --timings json >lines 2>report
    same "$(wc -l <lines)" 36
    local distinct tokens
    distinct=$(jq -s '[.[] | range(.length) as $n | [.prompt, .tokens[:$n]]] | unique | length' lines)
    tokens=$(jq -s 'map(.length) | add' lines)
    same "$(wc -l <log)" "$distinct"
    same "$(sort -u log | wc -l)" "$distinct"
    ((distinct < tokens * 3 / 4))
    contains "$(cat report)" "36 texts of $tokens tokens in all took $distinct evaluations"
    same "$(tail -1 report | jq .sample_runs)" "$distinct"
}

@test "each text is that of a separate run, whatever state its sampler keeps" {
    cat >settings <<'END'
--top-p 0.8,0.9
--repeat-penalty 1.5 --dry-multiplier 1 --dry-allowed-length 1 --dry-sequence-breaker none
--mirostat 2 --mirostat-ent 1
--xtc-probability 0.5 --stop-token 3
--min-tokens 5 --stop-token 3 --no-repeat-ngram 2
--as llama.cpp,transformers,ollama,llama2.c,vllm
--ignore-eos
END
    each_text --exec toy_runner --prompts prompts --rows :2 -n 10 -s 4 --settings settings --vocab vocab.json >lines
    same "$(wc -l <lines)" 24
    commands_repeat lines
}

@test "the runner's own prompt has the seed itself, and the others have seeds of their own" {
    same "$(each_text --exec toy_runner -n 9 -s 7 --ignore-eos | jq -r '.tokens | join(" ")')" \
        "$(tokens --exec toy_runner -n 9 -s 7 --ignore-eos)"
    repeat 20 same >prompts
    each_text --exec toy_runner --prompts prompts -n 9 -s 1:3 --ignore-eos >lines
    same "$(jq .run_seed lines | sort -u | wc -l)" 60
    same "$(jq -c .tokens lines | sort -u | wc -l)" 60
    same "$(jq -s -c 'map(select(.seed == 1) | .run_seed)[:3]' lines)" '[1,1100809234,995792945]'
}

@test "a prompt stays text in the command, and in the runner's" {
    jq -n '"it'\''s $(touch a) `touch b` \\n \"; touch c", "two\nlines\té", "--help" | {prompt: .}' -c >prompts
    for runner in toy_runner 'toy_runner -o -p "$SAMPLE_PROMPT"'; do
        each_text --exec "$runner" --prompts prompts -n 5 -s 1 --vocab vocab.json >lines
        same "$(jq .prompt_text lines)" "$(jq .prompt prompts)"
        commands_repeat lines
    done
    same "$(echo ?)" '?'
}

@test "an older runner gives the same lines, by being started again" {
    texts --exec 'toy_runner -c 7' --prompts prompts "${GRID[@]}" --per-text >new
    sample sweep --exec 'toy_runner -c 7 -o -p "$SAMPLE_PROMPT"' --prompts prompts "${GRID[@]}" --per-text >old 2>report
    cmp new old
    contains "$(cat new)" $'\trunner\t'
    contains "$(cat report)" 'starts of the runner'
    refuses '$SAMPLE_PROMPT' sweep --exec 'toy_runner -o' --prompts prompts
}

@test "the measures of texts that are worked out by hand" {
    # The runner counts 0 1 0 1 ..., and each token has p = 3/4 until --allow leaves only 0.
    local runner='echo 1.0986123 0; while read -r id; do [ $id = 0 ] && echo 0 1.0986123 || echo 1.0986123 0; done'
    texts --exec "$runner" -n 6 --temp 0 --allow '0,1|0' -s 1:2 --format jsonl >lines
    same "$(jq -c '[.texts, .length, .stopped, .repetition, .rep_4, .perplexity, .distinct_1,
        .distinct_2, .self_bleu, .zipf] | map(if . then . * 1000 | round / 1000 else . end)' lines)" \
        '[2,6,0,1,0.333,1.333,0.167,0.167,1,0]
[2,6,0,1,0.667,3.331,0.083,0.083,1,null]'
    same "$(texts --exec "$runner" -n 5 --temp 0 --columns repetition,self_bleu | tail -1)" $'0\t0\t\ttemperature'
}

@test "--stop ends a text across tokens, and --hide-special hides the stop id" {
    each_text --exec toy_runner -n 40 -s 1:12 --vocab vocab.json --stop ga --stop 'b\n' --stop cc --hide-special >lines
    same "$(jq -r .end lines | sort -u | xargs)" 'limit stop_id stop_string'
    same "$(jq .text lines | grep -cE 'ga|cc|end')" 0
    commands_repeat lines
    same "$(texts --exec toy_runner -n 40 -s 1:12 --vocab vocab.json --stop ga --stop 'b\n' --stop cc --format jsonl |
        jq '.stopped * 12 | round')" "$(grep -c '"end":"stop' lines)"
    contains "$(texts --exec toy_runner -n 40 -s 1:12 --vocab vocab.json --per-text)" '<|end|>"'
}

@test "--replay and --config give every setting their flags" {
    same "$(texts --exec toy_runner -n 9 -s 1:3 --replay --temp 1,2)" \
        "$(texts --exec toy_runner -n 9 -s 1:3 --top-k 3 --temp 1,2)"
    echo '{"do_sample": true, "top_k": 2, "temperature": 0.5}' >generation_config.json
    each_text --exec toy_runner -n 9 -s 1 --config generation_config.json --temp 1,2 --vocab vocab.json >lines
    same "$(jq -c '[.engine, .top_k, .temp]' lines | sort | xargs)" '[transformers@5.27,2,1] [transformers@5.27,2,2]'
    commands_repeat lines
}

@test "prompts as people save them" {
    each_text --exec toy_runner --prompts prompts -n 3 -s 1 >clean
    same "$(jq -r .prompt_text clean)" "$(cat prompts)"
    printf '\xef\xbb\xbfone\r\n\r\n \t\r\ntwo \t\r\nand three' >windows
    printf 'one\rtwo\rand three\r' >old-mac
    printf '%s\n' '{"prompt": "one", "id": 1}' '{"text": "two"}' '"and three"' >objects
    printf '"%s"\n' one two 'and three' >strings.JSONL
    for file in windows old-mac objects strings.JSONL -; do
        each_text --exec toy_runner --prompts $file -n 3 -s 1 <prompts | cmp - clean
    done
}

@test "prompts may be chat messages, in any field" {
    local chat='[{"role":"system","content":"Be brief."},{"role":"user","content":"it'\''s $(touch a)"}]'
    printf '%s\n' "{\"messages\": ${chat//,/, }}" '{"prompt":"two"}' >usual
    printf '%s\n' "{\"q\":$chat,\"text\":\"no\"}" '{"prompt":"no","q":"two"}' >named
    each_text --exec toy_runner --prompts usual -n 5 -s 1 --vocab vocab.json >lines
    same "$(jq -r .prompt_text lines)" "$chat"$'\ntwo'
    commands_repeat lines
    each_text --exec toy_runner --prompts named --prompt-field q -n 5 -s 1 --vocab vocab.json | cmp - lines
    each_text --exec toy_runner --send-messages "$chat" -n 5 -s 1 --vocab vocab.json | cmp - <(head -1 lines)
    refuses 'line 1: it has no string or list of messages in the field "Q"' sweep --exec toy_runner --prompts named --prompt-field Q
    refuses 'does not offer the "messages" request' sweep --exec 'toy_runner -o' --prompts usual
    refuses '"role" and "content"' sweep --exec toy_runner --prompts <(echo '{"messages":[{"role":"user"}]}')
    refuses "the last message is the assistant's" --exec toy_runner --send-messages "${chat/user/assistant}"
}

@test "a table or JSON of any name is refused, and --prompts-format settles it" {
    read_as() { printf %b "$1" | each_text --exec toy_runner -n 1 --prompts - "${@:2}" | jq -sc 'map(.prompt_text)'; }
    local file
    for file in '["a","b"]' '\xef\xbb\xbf[\r\n "a",\r\n "b"\r\n]' ' [{"prompt":"a"},\n{"prompt":"b"}]' '"a"\n"b"' \
        '"a"\n{"prompt":"b"}' '# set\n{"prompt":"b"}' 'Prompt\na' 'id,query\n1,a b' 'My set\n"Row no";"Text"\n1;a' '1\ta\n2\tb' '1,a b\n2,"c, d"'; do
        refuses 'give --prompts-format text' sweep --exec toy_runner --prompts <(printf %b "$file")
    done
    refuses 'line 1: in JSON lines' sweep --exec toy_runner --prompts <(printf '{\n"prompt":"a"\n}')
    same "$(read_as '"a"\r\n"b\\\\n"' --prompts-format jsonl)" '["a","b\\n"]'
    same "$(read_as '["a"]\n{"b":1}' --prompts-format text)" '["[\"a\"]","{\"b\":1}"]'
    same "$(read_as '[INST] Hi\nWell, text\n1,000 men')" '["[INST] Hi","Well, text","1,000 men"]'
    same "$(read_as '"Go."\n"No," he said')" '["\"Go.\"","\"No,\" he said"]'
}

@test "a runner that dies unseen, or prints a stray line, gives no totals" {
    fails() {
        run -2 --separate-stderr texts -n 6 --ignore-eos -s 1:3 --exec "$2"
        # shellcheck disable=SC2154 # run sets it
        contains "$stderr" "$1" && same "$output" ''
    }
    fails 'status 3' 'toy_runner -d 4 | cat'
    fails 'status 3' 'toy_runner -o -d 4 | cat'
    fails 'header has room for 9' 'toy_runner -c 9 -d 4; true'
    fails 'before its first row' 'toy_runner -d 0; true'
    # Both settings draw 0 0, and then they part.
    refuses 'had continued before' sweep -n 4 --temp 0 --logit-bias 1+0,1+2 --exec \
        'echo 9 0; read -r id; [ -e ran ] && exit; touch ran; echo 9 0; while read -r id; do echo 1 0; done'
    fails 'messages on standard error' "$(mock 'header \"stop\":[7]; row 0
        while read -r; do { echo hey; row 1; } >both; cat both; done')"
    refuses 'messages on standard error' sweep -n 3 --exec 'printf "0 2\n5 5\n"; while read -r id; do printf "2 0\n0 2\n"; done'
    same "$(texts --exec 'toy_runner -o -c 4 | cat' -n 6 -s 1:3)" "$(texts --exec 'toy_runner -c 4' -n 6 -s 1:3)"
    same "$(each_text --exec 'yes 0 1' -n 3 --temp 0 | jq -c .tokens)" '[1,1,1]'
}

@test "bad prompts and flags are refused before the runner starts" {
    bad() { refuses "$1" sweep --exec 'touch started' "${@:2}"; }
    bad 'line 2: this is not UTF-8' --prompts <(printf 'a\ncaf\xe9\n')
    bad 'line 1: this is not UTF-8' --prompts <(printf 'a\0b\0')
    bad 'line 2: in JSON lines' --prompts <(printf '{"prompt":"a"}\n{"question":"b"}\n')
    bad 'cannot hold \u0000' --prompts <(echo '{"prompt":"a\u0000b"}')
    bad 'longer than 1 MiB' --prompts /dev/zero
    bad 'holds no prompt' --prompts /dev/null
    bad "a table's heading" --prompts prompts.csv
    bad 'the last is number 2' --prompts prompts --rows 3:
    bad 'give it with --prompts' prompts
    bad 'standard input' --prompts - --settings -
    bad '--per-text gives' --per-row
    bad --top-p --top-p 0.5,7
    bad nonsense --columns nonsense
    bad 'needs --seed' --partial shard
    bad 'different kind' --prompts prompts --partial vocab.json -s 1
    bad 'no text' -n 0
    [ ! -e started ]
    refuses 'needs --exec' sweep --prompts prompts vocab.json
}

@test "a runner that dies leaves the finished lines, or the totals of whole prompts" {
    local grid=(--prompts prompts -n 5 --ignore-eos -s 1 --temp '0,0.001')
    exits 2 sample sweep --exec 'toy_runner -d 12' "${grid[@]}" --plot plot.svg >totals 2>log
    contains "$(cat log)" 'prompt 2: the runner exited with status 3'
    contains "$(cat log)" 'the totals are of prompts 0 to 1 only'
    texts --exec toy_runner "${grid[@]}" --rows :2 | cmp - totals
    exits 2 texts --exec 'toy_runner -d 12' "${grid[@]}" --per-text >lines
    texts --exec toy_runner "${grid[@]}" --rows :2 --per-text | cmp - lines
    exits 2 texts --exec 'toy_runner -d 12' "${grid[@]}" --partial shard
    same "$(echo plot* shard*)" 'plot* shard*'
    same "$(exits 2 sample sweep --exec 'exit 5' 2>&1)" 'sample: the runner exited with status 5'
    refuses 'row 1' sweep --exec 'echo 1 2; read -r id; echo 1 nan' -n 3
}

@test "lines come as texts are finished, and Ctrl-C prints the totals so far" {
    local grid=(--prompts prompts -n 5 --ignore-eos -s 1) mode code
    for mode in --per-text --format=tsv; do
        : >log
        env --default-signal=INT sample sweep --exec 'toy_runner -w 7 -l log' "${grid[@]}" $mode >lines 2>report 3>&- &
        for _ in {1..100}; do [ "$(wc -l <log)" = 7 ] || ! kill -0 $! || sleep 0.05; done
        [ $mode != --per-text ] || same "$(wc -l <lines)" 2
        kill -INT $!
        wait $! || code=$?
        same "$code" 130
        texts --exec toy_runner "${grid[@]}" --rows 0 $mode | cmp - lines
    done
    contains "$(cat report)" 'the totals are of prompts 0 to 0 only'
}

@test "a progress bar counts texts, and a terminal gets an aligned table" {
    local runner='echo 1 2; read -r id; sleep 0.25; echo 1 2'
    TERM=xterm script -qec "sample sweep --exec '$runner' -n 2 --temp 0,0.01" screen </dev/null >/dev/null
    grep -aqE '% 0:0[0-9] left \[#+\.*\] [12] of 2 texts' screen
    grep -aqE 'temp +texts +length' screen
    script -qec 'sample sweep -q --exec toy_runner -n 3 --per-text --vocab vocab.json' screen </dev/null >/dev/null
    grep -aqE ' end +text' screen
}

@test "--plot draws the measures that are asked for" {
    texts --exec toy_runner --prompts prompts -n 20 -s 1:3 --temp 0.5,1,2 --plot plot.svg \
        --plot-x perplexity --plot-y self_bleu >/dev/null
    contains "$(cat plot.svg)" 'Self-BLEU-4'
    contains "$(cat plot.svg)" 'Perplexity'
    contains "$(cat plot.svg)" '3 prompts, texts of up to 20 tokens'
    refuses 'cannot be used with --per-text' sweep --exec toy_runner --per-text --plot plot.svg
}

@test "memory does not grow with the prompts" {
    ! grep -qaE '__[at]san_init' "$BUILD/sample" || skip 'the sanitizers keep freed memory'
    peak() {
        seq -f "%0200.0f" "$1" | command time -f %M -o peak sample sweep -q --exec toy_runner --prompts - \
            -n 1 -s 1:20 --format jsonl | grep -q "\"texts\":$(($1 * 20))," && cat peak
    }
    local few many
    few=$(peak 500) many=$(peak 5000)
    ((few > 0 && many < few + 500))
}
