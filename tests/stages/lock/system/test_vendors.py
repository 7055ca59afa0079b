"""Vendors' repositories and single .deb files, solved by the real apt."""

import os
import re
import shutil

import pytest

from builder.adapters.credentials import basic_header
from builder.adapters.engine import connect
from builder.adapters.sources import base_image, debian
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.lock import LockedBase
from tests.apt_repositories import ARCH, Key, Repository, deb
from tests.indexes import Files, sha256
from tests.servers import PASSWORD, USER, Reply

LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("key"))


@pytest.fixture(scope="module")
def other_key(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("key"))


@pytest.fixture(params=["host", pytest.param("container", marks=pytest.mark.engine)])
def either_route(request, monkeypatch):
    if request.param == "container":
        if not connect().inspect(debian.OFFICIAL_IMAGE):
            pytest.skip(f"the engine has no {debian.OFFICIAL_IMAGE}; pull it")
        monkeypatch.setattr(debian, "host_is_debian", lambda: False)


@pytest.fixture
def vendor(image, key):
    image.archive.add(deb("libfoo"))
    image.write("acme.asc", key.armoured)
    with Repository(key) as vendor:
        yield vendor.add(deb("tool", "1:1.0+b~1", depends="libfoo", arch=ARCH))


def source(repository, **keys):
    keys = {"name": "acme", "url": repository.url, "suite": repository.suite, "key": "acme.asc"} | keys
    return "{ " + ", ".join(f"{name} = {value!r}" for name, value in keys.items()) + " }"


def using(image, *sources, apt=("tool",)):
    """The sources are on line 3, and the packages on line 4."""
    return image.spec(f"sources.apt = [{', '.join(sources)}]\npackages.apt = {list(apt)}")


def added(locked):
    return {pin.name: (pin.source, pin.file) for pin in locked.group("apt")}


def pin_of(locked, name):
    return next(pin for pin in locked.packages if pin.name == name)


def fetches(image, locked):
    project = image.project
    Fetcher(project.settings, project.definition("app")).fetch(locked.packages)
    return all(project.cache.files.verify(pin.sha256) for pin in locked.packages)


def test_a_vendors_package_and_a_deb_are_solved_with_debians(either_route, image, vendor):
    image.write("plugin.deb", deb("plugin", "2:3.0", depends="tool, make").content)
    locked = using(image, source(vendor), apt=["plugin.deb"]).solve()
    assert added(locked) == {
        "plugin": ("file", "plugin_3.0_all.deb"),
        "tool": ("acme", f"pool/main/tool_1.0+b~1_{ARCH}.deb"),
        "libfoo": ("debian", "pool/main/libfoo_1.0_all.deb"),
        "make": ("debian", "pool/main/make_1.0_all.deb"),
    }
    assert "127.0.0.1" not in locked.model_dump_json()
    assert fetches(image, locked)


@pytest.mark.parametrize(("suite", "folder"), [("/", ""), ("./", ""), ("{arch}/", f"{ARCH}/")])
def test_a_flat_repository_with_a_detached_signature_and_a_key_by_address(image, key, suite, folder):
    with Repository(key, suite.format(arch=ARCH)) as flat:
        flat.signature, flat.files[f"/{ARCH}.pub"] = "Release.gpg", key.binary
        flat.add(deb("x1"))
        locked = using(image, source(flat, suite=suite, key=f"{flat.url}/{{arch}}.pub"), apt=["x1"]).solve()
        assert added(locked) == {"x1": ("acme", f"{folder}x1_1.0_all.deb")}
        assert fetches(image, locked)


def test_a_flat_repositorys_package_for_another_architecture_is_not_taken(image, vendor):
    vendor.suite = "/"
    using(image, source(vendor.add(deb("x1", arch="s390x"))), apt=["x1"])
    assert f"for linux/{ARCH} has no package x1, nor has acme" in image.refusal(InputError)


def test_repositories_at_one_address_are_told_apart(image, vendor, other_key):
    image.write("beta.gpg", other_key.binary)
    with Repository(other_key, "beta") as beta:
        vendor.files |= beta.add(deb("new", depends="tool")).files
    both = source(vendor), source(vendor, name="beta", suite="beta", key="beta.gpg")
    locked = using(image, *both, apt=["new"]).solve()
    assert (pin_of(locked, "tool").source, pin_of(locked, "new").source) == ("acme", "beta")
    # Neither key vouches for the other's suite.
    both = source(vendor), source(vendor, name="beta", suite="beta")
    assert other_key.id in using(image, *both).refusal(RefusedError)


def test_the_highest_version_wins_unless_one_is_kept(image, vendor):
    old = using(image, source(vendor)).solve()
    vendor.add(deb("tool", "1:2.0", depends="libfoo"), deb("libfoo", "2.0"), deb("agent", essential="yes"))
    assert image.solve(keep=old) == old
    new = image.solve()
    assert {pin.name: pin.source for pin in set(new.packages) - set(old.packages)} == {
        "tool": "acme",
        "libfoo": "acme",
    }


