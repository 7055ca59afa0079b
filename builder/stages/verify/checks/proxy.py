"""Every check runs with the image's proxy variables pointing at a real proxy. This one reads its log."""

import pytest

from builder.stages.verify.advice import captured_by_proxy
from builder.stages.verify.checks.client import connect_client
from builder.stages.verify.checks.job import submit_job
from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.testbed import SITE_URL, Testbed


@check("proxy", position=120, needs=["node"], after=["core", "job", "runtime-pip", "uv-run"], seconds=180)
def test_only_outbound_requests_go_through_the_proxy(testbed: Testbed, note: Note) -> None:
    if not testbed.proxy_variables:
        pytest.skip("the image sets no proxy")
    image, head = testbed.image, testbed.head
    _outbound_is_proxied(testbed)
    # Fail now if an earlier check's traffic went to the proxy, rather than wait for another timeout.
    _nothing_is_captured(testbed)
    nodes = [head, testbed.worker]
    direct = ["a worker"]
    if image.has_extra("default"):
        for node in nodes:
            node.pod.host().run(node.kuberay_probe)
        _nothing_is_captured(testbed)
        submit_job(testbed)
        direct += ["a job", "KubeRay's probes"] if testbed.pod.host().exists("wget") else ["a job"]
    if image.has_extra("client"):
        connect_client(testbed)
        direct.append("Ray Client")
    _nothing_is_captured(testbed)
    note(f"outbound requests use the proxy, and these do not: {', '.join(direct)}")


def _outbound_is_proxied(testbed: Testbed) -> None:
    routes = testbed.peer.probe("outbound", "an outbound request fails", url=f"{SITE_URL}/route")
    if direct := [client for client, route in routes.items() if route != "proxied"]:
        raise Failure(
            f"outbound requests by {', '.join(direct)} do not go through the proxy",
            testbed.image.remedy(
                spec="set the proxy with [runtime] proxy in {spec}, and not with env",
                dockerfile="set http_proxy and https_proxy in both letter cases, and keep * out of no_proxy",
            ),
        )


def _nothing_is_captured(testbed: Testbed) -> None:
    if captured := testbed.captured():
        raise captured_by_proxy(testbed.image, "the proxy cuts Ray off from itself", captured)
