#!/usr/bin/env bats
# The answers of servers: where their rows are, and what they say of them.
load ../common
load dumps

# rows ARGUMENT...: each row's recorded token, top token and number of listed tokens.
rows() {
    facts 'map(select(.type == "row") | [.recorded, .top, .candidates])' "$@"
}

# step CHOSEN VALUE [TEXT VALUE]...: one row as the chat API writes it.
step() {
    jq -cn '$ARGS.positional as $all | [range(0; $all | length; 2)
        | {token: $all[.], logprob: ($all[. + 1] | tonumber)}] | .[0] + {top_logprobs: .[1:]}' --args -- "$@"
}

two_steps() {
    step b -1.204 a -0.511 b -1.204
    step c -0.105 c -0.105 a -2.996
}
TWO_ROWS="[[1,0,2],[2,2,2]]"

reverse_keys() {
    jq -c 'walk(if type == "object" then to_entries | reverse | from_entries else . end)' "$@"
}

# completion SETTINGS: an answer of llama-server.
completion() {
    jq -cn "{completion_probabilities: [{id: 4, token: \"a\", logprob: -0.511, top_logprobs:
        [{id: 4, token: \"a\", logprob: -0.511}, {id: 6, token: \"b\", logprob: -1.204}]}],
        generation_settings: ({seed: 7, temperature: 0.5, samplers: [\"temperature\"]} + $1)}"
}

@test "of several tokens with the chosen text, the value tells which was chosen" {
    same "$(step x -1.204 x -0.511 x -1.204 y -2.996 | rows)" "[[1,0,3]]"
    same "$(step x -6.001 x -0.511 y -1.204 | rows)" "[[2,0,2]]"
    jq -cn '{top_logprobs: [range(50000) | {token: "x", logprob: -11.001}]}' >many
    same "$(rows many)" "[[null,0,50000]]"
}

@test "a token that is listed only because it was chosen is not among the leading ones" {
    same "$(step z -5.001 z -5.001 a -0.511 b -1.204 | rows)" "[[0,1,2]]"
    same "$(step b -1.204 b -1.204 a -0.511 c -2.996 | rows)" "[[0,1,3]]"
    echo '{"tokens":["z","b"],"token_logprobs":[-5.1,-1.3],
        "top_logprobs":[{"a":-0.6,"b":-1.3,"z":-5.1},{"a":-0.6,"b":-1.3}]}' >older
    same "$(rows older)" "[[2,0,2],[1,0,2]]"
    for rank in 2 3; do
        echo "{\"token_id\":8,\"logprob\":-2.1,\"top_logprobs\":[{\"token_id\":8,\"logprob\":-2.1,
            \"rank\":$rank},{\"token_id\":5,\"logprob\":-0.3,\"rank\":1}]}"
    done >ranked
    same "$(rows ranked)" "[[8,5,2],[8,5,1]]"
}

@test "more than all the mass is named, unless rounding explains it" {
    { step a -0.105 a -0.105 b -2.996 && step c -0.223 a -0.105 b -2.996; } >stale
    contains "$(warnings stale)" "row 1 lists more than all the mass"
    step a -0.69 a -0.69 b -0.69 >rounded
    same "$(rows rounded) $(warnings rounded | grep -c "all the mass")" "[[0,0,2]] 0"
}

@test "a row with an empty list is unknown" {
    { step a -0.511 a -0.511 && step b 0; } >speculative
    contains "$(sample speculative 2>&1)" "row 1 lists no token"
}

@test "no repeat becomes a row, in any order of keys" {
    two_steps | jq -s '{choices: [{logprobs: {content: .}}], __verbose: {completion_probabilities: .}}' >verbose
    two_steps | jq -s '(.[] | {type: "response.output_text.delta", logprobs: [.]}),
        {type: "response.content_part.done", part: {logprobs: .}},
        {type: "response.completed", response: {error: null, output: [{content: [{logprobs: .}]}]}}' >responses
    for file in verbose responses; do
        same "$(rows $file)" "$TWO_ROWS"
        same "$(reverse_keys $file | sed 's/^/data: /; s/$/\r\n\r/' | rows)" "$TWO_ROWS"
    done
    two_steps | jq -s '{choices: [{logprobs: {content: .[1:]}, index: 1}]}, {choices: [{logprobs: {content: .}, index: 0}]}' >choices
    same "$(rows --batch 0 choices)" "$TWO_ROWS"
    same "$(rows --batch 1 choices)" "[[0,0,2]]"
}

@test "a server's error comes after the rows before it" {
    while read -r event; do
        { two_steps && echo "$event"; } >answer
        stops "answered with an error: too hot" 2 answer
    done <<'END'
data: {"message":"too hot","type":"error"}
data: {"type":"response.failed","response":{"error":{"message":"too hot"}}}
data: {"error":"too hot","error_type":"generation"}
error: {"code":500,"message":"too hot","type":"server_error"}
{"object":"error","message":"too hot"}
[{"error":{"code":429,"message":"too hot"}}]
{"meta_info":{"finish_reason":{"type":"abort","message":"too hot"}}}
{"detail":"too hot"}
END
    refuses "HTTP status 502" < <(printf 'HTTP/2 502\r\nserver: proxy\r\n\r\nBad gateway\n')
}

@test "texts are decoded, and an id is no text" {
    printf '%s' '{"top_logprobs":[{"bytes:\\xc3":-0.1},{"bytes:\\xa9":-0.1},{"\u0000!":-0.1}]}' >older
    same "$(sample -q --format text older | tr '\0' 0)" "é0!"
    step token_id:3 -0.1 token_id:3 -0.1 | jq '.top_logprobs[0] |= . + {bytes: (.token | explode)} | .bytes = [111, 107]' >ids
    same "$(tokens ids) $(sample -q --format text ids)" "3 ok"
}

@test "headers from curl and Python's numbers are understood" {
    { printf 'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nNEL: {"a": [\r\n\r\n' && two_steps; } >headers
    same "$(rows headers)" "$TWO_ROWS"
    echo '{"top_logprobs":[{"token":"NaN","logprob":-0.1},{"token":"b","logprob":-Infinity}]}' >python
    same "$(sample -q --format text python) $(rows python)" "NaN [[null,0,1]]"
    refuses "not a valid number" < <(sed 's/-Infinity/NaN/' python)
}

@test "values above 0 are logits" {
    step a 12.25 a 12.25 b -1.5 >raw
    same "$(facts '.[0].log_probs' raw) $(rows raw)" "false [[0,0,2]]"
}

@test "SGLang's rows come once, whether or not its events repeat them" {
    echo '[[[-0.4,70,null],[-1.5,9,null]],[[-0.2,300000,null],[-2.5,70,null]]]' >lists
    event='def event(a; b): {meta_info: {id: "r", completion_tokens: b, input_top_logprobs: [null, .[0]],
        finish_reason: (if b == 2 then {type: "length"} else null end),
        output_token_logprobs: (.[a:b] | map(.[1])), output_top_logprobs: .[a:b]}};'
    for events in "event(0; 2)" "event(0; 1), event(0; 2)" "event(0; 1), event(1; 2)"; do
        same "$(jq -c "$event $events" lists | sed 's/^/data: /' | rows --vocab-size 400000)" "[[9,70,2],[70,300000,2]]"
    done
    same "$(jq "$event event(0; 2), event(0; 2)" lists | tokens --temp 0)" "70 300000 70 300000"
    same "$(jq "$event [event(0; 2), event(0; 1)]" lists | tokens --temp 0 --batch 1)" 70
}

@test "TGI's rows are read, whole and streamed" {
    echo '[[{"id":5,"text":"a","logprob":-0.4},{"id":7,"text":"b","logprob":-1.5}],
        [{"id":8,"text":"c","logprob":-0.2},{"id":5,"text":"a","logprob":-2.5}]]' >lists
    jq '{details: {prefill: .[0], tokens: map(.[1]), top_tokens: .}}' lists >whole
    jq -c 'to_entries[] | {index: (.key + 1), token: .value[1], top_tokens: .value}' lists | sed 's/^/data:/' >stream
    for file in whole stream; do
        same "$(rows $file)" "[[7,5,2],[5,8,2]]"
        contains "$(sample $file 2>&1)" "through the server's chain"
    done
}

@test "Gemini's rows are read, with the zeros that it leaves out" {
    echo '{"candidates":[{"content":{"parts":[{"text":"ab"}]},"logprobsResult":{"topCandidates":[
        {"candidates":[{"token":"a"},{"token":"b","tokenId":4,"logProbability":-19.5}]},
        {"candidates":[{"token":"c","tokenId":6,"logProbability":-0.5}]}],
        "chosenCandidates":[{"token":"a"},{"token":"b","tokenId":4,"logProbability":-1.5}]}}]}' >whole
    same "$(rows whole)" "[[0,0,2],[4,6,1]]"
    same "$(sed -E 's/([a-z])([A-Z])/\1_\l\2/g' whole | rows)" "[[0,0,2],[4,6,1]]"
    same "$(jq '[., .]' whole | tokens --temp 0)" "0 6 0 6"
}

