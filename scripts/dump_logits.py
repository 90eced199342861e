#!/usr/bin/env python3
"""Write real logits from a transformers model to stdout, as a native stream (see logits(5)).

A causal model continues each prompt; a masked model fills in hidden tokens of it. The token
recorded with each row is drawn from that row's plain softmax.
"""

import argparse
import itertools
import json
import struct
import sys
from typing import Any, BinaryIO

import torch
import transformers

sys.dont_write_bytecode = True  # `make uninstall` would leave __pycache__ behind
import model_rows  # noqa: E402

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
BATCH = 24
LONGEST_PASSAGE = 32  # a batch's rows wait in memory, so that each passage's come out together
MASKED_SHARE = 0.15  # what masked models are trained on

# Lists, code and set phrases make a model confident; stories and opinions make it unsure.
PROMPTS = [
    "The ferry left at dawn, and by noon nobody on board could remember why the captain had",
    "def mean(values):\n    total = 0\n    for value in values:\n        total += value\n",
    "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday, Monday, Tuesday,",
    "Le marché ouvre à sept heures, mais les meilleurs fromages sont vendus bien avant midi.",
    "Water boils at a lower temperature on a mountain because the pressure of the air is",
    '#include <stdio.h>\n\nint main(void) {\n    for (int i = 0; i < 10; i++) {\n        printf("',
    "Am Sonntag regnete es den ganzen Tag, also blieben wir zu Hause und backten einen Kuchen.",
    "Shopping list:\n1. two onions\n2. a bag of rice\n3. olive oil\n4. six eggs\n5.",
    '"I never said it was your fault," she whispered. "I only said that you were the last to',
    "Mi abuela guardaba las cartas en una caja de madera que nadie tenía permiso para abrir.",
    "SELECT name, COUNT(*) AS orders FROM customers JOIN sales ON sales.customer_id =",
    "The city council voted on Tuesday to close the old bridge, according to a statement from",
    "明日の朝は早く起きて、駅の近くの店で友達と一緒に朝ご飯を食べる予定です。",
    "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,",
    "Honestly, the strangest thing about this little hotel was not the carpet but the",
    "Зимой в нашем городе рано темнеет, и после работы люди спешат домой пить горячий чай.",
    '{"id": 17, "name": "lamp", "price": 24.5}, {"id": 18, "name": "chair", "price":',
    "Preheat the oven, melt the butter in a small pan, and season with salt and pepper to taste.",
    "这家图书馆周末也开门，所以很多学生喜欢来这里看书和准备考试。",
    "Q: What is the capital of Italy?\nA: Rome.\nQ: What is the capital of Japan?\nA:",
    "وصل القطار إلى المحطة في الصباح، وكان المسافرون ينتظرون منذ ساعة تقريبا.",
    "Dear Sir or Madam,\n\nThank you for your letter. I look forward to hearing from you as",
    "आज मौसम बहुत अच्छा है, इसलिए हम शाम को नदी के किनारे घूमने जाएंगे।",
    "Let n be an even number. Then n = 2k for some integer k, and so the square of n is",
]


class Dump:
    """Writes the header with the first row, which gives its size, and drops rows past the last."""

    def __init__(self, out: BinaryIO, header: dict[str, Any]) -> None:
        self.out, self.header = out, header
        self.rows_left: int = header["rows"]

    def write(self, logits: torch.Tensor, token: torch.Tensor) -> None:
        if self.rows_left == self.header["rows"]:
            line = f"LOGITS/1 {json.dumps({'vocab_size': len(logits)} | self.header)}"
            self.out.write(f"{line}{' ' * (-(len(line) + 1) % 64)}\n".encode())
        if self.rows_left > 0:
            stored = logits.to(DTYPES[self.header["dtype"]])
            self.out.write(stored.view(torch.uint8).numpy().tobytes())
            self.out.write(struct.pack("<i", int(token)))
            self.rows_left -= 1


def draw(logits: torch.Tensor) -> torch.Tensor:
    return torch.multinomial(logits.softmax(-1), 1)


