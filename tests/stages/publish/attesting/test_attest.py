"""`push --attest`, read back by oras."""

import json
import subprocess

import pytest

from builder import pipeline
from builder.model import oci
from builder.model.platform import Platform
from builder.project import Project
from tests.servers import output_of
from tests.stages.publish.attesting.reports import (
    PROVENANCE,
    SBOM,
    VERIFY,
    attest,
    listed,
    pulled,
    report_of,
)
from tests.stages.publish.images import read_back, tags_of

pytestmark = [pytest.mark.online, pytest.mark.usefixtures("on_path")]


def test_another_client_lists_and_reads_the_three_attachments(built, tmp_path):
    reference = attest(built).stdout.strip()
    assert reference == f"{built.repository}@{built.amd.digest}"
    assert read_back(f"docker://{built.repository}:latest", tmp_path) == built.amd.digest
    assert sorted(each["artifactType"] for each in listed(reference)) == sorted([SBOM, PROVENANCE, VERIFY])
    assert f"sha256-{built.amd.digest[7:]}" in tags_of(built.repository)

    assert pulled(reference, SBOM) == [json.loads(pipeline.sbom(Project(), "ray-serve", [Platform.AMD64]))]
    [report] = pulled(reference, VERIFY)
    assert report["passed"] is True
    assert [check["id"] for check in report["images"][0]["checks"]] == ["node", "gpu"]
    assert "someone" not in json.dumps(report)

    [statement] = pulled(reference, PROVENANCE)
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert statement["subject"] == [{"name": "ray-serve", "digest": {"sha256": built.amd.digest[7:]}}]
    lock = Project().read_lock("ray-serve", Platform.AMD64)
    definition = statement["predicate"]["buildDefinition"]
    hashes = {each["digest"]["sha256"] for each in definition["resolvedDependencies"]}
    assert hashes == {lock.checksum, *(file.sha256 for file in lock.files())}
    assert definition["internalParameters"] == {"hermetic": True, "builtElsewhere": True}


def test_attesting_again_adds_nothing_and_keeps_what_other_tools_attached(built):
    reference = attest(built).stdout.strip()
    (built.root / "scan.txt").write_text("clean")
    output_of("oras", "attach", "--plain-http", "--artifact-type", "text/x-scan", reference, "scan.txt")
    before = listed(reference)
    attest(built)
    assert listed(reference) == before
    attest(built, "--sbom-format", "spdx")
    *old, new = listed(reference)
    assert (old, new["artifactType"]) == (before, "application/spdx+json")
    assert pulled(reference, "application/spdx+json")[0]["spdxVersion"].startswith("SPDX-2")


def test_an_index_has_the_attachments_of_all_its_platforms(built):
    report = built.write_report(report_of(built.amd), report_of(built.arm, "failed"))
    reference = attest(built, report=report, source=built.write(built.amd, built.arm)).stdout.strip()
    assert reference.endswith(oci.digest_of(oci.top_document([built.amd, built.arm])[0]))
    sboms = [each for each in listed(reference) if each["artifactType"] == SBOM]
    assert [each["annotations"]["dev.imagebuild.platform"] for each in sboms] == list(Platform)
    verdicts = [
        pulled(f"{built.repository}@{digest}", VERIFY)[0]["passed"]
        for digest in (built.amd.digest, built.arm.digest, reference.partition("@")[2])
    ]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize(
    ("reports", "fault"),
    [
        ([{"status": "failed"}], "node failed on linux/amd64"),
        ([{}, {"status": "failed", "complete": False}], "node failed on linux/amd64"),
        ([{"complete": False}], "--check chose only some checks"),
        ([{"name": "team/serve:v1"}], "without the spec's own checks"),
        ([{"complete": False}, {}], None),
    ],
)
def test_only_a_whole_run_with_no_failure_counts_as_passed(built, reports, fault):
    done = attest(built, report=built.write_report(*(report_of(built.amd, **each) for each in reports)))
    assert pulled(done.stdout.strip(), VERIFY)[0]["passed"] is (fault is None)
    assert (fault in " ".join(done.stderr.split())) if fault else "did not pass" not in done.stderr


def test_the_provenance_names_the_commit_and_the_run_and_says_what_is_not_hermetic(built, monkeypatch):
    source = built.write(image := built.image(Platform.AMD64, hermetic="false"))
    report = built.write_report(report_of(image))
    script = (
        "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm first; "
        "git remote add origin https://ci:s3cr3t@git.example.com/team/app.git; git rev-parse HEAD"
    )
    commit = subprocess.check_output(script, shell=True, text=True).strip()
    monkeypatch.setenv("CI_PROJECT_URL", "https://git.example.com/team/app")
    monkeypatch.setenv("CI_CONFIG_PATH", ".gitlab-ci.yml")
    monkeypatch.setenv("CI_PIPELINE_URL", "https://git.example.com/team/app/-/pipelines/7")
    reference = attest(built, report=report, source=source).stdout.strip()
    (built.root / "images/new.txt").write_text("an edit")
    attest(built, report=report, source=source)

    clean, edited = (each["predicate"] for each in pulled(reference, PROVENANCE))
    assert clean["buildDefinition"]["internalParameters"]["hermetic"] is False
    assert clean["buildDefinition"]["resolvedDependencies"][0] == {
        "name": "source",
        "uri": "git+https://git.example.com/team/app.git",
        "digest": {"gitCommit": commit},
        "annotations": {"uncommittedChanges": False},
    }
    assert edited["buildDefinition"]["resolvedDependencies"][0]["annotations"]["uncommittedChanges"] is True
    assert clean["runDetails"]["builder"]["id"] == "https://git.example.com/team/app//.gitlab-ci.yml"
    assert clean["runDetails"]["metadata"]["invocationId"].endswith("/pipelines/7")
