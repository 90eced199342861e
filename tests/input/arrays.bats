#!/usr/bin/env bats
# Arrays that are not plain rows: top values with their ids, series with gaps, and bare rows
# after a header of the program's own.
load ../common
load dumps
load arrays

# ranked ARGUMENT...: the tokens of each row, best first.
ranked() {
    contents "$@" | jq -sc 'map([.top[].token])'
}

VALUES='2,3 1 3 2 -1 -3 -2'
IDS='2,3 40 700 9 5 70000 6'
RANKED='[[700,9,40],[5,6,70000]]'

@test "the one tensor that fits the values holds their ids, in any order and width" {
    for type in I32 I64; do
        safetensors "which $type $IDS" "values F32 $VALUES" "input_ids I64 $IDS" "n I32 2 1 2" >top
        same "$(ranked top)" "$RANKED"
        same "$(ranked <(cat top))" "$RANKED"
        same "$(zstd -c <top | ranked --rows 1:)" '[[5,6,70000]]'
    done
    same "$(facts '.[0].partial' top)" true
    same "$(ranked --ids none top)" '[[1,2,0],[0,2,1]]'
    stops "row 1: the id 70000 does not fit rows of 1000" 1 --vocab-size 1000 top
}

@test "--ids chooses among tensors, or names an npy" {
    safetensors "values F32 $VALUES" "a I32 $IDS" "b I16 2,3 1 2 3 4 5 6" >top
    refuses "choose with --ids among 'a' [2, 3], 'b' [2, 3]" top
    refuses "no file or tensor of integers has that name" --ids c top
    same "$(ranked --ids b top)" '[[2,3,1],[4,6,5]]'
    # shellcheck disable=SC2086
    npy F32 $VALUES >values && npy I64 $IDS >ids
    FORTRAN=True npy I32 2,3 40 5 700 70000 9 6 >columns
    same "$(ranked --ids ids top)" "$RANKED"
    same "$(ranked --ids ids values)" "$RANKED"
    same "$(ranked --ids columns values)" "$RANKED"
    same "$(ranked --ids <(cat ids ids | zstd -c) --rows 2: <(cat values values))" "$RANKED"
    stops "fewer arrays" 2 --ids ids <(cat values values)
    refuses "shape [2, 3], but their ids have [3, 2]" --ids <(npy I32 3,2 1 2 3 4 5 6) values
    refuses "cut off" --ids <(head -c -1 ids) values
    refuses "save the ids as int32 or int64" --ids values values
    refuses "only one file of values" --ids ids values values
    refuses "but this is text" --ids ids "$DUMPS/rows.txt"
}

@test "padding is left out, and an id may not come twice" {
    safetensors 'values F32 3,3 1 0 0 2 -inf 3 1 2 3' 'ids I64 3,3 7 -1 -1 0 0 4 8 5 8' >top
    same "$(ranked --rows :2 top)" '[[7],[4,0]]'
    stops "row 2: token 8 is listed twice" 2 top
    safetensors 'values F32 2 1 2' 'ids I64 2 1 4294967298' >top
    refuses "4294967298 is not a token id" top
}

@test "top values may be a batch, or a series of steps" {
    safetensors 'values F32 2,2,2 1 2 4 3 6 5 7 8' 'ids I32 2,2,2 10 11 12 13 14 15 16 17' >top
    refuses "holds a batch" top
    same "$(tokens --temp 0 --batch 1 --batch-axis 0 top)" '14 17'
    same "$(tokens --temp 0 --batch 1 --batch-axis 1 top)" '12 17'
    safetensors 'v10 F32 1,3 1 2 3' 'i10 I32 1,3 4 5 6' 'i9 I32 1,2 7 8' 'v9 F32 1,2 2 1' >top
    same "$(ranked top)" '[[7,8],[6,5,4]]'
}

@test "the missing mass is known only if the name says log-probabilities" {
    safetensors 'top_logprobs F32 2 -0.6931472 -1.3862944' 'ids I32 2 3 4' >named
    safetensors 'top_logits F32 2 -0.6931472 -1.3862944' 'ids I32 2 3 4' >raw
    same "$(facts '[.[0].log_probs, (.[1].missing_mass * 100 | round)]' named)" '[true,25]'
    same "$(facts '[.[0].log_probs, .[1].missing_mass == 0.25]' raw)" '[false,false]'
}

@test "what is named as top values needs ids, or --ids none" {
    safetensors 'topk_values F32 2 1 2' >top
    refuses "give their token ids with --ids, or --ids none" top
    same "$(tokens --temp 0 --ids none top)" 1
    same "$(safetensors 'stop_logits F32 2 1 2' | tokens --temp 0)" 1
}

