#!/usr/bin/env bats
# Input that could be mistaken for logits or for ids is read rightly or refused.
load ../common
load dumps

# lists IDS TEXT: TEXT, with printf's escapes, is a file of these ids.
lists() {
    echo "$2"
    printf %b "$2" >ids
    same "$(repeat 20 0 | paste -s | contents --allow @ids | jq -r '[.top[].token] | sort | join(" ")')" "$1"
}

# rejects_ids PART TEXT: every flag that takes a file of ids refuses it.
rejects_ids() {
    printf %b "$2" >ids
    for flag in --ban=@ids --allow=@ids --prompt-ids=@ids --stop-token=@ids --recorded=ids; do
        refuses "$1" "${flag%=*}" "${flag#*=}" "$DUMPS/rows.txt" || return
    done
}

# rejects PART TEXT: before any token.
rejects() {
    printf %b "$2" >typed
    stops "$1" 0 typed
}

# picks TOKENS TEXT [ARGUMENT...]
picks() {
    same "$(printf %b "$2" | tokens --temp 0 "${@:3}")" "$1"
}

@test "a list of ids is read as Python, pandas and people write it" {
    for text in \
        'tensor([3, 4,\n 9])' \
        "tensor([[3, 4, 9]], device='cuda:0')" \
        'ids = [3,\n4, 9]' \
        '[np.int64(3), np.int64(4), np.int64(9)]' \
        '{3, 4, 9}' \
        '3-4;\t9,,' \
        '3, [4], 9' \
        '3.000e+00\n4.000e+00\n9.000e+00\n' \
        ',id\n0,3\n1,4\n2,9\n' \
        ',0\r\n0,3\r\n1,4\r\n2,9\r\n' \
        '\tid\n0\t3\n1\t4\n2\t9\n' \
        'id,token_id\n0,3\n1,4\n2,9\n' \
        'sep=,\nid\n3\n4\n9\n' \
        'In [7]: ids\nOut[7]: [3, 4, 9]' \
        'Run (try 2)\n3 4 9' \
        'Token IDs\n3 4\n9 9\n' \
        'Index list\n3 4\n9\n' \
        'Banned ids (5)\n3 4 9' \
        'Tokens for Llama 2\n3 4 9'; do
        lists '3 4 9' "$text"
    done
    same "$(seq 300 | paste -s | tokens --temp 0 --allow @<(echo 1,207,3))" 207
    lists '1 18 19' '1\n18-\n'
}

@test "no id is dropped, and nothing else becomes one" {
    rejects_ids "'ids:' is not a token id" 'ids: 1 2\n5\n'
    rejects_ids "'eos' is not a token id" 'eos 2\n5\n'
    rejects_ids "'eos_id=2' is not a token id" 'eos_id=2\n5\n'
    rejects_ids "'3-1' is not a token id or a range" '3-1\n5\n'
    for text in '１２\n5\n' '5\n１２\n' '1２ 5\n' '５，６\n7\n' '٣\n5\n' 'l2\n5\n' 'eos ２\n5\n' '–3\n5\n' \
        '\xE2\x80\x8B3\n5\n' '[３, 5]'; do
        rejects_ids "is not a token id" "$text"
    done
    for flag in --ban --allow --prompt-ids --stop-token; do
        refuses "is not a token id" "$flag" '１,2' "$DUMPS/rows.txt"
    done
    rejects_ids "no token id; it starts with 'none'" 'none yet\n'
    rejects_ids "several columns" 'id,count\n3,10\n4,12\n'
    rejects_ids "several columns" 'row,token,rank\n0,10,1\n'
    rejects_ids "several columns" 'row token rank\n0 10 1\n'
    rejects_ids "seems to number the lines" '   0\n0  3\n1  4\n'
    rejects_ids "seems to number the lines" '0,3\n1,4\n'
    for text in '3,"1,207"\n' '3; 1 207\n' '3, 14, 1,207\n' '1,207\n3\n' '1,024\n'; do
        rejects_ids "may separate thousands" "$text"
    done
    rejects_ids "an empty cell" 'row,id\n0,\n'
    rejects_ids "'...' stands for numbers" 'tensor([1, 2, ..., 5])'
    rejects_ids "not of token ids" '{"input_ids": [5, 2], "attention_mask": [1, 1]}'
    rejects_ids "1.5, is not a token id" '[(8, 1.5)]'
    echo 1 2 >huge && truncate -s 300M huge
    refuses "limit of 256 MiB" --ban @huge "$DUMPS/rows.txt"
    refuses "a mask, not token ids" --ban @<(echo 0 1 0 0 1) "$DUMPS/rows.txt"
    refuses "-1, is not a token id" --ban @<(echo -1) "$DUMPS/rows.txt"
    refuses "a batch of several" --prompt-ids @<(echo '[[1, 2], [3, 4]]') "$DUMPS/rows.txt"
    refuses "save the ids as int32 or int64" --ban "@$DUMPS/rows-f32.npy" "$DUMPS/rows.txt"
}

