"""How `check --processed` and `check --suspects` fare on real rows. Fails on a miss.

    planted_mistakes.py DUMP processed RUNS      each mistake, from 16 processed rows
    planted_mistakes.py DUMP tokens RUNS         each mistake, from the tokens of the whole dump
    planted_mistakes.py DUMP numpy|transformers|LIBLLAMA RUNS      an honest sampler

For each mistake it counts the runs that fail, that list it as a suspect, and that list it first.
SEED in the environment gives other runs.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from analysis_rules import read_dump
from own_samplers import WINDOW, InLibllama, bf16, flags_of, in_numpy, in_transformers, softmax

ROWS = 16
K, P, M, T = ("top_k", 40), ("top_p", 0.9), ("min_p", 0.05), ("temperature", 0.8)
REPEAT, PRESENCE = ("penalties", (1.1, 0.0, 0.0)), ("penalties", (1.0, 0.0, 0.5))
FREQUENCY = "penalties", (1.0, 0.3, 0.0)

# The claim, the steps that run, the mistake in them, and what its suspect says.
MISTAKES = {
    "temperature first": ([K, P, T], [T, K, P], "", "order temperature"),
    "min-p before top-p": ([K, P, M, T], [K, M, P, T], "", "order"),
    "vLLM's rules": (
        [FREQUENCY, K, P, M, T],
        [FREQUENCY, T, M, K, P],
        "vllm",
        "engine --as vllm@0.36",
    ),
    "top-k ignored": ([K, P, T], [P, T], "", "ignored top_k"),
    "top-p ignored": ([K, P, T], [K, T], "", "ignored top_p"),
    "temperature ignored": ([K, P, T], [K, P], "", "ignored temperature"),
    "penalty ignored": ([REPEAT, K, P, T], [K, P, T], "", "ignored penalties"),
    "top-p one long": ([K, P, T], [K, P, T], "top_p one_more", "one_more top_p"),
    "top-p one short": ([K, P, T], [K, P, T], "top_p one_fewer", "one_fewer top_p"),
    "top-k one long": ([K, T], [K, T], "top_k one_more", "one_more top_k"),
    "no renormalising": ([K, P, T], [K, P, T], "no_renormalising", "no_renormalising"),
    "penalty added": ([PRESENCE, K, P, T], [PRESENCE, K, P, T], "penalty_added", "penalty_added"),
    "negative logits divided": ([REPEAT, K, T], [REPEAT, K, T], "always_divides", "always_divides"),
    "repeat for each": ([REPEAT, K, P, T], [REPEAT, K, P, T], "repeat_each", "repeat_each"),
    "presence for each": ([PRESENCE, K, T], [PRESENCE, K, T], "presence_each", "presence_each"),
    "bf16": ([K, P, T], [K, P, T], "bf16", "bf16"),
}

generator = np.random.default_rng(int(os.environ.get("SEED", "2026")))


def pick(*choices):
    return choices[generator.integers(len(choices))]


def draw(logits):
    tokens = np.flatnonzero(logits > -np.inf)
    p = softmax(logits[tokens].astype(np.float64))
    return int(generator.choice(tokens, p=p))


def as_saved(processed):
    form = pick("logits", "log-probabilities", "probabilities")
    if form == "logits":
        return processed
    weights = np.exp(processed - processed.max(1, keepdims=True))
    p = weights / weights.sum(1, keepdims=True)
    with np.errstate(divide="ignore"):
        return p if form == "probabilities" else np.log(p)


def generate(rows, prompt, sampler):
    """Each processed row, and the token that is drawn from it."""
    history = list(prompt)
    for row in rows:
        processed = sampler(row, history)
        history.append(draw(processed))
        yield processed, history[-1]


def check(source, prompt, tokens, *flags):
    Path("ids").write_text(" ".join(map(str, tokens)))
    prompt_ids = ",".join(map(str, prompt))
    arguments = "--recorded", "ids", "--prompt-ids", prompt_ids, "--list", 3
    command = ["sample", "check", source, *arguments, *flags, "--format", "jsonl", "-q"]
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=False)
    return [json.loads(line) for line in done.stdout.splitlines()]


def some_rows(dump):
    rows, tokens = read_dump(dump)
    first = generator.integers(WINDOW, len(rows) - ROWS)
    return np.array(rows[first : first + ROWS]), tokens[first - WINDOW : first].tolist()


def planted_run(dump, with_rows, claim, steps, mistake):
    """The summary, or None if the mistake changed none of the rows."""

    def sampler(row, history):
        return in_numpy(steps, row, history, len(prompt), mistake)

    flags = [*flags_of(claim), "--suspects"]
    if not with_rows:
        rows, recorded = read_dump(dump)
        prompt = recorded[:WINDOW].tolist()
        tokens = [token for _, token in generate(rows, prompt, sampler)]
        return check(dump, prompt, tokens, *flags)[-1]
    rows, prompt = some_rows(dump)
    processed, tokens = zip(*generate(rows, prompt, sampler), strict=True)
    right = (in_numpy(claim, row, [*prompt, *tokens[:i]]) for i, row in enumerate(rows))
    if all(np.array_equal(softmax(a), softmax(b)) for a, b in zip(processed, right, strict=True)):
        return None
    np.save("raw.npy", rows)
    np.save("processed.npy", as_saved(np.array(processed)))
    return check("raw.npy", prompt, tokens, "--processed", "processed.npy", *flags)[-1]


def says(suspect, wanted):
    words = " ".join(suspect[key] or "" for key in ("mistake", "stage", "flags")).split()
    return words[: len(wanted.split())] == wanted.split()


def planted(dump, with_rows, runs):
    """Holds if 95% of the runs that a mistake changed are caught, and list it."""
    held = True
    for name, (claim, steps, mistake, wanted) in MISTAKES.items():
        count = Counter()
        for _ in range(runs):
            summary = planted_run(dump, with_rows, claim, steps, mistake)
            count["no effect"] += not summary
            if summary and summary["ok"] is False:
                right = [says(suspect, wanted) for suspect in summary["suspects"]["fitting"]]
                count.update({"caught": 1, "listed": any(right), "first": any(right[:1])})
        figures = (f"{key} {count[key]:d}" for key in ("no effect", "caught", "listed", "first"))
        print(f"{name}, {runs} runs:", ", ".join(figures), flush=True)
        held &= count["listed"] >= 0.95 * (runs - count["no effect"])
    return held


def random_steps(peer):
    """A chain in the peer's own order, with each stage on or off."""
    amounts = pick(1.05, 1.3), pick(0.0, 0.2), pick(0.0, 0.4)
    values = {
        "penalties": (amounts[0], 0.0, 0.0) if peer == "transformers" else amounts,
        "top_k": pick(1, 5, 40, 50, 1000),
        "top_p": pick(0.5, 0.9, 0.95, 0.99),
        "min_p": pick(0.01, 0.05, 0.2),
        "temperature": pick(0.1, 0.7, 0.8, 1.5),
        "typ_p": pick(0.5, 0.95),
        "epsilon": 3e-4,
        "eta": 2e-3,
        "top_n_sigma": pick(1.0, 3.0),
    }
    order = {
        "numpy": ["penalties", *generator.permutation(["top_k", "top_p", "min_p", "temperature"])],
        "transformers": [
            "penalties",
            "temperature",
            "top_k",
            "top_p",
            "min_p",
            "typ_p",
            "epsilon",
            "eta",
        ],
        "llama.cpp": [
            "penalties",
            "top_n_sigma",
            "top_k",
            "typ_p",
            "top_p",
            "min_p",
            "temperature",
        ],
    }[peer]
    rare = "typ_p", "epsilon", "eta", "top_n_sigma"
    on = [stage for stage in order if generator.random() < (0.1 if stage in rare else 0.6)]
    return [(stage, values[stage]) for stage in on]


