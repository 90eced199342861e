"""sample wrap beside the bare llama.cpp: the sampling time that it prints, and tokens a second."""

import contextlib
import json
import re
import shutil
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import DEPS, SCRIPTS, Bench, figure, output, table
from chains import IN_WIDE_USE

TOKENS, SERVER_TOKENS, ROUNDS, PADDED = 256, 32, 3, 248_320
BUILDS = {"b9222": DEPS / "conda/bin", "the newest build": DEPS / "llama-release/bin"}

# The least gain. The other chains may take half of the bare usual chain's time.
GAINS = {"usual": 3.5, "Gemma": 3.5, "Qwen": 12, "roleplay": 5, "gpt-oss": 5, "mirostat": 5}
SCHEMA_GAIN = 5

STORY = ["--ignore-eos", "-p", "The old cat saw the sea, and"]
CITY = {"name": {"type": "string"}, "people": {"type": "integer"}, "capital": {"type": "boolean"}}
ITEM = {"type": "object", "properties": CITY, "required": list(CITY), "additionalProperties": False}
SCHEMA = json.dumps({"type": "array", "items": ITEM, "minItems": 30})  # it outlasts TOKENS
CITIES = [*IN_WIDE_USE["Qwen"].split(), "-j", SCHEMA, "-p", "The largest cities, as JSON:\n"]


def model_from(maker: str) -> Path:
    script = f'ROOT=$1 DEPS=$2 && . "$ROOT/tests/live/rows.bash" && {maker}'
    return Path(output("bash", "-c", script, "bash", SCRIPTS.parent, DEPS).strip())


def complete(command: Sequence[Path | str]) -> tuple[float, bytes]:
    """Microseconds a token, and the text. The program may exit before it has logged its timings."""
    flags = ["-t", "1", "-n", str(TOKENS), "-c", "512", "-s", "1", "-no-cnv"]
    for _ in range(10):
        run = subprocess.run(
            [*command, *flags], check=True, stdin=subprocess.DEVNULL, capture_output=True
        )
        if found := re.search(rb"sampling time = +([\d.]+) ms", run.stderr):
            return float(found[1]) * 1e3 / TOKENS, run.stdout
    raise RuntimeError("llama-completion prints no sampling time")


def sampling_us(wrappers: Sequence[Sequence[str]], command: Sequence[Path | str]) -> list[float]:
    """The median under each wrapper."""
    runs = [complete([*front, *command]) for _ in range(ROUNDS) for front in wrappers]
    times, texts = zip(*runs, strict=True)
    if len(set(texts)) > 1:
        raise RuntimeError(f"wrap changed the text of {command}")
    return [statistics.median(times[side :: len(wrappers)]) for side in range(len(wrappers))]


def sampling(bench: Bench, build: str, padded: Path) -> None:
    fast = [bench.sample, "wrap", "--fast"]
    folder = bench.scratch / "recorded"
    record = [bench.sample, "wrap", "--record", str(folder), "--top", "auto"]
    program: list[Path | str] = [BUILDS[build] / "llama-completion", "-m"]
    cases: dict[str, list[Path | str]] = {
        **{name: [padded, *flags.split(), *STORY] for name, flags in IN_WIDE_USE.items()},
        "schema": [padded, *CITIES],
        "schema, not padded": [model_from("real_gguf"), *CITIES],
    }
    times, lines = {}, []
    for name, case in cases.items():
        bare, ours, recording = times[name] = sampling_us([[], fast, record], [*program, *case])
        size = sum(dump.stat().st_size for dump in folder.iterdir()) / ROUNDS / TOKENS
        shutil.rmtree(folder)
        label = f"wrap --fast, {name}, {build}"
        least = SCHEMA_GAIN if name == "schema" else GAINS.get(name)
        most = 0.5 if name in IN_WIDE_USE and name not in GAINS else None
        share = bench.at_most(label, ours / times["usual"][0], most)
        gain = bench.at_least(label, bare / ours, least)
        cost = bench.at_most(f"wrap --record, {name}, {build}", recording / bare, 2)
        lines.append([name, figure(bare), figure(ours), gain, share, cost, figure(size / 1e3)])
    heading = ["", "bare", "--fast", "gain", "x bare usual", "--record, x bare", "kB a token"]
    table(f"llama-completion's sampling time, {build}; microseconds a token", heading, lines)


@contextlib.contextmanager
def server(command: Sequence[Path | str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    flags = ["-t", "1", "-np", "16", "-c", "4096", "--cache-ram", "0", "--port", port]
    with subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            output("curl", "-sf", "--retry", "60", "--retry-all-errors", "--retry-delay", "1",
                   f"{url}/health")  # fmt: skip
            yield url
        finally:
            process.terminate()


def tokens_a_second(url: str, slots: int) -> float:
    prompts = [f"Day {day}:" for day in range(slots)]
    request = {"prompt": prompts, "n_predict": SERVER_TOKENS, "seed": 1, "cache_prompt": False}
    body = json.dumps({**request, "ignore_eos": True}).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(f"{url}/completion", body) as reply:
        reply.read()
    return slots * SERVER_TOKENS / (time.perf_counter() - start)


def end_to_end(bench: Bench, build: str, padded: Path) -> None:
    lines = []
    for name in ("usual", "Qwen", "long"):
        command: list[Path | str] = [BUILDS[build] / "llama-server", "-m", padded]
        command += IN_WIDE_USE[name].split()
        cells = []
        with server(command) as bare, server([bench.sample, "wrap", "--fast", *command]) as fast:
            for slots in (1, 16):
                rates = [tokens_a_second(url, slots) for _ in range(ROUNDS) for url in (bare, fast)]
                cells += [figure(statistics.median(rates[side::2])) for side in (0, 1)]
        lines.append([name, *cells])
    heading = ["", "1 slot, bare", "--fast", "16 slots, bare", "--fast"]
    table(f"llama-server, {build}; tokens a second", heading, lines)


def wrap(bench: Bench) -> None:
    if not all(folder.exists() for folder in BUILDS.values()):
        output("env", "THOROUGH=1", SCRIPTS / "install_peers.sh")
    padded = model_from(f"padded_gguf {PADDED}")
    for build in BUILDS:
        sampling(bench, build, padded)
    end_to_end(bench, "the newest build", padded)
