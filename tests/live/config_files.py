"""Has transformers or llama-server write files for --config, each with the tokens that it drew.

config_files.py transformers | config_files.py server PROGRAM MODEL
"""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PROMPT = [1, 5, 9, 5]

GENERATION_CONFIGS = [
    {},
    {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
    {"do_sample": True, "top_k": None},
    {"do_sample": True, "temperature": 0.3, "top_k": 0, "top_p": 0.8, "min_p": 0.1},
    {"do_sample": True, "top_h": 0.7, "typical_p": 0.9, "eta_cutoff": 0.02, "epsilon_cutoff": 0.01},
    {"do_sample": True, "min_new_tokens": 20, "sequence_bias": [[[2], 3.0], [[7], float("-inf")]]},
    {"do_sample": True, "top_k": 9, "suppress_tokens": [3, 4], "bad_words_ids": [[5], [8, 8]]},
]

REQUESTS = [
    {"temperature": -1, "repeat_penalty": 1.5, "repeat_last_n": -1},
    {"temperature": 7.7, "top_p": 2, "top_k": -1, "seed": 2**32 + 5, "repetition_penalty": 9},
    {"temperature": 5, "samplers": ["temperature", "min_p"], "top_k": 1, "adaptive_target": 0.1},
    {"temperature": 6, "samplers": "dtk", "dry_multiplier": 2, "dry_base": 0.5, "ignore_eos": True},
    {"temperature": 4, "samplers": ["top_k"], "mirostat": 2, "mirostat_tau": 4.5},
]


def write_transformers():
    import torch
    import transformers

    torch.manual_seed(0)
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
    ids = {"bos_token_id": 1, "eos_token_id": 2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=99, **shape, **ids))
    sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
    import run_transformers

    for number, settings in enumerate(GENERATION_CONFIGS):
        transformers.GenerationConfig(**settings, **ids).save_pretrained(f"case{number}")
        model.generation_config = transformers.GenerationConfig.from_pretrained(f"case{number}")
        torch.manual_seed(5)
        result = model.eval().generate(
            torch.tensor([PROMPT]),
            max_new_tokens=40,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = result.sequences[0, len(PROMPT) :].tolist()
        Path(f"case{number}/tokens").write_text(" ".join(map(str, tokens)))
        with open(f"case{number}/rows.logits", "wb") as out:
            args = run_transformers.model_flags(vars(model.generation_config))
            header = {"vocab_size": 99, "prompt": PROMPT, "stop": [2], "args": args}
            out.write(f"LOGITS/1 {json.dumps(header)}\n".encode())
            out.write(torch.cat(result.logits).numpy().tobytes())
    model.generation_config = transformers.GenerationConfig(num_beams=2, **ids)
    model.save_pretrained("beams")


def write_server(program, model):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        data = body and json.dumps(body).encode()
        with opener.open(f"http://127.0.0.1:{port}/{path}", data, timeout=60) as answer:
            return answer.read()

    command = [program, "-m", model, "-t", "1", "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                try:
                    Path("props.json").write_bytes(ask("props"))
                    break
                except OSError:
                    time.sleep(0.1)
            for number, settings in enumerate(REQUESTS):
                body = {"prompt": PROMPT, "n_predict": 30, "seed": 11, "cache_prompt": False}
                # The bias keeps out single bytes, which may not make valid UTF-8.
                body |= {"return_tokens": True, "logit_bias": [[id, False] for id in range(259)]}
                body |= settings
                case = Path(f"case{number}")
                case.mkdir()
                (case / "request.json").write_text(json.dumps(body))
                (case / "answer.json").write_bytes(ask("completion", body))
                (case / "probs.json").write_bytes(ask("completion", body | {"n_probs": 5}))
                (case / "stream.txt").write_bytes(ask("completion", body | {"stream": True}))
        finally:
            server.terminate()


{"transformers": write_transformers, "server": write_server}[sys.argv[1]](*sys.argv[2:])
