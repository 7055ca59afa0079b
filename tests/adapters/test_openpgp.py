import gzip
import textwrap
from pathlib import Path

import pytest

from builder.adapters.openpgp import keyring
from builder.errors import InputError, Origin
from tests.apt_repositories import Key

ORIGIN = Origin(Path("app.toml"), 3)


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("key"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: textwrap.indent(text, "  ").encode(),
        lambda text: f"<pre>\n{text}</pre>".encode(),
        lambda text: text.replace("\n\n", "\nVersion: 1\nComment: Zoë\n\n").encode("latin-1"),
        lambda text: "\n".join(line for line in text.splitlines() if not line.startswith("=")).encode(),
    ],
)
def test_a_key_is_read_however_it_was_saved(key, save):
    assert keyring(save(key.armoured.decode()), "key", ORIGIN) == key.binary


def test_every_key_of_a_file_is_kept(key):
    assert (
        keyring(key.armoured * 2, "key", ORIGIN) == keyring(key.binary * 2, "key", ORIGIN) == key.binary * 2
    )


@pytest.mark.parametrize("header", [b"\xc6\x05", b"\xc6\xc0\x00", b"\xc6\xff\x00\x00\x00\x05"])
def test_packets_of_the_new_format_are_walked(key, header):
    packets = header + bytes(192 if len(header) == 3 else 5) + key.binary
    assert keyring(packets, "key", ORIGIN) == packets


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda key: b"", "is not an OpenPGP public key"),
        (lambda key: key.binary[:-1], "is not an OpenPGP public key"),
        (lambda key: gzip.compress(key.binary), "is not an OpenPGP public key"),
        (lambda key: key.armoured[:200], "damaged or cut short"),
        (lambda key: b"<html>Not found</html>", "a web page"),
        (lambda key: key.gpg("--export-secret-keys"), "holds a private key"),
        (lambda key: key.armoured + key.gpg("--armor", "--export-secret-keys"), "holds a private key"),
    ],
)
def test_what_is_no_public_key_is_refused(key, content, cause):
    with pytest.raises(InputError, match=f"app.toml:3: key .*{cause}"):
        keyring(content(key), "key", ORIGIN)
