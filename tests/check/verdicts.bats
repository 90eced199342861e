#!/usr/bin/env bats
# check gives one verdict for all sequences, and fails only if no honest reading fits.
load ../common

# Rows of 12 logits with no ties, in different orders.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    awk 'BEGIN { for (row = 0; row < 300; row++) for (id = 0; id < 12; id++)
        printf "%.3f%s", -((id * 7 + int(row / 2) * 5) % 12) * (0.4 + row % 7 / 10), id < 11 ? " " : "\n" }' >rows
}

# served ROWS FLAG...: a chat answer that lists 10 tokens, whose texts are " a" to " l". Its values
# are divided by $LISTS_AT, and $EXTRA has more members.
served() {
    head -n "$1" rows >some
    sample -q "${@:2}" some | paste -d ' ' - some | jq -Rcn --argjson t "${LISTS_AT:-1}" '
        [inputs | split(" ") | map(tonumber) | .[0] as $chosen | .[1:] | map(. / $t)
            | (map(exp) | add | log) as $total
            | to_entries | map({id: .key, token: ([32, 97 + .key] | implode), logprob: (.value - $total)})
            | .[$chosen] + {top_logprobs: (sort_by(-.logprob)[:10])}]
        | {choices: [{finish_reason: "length", message: {content: (map(.token) | add)}, logprobs: {content: .}}]}
        + {'"${EXTRA-}"'}'
}

# found FILTER ARGUMENT...: a part of the summary, whose `ok` must agree with the exit status.
found() {
    local status=0
    sample check -q --format jsonl --list 0 "${@:2}" >summary 2>messages || status=$?
    jq -c "select(.ok == [true, false, null][$status]) | $1" summary
}

LLAMA='system_fingerprint: "b9222-9a532ae"'

@test "with no chain given, each recording is held to its own, and the one at fault is named" {
    sample -q --top-k 2 -s 1 --record a rows >/dev/null
    sample -q --temp 2 --presence-penalty 1 --prompt-ids 1 -s 2 --record b rows >/dev/null
    same "$(found '[.ok, .sequences, .tokens, .mismatches]' a b)" '[true,2,600,0]'
    same "$(found '[.ok, [.at_fault[] | [.sequence, .file]]]' a b --top-k 2)" '[false,[[1,"b"]]]'
    sample -q --top-k 2 -s 2 --record c rows >/dev/null
    same "$(found '[.ok, .suspects.rows]' a c --top-k 2 --logit-bias 3+0.01 --suspects)" '[true,600]'
    contains "$(exits 2 sample check a b --suspects 2>&1)" 'sequence 1 has another chain'
    sample -q a b --top-k 2 --format logits >after
    same "$(found '[.ok, .rows, .sequences]' a b --top-k 2 --processed after)" '[true,600,2]'
    contains "$(exits 1 sample check a b --top-k 2)" 'Sequence 1 is at fault: number 0 in b.'
    same "$(found '[.ok, .mismatches]' "$ROOT/data/gpt2.logits.zst")" '[true,0]'
}

@test "each answer has its own history, and a finding has its own answer's text" {
    local flags=(--as vllm --temp 0 --presence-penalty 2)
    served 6 "${flags[@]}" | jq -c 'del(.. | .id?)' >one
    cat one one >two
    same "$(found '[.ok, .tokens]' two "${flags[@]}")" '[true,12]'
    tac rows >reversed && mv reversed rows
    served 6 --temp 0 | jq -c 'del(.. | .id?)' | cat one - >two
    run -1 sample check two --temp 0 --lists raw --format jsonl
    same "$(jq -r 'select(.type == "impossible") | "\(.sequence)\(.text)"' <<<"${lines[0]}")" \
        "0$(jq -r 'first(.choices[0].logprobs.content[] | select(.token != .top_logprobs[0].token).token)' one)"
}

@test "repeats of one answer are no more evidence than one, but answers with their own seeds are" {
    local seed
    served 8 --as llama.cpp --top-k 5 -s 3 >one
    repeat 100 "$(<one)" >same
    same "$(found '[.ok, .tokens, .tested <= 8, .shared == 792]' same --as llama.cpp --top-k 5)" '[true,800,true,true]'
    same "$(found '[.ok, .tested <= 8]' same --as llama.cpp --top-k 5 -s 3)" '[true,true]'
    same "$(found '[.ok, (.at_fault | length)]' same --as llama.cpp --top-k 5 -s 4)" '[false,100]'
    for seed in {1..40}; do served 8 -s "$seed" --temp 0.5; done >cold
    same "$(found .ok cold --lists raw --temp 1)" false
    same "$(found '[.ok, .shared < 40]' cold --lists raw --temp 0.5)" '[true,true]'
}

