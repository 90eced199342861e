"""load(): reads any input of the `sample` command, which writes it as a dump of logits(5)."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import struct
import subprocess
import tempfile
import warnings
from collections.abc import Generator, Iterator
from typing import IO, Any

from ._command import beside_package

_MAGIC = b"LOGITS/1 "
_WHOLE_ROW, _TEXTS, _BEFORE_MASK = 8, 16, 96


class _Stream:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.ahead = file, b""

    def peek(self, size: int) -> bytes:
        self.ahead += self.file.read(size - len(self.ahead))
        return self.ahead

    def take(self, size: int) -> bytearray:
        data, self.ahead = bytearray(self.ahead[:size]), self.ahead[size:]
        data += self.file.read(size - len(data))
        if len(data) < size:
            raise EOFError
        return data


def _row(stream: _Stream, header: dict[str, Any]) -> tuple[Any, int]:
    import numpy as np

    size = header["vocab_size"]
    if header.get("layout") != "top":
        row = np.frombuffer(stream.take(4 * size), "<f4")
        return row, struct.unpack("<i", stream.take(4))[0] if header.get("tokens") else -1
    count, flags = struct.unpack("<II", stream.take(8))
    token, logit = struct.unpack("<if24x", stream.take(32))
    row = values = np.frombuffer(stream.take(4 * count), "<f4")
    if not flags & _WHOLE_ROW:
        row = np.full(size, np.nan, np.float32)
        if token >= 0:
            row[token] = logit
        row[np.frombuffer(stream.take(4 * count), "<i4")] = values
    return row, token


def _parse(stream: _Stream) -> Iterator[Any]:
    """Each header, and then its rows as pairs of logits and token."""
    header: dict[str, Any] = {}
    unmasked = None
    while start := stream.peek(len(_MAGIC)):
        if start == _MAGIC:
            stream.take(len(_MAGIC))
            yield (header := json.loads(stream.file.readline()))
            continue
        count, flags = struct.unpack_from("<II", start) if header.get("layout") == "top" else (0, 0)
        if flags == _TEXTS:
            stream.take(8 + count)
        elif flags & _BEFORE_MASK:
            unmasked = _row(stream, header)[0]
        else:
            row, token = _row(stream, header)
            yield row if unmasked is None else unmasked, token
            unmasked = None


def _read(arguments: list[str]) -> Generator[Any]:
    command = [beside_package("bin/sample"), "pack", "-q", "-o-", "--no-compress", "--layout=rows"]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            [*command, "--to-dtype=f32", *arguments], stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
        assert process.stdout
        with contextlib.suppress(EOFError):  # the exit status tells why
            yield from _parse(_Stream(process.stdout))
        process.wait()
        errors.seek(0)
        message = errors.read().strip()
    if process.returncode:
        raise ValueError(message or f"sample ended with status {process.returncode}")
    if message:
        warnings.warn(message, stacklevel=2)


class Dump:
    """One sequence. Iterating gives each row and its token, and holds one row at a time."""

    def __init__(self, arguments: list[str], sequence: int | None) -> None:
        import numpy as np

        self._arguments, self._sequence = arguments, sequence
        with contextlib.closing(self._items()) as items:
            self.header: dict[str, Any] = next(items)
        self.prompt = np.array(self.header.get("prompt", []), np.int32)

    def _items(self) -> Generator[Any]:
        number, wanted = -1, self._sequence or 0
        with contextlib.closing(_read(self._arguments)) as items:
            for item in items:
                number += isinstance(item, dict)
                if number > wanted and self._sequence is None:
                    raise ValueError("the input has several sequences; choose one with sequence=")
                if number > wanted:
                    return
                if number == wanted:
                    yield item
        if number < wanted:
            raise IndexError(f"there is no sequence {wanted}: the input has {number + 1}")

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        return (item for item in self._items() if not isinstance(item, dict))

    @functools.cached_property
    def logits(self) -> Any:
        import numpy as np

        return np.fromiter((row for row, _ in self), (np.float32, (self.header["vocab_size"],)))

    @functools.cached_property
    def tokens(self) -> Any:
        import numpy as np

        return np.fromiter((token for _, token in self), np.int32)


def load(path: str | os.PathLike[str], sequence: int | None = None, **options: object) -> Dump:
    """Opens a file or a folder. `options` are the command's flags, as in vocab_size=32000."""
    os.stat(path)
    if sequence is not None and sequence < 0:
        raise ValueError("sequences are counted from 0")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--keep-context"] if "rows" in options else []
    return Dump([*flags, os.path.abspath(path)], sequence)
