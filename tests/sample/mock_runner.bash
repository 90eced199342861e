# Parts for mock runners, which tests start with --exec "$(mock 'COMMANDS')". Rows have 8 tokens.

# mock COMMANDS: a command line that runs them in bash with these parts.
mock() {
    local script
    script=$(mktemp "$PWD/mock.XXXXXX")
    printf '. %q\n%s\n' "${BASH_SOURCE[0]}" "$1" >"$script"
    echo "exec bash '$script'"
}

# header [MEMBERS]
header() {
    printf 'LOGITS/1 {"vocab_size":8%s}\n' "${1:+,$1}"
}

# row ID: that token's logit is 2, and the others' 0.
row() {
    local token bytes=
    for token in 0 1 2 3 4 5 6 7; do
        if [ "$token" = "$1" ]; then bytes+='\0\0\0\x40'; else bytes+='\0\0\0\0'; fi
    done
    printf %b "$bytes"
}

# count: a model that favours 0, and then the id after the one it is sent. It notes those in `sent`.
count() {
    local id
    row 0
    while read -r id; do
        echo "$id" >>sent
        row $(((id + 1) % 8))
    done
}

# stubborn: a process that ignores its input's end and every polite signal, noted in `pids`.
stubborn() {
    trap '' TERM INT HUP PIPE
    echo "$BASHPID" >>pids
    exec sleep 30
}