def continue_batch(
    model: Any, generate: model_rows.Generate, batch: Any, steps: int, dump: Dump
) -> None:
    room = model_rows.context_size(model) - batch.input_ids.shape[1] + 1
    if steps > room:
        raise ValueError(f"the model's context has room for {max(room, 0)} rows")
    history = []

    def choose(rows: torch.Tensor) -> torch.Tensor | None:
        nonlocal steps
        tokens = draw(rows)
        if len(rows) == 1:
            dump.write(rows[0], tokens)
        else:
            history.append((rows, tokens))
        steps -= 1
        return tokens if steps else None

    generate(model, batch.input_ids, batch.attention_mask, choose)
    for passage, (rows, tokens) in itertools.product(range(len(batch.input_ids)), history):
        dump.write(rows[passage], tokens[passage])


def write_causal(model: Any, tokenizer: Any, prompts: list[str], dump: Dump) -> None:
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    count = dump.rows_left
    steps = count if len(prompts) == 1 else min(LONGEST_PASSAGE, -(-count // len(prompts)))
    # A batch needs padding, which some models take for text, and shares one LongRoPE scale.
    longest = max(len(ids) for ids in tokenizer(prompts).input_ids) + steps - 1
    batched = (
        len(prompts) > 1
        and longest <= model_rows.cache_limit(model)
        and model_rows.cache_is_right(model, padding=3)
    )
    generate = model_rows.generate_cached if batched else model_rows.pick_generate(model)
    upcoming = itertools.islice(itertools.cycle(prompts), -(-count // steps))
    while texts := list(itertools.islice(upcoming, BATCH if batched else 1)):
        batch = tokenizer(texts, padding=batched, padding_side="left", return_tensors="pt")
        continue_batch(model, generate, batch, steps, dump)


def write_masked(model: Any, tokenizer: Any, prompts: list[str], dump: Dump) -> None:
    batch = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt")
    ordinary = ~torch.isin(batch.input_ids, torch.tensor(tokenizer.all_special_ids))
    if not ordinary.any():
        raise ValueError("the prompt has no token to mask")
    hidden = torch.zeros_like(ordinary)
    # The last projection is most of the work, so it gets only the masked positions.
    model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][hidden])
    while dump.rows_left:
        hidden.copy_(ordinary & (torch.rand(ordinary.shape) < MASKED_SHARE))
        ids = batch.input_ids.masked_fill(hidden, tokenizer.mask_token_id)
        for logits in model(ids, attention_mask=batch.attention_mask).logits:
            dump.write(logits, draw(logits))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--rows", type=int, default=64, help="how many rows (default: 64)")
    parser.add_argument("--dtype", choices=DTYPES, default="f32", help="of the stored logits")
    parser.add_argument("--prompt", action="append", help="replaces the built-in ones; repeatable")
    parser.add_argument("--seed", type=int, default=0, help="for the draws and the masks")
    arguments = parser.parse_args()
    if arguments.rows < 1:
        parser.error("--rows must be at least 1")
    if "" in (arguments.prompt or []):
        parser.error("--prompt is empty")
    if sys.stdout.isatty():
        parser.error("the output is binary: redirect it to a file, or pipe it to sample")
    return arguments


def run(arguments: argparse.Namespace, out: BinaryIO) -> None:
    model = model_rows.load_model(arguments.model, "float32")
    if model.config.is_encoder_decoder:
        raise ValueError(f"{arguments.model} has an encoder: use run_transformers.py for its rows")
    masked = model_rows.is_masked_model(model.config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    prompts = arguments.prompt or PROMPTS
    header = {
        "dtype": arguments.dtype,
        "rows": arguments.rows,
        "tokens": True,
        "meta": {"model": arguments.model, "torch_seed": str(arguments.seed)},
    }
    if len(prompts) == 1 and not masked:
        header["prompt"] = tokenizer(prompts[0]).input_ids
    torch.manual_seed(arguments.seed)
    (write_masked if masked else write_causal)(model, tokenizer, prompts, Dump(out, header))


def main() -> None:
    arguments = parse_arguments()
    with model_rows.take_stdout() as out:
        run(arguments, out)


if __name__ == "__main__":
    model_rows.run_script(main)
