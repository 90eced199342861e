"""Compares --as vllm@VERSION, sglang or mlx-lm with that engine's own sampler, run on the CPU.

    gpu_engines.py ENGINE <TRIALS

sample-engines(7) says how to install the engines and make the trials. Only an engine's sampler is
imported; stand-ins take the place of the rest. Each row is given our earlier tokens as its history.
Prints the engine's tokens, a line for each trial, and counts on stderr. Fails if a token differs
that `sample` did not call near a tie.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
from engine_peer import Trial

os.environ.update(TRITON_INTERPRET="1", TORCHDYNAMO_DISABLE="1", ATEN_CPU_CAPABILITY="avx2")


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Loads the named modules of an installed package, and a mock for any other of its modules."""

    def __init__(self, package, *real):
        self.package, self.real = package, real
        self.root = importlib.machinery.PathFinder.find_spec(package).submodule_search_locations[0]
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target=None):
        package, _, rest = name.partition(".")
        if package != self.package:
            return None
        if rest in self.real:
            file = f"{self.root}/{rest.replace('.', '/')}.py"
            return importlib.util.spec_from_file_location(name, file)
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass

    def load(self, name):
        return importlib.import_module(f"{self.package}.{name}")


def start_triton():
    """Its interpreter patches the language anew for each call inside a kernel. Once is enough.
    Its loops give plain numbers, where the kernels expect tensors. And it broadcasts the result of
    a scalar comparison in the type of the operands."""
    import torch
    import triton
    from triton.runtime import interpreter

    patch, patched = interpreter._patch_lang, {}

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        triton.language.range = typed_range
        return scope

    def typed_range(*bounds):
        return (triton.language.full((), i, triton.language.int32) for i in range(*bounds))

    def splat(builder, to_type, scalar):
        if scalar.data.dtype == bool:
            scalar = interpreter.TensorHandle(scalar.data, triton.language.int1)
        return plain_splat(builder, to_type, scalar)

    plain_splat = interpreter.InterpreterBuilder.create_splat
    interpreter.InterpreterBuilder.create_splat = splat
    scope = SimpleNamespace(restore=lambda: None)
    interpreter._patch_lang = patch_once
    torch.set_num_threads(1)
    np.seterr(all="ignore")
    return torch, triton


def dispatcher(kernel, warmup_inputs):
    """In place of vLLM's launcher, which also compiles ahead."""

    def decorate(dispatch):
        def launch(*values):
            grid, given = dispatch(*values)
            named = dict(zip(dispatch.__code__.co_varnames, values, strict=False))
            named["logits_stride_0"] = values[0].stride(0)
            inputs = {n: named[n.lower()] for n in kernel.arg_names if n.lower() in named}
            kernel[grid](**{**inputs, **given})

        return launch

    return decorate


