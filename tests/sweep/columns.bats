#!/usr/bin/env bats
# --columns and its optional measures, and the table at a terminal.
load ../common
load sweep

EXACT=+recorded_kept,recorded_log_prob,eps_candidates

# Settings that take each path: the grid, a history, a learner, XTC's two outcomes, and engines.
write_chains() {
    printf '%s\n' '--top-p 0.8 --eps 0.02 --temp 0.6' '--temp 0' '--top-k 9 --repeat-penalty 1.5 --eps auto --top-p 0.9' \
        '--typical 0.5 -l 3+2' '--xtc-probability 0.5 --xtc-threshold 0.05' '--mirostat 2 --mirostat-ent 3' \
        '--dynatemp-range 0.5 --min-p 0.1' '--as llama.cpp' '--as llama2.c' '--as vllm@0.35-torch --top-k 5 --temp 1.3' >chains
}

@test "--columns chooses and orders the measures, however they are typed" {
    echo 1 2 >row
    heading() { sweep --temp 1 "$@" row | head -1 | xargs; }
    same "$(heading --columns entropy,rows)" 'temp seed entropy rows'
    same "$(heading --columns ' Kept-Max, temp,seed;MASS mass,')" 'temp seed kept_max mass'
    same "$(heading --columns +cpu_us)" "$(heading) cpu_us"
    same "$(heading --columns all)" "$(heading) recorded_kept recorded_log_prob eps_candidates cpu_us"
    same "$(heading --per-row --columns row,kept,token)" 'temp seed row kept token'
    same "$(sweep -s 1 --format jsonl --columns rows row)" '{"seed":1,"rows":1,"uncertain":0,"order":"none"}'
    refuses "'kept' is not a measure; the measures are rows, kept_mean" sweep --columns kept row
    refuses 'lost_mass needs --cost' sweep --columns lost_mass row
    refuses 'at least one measure' sweep --columns '' row
}

@test "the optional measures change no other" {
    write_chains
    sweep --settings chains -s 1,2 --rows :6 "$DEMO" >usual
    same "$(wc -l <usual)" 21
    sweep --settings chains -s 1,2 --rows :6 --columns all "$DEMO" |
        cut -f "-$(head -1 usual | wc -w)" | cmp - usual
}

@test "the recorded token's survival and log-probability, by hand" {
    repeat 4 "$HALVES" >rows
    printf '%s\n' 0 1 3 -1 >ids
    local flags=(--top-k '1,2,0' --temp 0.5 --recorded ids --columns all rows)
    same "$(rounded recorded_kept "${flags[@]}")" '0.333333 0.666667 1'
    # The means of ln of (1), (4/5, 1/5) and (16, 4, 1)/22.
    same "$(rounded recorded_log_prob "${flags[@]}")" '0 -0.916291 -1.70475'
    same "$(swept recorded_kept --per-row --rows 2: "${flags[@]}")" '0 0 1   '
    same "$(swept recorded_log_prob --per-row --rows 2:3 "${flags[@]}" | cut -c -11)" '  -3.091042'
    contains "$(sample sweep --columns recorded_kept rows 2>&1)" 'no row has a recorded token'
}

@test "they are those of plain sampling's final distribution" {
    write_chains
    random_rows 12 40 1 >rows
    sample -q --temp 2 -s 9 rows >ids
    local line flags=(-s 1 --recorded ids --format jsonl rows)
    while read -r line; do
        # shellcheck disable=SC2086
        paste ids <(sample -q $line --n-probs 40 "${flags[@]}") <(sweep $line --per-row --columns all "${flags[@]}")
    done <chains >triples
    same "$(jq -Rr 'split("\t") | map(fromjson) | . as [$id, $alone, $swept]
        | ([$alone.top[] | select(.token == $id).p][0]) as $p
        | if $p == null then $swept.recorded_kept == 0 and $swept.recorded_log_prob == null
          else $swept.recorded_kept == 1 and (($p | log) - $swept.recorded_log_prob | fabs) < 1e-5 end
        | "\(.) \($swept.recorded_kept)"' triples | sort -u | xargs)" 'true 0 true 1'
}

