#!/usr/bin/env python3
"""Write a tiny llama-architecture GGUF with seeded random weights, for trying llama.cpp's tools.

It says nothing sensible, but it loads at once and its logits are those of a real forward pass.
Needs the gguf and numpy packages.
"""

import argparse
import string

import gguf
import numpy as np

WIDTH, HIDDEN, HEADS, LAYERS, CONTEXT = 64, 128, 2, 2, 512
SPACE = "\u2581"
WORDS = "the a and of to in it is was on he she cat dog sun sea ran saw red old"


def vocabulary(tokenizer: str) -> list[tuple[str, int]]:
    kind = gguf.TokenType
    byte_kind = kind.NORMAL if tokenizer == "bert" else kind.BYTE  # WordPiece has no bytes
    # SentencePiece reaches a word by joining neighbours, so each of its prefixes is a token too.
    prefixes = [SPACE + word[:end] for word in WORDS.split() for end in range(1, len(word) + 1)]
    plain = dict.fromkeys([SPACE, *string.ascii_lowercase, *'.,!?:"*é日', *prefixes])
    return [
        ("<unk>", kind.UNKNOWN),
        ("<s>", kind.CONTROL),
        ("</s>", kind.CONTROL),
        *((f"<0x{byte:02X}>", byte_kind) for byte in range(256)),
        *((text, kind.NORMAL) for text in plain),
        (f"<my{SPACE}tag>", kind.USER_DEFINED),
        ("<spare>", kind.UNUSED),
    ]


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: str, size: int = 0) -> int:
    tokens = vocabulary(tokenizer)
    tokens += [(f"<{token}>", gguf.TokenType.NORMAL) for token in range(len(tokens), size)]
    texts, kinds = zip(*tokens, strict=True)
    writer.add_tokenizer_model(tokenizer)
    if tokenizer == "gemma4":
        writer.add_token_merges([f"{SPACE} a"])
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_scores([-float(rank) for rank in range(len(texts))])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    return len(texts)


def add_shape(writer: gguf.GGUFWriter) -> None:
    writer.add_name("tiny")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)


def add_weights(writer: gguf.GGUFWriter, vocab_size: int, seed: int) -> None:
    random = np.random.default_rng(seed)

    def matrix(name: str, outputs: int, inputs: int, gain: float = 1) -> None:
        values = random.normal(0, gain / inputs**0.5, (outputs, inputs))
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))

    matrix("token_embd", vocab_size, WIDTH, gain=WIDTH**0.5)
    for layer in range(LAYERS):
        norm(f"blk.{layer}.attn_norm")
        for part in ("q", "k", "v", "output"):
            matrix(f"blk.{layer}.attn_{part}", WIDTH, WIDTH)
        norm(f"blk.{layer}.ffn_norm")
        matrix(f"blk.{layer}.ffn_gate", HIDDEN, WIDTH)
        matrix(f"blk.{layer}.ffn_up", HIDDEN, WIDTH)
        matrix(f"blk.{layer}.ffn_down", WIDTH, HIDDEN)
    norm("output_norm")
    matrix("output", vocab_size, WIDTH, gain=3)  # logits spread about as a trained model's do


def add_sampling(writer: gguf.GGUFWriter, setting: str) -> None:
    name, _, value = setting.partition("=")
    key = f"general.sampling.{name}"
    if name == "sequence":
        writer.add_string(key, value)
    elif name in ("top_k", "penalty_last_n", "mirostat"):
        writer.add_int32(key, int(value))
    else:
        writer.add_float32(key, float(value))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the file to write")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tokenizer", choices=["llama", "t5", "bert", "gemma4"], default="llama")
    parser.add_argument("--vocab-size", type=int, default=0, help="add tokens up to this many")
    parser.add_argument("--vocab-only", action="store_true", help="leave the weights out")
    parser.add_argument(
        "--sampling",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="store general.sampling.NAME, such as temp=0.5; repeatable",
    )
    arguments = parser.parse_args()

    writer = gguf.GGUFWriter(arguments.output, "llama")
    add_shape(writer)
    vocab_size = add_vocabulary(writer, arguments.tokenizer, arguments.vocab_size)
    for setting in arguments.sampling:
        add_sampling(writer, setting)
    if not arguments.vocab_only:
        add_weights(writer, vocab_size, arguments.seed)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
