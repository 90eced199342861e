"""vocab_check.py DECODE CASE: our text against the tokenizers library's own.

CASE is a hub model, with `:vocab.json` to read that file instead of its tokenizer.json, or the
name of a decoder that none of those models has.
"""

import random
import subprocess
import sys

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, decoders, models

SENTENCES = [
    "naïve café, 日本語のテキスト 🦙🙂",
    "  two spaces\tand\r\nlines ",
    "Привет, мир! \0\x1b",
]
SPACES_AND_BYTES = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
DECODERS = {
    "llama": decoders.Sequence([*SPACES_AND_BYTES, decoders.Strip(" ", 1, 0)]),
    "gemma": decoders.Sequence(SPACES_AND_BYTES),
    "metaspace": decoders.Metaspace(),
    "metaspace-never": decoders.Metaspace(prepend_scheme="never"),
    "byte-level": decoders.ByteLevel(),
    "none": None,
}


def made_up(decoder):
    words = ["▁", "▁▁", "a", "▁b", "c▁d", "▁e▁f", "é", "Ġg", "ÃĠ", "\0", "\\u0000", "<0x4G>", '"']
    tokens = words + [f"<0x{byte:02X}>" for byte in range(256)]
    ids = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, [], byte_fallback=True))
    tokenizer.add_special_tokens(["<|end▁of text|>"])
    tokenizer.add_tokens(["  ", "▁added", "Ġü"])
    tokenizer.decoder = decoder
    tokenizer.save("tokenizer.json")
    # The library spoils a whole run of byte tokens for one bad byte, so these stay valid.
    whole = [i for i in range(tokenizer.get_vocab_size()) if not 128 <= i - len(words) < 256]
    return "tokenizer.json", tokenizer, whole + list(range(len(words))) * 20


def from_hub(case):
    model, _, name = case.partition(":")
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    # In byte-level BPE the first ids are single bytes, which split and spoil characters.
    pool = list(range(size)) + list(range(300)) * (size // 300)
    return hf_hub_download(model, name or "tokenizer.json"), tokenizer, pool


decode, case = sys.argv[1:]
path, tokenizer, pool = made_up(DECODERS[case]) if case in DECODERS else from_hub(case)
random.seed(1)
every = range(tokenizer.get_vocab_size())
texts = [[token] for token in every] + [[5, token] for token in every]
texts += [random.choices(pool, k=random.randint(2, 24)) for _ in range(20_000)]
texts += [tokenizer.encode(sentence).ids for sentence in SENTENCES]

lines = "".join(" ".join(map(str, ids)) + "\n" for ids in texts)
ours = subprocess.check_output([decode, path], input=lines, text=True).splitlines()
theirs = tokenizer.decode_batch(texts, skip_special_tokens=False)
for ids, our_hex, their_text in zip(texts, ours, theirs, strict=True):
    if bytes.fromhex(our_hex) != their_text.encode():
        sys.exit(f"{ids}: we say {bytes.fromhex(our_hex)!r}, the tokenizer {their_text.encode()!r}")
print(f"{len(every)} tokens agree")