@test "the candidates that pass --eps, by hand" {
    echo "$HALVES" >row
    passing() { swept eps_candidates --columns eps_candidates "$@" row; }
    # `auto` is 0.6 / 3.
    same "$(passing --top-p 0.4 --eps 0,0.12,auto,0.3,0.9)" '4 4 2 1 1'
    same "$(passing --as llama2.c --top-p 0.4 --eps 0,0.12,auto,0.3,0.9)" '4 4 2 1 1'
    # After top-k, p is 4/7, 2/7, 1/7, and `auto` is 0.3.
    same "$(passing --top-k 3 --top-p 0.4 --eps 0,0.14,auto)" '3 3 1'
    same "$(passing --eps 0,auto,0.2 --min-p 0.9 -s 1,2)" '4 4 4 4 2 2'
    same "$(passing --eps 0.9 --min-keep 3)" 3
    same "$(passing --as llama.cpp --top-k 3,0)" '3 4'
    same "$(passing --as llama2.c --top-p 0.5,1 --eps 0)" '4 '
    same "$(passing --samplers 'top_p;temp|temp')" '4 '
}

@test "every setting has a CPU time, which is the mean of its rows'" {
    write_chains
    same "$(sweep --settings chains -s 1,2 --rows :3 --columns cpu_us --format jsonl "$DEMO" |
        jq -s 'map(select(.cpu_us > 0)) | length')" 20
    # A shard stores the times, so that they can be read twice.
    sweep --temp 1 -s 1 --columns cpu_us --rows :1 --partial a "$DEMO"
    sweep --temp 1 -s 1 --columns cpu_us --rows 1:4 --partial b "$DEMO"
    same "$(jq -n "$(swept cpu_us --merge --rows :1 a) + 3 * $(swept cpu_us --merge --rows 1:4 b)
        - 4 * $(swept cpu_us --merge --rows :4 a b) | fabs < 1e-4")" true
    contains "$(sample sweep --as ollama --rows 0 --columns cpu_us "$DEMO" 2>&1)" 'not of the engine itself'
}

@test "threads and shards give the optional measures of a single run" {
    write_chains
    random_rows 20 100 1 >rows
    sample -q -s 9 rows >ids
    local lines flags=(--settings chains -s '1,2' --recorded ids --columns "$EXACT")
    for lines in -q --per-row; do
        sweep "${flags[@]}" $lines -j 1 rows >single
        sweep "${flags[@]}" $lines --rows :7 --partial a rows
        sweep "${flags[@]}" $lines --rows 7: --partial b rows
        sweep --merge b a | cmp - single
        same "$(swept eps_candidates --merge --columns eps_candidates a b)" "$(column_of eps_candidates <single)"
    done
    sweep --settings chains -s 1 --rows :3 --columns "$EXACT" -j 1 "$DEMO" >single
    sweep --settings chains -s 1 --rows :3 --columns "$EXACT" -j 3 "$DEMO" | cmp - single
    refuses 'cpu_us needs shards that were run with it' sweep --merge --columns cpu_us a b
    sweep "${flags[@]}" --per-row --columns kept --rows 7: --partial b rows
    refuses 'different settings, seeds, columns' sweep --merge a b
}

@test "a stored shard of each layout opens" {
    local old=$ROOT/tests/frozen/1.0.0 new=$ROOT/tests/frozen/columns name
    same "$(swept kept_max --merge --columns kept_max "$old"/totals-?.sweep)" "$(swept kept_max --merge "$old"/totals-?.sweep)"
    refuses 'recorded_kept needs shards' sweep --merge --columns recorded_kept "$old"/totals-?.sweep
    for name in totals rows; do
        sweep --merge --rows :3 "$new/$name.sweep" | cmp - "$new/$name.tsv"
    done
    same "$(echo 1 2 | sweep -s 1 --partial - | head -c 7)" SWEEP/3
}