def honest_run(dump, peer, sampler):
    """The model's logits are in bf16 in a third of the runs, which makes many ties."""
    rows, prompt = some_rows(dump)
    rows = pick(np.array, np.array, bf16)(rows)
    steps = random_steps(peer)
    processed, tokens = zip(*generate(rows, prompt, lambda *x: sampler(steps, *x)), strict=True)
    np.save("raw.npy", rows)
    np.save(
        "processed.npy", pick(np.array, np.array, bf16, np.float16)(as_saved(np.array(processed)))
    )
    flags = ["--samplers", ";".join(stage for stage, _ in steps)]
    if peer == "transformers":
        flags = pick([*flags, "--repeat-last-n", -1], ["--as", peer, "--top-k", 0])
    if peer == "llama.cpp":
        as_engine = ["--as", peer, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--temp", 1]
        flags = pick([], as_engine)
        # Its typical sampling is not the textbook's once a probability is 0: see sample-engines(7).
        flags = as_engine if "typ_p" in dict(steps) else flags
    flags += flags_of(steps)
    return flags, check("raw.npy", prompt, tokens, "--processed", "processed.npy", *flags)


def honest(dump, name, runs):
    samplers = {"numpy": in_numpy, "transformers": in_transformers}
    peer = name if name in samplers else "llama.cpp"
    sampler = samplers.get(name) or InLibllama(name)
    verdicts = Counter()
    for _ in range(runs):
        flags, lines = honest_run(dump, peer, sampler)
        verdicts[lines[-1]["ok"]] += 1
        if not lines[-1]["ok"]:
            print(*flags, lines[0], flush=True)
    print(f"honest {peer}: {verdicts[True]} pass, {verdicts[False]} fail, of {runs}")
    return verdicts[True] == runs


def main(dump, what, runs):
    if what in ("processed", "tokens"):
        return planted(dump, what == "processed", int(runs))
    return honest(dump, what, int(runs))


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
