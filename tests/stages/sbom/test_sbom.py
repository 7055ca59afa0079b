import json
import shutil
from collections import Counter

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from builder.model.lock import LockedBase, LockedFile
from builder.model.platform import Platform
from builder.model.sbom import SbomFormat
from builder.model.target import Target
from builder.project import Project
from builder.stages.sbom import sbom_text
from tests.conftest import REPOSITORY
from tests.programs import conda_program
from tests.servers import output_of


@pytest.fixture(scope="module")
def text(imagebuild):
    return imagebuild(REPOSITORY, "sbom", "ray-serve", env={"PYTHONHASHSEED": 1}).ok().stdout


@pytest.fixture(scope="module")
def lock():
    return Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64)


def libraries(text):
    return [each for each in json.loads(text)["components"] if each["type"] == "library"]


def test_it_is_valid_cyclonedx(text):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None


def test_it_is_the_same_on_every_run_and_in_every_folder(text, imagebuild, tmp_path):
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    imagebuild(tmp_path, "sbom", "ray-serve", "-o", "sbom.json", env={"PYTHONHASHSEED": 2}).ok()
    assert (tmp_path / "sbom.json").read_text() == text


def test_every_locked_file_has_its_hash_and_package_url(text, lock):
    urls = {each["hashes"][0]["content"]: PackageURL.from_string(each["purl"]) for each in libraries(text)}
    assert {sha256: url.version for sha256, url in urls.items()} == {
        f.sha256: f.version for f in lock.files()
    }
    by_name = {url.name: url for url in urls.values()}
    assert [by_name[name].type for name in ("ray", "python", "wget")] == ["pypi", "conda", "deb"]
    assert by_name["wget"].qualifiers == {"arch": "amd64", "distro": "debian-12"}
    assert by_name["python"].qualifiers.keys() == {"build", "channel", "subdir", "type"}


def test_it_says_what_needs_what_and_what_stays_out_of_the_image(text):
    names = {each["bom-ref"]: each["name"] for each in libraries(text)}
    needs = {names.get(each["ref"]): each.get("dependsOn") for each in json.loads(text)["dependencies"]}
    assert "yarl" in map(names.get, needs["aiohttp"])
    assert [each["name"] for each in libraries(text) if each["scope"] == "excluded"] == ["micromamba"]


def test_a_base_image_is_named_by_its_digest_and_sets_the_distribution(lock, tmp_path):
    (tmp_path / "images").mkdir()
    spec = 'python = "3.11"\n[ray]\nversion = "2.61"\n[base]\nimage = "example.com/team/cuda:12"\n'
    (tmp_path / "images/app.toml").write_text(spec)
    blob = LockedFile(name="base", version="12", source="base", file="manifest", size=1, sha256="a" * 64)
    base = LockedBase(
        manifest=blob, config=blob, layers=(), distribution="ubuntu", release="jammy", glibc="2.35"
    )
    target = Target(Project(tmp_path).definition("app"), lock.model_copy(update={"base": base}), tmp_path)
    text = sbom_text(Project(tmp_path), [target], SbomFormat.CYCLONEDX)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    urls = [PackageURL.from_string(each["purl"]) for each in json.loads(text)["components"] if "purl" in each]
    assert [(url.name, url.version) for url in urls if url.type == "oci"] == [("cuda", f"sha256:{'a' * 64}")]
    assert {url.qualifiers["distro"] for url in urls if url.type == "deb"} == {"ubuntu-22.04"}


@pytest.mark.online
def test_syft_reads_it(text, lock, tmp_path, monkeypatch):
    monkeypatch.setenv("SYFT_CHECK_FOR_APP_UPDATE", "false")
    (tmp_path / "sbom.json").write_text(text)
    read = json.loads(
        output_of(conda_program("syft", tmp_path), "convert", tmp_path / "sbom.json", "-o", "syft-json")
    )
    kinds = Counter(PackageURL.from_string(each["purl"]).type for each in read["artifacts"])
    assert (kinds.keys(), kinds.total()) == ({"deb", "conda", "pypi"}, len(lock.files()))
    assert (read["distro"]["id"], read["distro"]["versionID"]) == ("debian", "12")
