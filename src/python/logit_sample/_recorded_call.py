"""One call of generate(): pairs each row with its token, and says what can be replayed."""

from __future__ import annotations

import os
import tempfile
from typing import IO, TYPE_CHECKING, Any

import huggingface_hub
import numpy as np
import torch
import transformers

from . import _core
from ._dump import DumpWriter, new_files
from ._processors import Chain, NoFlags, find_ours
from ._torch_generator import Position, find_position

if TYPE_CHECKING:
    from ._record import Recording

# The version that --as transformers matches.
_MATCHED = _core.engine_name("transformers").partition("@")[2]


class Call:
    """In plain decoding, each step's rows are written as soon as their tokens are drawn.

    Other ways also compute rows for sequences that they give up. So all rows wait in a temporary
    file, and those of the result are picked out at the end.
    """

    def __init__(
        self,
        recording: Recording,
        model: Any,
        config: Any,
        processors: list[Any],
        inputs: dict[str, Any],
        keywords: dict[str, Any] | None,
    ) -> None:
        """`keywords` are those of generate(), or None if it was not called through our hook."""
        self._sees_result = keywords is not None
        custom = keywords and keywords.get("custom_generate")
        self._recording, self._processors = recording, processors
        self._ours = find_ours(processors)
        self._model_name = str(getattr(model, "name_or_path", ""))
        self._do_sample = bool(config.do_sample) and not self._ours  # whether torch draws
        self._beams = config.num_beams or 1
        stop = config._eos_token_tensor
        self._stop: list[int] = [] if stop is None else stop.flatten().tolist()
        decoder = "decoder_" if model.config.is_encoder_decoder else ""
        self._mask = inputs.get(f"{decoder}attention_mask")
        self._method = "custom_generate" if custom else "beam search" if self._beams > 1 else ""
        self._files = new_files(recording.folder)
        self._prompts: Any = None
        self._ids: Any = None
        self._rows: Any = None
        self._position: Position | None = None
        self._no_seed = ""
        self._live: dict[int, tuple[DumpWriter, Chain]] | None = None  # by place in the batch
        self._waiting: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}  # in that file, by _key

    def set_assisted(self) -> None:
        self._method = "assisted decoding"
        # That loop does not call an empty list.
        if not self._processors:
            self._processors.append(lambda input_ids, scores: scores)

    def see_rows(self, ids: Any, scores: Any) -> None:
        if self._method and not self._sees_result:
            raise ValueError(f"for {self._method}, look up model.generate inside the block")
        self._ids = ids.to("cpu", copy=True)
        self._rows = scores.detach().to("cpu", torch.float32, copy=True).numpy()
        if self._prompts is None:
            self._prompts = self._ids
            self._vocab_size = scores.shape[1]
            if self._method:
                self._waiting = tempfile.TemporaryFile(dir=self._recording.folder)  # noqa: SIM115
            elif self._do_sample and scores.device.type != "cpu":
                self._no_seed = "the draws were not on the CPU"
            elif self._do_sample:
                self._position = find_position(self._vocab_size)
                if not self._position:
                    self._no_seed = "torch's generator has had other uses since torch.manual_seed"
        if self._waiting:
            # A later row replaces an earlier one: the model's own comes after a draft's.
            for i, (prefix, row) in enumerate(zip(self._ids.numpy(), self._rows)):
                self._offsets[_key(i // self._beams, prefix)] = self._waiting.tell()
                self._waiting.write(row.tobytes())

    def see_tokens(self, ids: Any, ended: Any) -> None:
        if self._method:
            return
        ids = ids.cpu()
        if self._ids is None or not self._ids.equal(ids[:, :-1]):
            raise ValueError("this model does not add one token for each row")
        if self._ours:  # the rows that our chain saw, so that it alone replays them
            self._rows = self._ours._rows.detach().float().numpy()
        if self._live is None:
            self._live = {i: self._open(i, i, len(ids)) for i in range(len(ids))}
        in_step = not self._position or self._position.follow(self._rows.size)
        for i, (dump, chain) in list(self._live.items()):
            if "args" in dump.header and not in_step and _is_emulated(chain):
                self._drop_seed(dump, "something else used torch's generator meanwhile")
            if "unreplayable" not in dump.header and chain.padding_may_ban(self._ids[i]):
                self._give_up(dump.header, "no_repeat_ngram_size counts the padding")
                dump.header["unreplayable_from"] = self._ids.shape[1] - self._prompts.shape[1]
                dump.update_header()
            self._add(dump, self._rows[i], int(ids[i, -1]))
            if ended is not None and ended[i]:
                del self._live[i]
        if not in_step:
            self._position = None

    def finish(self, result: Any) -> None:
        if not self._waiting:
            return
        sequences = getattr(result, "sequences", result).cpu().numpy()
        each = len(sequences) * self._beams // len(self._prompts)
        with self._waiting as file:
            for i, ids in enumerate(sequences):
                dump, _ = self._open(i // each * self._beams, i, len(sequences))
                for length in range(self._prompts.shape[1], len(ids)):
                    offset = self._offsets.get(_key(i // each, ids[:length]))
                    if offset is None:
                        break
                    file.seek(offset)
                    row = np.frombuffer(file.read(4 * self._vocab_size), np.float32)
                    self._add(dump, row, int(ids[length]))
                    if ids[length] in self._stop:
                        break

    def _add(self, dump: DumpWriter, row: Any, token: int) -> None:
        is_new = not dump.path
        dump.add(row, token)
        if is_new:
            self._recording.paths.append(dump.path)

    def _open(self, index: int, place: int, count: int) -> tuple[DumpWriter, Chain]:
        """The dump for sequence `place` of the `count` in the result, from prompt `index`."""
        ids = self._prompts[index]
        real = (ids >= 0) & (ids < self._vocab_size)
        if self._mask is not None and self._mask.shape == self._prompts.shape:
            real &= self._mask[index].cpu() != 0
        stop = [token for token in self._stop if 0 <= token < self._vocab_size]
        chain = Chain(ids.tolist(), real.tolist(), stop, self._vocab_size)
        header: dict[str, Any] = {
            "vocab_size": self._vocab_size,
            "prompt": chain.prompt,
            "stop": stop,
            **({"log_probs": True} if self._method == "beam search" else {}),
            "model": _tokenizer_file(self._model_name) or self._model_name or "unnamed",
            "meta": {
                "engine": "transformers",
                "version": transformers.__version__,
                "model": self._model_name,
                "sequence": place,
                "sequences": count,
                "processors": [type(processor).__name__ for processor in self._processors],
            },
        }
        self._describe(header, chain, index)
        return DumpWriter(self._files, header, self._recording.top), chain

    def _describe(self, header: dict[str, Any], chain: Chain, index: int) -> None:
        """A chain that flags cannot give in full gets none."""
        try:
            if self._method:
                raise NoFlags(f"it was made by {self._method}")
            chain.read(self._processors, index, self._do_sample)
        except NoFlags as cause:
            self._give_up(header, str(cause))
            return
        header["args"] = chain.flags()
        if not _is_emulated(chain):
            return
        if transformers.__version__.split(".")[:2] != _MATCHED.split("."):
            self._note(header, f"the replay follows transformers {_MATCHED}, so it may differ")
        if self._no_seed:
            self._note(header, f"the seed is unknown: {self._no_seed}")
        elif self._position:
            header["args"] += ["--seed", str(self._position.seed % 2**32)]
            draws = self._position.numbers // self._vocab_size + index
            if draws or len(self._prompts) > 1:
                header["sampler_state"] = {"draws": draws, "other_draws": len(self._prompts) - 1}

    def _drop_seed(self, dump: DumpWriter, cause: str) -> None:
        del dump.header["args"][-2:]
        dump.header.pop("sampler_state", None)
        self._note(dump.header, f"the seed is unknown: {cause}")
        dump.update_header()

    def _give_up(self, header: dict[str, Any], cause: str) -> None:
        header["unreplayable"] = cause
        self._recording._warn(f"a dump cannot be replayed: {cause}")

    def _note(self, header: dict[str, Any], text: str) -> None:
        header["note"] = f"{header['note']}; {text}" if "note" in header else text
        self._recording._warn(text)


def _tokenizer_file(model_name: str) -> str | None:
    """In the model's folder, or in the hub's cache. Nothing is downloaded."""
    path: object = os.path.join(model_name, "tokenizer.json")
    if not os.path.isdir(model_name):
        try:
            path = huggingface_hub.try_to_load_from_cache(model_name, "tokenizer.json")
        except ValueError:
            return None
    return os.path.abspath(path) if isinstance(path, str) and os.path.isfile(path) else None


def _is_emulated(chain: Chain) -> bool:
    return "seed" not in chain.settings


def _key(group: int, prefix: Any) -> int:
    return hash((group, prefix.astype(np.int64).tobytes()))