@test "a new shard has the recorded token's measures, unless it is merged with one that lacks them" {
    local old=$ROOT/tests/frozen/1.0.0
    local flags=(--kernel portable --top-p '0.8,0.95' --temp 0.7:1.3:0.3 --seed 1:2 "$old/recorded.logits.zst")
    sweep "${flags[@]}" --rows :12 --partial a
    sweep "${flags[@]}" --rows 12: --partial b
    sweep --merge --columns +recorded_kept a b | cmp - <(sweep "${flags[@]}" --columns +recorded_kept)
    sweep --merge "$old/totals-2.sweep" a | cmp - <(sweep "${flags[@]}")
    refuses 'recorded_kept needs shards' sweep --merge --columns recorded_kept a "$old/totals-2.sweep"
}

@test "on partial rows they are the full row's, or are not given" {
    sample pack -q --rows :8 -o full "$DEMO"
    sample pack -q --top 20 -o short full
    local flags=(--top-k '5,0' --top-p 0.6 --eps '0,0.02' -s 1 --columns 'recorded_kept,recorded_log_prob,eps_candidates,cpu_us' --format jsonl)
    paste <(sweep "${flags[@]}" --per-row short) <(sweep "${flags[@]}" --per-row full) >pairs
    same "$(jq -sr '[range(0; length; 2) as $i | .[$i] as $short | .[$i + 1] as $full
        | ("recorded_kept", "recorded_log_prob", "eps_candidates", "cpu_us") as $key
        | if $short[$key] == null then "no \($key)"
          elif ($short[$key] - $full[$key] | fabs) < 1e-6 then $key else "wrong \($key)" end]
        | unique | join(", ")' pairs)" \
        'eps_candidates, no cpu_us, no eps_candidates, no recorded_kept, no recorded_log_prob, recorded_kept, recorded_log_prob'
    same "$(sweep "${flags[@]}" short | jq -c '[.eps_candidates != null, .cpu_us, .uncertain > 0]' | sed -n '1p;3p' | xargs)" \
        '[true,null,false] [false,null,true]'
}

# at_terminal WIDTH ARGUMENT...
at_terminal() {
    local words=("${@:2}")
    LC_ALL=C.UTF-8 script -qec "stty cols $1; sample sweep -q ${words[*]@Q}" /dev/null </dev/null | tr -d '\r'
}

@test "a terminal gets an aligned and rounded table, unless a format is given" {
    echo "$HALVES" -12 >row
    local flags=(--top-k '1,4' --ban '|1' -s 1 --cost top-k --columns 'kept_mean,entropy,lost_mass,agreement' row)
    same "$(at_terminal 80 "${flags[@]}")" "\
top_k  ban  seed  kept_mean  entropy  lost_mass  agreement  order
    1    -     1        1.0    0.000      0.500          -  top_k
    1    1     1        1.0    0.000      0.250          -  logit_bias;top_k
    4    -     1        4.0    1.213      3e-06          -  top_k
    4    1     1        4.0    0.868      0.000          -  logit_bias;top_k"
    same "$(at_terminal 40 "${flags[@]}" | grep -n ^top_k)" "\
1:top_k  ban  seed  kept_mean  entropy
7:top_k  ban  seed  lost_mass  agreement
13:top_k  ban  seed  order"
    same "$(at_terminal 80 --format tsv "${flags[@]}")" "$(sweep "${flags[@]}")"
}

@test "wide characters are aligned at a terminal, and so are the lines of --per-row" {
    echo '{"a": 0, "b": 1}' >vocab.json
    printf '1 2\n2 1\n' >rows
    printf -- '--dry-sequence-breaker %s\n' 日本 x >lines
    same "$(at_terminal 80 --settings lines --temp 0 -s 1 --vocab vocab.json --per-row --columns log_prob rows | sort -u)" "$(sort <<'END'
temp  dry_sequence_breaker  seed  row  log_prob  text
   0  日本                     1    0    -0.313  "b"
   0  x                        1    0    -0.313  "b"
   0  日本                     1    1    -0.313  "a"
   0  x                        1    1    -0.313  "a"
END
    )"
}
