#!/usr/bin/env bats
# diff --logprobs, and the simple causes that diff and check --suspects name.
load ../common
load ../input/arrays

DEMO=$ROOT/data/gpt2.logits.zst
LIST='-2 -0.25 -3.5 -1.25 -0.5 -4 -0.75 -2.5'

# summary FILTER ARGUMENT...: of diff's last line, with numbers to four places.
summary() {
    sample diff -q --format jsonl "${@:2}" | tail -n 1 |
        jq -cr "$1 | walk(if type == \"number\" then . * 1e4 | round / 1e4 else . end)"
}

# pairs A B ARGUMENT...: how many tokens were compared, how many differ, and the padding.
pairs() {
    summary '[.tokens, .differing, .padding]' --logprobs "$@"
}

# mapped EXPRESSION: standard input, with each number x replaced.
mapped() {
    awk "{ for (i = 1; i <= NF; i++) { x = \$i; printf \"%.7f%s\", $1, i < NF ? \" \" : \"\\n\" } }"
}

# rows COUNT: seeded rows of 30 logits, each with one far above the others.
rows() {
    awk -v count="$1" 'BEGIN { s = 1; for (r = 0; r < count; r++) for (i = 0; i < 30; i++) {
        s = s * 16807 % 2147483647; printf "%.3f%s", s % 5000 / 1000 + 6 * (i == r * 7 % 30), i < 29 ? " " : "\n" } }'
}

# chat TOKEN:VALUE...: an answer with no top lists, as ollama gives it.
chat() {
    jq -nc '{done: true, logprobs: ($ARGS.positional | map(split(":") | {token: .[0], logprob: (.[1] | tonumber)}))}' --args "$@"
}

@test "the measures have their textbook values" {
    echo '-1 -2 -3 -0.5' >a
    echo '-1.5 -1 -3 -0.25' >b
    echo 7 8 9 10 >ids
    same "$(summary '[.difference, .absolute, .k1, .k2, .k3, .ratio | .mean]' --logprobs a b)" \
        '[0.1875,0.4375,-0.1875,0.1641,0.2147,1.4022]'
    same "$(summary '[.difference.error, .effective_share, .ratio_percentiles["0", "50", "100"], .perplexity[]]' --logprobs a b)" \
        '[0.3125,0.7558,0.6065,1.142,2.7183,5.0784,4.2102]'
    same "$(summary '[.worst[] | [.place, .token]]' --logprobs a b --ids ids)" '[[1,8],[0,7],[3,10]]'
    run -1 sample diff --logprobs a b --ids ids --vocab "$ROOT/data/gpt2-vocab.json"
    contains "$output" 'differ in 3 of 4 tokens: by 0.4375 on average, and by 1 at token 1.'
    contains "$output" '+1.0000  8 ")"'
    run -0 sample diff --logprobs a a
    run -0 sample diff --logprobs a b --tolerance 1,mean=0.44,kl=0.22
    for tolerance in 0.9 mean=0.43 kl=0.21 mean-kl=0.21; do
        run -1 sample diff --logprobs a b --tolerance $tolerance
    done
}

@test "arrays and text of every layout give the same list" {
    printf '%s\n' '-1 -2 -3' '-4 -5 -6' >a
    npy F32 2,3 -1 -2 -3 -4 -5 -6 >plain.npy
    npy F32 2,3,1 -1 -2 -3 -4 -5 -6 >gathered.npy
    FORTRAN=True npy F32 2,3 -1 -4 -2 -5 -3 -6 >fortran.npy
    { npy F32 3 -1 -2 -3 && npy F32 1,3 -4 -5 -6; } | zstd -q >two.npy.zst
    safetensors 'mask I64 2,3 1 1 0 1 0 0' 'old F32 2,3 -1 -2 -3 -4 -5 -6' >batch.safetensors
    echo '[[-1, -2, -3], [-4, -5, -6]]' >nested.json
    for b in plain.npy gathered.npy fortran.npy two.npy.zst batch.safetensors:old nested.json; do
        same "$(pairs a $b)" '[6,0,0]'
    done
    same "$(pairs a - --mask batch.safetensors:mask <plain.npy)" '[3,0,3]'
    refuses "choose with FILE:NAME among 'mask' [2, 3], 'old' [2, 3]" diff --logprobs a batch.safetensors
    echo '[null, -1.5, -2.5]' >row
    printf 'step,logprob\r\n0,nan\r\n1,-1.5\r\n2,-2.5\r\n' >column.csv
    same "$(pairs row column.csv)" '[2,0,1]'
}

