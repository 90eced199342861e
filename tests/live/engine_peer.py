"""Answers the trials of tests/harness/engine_trials.c with a real engine.

    engine_peer.py llama.cpp LIBLLAMA [GGUF] <TRIALS    DRY's breakers come from the GGUF
    engine_peer.py transformers <TRIALS
    engine_peer.py cut DUMP FIRST COUNT f32|bf16        writes rows of a dump, without its tokens

Prints a line of tokens for each trial.
"""

import ctypes as c
import json
import sys

import numpy as np

WHOLE_HISTORY = 1 << 17


def read_rows(path):
    with open(path, "rb") as file:
        line = file.readline()
    header = json.loads(line.removeprefix(b"LOGITS/1"))
    size = header["vocab_size"]
    if header["dtype"] == "bf16":
        halves = np.fromfile(path, "<u2", offset=len(line)).astype("<u4")
        return (halves << 16).view("<f4").reshape(-1, size)
    words = np.memmap(path, "<f4", "r", offset=len(line))
    return words.reshape(-1, size + header.get("tokens", False))[:, :size]


def cut(path, first, count, dtype):
    rows = np.ascontiguousarray(read_rows(path)[int(first) :][: int(count)])
    if dtype == "bf16":
        rows = ((rows.view("<u4") + 0x8000) >> 16).astype("<u2")
    header = json.dumps({"vocab_size": rows.shape[1], "dtype": dtype})
    sys.stdout.buffer.write(f"LOGITS/1 {header}\n".encode() + rows.tobytes())


class Trial:
    def __init__(self, line):
        path, *words = line.split()
        self.rows = read_rows(path)
        self.flags = [(flag[2:], text) for flag, text in zip(words[::2], words[1::2], strict=True)]
        self.prompt = [int(token) for token in self.get("prompt-ids", "").split(",")]
        self.biases = []
        for text in self.all("logit-bias"):
            amount = text.lstrip("0123456789")
            self.biases.append((int(text.removesuffix(amount)), float(amount)))

    def all(self, name):
        return [text for flag, text in self.flags if flag == name]

    def get(self, name, default):
        """The flag's last value, of the type of `default`."""
        return type(default)([default, *self.all(name)][-1])

    def ids(self, name):
        for text in self.all(name):
            for first, dash, last in (part.partition("-") for part in text.split(",")):
                end = int(last or self.rows.shape[1] - 1) if dash else int(first)
                yield from range(int(first), end + 1)


class Candidates(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("size", c.c_size_t),
        ("selected", c.c_int64),
        ("sorted", c.c_bool),
    ]


class ModelParams(c.Structure):
    """Opaque, and larger than llama_model_params: passed in memory, so the excess is unread."""

    _fields_ = [("bytes", c.c_char * 256)]


