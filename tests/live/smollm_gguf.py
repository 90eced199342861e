"""Convert SmolLM2-135M-Instruct to an f16 GGUF, on stdout.

An argument pads the vocabulary to that size, and gives Q8_0. Each new token mixes two from the
rarer half: it has their texts in a row, and its logit has the mean and the variance of that half's.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import gguf
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def padded(texts, size):
    """The texts of all tokens, and the two parents of each new one."""
    rare, choose = range(len(texts) // 2, len(texts)), random.Random(0).choice
    parents = dict.fromkeys(texts)
    while len(parents) < size:
        first, second = choose(rare), choose(rare)
        parents.setdefault(texts[first] + texts[second].lstrip("\u0120"), (first, second))
    return list(parents), list(parents.values())[len(texts) :]


def add_shape(writer, config):
    writer.add_name(MODEL)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, config):
    tokenizer = read_json("tokenizer.json")
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kind = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    texts, config["parents"] = padded(sorted(ids, key=ids.get), int(*sys.argv[1:]))
    writer.add_token_list(texts)
    writer.add_token_types(
        [kind.CONTROL if i in special else kind.NORMAL for i in range(len(texts))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json("tokenizer_config.json")["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    width = config["hidden_size"]
    half_head = width // config["num_attention_heads"] // 2
    for name, weights in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates a head's two halves together; llama.cpp rotates neighbours.
            weights = weights.reshape(-1, 2, half_head, width).transpose(1, 2).reshape(-1, width)
        if name.endswith("embed_tokens.weight") and config["parents"]:
            weights = weights.float()
            mean = weights[len(weights) // 2 :].mean(0)
            first, second = torch.tensor(config["parents"]).T
            mixed = (weights[first] + weights[second] - 2 * mean) / 2**0.5 + mean
            weights = torch.cat([weights, mixed])
        kind = gguf.GGMLQuantizationType[
            "F32" if weights.dim() == 1 else "Q8_0" if config["parents"] else "F16"
        ]
        data = gguf.quantize(weights.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=kind)


with tempfile.NamedTemporaryFile() as file:
    writer = gguf.GGUFWriter(file.name, "llama")
    model_config = read_json("config.json")
    for add in (add_shape, add_vocabulary, add_weights):
        add(writer, model_config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    shutil.copyfileobj(file, sys.stdout.buffer)
