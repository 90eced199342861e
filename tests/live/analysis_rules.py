"""What the tests of explain, check and diff share: dumps, float64 stages, and running them."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from scipy.stats import entropy


def read_dump(path):
    """Its f32 rows and recorded tokens."""
    with open(path, "rb") as file:
        size = json.loads(file.readline()[9:])["vocab_size"]
        table = np.memmap(path, "<f4", "r", file.tell()).reshape(-1, size + 1)
    return table[:, :size], np.array(table[:, size].view("<i4"))


def steps_of(chain):
    words = chain.split()
    return list(zip(words[::2], map(float, words[1::2]), strict=True))


def sample(*arguments):
    """The exit status, and the lines of JSON."""
    command = ["sample", *map(str, arguments), "--format", "jsonl", "-q"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    assert done.returncode < 2, command
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


@dataclass
class Ranked:
    tokens: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, row):
        tokens = np.argsort(-row, kind="stable")
        return cls(tokens, row[tokens].astype(np.float64))

    @property
    def p(self):
        return softmax(self.logits)

    def __getitem__(self, which):
        return Ranked(self.tokens[which], self.logits[which])

    def limits(self, flag):
        """For each token, the flag's value at which it passes between kept and dropped."""
        p = self.p
        if flag == "--typical":
            order = np.argsort(np.abs(-np.log(p) - entropy(p)), kind="stable")
            return (np.cumsum(p[order]) - p[order])[np.argsort(order)]
        return {
            "--top-k": lambda: np.arange(len(p)) + 1,
            "--top-p": lambda: np.cumsum(p) - p,
            "--min-p": lambda: p / p[0],
            "--epsilon-cutoff": lambda: p,
            "--eta-cutoff": lambda: np.maximum(p, (p * np.exp(entropy(p))) ** 2).clip(max=1),
            "--top-n-sigma": lambda: (self.logits[0] - self.logits) / self.logits.std(),
        }[flag]()

    def after(self, steps):
        ranked = self
        for flag, value in steps:
            if flag == "--temp":
                ranked = Ranked(ranked.tokens, ranked.logits / value)
            elif flag in ("--min-p", "--epsilon-cutoff", "--eta-cutoff"):
                ranked = ranked[ranked.limits(flag) >= value]
            else:
                ranked = ranked[ranked.limits(flag) <= value]
        return ranked
