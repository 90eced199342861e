# Turns the trials of `engine_trials vllm` into those of another engine: awk -v engine=NAME.
# It drops what that engine refuses, and adds flags of its own by the trial's number.
function every(n, flags) {
    if (NR % n == 0)
        line = line " " flags
}
{
    size = 50257
    if ($1 ~ /^[0-9]+\.logits$/) {
        getline header <$1
        close($1)
        sub(/.*"vocab_size":/, "", header)
        size = header + 0
    }
    vllm = engine ~ /^vllm/
    sglang = engine ~ /^sglang/
    line = $1 (vllm || sglang ? "" : " --temp 1")
    for (i = 2; i < NF; i += 2) {
        value = $(i + 1)
        if (!vllm && ($i == "--ban" || $i == "--allow"))
            continue
        if (sglang && ($i == "--top-k" && value == 0 || value ~ /inf/))
            continue
        if (!vllm && !sglang && $i == "--top-k" && value + 0 >= size)
            continue
        line = line " " $i " " value
    }
    if (vllm || sglang)
        every(7, "--min-tokens 9 --stop-token 1")
    if (vllm)
        every(5, "--ban-sequence 2,2 --ban-sequence " (size > 10 ? "6,10,6" : "3,0,3"))
    if (!vllm && !sglang) {
        every(3, "--min-keep " (2 + NR % 4))
        every(4, "--xtc-probability 0.6 --xtc-threshold " (NR % 8 ? 0.1 : 0.02))
        every(5, "--repeat-last-n " (NR % 10 ? 6 : -1))
    }
    print line
}
