#!/usr/bin/env bats
# sample pack and sample info.
load ../common
load ../input/dumps

REAL=$ROOT/data/gpt2.logits.zst

@test "a pack of any input has its rows, prompt and tokens" {
    about='.[:-1] | map(if .type == "row" then del(.missing_mass, .text)
        else [.vocab_size, .dtype, .prompt, .log_probs, .partial] end)'
    for file in rows.csv rows-big-f16.npy rows-steps.safetensors rows-planes.logits llama.kld \
        llama-results.gguf llamacpp-tiny.bin server.json; do
        for out in out.logits out.logits.zst; do
            sample pack -q "$DUMPS/$file" -o $out
            same "$(facts '.[-1].rows > 0' $out)" true
            same "$(facts "$about" $out)" "$(facts "$about" "$DUMPS/$file")"
        done
    done
}

@test "a pack is zstd with checksums round a padded header and the plain rows" {
    sample pack "$DUMPS/rows.txt" -o out.logits
    same $(($(head -n 1 out.logits | wc -c) % 64)) 0
    same "$(head -n 1 out.logits | cut -c10- | jq -c .)" '{"vocab_size":19,"rows":12,"dtype":"f32"}'
    cmp <(tail -n +2 out.logits) "$DUMPS/bare.f32"
    sample pack "$DUMPS/rows.txt" --layout rows -o out.zst
    cmp <(zstd -dc out.zst) out.logits
    contains "$(zstd -l out.zst)" XXH64
    sample pack "$DUMPS/rows-planes.logits" --layout planes -o planes.logits
    cmp <(tail -n +2 planes.logits) <(tail -n +2 "$DUMPS/rows-planes.logits")
    same "$(sample pack -o - <"$DUMPS/rows.txt" | contents)" "$(contents out.logits)"
}

@test "planes are chosen where they pack smaller" {
    sample pack "$REAL" --to-dtype f32 -o chosen.zst
    sample pack "$REAL" --to-dtype f32 --layout rows -o rows.zst
    same "$(facts '.[0].layout' chosen.zst)" planes
    [ "$(wc -c <chosen.zst)" -lt "$(wc -c <rows.zst)" ]
    same "$(sample pack -o - <<<'1 2' | facts '.[0].layout')" rows
}

@test "rows larger than a frame are packed and skipped" {
    awk 'BEGIN { for (row = 1; row <= 3; row++) { for (i = 0; i < 300001; i++) printf "%d ", i == 99999 * row; print "" } }' >wide
    for layout in rows planes; do
        sample pack -q wide --layout $layout -o wide.zst
        same "$(tokens --temp 0 wide.zst)" "99999 199998 299997"
        same "$(tokens --temp 0 --rows 2 wide.zst)" 299997
    done
}

@test "--to-dtype rounds to nearest even, and refuses to overflow" {
    bits() { sample pack -q --to-dtype "$1" -o out.logits <<<"$2" && tail -n +2 out.logits | od -An -tx2 -w64; }
    same "$(bits f16 '1.00048828125 1.00146484375 65519 -65520 0x1p-25 0x3p-25 0x7ffp-25 -0 nan inf')" \
        " 3c00 3c02 7bff fc00 0000 0002 0400 8000 7e00 7c00"
    same "$(bits bf16 '1.00390625 1.01171875 1.00391 -inf nan')" " 3f80 3f82 3f81 ff80 7fc0"
    refuses "token 1's logit, 65520, is too large for f16" pack --to-dtype f16 -o no <<<'1 65520'
    refuses "every logit is too low for f16" pack --to-dtype f16 -o no <<<'-1e9 -1e9'
    refuses "this row is f32, but earlier rows are f16; choose one type with --to-dtype" pack -o no "$DUMPS"/rows-{f16,f32}.npy
    [ ! -e no ]
}

@test "cut-out rows keep their number and history, and give the whole run's tokens" {
    chain=(-s 9 --repeat-penalty 3 --presence-penalty 2 --dry-multiplier 1 --dry-sequence-breaker none)
    for file in rows.txt rows-planes.logits; do
        whole=$(contents "${chain[@]}" --prompt-ids 4,5 "$DUMPS/$file")
        sample pack "${chain[@]}" --prompt-ids 4,5 "$DUMPS/$file" --rows 6:11 -o cut.zst
        same "$(sample -q --replay --format jsonl --n-probs 400 cut.zst)" "$(sed -n 7,11p <<<"$whole")"
        sample pack --replay cut.zst --rows 9 -o cut.zst
        same "$(contents "${chain[@]}" cut.zst)" "$(sed -n 10p <<<"$whole")"
    done
    sample pack "$REAL" --rows 30 -o one.zst
    same "$(tokens --replay one.zst)" "$(tokens --replay --rows 30 "$REAL")"
    sample pack "$REAL" --rows 30 --keep-context -o one.zst
    same "$(contents --repeat-penalty 2 one.zst)" "$(contents --repeat-penalty 2 --rows 30 "$REAL")"
    same "$(facts '.[0] | [.stop, .args, .meta]' one.zst)" "$(facts '.[0] | [.stop, .args, .meta]' "$REAL")"
}

