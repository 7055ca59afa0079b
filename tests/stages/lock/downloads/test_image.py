import gzip
import json
import tarfile

import pytest

from builder.adapters.archive import folder
from builder.adapters.registry import Repository
from builder.errors import InputError
from builder.model import oci
from builder.model.reference import Reference
from tests.downloading import hard_link, link, tar_of
from tests.servers import running_registry, unanswered_address

LOWER = {
    "bin": link("usr/bin"),
    "usr/bin/cli": link("../../../opt/cli/current/run"),
    "opt/cli/current": link("/opt/cli/1"),
    "opt/cli/1/run": b"#!old",
    "opt/cli/1/deleted/file": b"deleted",
    "opt/cli/1/emptied/old": b"old",
    "opt/cli/1/pipe": (tarfile.FIFOTYPE, ""),
    "loop": link("loop"),
}
UPPER = {
    "./elsewhere": b"#!new",
    "./opt/cli/1": None,
    "./opt/cli/1/run": hard_link("./elsewhere"),
    "./opt/cli/1/.wh.deleted": b"",
    "./opt/cli/1/emptied/new": b"new",
    "./opt/cli/1/emptied/.wh..wh..opq": b"",
    "./opt/cli/1/link": link("/etc/hosts"),
}


def push(image, *layers):
    repository = Repository(reference := Reference.parse(image), push=True)

    def blob(media_type, content):
        repository.put_blob(oci.digest_of(content), content, lambda _: None)
        return {"mediaType": media_type, "digest": oci.digest_of(content), "size": len(content)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": oci.MANIFEST_TYPE,
        "config": blob(oci.CONFIG_TYPE, b'{"os": "linux", "architecture": "amd64"}'),
        "layers": [blob(oci.LAYER_TYPE.format("gzip"), gzip.compress(tar_of(each))) for each in layers],
    }
    repository.put_manifest(reference.tag, json.dumps(manifest).encode(), oci.MANIFEST_TYPE)
    return image


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.fixture
def image(registry):
    return push(f"{registry}/tools/cli:1", LOWER, UPPER)


def test_a_folder_is_taken_as_the_layers_leave_it(downloads, image):
    downloads.lock({"image": image, "path": "/opt/cli/current", "to": "/t"})
    assert downloads.built() == {"t/run": b"#!new", "t/emptied/new": b"new", "t/link": link("/etc/hosts")}


@pytest.mark.parametrize(("to", "path"), [("/t/x", "t/x"), ("/t/", "t/cli"), ("/there", "there/cli")])
def test_a_file_is_found_through_links_and_keeps_its_name_in_a_folder(downloads, image, to, path):
    downloads.lock({"image": image, "path": "/bin/cli", "to": to})
    header, content = downloads.read(downloads.layers([folder("there")])[0])[path]
    assert (header.mode, content) == (0o755, b"#!new")


@pytest.mark.parametrize("path", ["/absent", "/loop", "/opt/cli/1/deleted/file", "/elsewhere/below"])
def test_a_path_that_the_image_lacks_is_refused(downloads, image, path):
    with pytest.raises(InputError, match=f"app.toml:5: .* has no file or folder {path}"):
        downloads.lock({"image": image, "path": path, "to": "/t"})


def test_an_unknown_tag_is_refused(downloads, image):
    with pytest.raises(InputError, match="does not exist for linux/amd64"):
        downloads.lock({"image": f"{image}0", "path": "/", "to": "/t"})


def test_the_digest_holds_until_an_upgrade_follows_the_tag(downloads, registry, monkeypatch):
    push(f"{registry}/moving:1", {"a": b"1"})
    with unanswered_address() as origin:
        monkeypatch.setenv("IMAGEBUILD_DOWNLOAD_MIRRORS", f"{origin}/={registry}/")
        downloads.lock({"image": f"{origin}/moving:1", "path": "/", "to": "/t"})
        push(f"{registry}/moving:1", {"a": b"2"})
        downloads.empty_cache()
        assert downloads.built() == {"t/a": b"1"}
        downloads.lock(upgrade=True)
        assert downloads.built() == {"t/a": b"2"}
