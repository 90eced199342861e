#!/usr/bin/env bats
# check and --replay find the version of an engine that gave the recorded tokens.
load ../common

NEWEST=llama.cpp@2026-12
OLD=llama.cpp@2026-07 # the newest that draws as b9222 does

# Rows of 12 logits with no ties. In every third, one token is left after the default cuts.
setup() {
    cd "$BATS_TEST_TMPDIR" || return
    awk 'BEGIN { for (row = 0; row < 60; row++) for (id = 0; id < 12; id++)
        printf "%.3f%s", -((id * 7 + row * 5) % 12) * (row % 3 ? 0.7 : 6), id < 11 ? " " : "\n" }' >rows
}

# answer LISTED FLAG...: llama-server's answer, for a request with the default settings and seed 7.
answer() {
    sample -q -s 7 "${@:2}" rows | paste -d ' ' - rows | jq -Rcn --argjson listed "$1" '{
        completion_probabilities: [inputs | split(" ") | map(tonumber) | .[0] as $chosen | .[1:]
            | (map(exp) | add | log) as $total
            | to_entries | map({id: .key, token: "t\(.key)", logprob: (.value - $total)})
            | .[$chosen] + {top_logprobs: (sort_by(-.logprob)[:$listed])}],
        generation_settings: {seed: 7, temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05,
            samplers: ["top_k", "top_p", "min_p", "temperature"]}}'
}

# found STATUS ARGUMENT...: the version in check's summary.
found() {
    exits "$1" sample check -q --format jsonl --list 0 "${@:2}" | jq -r .matching_version
}

@test "check fails, and names the version whose seed gives the tokens" {
    sample -q --as $NEWEST -s 7 rows >new
    sample -q --as llama.cpp@2026-05 -s 7 rows >old
    same "$(found 1 --as llama.cpp@2026-05 -s 7 --recorded new rows)" $NEWEST
    same "$(found 1 --as llama.cpp@2026-05 -s 7 --recorded new --rows 30: < <(cat rows))" $NEWEST
    same "$(found 1 --as llama.cpp@2026-09 -s 7 --recorded old rows)" llama.cpp@2026-07
    contains "$(exits 1 sample check --as llama.cpp@2026-05 -s 7 --recorded new rows)" \
        "With --as $NEWEST, the seed gives the recorded tokens."
}

@test "check names no version if the given one fits, or if none does" {
    sample -q --as $NEWEST -s 7 rows >new
    same "$(found 0 --as llama.cpp@2026-08 -s 7 --recorded new rows)" null
    same "$(found 1 --as llama.cpp@2026-05 -s 8 --recorded new rows)" null
    # Another kept token in the last row.
    sed '$d' new >changed
    sample -q --as $NEWEST -s 7 --format jsonl --n-probs 3 rows | tail -n 1 |
        jq 'first(.token as $drawn | .top[].token | select(. != $drawn))' >>changed
    same "$(found 1 --as llama.cpp@2026-05 -s 7 --recorded changed rows)" null
}

@test "each version is tried with its own defaults, and not with a setting that it refuses" {
    dry=(-s 7 --dry-sequence-breaker none --dry-multiplier 3 --dry-allowed-length 1 --prompt-ids "$(seq 0 199 | awk '{ print $1 * $1 % 13 % 12 * ($1 < 100) }' | paste -sd ,)")
    sample -q --as $NEWEST "${dry[@]}" rows >new
    [ "$(tokens --as $NEWEST "${dry[@]}" --dry-penalty-last-n 999 rows)" != "$(xargs <new)" ]
    same "$(found 1 --as llama.cpp@2026-05 "${dry[@]}" --recorded new rows)" $NEWEST
    sample -q --as $NEWEST -s 7 rows >new
    same "$(found 1 --as llama.cpp@2026-05 -s 7 --repeat-last-n -1 --recorded new rows)" null
}

@test "check --replay passes a server's answer with the version that gives its tokens" {
    for listed in 12 8; do
        answer $listed --as $NEWEST >new.json
        same "$(found 0 --replay new.json)" null
        same "$(found 1 --replay --as llama.cpp@2026-05 new.json)" $NEWEST
        answer $listed --as llama.cpp@2026-05 >old.json
        same "$(found 0 --replay old.json)" $OLD
        same "$(found 0 --replay < <(cat old.json))" $OLD
        answer $listed --as $NEWEST -s 8 >neither.json
        same "$(found 1 --replay neither.json)" null
    done
    contains "$(sample check --replay old.json)" "That is with --as $OLD"
}

@test "a packed answer has the version that fits, and from a pipe leaves it to its readers" {
    stored() { sample info --format jsonl "$1" | jq -r '.args // empty | .[index("--as") + 1]'; }
    for version in $OLD $NEWEST; do
        answer 8 --as "$version" >answer.json
        for replay in '' --replay; do
            sample pack -q $replay -o packed answer.json
            same "$(stored packed)" "$version"
            sample pack -q $replay --rows 31: -o slice answer.json
            same "$(tokens --replay slice)" "$(sample -q --as "$version" -s 7 rows | tail -n 29 | xargs)"
            sample pack -q $replay -o piped < <(cat answer.json)
            same "$(stored piped)" llama.cpp
            same "$(tokens --replay piped)" "$(tokens --as "$version" -s 7 rows)"
        done
    done
    same "$(found 0 --replay piped)" $NEWEST
}

@test "a recording names its version, so another one does not pass" {
    sample -q --as llama.cpp@2026-05 -s 7 --record run rows >/dev/null
    sample -q --as $NEWEST -s 7 rows >new
    same "$(found 1 --replay --recorded new run)" $NEWEST
}

@test "--replay gives a server's tokens from a file, and from a pipe fails and names the version" {
    answer 8 --as $NEWEST >new.json
    answer 8 --as llama.cpp@2026-05 >old.json
    run -0 --separate-stderr sample --replay new.json
    same "$output" "$(sample -q --as $NEWEST -s 7 rows)"
    # shellcheck disable=SC2154 # run sets it
    contains "${stderr_lines[0]}" "--as $NEWEST"
    same "$(tokens --replay old.json)" "$(tokens --as llama.cpp@2026-05 -s 7 rows)"
    same "$(tokens --replay --as llama.cpp@2026-05 new.json)" "$(tokens --as llama.cpp@2026-05 -s 7 rows)"
    refuses "add --as $OLD" -q --replay < <(cat old.json)
    same "$(tokens --replay < <(cat new.json))" "$(tokens --replay new.json)"
}

@test "reading an answer ahead does not repeat its warnings" {
    answer 8 --as llama.cpp@2026-05 | jq '.completion_probabilities[1].top_logprobs[].logprob = -0.1' >overfull.json
    same "$(sample -q --replay overfull.json 2>&1 | grep -c 'more than all the mass')" 1
}

@test "a row whose kept set is unknown leaves later draws certain if every row takes a number" {
    for version in llama.cpp@2026-05 $NEWEST; do
        answer 8 --as "$version" | jq '.completion_probabilities[1].top_logprobs |= .[:1]' |
            sample -q --replay --as "$version" --format jsonl | jq -s 'map(select(.certain)) | length'
    done >certain
    # For b9222, only the rows that keep one token.
    same "$(xargs <certain)" '20 59'
}
