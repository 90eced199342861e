#!/usr/bin/env python3
"""Write the files of tests/dumps into a folder, each with the library or tool that owns its format.

Usage: write_dumps.py FOLDER LLAMA_BIN, where LLAMA_BIN holds llama.cpp's programs.
Every file named rows* holds the same twelve rows, whose values are exact in f16 and bf16.
"""

import gzip
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch

ROOT = Path(__file__).resolve().parents[2]
ROWS = (np.random.default_rng(1).integers(-32, 33, (12, 19)) / 8).astype(np.float32)
ROWS[3, 2:9] = -np.inf
OTHER = ROWS[::-1, ::-1].copy()
PROMPT = "the cat saw a dog"


def write_npy():
    for name, array in {
        "f32": ROWS,
        "f16": ROWS.astype("<f2"),
        "f64": ROWS.astype("<f8"),
        "big-f16": ROWS.astype(">f2"),
        "big-f32": ROWS.astype(">f4"),
        "big-f64": ROWS.astype(">f8"),
        "fortran": np.asfortranarray(ROWS),
        "steps-1": ROWS[:, None],
        "1-steps": ROWS[None],
    }.items():
        np.save(f"rows-{name}.npy", array)
    for version in (2, 3):
        with open(f"rows-v{version}.npy", "wb") as out:
            np.lib.format.write_array(out, ROWS, (version, 0))
    with open("rows-appended.npy", "wb") as out:
        for row in ROWS:
            np.save(out, row)
    bits = torch.from_numpy(ROWS).bfloat16().view(torch.int16).numpy()
    np.save("bf16-int16.npy", bits)
    np.save("bf16-void.npy", bits.view("V2"))
    np.save("batch-first.npy", np.stack([OTHER, ROWS]))
    np.save("batch-second.npy", np.stack([OTHER, ROWS], axis=1))
    np.save("batch-fortran.npy", np.asfortranarray(np.stack([OTHER, ROWS])))
    np.save("ids.npy", np.arange(12)[None])


def write_safetensors():
    rows, other = torch.from_numpy(ROWS), torch.from_numpy(OTHER)
    steps = {f"step_{i}": row[None].clone() for i, row in enumerate(rows)}
    pairs = {f"step_{i}": torch.stack([other[i], rows[i]]) for i in range(len(rows))}
    for name, tensors in {
        "rows-f32": {"logits": rows, "input_ids": torch.arange(12)},
        "rows-f16": {"logits": rows.half()},
        "rows-bf16": {"logits": rows.bfloat16()[None]},
        "rows-f64": {"logits": rows.double()},
        "rows-steps": steps,
        "batch-steps": pairs,
        "several": {"logits": rows, "hidden": other[:, :4].clone(), **steps},
        "weights": {"model.embed_tokens.weight": rows, "lm_head.weight": other},
    }.items():
        safetensors.torch.save_file(tensors, f"{name}.safetensors", {"format": "pt"})


def write_text():
    np.savetxt("rows.txt", ROWS)
    np.savetxt("rows.csv", ROWS, "%g", ",", header="logits")
    Path("rows-print.txt").write_text(f"{ROWS}\n")
    Path("rows-repr.txt").write_text(f"{ROWS!r}\n")
    Path("rows-torch.txt").write_text(f"{torch.tensor(ROWS, requires_grad=True) * 1}\n")
    Path("rows-lists.json").write_text(json.dumps(ROWS.tolist()))
    Path("elided.txt").write_text(f"{np.zeros((2, 2000))}\n")


def write_native():
    Path("rows.logits").write_bytes(b'LOGITS/1 {"vocab_size":19}\n' + ROWS.tobytes())
    planes = ROWS.view(np.uint8).reshape(12, 19, 4).transpose(0, 2, 1)
    Path("rows-planes.logits").write_bytes(
        b'LOGITS/1 {"vocab_size":19,"layout":"planes","tokens":true,"rows":12,"prompt":[1,2]}\n'
        + b"".join(row.tobytes() + np.int32(i).tobytes() for i, row in enumerate(planes))
    )
    ROWS.tofile("bare.f32")
    for name in ("rows.logits", "rows-steps.safetensors", "rows-fortran.npy", "rows.csv"):
        subprocess.run(["zstd", "-qf", name], check=True)


def write_foreign():
    torch.save(torch.zeros(2), "foreign.pt")
    np.savez("foreign.npz", logits=ROWS[0])
    np.save("objects.npy", np.array([[1.0], [1.0, 2.0]], dtype=object))
    Path("foreign.pkl").write_bytes(pickle.dumps(ROWS[0]))
    Path("foreign.gz").write_bytes(gzip.compress(b"1 2 3\n", mtime=0))


def write_answers(command):
    """Asks a llama-server of our own, on a free port of the loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(name, path, **more):
        # The bias keeps out single bytes, for which the server may list nothing.
        body = {"prompt": PROMPT, "n_predict": 4, "temperature": 0, "cache_prompt": False}
        body["logit_bias"] = [[token, False] for token in range(259)]
        data = json.dumps(body | more).encode()
        with opener.open(f"http://127.0.0.1:{port}/{path}", data, timeout=60) as answer:
            Path(name).write_bytes(answer.read())

    address = ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command + address, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                try:
                    opener.open(f"http://127.0.0.1:{port}/health", timeout=60).close()
                    break
                except OSError:
                    time.sleep(0.1)
            ask("server.json", "completion", n_probs=3, return_tokens=True)
            ask("server-stream.txt", "completion", n_probs=3, stream=True)
            ask("server-v1.json", "v1/completions", logprobs=3)
            ask("server-post.json", "completion", n_probs=3, post_sampling_probs=True)
            chain = {"temperature": 9, "top_k": 70, "xtc_probability": 0.5, "seed": 123456789}
            ask("server-whole.json", "completion", n_probs=338, **chain)
        finally:
            server.terminate()
    subprocess.run(["zstd", "-qf19", "--rm", "server-whole.json"], check=True)


def write_llama(programs):
    out = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        subprocess.run([sys.executable, ROOT / "scripts/tiny_gguf.py", "tiny.gguf"], check=True)
        Path("text").write_text(f"{PROMPT} and the old red sun was on the sea and he ran to it")

        def command(tool, *flags):
            return [programs / f"llama-{tool}", "-m", "tiny.gguf", "-t", "1", *flags]

        for line in (
            command("debug", "-p", PROMPT, "--save-logits", "--logits-output-dir", "."),
            command("results", "-p", PROMPT, "-o", "llama-results.gguf"),
            command("perplexity", "-f", "text", "-c", "8", "--kl-divergence-base", "llama.kld"),
        ):
            subprocess.run(line, check=True, capture_output=True)
        write_answers(command("server"))
        Path("llamacpp-tiny-prompt.txt").unlink()
        header_size = gguf.GGUFReader("tiny.gguf").data_offset
        (out / "vocab-only.gguf").write_bytes(Path("tiny.gguf").read_bytes()[:header_size])
        for file in [*Path().glob("llama*"), *Path().glob("server*")]:
            (out / file.name).write_bytes(file.read_bytes())
        os.chdir(out)


if __name__ == "__main__":
    llama_programs = Path(sys.argv[2]).resolve()
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    for write in (write_npy, write_safetensors, write_text, write_native, write_foreign):
        write()
    write_llama(llama_programs)
