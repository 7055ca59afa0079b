"""One project that uses every part of the spec, locked and built once."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from builder.adapters.engine import connect
from builder.adapters.settings import load_settings
from tests.conftest import run_imagebuild

AWKWARD = """it's "$(touch /tmp/owned)" `id` ${HOME} \\ é #"""

SPEC = f"""\
python = "3.10"

[ray]
version = "2.44.1"

[packages]
pip = ["func_timeout", "tomli-w==1.1.0"]
apt = ["file"]

[envs.minimal-example]
file = "environment.yml"

[runtime]
env = {{ AWKWARD = '''{AWKWARD}''' }}
workdir = "/srv/it's $HOME"
python-path = ["/home/ray/app"]
ca-certificates = ["ca.crt"]

[[copy]]
from = "../app"
to = "/home/ray/app"

[[copy]]
from = "../app/tool.sh"
to = "/bin/tool"

[[run]]
command = '''
python -m compileall -q /home/ray/app
echo "$(pwd)" 'a "quote"' > /etc/from-run
rm -r /usr/share/common-licenses
'''
"""

ENVIRONMENT = f"""\
dependencies:
  - python=3.10
  - toolz
  - pip:
      - humanize
variables:
  app_mode: >-
    {AWKWARD}
"""


@dataclass
class Built:
    project: Path
    image: dict

    def copy(self, folder):
        shutil.copytree(self.project, folder, symlinks=True, ignore=shutil.ignore_patterns("build"))
        return folder


def build(project, *arguments, **options):
    return run_imagebuild(project, "build", "--json", *arguments, **options).ok().json["images"][0]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def linked_cache(folder, *kinds):
    """Settings for a new cache that starts with these parts of the usual one."""
    for kind in kinds:
        shutil.copytree(load_settings().cache_dir / kind, folder / kind, copy_function=_link_or_copy)
    return {"IMAGEBUILD_CACHE_DIR": folder}


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    project = tmp_path_factory.mktemp("sample")
    files = {
        "images/test-sample.toml": SPEC,
        "images/environment.yml": ENVIRONMENT,
        "app/greeting.py": "TEXT = 'hello'\n",
        "app/tool.sh": "#!/bin/sh\necho tool\n",
        "app/deep/é.txt": "",
        "app/deep/secret.key": "",
        "app/.dockerignore": "# comment\n**/*.key\n",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    (project / "app/tool.sh").chmod(0o700)
    (project / "app/link").symlink_to("greeting.py")
    make_ca = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=sample-ca -keyout ca.key -out images/ca.crt"
    )
    subprocess.run(make_ca.split(), cwd=project, check=True, capture_output=True)
    yield Built(project, build(project))
    for image in connect().images("imagebuild/test-sample"):
        connect().remove_image(image["Id"])


@pytest.fixture
def project(sample, tmp_path):
    """A copy of the sample to change."""
    return sample.copy(tmp_path / "project")
