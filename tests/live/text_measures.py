"""text_measures.py LINES TOTALS [MODEL]: checks a sweep's measures by brute force.

LINES is the JSON of --per-text, and TOTALS that of the same sweep's totals, with every column.
Perplexity is checked under MODEL, or else under tests/harness/toy_runner.c.
"""

import json
import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

GROUP = 500
Line = dict[str, Any]


def ngrams(text: list[int], n: int) -> Counter[tuple[int, ...]]:
    return Counter(tuple(text[i : i + n]) for i in range(len(text) - n + 1))


def mean(values: list[Any]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def self_bleu(texts: list[list[int]]) -> float | None:
    if len(texts) < 2:
        return None
    counts = {n: [ngrams(text, n) for text in texts] for n in (1, 2, 3, 4)}
    scores = []
    for i, text in enumerate(texts):
        others = [k for k in range(len(texts)) if k != i]
        matches = [
            sum(min(own, max(of[k].get(gram, 0) for k in others)) for gram, own in of[i].items())
            for of in counts.values()
        ]
        closest = min((abs(len(texts[k]) - len(text)), len(texts[k])) for k in others)[1]
        product = math.prod((m or 0.1) / max(1, len(text) - n) for n, m in enumerate(matches))
        scores.append(matches[0] and min(1, math.exp(1 - closest / len(text))) * product**0.25)
    return mean(scores)


def distinct(texts: list[list[int]], n: int) -> float | None:
    tokens = sum(map(len, texts))
    return len({gram for text in texts for gram in ngrams(text, n)}) / tokens if tokens else None


def zipf(texts: list[list[int]]) -> float | None:
    counts = Counter(token for text in texts for token in text).most_common(5000)
    points = [(math.log(rank), math.log(count)) for rank, (_, count) in enumerate(counts, 1)]
    if len(points) < 2:
        return None
    return -statistics.linear_regression([x for x, _ in points], [y for _, y in points]).slope


def words(line: Line) -> list[int]:
    return list(line["tokens"][:-1] if line["end"] == "stop_id" else line["tokens"])


def split(key: int, n: int) -> int:
    z = (key + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def toy_surprise(line: Line) -> float:
    key, total = 0, 0.0
    for byte in line["prompt_text"].encode():
        key = split(key, byte % 11)
    for token in line["tokens"]:
        row = [split(key, 100 + t) % 1024 / 256 - (t == 11) for t in range(12)]
        total += math.log(sum(map(math.exp, row))) - row[token]
        key = split(key, token)
    return total


def model_surprise(name: str) -> Callable[[Line], float]:
    import torch
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)

    def surprise(line: Line) -> float:
        prompt, tokens = tokenizer(line["prompt_text"])["input_ids"], line["tokens"]
        labels = torch.tensor([[-100] * len(prompt) + tokens])
        with torch.no_grad():
            return float(model(torch.tensor([prompt + tokens]), labels=labels).loss) * len(tokens)

    return surprise


def own_measures(lines: list[Line]) -> Line:
    texts = [words(line) for line in lines]
    tokens = sum(len(line["tokens"]) for line in lines)
    return {
        "length": tokens / len(lines),
        "repetition": mean(
            [any(t[-3 * k :] == t[-k:] * 3 for k in range(2, len(t))) for t in texts]
        ),
        "rep_4": mean([1 - len(ngrams(t, 4)) / (len(t) - 3) for t in texts if len(t) > 3]),
        "perplexity": math.exp(sum(line["surprise"] for line in lines) / tokens),
    }


def all_measures(lines: list[Line]) -> Line:
    lines.sort(key=lambda line: (line["prompt"], line["seed"]))
    texts = [words(line) for line in lines]
    groups = [texts[end - GROUP : end] for end in range(GROUP, len(texts) + 1, GROUP)] or [texts]
    prompts = defaultdict(list)
    for line in lines:
        prompts[line["prompt"]].append(words(line))
    return {
        **own_measures(lines),
        "texts": len(lines),
        "stopped": mean([line["end"].startswith("stop") for line in lines]),
        **{f"distinct_{n}": mean([distinct(group, n) for group in groups]) for n in (1, 2, 3, 4)},
        "self_bleu": mean([self_bleu(group) for group in groups]),
        "zipf": mean([zipf(group) for group in groups]),
        "prompt_self_bleu": mean([self_bleu(group) for group in prompts.values()]),
    }


def compare(printed: Line, expected: Line, tolerance: float) -> int:
    for name, value in expected.items():
        close = tolerance if name == "perplexity" else 1e-9
        if printed[name] != value and not (
            None not in (value, printed[name])
            and math.isclose(printed[name], value, rel_tol=close, abs_tol=1e-12)
        ):
            sys.exit(f"{name} should be {value} in {printed}")
    return len(expected)


def main() -> None:
    lines, totals = ([*map(json.loads, Path(p).read_text().splitlines())] for p in sys.argv[1:3])
    surprise, tolerance = (
        (model_surprise(sys.argv[3]), 1e-3) if sys.argv[3:] else (toy_surprise, 1e-9)
    )
    checked = 0
    for line in lines:
        line["surprise"] = surprise(line)
        checked += compare(line, own_measures([line]), tolerance)
    for total in totals:
        flags = list(total)[: list(total).index("texts")]
        own = [line for line in lines if all(line[flag] == total[flag] for flag in flags)]
        checked += compare(total, all_measures(own), tolerance)
    print(checked, "values agree")


if __name__ == "__main__":
    main()
