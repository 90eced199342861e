# Helpers for the tests of `sample sweep`.
export DEMO=$ROOT/data/gpt2.logits.zst

sweep() {
    sample sweep -q "$@"
}

# column_of NAME: that column of the TSV on standard input, on one line.
column_of() {
    awk -F '\t' -v name="$1" '
        NR == 1 { for (i = 1; i <= NF; i++) if ($i == name) at = i; if (!at) exit 1; next }
        { printf "%s%s", (NR > 2 ? " " : ""), $at }
        END { print "" }'
}

# swept NAME ARGUMENT...
swept() {
    local printed
    printed=$(sweep "${@:2}")
    column_of "$1" <<<"$printed"
}

# p is 1/2, 1/4, 1/8, 1/8.
export HALVES='0 -0.6931471805599453 -1.3862943611198906 -1.3862943611198906'

# rounded NAME ARGUMENT...: to six decimals.
rounded() {
    swept "$@" | awk '{ for (i = 1; i <= NF; i++) $i = sprintf("%.6f", $i) + 0 } 1'
}

# random_rows COUNT WIDTH SEED: text rows with many ties.
random_rows() {
    awk -v rows="$1" -v width="$2" -v state="$3" 'BEGIN {
        for (r = 0; r < rows; r++) {
            for (i = 0; i < width; i++) {
                state = state * 48271 % 2147483647
                printf "%s%s", (i ? " " : ""), int((state / 2147483647) ^ 4 * 64) / 8 - 2
            }
            print ""
        }
    }'
}

# as_separate_runs SETTINGS ARGUMENT...: each line's tokens and counts are those of plain sampling.
# A count that is not certain is left out, and so is a token that the sweep does not know.
as_separate_runs() {
    local lines line place=0
    mapfile -t lines <"$1"
    sweep --per-row --settings "$1" "${@:2}" >swept.tsv || return
    for line in "${lines[@]}"; do
        # shellcheck disable=SC2086
        sample -q --format jsonl $line "${@:2}" >alone.jsonl
        jq -r '[.row, .token, if .certain then .kept else null end] | @tsv' alone.jsonl >alone.tsv
        [ -s alone.tsv ] || return
        awk -F '\t' -v count=${#lines[@]} -v place=$place '
            NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i; next }
            (NR - 2) % count == place {
                getline alone <"alone.tsv"
                split(alone, cell, "\t")
                token = $at["token"] == "" && cell[3] == "" ? cell[2] : $at["token"]
                print $at["row"] "\t" token "\t" (cell[3] == "" && $at["token"] == "" ? "" : $at["kept"])
            }
            ' swept.tsv | diff alone.tsv - || { echo "differs: $line" && return 1; }
        place=$((place + 1))
    done
}