@test "a stop word that has no row is not missed" {
    local seed
    yes '0 -0.5 -1 -2 -3 -4 -5 -6 -7 -8 -9 -10' | head -n 12 >rows
    for seed in {1..40}; do served 12 -s "$seed"; done |
        jq -c 'del(.choices[0].message) | .choices[0].logprobs.content |= .[:map(.id) | index(0)]' >short
    same "$(found .ok short --temp 1 --lists raw)" false
    jq -c '.choices[0].finish_reason = "stop"' short >stopped
    same "$(found .ok stopped --temp 1 --lists raw)" true
}

@test "a temperature in the lists: known for SGLang, said by --lists, and else left open" {
    LISTS_AT=0.4 served 300 -s 1 --temp 0.4 >unknown
    same "$(found '[.ok, .reading.key]' unknown --temp 0.4)" '[null,"lists_after_temperature"]'
    run -2 sample check unknown --temp 0.4
    contains "$output" '--lists temperature'
    [[ $output != *FAIL* ]]
    same "$(found '[.ok, .lists]' unknown --temp 0.4 --lists temperature)" '[true,"temperature"]'
    same "$(found .ok unknown --temp 0.4 --lists raw)" false
    same "$(found .ok unknown --temp 0.4 --as vllm)" false
    same "$(found '[.ok, .reading.key]' unknown --temp 0.4 --lists chain)" '[null,"after_chain"]'
    jq -c '.choices[0].matched_stop = null' unknown >sglang
    same "$(found .ok sglang --temp 0.4)" true
    same "$(found .ok sglang --temp 0.4 --top-k 0)" true
    same "$(found .ok sglang --temp 0.4 --top-k 1)" false
    EXTRA='meta_info: null' served 300 -s 1 --temp 0.4 >original
    same "$(found '[.ok, .reading.key]' original --temp 0.4)" '[null,"lists_raw"]'
    jq -c ". + {$LLAMA}" unknown >llama
    same "$(found .ok llama --temp 0.4)" false
}

@test "an order that is not named is left open, unless the answer shows its server" {
    sample -q --as transformers --temp 2 --top-p 0.7 -s 1 rows >first
    sample -q --temp 2 -s 1 rows >uncut
    echo '{"prompt": "a", "temperature": 2, "top_p": 0.7, "seed": 5}' >request
    same "$(found '[.ok, .reading.key]' rows --recorded first --temp 2 --top-p 0.7)" '[false,"order"]'
    same "$(found '[.ok, .reading.key]' rows --recorded first --config request)" '[null,"order"]'
    same "$(found .ok rows --recorded first --config request --as vllm -s -1)" true
    same "$(found .ok rows --recorded first --config request --samplers top_p,temperature)" false
    same "$(found .ok rows --recorded uncut --config request)" false
    served 300 --as transformers --temp 2 --top-p 0.7 -s 1 >unknown
    same "$(found '[.ok, .reading.key]' unknown --temp 2 --top-p 0.7)" '[null,"order"]'
    jq -c '.system_fingerprint = "vllm-0.36.0"' unknown >vllm
    same "$(found .ok vllm --config request)" true
    same "$(found .ok vllm --temp 2 --top-k 2)" false

    # The window of the penalties is open too, also after rows that --rows passes over.
    yes '0 -3.01 -7.03 -25' | head -n 300 >rows
    sample -q --temp 0 --frequency-penalty 0.2 --repeat-last-n -1 rows >whole
    echo '{"prompt": "a", "temperature": 0, "frequency_penalty": 0.2}' >request
    local flags=(rows --recorded whole --config request --prompt-ids '' --rows 200:)
    same "$(found '[.ok, .reading.key]' "${flags[@]}")" '[null,"order"]'
    same "$(found .ok "${flags[@]}" --samplers penalties,temperature)" false
}

@test "a server's hidden defaults are a reading" {
    EXTRA=$LLAMA served 300 --as llama.cpp --temp 2 --min-p 0.05 -s 1 >llama
    same "$(found '[.ok, .reading.key]' llama --temp 2)" '[null,"defaults"]'
    same "$(found .ok llama --temp 2 --as llama.cpp)" true
    echo '{"messages": [], "temperature": 2, "top_k": 5, "top_p": 1, "min_p": 0, "seed": 1}' >request
    EXTRA=$LLAMA served 40 --as llama.cpp@2026-05 --config request >seeded
    same "$(found '[.ok, .mismatches]' seeded --config request)" '[true,0]'
    same "$(found .ok seeded --config request -s 2)" false
    EXTRA='done_reason: "length"' served 60 --temp 0 --repeat-penalty 1.1 --logit-bias 3-0.5 >ollama
    same "$(found '[.ok, .reading.key]' ollama --as ollama --temp 0)" '[null,"defaults"]'
    contains "$(<messages)" 'repeat_penalty of 1'
    same "$(found .ok ollama --as ollama --temp 0 --repeat-penalty 1)" false
}

