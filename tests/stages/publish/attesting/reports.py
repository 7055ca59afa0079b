"""Reports as `verify --json` prints them, a push of a layout, and another client to read what is attached."""

import json
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from builder.cli.app import app
from tests.servers import output_of

SBOM, PROVENANCE = "application/vnd.cyclonedx+json", "application/vnd.in-toto+json"
VERIFY, BUNDLE = "application/vnd.imagebuild.verify.v1+json", "application/vnd.dev.sigstore.bundle.v0.3+json"


def report_of(image, status="passed", **fields):
    checks = [{"id": "node", "status": status, "detail": "a head starts", "seconds": 9.5}]
    checks += [{"id": "gpu", "status": "skipped", "detail": "the image has no torch"}]
    return {
        "name": "ray-serve",
        "reference": "imagebuild/ray-serve:latest",
        "platform": image.platform,
        "python": "3.11.9",
        "ray": "2.50.0",
        "checks": checks,
        "logs": "/home/someone/logs",
        "digest": image.digest,
        "complete": True,
    } | fields


def push(built, *options, source=None, to=None):
    arguments = ["push", "ray-serve", to or built.repository, "--from", source or built.layout, *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def attest(built, *options, report=None, **places):
    done = push(built, "--attest", "--report", report or built.report, *options, **places)
    assert done.exit_code == 0, done.output
    return done


def listed(reference):
    """The referrers that oras finds."""
    found = json.loads(output_of("oras", "discover", "--plain-http", "--format", "json", reference))
    return found.get("manifests") or found.get("referrers") or []


def pulled(reference, kind):
    """The JSON of each referrer of that type, as oras pulls it."""
    documents = []
    for entry in (entry for entry in listed(reference) if entry["artifactType"] == kind):
        with tempfile.TemporaryDirectory() as folder:
            output_of("oras", "pull", "--plain-http", "--output", folder, entry["reference"])
            [file] = Path(folder).iterdir()
            documents.append(json.loads(file.read_text()))
    return documents
