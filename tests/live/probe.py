"""Runs `sample probe` on real servers.

probe.py run SERVER COMMAND...   runs the command, with the server's address for the word URL
probe.py faults RUNS             counts the verdicts on llama-server, behind a proxy with one fault

The model is that of servers.py, or the GGUF file that $GGUF names.
"""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[1] / "probe"))
import mock_server  # noqa: E402
import servers  # noqa: E402
from servers import DEPS, serving  # noqa: E402

# As in a real model, a few tokens lead, and a repeat penalty of 1.1 moves them by about 2 nats.
servers.ROW[servers.FIRST :] = 12 + 2 * servers.ROW[servers.FIRST :]

# Each fault of the proxy, and the finding that must name it.
FAULTS = {
    "drop=temperature": "temperature",
    "drop=top_p": "top_p",
    "drop=top_k": "top_k",
    "drop=min_p": "min_p",
    "drop=seed": "seed",
    "drop=presence_penalty": "presence_penalty",
    "drop=frequency_penalty": "frequency_penalty",
    "rename=repeat_penalty": "repetition_penalty",
    "rename=logit_bias": "logit_bias",
    "drop=n": "n",
    "drop=logprobs": "logprobs",
    "scale=temperature:0.5": "temperature_scale",
    "scale=temperature:2": "temperature_scale",
    "scale=top_p:0.5": "top_p_scale",
    "scale=top_k:2": "top_k_scale",
    "scale=min_p:0.5": "min_p_scale",
    "scale=logprobs:0.4343": "logprobs",
    "honest=": None,
}


def write_gguf():
    if "GGUF" in os.environ:
        Path("model.gguf").symlink_to(os.environ["GGUF"])
    else:
        servers.write_gguf()


def llama_server():
    write_gguf()
    command = "llama-server -m model.gguf -t 1 -np 2 -c 1024 --cache-ram 0 --threads-http 4"
    return serving(command, {"PATH": f"{DEPS}/conda/bin"})


@contextlib.contextmanager
def ollama(**environment):
    write_gguf()
    environment |= {"PATH": f"{DEPS}/ollama/bin", "HOME": os.getcwd(), "OLLAMA_NO_CLOUD": "1"}
    Path("Modelfile").write_text("FROM ./model.gguf\nPARAMETER num_thread 1\n")
    with serving("ollama serve", environment) as url:
        client = {"env": environment | {"OLLAMA_HOST": url}, "stderr": subprocess.DEVNULL}
        subprocess.check_call(["ollama", "create", "smollm"], **client)
        yield url


def python_server(command, **environment):
    servers.write_mlx_model()
    Path("model/chat_template.jinja").write_text("{{ messages[0].content }}")
    Path("model/generation_config.json").write_text('{"do_sample": true}')
    config = json.loads(Path("model/config.json").read_text())
    config["architectures"] = ["LlamaForCausalLM"]
    Path("model/config.json").write_text(json.dumps(config))
    environment |= {"PATH": f"{DEPS}/venv/bin", "HF_HUB_OFFLINE": "1"}
    return serving(command, environment | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})


def mlx_lm():
    Path("sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    command = "python -m mlx_lm server --model model"
    return python_server(command, PYTHONPATH=f"{DEPS}/mlx:.", MLX_DISABLE_COMPILE="1")


SERVERS = {
    "llama-server": llama_server,
    "ollama": ollama,
    "ollama-go": lambda: ollama(OLLAMA_NEW_ENGINE="1"),
    "mlx-lm": mlx_lm,
    "transformers": lambda: python_server(
        "transformers serve model --device cpu", PYTHONPATH=f"{DEPS}/accelerate"
    ),
}


def forward(url, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with servers.LOOPBACK.open(request, timeout=300) as reply:
            return 200, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def accused(proxy, seed, last):
    """The findings that fail, up to the one named `last`."""
    command = ["sample", "probe", proxy.url, "--seed", str(seed), "--format", "jsonl"]
    failed = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as probe:
        for line in map(json.loads, probe.stdout):
            if line["type"] == "summary":
                return failed if line["ok"] is not None else [*failed, "cannot tell"]
            if line["verdict"] in ("ignored", "wrong"):
                failed.append(line["setting"])
            if line["setting"] == last:
                probe.terminate()
                return failed
    sys.exit(f"no summary from {command}")


def count_faults(runs, faults):
    """A fault may be missed in 1 run of 100. No other finding may ever fail."""
    good = True
    with llama_server() as url, open(os.devnull, "w") as log:
        proxy = mock_server.Server(
            {}, lambda body: forward(f"{url}/v1/chat/completions", body), log
        )
        for fault in faults:
            proxy.traits, finding = dict([fault.split("=")]), FAULTS[fault]
            results = [
                accused(proxy, 1000 * list(FAULTS).index(fault) + run, finding)
                for run in range(runs)
            ]
            counts = collections.Counter(name for failed in results for name in failed)
            named = counts.pop(finding, 0)
            print(f"{fault}: named in {named} of {runs} runs; others: {dict(counts)}", flush=True)
            good &= not counts and (not finding or named >= runs - runs // 100)
    return not good


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the server stops too
    if sys.argv[1] == "faults":
        sys.exit(count_faults(int(sys.argv[2]), sys.argv[3:] or FAULTS))
    with SERVERS[sys.argv[2]]() as url:
        sys.exit(subprocess.call([word.replace("URL", url) for word in sys.argv[3:]]))


if __name__ == "__main__":
    main()
