#!/usr/bin/env bats
# The closed loop, with mock runners.
# shellcheck disable=SC2016 # mock runners expand their own variables

load ../common
load mock_runner

# eventually COMMAND...
eventually() {
    for _ in $(seq 500); do
        "$@" && return
        sleep 0.01
    done
    echo "never true: $*" >&2
    return 1
}

# none_running COUNT: `pids` lists that many processes, and each has ended.
none_running() {
    local pid
    [ "$(wc -l <pids)" -eq "$1" ] || return
    while read -r pid; do
        if grep -qs '^State:.[^ZX]' "/proc/$pid/status"; then return 1; fi
    done <pids
}

# Starts sample behind a runner that has left two stubborn processes, and waits for a token.
start_stuck() {
    "$BUILD/sample" --exec "$(mock 'header; stubborn >/dev/null &
        until [ -s pids ]; do sleep 0.01; done; trap "" TERM; echo $$ >>pids; row 3; exec sleep 30')" \
        --temp 0 >out 2>err 3>&- &
    stuck=$!
    eventually test -s out
}

@test "each id goes back to the runner, which sees the end of its input" {
    same "$(tokens --temp 0 -n 10 --exec "$(mock 'header; count; touch ended')")" "0 1 2 3 4 5 6 7 0 1"
    same "$(xargs <sent)" "0 1 2 3 4 5 6 7 0"
    [ -e ended ]
}

@test "the header's stop ids end the run, and so does --stop-token" {
    runner=$(mock "header '\"stop\":[6,3]'; count")
    same "$(tokens --temp 0 --exec "$runner")" "0 1 2 3"
    same "$(tokens --temp 0 --stop-token 1 --exec "$runner")" "0 1"
}

@test "the header's prompt is history" {
    runner=$(mock "header '\"prompt\":[0,1]'; count")
    same "$(tokens --temp 0 -n 1 --presence-penalty 5 --exec "$runner")" 2
}

@test "the header's flags apply only under --replay, and the command line's win" {
    runner=$(mock "header '\"args\":[\"--temp\",\"0\"]'; count")
    same "$(tokens --replay -s 1 -n 16 --exec "$runner")" "0 1 2 3 4 5 6 7 0 1 2 3 4 5 6 7"
    plain=$(tokens -s 1 -n 16 --exec "$(mock 'header; count')")
    same "$(tokens -s 1 -n 16 --exec "$runner")" "$plain"
    same "$(tokens --replay --temp 1 -s 1 -n 16 --exec "$runner")" "$plain"
}

@test "headerless rows and text rows work in the loop" {
    same "$(tokens --temp 0 -n 3 --vocab-size 8 --exec "$(mock count)")" "0 1 2"
    same "$(tokens --temp 0 -n 3 --exec 'echo 0 1; while read -r id; do echo "$id" 0.5; done')" "1 0 1"
}

@test "a runner may end the run, and its stderr is ours" {
    run --separate-stderr -0 sample -q --temp 0 --exec "$(mock 'header; row 5; echo note >&2')"
    same "$output" 5
    # shellcheck disable=SC2154 # run sets it
    same "$stderr" note
}

@test "a runner's failure is reported with its status, after the tokens it gave" {
    run --separate-stderr -2 sample -q --temp 0 --exec "$(mock 'header; row 5; read -r; exit 7')"
    same "$output" 5
    contains "$stderr" "status 7"
}

@test "the status is reported wherever the stream breaks off" {
    refuses "status 3" --exec 'exit 3'
    refuses "status 4" --exec "printf 'LOGITS/1 {'; exit 4"
    refuses "status 5" --exec "$(mock 'header; row 1 | head -c 9; exit 5')"
    refuses "status 6" --exec "$(mock 'header; row 1; exec >&-; sleep 0.1; exit 6')"
    refuses "status 127" --exec ./no-such-runner
    refuses "signal 9" --exec "$(mock 'header; row 1; read -r; kill -KILL $$')"
}

@test "a row cut off by a runner that exits with 0 is still an error" {
    refuses "row 1" --exec "$(mock 'header; row 1; row 1 | head -c 9')"
}

@test "how a runner takes being stopped is no error" {
    same "$(tokens --temp 0 -n 2 --exec "$(mock 'header; count; exit 1')")" "0 1"
}

