"""record() round transformers' generate(), judged by generate()'s output and by the program."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import tempfile
import threading
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
import transformers
from logit_sample import for_generate, record
from tiny_model import BATCH, IDS, ONE, tiny_model
from transformers.generation import logits_process

OUTPUT = dict(max_new_tokens=12, output_logits=True, return_dict_in_generate=True)
CHAINS = [
    dict(do_sample=False, repetition_penalty=1.3, temperature=None),
    dict(do_sample=True),
    dict(do_sample=True, top_k=0, top_p=0.8, temperature=1.7, repetition_penalty=1.5),
    dict(do_sample=True, top_k=7, min_p=0.1, typical_p=0.9, sequence_bias=[[[4], 1.5]]),
    dict(do_sample=True, epsilon_cutoff=0.03, eta_cutoff=0.05, renormalize_logits=True),
    dict(do_sample=True, top_h=0.8, suppress_tokens=[0, 9], no_repeat_ngram_size=2),
    dict(
        do_sample=True, bad_words_ids=[[7], [2, 5], [6, 8]], eos_token_id=[3, 4], min_new_tokens=4
    ),
    dict(do_sample=True, eos_token_id=3, min_length=9, num_return_sequences=3),
    dict(do_sample=True, top_k=0, logits_processor=[logits_process.MinPLogitsWarper(0.3)]),
]


def sample(*arguments):
    return subprocess.run(["sample", *map(str, arguments)], capture_output=True, text=True)


def read(path):
    """The header, the rows and the tokens of a dump of whole rows."""
    line, _, body = Path(path).read_bytes().partition(b"\n")
    header = json.loads(line.removeprefix(b"LOGITS/1 "))
    records = list(struct.iter_unpack(f"<{header['vocab_size']}fi", body))
    return header, torch.tensor([r[:-1] for r in records]), [r[-1] for r in records]


class Record(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()), "new", "runs")
        self.model = tiny_model()

    def generate(self, inputs, seed=7, top=None, says=(), **settings):
        """Checks that the result is unchanged, and that just these warnings are given."""
        torch.manual_seed(seed)
        plain = self.model.generate(**inputs, **settings, **OUTPUT)
        state = torch.get_rng_state()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.manual_seed(seed)
            with record(self.model, self.folder, top=top) as recording:
                output = self.model.generate(**inputs, **settings, **OUTPUT)
        self.assertTrue(output.sequences.equal(plain.sequences))
        self.assertTrue(torch.stack(output.logits).equal(torch.stack(plain.logits)))
        self.assertTrue(torch.get_rng_state().equal(state))
        ours = [str(w.message) for w in caught if "logit_sample" in str(w.message)]
        self.assertEqual(len(ours), len(says), ours)
        for part, text in zip(says, ours, strict=True):
            self.assertIn(part, text)
        return output, recording.paths

    def replays(self, path, tokens):
        replay = sample("-q", "--replay", "--format", "ids", path)
        self.assertEqual([int(word) for word in replay.stdout.split()], tokens, replay.stderr)
        self.assertEqual(sample("check", "--replay", path).returncode, 0)

    def refused(self, path, cause):
        for command in [[], ["check"]]:
            result = sample(*command, "--replay", path)
            self.assertEqual(result.returncode, 2)
            self.assertIn(cause, result.stderr)

    def check_dumps(self, output, paths, prompts, stop=()):
        self.assertEqual(len(paths), len(output.sequences))
        rows = torch.stack(output.logits, 1)
        for i, path in enumerate(paths):
            made = output.sequences[i, -rows.shape[1] :].tolist()
            made = made[: min([made.index(t) + 1 for t in stop if t in made], default=None)]
            header, stored, tokens = read(path)
            self.assertEqual(header["prompt"], prompts[i * len(prompts) // len(paths)])
            self.assertEqual(tokens, made)
            self.assertTrue(stored.equal(rows[i, : len(made)]))
            self.replays(path, made)

    def test_each_sequence_has_its_raw_rows_and_replays(self):
        lengths = set()
        for seed, chain in enumerate(CHAINS):
            for inputs, prompts in [(ONE, [[1, 2, 1, 2]]), (BATCH, [[5, 6], [1, 2, 1, 2]])]:
                with self.subTest(chain=chain, prompts=prompts):
                    output, paths = self.generate(inputs, 2**40 + seed, **chain)
                    stop = torch.tensor(chain.get("eos_token_id", [])).flatten().tolist()
                    self.check_dumps(output, paths, prompts, stop)
                    lengths |= {len(read(path)[2]) for path in paths}
        self.assertGreater(len(lengths), 2)

    def test_the_models_own_settings_count(self):
        self.model = tiny_model(do_sample=True, top_k=3, temperature=0.5)
        _, (path,) = self.generate(ONE, temperature=2.0)
        flags = "--as transformers@5.27 --top-k 3 --temp 2.0 --seed 7"
        self.assertEqual(read(path)[0]["args"], flags.split())

    def test_an_encoder_and_decoder(self):
        sizes = dict(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        config = transformers.T5Config(decoder_start_token_id=0, **sizes, **IDS)
        self.model = transformers.T5ForConditionalGeneration(config).eval()
        self.check_dumps(*self.generate(BATCH, do_sample=True, repetition_penalty=2.0), [[0]])

    def test_our_own_sampler(self):
        with record(self.model, self.folder) as recording:
            arguments = for_generate(BATCH, top_p=0.9, presence_penalty=1, logit_bias={3: 1})
            output = self.model.generate(**arguments, **OUTPUT)
        self.check_dumps(output, recording.paths, [[5, 6], [1, 2, 1, 2]])

    def test_our_own_sampler_after_the_models_processors(self):
        self.model = tiny_model(repetition_penalty=3.0, forced_eos_token_id=9)
        with record(self.model, self.folder) as recording:
            output = self.model.generate(**for_generate(BATCH, typical_p=0.9), **OUTPUT)
        for path, ids in zip(recording.paths, output.sequences.tolist(), strict=True):
            self.replays(path, ids[4:])

    def test_later_calls_after_one_seed(self):
        torch.manual_seed(3)
        self.model.generate(**BATCH, do_sample=True, **OUTPUT)
        for _ in range(2):
            with record(self.model, self.folder) as recording:
                output = self.model.generate(**ONE, do_sample=True, **OUTPUT)
            self.check_dumps(output, recording.paths, [[1, 2, 1, 2]])

    def test_a_seed_that_cannot_be_known(self):
        def draw_once(input_ids, scores):
            if input_ids.shape[1] == 8:
                torch.rand(1)
            return torch.tensor([False])

        _, paths = self.generate(
            ONE, do_sample=True, stopping_criteria=[draw_once], says=["meanwhile"]
        )
        with self.assertWarnsRegex(RuntimeWarning, "other uses since"):  # noqa: SIM117
            with record(self.model, self.folder) as recording:
                self.model.generate(**ONE, do_sample=True, **OUTPUT)
        for path in paths + recording.paths:
            header, _, tokens = read(path)
            self.assertEqual((len(tokens), header["args"][-2:]), (12, ["--top-k", "50"]))
            self.assertIn("the seed is unknown", sample("info", path).stdout)
            self.assertEqual(sample("check", "--replay", path).returncode, 0)

    def test_chains_without_flags(self):
        class TopKLogitsWarper(logits_process.TopKLogitsWarper):
            pass

        def in_place(input_ids, scores):
            return scores.mul_(2)

        for cause, settings in [
            ("function", dict(logits_processor=[in_place])),
            ("TopKLogitsWarper", dict(logits_processor=[TopKLogitsWarper(3)])),
            ("usual place", dict(logits_processor=[logits_process.TopPLogitsWarper(0.5)])),
            ("SequenceBias", dict(sequence_bias=[[[1, 2], 3.0]])),
            ("PrefixConstrained", dict(prefix_allowed_tokens_fn=lambda i, ids: [1, 2])),
        ]:
            with self.subTest(cause):
                output, (path,) = self.generate(ONE, do_sample=True, says=[cause], **settings)
                self.refused(path, cause)
                scale = 2 if cause == "function" else 1
                self.assertTrue((read(path)[1] * scale).equal(torch.cat(output.logits)))

    def test_padding_that_an_ngram_counts(self):
        settings = dict(no_repeat_ngram_size=2, sequence_bias=[[[0], 3.0]], do_sample=True)
        output, (padded, whole) = self.generate(BATCH, says=["padding"], **settings)
        self.refused(padded, "padding")
        self.replays(whole, output.sequences[1, 4:].tolist())
        header, _, tokens = read(padded)
        self.assertEqual(header["unreplayable_from"], tokens.index(0) + 1)

    def test_beams_and_assistants_give_the_rows_of_the_result(self):
        for cause, inputs, settings in [
            ("beam search", BATCH, dict(num_beams=3, num_return_sequences=2, eos_token_id=3)),
            ("assisted", ONE, dict(prompt_lookup_num_tokens=3)),
            ("assisted", ONE, dict(assistant_model=tiny_model(2), do_sample=True, top_k=5)),
            ("assisted", ONE, dict(assistant_model=self.model)),
        ]:
            with self.subTest(settings):
                output, paths = self.generate(inputs, says=[cause], **settings)
                self.assertEqual(len(paths), len(output.sequences))
                for path, ids in zip(paths, output.sequences.tolist(), strict=True):
                    header, rows, tokens = read(path)
                    self.assertEqual(tokens, ids[4 : 4 + len(tokens)])
                    self.assertTrue(len(tokens) == 12 or tokens[-1] == 3)
                    text = torch.tensor([header["prompt"] + tokens[:-1]])
                    expected = self.model(text).logits[0, -len(tokens) :]
                    if header.get("log_probs"):
                        expected = expected.log_softmax(-1)
                    torch.testing.assert_close(rows, expected, atol=1e-4, rtol=0)
                    self.refused(path, cause)

    def test_top_lists_what_pack_would(self):
        self.model.lm_head.register_forward_hook(lambda *given: (given[2] * 2).round())
        chain = dict(do_sample=True, top_k=0)
        _, (whole,) = self.generate(ONE, **chain)
        for top in (1, 5, 12):
            _, (path,) = self.generate(ONE, top=top, **chain)
            packed = self.folder / f"{top}.packed"
            self.assertEqual(sample("pack", "--top", top, "-o", packed, whole).returncode, 0)
            ours, theirs = (
                sample("explain", "--rows", ":", "--seed", 1, "--n-probs", 12, dump).stdout
                for dump in (path, packed)
            )
            self.assertIn("recorded", ours)
            self.assertEqual(ours, theirs)

    def test_top_replays(self):
        output, paths = self.generate(BATCH, top=6, do_sample=True, top_k=4, top_p=0.9)
        for path, ids in zip(paths, output.sequences.tolist(), strict=True):
            self.replays(path, ids[4:])

    def test_names_and_permissions(self):
        paths = self.generate(BATCH)[1] + self.generate(BATCH)[1]
        self.assertEqual(paths, sorted(map(str, self.folder.iterdir())))
        self.assertRegex(paths[3], r"/\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ-0004\.logits$")
        modes = [os.stat(path).st_mode & 0o777 for path in [self.folder, *paths]]
        self.assertEqual(modes, [0o700] + [0o600] * 4)

    def test_no_file_is_replaced_and_the_folder_is_listed_once(self):
        with mock.patch("time.strftime", return_value="Z"):
            self.generate(ONE)
            taken = self.folder / "Z-0002.logits"
            taken.write_text("mine")
            with mock.patch("os.listdir", side_effect=AssertionError):
                self.assertEqual(self.generate(ONE)[1], [f"{self.folder}/Z-0003.logits"])
            self.assertEqual(taken.read_text(), "mine")
            shutil.rmtree(self.folder)
            self.assertEqual(self.generate(ONE)[1], [f"{self.folder}/Z-0001.logits"])

    def test_a_full_disk_leaves_whole_rows_and_fails_the_block_at_its_end(self):
        output, (path,) = self.generate(ONE)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with self.assertRaises(OSError), record(self.model, self.folder) as recording:
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(path) - 60, limits[1]))
            try:
                with warnings.catch_warnings(), mock.patch("sys.stderr"):
                    warnings.simplefilter("error", RuntimeWarning)
                    made = self.model.generate(**ONE, **OUTPUT)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            self.model.generate(**ONE, **OUTPUT)
        self.assertTrue(made.sequences.equal(output.sequences))
        self.assertEqual([len(read(path)[2]) for path in recording.paths], [10, 12])

    def test_no_folder_fails_before_the_block(self):
        self.folder.parent.write_text("")
        with self.assertRaises(OSError), record(self.model, self.folder):
            self.fail()

    def test_blocks_overlap_and_leave_in_any_order(self):
        before = set(vars(self.model))
        for first in 0, 1:
            folders = [self.folder / f"{first}{name}" for name in "ab"]
            blocks = [record(self.model, folder) for folder in folders]
            recordings = [block.__enter__() for block in blocks]
            generate = self.model.generate
            for leaving in first, 1 - first:
                torch.manual_seed(1)
                self.model.generate(**ONE, do_sample=True, **OUTPUT)
                blocks[leaving].__exit__(None, None, None)
            self.assertEqual(set(vars(self.model)), before)
            generate(**ONE, **OUTPUT)
            self.assertEqual([len(os.listdir(folders[i])) for i in (first, 1 - first)], [1, 2])
            for path in recordings[0].paths + recordings[1].paths:
                self.replays(path, read(path)[2])

    def test_a_thread_with_a_block_of_its_own_records_only_there(self):
        together = threading.Barrier(2, timeout=60)

        def work(name, inputs):
            with record(self.model, self.folder / name) as recording:
                together.wait()
                self.model.generate(**inputs, **OUTPUT)
                together.wait()
            return len(recording.paths)

        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(list(pool.map(work, "ab", [ONE, BATCH])), [1, 2])
        self.assertNotIn("generate", vars(self.model))

    def test_a_killed_process_leaves_its_rows(self):
        def kill(module, arguments):
            steps.append(1)
            if len(steps) == 5:
                os.kill(os.getpid(), signal.SIGKILL)

        if (child := os.fork()) == 0:
            try:
                steps = []
                self.model.register_forward_pre_hook(kill)
                with record(self.model, self.folder):
                    self.model.generate(**ONE, **OUTPUT)
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], signal.SIGKILL)
        (path,) = self.folder.iterdir()
        self.replays(path, self.model.generate(**ONE, max_new_tokens=4)[0, 4:].tolist())

    def test_threads_a_wrapper_and_the_model_afterwards(self):
        before = set(vars(self.model))
        with record(torch.nn.Sequential(self.model), self.folder) as recording:
            threads = [
                threading.Thread(target=self.model.generate, kwargs={**inputs, **OUTPUT})
                for inputs in (ONE, BATCH)
            ]
            for step in ("start", "join"):
                for thread in threads:
                    getattr(thread, step)()
        self.assertEqual(set(vars(self.model)), before)
        self.model.generate(**ONE, **OUTPUT)
        self.assertEqual(len(os.listdir(self.folder)), 3)
        for path in recording.paths:
            self.replays(path, read(path)[2])

    def test_a_loop_that_we_cannot_see(self):
        with self.assertWarnsRegex(RuntimeWarning, "nothing was recorded"):  # noqa: SIM117
            with (
                self.assertRaisesRegex(ValueError, "loop of its own"),
                record(self.model, self.folder),
            ):
                self.model.generate(**ONE, custom_generate=lambda model, ids, **more: ids)

    def test_a_method_that_was_looked_up_before_the_block(self):
        generate = self.model.generate
        refused = self.assertRaisesRegex(ValueError, "inside the block")
        with refused, record(self.model, self.folder) as recording:
            with self.assertWarnsRegex(RuntimeWarning, "inside the block"):
                generate(**ONE, num_beams=2, **OUTPUT)
            output = generate(**ONE, **OUTPUT)
        self.check_dumps(output, recording.paths, [[1, 2, 1, 2]])

    def test_bad_arguments(self):
        with self.assertRaisesRegex(TypeError, "no transformers model"), record("gpt2", "runs"):
            pass
        with self.assertRaisesRegex(ValueError, "at least 1"), record(self.model, "runs", top=0):
            pass


torch.set_num_threads(1)
unittest.main()
