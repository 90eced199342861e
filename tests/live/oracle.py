"""oracle.py DUMP SEED FLAG VALUE...: each row's token and count, by the manual's rules, in numpy.

It shares nothing with the C, so it checks the reference, which the fast path is held to.
"""

import json
import sys

import numpy as np

NEARLY = 1 - 1e-12
U = np.uint64


def mix(z):
    z = (z ^ z >> U(30)) * U(0xBF58476D1CE4E5B9)
    z = (z ^ z >> U(27)) * U(0x94D049BB133111EB)
    return z ^ z >> U(31)


def split(key, n):
    return mix(key + (U(n) + U(1)) * U(0x9E3779B97F4A7C15))


def unit(h):
    return ((h >> U(12)) + 0.5) / 2**52


def arrivals(key, tokens):
    h = split(split(key, 0), tokens // 64)
    later = np.where(h % U(64) == U(tokens % 64), 0, -np.log(unit(split(split(key, 1), tokens))))
    return -np.log(unit(h)) / 64 + later


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def first_reaching(p, mass):
    return int(np.argmax(np.cumsum(p, dtype=np.longdouble) >= mass * NEARLY))


def kept_by(flag, value, logits):
    """A mask over logits that are in rank order."""
    p = softmax(logits)
    entropy = -(p * np.log(p)).sum()
    place = np.arange(len(p))
    if flag == "--typical":
        distance = np.abs(-np.log(p) - entropy)
        order = np.argsort(distance, kind="stable")
        return distance <= distance[order[first_reaching(p[order], value)]]
    if flag == "--xtc-threshold":
        return place >= (p >= value * NEARLY).sum() - 1
    return (place == 0) | {
        "--top-k": lambda: place < value,
        "--top-p": lambda: place <= first_reaching(p, value),
        "--min-p": lambda: p >= value * p[0] * NEARLY,
        "--top-n-sigma": lambda: logits >= logits[0] - value * logits.std(),
        "--epsilon-cutoff": lambda: p >= value * NEARLY,
        "--eta-cutoff": lambda: p >= min(value, np.sqrt(value) * np.exp(-entropy)) * NEARLY,
    }[flag]()


def choose(row, key, steps):
    tokens = np.argsort(-row, kind="stable")
    logits = row[tokens].astype(np.float64)
    for flag, value in steps:
        if flag == "--temp":
            logits = logits / value
        else:
            mask = kept_by(flag, value, logits)
            tokens, logits = tokens[mask], logits[mask]
    return tokens[np.argmax(logits - np.log(arrivals(key, tokens)))], len(tokens)


def main():
    path, seed, *words = sys.argv[1:]
    steps = list(zip(words[::2], map(float, words[1::2]), strict=True))
    with open(path, "rb") as file, np.errstate(over="ignore"):
        size = json.loads(file.readline()[9:])["vocab_size"]
        for number, row in enumerate(np.fromfile(file, "<f4").reshape(-1, size + 1)[:64, :size]):
            print(*choose(row, split(mix(U(seed)), number), steps), sep="\t")


main()
