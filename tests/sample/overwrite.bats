#!/usr/bin/env bats
# No run loses or alters a file that was there before it.
# shellcheck disable=SC2094 # reading and writing one file is the slip that is being tested
load ../common
load ../input/dumps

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
    refuses 'tokens.bin exists' --record llamacpp-tiny-tokens.bin llamacpp-tiny.bin
    refuses 'tokens.bin exists' pack -o llamacpp-tiny-tokens.bin llamacpp-tiny.bin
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
    sample pack -o dump rows
    sample pack -o dump --rows 1: dump
    same "$(facts '.[-1].rows' dump)" 3
    cp dump packed
    refuses 'is also an input' pack -o /dev/fd/5 dump 5>>dump
    cmp dump packed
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

@test "a file of another kind is refused before any work" {
    printf 'GGUF\3\0\0\0' >model
    zstd -q rows -o rows.zst
    ln -s model link
    cp model rows.zst ../before
    mkfifo silent
    for name in model link rows.zst ids; do
        refuses "$name exists and is a different kind" pack -o $name silent
        refuses "$name exists and is a different kind" --record $name --exec 'touch started'
    done
    [ ! -e started ]
    refuses 'different kind' pack -o rows rows
    unchanged

    : >empty
    sample pack rows -o plain.logits
    zstd -q plain.logits -o by-zstd
    for name in empty by-zstd; do
        sample pack rows --rows :2 -o $name
        same "$(facts '.[-1].rows' $name)" 2
    done
}

@test "a name that promises another format is refused" {
    for name in x.{safetensors,json,jsonl,TXT,csv,gguf,npz,pt,svg,logits.gz,txt.zst}; do
        refuses "$name would not be a" pack rows -o "$name"
        refuses "$name would not be a" --record "$name" rows
    done
    refuses 'pack also writes .npy' --record x.npy rows
    for name in x.{json,npy,logits,sweep.zst}; do
        refuses 'ends in .sweep' sweep -s 1 --partial "$name" rows
    done
    same "$(ls)" "$(ls ../before)"
}

@test "a pack named .npy is an array of the rows" {
    sample pack rows -o x.npy
    cmp x.npy <(
        printf '\x93NUMPY\1\0v\0%-117s\n' "{'descr': '<f4', 'fortran_order': False, 'shape': (4, 3), }"
        for _ in 1 2 3 4; do printf '\0\0\x40\x40\0\0\0\x40\0\0\x80\x3f'; done
    )
    sample pack rows -o x.npy.zst
    zstd -dc x.npy.zst | cmp - x.npy
    for types in f16:f16 bf16:f32; do
        sample pack "$DUMPS/rows.txt" --to-dtype "${types%:*}" -o narrow.logits.zst
        sample pack narrow.logits.zst -o x.npy
        same "$(facts '.[0] | .format + " " + .dtype' x.npy)" "npy ${types#*:}"
        same "$(contents x.npy)" "$(contents narrow.logits.zst)"
    done
    refuses 'row 0 lists only its top tokens' pack rows --top 1 -o top.npy
    ln -s /dev/null device.npy
    refuses 'cannot be written to a pipe or a device' pack rows -o device.npy
    same "$(find . -name 'top.npy*')" ''
}

@test "a run that stores no row fails, and leaves the old file alone" {
    sample pack rows -o whole.logits
    printf 'LOGITS/1 {"vocab_size":3}\n' >empty
    for old in old.logits old.zst; do
        cp whole.logits $old
        refuses 'has rows 0 to 3' --record $old --rows 100: whole.logits
        refuses 'no such row' --record $old --rows 100: < <(cat rows)
        refuses 'status 1' --record $old --exec 'cat empty; exit 1'
        refuses '--format text needs --vocab' --record $old --format text rows
        refuses "there was no row, so $old is left as it was" --record $old -n 0 rows
        refuses "$old is left as it was" --record $old < <(cat empty)
        refuses "$old is left as it was" pack empty -o $old
        cat $old* | cmp - whole.logits
    done
    sample -q --record new.logits empty
    same "$(facts '.[-1].rows' new.logits)" 0
}

