"""Samplers as an engine developer has them: one written here in float32, and two real ones.

Each takes a list of (stage, value) steps, a raw row and the history, and returns the row after the
chain, with -inf for a dropped token. The numpy one takes the name of a mistake to make.
"""

import ctypes as c
from collections import Counter

import numpy as np
from engine_peer import Candidates, LlamaCpp

F = np.float32
FLAGS = {"top_k": "top-k", "top_p": "top-p", "min_p": "min-p", "typ_p": "typical"}
FLAGS |= {"temperature": "temp", "epsilon": "epsilon-cutoff", "eta": "eta-cutoff"}
FLAGS |= {"top_n_sigma": "top-n-sigma"}
WINDOW = 64


def flags_of(steps):
    words = []
    for stage, value in steps:
        if stage == "penalties":
            names = "--repeat-penalty", "--frequency-penalty", "--presence-penalty"
            words += [word for pair in zip(names, value, strict=True) if pair[1] for word in pair]
        else:
            words += [f"--{FLAGS[stage]}", value]
    return words


def bf16(values):
    bits = np.asarray(values, F).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(F)


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def penalise(logits, amounts, history, prompt_length, mistake):
    repeat, frequency, presence = map(F, amounts)
    counts = Counter(history if mistake == "vllm" else history[-WINDOW:])
    output = Counter(history[prompt_length:]) if mistake == "vllm" else counts
    for token, count in counts.items():
        for _ in range(count if mistake == "repeat_each" else 1):
            divides = logits[token] > 0 or mistake == "always_divides"
            logits[token] = logits[token] / repeat if divides else logits[token] * repeat
        times = F(output[token])
        loss = frequency * times + presence * (times if mistake == "presence_each" else times > 0)
        logits[token] += loss if mistake == "penalty_added" else -loss


def in_numpy(steps, row, history, prompt_length=0, mistake=""):
    rounded = bf16 if mistake == "bf16" else lambda values: values
    logits, tokens, stale = rounded(row).copy(), np.arange(len(row)), None
    for stage, value in steps:
        extra = {f"{stage} one_more": 1, f"{stage} one_fewer": -1}.get(mistake, 0)
        if stage == "penalties":
            penalise(logits, value, history, prompt_length, mistake)
            logits = rounded(logits)
            continue
        if stage == "temperature":
            logits = rounded(logits / F(value))
            continue
        if stage == "top_k":
            count = min(value + extra, len(logits))
            kept = np.argpartition(-logits, count - 1)[:count]
            stale = softmax(logits)[kept] if mistake == "no_renormalising" else None
        elif stage == "top_p":
            order = np.argsort(-logits)
            p = rounded(softmax(logits) if stale is None else stale)
            count = (rounded(np.cumsum(p[order])) < F(value)).sum() + 1
            kept = order[: max(count + extra, 1)]
        else:
            p = softmax(logits)
            kept = np.flatnonzero(p >= F(value) * p.max())
        logits, tokens = logits[kept], tokens[kept]
    result = np.full(len(row), -np.inf, F)
    result[tokens] = logits
    return result


def in_transformers(steps, row, history):
    import torch
    import transformers as t

    makers = {
        "penalties": lambda amounts: t.RepetitionPenaltyLogitsProcessor(amounts[0]),
        "temperature": t.TemperatureLogitsWarper,
        "top_k": t.TopKLogitsWarper,
        "top_p": t.TopPLogitsWarper,
        "min_p": t.MinPLogitsWarper,
        "typ_p": t.TypicalLogitsWarper,
        "epsilon": t.EpsilonLogitsWarper,
        "eta": t.EtaLogitsWarper,
    }
    scores = torch.tensor(row)[None]
    for stage, value in steps:
        scores = makers[stage](value)(torch.tensor([history]), scores)
    return scores[0].numpy()


class InLibllama(LlamaCpp):
    def __call__(self, steps, row, history):
        chain = self.call("sampler_chain_init", c.c_bool(True))
        for stage, value in steps:
            name, *arguments = {
                "penalties": ("penalties", WINDOW, *(value if stage == "penalties" else ())),
                "temperature": ("temp", value),
                "typ_p": ("typical", value, c.c_size_t(0)),
            }.get(stage, (stage, value, c.c_size_t(0)))
            self.call("sampler_chain_add", chain, self.call(f"sampler_init_{name}", *arguments))
        for token in history:
            self.call("sampler_accept", chain, token)
        layout = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])
        data = np.zeros(len(row), layout)
        data["id"], data["logit"] = np.arange(len(row)), row
        left = Candidates(data.ctypes.data, len(row), -1, False)
        self.call("sampler_apply", chain, c.byref(left))
        kept = np.frombuffer(c.string_at(left.data, left.size * layout.itemsize), layout)
        self.call("sampler_free", chain)
        result = np.full(len(row), -np.inf, F)
        result[kept["id"]] = kept["logit"]
        return result
