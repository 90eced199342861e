"""A model of twelve tokens, and inputs for it."""

import torch
import transformers

BATCH = dict(
    input_ids=torch.tensor([[0, 0, 5, 6], [1, 2, 1, 2]]),
    attention_mask=torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]]),
)
ONE = dict(input_ids=BATCH["input_ids"][1:])
IDS = dict(vocab_size=12, bos_token_id=None, eos_token_id=None, pad_token_id=0)


def tiny_model(seed=1, **generation):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, initializer_range=0.2, **IDS)
    model = transformers.GPT2LMHeadModel(config).eval()
    for name, value in generation.items():
        setattr(model.generation_config, name, value)
    return model