# stays_beside TOKENS ARGUMENT...: a recording over `old` fails, and names a file with these tokens.
stays_beside() {
    local message
    message=$(exits 2 sample -q --temp 0 --record old "${@:2}" 2>&1)
    cmp old ../before/old
    local new=${message##*'left as it was; the new output is in '}
    same "$(tokens --replay -n "$(wc -w <<<"$1")" "$new")" "$1"
    rm "$new"
}

@test "only a run that succeeds replaces a recording; other rows stay beside it" {
    sample -q --temp 0 --record old rows
    cp old ../before
    printf '1 2\n2 1\nnan 1\n' >bad
    stays_beside 1 --exec 'echo 1 2; exit 3'
    stays_beside '1 0' bad
    stays_beside '1 0' --keep-going bad
    stays_beside '0 0 0' < <(head -c -2 old)
    stays_beside 0 -n 1 < <(cat old)
    stays_beside '0 0' --rows :2 <(cat old)
    stays_beside 0 --stop-token 0 < <(cat old)
    refuses 'the new output is in old.part-' pack --rows :1 -o old < <(cat old)
    cmp old ../before/old
    same "$(facts '.[-1].rows' old.part-*)" 1
    rm old.part-*
    sample pack -o old < <(cat rows)
    cp old ../before
    mv old ../target && ln -s ../target old
    stays_beside 1 --exec 'echo 1 2; exit 3'

    refuses 'NaN' --temp 0 --record new bad
    same "$(tokens --replay -n 2 new)" '1 0'
    same "$(tokens --temp 0 --record old < <(echo 1 2))" 1
    same "$(tokens --replay ../target)" 1
    same "$(tokens --temp 0 -n 2 --record old --exec 'while echo 1 2 3; do read -r id || exit 0; done')" '2 2'
    same "$(tokens --replay ../target)" '2 2'
    same "$(find .. -name '*.part-*')" ''
}

@test "a signal leaves the old recording, and the new rows beside it" {
    sample pack rows -o old
    cp old ../before
    mkfifo live
    for signal in TERM KILL; do
        "$BUILD/sample" -q --temp 0 --record old live >printed-$signal 2>message 3>&- &
        exec {live}>live
        echo 1 2 >&"$live"
        until [ -s printed-$signal ]; do kill -0 $! && sleep 0.01; done
        kill -$signal $!
        wait $! || true
        exec {live}>&-
        [ $signal = KILL ] || contains "$(cat message)" "the new output is in $(echo old.part-*)"
        same "$(tokens --replay old.part-*)" 1
        rm old.part-*
    done
    unchanged
}

@test "a file that appears during the run is not replaced either" {
    refuses 'late exists and is a different kind' --record late \
        --exec 'echo "LOGITS/1 {\"vocab_size\":1}"; until ls late.part-*>/dev/null 2>&1; do :; done; echo notes >late; printf 1234'
    same "$(cat late) $(tokens --replay late.part-*)" 'notes 0'
}

@test "a sweep that skipped bad rows leaves the old shard and plot" {
    printf '1 2\nnan 1\n' >bad
    for output in '--partial old.sweep' '--plot old.svg'; do
        read -ra write <<<"$output"
        sample sweep -q --temp 1,2 -s 1 "${write[@]}" rows
        cp "${write[1]}" ../before
        refuses "the new output is in ${write[1]}.part-" sweep --temp 1,2 -s 1 --keep-going "${write[@]}" bad
    done
    unchanged
}

# mode_of ARGUMENT...: the mode of the new file that the last argument names.
mode_of() {
    rm -f "${@: -1}"
    sample "$@" >/dev/null 2>&1 && stat -c %a "${@: -1}"
}

@test "an output is no wider in mode than any input, or than the file that it replaces" {
    umask 022
    chmod 644 ./*
    cp rows secret && chmod 600 secret chosen ids
    same "$(mode_of pack rows -o out) $(mode_of rows --record out)" '644 644'
    same "$(umask 077 && mode_of pack rows -o out)" 600
    same "$(mode_of pack secret -o out.npy)" 600
    same "$(mode_of pack -o out <secret)" 600
    same "$(mode_of rows secret --record out)" 600
    same "$(mode_of rows --recorded chosen --record out)" 600
    same "$(mode_of rows --prompt-ids @ids --record out)" 600
    same "$(mode_of --exec 'cat secret' --record out)" 600
    same "$(mode_of --exec 'cat rows' --follow chosen --record out)" 600
    same "$(mode_of sweep -s 1 --temp 1,2 secret --partial shard)" 600
    same "$(mode_of sweep --merge shard --plot out.svg)" 600
    chmod 440 secret
    same "$(mode_of pack secret -o out)" 640
    sample pack rows -o out
    same "$(stat -c %a out)" 640
    chmod 666 out && chmod 600 secret
    sample pack secret -o out
    same "$(stat -c %a out)" 600
}
