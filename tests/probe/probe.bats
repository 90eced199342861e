#!/usr/bin/env bats
# sample probe, on the mock of mock_server.py. tests/live/probe.bats has real servers.
load ../common

# on TRAIT... -- ARGUMENT...: probes a mock that has those traits. URL stands for its address.
on() {
    local traits=()
    while [ "$1" != -- ]; do traits+=("$1") && shift; done
    python3 "$BATS_TEST_DIRNAME/mock_server.py" "${traits[@]}" -- sample probe "${@:2}"
}

# probed STATUS TRAIT...: a whole run, whose report goes to `report`.
probed() {
    exits "$1" on "${@:2}" -- URL --format jsonl >report
    same "$(jq 'select(.type == "summary").requests' report)" "$(jq -s length requests.jsonl)"
}

# those VERDICT: the findings that have it.
those() {
    jq -rs --arg verdict "$1" 'map(select(.verdict == $verdict).setting) | join(" ")' report
}

evidence() {
    jq -r --arg name "$1" 'select(.setting == $name).evidence' report
}

export SECRET=sk-Zq81/Xw93Jv27Hk
PENALTIES='presence_penalty frequency_penalty repetition_penalty'

@test "an honest reasoning model with ties, hidden defaults and a cache" {
    probed 0 reasoning ties cache=body first=temperature 'defaults={"temperature": 0.7, "top_k": 20}'
    same "$(those honoured)" "logprobs seed temperature top_p top_k min_p $PENALTIES logit_bias n"
    same "$(those raw) $(those temperature-first)" 'logprobs_kind order'
    same "$(evidence defaults)" 'temperature 0.7, top_k 20'
    same "$(evidence flags)" "--samplers 'penalties;temperature;top_k;top_p;min_p' --temp 0.7 --top-k 20"
    eval "sample -q $(evidence flags)" <<<0,1
}

@test "dropped keys and a rescaled temperature are named, and no others" {
    probed 1 cache=body drop=top_k,presence_penalty,n rename=logit_bias scale=temperature:0.5
    same "$(those ignored)" 'top_k presence_penalty logit_bias n'
    same "$(those wrong)" temperature_scale
}

@test "with no seed, a dropped key is named, but a clamped one is not" {
    probed 1 drop=seed,top_k clamp=top_p lists=temperature
    same "$(those ignored)" 'seed top_k'
    contains "$(those undecided)" 'top_p '
    same "$(those temperature)" logprobs_kind
}

@test "a server that does not repeat is not accused" {
    probed 2 noise=0.3 lists=chain
    same "$(those ignored)$(those wrong)" ''
    same "$(those varies) $(those chain)" 'greedy logprobs_kind'
    same "$(jq 'select(.type == "summary").ok' report)" null
}

@test "a greedy server is told from a very sure model" {
    probed 1 greedy
    same "$(those ignored)" temperature
    probed 2 peak=1000
    same "$(those ignored)$(those wrong)" ''
}

@test "refusals are no faults, and failures are tried again" {
    only_thorough
    probed 0 strict flaky
    same "$(those refused)" 'top_k min_p repetition_penalty'
    contains "$(evidence top_k)" 'HTTP 400: Unknown parameter: top_k'
    same "$(those right)" 'logprobs_tokens temperature_scale top_p_scale'
}

@test "a cache that looks only at the prompt, and a server that clamps, are not accused" {
    only_thorough
    probed 2 cache=prompt
    same "$(those ignored)$(those wrong)" ''
    probed 2 clamp=temperature,top_p,min_p
    same "$(those ignored)$(those wrong)" ''
}

@test "a temperature of 0 that counts as unset, and logprobs of other tokens" {
    only_thorough
    probed 1 zero_is_unset other_tokens
    same "$(those ignored) $(those wrong)" 'temperature logprobs_tokens'
}

@test "it stops at --max-requests, and the text report says why" {
    run -2 on -- URL --max-requests 5
    same "$(wc -l <requests.jsonl)" 5
    contains "$output" '?     top_k               undecided  --max-requests 5 was reached'
    contains "$output" '0 faults and 10 undecided settings, in 5 requests.'
}

@test "the URL is completed, and the options go into the request" {
    local given
    for given in '' /v1/ '/a[1-2]/chat/completions?v={1,2}' /v1/completions; do
        run -2 on -- "URL$given" --max-requests 1 --model 'a"b' --prompt $'x\\\n"é' --extra '{"k": [1]}'
        jq -r '"\(.path) \(.body | [.model, .k, .prompt, .messages[0].content])"' requests.jsonl >>seen
    done
    same "$(cat seen)" '/v1/chat/completions ["a\"b",[1],null,"x\\\n\"é"]
/v1/chat/completions ["a\"b",[1],null,"x\\\n\"é"]
/a[1-2]/chat/completions?v={1,2} ["a\"b",[1],null,"x\\\n\"é"]
/v1/completions ["a\"b",[1],"x\\\n\"é",null]'
}

