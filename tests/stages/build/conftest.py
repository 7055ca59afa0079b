"""Projects made from `ray-serve`, so that their builds take most steps from the cache."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomlkit

from builder.adapters.cache import Cache
from builder.adapters.engine import connect
from builder.model.platform import Platform
from builder.project import Project
from builder.stages.build.records import blobs_in_use
from tests.conftest import run_imagebuild
from tests.samples import write_files
from tests.servers import self_signed

PLATFORM = Platform.of_machine()
AWKWARD = """it's "$(touch /tmp/owned)" `id` ${HOME} \\ é #"""
WORKDIR = "/srv/it's $HOME"

# Every part of the spec that `ray-serve` leaves out.
SAMPLE = {
    "packages": {"pip": ["func_timeout==4.3.5"], "apt": ["file"]},
    "runtime": {
        "env": {"AWKWARD": AWKWARD},
        "workdir": WORKDIR,
        "python-path": ["/home/ray/app"],
        "ca-certificates": ["certificate.pem"],
    },
    "copy": [
        {"from": "../app", "to": "/home/ray/app"},
        {"from": "../app/tool.sh", "to": "/bin/tool"},
        {"from": "../app/tool.sh", "to": "/home/ray"},
        {"from": "../root", "to": "/"},
    ],
    "run": [
        {
            "command": "python -m compileall -q /home/ray/app\n"
            """echo "$(pwd)" 'a "quote"' > /etc/from-run\n"""
            "ls /sys/class/net > /etc/interfaces-of-run\n"
            "rm -r /usr/share/common-licenses\n"
        }
    ],
}


@dataclass
class Copy:
    """A project with one image, to change and build."""

    root: Path
    name: str
    cache: Cache

    @classmethod
    def of(cls, serve_project, root):
        shutil.copytree(serve_project / "images", root / "images", ignore=shutil.ignore_patterns("*.toml"))
        shutil.copy(serve_project / "images/ray-serve.toml", root / "images")
        shutil.copytree(serve_project / "lockfiles/ray-serve", root / "lockfiles/ray-serve")
        copy = cls(root, "ray-serve", Project().cache)
        copy.set(platforms=[PLATFORM.value])
        return copy

    @property
    def lock(self):
        return Project(self.root).read_lock(self.name, PLATFORM)

    @property
    def context(self):
        return Project(self.root).build_dir(self.name, PLATFORM)

    def rename(self, name):
        """Rename the image, so that loading it leaves the tag of `ray-serve` alone."""
        for pattern in ("images/{}.toml", "lockfiles/{}"):
            (self.root / pattern.format(self.name)).rename(self.root / pattern.format(name))
        self.name = name

    def set(self, **keys):
        spec = self.root / f"images/{self.name}.toml"
        spec.write_text(tomlkit.dumps(tomlkit.parse(spec.read_text()).unwrap() | keys))

    def write(self, files):
        write_files(self.root, files)

    def run(self, *arguments, env=None, **options):
        env = {"IMAGEBUILD_CACHE_DIR": self.cache.root} | (env or {})
        return run_imagebuild(self.root, *arguments, env=env, **options)

    def build(self, *arguments, **options):
        return self.run("build", "--no-load", "--json", *arguments, **options).ok().json["images"][0]

    def move_to_own_cache(self, blobs=()):
        """It starts with the lock's downloads. They are hard links: damage one only by replacing it."""
        shared, self.cache = self.cache, Cache(self.root.with_name(f"{self.root.name}-cache"))
        for file in self.lock.files():
            _link(shared.files.path(file.sha256), self.cache.folder("files") / file.sha256)
        for sha256 in blobs:
            _link(shared.blobs.path(sha256), self.cache.folder("blobs") / sha256)
        if blobs:
            shutil.copytree(shared.root / "records", self.cache.root / "records")


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:  # Another disk.
        shutil.copy2(source, target)


def rebuilt(image):
    return [layer["name"] for layer in image["layers"] if not layer["reused"]]


def digests(image):
    return {layer["name"]: layer["digest"] for layer in image["layers"]}


def write_sample(serve_project, root):
    copy = Copy.of(serve_project, root)
    copy.rename("test-sample")
    copy.set(**SAMPLE)
    copy.write(
        {
            "images/minimal-example.yml": (root / "images/minimal-example.yml").read_text()
            + f"  awkward_in_env: >-\n    {AWKWARD}\n",
            "app/greeting.py": "TEXT = 'hello'\n",
            "app/tool.sh": "#!/bin/sh\necho tool\n",
            "app/deep/é.txt": "",
            "root/bin/through-a-link": "",
            "root/etc/new/file": "",
            "app/deep/secret.key": "",
            "app/.dockerignore": "# comment\n**/*.key\n",
        }
    )
    (root / "app/tool.sh").chmod(0o700)
    (root / "app/link").symlink_to("greeting.py")
    self_signed(root / "images")
    copy.run("lock").ok()
    copy.run("fetch").ok()
    return copy


@pytest.fixture(scope="session")
def sample(serve_project, tmp_path_factory):
    """Locked and fetched."""
    return write_sample(serve_project, tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="session")
def sample_image(sample, serve_image):
    image = sample.run("build", "--json", "--offline").ok().json["images"][0]
    yield image
    connect().remove_image(image["tag"])


@pytest.fixture
def serve(serve_project, serve_image, tmp_path):
    """`ray-serve` in another folder, with a cache of its own that holds the whole build."""
    copy = Copy.of(serve_project, tmp_path / "project")
    copy.move_to_own_cache(blobs_in_use(Project(serve_project)))
    return copy
