"""Runs a workflow's `run:` steps here. git and the registry are real; `gh` only keeps a record."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.conftest import REPOSITORY
from tests.servers import PASSWORD, USER, output_of, program

_GH = """#!/bin/bash
echo "$1 $2" >> "$0.calls"
case "$1 $2" in
  "pr list") [ ! -f "$0.body" ] || echo 7 ;;
  "pr create" | "pr edit") cp "${@: -1}" "$0.body" ;;
esac
"""


def workflow(name):
    return yaml.safe_load((REPOSITORY / ".github/workflows" / name).read_text())


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    return output_of("git", "-C", folder, *identity, *arguments).decode().strip()


class Runner:
    def __init__(self, folder, project, registry=None, install=False):
        """The project becomes `main` of a new remote. Without `install`, the steps use this imagebuild."""
        self.folder, self.remote, self.artifacts = folder, folder / "remote.git", folder / "artifacts"
        self.values = {"github.token": PASSWORD, "github.repository": "Team/App"}
        self.values["vars.IMAGEBUILD_REQUIREMENT || '.'"] = str(REPOSITORY)
        self._registry, self._install = registry, install
        self._path = [str(folder), *([] if install else [str(Path(sys.executable).parent)])]
        program("jq")
        git(folder, "init", "--bare", "--initial-branch=main", self.remote)
        git(project, "init", "--initial-branch=main")
        git(project, "add", "--all")
        git(project, "commit", "--message=Start")
        git(project, "push", self.remote, "main")
        plain_http = f'#!/bin/sh\nexec {program("skopeo")} "$@" --dest-tls-verify=false\n'
        for name, script in (("gh", _GH), ("skopeo", plain_http)):
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)

    @property
    def pull_requests(self):
        """What `gh` was told to do to them."""
        calls = self.folder / "gh.calls"
        return re.findall(r"pr (create|edit)", calls.read_text()) if calls.exists() else []

    @property
    def body(self):
        return (self.folder / "gh.body").read_text()

    def run(self, name, *only):
        document = workflow(name)
        for id, job in document["jobs"].items():
            if only and id not in only:
                continue
            matrix = job.get("strategy", {}).get("matrix", {}).get("include")
            for row in json.loads(self._filled(matrix)) if matrix else [{}]:
                self.values |= {f"matrix.{key}": value for key, value in row.items()}
                self._run_job(job, document["env"] | job.get("env", {}))
                for key, value in job.get("outputs", {}).items():
                    self.values[f"needs.{id}.outputs.{key}"] = self._filled(value)

    def _filled(self, text):
        return re.sub(r"\$\{\{ (?:fromJSON\()?(.+?)\)? \}\}", lambda found: self.values[found[1]], str(text))

    def _run_job(self, job, variables):
        temporary = Path(tempfile.mkdtemp(dir=self.folder))
        workspace, self.values["runner.temp"] = temporary / "workspace", str(temporary)
        workspace.mkdir()
        for step in job["steps"]:
            given = {key: self._filled(value) for key, value in step.get("with", {}).items()}
            match step.get("uses", "").partition("@")[0]:
                case "actions/checkout":
                    git(workspace, "clone", self.remote, ".")
                case "actions/upload-artifact":
                    shutil.copytree(given["path"], self.artifacts / given["name"], dirs_exist_ok=True)
                case "actions/download-artifact":
                    for artifact in self.artifacts.glob(given["pattern"]):
                        shutil.copytree(artifact, given["path"], dirs_exist_ok=True)
                case "" if step["name"] != "Install imagebuild" or self._install:
                    self._run_step(step, variables | step.get("env", {}), temporary)
                    # One real install serves every job.
                    self._install &= step["name"] != "Install imagebuild"

    def _run_step(self, step, variables, temporary):
        files = {name: temporary / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        env = os.environ | {name: self._filled(value) for name, value in variables.items()} | files
        env |= {
            "PATH": os.pathsep.join([*self._path, os.environ["PATH"]]),
            "RUNNER_TEMP": temporary,
            "GITHUB_ACTOR": USER,
            "GITHUB_REF_NAME": "main",
            "REGISTRY": f"{self._registry}/{self.values['github.repository']}",
            "DOCKER_CONFIG": temporary / "docker",
        }
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, cwd=temporary / "workspace", env=env, capture_output=True, text=True)
        print(f"$ {step['name']}\n{done.stdout}{done.stderr}")
        assert done.returncode == 0, step["name"]
        self._path += files["GITHUB_PATH"].read_text().split()
        for key, _, value in (
            line.partition("=") for line in files["GITHUB_OUTPUT"].read_text().splitlines()
        ):
            self.values[f"steps.{step['id']}.outputs.{key}"] = value
