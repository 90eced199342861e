#!/usr/bin/env python3
"""A runner for `sample --exec`: any causal or encoder-decoder model that transformers loads.

Writes a row of logits to stdout, reads the chosen id from stdin, and so on until its input ends
or the model's context is full. It can also go back, take a new prompt, evaluate several
texts in a batch, or score a text. See sample-runners(7).
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import struct
import sys
from pathlib import Path
from typing import Any, BinaryIO

try:
    import torch
    import transformers
    from transformers.utils.hub import cached_file
except ModuleNotFoundError as missing:
    sys.exit(f"{missing}: pip install 'logit-sample[transformers]', or torch and transformers")

sys.dont_write_bytecode = True  # `make uninstall` would leave __pycache__ behind
import model_rows  # noqa: E402

# The numbers of a generation config: the flag for each, and the value that needs no flag.
NUMBER_FLAGS = {
    "repetition_penalty": ("--repeat-penalty", 1),
    "top_k": ("--top-k", None),
    "typical_p": ("--typical", 1),
    "top_p": ("--top-p", None),
    "min_p": ("--min-p", None),
    "min_new_tokens": ("--min-tokens", 0),
    "no_repeat_ngram_size": ("--no-repeat-ngram", 0),
    "top_h": ("--top-h", 0),
    "epsilon_cutoff": ("--epsilon-cutoff", 0),
    "eta_cutoff": ("--eta-cutoff", 0),
}
# The settings that sample lacks, and the values besides None at which each is off.
LACKED: dict[str, list[Any]] = {
    "num_beams": [1],
    "penalty_alpha": [0],
    "dola_layers": [],
    "guidance_scale": [1],
    "encoder_repetition_penalty": [1],
    "encoder_no_repeat_ngram_size": [0],
    "exponential_decay_length_penalty": [],
    "min_length": [0, 1],
    "begin_suppress_tokens": [[]],
    "forced_bos_token_id": [],
    "forced_eos_token_id": [],
    "force_words_ids": [],
    "constraints": [],
    "token_healing": [False],
    "watermarking_config": [],
}


def parse_ids(text: str) -> list[int]:
    words = text.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ids, such as 1,2,3")
    return [int(word) for word in words]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", "--m", required=True, help="a hub name or a folder")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("-p", "--prompt", default="", help="the text to continue")
    prompt.add_argument("-f", "--file", type=Path, help="a file that holds the prompt")
    prompt.add_argument("--prompt-ids", type=parse_ids, help="the prompt as ids, such as 1,2,3")
    parser.add_argument("--chat", action="store_true", help="send the prompt as a user's message")
    parser.add_argument("--system", help="a system message, which comes first; implies --chat")
    parser.add_argument("--messages", type=Path, help="a JSON file of messages; implies --chat")
    parser.add_argument("--score", type=Path, help="write a dump of this text file's tokens")
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    parser.add_argument(
        "--dtype",
        choices=["auto", "float32", "float16", "bfloat16"],
        default="auto",
        help="of the weights (default: the model's own); rows are always f32",
    )
    arguments = parser.parse_args()
    arguments.chat |= arguments.system is not None or arguments.messages is not None
    if arguments.chat and arguments.prompt_ids:
        parser.error("--chat needs text: --prompt-ids are used as they are")
    if sys.stdout.isatty():
        parser.error("the output is binary: run this through sample --exec")
    return arguments


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text") from error


def parse_messages(text: str, source: str) -> list[Any]:
    """A list of messages, or a request that has one."""
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{source} is not JSON: {error}") from error
    messages = found.get("messages") if isinstance(found, dict) else found
    if not isinstance(messages, list) or not all(
        isinstance(message, dict)
        and all(isinstance(message.get(key), str) for key in ("role", "content"))
        for message in messages
    ):
        raise ValueError(
            f'{source} must hold a list of messages, each with "role" and "content" texts'
        )
    return messages


class Encoder:
    """Turns a text into a prompt's ids, as the flags say."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.name, self.chat = arguments.model, arguments.chat
        path = arguments.messages
        self.earlier = parse_messages(read_text(path), str(path)) if path else []
        self.has_turn = bool(self.earlier)
        if arguments.system is not None:
            self.earlier.insert(0, {"role": "system", "content": arguments.system})

    @functools.cached_property
    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.name)

    def encode_chat(self, messages: list[Any]) -> list[int]:
        encoded = self.tokenizer.apply_chat_template(
            self.earlier + messages, add_generation_prompt=True, return_dict=True
        )
        return list(encoded["input_ids"])

    def encode(self, text: str) -> list[int]:
        if self.chat:
            asked = [{"role": "user", "content": text}] if text or not self.has_turn else []
            return self.encode_chat(asked)
        encoded = self.tokenizer(text)
        if not encoded["input_ids"] and self.tokenizer.bos_token_id is None:
            raise ValueError("this model needs a prompt: give --prompt")
        return list(encoded["input_ids"] or [self.tokenizer.bos_token_id])


