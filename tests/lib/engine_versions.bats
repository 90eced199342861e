#!/usr/bin/env bats
# --as NAME@VERSION.
load ../common
load ../engines/trials
load ../engines/llama_versions

@test "a version that we have not compared with is refused, with those that we have" {
    refuses 'the known versions of llama.cpp are 2026-05' --as llama.cpp@2026-04 <<<'1 2'
    refuses 'the known versions of llama.cpp are 2026-05' --as llama.cpp@ <<<'1 2'
    refuses 'ollama has no versions' --as ollama@2026-05 <<<'1 2'
    refuses "'llama@2026-05' is not one of llama.cpp, ollama" --as llama@2026-05 <<<'1 2'
}

@test "the help and the completions name the versions" {
    contains "$(sample --help)" 'llama.cpp, llama.cpp@2026-05'
    contains "$(sample --completions bash)" "--as) values='llama.cpp llama.cpp@2026-05 "
}

# by_month ARGUMENT...: the tokens of the bare name and of each month, where they change.
by_month() {
    for month in '' @2026-{05..12}; do
        echo "${month:-bare} $(tokens --as "llama.cpp$month" -s 42 "$@")"
    done | uniq -f 1 | paste -sd ,
}

@test "each change of llama.cpp comes in its month" {
    repeat 6 '0 0.5 1 1.5 2' >rising
    same "$(by_month --top-k 0 --top-p 1 --top-n-sigma 3 rising)" 'bare 2 4 2 3 4 4,@2026-06 4 2 4 4 3 1'
    { echo 9 0 0 0 0 && repeat 5 '2 1.5 1 0.5 0'; } >sure
    same "$(by_month sure)" 'bare 0 2 0 2 1 0,@2026-08 0 0 2 1 0 0'
    # Token 1 continues a repeat from more than 64 tokens ago.
    echo 0 1 0 0 -1 >row
    same "$(by_month --temp 0 --dry-multiplier 9 --dry-sequence-breaker none \
        --prompt-ids "2,3,1,$(repeat 70 4 | paste -sd ,),2,3" \
        row)" 'bare 0,@2026-08 1'
    echo 1 9 1 >row
    same "$(by_month --repeat-penalty 2e-38 --prompt-ids 1 --temp 0 --samplers penalties,temp row)" \
        'bare 2,@2026-11 1'
}

@test "later versions of llama.cpp give the tokens of those releases" {
    later_trials 100
    for version in llama.cpp@2026-{07,10,12}; do
        answer "$version" >ours
        frozen "$version" >theirs
        agree ours theirs 2500
    done
}

@test "llama.cpp refuses negative windows from August 2026" {
    for flag in --repeat-last-n --dry-penalty-last-n; do
        same "$(tokens --as llama.cpp@2026-07 $flag -1 <<<'0 9')" 1
        refuses "$flag: llama.cpp@2026-08 does not take a negative value" --as llama.cpp@2026-08 $flag -1 <<<'0 9'
    done
}

@test "--samplers takes names without underscores, but not as b9222" {
    same "$(tokens --as llama.cpp@2026-06 --samplers 'TopK;minp,topnsigma typp;topp;temp' --top-k 1 <<<'1 1.1')" 1
    same "$(tokens --samplers topk --top-k 1 <<<'1 1.1')" 1
    refuses "'topk'" --as llama.cpp --samplers topk <<<'1 2'
    refuses "'topkk'" --samplers topkk <<<'1 2'
}

@test "a recording and a cut keep the version" {
    { repeat 3 '9 0 0 0 0' && repeat 20 '2 1.5 1 0.5 0'; } >rows
    recorded=$(tokens --as llama.cpp@2026-09 -s 42 --record run rows)
    [ "$recorded" != "$(tokens --as llama.cpp -s 42 rows)" ]
    contains "$(head -n 1 run)" '"llama.cpp@2026-09"'
    same "$(tokens --replay run)" "$recorded"
    sample pack -q --rows 5: -o cut run
    same "$(tokens --replay cut)" "$(cut -d ' ' -f 6- <<<"$recorded")"
}
