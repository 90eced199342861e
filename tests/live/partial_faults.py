"""partial_faults.py DUMP [--full]: how `sample check` fares on a server's top log-probs.

The engines are written here in numpy and draw from the full rows; check sees only the lists.
Prints a line for each case, and fails on a miss. --full gives the counts of docs/evidence.md.
"""

import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from analysis_rules import Ranked, read_dump, sample, steps_of
from safetensors.numpy import save_file
from scipy.special import log_softmax

LEVEL, HONEST_ROWS, LENGTHS = 0.001, 250, (2, 5, 20)
RUNS, HONEST_RUNS = (100, 1000) if sys.argv[2:] == ["--full"] else (20, 20)
DEFAULTS = "--top-k 40 --top-p 0.95 --min-p 0.05 --temp 0.8"
HONEST = ["--temp 0.7", "--temp 1.3", "--top-p 0.9", "--top-k 10", "--min-p 0.1", DEFAULTS]

# For each fault: the chain that is claimed, the one that runs, and the order of a walk that uses
# one random number for every row.
FAULTS = {
    "always greedy": ("--temp 0.8", "--top-k 1", None),
    "temperature 1 for 0.8": ("--temp 0.8", "", None),
    "top-k 10 ignored": ("--top-k 10 --temp 0.8", "--temp 0.8", None),
    "one number, by rank": ("--temp 0.8", "--temp 0.8", "rank"),
    "one number, by id": ("--temp 0.8", "--temp 0.8", "id"),
    "defaults, always greedy": (DEFAULTS, "--top-k 1", None),
    "defaults, temperature 1": (DEFAULTS, DEFAULTS.replace("0.8", "1"), None),
    "defaults, one number, by rank": (DEFAULTS, DEFAULTS, "rank"),
    "defaults, one number, by id": (DEFAULTS, DEFAULTS, "id"),
}


def generate(rows):
    """The lists' ids and values, and for each engine its tokens by run and row."""
    generator = np.random.default_rng(2026)
    fixed = generator.random(RUNS)
    ids = np.empty((len(rows), max(LENGTHS)), np.int32)
    values = np.empty(ids.shape, np.float32)
    tokens = {name: [] for name in [*FAULTS, *HONEST]}
    for number, row in enumerate(rows):
        ranked = Ranked.of(row)
        ids[number] = ranked.tokens[: max(LENGTHS)]
        values[number] = log_softmax(ranked.logits)[: max(LENGTHS)]
        engines = [(name, chain, order, RUNS) for name, (_, chain, order) in FAULTS.items()]
        if number < HONEST_ROWS:
            engines += [(chain, chain, None, HONEST_RUNS) for chain in HONEST]
        kept_by = {chain: ranked.after(steps_of(chain)) for chain in {each[1] for each in engines}}
        for name, chain, order, runs in engines:
            kept = kept_by[chain]
            if order == "id":
                kept = kept[np.argsort(kept.tokens)]
            numbers = fixed if order else generator.random(runs)
            tokens[name].append(kept.tokens[np.searchsorted(np.cumsum(kept.p)[:-1], numbers)])
    return ids, values, {name: np.transpose(drawn) for name, drawn in tokens.items()}


def alarms(ids, values, size, runs, flags):
    """`sample` fails on status 2, so every run must end in a verdict."""

    def check(tokens):
        with tempfile.NamedTemporaryFile("w") as file:
            print(*tokens, file=file, flush=True)
            given = "--recorded", file.name, "--vocab-size", size, "--list", 0, *flags.split()
            status, lines = sample("check", lists.name, "--lists", "raw", *given)
        assert status == (not lines[-1]["ok"])
        return status

    with tempfile.NamedTemporaryFile(suffix=".safetensors") as lists:
        save_file({"logprobs": values.copy(), "ids": ids.copy()}, lists.name)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return sum(pool.map(check, runs))


def main():
    rows, _ = read_dump(sys.argv[1])
    ids, values, tokens = generate(rows)
    held, false_alarms, total = True, 0, 0
    for name, (claim, _, _) in FAULTS.items():
        count = alarms(ids, values, rows.shape[1], tokens[name], claim)
        print(f"{name}: {count} alarms in {RUNS} runs", flush=True)
        held &= count >= 0.95 * RUNS
    for flags, chain in [*zip(HONEST, HONEST, strict=True), ("--as llama.cpp@2026-05", DEFAULTS)]:
        for length in LENGTHS:
            part = np.s_[:HONEST_ROWS, :length]
            count = alarms(ids[part], values[part], rows.shape[1], tokens[chain], flags)
            print(f"honest, {flags}, {length} listed: {count} in {HONEST_RUNS}", flush=True)
            false_alarms += count
            total += HONEST_RUNS
    sys.exit(not held or false_alarms > math.ceil(LEVEL * total))


main()
