#!/usr/bin/env bats
# check on rows that list only their leading tokens.
load ../common

setup_file() {
    export ROWS=$BATS_FILE_TMPDIR/rows.txt
    falling_rows 500 3 >"$ROWS"
}

# served COUNT FLAG...: a server samples with these flags, and lists COUNT tokens in answer.json.
served() {
    sample -q -s 7 "$ROWS" "${@:2}" | paste -d ' ' - "$ROWS" | awk -v count="$1" '
        function entry(id) {
            return sprintf("\"id\": %d, \"token\": \"t%d\", \"logprob\": %.7f", id, id, $(id + 2) - log(total))
        }
        { total = 0
          for (id = 0; id < 30; id++) {
              total += exp($(id + 2))
              at[(id * 7 + (NR - 1) * 11) % 30] = id
          }
          printf "%s{%s, \"top_logprobs\": [", NR == 1 ? "{\"choices\": [{\"logprobs\": {\"content\": [" : ",", entry($1)
          for (i = 0; i < count; i++) printf "%s{%s}", i ? "," : "", entry(at[i])
          print "]}" }
        END { print "]}}]}" }' >answer.json
}

# answer ROW...: each is "CHOSEN LISTED...", and each of those is TEXT:P.
answer() {
    printf '%s\n' "$@" | jq -Rn '[inputs | split(" ") | map(split(":") | {token: .[0], logprob: (.[1] | tonumber | log)})
        | .[0] + {top_logprobs: .[1:]}] | {choices: [{logprobs: {content: .}}]}' >answer.json
}

# found FILTER FLAG...: a part of the summary, whose `ok` must agree with the exit status.
found() {
    local status=0
    sample check -q answer.json --format jsonl --list 0 "${@:2}" >summary || status=$?
    jq -c "select(.ok == [true, false, null][$status]) | $1" summary
}

@test "an honest server passes with short lists, with or without its seed" {
    local count flags
    for count in 2 12; do
        for flags in '--temp 1' '--temp 0' '--temp 0.7' '--temp 1.4' '--top-k 5' '--top-p 0.8 --temp 0.8' \
            '--min-p 0.1 --presence-penalty 1 --repeat-last-n 3' '--xtc-probability 0.5 --xtc-threshold 0.25' \
            '--as llama.cpp'; do
            read -ra flags <<<"$flags"
            served "$count" "${flags[@]}"
            same "$(found '[.ok, .impossible, .mismatches, .tokens + .unjudged]' "${flags[@]}" -s 7 --vocab-size 30)" \
                '[true,0,0,500]'
        done
    done
}

@test "how often the token is outside the list is tested, against both bounds" {
    served 1 --temp 1.5
    run -1 sample check -q answer.json --temp 1
    contains "$output" 'unlikely tokens come too often'
    served 1 --temp 0.7
    run -1 sample check -q answer.json --temp 1 --lists raw --samplers temperature
    contains "$output" 'unlikely tokens come too seldom'
    same "$(found '[.ok, .tested, (.tests.outside | .expected < .seen and .seen < .expected_most)]' --temp 0.7)" \
        '[true,0,true]'
}

@test "faults among the listed tokens are caught" {
    served 12 --temp 0
    run -1 sample check -q answer.json --temp 0.8
    contains "$output" 'the engine is greedy'
    served 12 --xtc-probability 0.1
    run -1 sample check -q answer.json --xtc-probability 0.6
    served 12
    run -1 sample check -q answer.json --top-k 10
    contains "$output" '--top-k >= 11'
    same "$(found .impossible --top-k 10)" "$(sample -q -s 7 "$ROWS" >ids
        sample check "$ROWS" --recorded ids --top-k 10 --list 0 --format jsonl | jq .impossible)"
}

@test "top-p counts the mass that is not listed, in the verdict and in the limit" {
    answer 'd:0.06 a:0.3 b:0.2 c:0.1 d:0.06 e:0.04'
    run -0 sample check -q answer.json --top-p 0.8
    run -1 sample check -q answer.json --top-p 0.55 --format jsonl
    jq -e '.stage == "top_p" and (.limit - 0.6 | fabs) < 1e-4' <<<"${lines[0]}"
}

