# Running the trials of tests/harness/engine_trials.c. Needs common.bash.

# trials ENGINE COUNT [VOCAB_SIZE DUMP TRIALS]...: writes them to the file `trials`.
trials() {
    "$BUILD/harness/engine_trials" "$@" >trials
}

# answer ENGINE [OPTION]...: what `sample` prints for each of `trials`, a line each.
answer() {
    # In a shell of its own, since bats slows down every command that it traces.
    # shellcheck disable=SC2016
    bash -c 'while read -ra trial; do
        [[ ${trial[*]} != *--dry-multiplier* || "$* ${trial[*]}" == *--vocab* ]] ||
            trial+=(--dry-sequence-breaker none)
        printed=$(sample -q -j 1 --as "$@" "${trial[@]}") || exit
        echo "${printed//$'"'\n'"'/ }"
    done' answer "$@" <trials
}

# frozen NAME: the answers in tests/engines/NAME.txt.
frozen() {
    grep -v '^#' "$ROOT/tests/engines/$1.txt"
}

# agree OURS THEIRS CASES: both files hold the same CASES answers.
agree() {
    paste -d '\n' trials "$1" "$2" | awk '
        NR % 3 == 1 { trial = $0 }
        NR % 3 == 2 { ours = $0 }
        NR % 3 == 0 && $0 != ours && ++differing <= 3 {
            print trial "\n  ours:   " ours "\n  theirs: " $0
        }
        END { if (differing) { print differing " trials differ"; exit 1 } }' >&2 &&
        same "$(($(wc -w <"$1")))" "$3"
}
