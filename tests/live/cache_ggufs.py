"""Writes two tiny GGUFs whose caches cannot always be cut: window.gguf and recurrent.gguf."""

import sys
from pathlib import Path

import gguf
import numpy as np

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
import tiny_gguf  # noqa: E402
from tiny_gguf import HEADS, HIDDEN, WIDTH  # noqa: E402

STATE, RANK, KERNEL, INNER = 16, 4, 4, 2 * WIDTH
LAYERS = tiny_gguf.LAYERS = 6  # Gemma 3 has five layers with a window, and then one without
RANDOM = np.random.default_rng(0)


def add(writer, name, *shape):
    writer.add_tensor(name, RANDOM.normal(0, shape[-1] ** -0.5, shape).astype(np.float32))


def add_window(writer, layer):
    for part in ("attn_q", "attn_k", "attn_v", "attn_output"):
        add(writer, f"{layer}.{part}.weight", WIDTH, WIDTH)
    for part in ("attn_q_norm", "attn_k_norm"):
        writer.add_tensor(f"{layer}.{part}.weight", np.ones(WIDTH // HEADS, np.float32))
    for part in ("post_attention_norm", "ffn_norm", "post_ffw_norm"):
        writer.add_tensor(f"{layer}.{part}.weight", np.ones(WIDTH, np.float32))
    add(writer, f"{layer}.ffn_gate.weight", HIDDEN, WIDTH)
    add(writer, f"{layer}.ffn_up.weight", HIDDEN, WIDTH)
    add(writer, f"{layer}.ffn_down.weight", WIDTH, HIDDEN)


def add_recurrent(writer, layer):
    add(writer, f"{layer}.ssm_in.weight", 2 * INNER, WIDTH)
    add(writer, f"{layer}.ssm_conv1d.weight", INNER, KERNEL)
    add(writer, f"{layer}.ssm_x.weight", RANK + 2 * STATE, INNER)
    add(writer, f"{layer}.ssm_dt.weight", INNER, RANK)
    add(writer, f"{layer}.ssm_out.weight", WIDTH, INNER)
    for part in ("ssm_conv1d.bias", "ssm_dt.bias", "ssm_d"):
        add(writer, f"{layer}.{part}", INNER)
    writer.add_tensor(f"{layer}.ssm_a", np.full((INNER, STATE), -0.1, np.float32))


def write(path, architecture, add_layer):
    writer = gguf.GGUFWriter(path, architecture)
    tiny_gguf.add_shape(writer)
    writer.add_sliding_window(16 if architecture == "gemma3" else 0)
    writer.add_ssm_conv_kernel(KERNEL)
    writer.add_ssm_inner_size(INNER)
    writer.add_ssm_state_size(STATE)
    writer.add_ssm_time_step_rank(RANK)
    add(writer, "token_embd.weight", tiny_gguf.add_vocabulary(writer, "llama"), WIDTH)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        writer.add_tensor(f"blk.{layer}.attn_norm.weight", np.ones(WIDTH, np.float32))
        add_layer(writer, f"blk.{layer}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


write("window.gguf", "gemma3", add_window)
write("recurrent.gguf", "mamba", add_recurrent)
