#!/usr/bin/env bats
# Files that the installed libraries and llama.cpp write afresh, and other programs that read ours.
load ../common

@test "freshly written files pass the tests of the stored ones" {
    "$DEPS/venv/bin/python" "$ROOT/tests/live/write_dumps.py" fresh "$DEPS/conda/bin"
    same "$(ls fresh)" "$(ls "$ROOT/tests/dumps")"
    DUMPS=$PWD/fresh bats "$ROOT/tests/input/formats.bats"
}

@test "--to-dtype rounds as torch does, and Python's zstandard reads a pack" {
    "$DEPS/venv/bin/python" - <<'END'
import json, subprocess
import numpy as np, torch, zstandard

rng = np.random.default_rng(1)
values = (rng.uniform(-1, 1, 200_000) * 2.0 ** rng.integers(-30, 16, 200_000)).astype("f4")
values.view("u4")[::2] &= 0xFFFFF000  # many ties
np.save("row.npy", values)
for name, dtype in ("f16", torch.float16), ("bf16", torch.bfloat16):
    subprocess.run(f"sample pack row.npy --to-dtype {name} --layout planes -o out.zst".split(), check=True)
    with open("out.zst", "rb") as file:
        content = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).readall()
    line, planes = content.split(b"\n", 1)
    assert json.loads(line[9:])["rows"] == 1
    stored = np.frombuffer(planes, "u1").reshape(2, -1).T.copy().view("i2").ravel()
    assert (stored == torch.from_numpy(values).to(dtype).view(torch.int16).numpy()).all(), name
END
}

@test "the NumPy writer in logits(5) gives the rows of pack --top" {
    block_with 'import struct' logits.5 >writer.py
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
