#!/usr/bin/env bats
# Vocabulary files, and the text that they give.

load ../common

# rows_for ID...: rows of 16 logits whose greatest are those.
rows_for() {
    printf '%s\n' "$@" | awk '{ for (i = 0; i < 16; i++) printf "%d ", i == $1 ? 9 : -9; print "" }'
}

# text VOCAB ID...
text() {
    rows_for "${@:2}" | sample -q --temp 0 --vocab "$1"
}

# bad_vocab PART CONTENT
bad_vocab() {
    printf %b "$2" >bad
    rows_for 0 >rows
    refuses "$1" --vocab bad rows && refuses "bad: " --vocab bad rows
}

# tokenizer DECODER VOCAB [ADDED]
tokenizer() {
    printf '{"added_tokens":[%s],"decoder":%s,"model":{"vocab":%s}}' "${3-}" "$1" "$2" >tokenizer.json
}

# little BYTES NUMBER
little() {
    local i
    for ((i = 0; i < $1; i++)); do printf %b "\\x$(printf %02x $(($2 >> 8 * i & 255)))"; done
}

# counted BYTES TEXT: the text after its length.
counted() {
    little "$1" "$(printf %s "$2" | wc -c)"
    printf %s "$2"
}

# [PRE=NAME] gguf MODEL TYPE:TEXT...
gguf() {
    local token
    printf GGUF && little 4 3 && little 8 0 && little 8 4
    counted 8 tokenizer.ggml.pre && little 4 8 && counted 8 "${PRE:-default}"
    counted 8 tokenizer.ggml.token_type && little 4 9 && little 4 5 && little 8 $(($# - 1))
    for token in "${@:2}"; do little 4 "${token%%:*}"; done
    counted 8 tokenizer.ggml.tokens && little 4 9 && little 4 8 && little 8 $(($# - 1))
    for token in "${@:2}"; do counted 8 "${token#*:}"; done
    counted 8 tokenizer.ggml.model && little 4 8 && counted 8 "$1"
}

tokenizer_bin() {
    local token
    little 4 8
    for token; do little 4 0 && counted 4 "$token"; done
}

# Ids 3 to 5 are the three bytes of 日; then come NUL, ESC, DEL, the C1 control CSI, tab and CR.
byte_level() {
    cat >vocab.json <<'JSON'
{"Hi":0, "Ġmodel":1, "Ċ":2, "æ":3, "Ĺ":4, "¥":5, "Ā":6, "ě":7, "ġ":8, "ÂĽ":9, "ĉ":10, "č":11,
 "\"\\":12, "model":14}
JSON
}

SENTENCEPIECE='{"<s>":0, "▁Hi":1, "▁▁a▁b":2, "<0xC3>":3, "<0xA9>":4, "<0x0A>":5}'
UNMARK='{"type":"Replace","pattern":{"String":"▁"},"content":" "},{"type":"ByteFallback"},{"type":"Fuse"}'

@test "the demo prints GPT-2's story" {
    story=$(sample -q --replay --vocab "$ROOT/data/gpt2-vocab.json" "$ROOT/data/gpt2.logits.zst")
    contains "$story" "In the early 1930s, a couple of young men came across a lighthouse in the"
    contains "$story" "it could be seen from anywhere."
}

@test "vocab.json: byte-level, SentencePiece or plain, told by its words" {
    byte_level
    same "$(text vocab.json 1 2 0 14 12)" $' model\nHimodel"\\'
    echo "$SENTENCEPIECE" >vocab.json
    same "$(text vocab.json 1 1 3 4)" "Hi Hié"
    echo '{"café":1, " noir":0}' >vocab.json
    same "$(text vocab.json 1 0)" "café noir"
}

@test "a character split over tokens is joined, and a broken one is replaced" {
    byte_level
    same "$(text vocab.json 3 4 5)" "日"
    same "$(text vocab.json 3 4 0 5 5 3 3 4 5)" "�Hi���日"
    same "$(text vocab.json 0 3 4)" "Hi�"
}

@test "tokenizer.json: byte-level BPE with added tokens" {
    tokenizer '{"type":"ByteLevel"}' '{"a":1,"ĠÃ©":0}' '{"id":2,"content":"<|end of▁text|>"}'
    same "$(text tokenizer.json 0 1 2)" " éa<|end of▁text|>"
}

@test "tokenizer.json: SentencePiece BPE drops one leading space if its decoder says so" {
    strip='{"type":"Strip","content":" ","start":1,"stop":0}'
    tokenizer "{\"type\":\"Sequence\",\"decoders\":[$UNMARK,$strip]}" "$SENTENCEPIECE"
    same "$(text tokenizer.json 2 3 4 5 1)" $' a bé\n Hi'
    same "$(text tokenizer.json 0 1)" "<s> Hi"
    tokenizer "{\"type\":\"Sequence\",\"decoders\":[$UNMARK]}" "$SENTENCEPIECE"
    same "$(text tokenizer.json 1 1)" " Hi Hi"
}

@test "tokenizer.json: Unigram, and a first token that follows a prompt" {
    tokenizer '{"type":"Metaspace","replacement":"▁"}' '[["</s>",0],["▁Hi",-1.5],["<0x41>",-2]]'
    same "$(text tokenizer.json 1 1 2 0)" "Hi Hi<0x41></s>"
    same "$(rows_for 1 | sample -q --temp 0 --vocab tokenizer.json --prompt-ids 2)" " Hi"
}

@test "a NUL in a token survives, and an escaped backslash is not taken for one" {
    printf '%s' '{"a\u0000b":0, "\\u0000":1, "\\\u0000":2}' >vocab.json
    same "$(text vocab.json 0 1 2 | tr '\0' @)" 'a@b\u0000\@'
}

@test "GGUF: each kind of token is spelled as llama.cpp spells it" {
    gguf llama '2:<unk>' '3:<s>' 1:▁Hi '6:<0x21>' '4:<a▁b>' '5:<spare>' '1:<0x21>' >model.gguf
    same "$(text model.gguf 2 2 3 0 1 4 5 6)" "Hi Hi!<unk><s><a▁b><0x21>"
    gguf gpt2 1:ĠÃ© 3:Ġ 4:é >model.gguf
    same "$(text model.gguf 0 1 2)" " éĠé"
    for pre in domyn-small gemma4 granite-embed-multi-311m mmbert sarvam-moe; do
        PRE=$pre gguf gpt2 1:a 1:▁é >model.gguf
        same "$(text model.gguf 0 1)" "a é"
    done
    PRE=soprano gguf gpt2 1:Ġ▁é >model.gguf
    same "$(text model.gguf 0)" "Ġ▁é"
    gguf rwkv 1:a >model.gguf
    refuses '"rwkv"' --vocab model.gguf /dev/null
}

@test "GGUF: a model's weights are not read, whatever their size" {
    gguf llama 1:▁Hi >model.gguf
    truncate -s 3G model.gguf
    same "$(text model.gguf 0 0)" "Hi Hi"
}

@test "tokenizer.bin drops the space after BOS, as llama2.c does" {
    tokenizer_bin '<unk>' '<s>' '</s>' '<0x20>' ' Hi' >tokenizer.bin
    same "$(text tokenizer.bin 4 4 1 4 1 3 0)" "Hi Hi<s>Hi<s> <unk>"
}

@test "a vocabulary may come through a pipe, in zstd, or with a byte-order mark and CRLF" {
    byte_level
    gguf gpt2 1:Hi 1:Ġmodel >model.gguf
    tokenizer_bin Hi ' model' >tokenizer.bin
    { printf '\xef\xbb\xbf\r\n' && sed 's/$/\r/' vocab.json; } >windows.json
    for file in vocab.json windows.json model.gguf tokenizer.bin; do
        same "$(text <(cat "$file") 0 1)" "Hi model"
        same "$(text <(zstd -c "$file") 0 1)" "Hi model"
    done
}

@test "a file that is cut off anywhere is refused" {
    gguf llama 1:a >model.gguf
    echo -n '{"a":0}' >vocab.json
    tokenizer_bin abc >tokenizer.bin
    rows_for 0 >rows
    for file in model.gguf vocab.json tokenizer.bin; do
        for ((length = $(wc -c <"$file") - 1; length >= 0; length -= 1 + length / 20)); do
            head -c "$length" "$file" >short
            refuses "short: " --vocab short rows
        done
    done
}

@test "a broken vocabulary is refused with its cause" {
    bad_vocab "empty" ''
    bad_vocab "no tokens" '{}'
    bad_vocab "line 2" '{"a":0,\n"b":}'
    bad_vocab "line 2" '{"a":0}\n{"b":1}'
    bad_vocab "UTF-8" '\xff\xfe{\0}\0'
    bad_vocab "UTF-8" '{"caf\xe9":0}'
    bad_vocab "two tokens have the id 0" '{"a":0,"b":0}'
    bad_vocab '"a" is -1' '{"a":-1}'
    bad_vocab '"a" is 0.5' '{"a":0.5}'
    bad_vocab '"a" is 16777216' '{"a":16777216}'
    bad_vocab '"a" is not a number' '{"a":"0"}'
    bad_vocab 'starts with "// ids' '// ids\n{"a":0}'
    bad_vocab 'no "type"' '{"decoder":{},"model":{"vocab":{"a":0}}}'
    bad_vocab "token 1 is not a pair" '{"model":{"vocab":[["a",0],7]}}'
    bad_vocab '"WordPiece" decoder' '{"decoder":{"type":"WordPiece"},"model":{"vocab":{"a":0}}}'
    bad_vocab "token 1 claims 4294967295" '\x08\0\0\0\0\0\0\0\x01\0\0\0a\0\0\0\0\xff\xff\xff\xff'
}

@test "the files that lie beside a vocabulary are refused with the cure" {
    bad_vocab "tokenizer.json" '{"model_max_length":1024,"tokenizer_class":"GPT2Tokenizer"}'
    bad_vocab "tokenizer.json" '#version: 0.2\nh e\n'
    bad_vocab "SentencePiece" '\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02'
    bad_vocab "no tokenizer" 'GGUF\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
    bad_vocab "git lfs pull" 'version https://git-lfs.github.com/spec/v1\n'
    refuses "No such file" --vocab absent.json rows
    refuses "tokenizer.json" --vocab . rows
}

@test "a vocabulary past 256 MiB is refused at once" {
    rows_for 0 >rows
    echo '{"a":0}' >huge.json
    truncate -s 257M huge.json
    [ -n "${SANITIZED-}" ] || ulimit -v 200000
    refuses "256 MiB" --vocab huge.json rows
}

@test "a padding id prints nothing, warns once and names --ban" {
    byte_level
    for padding in 13 15; do
        rows_for 0 "$padding" "$padding" 1 | sample --temp 0 --vocab vocab.json >out 2>err
        same "$(cat out)" "Hi model"
        same "$(grep -c -e --ban err)" 1
    done
}

@test "control characters reach a pipe as they are, and a terminal as escapes" {
    byte_level
    rows_for 6 7 8 9 11 10 2 0 >rows
    same "$(sample -q --temp 0 --vocab vocab.json rows | head -c 10 | od -An -tx1)" \
        " 00 1b 7f c2 9b 0d 09 0a 48 69"
    shown=$(script -qec 'sample -q --temp 0 --vocab vocab.json rows' /dev/null </dev/null)
    contains "$shown" '\x00\x1b\x7f\xc2\x9b\r'$'\t\r\nHi'
}

@test "a vocabulary's control characters are escaped in messages" {
    bad_vocab '\x1b[2J' '{"\\u001b[2J":-1}'
}

@test "JSON is valid UTF-8 and holds no control character, whatever the tokens" {
    byte_level
    rows_for $(seq 0 15) | sample -q --temp 0 --vocab vocab.json --format jsonl --n-probs 2 >out
    iconv -f UTF-8 -t UTF-8 out >/dev/null
    run -1 env LC_ALL=C grep -aP '[\x00-\x1f\x7f]|\xc2[\x80-\x9f]' out
    same "$(jq -sac 'map(.text)[1:13]' out)" \
        '[" model","\n","\ufffd","\ufffd","\ufffd","\u0000","\u001b","\u007f","\u009b","\t","\r","\"\\"]'
}

@test "a token cannot break a TSV line or cell" {
    byte_level
    rows_for 2 10 11 3 | sample -q --temp 0 --vocab vocab.json --format tsv >out
    same "$(awk -F '\t' '{ print $NF }' out | tr '\n' ' ')" 'text \n \t \r \xe6 '
}

@test "the flags that a run announces survive a shell, whatever they hold" {
    byte_level
    rows_for 0 >rows
    # shellcheck disable=SC2016 # it must stay unexpanded
    for word in "it's" '$(x) \ *' $'\e[2J\'\\b' $'\xff\x01f'; do
        sample --vocab vocab.json --dry-multiplier 1 --dry-sequence-breaker "$word" rows 2>err
        run -1 env LC_ALL=C grep -aP '[\x00-\x1f\x7f-\xff]' err
        eval "set -- $(head -n 1 err)"
        contains "$(printf '<%s>' "$@")" "<$word>"
    done
}

@test "a model's folder gives its best vocabulary" {
    mkdir model
    rows_for 0 >rows
    refuses 'model: this folder holds no vocabulary' --vocab model rows
    echo '{"map":0}' >model/vocab.json
    same "$(text model 0)" map
    tokenizer_bin bin >model/tokenizer.bin
    same "$(text model/ 0)" bin
    gguf gpt2 1:first >model/a-00001-of-00002.gguf
    touch model/{a-00002-of-00002,mmproj-a,._a}.gguf
    same "$(text model 0)" first
    gguf gpt2 1:other >model/b.GGUF
    refuses 'holds 2 GGUFs' --vocab model rows
    (cd model && tokenizer '{"type":"ByteLevel"}' '{"json":0}')
    same "$(text model 0)" json
    refuses 'different kind of file' --vocab model --record model/tokenizer.json rows
}

@test "each kind of vocabulary tells its special tokens" {
    shown() { rows_for "${@:2}" | sample -q --temp 0 --hide-special --vocab "$1"; }
    tokenizer '{"type":"ByteLevel"}' '{"a":0,"<|b|>":1}' \
        '{"id":2,"content":"<c>","special":true},{"id":3,"content":"<d>","special":false}'
    same "$(shown tokenizer.json 0 1 2 3)" 'a<|b|><d>'
    gguf gpt2 1:a '2:<u>' '3:<c>' '4:<d>' >model.gguf
    same "$(shown model.gguf 0 1 2 3)" 'a<d>'
    tokenizer_bin '<unk>' '<s>' '</s>' a >tokenizer.bin
    same "$(shown tokenizer.bin 0 1 3 2)" a
    echo "$SENTENCEPIECE" >vocab.json
    same "$(shown vocab.json 0 1 0 1)" 'Hi Hi'
}
