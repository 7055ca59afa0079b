"""Submit a job with a working directory, as `ray job submit` does, and wait for its end."""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

from ray.job_submission import JobSubmissionClient

DRIVER = """\
import ray
ray.init()
print("the job computed", ray.get(ray.remote(lambda: 6 * 7).remote()))
"""


def main(url: str) -> dict[str, str]:
    # RAY_ADDRESS would override `url`.
    os.environ.pop("RAY_ADDRESS", None)
    client = JobSubmissionClient(url)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "imagebuild_job.py").write_text(DRIVER)
        entrypoint = shlex.quote(sys.executable) + " imagebuild_job.py"
        job = client.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": folder})
    while not client.get_job_status(job).is_terminal():
        time.sleep(0.1)
    about = client.get_job_info(job)
    succeeded = about.status == "SUCCEEDED"
    output = client.get_job_logs(job) if succeeded else about.message
    return {"id": job, "status": about.status.value, "output": output}
