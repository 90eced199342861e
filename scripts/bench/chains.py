"""The chains that the benchmark times, as flags that llama.cpp and sample both take.

Each names every stage that llama.cpp turns on by default, so it means the same to both.
"""

# llama.cpp's default, and the same with top-k off.
USUAL = "--top-k 40 --top-p 0.95 --min-p 0.05 --temp 0.8"
LONG = "--top-k 0 --top-p 0.95 --min-p 0.05 --temp 0.8"

# What model cards and users' guides ask for.
IN_WIDE_USE = {
    "usual": USUAL,
    "long": LONG,
    "Gemma": "--top-k 64 --top-p 0.95 --min-p 0 --temp 1",
    "Qwen": "--top-k 20 --top-p 0.8 --min-p 0 --temp 0.7 --presence-penalty 1.5",
    "DeepSeek": "--top-k 0 --top-p 0.95 --min-p 0 --temp 0.6",
    "gpt-oss": "--top-k 0 --top-p 1 --min-p 0 --temp 1",
    "roleplay": "--top-k 0 --top-p 1 --min-p 0.05 --temp 1 --dry-multiplier 0.8"
    " --xtc-probability 0.5",
    "mirostat": "--top-k 0 --top-p 1 --min-p 0 --temp 0.8 --mirostat 2",
}
