"""Dumps that list only their leading tokens: size, certainty, and the time to replay them."""

import json
import subprocess
from pathlib import Path

from bench import (
    WIDE_ROWS,
    Bench,
    figure,
    median_ms,
    output,
    peak_mb,
    runner,
    table,
)
from bench import wide_rows as rows
from chains import LONG, USUAL

CHAINS = {
    "top-k 40 chain": USUAL,
    "top-k 0 chain": LONG,
    "--as llama.cpp@2026-05": "--as llama.cpp@2026-05",
    "--as llama.cpp@2026-05 --top-k 0": "--as llama.cpp@2026-05 --top-k 0",
}

# Copies of the rows that make a run long enough to hide the start of the process.
COPIES = 4
MILLION_COPIES = 4096


def sample_time_us(bench: Bench, dump: Path, count: int) -> float:
    command = [bench.sample, "--replay", "--timings", "none", "-q", str(dump)]
    return median_ms(3, runner(*command))[0] * 1e3 / count


def certain_share(bench: Bench, dump: Path) -> float:
    printed = output(bench.sample, "-q", "--replay", "--format", "jsonl", dump)
    return 100 * sum(json.loads(line)["certain"] for line in printed.splitlines()) / WIDE_ROWS


def replay(bench: Bench) -> None:
    full, top, one = (bench.scratch / name for name in ("full.zst", "top.zst", "one.zst"))
    lines = []
    for name, flags in CHAINS.items():
        chain = [*flags.split(), "-s", "1", "-q"]
        output(bench.sample, "pack", *chain, "-o", full, *[rows()] * COPIES)
        output(bench.sample, "pack", *chain, "--top", "256", "-o", top, *[rows()] * COPIES)
        output(bench.sample, "pack", *chain, "--top", "256", "-o", one, rows())
        runs: list[list[Path | str]] = [[full], [top], [full, "-j1"]]
        slow, fast, alone = median_ms(
            5, *(runner(bench.sample, "-q", "--replay", *run) for run in runs)
        )
        size = one.stat().st_size / WIDE_ROWS / 1e3
        lines.append(
            [
                name,
                bench.at_most(f"--top 256, {name}, kB", size, 2),
                bench.at_least(f"--top 256, {name}, certain", certain_share(bench, one), 100),
                figure(slow),
                figure(fast),
                bench.at_least(f"--top 256, {name}, replay", slow / fast, 50),
                figure(alone / fast),
            ]
        )
    heading = ["chain", "kB a row", "% certain", "full pack, ms", "--top 256, ms", "gain"]
    heading.append("over -j 1")
    table(f"--top 256, and the replay of {COPIES * WIDE_ROWS} real rows", heading, lines)


def growth(bench: Bench) -> None:
    """The same lists, in a longer stream and under a header that claims a wider vocabulary."""
    plain, stream = bench.scratch / "top.logits", bench.scratch / "stream.logits"
    lines = []
    for listed, width, copies in (
        (20, 250002, MILLION_COPIES // 16),
        (20, 250002, MILLION_COPIES),
        (20, 1 << 24, MILLION_COPIES),
        (256, 250002, MILLION_COPIES // 16),
    ):
        chain = [*USUAL.split(), "-s", "1", "-q"]
        output(bench.sample, "pack", *chain, "--top", str(listed), "-o", plain, rows())
        header, body = plain.read_bytes().split(b"\n", 1)
        with stream.open("wb") as file:
            fields = json.loads(header.split(b" ", 1)[1])
            fields.pop("rows", None)
            line = json.dumps(fields | {"vocab_size": width})
            file.write(header.split(b" ")[0] + f" {line}\n".encode())
            for _ in range(copies):
                file.write(body)
        count = copies * WIDE_ROWS
        subprocess.run(["sync"], check=True)
        time = sample_time_us(bench, stream, count)
        memory = peak_mb(bench.scratch, [stream], bench.sample, "-q", "--replay")
        lines.append([str(listed), f"{width:,}", f"{count:,}", figure(time), figure(memory)])
    heading = ["listed", "vocabulary", "rows", "microseconds a row", "MB"]
    table("Time and memory of a replay, top-k 40 chain", heading, lines)


def partial(bench: Bench) -> None:
    replay(bench)
    growth(bench)
