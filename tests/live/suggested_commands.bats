#!/usr/bin/env bats
# Each command that a reader's error suggests is run as it is printed, and must give the rows.
load ../common

python() {
    "$DEPS/venv/bin/python" "$@"
}

# advice BEFORE ARGUMENT...: the end of the error, from after the last BEFORE, with FILE filled in.
advice() {
    local message
    message=$(sample -q "${@:2}" 2>&1) && return 1
    contains "$message" "$1" || return
    message=${message##*"$1"}
    echo "${message//FILE/${*: -1}}"
}

# follows BEFORE FILE TOKENS: for a pipeline that ends with `sample`.
follows() {
    local command
    command=$(advice "$1" "$2") || return
    echo "$command"
    same "$(eval "${command/NAME/logits} -q --temp 0" | paste -s -d ' ')" "$3"
}

@test "the line for a PyTorch file converts what people save" {
    python - <<'END'
import torch

rows = torch.tensor([[1.0, 3, 2], [5, 0, 4]])
steps = tuple(row[None] for row in rows)
torch.save(rows[None].bfloat16().requires_grad_(), "forward.pt")
torch.save(steps, "generate.pt")
torch.save({"logits": list(steps), "sequences": torch.tensor([1, 0])}, "dict.pt")
END
    for file in *.pt; do
        rm -f logits.npy
        eval "$(advice 'convert it with: ' "$file")"
        same "$(tokens --temp 0 logits.npy)" '1 0'
    done
}

@test "the pipelines for archives and UTF-16 give the rows" {
    printf '1 3 2\n5 0 4\n' >logits
    for program in gzip xz bzip2 lz4; do
        "$program" -c logits >packed
        follows 'read it with: ' packed '1 0'
    done
    zstd -c logits | zstd -c >packed
    follows 'read it with: ' packed '1 0'
    python -m zipfile -c packed.zip logits
    follows 'or: ' packed.zip '1 0'
    python -c "import numpy; numpy.savez_compressed('packed', logits=numpy.loadtxt('logits'))"
    follows 'then: ' packed.npz '1 0'
    for encoding in UTF-16 UTF-16LE; do
        iconv -t $encoding logits >wide
        follows 'convert it with: ' wide '1 0'
    done
    { printf '\376\377' && iconv -t UTF-16BE logits; } >wide
    follows 'convert it with: ' wide '1 0'
}

@test "the pipelines for a column, a table and a header give the rows" {
    for text in '1\n3\n2\n' '1\r\n3\r\n2\r\n' 'logit\n1\n3\n2\n'; do
        printf %b "$text" >column
        follows 'join the lines: ' column 1
    done
    for text in 'id,logit\r\n0,1\r\n1,3\r\n2,2\r\n' 'token\tlogit\n0\t1\n1\t3\n' 'id; logit\n0; 1\n1; 3\n'; do
        printf %b "$text" >table
        follows 'join their logits: ' table 1
    done
    { printf abc && cat "$ROOT/tests/dumps/rows-f32.npy"; } >own
    command=$(advice 'read it with: ' --skip-bytes 3 own)
    same "$(eval "$command -q" | wc -l)" 12
}

@test "the lines for printouts, masks and arrays of objects give files that are read" {
    python - <<'END'
import subprocess
import numpy, pydantic

def advice(before, after, *arguments):
    message = subprocess.run(["sample", *arguments], capture_output=True, text=True).stderr
    return message.split(before)[1].split(after)[0]

Top = pydantic.create_model("Top", token=str, bytes=list[int], logprob=float)
Row = pydantic.create_model("Row", __base__=Top, top_logprobs=list[Top])
Logprobs = pydantic.create_model("Logprobs", content=list[Row])
Choice = pydantic.create_model("Choice", index=int, logprobs=Logprobs)
Answer = pydantic.create_model("Answer", choices=list[Choice])
no, ok = (dict(token=t, bytes=list(t.encode()), logprob=p) for t, p in (("No", -0.1), ("Ok", -3)))
answer = Answer(choices=[dict(index=0, logprobs=dict(content=[dict(ok, top_logprobs=[no, ok])]))])
with open("printout", "w") as out:
    print(answer, file=out)
exec(advice("as JSON: ", ", or json.dump", "printout"))

rows = numpy.array([[1.0, 3, 2], [5, 0, 4]], dtype=object)
numpy.save("objects.npy", rows)
numpy.save("rows.npy", eval(advice("; save ", " in its place", "objects.npy")))
mask = numpy.array([False, True, False])
numpy.save("mask.npy", mask)
numpy.save("ids.npy", eval(advice("; save ", "\n", "--ban", "@mask.npy", "rows.npy")))
END
    same "$(sample -q --temp 0 --format text answer.json)" No
    same "$(tokens --temp 0 --ban @ids.npy rows.npy)" '2 0'
}

@test "torch.topk is refused as a printout, and gives the top tokens when it is saved" {
    python - <<'END'
import numpy, safetensors.torch, torch

rows = torch.randn(50, 3000, generator=torch.Generator().manual_seed(1)).log_softmax(-1)
top = rows.topk(20, sorted=False)
numpy.save("rows.npy", rows)
numpy.save("values.npy", top.values.double())
numpy.save("ids.npy", top.indices.numpy().astype(">u2"))
safetensors.torch.save_file({"logprobs": top.values, "indices": top.indices}, "top.safetensors")
with open("printout", "w") as out:
    print(rows[0].topk(20), file=out)
END
    refuses "with --ids" printout
    expected=$(tokens -s 1 --top-k 10 rows.npy)
    same "$(wc -w <<<"$expected")" 50
    same "$(tokens -s 1 --top-k 10 top.safetensors)" "$expected"
    same "$(tokens -s 1 --top-k 10 --ids ids.npy values.npy)" "$expected"
}
