"""logit_sample.Sampler"""

import copy
import ctypes
import importlib.util
import json
import os
import signal
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from command_line import DTYPES, tokens
from logit_sample import Sampler, sample_batch

SIZE = 1029
torch.manual_seed(1)
ROWS = torch.randn(40, SIZE)
ROWS[:, 28::200] += 7


def run(sampler, rows=ROWS, **more):
    return [sampler.sample(row, **more) for row in rows]


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Tokens(unittest.TestCase):
    def test_every_kind_of_row(self):
        for dtype in DTYPES:
            rows = ROWS.to(dtype)
            expected = tokens(rows, *["--seed", 5, "--top-p", 0.95, "--min-p", 0.05, "--temp", 0.8])
            kinds = [rows, rows[:, None], rows.clone().requires_grad_(), rows.T.contiguous().T]
            if dtype != torch.bfloat16:
                fixed = rows.numpy().copy()
                fixed.flags.writeable = False
                kinds += [fixed, fixed[:, None], np.asfortranarray(fixed)]
            for kind in kinds:
                sampler = Sampler(SIZE, seed=5, top_p=0.95, min_p=0.05, temp=0.8)
                self.assertEqual(run(sampler, kind), expected)

    def test_bfloat16_as_mlx_has_it(self):
        """Its buffer has 2-byte items, and only the dtype's text tells what they are."""
        rows = ROWS.bfloat16()
        kind = type("Array", (ctypes.c_uint16 * SIZE,), dict(dtype="mlx.core.bfloat16"))
        kinds = [[kind(*row.view(torch.uint16).tolist()) for row in rows]]
        if importlib.util.find_spec("mlx"):
            mx = importlib.import_module("mlx.core")
            kinds.append(mx.array(ROWS.numpy()).astype(mx.bfloat16))
        for kind in kinds:
            self.assertEqual(run(Sampler(SIZE, seed=5), kind), tokens(rows, "--seed", 5))

    def test_rows_near_probabilities_are_logits(self):
        sampler = Sampler(2)
        self.assertRaisesRegex(ValueError, "probabilities", sampler.top, torch.tensor([0.1, 0.2]))
        for row in [0, 1], [0, 0], [0.5, 0.6], [1.5, -0.5], [0.1, 0.2]:
            row = torch.tensor(row).float()
            self.assertAlmostEqual(sampler.top(row)[0][1], float(row.softmax(0).max()), 6)
        self.assertRaisesRegex(ValueError, "probabilities", sampler.top, torch.tensor([0.3, 0.7]))
        row = torch.tensor([0.97, 0.01, 0.01, 0.01])
        sampler = Sampler(4, values="logits").clone()
        self.assertAlmostEqual(sampler.top(row, 1)[0][1], float(row.softmax(0)[0]), 6)

    def test_settings(self):
        cases = {
            "--as llama.cpp --top-k 3": dict(top_k=np.int64(3), as_="llama.cpp"),
            "--as transformers": dict(engine="transformers", top_p=None),
            "--allow 100-699 --ban 228,428": dict(allow=range(100, 700), ban={228, 428}),
            "--ban 0,1,28": dict(ban=[0, 0, 1, 28]),
            "--ban 28,228": dict(ban=torch.tensor([28, 228])),
            "--ban 28,600-": dict(ban="28,600-", kernel="reference"),
            "-l 28+1.5 -l 228-inf": dict(logit_bias={28: 1.5, "228": -np.inf}),
            "--ban-sequence 28,228 --ban-sequence 428": dict(ban_sequence=[[28, 228], [428]]),
            "--samplers temp;top_p --temp 3 --top-p 0.2": dict(
                samplers=["temp", "top_p"], temp=3, top_p=np.float32(0.2)
            ),
            "--presence-penalty 2 --prompt-ids 28,228": dict(
                presence_penalty=2, prompt=torch.tensor([[28, 228]])
            ),
        }
        plain = run(Sampler(SIZE, seed=5))
        for flags, settings in cases.items():
            with self.subTest(flags):
                expected = tokens(ROWS, "--seed", 5, *flags.split())
                self.assertEqual(run(Sampler(SIZE, seed=5, **settings)), expected)
                self.assertNotEqual(expected, plain)

    def test_texts_break_repeats(self):
        texts = [f"t{token}" for token in range(SIZE)]
        texts[28], texts[228] = "\\n", "none"
        Path("vocab.json").write_text(json.dumps({text: i for i, text in enumerate(texts)}))
        dry = dict(seed=5, dry_multiplier=5, dry_allowed_length=1, texts=texts)
        flags = "--seed 5 --dry-multiplier 5 --dry-allowed-length 1 --vocab vocab.json"
        flags += r" --dry-sequence-breaker \\n --dry-sequence-breaker non"
        expected = tokens(ROWS, *flags.split())
        self.assertEqual(run(Sampler(SIZE, dry_sequence_breaker=["\\n", "none"], **dry)), expected)
        self.assertNotEqual(run(Sampler(SIZE, dry_sequence_breaker=[], **dry)), expected)
        dry["texts"] = Sampler(SIZE, texts=texts)
        self.assertEqual(run(Sampler(SIZE, dry_sequence_breaker=["\\n", "none"], **dry)), expected)

    def test_batches(self):
        """Four sequences take every fourth row, each with a mask of its own."""
        masks = torch.tensor([[-1], [0x1FFF0000], [0x10001000], [-2]]).int().repeat(1, 33)
        steps = ROWS.view(10, 4, SIZE)
        narrow = steps.permute(2, 0, 1).contiguous().permute(1, 2, 0).bfloat16()
        for kind in steps, narrow, steps.flip(1).numpy()[:, ::-1]:
            batch, alone = (
                [Sampler(SIZE, seed=i, top_p=0.9, repeat_penalty=1 + i) for i in range(4)]
                for _ in range(2)
            )
            for rows in kind:
                expected = [s.sample(*own) for s, *own in zip(alone, rows, masks, strict=True)]
                self.assertEqual(sample_batch(batch, rows, masks, accept=False), expected)
                with self.assertRaisesRegex(ValueError, "row 3: no candidate"):
                    sample_batch(batch, rows, masks * torch.tensor([[1], [1], [1], [0]]).int())
                self.assertEqual(sample_batch(batch, rows, masks), expected)
        for part, *arguments in [
            ("of its own", batch[:1] * 4, steps[0]),
            ("at least one", [], ROWS[:0]),
            (r"rows of 4 samplers .* \[4, N\]", batch, ROWS),
            ("masks of 4 samplers", batch, steps[0], masks[0]),
            ("row 1: the workspace", [batch[0], Sampler(5)], ROWS[:2]),
        ]:
            self.assertRaisesRegex(ValueError, part, sample_batch, *arguments)

    def test_logprobs(self):
        row = ROWS[0].clone()
        row[5:1000] = -np.inf
        exact = row.double().log_softmax(0)
        ids, values = zip(*Sampler(SIZE, top_k=1).logprobs(row, [3, 7], 2**60), strict=True)
        self.assertEqual(list(ids), [3, 7, *exact.topk(34).indices.tolist()])
        np.testing.assert_allclose(values, exact[list(ids)], rtol=0, atol=2e-5)
        self.assertRaisesRegex(ValueError, "no token", Sampler(SIZE).logprobs, row, [SIZE])

    def test_masks(self):
        bits = np.zeros(33 * 32, dtype=bool)
        bits[100:1000] = True
        words = np.packbits(bits, bitorder="little").view(np.int32)
        expected = tokens(ROWS, "--seed", 5, "--allow", "100-999")
        tensor = torch.from_numpy(words)
        padded = np.pad(words, (0, 2))
        for mask in words, words.view(np.uint32), tensor[None], tensor.view(torch.uint32), padded:
            self.assertEqual(run(Sampler(SIZE, seed=5), mask=mask), expected)

    def test_draw_clone_seek_and_reset(self):
        expected = tokens(ROWS, "--seed", 5, "--repeat-penalty", 1.2, "--mirostat", 2)
        sampler = Sampler(SIZE, seed=5, repeat_penalty=1.2, mirostat=2)
        for row, token in zip(ROWS[:20], expected, strict=False):
            sampler.draw(ROWS[-1], chosen=28)
            self.assertEqual(sampler.draw(row), token)
            sampler.accept(np.int64(token))
        for twin in sampler.clone(), copy.copy(sampler), copy.deepcopy(sampler), sampler:
            self.assertEqual(run(twin, ROWS[20:]), expected[20:])
        sampler.reset(seed=6)
        self.assertNotEqual(run(sampler), expected)
        sampler.reset()
        self.assertEqual(run(sampler), expected)

        sampler = Sampler(SIZE)
        seed = sampler.seed
        sampler.seek(20)
        self.assertEqual(run(sampler, ROWS[20:]), tokens(ROWS, "--seed", seed)[20:])
        sampler.reset()
        self.assertNotEqual(sampler.seed, seed)

    def test_top(self):
        ids, p = zip(*Sampler(SIZE, top_k=4).top(ROWS[0], 2**60), strict=True)
        best = ROWS[0].topk(4)
        self.assertEqual(list(ids), best.indices.tolist())
        np.testing.assert_allclose(p, best.values.softmax(0), rtol=1e-5)


