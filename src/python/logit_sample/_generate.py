"""Sampling inside transformers' generate()."""

from __future__ import annotations

import functools
import importlib
import math
import re
from collections.abc import Mapping
from typing import Any

from . import _core
from ._sampler import Sampler, sample_batch

# The order of transformers' _get_logits_processor, with the stages that it lacks put in.
_ORDER = (
    "penalties;dry;temperature;top_n_sigma;top_h;top_k;top_a;tfs_z;top_p;min_p;typ_p;"
    "epsilon;eta;xtc"
)

# Settings that transformers and we both have: its name, and ours.
_CUTS = {
    "temperature": "temp",
    "typical_p": "typical",
    **{name: name for name in ("top_h", "top_k", "top_p", "min_p", "epsilon_cutoff", "eta_cutoff")},
}
_PENALTIES = {"repetition_penalty": "repeat_penalty", "no_repeat_ngram_size": "no_repeat_ngram"}

# What cannot go with a processor that draws the token itself, and the value that turns it off.
_OFF = {
    "num_beams": 1,
    **dict.fromkeys(
        """
        penalty_alpha dola_layers prompt_lookup_num_tokens assistant_early_exit use_mtp
        constraints force_words_ids watermarking_config
        """.split()  # noqa: SIM905
    ),
}


