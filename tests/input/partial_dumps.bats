#!/usr/bin/env bats
# Dumps of partial rows: pack --top, --record --top, their texts and notes.
load ../common
load dumps
load ../sample/mock_runner

REAL=$ROOT/data/gpt2.logits.zst
WORDS=$ROOT/data/gpt2-vocab.json
SMALL=$ROOT/tests/frozen/1.0.0

# stored FILE SKIP TYPE BYTES: od's view of the bytes after the header line and SKIP more.
stored() {
    tail -n +2 "$1" | od -An -v -j "$2" -t "$3" -N "$4" | xargs
}

# listed ARGUMENT...: how many tokens each row lists.
listed() {
    facts '[.[1:-1][].candidates]' "$@"
}

# everything ARGUMENT...: what is said of the rows, but for how they are stored.
everything() {
    facts '.[] | del(.format, .compressed, .layout)' "$@"
    sample -q -s 1 --top-p 0.9 --format jsonl --n-probs 9 "$@"
    sample -q -s 1 --temp 0 --format text "$@"
    { sample check -q --top-k 3 --format jsonl "$@" || echo "\"status $?\""; } | jq -c "del(.at_fault?)"
}

# raw_row COUNT FLAGS BYTES: a row with no token and no bounds. BYTES is a format for printf.
raw_row() {
    # shellcheck disable=SC2059
    printf "\\x$1\0\0\0\\x$2\0\0\0\xff\xff\xff\xff\0\0\xc0\x7f\0\0\0\0\0\0\xf0\xff\0\0\0\0\0\0\xf0\x7f\0\0\0\0\0\0\xe0\x3f$3"
}

@test "a row keeps its leading tokens bit for bit, ties by id, and its recorded token's logit" {
    echo '-1 -0 2 0 -0 -3 -inf' >row
    sample pack row --top 3 --layout rows --recorded <(echo 5) -o top.logits
    same "$(stored top.logits 0 d4 12) $(stored top.logits 12 f4 4)" '3 0 5 -3'
    same "$(stored top.logits 40 x4 99)" '40000000 80000000 00000000 00000002 00000001 00000003'
    sample pack row --top 3 --to-dtype bf16 -o planes.logits
    same "$(stored planes.logits 40 x1 99)" '00 00 00 40 80 00 02 01 03 00 00 00 00 00 00'
    sample pack top.logits --recorded <(echo 4) -o other.logits
    same "$(stored other.logits 8 d4 4) $(stored other.logits 12 f4 4)" '4 nan'
}

@test "the bounds on the rest are true and close, however large or far down it is" {
    # bounds ROW TRUTH WIDTH
    bounds() {
        sample pack --top 3 -o three.logits <<<"$1"
        sample pack --top 1 -o once.logits <<<"$1"
        sample pack --top 1 -o twice.logits three.logits
        for file in once twice; do
            same "$(stored $file.logits 16 f8 16 |
                awk "{ print (\$1 <= $2 && $2 < \$2 && \$2 - \$1 < $3) }")" 1
        done
    }
    bounds '3 1 0 -1 -2' 'log(exp(1) + 1 + exp(-1) + exp(-2))' 1e-9
    bounds '3 -5000 -5000 -5000 -5001' '-5000 + log(3 + exp(-1))' 1e-9
    bounds '0x1p101 0x1p100 0x1p100 0x1p100 0x1p100' '2^100' '2^51'
    bounds '0 -0x1p127 -0x1p127 -0x1p127 -0x1p127' '-(2^127)' '2^78'
    sample pack --top 2 -o none.logits <<<'-inf 1 -inf'
    same "$(stored none.logits 0 d4 4) $(stored none.logits 16 f8 16)" '1 -inf -inf'
}

@test "real rows take under 2 kB at --top 256, and replay with the same figures" {
    sample pack "$REAL" --to-dtype f32 --top 256 -o top.logits
    (($(wc -c <top.logits) < 47 * 2000))
    sample pack "$REAL" --top 256 -o top.zst
    figures() { sample -q -s 1 --top-k 40 --top-p 0.95 --format jsonl "$1" | jq -c '[.token, .p, .kept, .certain != false]'; }
    same "$(figures top.logits)" "$(figures "$REAL")"
    same "$(figures top.zst)" "$(figures "$REAL")"
}

