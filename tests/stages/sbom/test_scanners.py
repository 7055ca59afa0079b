"""What the real Syft, Grype and Trivy make of the sample's SBOM."""

import json

import pytest
from packageurl import PackageURL
from packaging.utils import canonicalize_name

from builder import pipeline
from builder.model.platform import Platform
from builder.model.sbom import SbomFormat
from builder.project import Project
from tests.conftest import REPOSITORY, run_imagebuild
from tests.programs import conda_program
from tests.scanners import Advisory, Grype, Trivy
from tests.servers import output_of

pytestmark = pytest.mark.online

_NEVER = ("999",)
ADVISORIES = [
    Advisory("CVE-2099-0001", "deb", "glibc", _NEVER),
    # bsdutils has an epoch that its source lacks, so only the source's version is below this one.
    Advisory("CVE-2099-0002", "deb", "util-linux", _NEVER),
    # Only conda installs this, for the conda program.
    Advisory("CVE-2099-0003", "python", "pycosat", _NEVER),
    # Only setuptools has this, in its _vendor folder.
    Advisory("CVE-2099-0004", "python", "autocommand", _NEVER),
    Advisory("CVE-2099-0005", "java-archive", "org.apache.logging.log4j:log4j-core", _NEVER),
    Advisory("CVE-2099-0006", "cpe", "python:python", _NEVER),
]
FOUND_BY_BOTH = {"libc6", "libc-bin", "bsdutils", "libuuid1", "pycosat", "autocommand"}


@pytest.fixture(scope="module", params=SbomFormat)
def sbom(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sbom") / "sbom.json"
    path.write_text(pipeline.sbom(Project(REPOSITORY), "ray-serve", format=request.param))
    return path


@pytest.fixture(scope="module")
def syft(tmp_path_factory):
    program = conda_program("syft", tmp_path_factory.mktemp("syft"))
    return lambda *arguments: json.loads(
        output_of("env", "SYFT_CHECK_FOR_APP_UPDATE=false", program, *arguments, "-o", "syft-json")
    )


@pytest.fixture(scope="module")
def grype(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grype")
    scanner = Grype(conda_program("grype", folder), folder / "home", ADVISORIES)
    return lambda what: {
        (each["vulnerability"]["id"], each["artifact"]["name"], each["artifact"]["version"])
        for each in json.loads(scanner.run(what, "-o", "json"))["matches"]
    }


@pytest.fixture(scope="module")
def trivy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trivy")
    return Trivy(conda_program("trivy", folder), folder / "home", ADVISORIES)


def test_syft_reads_the_distribution_the_sources_and_the_licences(syft, sbom):
    read = syft("convert", sbom)
    assert (read["distro"]["id"], read["distro"]["versionID"]) == ("debian", "12")
    debs = {each["name"]: each for each in read["artifacts"] if each["type"] == "deb"}
    assert len(debs) == len(Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64).debian.packages)
    bsdutils = debs["bsdutils"]
    assert bsdutils["metadata"]["source"] == "util-linux"
    assert f"1:{bsdutils['metadata']['sourceVersion']}" == bsdutils["version"]
    assert [each["spdxExpression"] for each in debs["zlib1g"]["licenses"]] == ["Zlib"]


def test_grype_finds_an_advisory_for_each_kind_of_package(grype, sbom):
    assert {name for _, name, _ in grype(f"sbom:{sbom}")} >= {*FOUND_BY_BOTH, "log4j-core", "python"}


def test_trivy_finds_advisories_by_source_package_and_reads_the_licences(trivy, sbom):
    results = json.loads(trivy.run("sbom", "--format=json", "--list-all-pkgs", sbom))["Results"]
    assert {
        each["PkgName"] for result in results for each in result.get("Vulnerabilities", ())
    } >= FOUND_BY_BOTH
    packages = {each["Name"]: each for result in results for each in result["Packages"]}
    assert packages["zlib1g"]["Licenses"] == ["Zlib"]
    assert "org.apache.logging.log4j:log4j-core" in packages


@pytest.mark.slow
@pytest.mark.engine
def test_it_has_what_syft_finds_in_the_image_and_gives_grype_the_same_findings(
    serve_project, syft, grype, tmp_path
):
    image = "ray-serve", "--platform", Platform.of_machine()
    run_imagebuild(serve_project, "build", *image, "--oci", tmp_path / "oci").ok()
    run_imagebuild(serve_project, "sbom", *image, "-o", tmp_path / "ours.json").ok()
    scan = syft(f"oci-dir:{tmp_path / 'oci'}")
    (tmp_path / "theirs.json").write_text(json.dumps(scan))

    def identities(packages):
        urls = (PackageURL.from_string(each["purl"]) for each in packages if each.get("purl"))
        return {
            (url.type, canonicalize_name(url.name), url.version, str(url.qualifiers) * (url.type == "deb"))
            for url in urls
        }

    components = json.loads((tmp_path / "ours.json").read_text())["components"]
    ours, theirs = identities(components), identities(scan["artifacts"])
    # Syft does not look for conda's packages in an image, and knows a few programs by their bytes.
    assert {kind for kind, *_ in ours - theirs} == {"conda"}
    as_conda = {("generic", *rest) for kind, *rest in ours if kind == "conda"}
    assert {name for _, name, *_ in theirs - ours - as_conda} == {"haproxy", "ray-dist"}
    without_url = {each["locations"][0]["path"] for each in scan["artifacts"] if not each["purl"]}
    assert all(path.endswith(".exe") for path in without_url)
    assert grype(f"sbom:{tmp_path / 'ours.json'}") == grype(f"sbom:{tmp_path / 'theirs.json'}")
