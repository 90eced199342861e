#!/usr/bin/env python3
"""A runner for `sample --exec`: any causal or encoder-decoder model that transformers loads.

Writes a row of logits to stdout, reads the chosen id from stdin, and so on until its input ends
or the model's context is full. See sample-runners(7).
"""

import argparse
import json
import os
import signal
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any, BinaryIO

import torch
import transformers

CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # by version and kind of model

Rows = Generator[torch.Tensor, int, None]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True, help="a hub name or a folder")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("-p", "--prompt", default="", help="the text to continue")
    prompt.add_argument("-f", "--file", type=Path, help="a file that holds the prompt")
    parser.add_argument("--chat", action="store_true", help="send the prompt as a user's message")
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    parser.add_argument(
        "--dtype",
        choices=["auto", "float32", "float16", "bfloat16"],
        default="auto",
        help="of the weights (default: the model's own); rows are always f32",
    )
    if sys.stdout.isatty() and not {"-h", "--help"} & set(sys.argv):
        parser.error("the output is binary: run this through sample --exec")
    return parser.parse_args()


def take_stdout() -> BinaryIO:
    """Keeps stdout for rows, and sends whatever else is printed to stderr."""
    rows = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return rows


def load_model(arguments: argparse.Namespace) -> Any:
    if transformers.AutoConfig.from_pretrained(arguments.model).is_encoder_decoder:
        loader: Any = transformers.AutoModelForSeq2SeqLM
    else:
        loader = transformers.AutoModelForCausalLM
    return loader.from_pretrained(arguments.model, dtype=arguments.dtype).to(arguments.device)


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


def model_rows(model: Any, start: list[int], source: list[int]) -> Rows:
    """Yields the row after `start`, then the row after each id that is sent to it."""
    context = getattr(model.config.get_text_config(), "max_position_embeddings", sys.maxsize)
    longest = max(len(start), len(source))
    if longest > context:
        raise ValueError(f"the prompt has {longest} tokens, but the context holds {context}")
    inputs: dict[str, Any] = {"use_cache": True}
    if model.config.is_encoder_decoder:
        ids_key = "decoder_input_ids"
        inputs["encoder_outputs"] = model.get_encoder()(torch.tensor([source], device=model.device))
    else:
        ids_key = "input_ids"
        inputs["logits_to_keep"] = 1
    ids = start
    for _ in range(context - len(start) + 1):
        output = model(**inputs, **{ids_key: torch.tensor([ids], device=model.device)})
        inputs |= {name: output[name] for name in output if name in CACHE_NAMES}
        ids = [(yield output.logits[0, -1].float().cpu())]


def read_id(vocab_size: int) -> int | None:
    line = sys.stdin.readline()
    if not line:
        return None
    if not line.strip().isdecimal() or int(line) >= vocab_size:
        raise ValueError(f"{line.strip()!r} is not an id from 0 to {vocab_size - 1}")
    return int(line)


@torch.inference_mode()
def run(arguments: argparse.Namespace, out: BinaryIO) -> None:
    prompt = encode_prompt(arguments)
    model = load_model(arguments)
    config = model.generation_config
    start = [config.decoder_start_token_id] if model.config.is_encoder_decoder else prompt
    vocab_size = model.config.get_text_config(decoder=True).vocab_size
    stop = config.eos_token_id
    header = {
        "vocab_size": vocab_size,
        "prompt": start,
        "stop": [stop] if isinstance(stop, int) else stop or [],
        "meta": {"model": arguments.model, "transformers": transformers.__version__},
    }
    out.write(f"LOGITS/1 {json.dumps(header)}\n".encode())
    out.flush()  # now, so that the prompt's time is not taken for loading
    rows = model_rows(model, start, prompt)
    row = next(rows)
    while True:
        if len(row) != vocab_size:
            raise ValueError(f"the model gives {len(row)} logits, but its config says {vocab_size}")
        out.write(row.numpy().tobytes())
        out.flush()
        token = read_id(vocab_size)
        if token is None:
            return
        try:
            row = rows.send(token)
        except StopIteration:
            print("run_transformers.py: the model's context is full", file=sys.stderr)
            return


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        run(arguments, take_stdout())
    except (OSError, ValueError) as error:
        sys.exit(f"run_transformers.py: {error}")
    # Unloading torch takes seconds, which sample would wait for.
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
