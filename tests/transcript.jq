# Lists the first lines at which the transcript $now departs from $frozen. A line of JSON may gain
# keys, at any depth. Of a report for people by check or diff, only the verdict and the exit status
# count. Any other line must be the same to the byte.

# The figures that differ on purpose: a pattern for the commands, and paths in their JSON.
def changed: [
    # The overall p-value includes the bets on a tighter cut.
    {command: "^[$] sample check ", paths: [["p"], ["log10_p"]]},
    # These dumps are in half precision, and the tests allow for its rounding.
    {command: "^[$] sample check .* (recorded|gpt2)[.]logits", paths: [["tests"]]}
];

# The last digits of a small KL depend on the CPU's kernel, so those may differ by 2e-15.
def near($old):
    if type == "object" then . as $new | all($old | to_entries[]; . as {$key, $value} | $new[$key] | near($value))
    else . == $old or (. - $old | fabs) <= 2e-15
    end;

def keeps($old):
    if type != ($old | type) then false
    elif type == "object" then
        . as $new | all($old | to_entries[];
            . as {$key, $value} | $new | has($key) and (.[$key] | keeps($value) or ($key == "kl" and near($value))))
    elif type == "array" then
        length == ($old | length) and ([., $old] | all(transpose[]; .[1] as $item | .[0] | keeps($item)))
    else . == $old
    end;

# A report for people rounds a limit so that it keeps its token, and 1.0.0 took the nearest digit.
def without_limit: sub("(?<flag>--[a-z-]+ [<>]=?) [0-9]*[.][0-9e-]+"; .flag) | gsub(" +"; " ");

def line_keeps($old; $command):
    [changed[] | select(.command as $pattern | $command | test($pattern)) | .paths[]] as $paths
    | . == $old or (. and ($old // "" | test("^--|--[a-z-]+ [<>]")) and without_limit == ($old | without_limit))
    or (try (($old | startswith("{")) and (fromjson | keeps($old | fromjson | delpaths($paths)))) catch false);

# A command's line and what is promised of its output.
def promised:
    if .[0] | test("^[$] sample (check|diff)\\b") and (contains("--format") | not) then
        [.[0], ([.[] | scan("^(?:ok|FAIL) ")] | min), (.[] | select(test("^exit [0-9]+$")))]
    else .
    end;

def commands: "\n" + rtrimstr("\n") | split("\n$ ")[1:] | map("$ " + . | split("\n") | promised);

[$frozen, $now | commands] | transpose
| limit(5; .[] | map(. // []) | (.[0][0] // .[1][0]) as $command | transpose[] as [$old, $new]
    | select($new | line_keeps($old; $command) | not) | "\($command)\nfrozen: \($old)\nnow:    \($new)")
