"""Sampling inside transformers' generate()."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping
from typing import Any

from ._sampler import Sampler

# Whatever in a model's generation_config could change the logits or the way of decoding.
_NEUTRAL = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    **dict.fromkeys(
        """
        temperature top_k top_p min_p top_h typical_p epsilon_cutoff eta_cutoff
        repetition_penalty encoder_repetition_penalty no_repeat_ngram_size
        encoder_no_repeat_ngram_size sequence_bias bad_words_ids suppress_tokens
        begin_suppress_tokens forced_bos_token_id forced_eos_token_id min_length min_new_tokens
        exponential_decay_length_penalty remove_invalid_values guidance_scale watermarking_config
        penalty_alpha dola_layers prompt_lookup_num_tokens assistant_early_exit use_mtp
        constraints force_words_ids
        """.split()  # noqa: SIM905
    ),
}


def for_generate(inputs: Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    """The arguments with which one call of generate() gives a Sampler's tokens.

        model.generate(**for_generate(inputs, seed=5, top_p=0.95), max_new_tokens=40)

    `inputs` is what the tokenizer returned. The model's own sampling settings are turned off.
    """
    # generate() would pass a name that its version lacks on to the model.
    known = vars(importlib.import_module("transformers").GenerationConfig())
    neutral = {name: value for name, value in _NEUTRAL.items() if name in known}
    processor = LogitsProcessor(attention_mask=inputs.get("attention_mask"), **settings)
    return {**inputs, **neutral, "logits_processor": [processor]}


class LogitsProcessor:
    """Draws each sequence's token, and leaves generate() only that one to choose.

    It serves one call of generate(). Sequence i of the batch has the seed `seed + i`, and its
    prompt as its history, without the padding that `attention_mask` marks. Penalties and bans in
    the model's generation_config change the logits first; `for_generate` turns those off.
    """

    def __init__(self, *, attention_mask: Any = None, **settings: Any) -> None:
        self.samplers: list[Sampler] = []
        self.prompts: list[list[int]] = []
        self.settings = settings
        self._attention_mask = attention_mask
        self._ids: Any = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        rows = scores.cpu().contiguous()
        if self._ids is None:
            self._start(input_ids, rows)
        elif self._ids.equal(input_ids[:, :-1]):
            for sampler, token in zip(self.samplers, input_ids[:, -1].tolist()):
                sampler.accept(token)
        else:
            raise ValueError(
                "these sequences do not continue the last ones: each call of generate() needs a new"
                " LogitsProcessor or for_generate(), and no beam search or assisted decoding"
            )
        self._ids = input_ids.clone()
        tokens = [[sampler.draw(row)] for sampler, row in zip(self.samplers, rows)]
        chosen = input_ids.new_tensor(tokens, device=scores.device)
        return scores.new_full(scores.shape, -math.inf).scatter_(1, chosen, 0.0)

    def _start(self, input_ids: Any, rows: Any) -> None:
        prompts = input_ids.tolist()
        # Beam search starts with copies of a prompt, and passes log-probabilities, not logits.
        if prompts[:1] == prompts[1:2] and abs(float(rows[0].logsumexp(0))) < 1e-4:
            raise ValueError("a sampler cannot be used with beam search; pass num_beams=1")
        mask = self._attention_mask
        # The mask of an encoder-decoder model is not that of these ids.
        if mask is not None and mask.shape[1] == input_ids.shape[1]:
            mask = mask.repeat_interleave(len(prompts) // len(mask), 0).to(input_ids.device)
            prompts = [ids[real != 0].tolist() for ids, real in zip(input_ids, mask)]
        self.prompts = prompts
        first = Sampler(rows.shape[1], **self.settings)
        self.samplers = [first.clone() for _ in prompts]
        for i, (sampler, prompt) in enumerate(zip(self.samplers, prompts)):
            sampler.reset(prompt, seed=(first.seed + i) % 2**64)
