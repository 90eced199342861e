"""libsample and logit_sample: calls from Python, many samplers, and what a call may ask for."""

import sys

from bench import SCRIPTS, WIDE_ROWS, Bench, figure, kernels, output, table, wide_rows
from chains import LONG, USUAL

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


def requests(bench: Bench) -> None:
    arguments = CALLS, "requests", wide_rows()
    printed = output("env", f"PYTHONPATH={bench.python_package()}", sys.executable, *arguments)
    names = ["a new Sampler with DRY, texts copied", "the same, texts shared"]
    names += ["a row of 64, a call for each", "a row of 64, by sample_batch"]
    lines = [[name, figure(float(t))] for name, t in zip(names, printed.split(), strict=True)]
    table("A server's work in Python", ["", "microseconds"], lines)


def extras(bench: Bench) -> None:
    rows = wide_rows()
    floor = bench.floor(rows)

    def costs(**other: str) -> list[float]:
        return [t.mean / floor for t in bench.time(rows, [LONG, USUAL], WIDE_ROWS, **other)]

    plain = costs()
    lines = [["a plain draw", *map(figure, plain)]]
    for share in ("0.001", "0.5", "0.98"):
        name = f"a mask that allows {share}"
        pairs = zip(costs(who=f"mask:{share}"), plain, strict=True)
        lines.append([name, *(bench.at_most(name, own, round(less + 2, 2)) for own, less in pairs)])
    lines.append(["in llama.cpp's candidates", *map(figure, costs(place="candidates"))])
    for kernel in kernels():
        name = f"with logprobs and the top 20, {kernel}"
        lines.append(
            [name, *(bench.at_most(name, c, 7) for c in costs(who="logprobs", kernel=kernel))]
        )
    table(f"Draws from C; x the floor of {figure(floor)}", ["", "long", "usual"], lines)


def library(bench: Bench) -> None:
    extras(bench)
    python_calls(bench)
    requests(bench)
    many_samplers(bench)
