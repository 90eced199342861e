"""sample wrap, by the "sampling time" that llama-completion prints, beside the bare program."""

import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import DEPS, SCRIPTS, Bench, figure, output, table

TOKENS, ROUNDS, WIDE = 512, 3, 262_144
USUAL, SLOW = "--top-k 40", "--top-k 0"
OTHERS = ["--top-k 0 --min-p 0", "--top-k 1000", "--top-k 0 --top-p 1", "--mirostat 2"]


def smollm() -> Path:
    script = 'ROOT=$1 DEPS=$2 && . "$ROOT/tests/live/rows.bash" && real_gguf'
    return Path(output("bash", "-c", script, "bash", SCRIPTS.parent, DEPS).strip())


def made_up(bench: Bench) -> Path:
    path = bench.scratch / "wide.gguf"
    output(sys.executable, SCRIPTS / "tiny_gguf.py", "--vocab-size", str(WIDE), path)
    return path


def sampling_us(wrapper: Sequence[str], model: Path, chain: str) -> float:
    """Microseconds a token. The program may exit before it has logged its timings."""
    command = [*wrapper, str(DEPS / "conda/bin/llama-completion"), "-m", str(model), "-t", "1"]
    command += ["-n", str(TOKENS), "-c", "1024", "-s", "1", "--ignore-eos", "-no-cnv"]
    command += ["-p", "The old cat saw the sea, and", *chain.split()]
    for _ in range(10):
        log = subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
        if found := re.search(rb"sampling time = +([\d.]+) ms", log.stderr):
            return float(found[1]) * 1e3 / TOKENS
    raise RuntimeError("llama-completion prints no sampling time")


def medians(
    bench: Bench, model: Path, runs: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], float]:
    folder = bench.scratch / "recorded"
    wrappers = {
        "bare": [],
        "fast": [bench.sample, "wrap", "--fast"],
        "record": [bench.sample, "wrap", "--record", str(folder), "--top", "256"],
    }
    rounds = [
        [sampling_us(wrappers[how], model, chain) for how, chain in runs] for _ in range(ROUNDS)
    ]
    shutil.rmtree(folder)
    return dict(zip(runs, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def wrap(bench: Bench) -> None:
    # SmolLM2 takes long for each token, so the other chains run only on the made-up model.
    for name, model, chains in (
        ("SmolLM2", smollm(), [USUAL, SLOW]),
        (f"a made-up model of {WIDE:,} tokens", made_up(bench), [USUAL, SLOW, *OTHERS]),
    ):
        runs = [(how, chain) for chain in chains for how in ("bare", "fast")]
        times = medians(bench, model, [*runs, ("record", USUAL)])
        usual, recording = times["bare", USUAL], times["record", USUAL]
        lines = []
        for chain in chains:
            bare, fast = times["bare", chain], times["fast", chain]
            label = f"wrap --fast {chain}, {name}"
            cells = [figure(bare), figure(fast), bench.at_most(label, fast / bare, 1.05)]
            target = 1.5 if chain == SLOW else None
            lines.append([f"--fast, {chain}", *cells, bench.at_most(label, fast / usual, target)])
        ratio = bench.at_most(f"wrap --record, {name}", recording / usual, 2)
        lines.append([f"--record --top 256, {USUAL}", figure(usual), figure(recording), "", ratio])
        heading = ["", "bare", "wrapped", "x bare", f"x bare {USUAL}"]
        table(f"llama-completion's sampling time on {name}; microseconds a token", heading, lines)