@test "padding is left out, on either end and of any usual value" {
    printf '%s\n' '-2 -3 -4 -5' '-6 -7' >ragged
    printf '%s\n' '-2 -3 -4 -5' '-6 -7 -9 -8' >garbage
    printf '%s\n' '1 1 1 1' '1 1 0 0' >mask
    for pad in 0 1 -1 -100 nan -inf; do
        printf '%s\n' '-2 -3 -4 -5' "-6 -7 $pad $pad" >right
        printf '%s\n' "$pad -2 -3 -4 -5" "$pad $pad $pad -6 -7" >left
        same "$(pairs right right) $(pairs ragged right) $(pairs left ragged)" '[6,0,2] [6,0,2] [6,0,4]'
        same "$(pairs right garbage --mask mask)" '[6,0,2]'
        case $pad in
        0 | nan | -inf) refuses 'cannot tell whether 2 values of one side alone' diff --logprobs right garbage ;;
        *) run -0 sample diff --logprobs right garbage ;;
        esac
    done
    echo '[[true, true, true, true], [true, true, false, false]]' >mask
    same "$(pairs ragged garbage --mask mask)" '[6,0,2]'
}

@test "a 0 or a NaN that is no padding counts" {
    printf '%s\n' '-2 0 0 0' '-6 -7 0 0' >zeros
    printf '%s\n' '-2 -3 -4 -5' '-6 -7 0 0' >padded
    same "$(pairs zeros padded)" '[6,3,2]'
    printf '%s\n' '-2 0' '-6 -7' >sure
    same "$(pairs zeros sure)" '[4,0,4]'
    echo '-2 nan -4' >broken
    run -1 sample diff --logprobs <(echo -2 -3 -4) broken
    contains "$output" 'Only one side has a finite value for 1 token, first at token 1.'
}

@test "lists that do not belong together are refused" {
    echo "$LIST" >a
    refuses 'has 8 tokens in A, but 2 in B' diff --logprobs a <(echo -2 -3)
    refuses 'A has 1 sequence, but B has 2' diff --logprobs a <(cat a a)
    refuses 'but 2 in --mask' diff --logprobs a a --mask <(echo 1 1)
    refuses 'a mask has only 0 and 1' diff --logprobs a a --mask a
    refuses 'holds 11, which is no log-probability' diff --logprobs a <(seq 11 18)
    refuses 'is not [sequences, tokens]' diff --logprobs a <(npy F32 2,2,2 1 2 3 4 5 6 7 8)
    refuses 'cut off' diff --logprobs a <(npy F32 8 1 2)
    refuses 'holds no log-probabilities' diff --logprobs a <(echo '{"choices": [{"text": "a"}]}')
    refuses 'answered with an error: busy' diff --logprobs a <(echo '{"error": "busy"}')
    refuses '--top-k is for rows' diff --logprobs a a --top-k 2
    refuses '--mask needs --logprobs' diff a a --mask a
    run -0 sample diff <(repeat 8 -0.5 | xargs) <(repeat 8 -0.75 | xargs)
    contains "$output" 'and not rows, add --logprobs'
    contains "$output" 'B is A minus 0.25.'
}

