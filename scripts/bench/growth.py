"""Jobs whose cost could grow with their square, each at one size and at ten times that size."""

import json
import random
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench import Bench, output, table

ROUNDS = 3

# A cost may grow by half more than its job, since a larger job fits the caches less well.
SLACK = 1.5

DRY = ("--dry-sequence-breaker", "none", "--dry-multiplier")

# Writes the input of a job of this size into a folder, and returns the arguments of `sample`.
Job = Callable[[Path, int], list[str]]


def rows_file(folder: Path, rows: np.typing.ArrayLike) -> str:
    np.save(folder / "rows.npy", np.asarray(rows, "f4"))
    return str(folder / "rows.npy")


def batch(folder: Path, sequences: int) -> list[str]:
    rows = np.random.default_rng(1).normal(size=(sequences, 16, 4096)).astype("f4")
    np.save(folder / "ids.npy", np.pad(rows.argmax(axis=-1), ((0, 0), (1, 0))))  # with a prompt
    output("zstd", "-q", "--rm", rows_file(folder, rows))
    flags = ["--batch", "all", "--batch-axis", "0", "--temp", "0"]
    return ["check", *flags, "--sequences", f"{folder}/ids.npy", f"{folder}/rows.npy.zst"]


def loop(base: float, slips: float = 0) -> Job:
    """The model repeats three tokens, except in a share of rows. DRY is too weak to change that."""

    def job(folder: Path, rows: int) -> list[str]:
        draw = random.Random(1).random
        tokens = [3 if draw() < slips else row % 3 for row in range(rows)]
        flags = ["--temp", "0", *DRY, "1e-38", "--dry-base", str(base)]
        return [*flags, rows_file(folder, 9 * np.eye(4)[tokens])]

    return job


def few_tokens(*flags: str) -> Job:
    return lambda folder, rows: ["-s", "1", *flags, rows_file(folder, np.zeros((rows, 16)))]


def long_text(folder: Path, tokens: int) -> list[str]:
    runner = shlex.join(["sh", "-c", "echo 9 0; exec sed -u 's/.*/9 0/'"])
    return ["sweep", "--temp", "0", "-n", str(tokens), "--exec", runner]


def stop_string(folder: Path, size: int) -> list[str]:
    """The text is twice as long as the string, and matches all of it but the last byte."""
    (folder / "vocab.json").write_text(json.dumps({"a": 0, "b": 1}))
    flags = ["--temp", "0", "--vocab", f"{folder}/vocab.json", "--stop", "a" * (size - 1) + "b"]
    return [*flags, rows_file(folder, [[9, 0]] * 2 * size)]


JOBS: list[tuple[str, int, Job]] = [
    ("check --batch all on .npy.zst, sequences", 16, batch),
    ("DRY at base 1.001 in a loop, rows", 5000, loop(1.001)),
    ("the same at base 1.01", 5000, loop(1.01)),
    ("the same at base 1", 5000, loop(1)),
    ("base 1.001, a slip in 1% of rows", 5000, loop(1.001, 0.01)),
    ("DRY on 16 tokens, rows", 5000, few_tokens(*DRY, "0.8")),
    ("--no-repeat-ngram 8 on 16 tokens, rows", 5000, few_tokens("--no-repeat-ngram", "8")),
    ("a sweep's text of one token, tokens", 20000, long_text),
    ("a stop string that nearly matches, bytes", 5000, stop_string),
]


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def least_seconds(commands: list[list[str]], measure: Callable[[list[str]], float]) -> list[float]:
    rounds = [[measure(command) for command in commands] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def new_folder(bench: Bench) -> Path:
    folder = bench.scratch / f"growth-{len(list(bench.scratch.iterdir()))}"
    folder.mkdir()
    return folder


def record_calls(folder: str) -> None:
    """Prints the CPU seconds of what record() does for each call of generate, with no model."""
    from logit_sample._dump import DumpWriter, new_files

    def call() -> None:
        DumpWriter(new_files(folder), {"vocab_size": 8}, None).add(np.zeros(8, "f4"), 0)

    old, calls = set(Path(folder).iterdir()), 100
    call()  # the first lists the folder
    start = time.process_time()
    for _ in range(calls):
        call()
    print((time.process_time() - start) / calls)
    for path in set(Path(folder).iterdir()) - old:
        path.unlink()


def record_command(bench: Bench, files: int) -> list[str]:
    folder = new_folder(bench)
    for number in range(1, files + 1):
        (folder / f"2026-01-01T00-00-00Z-{number:04}.logits").touch()
    return ["env", f"PYTHONPATH={bench.python_package()}", sys.executable, __file__, str(folder)]


def growth(bench: Bench) -> None:
    lines = []

    def add(name: str, size: int, small: float, large: float, job_growth: int) -> None:
        ratio = bench.at_most(f"ten times the size, {name}", large / small, SLACK * job_growth)
        lines.append([name, f"{size:,}", f"{small:.2g}", f"{large:.2g}", ratio])

    for name, size, job in JOBS:
        commands = [[bench.sample, *job(new_folder(bench), n), "-q"] for n in (size, 10 * size)]
        start, small, large = least_seconds([[bench.sample, "--version"], *commands], cpu_seconds)
        add(name, size, small - start, large - start, 10)
    commands = [record_command(bench, files) for files in (10_000, 100_000)]
    small, large = least_seconds(commands, lambda command: float(output(*command)))
    add("a call under record(), files in the folder", 10_000, small, large, 1)
    table("Ten times the size, in CPU seconds", ["job", "size", "1x", "10x", "growth"], lines)


if __name__ == "__main__":
    record_calls(sys.argv[1])
