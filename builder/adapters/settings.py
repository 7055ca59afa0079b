"""The user's own settings: `IMAGEBUILD_*` variables, then a config file."""

import os
import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path

import platformdirs

from builder.adapters.files import read_text
from builder.errors import InputError, Origin, nearest


@dataclass(frozen=True)
class Settings:
    cache_dir: Path
    # A mirror's address may hold a password.
    pip_mirror: str | None = field(default=None, repr=False)
    conda_mirror: str | None = field(default=None, repr=False)
    debian_mirror: str | None = field(default=None, repr=False)
    torch_mirror: str | None = field(default=None, repr=False)


def config_path() -> Path:
    return platformdirs.user_config_path("imagebuild") / "config.toml"


def load_settings() -> Settings:
    names = [setting.name for setting in fields(Settings)]
    values = _read_config(config_path(), [name.replace("_", "-") for name in names])
    values |= {name: value for name in names if (value := os.environ.get(f"IMAGEBUILD_{name.upper()}"))}
    cache_dir = values.pop("cache_dir", None) or platformdirs.user_cache_dir("imagebuild")
    return Settings(Path(cache_dir).expanduser().absolute(), **values)


def _read_config(path: Path, known: list[str]) -> dict[str, str]:
    try:
        values = tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"broken TOML: {error}", "Correct the syntax.", Origin(path)) from None
    for key, value in values.items():
        if key not in known:
            raise InputError(f"unknown setting {key}", nearest(key, known), Origin(path))
        if not isinstance(value, str):
            raise InputError(f"{key} must be text", "Write it in quotes.", Origin(path))
    return {key.replace("-", "_"): value for key, value in values.items()}