@test "--to-dtype rounds before --top, and never rounds a partial row" {
    sample pack "$SMALL/f32.logits.zst" --to-dtype bf16 -o rounded.logits
    sample pack rounded.logits --top 30 -o two-steps.logits
    sample pack "$SMALL/f32.logits.zst" --to-dtype bf16 --top 30 -o one-step.logits
    cmp one-step.logits two-steps.logits
    sample pack one-step.logits --to-dtype f32 -o wide.logits
    same "$(facts '.[0].dtype' wide.logits) $(contents wide.logits)" "f32 $(contents one-step.logits)"
    sample pack --top 1 --to-dtype f16 -o half.logits <<<'1 2'
    sample pack -q --to-dtype bf16 -o mixed.logits half.logits <(echo 1 1048576)
    same "$(facts '[.[1:-1][].max]' mixed.logits)" '[2,1048576]'
    contains "$(sample pack "$DUMPS/server.json" --to-dtype f16 -o server.zst 2>&1)" 'not rounded'
    same "$(contents server.zst)" "$(contents "$DUMPS/server.json")"
}

@test "a server's rows keep all that is known of them" {
    echo '{"choices":[{"logprobs":{"tokens":["a","b","c","d"],"token_logprobs":[-3,-1,-0.1,-1],
        "top_logprobs":[{"b":-1,"c":-2},{},{"c":-0.1,"a":-0.2},{"d":-1,"b":-1}]}}]}' >no-ids
    for file in no-ids "$DUMPS"/server{,-post}.json; do
        sample pack -q "$file" -o plain.logits --layout rows
        sample pack -q plain.logits --top 9 -o again.zst
        same "$(everything plain.logits)" "$(everything "$file")"
        same "$(everything again.zst)" "$(everything "$file")"
        sample -q -s 1 --presence-penalty 1 --record recorded.zst "$file" >/dev/null
        same "$(contents recorded.zst)" "$(contents "$file")"
    done
    sample pack no-ids -o invented.zst
    contains "$(warnings invented.zst)" 'row 2 lists more than all the mass'
    refuses 'the server gave no ids' --vocab "$WORDS" invented.zst
    same "$(facts '.[0].vocab_size' --vocab-size 9 invented.zst)" 9
    sed 's/"a"/"z"/g' no-ids | sample pack -o other.zst
    refuses 'cannot be joined' diff --vs=--top-k=1 invented.zst other.zst
    same "$(tokens --temp 0 --format text invented.zst invented.zst)" 'bbcb bbcb'
}

@test "a bad row is kept whole, and gives the same error" {
    printf '%s\n' '1 2 3' '1 nan 3' '1 2 inf' '-inf -inf -inf' '3 2 1' >rows
    errors() { exits 2 sample -q --temp 0 --keep-going <"$1" 2>&1 | grep -v warning | sort; }
    for top in 1 auto; do
        sample pack --temp 0 --top $top rows -o top.zst
        same "$(errors top.zst)" "$(errors rows)"
    done
    refuses 'row 1: token 1 is NaN' --top 1 --record run.logits rows
    refuses 'row 1: token 1 is NaN' --replay run.logits
}

@test "--top auto replays every chain with certainty, also from a cut" {
    local chain flags rows=$SMALL/f32.logits.zst
    for chain in '--temp 1.5' '--top-k 30' '--top-p 0.9 --repeat-penalty 2' '--top-n-sigma 1' \
        '--typical 0.9' '--mirostat 2' '--adaptive-target 0.3 --min-p 0.01' '--as llama.cpp' \
        '--as llama.cpp --xtc-probability 0.5 --mirostat 1' '--as transformers' '--as ollama'; do
        echo "$chain"
        read -ra flags <<<"-s 7 $chain --rows 5:"
        sample pack "${flags[@]}" --top auto "$rows" -o packed.zst
        whole=$(tokens "${flags[@]}" --top auto --record recorded.zst "$rows")
        for file in packed.zst recorded.zst; do
            same "$(tokens --replay $file)" "$whole"
            same "$(warnings --replay $file | grep -i certain)" ''
        done
    done
    sample pack -s 1 --temp 0 --top auto "$rows" -o greedy.zst
    same "$(listed greedy.zst | jq -c unique)" '[20]'
    contains "$(warnings -s 1 --top-k 30 greedy.zst)" certain
    sample pack -s 1 --top-k 30 --top auto "$rows" -o thirty.zst
    same "$(listed thirty.zst | jq -c unique)" '[30]'
}

