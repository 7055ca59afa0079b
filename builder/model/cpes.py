"""The CPE names of well-known conda packages. The rows are in the TOML file."""

import re
import tomllib
from functools import cache
from importlib.resources import files


def cpe_of(name: str, version: str) -> str | None:
    if not (product := _products().get(name)):
        return None
    escaped = re.sub(r"[^\w.-]", r"\\\g<0>", version)
    return f"cpe:2.3:a:{product}:{escaped}:*:*:*:*:*:*:*"


@cache
def _products() -> dict[str, str]:
    return tomllib.loads(files("builder.model").joinpath("cpes.toml").read_text("utf-8"))
