"""The files that pip installs beside the package: the `sample` command and its runner."""

import os
import sys
from pathlib import Path


def beside_package(path: str) -> str:
    """Wherever pip installs, its prefix is one of the folders above the package."""
    for prefix in Path(__file__).absolute().parents:
        if (prefix / path).exists():
            return str(prefix / path)
    raise FileNotFoundError(f"{path} is not installed with logit-sample")


def run_transformers() -> None:
    """The command `sample-transformers`: the runner, under the Python that has this package."""
    runner = beside_package("share/sample/scripts/run_transformers.py")
    os.execv(sys.executable, [sys.executable, runner, *sys.argv[1:]])
