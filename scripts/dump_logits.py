#!/usr/bin/env python3
"""Write real logits from a transformers model to stdout, as a native stream (see logits(5)).

A causal model continues each prompt; a masked model fills in hidden tokens of it. The token
recorded with each row is drawn from that row's plain softmax.
"""

import argparse
import itertools
import json
import signal
import struct
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # by version and kind of model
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

Rows = Iterator[tuple[torch.Tensor, int]]


def draw(logits: torch.Tensor) -> torch.Tensor:
    return torch.multinomial(logits.softmax(-1), 1)


def continue_batch(model: Any, batch: Any, steps: int) -> Rows:
    ids, mask = batch.input_ids, batch.attention_mask
    inputs: dict[str, Any] = {"use_cache": True, "logits_to_keep": 1}
    history = []
    for _ in range(steps):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model(ids, attention_mask=mask, position_ids=positions, **inputs)
        inputs |= {name: output[name] for name in output if name in CACHE_NAMES}
        logits = output.logits[:, -1]
        ids = draw(logits)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        if len(ids) == 1:
            yield logits[0], int(ids)
        else:
            history.append((logits, ids))
    for passage, (logits, ids) in itertools.product(range(len(mask)), history):
        yield logits[passage], int(ids[passage])


def causal_rows(model: Any, tokenizer: Any, prompts: list[str], count: int) -> Rows:
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    steps = count if len(prompts) == 1 else min(LONGEST_PASSAGE, -(-count // len(prompts)))
    upcoming = itertools.cycle(prompts)
    for left in range(-(-count // steps), 0, -BATCH):
        texts = list(itertools.islice(upcoming, min(BATCH, left)))
        batch = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        context = getattr(model.config, "max_position_embeddings", sys.maxsize)
        room = context - batch.input_ids.shape[1] + 1
        if steps > room:
            sys.exit(f"dump_logits.py: the model's context has room for {max(room, 0)} rows")
        yield from continue_batch(model, batch, steps)


def masked_rows(model: Any, tokenizer: Any, prompts: list[str]) -> Rows:
    batch = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt")
    ordinary = ~torch.isin(batch.input_ids, torch.tensor(tokenizer.all_special_ids))
    if not ordinary.any():
        sys.exit("dump_logits.py: the prompt has no token to mask")
    hidden = torch.zeros_like(ordinary)
    # The last projection is most of the work, so it gets only the masked positions.
    model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][hidden])
    while True:
        hidden.copy_(ordinary & (torch.rand(ordinary.shape) < MASKED_SHARE))
        ids = batch.input_ids.masked_fill(hidden, tokenizer.mask_token_id)
        for logits in model(ids, attention_mask=batch.attention_mask).logits:
            yield logits, int(draw(logits))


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


@torch.inference_mode()
def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    config = transformers.AutoConfig.from_pretrained(arguments.model)
    masked = any(name.endswith("ForMaskedLM") for name in config.architectures or [])
    loader = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    prompts = arguments.prompt or PROMPTS

    torch.manual_seed(arguments.seed)
    if masked:
        rows = masked_rows(model, tokenizer, prompts)
    else:
        rows = causal_rows(model, tokenizer, prompts, arguments.rows)
    first = next(rows)
    header = {
        "vocab_size": len(first[0]),
        "dtype": arguments.dtype,
        "rows": arguments.rows,
        "tokens": True,
        "meta": {"model": arguments.model, "torch_seed": str(arguments.seed)},
    }
    if len(prompts) == 1 and not masked:
        header["prompt"] = tokenizer(prompts[0]).input_ids

    out = sys.stdout.buffer
    line = f"LOGITS/1 {json.dumps(header)}"
    out.write(f"{line}{' ' * (-(len(line) + 1) % 64)}\n".encode())
    for logits, token in itertools.islice(itertools.chain([first], rows), arguments.rows):
        out.write(logits.to(DTYPES[arguments.dtype]).view(torch.uint8).numpy().tobytes())
        out.write(struct.pack("<i", token))


if __name__ == "__main__":
    main()
