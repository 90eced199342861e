"""libsample and logit_sample: calls from Python, many samplers, and a mask in each call."""

import sys

from bench import HEADLINE, SCRIPTS, USUAL, WIDE_ROWS, Bench, figure, output, table, wide_rows

CALLS = SCRIPTS / "bench/python_calls.py"

MEMORY_CHAINS = {
    "top-k 0 chain": "top-p 0.95 min-p 0.05 temp 0.8",
    "penalties and DRY": "top-p 0.95 min-p 0.05 temp 0.8 repeat-penalty 1.1 dry-multiplier 0.8",
    "--as llama.cpp@2026-05": "as llama.cpp@2026-05",
}


def python_calls(bench: Bench) -> None:
    arguments = CALLS, "calls", bench.build / "client.so", wide_rows()
    printed = output("env", f"PYTHONPATH={bench.python_package()}", sys.executable, *arguments)
    from_c, *from_python, peer = map(float, printed.split())
    lines = [["C", figure(from_c), "", figure(peer / from_c)]]
    for name, time in zip(("numpy", "torch"), from_python, strict=True):
        more = bench.at_most(f"Python, {name}, over C", time - from_c, 5)
        gain = bench.at_least(f"Python, {name}, gain", peer / time, 100)
        lines.append([f"Python, {name}", figure(time), more, gain])
    lines.append(["transformers", figure(peer), "", ""])
    table("The top-k 0 chain on real rows", ["caller", "microseconds", "over C", "gain"], lines)


def many_samplers(bench: Bench) -> None:
    lines = []
    for name, settings in MEMORY_CHAINS.items():
        used = output(sys.executable, CALLS, "memory", bench.build / "client.so", *settings.split())
        lines.append([name, bench.at_most(f"1,000 samplers, {name}", float(used), 32)])
    table("1,000 samplers and one workspace, 262,144 wide", ["chain", "MB"], lines)


def masks(bench: Bench) -> None:
    lines = []
    for share in ("0.001", "0.5", "0.98"):
        timings = bench.time(wide_rows(), [HEADLINE, USUAL], f"mask:{share}", 2 * WIDE_ROWS)
        for name, t in zip(("top-k 0", "top-k 40"), timings, strict=True):
            cost = bench.at_most(f"mask of {share}, {name}", (t.peer - t.ours) / t.floor, 2)
            lines.append([f"{share}, {name} chain", figure(t.ours), figure(t.peer), cost])
    heading = ["share allowed", "no mask", "mask", "more, x floor"]
    table("A random mask in each call, real rows", heading, lines)


def library(bench: Bench) -> None:
    python_calls(bench)
    many_samplers(bench)
    masks(bench)
