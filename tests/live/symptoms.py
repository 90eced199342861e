"""Plants symptoms in requests to a real llama-server, and counts what `sample list` finds.

symptoms.py MODEL COUNT [FIRST_SEED]

Each kind gets COUNT requests. A planted symptom must be found with its cause in 95 of 100, and at
most 5 of 100 healthy answers may have any symptom but `unlikely`.
"""

import itertools
import json
import random
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

sys.dont_write_bytecode = True
from wrap_server import serving  # noqa: E402

# ruff: noqa: SIM905
COUNTRIES = "France Japan Italy Egypt Canada Spain Germany China Peru Kenya Norway India".split()
THINGS = "rain bread music trains bees sleep tea chess rivers glass wind salt books snow".split()
NAMES = "Alice Omar Priya Chen Maria Tom Yuki Ivan Sara Kofi".split()
TASKS = [
    "What is the capital of {country}?",
    "Tell me one fact about {thing}.",
    "Write a short note to {name} about {thing}.",
    "Give three tips for a trip to {country}.",
    "Why do people like {thing}? Answer briefly.",
    "Write a Python function that adds {number} to a number.",
    "Say hello to {name}.",
    "Rewrite more politely: {name}, send me invoice {number} now.",
]
SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "integer"}, "ok": {"type": "boolean"}},
    "required": ["code", "ok"],
}
SLOTS = 16
END = 2  # <|im_end|>


def turns(*texts):
    """A last turn of the assistant is the start of its answer."""
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


def plants(pick):
    """For each kind: the tokens to ask for, and requests, each with the cause that is in it."""
    words = {"country": pick(COUNTRIES), "thing": pick(THINGS), "name": pick(NAMES)}
    tasks = [task.format(number=pick(range(9999)), **words) for task in TASKS]
    any_task, copying = turns(pick(tasks)), turns(pick([tasks[0], tasks[-1]]))
    terse = turns("What is the capital of Cuba?", "Havana.", tasks[0])
    chant = turns("Write a chant.", " ".join(["{name} loves {thing},".format(**words)] * 4))
    yield "healthy", 80, [
        (any_task, {}, ""),
        (any_task, {"temperature": 1, "top_k": 100}, ""),
        (any_task, {"repeat_penalty": 1.1}, ""),
    ]  # fmt: skip
    yield "loop", 44, [
        (any_task, {"frequency_penalty": -2}, "--frequency-penalty -2"),
        (chant, {"temperature": 0}, "--temp 0"),
    ]  # fmt: skip
    yield "stop_suppressed", 12, [
        (terse, {"logit_bias": [[END, -100]]}, f"--logit-bias {END}-100"),
        (terse, {"ignore_eos": True}, "ignore_eos"),
    ]  # fmt: skip
    yield "overridden", 24, [
        (copying, {"repeat_penalty": 1.8}, "--repeat-penalty 1.8"),
        (copying, {"presence_penalty": 12}, "--presence-penalty 12"),
    ]  # fmt: skip
    yield "forced", 8, [(any_task, {"json_schema": SCHEMA}, "a grammar")]


def requests(count, first_seed):
    """Each with its kind and its cause. A dump is told by its seed."""
    seeds = itertools.count(first_seed + 1)
    for number in range(count):
        for kind, length, choices in plants(random.Random(first_seed + number).choice):
            messages, settings, cause = choices[number % len(choices)]
            request = {"messages": messages, "max_tokens": length, "seed": next(seeds)}
            yield kind, cause, request | settings


def ask(url, request):
    loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with loopback.open(f"{url}/v1/chat/completions", json.dumps(request).encode()) as reply:
        return json.load(reply)["choices"][0]


def main():
    model, count, first_seed = sys.argv[1], int(sys.argv[2]), int((sys.argv[3:] or [0])[0])
    asked = list(requests(count, first_seed))
    wrap = ["sample", "wrap", "--record", "runs", "--top", "auto", "--"]
    server = ["llama-server", "-m", model, "-c", str(256 * SLOTS), "--cache-ram", "0"]
    with serving(wrap + server, SLOTS) as url, ThreadPoolExecutor(SLOTS) as pool:
        answers = list(pool.map(lambda each: ask(url, each[2]), asked))
    printed = subprocess.check_output(["sample", "list", "--format", "jsonl", "runs"])
    lines = {line["seed"]: line for line in map(json.loads, printed.splitlines())}
    assert len(lines) == len(asked)

    wrong = {kind: 0 for kind, _, _ in asked}
    for (kind, cause, request), answer in zip(asked, answers, strict=True):
        line = lines[request["seed"]]
        questions = [turn["content"] for turn in request["messages"] if turn["role"] == "user"]
        assert line["question"] == questions[-1], line
        assert (line["end"] == "stop") == (answer["finish_reason"] == "stop"), line
        found = [each for each in line["symptoms"] if each["kind"] != "unlikely"]
        blamed = [each["cause"] or "" for each in found if each["kind"] == kind]
        if found if kind == "healthy" else not blamed or not all(cause in b for b in blamed):
            wrong[kind] += 1
            print(kind, line["file"], line["settings"], repr(line["text"]), found)
    print(f"wrong, of {count} each:", wrong)
    sys.exit(max(wrong.values()) > count * 5 // 100)


if __name__ == "__main__":
    main()
