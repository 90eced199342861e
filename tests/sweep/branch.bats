#!/usr/bin/env bats
# Trying other settings on a recording: turning on a stage that it had off, and --follow --branch.
load ../common
load texts

DRY=(--dry-sequence-breaker none --dry-multiplier)

# order_of FLAG...: the stages that run when they are added to a replay of a.logits.
order_of() {
    sample explain -q --replay --format jsonl a.logits "$@" | jq -r '.stages | map(.stage) | join(" ")'
}

@test "a stage that a recording had off takes its usual place, in every command" {
    sample -q --as llama.cpp --samplers 'top_k;min_p' --top-k 3 -s 1 --record a.logits <<<'4 3 2 1'
    same "$(order_of)" 'top_k min_p'
    same "$(order_of "${DRY[@]}" 1 --top-p 0.9 --temp 2 --repeat-penalty 2)" 'penalties dry top_k top_p min_p temperature'
    same "$(order_of --adaptive-target 0.3)" 'top_k min_p adaptive_p'
    contains "$(sample --replay --dynatemp-range 0.5 a.logits 2>&1)" "--samplers 'top_k;min_p;temperature' --top-k 3 --dynatemp-range 0.5 --temp 1"
    same "$(sample sweep -q --replay --top-p 0.1,1 --format jsonl a.logits | jq -sc 'map([.samplers, .kept_max])')" \
        '[["top_k;top_p;min_p",1],["top_k;top_p;min_p",3]]'
    contains "$(exits 1 sample diff -q --replay --vs '--top-p 0.1' a.logits)" 'top_p'
    refuses 'which --samplers does not list' --replay --samplers top_k --top-p 0.5 a.logits
}

@test "a replay does not turn on a stage that the recorded run ignored" {
    sample -q --as llama.cpp --samplers top_k --adaptive-target 0.3 -s 1 --record a.logits <<<'4 3 2 1'
    same "$(order_of --top-k 2)" top_k
}

@test "a branch with the recorded flags is the recording, and with others it parts after that row" {
    local chain recorded other
    for chain in '--temp 2' '--as llama.cpp --temp 2 --repeat-penalty 1.2' '--mirostat 2'; do
        rm -f a.logits
        read -ra chain <<<"$chain -l 11-inf -s 4"
        recorded=$(tokens --exec toy_runner -p two -n 16 "${chain[@]}" --record a.logits)
        same "$(tokens --exec toy_runner --follow a.logits --branch 5 --replay)" "$recorded"
        other=$(tokens --exec toy_runner --follow a.logits --branch 5 --replay -s 5 -n 20)
        same "$(cut -d ' ' -f -5 <<<"$other") $(wc -w <<<"$other")" "$(cut -d ' ' -f -5 <<<"$recorded") 20"
        [[ $other != "$recorded"* ]]
        each_text --exec toy_runner --follow a.logits --branch 5 --replay -s 4:6 -n 20 --parallel 2 >lines
        same "$(jq -r 'select(.seed == 5).tokens | join(" ")' lines)" "$other"
        same "$(eval "$(jq -r 'select(.seed == 5).command' lines)" 2>/dev/null | xargs)" "$other"
    done
}

@test "a sweep from a branch gives the share of texts with each symptom, also from shards and files" {
    # shellcheck disable=SC2016 # the runner expands it
    local run=(--exec 'echo 9 0 0; while read -r id; do echo 9 0 0; done' --follow "0,0,0" --branch 2 -n 30
        --temp 0 "${DRY[@]}" "0,20" -s 1:2)
    shares() { jq -sc 'map([.dry_multiplier, .loop, .overridden, .unlikely, .stop_suppressed])'; }
    local expected='[[0,1,0,0,0],[20,0,1,1,0]]'
    same "$(texts "${run[@]}" --texts kept.jsonl --format jsonl | shares)" "$expected"
    same "$(texts "${run[@]}" --texts kept.jsonl --resume --format jsonl | shares)" "$expected"
    texts "${run[@]}" --partial part.sweep
    same "$(texts --merge part.sweep --format jsonl | shares)" "$expected"
    same "$(texts --merge "$ROOT/tests/frozen/texts/symptoms.sweep" --format jsonl | shares)" "$expected"
    same "$(texts --merge "$ROOT"/tests/frozen/texts/totals-*.sweep --columns loop --format jsonl | jq .loop | uniq)" null
    refuses 'other settings' sweep "${run[@]}" --follow 0,1,0 --texts kept.jsonl --resume
}

@test "a symptom in the kept text does not count, and a kept stop id does not end it" {
    local run=(--exec 'echo 9 0; while read -r id; do echo 9 0; done' --follow "1,1" --branch 2 -n 4 --temp 0)
    same "$(each_text "${run[@]}" --stop-token 1 | jq -c '[.tokens, .unlikely]')" '[[1,1,0,0],0]'
}

@test "a branch that cannot be made is refused" {
    refuses '--branch needs --follow' --exec toy_runner --branch 1
    refuses 'has rows 0 to 1' --exec toy_runner --follow 1,2 --branch 3
    refuses '-n also counts the 2 tokens' --exec toy_runner --follow 1,2 --branch 2 -n 2
    refuses '--follow needs --branch' sweep --exec toy_runner --follow 1,2
    refuses 'the recording has the prompt' sweep --exec toy_runner --follow 1,2 --branch 1 --prompts prompts
    refuses 'needs --exec or --model' sweep --follow 1,2 --branch 1 prompts
}
