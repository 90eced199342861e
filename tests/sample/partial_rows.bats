#!/usr/bin/env bats
# Plain sampling, explain, diff, sweep and info on rows that list only their leading tokens.
# shellcheck disable=SC2154 # bats sets stderr
load ../common

LENGTHS=(1 5 20 256)
CHAINS=(
    '--temp 0'
    '--temp 0.3'
    '--top-k 4 --top-p 0.9 --min-p 0.05 --temp 0.8'
    '--top-p 0.6 --min-p 0.1'
    '--top-k 40 --top-p 0.9 --eps 0.02'
    '--top-k 10 --repeat-penalty 1.3 --logit-bias 13+3 --ban 262'
    '--top-k 15 --typical 0.8 --xtc-probability 0.5 --xtc-threshold 0.1'
    '--mirostat 2 --mirostat-ent 2'
    '--as llama.cpp'
    '--as transformers --top-k 10 --top-p 0.8'
)

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    sample pack -q "$ROOT/data/gpt2.logits.zst" --rows :10 --keep-context -o full
    sample pack -q full --to-dtype bf16 -o rounded
    for length in "${LENGTHS[@]}"; do
        sample pack -q full --top "$length" -o "$length"
        sample pack -q rounded --top "$length" -o "rounded$length"
    done
}

