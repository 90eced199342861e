# Lists the first lines at which the transcript $now departs from $frozen. A line of JSON may gain
# keys, at any depth; any other line must be the same to the byte.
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

def line_keeps($old):
    . == $old or (. and ($old // "" | test("^--|--[a-z-]+ [<>]")) and without_limit == ($old | without_limit))
    or (try (($old | startswith("{")) and (fromjson | keeps($old | fromjson))) catch false);

[$frozen, $now | split("\n")] | transpose
| limit(5; foreach .[] as [$old, $new] (null;
    if $old // "" | startswith("$ ") then $old else . end;
    select($new | line_keeps($old) | not) | "\(.)\nfrozen: \($old)\nnow:    \($new)"))
