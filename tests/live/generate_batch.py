"""Saves a padded batch from transformers' generate, as sample-guide(7) says to.

Its first sequence ends early, at a full stop (13), and a repeat penalty is on.
"""

import numpy
import torch
import transformers

name = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = transformers.AutoModelForCausalLM.from_pretrained(name)
texts = ["She closed the door and went to", "Once upon a time", "The"]
torch.manual_seed(1)
out = model.generate(
    **tokenizer(texts, padding=True, return_tensors="pt"),
    do_sample=True,
    top_p=0.9,
    temperature=0.8,
    repetition_penalty=1.02,
    max_new_tokens=20,
    eos_token_id=13,
    pad_token_id=tokenizer.pad_token_id,
    output_logits=True,
    output_scores=True,
    return_dict_in_generate=True,
)
numpy.save("raw.npy", torch.stack(out.logits))
numpy.save("scores.npy", torch.stack(out.scores))
numpy.save("ids.npy", out.sequences)
