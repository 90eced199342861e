#!/usr/bin/env bats
# What a sweep refuses, and what it leaves alone when it fails.
load ../common
load sweep

@test "a range may hold one value, unless it looks like FIRST:STEP:LAST" {
    echo 1 2 >row
    same "$(swept temp --temp 0.8:0.8:0.1,0.7:0.7,0.5:0.55:0.1,1:1:1,1:0.9:-0.5,0:0:0.1 row)" \
        '0.8 0.7 0.5 1 1 0'
    same "$(swept seed -s 5:5:1,7:8:3,0:0:9,4:4 row)" '5 7 0 4'
    same "$(swept top_k --top-k 40:40:10 row)" 40
    same "$(swept logit_bias -l 1-2:-2:0.5 row)" 1-2
    refuses 'wrong order' sweep --temp 0.1:0.2:1 row
    refuses 'wrong order' sweep --temp 0.8:0.7:0.2 row
    refuses 'wrong order' sweep --temp 0.8:0.8:0 row
    refuses 'wrong order' sweep --top-k 10:10:50 row
    refuses 'wrong order' sweep -s 1:1:5 row
}

@test "the time to read the rows is never more than the total" {
    zstd -qdc "$DEMO" >once
    cat once once once once once once >plain
    local threads
    for threads in 1 4 8; do
        sweep -j $threads --timings json --top-k 1 -s 1 plain 2>>timings >/dev/null
        sample -q -j $threads --timings json --top-k 1 plain 2>>timings >/dev/null
    done
    same "$(jq -s 'map(select(.eval_ms > 0 and .load_ms + .prompt_eval_ms + .eval_ms <= .total_ms))
        | length' timings)" 6
}

@test "the recording's own seed agrees more than any other, as the manual says" {
    swept agreement --replay --temp 5 -s 11,1:10 "$DEMO" >shares
    same "$(awk '{ for (i = 2; i <= NF; i++) lower += $i < $1 - 0.1 } END { print lower }' shares)" 10
}

@test "a sweep that ulimit has no room for is refused" {
    [ -z "${SANITIZED-}" ] || skip 'the sanitizers reserve terabytes of addresses'
    mkfifo never
    (ulimit -d 200000 && refuses 'ulimit -d allows 205 MB' sweep --top-k 1:200000 never)
    ulimit -v 200000
    refuses 'ulimit -v allows 205 MB' sweep --top-k 1:200000 never
    refuses 'ulimit -v allows' sweep --top-k 1:100000 --cost top-k never
    # The histograms and the samplers fit one at a time, but not together.
    refuses 'ulimit -v allows' sweep --mirostat 2 --xtc-probability 0.5 -s 1:25000 "$DEMO"
    same "$(echo 1 2 | sweep -j 1 --top-k 1:50000 | wc -l)" 50001
}

# limited GROUPS FILE=TEXT...: runs a sweep of about 40 MB with these control groups.
limited() {
    local file
    rm -rf proc sys
    mkdir -p proc/self
    printf '%b\n' "$1" >proc/self/cgroup
    for file in "${@:2}"; do
        mkdir -p "sys/fs/cgroup/$(dirname "${file%=*}")"
        echo "${file#*=}" >"sys/fs/cgroup/${file%=*}"
    done
    echo 1 2 | { LD_PRELOAD=$PWD/fake.so sweep --top-k 1:20000 2>&1 || same "exit $?" "exit 2"; } | tail -1
}

@test "so is one that its control group, or one above that, has no room for" {
    [ -z "${SANITIZED-}" ] || skip 'the sanitizers must be loaded first'
    [ -z "${STATIC-}" ] || skip 'nothing can be preloaded into a static program'
    cc -D_GNU_SOURCE -shared -fPIC -o fake.so "$ROOT/tests/sweep/fake_cgroups.c" -ldl
    local refusal='its control group allows 20 MB' v1=memory.limit_in_bytes
    contains "$(limited 0::/ memory.max=20000000)" "$refusal"
    contains "$(limited 0::/a/b a/b/memory.max=max a/memory.max=20000000)" "$refusal"
    contains "$(limited '5:cpu:/c\n4:memory:/a:b\n0::/' memory/a:b/$v1=20000000)" "$refusal"
    contains "$(limited 4:memory:/docker/1 memory/$v1=20000000)" "$refusal"
    contains "$(limited 0::/a a/memory.max=max b/memory.max=20000000)" $'20000\t'
    contains "$(limited 4:memory:/a memory/a/$v1=9223372036854771712)" $'20000\t'
}

@test "an endless stream of settings is refused" {
    echo 1 2 >row
    local line
    for line in '--temp 1' '' '# note' "\\" "--temp 1 # $(printf '%9999s' x)"; do
        refuses 'standard input: the file is past the limit' sweep --settings - row < <(yes -- "$line")
    done
    refuses 'not plain text' sweep --settings /dev/zero row
}

@test "a settings file that is larger than one read is read whole" {
    seq -f '--top-k %g' 20000 >settings
    echo 1 2 >row
    same "$(swept top_k --settings <(cat settings) row)" "$(seq -s ' ' 20000)"
}

@test "a sweep that fails leaves an old plot or shard alone" {
    printf '1 2\n2 1\n' >good
    printf '1 2\nnan 1\n' >bad
    sweep --temp 1,2 -s 1 --plot old.svg good >/dev/null
    sweep --temp 1,2 -s 1 --partial old.sweep good
    sweep --top-k 1,2 -s 1 --partial other good
    cksum old.* >before
    refuses 'is NaN' sweep --top-k 1,2 --plot old.svg bad
    refuses 'is NaN' sweep --top-k 1,2 -s 1 --partial old.sweep bad
    refuses 'is NaN' sweep --top-k 1,2 -s 1 --per-row --partial old.sweep bad
    refuses '--rows 9:' sweep -s 1 --rows 9: --partial old.sweep good
    refuses 'missing shard' sweep --merge --rows :9 --plot old.svg other
    run -2 bash -c 'sample sweep --top-k 1,2 --plot old.svg good >/dev/full'
    run -2 bash -c 'sample sweep --merge --plot old.svg other >/dev/full'
    cksum old.* | cmp - before
}

@test "a reader that stops early still gets its plot" {
    echo 1 2 >row
    sweep --top-k 1:1000 -s 1:10 --plot plot.svg row 2>/dev/null | head -1 >first
    contains "$(cat plot.svg)" 'A sweep of --top-k'
}

@test "no output replaces an input, even one that looks like that output" {
    echo 1 2 >row
    sweep --temp 1,2 -s 1 --partial shard row
    ln -s shard shard.svg
    printf '' >ids.svg
    echo '--temp 1,2 --ban @ids.svg' >settings
    cksum shard settings ids.svg >before
    refuses 'is also an input' sweep --settings settings --plot ids.svg row
    refuses 'is also an input' sweep --temp 1,2 -s 1 --ban '0|@ids.svg' --plot ids.svg row
    refuses 'settings exists' sweep --settings settings -s 1 --partial settings row
    refuses 'shard.svg exists' sweep --merge --plot shard.svg shard
    cksum shard settings ids.svg | cmp - before
}