@test "the older llama-server's last event repeats its rows" {
    echo '{"content":"b","probs":[{"tok_str":"a","prob":0.6},{"tok_str":"b","prob":0.3}]}' |
        jq -c '{stop: false, completion_probabilities: [.]} as $event | $event, $event,
            {stop: true, completion_probabilities: [., .]}' >stream
    same "$(rows stream)" "[[1,0,2],[1,0,2]]"
}

@test "--replay takes the settings that the server used" {
    contains "$(completion '{mirostat: 2, samplers: ["top_k"]}' | sample --replay 2>&1)" "--temp 0.5"
    contains "$(completion '{seed: 4294967295}' | warnings --replay)" "chose a random seed"
    completion '{dry_multiplier: 1, dry_penalty_last_n: 1000000, samplers: ["dry"]}' >dry
    contains "$(sample --replay dry 2>&1)" "--dry-penalty-last-n 131072"
    completion '{temperature: 0}' | jq -c '{completion_probabilities, stop: false}, {generation_settings, stop: true}' >events
    same "$(tokens --replay events)" 4
    same "$(sed 's/^/data: /' events | tokens --replay)" 4
}

@test "an event stream may have any field anywhere, data over several lines, and any line end" {
    two_steps >steps
    for first in 'id: 1' 'id:{"a": [' id 'retry: 3000' 'event: é {' ': ping [' : 'data:' 'other: field'; do
        while read -r event; do
            printf '%s\ndata: %s\n%s\ndata\ndata:%s\n\n' "$first" "${event%%[*}[" "$first" "${event#*[}"
        done <steps >stream
        echo 'data: [DONE]' >>stream
        same "$(rows stream)" "$TWO_ROWS"
        same "$(tr '\n' '\r' <stream | rows)" "$TWO_ROWS"
        same "$({ printf '\xef\xbb\xbf' && sed 's/$/\r/' stream; } | rows)" "$TWO_ROWS"
    done
    same "$({ repeat 2000 ': waiting' && sed 's/^/data: /' steps; } | rows)" "$TWO_ROWS"
}
