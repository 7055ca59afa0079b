"""The repositories in which `push --sources` has stored locked files."""

from builder.errors import InputError
from builder.model.reference import Reference


def parse_repository(text: str) -> Reference:
    reference = Reference.parse(text)
    if reference.tag or reference.digest:
        cause = f"{text} has a tag or a digest, but locked files are kept by their own hashes"
        raise InputError(cause, f"Name only the repository: {reference.name}")
    return reference
