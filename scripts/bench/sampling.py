"""Sampling alone, with the row in cache, beside other samplers and the floor."""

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

TIMERS = {"b9222": "timer", "newest": "timer-newest"}

HEADING = ["chain", "ours", "median", "p99", "libllama", "median", "floor"]
HEADING += ["gain", "of medians", "x floor"]


def line(bench: Bench, name: str, t: Timing, gain: float | None, cost: float | None) -> list[str]:
    return [
        name,
        *map(figure, (t.ours, t.ours_median, t.ours_p99, t.peer, t.peer_median, t.floor)),
        bench.at_least(f"{name}, gain", t.peer / t.ours, gain),
        figure(t.peer_median / t.ours_median),
        bench.at_most(f"{name}, x floor", t.ours / t.floor, cost),
    ]


def beside_faster_llama(bench: Bench, title: str, rows: Path, judged: bool) -> dict[str, Timing]:
    """Each chain is timed beside both builds of libllama, and the faster build's run counts."""
    flags = [chain[1] for chain in CHAINS]
    runs = {
        build: bench.time(rows, flags, "llama", 4 * WIDE_ROWS, timer=timer)
        for build, timer in TIMERS.items()
    }
    lines, timings = [], {}
    for place, (name, _, gain, cost) in enumerate(CHAINS):
        means = {build: run[place].peer for build, run in runs.items()}
        timings[name] = runs[min(means, key=means.__getitem__)][place]
        cells = line(bench, name, timings[name], *((gain, cost) if judged else (None, None)))
        lines.append([*cells, *map(figure, means.values())])
    table(f"{title}; microseconds a token", [*HEADING, *TIMERS], lines)
    return timings


def chains(bench: Bench) -> None:
    title = "Real rows, xlm-roberta-base (masked), 250,002 wide"
    bench.plotted = beside_faster_llama(bench, title, wide_rows(), judged=True)


def causal(bench: Bench) -> None:
    rows = real_rows("HuggingFaceTB/SmolLM2-135M-Instruct", 256)
    beside_faster_llama(bench, "Real rows, SmolLM2-135M (causal), 49,152 wide", rows, judged=False)
    rows = real_rows("openai-community/gpt2", 2000)
    long = beside_faster_llama(bench, "Real rows, GPT-2 (causal), 50,257 wide", rows, judged=False)
    cost = long["top-k 0 chain"].ours / long["top-k 0 chain"].floor
    print("top-k 0 chain, x floor:", bench.at_most("GPT-2, top-k 0 chain, x floor", cost, 2.5))


def other_rows(bench: Bench) -> None:
    for rows in ["peaked:128256", *(f"{shape}:262144" for shape in ["peaked", *WORST_SHAPES])]:
        timings = bench.time(rows, [chain[1] for chain in CHAINS[:4]], "llama", 128)
        pairs = zip(CHAINS, timings, strict=False)
        lines = [line(bench, chain[0], timing, 1, None) for chain, timing in pairs]
        table(f"Made-up rows, {rows}", HEADING, lines)


def eps(bench: Bench) -> None:
    values = ["0", "auto", "1e-5", "1e-3"]
    lines = []
    for flags in ("--top-p 0.9", HEADLINE):
        timings = bench.time(wide_rows(), [f"{flags} --eps {e}" for e in values], "none", 1024)
        lines.append([flags, *(figure(t.ours / t.floor) for t in timings)])
    table("--eps, real rows; x floor", ["chain", *values], lines)


