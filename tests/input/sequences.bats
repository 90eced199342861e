#!/usr/bin/env bats
# Where one sequence ends and the next begins, and what the header of each says.
# bats file_tags=no-cli
# shellcheck disable=SC2016 # the variables are those of jq
load ../common
load dumps

# each FILTER ARGUMENT...: jq's FILTER on each sequence that sequences.c prints, as one list.
each() {
    "$BUILD/input/sequences" "${@:2}" >"$BATS_TEST_TMPDIR/each" && jq -sc "map($1)" "$BATS_TEST_TMPDIR/each"
}

# stops_after COUNT PART ARGUMENT...: COUNT sequences are printed, and then an error with PART.
stops_after() {
    exits 2 "$BUILD/input/sequences" "${@:3}" >out 2>err
    contains "$(cat err)" "$2" && same "$(jq -s length out)" "$1"
}

TOPS='[.rows[][1]]'

# A jq program may use these: one row whose chosen token is its text, and a chat's choice.
SERVER='def row: {token: ., logprob: -0.1} | . + {top_logprobs: [., {token: "?", logprob: -3.1}]};
    def rows: [split("")[] | row];
    def choice($index): {index: $index, logprobs: {content: rows}};'

answers() {
    jq -cn "$SERVER $1"
}

@test "each recording has its own header, size and row numbers, in files or in one stream" {
    printf '9 0 0\n0 9 0\n' | sample -q -s 7 --temp 0 --prompt-ids 1,2 --record a.logits >/dev/null
    printf 'LOGITS/1 {"vocab_size":4,"stop":[2]}\n\0\0\0\0\0\0\0\0\0\0\0\0\0\0\20\101' |
        sample -q -s 8 --temp 0.1 --prompt-ids 3 --record b.logits.zst >/dev/null
    local facts='[.size, .prompt, .stop, .rows, .args[(.args | index("--seed")) + 1]]'
    local both='[[3,[1,2],[],[[0,0,0],[1,1,1]],"7"],[4,[3],[2],[[0,3,3]],"8"]]'
    same "$(each "$facts" a.logits b.logits.zst)" "$both"
    same "$(each '[.file, .place]' a.logits b.logits.zst)" '[["a.logits",0],["b.logits.zst",0]]'
    zstd -qdc b.logits.zst | cat a.logits - >joined
    same "$(each "$facts" < <(cat joined))" "$both"
    same "$(each .place joined joined)" '[0,1,0,1]'
    stops_after 1 '"vocab_size" changes from 3 to 4' -j joined
    same "$(each "$TOPS" -j a.logits a.logits)" '[[0,1,0,1]]'
}

@test "a slice goes on with the rows before it, and only with those" {
    printf '9 0 0\n0 9 0\n0 0 9\n' | sample -q -s 1 --temp 0 --prompt-ids 1 --record all.logits >/dev/null
    sample pack -q --rows 0:2 all.logits -o head.logits
    sample pack -q --rows 2: all.logits -o tail.logits
    same "$(each '[.rows[][0]]' head.logits tail.logits tail.logits)" '[[0,1,2],[2]]'
    same "$(cat tail.logits head.logits tail.logits | each '[.rows[][0]]')" '[[2],[0,1,2]]'
}

@test "a dump whose writer widened its rows is one sequence" {
    echo '9 0 0' | sample pack -q --to-dtype f16 -o narrow.logits
    echo '0 9.0001 0' | sample pack -q -o wide.logits
    sample -q narrow.logits wide.logits --record both.logits >/dev/null
    same "$(grep -ac LOGITS/1 both.logits) $(each "$TOPS" both.logits)" '2 [[0,1]]'
    same "$(cat narrow.logits wide.logits | each "$TOPS")" '[[0,1]]'
}

