import json

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from builder.model.lock import LockedBuild, PipPackage
from builder.model.sbom import SbomFormat
from builder.project import Project
from builder.stages.sbom import sbom_text
from tests.made_up_locks import DOWNLOADS, ON_BASE, conda, deb, digest, made_up, pin, wheel
from tests.samples import MINIMAL, write_files


def document(target):
    text = sbom_text(Project(target.build_dir), [target], SbomFormat.CYCLONEDX)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    assert "example.com" not in text
    return json.loads(text)


def components(target):
    return {each["name"]: each for each in document(target)["components"]}


def hash_of(component):
    return component["hashes"][0]["content"]


def test_each_download_has_a_fitting_type_and_only_real_hashes(tmp_path):
    twice = '[[download]]\nhf = "team/model"\nto = "/opt/model"\n'
    dataset = '[[download]]\nhf = "datasets/team/texts"\n'
    target = made_up(tmp_path, MINIMAL + DOWNLOADS + twice + dataset)
    found, commit = components(target), digest("")[:40]
    assert {name: (found[name]["type"], found[name]["purl"]) for name in ("tool", "scripts", "model")} == {
        "tool": ("file", f"pkg:generic/tool?checksum=sha256:{digest('tool')}"),
        "scripts": ("library", f"pkg:generic/scripts@{commit}"),
        "model": ("machine-learning-model", f"pkg:huggingface/team/model@{commit}"),
    }
    assert (found["cli"]["type"], found["cli"]["version"]) == ("container", f"sha256:{digest('')}")
    assert found["texts"]["type"] == "data"
    assert "hashes" not in found["model"]
    files = [
        file for each in found.values() for file in (each, *each.get("components", ())) if "hashes" in file
    ]
    assert set(map(hash_of, files)) == {file.sha256 for file in target.lock.files()}
    assert [each["name"] for each in found["model"]["properties"]].count("imagebuild:path") == 2


def test_a_vendors_package_is_not_debians_and_tools_are_excluded(tmp_path):
    source = '[sources]\napt = [{ name = "acme", suite = "stable", key = "acme.asc" }]\n'
    debs = [deb("git"), deb("driver", source="acme"), deb("one", source="file"), deb("make", group="tool")]
    sdist = pin(PipPackage, "fast", "1", "pypi", "fast-1.tar.gz", build=LockedBuild(conda=(conda("nvcc"),)))
    found = components(made_up(tmp_path, MINIMAL + source, pip=[sdist], debs=debs))
    assert [found[name]["purl"] for name in ("git", "driver", "one")] == [
        "pkg:deb/debian/git@1.0?arch=amd64&distro=debian-12",
        "pkg:deb/acme/driver@1.0?arch=amd64",
        "pkg:generic/one@1.0?file_name=one_1.0_amd64.deb",
    ]
    excluded = {name for name, each in found.items() if each.get("scope") == "excluded"}
    assert excluded == {"make", "nvcc", "micromamba"}


def test_the_bases_packages_and_local_ones_have_no_hash(tmp_path):
    write_files(tmp_path, {"lib/pyproject.toml": '[project]\nname = "lib"\nversion = "2.1"'})
    spec = ON_BASE + '[packages]\npip = ["../lib"]\n'
    target = made_up(tmp_path, spec, pip=[wheel("user", needs=("numpy",))], from_base={"numpy": "2.0"})
    found = components(target)
    assert [(found[name]["purl"], "hashes" in found[name]) for name in ("numpy", "lib")] == [
        ("pkg:pypi/numpy@2.0", False),
        ("pkg:generic/lib@2.1", False),
    ]
    needs = {each["ref"]: each.get("dependsOn") for each in document(target)["dependencies"]}
    assert needs[found["user"]["bom-ref"]] == [found["numpy"]["bom-ref"]]
    assert hash_of(found["python"]) == digest("python")


def test_it_says_when_an_image_is_not_hermetic(tmp_path):
    def properties(network):
        target = made_up(tmp_path, MINIMAL + f'[[run]]\ncommand = "true"\nnetwork = {network}\n')
        return document(target)["metadata"]["component"]["properties"]

    mark = {"name": "imagebuild:hermetic", "value": "false"}
    assert (mark in properties("true"), mark in properties("false")) == (True, False)
