"""Sends requests to a real server, and holds --config to what the server did with them.

servers.py llama-server | ollama-llama | ollama-go | mlx-lm

The model gives the same known row at every step, so under a seed the text depends only on the
settings that the server applied. For each request, `sample --config` must give the same tokens.
Each request is also sent without the key under test. If the text stays the same, the key had no
effect, and a warning must name it; otherwise none may. Nothing here says which server reads a key.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
import tiny_gguf  # noqa: E402

DEPS = Path(os.environ["DEPS"])
VOCAB, FIRST = 512, 400  # tokens from FIRST on are likely, and their text is their id: <400>
# Longer than the penalties' default window. mlx-lm has a short window, and is slow.
LENGTH = 30 if "mlx-lm" in sys.argv else 80
WIDTH = 32

# The logits fall slowly enough that each default truncation drops tokens that would be drawn.
ROW = np.full(VOCAB, -60, np.float32)
ROW[FIRST:] = np.random.default_rng(0).permutation(4 - 0.55 * np.arange(VOCAB - FIRST) ** 0.5)

# The last key of each is under test, and the others let its effect show.
SETTINGS = [
    {"temperature": 1.7},
    {"temperature": 0},
    {"top_k": 3},
    {"min_p": 0, "top_k": 0},
    {"top_p": 0.4},
    {"min_p": 0.4},
    {"top_k": 0, "top_p": 1, "min_p": 0.02},
    {"seed": 12},
    {"typical_p": 0.3},
    {"tfs_z": 0.3},
    {"top_a": 0.9},
    {"top_n_sigma": 0.05},
    {"min_p": 0.9, "min_keep": 9},
    {"repeat_penalty": 1.6},
    {"repetition_penalty": 1.6},
    {"presence_penalty": 1.5},
    {"frequency_penalty": 0.7},
    {"repeat_penalty": 1.6, "repeat_last_n": 4},
    {"repeat_penalty": 1.6, "repeat_last_n": 0},
    {"repeat_penalty": 1.6, "repeat_last_n": -1},
    {"repetition_penalty": 1.6, "repetition_context_size": 4},
    {"repetition_penalty": 1.6, "repetition_context_size": 0},
    {"presence_penalty": 1.5, "presence_context_size": 4},
    {"frequency_penalty": 0.7, "frequency_context_size": 3},
    {"repetition_penalty": 1.6, "presence_penalty": 1.5, "repetition_context_size": 2},
    {"top_k": 3, "dry_multiplier": 3},
    {"xtc_threshold": 0.03, "xtc_probability": 0.6},
    {"dynatemp_range": 0.7},
    {"mirostat": 2},
    {"mirostat": 2, "mirostat_tau": 2},
    {"samplers": ["top_k", "temperature"]},
    {"logit_bias": {"444": 4}},
    # Names from command lines and from client libraries, and slips.
    {"temp": 1.7},
    {"typical": 0.3},
    {"mirostat": 2, "mirostat_ent": 2},
    {"topP": 0.4},
    {"top-k": 3},
    {"Temperature": 1.7},
    {"temprature": 1.7},
    {"frequence_penalty": 0.7},
]
MISPLACED = [{"temperature": 1.7}, {"top_k": 3}, {"presence_penalty": 1.5}]
PLACES = {"", "options", "extra_body", "sampling_params", "parameters"}

SEEDED = {"seed": 5}
PROMPT = {"prompt": "the sea"}
CHAT = {"messages": [{"role": "user", "content": "the sea"}]}
BODIES = {
    "/completion": PROMPT | {"n_predict": LENGTH},
    "/api/generate": PROMPT | {"stream": False, "options": {"num_predict": LENGTH}},
    "/api/chat": CHAT | {"stream": False, "options": {"num_predict": LENGTH}},
    "/v1/completions": PROMPT | {"max_tokens": LENGTH},
    "/v1/chat/completions": CHAT | {"max_tokens": LENGTH},
    "/v1/responses": {"input": "the sea", "max_output_tokens": LENGTH},
    "/v1/messages": CHAT | {"max_tokens": LENGTH},
}
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def weights():
    """By name in a GGUF and in MLX. The layer adds nothing, and the last norm gives only ones."""
    output = np.zeros((VOCAB, WIDTH))
    output[:, 0] = ROW
    yield "token_embd", "model.embed_tokens", np.full((VOCAB, WIDTH), 1024)  # hides the epsilon
    yield "output_norm", "model.norm", np.ones(WIDTH)
    yield "output", "lm_head", output
    square = WIDTH, WIDTH
    for in_gguf, in_mlx, shape in (
        ("attn_norm", "input_layernorm", WIDTH),
        *((f"attn_{part}", f"self_attn.{part}_proj", square) for part in "qkv"),
        ("attn_output", "self_attn.o_proj", square),
        ("ffn_norm", "post_attention_layernorm", WIDTH),
        *((f"ffn_{part}", f"mlp.{part}_proj", square) for part in ("gate", "up", "down")),
    ):
        yield f"blk.0.{in_gguf}", f"model.layers.0.{in_mlx}", np.zeros(shape)


def write_gguf():
    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    tiny_gguf.add_vocabulary(writer, "llama", VOCAB)
    for name, _, values in weights():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_mlx_model():
    import safetensors.numpy
    import tokenizers

    Path("model").mkdir()
    tensors = {f"{name}.weight": values.astype(np.float32) for _, name, values in weights()}
    safetensors.numpy.save_file(tensors, "model/model.safetensors")
    words = tokenizers.models.WordLevel({f"<{token}>": token for token in range(VOCAB)}, "<0>")
    tokenizers.Tokenizer(words).save("model/tokenizer.json")
    config = {
        "model_type": "llama",
        "vocab_size": VOCAB,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
    }
    Path("model/config.json").write_text(json.dumps(config))
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<2>"}
    Path("model/tokenizer_config.json").write_text(json.dumps(tokenizer))


@contextlib.contextmanager
def serving(command, environment):
    """Gives the server's URL. It sees none of the caller's variables, and its home is here."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    environment = environment | {"HOME": os.getcwd(), "TMPDIR": os.getcwd()}
    if command == "ollama serve":
        health, environment["OLLAMA_HOST"] = url, url
    else:
        health, command = f"{url}/health", f"{command} --host 127.0.0.1 --port {port}"
    with open("server.log", "w") as log:
        server = subprocess.Popen(
            command.split(), env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 300
        while True:
            with contextlib.suppress(OSError), LOOPBACK.open(health, timeout=60):
                break
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the server did not start:\n{Path('server.log').read_text()}")
            time.sleep(0.1)
        yield url
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # ollama has a child for each model
        server.wait()


def ask(url, body):
    """The tokens of each choice."""
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
    try:
        with LOOPBACK.open(request, timeout=300) as reply:
            answer = json.load(reply)
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} refused {body}: {error.read().decode()}")
    choices = answer if isinstance(answer, list) else answer.get("choices", [answer])
    return [re.findall(r"<(\d+)>", json.dumps(choice)) for choice in choices]