@test "diff refuses one file of ids for two dumps" {
    npy F32 2 1 2 >values && npy I32 2 3 4 >ids
    refuses "holds the ids of only one dump" diff --ids ids values values
}

# The top tokens are 0 1 0 and 1 1 0 by the first axis, and 0 1, 1 1 and 0 0 by the second.
CUBE='2,3,2 5 2 2 5 5 2 2 5 2 5 5 2'

@test "which of two long axes is the batch is never guessed" {
    # shellcheck disable=SC2086
    npy F32 $CUBE >cube
    safetensors "logits F32 $CUBE" >named
    for command in '' info explain 'check --temp 0' 'pack -o out' 'diff cube' 'sweep --temp 1,2'; do
        read -ra words <<<"$command"
        refuses "add --batch-axis 0 if" "${words[@]}" --batch 0 cube
        refuses "add --batch-axis 0 if" "${words[@]}" --batch 0 named
    done
    printf '5 2\n2 5\n5 2\n' >rows
    refuses "cube: the shape [2, 3, 2] holds a batch" diff --batch 0 rows cube
    refuses "--processed: cube: the shape [2, 3, 2] holds a batch" check --batch 0 rows --processed cube
    same "$(tokens --temp 0 --batch 1 --batch-axis 0 cube)" '1 1 0'
    same "$(tokens --temp 0 --batch 1 --batch-axis 1 cube)" '1 1'
}

@test "the number of recorded ids tells the axis, and so does a series with a prompt's rows" {
    # shellcheck disable=SC2086
    npy F32 $CUBE >cube
    same "$(tokens --temp 0 --batch 1 --recorded <(echo 1 1 0) cube)" '1 1 0'
    same "$(tokens --temp 0 --batch 1 --recorded <(echo 1 1) cube)" '1 1'
    echo 1 1 >ids
    sample check --batch 1 --recorded ids cube --processed cube
    refuses "add --batch-axis" --batch 1 --recorded <(echo 1 1 0 0) cube
    safetensors "step_0 F32 $CUBE" 'step_1 F32 2,1,2 5 2 2 5' >series
    same "$(tokens --temp 0 --batch 1 series)" '1 1 0 1'
    safetensors "step_0 F32 $CUBE" "step_1 F32 $CUBE" >series
    refuses "add --batch-axis" --batch 1 series
}

@test "--sequences cannot tell two axes of one size apart" {
    npy F32 2,2,2 5 2 2 5 5 2 2 5 >square
    echo '[[0, 0], [1, 1]]' >ids
    flags=(check square --batch all --sequences ids --temp 0 --stop-token 0)
    refuses "add --batch-axis" "${flags[@]}"
    sample "${flags[@]}" --batch-axis 1
    exits 1 sample "${flags[@]}" --batch-axis 0
}

@test "a compressed batch gives the report of a plain one" {
    # shellcheck disable=SC2086
    npy F32 $CUBE >cube
    safetensors "logits F32 $CUBE" >named
    npy F32 3,2 5 2 2 5 5 2 >step0 && npy F32 3,2 2 5 2 5 5 2 >step1
    zstd -q cube named step0 step1
    report() { exits 1 sample check -q --batch all --sequences ids --temp 0 --format jsonl "$@" | jq 'del(.at_fault[]?.file)'; }
    for ids in '[[0, 1, 1], [0, 1, 0]]' '[[1, 0], [0, 1], [1, 0]]'; do
        echo "$ids" >ids
        same "$(report cube.zst)" "$(report cube)"
        same "$(report named.zst --processed cube.zst)" "$(report cube --processed cube)"
    done
    same "$(report step0.zst step1.zst)" "$(report cube)"
    head -c -1 cube.zst >torn
    refuses "cut off" check --sequences ids torn
}

@test "check passes on what the reader of --processed says, but expects scores there" {
    printf '5 2\n2 5\n' >rows
    safetensors 'scores_1 F32 2 5 2' 'scores_3 F32 2 2 5' >gap
    refuses "give --processed-tensor a name" check rows --processed gap
    run -0 sample check rows --processed gap --processed-tensor '*'
    contains "$output" "warning: gap: 'scores_3' is read as the step after"
    [[ $output != *output_logits* ]]
}