class Refusals(unittest.TestCase):
    def test_rows_and_masks(self):
        sampler, row = Sampler(SIZE, seed=5), ROWS[0]
        words = torch.zeros(33, dtype=torch.int32)
        wide = torch.zeros(2 * SIZE)
        for exception, part, *arguments in [
            (TypeError, "not torch.float64", row.double()),
            (TypeError, "not float64", row.double().numpy()),
            (TypeError, "not torch.int32", row.int()),
            (TypeError, "not >f4", row.numpy().astype(">f4")),
            (TypeError, "not object", row.numpy().astype(object)),
            (TypeError, "not datetime64", np.zeros(SIZE, "datetime64[s]")),
            (TypeError, "not list", row.tolist()),
            (TypeError, "not NoneType", None),
            (ValueError, "1028 logits", row[1:]),
            (ValueError, "no data", row[:0]),
            (ValueError, "shape", ROWS),
            (ValueError, "shape", ROWS.numpy()),
            (ValueError, "shape", row[0]),
            (ValueError, "shape", np.float32(1)),
            (ValueError, "mask is not contiguous", row, wide.int()[:66:2]),
            (ValueError, "probabilities", row.softmax(0).repeat_interleave(2)[::2]),
            (ValueError, "stride", np.zeros(SIZE, "f4,i1")["f0"]),
            (ValueError, "contiguous", row[:1].expand(SIZE)),
            (ValueError, "contiguous", row.numpy()[::-1]),
            (ValueError, "aligned", np.frombuffer(bytes(4 * SIZE + 1), np.float32, offset=1)),
            (ValueError, "CPU", row.to("meta")),
            (ValueError, "token 0 is NaN", row * np.nan),
            (TypeError, "mask must be int32", row, row > 0),
            (TypeError, "mask must be int32", row, words.long().numpy()),
            (ValueError, "a bit for each token", row, np.ones(SIZE, "i4")),
            (ValueError, "a bit for each token", row, (row > 0).int()[:1000]),
            (ValueError, "list of ids", row, np.arange(100, dtype="u4")),
            (ValueError, "probabilities", row.softmax(0)),
            (ValueError, "probabilities", row.softmax(0).bfloat16()),
            (ValueError, "probabilities", row.softmax(0).clamp(max=0.01).half().numpy()),
            (ValueError, "32 words", row, words[1:]),
            (ValueError, "no data", row, words[:0]),
            (ValueError, "no candidate", row, words),
        ]:
            with self.subTest(part), self.assertRaisesRegex(exception, part):
                sampler.sample(*arguments)
        for token in -1, SIZE, 2**32, 2**70:
            self.assertRaisesRegex(ValueError, "no token", sampler.accept, token)
            self.assertRaisesRegex(ValueError, "no token", sampler.reset, [token])
        self.assertRaises(TypeError, sampler.accept, 1.0)
        self.assertEqual(run(sampler), tokens(ROWS, "--seed", 5))

    def test_settings(self):
        for exception, part, settings in [
            (ValueError, "^top_p: 1.5 is above the maximum, 1", dict(top_p=1.5)),
            (ValueError, "no setting named 'top_q'", dict(top_q=1)),
            (ValueError, "^engine: ", dict(engine="none")),
            (ValueError, "^kernel: ", dict(kernel="none")),
            (ValueError, "^ban: there is no token", dict(ban=[SIZE])),
            (ValueError, "lists no token", dict(allow=[])),
            (ValueError, "no token 1029", dict(texts=["a"] * (SIZE + 1))),
            (TypeError, "^temp: ", dict(temp=[1, 2])),
            (TypeError, "^ban: ", dict(ban=[1.5])),
            (TypeError, "boolean", dict(allow=ROWS[0] > 0)),
            (ValueError, "^allow: this is a mask", dict(allow=np.ones(SIZE, "i4"))),
            (ValueError, "^allow: this is a mask", dict(allow=[0] * 32 + [16])),
            (ValueError, "^ban: this is a mask", dict(ban=(ROWS[0] > 0).long())),
            (ValueError, "^ban: this is a mask", dict(ban=(ROWS[0] > 0).float())),
            (ValueError, "^stop_token: this is a mask", dict(stop_token=bytes(SIZE))),
            (ValueError, "sequence breakers", dict(dry_multiplier=0.8)),
            (TypeError, "^texts: ", dict(texts={"b": 1, "a": 0})),
            (ValueError, "no token texts", dict(texts=Sampler(SIZE))),
            (ValueError, "vocabulary of 1,", dict(texts=Sampler(1, texts=["a"]))),
            (ValueError, "^values: ", dict(values="probs")),
            (ValueError, "needs logits", dict(values="logprobs", repeat_penalty=1.1)),
        ]:
            with self.subTest(part), self.assertRaisesRegex(exception, part):
                Sampler(SIZE, **settings)
        for size in 0, -1, 2**24 + 1:
            self.assertRaises(ValueError, Sampler, size)