def placed(body, place, settings):
    return body | ({place: body.get(place, {}) | settings} if place and settings else settings)


@dataclass
class Endpoint:
    url: str
    path: str
    flags: list[str]  # for sample, before the --config of the request
    settings: dict = field(default_factory=dict)  # in every request
    command: str = ""  # the server's, to paste before each curl command
    model: str = "default_model"
    tried: list[dict] = field(default_factory=SETTINGS.copy)
    results: dict = field(default_factory=dict)  # by request
    faults: int = 0

    def run(self, body):
        """The tokens of each of the server's choices, and the warnings of sample."""
        text, url = json.dumps(body), self.url + self.path
        if text in self.results:
            return self.results[text]
        choices = ask(url, text)
        Path("pasted").write_text(f"{self.command}\ncurl {url} \\\n  -d {shlex.quote(text)}\n")
        for index, tokens in enumerate(choices):
            # ollama ends a text when one token has come 31 times in a row.
            assert len(tokens) == LENGTH or tokens[:31] == tokens[:1] * 31, (url, text, tokens)
            command = ["sample", *self.flags, "--config", "pasted", "--vocab", "model.gguf"]
            command += ["--format", "ids", "-n", str(len(tokens)), "rows.npy"]
            command += ["--batch-axis", "0", "--batch", str(index)]
            if (
                "ollama@2026-06" in self.flags
                and body.get("options", {}).get("repeat_last_n") == -1
            ):
                command += ["--repeat-last-n", "0"]  # what --config's refusal says of 0.24
            ours = subprocess.run(command, capture_output=True, text=True)
            messages = "".join(re.findall(r"^sample.*\n", ours.stderr, re.MULTILINE))
            if ours.returncode or ours.stdout.split() != tokens:
                self.disagree(f"choice {index} has other tokens", body, messages)
        self.results[text] = choices, messages
        return choices, messages

    def disagree(self, how, body, messages):
        self.faults += 1
        print(f"{how}: {self.path} {json.dumps(body)}\n{messages}")

    def try_key(self, plain, place, settings):
        *others, key = settings
        body = placed(plain, place, settings)
        choices, messages = self.run(body)
        without, _ = self.run(placed(plain, place, {name: settings[name] for name in others}))
        named = re.search(rf"warning: .*(ignores|:) (\w+\.)?{key}\b", messages)
        if choices == without and not named:
            self.disagree(f"{key} had no effect, but is not named", body, messages)
        if choices != without and named:
            self.disagree(f"{key} is named, but had an effect", body, messages)

    def try_all(self):
        home = "options" if self.path.startswith("/api/") else ""
        plain = placed(BODIES[self.path] | {"model": self.model}, home, self.settings)
        for settings in self.tried:
            self.try_key(plain, home, settings)
        for place in sorted(PLACES - {home}):
            for settings in MISPLACED:
                self.try_key(plain, place, settings)
        self.try_key(plain, "", {"n": 3})


