"""Whole runs of the program, beside the tools that only read the same bytes."""

import json
import os
import shlex
import statistics
import subprocess
from collections.abc import Sequence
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
    wide_rows,
)
from chains import LONG

GRIDS = {
    "5 top-p, 10 temp, 20 seeds": "--top-p 0.8,0.85,0.9,0.95,0.99 --temp 0.5:1.4:0.1 --seed 1:20",
    "10 top-p, min-p, temp": "--top-p 0.5:0.95:0.05 --min-p 0.01:0.1:0.01 --temp 0.5:1.4:0.1 -s 1",
}


def stock_zstd(bench: Bench, plain: Path) -> Path:
    packed = bench.scratch / f"{plain.name}.zst"
    if not packed.exists():
        output("zstd", "-q", plain, "-o", packed)
    return packed


def reading(bench: Bench) -> None:
    plain, pack, one = (bench.scratch / name for name in ("1gb.logits", "pack.zst", "one.logits"))
    with plain.open("wb") as file:
        subprocess.run(["cat", *[str(wide_rows())] * 4], check=True, stdout=file)
    stock = stock_zstd(bench, plain)
    output(bench.sample, "pack", "-q", "-o", pack, plain)
    output(bench.sample, "pack", "-q", "--rows", "0", "--layout", "rows", "-o", one, plain)
    os.sync()
    ours = [bench.sample, "-q", "-s", "1", *LONG.split()]
    piped = ("sh", "-c", 'file=$1; shift; cat "$file" | "$@"', "sh", plain)
    # The peers have one thread each. Each target is for the run with all cores.
    contests: list[tuple[str, Sequence[Path | str], str, Sequence[Path | str], float]] = [
        ("cached file", [*ours, plain], "cat", ["cat", plain], 1.0),
        ("pipe", [*piped, *ours], "cat | cat", [*piped, "cat"], 1.2),
        ("stock .zst", [*ours, stock], "zstd -t", ["zstd", "-qt", stock], 1.1),
        ("our pack", [*ours, pack], "the same", ["zstd", "-qt", stock], 0.45),
    ]
    lines = []
    for name, command, peer_name, peer, target in contests:
        alone, us, them = median_ms(7, runner(*command, "-j1"), runner(*command), runner(*peer))
        cells = [name, figure(alone), peer_name, figure(them), figure(alone / them), figure(us)]
        lines.append([*cells, bench.at_most(name, us / them, target)])
    us, them, cat = median_ms(300, runner(*ours, one), runner("/bin/true"), runner("cat", one))
    extra = bench.at_most("one row, ms more than /bin/true", us - them, 1)
    lines.append(["one-row file", figure(us), "/bin/true", figure(them), f"+{extra}", "", ""])
    lines.append(["one-row file", figure(us), "cat", figure(cat), figure(us / cat), "", ""])
    heading = ["input", "ours, -j 1", "peer", "", "ratio", "all cores", "ratio"]
    table("The whole process, top-k 0 chain, 1 GB of real rows; milliseconds", heading, lines)

    peaks = {
        "pipe": peak_mb(bench.scratch, [plain], *ours),
        "stock .zst": peak_mb(bench.scratch, [stock], *ours),
        "our pack": peak_mb(bench.scratch, [pack], *ours),
        "--kernel reference": peak_mb(bench.scratch, [one], *ours, "--kernel", "reference"),
    }
    lines = [[name, bench.at_most(f"memory, {name}", mb, 32)] for name, mb in peaks.items()]
    table("Peak memory, with the input piped so that nothing is mapped", ["input", "MB"], lines)


def work_ms(bench: Bench, *arguments: Path | str) -> float:
    """The command's own sample time. Exit 1, a difference found, is no failure."""
    command = [bench.sample, *map(str, arguments), "-q", "--timings", "json"]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode > 1:
        raise RuntimeError(run.stderr)
    return float(json.loads(run.stderr)["sample_ms"])