@test "every list of ids may be an npy, also in zstd" {
    seq 20 -1 1 | paste -s >row
    zstd -q "$DUMPS/ids.npy" -o ids.zst
    same "$(tokens --temp 0 --ban "@$DUMPS/ids.npy" row)" 12
    same "$(tokens --temp 0 --allow @ids.zst -l 15+99 -l 11+50 row)" 11
    same "$(tokens --temp 0 --prompt-ids @ids.zst --presence-penalty 99 row)" 12
    same "$(tokens --temp 0 --stop-token @ids.zst row row)" 0
}

@test "a first line that counts is refused, unless it is plainly a row or --values says so" {
    for text in '0,1,2\n1.5,0.2,0.1\n' '0\t1\t2\n9\t0\t0\n' '0;1;2\r\n9;0;0\r\n' '0 1 2\n9.5 0 0\n' '0,1\n1.5,0.2\n'; do
        rejects "line 1 counts 0, 1, 2" "$text"
        stops "give --values logits" 0 <(cat typed)
    done
    { seq -s, 0 49999 && seq -s, 0.5 50000; } >wide
    stops "line 1 counts" 0 wide
    rejects "may be a heading or a row" '   0  1  2\n9  0  0\n'
    picks '2 0' '0,1,2\n1.5,0.2,0.1\n' --values logits
    picks 0 '#0,1,2\n1.5,0.2,0.1\n'
    picks 2 '0,1,2\n'
    picks '2 0' '0 1 2\n2 1 0\n'
}

@test "an index column is left out if the heading shows it, and else needs --vocab-size" {
    picks '1 0' '\ta\tb\n7\t1.5\t2\n8\t3\t1\n'
    picks 1 '\t0\t1\r\n7\t1.5\t2\r\n'
    picks 0 '\tMy logits\n7\t1\t2\n'
    picks 0 'Step logits\n2.5 2 0\n'
    picks 1 '     a    b\n7  1.5  2.0\n'
    picks '1 1' 'step,a,b\n0,1,2\n2,1,2\n'
    for text in '0,1.5,0.2\n1,1.5,0.2\n' '1 3 0.2\n2 3 0\n' '10,1.5,0.2\n20,1.5,0.2\n' 'n,a,b\n4,1.5,0.2\n5,1.5,0.2\n' \
        'a,b\n7,1.5,0.2\n3,1.5,0.2\n' '0.0e+00 1.5e+00 2.0e-01\n1.0e+00 1.5e+00 2.0e-01\n'; do
        rejects "if it does, give --vocab-size 2, and if it holds logits, --vocab-size 3" "$text"
        picks '0 0' "$text" --vocab-size 2
    done
    picks '1 1 0' '0,1.5,0.2\n1,1.5,0.2\n2,1.5,0.2\n' --vocab-size 3
    rejects "a column after the first" 'a,b,step\n1.5,0.2,7\n'
    picks 2 'a,b,step\n1.5,0.2,7\n' --values logits
    picks '1 0' '0 5 2\n1 0 0\n'
    picks '0 0' '2 1.5 0\n3 1 0.5\n'
    refuses "--vocab-size says 2" --vocab-size 2 <<<'2 1.5 0.5'
}

@test "a live pipe gets its first token at once, and is refused when the second row shows an index" {
    mkfifo rows answers
    "$BUILD/sample" -q --temp 0 <rows >answers 2>message &
    local reading=$! to from token
    exec {to}>rows {from}<answers
    echo 0,1.5,0.2 >&"$to"
    read -r -t 20 token <&"$from"
    echo 1,1.5,0.2 >&"$to"
    exec {to}>&-
    exits 2 wait "$reading"
    same "$token$(cat <&"$from")" 1
    contains "$(cat message)" "may number the rows"
}