class Resources(unittest.TestCase):
    def test_threads_take_turns_on_one_sampler(self):
        rows = ROWS[:1].expand(500, SIZE)
        shared, alone = (Sampler(SIZE, seed=5, repeat_penalty=1.2) for _ in range(2))
        with ThreadPoolExecutor(4) as pool:
            drawn = sum(pool.map(run, [shared] * 4, [rows] * 4), [])
        self.assertEqual(sorted(drawn), sorted(run(alone, rows.repeat(4, 1))))

    def test_batches_in_opposite_orders_do_not_wait_for_each_other(self):
        samplers = [Sampler(SIZE, temp=0) for _ in ROWS]
        with ThreadPoolExecutor(2) as pool:
            drawn = pool.map(sample_batch, [samplers, samplers[::-1]] * 100, [ROWS] * 200)
            self.assertEqual(list(drawn), [ROWS.argmax(1).tolist()] * 200)

    def test_a_child_samples_after_a_fork_in_the_middle_of_a_call(self):
        sampler, row, done = Sampler(2**18, top_p=0.9), torch.randn(2**18).numpy(), []

        def keep_sampling():
            while not done:
                sampler.sample(row)

        with ThreadPoolExecutor(1) as pool:
            pool.submit(keep_sampling)
            try:
                for _ in range(10):
                    if (child := os.fork()) == 0:
                        signal.alarm(10)
                        os._exit(sampler.sample(row) < 0)
                    self.assertEqual(os.waitpid(child, 0)[1], 0)
            finally:
                done.append(True)

    def test_the_gil_is_released(self):
        """With so long an interval, the other thread runs only if a call lets it."""
        sampler, row = Sampler(2**18), np.zeros(2**18, np.float32)
        go, ran = threading.Event(), []
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: ran.append(go.wait())).start()
        go.set()
        self.assertTrue(any(sampler.sample(row) >= 0 and ran for _ in range(10000)))

    def test_samplers_share_a_workspace_and_nothing_leaks(self):
        row = torch.randn(2**18) * 4
        array = row.numpy()
        before = resident_mb(), sys.getrefcount(row), sys.getrefcount(array)
        samplers = [Sampler(2**18, top_p=0.9) for _ in range(1000)]
        for sampler in samplers:
            self.assertEqual(sampler.draw(array), sampler.sample(row))
        self.assertLess(resident_mb() - before[0], 32)
        self.assertEqual((sys.getrefcount(row), sys.getrefcount(array)), before[1:])


unittest.main()
