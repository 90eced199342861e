#!/usr/bin/env python3
"""A runner for `sample --exec`: any causal or encoder-decoder model that transformers loads.

Writes a row of logits to stdout, reads the chosen id from stdin, and so on until its input ends
or the model's context is full. See sample-runners(7).
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

import torch
import transformers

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
    parser.add_argument("-m", "--model", required=True, help="a hub name or a folder")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("-p", "--prompt", default="", help="the text to continue")
    prompt.add_argument("-f", "--file", type=Path, help="a file that holds the prompt")
    prompt.add_argument("--prompt-ids", type=parse_ids, help="the prompt as ids, such as 1,2,3")
    parser.add_argument("--chat", action="store_true", help="send the prompt as a user's message")
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    parser.add_argument(
        "--dtype",
        choices=["auto", "float32", "float16", "bfloat16"],
        default="auto",
        help="of the weights (default: the model's own); rows are always f32",
    )
    arguments = parser.parse_args()
    if arguments.chat and arguments.prompt_ids:
        parser.error("--chat needs text: --prompt-ids are used as they are")
    if sys.stdout.isatty():
        parser.error("the output is binary: run this through sample --exec")
    return arguments


def take_stdout() -> BinaryIO:
    """Keeps stdout for rows, and sends whatever else is printed to stderr."""
    rows = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return rows


def encode_prompt(arguments: argparse.Namespace) -> list[int]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.file.read_text("utf-8-sig") if arguments.file else arguments.prompt
    if arguments.chat:
        encoded = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=True
        )
    else:
        encoded = tokenizer(text)
    if not encoded["input_ids"] and tokenizer.bos_token_id is None:
        raise ValueError("this model needs a prompt: give --prompt")
    return list(encoded["input_ids"] or [tokenizer.bos_token_id])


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


def write_header(model: Any, name: str, prompt: list[Any], out: BinaryIO) -> None:
    stop = model.generation_config.eos_token_id
    header = {
        "vocab_size": model_rows.vocab_size(model),
        "prompt": prompt,
        "stop": [stop] if isinstance(stop, int) else stop or [],
        "args": model_flags(vars(model.generation_config)),
        "meta": {"model": name, "transformers": transformers.__version__},
    }
    out.write(f"LOGITS/1 {json.dumps(header)}\n".encode())
    out.flush()  # now, so that the prompt's time is not taken for loading


def run(arguments: argparse.Namespace, out: BinaryIO) -> None:
    prompt = arguments.prompt_ids or encode_prompt(arguments)
    model = model_rows.load_model(arguments.model, arguments.dtype).to(arguments.device)
    if model_rows.is_masked_model(model.config):
        raise ValueError(f"{arguments.model} is a masked model: use dump_logits.py for its rows")
    has_encoder = model.config.is_encoder_decoder
    for token in prompt:
        checked_id(str(token), model.get_input_embeddings().weight.shape[0])
    context = model_rows.context_size(model, "encoder" if has_encoder else "decoder")
    if len(prompt) > context:
        raise ValueError(f"the prompt has {len(prompt)} tokens, but the context holds {context}")
    start = [model_rows.start_token(model)] if has_encoder else prompt
    room = model_rows.context_size(model) - len(start)
    vocab_size = model_rows.vocab_size(model)

    def exchange(rows: torch.Tensor) -> torch.Tensor | None:
        nonlocal room
        row = rows[0]
        if len(row) != vocab_size:
            raise ValueError(f"the model gives {len(row)} logits, but its config says {vocab_size}")
        out.write(row.numpy().tobytes())
        out.flush()
        line = sys.stdin.readline()
        if not line:
            return None
        token = checked_id(line.strip(), vocab_size)
        if room == 0:
            model_rows.warn("the model's context is full")
            return None
        room -= 1
        return torch.tensor([[token]])

    generate = model_rows.pick_generate(model)
    write_header(model, arguments.model, start, out)
    ids = torch.tensor([prompt])
    generate(model, ids, torch.ones_like(ids), exchange)


def main() -> None:
    run(parse_arguments(), take_stdout())
    # Unloading torch takes seconds, which sample would wait for.
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    model_rows.run_script(main)
