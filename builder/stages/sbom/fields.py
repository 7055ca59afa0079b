"""The fields that every kind of component has."""

from cyclonedx.model import HashAlgorithm, HashType, Property


def hashes(sha256: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=sha256)]


def own_property(name: str, value: str) -> Property:
    return Property(name=f"imagebuild:{name}", value=str(value))
