"""Adds the `sample` command to the package, as `make install` lays it out, if it can be built."""

import os
import shutil
import subprocess
import sys
from glob import glob
from pathlib import Path

from setuptools.command.install import install

# A wheel carries these, so that it runs where they are not installed.
LIBRARIES = {"libcjson.so.1": "libcjson-dev", "libzstd.so.1": "libzstd-dev"}

WITHOUT_COMMAND = """#!/bin/sh
echo >&2 "sample: logit-sample was built without this command, which needs make, cJSON and zstd.
Install them (on Debian: make libcjson-dev libzstd-dev), and then the package again,
with pip's --force-reinstall --no-cache-dir."
exit 2
"""


def carry_libraries(program: Path, folder: Path) -> None:
    for line in subprocess.check_output(["ldd", program], text=True).splitlines():
        name, *rest = line.split()
        if name in LIBRARIES:
            shutil.copy(rest[1], folder / name)
            for notice in glob(f"/usr/share/doc/{LIBRARIES[name]}/copyright"):
                shutil.copy(notice, folder / f"{name}.copyright")


class Install(install):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        program = Path(self.install_scripts, "sample").absolute()
        prefix, build = Path(self.install_data).absolute(), Path(self.build_base, "command")
        make = [shutil.which("gmake") or shutil.which("make") or "", "-s", f"BUILD={build}"]
        if not make[0] or subprocess.run([*make, "has-libraries"], check=False).returncode:
            program.parent.mkdir(parents=True, exist_ok=True)
            program.write_text(WITHOUT_COMMAND)
            program.chmod(0o755)
            return
        # `pip install --target` would leave out a folder named lib.
        own = prefix / "libexec/sample"
        make += [
            f"-j{os.cpu_count()}",
            "CFLAGS=-O2",
            # The runner is tied to one llama.cpp, so a wheel gets it only on request.
            f"LLAMA_PREFIX={os.environ.get('LLAMA_PREFIX', '')}",
            "DESTDIR=",
            f"PREFIX={prefix}",
        ]
        make += [f"BINDIR={program.parent}", f"OWN_LIBS={own}"]
        if sys.platform == "linux":
            make.append(r"LDFLAGS=-Wl,-rpath,\$$ORIGIN/../libexec/sample")
        subprocess.run([*make, "install-command"], check=True)
        if sys.platform == "linux":
            carry_libraries(program, own)
