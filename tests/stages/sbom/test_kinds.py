import json

from hypothesis import given, settings
from hypothesis import strategies as st

from builder.model.leaving_out import LeftOut
from builder.model.licenses import stated
from builder.model.lock import LockedBuild, PipPackage
from builder.model.metadata import Contained, Facts, Metadata, card_key
from builder.model.sbom import SbomFormat
from builder.project import Project
from builder.project.metadata_file import metadata_path
from builder.stages.sbom import sbom_text
from tests.made_up_locks import DOWNLOADS, ON_BASE, conda, deb, digest, made_up, pin, wheel, with_lock
from tests.samples import MINIMAL, write_files
from tests.stages.sbom.documents import valid_cyclonedx, valid_spdx


def texts(target, *facts):
    """Both formats. `facts` are pairs of a key and what metadata.json has under it."""
    project = Project(target.definition.path.parents[1])
    metadata_path(project, target.name, target.platform).write_text(Metadata(files=dict(facts)).to_json())
    return [sbom_text(project, [target], format) for format in SbomFormat]


def document(target, *facts):
    cyclonedx, spdx = texts(target, *facts)
    assert "example.com" not in cyclonedx + spdx
    valid_spdx(spdx)
    return valid_cyclonedx(cyclonedx)


def components(target, *facts):
    return {each["name"]: each for each in document(target, *facts)["components"]}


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


def licenses_of(component):
    return [each.get("expression") or each["license"] for each in component.get("licenses", ())]


def properties_of(component):
    return {each["name"]: each["value"] for each in component["properties"]}


def test_a_debian_package_names_its_source_for_each_scanner_unless_only_the_build_has_it(tmp_path):
    debs = [deb("libfoo1", "1:2.0-3+b1"), deb("foo-base"), deb("headers", group="build")]
    facts = [
        Facts(name="libfoo1", source="foo", source_version="2:2.0-rc-3", licenses_of="foo-base"),
        Facts(name="foo-base", source="foo", source_version="1.0", licenses=("MIT",)),
        Facts(name="headers", source="linux", source_version="6.1", licenses_of="headers"),
    ]
    target, rows = (
        made_up(tmp_path, MINIMAL, debs=debs),
        [(d.sha256, f) for d, f in zip(debs, facts, strict=True)],
    )
    found = components(target, *rows)
    assert [found[each.name]["purl"].partition("debian-12")[2] for each in debs] == [
        "&upstream=foo%402:2.0-rc-3",
        "&upstream=foo",
        "",
    ]
    said = properties_of(found["libfoo1"])
    assert [said[f"aquasecurity:trivy:Src{key}"] for key in ("Name", "Epoch", "Version", "Release")] == [
        "foo",
        "2",
        "2.0-rc",
        "3",
    ]
    assert [licenses_of(found[each.name]) for each in debs] == [[{"id": "MIT"}], [{"id": "MIT"}], []]
    packages = {each["name"]: each for each in json.loads(texts(target, *rows)[1])["packages"]}
    assert packages["libfoo1"]["sourceInfo"] == "built package from: foo 2:2.0-rc-3"
    assert "headers" not in packages


def test_a_base_images_packages_are_listed_unless_the_lock_replaces_them(tmp_path):
    def python(name, folder):
        path = f"{folder}/{name}-2.0.dist-info/METADATA"
        return Contained(kind="pypi", name=name, version="2.0", path=path, licenses=("MIT",))

    site = "/usr/local/lib/python3.11/dist-packages"
    contains = (
        Contained(
            kind="deb", name="libc6", version="2.36", arch="amd64", source="glibc", source_version="2.36"
        ),
        Contained(kind="deb", name="curl", version="0.9", arch="amd64"),
        *(python(name, site) for name in ("numpy", "old")),
        python("kept", f"{site}/numpy/_vendor"),
        python("gone", f"{site}/old/_vendor"),
        python("patched", "/usr/lib/python3/dist-packages"),
    )
    target = made_up(tmp_path, ON_BASE, debs=[deb("curl")], from_base={"numpy": "2.0"})
    target = with_lock(target, main=target.lock.main.model_copy(update={"removed": {"old": "2.0"}}))
    listed = document(target, (target.lock.base.manifest.sha256, Facts(name="base", contains=contains)))
    found = [each for each in listed["components"] if each["type"] == "library" and each["name"] != "ray"]
    assert sorted((each["purl"], licenses_of(each)) for each in found) == [
        ("pkg:deb/debian/curl@1.0?arch=amd64&distro=debian-12", []),
        ("pkg:deb/debian/libc6@2.36?arch=amd64&distro=debian-12&upstream=glibc", []),
        ("pkg:pypi/kept@2.0", [{"id": "MIT"}]),
        ("pkg:pypi/numpy@2.0", [{"id": "MIT"}]),
    ]


def test_rays_jar_is_listed_unless_it_is_left_out(tmp_path):
    target = made_up(tmp_path, MINIMAL)
    jar = Contained(kind="maven", name="org.acme:log", version="2.1", path="ray/jars/ray_dist.jar")
    row = target.lock.main.pip[0].sha256, Facts(name="ray", contains=(jar,))
    found = components(target, row)["log"]
    assert (found["purl"], "hashes" in found) == ("pkg:maven/org.acme/log@2.1", False)
    assert (
        properties_of(found)["syft:location:0:path"] == f"/opt/python/lib/python3.11/site-packages/{jar.path}"
    )
    assert "log" not in components(with_lock(target, left_out=(LeftOut.RAY_JAVA,)), row)


def test_a_local_package_and_a_model_have_their_licences(tmp_path):
    write_files(
        tmp_path, {"lib/pyproject.toml": '[project]\nname = "lib"\nversion = "1"\nlicense = "mit or isc"'}
    )
    target = made_up(tmp_path, MINIMAL + '[packages]\npip = ["../lib"]\n[[download]]\nhf = "team/model"\n')
    first = target.lock.downloads[0].files[0]
    found = components(
        target, (card_key(first.name, first.revision), Facts(name="model", licenses=("llama3",)))
    )
    assert [licenses_of(found[name]) for name in ("lib", "model")] == [["MIT OR ISC"], [{"name": "llama3"}]]


def test_any_licences_give_valid_documents_that_keep_every_name(tmp_path):
    target = made_up(tmp_path, MINIMAL)
    words = st.sampled_from(
        ["MIT", "GPL-2.0+", "gpl-3.0", "or", "AND", "WITH", "LLVM-exception", "LicenseRef-a", "(", ")", "é/"]
    )
    known = st.sampled_from(
        ["MIT OR ISC", "LicenseRef-Own AND MIT", "GPL-2.0+", "Apache-2.0 WITH LLVM-exception"]
    )

    @settings(max_examples=25)
    @given(st.lists(known | st.text(max_size=12) | st.lists(words, max_size=4).map(" ".join), max_size=4))
    def check(given):
        row = target.lock.main.pip[0].sha256, Facts(name="ray", licenses=(licenses := stated(given)))
        cyclonedx, spdx = texts(target, row)
        for parsed in (valid_cyclonedx(cyclonedx), valid_spdx(spdx)):
            assert all(json.dumps(name)[1:-1] in json.dumps(parsed) for name in licenses)

    check()