def for_generate(inputs: Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    """The arguments with which one call of generate() gives a Sampler's tokens.

        model.generate(**for_generate(inputs, seed=5, top_p=0.95), max_new_tokens=40)

    `inputs` is what the tokenizer returned. Our settings replace the model's temperature, cuts and
    beams. Its forced, suppressed and penalised tokens stay as in greedy decoding.
    """
    # generate() would pass a name that its version lacks on to the model.
    known = vars(importlib.import_module("transformers").GenerationConfig())
    for name, off in {**_OFF, "assistant_model": None}.items():
        if settings.pop(name, off) not in (off, None, False):
            raise ValueError(f"{name} cannot be used with a sampler that draws each token itself")
    if settings.pop("do_sample", None) is False:
        settings.update(temp=0, temperature=None)
    first = settings.pop("logits_processor", None) or []
    for_model = known.keys() - _CUTS.keys() - _PENALTIES.keys()
    passed_on = {name: settings.pop(name) for name in for_model & settings.keys()}

    mask = inputs.get(
        "decoder_attention_mask" if "decoder_input_ids" in inputs else "attention_mask"
    )
    processor = LogitsProcessor(attention_mask=mask, **settings)
    processor._may_be_beams = False
    replaced = [*_CUTS, *(name for name, ours in _PENALTIES.items() if ours in processor.settings)]
    neutral = {**_OFF, **dict.fromkeys(replaced)}
    return {
        **inputs,
        **{name: value for name, value in neutral.items() if name in known},
        **passed_on,
        "do_sample": True,  # generate() takes num_return_sequences only then
        "logits_processor": [*first, processor],
    }


def _in_our_names(given: dict[str, Any]) -> dict[str, Any]:
    settings = {name: value for name, value in given.items() if value is not None}
    if settings.keys().isdisjoint(("engine", "as_", "as")):
        if "repetition_penalty" in settings:
            settings.setdefault("repeat_last_n", -1)
        if settings.keys().isdisjoint(("sampler_seq", "sampling_seq")):
            settings.setdefault("samplers", _ORDER)
    for name, ours in {**_CUTS, **_PENALTIES}.items():
        if name != ours and name in settings:
            if ours in settings:
                raise ValueError(f"{name} and {ours} are one setting; give only one")
            settings[ours] = settings.pop(name)
    return settings


@functools.lru_cache(maxsize=2)
def _token_texts(tokenizer: Any, count: int, vocab_size: int) -> Sampler:
    """Holds the bytes of the first tokens. decode() would lose spaces and parts of characters."""
    # Byte-level BPE writes each byte that is not printable as a character from U+0100 on.
    hidden = [*range(33), *range(127, 161), 173]
    to_byte = {256 + i: byte for i, byte in enumerate(hidden)}
    byte_level = tokenizer.convert_tokens_to_string(["a", "\u0120a"]) == "a a"
    added = tokenizer.get_added_vocab()

    def text(token: str) -> bytes:
        if token in added:
            return token.encode()
        if byte_level:
            return token.translate(to_byte).encode("latin-1", "replace")
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        return token.replace("\u2581", " ").encode()

    tokens = tokenizer.convert_ids_to_tokens(list(range(count)))
    return Sampler(vocab_size, texts=[text(token or "") for token in tokens])


class LogitsProcessor:
    """Draws each sequence's token, and leaves generate() only that one to choose.

    It serves one call of generate(). The stages run in transformers' order, and may have its names.
    Each sequence has a seed of its own, and its prompt as its history, without the padding that
    `attention_mask` marks. `tokenizer` gives DRY the token texts.
    """

    def __init__(
        self, *, attention_mask: Any = None, tokenizer: Any = None, **settings: Any
    ) -> None:
        self.samplers: list[Sampler] = []
        self.prompts: list[list[int]] = []
        self.settings = _in_our_names(settings)
        if "prompt" in self.settings:
            raise ValueError("prompt: inside generate(), each sequence's history is its input_ids")
        self._attention_mask, self._tokenizer = attention_mask, tokenizer
        self._first: Sampler | None = None
        self._started = 0  # sequences
        self._may_be_beams = True
        self._ids: Any = None
        self._rows: Any = None  # the last ones, for record()

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._rows = rows = scores.cpu().contiguous()
        if self._ids is None:
            self._start(input_ids, rows.shape[1])
        elif self._ids.equal(input_ids[:, :-1]):
            for sampler, token in zip(self.samplers, input_ids[:, -1].tolist()):
                sampler.accept(token)
        else:
            raise ValueError(
                "these sequences do not continue the last ones: each call of generate() needs a new"
                " LogitsProcessor or for_generate(), and no beam search or assisted decoding"
                " (assistant_model, prompt_lookup_num_tokens)"
            )
        # Beam search starts with copies of a prompt, and passes log-probabilities, not logits.
        # The row of a forced token tells nothing.
        if self._may_be_beams and rows[0].isfinite().sum() > 1:
            if input_ids[:1].equal(input_ids[1:2]) and abs(float(rows[0].logsumexp(0))) < 1e-4:
                raise ValueError("a sampler cannot be used with beam search; pass num_beams=1")
            self._may_be_beams = False
        self._ids = input_ids.clone()
        tokens = sample_batch(self.samplers, rows, accept=False)
        chosen = input_ids.new_tensor(tokens, device=scores.device)[:, None]
        return scores.new_full(scores.shape, -math.inf).scatter_(1, chosen, 0.0)

    def set_begin_index(self, begin_index: int) -> None:
        """Whisper calls this before each segment of audio, which is a new sequence."""
        self._ids = None

    def _start(self, input_ids: Any, vocab_size: int) -> None:
        # The placeholder for an image may be no token of the row.
        real = (input_ids >= 0) & (input_ids < vocab_size)
        mask = self._attention_mask
        # The mask of an encoder-decoder model is not that of these ids.
        if mask is not None and mask.shape[1] == input_ids.shape[1]:
            real &= mask.repeat_interleave(len(real) // len(mask), 0).to(real.device) != 0
        self.prompts = [ids[kept].tolist() for ids, kept in zip(input_ids, real)]
        if self._first is None:
            settings = {"values": "logits", **self.settings}
            if self._tokenizer is not None and "dry_multiplier" in settings:
                count = min(vocab_size, len(self._tokenizer))
                settings.setdefault("texts", _token_texts(self._tokenizer, count, vocab_size))
            self._first = Sampler(vocab_size, **settings)
        self.samplers = [self._first.clone() for _ in self.prompts]
        for sampler, prompt in zip(self.samplers, self.prompts):
            sampler.reset(prompt, seed=_core.sequence_seed(self._first.seed, self._started))
            self._started += 1