def test_keys_and_debs_come_from_a_download_mirror(image, vendor, monkeypatch):
    vendor.files |= {"/mirror/key": vendor.key.binary, "/mirror/x.deb": deb("x1", depends="tool").content}
    monkeypatch.setenv("IMAGEBUILD_DOWNLOAD_MIRRORS", f"{vendor.url}/gone={vendor.url}/mirror")
    using(image, source(vendor, key=f"{vendor.url}/gone/key"), apt=[f"{vendor.url}/gone/x.deb"])
    assert list(added(image.solve())) == ["libfoo", "tool", "x1"]


@pytest.mark.parametrize(("user", "password"), [("ci", '"quoted"%41#é'), ("token", "")])
def test_any_login_reaches_the_repository_unchanged(either_route, image, vendor, monkeypatch, user, password):
    answer, expected = vendor.respond, basic_header(user, password)
    vendor.respond = lambda asked: answer(asked) if asked.headers["Authorization"] == expected else Reply(401)
    monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", f"{user}:{password}")
    assert "tool" in added(using(image, source(vendor)).solve())


def test_a_password_that_apt_cannot_read_is_named(image, vendor, monkeypatch):
    monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", "ci:two words")
    assert "IMAGEBUILD_LOGIN_127_0_0_1 holds a space" in using(image, source(vendor)).refusal(InputError)


def test_a_login_is_used_and_not_left_in_the_cache(either_route, image, vendor, monkeypatch):
    vendor.private = True
    assert "app.toml:3: the source acme refuses" in using(image, source(vendor)).refusal(SurroundingsError)
    monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", f"{USER}:{PASSWORD}")
    assert fetches(image, image.solve())
    files = [path for path in image.project.cache.root.rglob("*") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


def test_a_changed_key_is_verified_again(either_route, image, vendor, key, other_key):
    using(image, source(vendor)).solve()
    image.write("acme.asc", other_key.armoured)
    assert re.search(rf"app.toml:3: acme is signed with the key \w*{key.id}", image.refusal(RefusedError))
    image.write("acme.asc", b"\xef\xbb\xbf" + (other_key.armoured + key.armoured).replace(b"\n", b"\r\n"))
    assert "tool" in added(image.solve())


def test_an_expired_key_is_named(image, vendor, tmp_path):
    if shutil.which("sqv"):
        pytest.skip("with sqv, apt accepts a signature that was made before its key expired")
    vendor.key = Key(tmp_path, "--faked-system-time=20240101T000000!", expires="1y")
    image.write("acme.asc", vendor.publish().key.armoured)
    assert "app.toml:3: the key that signs acme has exp" in using(image, source(vendor)).refusal(RefusedError)


@pytest.mark.parametrize(
    ("state", "keys", "kind", "cause"),
    [
        ({}, {"key": "absent.asc"}, InputError, "there is no file"),
        ({}, {"key": "app.toml"}, InputError, "is not an OpenPGP public key"),
        ({}, {"suite": "jammy"}, InputError, "acme has no suite jammy"),
        ({}, {"components": ["main", "mian"]}, InputError, "has no component mian\nDid you mean main?"),
        ({}, {"components": []}, InputError, "acme has no components"),
        ({"suite": "old", "arch": "s390x"}, {}, InputError, f"no packages for {ARCH}, only for s390x"),
        ({"signature": None}, {}, RefusedError, "acme is not signed"),
        (
            {"fields": {"Date": LONG_AGO, "Valid-Until": LONG_AGO.replace("00:00:00", "01:00:00")}},
            {},
            RefusedError,
            "of acme is expired",
        ),
    ],
)
def test_a_repository_that_cannot_be_used_is_named_with_its_line(image, vendor, state, keys, kind, cause):
    vars(vendor).update(state)
    message = using(image, source(vendor.publish(), **keys)).refusal(kind)
    assert "app.toml:3: " in message
    assert cause in message


def test_a_list_that_differs_from_the_signed_one_is_refused(image, vendor):
    path = f"/dists/stable/main/binary-{ARCH}/Packages"
    vendor.files[path] = vendor.files[path].replace(b"libfoo", b"libbar")
    assert "app.toml:3: apt cannot get" in using(image, source(vendor)).refusal(SurroundingsError)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("SHA256: .*\n", "", "acme gives no SHA-256 for x1 1.0"),
        ("SHA512: .*\nSHA256: .*\n", f"MD5sum: {'0' * 32}\n", "acme gives no SHA-256 for x1 1.0"),
        (r"Filename: \./", "Filename: ../", "acme lists x1 1.0 as '../x1_1.0_all.deb'"),
    ],
)
def test_a_package_that_cannot_be_pinned_is_never_dropped(either_route, image, vendor, old, new, cause):
    vendor.suite, vendor.stanzas = "/", {}
    vendor.add(deb("x1"))
    vendor.stanzas = {name: re.sub(old, new, text) for name, text in vendor.stanzas.items()}
    assert f"app.toml:3: {cause}" in using(image, source(vendor.publish()), apt=["x1"]).refusal(InputError)