class LlamaCpp:
    """libllama's samplers, chained as common/sampling.cpp chains them, with its defaults."""

    def __init__(self, library, gguf=None):
        self.library = c.CDLL(library)
        self.vocab = None
        if gguf:
            self.quiet = c.CFUNCTYPE(None)(lambda: None)
            self.call("log_set", self.quiet, None)
            self.call("backend_init")
            self.library.llama_model_default_params.restype = ModelParams
            params = self.library.llama_model_default_params()
            model = self.call("model_load_from_file", gguf.encode(), params)
            self.vocab = self.call("model_get_vocab", model)

    def call(self, name, *arguments):
        function = getattr(self.library, f"llama_{name}")
        function.restype = c.c_void_p
        return c.c_void_p(function(*(c.c_float(a) if type(a) is float else a for a in arguments)))

    def stages(self, trial):
        get, seed, keep = trial.get, trial.get("seed", 0), c.c_size_t(trial.get("min-keep", 0))
        breakers = trial.all("dry-sequence-breaker") or ["\n", ":", '"', "*"]
        breakers = [text.encode() for text in breakers if self.vocab and text != "none"]
        return {
            "penalties": (
                "penalties",
                get("repeat-last-n", 64),
                get("repeat-penalty", 1.0),
                get("frequency-penalty", 0.0),
                get("presence-penalty", 0.0),
            ),
            "dry": (
                "dry",
                self.vocab,
                WHOLE_HISTORY,
                get("dry-multiplier", 0.0),
                get("dry-base", 1.75),
                get("dry-allowed-length", 2),
                get("dry-penalty-last-n", -1),
                (c.c_char_p * len(breakers))(*breakers),
                c.c_size_t(len(breakers)),
            ),
            "top_n_sigma": ("top_n_sigma", get("top-n-sigma", -1.0)),
            "top_k": ("top_k", get("top-k", 40)),
            "typ_p": ("typical", get("typical", 1.0), keep),
            "top_p": ("top_p", get("top-p", 0.95), keep),
            "min_p": ("min_p", get("min-p", 0.05), keep),
            "xtc": ("xtc", get("xtc-probability", 0.0), get("xtc-threshold", 0.1), keep, seed),
            "temperature": (
                "temp_ext",
                get("temp", 0.8),
                get("dynatemp-range", 0.0),
                get("dynatemp-exp", 1.0),
            ),
        }

    def chain(self, trial):
        get, seed, size = trial.get, trial.get("seed", 0), trial.rows.shape[1]
        biases = np.array(trial.biases, "i4,f4")
        chain = [("logit_bias", size, len(biases), biases.tobytes())]
        steering = seed, get("mirostat-ent", 5.0), get("mirostat-lr", 0.1)
        if get("mirostat", 0) == 1:
            return [*chain, ("temp", get("temp", 0.8)), ("mirostat", size, *steering, 100)]
        if get("mirostat", 0) == 2:
            return [*chain, ("temp", get("temp", 0.8)), ("mirostat_v2", *steering)]
        stages = self.stages(trial)
        listed = get("samplers", ";".join(stages)).split(";")
        adaptive = "adaptive_p", get("adaptive-target", -1.0), get("adaptive-decay", 0.9), seed
        chain += [stages[name] for name in listed if name != "adaptive_p"]
        return [*chain, adaptive if "adaptive_p" in listed else ("dist", seed)]

    def __call__(self, trial):
        chain = self.call("sampler_chain_init", c.c_bool(True))
        for name, *arguments in self.chain(trial):
            self.call("sampler_chain_add", chain, self.call(f"sampler_init_{name}", *arguments))
        for token in trial.prompt:
            self.call("sampler_accept", chain, token)
        for row in trial.rows:
            data = np.zeros(len(row), [("id", "i4"), ("logit", "f4"), ("p", "f4")])
            data["id"], data["logit"] = np.arange(len(row)), row
            left = Candidates(data.ctypes.data, len(row), -1, False)
            self.call("sampler_apply", chain, c.byref(left))
            token = c.c_int32.from_address(left.data + left.selected * data.itemsize).value
            self.call("sampler_accept", chain, token)
            yield token
        self.call("sampler_free", chain)


class Transformers:
    """The real generate(), on a model that only reads out the trial's rows."""

    OPTIONS = {
        "repeat-penalty": "repetition_penalty",
        "temp": "temperature",
        "top-k": "top_k",
        "top-p": "top_p",
        "min-p": "min_p",
        "typical": "typical_p",
        "epsilon-cutoff": "epsilon_cutoff",
        "eta-cutoff": "eta_cutoff",
        "top-h": "top_h",
        "no-repeat-ngram": "no_repeat_ngram_size",
        "min-tokens": "min_new_tokens",
    }
    WHOLE = ("top-k", "no-repeat-ngram", "min-tokens")

    def __init__(self):
        import torch
        import transformers

        class Replay(transformers.PreTrainedModel, transformers.GenerationMixin):
            def __init__(self):
                super().__init__(transformers.PretrainedConfig())
                self.unused = torch.nn.Parameter(torch.zeros(1))

            def forward(self, input_ids, **_):
                logits = torch.tensor(next(self.rows))[None, None]
                return transformers.modeling_outputs.CausalLMOutputWithPast(logits=logits)

        transformers.logging.set_verbosity_error()
        torch.set_num_threads(1)
        self.torch, self.model = torch, Replay()

    def __call__(self, trial):
        options = {
            option: trial.get(flag, 0 if flag in self.WHOLE else 0.0)
            for flag, option in self.OPTIONS.items()
            if trial.all(flag)
        }
        if trial.biases:
            options["sequence_bias"] = {(token,): amount for token, amount in trial.biases}
        if trial.all("ban"):
            options["suppress_tokens"] = list(trial.ids("ban"))
        if trial.all("allow"):
            options["prefix_allowed_tokens_fn"] = lambda *_: list(trial.ids("allow"))
        if trial.all("ban-sequence"):
            options["bad_words_ids"] = [json.loads(f"[{ids}]") for ids in trial.all("ban-sequence")]
        if trial.all("stop-token"):
            options["eos_token_id"] = list(trial.ids("stop-token"))
        self.model.rows = iter(trial.rows)
        self.torch.manual_seed(trial.get("seed", 0))
        sequences = self.model.generate(
            self.torch.tensor([trial.prompt]),
            do_sample=trial.get("temp", 1.0) > 0,
            max_new_tokens=len(trial.rows),
            use_cache=False,
            **options,
        )
        return sequences[0, len(trial.prompt) :].tolist()


def main(command, *arguments):
    if command == "cut":
        cut(*arguments)
        return
    engine = {"llama.cpp": LlamaCpp, "transformers": Transformers}[command](*arguments)
    for line in sys.stdin:
        print(*engine(Trial(line)))


if __name__ == "__main__":
    main(*sys.argv[1:])
