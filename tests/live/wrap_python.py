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
):
    print(*itertools.islice(model.generate([1, 297, 319], **settings), 20))

# As its server calls it.
for request in (
    {"logit_bias": {300: 2.5, 298: -100}},
    {"grammar": llama_cpp.LlamaGrammar.from_string("root ::= [a-z ]{99}")},
    {"logits_processor": llama_cpp.LogitsProcessorList([lambda _, logits: -logits])},
):
    print(ascii(model([1, 297, 319], repeat_penalty=1.1, **request)["choices"][0]["text"]))

# As the newest server does under speculative decoding: save the chain, draw, and go back.
chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
llama_cpp.llama_sampler_chain_add(chain, llama_cpp.llama_sampler_init_xtc(0.5, 0.01, 0, 2**32 - 1))
llama_cpp.llama_sampler_chain_add(chain, llama_cpp.llama_sampler_init_dist(2**32 - 1))
for _ in range(5):
    llama_cpp.llama_sampler_sample(chain, model.ctx, -1)
    saved = llama_cpp.llama_sampler_clone(chain)
    llama_cpp.llama_sampler_sample(chain, model.ctx, -1)
    llama_cpp.llama_sampler_copy(saved, chain)
    llama_cpp.llama_sampler_free(saved)
llama_cpp.llama_sampler_sample(chain, model.ctx, -1)