@test "bare rows go on with the sequence before them, and must have its size" {
    echo '9 0 0' >first
    echo '0 9 0' >second
    sample pack -q --prompt-ids 2 second -o dump.logits
    sample pack -q first -o step.npy
    same "$(each "[.prompt, $TOPS]" first second dump.logits step.npy second)" '[[[],[0,1]],[[2],[1,0,1]]]'
    echo '0 9' >short
    stops_after 1 'its rows hold 2 logits, but those before it hold 3' dump.logits short
}

@test "the members of a batch come in turn, from a file, a pipe or several files" {
    local file axis members
    for file in batch-first.npy:0 batch-fortran.npy:0 batch-second.npy:1 batch-steps.safetensors:0; do
        axis=${file#*:} file=$DUMPS/${file%:*}
        members=$(for member in 0 1; do each "[$member, $TOPS]" -j -a "$axis" -b $member "$file"; done | jq -sc add)
        same "$(jq '.[0][1] != .[1][1]' <<<"$members")" true
        same "$(each "[.member, $TOPS]" -a "$axis" "$file")" "$members"
        same "$(zstd -qc "$file" | each "[.member, $TOPS]" -a "$axis")" "$members"
        same "$(each "[.member, $TOPS]" -a "$axis" -b 1 "$file")" "$(jq -c '.[1:]' <<<"$members")"
    done
    file=$DUMPS/batch-first.npy
    local rows
    rows=$(each '.rows | length' -a 0 -b 0 "$file" | jq '.[0]')
    same "$(each '[.member, (.rows | length)]' -a 0 "$file" <(cat "$file") <(cat "$DUMPS/rows-f32.npy") "$file")" \
        "[[0,$((2 * rows))],[1,$((2 * rows))],[0,$rows],[0,$rows],[1,$rows]]"
    stops_after 0 'add --batch-axis 0' "$file"
}

@test "each chunk of llama-perplexity has its first half as its prompt" {
    local chunks
    chunks=$(od -An -td4 -j16 -N4 "$DUMPS/llama.kld")
    same "$(each '.prompt + [.rows[][2]]' "$DUMPS/llama.kld")" \
        "$(od -An -v -td4 -j20 -N$((32 * chunks)) "$DUMPS/llama.kld" | jq -sc '[range(0; length; 8) as $i | .[$i:$i + 8]]')"
    same "$(each '[(.prompt | length), (.rows | length), .rows[0][0]]' "$DUMPS/llama.kld" | jq -c unique)" '[[5,3,0]]'
}

@test "answers and their choices are sequences, each with its text" {
    answers '[["ab", "cd"], ["e"]][] | {id: "same", choices: [to_entries[] | .key as $i | .value
        | choice($i) + {message: {content: ascii_upcase}, finish_reason: "stop"}]}' >whole
    local facts='[.place, .member, .spelled, .text]'
    same "$(each "$facts" whole)" '[[0,0,"ab","AB"],[1,1,"cd","CD"],[2,0,"e","E"]]'
    same "$(jq -s . whole | each "$facts")" "$(each "$facts" whole)"
    same "$(each .spelled -b 1 whole)" '["cd"]'
    stops_after 0 'holds several completions' -j -n 0 < <(jq -c '.choices |= .[1:]' whole)
    same "$(answers '"ab", "cd" | {content: rows}' | each .spelled)" '["ab","cd"]'
    same "$(answers '"a", "b" | row' | each .spelled)" '["ab"]'
}

@test "the choices of a stream are told apart, however they are interleaved" {
    answers '(["x", 1, "c"], ["x", 0, "a"], ["y", 0, "e"], ["x", 1, "d", "stop"], ["x", 0, "b"],
        ["x", 0, "", "length"], ["x", 0, "f"]) as [$id, $index, $text, $finish]
        | {id: $id, choices: [$text | choice($index) + {delta: {content: .}, finish_reason: $finish}]}' |
        sed 's/^/data: /; G' >stream
    same "$(each '[.member, .spelled, .text]' < <(cat stream))" '[[0,"ab","ab"],[1,"cd","cd"],[0,"e","e"],[0,"f","f"]]'
}

