"""Generates with llama-cpp-python, and prints the tokens of each sequence on a line."""

import itertools
import sys

import llama_cpp

model = llama_cpp.Llama(sys.argv[1], n_threads=1, n_threads_batch=1, seed=5, verbose=False)
for settings in (
    {"top_k": 0},
    {"temp": 0},
    {"top_k": 0, "repeat_penalty": 1.5},
    {"mirostat_mode": 2},
    {"logits_processor": llama_cpp.LogitsProcessorList([lambda _, logits: -logits])},
):
    print(*itertools.islice(model.generate([1, 297, 319], **settings), 20))
