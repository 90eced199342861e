#!/usr/bin/env bats
# Files that numpy, safetensors, zstd and llama.cpp wrote.
load ../common
load dumps

@test "the same rows in every format give the same tokens, from files, pipes and zstd" {
    expected=$(contents "$DUMPS/rows.txt")
    same "$(wc -l <<<"$expected")" 12
    for file in "$DUMPS"/rows*; do
        echo "$file"
        same "$(contents "$file")" "$expected"
        same "$(contents <(cat "$file"))" "$expected"
        same "$(contents --rows 7:10 "$file")" "$(sed -n 8,10p <<<"$expected")"
        [[ $file == *.zst ]] || same "$(zstd -c <"$file" | contents --rows 7:)" "$(tail -5 <<<"$expected")"
    done
    same "$(contents --vocab-size 19 "$DUMPS/bare.f32")" "$expected"
    same "$(contents --dtype bf16 "$DUMPS/bf16-int16.npy")" "$expected"
    same "$(contents --dtype bf16 "$DUMPS/bf16-void.npy")" "$expected"
}

@test "formats are told by content, and several files are one stream" {
    cp "$DUMPS/rows-f16.npy" a.txt
    cp "$DUMPS/rows.csv.zst" b.npy
    cat "$DUMPS"/rows.txt{,,} >thrice
    same "$(contents a.txt - b.npy <"$DUMPS/rows-bf16.safetensors")" "$(contents thrice)"
    same "$(contents a.txt b.npy a.txt --rows 23:26)" "$(contents thrice --rows 23:26)"
    stops "hold 2 logits, but those before it hold 19" 12 a.txt <(echo 1 2)
    stops "missing: No such file" 0 a.txt missing
    mkdir nothing
    refuses "this folder has no dump or answer" nothing
}

@test "--batch picks a member of a batch, and three long axes need --batch-axis" {
    expected=$(contents "$DUMPS/rows.txt")
    refuses "holds a batch" \
        "$DUMPS/batch-first.npy"
    refuses "a batch of 2; choose --batch 0 to 1" "$DUMPS/batch-first.npy" --batch 2 --batch-axis 0
    for file in batch-first.npy batch-fortran.npy batch-steps.safetensors; do
        same "$(contents --batch 1 --batch-axis 0 "$DUMPS/$file")" "$expected"
        same "$(contents --batch 1 --batch-axis 0 <(cat "$DUMPS/$file"))" "$expected"
    done
    same "$(contents --batch 1 --batch-axis 1 "$DUMPS/batch-second.npy")" "$expected"
    same "$(contents --batch 0 "$DUMPS/rows-steps-1.npy")" "$expected"
    same "$(tokens --temp 0 --batch 5 "$DUMPS/rows-f32.npy")" "$(tokens --temp 0 --rows 5 "$DUMPS/rows.txt")"
    refuses "llama-results input has none" --batch 0 --batch-axis 1 "$DUMPS/llama-results.gguf"
    refuses "text input has none" --batch 1 "$DUMPS/rows.txt"
}

@test "several tensors need --tensor, which takes a name or a pattern" {
    file=$DUMPS/several.safetensors
    choices="'hidden' [12, 4], 'logits' [12, 19], 'step_*' [1, 19] (12 steps)"
    refuses "$choices" "$file"
    refuses "$choices" "$file" --tensor logit
    same "$(contents "$file" --tensor logits)" "$(contents "$DUMPS/rows.txt")"
    same "$(contents "$file" --tensor 'step_*')" "$(contents "$DUMPS/rows.txt")"
    same "$(contents "$file" --tensor step_0)" "$(contents "$DUMPS/rows.txt" --rows 0)"
    refuses "but this is npy" --tensor logits "$DUMPS/rows-f32.npy"
}

@test "flags may not contradict a header" {
    for file in rows.logits rows-f32.npy rows-f32.safetensors rows.txt; do
        refuses "hold 19 logits, but --vocab-size says 20" --vocab-size 20 "$DUMPS/$file"
        refuses "is read as f32, but --dtype says f16" --dtype f16 "$DUMPS/$file"
        same "$(contents --vocab-size 19 --dtype f32 "$DUMPS/$file")" "$(contents "$DUMPS/$file")"
    done
}

