"""Registries with the referrers API and without it, and copies between them."""

import json
import re
from collections import defaultdict
from urllib.parse import urlsplit

import pytest

from builder.adapters.registry import Repository
from builder.model import oci
from builder.model.reference import Reference
from builder.stages.publish.referrers import referrers_of
from tests.servers import Reply, Server, output_of, refusal, relay
from tests.stages.publish.attesting.reports import PROVENANCE, SBOM, VERIFY, attest, listed, pulled, push
from tests.stages.publish.habits.fronts import tag_put_by
from tests.stages.publish.images import tags_of


@pytest.fixture
def modern(registry):
    """docker-registry has no referrers API, so this front adds one. It lists two entries on a page."""
    known = defaultdict(dict)

    def respond(request):
        url = urlsplit(request.path)
        if found := re.fullmatch(r"(.*)/referrers/(.*)", url.path):
            start, entries = int(url.query.removeprefix("from=") or 0), list(known[found.groups()].values())
            more = {"Link": f'<{url.path}?from={start + 2}>; rel="next"'} if entries[start + 2 :] else {}
            return Reply(
                200, oci.index_of(entries[start : start + 2]), {"Content-Type": oci.INDEX_TYPE} | more
            )
        reply = relay(request, registry)
        if request.method == "PUT" and (found := re.fullmatch(r"(.*)/manifests/.*", url.path)):
            manifest = json.loads(request.body)
            if subject := manifest.get("subject", {}).get("digest"):
                entry = oci.descriptor_of(request.body, manifest["mediaType"])
                known[found[1], subject][entry["digest"]] = entry | {"artifactType": manifest["artifactType"]}
                reply.headers["OCI-Subject"] = subject
        return reply

    with Server(respond) as front:
        yield front.address


def in_front_of(registry, habit):
    return Server(lambda request: habit(request) or relay(request, registry))


@pytest.mark.online
@pytest.mark.usefixtures("on_path")
def test_the_fallback_tag_is_set_only_without_the_api_and_a_copy_takes_every_referrer(built, modern):
    reference = attest(built, to=f"{modern}/new/serve").stdout.strip()
    assert tags_of(f"{modern}/new/serve") == [oci.lasting_tag(built.amd.digest), "latest"]
    assert sorted(each["artifactType"] for each in listed(reference)) == sorted([SBOM, PROVENANCE, VERIFY])
    (built.root / "note.json").write_text('"reviewed"')
    sbom = listed(reference)[0]["reference"]
    output_of("oras", "attach", "--plain-http", "--artifact-type", "text/x-note", sbom, "note.json")

    copy = push(built, source=reference).stdout.strip()
    assert [each["digest"] for each in listed(copy)] == [each["digest"] for each in listed(reference)]
    assert pulled(listed(copy)[0]["reference"], "text/x-note") == ["reviewed"]
    back = push(built, source=copy, to=f"{modern}/back/serve").stdout.strip()
    assert pulled(back, VERIFY) == pulled(reference, VERIFY)


@pytest.mark.parametrize(
    "answer", [Reply(400), Reply(405), Reply(200, b"<html>"), refusal(403, "DENIED", "no")]
)
def test_any_answer_but_an_index_means_that_there_is_no_api(built, registry, answer):
    with in_front_of(registry, lambda request: "/referrers/" in request.path and answer) as front:
        attest(built, to=f"{front.address}/team/serve")
    assert len(referrers_of(Repository(Reference(built.repository)), built.amd.digest)) == 3


def test_a_registry_that_lists_no_referrer_gives_a_warning(built, registry):
    empty = Reply(200, oci.index_of([]), {"Content-Type": oci.INDEX_TYPE})
    with in_front_of(registry, lambda request: "/referrers/" in request.path and empty) as front:
        done = attest(built, to=f"{front.address}/team/serve")
    assert "does not list them all" in " ".join(done.stderr.split())


def test_the_tag_does_not_move_if_an_attachment_is_refused(built, registry):
    def refuse(request):
        return tag_put_by(request).startswith("sha256-") and refusal(400, "TAG_INVALID", "not this tag")

    with in_front_of(registry, refuse) as front:
        done = push(built, "--attest", "--report", built.report, to=f"{front.address}/team/serve")
    assert done.exit_code == 3
    assert "but no tag was moved to it" in done.stderr
    assert "tags that start with sha256- must be allowed to move" in done.stderr
    assert tags_of(built.repository) == [oci.lasting_tag(built.amd.digest)]


def test_an_image_under_the_fallback_tag_is_not_overwritten(built):
    tag = oci.referrers_tag(built.amd.digest)
    assert push(built, source=built.write(built.arm), to=f"{built.repository}:{tag}").exit_code == 0
    done = push(built, "--attest", "--report", built.report)
    assert (done.exit_code, "is malformed" in done.stderr) == (3, True)
    assert Repository(Reference(built.repository)).digest_at(tag) == built.arm.digest


def test_a_registry_that_takes_no_artifacts_still_gets_a_copy_with_a_warning(built, registry):
    def refuse(request):
        return b'"subject"' in request.body and "/manifests/" in request.path and refusal(415, "X", "no")

    reference = attest(built).stdout.strip()
    with in_front_of(registry, refuse) as front:
        done = push(built, source=reference, to=f"{front.address}/old/serve")
    assert (done.exit_code, "were not all copied" in " ".join(done.stderr.split())) == (0, True)
    assert "latest" in tags_of(f"{registry}/old/serve")
