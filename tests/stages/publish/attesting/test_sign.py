"""`push --sign`, verified by cosign."""

import re
import subprocess

import pytest

from tests.conftest import REPOSITORY
from tests.servers import Reply, Server
from tests.stages.publish.attesting.reports import BUNDLE, attest, listed, push, report_of

pytestmark = [pytest.mark.online, pytest.mark.usefixtures("on_path")]


@pytest.fixture(autouse=True)
def signer(built, keys, monkeypatch):
    """cosign has a key, and whatever it would send to Sigstore's services goes to a proxy that counts it."""
    monkeypatch.setenv("COSIGN_PASSWORD", "right")
    monkeypatch.setenv("COSIGN_KEY", str(keys / "cosign.key"))
    with Server(lambda _: Reply(502)) as proxy:
        proxy.connections = []
        proxy.verify_request = lambda _, client: proxy.connections.append(client)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        yield proxy


@pytest.fixture
def cosign(keys):
    def run(command, reference, *options, key="cosign.pub"):
        offline = ["--key", keys / key, "--insecure-ignore-tlog"]
        return subprocess.run(
            ["cosign", command, *offline, *options, reference], capture_output=True, text=True
        )

    return run


@pytest.fixture
def admits(built, cosign):
    """Whether the manual's policy admits an image."""
    manual = (REPOSITORY / "docs/attestations.md").read_text()
    (built.root / "passed.cue").write_text(re.search(r"```cue\n(.*?)```", manual, re.S)[1])
    options = re.search(r"--type \S+ --policy passed.cue", manual)[0].split()
    return lambda reference, **key: cosign("verify-attestation", reference, *options, **key).returncode == 0


def test_cosign_verifies_the_signature_and_a_key_tells_no_public_log(built, cosign, signer):
    both = push(built, "--sign", source=built.write(built.amd, built.arm))
    assert both.exit_code == 0, both.output
    assert not signer.connections
    for reference in (both.stdout.strip(), f"{built.repository}@{built.arm.digest}"):
        assert [each["artifactType"] for each in listed(reference)] == [BUNDLE]
        done = cosign("verify", reference)
        assert done.returncode == 0, done.stderr
        assert reference.partition("@")[2] in done.stdout
        assert "https://sigstore.dev/cosign/sign/v1" in done.stdout
    assert cosign("verify", both.stdout.strip(), key="other.pub").returncode == 1


def test_the_log_is_used_when_it_is_asked_for(built, signer):
    done = push(built, "--sign", "--transparency-log")
    assert (done.exit_code, "Sigstore's services can be reached" in done.stderr) == (3, True)
    assert signer.connections


def test_the_policy_admits_a_signed_pass_also_in_a_copy(built, registry, cosign, admits):
    reference = attest(built).stdout.strip()
    assert not admits(reference)
    attest(built, "--sign")
    assert admits(reference)
    assert not admits(reference, key="other.pub")
    for kind in ("cyclonedx", "slsaprovenance1"):
        assert (done := cosign("verify-attestation", reference, "--type", kind)).returncode == 0, done.stderr
    copy = push(built, source=reference, to=f"{registry}/prod/serve").stdout.strip()
    assert copy.startswith(f"{registry}/prod/serve@")
    assert admits(copy)


def test_the_policy_refuses_a_signed_failure_even_beside_a_pass(built, cosign, admits):
    failure = built.write_report(report_of(built.amd, "failed"))
    reference = attest(built, "--sign", report=failure).stdout.strip()
    assert cosign("verify", reference).returncode == 0
    assert not admits(reference)
    attest(built, "--sign")
    assert not admits(reference)
