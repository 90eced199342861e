"""Finds out where torch's CPU generator stands, as a seed and a number of draws since then."""

from __future__ import annotations

import copy
from typing import ClassVar

import torch

# The search gives up after so many rows or random numbers, which take a fraction of a second.
_MOST_ROWS, _MOST_NUMBERS = 1024, 2**24


class Position:
    """A private generator that follows torch's. A draw takes one 64-bit number for each token."""

    last: ClassVar[Position | None] = None  # where the last recorded call ended

    def __init__(self, seed: int) -> None:
        self.seed, self.numbers = seed, 0
        self._state = torch.Generator().manual_seed(seed).get_state()

    def advance(self, numbers: int) -> None:
        generator = torch.Generator().set_state(self._state)
        torch.empty(numbers, dtype=torch.int64, device="cpu").random_(generator=generator)
        self._state = generator.get_state()
        self.numbers += numbers

    def is_current(self) -> bool:
        return bool(self._state.equal(torch.get_rng_state()))

    def follow(self, numbers: int) -> bool:
        """Whether torch's generator has given just so many more numbers."""
        self.advance(numbers)
        Position.last = self
        return self.is_current()


def find_position(vocab_size: int) -> Position | None:
    """None unless the generator has served only draws from such rows since it was seeded."""
    starts = [Position(torch.initial_seed())]
    last = copy.copy(Position.last)
    if last and last.seed == starts[0].seed and last.numbers % vocab_size == 0:
        starts.append(last)
    for _ in range(1 + min(_MOST_ROWS, _MOST_NUMBERS // vocab_size)):
        for position in starts:
            if position.is_current():
                return position
            position.advance(vocab_size)
    return None
