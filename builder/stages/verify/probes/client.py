"""Connect with Ray Client, once, and run a task that needs the connection's runtime env."""

import importlib
import os
import tempfile
from pathlib import Path
from typing import Any

import ray


@ray.remote(max_retries=0)
def both_words() -> Any:
    return [os.environ.get("IMAGEBUILD_WORD"), importlib.import_module("imagebuild_uploaded").WORD]


def main(url: str, word: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "imagebuild_uploaded.py").write_text(f"WORD = {word!r}\n")
        with ray.init(url, runtime_env={"env_vars": {"IMAGEBUILD_WORD": word}, "working_dir": folder}):
            return ray.get(both_words.remote())
