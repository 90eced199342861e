"""greedy.py MODEL COUNT PROMPT [chat]: the ids of transformers' own greedy generate()."""

import sys

import transformers

name, count, prompt, *chat = sys.argv[1:]
seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
loader = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
if chat:
    messages = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
else:
    inputs = tokenizer(prompt, return_tensors="pt")
ids = loader.from_pretrained(name).generate(**inputs, do_sample=False, max_new_tokens=int(count))
print(*ids[0, 1 if seq2seq else inputs.input_ids.shape[1] :].tolist())