@test "--top auto takes the dump's own chain, and a wrong --top is refused" {
    sample pack --top auto "$REAL" -o top.zst
    same "$(sample -q --replay --format jsonl top.zst | jq -sc 'map(.certain) | unique')" '[true]'
    (($(wc -c <top.zst) < 47 * 200))
    refuses "give the chain's flags" pack --top auto -o out <<<'1 2'
    for value in 0 -1 0.9 all 16777217; do refuses 'not auto or a whole number' pack --top $value -o out <<<1; done
    refuses 'did you mean --top-k' --top 5 <<<'1 2'
    refuses '--note is for --record' --note x <<<'1 2'
    [ ! -e out ]
}

@test "texts travel with the rows, each once, so that text, explain and DRY need no --vocab" {
    local chain=(-s 2 --top-k 3 --dry-multiplier 9 --dry-allowed-length 1 --prompt-ids '150,11,3')
    sample pack -o more.npy "$SMALL"/f32.logits.zst{,}
    local rows=("$SMALL/f32.logits.zst" more.npy) vocab=(--vocab "$SMALL/vocab.json")
    text=$(sample -q "${chain[@]}" "${vocab[@]}" --dry-sequence-breaker w1 --top auto --record run.logits "${rows[@]}")
    same "$(sample -q --replay --format text run.logits)" "$text"
    [ "$(tokens --replay --dry-sequence-breaker none run.logits)" != "$(tokens --replay run.logits)" ]
    same "$(grep -aoE ' (w150|the)' run.logits | sort | xargs)" 'the w150'
    sample pack --rows 70: run.logits -o cut.zst
    same "$(sample explain -q --replay --rows 80 cut.zst)" "$(sample explain -q --replay "${vocab[@]}" --rows 80 run.logits)"
    same "$(sample -q --temp 0 --rows 90: --format text run.logits)" "$(sample -q --temp 0 --rows 90: "${vocab[@]}" "${rows[@]}")"
}

@test "a text keeps the spelling of its first token" {
    echo '{"decoder":{"type":"Metaspace","replacement":"▁","prepend_scheme":"always"},
        "model":{"vocab":[["▁a",0],["b",-1],["c",-1]]}}' >vocab.json
    repeat 2 '2 1 0' | sample pack --top 1 --vocab vocab.json -o top.logits
    same "$(sample -q --temp 0 --format text top.logits)" 'a a'
    same "$(grep -ac 'b' <(tail -n +2 top.logits | tr -dc bc))" 0
}

@test "a note is kept, replaced or removed, and shown as text" {
    sample pack --note $'two\nlines \e[31m"é' -o noted.logits <<<'1 2'
    same "$(facts '.[0] | .note, .layout' noted.logits)" $'two\nlines \e[31m"é\nrows'
    same "$(sample info noted.logits | grep -c $'^note .*two.*lines [^\e]*é$')" 1
    sample -q --record kept.zst noted.logits
    same "$(facts '.[0].note' kept.zst)" "$(facts '.[0].note' noted.logits)"
    sample -q --record new.zst --note new noted.logits
    sample pack --note '' noted.logits -o none.zst
    same "$(facts '.[0].note' new.zst) $(facts '.[0].note' none.zst)" 'new null'
}

@test "full and partial dumps join, through pipes and zstd, and any row can be skipped to" {
    local name
    sample pack "$DUMPS/rows.txt" -o full.logits
    sample pack "$DUMPS/rows.txt" --top 5 --to-dtype f16 -o top.logits
    sample pack "$DUMPS/rows.txt" -o full.zst
    sample pack "$DUMPS/rows.txt" --top 5 --to-dtype f16 --layout rows -o - >top.zst
    cat {full,top,full}.logits >joined
    cat {full,top,full}.zst >joined.zst
    sample pack joined -o packed.zst
    whole=$(contents {full,top,full}.logits)
    for name in joined joined.zst packed.zst; do
        same "$(contents <(cat $name))" "$whole"
        for row in 12 17 30; do same "$(contents --rows $row: $name)" "$(tail -n +$((row + 1)) <<<"$whole")"; done
    done
    same "$(listed packed.zst | jq -c '.[12:24] | unique')" '[5]'
}

