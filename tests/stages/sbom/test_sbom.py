import json
import shutil

import pytest
from packageurl import PackageURL

from builder import pipeline
from builder.errors import InputError
from builder.model.lock import LockedBase, LockedFile
from builder.model.platform import Platform
from builder.model.sbom import SbomFormat
from builder.model.target import Target
from builder.project import Project
from builder.project.metadata_file import read_metadata
from builder.stages.sbom import sbom_text
from tests.conftest import REPOSITORY
from tests.stages.sbom.documents import valid_cyclonedx, valid_spdx

METADATA = "lockfiles/ray-serve/linux-amd64/metadata.json"


@pytest.fixture(scope="module")
def text(imagebuild):
    return imagebuild(REPOSITORY, "sbom", "ray-serve", env={"PYTHONHASHSEED": 1}).ok().stdout


@pytest.fixture(scope="module")
def lock():
    return Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64)


def libraries(text):
    """Those that are locked files. A package inside another has no hash."""
    return [each for each in json.loads(text)["components"] if each["type"] == "library" and "hashes" in each]


@pytest.fixture(scope="module")
def spdx(imagebuild):
    return (
        imagebuild(REPOSITORY, "sbom", "ray-serve", "--format", "spdx", env={"PYTHONHASHSEED": 1}).ok().stdout
    )


@pytest.fixture
def copy(tmp_path):
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    return tmp_path


def test_both_formats_are_valid_and_list_the_same_packages(text, spdx):
    shipped = (each for each in valid_cyclonedx(text)["components"] if each.get("scope") == "required")
    references = (
        each for package in valid_spdx(spdx)["packages"] for each in package.get("externalRefs", ())
    )
    urls = sorted(each["referenceLocator"] for each in references if each["referenceType"] == "purl")
    assert urls == sorted(each["purl"] for each in shipped)


@pytest.mark.parametrize("name", ["ray-serve", "ray-torch-cuda"])
def test_the_samples_have_all_their_metadata(name):
    project = Project(REPOSITORY)
    for platform in project.definition(name).platforms:
        assert read_metadata(project, name, platform).lacks(project.read_lock(name, platform)) == []


def test_every_kind_of_package_has_its_licence(text):
    licenses = {
        each["purl"].partition("@")[0]: each.get("licenses")
        for each in json.loads(text)["components"]
        if "purl" in each
    }
    assert (
        licenses["pkg:conda/openssl"] == licenses["pkg:pypi/requests"] == [{"license": {"id": "Apache-2.0"}}]
    )
    assert licenses["pkg:deb/debian/zlib1g"] == [{"license": {"id": "Zlib"}}]
    assert {"license": {"name": "GPL-3"}} in licenses["pkg:deb/debian/libgcc-s1"]


def test_without_metadata_it_warns_and_gives_what_the_lock_tells(imagebuild, copy, text):
    (copy / METADATA).unlink()
    result = imagebuild(copy, "sbom", "ray-serve").ok()
    assert "Run imagebuild lock ray-serve --metadata, which adds them and moves no pin." in result.stderr
    assert {"name": "imagebuild:metadata", "value": "incomplete"} in result.json["metadata"]["component"][
        "properties"
    ]
    assert result.json["serialNumber"] != json.loads(text)["serialNumber"]

    def sources(document, key):
        return {
            each["name"]: property["value"]
            for each in libraries(document)
            for property in each["properties"]
            if property["name"] == f"aquasecurity:trivy:{key}"
        }

    assert sources(result.stdout, "SrcName") == sources(text, "SrcName")
    assert (sources(text, "SrcName")["libc6"], sources(result.stdout, "SrcVersion")) == ("glibc", {})
    imagebuild(copy, "lock", "ray-serve", "--check").ok()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n<<<<<<< HEAD\n"format": 1', ":2: the file is damaged: it has a merge conflict"),
        ('{"files": {"abc": {}}}', ": the file is damaged at files.abc"),
        ("[" * 100_000, ": the file is damaged: Invalid JSON"),
        ('{"format": 2}', ":2: the file has format 2"),
    ],
    ids=["conflict", "shape", "depth", "newer"],
)
def test_damaged_metadata_is_refused_with_its_place(copy, content, message):
    (copy / METADATA).write_text(content)
    with pytest.raises(InputError) as raised:
        pipeline.sbom(Project(copy), "ray-serve")
    assert METADATA + message in str(raised.value)
    assert raised.value.remedy.startswith(("Run imagebuild lock ray-serve", "Upgrade"))


def test_it_is_the_same_on_every_run_and_in_every_folder(text, spdx, imagebuild, copy):
    for format, first in {"cyclonedx": text, "spdx": spdx}.items():
        imagebuild(
            copy, "sbom", "ray-serve", "--format", format, "-o", "sbom.json", env={"PYTHONHASHSEED": 2}
        ).ok()
        assert (copy / "sbom.json").read_text() == first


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
    urls = [
        PackageURL.from_string(each["purl"]) for each in valid_cyclonedx(text)["components"] if "purl" in each
    ]
    assert [(url.name, url.version) for url in urls if url.type == "oci"] == [("cuda", f"sha256:{'a' * 64}")]
    assert {url.qualifiers["distro"] for url in urls if url.type == "deb"} == {"ubuntu-22.04"}
