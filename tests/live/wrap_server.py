"""Sends 32 requests, four at a time, to the llama-server that the arguments start.

Prints a JSON line for each answer. Every second request has a fixed seed, and the others get a
random one from the server. EXTRA in the environment is a JSON object to add to every request.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

SETTINGS: list[dict[str, object]] = [
    {},
    {"top_k": 0},
    {"top_k": 0, "min_p": 0, "top_p": 0.99, "temperature": 1.5},
    {"top_k": 200, "typical_p": 0.9, "min_keep": 5},
    {"top_k": 0, "repeat_penalty": 1.3, "frequency_penalty": 0.2, "repeat_last_n": -1},
    {"top_k": 0, "dry_multiplier": 2, "dry_allowed_length": 1, "temperature": 0.3},
    {"dry_multiplier": 1, "dry_allowed_length": 0, "dry_sequence_breakers": ["a", "\\", "日"]},
    {"top_k": 0, "xtc_probability": 0.5, "xtc_threshold": 0.05},
    {"mirostat": 1, "mirostat_tau": 3},
    {"mirostat": 2, "temperature": 1},
    {"samplers": ["min_p", "adaptive_p"], "adaptive_target": 0.3},
    {"top_k": 0, "top_n_sigma": 1.5, "dynatemp_range": 0.5},
    {"top_k": 0, "temperature": 0},
    {"top_k": 0, "logit_bias": [[300, 2.5], [301, False], [300, 0.1]]},
    {"samplers": ["temperature", "top_p", "top_k"], "temperature": 2.1},
    {"top_k": 0, "n_probs": 3, "post_sampling_probs": True},
]


def ask(url: str, number: int) -> dict[str, object]:
    request = {
        "prompt": [1, 260 + number, 297],
        "n_predict": 24,
        "ignore_eos": "EXTRA" not in os.environ,
        "cache_prompt": False,
        "return_tokens": True,
        "seed": number if number % 2 else -1,
        **SETTINGS[number // 2],
        **json.loads(os.environ.get("EXTRA", "{}")),
    }
    with urllib.request.urlopen(f"{url}/completion", json.dumps(request).encode()) as reply:
        answer = json.loads(reply.read().decode(errors="replace"))
    kept = [
        [each["id"] for each in row["top_probs"]]
        for row in answer.get("completion_probabilities", [])
    ]
    return {"fixed": number % 2 == 1, "tokens": answer["tokens"], "kept": kept}


def wait_for(url: str, server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        try:
            urllib.request.urlopen(f"{url}/health").close()
        except OSError:
            time.sleep(0.05)
        else:
            return
    sys.exit("the server ended before it answered")


@contextlib.contextmanager
def serving(program: list[str], slots: int = 4) -> Iterator[str]:
    """Runs a server, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    # With a cache in f16, logits would depend on which requests share a batch.
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    command = [*program, *exact, "-t", "1", "-np", str(slots), "--port", str(port), "--no-webui"]
    with subprocess.Popen(command, stdout=sys.stderr) as server:
        try:
            wait_for(url, server)
            yield url
        finally:
            server.terminate()
    if server.returncode:
        sys.exit(server.returncode)


def main() -> None:
    with serving(sys.argv[1:]) as url, ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda number: ask(url, number), range(32)):
            print(json.dumps(answer))


if __name__ == "__main__":
    main()
