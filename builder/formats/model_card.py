"""The licence in the card of a model or a data set on Hugging Face."""

import re

import yaml

from builder.model.licenses import stated

CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)\n---", re.DOTALL)


def card_licenses(text: str) -> tuple[str, ...]:
    try:
        fields = yaml.safe_load(found[1]) if (found := _FRONT_MATTER.match(text)) else None
    except (yaml.YAMLError, ValueError):
        return ()
    if not isinstance(fields, dict):
        return ()
    named = fields.get("license")
    # A licence that the Hub does not know is "other", and has its name in a field of its own.
    return stated(named if isinstance(named, list) else [named]) or stated([fields.get("license_name")])
