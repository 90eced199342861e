"""rounding_faults.py DUMP RUNS [PATTERN]: `sample check` under ties, bf16 and noise, and its power.

Engines draw from real rows. Each honest one has RUNS runs, and each faulty one a tenth of that.
PATTERN chooses among the lines. Fails if an honest engine does not pass in more than 3 runs of
1,000, or if a fault is caught in fewer than 9 of 10.

Each row is cut to its 64 leading tokens, in the order of their ids. The chains have a top-k of 40
before any other cut, so that changes no distribution.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace

import numpy as np
from analysis_rules import read_dump

WIDTH = 64
CLAIM = "--top-k 40 --top-p 0.9 --temp 0.8"
ORDER = "--samplers top_k;top_p;min_p;temperature"


def bf16(rows):
    bits = rows.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def softmax(logits):
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


@dataclass
class Engine:
    """In numpy. As it stands, it is honest."""

    rows: int = 500
    flags: str = f"{CLAIM} {ORDER}"
    top_near_20: bool = False  # where bf16 has steps of 1/8; GPT-2's own logits are near -100
    sees_bf16: bool = False
    saved_as_bf16: bool = False
    noise: float = 0  # the standard deviation of what a second pass adds
    asks_noise: bool = False  # --noise is not measured, but what a first report names
    processed: bool = False
    higher_id_wins: bool = False
    keeps_ties: bool = False
    heats_first: bool = False
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.9
    min_p: float = 0
    extra: int = 0  # tokens that top-p keeps beyond its boundary
    reuses: str = ""  # the draw that has the same numbers in all rows: "rank", "id" or "race"

    def run(self, rows, generator):
        """The claim, the final probabilities, and the tokens."""
        places = np.arange(WIDTH)
        order = np.argsort(-rows[:, :: -1 if self.higher_id_wins else 1], kind="stable")
        order = WIDTH - 1 - order if self.higher_id_wins else order
        logits = np.take_along_axis(rows, order, 1).astype(np.float64)
        kept = logits >= logits[:, [self.top_k - 1]] if self.keeps_ties else places < self.top_k
        p = softmax(logits / (self.temperature if self.heats_first else 1)) * kept
        total = p.sum(1, keepdims=True)
        count = (np.cumsum(p, 1) - p < self.top_p * total).sum(1, keepdims=True) + self.extra
        kept = kept & (places < np.maximum(count, 1)) & (p >= self.min_p * p[:, :1])
        p = softmax(logits / self.temperature) * kept
        p /= p.sum(1, keepdims=True)
        by_id = np.empty_like(p)
        np.put_along_axis(by_id, order, p, 1)
        numbers = generator.random((1 if self.reuses else len(rows), 1))
        if self.reuses == "race":
            tokens = np.argmax(by_id / generator.exponential(size=WIDTH), 1)
        elif self.reuses == "rank":
            tokens = order[np.arange(len(rows)), (np.cumsum(p, 1) < numbers).sum(1)]
        else:
            tokens = (np.cumsum(by_id, 1) < numbers).sum(1)
        return self.flags, by_id, tokens


class Transformers(Engine):
    """Its own stages and draw, with mixed settings. generate() gives them bf16 rows as float32."""

    def run(self, rows, generator):
        import torch
        import transformers

        temperature, top_k, top_p, min_p = (
            generator.choice(values).item()
            for values in ([0.3, 0.7, 1.0, 1.3], [5, 20, 40], [0.5, 0.9, 0.95, 1], [0, 0.05])
        )
        scores = torch.from_numpy(rows)
        for stage in (
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ):
            scores = stage(None, scores)
        torch.manual_seed(generator.integers(2**31))
        p = scores.softmax(1)
        flags = f"--temp {temperature} --top-k {top_k} --top-p {top_p} --min-p {min_p}"
        return f"--as transformers {flags}", p.numpy(), torch.multinomial(p, 1)[:, 0].numpy()


HALF = Engine(sees_bf16=True)
HONEST = {
    "bf16, the higher id wins": replace(HALF, higher_id_wins=True),
    "bf16, the higher id wins, 2000 rows": replace(HALF, higher_id_wins=True, rows=2000),
    "bf16, top-k keeps ties": replace(HALF, keeps_ties=True),
    "bf16, top-k keeps ties, as vllm": replace(
        HALF, keeps_ties=True, heats_first=True, flags=f"{CLAIM} --as vllm"
    ),
    "float32 saved as bf16": Engine(saved_as_bf16=True),
    "float32 saved as bf16, near 20": Engine(saved_as_bf16=True, top_near_20=True),
    "noise 0.01": Engine(noise=0.01),
    "noise 0.05": Engine(noise=0.05),
    "noise 0.05, as the report names it": Engine(noise=0.05, asks_noise=True),
    "noise 0.0001, processed": Engine(noise=1e-4, processed=True),
    "transformers in bf16": Transformers(sees_bf16=True, top_near_20=True),
}

# Few tokens often pass under a wrong claim. What they rule out must still be false.
MISCLAIMED = {
    f"82 tokens as temperature {value}": Engine(rows=82, flags=f"{CLAIM} {ORDER} --temp {value}")
    for value in (0.6, 1.1)
}

LONG = Engine(rows=2000)
FAULTS = {
    "top-p 0.8": Engine(top_p=0.8),
    "top-k 10": Engine(top_k=10),
    "min-p 0.1": Engine(min_p=0.1),
    "temperature 1": replace(LONG, temperature=1),
    "temperature before top-p": replace(LONG, heats_first=True),
    "top-k ignored": replace(LONG, top_k=WIDTH),
    "top-p one token long": replace(LONG, extra=1),
    "top-p one token short": replace(LONG, extra=-1),
    "always greedy": replace(LONG, top_k=1),
    **{f"numbers reused, {draw}": replace(LONG, reuses=draw) for draw in ("rank", "id", "race")},
}


def check(folder, flags):
    command = f"sample check -q rows.npy --recorded ids.npy --list 0 --format jsonl {flags}"
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, check=False)
    return json.loads(done.stdout)


def summary(engine, all_rows, generator, folder):
    """Of one run, on rows from a random place."""
    first = generator.integers(len(all_rows) - engine.rows + 1)
    rows = all_rows[first : first + engine.rows]
    if engine.top_near_20:
        rows = rows - rows.max(1, keepdims=True) + 20
    # A shift changes no distribution, but gives each run other errors of rounding.
    rows = rows + generator.random((len(rows), 1), np.float32)
    rows = bf16(rows) if engine.sees_bf16 else rows
    flags, p, tokens = engine.run(rows, generator)
    if engine.noise:
        errors = generator.standard_normal((2, *rows.shape), np.float32) * engine.noise
        rows = rows + errors[0]
        if not engine.asks_noise:
            # The largest logit difference that sample diff finds in yet another pass.
            flags += f" --noise {np.ptp(errors[1], axis=1).max() / 2}"
    np.save(f"{folder}/rows.npy", bf16(rows) if engine.saved_as_bf16 else rows)
    np.save(f"{folder}/ids.npy", tokens)
    if engine.processed:
        np.save(f"{folder}/after.npy", p.astype(np.float32))
        flags += " --processed after.npy"
    found = check(folder, flags)
    if engine.asks_noise and "noise_needed" in found:
        return check(folder, f"{flags} --noise {found['noise_needed']}")
    return found


def rules_out_truth(found):
    bounds = found.get("rules_out", {})
    below = {"temp_below": 0.8, "top_k_below": 40, "top_p_below": 0.9}
    return (bounds.get("temp_above") or math.inf) < 0.8 or any(
        (bounds.get(key) or 0) > value for key, value in below.items()
    )


def main():
    runs, pattern = int(sys.argv[2]), "".join(sys.argv[3:])
    whole = read_dump(sys.argv[1])[0]
    rows = np.array([row[np.sort(np.argpartition(-row, WIDTH)[:WIDTH])] for row in whole])
    missed = []

    def count(name, engine, total, counts, allowed):
        if not re.search(pattern, name):
            return
        generator = np.random.default_rng(2026)
        with tempfile.TemporaryDirectory() as folder:
            seen = sum(counts(summary(engine, rows, generator, folder)) for _ in range(total))
        print(f"{name}: {seen} of {total}", flush=True)
        if not allowed(seen / total):
            missed.append(name)

    for name, engine in HONEST.items():
        count(f"no pass, {name}", engine, runs, lambda it: not it["ok"], lambda x: x <= 0.003)
    for name, engine in MISCLAIMED.items():
        count(f"truth ruled out, {name}", engine, runs, rules_out_truth, lambda x: x <= 0.003)
    # The steps of bf16 near -100 hide some faults, so those lines only count.
    for kind, changes, least in (
        ("float32", {}, 0.9),
        ("bf16 near 20", {"sees_bf16": True, "top_near_20": True}, 0.9),
        ("bf16 near -100", {"sees_bf16": True}, 0),
    ):
        for name, engine in FAULTS.items():
            count(
                f"caught in {kind}, {name}",
                replace(engine, **changes),
                runs // 10,
                lambda it: it["ok"] is False,
                lambda x, least=least: x >= least,
            )
    sys.exit(f"missed: {missed}" if missed else 0)


main()