@test "a row that is narrower than its heading is refused" {
    for text in 'a\tb\tc\n0.5\t\t9.5\n' 'a\tb\tc\n\t0.5\t9.5\n' 'a,b,c\n0.5,9.5,\n' 'a|b|c\n1||3\n' '| a | b | c |\n|-|-|-|\n| 1 | | 3 |\n'; do
        rejects "narrower than its heading" "$text"
    done
    picks 1 'a\t\tb\n1\t\t2\n'
    picks 1 '"a,b",c\n1,2\n'
    picks 1 'Logits, first try, again\n1,2\n'
    for text in '1.5\t\t3.5\n' '\t1.5\t3.5\n' '| 1.5 | | 3.5 |\n'; do
        rejects "a cell may be empty" "$text"
        picks 1 "$text" --vocab-size 2
    done
    picks 1 '\t1.5 3.5\n'
}

@test "only what cannot be a row is passed over" {
    picks '2 1' '\x601 2 9\x60\n4 9 6\n'
    picks 1 '\x60logits: 1 9 2\x60\n'
    rejects "may be data" 'hf 1.5 2.5 3.5 (raw)\n1 2 3\n'
    picks 1 'Out[7]: tensor([1., 2.])'
    picks 2 'shape: (1, 3)\n1 2 3\n'
    picks 2 '(1, 3)\n[[1. 2. 3.]]\n'
    rejects "'NA' is not a number" 'NA NA\n1 2\n'
    for text in '50% 30%\n1 2\n' 'l.5 2\n1 2\n' '１ ２\n1 2\n'; do
        rejects "may be a heading or a row" "$text"
    done
    picks 2 '2026-01-05 12:00\n1 2 3\n'
}

@test "pairs of an id and a value are not rows" {
    for text in '[(8, -0.3), (4, -1.7)]' '[[812, -0.3], [44, -1.7]]' '-0.3,812\n-1.7,44\n' '[(812, -0.3, 1)]'; do
        rejects "pairs of a token id and its value" "$text"
    done
    rejects "pairs of a token id" '5 -0.3\n44 -1.7\n'
    rejects "may hold token ids" '(tensor([3., 2.]), tensor([700, 1]))'
    picks '0 0' '1 -2\n3 -1\n'
    same "$(printf '812 -0.3\n-1.7 44\n' | tokens --temp 0 --vocab-size 2)" '0 1'
}

@test "a printout of Python objects is refused before any token" {
    for text in \
        "TokenLogprob(token='Hi', bytes=[72, 105], logprob=-0.5, top_logprobs=[])" \
        "[{'token': 'Hi', 'logprob': -0.5, 'bytes': [72, 105]}]" \
        "Choice(index=0, logprobs=Logprobs(content=[Item(token='Hi', bytes=None, logprob=-0.5)]))" \
        "Logprobs(token_logprobs=[-0.1, -0.2], tokens=['a', 'b'])" \
        "[{17: Logprob(logprob=-0.3, rank=1, decoded_token='Hi')}]" \
        "CompletionOutput(index=0, text='a', token_ids=[5, 6])" \
        '{17: -0.3, 4: -1.7}' \
        'input_ids: tensor([[1, 2]])\nlogits: tensor([[1.5, 0.2]])' \
        'torch.return_types.topk(\nvalues=tensor([3., 2.]),\nindices=tensor([7, 1]))'; do
        rejects "model_dump_json()" "$text"
    done
    picks 1 "{'logits': [1.5, 2]}"
    picks 1 'Output(loss=None, logits=tensor([[[1., 2.]]], grad_fn=<View>), hidden_states=None)'
}

@test "text of the size of a bare row is still text" {
    for text in 'nan nan nan\n' 'nan nan nan ' 'NAN,NAN,NAN\n'; do
        printf %b "$text" >typed
        stops "token 0 is NaN" 0 --vocab-size 3 typed
    done
    stops "no row of numbers" 0 --vocab-size 3 <<<'a b c d e f'
}