def checked_id(text: str, vocab_size: int) -> int:
    if not text.isdecimal() or int(text) >= vocab_size:
        raise ValueError(f"{text!r} is not an id from 0 to {vocab_size - 1}")
    return int(text)


def model_flags(settings: dict[str, Any]) -> list[str]:
    """A generation config as flags for --replay.

    A setting that sample lacks keeps its own name, so that --replay refuses it by that name.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    samples = given.get("do_sample") is True
    if samples:
        given.pop("penalty_alpha", None)
    if "min_new_tokens" in given:
        given.pop("min_length", None)
    flags = ["--as", "transformers", "--temp", str(given.get("temperature", 1) if samples else 0)]
    for key, (flag, off) in NUMBER_FLAGS.items():
        if given.get(key, off) != off:
            flags += [flag, str(given[key])]
    biases = given.get("sequence_bias", [])
    for ids, bias in biases.items() if isinstance(biases, dict) else biases:
        flags += ["--logit-bias", f"{ids[0]}{bias:+}"] if len(ids) == 1 else ["--sequence-bias"]
    if given.get("suppress_tokens"):
        flags += ["--ban", ",".join(map(str, given["suppress_tokens"]))]
    for ids in given.get("bad_words_ids", []):
        flags += ["--ban-sequence", ",".join(map(str, ids))]
    lacked = [key for key, off in LACKED.items() if key in given and given[key] not in off]
    return flags + ["--" + key.replace("_", "-") for key in lacked]


def has_encoder(model: Any) -> bool:
    return bool(model.config.is_encoder_decoder)


def rows_that_fit(model: Any, prompt: list[int]) -> int:
    """How many rows the context has room for after a prompt, which is checked."""
    for token in prompt:
        checked_id(str(token), model.get_input_embeddings().weight.shape[0])
    context = model_rows.context_size(model, "encoder" if has_encoder(model) else "decoder")
    if len(prompt) > context:
        raise ValueError(f"the prompt has {len(prompt)} tokens, but the context holds {context}")
    return model_rows.context_size(model) - (1 if has_encoder(model) else len(prompt)) + 1


class Runner:
    def __init__(self, arguments: argparse.Namespace, encoder: Encoder, out: BinaryIO) -> None:
        self.name, self.encoder, self.out = arguments.model, encoder, out
        self.model = model_rows.load_model(self.name, arguments.dtype).to(arguments.device)
        if model_rows.is_masked_model(self.model.config):
            raise ValueError(f"{self.name} is a masked model: use dump_logits.py for its rows")
        self.vocab_size = model_rows.vocab_size(self.model)
        self.generate = model_rows.pick_generate(self.model)
        # With an encoder, a header's prompt is not the ids that the model was given.
        self.requests = ["back", "text", "messages"] + (
            [] if has_encoder(self.model) else ["prompt"]
        )

        if os.environ.get("SAMPLE_PARALLEL") and model_rows.can_batch(self.model):
            self.requests.append("batch")

    def write_header(self, prompt: list[int], **keys: Any) -> None:
        model = self.model
        stop = model.generation_config.eos_token_id
        header = {
            "vocab_size": self.vocab_size,
            "prompt": [model_rows.start_token(model)] if prompt and has_encoder(model) else prompt,
            "stop": [stop] if isinstance(stop, int) else stop or [],
            "meta": {"model": self.name, "transformers": transformers.__version__},
        }
        self.out.write(f"LOGITS/1 {json.dumps(header | keys)}\n".encode())
        self.out.flush()  # now, so that the prompt's time is not taken for loading

    def announce(self, prompt: list[int], max_rows: int = 0) -> None:
        args = model_flags(vars(self.model.generation_config))
        keys: dict[str, Any] = {"args": args, "requests": self.requests}
        if 0 < max_rows < 2**53:
            keys["max_rows"] = max_rows
        if config := cached_file(self.name, "config.json", local_files_only=True):
            keys["vocab_path"] = str(Path(config).parent)
        self.write_header(prompt, **keys)

    def write_row(self, row: torch.Tensor) -> None:
        if len(row) != self.vocab_size:
            raise ValueError(
                f"the model gives {len(row)} logits, but its config says {self.vocab_size}"
            )
        self.out.write(row.numpy().tobytes())

    def continue_prompt(self, prompt: list[int]) -> str:
        """Answers ids and `back`. Returns the first other request, or "" at the end."""
        max_rows = rows_that_fit(self.model, prompt)
        text = model_rows.Continuation(self.model, self.generate, prompt)
        line = ""

        def fits(kept: int) -> bool:
            if kept + 1 == max_rows:
                model_rows.warn("the model's context is full")
            return kept + 1 < max_rows

        def exchange(row: torch.Tensor) -> int | None:
            nonlocal line
            self.write_row(row)
            self.out.flush()
            line = sys.stdin.readline()
            if not line or line.startswith(("back ", "prompt ", "text ", "messages ")):
                return None
            token, line = checked_id(line.strip(), self.vocab_size), ""
            return token if fits(len(text.tokens)) else None

        self.announce(prompt, max_rows)
        text.run([], exchange)
        while line.startswith("back "):
            kept, _, word = line.removeprefix("back ").strip().partition(" ")
            if not kept.isdecimal() or int(kept) > len(text.tokens):
                raise ValueError(f"{kept!r} is not a count of tokens from 0 to {len(text.tokens)}")
            token = checked_id(word, self.vocab_size)
            if not fits(int(kept)):
                return ""
            text.run([*text.tokens[: int(kept)], token], exchange)
        return line

    def requested_prompt(self, line: str) -> list[int]:
        request, _, value = line.strip().partition(" ")
        if request == "prompt" and request in self.requests:
            return [checked_id(word, 2**31) for word in value.split(",")]
        if request == "text" and value.startswith('"'):
            return self.encoder.encode(json.loads(value))
        if request == "messages":
            return self.encoder.encode_chat(parse_messages(value, "the request"))
        raise ValueError(f"{line.strip()[:40]!r} gives no prompt that this model can take")

    def serve_batches(self, prompt: list[int]) -> None:
        batch = model_rows.Batch(self.model)

        def start(sequence: int, prompt: list[int]) -> torch.Tensor:
            self.announce(prompt, rows_that_fit(self.model, prompt))
            return batch.start(sequence, prompt)

        def checked_item(word: str) -> list[int]:
            item = [checked_id(number, 2**31) for number in word.split(",")]
            if len(item) != 4 or item[1] not in batch.held or item[2] > batch.count(item[1]):
                raise ValueError(f"{word!r} does not continue a sequence")
            return [*item[:3], checked_id(str(item[3]), self.vocab_size)]

        def answer(line: str) -> torch.Tensor:
            if not line.startswith("batch "):
                return start(0, self.requested_prompt(line))
            first, _, rest = line.removeprefix("batch ").partition(" ")
            if first.isdecimal():
                return start(int(first), self.requested_prompt(rest))
            return batch.step([checked_item(word) for word in [first.strip(), *rest.split()]])

        for rows in itertools.chain([start(0, prompt)] if prompt else [], map(answer, sys.stdin)):
            for row in rows:
                self.write_row(row)
            self.out.flush()

    def serve(self, prompt: list[int]) -> None:
        """Without a prompt, waits for one."""
        if not prompt:
            self.announce([])
        if "batch" in self.requests:
            self.serve_batches(prompt)
            return
        line = self.continue_prompt(prompt) if prompt else sys.stdin.readline()
        while line:
            line = self.continue_prompt(self.requested_prompt(line))

    def score(self, prompt: list[int], tokens: list[int]) -> None:
        if len(tokens) > (max_rows := rows_that_fit(self.model, prompt)):
            raise ValueError(
                f"the text has {len(tokens)} tokens to score, "
                f"but the context has room for {max_rows}"
            )
        text = model_rows.Continuation(self.model, self.generate, prompt)

        def record(row: torch.Tensor) -> int | None:
            token = checked_id(str(tokens[len(text.tokens)]), self.vocab_size)
            self.write_row(row)
            self.out.write(struct.pack("<i", token))
            return token if len(text.tokens) + 1 < len(tokens) else None

        self.write_header(prompt, tokens=True, rows=len(tokens))
        text.run([], record)
        self.out.flush()


def run(arguments: argparse.Namespace, out: BinaryIO) -> None:
    encoder = Encoder(arguments)
    text = read_text(arguments.file) if arguments.file else arguments.prompt
    scored = read_text(arguments.score) if arguments.score else None
    runner = Runner(arguments, encoder, out)
    if scored is None:
        first_request = os.environ.get("SAMPLE_FIRST_REQUEST")
        with contextlib.suppress(OSError, ValueError):  # ids need no tokenizer
            encoder.tokenizer("")  # downloads it, before the header names its folder
        waits = first_request in runner.requests
        runner.serve([] if waits else arguments.prompt_ids or encoder.encode(text))
        return
    has_prompt = arguments.prompt_ids or text or arguments.chat
    tokens = encoder.tokenizer(scored, add_special_tokens=not has_prompt)["input_ids"]
    if len(tokens) < (1 if has_prompt else 2):
        raise ValueError(f"{arguments.score} has no token to score")
    prompt = (arguments.prompt_ids or encoder.encode(text)) if has_prompt else [tokens.pop(0)]
    if has_encoder(runner.model) and not has_prompt:
        raise ValueError("this model needs a prompt: give --prompt")
    runner.score(prompt, tokens)


def main() -> None:
    run(parse_arguments(), model_rows.take_stdout())
    # Unloading torch takes seconds, which sample would wait for.
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    model_rows.run_script(main)