def fallback(bench: Bench) -> None:
    """A temperature below 1e-200, or top-h after a dynamic one, sends each row to the reference."""
    forced = [f"{flags} --temp 1e-250" for flags in (HEADLINE, "--typical 0.9", "--top-n-sigma 1")]
    forced.append("--dynatemp-range 0.5 --top-h 0.4 --samplers 'temperature;top_h'")
    ordinary, *timings = bench.time(wide_rows(), [HEADLINE, *forced], "none", WIDE_ROWS)
    lines = [
        [
            flags,
            f"{t.fallbacks:.0f}",
            figure(t.ours),
            figure(t.ours / t.floor),
            bench.at_most(f"fallback, {flags}", t.ours / ordinary.ours, 100),
        ]
        for flags, t in zip(forced, timings, strict=True)
    ]
    heading = ["chain", "rows", "ours", "x floor", "x an ordinary row"]
    table(f"Rows that fall back on the reference, of {WIDE_ROWS} real ones", heading, lines)
    usual = [*(chain[1] for chain in CHAINS), *STAGES, *OTHER_STAGES]
    count = sum(t.fallbacks for t in bench.time(wide_rows(), usual, "none", 4 * WIDE_ROWS))
    print(f"Under the usual chains and each stage: {count:.0f} of {len(usual) * 4 * WIDE_ROWS}")


def python_peers(bench: Bench, rows: Path | None = None) -> None:
    """onnxruntime-genai has no min-p, so these chains have none."""
    rows = rows or wide_rows()
    lines = []
    for top_k in (40, 0):
        flags = f"--top-k {top_k} --top-p 0.95 --temp 0.8"
        ours = bench.time(rows, [flags], "none", 4 * WIDE_ROWS)[0]
        lines.append([flags, "sample", figure(ours.ours), figure(ours.ours_median), "", ""])
        for peer in ("numpy", "onnxruntime-genai", "transformers"):
            mean, median = python_peer(peer, rows, top_k, 0.95, 0.8)
            gains = figure(mean / ours.ours), figure(median / ours.ours_median)
            lines.append(["", peer, figure(mean), figure(median), *gains])
    heading = ["chain", "sampler", "mean", "median", "gain", "of medians"]
    table("Samplers that Python calls, on one thread; microseconds a token", heading, lines)


def python_peer(name: str, rows: Path, top_k: int, top_p: float, temp: float) -> list[float]:
    script = SCRIPTS / "bench/python_peers.py"
    printed = output(sys.executable, script, name, rows, *map(str, (top_k, top_p, temp)))
    return [float(value) for value in printed.split()]


def own_dump(bench: Bench, dump: Path) -> None:
    rows = bench.scratch / "own.logits"
    layout = "--to-dtype", "f32", "--layout", "rows"
    output(bench.sample, "pack", "-q", "--rows", f":{WIDE_ROWS}", *layout, "-o", rows, dump)
    beside_faster_llama(bench, dump.name, rows, judged=False)
    python_peers(bench, rows)


def variants(bench: Bench) -> None:
    def run(**other: str) -> list[Timing]:
        return bench.time(wide_rows(), [chain[1] for chain in CHAINS], "none", 1024, **other)

    lines = []
    runs = run(), run(dtype="f16"), run(dtype="bf16"), run(kernel="avx2"), run(kernel="portable")
    for (name, *_), *timings in zip(CHAINS, *runs, strict=True):
        f32, f16, bf16, avx2, portable = (timing.ours / timing.floor for timing in timings)
        narrow = [bench.at_most(f"{name}, 16 bits over f32", cost / f32, 1) for cost in (f16, bf16)]
        plain = bench.at_most(f"{name}, portable", portable, 4)
        lines.append([name, figure(f32), figure(avx2), plain, *narrow])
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
    targets = {
        "--as llama.cpp@2026-05": 1,
        "--as llama.cpp@2026-05 --top-k 0": 3,
        "--as transformers": 1,
    }
    timings = bench.time(wide_rows(), list(targets)[:2], "llama", WIDE_ROWS)
    timings += bench.time(wide_rows(), list(targets)[2:], "none", WIDE_ROWS)
    timings[2].peer = python_peer("transformers", wide_rows(), 50, 1, 1)[0]
    lines = [
        [
            flags,
            figure(t.ours),
            figure(t.peer),
            bench.at_least(flags, t.peer / t.ours, gain),
            bench.at_most(f"{flags}, x floor", t.ours / t.floor, 4 if "top-k" in flags else None),
        ]
        for (flags, gain), t in zip(targets.items(), timings, strict=True)
    ]
    heading = ["flags", "ours", "the engine", "gain", "x floor"]
    table("Engines' own tokens, real rows", heading, lines)
