"""Rows of logits from a transformers model, for run_transformers.py and dump_logits.py.

generate() prepares every step's inputs, since each kind of model has its own cache and positions.
It gets a few models wrong, so a short trial first compares it with whole forward passes.
"""

import functools
import inspect
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
import transformers
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

UNLIMITED = sys.maxsize

# Takes one row for each sequence, and returns a column of their next tokens, or None to stop.
Choose = Callable[[torch.Tensor], torch.Tensor | None]
# Takes a model, the prompts' ids and their attention mask.
Generate = Callable[[Any, torch.Tensor, torch.Tensor, Choose], None]


def is_masked_model(config: Any) -> bool:
    """Whether the model fills in hidden tokens, as BERT does, and so cannot continue a text."""
    if any(name.endswith("ForMaskedLM") for name in config.architectures or []):
        return True
    decodes = config.is_encoder_decoder or getattr(config, "is_decoder", True)
    return not decodes and type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING


def load_model(name: str, dtype: str) -> Any:
    """Raises ValueError for a model that cannot give logits of its own from text."""
    config = transformers.AutoConfig.from_pretrained(name)
    if is_masked_model(config):
        loader: Any = transformers.AutoModelForMaskedLM
    elif config.is_encoder_decoder:
        loader = transformers.AutoModelForSeq2SeqLM
    else:
        loader = transformers.AutoModelForCausalLM
    try:
        model, report = loader.from_pretrained(name, dtype=dtype, output_loading_info=True)
    except ValueError as error:  # its later lines list every kind of model
        raise ValueError(f"cannot load {name}: {str(error).splitlines()[0]}") from error
    if missing := report["missing_keys"]:
        raise ValueError(f"{name} has no weights for {min(missing)}, so its rows would be random")
    return model


def vocab_size(model: Any) -> int:
    return int(model.config.get_text_config(decoder=True).vocab_size)


def start_token(model: Any) -> int | None:
    """The token that the decoder of an encoder-decoder model starts from."""
    config = model.generation_config
    start: int | None = config.decoder_start_token_id
    return config.bos_token_id if start is None else start


def rope_settings(config: Any, rope_type: str) -> list[dict[str, Any]]:
    """Those of this type. A model has one set of RoPE settings, or one for each kind of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    return [
        found
        for found in (settings, *settings.values())
        if isinstance(found, dict) and found.get("rope_type") == rope_type
    ]


def context_size(model: Any, side: str = "decoder") -> int:
    """How many tokens the model's decoder or encoder can take."""
    config = model.config.get_text_config(**{side: True})
    names = (f"max_{side}_position_embeddings", "max_position_embeddings", "max_seq_len")
    size = next((getattr(config, name) for name in names if hasattr(config, name)), None)
    # XLNet says -1. RWKV gives the length that it was trained on, but has no positions.
    if size is None or size < 0 or config.model_type == "rwkv":
        return UNLIMITED
    for yarn in rope_settings(config, "yarn"):
        size = max(size, (yarn.get("factor") or 1) * yarn["original_max_position_embeddings"])
    for name, module in model.named_modules():  # RoBERTa's positions start after its padding id
        if name.endswith(".position_embeddings") and getattr(module, "padding_idx", None):
            size = min(size, module.num_embeddings - module.padding_idx - 1)
    return int(size)


def cache_limit(model: Any) -> int:
    """LongRoPE encodes all positions anew past this length, so an earlier cache is wrong."""
    found = rope_settings(model.config.get_text_config(decoder=True), "longrope")
    if not found or model.config.is_encoder_decoder:
        return UNLIMITED
    return int(found[0]["original_max_position_embeddings"])


class Stop(Exception):
    """Ends generate() from inside a logits processor."""


