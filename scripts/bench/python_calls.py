"""Figures that need a process of their own. Each command prints numbers on one line.

python_calls.py calls CLIENT DUMP         microseconds: C, numpy, torch, transformers
python_calls.py requests DUMP             microseconds: see library.py
python_calls.py memory CLIENT SETTING...  MB that 1,000 samplers and a workspace add
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

WIDEST = 262144
SAMPLERS = 1000
PROMPT_LENGTH = 512
CALLS = 2048


class Client:
    """scripts/bench/client.c"""

    def __init__(self, path: str, size: int, settings: Sequence[str], samplers: int) -> None:
        self.library = ctypes.CDLL(path)
        self.library.client_new.restype = ctypes.c_void_p
        self.library.client_sample.restype = ctypes.c_uint64
        words = (ctypes.c_char_p * (len(settings) + 1))(*(word.encode() for word in settings))
        made = self.library.client_new(ctypes.c_size_t(size), words, ctypes.c_size_t(samplers))
        self.handle = ctypes.c_void_p(made)

    def prompt(self, sampler: int, ids: Any) -> None:
        place, count = ctypes.c_size_t(sampler), ctypes.c_size_t(len(ids))
        self.library.client_prompt(self.handle, place, ctypes.c_void_p(ids.ctypes.data), count)

    def sample(self, sampler: int, row: Any) -> int:
        logits = ctypes.c_void_p(row.ctypes.data)
        return int(self.library.client_sample(self.handle, ctypes.c_size_t(sampler), logits))


def timed(call: Callable[[Any], object], argument: Any) -> Callable[[], int]:
    def run() -> int:
        start = time.perf_counter_ns()
        call(argument)
        return time.perf_counter_ns() - start

    return run


def calls(path: str, dump: str) -> None:
    """Our three callers take turns on one row in cache, with the same seed and so the same work."""
    import logit_sample
    import torch
    import transformers

    from python_peers import read_rows

    torch.set_num_threads(1)
    rows = read_rows(dump, 256)[:, 0]
    size = rows.shape[1]
    tensor = torch.empty(size)
    array = tensor.numpy()
    client = Client(path, size, ["seed", "5", "top-p", "0.95", "min-p", "0.05", "temp", "0.8"], 1)
    ours = [logit_sample.Sampler(size, seed=5, top_p=0.95, min_p=0.05, temp=0.8) for _ in range(2)]
    turns = [
        lambda: client.sample(0, array),
        timed(ours[0].sample, array),
        timed(ours[1].sample, tensor),
    ]
    totals = [0, 0, 0]
    for call in range(CALLS):
        tensor.copy_(rows[call % len(rows)])
        for turn in range(len(turns)):
            who = (call + turn) % len(turns)
            array.max()
            totals[who] += turns[who]()

    processors = transformers.LogitsProcessorList(
        [
            transformers.TopPLogitsWarper(0.95),
            transformers.MinPLogitsWarper(0.05),
            transformers.TemperatureLogitsWarper(0.8),
        ]
    )
    history = torch.LongTensor([[0]])

    def theirs(row: Any) -> None:
        torch.multinomial(processors(history, row).softmax(dim=-1), num_samples=1)

    peer = [timed(theirs, tensor.copy_(row)[None])() for row in rows[:65]][1:]
    print(*(total / CALLS / 1e3 for total in totals), sum(peer) / len(peer) / 1e3)


def requests(dump: str) -> None:
    """The batch's 64 rows are more than the cache holds."""
    from logit_sample import Sampler, sample_batch

    from python_peers import read_rows

    rows = read_rows(dump, 64)[:, 0].contiguous()
    size = rows.shape[1]
    texts = [b"token %d" % token for token in range(size)]
    samplers = [Sampler(size, seed=i, top_p=0.95, min_p=0.05, temp=0.8) for i in range(len(rows))]

    def median_us(call: Callable[[Any], object], argument: Any) -> float:
        return statistics.median(timed(call, argument)() for _ in range(15)) / 1e3

    for given in texts, Sampler(size, texts=texts):
        print(median_us(lambda own: Sampler(size, dry_multiplier=0.8, texts=own), given), end=" ")
    one_by_one = median_us(lambda batch: list(map(Sampler.sample, samplers, batch)), rows)
    at_once = median_us(lambda batch: sample_batch(samplers, batch), rows)
    print(one_by_one / len(rows), at_once / len(rows))


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def memory(path: str, *settings: str) -> None:
    """Each sampler has a prompt of its own, and draws from four rows."""
    random = np.random.default_rng(1)
    rows = (3 * random.standard_normal((4, WIDEST))).astype(np.float32)
    prompts = random.zipf(1.2, (SAMPLERS, PROMPT_LENGTH)).astype(np.uint32) % WIDEST
    before = resident_mb()
    client = Client(path, WIDEST, settings, SAMPLERS)
    for sampler, prompt in enumerate(prompts):
        client.prompt(sampler, prompt)
        for row in rows:
            client.sample(sampler, row)
    print(resident_mb() - before)


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "calls": calls,
        "requests": requests,
        "memory": memory,
    }
    commands[sys.argv[1]](*sys.argv[2:])
