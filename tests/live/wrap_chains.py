"""Random chains, biases and grammars for llama-server, on a model whose logits have ties.

wrap_chains.py FILE               writes the model
wrap_chains.py SEED COUNT SERVER  sends COUNT requests, and prints a JSON line for each answer

A request is sent when the last has ended, so the same seed gives the same batches and logits.
"""

import json
import random
import sys
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

from wrap_server import serving

SIZE = 3000
PIECES = [*'abcde01"{}[]:,<\\▁é日本', "▁the", '":', "true"]
GRAMMARS = [
    {"grammar": "root ::= [a-e ]{40}"},
    {"grammar": 'root ::= ("ab" | "日本" [0-1]+ | "é" | " the")+'},
    {"grammar": 'root ::= ([^a日"] "b")+ # <no token>'},
    {"grammar": r'root ::= ("\"<" [\]<0] | "\\")+'},
    {"grammar": 'root ::= (<[700]> | <[1200]> "a" | "\\"" <[2500]>)+'},
    {"grammar": "root ::= (!<[700]> <[701]>)+"},
    {"grammar": "root ::= [ぁ-ん]+"},
    {"json_schema": {"type": "array", "items": {"type": ["string", "boolean"]}, "minItems": 3}},
    {
        "grammar": 'root ::= "a" [0-1]{30}',
        "grammar_lazy": True,
        "grammar_triggers": [{"type": 2, "value": "(a)$"}],
    },
]
CHAINS = [
    {},
    {"top_k": 0},
    {"top_k": 0, "min_p": 0},
    {"top_k": 0, "top_p": 1},
    {"top_k": 0, "top_p": 1, "min_p": 0},
    {"mirostat": 2},
    {"mirostat": 1},
]
CHOICES = {
    "top_k": [1, 2, 20, 128, 129, 1000, SIZE + 1],
    "top_p": [0, 0.5, 0.999],
    "min_p": [0.001, 0.3, 1],
    "min_keep": [1, 2, 300],
    "temperature": [0, 0.3, 1, 1, 2, 1e-38],
    "dynatemp_range": [0.5],
    "typical_p": [0.8],
    "top_n_sigma": [1.5],
    "xtc_probability": [0.5],
    "repeat_penalty": [0.3, 1.5],
    "presence_penalty": [-6, 1.5],
    "frequency_penalty": [-2, 0.5],
    "repeat_last_n": [1, 3, 500],
    "dry_multiplier": [-3, 0.8],
    "dry_allowed_length": [0, 1],
    "dry_penalty_last_n": [4, 500],
    "mirostat_tau": [1, 12],
    "mirostat_eta": [0.7],
    "n_probs": [3],
}
STAGES = ["penalties", "dry", "top_k", "top_p", "min_p", "xtc", "temperature", "adaptive_p"]
BUDGET = {
    "reasoning_budget_tokens": 3,
    "reasoning_budget_start_tag": "<s>",
    "reasoning_budget_end_tag": "the cat",
    "reasoning_budget_message": "",
    "generation_prompt": "<s>",
}


def write_model(path):
    sys.path.append(str(Path(__file__).parents[2] / "scripts"))
    import gguf
    import tiny_gguf

    dice, tokens = random.Random(0), dict(tiny_gguf.vocabulary("llama"))
    while len(tokens) < SIZE:
        text = "".join(dice.choices(PIECES, k=dice.randint(1, 4)))
        tokens.setdefault(text, gguf.TokenType.NORMAL)
    with (
        mock.patch("tiny_gguf.vocabulary", lambda _: list(tokens.items())),
        mock.patch("sys.argv", ["", path]),
    ):
        tiny_gguf.main()
    output = next(t.data for t in gguf.GGUFReader(path, "r+").tensors if t.name == "output.weight")
    output[3 + 0x80 : 3 + 0x100] /= 2  # a stray byte ends an answer, so those are to be rare
    for _ in range(SIZE // 3):
        output[dice.randrange(SIZE)] = output[dice.randrange(SIZE)]


def random_request(dice):
    prompts = [[1, *dice.choices(range(295, 305), k=6)] for _ in range(dice.choice([1, 1, 3]))]
    request = {"prompt": prompts, "seed": dice.randrange(2**31), **dice.choice(CHAINS)}
    for name in dice.sample(list(CHOICES), dice.choice([0, 2, 4, 8])):
        request[name] = dice.choice(CHOICES[name])
    if dice.random() < 0.2:
        request["samplers"] = dice.sample(STAGES, dice.randint(1, len(STAGES)))
    if dice.random() < 0.4:
        tokens = dice.choices([*range(295, 305), *dice.sample(range(3, SIZE), 10)], k=12)
        amounts = dice.choice([[False, -3, 4, 9], [2**23], [1e9, 5]])
        request["logit_bias"] = [[token, dice.choice(amounts)] for token in tokens]
    if dice.random() < 0.1:
        request |= BUDGET
    elif dice.random() < 0.35:
        # These may leave a grammar no token, which ends the bare server too.
        if request.get("temperature") != 1e-38 and "logit_bias" not in request:
            request |= dice.choice(GRAMMARS)
    else:
        request["ignore_eos"] = dice.random() < 0.5
    request["post_sampling_probs"] = "n_probs" in request and dice.random() < 0.7
    return request | {"n_predict": 16, "cache_prompt": False, "return_tokens": True, "stream": True}


def answer(url, request):
    """A stream has the tokens even of a text that the server refuses in the end as bad UTF-8."""
    try:
        with urllib.request.urlopen(f"{url}/completion", json.dumps(request).encode()) as reply:
            lines = reply.read().decode(errors="replace").split("\n")
    except urllib.error.HTTPError as error:
        lines = [f'data: {{"error": {error.code}}}']
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    events = [event for event in events if event]  # the newest server also sends null
    # An error ends the whole stream, and timing decides how far the other prompts have come.
    if len(request["prompt"]) > 1 and any("error" in event for event in events):
        return [answer(url, request | {"prompt": [prompt]}) for prompt in request["prompt"]]
    events.sort(key=lambda event: event.get("index", 0))  # prompts may start at different times
    keys = ("index", "tokens", "content", "completion_probabilities", "error")
    return [[event.get(key) for key in keys] for event in events]


def main():
    dice = random.Random(int(sys.argv[1]))
    with serving(sys.argv[3:]) as url:
        for _ in range(int(sys.argv[2])):
            request = random_request(dice)
            print(json.dumps({"request": request, "answer": answer(url, request)}))


if __name__ == "__main__":
    write_model(sys.argv[1]) if len(sys.argv) == 2 else main()
