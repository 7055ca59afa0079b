"""Turns a key file, however it was saved, into the plain keyring that apt reads. It verifies nothing."""

import base64
import re
from collections.abc import Iterator

import webencodings

from builder.errors import InputError, Origin

_PUBLIC_KEY, _SECRET_KEYS = 6, {5, 7}
_BLOCK = re.compile(r"-----BEGIN PGP (?:PUBLIC|PRIVATE) KEY BLOCK-----(.*?)-----END PGP", re.DOTALL)
_HEADER = re.compile(r"^\s*[A-Za-z]+:.*", re.MULTILINE)
_EXPORT = "Use the vendor's public key, as gpg --export writes it, with or without --armor."


def keyring(data: bytes, name: str, origin: Origin) -> bytes:
    """Return the file's public keys in binary form. `name` is the file's, for messages."""
    blocks = _BLOCK.findall(webencodings.decode(data, "utf-8")[0].replace("\r", "\n"))
    try:
        keys = b"".join(map(_without_armour, blocks)) or data
        tags = list(_packet_tags(keys))
    except (ValueError, IndexError):
        tags = []
    if _SECRET_KEYS.intersection(tags):
        raise InputError(f"{name} holds a private key", _EXPORT, origin)
    if _PUBLIC_KEY not in tags:
        raise InputError(f"{name} is not an OpenPGP public key{_what_else(data)}", _EXPORT, origin)
    return keys


def _without_armour(block: str) -> bytes:
    text = "".join(_HEADER.sub("", block).split())
    # The checksum at the end is optional, and a damaged key verifies no signature anyway.
    return base64.b64decode(re.sub(r"=[^=]{4}$", "", text), validate=True)


def _packet_tags(data: bytes) -> Iterator[int]:
    """Walk the packets' headers, in the old and the new format of RFC 9580."""
    position = 0
    while position < len(data):
        first, second = data[position], data[position + 1]
        if first < 0x80:
            raise ValueError("this is no packet")
        if first < 0xC0:
            tag, header = first >> 2 & 0xF, 1 + (1 << (first & 3))
            length = int.from_bytes(data[position + 1 : position + header])
        elif second < 192:
            tag, header, length = first & 0x3F, 2, second
        elif second < 255:
            tag, header, length = first & 0x3F, 3, (second - 192 << 8) + data[position + 2] + 192
        else:
            tag, header, length = first & 0x3F, 6, int.from_bytes(data[position + 2 : position + 6])
        if (position := position + header + length) > len(data):
            raise ValueError("the packet is cut short")
        yield tag


def _what_else(data: bytes) -> str:
    if b"KEY BLOCK-----" in data:
        return ": its text is damaged or cut short"
    if data[8:12] == b"KBXf":
        return ": it is gpg's own key database"
    return ": it is a web page" if data.lstrip().startswith(b"<") else ""
