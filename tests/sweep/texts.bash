# For the sweeps of whole texts. harness/toy_runner.c describes the runner.
export PATH=$BUILD/harness:$PATH

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    printf %s '{"a":0,"b":1,"c":2,"d":3,"e":4,"fg":5,"h":6," ":7,"\"":8,"=":9,"\n":10,"<|end|>":11}' >vocab.json
    printf '%s\n' one two 'and three' >prompts
}

texts() {
    sample sweep -q "$@"
}

# The lines of --per-text, as JSON.
each_text() {
    texts --per-text --format jsonl "$@"
}