def llama_server():
    environment, flags = {"PATH": f"{DEPS}/conda/bin"}, ["--as", "llama.cpp@b9222"]
    program = "llama-server -m model.gguf -t 1 -np 3"
    with serving(program, environment) as url:
        for path in "/completion", "/v1/chat/completions":
            yield Endpoint(url, path, flags, SEEDED)
    command = f"{program} --seed 7 --temp 1.2 --top-k 25 --frequency-penalty 0.2"
    with serving(command, environment) as url:
        for path in "/v1/completions", "/v1/responses", "/v1/messages":
            yield Endpoint(url, path, flags, command=command)


def ollama(version, **environment):
    environment |= {"PATH": f"{DEPS}/ollama/bin", "HOME": os.getcwd(), "OLLAMA_NO_CLOUD": "1"}
    plain = "FROM ./model.gguf\nPARAMETER num_thread 1\n"
    tuned = ["seed 7", "temperature 1.2", "top_k 25", "top_p 0.7", "frequency_penalty 0.2"]
    Path("plain").write_text(plain)
    Path("tuned").write_text(plain + "".join(f"PARAMETER {line}\n" for line in tuned))
    with serving("ollama serve", environment) as url:
        client = {"env": environment | {"OLLAMA_HOST": url}, "stderr": subprocess.DEVNULL}
        for model in "plain", "tuned":
            subprocess.check_call(["ollama", "create", model, "-f", model], **client)
        Path("shown").write_bytes(subprocess.check_output(["ollama", "show", "tuned"], **client))
        for path in "/api/generate", "/v1/chat/completions":
            yield Endpoint(url, path, ["--as", version], SEEDED, model="plain")
        yield Endpoint(url, "/api/chat", ["--as", version, "--config", "shown"], model="tuned")
        for path in "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages":
            yield Endpoint(url, path, ["--as", version, "--config", "tuned"], model="tuned")


def mlx_lm():
    write_mlx_model()
    # transformers would spend seconds on importing torch, which mlx-lm does not use.
    Path("sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    environment = {
        "PATH": f"{DEPS}/venv/bin",
        "PYTHONPATH": f"{DEPS}/mlx:.",
        "HF_HUB_OFFLINE": "1",
        "MLX_DISABLE_COMPILE": "1",  # or each new setting runs a C++ compiler
        "OPENBLAS_NUM_THREADS": "1",
    }
    program = "python -m mlx_lm server --model model"
    with serving(program, environment) as url:
        few = [{"temperature": 1.7, "top_k": 3}, {"frequency_penalty": 0.7}]
        yield Endpoint(url, "/v1/completions", ["--as", "mlx-lm"], SEEDED, tried=few)
    command = f"{program} --temp 1.2 --top-k 25"
    with serving(command, environment) as url:
        yield Endpoint(url, "/v1/chat/completions", [], SEEDED, command)


SERVERS = {
    "llama-server": llama_server,
    "ollama-llama": lambda: ollama("ollama@2026-06"),
    "ollama-go": lambda: ollama("ollama@2026-05", OLLAMA_NEW_ENGINE="1"),
    "mlx-lm": mlx_lm,
}


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the server stops too
    write_gguf()
    np.save("rows.npy", np.tile(ROW, (3, LENGTH, 1)))
    requests = faults = 0
    with contextlib.closing(SERVERS[sys.argv[1]]()) as endpoints:
        for endpoint in endpoints:
            endpoint.try_all()
            requests += len(endpoint.results)
            faults += endpoint.faults
    print(f"{requests} requests, {faults} disagreements")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