@test "what a request leaves out may be the server's own, but what it names is held against it" {
    echo '{"messages": [], "temperature": 1}' >request
    EXTRA=$LLAMA served 300 --top-k 3 -s 1 >short
    same "$(found '[.ok, .reading.key]' short --config request)" '[null,"server_defaults"]'
    contains "$(<messages)" 'add --top-k --top-p --min-p'
    same "$(found '[.ok, .reading.key]' short)" '[null,"server_defaults"]'
    same "$(found .ok short --config request --top-k 3)" true
    same "$(found .ok short --config request --top-k 0 --top-p 1 --min-p 0)" false
    echo 'llama-server -m model.gguf' >started
    same "$(found .ok short --config started --config request)" false
    for temperature in 0.4 2.5; do
        EXTRA=$LLAMA served 300 --top-k 5 --temp "$temperature" -s 1 >other
        same "$(found .ok other --config request)" false
    done
}

@test "a missing prompt leaves out the rows that depend on it" {
    local flags=(--temp 0 --presence-penalty 3 --repeat-last-n 4 --samplers 'penalties,temperature')
    sample -q "${flags[@]}" --prompt-ids 0,1 rows >ids
    same "$(found '[.ok, .reading.key]' rows --recorded ids "${flags[@]}")" '[null,"no_prompt"]'
    same "$(found .ok rows --recorded ids "${flags[@]}" --prompt-ids '')" false
    same "$(found .ok rows --recorded ids "${flags[@]}" --presence-penalty 0.01)" false
    served 40 "${flags[@]}" --prompt-ids 0,1 >answer
    same "$(found '[.ok, .unjudged_by.unfit]' answer "${flags[@]}")" '[true,4]'
    same "$(found '[.ok, .reading.key]' answer "${flags[@]}" --rows :4)" '[null,"no_prompt"]'
}

@test "after llama-server's gap for part of a character, the seed is not compared" {
    local flags=(--as llama.cpp@2026-05 --top-k 5 -s 1)
    served 40 "${flags[@]}" | jq -c ". + {$LLAMA}"' | .choices[0] |= (del(.logprobs.content[10, 11])
        | (.logprobs.content[10].id) as $id | (.. | select(.id? == $id).token) = "é"
        | .message.content = ([.logprobs.content[].token] | add))
        | .usage.completion_tokens = 38' >whole
    same "$(found .ok whole "${flags[@]}")" false
    jq -c '.usage.completion_tokens = 40' whole >gap
    same "$(found '[.ok, .tokens, .compared <= 10]' gap "${flags[@]}")" '[true,38,true]'
}

@test "a draw under a grammar cannot be judged" {
    printf '%s\n' 'LOGITS/1 {"vocab_size":2,"tokens":true,"args":["--temp","0"],"unreplayable":"a grammar","unreplayable_from":0}' >dump
    head -c 12 /dev/zero >>dump
    same "$(found '[.ok, .reading.key]' dump)" '[null,"unreplayable"]'
    EXTRA='generation_settings: {grammar: "root ::= x"}' served 40 -s 1 >answer
    same "$(found '[.ok, .reading.key]' answer --temp 0)" '[null,"unreplayable"]'
}

@test "entries that are not the text are not the drawn tokens, but hidden reasoning is no bar" {
    served 40 --temp 0 >greedy
    jq -c --arg text "$(served 40 -s 1 | jq -r '.choices[0].message.content')" \
        '.choices[0].message.content = $text' greedy >other
    same "$(found '[.ok, .reading.key]' other --temp 0)" '[null,"not_the_text"]'
    same "$(found '[.ok, .reading.key]' other --temp 1)" '[null,"not_the_text"]'
    jq -c '.choices[0].message.content |= .[30:]' greedy >reasoned
    same "$(found .ok reasoned --temp 0)" true
    same "$(found .ok reasoned --temp 1)" false
}

@test "a dump that is made of an answer gets the answer's verdict, and a slice has no text" {
    local file verdict='[.ok, .reading.key, .lists]'
    LISTS_AT=0.5 EXTRA='matched_stop: null' served 200 --temp 0.5 >sglang
    served 200 --samplers 'temperature;top_p' --temp 2 --top-p 0.8 >unknown
    served 200 --temp 0 | jq '.choices[0].message.content = "other words"' >misspelt
    for file in sglang unknown misspelt; do sample pack -q $file -o $file.logits 2>log; done
    same "$(found "$verdict" sglang.logits --temp 0.5)" '[true,null,"temperature"]'
    same "$(found "$verdict" unknown.logits --temp 2 --top-p 0.8)" '[null,"order",null]'
    same "$(found "$verdict" misspelt.logits --temp 1)" '[null,"not_the_text",null]'
    grep -aq 'other words' misspelt.logits
    sample pack -q misspelt --rows 3 -o slice.logits
    run -1 grep -aq 'other words' slice.logits
}