@pytest.mark.parametrize("compression", ["gzip", "xz", "zstd", "none"])
def test_a_deb_is_read_however_it_is_packed(image, compression):
    image.write(f"x_{ARCH}.deb", deb("x1", arch=ARCH, pre_depends="gcc", compression=compression).content)
    assert list(added(using(image, apt=["x_{arch}.deb"]).solve())) == ["binutils", "gcc", "x1"]


def test_a_deb_by_address_is_downloaded_once_and_stays_as_it_was_locked(image):
    with Files() as server:
        server.files["/x.deb"] = content = deb("x1").content
        old = using(image, apt=[f"{server.url}/x.deb"]).solve()
        assert re.fullmatch("url-[0-9a-f]{10}", pin_of(old, "x1").source)
        server.files["/x.deb"] = deb("x1", "2.0").content
        assert (image.solve(keep=old), len(server.requests)) == (old, 1)
        os.remove(image.project.cache.files.path(sha256(content)))
        assert "--upgrade-package x1" in image.refusal(RefusedError, keep=old)
        assert pin_of(image.solve(), "x1").version == "2.0"
        using(image, apt=[f"{server.url}/x.deb#sha256={sha256(content)}"])
        assert f"its address says {sha256(content)}" in image.refusal(RefusedError)
        server.files["/x.deb"] = content
        assert pin_of(image.solve(), "x1").version == "1.0"
        assert "app.toml:4: there is no file at" in using(image, apt=[f"{server.url}/y.deb"]).refusal(
            InputError
        )


@pytest.mark.parametrize(
    ("content", "kind", "cause"),
    [
        (lambda: b"", InputError, "x.deb is not a .deb"),
        (lambda: b"\n<!DOCTYPE html><title>Sign in</title>", InputError, "x.deb is a web page"),
        (lambda: b"version https://example.com/spec/v1\n", InputError, "x.deb is a Git LFS pointer"),
        (lambda: deb("x1").content[:-9], InputError, "x.deb is a damaged .deb: it is cut short"),
        (lambda: deb("x1").content.replace(b"\x1f\x8b", b"no"), InputError, "x.deb is a damaged .deb"),
        (lambda: deb("x1", arch="s390x").content, InputError, f"x.deb is for s390x, not for {ARCH}"),
        (lambda: deb("x1", depends="absent").content, RefusedError, "x1 : Depends: absent"),
        (lambda: deb("make", depends="absent").content, RefusedError, "make : Depends: absent"),
        (lambda: deb("dpkg", "2.0").content, RefusedError, "a .deb cannot replace dpkg"),
    ],
)
def test_a_deb_that_cannot_be_used_is_named_with_its_line(image, content, kind, cause):
    image.write("x.deb", content())
    message = using(image, apt=["x.deb"]).refusal(kind)
    assert "app.toml:4: " in message
    assert cause in message


@pytest.mark.parametrize("version", ["0.9", "1.0", "1.1"])
def test_a_deb_replaces_debians_package_whatever_its_version(either_route, image, version):
    old = using(image, apt=[]).solve()
    image.write("x.deb", content := deb("curl", version, depends="make").content)
    locked = using(image, apt=["x.deb"]).solve(keep=old, compilers=True)
    assert (pin_of(locked, "curl").sha256, pin_of(locked, "make").group) == (sha256(content), "system")
    assert pin_of(using(image, apt=[]).solve(keep=locked), "curl").source == "debian"


@pytest.mark.parametrize(
    ("version", "fields"), [("0.9", {}), ("1.0", {}), ("1.0", {"depends": "make"}), ("1.1", {})]
)
def test_a_deb_replaces_the_bases_package(image, monkeypatch, version, fields):
    status = f"{deb('curl').control}Status: install ok installed\n"
    monkeypatch.setattr(base_image, "system_files", lambda *_: {base_image.DPKG_STATUS: status})
    base = LockedBase.model_construct(distribution="debian", release="bookworm", layers=())
    image.write("x.deb", content := deb("curl", version, **fields).content)
    locked = using(image, apt=["x.deb"]).solve(base=base, compilers=True)
    assert (list(added(locked)), pin_of(locked, "curl").sha256) == (
        ["curl", *fields.values()],
        sha256(content),
    )


def test_a_commands_deb_is_seen_by_that_command_only(image):
    def with_runs(*lists):
        return image.spec("".join(f'[[run]]\ncommand = "true"\napt = {each}\n' for each in lists))

    image.write("x.deb", deb("make", "2.0", depends="binutils").content)
    assert [pin.source for pin in with_runs(["x.deb"]).solve().tools_for(["x.deb"])] == ["debian", "file"]
    assert "app.toml:5: this list needs make 2.0 from file" in image.refusal(RefusedError, compilers=True)
    assert "and a .deb of make 2.0 at" in with_runs(["x.deb"], ["make=1.0"]).refusal(RefusedError)
    image.write("y.deb", deb("make", "2.0").content)
    assert "app.toml:8: a .deb of make 2.0 is" in with_runs(["x.deb"], ["y.deb"]).refusal(RefusedError)