def analysis(bench: Bench) -> None:
    rows = wide_rows()
    recorded, rounded = bench.scratch / "recorded.logits", bench.scratch / "bf16.logits"
    output(bench.sample, "-q", "-s", "1", *LONG.split(), "--record", recorded, rows)
    output(
        bench.sample, "pack", "-q", "--to-dtype", "bf16", "--layout", "rows", "-o", rounded, rows
    )
    explain = max(
        statistics.median(
            work_ms(bench, "explain", "--top-k", "0", "--rows", str(row), rows) for _ in range(5)
        )
        for row in range(8)
    )
    lines = [["explain --top-k 0, slowest of 8 rows", bench.at_most("explain", explain, 20), ""]]
    commands: dict[str, list[Path | str]] = {
        "check, top-k 0 chain": ["check", *LONG.split(), recorded],
        "diff, f32 and bf16": ["diff", rows, rounded],
        "diff --vs '--top-p 0.9'": ["diff", *LONG.split(), "--vs", "--top-p 0.9", rows],
    }
    for name, arguments in commands.items():
        each = statistics.median(work_ms(bench, *arguments) for _ in range(7)) / WIDE_ROWS
        cost = each * 1e3 / bench.floor(rows)
        lines.append([name, f"{each:.3f}", bench.at_most(name, cost, 15)])
    table("Finding a bug; work a real row", ["command", "ms", "x floor"], lines)


def grid_settings(bench: Bench, grid: list[str]) -> list[str]:
    """The flags of each of the grid's settings, as the sweep itself spells them out."""
    printed = output(
        bench.sample, "sweep", "-q", "--rows", "0", "--format", "jsonl", *grid, wide_rows()
    )
    names = ("top_p", "min_p", "temp", "seed")
    return [
        " ".join(f"--{name} {setting[name]}" for name in names if name in setting)
        for setting in map(json.loads, printed.splitlines())
    ]


def sweep(bench: Bench) -> None:
    rows = wide_rows()
    stock = stock_zstd(bench, rows)
    columns = []
    for name, flags in GRIDS.items():
        settings = grid_settings(bench, flags.split())
        some = settings[::97]
        scale = len(settings) / len(some)
        command = [bench.sample, "sweep", "-q", *flags.split()]
        loop = "; ".join(
            shlex.join([bench.sample, "-q", *each.split(), str(stock)]) for each in some
        )
        zipped, looped = median_ms(3, runner(*command, stock), runner("sh", "-ec", loop))
        one, two, long_one, long_two = median_ms(
            7,
            *(runner(*command, j, *[rows] * copies) for copies in (1, 10) for j in ("-j1", "-j2")),
        )
        llama = sum(t.mean for t in bench.time(rows, some, who="engine")) * scale * WIDE_ROWS / 1e3
        small, large = (peak_mb(bench.scratch, [rows] * copies, *command) for copies in (1, 10))
        columns.append(
            {
                "sweep of the .zst, ms": figure(zipped),
                "shell loop over it, ms": figure(looped * scale),
                "gain over the loop": bench.at_least(
                    f"{name}, shell loop", looped * scale / zipped, 50
                ),
                "sweep of the plain dump, ms": figure(two),
                "libllama, ms": figure(llama),
                "gain over libllama": bench.at_least(f"{name}, libllama", llama / two, 500),
                "gain from two threads": bench.at_least(f"{name}, threads", one / two, 1.7),
                "the same, 10x the rows": bench.at_least(
                    f"{name}, threads, 10x the rows", long_one / long_two, 1.7
                ),
                "time for 10x the rows": figure(long_two / two),
                "memory, MB": figure(small),
                "memory for 10x the rows": figure(large),
            }
        )
    lines = [[key, *(column[key] for column in columns)] for key in columns[0]]
    title = f"Sweeps of 1,000 settings over {WIDE_ROWS} real rows; peers timed on 11 settings"
    table(title, ["", *GRIDS], lines)
