#!/usr/bin/env bats
# sample wrap, round the mock of llama.cpp in tests/wrap. tests/live/wrap.bats has the real one.
load ../common

setup() {
    [ "$(uname)" != Darwin ] || skip 'macOS has no LD_PRELOAD'
    cd "$BATS_TEST_TMPDIR" || return
    PATH=$BUILD/wrap:$PATH
}

# wrapped ARGUMENT...: fills `out` and `log`. The pipe waits for the watcher too.
wrapped() {
    "$BUILD/sample" wrap "$@" 2>&1 >out | cat >log
    return "${PIPESTATUS[0]}"
}

# recorded DUMP...: the tokens that they hold, one a line.
recorded() {
    sample info --format jsonl "$@" | jq 'select(.type == "row").recorded'
}

replays() {
    same "$(sample -q --replay "$1")" "$(recorded "$1")"
}

@test "each sequence gets a private dump that replays, with its prompt and its real seed" {
    wrapped --record new/runs -- engine prompt=7 prompt=8 draw=20 reset prompt=9 draw=10
    same "$(cat log)" 'sample: recorded 30 tokens in 2 dumps'
    local dumps=(new/runs/*)
    [[ ${dumps[1]} =~ /20[0-9-]{8}T[0-9-]{8}Z-0002\.logits$ ]]
    same "$(find new/runs -perm 600 -o -perm 700 | wc -l)" 3
    same "$(sample -q --replay "${dumps[0]}" && sample -q --replay "${dumps[1]}")" "$(cat out)"
    contains "$(sample info "${dumps[0]}")" $'prompt    7,8\nstop      2\nflags     --as llama.cpp@2026-0'
    contains "$(sample info "${dumps[1]}")" $'prompt    9\n'
    same "$(sample -q --replay new/runs)" "$(cat out)"
    sample check --replay "${dumps[@]}"
    cat "${dumps[@]}" >joined
    sample check --replay joined

    wrapped -q --record new/runs engine draw=1
    same "$(cat log)" ''
    same "$(recorded new/runs/*0003*)" "$(cat out)"
}

@test "a wrap inside a wrap does what both ask" {
    export ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0
    local run=(engine seed=1 draw=20)
    wrapped --record one --top 9 --fast "${run[@]}"
    mv log expected
    wrapped --record a --top 9 -- sample wrap --fast -- "${run[@]}"
    cmp log expected
    cmp a/* one/*
    wrapped --fast -- sh -c '"$@"; true' sh sample wrap --record b --top 9 -- "${run[@]}"
    cmp log expected
    cmp b/* one/*
    exits 2 wrapped --record a -- sample wrap --record b -- "${run[@]}"
    same "$(cat log)" "sample: --record: an outer \`sample wrap\` already records into $(realpath a); give --record only once"
}

@test "--top keeps dumps small, and they replay" {
    wrapped --record whole engine seed=1 draw=40
    for top in 200 auto; do
        wrapped --record $top --top $top engine seed=1 draw=40
        same "$(sample -q --replay $top/*)" "$(engine seed=1 draw=40)"
        sample check -q --replay $top/*
        (($(cat $top/* | wc -c) * 2 < $(cat whole/* | wc -c)))
    done
}

@test "the model's file gives the texts while it is there" {
    jq -n '[range(1000) | {key: "<\(.)>", value: .}] | from_entries' >vocab.json
    wrapped --record runs engine draw=3
    local text
    text=$(sed 's/.*/<&>/' out | tr -d '\n')
    sample pack -q -o packed runs/*
    same "$(cd / && sample -q --replay --format text "$OLDPWD/packed")" "$text"
    mv vocab.json moved.json
    refuses 'needs --vocab' --replay --format text packed
    same "$(sample -q --replay --vocab moved.json packed)" "$text"
    echo garbage >vocab.json
    contains "$(sample --replay packed 2>&1)" "no token texts from the dump's model"
}

# forced DUMP...: the rows with a forced token, each with its cause.
forced() {
    sample info --format jsonl "$@" | jq -rs 'map(select(.forced) | "\(.row):\(.forced)") | join(" ")'
}

@test "tokens that a grammar refuses are marked, and replay and pass check to the end" {
    local actions=(seed=1 grammar draw=4 grammar grammar draw=5) top dump
    for top in '' --top=auto; do
        rm -rf runs
        wrapped --record runs $top engine "${actions[@]}"
        same "$(cat log)" 'sample: recorded 12 tokens in 1 dump'
        sample pack -q -o packed.logits.zst runs/*
        sample pack -q --top auto -o short.logits runs/*
        sample -q --replay --record again.logits runs/*
        for dump in runs/* packed.logits.zst short.logits again.logits; do
            same "$(sample -q --replay "$dump")" "$(cat out)"
            same "$(forced "$dump")" '0:grammar 5:grammar 6:grammar'
            same "$(sample check --format jsonl "$dump" | jq -c '[.ok, .tokens, .mismatches]')" '[true,15,0]'
        done
        sample pack -q --rows 6: -o slice.logits runs/*
        same "$(sample -q --replay slice.logits)" "$(tail -6 out)"
        same "$(sample -q --temp 0 --rows 7 runs/*)" "$(sample -q --temp 0 runs/* | sed -n 8p)"
        exits 1 sample check -q --replay --seed 2 runs/*
    done
    sample pack -q --to-dtype bf16 -o half.logits packed.logits.zst
    same "$(forced half.logits)" '0:grammar 5:grammar 6:grammar'

    wrapped --record back engine seed=1 draw=2 save grammar restore draw=1 grammar
    same "$(sample -q --replay back/*)" "$(engine seed=1 draw=3 grammar)"
    head -c -4040 back/* >cut.logits
    refuses 'cut off between a row and its masked copy' --replay cut.logits
}

@test "a stored dump with forced tokens still replays" {
    local frozen=$ROOT/tests/frozen/forced
    same "$(sample -q --replay "$frozen/grammar.logits")" "$(cat "$frozen/grammar.tokens")"
    same "$(forced "$frozen/grammar.logits")" '1:grammar'
}

@test "a stage that is not known replays if it only adds a fixed bias, or masks" {
    wrapped --record bias --top auto engine novel=93 draw=20
    contains "$(sample info bias/*)" '--logit-bias 0+9.30000019 '
    replays bias/*
    wrapped --record mask --top auto engine novel=0 draw=20
    replays mask/*
    sample check -q mask/*
    wrapped --record plain engine draw=20
    same "$(forced mask/*)" "$(sample -q --temp 0 plain/* | awk '$1 % 2 { print NR - 1 ":grammar" }' | xargs)"
    wrapped --record growing engine growing=90 draw=5
    same "$(recorded growing/*)" "$(cat out)"
    refuses 'from row 1 on: the chain has a stage that is not known' --replay growing/*
    wrapped --record hidden engine novel=90 inlined=3
    refuses 'a stage that is not known' --replay hidden/*
}

@test "what cannot be replayed is recorded, named, and never convicted" {
    wrapped -q --record runs engine seed=1 draw=5 override draw=5
    contains "$(cat log)" '11 tokens in 1 dump; 1 cannot be replayed'
    same "$(recorded runs/*)" "$(cat out)"
    contains "$(sample info runs/*)" 'replay    not from row 5 on: '
    refuses 'took another token' --replay runs/*
    sample pack -q -o packed runs/*
    refuses "--rows :5 takes the rows before" check --replay packed
    same "$(sample -q --replay --rows :5 runs/*)" "$(head -5 out)"
    MOCK_FAULT=draw wrapped --record version engine draw=5
    refuses 'unlike every version' check --replay version/*
    wrapped --record gaps engine draw=2 prompt=4 draw=2 reset draw=1 part=10 draw=1
    contains "$(cat log)" 'only a part of their rows'
    replays gaps/*0001*
    refuses 'tokens were added' check --replay gaps/*0002*
    replays gaps/*0003*
    refuses 'a row that could not be recorded' check --replay gaps/*0004*
}

@test "a chain that goes back to a clone takes back its rows, and a branch gets its own dump" {
    wrapped --record back --top auto engine seed=1 draw=3 save draw=4 restore draw=2
    same "$(recorded back/*)" "$(engine seed=1 draw=5)"
    replays back/*
    contains "$(cat log)" 'recorded 5 tokens in 1 dump'
    wrapped --record branch engine seed=1 draw=3 save draw=4 branch draw=2
    same "$(recorded branch/*0001*)" "$(engine seed=1 draw=7)"
    refuses 'is a copy' --replay branch/*0002*
}

@test "threads, child processes and inlined calls are followed" {
    wrapped --record runs --fast -- sh -c 'engine threads & engine inlined=6; wait'
    contains "$(cat log)" 'recorded 206 tokens in 5 dumps'
    for dump in runs/*; do
        replays "$dump"
    done
    wrapped --record forked engine seed=1 draw=3 fork draw=2
    same "$(recorded forked/*0001*)" "$(engine seed=1 draw=5)"
    same "$(recorded forked/*0002*)" "$(tail -2 out)"
}

@test "the exit status, the pid and the signals are the engine's own" {
    exits 7 wrapped --record runs engine draw=1 exit=7
    exits 143 wrapped --record runs engine draw=2 raise=15
    same "$(cat log)" 'sample: recorded 2 tokens in 1 dump'
    exits 141 wrapped --fast env --default-signal=PIPE engine raise=13
    local signals=(grep -E '^Sig(Blk|Ign)' /proc/self/status)
    if [ -e /proc/self/status ]; then
        same "$(trap '' HUP && command sample wrap --fast "${signals[@]}" 2>log)" \
            "$(trap '' HUP && "${signals[@]}")"
    fi
    # shellcheck disable=SC2016 # for the inner shell
    "$BUILD/sample" wrap --fast sh -c 'echo $$' >pid 2>log &
    wait $!
    same "$(cat pid)" $!
    exits 127 wrapped --fast no-such-program
    same "$(cat log)" 'sample: cannot run no-such-program: No such file or directory'
    exits 126 wrapped --fast ./log
}

@test "a kill in the middle of a row leaves whole rows, and no temporary file" {
    mkdir temporary
    export TMPDIR=$PWD/temporary
    exits 137 wrapped --record runs engine seed=1 draw=3 die=1000 draw=9
    same "$(sample -q --replay runs/*)" "$(engine seed=1 draw=3)"
    exits 137 wrapped --record first sh -c 'engine die=100 draw=1; exit $?'
    same "$(find first temporary -type f)" ''
}

@test "the recording pauses before the disk is full, says so once, and resumes" {
    local actions=(seed=1 draw=2 free=49 reset draw=3 reset draw=1 free=50 sleep=1100 reset draw=4)
    wrapped --record runs engine "${actions[@]}" free=24 draw=30
    same "$(cat out)" "$(engine "${actions[@]}" draw=30)"
    same "$(grep -c 'pauses until there is room.*nearly full' log)" 1
    same "$(sample -q --replay runs/*0001*)" "$(head -2 out)"
    local rows
    rows=$(recorded runs/*0002* | wc -l)
    ((rows >= 4 && rows < 34))
    replays runs/*0002*
    contains "$(cat log)" "paused for $((38 - rows)) tokens"

    wrapped --record full engine seed=1 room=14000 draw=5 room=-1 sleep=1100 draw=2
    contains "$(cat log)" 'No space left on device'
    same "$(sample -q --replay full/*0001*)" "$(head -3 out)"
    same "$(recorded full/*0002*)" "$(tail -2 out)"
    refuses 'the recording had paused' --replay full/*0002*
}

@test "--max-size deletes its own oldest dumps, and nothing else" {
    local ten=(draw=2 reset draw=2 reset draw=2 reset draw=2 reset draw=2 reset) old
    wrapped --record runs engine "${ten[@]}"
    old=$(echo runs/*0001*)
    cp "$old" runs/keep.logits
    cp "$old" "$old.zst"
    ln -s keep.logits runs/2020-01-01T00-00-00Z-0001.logits
    wrapped --record runs engine draw=2
    [ -e "$old" ]
    wrapped --record runs --max-size 30K engine "${ten[@]}"
    same "$(find runs -mindepth 1 | sed 's/.*Z-//' | sort | xargs)" \
        '0001.logits 0001.logits.zst 0009.logits 0010.logits 0011.logits runs/keep.logits'

    # The first chain is left idle, with its dump open.
    wrapped --record long --max-size 30K engine save draw=20 branch sleep=700 draw=1 sleep=1100 draw=2
    contains "$(cat log)" 'the open dumps are larger than --max-size'
    same "$(recorded long/*)" "$(tail -2 out)"
}

@test "a limit on files or a lost folder stops the recording, and the engine goes on" {
    engine seed=1 draw=9 reset draw=9 >bare
    (ulimit -f 10 && wrapped --record limited engine seed=1 draw=9 reset draw=9)
    contains "$(cat log)" 'File too large'
    same "$(cat out)" "$(cat bare)"
    same "$(sample -q --replay limited/*)" "$(head -2 bare)"
    TMPDIR=missing wrapped --record alone engine seed=1 draw=9
    contains "$(cat log)" 'no report at the end'
    same "$(sample -q --replay alone/*)" "$(head -9 bare)"
    wrapped --record lost sh -c 'rmdir lost; engine seed=1 draw=9 reset; engine draw=1'
    same "$(grep -c 'recording stops' log) $(wc -l <out)" '1 10'
}

@test "a static build is named as the reason why nothing was seen" {
    wrapped --record runs static-engine seed=1 draw=3
    same "$(cat out)" "$(engine seed=1 draw=3)"
    local early='^sample: warning: tokens cannot be seen: .*/static-engine has llama.cpp linked'
    sample wrap --fast static-engine draw=1 2>&1 | cat >direct
    sample wrap --fast sh -c 'static-engine draw=1; static-engine' 2>&1 | cat >child
    same "$(grep -n "$early" direct child | cut -d: -f1,2 | xargs)" 'direct:1 child:1'
    contains "$(cat log)" "no token was seen: nothing called llama.cpp's shared library"
    wrapped --record runs engine prompt=1
    contains "$(cat log)" 'no token was seen: llama.cpp was loaded, but'
}

@test "--fast gives the engine's tokens, and steps aside when it cannot be sure" {
    local actions=(seed=1 draw=30 grammar save draw=5 restore draw=5 part=500 seed=2 draw=9)
    wrapped --fast engine "${actions[@]}"
    same "$(cat out)" "$(engine "${actions[@]}")"
    same "$(cat log)" \
        'sample: --fast took 50 of 52 tokens; the engine kept 1 to check our results, 1 with unusual rows'
    export MOCK_FAULT=top-p
    wrapped --fast engine "${actions[@]}"
    same "$(cat out)" "$(engine "${actions[@]}")"
    same "$(grep -c 'steps aside' log) $(grep -c 'took 0 of 52' log)" '1 1'
    MOCK_FAULT=draw wrapped --fast engine draw=9
    contains "$(cat log)" 'took 0 of 9 tokens; the engine kept 9 since its version is not known'
}

@test "an installed copy finds its library, under any name and prefix" {
    make -s -C "$ROOT" BUILD="$BUILD" -o all install-preload NAME=other PREFIX="$PWD/my tools"
    cp "$BUILD/sample" 'my tools/bin/other'
    ln -s 'my tools/bin/other' link
    contains "$(./link wrap --record runs engine draw=2 2>&1)" 'recorded 2 tokens'
    rm 'my tools/lib/other/libsample-wrap.so'
    contains "$(./link wrap --fast true 2>&1)" 'libsample-wrap.so is not with this program'
}

# bats test_tags=no-cli
@test "the library exports only what it intercepts, and needs only the C library" {
    nm -D --defined-only "$BUILD/libsample-wrap.so" | awk '$2 == "T" { print $3 }' >names
    grep -q '^llama_sampler_apply$' names
    same "$(grep -vE '^(llama_(sampler_|model_|decode|get_sampled_).*|_Z..common_sampler_.*|dlsym|_init|_fini)$' names)" ''
    same "$(objdump -p "$BUILD/libsample-wrap.so" | grep NEEDED | grep -vE ' (lib(c|m|dl|pthread)\.|ld-)')" ''
}

@test "wrong options are refused before anything runs" {
    refuses 'no program to run' wrap --fast
    refuses 'give --record DIR, --fast or both' wrap touch ran
    refuses '--top is for --record' wrap --fast --top 5 touch ran
    refuses 'is not auto or a whole number' wrap --record runs --top 0 touch ran
    refuses '--max-size is for --record' wrap --fast --max-size 1G touch ran
    for size in 10 0G -1G 1,5G nanG 1Gx ''; do
        refuses 'is not a size with a unit' wrap --record runs --max-size "$size" touch ran
    done
    touch file
    refuses "cannot write into the folder 'file'" wrap --record file touch ran
    refuses "cannot write into the folder ''" wrap --record '' touch ran
    [ ! -e ran ]
    same "$(sample wrap --fast printf '%s ' --top_k -m --help 2>log)" '--top_k -m --help '
}
