#!/usr/bin/env bats
# Rows of text, as people type, paste and export them.
load ../common
load dumps

# reads TEXT [ARGUMENT...]: TEXT, with printf's escapes, holds the usual two rows.
reads() {
    echo "$1"
    same "$(printf %b "$1" | contents "${@:2}")" "$(printf '1.5 -2 -inf\n0.25 3 1\n' | contents)"
}

# rejects PART TEXT
rejects() {
    printf %b "$2" >typed
    refuses "$1" typed
}

@test "separators, spellings, line ends and remarks change nothing" {
    for text in \
        '1.5,-2,-inf\n.25,3,1' \
        '1.5, -2, -Infinity,\n0.25, +3, 1e0,\n' \
        '1.5;-2;-INF\r\n0.25;3;1\r\n\r\n' \
        '1.5\t-2\t-inf\r0.25\t3.\t1\r' \
        '\xEF\xBB\xBF"1.5","-2","-inf"\n,,\n"0.25","3","1"\n\x1A' \
        '# 1 2 3\n\n  1.5 -2 -inf # first\n0.25 3 1\n' \
        '1.5\xC2\xA0\xE2\x88\x922\xC2\xA0-\xE2\x88\x9E\n0.25 3 1\n' \
        '1.5 -2 -1e300\n0.25 3 1\n' \
        '\x60\x60\x60csv\n1.5,-2,-inf\n0.25,3,1\n\x60\x60\x60\n' \
        '{1.5f, -2.f, -inf}, {0.25f, 3.0f, 1.0f}' \
        '[1.5,-2,-inf],[0.25,3,1]' \
        'torch.Size([1, 1, 3])\ntensor([[1.5, -2, -inf]])\ntorch.Size([3])\ntensor([0.25, 3, 1])\n' \
        'tf.Tensor([[1.5 -2. -inf]\n [0.25 3. 1.]], shape=(2, 3), dtype=float32)\n' \
        '[np.float32(1.5), np.float32(-2.0), np.float32(-inf)]\n[np.float64(0.25), 3, 1]\n' \
        'logits: 1.5,-2,-inf\nLogits: 0.25 3 1\n' \
        '[[[1.5,-2,-inf]],[[0.25,3,1]]]' \
        '[[[1.5,-2,-inf],[0.25,3,1]]]' \
        '[\n [1.5,\n  -2, -inf],\n [0.25, 3, 1]\n]\n' \
        'step 0: [1.5, -2, -inf]\nstep 1: [0.25, 3, 1]\n' \
        'x = tensor([[1.5, -2, -inf],\n [0.25, 3, 1]], device=\x27cuda:0\x27, dtype=torch.float16)\n'; do
        reads "$text"
        reads "$text" --vocab-size 3
    done
}

@test "titles and headings are passed over, also where files were joined" {
    for text in \
        'My logits\na,b,c\n1.5,-2,-inf\n0.25,3,1\n' \
        'Logits (run 3)\n1.5 -2 -inf\n0.25 3 1\n' \
        'a,b,c\n1.5,-2,-inf\na,b,c\n0.25,3,1\n' \
        'id,a,b,c\n7,1.5,-2,-inf\n8,0.25,3,1\n' \
        ',0,1,2\n0,1.5,-2,-inf\n1,0.25,3,1\n' \
        '      0    1    2\n0  1.50 -2.0 -inf\n1  0.25  3.0  1.0\n' \
        '      a    b    c\n5  1.50 -2.0 -inf\n9  0.25  3.0  1.0\n' \
        '|    | a | b | c |\n|---:|--:|--:|--:|\n| 0 | 1.5 | -2 | -inf |\n| 1 | 0.25 | 3 | 1 |\n' \
        '|    | 0 | 1 | 2 |\n|---:|--:|--:|--:|\n| 0 | 1.5 | -2 | -inf |\n| 1 | 0.25 | 3 | 1 |\n' \
        '| 0 | 1 | 2 |\n| --- | --- | --- |\n| 1.5 | -2 | -inf |\n| 0.25 | 3 | 1 |\n' \
        '| step | a | b | c |\n|:-|-|-|-|\n| 4 | 1.5 | -2 | -inf |\n| 6 | 0.25 | 3 | 1 |\n' \
        't0,t1,t2\n1.5,-2,-inf\n0.25,3,1\n' \
        'Step\ta\tb\tc\n7\t1.5\t-2\t-inf\n8\t0.25\t3\t1\n'; do
        reads "$text"
        reads "$text" --vocab-size 3
    done
    contains "$(printf 'Table 1\n1 2\n' | sample 2>&1)" "note: standard input: line 1 is read as a title"
    contains "$(printf ',0,1\n0,3,4\n' | sample 2>&1)" "note: standard input: the first column holds row numbers"
}

