"""Load the code of the `ray` command."""

import importlib


def main() -> None:
    importlib.import_module("ray.scripts.scripts")