@test "each server's own marks end a sequence and give its text" {
    local server want='[["ab","ab"],["ab","ab"]]'
    for server in \
        '("a", "b" | {content: ., stop: false, completion_probabilities: rows}), {content: "", stop: true}' \
        '("a", "b" | {response: ., done: false, logprobs: rows}), {response: "", done: true}' \
        '{message: {content: "ab"}, done: true, logprobs: ("ab" | rows)}' \
        '(["a", 1, null], ["ab", 2, {type: "length"}]) as [$text, $count, $finish] | {text: $text,
            meta_info: {id: "r", finish_reason: $finish, completion_tokens: $count,
            output_token_logprobs: [[-0.1, 1, "a"], [-0.1, 2, "b"]][:$count],
            output_top_logprobs: [[[-0.1, 1, "a"]], [[-0.1, 2, "b"]]][:$count]}}' \
        '([1, "a", null], [2, "b", "ab"]) as [$step, $text, $all] | {id: $step, text: $text, logprob: -0.1}
            | {index: $step, token: ., top_tokens: [.], generated_text: $all}' \
        '("a", "b") | {token: ., logProbability: -0.1} as $token | {candidates: [{content: {parts: [{text: .}]},
            logprobsResult: {topCandidates: [{candidates: [$token]}], chosenCandidates: [$token]}}
            + if . == "b" then {finishReason: "STOP"} else {} end]}' \
        '("a", "b" | {type: "response.output_text.delta", delta: ., logprobs: rows}),
            ("ab" | {type: "response.output_text.done", text: ., logprobs: rows}), {type: "response.completed"}'; do
        same "$(answers "range(2) | ($server)" | each '[.spelled, .text]')" "$want"
    done
}

@test "each answer has its own settings, prompt and token texts" {
    answers '([7, "a"], [8, "b"]) as [$seed, $text] | ($text | row | .id = 4 | .top_logprobs = [del(.top_logprobs)])
        | {stop: false, completion_probabilities: [.]},
          {stop: true, prompt_token_ids: [$seed], generation_settings: {seed: $seed, samplers: ["temperature"]}}' >two
    same "$(each '[.spelled, .prompt, .args[(.args | index("--seed")) + 1]]' two)" '[["a",[7],"7"],["b",[8],"8"]]'
    same "$(each .spelled two "$DUMPS/rows.logits" <(answers '"c" | row'))" '["a","b","","c"]'
}

@test "real answers have the same rows alone and one after another" {
    local file files=("$DUMPS"/server{.json,-stream.txt,-v1.json,-post.json})
    local alone
    alone=$(for file in "${files[@]}"; do each .rows -j "$file"; done | jq -sc add)
    same "$(each .rows "${files[@]}")" "$alone"
    same "$(awk 1 "${files[@]}" | each '.rows')" "$alone"
    same "$(each '.text == .spelled' "${files[@]}" | jq -c unique)" '[true]'
}

@test "unread rows are passed over, and --recorded counts through all sequences" {
    printf '9 0 0\n0 9 0\n' | sample pack -q --prompt-ids 1 -o two.logits.zst
    echo 2 1 0 1 >ids
    same "$(each .rows -n 1 -r ids two.logits.zst two.logits.zst)" '[[[0,0,2]],[[0,0,0]]]'
    same "$(cat two.logits.zst two.logits.zst | each .rows -n 1 -r ids)" '[[[0,0,2]],[[0,0,0]]]'
    stops_after 1 'there are 2 rows, but --recorded has 4 ids' -r ids two.logits.zst
    same "$(answers '"ab", "cd" | {content: rows}' | each .spelled -n 1)" '["a","c"]'
}

@test "an error comes after the sequences before it" {
    { answers '"ab" | {content: rows}' && echo '{"error": {"message": "busy"}}'; } >failed
    stops_after 1 'the server answered with an error: busy' failed
    { answers '"ab" | {content: rows}' && echo '{"content": ['; } >short
    stops_after 1 'the JSON is cut off' short
    stops_after 0 'JSON with no top_logprobs' <<<'{"content": "ab", "stop": true}'
}
