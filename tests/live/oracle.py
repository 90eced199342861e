"""oracle.py DUMP SEED FLAG VALUE...: each row's token and count, by the manual's rules, in numpy.

It shares nothing with the C, so it checks the reference, which the fast path is held to.
"""

import json
import sys

import numpy as np

NEARLY = 1 - 1e-12
U = np.uint64
NOT_STEPS = ("--min-keep", "--min-tokens", "--stop-token", "--ban-sequence", "--no-repeat-ngram")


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


def tail_free_count(p, z):
    curvature = np.abs(np.diff(p, 2))
    if curvature.sum() <= 1e-6:
        curvature = np.ones_like(curvature)
    above = np.flatnonzero(np.cumsum(curvature)[1:] * NEARLY > z * curvature.sum())
    return above[0] + 1 if len(above) else len(p)


def top_h_count(logits, h):
    q = softmax(logits[:100])
    sums = np.cumsum(-q * np.log(q))
    return (sums * NEARLY <= h * sums[-1]).sum()


def banned_by(flags, history, number):
    banned = set()
    if number < int(flags.get("--min-tokens", 0)):
        banned.update(json.loads(f"[{flags['--stop-token']}]"))
    sequences = [json.loads(f"[{flags['--ban-sequence']}]")] if "--ban-sequence" in flags else []
    if n := int(flags.get("--no-repeat-ngram", 0)):
        sequences += [history[i : i + n] for i in range(len(history) - n + 1)]
    for *start, last in sequences:
        if not start or history[-len(start) :] == start:
            banned.add(last)
    return list(banned)


def kept_by(flag, value, logits, least):
    """A mask over logits that are in rank order. `least` is --min-keep."""
    p = softmax(logits)
    entropy = -(p * np.log(p)).sum()
    place = np.arange(len(p))
    if flag == "--typical":
        distance = np.abs(-np.log(p) - entropy)
        order = np.argsort(distance, kind="stable")
        last = max(first_reaching(p[order], value), min(least, len(p)) - 1)
        return distance <= distance[order[last]]
    if flag == "--xtc-threshold":
        mask = place >= (p >= value * NEARLY).sum() - 1
        return mask | (mask.sum() < least)
    return (place < (max(least, 1) if flag in ("--top-p", "--min-p") else 1)) | {
        "--top-a": lambda: p >= value * p[0] ** 2 * NEARLY,
        "--top-h": lambda: place < top_h_count(logits, value),
        "--tfs": lambda: place < tail_free_count(p, value),
        "--top-k": lambda: place < value,
        "--top-p": lambda: place <= first_reaching(p, value),
        "--min-p": lambda: p >= value * p[0] * NEARLY,
        "--top-n-sigma": lambda: logits >= logits[0] - value * logits.std(),
        "--epsilon-cutoff": lambda: p >= value * NEARLY,
        "--eta-cutoff": lambda: p >= min(value, np.sqrt(value) * np.exp(-entropy)) * NEARLY,
    }[flag]()


def choose(row, key, steps, banned, least):
    tokens = np.argsort(-row, kind="stable")
    tokens = tokens[~np.isin(tokens, banned)]
    logits = row[tokens].astype(np.float64)
    for flag, value in steps:
        if flag == "--temp":
            logits = logits / value
        else:
            mask = kept_by(flag, value, logits, least)
            tokens, logits = tokens[mask], logits[mask]
    return tokens[np.argmax(logits - np.log(arrivals(key, tokens)))], len(tokens)


def main():
    path, seed, *words = sys.argv[1:]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    steps = [(flag, float(text)) for flag, text in flags.items() if flag not in NOT_STEPS]
    least = int(flags.get("--min-keep", 0))
    with open(path, "rb") as file, np.errstate(over="ignore"):
        header = json.loads(file.readline()[9:])
        size, history = header["vocab_size"], header.get("prompt", [])
        for number, row in enumerate(np.fromfile(file, "<f4").reshape(-1, size + 1)[:64]):
            key, banned = split(mix(U(seed)), number), banned_by(flags, history, number)
            print(*choose(row[:size], key, steps, banned, least), sep="\t")
            history.append(int(row.view("<i4")[size]))


main()
