"""The tokens that the program gives for rows in memory."""

import subprocess

import torch

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def tokens(rows, *flags):
    layout = ["--vocab-size", rows.shape[1], "--dtype", DTYPES[rows.dtype]]
    printed = subprocess.check_output(
        ["sample", "-q", "--format", "ids", *map(str, [*layout, *flags])],
        input=rows.detach().contiguous().view(torch.uint8).numpy().tobytes(),
    )
    assert printed
    return [int(word) for word in printed.split()]