@test "a file that is cut off gives its whole rows, and one that runs on is an error" {
    for file in rows.logits rows-planes.logits rows-f32.npy rows-f64.safetensors; do
        head -c -3 "$DUMPS/$file" >short
        stops "short: row 11: cut off" 11 short
        stops "row 11: cut off" 11 <(cat short)
    done
    head -c -76 "$DUMPS/rows-f32.npy" >short
    stops "row 11: cut off" 11 short
    head -c -3 "$DUMPS/llama.kld" >short
    stops "row 5: cut off" 5 short
    head -c -3 "$DUMPS/rows-fortran.npy" >short
    stops "cut off" 0 short
    stops "are --vocab-size 20 and --dtype f32 right?" 11 --vocab-size 20 "$DUMPS/bare.f32"
    stops "more bytes follow" 12 <(cat "$DUMPS/rows-f32.npy" "$DUMPS/bare.f32")
    stops "more bytes follow" 12 <(cat "$DUMPS"/rows-f32.safetensors{,})
}

@test "llama-debug and llama-results agree on the last row, and bring their tokens" {
    ids=$(od -An -td4 -v "$DUMPS/llamacpp-tiny-tokens.bin" | jq -sc .)
    for file in llamacpp-tiny.bin llamacpp-tiny.txt; do
        same "$(facts '.[0] | [.format, .vocab_size, .prompt]' "$DUMPS/$file")" "[\"llama-debug\",338,$ids]"
    done
    same "$(facts '.[0].prompt + map(select(.type == "row").recorded // empty)' \
        "$DUMPS/llama-results.gguf")" "$ids"
    last='.[-2] | [.top, (.min, .max, .entropy | . * 10 | round)]'
    same "$(facts "$last" "$DUMPS/llamacpp-tiny.bin")" "$(facts "$last" "$DUMPS/llama-results.gguf")"
    same "$(facts "$last" "$DUMPS/llamacpp-tiny.txt")" "$(facts "$last" "$DUMPS/llama-results.gguf")"
    same "$(cat "$DUMPS"/llamacpp-tiny.txt{,} | facts '.[-1].rows')" 2
    cp "$DUMPS/bare.f32" mine.bin && cp "$DUMPS/llamacpp-tiny-tokens.bin" mine-tokens.bin
    refuses "give --vocab-size" mine.bin
    same "$(contents --vocab-size 19 mine.bin)" "$(contents "$DUMPS/rows.txt")"
    sed 5d "$DUMPS/llamacpp-tiny.txt" >gap
    refuses "line 5 is not '4: LOGIT'" gap
}

@test "llama-perplexity's rows are those of the same text in llama-results" {
    read -ra text <<<"$(od -An -td4 -v -w64 -j20 -N64 "$DUMPS/llama.kld")"
    same "$(facts '.[0].prompt | join(" ")' "$DUMPS/llama.kld")" "${text[*]:0:5}"
    same "$(facts 'map(select(.type == "row") | .recorded) | join(" ")' "$DUMPS/llama.kld")" \
        "${text[*]:5:3} ${text[*]:13:3}"
    rows='.[1:-1] | map([.top, ((.entropy // .listed_entropy) * 10 | round)])'
    same "$(facts "$rows" --rows :2 "$DUMPS/llama.kld")" "$(facts "$rows" --rows 4: "$DUMPS/llama-results.gguf")"
}

@test "llama-server's answers give its tokens, texts and missing mass" {
    chosen=$(jq -c .tokens "$DUMPS/server.json")
    for file in server.json server-stream.txt server-v1.json server-post.json; do
        same "$(facts '.[1:-1] | map(.recorded)' "$DUMPS/$file")" "$chosen"
    done
    same "$(contents "$DUMPS/server-stream.txt")" "$(contents "$DUMPS/server.json")"
    same "$(jq . "$DUMPS/server-v1.json" | contents)" "$(contents "$DUMPS/server.json")"
    same "$(sample -q --temp 0 --format text "$DUMPS/server-post.json")" "$(jq -r .content "$DUMPS/server.json")"
    same "$(facts '.[1:-1] | map(.missing_mass * 1e4 | round)' "$DUMPS/server.json")" \
        "$(jq -c '.completion_probabilities | map(.top_logprobs
            | (1 - (map(.logprob | exp) | add)) * 1e4 | round)' "$DUMPS/server.json")"
    contains "$(warnings "$DUMPS/server.json")" "of the mass is missing"
    contains "$(sample "$DUMPS/server-post.json" 2>&1)" "through the server's chain"
    same "$(facts '.[0].vocab_size' --vocab-size 338 "$DUMPS/server.json")" 338
    refuses "give the model's --vocab-size" --vocab-size 20 "$DUMPS/server.json"
    jq 'del(.completion_probabilities[1])' "$DUMPS/server.json" >gap
    contains "$(warnings gap)" "drew 4 tokens but lists 3"
}

