"""load(), judged by the arrays that were saved and by what `sample info` says of a file."""

import json
import subprocess
import tracemalloc
import unittest
import warnings
from pathlib import Path

import numpy as np
from logit_sample import load

ROOT = Path(__file__).parents[3]
ROWS = np.random.default_rng(1).normal(size=(6, 50)).astype(np.float32)


def pack(*arguments):
    subprocess.run(["sample", "pack", "-q", *arguments], check=True)


class Load(unittest.TestCase):
    def setUp(self):
        np.save("rows.npy", ROWS)
        Path("ids").write_text("5 4 3 2 1 0")

    def test_formats(self):
        np.savetxt("rows.csv", ROWS, delimiter=",")
        ROWS.tofile("-bare")
        pack("rows.npy", "--recorded", "ids", "--prompt-ids", "7,8", "-o", "rows.zst")
        for dump in load("rows.npy"), load(Path("rows.csv")), load("-bare", vocab_size=50):
            np.testing.assert_array_equal(dump.logits, ROWS, strict=True)
            self.assertEqual((dump.tokens.tolist(), dump.prompt.tolist()), ([-1] * 6, []))
        dump = load("rows.zst", rows="2:4")
        np.testing.assert_array_equal(dump.logits, ROWS[2:4])
        self.assertEqual((dump.tokens.tolist(), dump.prompt.tolist()), ([3, 2], [7, 8, 5, 4]))
        dump.logits[0] = next(iter(dump))[0][0] = 0

    def test_unlisted_logits_are_nan(self):
        pack("rows.npy", "--recorded", "ids", "--top", "3", "-o", "top.zst")
        known = np.sort(ROWS)[:, [-3]] <= ROWS
        known[range(6), range(5, -1, -1)] = True
        np.testing.assert_array_equal(load("top.zst").logits, np.where(known, ROWS, np.nan))

    def test_sequences(self):
        np.save("batch.npy", ROWS.reshape(2, 3, 50))
        np.testing.assert_array_equal(load("batch.npy", 1, batch_axis=0).logits, ROWS[3:])
        with self.assertRaisesRegex(ValueError, "several sequences"):
            _ = load("batch.npy", batch_axis=0).logits
        with self.assertRaisesRegex(IndexError, "has 2"):
            load("batch.npy", 2, batch_axis=0)

    def test_errors(self):
        Path("torn.npy").write_bytes(Path("rows.npy").read_bytes()[:-9])
        with self.assertRaisesRegex(ValueError, "torn.npy"):
            _ = load("torn.npy").logits
        with self.assertRaises(FileNotFoundError):
            load("absent")

    def test_stored_files(self):
        paths = [*ROOT.glob("tests/frozen/**/*.logits*"), *ROOT.glob("tests/dumps/server*")]
        self.assertGreater(len(paths), 12)
        for path in paths:
            with self.subTest(path), warnings.catch_warnings(action="ignore"):
                info = subprocess.check_output(["sample", "info", "--format=jsonl", path])
                lines = [json.loads(line) for line in info.splitlines()]
                dumps = [load(path, i) for i in range(sum(x["type"] == "header" for x in lines))]
                got = [(np.nanargmax(row), token) for dump in dumps for row, token in dump]
                rows = [line for line in lines if line["type"] == "row"]
                self.assertEqual(got, [(row["top"], row.get("recorded", -1)) for row in rows])

    def test_rows_come_one_at_a_time(self):
        dump = load(ROOT / "data/gpt2.logits.zst")
        tracemalloc.start()
        self.assertEqual(sum(len(row) for row, _ in dump), 47 * 50257)
        self.assertLess(tracemalloc.get_traced_memory()[1], 8 * 4 * 50257)
        tracemalloc.stop()


unittest.main()
