"""Between Python's keywords and values, and the flags and texts that the library takes."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

ID_LISTS = ("allow", "ban", "stop-token")


def flag_name(keyword: str) -> str:
    return "as" if keyword in ("as_", "engine") else keyword.replace("_", "-")


def in_keywords(message: str) -> str:
    """The library's message, with --top-p written as top_p."""

    def keyword(flag: re.Match[str]) -> str:
        return "engine" if flag[1] == "as" else flag[1].replace("-", "_")

    message = re.sub(r"(?<=no setting named ')([^']*)", keyword, message)
    return re.sub(r"(?<![\w'])--([a-z][a-z-]*)", keyword, message)


def uses_breakers(settings: Mapping[str, Any]) -> bool:
    """Whether DRY is on and has sequence breakers. The settings must be valid."""
    on = (
        float(settings.get("dry_multiplier") or 0)
        and str(settings.get("dry_penalty_last_n")) != "0"
    )
    return bool(on) and settings.get("dry_sequence_breaker") not in ([], (), "none")


def id_list(tokens: Iterable[Any]) -> str:
    return ",".join(str(operator.index(token)) for token in tokens)


def _is_mask(items: list[Any], vocab_size: int) -> bool:
    """Whether these are a 0 or 1 for each token, or the words of a bitmask, and not ids."""
    flags, words = sum(item in (0, 1) for item in items), (vocab_size + 31) // 32
    if flags == len(items):
        return flags > 2 and flags >= min(vocab_size, 16)
    return len(items) == words >= 16 and flags > words / 2


def flag_values(flag: str, value: Any, vocab_size: int) -> list[str]:
    """The text for each time that the flag would be given on the command line."""
    if hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0:
        value = value.tolist()
    if value is None:
        return []
    if flag == "logit-bias" and isinstance(value, Mapping):
        # JSON has only strings for keys.
        return [
            f"{int(token) if isinstance(token, str) else operator.index(token)}{float(bias):+}"
            for token, bias in value.items()
        ]
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value)]
    if flag in ID_LISTS and not isinstance(value, Mapping):
        items = list(value)
        if any(isinstance(item, bool) for item in items):
            raise TypeError("it takes token ids, not a boolean for each token")
        if _is_mask(items, vocab_size):
            raise ValueError(f"--{flag}: this is a mask; give the ids, as numpy.flatnonzero does")
        return [id_list(items)]
    if flag == "ban-sequence":
        items = list(value)
        nested = all(isinstance(item, Iterable) for item in items)
        return [id_list(sequence) for sequence in (items if nested else [items])]
    if flag == "samplers":
        return [";".join(value)]
    if flag == "dry-sequence-breaker":
        return ["".join(f"\\x{byte:02x}" for byte in text.encode()) for text in value] or ["none"]
    raise TypeError(f"it does not take a {type(value).__name__}")
