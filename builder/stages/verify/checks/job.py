"""The job is submitted from another container to the head's service name, as a RayJob's is."""

from builder.stages.verify.definitions import Note, check
from builder.stages.verify.pod import Crash
from builder.stages.verify.testbed import Testbed

_RESULT = "the job computed 42"


@check("job", position=70, needs=["node"], after=["client"], usually=8)
def test_a_submitted_job_succeeds(testbed: Testbed, note: Note) -> None:
    testbed.image.skip_without("default")
    submit_job(testbed)
    note("a job with a working directory, submitted from another container, succeeds")


def submit_job(testbed: Testbed) -> None:
    job = testbed.peer.probe("job", "a job cannot be submitted", url=testbed.head.dashboard_url)
    if _RESULT not in job["output"] or job["status"] != "SUCCEEDED":
        what = f"a job ends as {job['status']} without its result"
        raise Crash(what, testbed.pod, job["output"], probe="job")
    testbed.finished_job = {"id": job["id"], "line": _RESULT}
