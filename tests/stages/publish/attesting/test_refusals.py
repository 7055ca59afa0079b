"""What cannot be attested is refused before the registry gets a request."""

import json

import pytest
from typer.testing import CliRunner

from builder.cli.app import app
from builder.model.platform import Platform
from tests.servers import Reply, Server
from tests.stages.publish.attesting.reports import push, report_of


@pytest.fixture
def registry():
    with Server(lambda _: Reply(500)) as server:
        yield server.address
        assert not server.requests


def refused(built, code, *options, **places):
    done = push(built, *options, "--json", **places)
    assert done.exit_code == code, done.output
    return "\n".join(json.loads(done.stdout)["error"].values())


def test_a_report_about_another_digest_is_refused(built):
    other = built.image(Platform.AMD64, ray="2.0.0")
    report = built.write_report(report_of(other))
    message = refused(built, 1, "--attest", "--report", built.report, "--report", report)
    assert message.startswith(f"{report.name}: this report is about '{other.digest}'")
    assert f"and not {built.amd.digest}" in message


def test_a_report_of_an_earlier_release_names_no_digest_and_is_refused(built):
    old = {key: value for key, value in report_of(built.amd).items() if key not in ("digest", "complete")}
    assert "does not say which digest" in refused(built, 1, "--attest", "--report", built.write_report(old))


def test_each_platform_needs_a_report(built):
    assert "verify has not run here on ray-serve (linux/amd64)" in refused(built, 1, "--attest")
    both = built.write(built.amd, built.arm)
    message = refused(built, 1, "--attest", "--report", built.report, source=both)
    assert f"no --report is about ray-serve (linux/arm64) as {built.arm.digest}" in message


@pytest.mark.parametrize("option", ["--attest", "--sources"])
def test_an_image_from_another_lock_is_refused(built, option):
    source = built.write(built.image(Platform.AMD64, lock=f"sha256:{'0' * 64}"))
    assert "was not built from the lock of ray-serve" in refused(built, 1, option, source=source)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "report.json:1: this is not a report of verify: it is empty"),
        (
            '<?xml version="1.0"?>\n<testsuites/>',
            "report.json:1: this is not a report of verify: it is not JSON",
        ),
        ('{\n"images": [\n{"name": "a', "report.json:3: this is not a report of verify: it is not JSON"),
        ('{"error": {"message": "no engine"}}', "that run stopped with an error"),
        ("[]", "it lists no images"),
        ('{"images": [{"name": "a", "digest": "sha256:0"}]}', "images.0.reference: Field required"),
        ('{"images": [{"seconds": NaN}]}', "it cannot be read as JSON"),
        ("[" * 100_000, "it cannot be read as JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_is_no_report_is_bad_input(built, text, cause):
    (built.root / "report.json").write_text(text)
    assert cause in refused(built, 2, "--attest", "--report", "report.json")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"checks": []}, "it lists no checks"), ({"status": "ok"}, "images.0.checks.0.status")],
)
def test_a_report_with_no_results_is_bad_input(built, fields, cause):
    report = built.write_report(report_of(built.amd, **fields))
    assert cause in refused(built, 2, "--attest", "--report", report)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--report a.json", "--report has no effect without --attest"),
        ("--sbom-format spdx", "--sbom-format has no effect without --attest"),
        ("--attest --key a.key", "--key has no effect without --sign"),
        ("--transparency-log", "--transparency-log has no effect without --sign"),
        ("--sources-to example.com/files:v1", "--sources-to takes a repository, and no tag"),
        ("--attest --report absent.json", "cannot read absent.json"),
    ],
)
def test_options_that_do_not_fit_are_bad_input(built, options, cause):
    assert cause in refused(built, 2, *options.split())


def test_attesting_needs_the_name(built):
    done = CliRunner().invoke(app, ["push", built.repository, "--from", str(built.layout), "--attest"])
    assert (done.exit_code, "need the image's NAME" in done.stderr) == (2, True)


def test_signing_needs_cosign(built, monkeypatch):
    monkeypatch.setenv("PATH", str(built.root))
    assert "--sign needs cosign, which is not on PATH" in refused(built, 3, "--sign", "--key", "a.key")


@pytest.mark.online
@pytest.mark.usefixtures("on_path")
@pytest.mark.parametrize(
    ("key", "password", "cause"),
    [
        (None, "right", "neither a key nor an identity"),
        ("absent.key", "right", "absent.key: there is no such key"),
        ("cosign.key", "wrong", "Set COSIGN_PASSWORD"),
        ("cosign.pub", "right", "Give the private key"),
        ("-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\ns3cr3t", "right", "holds the key itself"),
    ],
)
def test_a_key_that_cannot_sign_stops_the_push(built, keys, monkeypatch, key, password, cause):
    for name in ("cosign.key", "cosign.pub"):
        (built.root / name).symlink_to(keys / name)
    monkeypatch.setenv("COSIGN_PASSWORD", password)
    message = refused(built, 2, "--sign", *([f"--key={key}"] if key else []))
    assert cause in message
    assert "s3cr3t" not in message
