"""An OpenAI-style server on loopback, with a made-up model and the traits that you name.

mock_server.py [TRAIT[=VALUE]]... -- COMMAND...

Runs the command with the server's address in place of the word URL, and ends with its status. Each
request is a line of requests.jsonl. `Handler` also serves as the faulty proxy of tests/live.

Faults of the proxy:   drop=KEY,...  rename=KEY  scale=KEY:FACTOR  (the KEY may be "logprobs")
Honest traits:         reasoning  peak=FACTOR  ties  noise=NATS  cache=body|prompt  strict
                       first=temperature  lists=temperature|chain|none  defaults=JSON
                       flaky  clamp=KEY,...
Faults of the server:  greedy  other_tokens  zero_is_unset
Trouble:               script=STATUS,...  for the first requests: an HTTP status, 200 for an honest
                       answer, or slow, huge or echo; the last one goes on.  retry_after=VALUE
"""

import functools
import itertools
import json
import math
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = [f" {a}{b}{c}" for a in "bdkmz" for b in "aiou" for c in "fvx"]
WORDS += [f" q{a}{b}" for a in "aeiou" for b in "jqyz"]
THOUGHT = ["Okay", ",", " the", " user", " wants", " a", " text", "."]
OFF = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
OFF |= {"presence_penalty": 0, "frequency_penalty": 0}
RANGES = {"temperature": (0.01, 1), "top_p": (0.4, 1), "min_p": (0, 0.4)}
OPENAI = {"messages", "prompt", "max_completion_tokens", "seed", "temperature", "top_p", "n"}
OPENAI |= {"presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs"}


@functools.cache
def model_row(prompt, last, step):
    """The leading logits are about 0.7 apart, as in a real model's uncertain rows."""
    numbers = random.Random(f"{prompt} {last} {step % 3}")
    return [1.8 * numbers.expovariate(1) ** 0.8 for _ in WORDS]


def softmax(logits, temperature=1):
    top = max(logits.values())
    weights = {token: math.exp((logit - top) / temperature) for token, logit in logits.items()}
    total = sum(weights.values())
    return {token: weight / total for token, weight in weights.items()}


def truncate(logits, asked, temperature):
    order = sorted(logits, key=logits.get, reverse=True)
    least = logits[order[min(asked["top_k"], len(order)) - 1]] if asked["top_k"] > 0 else -math.inf
    p = softmax({token: logits[token] for token in order if logits[token] >= least}, temperature)
    kept, mass = {}, 0
    for token in p:
        if mass >= asked["top_p"] or p[token] < min(asked["min_p"], 1) * p[order[0]]:
            break
        kept[token] = logits[token]
        mass += p[token]
    return kept


class Model:
    def __init__(self, traits):
        self.traits, self.cache = traits, {}
        self.numbers = random.Random(traits.get("run", 0))

    def row(self, prompt, history):
        row = model_row(prompt, history[-1] if history else 0, len(history))
        peak, noise = float(self.traits.get("peak", 1)), float(self.traits.get("noise", 0))
        row = [peak * logit + (noise and self.numbers.gauss(0, noise)) for logit in row]
        return dict(enumerate([round(8 * x) / 8 for x in row] if "ties" in self.traits else row))

    def choice(self, body, asked, numbers):
        traits, history, entries = self.traits, [], []
        prompt = body.get("prompt") or body["messages"][0]["content"]
        length = body.get("max_tokens") or body["max_completion_tokens"]
        thought = THOUGHT[:length] if "reasoning" in traits else []
        temperature = 0 if "greedy" in traits else asked["temperature"]
        for _ in range(length - len(thought)):
            raw = self.row(prompt, history)
            logits = dict(raw)
            for token, bias in body.get("logit_bias", {}).items():
                if int(token) in logits:
                    logits[int(token)] += bias
            for token in set(history):
                logits[token] /= asked["repetition_penalty"]
                logits[token] -= asked["presence_penalty"]
                logits[token] -= asked["frequency_penalty"] * history.count(token)
            heat = temperature or 1
            p = softmax(truncate(logits, asked, heat if "first" in traits else 1), heat)
            history.append(
                numbers.choices(list(p), p.values())[0]
                if temperature
                else min(p, key=lambda t: -p[t])
            )
            if body.get("logprobs"):
                kind = traits.get("lists")
                p = p if kind == "chain" else softmax(raw, heat if kind == "temperature" else 1)
                order = sorted(p, key=p.get, reverse=True)[: body.get("top_logprobs", 0)]
                named = order[0] if "other_tokens" in traits else history[-1]
                own, *top = (
                    {"token": WORDS[token], "logprob": math.log(p[token]) if p[token] else -9999}
                    for token in [named, *order]
                )
                entries.append(own | {"top_logprobs": top})
        text = "".join(WORDS[token] for token in history)
        if "prompt" in body:
            return {"text": text}
        message = {"content": None, "reasoning": "".join(thought) + text} if thought else {}
        logprobs = {"content": entries} if entries and traits.get("lists") != "none" else None
        return {"message": message or {"content": text}, "logprobs": logprobs}

    def answer(self, body):
        traits = self.traits
        if "strict" in traits and set(body) - OPENAI:
            unknown = ", ".join(sorted(set(body) - OPENAI))
            advice = "; use max_completion_tokens" * ("max_tokens" in body)
            return 400, {"error": {"message": f"Unknown parameter: {unknown}{advice}"}}
        if "flaky" in traits and self.numbers.random() < 0.1:
            return 500, {"error": "out of memory"}
        defaults = OFF | json.loads(traits.get("defaults", "{}"))
        asked = defaults | body
        if "zero_is_unset" in traits:
            asked["temperature"] = asked["temperature"] or defaults["temperature"]
        for key in traits["clamp"].split(",") if "clamp" in traits else []:
            asked[key] = sorted([asked[key], *RANGES[key]])[1]
        # A cache need not know the keys that OpenAI lacks.
        keys = {"body": OPENAI | {"max_tokens"}, "prompt": {"messages"}}.get(traits.get("cache"))
        name = keys and json.dumps({key: body[key] for key in body if key in keys})
        if not name or name not in self.cache:
            numbers = random.Random(body["seed"]) if "seed" in body else self.numbers
            self.cache[name] = [self.choice(body, asked, numbers) for _ in range(body.get("n", 1))]
        return 200, {"choices": self.cache[name]}


