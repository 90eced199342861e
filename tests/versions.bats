#!/usr/bin/env bats
# --as NAME@VERSION.
load common

@test "a version that we have not compared with is refused, with those that we have" {
    refuses 'for llama.cpp we have 2026-05' --as llama.cpp@2026-04 <<<'1 2'
    refuses 'for llama.cpp we have 2026-05' --as llama.cpp@ <<<'1 2'
    refuses 'ollama has no versions' --as ollama@2026-05 <<<'1 2'
    refuses "'llama@2026-05' is not one of llama.cpp, ollama" --as llama@2026-05 <<<'1 2'
}

@test "the help and the completions name the versions" {
    contains "$(sample --help)" 'llama.cpp, llama.cpp@2026-05'
    contains "$(sample --completions bash)" "--as) values='llama.cpp llama.cpp@2026-05 "
}
