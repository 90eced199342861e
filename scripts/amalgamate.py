"""amalgamate.py VERSION: prints all of libsample as one C file, which needs only sample.h.

It relies on clang-format's layout: a declaration at file scope starts in the first column.
"""

import re
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"
INCLUDE = re.compile(r'^#include "(.*)"\n', re.MULTILINE)

# The architecture of each kernel, its header, and its instruction sets as the Makefile has them.
AVX2 = "avx2,fma,f16c,bmi,bmi2,popcnt"
KERNELS = {
    "avx2": ("__x86_64__", "immintrin.h", AVX2),
    "avx512": ("__x86_64__", "immintrin.h", f"{AVX2},avx512f,avx512bw,avx512dq,avx512vl"),
    "neon": ("__aarch64__", "arm_neon.h", ""),
}

OPENING = """\
/* libsample {version}, made by `make amalgamation`. Build it with `cc -O2 -c`, and link with -lm.
 *
{licence}
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#undef VERSION
#define VERSION "{version}"

/* These stand for the Makefile's flags. Tokens depend on them. */
#ifdef __clang__
/* clang refuses the first line under the flags that let it reorder arithmetic. */
#pragma float_control(except, on, push)
#pragma float_control(pop)
#pragma float_control(precise, on)
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off", "stack-reuse=none", "no-math-errno")
#endif
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"

#include "sample.h"
"""

# The Makefile's scheduling flags are left out: gcc does not inline across a change of such flags.
WITH_TARGET = """\
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("{target}"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("{target}")
#endif
{text}
#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
"""

shared: dict[str, str] = {"sample.h": ""}


def expand(path: Path) -> str:
    """A header with a guard goes to `shared`. One without is part of the file that includes it."""

    def include(match: re.Match[str]) -> str:
        name = match[1]
        if name not in shared:
            text = expand(SOURCE / name)
            if not re.search(r"^#ifndef \w+_H$", text, re.MULTILINE):
                return text
            shared[name] = text
        return ""

    return INCLUDE.sub(include, path.read_text())


def hide(text: str) -> str:
    """Makes every function and variable static, but those of sample.h."""
    text = re.sub(r"\bextern const\b", "static const", text)
    skipped = r"static|typedef|\w*INLINE|_Static_assert|[A-Z_]+\(|[\w *]*\bsample_\w+\("
    declared = r"\w[\w *]*[ *]\w+(\(|(\[\w*\])* =)"
    return re.sub(rf"^(?!{skipped})(?={declared})", "static ", text, flags=re.MULTILINE)


def own_names(text: str) -> set[str]:
    """Its static functions and variables, types and constants."""
    text = re.sub(r"/\*.*?\*/|__attribute__\(\(.*?\)\)+", "", text, flags=re.DOTALL)
    names = re.findall(r"^(?:static|\w*INLINE|typedef) [\w\s*]*?(\w+) ?(?:[(\[;]| =)", text, re.M)
    names += re.findall(r"^((?:struct|enum) \w+) {", text, re.MULTILINE)
    for constants in re.findall(r"^enum (?:\w+ )?{(.*?)}", text, re.MULTILINE | re.DOTALL):
        names += re.findall(r"(?:^|,)\s*(\w+)", constants)
    return set(names)


def main() -> None:
    version = sys.argv[1]
    texts = {path: expand(path) for path in sorted(SOURCE.glob("lib/**/*.c"))}
    names = {path: own_names(text) for path, text in texts.items()}
    licence = (SOURCE.parent / "LICENSE").read_text().splitlines()
    print(OPENING.format(version=version, licence="\n".join(f" * {x}".rstrip() for x in licence)))
    print(*map(hide, shared.values()), sep="\n")
    for path, text in texts.items():
        # A name that two files have gets the file's name after it. A member keeps its own.
        others = set().union(*(own for other, own in names.items() if other != path))
        for name in names[path] & others:
            text = re.sub(rf'(?<![.\w/"])(?<!->)(?<!struct ){name}\b', f"{name}_{path.stem}", text)
        macros = sorted(set(re.findall(r"^#define (\w+)", text, re.MULTILINE)))
        text = hide(text) + "".join(f"#undef {macro}\n" for macro in macros)
        if path.stem in KERNELS:
            architecture, header, target = KERNELS[path.stem]
            text = WITH_TARGET.format(target=target, text=text) if target else text
            text = f"#ifdef {architecture}\n#include <{header}>\n{text}#endif\n"
        print(f"/* {path.relative_to(SOURCE)} */\n\n{text}")


main()
