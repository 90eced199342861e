#!/usr/bin/env bats
# Shards of a sweep of whole texts.
load ../common
load texts

RUN=(--exec toy_runner --prompts prompts -n 12 --seed 1:2 --vocab vocab.json)

@test "shards by prompt join, in any order, into the bytes of a single run" {
    seq 300 >prompts
    printf '%s\n' '--top-p 0.5,0.9' '--top-k 2,4' >settings
    for rows in :1 1:270 270:999; do texts "${RUN[@]}" --settings settings --rows $rows --partial $rows; done
    texts "${RUN[@]}" --settings settings --columns +distinct_4 --plot single.svg >single
    texts --merge 270:999 :1 1:270 --columns +distinct_4 --plot merged.svg | cmp - single
    cmp single.svg merged.svg
}

@test "so do the lines of --per-text" {
    for rows in 0 1:; do texts "${RUN[@]}" --temp 1,2 --per-text --rows $rows --partial $rows; done
    for format in tsv csv jsonl; do
        texts "${RUN[@]}" --temp 1,2 --per-text --format $format >single
        texts --merge 1: 0 --format $format | cmp - single
    done
    same "$(wc -l <single)" 12
}

@test "--merge refuses missing, repeated, mismatched and damaged shards" {
    for rows in 0 1 2; do texts "${RUN[@]}" --rows $rows --partial $rows; done
    refuses 'missing shard' sweep --merge 0 2
    refuses 'missing shard' sweep --merge 0 1
    texts --merge 0 1 --rows :2 | cmp - <(texts "${RUN[@]}" --rows :2)
    refuses 'repeated shard' sweep --merge 0 1 1 2
    for other in '-n 11' '--temp 2' '--stop a' '--per-text' '--exec=toy_runner\ -c9'; do
        eval "texts \"\${RUN[@]}\" $other --rows 1 --partial other"
        refuses 'mismatched shard' sweep --merge 0 other 2
    done
    sed -i s/two/too/ prompts
    texts "${RUN[@]}" --rows 1 --partial other
    refuses 'mismatched shard' sweep --merge 0 other 2
    head -c 200 1 >other
    refuses 'cut off or damaged' sweep --merge 0 other 2
    echo 1 2 | texts -s 1 --partial other
    refuses 'not a shard of texts' sweep --merge other 0
    refuses 'give it when you run the shards' sweep --merge 0 1 2 --per-text
}

@test "GNU parallel runs the shards, and resumes after a runner dies" {
    recipe() {
        HOME=$PWD parallel --will-cite -q --joblog sweep.log --resume --resume-failed \
            sample sweep -q "${RUN[@]}" --exec 'sh runner' --rows '{}' --partial 'part-{#}.sweep' ::: 0 1:
    }
    echo 'mkdir died 2>/dev/null && exit 3; echo >>starts; exec toy_runner' >runner
    exits 1 recipe
    recipe
    same "$(wc -l <starts)" 2
    texts --merge part-*.sweep | cmp - <(texts "${RUN[@]}")
}

@test "frozen shards of texts keep opening" {
    local frozen=$ROOT/tests/frozen/texts
    texts --merge "$frozen"/totals-*.sweep | cmp - "$frozen/totals.tsv"
    texts --merge "$frozen/lines.sweep" | sed 's/\\x3d/=/' | cmp - "$frozen/lines.tsv"
}
