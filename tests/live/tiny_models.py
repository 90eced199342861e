"""run_transformers.py and dump_logits.py on tiny models with random weights, in one process.

Their rows are compared with forward passes that use no cache. Needs no download.
"""

import contextlib
import io
import json
import string
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import tokenizers
import torch
import transformers

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
import dump_logits  # noqa: E402
import model_rows  # noqa: E402
import run_transformers  # noqa: E402

VOCAB = 32
PROMPT = [5, 9, 30, 7]
SENT = [21, 2, 13, 8, 27, 4, 19, 11, 6, 25, 17, 10, 3, 29]  # 2 is the stop id
ALL_ROWS = len(SENT) + 1
SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
ATTENTION = SHAPE | {"num_attention_heads": 2}
LLAMA = ATTENTION | {"num_key_value_heads": 2, "max_position_embeddings": 16}
ORIGINAL = {"original_max_position_embeddings": 8}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
YARN = {"rope_type": "yarn", "factor": 2.0}
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}

# name: (model type, config, how many rows fit in the context)
MODELS = {
    "llama": ("llama", LLAMA, 13),
    "mistral": ("mistral", LLAMA | {"sliding_window": 10}, 13),
    "gpt2": ("gpt2", {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 16}, 13),
    "rwkv": ("rwkv", SHAPE | {"context_length": 8}, ALL_ROWS),
    "mamba": ("mamba", SHAPE, ALL_ROWS),
    "recurrent_gemma": (
        "recurrent_gemma",
        ATTENTION | {"num_hidden_layers": 3, "attention_window_size": 6},
        ALL_ROWS,
    ),
    "phi3": ("phi3", LLAMA | ORIGINAL | {"rope_parameters": dict(LONGROPE)}, 13),
    "llama_longrope": ("llama", LLAMA | {"rope_parameters": LONGROPE | ORIGINAL}, 13),
    "yarn": (
        "llama",
        LLAMA | {"max_position_embeddings": 8, "rope_parameters": YARN | ORIGINAL},
        13,
    ),
    "mpt": ("mpt", {"d_model": 16, "n_heads": 2, "n_layers": 2, "max_seq_len": 16}, 13),
    "xlnet": ("xlnet", {"d_model": 16, "n_head": 2, "n_layer": 2, "d_inner": 16}, ALL_ROWS),
    "roberta": ("roberta", ATTENTION | {"is_decoder": True, "max_position_embeddings": 18}, 13),
    "bart": ("bart", BART | {"max_position_embeddings": 12, "decoder_start_token_id": 2}, 12),
}
FOLDER = tempfile.TemporaryDirectory()


def build(name, loader=None, **changes):
    kind, settings, _ = MODELS[name]
    special = {"vocab_size": VOCAB, "pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **special | settings | changes)
    config.initializer_range = config.init_std = 0.3  # so that earlier tokens matter to a row
    if loader is None:
        seq2seq = config.is_encoder_decoder
        loader = (
            transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
        )
    torch.manual_seed(1)
    model = loader.from_config(config).eval()
    if model.can_generate():  # none of these may reach the rows
        model.generation_config.update(repetition_penalty=2.0, suppress_tokens=[3], max_length=5)
    model.save_pretrained(f"{FOLDER.name}/{name}")
    return model, f"{FOLDER.name}/{name}"


def letter_tokenizer():
    words = ["<unk>", "<pad>", "</s>", *string.ascii_lowercase]
    letters = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(letters)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{% for m in messages %}{{ m.role[0] }} {{ m.content }} {% endfor %}"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", chat_template=template
    )


def whole_pass(model, prompt, tokens):
    ids = torch.tensor([prompt + tokens])
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": torch.tensor([prompt])}
        inputs["decoder_input_ids"] = torch.tensor([[2, *tokens]])
    elif model.config.model_type == "xlnet":  # it predicts a last token that no other may see
        last = torch.eye(ids.shape[1] + 1)[None, -1:]
        inputs = {"input_ids": torch.tensor([prompt + tokens + [0]]), "target_mapping": last}
        inputs["perm_mask"] = last.repeat(1, last.shape[2], 1)
    else:
        inputs = {"input_ids": ids}
    return model(**inputs, use_cache=False).logits[0, -1].numpy()


def converse(script, lines, *arguments):
    """The output for these lines of input, and the messages."""
    out, messages = io.BytesIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["script", *arguments]),
        mock.patch("sys.stdin", io.StringIO("".join(f"{line}\n" for line in lines))),
        mock.patch("transformers.AutoTokenizer.from_pretrained", return_value=letter_tokenizer()),
        contextlib.redirect_stdout(messages),
        contextlib.redirect_stderr(messages),
    ):
        script.run(script.parse_arguments(), out)
    return out.getvalue(), messages.getvalue()


