"""The benchmark: prints its tables, lists the targets that were missed, and draws bench.svg."""

import argparse
import os
import re
import tempfile
from pathlib import Path

import growth
import library
import listing
import partial_rows
import plot
import processes
import sampling
import suspects
import text_sweep
import wrap
from bench import Bench

SECTIONS = {
    section.__name__: section
    for section in (
        sampling.chains,
        sampling.variants,
        sampling.causal,
        sampling.python_peers,
        sampling.eps,
        sampling.other_rows,
        sampling.worst_cases,
        sampling.stages,
        sampling.fallback,
        sampling.highway,
        sampling.engines,
        library.library,
        wrap.wrap,
        partial_rows.partial,
        processes.reading,
        processes.analysis,
        listing.listing,
        suspects.suspects,
        processes.sweep,
        text_sweep.texts,
        growth.growth,
    )
}


def hardware() -> str:
    info = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    vectors = "AVX-512" if "avx512vl" in info["flags"] else "AVX2"
    return f"{info['model name']} (family {info['cpu family']}), {vectors}, {os.cpu_count()} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--kernel", default="best", help="for sampling alone (best)")
    parser.add_argument("--dump", type=Path, help="time the main chains on your own rows instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}")
    print(hardware())
    with tempfile.TemporaryDirectory(dir=arguments.build) as scratch:
        bench = Bench(arguments.build.resolve(), Path(scratch), arguments.kernel)
        if arguments.dump:
            sampling.own_dump(bench, arguments.dump)
            return
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](bench)
    print("\nMissed:" if bench.misses else "\nEvery target was met.", *bench.misses, sep="\n  ")
    if bench.plotted:
        (arguments.build / "bench.svg").write_text(plot.svg(bench.plotted, hardware()))


if __name__ == "__main__":
    main()
