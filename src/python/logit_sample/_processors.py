"""From the logits processors that generate() really runs to the flags of sample(1)."""

from __future__ import annotations

import math
from typing import Any

from . import _core
from ._generate import LogitsProcessor
from ._sampler import Sampler
from ._settings import flag_name, flag_values, uses_breakers

# In the order of --as transformers: the class, its attribute, and our setting.
_WARPERS = {
    "TemperatureLogitsWarper": ("temperature", "temp"),
    "TopHLogitsWarper": ("top_h", "top_h"),
    "TopKLogitsWarper": ("top_k", "top_k"),
    "TopPLogitsWarper": ("top_p", "top_p"),
    "MinPLogitsWarper": ("min_p", "min_p"),
    "TypicalLogitsWarper": ("mass", "typical"),
    "EpsilonLogitsWarper": ("epsilon", "epsilon_cutoff"),
    "EtaLogitsWarper": ("epsilon", "eta_cutoff"),
}
_ORDER = [
    "SequenceBiasLogitsProcessor",
    "RepetitionPenaltyLogitsProcessor",
    *_WARPERS,
    "LogitNormalization",
]


class NoFlags(Exception):
    """Says why no flags give this chain."""


class Chain:
    """The settings of one sequence. `ids` is its prompt with the padding, `real` is False there."""

    def __init__(self, ids: list[int], real: list[bool], stop: list[int], vocab_size: int) -> None:
        self.prompt = [token for token, is_real in zip(ids, real) if is_real]
        self.settings: dict[str, Any] = {}
        self._ids, self._stop, self._vocab_size = ids, stop, vocab_size
        self._padding = {token for token, is_real in zip(ids, real) if not is_real}
        self._padded_on_left = real == sorted(real)

    def read(self, processors: list[Any], index: int, do_sample: bool) -> None:
        """`index` is the sequence's place in the batch. Raises NoFlags."""
        if ours := find_ours(processors):
            self._read_ours(processors[processors.index(ours) :], index)
            return
        self._read_transformers(processors, index, do_sample)
        try:
            Sampler(self._vocab_size, **{"stop_token": self._stop or None, **self.settings})
        except ValueError as error:
            raise NoFlags(str(error)) from None

    def flags(self) -> list[str]:
        return [
            word
            for name, value in self.settings.items()
            for text in flag_values(flag_name(name), value, self._vocab_size)
            for word in _stored_flag(flag_name(name), text)
        ]

    def padding_may_ban(self, ids: Any) -> bool:
        """Whether an n-gram with padding in it could ban a token after these ids, a tensor."""
        size = self.settings.get("no_repeat_ngram")
        engine = str(self.settings.get("engine")).partition("@")[0]
        if not size or not self._padding or engine != "transformers":
            return False
        recent = ids[1 - size :].tolist()
        return size == 1 or not self._padded_on_left or not self._padding.isdisjoint(recent)

    def _read_ours(self, processors: list[Any], index: int) -> None:
        """It leaves one token, which the cuts of transformers after it cannot remove."""
        ours = processors[0]
        for processor in processors[1:]:
            if _name(processor) not in (*_WARPERS, "LogitNormalization"):
                raise NoFlags(f"sample has no flag for {type(processor).__name__}")
        if ours.prompts[index] != self.prompt:
            raise NoFlags("the LogitsProcessor has another history than this prompt")
        self.settings = {**ours.settings, "seed": ours.samplers[index].seed}
        if self.settings.pop("texts", None) is not None and uses_breakers(self.settings):
            raise NoFlags("DRY was given token texts")
        for name in ("kernel", "values"):
            self.settings.pop(name, None)

    def _read_transformers(self, processors: list[Any], index: int, do_sample: bool) -> None:
        self.settings = {"engine": "transformers", **({"top_k": 0} if do_sample else {"temp": 0})}
        place = -1
        for processor in processors:
            name = _name(processor)
            if name in _ORDER:
                in_order, place = place < _ORDER.index(name), _ORDER.index(name)
            else:
                in_order = place <= _ORDER.index("TemperatureLogitsWarper")
            if not self._add(name, processor, index) or (name in _WARPERS and not do_sample):
                raise NoFlags(f"sample has no flag for this {type(processor).__name__}")
            if not in_order:
                raise NoFlags(f"{name} does not run at its usual place")

    def _add(self, name: str, processor: Any, index: int) -> bool:
        """False if no setting does what it does."""
        settings = self.settings
        if name in _WARPERS:
            attribute, setting = _WARPERS[name]
            value = getattr(processor, attribute)
            settings[setting] = value.cpu().numpy() if hasattr(value, "cpu") else value
            settings[setting] = (int if setting == "top_k" else float)(str(settings[setting]))
            fills = getattr(processor, "filter_value", -math.inf)
            return fills == -math.inf and getattr(processor, "min_tokens_to_keep", 1) == 1
        if name == "SequenceBiasLogitsProcessor":
            biases = processor.sequence_bias
            settings["logit_bias"] = {tokens[0]: bias for tokens, bias in biases.items()}
            return all(len(tokens) == 1 for tokens in biases)
        if name == "RepetitionPenaltyLogitsProcessor":
            settings["repeat_penalty"] = processor.penalty
            skip: Any = getattr(processor, "prompt_ignore_length", None)
            skip = int(skip[index]) if hasattr(skip, "dim") else skip or 0
            seen = set(self._in_vocabulary(self._ids[skip:]))
            return skip <= len(self._ids) and seen == set(self.prompt)
        if name == "NoRepeatNGramLogitsProcessor":
            size = settings.setdefault("no_repeat_ngram", processor.ngram_size)
            return bool(size == processor.ngram_size)
        if name == "NoBadWordsLogitsProcessor":
            return all(self._ban(list(tokens)) for tokens in processor.sequence_bias)
        if name == "SuppressTokensLogitsProcessor":
            tokens = self._in_vocabulary(processor.suppress_tokens.tolist())
            return all(self._ban([token]) for token in tokens)
        if name == "MinLengthLogitsProcessor":
            return self._ban_stop_ids(processor, processor.min_length)
        if name == "MinNewTokensLengthLogitsProcessor":
            length = processor.prompt_length_to_skip + processor.min_new_tokens
            return self._ban_stop_ids(processor, length)
        return name == "LogitNormalization"

    def _ban(self, tokens: list[int]) -> bool:
        if len(tokens) == 1:
            self.settings.setdefault("ban", []).extend(tokens)
            return True
        self.settings.setdefault("ban_sequence", []).append(tokens)
        return self._padded_on_left and self._padding.isdisjoint(tokens[:-1])

    def _ban_stop_ids(self, processor: Any, until_length: int) -> bool:
        count = max(until_length - len(self._ids), self.settings.get("min_tokens", 0))
        if count and self._stop:
            self.settings["min_tokens"] = count
        banned = self._in_vocabulary(processor.eos_token_id.flatten().tolist())
        return not count or set(banned) == set(self._stop)

    def _in_vocabulary(self, tokens: list[int]) -> list[int]:
        return [token for token in tokens if 0 <= token < self._vocab_size]


def find_ours(processors: list[Any]) -> LogitsProcessor | None:
    return next((each for each in processors if type(each) is LogitsProcessor), None)


def _name(processor: Any) -> str:
    """Empty for a user's own class, whatever its name or its base."""
    own = type(processor).__module__ == "transformers.generation.logits_process"
    return type(processor).__name__ if own else ""


def _stored_flag(flag: str, text: str) -> tuple[str, str]:
    """A dump names the exact version, because a later release may read a bare name otherwise."""
    return f"--{flag}", _core.engine_name(text) if flag == "as" else text
