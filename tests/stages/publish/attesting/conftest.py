import json
import os
import shutil
import subprocess

import pytest

from builder.adapters.cache import Cache
from builder.model.platform import Platform
from builder.project import Project
from builder.stages.build.oci_layout import write_oci_layout
from tests.conftest import REPOSITORY
from tests.programs import conda_prefix
from tests.stages.publish.attesting.reports import report_of
from tests.stages.publish.images import sealed


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The folder that has cosign and oras."""
    return conda_prefix(["cosign", "oras"], tmp_path_factory.mktemp("programs")) / "bin"


@pytest.fixture(scope="session")
def keys(programs, tmp_path_factory):
    """The folder of cosign.key, whose password is `right`, and of cosign.pub and other.pub."""
    folder, env = tmp_path_factory.mktemp("keys"), os.environ | {"COSIGN_PASSWORD": "right"}
    for name in ("cosign", "other"):
        command = [programs / "cosign", "generate-key-pair", "--output-key-prefix", name]
        subprocess.run(command, cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def on_path(programs, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")


class Built:
    """A copy of this project, and a small image that has the labels of `ray-serve` for each platform."""

    def __init__(self, root, repository):
        for folder in ("images", "lockfiles"):
            shutil.copytree(REPOSITORY / folder, root / folder)
        self.root, self.repository, self._cache = root, repository, Cache(root / "layers")
        self.amd, self.arm = (self.image(platform) for platform in (Platform.AMD64, Platform.ARM64))
        self.layout = self.write(self.amd)
        self.report = self.write_report(report_of(self.amd))

    def image(self, platform, **labels):
        lock = Project(self.root).read_lock("ray-serve", platform)
        labels = {"lock": f"sha256:{lock.checksum}"} | labels
        labels = {f"dev.imagebuild.{name}": value for name, value in labels.items()}
        return sealed(self._cache, platform.arch, size=1000, platform=platform, labels=labels)

    def write(self, *images):
        folder = self.root / f"out-{os.urandom(4).hex()}"
        write_oci_layout(self._cache, "ray-serve", images, folder)
        return folder

    def write_report(self, *reports):
        file = self.root / f"report-{os.urandom(4).hex()}.json"
        file.write_text(json.dumps({"images": reports}, indent=2))
        return file


@pytest.fixture
def built(registry, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "CI_", "COSIGN_", "ACTIONS_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Built(tmp_path / "project", f"{registry}/team/serve")