@test "a runner that falls silent in mid-row earns one hint" {
    runner=$(mock 'header; row 2 | head -c 20
        for _ in $(seq 200); do grep -q flush err && break; sleep 0.05; done; row 2 | tail -c 12')
    sample --temp 0 --exec "$runner" >out 2>err
    same "$(cat out)" 2
    same "$(grep -c flush err)" 1
}

@test "a runner that never reads its input causes no deadlock" {
    # More ids than a pipe holds.
    run -0 timeout 20 sample -q -n 50000 --exec 'yes 0 2'
    same "${#lines[@]}" 50000
}

@test "a runner that reads late misses no id" {
    sample -q --exec 'exec 4<&0; yes 0 1 | head -n 50000 & sleep 0.3; exec >&-; cat <&4 >sent' >out
    same "$(wc -l <out)" 50000
    cmp out sent
}

@test "nothing is left of a pipeline that ignores SIGTERM" {
    runner=$(mock 'stubborn | { until [ -s pids ]; do sleep 0.01; done
        trap "" TERM; echo $BASHPID >>pids; header; row 4; exec sleep 30; }')
    same "$(tokens --temp 0 -n 1 --exec "$runner")" 4
    none_running 2
}

@test "what a runner leaves behind gets SIGTERM and time to tidy up" {
    runner=$(mock '(trap "sleep 0.1; touch tidied; exit" TERM; touch ready; sleep 30 & wait) >&- &
        until [ -e ready ]; do sleep 0.01; done; header; row 4')
    same "$(tokens --temp 0 --exec "$runner")" 4
    [ -e tidied ]
}

@test "nothing is left when sample is killed" {
    start_stuck
    run -1 none_running 2
    kill -KILL "$stuck"
    eventually none_running 2
}

@test "nothing is left when sample is terminated, and the timings are printed" {
    start_stuck
    kill -TERM "$stuck"
    wait "$stuck" || true
    none_running 2
    contains "$(cat err)" "total time"
}

@test "a closed stdout ends the run and the runner" {
    timeout 20 sample -q --temp 0 --exec "$(mock 'echo $$ >pids; header; count')" | head -n 2 >out
    same "exit ${PIPESTATUS[0]}" 'exit 2'
    same "$(xargs <out)" "0 1"
    eventually none_running 1
}

@test "--replay gives a recording's tokens with no runner, seed or flag" {
    runner=$(mock "header '\"prompt\":[1,2]'; count")
    for file in run.logits run.logits.zst; do
        live=$(tokens --top-k 5 --repeat-penalty 1.5 --temp 0.7 -n 40 --record "$file" --exec "$runner")
        same "$(wc -w <<<"$live")" 40
        same "$(tokens --replay "$file")" "$live"
    done
}

@test "a recording keeps its rows when the runner dies" {
    runner=$(mock 'header; row 5; read -r; row 6; read -r; row 7 | head -c 5; exit 1')
    refuses "status 1" --temp 0 --record run.logits --exec "$runner"
    same "$(tokens --replay run.logits)" "5 6"
}

@test "SIGKILL at any moment loses no printed token" {
    runner=$(mock 'header; count')
    for moment in $(seq 0 29); do
        file=run$moment.logits
        [ $((moment % 2)) = 0 ] || file+=.zst
        : >printed
        "$BUILD/sample" -q --record "$file" --exec "$runner" >printed 3>&- &
        until [ -s printed ]; do kill -0 $!; done
        sleep "0.0$((moment / 10))$((moment % 10))"
        kill -KILL $!
        wait $! || true
        # The row that was being written may be cut off, which is reported after the whole ones.
        sample -q --replay "$file" >replayed || same "exit $?" 'exit 2'
        cmp -n "$(wc -c <printed)" printed replayed
    done
}

@test "a runner that dies in a pipeline is an error, and one that ends there is not" {
    refuses 'status 7' --exec "($(mock 'header; row 5; read -r; exit 7')) | cat"
    refuses 'signal 9' --exec "($(mock 'header; row 5; read -r; kill -KILL $$')) | cat | cat"
    same "$(tokens --temp 0 --exec "($(mock 'header; row 5; read -r')) | cat")" 5
    same "$(tokens --temp 0 --exec 'yes 0 1 | head -n 2')" '1 1'
}

@test "a runner that ends before its max_rows is an error, whatever its status" {
    runner=$(mock 'header \"max_rows\":2; row 5; read -r; [ "$1" ] || row 6')
    same "$(tokens --temp 0 --exec "$runner")" '5 6'
    refuses 'ended after 1 rows, but its header has room for 2' --exec "$runner early"
}

@test "a stray line among the rows is an error" {
    local stray='row 0; read -r; { echo "a message!!"; row 1; } >both; cat both; while read -r; do row 2; done'
    run -2 --separate-stderr sample -q --temp 0 -n 5 --exec "$(mock 'header \"requests\":[\"back\"];'"$stray")"
    same "$output" 0
    contains "$stderr" 'messages on standard error'
    refuses 'messages on standard error' -n 2 --exec "$(mock "header; $stray")"
    refuses 'messages on standard error' --follow 1,1 --vocab-size 8 --exec "$(mock "$stray")"
    same "$(tokens --temp 0 -n 1 --exec "$(mock '{ header; row 3; row 4; } >both; cat both')")" 3
}
