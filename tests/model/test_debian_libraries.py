import posixpath
import subprocess

import pytest

from builder.adapters.sources import debian
from builder.model.debian_libraries import debian_package, library_packages


@pytest.mark.parametrize(
    ("library", "release", "package"),
    [
        ("libglib-2.0.so.0", "bookworm", "libglib2.0-0"),
        ("libglib-2.0.so.0", "trixie", "libglib2.0-0t64"),
        ("libmagic.so", "jammy", "libmagic1"),
        ("libaio.so.1", "bookworm", "libaio1"),
        ("libaio.so.1", "trixie", None),
        ("libGL.so.2", "bookworm", None),
    ],
)
def test_the_package_depends_on_the_release(library, release, package):
    assert debian_package(library, release) == package


@pytest.mark.slow
@pytest.mark.online
@pytest.mark.skipif(not debian.host_is_debian(), reason="the host has no apt")
@pytest.mark.parametrize("release", ["bookworm", "trixie"])
def test_every_library_is_in_its_package(tmp_path, release):
    archive = debian.archives_of_host()[debian.DEBIAN]
    (tmp_path / "sources.list").write_text(f"deb [signed-by={debian.KEYRING}] {archive} {release} main\n")
    (tmp_path / "lists/partial").mkdir(parents=True)
    (tmp_path / "status").touch()
    private = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "none", "Cache": "."}
    private |= {"State::lists": "lists", "State::status": "status"}
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={tmp_path / path}" for key, path in private.items())]
    table = library_packages(release)
    for arguments in (["update"], ["download", *set(table.values())]):
        subprocess.run([*apt, *arguments], cwd=tmp_path, check=True)
    held = {
        (posixpath.basename(line.split()[5]), deb.name.partition("_")[0])
        for deb in tmp_path.glob("*.deb")
        for line in subprocess.check_output(["dpkg-deb", "--contents", deb], text=True).splitlines()
    }
    assert set(table.items()) - held == set()
