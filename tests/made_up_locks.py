"""Real specs with made-up locks, for the commands that only read a lock."""

import hashlib
from dataclasses import replace

from builder.model.downloads import downloads_of
from builder.model.lock import (
    BasePython,
    CondaPackage,
    DebianPackage,
    DownloadedFile,
    Lock,
    LockedBase,
    LockedDebian,
    LockedDownload,
    LockedEnv,
    LockedFile,
    LockedRay,
    PipPackage,
)
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.project.staleness import checksums
from tests.samples import write_files

AMD64 = Platform.AMD64
DOWNLOADS = """
[[download]]
url = "https://files.example.com/tool"
to = "/usr/local/bin/tool"
executable = true
[[download]]
git = "https://git.example.com/team/scripts.git"
to = "/opt/scripts"
[[download]]
hf = "team/model"
[[download]]
image = "registry.example.com/tools/cli:1.4"
path = "/bin/cli"
to = "/usr/local/bin/cli"
"""
ON_BASE = 'python = "base"\n[base]\nimage = "registry.example.com/base:1"\n'


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def pin(kind, name, version, source, file, content="", **more):
    """Its file's content is its `file`, followed by `content`."""
    content = file + content
    fields = {"size": len(content), "sha256": digest(content)} | more
    return kind(name=name, version=version, source=source, file=file, **fields)


def wheel(name, version="1.0", source="pypi", **more):
    return pin(PipPackage, name, version, source, f"{name}-{version}-py3-none-any.whl", **more)


def deb(name, version="1.0", source="debian", group="apt", **more):
    return pin(DebianPackage, name, version, source, f"{name}_{version}_amd64.deb", group=group, **more)


def conda(name, version="1.0"):
    return pin(CondaPackage, name, version, "conda-forge", f"linux-64/{name}-{version}-0.conda")


def base(content=""):
    blob = pin(LockedFile, "base", digest(content)[:12], "base", "manifest", content)
    python = BasePython(
        version="3.11.9",
        executable="/usr/bin/python3",
        sha256=digest("python"),
        prefix="/usr/local",
        site_packages="lib/python3.11/dist-packages",
    )
    system = {"distribution": "debian", "release": "bookworm", "glibc": "2.36"}
    return LockedBase(manifest=blob, config=blob, layers=(blob,), python=python, **system)


def downloads(definition, content="", revision="", is_tag=False, **more):
    found = []
    for each in downloads_of(definition, AMD64):
        commit = None if each.kind == "url" else digest(revision)[: 64 if each.kind == "image" else 40]
        version, fields = (commit or digest(content))[:12], {"revision": commit, **more}
        names = ("config.json", "weights/model.bin") if each.kind == "hf" else (each.name,)
        files = [pin(DownloadedFile, each.name, version, each.source, n, content, **fields) for n in names]
        found.append(LockedDownload(kind=each.kind, is_tag=is_tag and each.kind == "git", files=files))
    return tuple(found)


def made_up(root, spec, name="app", pip=(), debs=(), tools=None, from_base=None):
    """Write the spec and a current lock of it. It has Ray, the spec's downloads and these pins."""
    write_files(root, {f"images/{name}.toml": f'platforms = ["linux/amd64"]\n{spec}'})
    project = Project(root)
    definition = project.definition(name)
    on_base = definition.spec.python == "base"
    pip = {each.name: each for each in (wheel("ray", "2.44.1"), *pip)}
    python = () if on_base else (conda("python", "3.11.9"),)
    lock = Lock(
        platform=AMD64,
        inputs=checksums(definition, AMD64),
        python="3.11.9",
        ray=LockedRay(version=pip["ray"].version, extras=("serve",)),
        main=LockedEnv(conda=python, pip=tuple(pip.values()), from_base=from_base or {}),
        envs={},
        conda=(),
        installer=None if on_base else conda("micromamba"),
        debian=LockedDebian(release="bookworm", packages=debs, tools=tools or {}),
        base=base() if on_base else None,
        downloads=downloads(definition),
    )
    write_files(root, {project.lock_path(name, AMD64).relative_to(root): lock.to_json()})
    return Target(definition, lock, project.build_dir(name, AMD64))


def with_lock(target, **fields):
    return replace(target, lock=target.lock.model_copy(update=fields))