@test "a dump that is cut off anywhere is an error, after the tokens of its whole rows" {
    repeat 2 '2 1 0' | sample pack --top 1 --vocab "$SMALL/vocab.json" --prompt-ids 2 -o top.logits
    for lost in 1 7 8 40 47; do stops 'row 1: cut off' 1 <(head -c -$lost top.logits); done
    for lost in 48 90 94 95 105 113 115 130; do stops 'cut off' 0 <(head -c -$lost top.logits); done
    stops 'row 0: cut off' 0 --rows 1 <(head -c -50 top.logits)
}

@test "a damaged row is refused" {
    local one='\0\0\x80\x3f' two='\0\0\0\x40'
    damaged() { refuses "$1" <(header '"layout":"top"' && raw_row "${@:2}"); }
    damaged 'token 3 is listed twice' 2 0 "$two$one\3\0\0\0\3\0\0\0"
    damaged 'the id 8 does not fit' 1 0 "$one\10\0\0\0"
    damaged 'token 3 is NaN' 1 0 '\0\0\xc0\x7f\3\0\0\0'
    damaged 'it claims 9 logits' 9 0
    damaged 'it claims 7 logits' 7 8
    damaged 'its flags, 128, are not known' 1 80
    damaged 'the header lacks "texts"' 1 10
    refuses 'texts before it is damaged' <(header '"layout":"top","texts":true' && raw_row 9 10)
    sample pack --top 1 -o top.logits <<<'1 2'
    overwrite top.logits $(($(head -n 1 top.logits | wc -c) + 23)) '\x7f'
    refuses 'not a lower and an upper bound' top.logits
}

@test "a runner may send partial rows, in any order" {
    raw_row 2 0 '\0\0\x80\x3f\0\0\0\x40\3\0\0\0\6\0\0\0' >row
    runner=$(mock "header '\"layout\":\"top\"'; cat row; while read -r; do cat row; done")
    same "$(tokens --temp 0 -n 3 --exec "$runner" --top 1 --record run.logits)" '6 6 6'
    same "$(tokens --replay run.logits) $(listed run.logits)" '6 6 6 [1,1,1]'
}

@test "a recording that is killed has every printed token, and its text" {
    for file in run.logits run.zst; do
        # shellcheck disable=SC2016 # the runner's parent is the program
        runner=$(mock 'header; for id in 3 1 2; do row $id; read -r; done; kill -KILL "$(cat pid)"')
        # shellcheck disable=SC2016
        run -137 bash -c 'echo $$ >pid; exec sample "$@"' - -q --temp 0 --exec "$runner" \
            --vocab "$SMALL/vocab.json" --top 1 --record $file
        same "$(sample -q --replay --format text $file)" ' the w1 w2'
    done
}

@test "a dump whose partial rows were padded with -inf is read as partial" {
    local dump=$ROOT/tests/frozen/1.0.0/padded-partial.logits
    # The rows list 0.5, 0.1 and 0.05. The last of those is inside the first 0.8 of all the mass.
    same "$(sample -q -s 1 --top-p 0.8 --format jsonl "$dump" | jq -c '[.kept, .certain]' | xargs)" '[null,false] [null,false]'
    sample pack -q "$dump" -o packed
    same "$(sample -q -s 1 --top-p 0.55 --format jsonl packed | jq -c '[.kept, .certain]' | xargs)" '[2,true] [2,true]'
    exits 1 sample check -q --top-p 0.4 "$dump"
}

@test "frozen: stored partial rows give their tokens, texts and notes" {
    local file notes=()
    for file in "$ROOT"/tests/frozen/top/*.logits*; do
        same "$(sample -q --replay "$file" && sample -q --replay --format text "$file")" "$(cat "${file%.logits*}.tokens")"
        notes+=("$(facts '.[0].note' "$file");")
    done
    same "${notes[*]}" 'ties, and some whole rows; six tokens a row; a server that gives no ids;'
}
