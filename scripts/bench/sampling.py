"""Sampling alone, with the row in cache, beside libllama, Highway, transformers and the floor."""

import itertools
import sys
from pathlib import Path

from bench import (
    HEADLINE,
    SCRIPTS,
    USUAL,
    WIDE_ROWS,
    Bench,
    Timing,
    figure,
    output,
    real_rows,
    table,
    wide_rows,
)

# Each chain's name, flags, least gain over libllama and greatest multiple of the floor.
CHAINS = [
    ("top-k 0 chain", HEADLINE, 80, 1.3),
    ("top-k 40 chain", USUAL, 10, 2),
    ("--top-p 0.9", "--top-p 0.9", 30, 3),
    ("no flags", "", 30, 3),
    ("--top-k 40", "--top-k 40", 10, 1.3),
    ("--min-p 0.05", "--min-p 0.05", 10, 1.3),
    ("--temp 0", "--temp 0", 10, 1.3),
]

STAGES = [
    "-l 5+1 -l 999-2 --ban 7",
    "--repeat-penalty 1.1",
    "--dry-multiplier 0.8",
    "--top-n-sigma 1",
    "--typical 0.9",
    "--epsilon-cutoff 0.0003",
    "--eta-cutoff 0.0003",
    "--xtc-probability 1",
    "--temp 0.8",
    "--dynatemp-range 0.5",
    "--mirostat 1",
    "--mirostat 2",
    "--adaptive-target 0.5",
]

# libllama has none of these but min-keep, so they are held to the floor alone.
OTHER_STAGES = [
    "--min-tokens 1000000 --stop-token 2",
    "--ban-sequence 5,6 --ban-sequence 7",
    "--no-repeat-ngram 3",
    "--top-h 0.4",
    "--top-a 0.2",
    "--tfs 0.95",
    "--tfs 0.99",
    "--min-keep 5 --top-p 0.9",
    "--min-keep 5 --min-p 0.05",
    "--min-keep 5 --typical 0.9",
    "--min-keep 5 --xtc-probability 1",
]

WORST_SHAPES = ["flat", "equal", "ascending", "masked"]

HEADING = ["chain", "ours", "p99", "libllama", "p99", "floor", "p99", "gain", "x floor"]


def line(bench: Bench, name: str, timing: Timing, gain: float, cost: float | None) -> list[str]:
    times = [figure(value) for value in vars(timing).values()]
    gained = bench.at_least(f"{name}, gain", timing.peer / timing.ours, gain)
    return [
        name,
        *times,
        gained,
        bench.at_most(f"{name}, x floor", timing.ours / timing.floor, cost),
    ]


def chains(bench: Bench) -> None:
    timings = bench.time(wide_rows(), [chain[1] for chain in CHAINS], "llama", 4 * WIDE_ROWS)
    lines = []
    for (name, _, gain, cost), timing in zip(CHAINS, timings, strict=True):
        lines.append(line(bench, name, timing, gain, cost))
        bench.plotted[name] = timing
    table("Real rows, xlm-roberta-base, 250,002 wide; microseconds a token", HEADING, lines)


def other_rows(bench: Bench) -> None:
    sets: list[tuple[str, Path | str, int]] = [
        ("Real rows, GPT-2, 50,257 wide", real_rows("openai-community/gpt2", 2000), 256),
        ("Made-up rows, peaked, 128,256 wide", "peaked:128256", 128),
        *(
            (f"Made-up rows, {shape}, 262,144 wide", f"{shape}:262144", 128)
            for shape in ["peaked", *WORST_SHAPES]
        ),
    ]
    for title, rows, calls in sets:
        timings = bench.time(rows, [chain[1] for chain in CHAINS[:4]], "llama", calls)
        pairs = zip(CHAINS, timings, strict=False)
        table(title, HEADING, [line(bench, chain[0], timing, 1, None) for chain, timing in pairs])


