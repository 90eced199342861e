#!/bin/bash
# seeds.sh SAMPLE FOLDER: a folder of seeds for each fuzz target.
set -eu
sample=$(realpath "$1")
dumps=$(realpath "$(dirname "$0")/../dumps")
mkdir -p "$2"/{native,zstd,text,arrays,llama,logprobs,ids,vocab,config}
cd "$2"

cp "$dumps"/{*.logits,bare.f32,foreign.*} native
cat "$dumps"/*.logits >native/joined
"$sample" -q -s 1 --top-k 3 "$dumps/rows.logits" --record native/recorded >/dev/null
cp "$dumps/../frozen/top/plain.logits" native/top
for name in packed server; do
    zstd -dc "$dumps/../frozen/top/$name.logits.zst" >"native/top-$name"
done
"$sample" pack "$dumps/rows.logits" --top 3 -o - | zstd -dc | cat "$dumps/rows.logits" - >native/top-joined

cp "$dumps"/../frozen/top/*.zst zstd
cp "$dumps"/rows*.zst zstd
"$sample" -q -s 1 "$dumps/rows.logits" --record zstd/recorded.zst >/dev/null
cat zstd/recorded.zst "$dumps/rows.logits.zst" zstd/recorded.zst >zstd/joined
zstd -q --no-check --no-content-size "$dumps/rows-planes.logits" -o zstd/unchecked

cp "$dumps"/{rows*.txt,rows.csv,rows-lists.json,elided.txt} text
printf ',0,1,2\r\n0,1.5,-inf,2e1\r\n1,"3",4,5 # so\r\n' >text/table

cp "$dumps"/{*.npy,*.safetensors} arrays
top='{"logprobs":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]},'
top+='"ids":{"dtype":"I16","shape":[2,2],"data_offsets":[8,16]}}'
printf '%b\0\0\0\0\0\0\0%s\0\277\0\300\0\300\200\377\7\0\2\0\5\0\377\377' \
    "\\x$(printf %x ${#top})" "$top" >arrays/top-values
cp "$dumps"/{llama-results.gguf,llama.kld,llamacpp-tiny.txt} llama
printf '0: 1\n1: -2.5\n0: 3\n1: 4\n' >llama/listings

cp "$dumps"/server{.json,-stream.txt,-v1.json,-post.json} logprobs
echo '{"choices":[{"logprobs":{"tokens":["a","b"],"token_logprobs":[null,-2],
"top_logprobs":[null,{"a":-1,"c":-2}]}},{"index":1,"logprobs":{"content":[{"token":"a","logprob":-1,
"top_logprobs":[{"token":"b","bytes":[98],"logprob":-1}]}]}}]}' >logprobs/no-ids

cp "$dumps"/{ids.npy,llamacpp-tiny-tokens.bin} ids
printf '1,5,10-20,151665-' >ids/ranges
printf 'token\r\n[3, 4] # so\r\n5\r\n' >ids/column
printf ',id\n0,3\n1,"1,207"\n' >ids/table

echo '{"a":0,"Ġb":1,"\u00e9":2}' >vocab/vocab.json
echo '{"added_tokens":[{"id":2,"content":"<s>"}],"decoder":{"type":"ByteLevel"},
"model":{"vocab":{"a":0,"Ġb":1}}}' >vocab/bpe.json
echo '{"decoder":{"type":"Metaspace","replacement":"▁","prepend_scheme":"always"},
"model":{"vocab":[["▁a",0],["b",-1]]}}' >vocab/unigram.json
echo '{"decoder":{"type":"Sequence","decoders":[{"type":"Replace","pattern":{"String":"▁"},
"content":" "},{"type":"ByteFallback"},{"type":"Fuse"},{"type":"Strip","content":" ","start":1,
"stop":0}]},"model":{"vocab":{"<0x41>":0,"▁a":1}}}' >vocab/fallback.json
printf '\6\0\0\0\0\0\0\0\2\0\0\0 a\0\0\0\0\6\0\0\0<0x41>' >vocab/tokenizer.bin
cp "$dumps/vocab-only.gguf" vocab

cp "$dumps/server.json" config
echo '{"do_sample":true,"top_k":5,"min_new_tokens":2,"eos_token_id":[1],"bad_words_ids":[[1,2]],
"sequence_bias":[[[3],-Infinity]],"suppress_tokens":[4],"num_beams":1}' >config/generation
echo '{"prompt":"a","seed":-7,"samplers":"dkt","dry_multiplier":1,"dry_sequence_breakers":["none"],
"extra_body":{"logit_bias":{"1":false},"response_format":{"type":"text"}}}' >config/request
printf 'llama serve --top-k 2\ncurl h/v1/completions -d %s\n' \''{"prompt":"a","n":2}'\' >config/curl
printf '[*]\ntemp = 1 ; a\n[m]\ntop-k=2\n' >config/presets
echo "SamplingParams(top_k=2, stop=['a'], seed=None)" >config/vllm
printf 'FROM a\nSYSTEM """b\n"""\nPARAMETER top_k "3"\n# c\nseed 1\n' >config/modelfile
printf 'sampler seed: 1\nsampler params:\n\trepeat_last_n = 4, temp = 0.5, mirostat_ent = 5
sampler chain: logits -> ?logit-bias -> top-k -> dist\n' >config/log
printf '$ llama-cli -p "a" --samplers top_k;temp \\\n -l 1+1 --top_k=3 2>&1 | cat\n' >config/command
