# Writes small .npy and safetensors files to standard output.

# integers BYTES NUMBER...
integers() {
    local number i
    for number in "${@:2}"; do
        for ((i = 0; i < $1; i++)); do printf %b "\\x$(printf %x $((number >> 8 * i & 255)))"; done
    done
}

floats() {
    sample pack -q --values logits --vocab-size $# -o floats.logits <<<"$*" && tail -c $((4 * $#)) floats.logits
}

# numbers TYPE NUMBER...: TYPE is F32, I16, I32 or I64.
numbers() {
    if [ "$1" = F32 ]; then floats "${@:2}"; else integers $((${1#I} / 8)) "${@:2}"; fi
}

# npy TYPE SHAPE NUMBER...
npy() {
    local kind=${1:0:1}
    printf '\x93NUMPY\1\0\x76\0%-117s\n' \
        "{'descr': '<${kind,}$((${1:1} / 8))', 'fortran_order': ${FORTRAN:-False}, 'shape': ($2,), }"
    numbers "$1" "${@:3}"
}

# safetensors 'NAME TYPE SHAPE NUMBER...'...
safetensors() {
    local tensor words header start
    : >data
    for tensor; do
        read -ra words <<<"$tensor"
        start=$(wc -c <data)
        numbers "${words[1]}" "${words[@]:3}" >>data
        header+=",\"${words[0]}\":{\"dtype\":\"${words[1]}\",\"shape\":[${words[2]}],"
        header+="\"data_offsets\":[$start,$(wc -c <data)]}"
    done
    header="{${header#,}}"
    integers 8 ${#header} && printf %s "$header" && cat data
}