@test "an answer that lists the whole vocabulary is llama-debug's row" {
    same "$(facts '.[0] | [.vocab_size, .partial]' "$DUMPS/server-whole.json.zst")" "[338,false]"
    row='.[1] | [.top, .candidates, (.entropy * 10 | round)]'
    same "$(facts "$row" "$DUMPS/server-whole.json.zst")" "$(facts "$row" "$DUMPS/llamacpp-tiny.bin")"
}

@test "--replay on such an answer gives the server's tokens" {
    file=$DUMPS/server-whole.json.zst
    same "$(tokens --replay "$file")" "$(facts '.[1:-1] | map(.recorded) | join(" ")' "$file")"
    contains "$(sample info "$file")" "--top-k 70 --top-p 0.95 --min-p 0.05 --xtc-probability 0.5"
    zstd -dc "$file" | jq '.generation_settings += {temperature: -1, top_p: 1.5, xtc_probability: 0}' >greedy
    same "$(tokens --replay greedy)" "$(tokens --temp 0 --ban 0-258 greedy)"
    refuses "the request has a grammar" --replay <(zstd -dc "$file" | jq '.generation_settings.grammar = "root"')
}

@test "tokens without ids are numbered as they appear, across files" {
    cat >chat <<'END'
{"choices":[{"index":0,"logprobs":{"content":[
 {"token":"b","logprob":-2,"top_logprobs":[{"token":"a","logprob":-1},{"token":"b","logprob":-2}]},
 {"token":"z","logprob":-9999.0,"top_logprobs":[{"token":"\\xc3","bytes":[195],"logprob":-1}]},
 {"token":"a","logprob":-3,"top_logprobs":[{"token":"\\xa9","bytes":[169],"logprob":-1}]}]}}]}
END
    cat >older <<'END'
{"choices":[{"logprobs":{"tokens":["q","b"],"token_logprobs":[null,-0.1],
 "top_logprobs":[null,{"a":-4,"b":-0.1}]}}]}
END
    same "$(facts 'map(select(.type == "row") | [.top, .recorded, .candidates])' chat older)" \
        "[[0,1,2],[2,3,1],[4,0,1],[1,1,2]]"
    same "$(sample -q --temp 0 --format text chat older)" $'aé\nb'
    echo '{"token":"a","logprob":-1,"top_logprobs":[{"token":"a","logprob":-1},{"token":"a","logprob":-2}]}' >twins
    same "$(facts '.[1] | [.recorded, .candidates]' twins)" "[0,2]"
    refuses "no vocabulary fits" chat --vocab "$DUMPS/vocab-only.gguf"
    refuses "some tokens have ids and some have none" <(jq '.completion_probabilities[1] |= del(.. | .id?)' "$DUMPS/server.json")
}

@test "--batch picks one of several completions, and other JSON says what it lacks" {
    jq '.choices += [.choices[0] | .index = 1 | .logprobs.content |= .[2:]]' "$DUMPS/server-v1.json" >two
    same "$(tokens --temp 0 two)" "$(tokens --temp 0 --batch 0 two) $(tokens --temp 0 --batch 1 two)"
    same "$(tokens --temp 0 --batch 1 two)" "$(tokens --temp 0 --batch 0 --rows 2: two)"
    refuses "no top-logprobs for --batch 2" --batch 2 two
    refuses "with an error: out of slots" <<<'{"error":{"code":503,"message":"out of slots"}}'
    refuses "jq -c .KEY" <<<'{"logits":[1,2,3]}'
    stops "the JSON is cut off" 3 <(head -c -40 "$DUMPS/server.json")
}

@test "what is not logits is named, with its cure, whether or not --vocab-size is given" {
    iconv -t UTF-16 "$DUMPS/rows.csv" >wide
    (echo Loading && cat "$DUMPS/rows.logits") >banner
    while read -r file advice; do
        refuses "$advice" "$file"
        refuses "$advice" --vocab-size 19 "$file"
    done <<END
$DUMPS/foreign.pt torch.load
$DUMPS/foreign.pkl a Python pickle
$DUMPS/foreign.npz unzip -p FILE NAME.npy
$DUMPS/foreign.gz gzip -dc
$DUMPS/objects.npy numpy.stack
$DUMPS/ids.npy token ids go to --recorded
$DUMPS/bf16-void.npy give --dtype bf16
$DUMPS/weights.safetensors a model's weights
$DUMPS/vocab-only.gguf a GGUF model
wide iconv -f UTF-16
banner messages to stderr
END
    refuses "messages to stderr" --exec "echo Loading the model; sleep 0.1; cat '$DUMPS/rows.logits'"
    refuses "give --vocab-size" "$DUMPS/bare.f32"
    refuses "is empty" /dev/null
}

