#!/usr/bin/env bats
# --as NAME@VERSION.
load ../common
load ../engines/trials
load ../engines/llama_versions

@test "a version that we have not compared with is refused, with those that we have" {
    refuses 'the known versions of llama.cpp are 2026-05' --as llama.cpp@2026-04 <<<'1 2'
    refuses 'the known versions of llama.cpp are 2026-05' --as llama.cpp@ <<<'1 2'
    refuses 'the known versions of gemma.cpp are 3ed403e' --as gemma.cpp@1.0 <<<'1 2'
    for version in 9222-1 b b9222x b9222- b99999999999999999999 0.24.0; do
        refuses 'or give a number such as b' --as llama.cpp@$version <<<'1 2'
    done
    for version in 0 0. 0.36. 0.36.0.1 0.36.0rc1 .36.0 b9222 vv0.36.0; do
        refuses 'the known versions of vllm are' --as vllm@$version <<<'1 2'
    done
    refuses "'llama@2026-05' is not one of llama.cpp, ollama" --as llama@2026-05 <<<'1 2'
}

@test "the help and the completions name the versions" {
    contains "$(sample --help-all)" 'llama.cpp, which is @2026-12; others from @2026-05'
    contains "$(sample --completions bash)" " llama.cpp@2026-11 llama.cpp@2026-12 llama.cpp ollama@2026-05 "
}

# means NAME VERSION: the first line on stderr, and a recording, have that version.
means() {
    sample --as "$1" --prompt-ids 0 --record run <<<'1 2' 2>log >/dev/null
    [[ "$(head -n 1 log) " == *" --as $2 "* ]] || same "$(head -n 1 log)" "--as $2"
    contains "$(head -n 1 run)" "\"--as\",\"$2\""
}

@test "a bare name is the newest version" {
    for version in llama.cpp@2026-12 ollama@2026-08 llama2.c@350e04f gemma.cpp@3ed403e \
        transformers@5.27 vllm@0.36 sglang@1.0 mlx-lm@0.32; do
        means "${version%@*}" $version
    done
    sample sweep --as OLLAMA,llama.cpp@b9222 -s 1 --partial shard <<<'1 2' 2>log
    contains "$(head -n 1 log)" '--as ollama@2026-08,llama.cpp@2026-05 '
    same "$(sample sweep -q --merge --format jsonl shard | jq -r .engine | xargs)" 'ollama@2026-08 llama.cpp@2026-05'
}

@test "shards of one version merge, however it was named" {
    repeat 4 '2 1 0' >rows
    sample sweep -q --as llama.cpp -s 1 --rows :2 --partial first rows
    sample sweep -q --as llama.cpp@b11549 -s 1 --rows 2: --partial second rows
    sample sweep -q --as llama.cpp@2026-05 -s 1 --rows 2: --partial other rows
    same "$(sample sweep -q --merge --format tsv first second)" "$(sample sweep -q --as llama.cpp -s 1 --format tsv rows)"
    run -2 sample sweep --merge first other
    contains "$output" 'mismatched shard'
}

@test "a bare name in a dump keeps the meaning that it had in 1.1.0" {
    { repeat 3 '9 0 0 0 0' && repeat 20 '2 1.5 1 0.5 0'; } >rows
    for version in llama.cpp@2026-05 ollama@2026-05 vllm@0.35-torch transformers@5.27 sglang@1.0; do
        recorded=$(tokens --as $version -s 42 --prompt-ids 0 --record run rows)
        LC_ALL=C sed "1s/@${version#*@}//" run >old
        same "$(sample info --format jsonl old | jq -r '.args[1] // empty')" "${version%@*}"
        same "$(tokens --replay old 2>/dev/null)" "$recorded"
        sample pack -q --replay -o packed old
        contains "$(sample info packed)" "--as $version "
    done
}

@test "a build or a release picks the version that fits" {
    means llama.cpp@b9222 llama.cpp@2026-05
    means llama.cpp@b9739-8452824 llama.cpp@2026-05
    means llama.cpp@9763 llama.cpp@2026-07
    means LLAMA.CPP@B10488 llama.cpp@2026-10
    means ollama@0.30 ollama@2026-06
    means ollama@v0.32.9 ollama@2026-06
    means ollama@V0.32.10 ollama@2026-08
    means vllm@0.35.0 vllm@0.35
    means vllm@v0.36 vllm@0.36
    means transformers@5.27.1 transformers@5.27
    means sglang@1.0.1 sglang@1.0
}