class Vllm:
    """The kernels of the V2 runner, called as its Sampler calls them for one request on CUDA."""

    def __init__(self):
        self.torch, triton = start_triton()
        names = ["gumbel", "min_p", "penalties", "logit_bias", "bad_words"]
        paths = [f"v1.worker.gpu.sample.{name}" for name in names]
        vllm = StandIns("vllm", *paths, "v1.sample.ops.topk_topp_triton")
        vllm.load("triton_utils").configure_mock(triton=triton, tl=triton.language)
        vllm.load("v1.worker.gpu.sample.logits_processor.interface").LogitsProcessor = object
        helper = vllm.load("model_executor.warmup.jit_warmup_triton_helper")
        helper.triton_kernel_dispatcher_with_warmup = dispatcher
        vllm.load("platforms").current_platform.is_rocm = lambda: False
        vllm.load("utils.platform_utils").num_compute_units = lambda *_: 1
        vllm.load("utils.math_utils").next_power_of_2 = triton.next_power_of_2
        for name, path in zip(names, paths, strict=True):
            setattr(self, name, vllm.load(path))
        self.cuts = vllm.load("v1.sample.ops.topk_topp_triton")

    def ints(self, values):
        return self.torch.tensor(values, dtype=self.torch.int32)

    def edit(self, trial, logits, output, position):
        tensor, ints, zero, size = self.torch.tensor, self.ints, self.ints([0]), logits.shape[1]
        allowed, stops = list(trial.ids("allow")), list(trial.ids("stop-token"))
        biases = {token: min(max(amount, -100.0), 100.0) for token, amount in trial.biases}
        logits[0, list(trial.ids("ban"))] = -np.inf
        if allowed or biases or stops:
            self.logit_bias.apply_logit_bias(
                *(logits, zero, position, ints([len(allowed)]), ints([[*allowed, 0]])),
                *(ints([len(biases)]), ints([[*biases, 0]]), tensor([[*biases.values(), 0.0]])),
                ints([len(trial.prompt) + trial.get("min-tokens", 0)]),
                *(ints([len(stops)]), zero, ints([[*stops, 0]])),
            )
        amounts = penalties_of(trial)
        if amounts != [1, 0, 0]:
            seen = np.isin(np.arange(-(-size // 32) * 32), trial.prompt)
            seen = tensor(np.packbits(seen, bitorder="little").view(np.int32))[None]
            counts = ints(np.bincount(output, minlength=size))[None]
            self.penalties.apply_penalties(
                logits, zero, zero, zero, *(tensor([a]) for a in amounts), seen, counts
            )
        if words := [[int(t) for t in text.split(",")] for text in trial.all("ban-sequence")]:
            tokens = trial.prompt + output
            offsets = np.cumsum([0, *map(len, words)]).tolist()
            self.bad_words.apply_bad_words(
                *(logits, zero, ints([[t for word in words for t in word]]), ints([offsets])),
                *(ints([len(words)]), ints([tokens]), ints([len(trial.prompt)])),
                *(ints([len(tokens)]), zero, zero, len(words)),
            )

    def truncate(self, logits, k, p):
        if k is None:
            self.cuts._apply_topp_split(logits, None, p, -np.inf, 1)
        else:
            self.cuts.apply_top_k_top_p_triton(logits, k, p)

    def __call__(self, trial, row, output):
        tensor, zero = self.torch.tensor, self.ints([0])
        logits, position = tensor(row)[None], tensor([len(trial.prompt) - 1 + len(output)])
        self.edit(trial, logits, output, position)
        temp = trial.get("temp", 1.0) and max(trial.get("temp", 1.0), 0.01)
        k, p, min_p = trial.get("top-k", 0), trial.get("top-p", 1.0), trial.get("min-p", 0.0)
        if temp not in (0, 1):
            self.gumbel.apply_temperature(logits, zero, tensor([temp]))
        if temp and min_p:
            self.min_p.apply_min_p(logits, zero, tensor([min_p]))
        top_k = self.ints([k]) if 0 < k < len(row) else None
        top_p = tensor([p]) if p < 1 else None
        if temp and (top_k is not None or top_p is not None):
            self.truncate(logits, top_k, top_p)
        seed = tensor([trial.get("seed", 0)])
        return self.gumbel.gumbel_sample(
            logits, zero, tensor([float(temp)]), seed, position, False, False
        ).item()


class Vllm36(Vllm):
    """Its launcher takes only a GPU's tensors. The interpreter runs programs one after another, so
    the kernel with grid barriers gets one program. Its sort takes seconds, so NumPy's stands in."""

    def __init__(self):
        super().__init__()
        self.torch.Tensor.is_cuda = True
        self.cuts.range = lambda *bounds: self.cuts.tl.range(*bounds)
        self.cuts.num_sms = lambda device: 1
        self.cuts.capacity = lambda key, arguments: 1
        self.cuts.tl.sort = self.sort

    def sort(self, keys):
        handle = keys.handle.clone()
        handle.data.sort()
        return self.cuts.tl.tensor(handle, keys.type)

    def truncate(self, logits, k, p):
        self.cuts.apply_top_k_top_p_triton(logits, k, p)


def penalties_of(trial):
    defaults = {"repeat": 1.0, "frequency": 0.0, "presence": 0.0}
    return [trial.get(f"{name}-penalty", default) for name, default in defaults.items()]


class Sglang:
    """Its penalties and its seeded samplers. `stable` sorts as PyTorch does with CUDA."""

    def __init__(self, stable=False):
        self.torch, _ = start_triton()
        paths = ["srt.layers.sampler", "srt.sampling.penalties", "kernels.ops.sampling.murmur_hash"]
        sglang = StandIns("sglang", *paths)
        device = sglang.load("srt.utils.device")
        for name in ["cuda", "hip", "musa", "npu", "xpu"]:
            setattr(device, f"is_{name}", lambda: False)
        device.get_compiler_backend = lambda: "eager"
        sglang.load("srt.utils.aiter").use_aiter = lambda: False
        self.sampler, self.penalties, self.murmur = map(sglang.load, paths)
        self.sampler.murmur_hash32 = self.hash
        if stable:
            sort = self.torch.sort
            self.torch.Tensor.sort = lambda tensor, **how: sort(tensor, stable=True, **how)

    def hash(self, seed, positions, columns):
        """Its GPU kernel, in one block. On a CPU it would call a compiled package."""
        size = len(columns)
        hashes = self.torch.empty((1, size), dtype=self.torch.uint32)
        self.murmur.murmur_hash32_kernel[1, 1](
            seed, positions, columns, hashes, 1, size, BLOCK_SIZE=1 << size.bit_length()
        )
        return hashes

    def __call__(self, trial, row, output):
        tensor = self.torch.tensor
        logits = tensor(row)[None]
        repeat, frequency, presence = (tensor([[a]]) for a in penalties_of(trial))
        additive, scaling = self.penalties._compute_logit_penalties(
            tensor(np.bincount(output, minlength=len(row)), dtype=self.torch.int32)[None],
            *(tensor([len(output)]), frequency, presence, repeat),
            tensor([[trial.get("min-tokens", 0)]]),
            tensor([[*trial.ids("stop-token"), len(row)]]),
        )
        self.penalties.apply_scaling_penalties(logits.add_(additive), scaling)
        for token, amount in dict(trial.biases).items():
            logits[0, token] += amount
        temp, k = trial.get("temp", 1.0), trial.get("top-k", 1 << 30)
        p, min_p = trial.get("top-p", 1.0), trial.get("min-p", 0.0)
        if temp < 1e-6 or k == 1:
            return logits.argmax().item()
        probs = (logits / tensor([[temp]])).softmax(-1)
        where = tensor([trial.get("seed", 0)]), tensor([len(trial.prompt) - 1 + len(output)])
        if (k, p, min_p) == (1 << 30, 1, 0):
            return self.sampler.sampling_from_probs_torch(probs, *where).item()
        return self.sampler.top_k_top_p_min_p_sampling_from_probs_torch(
            probs, tensor([k]), tensor([p]), tensor([min_p]), min_p > 0, *where
        ).item()


class MlxLm:
    """Its processors and its sampler, called as generate_step calls them."""

    def __init__(self):
        self.mx = importlib.import_module("mlx.core")
        self.mx.disable_compile()
        self.utils = StandIns("mlx_lm", "sample_utils").load("sample_utils")

    def __call__(self, trial, row, output):
        mx, get = self.mx, trial.get
        if not output:
            mx.random.seed(get("seed", 0))
        repeat, frequency, presence = penalties_of(trial)
        window = max(get("repeat-last-n", 20), 0)
        logits = mx.array(row)[None].astype(mx.bfloat16 if trial.is_bf16 else mx.float32)
        for processor in self.utils.make_logits_processors(
            dict(trial.biases), repeat, window, presence, window, frequency, window
        ):
            logits = processor(mx.array(trial.prompt + output), logits)
        sampler = self.utils.make_sampler(
            *(get("temp", 0.0), get("top-p", 1.0), get("min-p", 0.0), get("min-keep", 1)),
            *(get("top-k", 0), get("xtc-probability", 0.0), get("xtc-threshold", 0.1)),
        )
        return sampler(logits - mx.logsumexp(logits, keepdims=True)).item()


def main(name):
    engines = {"vllm@0.35": Vllm, "vllm@0.36": Vllm36, "sglang": Sglang, "mlx-lm": MlxLm}
    engine = Sglang(stable=True) if name == "sglang@1.0-cuda" else engines[name]()
    counts = Counter(cases=0, near_tie=0, differ=0, unexplained=0)
    for line in sys.stdin:
        trial = Trial(line)
        with open(line.split()[0], "rb") as dump:
            trial.is_bf16 = b'"bf16"' in dump.readline()
        command = ["sample", "-q", "--as", name, "--format", "jsonl", *line.split()]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        output, theirs = [], []
        for row, ours in zip(trial.rows, map(json.loads, printed.splitlines()), strict=False):
            theirs.append(engine(trial, np.array(row), output))
            differs, near = theirs[-1] != ours["token"], ours["near_tie"]
            counts.update(cases=1, near_tie=near, differ=differs, unexplained=differs and not near)
            if differs and not near:
                print(f"{ours}, not {theirs[-1]}: {line}", end="", file=sys.stderr)
            output.append(ours["token"])
        print(*theirs, flush=True)
    print(name, *(f"{key} {count}" for key, count in counts.items()), file=sys.stderr)
    return counts["unexplained"] > 0 or counts["cases"] == 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