@test "huge claimed sizes are refused at once, in 256 MB" {
    cap_memory
    claims() { # FILE OFFSET BYTES PART
        cp "$DUMPS/$1" huge
        overwrite huge "$2" "$3"
        refuses "$4" huge
        refuses "$4" <(cat huge /dev/zero)
    }
    claims rows-v2.npy 8 '\377\377\377\377' "the limit is 64 MiB"
    claims rows-f32.npy 60 '(2, 16777217)}' "limit of 2^24"
    claims rows-f32.npy 60 '(99999999999999999999999, 9)}' "limit of 2^48 bytes"
    claims rows-f32.safetensors 0 '\377\377\377\377\377\377\377\177' "the limit is 64 MiB"
    claims llama.kld 8 '\377\377\377\177' "the limit is 2^24"
    claims llama.kld 12 '\377\377\377\177' "limit of 2^24"
    claims llama-results.gguf 8 '\377\377\377\377' "limit of 256 MiB"
    claims llama-results.gguf 24 '\377\377\377\377\377' "the limit is 64 MiB"
    refuses "limit of 2^24" <<<'LOGITS/1 {"vocab_size":16777217}'
    refuses "below 2^53" <<<'LOGITS/1 {"vocab_size":1e300}'
    refuses "limit of 64 MiB" <(printf 'LOGITS/1 {' && tr '\0' ' ' </dev/zero)
    refuses "limit of 2^21 values" <(printf 'LOGITS/1 {"prompt":[' && yes 0, | head -n 3000000 | tr -d '\n' && echo)
    refuses "below 2^24" <<<'{"top_logprobs":[{"id":16777216,"token":"a","logprob":-1}]}'
}

@test "--recorded takes text, int32 and npy" {
    recorded() { facts '.[1:-1] | map(.recorded)' "$DUMPS/rows.txt" --recorded "$@"; }
    expected=$(seq 0 11 | jq -sc .)
    same "$(recorded "$DUMPS/ids.npy")" "$expected"
    same "$(recorded <(echo "$expected"))" "$expected"
    same "$(recorded <(printf '\357\273\277token\r\n' && seq -f $'%.3e\r' 0 11))" "$expected"
    same "$(recorded <(echo row,token && seq 0 11 | sed 's/.*/&,&/'))" "$expected"
    same "$(recorded <(printf '\3\0\0\0\377\377\377\377') --rows :2)" "[3,null]"
    same "$(seq 0 11 | recorded -)" "$expected"
    same "$(recorded <(tail -c 96 "$DUMPS/ids.npy"))" "$expected"
    refuses "the rows and their ids too" --recorded - <"$DUMPS/rows.txt"
    stops "row 2: --recorded" 2 "$DUMPS/rows.txt" --recorded <(echo 1 2)
    stops "row 1: its recorded token, 19, is not among its 19" 1 "$DUMPS/rows.txt" --recorded <(echo 1 19)
    refuses "1.5, is not a token id" "$DUMPS/rows.txt" --recorded <(echo 1.5)
    refuses "several columns" "$DUMPS/rows.txt" --recorded <(printf 'a b\n1 2\n3 4\n')
    stops "12 rows, but --recorded has 13" 12 "$DUMPS/rows.txt" --recorded <(seq 0 12)
    stops "12 rows, but --recorded has 13" 0 "$DUMPS/rows-f32.npy" --recorded <(seq 0 12)
}

@test "check names the file that has too few ids" {
    echo 1 2 >too-few-ids
    refuses "--recorded too-few-ids has only 2 ids" check "$DUMPS/rows.txt" --recorded too-few-ids
}

@test "likely slips are named: a wrong --dtype, a column, llama-debug's prompt, rows as a vocabulary" {
    sample pack "$ROOT/data/gpt2.logits.zst" --rows :1 -o half.logits
    tail -n +2 half.logits | head -c 4000 >half
    stops "is --dtype right?" 0 --vocab-size 1000 half
    stops "is --dtype right?" 0 --vocab-size 500 --rows 1 half
    same "$(warnings --vocab-size 1000 --dtype f16 half)$(warnings --vocab-size 19 "$DUMPS/bare.f32")" ""
    cp "$DUMPS/rows-f32.npy" column
    overwrite column 60 '(228, 1)'
    stops "rows of one logit" 0 column
    refuses "the prompt that llama-debug saves" <<<$'prompt: a\nn_tokens: 2\ntoken ids: 1, 5'
    refuses 'starts with "1 3"; give' "$DUMPS/rows.txt" --vocab <(echo 1 3)
}
