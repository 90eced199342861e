# Needs trials.bash.

# later_trials COUNT [VOCAB_SIZE DUMP TRIALS]...: llama.cpp's trials, for its later versions. None has
# a negative window. Every fourth has DRY and a prompt longer than DRY's default window, and of the
# others some end in a greedy choice among logits that have overflowed.
later_trials() {
    trials llama.cpp "$@"
    sed -i -E -e 's/--repeat-last-n -1/--repeat-last-n 30/' \
        -e '0~4s/ --prompt-ids ([^ ]+)/ --dry-multiplier 1 --prompt-ids \1,\1,\1,\1/' \
        -e '1~20s/ --top-k .*/ --repeat-penalty 2e-38 --temp 0 --samplers penalties;temperature/' \
        trials
}