@test "what could be read two ways is refused by name" {
    rejects "line 1: a comma between digits may be a decimal comma" '1,5 2,5\n'
    rejects "decimal comma" '1,5;2;3\n'
    rejects "decimal comma" '"1,5","2,5"\n'
    rejects "decimal comma" '1,5, 2,5\n'
    rejects "decimal comma" '1,234.5\t2.5\n'
    rejects "row 1: ragged rows: line 3 has 2 numbers, but line 1 has 3" '1 2 3\r\n\r\n1 2\r\n'
    rejects "'...' stands for numbers" '1 2 ... 9\n'
    rejects "'...' stands for numbers" '[[1 2]\n ...\n [3 4]]\n'
    refuses "'...' stands for numbers" "$DUMPS/elided.txt"
    rejects "may or may not end rows" '[1 2; 3 4]\n'
    rejects "a batch of several sequences" '[[[1,2],[3,4]],[[5,6],[7,8]]]'
    rejects "a line is one token" 'id,logit\n0,1.5\n1,2.5\n'
    rejects "one row or many" '1\n2\n3\n'
    stops "one row or many" 0 typed
    same "$(seq 3 | tokens --vocab-size 1)" "0 0 0"
}

@test "no row or value is dropped in silence" {
    rejects "line 1: 'l.5' is not a number" 'l.5 2 3\n1 2 3\n'
    rejects "line 2: 'Traceback' is not a number" '1 2\nTraceback\n'
    rejects "'null' is not a number; write -inf" '[1,2],[null,null],[3,4]'
    rejects "'#N/A' is not a number" '1,2\n#N/A,2\n'
    rejects "an empty cell" '1,,3\n'
    rejects "an empty cell" '1,2\n,3\n'
    rejects "cut off before a bracket was closed" '[1, 2], [3, 4'
    rejects "a bracket opens in mid-row" '1 (2) 3\n'
    rejects "no row of numbers; it starts with 'hello'" 'hello world\n'
    refuses "no row of numbers" <(yes)
    rejects "row 0" '1e39 2\n'
    rejects "row 0" 'nan 2\n'
}

@test "text is not misread as binary under --vocab-size, nor binary as text" {
    refuses "hold 4 logits, but --vocab-size says 2" --vocab-size 2 <<<'1 2 3 4'
    refuses "no row of numbers" --vocab-size 2 <<<'These are some notes that hold no logits at all.'
    same "$(printf 'AAAABBBB' | tokens --vocab-size 2 --temp 0)" 1
    same "$(printf '0A A' | tokens --vocab-size 2 --dtype bf16 --temp 0)" 0
}

@test "the fast reading of decimals rounds as strtod does" {
    awk 'BEGIN {
        srand(1)
        for (i = 0; i < 20000; i++) {
            x = (2 * rand() - 1) * 10 ^ (i % 9 - 6)
            midpoint = (2 ^ 24 + 2 * int(rand() * 2 ^ 23) + 1) / 2 ^ (20 + i % 12)
            printf "%.*f %.*e %.*e ", i % 18, x, i % 19, x, 14 + i % 5, midpoint
        }
    }' >fast
    sed 's/ /f /g' fast >slow
    sample pack fast -o fast.logits
    sample pack slow -o slow.logits
    cmp fast.logits slow.logits
}
