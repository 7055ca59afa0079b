"""Ask the dashboard for what its pages show."""

from __future__ import annotations

import json
import secrets
import time
from typing import Any, Callable, Iterator

import ray
from imagebuild_probes import expect, request


class Idle:
    def ready(self) -> None:
        pass


def has_load(summaries: list[dict[str, Any]], node: str) -> bool:
    return any("mem" in each and each.get("raylet", {}).get("nodeId") == node for each in summaries)


def main(dashboard: str, metrics: str, patience: float, job: dict[str, str] | None) -> Iterator[str]:
    """`job` has the `id` of a job that has run, and a `line` of its log. Without it, one is submitted."""

    def page(path: str, body: Any = None) -> Any:
        answer = json.loads(request(dashboard + path, body, token=True))
        if isinstance(answer, dict) and answer.get("result") is False:
            raise AssertionError(f"{path} answers: {answer.get('msg')}")
        return answer

    def state(path: str) -> Any:
        return page("/api/v0/" + path)["data"]["result"]["result"]

    def wait_for(what: str, has_come: Callable[[], Any]) -> None:
        end = time.monotonic() + patience
        while not has_come():
            if time.monotonic() > end:
                raise AssertionError(f"{what} did not arrive in {patience:.0f} s")
            time.sleep(0.3)

    ray.init(address="auto")
    word, context = "imagebuild-" + secrets.token_hex(4), ray.get_runtime_context()
    node, actor = context.get_node_id(), ray.remote(Idle).remote()
    ray.get([ray.remote(lambda: None).options(name=word).remote(), actor.ready.remote()])

    yield "the overview"
    expect("<html" in request(dashboard + "/", token=True), True)
    expect(page("/api/version")["ray_version"], ray.__version__)
    ran = job or {"id": page("/api/jobs/", {"entrypoint": "echo " + word})["submission_id"], "line": word}
    wait_for("the autoscaler's status", lambda: page("/api/cluster_status")["data"])
    page("/events")

    yield "tasks"
    named = "tasks?detail=1&filter_keys=name&filter_predicates=%3D&filter_values=" + word
    wait_for("a finished task", lambda: state(named))
    page("/api/v0/tasks/summarize?summary_by=lineage")
    state("placement_groups?detail=1")

    yield "actors"
    wait_for("a live actor", lambda: actor._actor_id.hex() in page("/logical/actors")["data"]["actors"])

    yield "jobs and their logs"
    wait_for("a job's log", lambda: ran["line"] in page(f"/api/jobs/{ran['id']}/logs")["logs"].split("\n"))
    expect(ran["id"] in [each["submission_id"] for each in page("/api/jobs/")], True)
    expect("raylet.out" in str(page("/api/v0/logs?node_id=" + node)), True)
    expect(
        bool(request(f"{dashboard}/api/v0/logs/file?node_id={node}&filename=raylet.out", token=True)), True
    )

    yield "nodes"
    wait_for("the node's load", lambda: has_load(page("/nodes?view=summary")["data"]["summary"], node))
    page("/nodes/" + node)

    yield "metrics"
    # The first comes from the agent's Python, and the second from the raylet.
    for name in ("ray_node_cpu_utilization", "ray_resources"):
        wait_for(name, lambda name=name: "\n" + name in request(metrics, token=True))  # type: ignore[misc]