@test "an unlisted token is impossible if it is banned, or if no unlisted token is kept" {
    echo '{"completion_probabilities": [{"id": 7, "token": "c", "logprob": -9999.0, "top_logprobs":
        [{"id": 1, "token": "a", "logprob": -0.500001}, {"id": 2, "token": "b", "logprob": -2.3}]}]}' >answer.json
    local case flags
    for case in '--ban 7|"logit_bias"' '--min-p 0.2|"min_p"' '--top-p 0.6|"top_p"' '--top-k 1|"top_k"'; do
        read -ra flags <<<"${case%|*}"
        run -1 sample check -q answer.json --vocab-size 99 --format jsonl "${flags[@]}"
        same "$(jq -c '[.stage, .limit]' <<<"${lines[0]}")" "[${case#*|},null]"
    done
    same "$(found '[.ok, .unlisted]' --top-k 2)" '[true,1]'
    same "$(found '[.ok, .unlisted]' --min-p 0.1)" '[true,1]'
}

@test "a tie, or rounding at the edge of a cut, makes no token impossible" {
    local row flags status
    while IFS='|' read -r row flags status; do
        read -ra flags <<<"$flags"
        answer "$row"
        run "-$status" sample check -q answer.json --lists raw "${flags[@]}"
    done <<'END'
c:0.2 a:0.4 b:0.2|--top-k 2|0
c:0.19 a:0.4 b:0.2|--top-k 2|1
c:0.2 a:0.4 b:0.2|--top-k 1|1
c:0.05 a:0.6 b:0.25|--top-p 0.84|1
c:0.05 a:0.6 b:0.25|--top-p 0.85|0
b:0.3 a:0.3 b:0.3 c:0.1|--temp 0|0
b:0.29 a:0.3 b:0.29 c:0.1|--temp 0|1
b:0.0499999 a:0.5 b:0.0499999 c:0.01|--min-p 0.1|0
b:0.0499 a:0.5 b:0.0499 c:0.01|--min-p 0.1|1
c:0.1 a:0.400001 b:0.3 c:0.1 d:0.05|--top-k 3 --top-p 0.875|0
c:0.1 a:0.41 b:0.3 c:0.1 d:0.05|--top-k 3 --top-p 0.875 --samplers top_k,top_p|1
END
}

@test "values with few decimals are as uncertain as they look" {
    local digits
    for digits in '|0' '0001|1'; do
        echo '{"logprobs": [{"token": "b", "logprob": -2.81, "top_logprobs":
            [{"token": "a", "logprob": -0.50N}, {"token": "b", "logprob": -2.81}, {"token": "c", "logprob": -4.12}]}]}' |
            sed "s/N/${digits%|*}/" >answer.json
        run "-${digits#*|}" sample check -q answer.json --min-p 0.1
    done
}

@test "a token at the edge of a cut need not ever come" {
    local rows
    mapfile -t rows < <(repeat 300 'a:0.5 a:0.5 b:0.1000001 c:0.01')
    answer "${rows[@]}"
    run -0 sample check -q answer.json --min-p 0.2
    run -1 sample check -q answer.json --min-p 0.19
}

@test "a seed is compared only where its draw is certain" {
    served 5 --top-k 3
    same "$(found '[.mismatches, .compared]' --top-k 3 -s 7)" '[0,500]'
    same "$(found '[.ok, .mismatches > 100]' --top-k 3 -s 8)" '[false,true]'
    served 5
    same "$(found '[.mismatches, .compared]' -s 8)" '[0,0]'
    run -0 sample check -q answer.json -s 8
    contains "$output" 'Seed 8 was not tested'
}

@test "where no row can be judged, it says why and exits 2" {
    served 5 --top-k 8 --typical 0.5
    run -2 sample check -q answer.json --top-k 8 --typical 0.5
    contains "$output" '500 rows could not be judged: too few tokens'
    contains "$output" 'Lists of 8 tokens would be enough'
    served 8 --top-k 8 --typical 0.5
    run -0 sample check -q answer.json --top-k 8 --typical 0.5
    local count
    for count in 5 30; do
        served "$count" --repeat-penalty 1.5 --top-k 2
        same "$(found '[.ok, .impossible, .unjudged_by]' --repeat-penalty 1.5 --top-k 2)" '[null,0,{"log_probs":500}]'
    done
}

