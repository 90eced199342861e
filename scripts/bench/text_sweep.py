"""A sweep of whole texts, beside a shell loop and beside one Python process that calls generate."""

import itertools
import json
import shlex
import statistics
import subprocess
import sys
import time
from typing import Any

from bench import SCRIPTS, Bench, figure, output, table

MODEL = "distilbert/distilgpt2"
TOP_P, TEMP, SEEDS, TOKENS = (0.8, 0.9, 0.95), (0.6, 0.8, 1.0, 1.2), (1, 2), 30
PROMPTS = (
    "The tide was out, and",
    "Scientists announced on Tuesday that",
    "To make a good soup, first",
    "She opened the letter and",
)

# The loop loads the model for each text, so it is timed on every 17th: 6 of the 96.
LOOP_STEP = 17


def generate_each() -> None:
    """The peer: transformers' generate for each text, with the model loaded once."""
    import torch
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    for prompt, top_p, temp, seed in itertools.product(PROMPTS, TOP_P, TEMP, SEEDS):
        torch.manual_seed(seed)
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            top_p=top_p,
            temperature=temp,
            max_new_tokens=TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )[0, inputs["input_ids"].shape[1] :]
        print(json.dumps({"length": len(ids), "text": tokenizer.decode(ids)}))


def timed(*command: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return time.perf_counter() - start, run


def texts(bench: Bench) -> None:
    prompts = bench.scratch / "prompts.txt"
    prompts.write_text("\n".join(PROMPTS))
    runner = shlex.join([sys.executable, str(SCRIPTS / "run_transformers.py"), "-m", MODEL])
    output(bench.sample, "-q", "-n", "1", "--exec", runner)  # warms the caches
    grid = {"--top-p": TOP_P, "--temp": TEMP, "--seed": SEEDS}
    ours, run = timed(
        *(bench.sample, "sweep", "-q", "--timings", "json", "--per-text", "--format", "jsonl"),
        *("--exec", runner, "--prompts", str(prompts), "-n", str(TOKENS)),
        *(f"{flag}={','.join(map(str, values))}" for flag, values in grid.items()),
    )
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    evaluations = json.loads(run.stderr.splitlines()[-1])["sample_runs"]
    alone = []
    for line in lines[::LOOP_STEP]:
        seconds, run = timed(bench.sample, *shlex.split(line["command"])[1:])
        if run.stdout != line["text"]:
            raise RuntimeError(f"{line['command']} gives another text: {run.stdout!r}")
        alone.append(seconds)
    loop = statistics.fmean(alone) * len(lines)
    peer, run = timed(sys.executable, __file__)
    tokens = sum(line["length"] for line in lines)
    peer_tokens = sum(json.loads(line)["length"] for line in run.stdout.splitlines())
    share = bench.at_most("texts, share of the shell loop's time", ours / loop, 0.2)
    table(
        f"{len(lines)} texts of {TOKENS} tokens on distilgpt2; the loop timed on {len(alone)}",
        ["", "seconds", "evaluations", "sweep / this"],
        [
            ["sample sweep --exec", figure(ours), str(evaluations), ""],
            ["shell loop of sample --exec", figure(loop), str(tokens), share],
            ["one process, generate for each", figure(peer), str(peer_tokens), figure(ours / peer)],
        ],
    )


if __name__ == "__main__":
    generate_each()
