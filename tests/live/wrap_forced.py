"""wrap_forced.py COUNT SERVER: asks a chat model for JSON and for tool calls, COUNT times in all.

One more request runs into a reasoning budget. Prints a JSON line with the tokens of each answer.
"""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from wrap_server import serving

CITY = {"name": {"type": "string", "maxLength": 20}, "people": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": CITY, "required": list(CITY)}
TOOL = {"type": "function", "function": {"name": "save_city", "parameters": SCHEMA}}
# The model's own template has no tools.
TEMPLATE = """\
{% for tool in tools or [] %}Tool: {{ tool.function | tojson }}
{% endfor %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
CALL = {"name": "save_city", "arguments": '{"name": "Rome", "people": 2800000}'}
EXAMPLE = [
    {"role": "user", "content": "Save a city of Italy."},
    {"role": "assistant", "tool_calls": [{"type": "function", "function": CALL}]},
]
KINDS = [
    {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    {"tools": [TOOL], "tool_choice": "required"},
]
CHAINS = [
    {},
    {"top_k": 20, "top_p": 0.8, "min_p": 0, "temperature": 0.7, "presence_penalty": 1.5},
    {"top_k": 0, "top_p": 1, "dry_multiplier": 0.8, "xtc_probability": 0.5},
    {"temperature": 0},
    {"top_k": 64, "min_p": 0, "temperature": 1},
]
LANDS = ["France", "Japan", "Peru", "Egypt", "Canada", "India", "Kenya"]
BUDGET = {
    "prompt": "Let me think.",
    "reasoning_budget_tokens": 3,
    "reasoning_budget_start_tag": "<|im_start|>",
    "reasoning_budget_end_tag": " the cat",
    "reasoning_budget_message": "",
    "generation_prompt": "<|im_start|>",
    "seed": 1,
    "n_predict": 8,
    "return_tokens": True,
}


def post(url, request):
    with urllib.request.urlopen(url, json.dumps(request).encode()) as reply:
        return json.load(reply)


def chat(url, number):
    question = f"Save a city of {LANDS[number % len(LANDS)]}."
    request = {"seed": number, "return_tokens": True, "max_tokens": 48}
    request |= KINDS[number % len(KINDS)] | CHAINS[number % len(CHAINS)]
    example = EXAMPLE if "tools" in request else []
    request["messages"] = [*example, {"role": "user", "content": question}]
    answer = post(f"{url}/v1/chat/completions", request)
    return {"tokens": answer["__verbose"]["tokens"], "end": answer["choices"][0]["finish_reason"]}


server = [*sys.argv[2:], "-c", "4096", "--verbose", "--chat-template", TEMPLATE]
with serving(server) as url, ThreadPoolExecutor(4) as pool:
    for answer in pool.map(lambda number: chat(url, number), range(int(sys.argv[1]))):
        print(json.dumps(answer))
    print(json.dumps({"tokens": post(f"{url}/completion", BUDGET)["tokens"]}))
