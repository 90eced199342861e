"""What the benchmark's sections share: rows, clocks, and tables that hold figures to targets."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent
DEPS = Path(os.environ.get("SAMPLE_DEPS") or Path.home() / ".cache/sample")

# Rows of the largest vocabulary.
WIDE_ROWS = 256


@dataclass
class Timing:
    """Microseconds a token."""

    mean: float
    median: float
    p99: float
    fallbacks: float  # a count of rows


@dataclass
class Bench:
    build: Path
    scratch: Path
    kernel: str
    misses: list[str] = field(default_factory=list)
    plotted: dict[str, dict[str, float]] = field(default_factory=dict)  # by chain, then by sampler
    floors: dict[tuple[Path | str, str], float] = field(default_factory=dict)

    @property
    def sample(self) -> str:
        return str(self.build / "sample")

    def python_package(self) -> Path:
        """A folder with logit_sample in it, built from this source on the first call."""
        site = self.scratch / "site"
        if not site.exists():
            pip = sys.executable, "-m", "pip", "install", "-q", "--no-deps"
            output(*pip, "--target", site, SCRIPTS.parent)
        return site

    def time(
        self, rows: Path | str, chains: Sequence[str], calls: int = WIDE_ROWS, **other: str
    ) -> list[Timing]:
        """`other` may name a timer, and its who, dtype, kernel or place: see timer.c."""
        given = {"timer": "timer", "who": "sample", "dtype": "f32", "place": "cached", **other}
        arguments = given["who"], rows, given["dtype"], given.get("kernel", self.kernel)
        printed = output(
            self.build / given["timer"], *arguments, given["place"], str(calls), *chains
        )
        return [Timing(*map(float, line.split("\t")[:-1])) for line in printed.splitlines()]

    def floor(self, rows: Path | str, place: str = "cached") -> float:
        """It is timed once in a run, with the vectors that read these rows fastest."""
        if (rows, place) not in self.floors:
            passes = ["floor", "floor512"] if "avx512" in kernels() else ["floor"]
            times = [self.time(rows, [""], 2 * WIDE_ROWS, who=w, place=place)[0] for w in passes]
            self.floors[rows, place] = min(timing.mean for timing in times)
        return self.floors[rows, place]

    def at_least(self, name: str, value: float, target: float | None) -> str:
        return self.judge(name, value, target, target is None or value >= target, ">=")

    def at_most(self, name: str, value: float, target: float | None) -> str:
        return self.judge(name, value, target, target is None or value <= target, "<=")

    def judge(self, name: str, value: float, target: float | None, met: bool, sign: str) -> str:
        if target is None:
            return figure(value)
        if not met:
            self.misses.append(f"{name}: {figure(value)}, not {sign} {target:g}")
        return f"{figure(value)} ({sign}{target:g}{'' if met else ' MISSED'})"


def kernels() -> list[str]:
    return ["avx512", "avx2"] if "avx512vl" in Path("/proc/cpuinfo").read_text() else ["avx2"]


def figure(value: float) -> str:
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def output(*command: Path | str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def real_rows(model: str, count: int) -> Path:
    """Made once, where the live tests keep theirs."""
    path = DEPS / "rows" / f"{model.split('/')[-1]}-{count}.logits"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        command = [sys.executable, str(SCRIPTS / "dump_logits.py"), "--model", model]
        with partial.open("wb") as file:
            subprocess.run([*command, "--rows", str(count)], check=True, stdout=file)
        partial.rename(path)
    return path


def wide_rows() -> Path:
    return real_rows("FacebookAI/xlm-roberta-base", WIDE_ROWS)


def runner(*command: Path | str) -> Callable[[], None]:
    def run() -> None:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return run


def median_ms(rounds: int, *contestants: Callable[[], None]) -> list[float]:
    """The median milliseconds of each, run in turn, after a round that warms the caches."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds + 1):
        for contestant, own in zip(contestants, times, strict=True):
            start = time.perf_counter()
            contestant()
            own.append((time.perf_counter() - start) * 1e3)
    return [statistics.median(own[1:]) for own in times]


def peak_mb(scratch: Path, feed: Sequence[Path | str], *command: Path | str) -> float:
    """Peak resident memory. `feed` are files to pipe in, so that no mapping counts."""
    report = scratch / "peak"
    with subprocess.Popen(["cat", *feed, "/dev/null"], stdout=subprocess.PIPE) as cat:
        timed = ["time", "-f", "%M", "-o", report, *command]
        subprocess.run(
            list(map(str, timed)), check=True, stdin=cat.stdout, stdout=subprocess.DEVNULL
        )
    return int(report.read_text()) / 1024


def table(title: str, heading: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(heading, *lines, strict=True)]
    print(f"\n{title}\n")
    for first, *rest in (heading, *lines):
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(first.ljust(widths[0]), *cells, sep="  ", flush=True)
