"""Check what the dashboard's pages call. Its parts load separately, so it can be up while one is broken."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.node import LOCAL_DASHBOARD, METRICS_PORT
from builder.stages.verify.testbed import Testbed


@check("dashboard", position=98, needs=["node"], after=["job"], seconds=120, usually=4)
def test_the_dashboard_shows_the_cluster(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("default")
    head = testbed.head.pod
    metrics = f"http://{head.address}:{METRICS_PORT}/metrics"
    # Giving up before the time limit lets the probe say what did not arrive.
    patience = testbed.deadline.left / 3
    head.probe(
        "dashboard",
        "the dashboard fails",
        dashboard=LOCAL_DASHBOARD,
        metrics=metrics,
        patience=patience,
        job=testbed.finished_job,
    )
    note("it lists tasks, actors, jobs and nodes; a job's log can be read; the node's metrics arrive")
