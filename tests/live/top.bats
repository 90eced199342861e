# The layout for partial rows, as another program writes it.
load ../common

@test "the NumPy writer in logits(5) gives the rows of pack --top" {
    sed -n '/^import struct/,/^\.EE/{/^\.EE/d; s/\\-/-/g; s/\\(aq/'\''/g; s/\\e/\\/g; p}' \
        "$ROOT/man/logits.5" >writer.py
    sample pack "$ROOT/data/gpt2.logits.zst" --to-dtype f32 -o - --layout rows | zstd -dc | tail -n +2 >bare
    "$DEPS/venv/bin/python" -c 'import numpy as np
np.save("rows.npy", np.fromfile("bare", "<f4").reshape(47, -1)[:, :-1])'
    "$DEPS/venv/bin/python" writer.py
    sample pack rows.npy --top 20 -o ours.logits
    answers() {
        sample -q -s 1 --top-p 0.5 --format jsonl --n-probs 20 "$1" |
            jq -c 'walk(if type == "number" then . * 1e5 | round else . end)'
    }
    same "$(answers top.logits)" "$(answers ours.logits)"
    same "$(answers top.logits | jq -sc 'map(.certain) | unique')" '[false,true]'
}
