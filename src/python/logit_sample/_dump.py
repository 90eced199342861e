"""Writes one sequence as a native dump; see logits(5)."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import math
import os
import re
import struct
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

# The header keeps so many bytes free, for what is only found out when rows already follow it.
_SPARE_BYTES = 256
_LOG_PROBS, _WHOLE_ROW = 1, 8
# Far more than the error of a sum of 2^24 exponentials in float64.
_SUM_ERROR = 1e-10


def _partial_row(row: Any, token: int, count: int, flags: int) -> bytes:
    if count >= len(row) or not math.isfinite(row.max()):
        head = struct.pack("<IIifddd", len(row), _WHOLE_ROW, token, math.nan, 0, 0, 0)
        return b"".join([head, row.tobytes()])
    least = np.partition(row, -count)[-count]
    ids = np.flatnonzero(row >= least)
    ids = ids[np.argsort(-row[ids], kind="stable")[:count]].astype("<i4")
    others = np.delete(row, ids).astype(np.float64)
    low = high = float(others.max())
    if low > -math.inf:
        rest = low + math.log(np.exp(others - low).sum())
        error = _SUM_ERROR + 2 * math.ulp(rest)
        low, high = max(low, rest - error), rest + error
    logit = math.nan if token in ids else row[token]
    head = struct.pack("<IIifddd", count, flags, token, logit, low, high, 0)
    return b"".join([head, row[ids].tobytes(), ids.tobytes()])


class _Folder:
    """Creates empty files for the user alone, named and numbered as `sample wrap` does."""

    def __init__(self, path: str) -> None:
        self._path, self._last, self._numbers = path, "", itertools.count(1)

    def __iter__(self) -> _Folder:
        return self

    def __next__(self) -> str:
        # A listing takes time, so it is repeated only if the folder may have been emptied.
        if not os.path.exists(self._last):
            found = (re.search(r"Z-(\d+)\.logits", name) for name in os.listdir(self._path))
            self._numbers = itertools.count(1 + max((int(m[1]) for m in found if m), default=0))
        while True:
            now = time.strftime("%Y-%m-%dT%H-%M-%SZ", time.gmtime())
            path = os.path.join(self._path, f"{now}-{next(self._numbers):04}.logits")
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                self._last = path
                return path


@functools.lru_cache(maxsize=256)
def new_files(folder: str) -> Iterator[str]:
    return _Folder(folder)


class DumpWriter:
    """The file is open only during a write, so a large batch cannot run out of descriptors."""

    def __init__(self, files: Iterator[str], header: dict[str, Any], top: int | None) -> None:
        self.path = ""  # until the first row
        self._files, self._top, self._size = files, top, 0
        self.header = {**header, "tokens": True, **({"layout": "top"} if top else {})}
        self._header_size = (len(self._line()) + _SPARE_BYTES) // 64 * 64 + 64

    def add(self, row: Any, token: int) -> None:
        """`row` is a numpy array of float32. The first one creates the file."""
        row = row.astype("<f4", copy=False)
        if self._top:
            flags = _LOG_PROBS if self.header.get("log_probs") else 0
            data = _partial_row(row, token, self._top, flags)
        else:
            data = row.tobytes() + struct.pack("<i", token)
        if not self.path:
            data = self._padded_line() + data
            self.path = next(self._files)
        try:
            self._write(data, self._size)
        except BaseException:
            if self._size:
                os.truncate(self.path, self._size)
            else:
                os.remove(self.path)
            raise
        self._size += len(data)

    def update_header(self) -> None:
        if self._size:
            self._write(self._padded_line(), 0)

    def _line(self) -> bytes:
        return b"LOGITS/1 " + json.dumps(self.header, separators=(",", ":")).encode()

    def _padded_line(self) -> bytes:
        line = self._line().ljust(self._header_size - 1) + b"\n"
        if len(line) > self._header_size:
            raise ValueError("the header has no room for what was added")
        return line

    def _write(self, data: bytes, offset: int) -> None:
        with open(self.path, "r+b") as file:
            file.seek(offset)
            file.write(data)