@test "servers' answers, with their prompts, pair with each other and with arrays" {
    cat >vllm <<'END'
{"id":"1","choices":[{"index":0,"logprobs":{"content":[{"token":"c","logprob":-3,"top_logprobs":[]}]}}],
 "prompt_logprobs":[null,{"5":{"logprob":-1.5,"rank":1,"decoded_token":"a"}},
   {"2":{"logprob":-0.5,"rank":1},"6":{"logprob":-2,"rank":9,"decoded_token":"b"}}]}
END
    cat >sglang <<'END'
data: {"meta_info":{"id":"1","finish_reason":null,"input_token_logprobs":[[null,4,null],[-1.5,5,null],[-2,6,null]],"output_token_logprobs":[[-3,7,null]]}}

data: {"meta_info":{"id":"1","finish_reason":{"type":"length"},"input_token_logprobs":[[null,4,null],[-1.5,5,null],[-2,6,null]],"output_token_logprobs":[[-3,7,null]]}}

END
    echo '{"generated_text":"c","details":{"prefill":[{"id":4,"logprob":null},{"id":5,"logprob":-1.5},{"id":6,"logprob":-2}],"tokens":[{"id":7,"text":"c","logprob":-3}]}}' >tgi
    echo '{"choices":[{"logprobs":{"tokens":["s","a","b","c"],"token_logprobs":[null,-1.5,-2,-3]}}],"usage":{"prompt_tokens":3,"completion_tokens":1}}' >echoed
    for a in vllm sglang tgi echoed; do
        same "$(pairs $a vllm) $(pairs $a <(echo -1.5 -2 -3)) $(pairs $a <(echo -1.5 -2))" '[3,0,0] [3,0,0] [2,0,0]'
        same "$(pairs $a <(echo -3 0 0)) $(pairs <(chat c:-3) $a)" '[1,0,2] [1,0,0]'
    done
    # A text that was drawn, and then scored as the end of a prompt.
    same "$(summary '[.tokens, .worst[].text]' --logprobs <(chat a:-1.5 b:-2.5) vllm)" '[2,"b"]'
    run -1 sample diff --logprobs <(chat a:-1 $'\e:-2' c:-3) <(chat a:-1 x:-2 c:-9)
    contains "$output" 'The texts part in 1 sequence, first at token 1: "\x1b" in A, "x" in B.'
}

@test "the choices of a stream keep their order" {
    event() { echo "data: {\"id\":\"1\",\"choices\":[{\"index\":$1,\"logprobs\":{\"content\":[{\"token\":\"a\",\"logprob\":$2}]}}]}" && echo; }
    { event 1 -4 && event 0 -2 && event 1 -5 && event 0 -3; } >stream
    same "$(pairs stream <(printf '%s\n' '-2 -3' '-4 -5'))" '[4,0,0]'
}