def run(script, *arguments):
    """The header, the floats after it, and the messages."""
    output, messages = converse(script, SENT, *arguments)
    line, _, rows = output.partition(b"\n")
    header = json.loads(line.removeprefix(b"LOGITS/1"))
    return header, np.frombuffer(rows, "<f4"), messages


def assert_rows(model, prompt, tokens, rows):
    expected = np.array([whole_pass(model, prompt, tokens[:i]) for i in range(len(rows))])
    np.testing.assert_allclose(rows, expected, atol=1e-4 * expected.std(), rtol=1e-4)


class Runner(unittest.TestCase):
    def test_rows_until_the_context_is_full(self):
        for name, (_, _, count) in MODELS.items():
            with self.subTest(name):
                model, path = build(name)
                header, rows, said = run(run_transformers, "-m", path, "--prompt-ids", str(PROMPT))
                self.assertEqual(header["prompt"], [2] if name == "bart" else PROMPT)
                self.assertEqual(header["stop"], [2])
                self.assertEqual(len(rows), count * VOCAB)
                assert_rows(model, PROMPT, SENT, rows.reshape(count, VOCAB))
                self.assertEqual("context is full" in said, count < ALL_ROWS)
                self.assertEqual("without one" in said, name in ("roberta", "xlnet"))

    def test_going_back_and_new_prompts_give_the_bytes_of_fresh_runs(self):
        for name in MODELS:
            with self.subTest(name):
                path = build(name)[1]

                def answer(lines, prompt="c g a e", path=path):
                    return converse(run_transformers, lines, "-m", path, "-p", prompt)[0]

                # The first two requests stay within LongRoPE's length and the sliding window.
                lines = [5, 6, "back 1 7", 8, "back 0 9", *SENT[:8], "back 8 4", "back 2 3", 6]
                size = 4 * VOCAB
                expected = answer([5, 6]) + answer([5, 7, 8])[-2 * size :]
                expected += answer([9, *SENT[:8]])[-9 * size :]
                expected += answer([9, *SENT[:7], 4])[-size:]
                expected += answer([9, SENT[0], 3, 6])[-2 * size :]
                lines += ['text "z y"', 4, 5, "back 1 6"]
                expected += answer([4, 5], "z y") + answer([4, 6], "z y")[-size:]
                if name != "bart":
                    lines += ["prompt 3,4", 9]
                    expected += answer([9], "a b")
                self.assertEqual(answer(lines), expected)

    def test_going_back_costs_one_evaluation_if_the_cache_can_be_cut(self):
        for name, cost in {"gpt2": 1, "llama": 1, "mistral": 1, "bart": 1, "mamba": 4}.items():
            with self.subTest(name):
                model = build(name)[0]
                text = model_rows.Continuation(model, model_rows.generate_cached, PROMPT)
                text.run([5, 6, 7], lambda _: None)
                text.run([5, 6, 8], lambda _: None)  # includes the trial
                calls = []
                model.register_forward_hook(lambda *_, calls=calls: calls.append(1))
                text.run([5, 6, 9], lambda _: None)
                self.assertEqual(len(calls), cost)

    def test_batches_give_the_rows_of_whole_passes_or_are_not_offered(self):
        # Sequences are copied, cut, left out and started, and one passes the sliding window.
        steps = ["0,0,0,5 2,0,0,6", "0,0,1,7 2,2,1,8", [9, 4], "0,0,1,3 1,1,0,4 2,2,2,9"]
        steps += [f"1,1,{kept},{SENT[kept]} 2,2,{kept + 2},7" for kept in range(1, 9)]
        steps += ["0,2,3,8 1,1,9,4 2,2,3,5", "2,2,4,6"]
        lines = [f"batch {s}" if isinstance(s, str) else "batch 1 prompt 9,4" for s in steps]
        offered = []
        for name in MODELS:
            with self.subTest(name), mock.patch.dict("os.environ", SAMPLE_PARALLEL="3"):
                model, path = build(name)
                command = ["-m", path, "--prompt-ids", str(PROMPT)]
                if b'"batch"' not in converse(run_transformers, [], *command)[0]:
                    continue
                offered.append(name)
                out = io.BytesIO(converse(run_transformers, lines, *command)[0])
                held = {}
                for step in [PROMPT, *steps]:
                    if isinstance(step, list):
                        self.assertEqual(json.loads(out.readline()[9:])["prompt"], step)
                        new = {len(held) // 2: (step, [])}
                    else:
                        items = [map(int, item.split(",")) for item in step.split()]
                        new = {to: (held[s][0], [*held[s][1][:n], t]) for to, s, n, t in items}
                    held |= new
                    for prompt, tokens in new.values():
                        expected = whole_pass(model, prompt, tokens)
                        row = np.frombuffer(out.read(4 * VOCAB), "<f4")
                        np.testing.assert_allclose(row, expected, atol=1e-4 * expected.std())
                self.assertEqual(out.read(), b"")
                with self.assertRaisesRegex(ValueError, "does not continue a sequence"):
                    converse(run_transformers, ["batch 0,0,1,5"], *command)
        self.assertEqual(offered, ["llama", "mistral", "gpt2", "yarn", "mpt"])

    def test_a_text_is_scored(self):
        model, path = build("llama")
        file = Path(FOLDER.name, "text")
        file.write_bytes(b"\xef\xbb\xbfc g\r\na e\r\n")
        for flags, prompt, tokens in ([], [5], [9, 3, 7]), (["-p", "z"], [28], [5, 9, 3, 7]):
            header, floats, _ = run(run_transformers, "-m", path, "--score", str(file), *flags)
            rows = floats.reshape(header["rows"], VOCAB + 1)
            self.assertEqual(header["prompt"], prompt)
            self.assertEqual(rows[:, -1].view("<i4").tolist(), tokens)
            assert_rows(model, prompt, tokens, rows[:, :-1])

    def test_messages_come_between_the_system_message_and_the_prompt(self):
        path, file = build("llama")[1], Path(FOLDER.name, "messages")
        turns = [{"role": "user", "content": "b"}, {"role": "assistant", "content": "c"}]
        file.write_text(json.dumps({"messages": turns}))
        for flags, letters in ([], "ubac"), (["--system", "x", "-p", "d"], "sxubacud"):
            header, _, _ = run(run_transformers, "--m", path, "--messages", str(file), *flags)
            self.assertEqual(header["prompt"], [3 + ord(c) - ord("a") for c in letters])
        request = f"messages {json.dumps(turns[:1])}"
        output = converse(run_transformers, [request], "--m", path, "--system", "x")[0]
        self.assertIn(b'"prompt": [21, 26, 23, 4]', output)

    def test_half_precision_keeps_the_cache(self):
        _, path = build("llama")
        for dtype in ("float16", "bfloat16"):
            _, rows, said = run(run_transformers, "-m", path, "-p", "a b c d", "--dtype", dtype)
            self.assertEqual(len(rows), 13 * VOCAB)
            self.assertNotIn("without one", said)


class Dump(unittest.TestCase):
    def test_rows_of_prompts_of_unequal_length(self):
        prompts = {"c g a e b f": [5, 9, 3, 7, 4, 8], "z y": [28, 27]}
        for name in sorted(MODELS.keys() - {"bart"}):
            with self.subTest(name):
                model, path = build(name)
                flags = [f"--prompt={text}" for text in prompts]
                _, floats, _ = run(dump_logits, "--model", path, "--rows", "16", *flags)
                passages = floats.reshape(2, 8, VOCAB + 1)
                for prompt, passage in zip(prompts.values(), passages, strict=True):
                    assert_rows(model, prompt, passage[:, -1].view("<i4").tolist(), passage[:, :-1])


class Refusals(unittest.TestCase):
    def refuses(self, message, *command):
        with self.assertRaisesRegex(ValueError, message):
            run(*command)

    def test_masked_model(self):
        _, path = build("roberta", transformers.AutoModelForMaskedLM, is_decoder=False)
        self.refuses("is a masked model", run_transformers, "-m", path, "-p", "a")

    def test_model_without_its_head(self):
        _, path = build("llama", transformers.AutoModel)
        self.refuses("no weights for lm_head", run_transformers, "-m", path, "-p", "a")
        self.refuses("no weights for lm_head", dump_logits, "--model", path)

    def test_dump_of_a_model_with_an_encoder(self):
        self.refuses("has an encoder", dump_logits, "--model", build("bart")[1])

    def test_past_the_context(self):
        _, path = build("mpt")
        self.refuses(
            "17 tokens, but the context holds 16", run_transformers, "-m", path, "-p", "a " * 17
        )
        self.refuses("room for 16 rows", dump_logits, "--model", path, "--prompt=a", "--rows=17")

    def test_bad_requests(self):
        command = ["-m", build("llama")[1], "-p", "a"]
        for line, message in {
            "back 2 5": "from 0 to 1",
            "back 0": "is not an id",
            "prompt 1,32": "'32' is not an id",
            "text 5": "gives no prompt",
        }.items():
            with self.assertRaisesRegex(ValueError, message):
                converse(run_transformers, [4, line], *command)

    def test_bad_files(self):
        command, file = [run_transformers, "-m", build("llama")[1]], Path(FOLDER.name, "bad")
        for flag, content, message in (
            ("--score", b"a", "no token to score"),
            ("--score", b"a " * 18, "17 tokens to score, but the context has room for 16"),
            ("--score", b"\xff\xfea\0", "not UTF-8"),
            ("--messages", b"[", "not JSON"),
            ("--messages", b'[{"role":"user"}]', "list of messages"),
        ):
            file.write_bytes(content)
            self.refuses(message, *command, flag, str(file))

    def test_prompt_id_past_the_vocabulary(self):
        _, path = build("llama")
        self.refuses("'32' is not an id", run_transformers, "-m", path, "--prompt-ids", "1,32")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    with FOLDER, torch.no_grad():
        unittest.main()
