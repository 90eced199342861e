"""Sampling alone, beside other samplers and the floor."""

import itertools
import sys
from pathlib import Path

from bench import SCRIPTS, WIDE_ROWS, Bench, figure, kernels, output, real_rows, table, wide_rows
from chains import IN_WIDE_USE, LONG, USUAL

# gpt-oss runs no stage, as sample does with no flags.
MAIN = {name: IN_WIDE_USE[name] for name in ("usual", "long", "gpt-oss")}

# The greatest multiple of the floor for those, and for some stages alone; 10 for the other stages.
MAIN_COST = 1.4
STAGE_COSTS = {"--top-p 0.9": 3, "--top-k 40": 1.3, "--min-p 0.05": 1.3, "--temp 0": 1.3}

# The least gain over libllama; 10 for the other chains.
GAINS = {"long": 80, "gpt-oss": 30}

STAGES = [
    *STAGE_COSTS,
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

MADE_UP_ROWS = 16

# The engines of --as whose rules differ, and which flags of the chains each lacks.
ENGINES = {
    "llama.cpp": "",
    "ollama@2026-05": "mirostat dry-multiplier presence-penalty",
    "transformers": "mirostat dry-multiplier presence-penalty",
    "vllm": "mirostat dry-multiplier",
    "vllm@0.35": "mirostat dry-multiplier",
    "vllm@0.35-torch": "mirostat dry-multiplier",
    "sglang": "mirostat dry-multiplier",
    "mlx-lm": "mirostat dry-multiplier",
    "llama2.c": "mirostat top-k min-p",
    "gemma.cpp": "mirostat top-p min-p",
}
OFF = {"top-k": "0", "top-p": "1", "min-p": "0"}

TIMERS = {"b9222": "timer", "newest": "timer-newest", "exllamav2": "timer-exllama"}


def beside_peers(
    bench: Bench, title: str, rows: Path, chains: dict[str, str], judged: bool = False
) -> dict[str, dict[str, float]]:
    """Of the two builds of libllama, the faster one on each chain counts."""
    flags = list(chains.values())
    floor = bench.floor(rows)
    ours = bench.time(rows, flags)
    peers = [bench.time(rows, flags, who="engine", timer=timer) for timer in TIMERS.values()]
    lines, means = [], {}
    for name, own, old, new, exllama in zip(chains, ours, *peers, strict=True):
        llama = min(old, new, key=lambda timing: timing.mean)
        target = GAINS.get(name, 10) if judged else None
        times = own.mean, own.median, own.p99, old.mean, new.mean, exllama.mean
        gain = bench.at_least(f"{name}, gain", llama.mean / own.mean, target)
        ratios = [llama.median / own.median, min(llama.mean, exllama.mean) / own.mean]
        ratios += [min(llama.median, exllama.median) / own.median, own.mean / floor]
        lines.append([name, *map(figure, times), gain, *map(figure, ratios)])
        means[name] = dict(
            floor=floor, sample=own.mean, libllama=llama.mean, exllamav2=exllama.mean
        )
    heading = ["chain", "ours", "median", "p99", *TIMERS, "x libllama", "of medians", "x fastest"]
    title += f"; microseconds a token; the floor is {figure(floor)}"
    table(title, [*heading, "of medians", "x floor"], lines)
    return means


def chains(bench: Bench) -> None:
    title = "Real rows, xlm-roberta-base (masked), 250,002 wide"
    bench.plotted = beside_peers(bench, title, wide_rows(), IN_WIDE_USE, judged=True)


def causal(bench: Bench) -> None:
    rows = real_rows("HuggingFaceTB/SmolLM2-135M-Instruct", 256)
    beside_peers(bench, "Real rows, SmolLM2-135M (causal), 49,152 wide", rows, MAIN)
    rows = real_rows("openai-community/gpt2", 2000)
    long = beside_peers(bench, "Real rows, GPT-2 (causal), 50,257 wide", rows, MAIN)["long"]
    cost = bench.at_most("GPT-2, long chain, x floor", long["sample"] / long["floor"], 2.5)
    print("long chain, x floor:", cost)


def variants(bench: Bench) -> None:
    rows = wide_rows()
    cached, memory = bench.floor(rows), bench.floor(rows, "memory")

    def line(target: float | None, **how: str) -> list[str]:
        name, floor = ", ".join(how.values()), memory if how.get("place") == "memory" else cached
        timings = zip(MAIN, bench.time(rows, list(MAIN.values()), WIDE_ROWS, **how), strict=True)
        return [name, *(bench.at_most(f"{name}, {c}", t.mean / floor, target) for c, t in timings)]

    lines = [
        line(None if place == "memory" else MAIN_COST, kernel=kernel, place=place)
        for kernel in kernels()
        for place in ("cached", "unaligned", "memory")
    ]
    lines += [line(4, kernel="portable"), *(line(MAIN_COST, dtype=d) for d in ("f16", "bf16"))]
    title = f"x the floor, which is {figure(cached)} cached and {figure(memory)} from memory"
    table(f"Kernels, places and types; {title}", ["", *MAIN], lines)


def other_rows(bench: Bench) -> None:
    lines = []
    for rows in ["peaked:128256", *(f"{shape}:262144" for shape in ["peaked", *WORST_SHAPES])]:
        runs = (
            bench.time(rows, list(MAIN.values()), MADE_UP_ROWS, who=w) for w in ("sample", "engine")
        )
        lines.append([rows])
        for name, own, peer in zip(MAIN, *runs, strict=True):
            gain = bench.at_least(f"{rows}, {name}", peer.mean / own.mean, 1)
            lines[-1] += [figure(own.mean), gain]
    heading = [cell for name in MAIN for cell in (name, "gain")]
    table("Made-up rows, beside libllama", ["rows", *heading], lines)


def eps(bench: Bench) -> None:
    values = ["0", "auto", "1e-5", "1e-3"]
    lines = []
    for flags in ("--top-p 0.9", LONG):
        timings = bench.time(wide_rows(), [f"{flags} --eps {e}" for e in values])
        lines.append([flags, *(figure(t.mean / bench.floor(wide_rows())) for t in timings)])
    table("--eps, real rows; x floor", ["chain", *values], lines)


def fallback(bench: Bench) -> None:
    """A temperature below 1e-200, or top-h after a dynamic one, sends each row to the reference."""
    forced = [f"{flags} --temp 1e-250" for flags in (LONG, "--typical 0.9", "--top-n-sigma 1")]
    forced.append("--dynatemp-range 0.5 --top-h 0.4 --samplers 'temperature;top_h'")
    ordinary, *timings = bench.time(wide_rows(), [LONG, *forced])
    lines = [
        [
            flags,
            f"{t.fallbacks:.0f}",
            figure(t.mean),
            bench.at_most(f"fallback, {flags}", t.mean / ordinary.mean, 100),
        ]
        for flags, t in zip(forced, timings, strict=True)
    ]
    heading = ["chain", "rows", "ours", "x an ordinary row"]
    table(f"Rows that fall back on the reference, of {WIDE_ROWS} real ones", heading, lines)
    usual = [*IN_WIDE_USE.values(), *STAGES, *OTHER_STAGES]
    count = sum(t.fallbacks for t in bench.time(wide_rows(), usual, 2 * WIDE_ROWS, place="memory"))
    print(f"Under the usual chains and each stage: {count:.0f} of {len(usual) * 2 * WIDE_ROWS}")


def python_peers(bench: Bench, rows: Path | None = None) -> None:
    """onnxruntime-genai has no min-p, so these chains have none."""
    rows = rows or wide_rows()
    lines = []
    for top_k in (40, 0):
        flags = f"--top-k {top_k} --top-p 0.95 --temp 0.8"
        ours = bench.time(rows, [flags])[0]
        lines.append([flags, "sample", figure(ours.mean), figure(ours.median), "", ""])
        for peer in ("numpy", "onnxruntime-genai", "transformers"):
            mean, median = python_peer(peer, rows, top_k, 0.95, 0.8)
            gains = figure(mean / ours.mean), figure(median / ours.median)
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
    beside_peers(bench, dump.name, rows, IN_WIDE_USE)
    python_peers(bench, rows)


def stages(bench: Bench) -> None:
    """libllama takes up to 30 ms for a row here, so only the first quarter of them is timed."""
    rows, every = wide_rows(), [*STAGES, *OTHER_STAGES]
    peers = bench.time(rows, STAGES, WIDE_ROWS // 4, who="engine")
    lines = []
    for flags, own, peer in itertools.zip_longest(
        every, bench.time(rows, every, WIDE_ROWS // 4), peers
    ):
        gain = bench.at_least(f"{flags}, gain", peer.mean / own.mean, 10) if peer else ""
        cost = bench.at_most(flags, own.mean / bench.floor(rows), STAGE_COSTS.get(flags, 10))
        lines.append([flags, figure(own.mean), figure(peer.mean) if peer else "", gain, cost])
    heading = ["flags", "ours", "libllama", "gain", "x floor"]
    table("Each stage alone, real rows; libllama only draws for epsilon and eta", heading, lines)


def worst_cases(bench: Bench) -> None:
    settings = [LONG, USUAL, "--top-p 0.9", "--top-p 0.1 --temp 1.5"]
    settings.append("--top-k 50000 --top-p 0.5 --min-p 0.001 --temp 1.2")
    orders = ["".join(order) for order in itertools.permutations("kpmt")]
    every = [f"{flags} --sampler-seq {order}" for flags in settings for order in orders]
    lines = []
    for shape in WORST_SHAPES:
        lines.append([shape])
        for rows in (f"{shape}:131072", f"{shape}:262144"):
            worst = max(timing.mean for timing in bench.time(rows, every, MADE_UP_ROWS))
            cost = bench.at_most(f"{rows}, worst", worst / bench.floor(rows), 20)
            lines[-1] += [figure(worst), cost]
    heading = ["made-up rows", "131,072", "x floor", "262,144", "x floor"]
    table(f"The slowest of {len(every)} settings and orders of the four stages", heading, lines)


def highway(bench: Bench) -> None:
    scattered = bench.scratch / "allowed"
    scattered.write_text("\n".join(str(token) for token in range(250002) if token % 7 < 4))
    masks = {"no mask": "", "--allow 0-125000": "--allow 0-125000"}
    masks["--allow 4 ids in 7"] = f"--allow '@{scattered}'"
    flags = [f"--top-k 50 {mask}" for mask in masks.values()]
    runs = (bench.time(wide_rows(), flags, who=who) for who in ("sample", "highway"))
    lines = []
    for name, own, peer in zip(masks, *runs, strict=True):
        gain = bench.at_least(f"Highway, {name}", peer.mean / own.mean, 5)
        lines.append([name, figure(own.mean), figure(peer.mean), gain])
    heading = ["top-50", "ours", "Highway", "gain"]
    table("Our top-50 and draw, beside Highway's select alone; real rows", heading, lines)


def as_engine(engine: str, flags: str) -> str | None:
    """The chain as this engine takes it, or None if the engine lacks one of its stages."""
    words = flags.split()
    chain = dict(zip(words[::2], words[1::2], strict=True))
    for flag in ENGINES[engine].split():
        if chain.pop(f"--{flag}", OFF.get(flag)) != OFF.get(flag):
            return None
    if engine == "gemma.cpp" and chain["--top-k"] == "0":
        return None
    if engine == "sglang" and chain["--top-k"] == "0":
        chain["--top-k"] = "-1"
    return " ".join(["--as", engine, *itertools.chain(*chain.items())])


def engines(bench: Bench) -> None:
    lines = []
    for engine in ENGINES:
        own = {name: as_engine(engine, flags) for name, flags in IN_WIDE_USE.items()}
        taken = {"no flags": f"--as {engine}", **{name: f for name, f in own.items() if f}}
        cells = {
            name: bench.at_most(f"--as {engine}, {name}", timing.mean, 500)
            for name, timing in zip(taken, bench.time(wide_rows(), [*taken.values()]), strict=True)
        }
        lines.append([engine, *(cells.get(name, "") for name in ["no flags", *own])])
    heading = ["--as", "no flags", *IN_WIDE_USE]
    table("Engines' own tokens, real rows; microseconds a token", heading, lines)