@test "llama-perplexity's floor is not taken for the value of a token" {
    # One row: 16 nats in 65535 steps from -16, and two tokens on the floor.
    { printf _logits_ && integers 4 3 4 1 0 0 1 && floats 0.000244144350 -16 && integers 2 0 65535 0 1; } >base
    same "$(facts '.[1] | [.top, .recorded, .candidates, .listed_only]' base)" '[1,1,2,true]'
    echo -40 0 -30 -15.99976 >true
    sample diff base true --tolerance 0.001
}

@test "info gives a native dump's layout, and null for what a partial row leaves unknown" {
    echo 3 2 1 0 >row
    for layouts in rows:top planes:top-planes; do
        sample pack -q --layout ${layouts%:*} -o whole row
        sample pack -q --layout ${layouts%:*} --top 2 -o top row
        same "$(facts '.[0].layout' whole):$(facts '.[0].layout' top)" $layouts
    done
    same "$(facts '.[1] | [.min, .entropy, .listed_min, (.listed_entropy * 100 | round)]' top)" '[null,null,2,58]'
    same "$(facts '.[2] | [.min, .max, .mean_entropy]' top)" '[null,3,null]'
    safetensors 'values F32 2 1 2' 'ids I32 2 3 4' >top
    same "$(facts '.[0].size_unknown' top)" true
    contains "$(sample info top)" "an unknown number of f32 logits"
}

@test "a series with a gap is read only if --tensor names it" {
    for names in 'step_1 step_3' 'logits_fp16 logits_fp32' 'seq0_step1 seq1_step0' 's01 s1'; do
        read -r first second <<<"$names"
        safetensors "$second F32 2 1 2" "$first F32 2 2 1" >series
        refuses "'$second' may not be the step after '$first'" series
        contains "$(warnings --tensor '*' series)" "'$second' is read as the step after '$first'"
    done
    safetensors "gpt2_10 F32 2 1 2" "gpt2_9 F32 2 2 1" >series
    same "$(tokens --temp 0 series)$(warnings series)" '0 1'
}

@test "files that a shell sorted out of the order of their numbers are refused" {
    echo 2 1 >step_2
    echo 1 2 >step_10
    stops "step_10 comes before step_2" 0 step_*
    same "$(tokens --temp 0 step_10 ./step_2)" '1 0'
    same "$(tokens --temp 0 step_2 step_10)$(warnings step_2 step_10)" '0 1'
}

@test "a header of integers is refused, and --skip-bytes passes over it" {
    { printf MINE && integers 4 2 3 && floats -1 5 2 7 -3 0; } >own
    stops "skip it with --skip-bytes" 0 --vocab-size 3 own
    stops "skip it with --skip-bytes" 0 --vocab-size 6 --dtype bf16 own
    same "$(tokens --temp 0 --vocab-size 3 --values logits --rows 1: own)" '1 0'
    flags=(--temp 0 --vocab-size 3 --skip-bytes 12)
    same "$(tokens "${flags[@]}" own <(zstd -c own) - < <(cat own))$(warnings "${flags[@]}" own)" '1 0 1 0 1 0'
    same "$(tokens "${flags[@]}" --rows 1: own)" 0
    same "$(facts '.[-1].rows' "${flags[@]:2}" own)" 2
    same "$({ echo 'two rows' && tail -c 24 own; } | tokens --temp 0 --vocab-size 3 --skip-bytes 9)" '1 0'
    same "$(printf '9 0 1 2' | tokens --temp 0 --skip-bytes 2)" 2
    refuses "skips all of its 36 bytes" --vocab-size 3 --skip-bytes 99 own
    refuses "give --vocab-size" --skip-bytes 12 own
}

@test "--skip-bytes leaves a known header alone" {
    npy F32 3 1 3 2 >row
    same "$(tokens --temp 0 --vocab-size 3 --skip-bytes 12 row)" 1
    contains "$(sample --skip-bytes 12 row 2>&1)" "--skip-bytes is not applied"
    refuses "tail -c +4 FILE" --skip-bytes 3 <(printf abc && cat row)
}

@test "probabilities in an array need --values, which gives top values their mass" {
    refuses "give --values probs" <(npy F32 2 0.5 0.25)
    safetensors 'p F32 2 0.5 0.25' 'ids I32 2 3 4' >top
    refuses "give --values probs" top
    safetensors 'p F32 2 -1 -2' 'ids I32 2 3 4' >logs
    local row='.[1] | [.top, (.missing_mass * 100 | round)]'
    same "$(facts "$row" --values probs top)$(facts "$row" --values logprobs logs)" '[3,25][3,50]'
    same "$(tokens --temp 0 <<<'0 0 0')$(warnings <<<'0 0 0')" 0
}
