# Helpers for the tests of input. DUMPS is what tests/live/write_dumps.py wrote.
DUMPS=${DUMPS:-$ROOT/tests/dumps}

# contents ARGUMENT...: every token's probability in every row, which tells any two dumps apart.
contents() {
    sample -q -s 1 --format jsonl --n-probs 400 "$@"
}

# facts FILTER ARGUMENT...: jq's FILTER on the list of what `sample info` says.
facts() {
    local said
    said=$(sample info -q --format jsonl "${@:2}")
    jq -scr "$1" <<<"$said"
}

# warnings ARGUMENT...
warnings() {
    { sample --timings none "$@" >/dev/null; } 2>&1 | sed -n 's/^sample: warning: //p'
}

# stops PART COUNT ARGUMENT...: COUNT tokens are printed, and then the run fails with PART.
stops() {
    local code=0
    sample -q "${@:3}" >stops.out 2>stops.err || code=$?
    contains "$(cat stops.err)" "$1" && same "$(wc -l <stops.out) tokens, exit $code" "$2 tokens, exit 2"
}

# overwrite FILE OFFSET BYTES: BYTES is a format for printf.
overwrite() {
    # shellcheck disable=SC2059
    printf "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

# The sanitizers reserve terabytes of addresses, so they cannot run under a cap.
cap_memory() {
    [ -n "${SANITIZED-}" ] || ulimit -v 262144
}