@test "plain diff sees the chosen token's value, and the prompt's" {
    answer() {
        echo "{\"choices\":[{\"prompt_logprobs\":[null,{\"5\":{\"logprob\":-1}},{\"6\":{\"logprob\":$1}}],
            \"logprobs\":{\"content\":[{\"token\":\"a\",\"logprob\":-1,\"top_logprobs\":[{\"token\":\"a\",\"logprob\":-1}]},
            {\"token\":\"b\",\"logprob\":$2,\"top_logprobs\":[$3]}]}}]}"
    }
    list='{"token":"c","logprob":-0.5}'
    answer -2 -3 "$list" >a
    run -0 sample diff a a
    for b in "$(answer -2 0)" "$(answer -2 -3.5 "$list")"; do
        run -1 sample diff a - <<<"$b"
        contains "$output" "The chosen token's value differs in 1 of 2 rows."
    done
    answer -2.5 -3 "$list" >b
    run -1 sample diff a <(cat b)
    contains "$output" '1 of 2 prompt positions differ, first at token 2'
    same "$(summary '[.ok, .prompt_logprobs.beyond]' a b)" '[false,1]'
    run -0 sample diff a b --tolerance 0.3
}

@test "the causes of two lists" {
    echo "$LIST" >a
    cause() { summary '.cause | [.kind, .value, .swapped]' --logprobs "$@"; }
    mapped 'x / log(10)' <a >ten
    same "$(cause a ten) $(cause ten a)" '["base",0.4343,false] ["base",2.3026,true]'
    same "$(cause a <(mapped 'x / log(2)' <a))" '["base",1.4427,false]'
    same "$(cause a <(mapped '-x' <a))" '["base",-1,false]'
    same "$(cause a <(mapped 'x - 0.4' <a))" '["offset",-0.4,false]'
    echo "-9 ${LIST% *}" >late
    same "$(cause a late) $(cause late a)" '["shift",-1,false] ["shift",1,false]'
    same "$(cause a <(mapped 'x - i % 3 / 10' <a))" '[null,null,null]'
}

@test "the raw rows tell what a list was made with" {
    rows 24 >raw
    # made FLAG...: draws with the flags, and prints the cause's flags for the tokens' values.
    made() {
        sample -q raw -s 1 "$@" --format jsonl --n-probs 30 >drawn
        jq .token drawn >ids
        jq '.p | log' drawn >list
        summary '.cause | "\(.kind) \(.flags)"' --logprobs raw --recorded ids list
    }
    same "$(made --temp 1.3)" 'temperature --temp 1.3'
    same "$(made --top-k 7)" 'cut --top-k 7'
    same "$(made --top-p 0.93)" 'cut --top-p 0.93'
    same "$(made --temp 2 --top-k 4)" 'temperature --top-k 4 --temp 2'
    same "$(made --temp 1.5 --top-p 0.9 --samplers 'temperature;top_p')" \
        "temperature --top-p 0.9 --temp 1.5 --samplers 'temperature;top_k;top_p;min_p'"
    same "$(made --temp 1)" 'null null'
    cause() { summary '.cause | [.kind, .value]' --logprobs raw --recorded ids "$1"; }
    same "$(cause <(mapped 'x - NR % 3 / 100' <list))" '["noise",null]'
    same "$(cause <(mapped 'x - NR % 3' <list))" '[null,null]'
    paste ids raw | awk '{ print $($1 + 2) }' >logits
    same "$(cause logits)" '["logits",null]'
    # Each token is scored by the row after its own.
    paste ids <(tail -n +2 raw && head -n 1 raw) |
        awk '{ z = 0; for (i = 2; i <= NF; i++) z += exp($i); print $($1 + 2) - log(z) }' >next
    same "$(cause next)" '["shift",1]'
}

@test "a dump brings its own tokens, on either side" {
    sample -q "$DEMO" -s 1 --temp 0.6 --rows :12 --record cool.logits --format jsonl | jq '.p | log' >list
    run -1 sample diff --logprobs cool.logits list
    contains "$output" 'B is A at temperature 0.6.'
    run -1 sample diff --logprobs list cool.logits
    contains "$output" 'A is B at temperature 0.6.'
}

@test "diff and --suspects name the same causes of rows" {
    rows 12 >a
    # both TEXT: about b.
    both() {
        contains "$(sample diff -q a b)" "B is A $1."
        contains "$(sample check a --processed b --suspects)" "the processed row is the raw row $1."
    }
    mapped 'x / 0.7 - NR' <a >b
    both 'at temperature 0.7'
    mapped '(x - 20) / log(10)' <a >b
    both 'in base 10, not e'
    mapped '(x - 20) / log(2)' <a >b
    both 'in base 2, not e'
    sample -q a --top-k 5 --format logits >b
    both 'renormalised after a cut'
    contains "$(sample diff -q b a)" 'A is B renormalised after a cut.'
    sample -q a --top-k 5 --temp 0.5 --format logits >b
    both 'at temperature 0.5, renormalised after a cut'
    rows 13 | tail -n +2 | mapped 'x - 20' >b
    both 'shifted by one row, too early'
    mapped 'x + NR' <a >b
    run -0 sample diff a b
    contains "$output" 'B is A plus a constant for each row, from 1 to 12.'
    mapped 'x + i * NR % 7 / 10' <a >b
    same "$(summary .cause a b)" null
    sample -q a --ban 0,7,14 --format logits >b
    same "$(summary .cause a b)" null
    sample -q "$DEMO" --rows :2 --ban 5000 --format logits >b
    same "$(summary .cause "$DEMO" b --rows :2)" null
}

@test "--suspects finds tokens that are shifted by one row" {
    rows 25 >all
    sample -q all -s 1 >ids
    shifted() { sample check <("$1" -n 24 all) --recorded <("$2" -n 24 ids) --suspects --format jsonl | tail -n 1 | jq .suspects.cause.value; }
    same "$(shifted head tail) $(shifted tail head) $(shifted head head)" '1 -1 null'
    sample -q all -s 1 --temp 5 >ids
    same "$(shifted head head)" null
}

@test "a tolerance for the mean lets single rows pass it" {
    repeat 4 '2 2' >a
    printf '%s\n' '2 2' '2 2.2' '2 2' '2 2.6' >b
    run -1 sample diff a b --tolerance kl=0.02
    run -0 sample diff a b --tolerance mean-kl=0.02
    contains "$output" 'The mean KL is 0.0123, with a standard error of 0.011: within the tolerance.'
    contains "$output" 'another text may give the other verdict'
    run -1 sample diff a b --tolerance mean-kl=0.012
    same "$(summary '[.ok, .logit.mean, .logit.error]' a b --tolerance mean=0.09)" '[false,0.1,0.0707]'
    run -1 sample diff <(echo 0 0 0) <(echo 0 0 -inf) --tolerance mean-kl=0.01
}