# holds FILTER ARGUMENT...: runs `sample` with @ in place of the dump, and notes what FILTER finds.
holds() {
    local arguments=("${@:2}" -q --format jsonl) dump
    for dump in full "${LENGTHS[@]}"; do
        local given=("${arguments[@]/#@rounded/$BATS_FILE_TMPDIR/rounded${dump#full}}")
        sample "${given[@]/#@/$BATS_FILE_TMPDIR/$dump}" >"$dump.json" 2>stderr ||
            [ $? = 1 ] || grep -q 'cannot tell' stderr
        same "$(wc -l <"$dump.json")" "$(wc -l <full.json)"
    done
    jq -L "$BATS_TEST_DIRNAME" -nr --slurpfile full full.json --arg run "${*:2}" \
        "include \"partial_rows\"; foreach inputs as \$own (-1; . + 1; [\$own, \$full[. % (\$full | length)]] | $1)
        | if startswith(\"wrong\") then \"\(.) in \(input_filename): \(\$run)\" else . end" \
        "${LENGTHS[@]/%/.json}" >>found
}

# Nothing is wrong, and that is not because everything, or nothing, was marked.
all_held() {
    same "$(grep wrong found | head -n 20)" ''
    (($(grep -cx sure found) >= 100 && $(grep -cx unsure found) >= 20))
}

# served ROW...: a server's answer. Each ROW is "CHOSEN ID:P ID:P ...".
served() {
    printf '%s\n' "$@" | jq -Rn '{completion_probabilities: [inputs | split(" ")
        | (.[1:] | map(split(":") | {id: (.[0] | tonumber), token: .[0], logprob: (.[1] | tonumber | log)})) as $top
        | (.[0] | tonumber) as $id
        | (($top[] | select(.id == $id)) // {id: $id, token: "\($id)", logprob: -9}) + {top_logprobs: $top}]}'
}

# shellcheck disable=SC2086 # a chain is many words
@test "sampling: a certain row, and every figure that is given, is the full row's" {
    for chain in "${CHAINS[@]}"; do
        holds sampled @ $chain -s 7 --n-probs 3
    done
    all_held
}

# shellcheck disable=SC2086
@test "explain: what is not marked unknown is the full row's" {
    for chain in "${CHAINS[@]}"; do
        holds explained explain @ $chain -s 7 --token 290
    done
    all_held
}

# shellcheck disable=SC2086
@test "diff: what is not marked is the full rows', and only a real difference fails" {
    for chain in "${CHAINS[@]:0:9}"; do
        holds compared diff @ $chain --vs '--top-k 8'
    done
    for tolerance in 0.2 0.3 kl=0.005 kept=0.1; do
        holds compared diff @ @rounded --top-k 10 --tolerance $tolerance
        holds compared diff "$BATS_FILE_TMPDIR/rounded" @ --top-p 0.5 --tolerance $tolerance
    done
    all_held
}

@test "sweep: a certain row, and a setting with no other, are the full rows'" {
    printf '%s\n' "${CHAINS[@]}" >settings
    holds swept sweep @ --settings settings -s 1,2 --per-row
    holds swept sweep @ --settings settings -s 1,2
    holds swept sweep @ --top-k 3,30 --min-p 0.1,0.3 --cost min-p -s 1
    all_held
}

@test "sampling warns of the uncertain rows only" {
    served '1 1:0.7 2:0.29' '1 1:0.3 2:0.2' '2 2:0.3 1:0.2' >answer
    run -0 --separate-stderr sample answer --top-p 0.9 -s 1 --format jsonl --n-probs 1
    contains "$stderr" '2 of 3 rows are uncertain, the first being row 1'
    same "$(jq -c '[.certain, (.top[0].raw_p * 1000 | round)]' <<<"$output" | xargs)" '[true,700] [false,300] [false,300]'
    run -0 --separate-stderr sample answer --top-k 2 -s 1
    [[ $stderr == *--top-k* && $stderr != *uncertain* ]]
}

@test "p and kept are empty where the list does not tell them, and raw_p stays" {
    local dump=$BATS_FILE_TMPDIR/20 flags=(-q -s 1 --rows 2)
    same "$(sample "${flags[@]}" --format tsv "$dump" | tail -n 1 | cut -f 3,4)" $'\t'
    same "$(sample "${flags[@]}" --top-k 5 --format tsv "$dump" | cut -f 1-4)" \
        "$(sample "${flags[@]}" --top-k 5 --format tsv "$BATS_FILE_TMPDIR/full")"
    same "$(sample "${flags[@]}" --format jsonl --n-probs 1 "$dump" | jq -c '[.p, .kept, .top[0].p, .top[0].raw_p > 0]')" \
        '[null,null,null,true]'
}

@test "a list whose probabilities add up to more than 1 gives no probability" {
    served '1 1:0.9 2:0.8' >answer
    same "$(sample -q answer --format jsonl --n-probs 1 | jq -c '[.p, .top[0].raw_p]')" '[null,null]'
    same "$(sample explain -q answer --format jsonl | jq -c '.top[0] | [.p, .raw_p]')" '[null,null]'
}

@test "a row that lists nothing gives its recorded token, and is not bad" {
    served '1 1:0.9 2:0.05' 3 >answer
    same "$(sample -q answer --temp 0 --format jsonl | jq -c '[.token, .certain]' | xargs)" '[1,true] [3,false]'
    same "$(sample explain -q answer --top-k 1 --format jsonl | jq -c '[.certain, .listed]' | xargs)" '[true,2] [false,0]'
    same "$(sample info answer --format jsonl | jq -c 'select(.row == 1) | [.top, .candidates, .missing_mass]')" '[null,0,1]'
    same "$(sample sweep -q answer --top-k 1 -s 1 --format jsonl | jq -c '[.rows, .uncertain]')" '[2,1]'
    contains "$(sample diff answer answer)" 'Cannot tell in 1 of 2 rows, first in row 1'
    refuses 'cannot tell' diff answer answer --rows 1
}

@test "explain names an unlisted token so, and the length that would do" {
    run -0 sample explain -q "$BATS_FILE_TMPDIR/5" --rows 3 --top-k 40 --token 7
    contains "$output" 'Token 7 is not listed'
    contains "$output" '40 would have been enough'
    [[ $output != *inf* && $output != *nan* ]]
}

@test "diff: a dump agrees with its partial copy as far as it is listed" {
    for length in "${LENGTHS[@]}"; do
        run -0 sample diff "$BATS_FILE_TMPDIR/full" "$BATS_FILE_TMPDIR/$length" --tolerance 0
        contains "$output" 'as far as they are listed'
    done
}

@test "diff: a likely token that the other list lacks is a difference, and one below its end is not" {
    served '1 1:0.5 2:0.2 3:0.1' >a
    served '1 1:0.5 3:0.1 4:0.05' >lacks
    served '1 1:0.5 2:0.2' >shorter
    served '1 1:0.25 2:0.1 3:0.05' >thinner
    served '1 5:0.5 6:0.2' >apart
    same "$(sample diff a lacks --format jsonl | jq -c 'select(.row == 0) | [.ok, (.logit * 1000 | round)]')" '[false,693]'
    run -0 sample diff a shorter
    run -1 sample diff a thinner
    run -1 sample diff a apart
    refuses 'cannot tell' diff a shorter --tolerance kept=0
    refuses 'cannot tell' diff a --vs '--top-k 50'
}

@test "sweep names the uncertain settings, and shards count them" {
    local dump=$BATS_FILE_TMPDIR/5
    run -0 --separate-stderr sample sweep "$dump" --top-k 3,9 -s 1 --rows :8
    contains "$stderr" '1 of 2 settings has uncertain rows: 8 rows in setting 2'
    same "$(awk '{ print $NF }' <<<"$output" | xargs)" 'uncertain 0 8'
    for rows in :5 5:; do
        sample sweep -q "$dump" --top-k 3,9 -s 1 --rows $rows --partial "shard$rows"
    done
    same "$(sample sweep --merge shard:5 shard5:)" "$(sample sweep -q "$dump" --top-k 3,9 -s 1)"
}

@test "a partial row leaves later full rows uncertain if the chain looks back" {
    echo '0 0 0 0' >whole
    served '1 1:0.3 2:0.2' >answer
    echo -1 -1 >none
    local flags=(-q answer whole --vocab-size 4 --recorded none -s 1 --format jsonl)
    same "$(sample "${flags[@]}" | jq .certain | xargs)" 'false true'
    same "$(sample "${flags[@]}" --presence-penalty 1 | jq .certain | xargs)" 'false false'
    same "$(sample sweep "${flags[@]}" --presence-penalty 0,1 | jq .uncertain | xargs)" '1 2'
}

@test "a bare list of logits has no raw probability, mass or missing mass" {
    local header='{"top_logits":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},'
    header+='"ids":{"dtype":"I32","shape":[2],"data_offsets":[8,16]}}'
    # The header has 128 bytes. The logits are 2 and 0, of tokens 3 and 4.
    printf '\200\0\0\0\0\0\0\0%-128s\0\0\0\100\0\0\0\0\3\0\0\0\4\0\0\0' "$header" >bare
    local flags=(-q bare --top-k 1 -s 1 --format jsonl)
    same "$(sample "${flags[@]}" --n-probs 1 | jq -c '[.token, .certain, .missing_mass, .top[0].raw_p]')" '[3,true,null,null]'
    same "$(sample explain "${flags[@]}" | jq -c '.stages[0] | [.out, .mass, .unknown[1]]')" '[1,null,"mass"]'
    same "$(sample sweep "${flags[@]}" | jq -c '[.kept_mean, .mass, .log_prob, .uncertain]')" '[1,null,null,0]'
    contains "$(sample info bare)" 'an unknown share of the mass'
    sample sweep -q bare --top-k 1 -s 1 --partial shard
    same "$(sample sweep --merge shard --format jsonl)" "$(sample sweep "${flags[@]}")"
}