@test "pack says what it cannot keep" {
    cut() { sample pack "$DUMPS/rows.txt" -o cut.zst "$@" 2>&1; }
    same "$(cut --rows 3:4 --top-k 3)" ""
    same "$(facts '.[0].prompt' cut.zst)" "[]"
    contains "$(warnings cut.zst cut.zst)" "starts at 3 is numbered from 4 here"
    contains "$(cat cut.zst cut.zst | warnings)" "starts at 3 is numbered from 4 here"
    contains "$(sample pack -s 42 "$REAL" -o other.zst 2>&1)" "replace all the recorded ones"
    same "$(sample pack --replay "$REAL" -o other.zst 2>&1)" ""
    same "$(cut --rows :3 --mirostat 2)" ""
}

@test "a bad row can be cut out, past another" {
    printf '1 2\nnan 1\n3 4\n1 inf\n' >bad
    sample pack -s 1 bad --rows 3 -o row.zst
    refuses "row.zst: row 3" row.zst
}

@test "a pack that fails leaves the old file, and nothing else" {
    mkdir folder && sample pack -o old.zst <<<"2 1" && cp old.zst folder/out.zst
    refuses "ragged" pack -o folder/out.zst <<<$'1 2\n3 4 5'
    refuses "has rows 0 to 11" pack -o folder/out.zst --rows 12 "$DUMPS/rows-f32.npy"
    (ulimit -f 100 && refuses "out.zst: File too large" pack -o folder/out.zst "$REAL")
    mkfifo rows
    "$BUILD/sample" pack -o folder/out.zst rows &
    exec {rows}>rows
    echo 1 2 >&"$rows"
    until compgen -G 'folder/*.part-*'; do sleep 0.01; done
    kill $! && { wait $! || code=$?; }
    exec {rows}>&-
    same "$code $(ls folder)" "143 out.zst"
    cmp old.zst folder/out.zst
}

@test "a full disk, a closed pipe and a missing folder are errors" {
    refuses "/dev/full: No space left on device" pack -o /dev/full "$DUMPS/rows.txt"
    refuses "/dev/full: No space left on device" --record /dev/full "$DUMPS/rows.txt"
    refuses "nowhere/out: No such file" pack -o nowhere/out "$DUMPS/rows.txt"
    refuses "needs -o" pack "$DUMPS/rows.txt"
    TMPDIR=nowhere refuses "temporary file in nowhere" "$DUMPS/rows-steps.safetensors.zst"
    { sample pack -o - "$REAL" 2>message || echo $? >code; } | true
    same "$(cat code message)" $'2\nsample: -: Broken pipe'
    run bash -c 'sample info "$0" >/dev/full' "$DUMPS/rows.txt"
    same "$status" 2
}

@test "a pack keeps the mode and the links of the file that it replaces" {
    sample pack -o target <<<"2 1" && chmod 640 target && ln -s target link
    sample pack -o link "$DUMPS/rows.txt"
    same "$(readlink link) $(stat -c %a target) $(facts '.[-1].rows' target)" "target 640 12"
}

@test "info gives the header, the ranges and every bad row" {
    printf '0 0 0 0\n1 nan 1 1\n-3 -inf -inf -inf\n-inf -inf -inf -inf\n' >rows
    sample pack -q rows -o dump.logits --prompt-ids 1,2 --top-k 3 -s 5 --recorded <(echo 0 1 -1 -1)
    run --separate-stderr -2 sample info dump.logits
    same "$output" "\
format    native
row       4 f32 logits
prompt    1,2
flags     --top-k 3 --seed 5
bad row   1: token 1 is NaN
bad row   3: no candidate: every logit is -inf
rows      4 (0 to 3), 2 with a recorded token, 2 bad
logits    -3 to 0
finite    1 to 4 a row; the others are -inf
entropy   0.000 to 1.386 nats, mean 0.693"
    run --separate-stderr -2 sample info dump.logits --format jsonl
    same "$(jq -sc 'map(.type), map(select(.error).row), .[3]' <<<"$output")" \
        '["header","row","row","row","row","summary"]
[1,3]
{"type":"row","row":2,"top":0,"min":-3,"max":-3,"candidates":1,"entropy":0}'
}

@test "info sums up what came before a cut, and keeps a header's text harmless" {
    run --separate-stderr -2 sample info --format jsonl <(head -c -1 "$DUMPS/rows.logits")
    same "$(jq -sc '.[-1] | [.whole, .rows]' <<<"$output")" "[false,11]"
    printf 'LOGITS/1 {"vocab_size":2,"args":["\\u001b[2J"],"meta":"\377\302\233"}\n' >odd
    same "$(sample info odd | LC_ALL=C tr -d ' -~\n')" ""
    sample info odd --format jsonl | iconv -f UTF-8 -t UTF-8 >valid
    same "$(jq -sc '.[0].args' valid)" '["\u001b[2J"]'
}

@test "info takes a pasted command's flags, and names each row's top token" {
    same "$(facts '.[1].text' "$REAL" --rows 3 --as llama.cpp --top-k 3 --vocab "$ROOT/data/gpt2-vocab.json")" " the"
}
