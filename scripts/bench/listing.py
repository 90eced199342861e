"""`sample list` on a folder of small recordings."""

import os

from bench import SCRIPTS, Bench, figure, median_ms, output, peak_mb, runner, table

DATA = SCRIPTS.parent / "data"
CHAINS = ["", "--temp 0", "--repeat-penalty 1.3", "--dry-multiplier 0.8 --logit-bias 50256-inf"]

# The names of the files are all that may grow.
BYTES_A_FILE = 512


def listing(bench: Bench) -> None:
    dumps = []
    for number, chain in enumerate(CHAINS):
        path = bench.scratch / f"listed-{number}.logits"
        flags = f"-q --as llama.cpp -s 1 --top 20 {chain}".split()
        vocab = ["--vocab", str(DATA / "gpt2-vocab.json")]
        output(bench.sample, *flags, *vocab, "--record", path, DATA / "gpt2.logits.zst")
        packed = path.with_suffix(".packed.logits")
        output(bench.sample, "pack", "-q", "--top", "20", *vocab, "-o", packed, path)
        dumps.append(packed.read_bytes())
    folder = bench.scratch / "listed"
    folder.mkdir()
    lines, peaks = [], []
    for count in 1000, 10_000:
        for number in range(len(os.listdir(folder)), count):
            path = folder / f"2026-01-01T00-00-00Z-{number:04}.logits"
            path.write_bytes(dumps[number % len(dumps)])
        command = bench.sample, "list", "-q", folder
        seconds = median_ms(3, runner(*command))[0] / 1000
        peaks.append(peak_mb(bench.scratch, [], *command))
        held = bench.at_most("list 10,000 dumps, seconds", seconds, 5 if count > 1000 else None)
        lines.append([f"{count:,}", held, figure(peaks[-1]), ""])
    growth = (peaks[1] - peaks[0]) * 2**20 / 9000
    lines[-1][-1] = bench.at_most("list, bytes for each more dump", growth, BYTES_A_FILE)
    size = sum(map(len, dumps)) / len(dumps) / 1000
    heading = ["dumps", "seconds", "peak MB", "bytes for each more"]
    table(f"sample list on dumps of {size:.0f} kB", heading, lines)