def variants(bench: Bench) -> None:
    def run(**other: str) -> list[Timing]:
        return bench.time(wide_rows(), [chain[1] for chain in CHAINS], "none", 1024, **other)

    lines = []
    runs = run(), run(dtype="f16"), run(dtype="bf16"), run(kernel="avx2"), run(kernel="portable")
    for (name, *_), *timings in zip(CHAINS, *runs, strict=True):
        f32, f16, bf16, avx2, portable = (timing.ours / timing.floor for timing in timings)
        narrow = [bench.at_most(f"{name}, 16 bits over f32", cost / f32, 1) for cost in (f16, bf16)]
        lines.append([name, figure(f32), figure(avx2), figure(portable), *narrow])
    heading = ["chain", "x floor", "avx2", "portable", "f16 / f32", "bf16 / f32"]
    table("The same real rows on other kernels, and rounded to 16 bits", heading, lines)


def stages(bench: Bench) -> None:
    timings = bench.time(wide_rows(), STAGES, "llama", WIDE_ROWS)
    lines = [line(bench, *pair, 10, 10) for pair in zip(STAGES, timings, strict=True)]
    table("Each stage alone, real rows; libllama only draws for epsilon and eta", HEADING, lines)
    timings = bench.time(wide_rows(), OTHER_STAGES, "none", 2 * WIDE_ROWS)
    lines = [
        [flags, figure(t.ours), figure(t.ours_p99), bench.at_most(flags, t.ours / t.floor, 10)]
        for flags, t in zip(OTHER_STAGES, timings, strict=True)
    ]
    table("The other stages, with no peer", ["chain", "ours", "p99", "x floor"], lines)


def worst_cases(bench: Bench) -> None:
    settings = [HEADLINE, USUAL, "--top-p 0.9", "--top-p 0.1 --temp 1.5"]
    settings.append("--top-k 50000 --top-p 0.5 --min-p 0.001 --temp 1.2")
    orders = ["".join(order) for order in itertools.permutations("kpmt")]
    every = [f"{flags} --sampler-seq {order}" for flags in settings for order in orders]
    lines = []
    for shape in WORST_SHAPES:
        cells = []
        for size in (131072, 262144):
            timings = bench.time(f"{shape}:{size}", every, "none", 64)
            worst = max(timings, key=lambda timing: timing.ours / timing.floor)
            cost = bench.at_most(f"{shape}:{size}, worst", worst.ours / worst.floor, 20)
            cells += [figure(worst.ours), cost]
        lines.append([shape, *cells])
    heading = ["made-up rows", "131,072", "x floor", "262,144", "x floor"]
    table(f"The slowest of {len(every)} settings and orders of the four stages", heading, lines)


def highway(bench: Bench) -> None:
    scattered = bench.scratch / "allowed"
    scattered.write_text("\n".join(str(token) for token in range(250002) if token % 7 < 4))
    flags = {"no mask": "", "--allow 0-125000": "--allow 0-125000"}
    flags["--allow 4 ids in 7"] = f"--allow '@{scattered}'"
    timings = bench.time(wide_rows(), [f"--top-k 50 {f}" for f in flags.values()], "highway", 512)
    lines = [
        [
            name,
            figure(t.ours),
            figure(t.peer),
            bench.at_least(f"Highway, {name}", t.peer / t.ours, 5),
        ]
        for name, t in zip(flags, timings, strict=True)
    ]
    heading = ["top-50", "ours", "Highway", "gain"]
    table("Our top-50 and draw, beside Highway's select alone; real rows", heading, lines)


def engines(bench: Bench) -> None:
    targets = {"--as llama.cpp": 1, "--as llama.cpp --top-k 0": 3, "--as transformers": 1}
    timings = bench.time(wide_rows(), list(targets)[:2], "llama", WIDE_ROWS)
    timings += bench.time(wide_rows(), list(targets)[2:], "none", WIDE_ROWS)
    script = SCRIPTS / "bench/transformers_peer.py"
    timings[2].peer = float(output(sys.executable, script, wide_rows()))
    lines = [
        [flags, figure(t.ours), figure(t.peer), bench.at_least(flags, t.peer / t.ours, gain)]
        for (flags, gain), t in zip(targets.items(), timings, strict=True)
    ]
    table("Engines' own tokens, real rows", ["flags", "ours", "the engine", "gain"], lines)
