"""Compiles libsample into the extension, with the Makefile's flags but without make."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

# These come after Python's own flags and $CFLAGS, so they win. Tokens depend on rounding.
FLAGS = "-std=c11 -O2 -g0 -fno-wrapv -fvisibility=hidden"
FLAGS += " -fno-fast-math -ffp-contract=off -fno-math-errno"
AVX2 = "-mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt"
AVX512 = f"{AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl"

# For each kernel: the macro of its architecture, its flags, and more flags for gcc.
INTERLEAVE = "-fschedule-insns -fsched-pressure"
KERNELS = {
    "avx2": ("__x86_64__", AVX2, INTERLEAVE),
    "avx512": ("__x86_64__", AVX512, INTERLEAVE),
    "neon": ("__aarch64__", "", ""),
}


class BuildExtension(build_ext):  # type: ignore[misc]
    def get_source_files(self) -> list[str]:
        """What a source distribution must hold."""
        patterns = ["src/**/*.[ch]", "src/*/*.map", "src/*/*.py", "*/*.mk", "*/*/*.mk", "Makefile"]
        patterns += ["data/*", "man/*", "scripts/*.*"]
        return sorted({file for pattern in patterns for file in glob(pattern, recursive=True)})

    def build_extension(self, extension: Extension) -> None:
        command = [*self.compiler.compiler_so, "-dM", "-E", "-x", "c", os.devnull]
        predefined = subprocess.check_output(command, text=True).split()
        version = self.distribution.get_version()
        macros = [("_GNU_SOURCE", None), ("SAMPLE_API", ""), ("VERSION", f'"{version}"')]

        def compile_one(source: str) -> list[str]:
            architecture, flags, for_gcc = KERNELS.get(Path(source).stem, ("", "", ""))
            if architecture and architecture not in predefined:
                return []
            if "__clang__" not in predefined:
                flags += f" {for_gcc} -fstack-reuse=none"
            objects: list[str] = self.compiler.compile(
                [source],
                self.build_temp,
                macros,
                ["src"],
                extra_postargs=f"{FLAGS} {flags}".split(),
            )
            return objects

        sources = sorted(glob("src/lib/**/*.c", recursive=True) + glob("src/python/*.c"))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = [name for names in pool.map(compile_one, sources) for name in names]
        target = self.get_ext_fullpath(extension.name)
        self.compiler.force = True
        self.compiler.link_shared_object(objects, target, libraries=["m"], target_lang="c")
