import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from builder.adapters.sources.addresses import Sources
from builder.adapters.sources.debian import archives_in
from builder.errors import InputError, SurroundingsError
from builder.project import Project
from tests.surroundings import own_home  # noqa: F401

A, B, C = (f"https://{name}.example.com" for name in "abc")


def sources():
    project = Project()
    return Sources(project.settings, project.cache)


def test_our_pip_mirror_beats_pips_variable_which_beats_its_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    assert sources().pip_index("pypi") == PYPI_SIMPLE_ENDPOINT.rstrip("/")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {A}/\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert sources().pip_index("pypi") == A
    monkeypatch.setenv("PIP_INDEX_URL", B)
    assert sources().pip_index("pypi") == B
    monkeypatch.setenv("IMAGEBUILD_PIP_MIRROR", C)
    assert sources().pip_index("pypi") == C


def test_pytorchs_index_is_learned_from_uv_unless_a_mirror_is_set(monkeypatch):
    assert sources().pip_index("pytorch-cu128").endswith("/whl/cu128")
    monkeypatch.setenv("IMAGEBUILD_TORCH_MIRROR", f"{A}/")
    assert sources().pip_index("pytorch-cpu") == f"{A}/cpu"


@pytest.mark.parametrize(
    "condarc",
    [
        f"channel_alias: {A}/",
        f"channel_alias: {B}\ncustom_channels: {{conda-forge: {A}}}",
        f"mirrored_channels: {{conda-forge: [{A}/conda-forge, {B}]}}",
    ],
)
def test_condas_own_settings_choose_the_mirror(tmp_path, condarc):
    (tmp_path / "home/.condarc").write_text(condarc)
    assert sources().conda_channel("conda-forge") == f"{A}/conda-forge"


@pytest.mark.parametrize("condarc", ["[", "- a list", "custom_channels: text", "channel_alias: [a]"])
def test_broken_conda_settings_are_named(tmp_path, condarc):
    (tmp_path / "home/.condarc").write_text(condarc)
    with pytest.raises(InputError, match="condarc"):
        sources().conda_channel("conda-forge")


@pytest.mark.parametrize("mirror", [A, f"{A}/conda-forge/"])
def test_a_conda_mirror_may_be_given_with_or_without_the_channel(monkeypatch, mirror):
    monkeypatch.setenv("IMAGEBUILD_CONDA_MIRROR", mirror)
    assert sources().conda_channel("conda-forge") == f"{A}/conda-forge"


def test_debians_archives_are_told_from_other_vendors(tmp_path):
    (tmp_path / "mirrors").write_text(f"# ours\n{B}/security/\n")
    listed = f"""
deb [signed-by=/usr/share/keyrings/vendor.gpg] {C}/debian bookworm main
deb {C}/debian bookworm stable
deb {C}/apt stable main
# deb {C}/debian bookworm main

Types: deb
URIs: {C}/debian
Suites: bookworm
Components: main
Enabled: no

deb [arch=amd64] {A}/debian/ bookworm contrib main

Types: deb deb-src
URIs: mirror+file://{tmp_path}/mirrors
Suites: bookworm-security
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
"""
    assert archives_in(listed) == {"debian": f"{A}/debian", "debian-security": f"{B}/security"}


@pytest.mark.parametrize("mirror", [f"{A}:8080/debian/", f"{A}:8080"])
def test_the_security_archive_is_beside_a_debian_mirror(monkeypatch, mirror):
    monkeypatch.setenv("IMAGEBUILD_DEBIAN_MIRROR", mirror)
    assert sources().debian_archive("debian-security") == f"{A}:8080/debian-security"


def test_with_no_debian_mirror_the_remedy_is_the_setting():
    with pytest.raises(SurroundingsError) as raised:
        archives_in("deb file:/media/debian bookworm main")
    assert "IMAGEBUILD_DEBIAN_MIRROR" in raised.value.remedy