@test "lists that are not the model's own are named, and convict nobody" {
    answer 'b:0.01 a:0.98 b:0.01' 'c:0.9 a:0.98 b:0.01' 'd:0.95 a:0.98 b:0.01'
    run -2 sample check -q answer.json --temp 0
    contains "$output" 'In rows 1 and 2, more than all the mass'
    [[ $output != *impossible* ]]
    answer 'c:0.3 a:0.2 b:0.1'
    same "$(found '[.ok, .list_faults.skips_token.rows]' --top-k 1)" '[null,[0]]'
    answer 'b:0.05 a:0.95 b:0.05' 'a:0.5 a:0.5 b:0.2 c:0.1'
    same "$(found '[.ok, .list_faults.ends_early.rows]' --top-p 0.9)" '[null,[0]]'
    answer 'b:0.05 a:0.95 b:0.05' 'a:0.6 a:0.6 b:0.4'
    same "$(found '[.ok, .list_faults.matches_cut.count]' --top-p 0.9)" '[null,2]'
    echo '{"completion_probabilities": [{"id": 2, "token": "b", "prob": 0.2, "top_probs":
        [{"id": 1, "token": "a", "prob": 0.7}, {"id": 2, "token": "b", "prob": 0.2}]}]}' >answer.json
    same "$(found '[.ok, .list_faults.after_chain.count]' --top-k 1)" '[null,1]'
}

@test "--infer gives the full rows' limits, or none" {
    served 12 --top-k 6 --temp 0.7
    sample -q -s 7 "$ROWS" --top-k 6 --temp 0.7 >ids
    sample check "$ROWS" --recorded ids --infer --format jsonl >full || true
    found .inferred --infer | jq -e --slurpfile full full '$full[0].inferred as $f | .top_k == $f.top_k and
        (.top_p.limit - $f.top_p.limit | fabs) < 1e-4 and (.min_p.limit - $f.min_p.limit | fabs) < 1e-6 and
        (.temperature | .low < 0.7 and 0.7 < .high and .high - .low < 0.2)'
    served 4 --temp 0.7
    same "$(found '.inferred | [.top_k, .top_p, .min_p, (.temperature | .low < 0.7 and 0.7 < .high)]' --infer)" \
        '[null,null,null,true]'
}

@test "an honest server passes if it lists the chosen token first, in place of the last, as vLLM does" {
    local count
    for count in 1 2 5; do
        served $count
        jq '.choices[0].logprobs.content[] |= (del(.top_logprobs) as $chosen | .top_logprobs |=
            (length as $count | [$chosen] + map(select(.id != $chosen.id)) | .[:$count]))' answer.json >first.json
        mv first.json answer.json
        if [ $count = 1 ]; then
            same "$(found '[.ok, (.list_faults | keys)]')" '[null,["only_chosen"]]'
        else
            same "$(found '[.ok, .tokens]')" '[true,500]'
        fi
    done
}

@test "--suspects names a server's mistake from its lists, and its flags then pass" {
    local claim=(--top-k 6 --top-p 0.9 --temp 0.6 --samplers 'top_k,top_p,temperature') wanted flags
    while IFS=: read -r wanted flags; do
        read -ra flags <<<"$flags"
        served 10 "${claim[@]}" "${flags[@]}"
        run -1 sample check -q answer.json "${claim[@]}" --lists raw --suspects --list 0 --format jsonl
        same "$(jq -r '.suspects.fitting[0] | "\(.mistake) \(.stage)"' <<<"$output")" "$wanted"
        eval "sample check -q answer.json $(jq -r '.suspects.fitting[0].flags' <<<"$output")"
    done <<'END'
ignored top_k:--top-k 0
ignored temperature:--temp 1
order temperature:--samplers temperature,top_k,top_p
temp_twice temperature:--temp 0.36
greedy temperature:--temp 0
END
    served 10 "${claim[@]}"
    run -0 sample check -q answer.json "${claim[@]}" --suspects --format jsonl
    same "$(jq -c '.suspects | [.claim_fits, .rows]' <<<"$output")" '[true,500]'
}
