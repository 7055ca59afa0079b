"""The values that all scanners' reports have."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, model_validator

_LONGEST = 400


def _printable(text: str) -> str:
    """A control character would act on the terminal that shows it."""
    return "".join(each if each.isprintable() else "?" for each in text.strip()[:_LONGEST])


Text = Annotated[str, AfterValidator(_printable)]


class Fields(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """Go writes an empty list or map as null."""
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


def versions(texts: Iterable[str]) -> tuple[str, ...]:
    """Some advisories give a fixed version as ">= 1.2"."""
    return tuple(found[1] for text in texts if (found := re.match(r"[\s>=~^v]*(\d[\w.+~:!-]*)", text)))


def absolute(path: str) -> str:
    return posixpath.normpath("/" + path.replace("\\", "/").lstrip("/")) if path else ""


def title_and_lock(labels: Mapping[str, str]) -> tuple[str, str]:
    lock = labels.get("dev.imagebuild.lock", "").removeprefix("sha256:")
    return labels.get("org.opencontainers.image.title", ""), lock


def arch_of(purls: Iterable[str]) -> str:
    """The architecture that all of Debian's packages are for."""
    found = (re.search(r"^pkg:deb/.*[?&]arch=(\w+)", purl) for purl in purls)
    arches = {each[1] for each in found if each} - {"all"}
    return arches.pop() if len(arches) == 1 else ""
