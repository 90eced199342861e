from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

from . import _core
from ._settings import flag_name, flag_values, in_keywords, uses_breakers


class _PerThread(threading.local):
    """Each thread that reads `workspace` gets its own, which is freed when the thread ends."""

    def __init__(self, vocab_size: int, kernel: str | None) -> None:
        config = _core.config_new(vocab_size)
        if kernel is not None:
            _core.config_set(config, "kernel", kernel)
        self.workspace = _core.workspace_new(config)


_shared_by_samplers = functools.lru_cache(maxsize=8)(_PerThread)


class Sampler:
    """The sampler of one sequence.

    `settings` are the flags of sample(1), with underscores: top_p=0.95, ban=[1, 2],
    logit_bias={13: -2.5}. --as is `engine` or `as_`. `prompt` is the ids that come before the first
    row. `texts` is the text of each token, in which DRY looks for its sequence breakers, or
    another Sampler whose texts this one shares.
    A row that looks like probabilities is refused, unless `values` is "logits".

    A row is an array of numpy, torch (on the CPU) or MLX: float32, float16 or bfloat16, of shape
    [V] or [1, V]. A mask is one of int32 or uint32: bit t % 32 of word t // 32 allows token t.
    Neither is changed. A call that raises an exception adds nothing to the sequence.
    """

    def __init__(
        self,
        vocab_size: SupportsIndex,
        *,
        prompt: Iterable[SupportsIndex] | None = None,
        texts: Iterable[bytes | str] | Sampler | None = None,
        kernel: str | None = None,
        values: str | None = None,
        **settings: Any,
    ) -> None:
        if values not in (None, "logits", "logprobs"):
            raise ValueError('values: give "logits" or "logprobs"; take the log of probabilities')
        if isinstance(texts, (str, Mapping)):
            raise TypeError("texts: it takes a list with the text of each token, in order of id")
        self._vocab_size = operator.index(vocab_size)
        self._config = _core.config_new(vocab_size)
        try:
            for keyword, value in settings.items():
                self._set(keyword, value)
            if isinstance(texts, Sampler):
                _core.config_share_texts(self._config, texts._config)
            else:
                for token, text in enumerate(() if texts is None else texts):
                    _core.config_set_text(self._config, token, text)
            self._sampler = _core.sampler_new(self._config, values is not None)
            self._thread = _shared_by_samplers(self._vocab_size, kernel)
        except ValueError as error:
            raise ValueError(in_keywords(str(error))) from None
        if values == "logprobs" and float(settings.get("repeat_penalty") or 1) != 1:
            raise ValueError("repeat_penalty needs logits: log-probabilities have lost their signs")
        if texts is None and uses_breakers(settings):
            raise ValueError(
                "DRY needs the token texts to find its sequence breakers: give texts (or tokenizer,"
                " inside generate()), or dry_sequence_breaker=[] for no breakers"
            )
        if prompt is not None:
            self.reset(prompt, seed=self.seed)

    def _set(self, keyword: str, value: Any) -> None:
        flag = flag_name(keyword)
        try:
            texts = flag_values(flag, value, self._vocab_size)
        except TypeError as error:
            raise TypeError(f"{keyword}: {error}") from None
        for text in texts:
            _core.config_set(self._config, flag, text)

    @property
    def vocab_size(self) -> int:
        return self._vocab_size

    @property
    def seed(self) -> int:
        """The seed of this sequence, even if it came from the system."""
        return _core.seed(self._sampler)

    def sample(self, row: object, mask: object = None) -> int:
        """Draws a token and accepts it."""
        return _core.sample(self._sampler, self._thread.workspace, row, mask, None)

    def draw(self, row: object, mask: object = None, *, chosen: SupportsIndex | None = None) -> int:
        """Draws a token, and changes nothing until `accept`.

        If another token will be accepted, pass it as `chosen` for mirostat and adaptive-p.
        """
        return _core.draw(self._sampler, self._thread.workspace, row, mask, chosen)

    def accept(self, token: SupportsIndex) -> None:
        """Adds a token to the sequence, and moves on to the next position."""
        _core.accept(self._sampler, token)

    def top(self, row: object, n: int = 10, mask: object = None) -> list[tuple[int, float]]:
        """The n likeliest tokens that the chain keeps, with their probabilities."""
        return _core.top(self._sampler, self._thread.workspace, row, mask, n)

    def logprobs(
        self, row: object, tokens: Iterable[SupportsIndex] = (), top: SupportsIndex = 0
    ) -> list[tuple[int, float]]:
        """These tokens and then the `top` likeliest, with their raw log-probabilities."""
        asked = tuple(tokens), top
        return _core.logprobs(self._sampler, self._thread.workspace, row, None, asked)

    def seek(self, position: SupportsIndex) -> None:
        """Sets the position of the next row, which counts from 0 and seeds its draw."""
        _core.seek(self._sampler, position)

    def reset(
        self, prompt: Iterable[SupportsIndex] = (), *, seed: SupportsIndex | None = None
    ) -> None:
        """Starts a new sequence. The default seed is the constructor's, or a new random one."""
        if seed is None:
            seed = _core.seed(_core.sampler_new(self._config))
        ids = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        if getattr(prompt, "ndim", 1) == 2 and len(list(ids)) == 1:
            (ids,) = ids
        _core.reset(self._sampler, seed, tuple(ids))

    def clone(self) -> Sampler:
        """A copy that goes on by itself from this point. It shares the settings."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _sampler=_core.clone(self._sampler))
        return twin

    def __copy__(self) -> Sampler:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Sampler:
        return self.clone()


def sample_batch(
    samplers: Sequence[Sampler], rows: object, masks: object = None, *, accept: bool = True
) -> list[int]:
    """Each sampler draws from its own row of a [B, V] array. If one fails, none accepts."""
    own = tuple(sampler._sampler for sampler in samplers)
    if not own or len(set(own)) < len(own):
        raise ValueError("a batch needs a sampler of its own for each row, and at least one")
    return _core.sample_batch(own, samplers[0]._thread.workspace, rows, masks, accept)
