# No run loses or alters a file that was there before it.
# shellcheck disable=SC2094 # reading and writing one file is the slip that is being tested
load common
load dumps

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    mkdir in && cd in || return
    repeat 4 '3 2 1' >rows
    echo 1 >ids
    echo 0 1 2 0 >chosen
    echo '{"a":0,"b":1,"c":2}' >vocab.json
    echo '--temp 0.5' >settings
    cp -r ../in ../before
}

unchanged() {
    local file
    for file in ../before/*; do cmp "$file" "${file##*/}" || return; done
}

@test "no output replaces a list of ids or a vocabulary, under any name" {
    ln -s ids soft && ln ids hard
    for output in --record 'pack -o'; do
        read -ra write <<<"$output"
        for flag in --ban --allow --prompt-ids; do
            for name in ids soft hard ../in/ids; do
                refuses "$name is also an input" "${write[@]}" $name $flag @ids rows
            done
        done
        refuses 'vocab.json is also an input' "${write[@]}" vocab.json --vocab vocab.json rows
        refuses 'chosen is also an input' "${write[@]}" chosen --recorded chosen rows
        refuses 'chosen is also an input (standard input)' "${write[@]}" chosen --recorded - rows <chosen
    done
    refuses 'ids is also an input' --record ids --stop-token @ids rows
    unchanged
}

@test "a recording replaces no later file of rows, no prompt beside a dump, and no file of the runner" {
    cp rows first
    refuses 'rows is also an input' --record rows first rows
    refuses 'rows is also an input' --record rows --exec 'cat rows'
    cp "$DUMPS"/llamacpp-tiny{,-tokens}.bin .
    refuses 'tokens.bin is also an input' --record llamacpp-tiny-tokens.bin llamacpp-tiny.bin
    refuses 'tokens.bin is also an input' pack -o llamacpp-tiny-tokens.bin llamacpp-tiny.bin
    cmp llamacpp-tiny-tokens.bin "$DUMPS/llamacpp-tiny-tokens.bin"
    unchanged
}

@test "no command appends its standard output to one of its inputs" {
    appends() {
        local code=0
        sample "${@:2}" >>"$1" 2>../message || code=$?
        contains "$(cat ../message)" 'standard output is also an input' && same $code 2
    }
    for command in -q explain check info sweep 'diff --vs=--temp=2' 'pack -o -'; do
        read -ra words <<<"$command"
        appends rows "${words[@]}" rows
        appends rows "${words[@]}" <rows
        appends ids "${words[@]}" --ban @ids rows
        appends vocab.json "${words[@]}" --vocab vocab.json rows
    done
    appends settings sweep --settings settings rows
    unchanged
}

@test "two outputs may not be one file" {
    run -2 bash -c 'sample -q --record out rows >out'
    contains "$output" 'standard output and out, are the same file'
    refuses_in_pipe() { sample -q --record /dev/stdout rows | wc -c; }
    run refuses_in_pipe
    contains "$output" $'are the same file; give each its own\n0'
    run -2 bash -c 'sample sweep -q --temp 1,2 --plot out.svg rows >out.svg'
    contains "$output" 'are the same file'
    sample -q --record /dev/null rows >/dev/null
}

@test "a pack may replace its own rows, but not write into them" {
    sample pack -o rows rows
    same "$(facts '[.[0].format, .[-1].rows]' rows)" '["native",4]'
    cp rows packed
    refuses 'is also an input' pack -o /dev/fd/5 rows 5>>rows
    cmp rows packed
}

@test "a descriptor is written in place, so that >> appends" {
    ln -s /dev/stdout link
    sample pack rows -o - >dump
    [ -s dump ]
    for name in /dev/stdout /dev/fd/1 link; do
        echo old >log
        sample pack rows -o $name >>log
        cmp log <(echo old && cat dump)
    done
    sample -q --temp 0 --record /dev/fd/5 rows 5>>twice >/dev/null
    sample -q --temp 0 --record /dev/fd/5 rows 5>>twice >/dev/null
    same "$(facts '.[-1].rows' twice)" 8
}

@test "a link to a file that is not there yet stays a link" {
    mkdir store && ln -s ../target store/link
    sample pack rows -o store/link
    same "$(readlink store/link) $(facts '.[-1].rows' target)" '../target 4'
    ln -s loop loop
    local cause='Too many levels'
    [ -z "${STATIC-}" ] || cause='Symbolic link loop'
    refuses "loop: $cause" pack rows -o loop
}

@test "a run that stores no row leaves the old file alone" {
    sample pack rows -o whole.logits
    printf 'LOGITS/1 {"vocab_size":3}\n' >empty
    for old in old.logits old.zst; do
        echo old >$old
        refuses 'has rows 0 to 3' --record $old --rows 100: whole.logits
        refuses 'no such row' --record $old --rows 100: < <(cat rows)
        refuses 'status 1' --record $old --exec 'cat empty; exit 1'
        refuses '--format text needs --vocab' --record $old --format text rows
        contains "$(warnings --record $old -n 0 rows)" "there was no row, so $old is left as it was"
        contains "$(warnings --record $old < <(cat empty))" "$old is left as it was"
        contains "$(sample pack empty -o $old 2>&1)" "has no row, so $old is left as it was"
        same "$(cat $old*)" old
    done
    sample -q --record new.logits empty
    same "$(facts '.[-1].rows' new.logits)" 0
}

@test "a failed recording replaces an old file only if its rows cannot be read again" {
    printf '1 2\n2 1\nnan 1\n' >bad
    echo old >dump
    refuses 'the run did not finish, so dump is left as it was' --temp 0 --record dump bad
    same "$(cat dump*)" old
    refuses 'NaN' --temp 0 --record dump < <(cat bad)
    same "$(tokens --replay -n 2 dump)" '1 0'
    refuses 'NaN' --temp 0 --record new bad
    same "$(tokens --replay -n 2 new)" '1 0'
    same "$(tokens --temp 0 --record dump rows)" '0 0 0 0'
    same "$(tokens --replay dump)" '0 0 0 0'
}