def generate_cached(
    model: Any, ids: torch.Tensor, mask: torch.Tensor, choose: Choose, **inputs: Any
) -> None:
    """Gives `choose` the raw f32 rows of each step, on the CPU, until it returns None."""
    limit = cache_limit(model)
    restart = None

    def force_tokens(so_far: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        nonlocal restart
        tokens = choose(rows.cpu())
        if tokens is None:
            raise Stop
        tokens = tokens.to(rows.device)
        if so_far.shape[1] == limit:
            restart = torch.cat([so_far, tokens], dim=1)
            raise Stop
        return torch.zeros_like(rows).scatter_(1, tokens, 1)

    # The model's own settings would change the rows, or end the run at a stop id.
    own = model.generation_config
    model.generation_config = transformers.GenerationConfig(  # type: ignore[no-untyped-call]
        decoder_start_token_id=start_token(model), max_length=2**31, use_cache=True
    )
    try:
        ids, mask = ids.to(model.device), mask.to(model.device)
        model.generate(ids, attention_mask=mask, logits_processor=[force_tokens], **inputs)
    except Stop:
        pass
    finally:
        model.generation_config = own
    if restart is not None:
        mask = torch.nn.functional.pad(mask, (0, restart.shape[1] - mask.shape[1]), value=1)
        generate_cached(model, restart, mask, choose)


def generate_uncached(
    model: Any, ids: torch.Tensor, _: torch.Tensor, choose: Choose, **given: Any
) -> None:
    """The same for one sequence with no padding, by a whole forward pass at each step."""
    source = ids = ids.to(model.device)
    if model.config.is_encoder_decoder:
        ids = given.get("decoder_input_ids", source.new_tensor([[start_token(model)]]))
    while True:
        if model.config.is_encoder_decoder:
            inputs = {"input_ids": source, "decoder_input_ids": ids, "use_cache": False}
        else:  # XLNet and XLM add a placeholder for the token to come
            inputs = model.prepare_inputs_for_generation(ids, use_cache=False)
        tokens = choose(model(**inputs).logits[:, -1].float().cpu())
        if tokens is None:
            return
        ids = torch.cat([ids, tokens.to(ids.device)], dim=1)


def trial_rows(generate: Generate, model: Any, padding: int) -> torch.Tensor:
    """The three rows that follow a made-up prompt of three tokens, less their means."""
    ids = torch.arange(3, 8).view(1, -1) * vocab_size(model) // 9
    rows = []

    def record(step: torch.Tensor) -> torch.Tensor | None:
        rows.append(step.nan_to_num(neginf=0))
        return ids[:, 2 + len(rows), None] if len(rows) < 3 else None

    prompt = (ids[:, :3], torch.ones_like(ids[:, :3]))
    padded, mask = (torch.nn.functional.pad(part, (padding, 0)) for part in prompt)
    generate(model, padded, mask, record)
    return torch.cat([row - row.mean() for row in rows])


def cache_is_right(model: Any, padding: int = 0, generate: Generate = generate_cached) -> bool:
    """Whether `generate`, with this much left padding, agrees with whole forward passes."""
    if model.config.model_type == "xlnet":  # its tokens see later ones, which a cache leaves out
        return False
    expected = trial_rows(generate_uncached, model, 0)
    try:
        error = (trial_rows(generate, model, padding) - expected).norm()
    except Exception:  # a cache that does not suit the model can fail in any way
        return False
    return bool(error <= max(1e-3, 25 * torch.finfo(model.dtype).eps) * expected.norm())


def pick_generate(model: Any) -> Generate:
    if cache_is_right(model):
        return generate_cached
    warn("transformers' cache gives wrong rows for this model, so it runs without one, slowly")
    return generate_uncached


class Continuation:
    """The tokens after one prompt, with a way to go back that changes no bit of a row.

    A cache that cannot be cut is filled again a token at a time, as a batch would round otherwise.
    """

    def __init__(self, model: Any, generate: Callable[..., None], prompt: list[int]) -> None:
        self.model, self.generate, self.prompt = model, generate, prompt
        self.tokens: list[int] = []
        self.cache: Any = None
        self.cache_name = "cache"  # older versions of transformers say past_key_values

    def run(self, tokens: list[int], choose: Callable[[torch.Tensor], int | None]) -> None:
        """Gives `choose` the row after `tokens`, and after each token that it returns.

        All but the last of `tokens` must be the first of `self.tokens`.
        """
        if self.generate is generate_uncached:
            self.resume(tokens, [], choose)
        elif tokens and self.can_cut() and cut_is_exact(self.model):
            self.cut_and_resume(tokens, choose)
        else:
            self.resume([], tokens, choose)

    def can_cut(self) -> bool:
        length = len(self.prompt) + len(self.tokens)
        layers = getattr(getattr(self.cache, "self_attention_cache", self.cache), "layers", [None])
        return not len(self.prompt) <= cache_limit(self.model) < length and all(
            type(layer) is DynamicLayer
            or (type(layer) is DynamicSlidingWindowLayer and length < layer.sliding_window)
            for layer in layers
        )

    def cut_and_resume(self, tokens: list[int], choose: Callable[..., int | None]) -> None:
        self.cache.crop(len(tokens) - 1 - len(self.tokens))
        self.resume(tokens, [], choose, **{self.cache_name: self.cache})

    def resume(
        self, given: list[int], forced: list[int], choose: Callable[..., int | None], **inputs: Any
    ) -> None:
        """Starts after the `given` tokens, and passes over the rows before the `forced` ones."""
        self.tokens, self.cache, waiting = list(given), None, iter(forced)

        def step(rows: torch.Tensor) -> torch.Tensor | None:
            if (token := next(waiting, None)) is None and (token := choose(rows[0])) is None:
                return None
            self.tokens.append(token)
            return torch.tensor([[token]])

        def keep_cache(_model: Any, _inputs: Any, output: Any) -> None:
            self.cache_name = "cache" if "cache" in output else "past_key_values"
            self.cache = output.get(self.cache_name)

        has_encoder = self.model.config.is_encoder_decoder
        ids = torch.tensor([self.prompt if has_encoder else self.prompt + given])
        if has_encoder and given:
            so_far = torch.tensor([[start_token(self.model), *given]], device=self.model.device)
            inputs |= {
                "decoder_input_ids": so_far,
                "decoder_attention_mask": torch.ones_like(so_far),
            }
        with self.model.register_forward_hook(keep_cache):
            self.generate(self.model, ids, torch.ones_like(ids), step, **inputs)


@functools.cache
def cut_is_exact(model: Any) -> bool:
    """Whether generate() goes on from a cut cache with the very row that it gave before."""
    ids = [i * vocab_size(model) // 9 for i in range(3, 7)]
    rows: list[torch.Tensor] = []
    trial = Continuation(model, generate_cached, ids[:2])
    try:
        trial.resume([], ids[2:], rows.append)
        trial.cut_and_resume(ids[2:], rows.append)
    except Exception:  # as in cache_is_right
        return False
    return torch.equal(*rows)


class Held(NamedTuple):
    """Where a sequence's keys and values are: in one row of a cache, after its padding."""

    cache: Any
    row: int
    padding: int
    prompt_length: int


class Batch:
    """Numbered sequences that go on together. They are padded on the left, as in generate()."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.held: dict[int, Held] = {}
        self.takes = inspect.signature(model.forward).parameters

    def forward(self, cache: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        mask = mask.to(self.model.device)
        optional = {"position_ids": mask.cumsum(1)[:, -ids.shape[1] :] - 1, "logits_to_keep": 1}
        output = self.model(
            input_ids=ids.to(self.model.device),
            attention_mask=mask,
            use_cache=True,
            **{"cache" if "cache" in self.takes else "past_key_values": cache},
            **{name: value for name, value in optional.items() if name in self.takes},
        )
        rows: torch.Tensor = output.logits[:, -1].float().cpu()
        return rows

    def start(self, sequence: int, prompt: list[int]) -> torch.Tensor:
        ids, cache = torch.tensor([prompt]), DynamicCache()
        self.held[sequence] = Held(cache, 0, 0, len(prompt))
        return self.forward(cache, ids, torch.ones_like(ids))

    def count(self, sequence: int) -> int:
        """Of its tokens after the prompt."""
        held = self.held[sequence]
        return int(held.cache.get_seq_length()) - held.padding - held.prompt_length

    @staticmethod
    def gather(sources: list[Held], lengths: list[int]) -> Any:
        """A cache with the first tokens of each source."""
        cache, width = DynamicCache(), max(lengths)
        for number, layer in enumerate(sources[0].cache.layers):
            cache.update(layer.keys[:, :, :0], layer.values[:, :, :0], number)
            for name in ("keys", "values"):
                _, heads, _, size = getattr(layer, name).shape
                new = layer.keys.new_zeros(len(sources), heads, width, size)
                for row, (held, length) in enumerate(zip(sources, lengths, strict=True)):
                    old = getattr(held.cache.layers[number], name)
                    new[row, :, width - length :] = old[held.row].narrow(1, held.padding, length)
                setattr(cache.layers[number], name, new)
        return cache

    def step(self, items: list[list[int]]) -> torch.Tensor:
        """The rows for the items of a `batch` request: sequence, source, tokens kept, next id."""
        sources = [self.held[source] for _, source, _, _ in items]
        lengths = [held.prompt_length + item[2] for held, item in zip(sources, items, strict=True)]
        cache, paddings = sources[0].cache, [max(lengths) - length for length in lengths]
        shape = cache.layers[0].keys.shape
        if (shape[0], shape[2]) != (len(items), max(lengths)) or any(
            held[:3] != (cache, row, paddings[row]) for row, held in enumerate(sources)
        ):
            cache = self.gather(sources, lengths)
        self.held = {
            item[0]: Held(cache, row, paddings[row], sources[row].prompt_length)
            for row, item in enumerate(items)
        }
        del sources  # the old caches
        mask = torch.arange(max(lengths) + 1) >= torch.tensor(paddings)[:, None]
        return self.forward(cache, torch.tensor([item[3:] for item in items]), mask.long())


def generate_in_batch(model: Any, ids: torch.Tensor, _: torch.Tensor, choose: Choose) -> None:
    """For a trial: runs one sequence beside a longer one, and moves it at each step."""
    batch, sequence = Batch(model), 1
    batch.start(0, ids[0].tolist() * 2)
    rows = batch.start(sequence, ids[0].tolist())
    while (token := choose(rows[-1:])) is not None:
        kept = batch.count(sequence)
        rows = batch.step([[0, 0, 0, int(token)], [sequence + 1, sequence, kept, int(token)]])
        sequence += 1


def can_batch(model: Any) -> bool:
    """LongRoPE would encode every sequence as it does the longest."""
    plain = not model.config.is_encoder_decoder and cache_limit(model) == UNLIMITED
    return plain and cache_is_right(model, 0, generate_in_batch)


def take_stdout() -> BinaryIO:
    """Keeps stdout for rows, and sends whatever else is printed to stderr."""
    rows = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return rows


def warn(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr)


def run_script(main: Callable[[], None]) -> None:
    """Runs `main` without gradients or transformers' log, and reports a failure as a message."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        with torch.inference_mode():
            main()
    except (OSError, ValueError, IndexError, RuntimeError) as error:
        warn(str(error))
        sys.exit(1)