@test "a build or a release that no one version fits is refused, with the nearest" {
    refuses 'between two versions that differ, llama.cpp@2026-05 (to b9739) and llama.cpp@2026-07 (from b9763)' \
        --as llama.cpp@b9740 <<<'1 2'
    refuses 'llama.cpp@2026-07 (to b10156) and llama.cpp@2026-10' --as llama.cpp@b10453 <<<'1 2'
    refuses 'older than b9222, the first that is known; the nearest version is llama.cpp@2026-05' \
        --as llama.cpp@b9221 <<<'1 2'
    refuses 'newer than 0.36.0, the last that is known; the nearest version is vllm@0.36' --as vllm@0.100.0 <<<'1 2'
    refuses "'ollama@0.32' has releases that differ" --as ollama@0.32 <<<'1 2'
    refuses 'give ollama@2026-05 for its own, or ollama@2026-06 for its llama.cpp' --as ollama@0.24.0 <<<'1 2'
}

@test "ollama is llama.cpp with ollama's defaults" {
    { repeat 3 '9 0 0 0 0 0' && repeat 100 '4 1.1 1 0.9 0.8 0.7' && repeat 50 '2 1.5 1 0.5 0 0'; } >rows
    flags=(-s 3 --top-p 0.9 --min-p 0 --prompt-ids 0 rows)
    same "$(tokens --as ollama -s 3 --prompt-ids 0 rows)" "$(tokens --as llama.cpp@b10488 "${flags[@]}")"
    same "$(tokens --as ollama@0.30.0 -s 3 --prompt-ids 0 rows)" \
        "$(tokens --as llama.cpp@b9452 --repeat-penalty 1.1 "${flags[@]}")"
    same "$(sample -q --as ollama --top-p 1 --format jsonl <<<'9 0' | jq .kept)" 2
    refuses 'has no mirostat' --as ollama --mirostat 2 rows
    refuses 'does not take a negative value' --as ollama@0.30.0 --repeat-last-n -1 rows
}

# by_month ARGUMENT...: the tokens of each month, where they change.
by_month() {
    for month in @2026-{05..12}; do
        echo "$month $(tokens --as "llama.cpp$month" -s 42 "$@")"
    done | uniq -f 1 | paste -sd ,
}

@test "each change of llama.cpp comes in its month" {
    repeat 6 '0 0.5 1 1.5 2' >rising
    same "$(by_month --top-k 0 --top-p 1 --top-n-sigma 3 rising)" '@2026-05 2 4 2 3 4 4,@2026-06 4 2 4 4 3 1'
    { echo 9 0 0 0 0 && repeat 5 '2 1.5 1 0.5 0'; } >sure
    same "$(by_month sure)" '@2026-05 0 2 0 2 1 0,@2026-08 0 0 2 1 0 0'
    # Token 1 continues a repeat from more than 64 tokens ago.
    echo 0 1 0 0 -1 >row
    same "$(by_month --temp 0 --dry-multiplier 9 --dry-sequence-breaker none \
        --prompt-ids "2,3,1,$(repeat 70 4 | paste -sd ,),2,3" \
        row)" '@2026-05 0,@2026-08 1'
    echo 1 9 1 >row
    same "$(by_month --repeat-penalty 2e-38 --prompt-ids 1 --temp 0 --samplers penalties,temp row)" \
        '@2026-05 2,@2026-11 1'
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
    refuses "'topk'" --as llama.cpp@2026-05 --samplers topk <<<'1 2'
    refuses "'topkk'" --samplers topkk <<<'1 2'
}

@test "a recording and a cut keep the version" {
    { repeat 3 '9 0 0 0 0' && repeat 20 '2 1.5 1 0.5 0'; } >rows
    recorded=$(tokens --as llama.cpp@2026-09 -s 42 --record run rows)
    [ "$recorded" != "$(tokens --as llama.cpp@2026-05 -s 42 rows)" ]
    contains "$(head -n 1 run)" '"llama.cpp@2026-09"'
    same "$(tokens --replay run)" "$recorded"
    sample pack -q --rows 5: -o cut run
    same "$(tokens --replay cut)" "$(cut -d ' ' -f 6- <<<"$recorded")"
}
