"""Times a sampler that Python calls, on one thread; prints the mean and the median µs a token."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

ROWS = 256


@dataclass
class Chain:
    size: int
    top_k: int
    top_p: float
    temp: float


# Takes a row, does the work that is not timed, and returns the draw.
Peer = Callable[[Any], Callable[[], object]]


def read_rows(path: str, limit: int) -> torch.Tensor:
    with open(path, "rb") as file:
        magic, _, text = file.readline(1 << 26).partition(b" ")
        if magic != b"LOGITS/1":
            sys.exit(f"{path}: not an uncompressed native dump")
        header = json.loads(text)
        if (header.get("dtype", "f32"), header.get("layout", "rows")) != ("f32", "rows"):
            sys.exit(f"{path}: the dtype must be f32, and the layout rows")
        size = header["vocab_size"]
        width = size + bool(header.get("tokens"))
        values = np.fromfile(file, "<f4", limit * width)
    if len(values) < width:
        sys.exit(f"{path}: no row")
    rows = values[: len(values) // width * width].reshape(-1, 1, width)
    return torch.from_numpy(rows[..., :size].copy())


def numpy_peer(chain: Chain) -> Peer:
    """argpartition, then a sort of that head. Without top-k the head grows until it holds top-p."""
    generator = np.random.default_rng(1)

    def head_of(row: Any, count: int) -> Any:
        ids = np.argpartition(row, -count)[-count:]
        return ids[np.argsort(-row[ids])]

    def draw(row: Any) -> int:
        top = row.max()
        count = min(chain.top_k or 256, chain.size)
        ids = head_of(row, count)
        goal = chain.top_p * np.exp((row[ids] if chain.top_k else row) - top).sum()
        while (sums := np.exp(row[ids] - top).cumsum())[-1] < goal and not chain.top_k:
            if count == chain.size:
                break
            count = min(16 * count, chain.size)
            ids = head_of(row, count)
        ids = ids[: np.searchsorted(sums, goal) + 1]
        sums = np.exp((row[ids] - top) / chain.temp).cumsum()
        return int(ids[np.searchsorted(sums, generator.random() * sums[-1]).clip(0, len(ids) - 1)])

    return lambda row: lambda: draw(row[0].numpy())


def transformers_peer(chain: Chain) -> Peer:
    """The steps of generate(do_sample=True) after the model."""
    import transformers

    steps = transformers.LogitsProcessorList()
    if chain.temp != 1:
        steps.append(transformers.TemperatureLogitsWarper(chain.temp))
    if chain.top_k:
        steps.append(transformers.TopKLogitsWarper(chain.top_k))
    if chain.top_p < 1:
        steps.append(transformers.TopPLogitsWarper(chain.top_p))
    history = torch.LongTensor([[0]])
    return lambda row: lambda: torch.multinomial(steps(history, row).softmax(dim=-1), 1)


def write_empty_model(folder: Path, size: int) -> None:
    """A decoder without layers, whose logits are all 0."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["input_ids"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("Unsqueeze", ["floats", "axis"], ["column"]),
            helper.make_node("Mul", ["column", "zeros"], ["logits"]),
        ],
        "empty",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "steps"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "steps", size])],
        [
            numpy_helper.from_array(np.array([2]), "axis"),
            numpy_helper.from_array(np.zeros(size, np.float32), "zeros"),
        ],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    ones = ("head_size", "num_attention_heads", "num_key_value_heads", "hidden_size")
    decoder = {"filename": "model.onnx", "num_hidden_layers": 0, **dict.fromkeys(ones, 1)}
    decoder["session_options"] = {"intra_op_num_threads": 1}
    config = {"type": "llama", "vocab_size": size, "context_length": 16, "decoder": decoder}
    config |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    (folder / "genai_config.json").write_text(json.dumps({"model": config, "search": {}}))


def genai_peer(chain: Chain) -> Peer:
    """Its model must run before logits can be set. Only generate_next_token is timed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as genai

    with tempfile.TemporaryDirectory() as folder:
        write_empty_model(Path(folder), chain.size)
        model = genai.Model(folder)
    params = genai.GeneratorParams(model)
    params.set_search_options(
        do_sample=True, top_k=chain.top_k, top_p=chain.top_p, temperature=chain.temp
    )
    generator = genai.Generator(model, params)

    def prepare(row: Any) -> Callable[[], object]:
        generator.rewind_to(0)
        generator.append_tokens(np.array([1], np.int32))
        generator.set_logits(row[None].numpy())
        return lambda: generator.generate_next_token()

    return prepare


PEERS = {"numpy": numpy_peer, "transformers": transformers_peer, "onnxruntime-genai": genai_peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("dump", help="a native dump of f32 rows")
    for name, kind in (("top_k", int), ("top_p", float), ("temp", float)):
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    torch.set_num_threads(1)
    rows = read_rows(given.dump, ROWS)
    peer = PEERS[given.peer](Chain(rows.shape[-1], given.top_k, given.top_p, given.temp))
    times = []
    for row in [rows[0], *rows]:  # the first call loads code, and does not count
        draw = peer(row.clone())  # the copy is in cache
        start = time.perf_counter_ns()
        draw()
        times.append((time.perf_counter_ns() - start) / 1e3)
    print(statistics.mean(times[1:]), statistics.median(times[1:]))


if __name__ == "__main__":
    main()
