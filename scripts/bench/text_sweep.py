"""A sweep of whole texts, beside a shell loop and beside one Python process that calls generate."""

import itertools
import json
import shlex
import statistics
import subprocess
import sys
import time
from typing import Any

from bench import SCRIPTS, Bench, figure, peak_mb, table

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

BATCH, ROUNDS = 16, 3
GRIDS: dict[str, tuple[tuple[float, ...], ...]] = {
    "grid": (TOP_P, TEMP, SEEDS),
    "seeds": ((1,), (1,), tuple(range(1, 9))),
}


def generate(grid: str) -> None:
    """The peer. Each text of a batch has its own settings, so that every batch is full."""
    import torch
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    texts = list(itertools.product(PROMPTS, *GRIDS[grid]))

    def run(batch: list[Any], tokens: int) -> int:
        prompts, top_p, temp, _ = zip(*batch, strict=True)
        cut: Any = transformers.TopPLogitsWarper(1.0)
        scale: Any = transformers.TemperatureLogitsWarper(1.0)
        cut.top_p, scale.temperature = torch.tensor(top_p)[:, None], torch.tensor(temp)[:, None]
        inputs = tokenizer(list(prompts), return_tensors="pt", padding=True)
        ids = model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            logits_processor=[cut, scale] if grid == "grid" else [],
            max_new_tokens=tokens,
            pad_token_id=tokenizer.eos_token_id,
        )[:, inputs["input_ids"].shape[1] :]
        tokenizer.batch_decode(ids)
        return int(ids.numel())

    torch.manual_seed(1)
    run(texts[:1], 3)  # our runner's trials warm it up too
    start = time.perf_counter()
    rows = sum(run(texts[i : i + BATCH], TOKENS) for i in range(0, len(texts), BATCH))
    print(json.dumps([time.perf_counter() - start, rows]))


def timed(*command: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return time.perf_counter() - start, run


def sweep(bench: Bench, grid: str, size: int) -> tuple[float, Any, list[Any]]:
    """Its seconds in all, its timings and its lines."""
    prompts = bench.scratch / "prompts.txt"
    prompts.write_text("\n".join(PROMPTS))
    runner = shlex.join([sys.executable, str(SCRIPTS / "run_transformers.py"), "-m", MODEL])
    flags = zip(("--top-p", "--temp", "--seed"), GRIDS[grid], strict=True)
    seconds, run = timed(
        *(bench.sample, "sweep", "-q", "--timings", "json", "--per-text", "--format", "jsonl"),
        *("--exec", runner, "--prompts", str(prompts), "-n", str(TOKENS), f"--parallel={size}"),
        *(f"{flag}={','.join(map(str, values))}" for flag, values in flags),
    )
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    return seconds, json.loads(run.stderr.splitlines()[-1]), lines


def in_batches(bench: Bench, grid: str, target: float) -> list[str]:
    ours, theirs = [], []
    for _ in range(ROUNDS):
        _, timings, lines = sweep(bench, grid, BATCH)
        ours.append((timings["total_ms"] - timings["load_ms"]) / 1e3)
        seconds, rows = json.loads(timed(sys.executable, __file__, grid)[1].stdout)
        theirs.append(seconds)
    own, peer = statistics.median(ours), statistics.median(theirs)
    ratio = bench.at_least(f"texts in batches, {grid}", peer / own, target)
    figures = [figure(own), str(timings["sample_runs"]), figure(peer), str(rows), ratio]
    return [f"{grid}, {len(lines)} texts", *figures]


def memory(bench: Bench) -> list[str]:
    """Of the command, with a runner that has no model."""
    vocab, peaks = bench.scratch / "vocab.json", []
    vocab.write_text('{"a": 0, "b": 1}')
    for count in (1000, 10000):
        prompts, kept = bench.scratch / f"{count}.txt", bench.scratch / f"{count}.jsonl"
        prompts.write_text("".join(f"Prompt {number}\n" for number in range(count)))
        runner = """h='LOGITS/1 {"vocab_size":2,"requests":["text"]'; echo "$h}"
            while read -r _; do echo "$h,\\"prompt\\":[0]}"; printf AAAAAAAA; done"""
        command = [bench.sample, "sweep", "-q", "--exec", runner, "--vocab", str(vocab), "-n", "1"]
        files = ["--prompts", str(prompts), "--texts", str(kept), "--score", "sed s/.*/1/"]
        peaks.append(peak_mb(bench.scratch, [], *command, *files, "--seed", "1:4"))
    return [*map(figure, peaks), bench.at_most("texts, memory", peaks[1] / peaks[0], 1.1)]


def texts(bench: Bench) -> None:
    table(
        f"Texts of {TOKENS} tokens on distilgpt2, in batches of {BATCH}, without loading",
        ["", "sweep, s", "evaluations", "generate, s", "evaluations", "generate / sweep"],
        [in_batches(bench, "seeds", 1), in_batches(bench, "grid", 2)],
    )
    table("Peak MB with --texts and --score", ["1,000 prompts", "10,000", "ratio"], [memory(bench)])
    ours, timings, lines = sweep(bench, "grid", 1)
    batched = {line["command"]: line["tokens"] for line in sweep(bench, "grid", BATCH)[2]}
    changed = sum(batched[line["command"]] != line["tokens"] for line in lines)
    print(f"\n--parallel {BATCH} changes {changed} of the grid's {len(lines)} texts")
    alone = []
    for line in lines[::LOOP_STEP]:
        seconds, run = timed(bench.sample, *shlex.split(line["command"])[1:])
        if run.stdout != line["text"]:
            raise RuntimeError(f"{line['command']} gives another text: {run.stdout!r}")
        alone.append(seconds)
    loop = statistics.fmean(alone) * len(lines)
    tokens = sum(line["length"] for line in lines)
    share = bench.at_most("texts, share of the shell loop's time", ours / loop, 0.2)
    table(
        f"{len(lines)} texts of {TOKENS} tokens on distilgpt2; the loop timed on {len(alone)}",
        ["", "seconds", "evaluations", "sweep / this"],
        [
            ["sample sweep --exec", figure(ours), str(timings["sample_runs"]), ""],
            ["shell loop of sample --exec", figure(loop), str(tokens), share],
        ],
    )


if __name__ == "__main__":
    generate(sys.argv[1])
