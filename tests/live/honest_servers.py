"""How often `sample check` fails the answers of honest servers.

honest_servers.py llama-server | ollama-llama | ollama-go | mlx-lm  RUNS [GGUF]
    A real server, with that model or the tiny one of servers.py. Each run is one request with
    random settings, with or without a seed. It is the claim, and no version is named.
honest_servers.py DUMP RUNS
    Servers written here in numpy, on 500 of the dump's rows in each run. Check sees their lists.

Prints the counts of each case. Fails if more than 3 runs in 1,000 fail, if a run that check can
judge is not "ok", or if it misses the faults that are there to show that it is not blind.
"""

import json
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import numpy as np
import servers
from analysis_rules import Ranked, read_dump, steps_of

RUNS, ROWS, LISTED = int(sys.argv[2]), 500, 40
VERDICTS = {True: "ok", False: "FAIL", None: "cannot tell"}
CHAIN = "--top-k 40 --top-p 0.9 --temp 0.8"
CLAIM = f"{CHAIN} --samplers top_k;top_p;temperature --lists raw"
random = np.random.default_rng(24)


def check(answers, flags):
    Path("answers").write_text(answers)
    command = ["sample", "check", "answers", "--format", "jsonl", "--list", "0", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    summary = json.loads(done.stdout)
    assert done.returncode == [True, False, None].index(summary["ok"]), done.stderr
    return summary


def report(name, verdicts, wanted="ok"):
    """Whether all but 3 in 1,000 are as wanted. With None, all but those that FAIL are."""
    counts = Counter(VERDICTS[verdict] for verdict in verdicts)
    print(f"{name}: {dict(sorted(counts.items()))} of {len(verdicts)}", flush=True)
    wrong = len(verdicts) - counts[wanted] if wanted else counts["FAIL"]
    return wrong <= 0.003 * len(verdicts)


# Real servers.


def random_settings():
    choices = {
        "temperature": [0, 0.5, 0.8, 1, 1.4],
        "top_k": [0, 5, 15],
        "top_p": [1, 0.9, 0.6],
        "min_p": [0, 0.05, 0.3],
        "seed": [1, int(random.integers(2, 2**31))],
    }
    settings = {key: values[random.integers(len(values))] for key, values in choices.items()}
    settings = {key: value for key, value in settings.items() if random.random() < 0.8}
    return settings | ({"presence_penalty": 0.8} if random.random() < 0.2 else {})


def request_for(server, settings):
    chat = servers.CHAT | {"max_tokens": 24, "logprobs": True, "top_logprobs": 20}
    if server == "mlx-lm":
        return "/v1/chat/completions", chat | settings | {"top_logprobs": 10}
    if server == "llama-server" and random.random() < 0.5:
        return "/completion", servers.PROMPT | settings | {"n_predict": 24, "n_probs": 20}
    if server == "llama-server":
        return "/v1/chat/completions", chat | settings
    # Half of them leave the repeat penalty to ollama's default, which log-probabilities hide.
    options = settings | {"num_predict": 24} | ({"repeat_penalty": 1} if random.integers(2) else {})
    body = {"model": "plain", "stream": False, "logprobs": True, "top_logprobs": 20}
    return "/api/generate", servers.PROMPT | body | {"options": options}


def real_server(server):
    if len(sys.argv) > 3:
        Path("model.gguf").symlink_to(sys.argv[3])
    else:
        servers.write_gguf()
    starts = servers.SERVERS[server]()
    url = next(starts).url
    plain, penalised, recorded = [], [], []
    try:
        for _ in range(RUNS):
            settings = random_settings()
            path, body = request_for(server, settings)
            Path("request").write_text(json.dumps(body))
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(url + path, json.dumps(body).encode(), headers)
            with servers.LOOPBACK.open(request, timeout=300) as reply:
                answer = reply.read().decode()
            verdict = check(answer, "--config request")["ok"]
            hidden = "repeat_penalty" not in body.get("options", {"repeat_penalty": 1})
            penalty = hidden or "presence_penalty" in settings
            (penalised if penalty else plain).append(verdict)
            recorded += [answer] * (path == "/completion")
            if verdict is False or (verdict is None and not penalty and server != "mlx-lm"):
                print(f"{VERDICTS[verdict]}: {json.dumps(body)}")
                Path(f"wrong-{len(plain)}").write_text(answer)
    finally:
        starts.close()
    # mlx-lm does not say which tokens it drew, and a penalty needs the prompt's ids.
    held = report("no penalty", plain, "cannot tell" if server == "mlx-lm" else "ok")
    held &= report("with a penalty", penalised, None)
    if recorded:
        held &= report("all of /completion in one file", [check("\n".join(recorded), "")["ok"]])
    return held


# Simulated servers.


class Listed:
    """One row: what a chain keeps of it, and the entry of an answer for each token."""

    def __init__(self, row, chain, lists_chain=""):
        ranked = Ranked.of(row)
        lists = ranked.after(steps_of(lists_chain))
        self.kept = ranked.after(steps_of(chain))
        self.entries = {
            token: f'"token":"t{token}","id":{token},"logprob":{np.log(p):.7f}'
            for token, p in zip(lists.tokens[:LISTED], lists.p[:LISTED], strict=True)
        }
        self.list = ",".join(f"{{{entry}}}" for entry in self.entries.values())
        self.tokens, self.p = self.kept.tokens.copy(), self.kept.p.copy()
        del self.kept

    def draw(self, number, way="rank"):
        if way == "noise":  # as torch draws: the number seeds one exponential for each id
            noise = np.sin(self.tokens * 12.9898 + number * 78233) * 43758.5453 % 1
            token = self.tokens[np.argmax(self.p / -np.log(noise))]
        else:
            order = np.argsort(self.tokens) if way == "id" else np.arange(len(self.p))
            token = self.tokens[order][np.searchsorted(np.cumsum(self.p[order])[:-1], number)]
        return f'{{{self.entries[token]},"top_logprobs":[{self.list}]}}'


def answer_of(rows, numbers, way="rank", sign=""):
    content = ",".join(row.draw(number, way) for row, number in zip(rows, numbers, strict=True))
    return (
        f'{{"choices":[{{{sign}"finish_reason":"length","logprobs":{{"content":[{content}]}}}}]}}'
    )


def requests(rows, run, one_seed):
    """In turn 100 answers of 5 tokens and 20 of 25; three ways to draw, and one prompt for all."""
    length, way = (5, 25)[run % 2], ("rank", "id", "noise", "repeat")[run // 2 % 4]
    starts = random.permutation(len(rows) // length)[: ROWS // length] * length
    shared = random.random(length)
    return "\n".join(
        answer_of(rows[at : at + length], shared if one_seed else random.random(length), way)
        for at in (starts[:1].repeat(len(starts)) if way == "repeat" else starts)
    )


def simulated(dump):
    full = read_dump(dump)[0][: 2 * ROWS]
    # Far below the 2,000th token, GPT-2's rows hold little mass and are never drawn from.
    full = [np.where(row >= np.partition(row, -2000)[-2000], row, -np.inf) for row in full]
    honest = [Listed(row, CHAIN) for row in full]
    found = [check(requests(honest, run, True), f"{CLAIM} --infer") for run in range(RUNS)]
    held = report("one seed in every request", [summary["ok"] for summary in found])
    ranges = [summary["inferred"]["temperature"] for summary in found]
    wrong = sum(not (each["low"] or 0) <= 0.8 <= (each["high"] or 99) for each in ranges)
    print(f"    --infer's 95% interval misses the temperature in {wrong}")
    held &= wrong <= 0.05 * RUNS + 3 * (0.05 * 0.95 * RUNS) ** 0.5

    few = max(RUNS // 10, 8)
    hot = [Listed(row, CHAIN.replace("0.8", "1.5")) for row in full]
    caught = [check(requests(hot, run, False), CLAIM)["ok"] for run in range(few)]
    report("a seed for each request, and temperature 1.5 for 0.8", caught)
    held &= caught.count(False) >= 0.7 * few

    chain = "--temp 0.5 --top-k 40 --top-p 0.9"
    tempered = [Listed(row, chain, "--temp 0.5") for row in full]
    verdicts = []
    for _ in range(RUNS):
        at = random.integers(len(tempered) - ROWS)
        sign = '"matched_stop":null,'
        answer = answer_of(tempered[at : at + ROWS], random.random(ROWS), sign=sign)
        verdicts.append(check(answer, chain)["ok"])
    return report("SGLang's lists at temperature 0.5", verdicts) and held


sys.exit(not (real_server if sys.argv[1] in servers.SERVERS else simulated)(sys.argv[1]))
