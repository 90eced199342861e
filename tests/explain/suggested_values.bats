#!/usr/bin/env bats
# The flag values that explain and check suggest do what they say.
load ../common

# Prints seeded random cases: a row, `|`, and explain's flags. Its own generator makes them the same
# in every awk.
cases() {
    awk -v count="$1" '
    function below(n) { state = state * 16807 % 2147483647; return int(state / 7) % n }
    function pick(list, items) { return items[1 + below(split(list, items, " "))] }
    BEGIN {
        state = 2024
        values["top-k"] = "1 2 3"; values["top-p"] = "0.1 0.5 0.9 0.99999"
        values["min-p"] = "1e-5 0.05 0.5"; values["typical"] = "0.2 0.5 0.9"
        values["top-n-sigma"] = "0.1 1"; values["eps"] = "1e-4 0.1 auto"
        values["epsilon-cutoff"] = "1e-4 0.2"; values["eta-cutoff"] = "1e-3 0.3"
        values["temp"] = "0 0 0.1 0.7 2"; values["dynatemp-range"] = "0.5 2"
        values["xtc-probability"] = "1"
        has["ours"] = "top-k top-p min-p typical top-n-sigma eps epsilon-cutoff eta-cutoff temp " \
            "dynatemp-range xtc-probability"
        has["llama.cpp"] = "top-k top-p min-p typical top-n-sigma temp dynatemp-range xtc-probability"
        has["transformers"] = "top-k top-p min-p typical epsilon-cutoff eta-cutoff temp"
        has["ollama"] = has["vllm"] = "top-k top-p min-p temp"
        has["llama2.c"] = "top-p eps temp"
        while (count--) {
            size = 3 + below(5); scale = pick("2 15 40 900")
            for (i = 0; i < size; i++)
                printf "%s ", below(4) ? -below(1000) * scale / 1000 : -below(3)
            engine = pick("ours ours ours llama.cpp transformers ollama vllm llama2.c")
            printf "|-s 1 --prompt-ids 0 --token %d%s", below(size), engine == "ours" ? "" : " --as " engine
            for (i = 1 + below(4); i--;) {
                flag = pick(has[engine])
                printf " --%s %s", flag, pick(values[flag])
            }
            print ""
        }
    }'
}

# keeps ROW FLAG...
keeps() {
    contains "$(sample explain -q "${@:2}" <<<"$1")" ' is kept, and has' ||
        { echo "row $1, flags ${*:2}" && false; }
}

@test "the values that --token gives keep the token, as text and JSON print them" {
    local row flags text json advised=0
    cases 200 >tried
    while IFS='|' read -r row flags; do
        read -ra flags <<<"$flags"
        sample explain -q --format jsonl "${flags[@]}" <<<"$row" >>reports.jsonl
        sample explain -q "${flags[@]}" <<<"$row" >>reports.txt
    done <tried
    jq -r '.obstacles | map("--\(.flag) \(.value // 0.01)") | join(" ")' reports.jsonl >from_json
    awk '{ sub(/any --temp above 0/, "--temp 2") }
        /^Token/ && seen++ { print "" }
        / would keep it/ { printf "%s %s ", $(NF - 4), $(NF - 3) }
        END { print "" }' reports.txt >from_text
    while IFS='|' read -r row flags text json; do
        [ -z "$text" ] || advised=$((advised + 1))
        read -ra text <<<"$flags $text"
        read -ra json <<<"$flags $json"
        keeps "$row" "${text[@]}"
        keeps "$row" "${json[@]}"
    done < <(paste -d '|' tried from_text from_json)
    ((advised > 80))
}

@test "a value that turns its stage off is advice too" {
    run -0 sample explain -q --typical 0.5 --top-p 0.5 --token 2 --format jsonl <<<'0 -1 -40'
    same "$(jq -c '.obstacles | map([.flag, .value])' <<<"$output")" '[["typical",1],["top-p",1]]'
}

@test "at temperature 0, the advice covers the cuts that an engine then skips" {
    run -0 sample explain -q --as transformers --temp 0 --top-k 2 --token 2 <<<'3 2 1'
    same "${lines[-2]}" 'Token 2 is removed by temperature; --temp 1 would keep it.'
    same "${lines[-1]}" 'Then it is removed by top_k; --top-k 3 would keep it.'
}

@test "any temperature is not promised if a cut follows it" {
    run -0 sample explain -q --samplers 'temperature;min_p' --temp 0 --min-p 0.1 --token 1 <<<'3 2 1'
    same "${lines[-1]}" 'Token 1 is removed by temperature; --temp 1 would keep it.'
}

@test "looking for advice changes no later row" {
    repeat 30 '3 2 1 0' >rows
    local flags=(-q -s 5 --as transformers --temp 0.5 --top-p 0.9 --repeat-penalty 1.2 rows)
    sample "${flags[@]}" >plain
    same "$(wc -l <plain)" 30
    sample explain "${flags[@]}" --token 3 --format jsonl | jq .drawn.token | diff - plain
}

@test "a limit is one that the flag can take" {
    contains "$(sample explain -q --top-p 0.99 <<<'0 -1 -40')" '--top-p >= 1'
}

@test "at a terminal, a limit is rounded so that it keeps the token" {
    echo '0 -3' >row
    echo 1 >ids
    run -1 script -qec 'sample check -q row --recorded ids --min-p 0.1' /dev/null
    contains "$output" '--min-p <= 0.04978' # exp(-3) is 0.049787
    run -0 sample check -q row --recorded ids --min-p 0.04978
}