def scale_logprobs(value, factor):
    if isinstance(value, list):
        return [scale_logprobs(item, factor) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        k: v * factor if k == "logprob" else scale_logprobs(v, factor) for k, v in value.items()
    }


class Handler(BaseHTTPRequestHandler):
    """Its server has `traits`, and `answer`, which gives the status and the JSON for a body."""

    def log_message(self, *_):
        pass

    def reply(self, status, data, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def trouble(self, step, body):
        key = self.headers.get("Authorization", " ").split(" ")[1]
        if step == "slow":
            self.rfile.read(1)
        elif step == "huge":
            self.reply(200, b" " * (9 << 20))
        elif step == "echo":
            answer = json.dumps(self.server.answer(body)[1] | {"user": key})
            self.reply(200, answer.replace("/", "\\/").encode())
        else:
            message = f"no luck with {key} (or {key[:7]}...{key[-6:]})\x1b[2J"
            data = json.dumps({"error": {"message": message}}).replace("/", "\\/").encode()
            wait = self.server.traits.get("retry_after", "0")
            self.reply(int(step), data, Location="/elsewhere", retry_after=wait)

    def do_POST(self):
        traits = self.server.traits
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        line = {"path": self.path, "headers": dict(self.headers), "body": body}
        print(json.dumps(line), file=self.server.log, flush=True)
        step = next(self.server.script)
        if step != "200":
            return self.trouble(step, body)
        for key in traits.get("drop", "").split(","):
            body.pop(key, None)
        if "logprobs" not in body:
            body.pop("top_logprobs", None)
        if traits.get("rename") in body:
            body[traits["rename"].title().replace("_", "") + "Value"] = body.pop(traits["rename"])
        key, factor = traits.get("scale", ":1").split(":")
        if key in body and key != "logprobs":
            scaled = body[key] * float(factor)
            body[key] = math.ceil(scaled) if key == "top_k" else scaled
        status, answer = self.server.answer(body)
        answer = scale_logprobs(answer, float(factor)) if key == "logprobs" else answer
        self.reply(status, json.dumps(answer).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 16

    def __init__(self, traits, answer, log):
        super().__init__(("127.0.0.1", 0), Handler)
        self.traits, self.answer, self.log = traits, answer, log
        script = traits.get("script", "200").split(",")
        self.script = itertools.chain(script, itertools.repeat(script[-1]))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *arguments):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(*arguments)


def main():
    end = sys.argv.index("--")
    traits = dict(word.partition("=")[::2] for word in sys.argv[1:end])
    with open("requests.jsonl", "w") as log:
        server = Server(traits, Model(traits).answer, log)
        command = [word.replace("URL", server.url) for word in sys.argv[end + 1 :]]
        sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
