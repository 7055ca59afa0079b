"""The user's own settings: `IMAGEBUILD_*` variables, then a config file."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import platformdirs

from builder.adapters.files import read_text
from builder.adapters.home import default_cache_folder, ensure_home
from builder.errors import InputError, Origin, nearest
from builder.model.building import EngineChoice

_SOURCE = "IMAGEBUILD_SOURCE_"


@dataclass(frozen=True)
class Settings:
    cache_dir: Path
    # A mirror's address may hold a password.
    pip_mirror: str | None = field(default=None, repr=False)
    conda_mirror: str | None = field(default=None, repr=False)
    debian_mirror: str | None = field(default=None, repr=False)
    torch_mirror: str | None = field(default=None, repr=False)
    ubuntu_mirror: str | None = field(default=None, repr=False)
    sources: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The URL of each source, keyed by `source_variable(name)`."""
    hf_mirror: str | None = field(default=None, repr=False)
    download_mirrors: str | None = field(default=None, repr=False)
    """`PREFIX=REPLACEMENT` pairs, with white space between them."""
    engine: str = EngineChoice.AUTO
    sources_from: str | None = None
    """The repositories that `push --sources` filled, with white space between them."""
    debian_snapshots: str | None = field(default=None, repr=False)
    ubuntu_snapshots: str | None = field(default=None, repr=False)
    """The address of the distribution's snapshot service, or `off`."""

    def mirrored(self, address: str) -> str:
        """Where this machine finds an address that a spec names. The longest prefix that fits is replaced."""
        pairs = [pair.partition("=")[::2] for pair in (self.download_mirrors or "").split()]
        for number, pair in enumerate(pairs, 1):
            if not all(pair):
                remedy = (
                    "Correct it in IMAGEBUILD_DOWNLOAD_MIRRORS or config.toml, with no space around the =."
                )
                raise InputError(f"entry {number} of download-mirrors is not PREFIX=REPLACEMENT", remedy)
        fitting = [pair for pair in pairs if address.startswith(pair[0])]
        prefix, replacement = max(fitting, key=lambda pair: len(pair[0]), default=("", ""))
        return replacement + address.removeprefix(prefix)


def source_variable(name: str) -> str:
    return _SOURCE + re.sub(r"\W", "_", name).upper()


def load_settings() -> Settings:
    ensure_home()
    names = [setting.name for setting in fields(Settings) if setting.name != "sources"]
    path = platformdirs.user_config_path("imagebuild") / "config.toml"
    values = _read_config(path, ["sources", *(name.replace("_", "-") for name in names)])
    sources = {source_variable(name): url for name, url in values.pop("sources", {}).items()}
    sources |= {name: url for name, url in os.environ.items() if name.startswith(_SOURCE) and url}
    values |= {name: value for name in names if (value := os.environ.get(f"IMAGEBUILD_{name.upper()}"))}
    if (engine := values.get("engine", EngineChoice.AUTO)) not in list(EngineChoice):
        origin = None if os.environ.get("IMAGEBUILD_ENGINE") else Origin(path)
        cause = f"{'engine' if origin else 'IMAGEBUILD_ENGINE'} cannot be {engine!r}"
        raise InputError(cause, nearest(engine, EngineChoice), origin)
    cache_dir = os.path.expanduser(values.pop("cache_dir", None) or default_cache_folder())
    if cache_dir.startswith("~"):
        cause = f"the cache folder {cache_dir} is in the home of an unknown user"
        raise InputError(cause, "Write its whole path in IMAGEBUILD_CACHE_DIR or config.toml.")
    return Settings(Path(cache_dir).absolute(), **values, sources=sources)


def _read_config(path: Path, known: list[str]) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"broken TOML: {error}", "Correct the syntax.", Origin(path)) from None
    for key, value in values.items():
        if key not in known:
            raise InputError(f"unknown setting {key}", nearest(key, known), Origin(path))
        if key == "sources":
            if not (isinstance(value, dict) and all(isinstance(url, str) for url in value.values())):
                remedy = 'Write [sources], and below it name = "address" for each.'
                raise InputError("sources must be a table of addresses", remedy, Origin(path))
        elif not isinstance(value, str):
            raise InputError(f"{key} must be text", "Write it in quotes.", Origin(path))
    return {key.replace("-", "_"): value for key, value in values.items()}
