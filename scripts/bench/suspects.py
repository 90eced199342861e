"""The search of `check --suspects`, beside a numpy sampler that only makes the same rows."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt

from bench import Bench, figure, median_ms, output, table, wide_rows

ROWS = 16
Row = npt.NDArray[np.float32]

# The claim, and what the sampler does in its place: (top-k, top-p, min-p, temperature first).
CASES = {
    "usual chain, honest": ((40, 0.95, 0.05, False), (40, 0.95, 0.05, False)),
    "usual chain, temperature first": ((40, 0.95, 0.05, False), (40, 0.95, 0.05, True)),
    "top-k 0, honest": ((0, 0.95, 0.05, False), (0, 0.95, 0.05, False)),
    "top-k 0, temperature first": ((0, 0.95, 0.05, False), (0, 0.95, 0.05, True)),
    "no cut, honest": ((0, 1.0, 0.0, False), (0, 1.0, 0.0, False)),
}
TEMPERATURE = 0.8


def processed(row: Row, top_k: int, top_p: float, min_p: float, temperature_first: bool) -> Row:
    order = np.argsort(-row)[: top_k or None]
    weights = np.exp((row[order] - row.max()) / (TEMPERATURE if temperature_first else 1))
    count = (np.cumsum(weights / weights.sum()) < top_p).sum() + 1 if top_p < 1 else len(order)
    kept = order[:count][weights[:count] >= min_p]
    result = np.full_like(row, -np.inf)
    result[kept] = row[kept] / TEMPERATURE
    return result


def search(bench: Bench, raw: Path, after: Path, flags: list[str]) -> tuple[float, int]:
    """The milliseconds of the whole process, and how many suspects it tried."""
    command = [bench.sample, "check", str(raw), "--processed", str(after), "--suspects", *flags]
    printed: list[str] = []

    def run() -> None:
        done = subprocess.run([*command, "--format", "jsonl"], stdout=subprocess.PIPE, text=True)
        if done.returncode > 1:
            raise RuntimeError(f"{command} failed")
        printed[:] = done.stdout.splitlines()

    return median_ms(3, run)[0], json.loads(printed[-1])["suspects"]["tried"]


def suspects(bench: Bench) -> None:
    raw, after = bench.scratch / "suspects.logits", bench.scratch / "processed.npy"
    output(
        bench.sample, "pack", "-q", "--rows", f":{ROWS}", "--layout", "rows", "-o", raw, wide_rows()
    )
    with raw.open("rb") as file:
        size = json.loads(file.readline().removeprefix(b"LOGITS/1"))["vocab_size"]
        rows = np.frombuffer(file.read(), "<f4").reshape(ROWS, -1)[:, :size]
    lines = []
    for name, ((top_k, top_p, min_p, _), real) in CASES.items():
        start = time.perf_counter()
        made = [processed(row, *real) for row in rows]
        numpy_ms = (time.perf_counter() - start) * 1e3
        np.save(after, made)
        flags = f"--top-k {top_k} --top-p {top_p} --min-p {min_p} --temp {TEMPERATURE}".split()
        ms, tried = search(bench, raw, after, flags)
        lines.append(
            [name, str(tried), bench.at_most(f"suspects, {name}", ms, 1000), figure(numpy_ms)]
        )
    title = f"check --processed --suspects on {ROWS} real rows of {size:,}; milliseconds"
    table(title, ["case", "suspects", "the search", "numpy, one chain"], lines)
