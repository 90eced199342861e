"""logprob_causes.py ROWS.npy RUNS: counts the causes that `diff --logprobs` names for lists that
numpy makes from real rows. A cause may be missed under noise, but never be the wrong one."""

import collections
import json
import subprocess
import sys

import numpy as np

TOKENS = 48

# The temperature, top-k and top-p, and the kind and `cut` that name them.
CHAINS = {
    (1, 0, 1): ("noise", False),
    (0.6, 0, 1): ("temperature", False),
    (1.25, 0, 1): ("temperature", False),
    (1, 7, 1): ("cut", True),
    (1, 0, 0.85): ("cut", True),
    (0.7, 20, 0.8): ("temperature", True),
}


def log_softmax(rows, temperature=1, top_k=0, top_p=1):
    rows = (rows - rows.max(1, keepdims=True)) / temperature
    if top_k:
        rows[rows < np.partition(rows, -top_k)[:, [-top_k]]] = -np.inf
    if top_p < 1:
        ranked = -np.sort(-rows)
        mass = np.exp(ranked).cumsum(1)
        last = (mass < top_p * mass[:, -1:]).sum(1, keepdims=True)
        rows[rows < np.take_along_axis(ranked, last, 1)] = -np.inf
    return rows - np.log(np.exp(rows).sum(1, keepdims=True))


def cause(*arguments):
    command = ["sample", "diff", "--logprobs", "--format", "jsonl", *arguments, "b.npy"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["cause"]


def main():
    all_rows, runs, good = np.load(sys.argv[1]), int(sys.argv[2]), True
    random = np.random.default_rng(1)
    for noise in 0, 0.02:
        for chain, right in CHAINS.items():
            counts = collections.Counter()
            for _ in range(runs):
                rows = all_rows[random.choice(len(all_rows), TOKENS)]
                np.save("raw.npy", rows)
                noisy = rows + noise * random.standard_normal(rows.shape, np.float32)
                made = log_softmax(noisy, *chain)
                ids = (made + random.gumbel(size=made.shape)).argmax(1)
                np.save("ids.npy", ids)
                np.save("a.npy", log_softmax(rows)[range(TOKENS), ids])
                np.save("b.npy", made[range(TOKENS), ids])
                found, hint = cause("raw.npy", "--recorded", "ids.npy"), cause("a.npy")
                if found and found["kind"] == "temperature":
                    good &= abs(found["value"] / chain[0] - 1) < 0.002 + 2 * noise
                named = (found["kind"], found["cut"]) == right if found else chain == (1, 0, 1)
                counts["right" if named else f"wrong: {found}" if found else "missed"] += 1
                if hint:
                    fits = hint["kind"] == right[0] or right == ("temperature", True)
                    counts["hinted" if fits and not hint["sure"] else f"wrong hint: {hint}"] += 1
            print(f"noise {noise}, chain {chain}: {dict(counts)}", flush=True)
            good &= counts.keys() <= {"right", "hinted", *(["missed"] if noise else [])}
    sys.exit(not good)


if __name__ == "__main__":
    main()