@test "no redirect is followed, and neither .curlrc nor a proxy is used" {
    printf 'location\nheader "X-Curlrc: 1"\n' >.curlrc
    # As its own proxy, the mock would see the whole URL in place of the path.
    HOME=$PWD CURL_HOME=$PWD run -2 python3 "$BATS_TEST_DIRNAME/mock_server.py" script=307 -- \
        env -u no_proxy -u NO_PROXY http_proxy=URL ALL_PROXY=URL sample probe URL
    contains "$output" 'HTTP 307, a redirect, which is not followed'
    same "$(jq -c '[.path, .headers["X-Curlrc"]]' requests.jsonl)" '["/v1/chat/completions",null]'
}

@test "the key is sent, but never printed, stored or put on a command line" {
    mkdir bin
    printf '#!/bin/sh\necho "$@" >>"%s/words"\nexec %s "$@"\n' "$PWD" "$(command -v curl)" >bin/curl
    chmod +x bin/curl
    PATH=$PWD/bin:$PATH run -2 on script=200,echo,401 -- URL --key-env SECRET --record run --curl
    same "$(jq -r .headers.Authorization requests.jsonl | uniq)" "Bearer $SECRET"
    same "$(uniq words)" '-q --config -'
    contains "$output" 'HTTP 401: no luck with ****************** (or *******...******)\x1b[2J'
    contains "$output" 'an answer holds the key, so it is not recorded'
    same "$(echo run/*/*)" 'run/start/1.json run/start/1.request run/start/2.request'
    run -1 grep -r -e Zq81 -e Jv27 run - <<<"$output"
}

@test "a finding's curl command repeats its request" {
    # shellcheck disable=SC2016 # the inner shell expands it
    python3 "$BATS_TEST_DIRNAME/mock_server.py" greedy -- sh -c '
        sample probe URL --key-env SECRET --prompt "$0" --max-requests 51 --format jsonl |
            jq -r "select(.setting == \"logprobs\").curl[0]" | sh' "it's \$(a) \`b\`" >answer
    jq -e '.choices[0].logprobs' answer
    jq -c '[.body, .headers.Authorization]' requests.jsonl >sent
    same "$(grep -cxF "$(tail -n 1 sent)" sent)" 2
}

@test "it waits as Retry-After says, but not past --timeout" {
    SECONDS=0
    run -2 on script=429,200 retry_after=2 -- URL --max-requests 3
    ((SECONDS >= 2))
    contains "$output" 'waiting for 2 s'
    contains "$output" 'in 3 requests'
    run -2 on script=200,429 'retry_after=Fri, 31 Dec 2100 23:59:59 GMT' -- URL
    contains "$output" 'which is past --timeout'
    same "$(wc -l <requests.jsonl)" 2
}

@test "an answer that is too slow or too large is an error, and a dead server is left alone" {
    run -2 on script=slow -- URL --timeout 1
    contains "$output" 'curl: (28)'
    run -2 on script=huge -- URL
    contains "$output" 'past the limit of 8 MiB'
    run -2 on script=200,200,500 -- URL
    contains "$output" 'undecided  the server has stopped answering'
    same "$(wc -l <requests.jsonl)" 11
}

@test "bad arguments are refused before any request" {
    mkdir old && touch old/file
    export SPLIT=$'sk-1\nurl "x"'
    refused() {
        run -2 on -- "${@:2}"
        contains "$output" "$1"
        [[ ! -s requests.jsonl && $output != *sk-1* ]]
    }
    refused 'takes one URL'
    refused 'must start with http://' "file://$PWD/old/file"
    refused 'the name of an exported variable' URL --key-env sk-123
    refused 'another character that no key has' URL --key-env SPLIT
    refused 'is not empty' URL --record old
    refused 'without the keys that probe sets' URL --extra '{"top_k": 1}'
    # shellcheck disable=SC2016 # the inner shell expands them
    run -2 python3 "$BATS_TEST_DIRNAME/mock_server.py" -- bash -c \
        'sample probe "${0/\/\////me:sk-1@}"; PATH=$BUILD sample probe "$0"' URL
    contains "$output" 'may not hold a password'
    contains "$output" 'needs the curl program'
}
