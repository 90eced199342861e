"""planted_faults.py DUMP CHAIN [--full]: how `sample check` fares against faulty engines.

CHAIN is what the engines claim, in the default order, with --top-p and --temp 0.8 in it. They are
written here in numpy, and draw with its generator. Prints a line for each, and fails on a miss.
Without --full, only the first tenth of each engine's runs is checked.
"""

import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from analysis_rules import Ranked, read_dump, sample, steps_of

RUNS, HONEST_RUNS, INFERRED_RUNS = 100, 1000, 30


def engines(steps):
    """For each, what it makes of a ranked row: the tokens in the order of its walk."""
    cut = [flag for flag, _ in steps].index("--top-p")
    cuts, heat = steps[:-1], steps[-1:]

    def off_by(row, extra):
        before = row.after(steps[:cut])
        count = len(before.after([steps[cut]]).tokens)
        return before[: max(1, count + extra)].after(steps[cut + 1 :])

    def by_id(row):
        kept = row.after(steps)
        return kept[np.argsort(kept.tokens)]

    return {
        "honest": lambda row: row.after(steps),
        "temperature 1": lambda row: row.after(cuts),
        "temperature before top-p": lambda row: row.after(cuts[:cut] + heat + cuts[cut:]),
        "top-k ignored": lambda row: row.after([step for step in steps if step[0] != "--top-k"]),
        "top-p one token long": lambda row: off_by(row, 1),
        "top-p one token short": lambda row: off_by(row, -1),
        "always greedy": lambda row: row[:1],
        "one number, by rank": lambda row: row.after(steps),
        "one number, by id": by_id,
    }


def generate(rows, steps):
    """For each engine, tokens by run and row."""
    generator = np.random.default_rng(2026)
    walks = engines(steps)
    if steps[0][0] != "--top-k":
        del walks["top-k ignored"]
    runs = {name: HONEST_RUNS if name == "honest" else RUNS for name in walks}
    tokens = {name: np.empty((runs[name], len(rows)), np.int32) for name in walks}
    fixed, noise = generator.random(RUNS), generator.gumbel(size=(RUNS, rows.shape[1]))
    raced = tokens["one noise for torch's race"] = np.empty((RUNS, len(rows)), np.int32)
    for number, row in enumerate(rows):
        ranked = Ranked.of(row)
        for name, walk in walks.items():
            kept = walk(ranked)
            numbers = fixed if name.startswith("one number") else generator.random(runs[name])
            tokens[name][:, number] = kept.tokens[np.searchsorted(np.cumsum(kept.p)[:-1], numbers)]
        kept = ranked.after(steps)
        raced[:, number] = kept.tokens[np.argmax(kept.logits + noise[:, kept.tokens], axis=1)]
    return tokens


def check_each(dump, runs, *flags):
    def check(tokens):
        with tempfile.NamedTemporaryFile("w") as file:
            print(*tokens, file=file, flush=True)
            status, lines = sample("check", dump, "--recorded", file.name, "--list", 0, *flags)
        assert status == (not lines[-1]["ok"])
        return lines[-1]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(check, runs))


def inference_holds(dump, name, runs, truth):
    """Without being told any flag of the chain."""
    readings = [found["inferred"]["temperature"] for found in check_each(dump, runs, "--infer")]
    errors = np.array([reading["estimate"] / truth - 1 for reading in readings])
    near = (np.abs(errors) <= 0.05).sum()
    covered = sum(reading["low"] <= truth <= reading["high"] for reading in readings)
    print(
        f"--infer, {name}: {near} of {len(runs)} within 5%, {covered} intervals hold {truth}, "
        f"mean error {errors.mean():+.2%}, spread {errors.std():.2%}"
    )
    # Under a top-k of 40, no unbiased estimate from these rows has a spread below 2.2%.
    unbiased = abs(errors.mean()) < 0.015 and errors.std() < 0.035
    return unbiased and min(near, covered) >= 0.85 * len(runs)


def main():
    dump, chain = sys.argv[1:3]
    rows, _ = read_dump(dump)
    steps = steps_of(chain)
    tokens = generate(rows, steps)
    held = True
    for name, runs in tokens.items():
        count = len(runs) if sys.argv[3:] == ["--full"] else len(runs) // 10
        alarms = sum(not found["ok"] for found in check_each(dump, runs[:count], *chain.split()))
        print(f"{name}: {alarms} alarms in {count} runs", flush=True)
        held &= alarms <= math.ceil(0.005 * count) if name == "honest" else alarms >= 0.95 * count
    for name, truth in ("honest", 0.8), ("temperature 1", 1), ("temperature before top-p", 0.8):
        held &= inference_holds(dump, name, tokens[name][:INFERRED_RUNS], truth)
    sys.exit(not held)


main()
