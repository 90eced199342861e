"""Times transformers' default sampling on a native f32 dump; prints the mean µs a token.

The steps are those of generate(do_sample=True) after the model: top-k 50, softmax, multinomial.
"""

import argparse
import json
import sys
import time

import numpy as np
import torch
from transformers import LogitsProcessorList, TopKLogitsWarper


def read_rows(path: str, limit: int) -> torch.Tensor:
    with open(path, "rb") as file:
        magic, _, text = file.readline(1 << 26).partition(b" ")
        if magic != b"LOGITS/1":
            sys.exit(f"{path}: not an uncompressed native dump")
        header = json.loads(text)
        if (header.get("dtype", "f32"), header.get("layout", "rows")) != ("f32", "rows"):
            sys.exit(f"{path}: the dtype must be f32, and the layout rows")
        size = header["vocab_size"]
        width = size + bool(header.get("tokens"))
        values = np.fromfile(file, "<f4", limit * width)
    if len(values) < width:
        sys.exit(f"{path}: no row")
    rows = values[: len(values) // width * width].reshape(-1, 1, width)
    return torch.from_numpy(rows[..., :size].copy())


def seconds_for(rows: torch.Tensor) -> float:
    processors = LogitsProcessorList([TopKLogitsWarper(top_k=50)])
    history = torch.LongTensor([[0]])
    start = time.perf_counter()
    for row in rows:
        torch.multinomial(processors(history, row).softmax(dim=-1), num_samples=1)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump")
    parser.add_argument("--rows", type=int, default=256, help="the most rows to time (256)")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = read_rows(arguments.dump, arguments.rows)
    with torch.no_grad():
        seconds_for(rows[:4])  # the first calls load kernels
        print(f"{seconds_for(rows) / len(rows) * 1e6:.1f}")


if __name__ == "__main__":
    main()
