"""Locks of real packages, from the real registries."""

import gzip
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import requests
from uv import find_uv_bin

from builder.adapters.engine import connect
from builder.adapters.sources.debian import DEBIAN, OFFICIAL_IMAGE, archives_of_host
from builder.model.cuda import cuda_facts
from builder.model.lock import PipPackage
from builder.model.platform import Platform
from builder.model.reference import DEFAULT_REGISTRY
from builder.project import Project
from tests.base_images import push_image
from tests.conftest import REPOSITORY
from tests.indexes import Index, commit
from tests.servers import PASSWORD, USER, free_port, listening, output_of, running_proxy, running_registry

HERE = Platform.of_machine()
SCM_PROJECT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"
[project]
name = "tagged"
dynamic = ["version"]
[tool.setuptools_scm]
"""


def project_with(folder, python, ray, extras, more=""):
    (folder / "images").mkdir(parents=True)
    spec = f'python = "{python}"\n[ray]\nversion = "{ray}"\nextras = {extras}\n{more}'
    (folder / "images/app.toml").write_text(spec)
    return folder


@pytest.mark.engine
@pytest.mark.online
def test_a_host_without_apt_locks_the_same_debian_in_a_container(imagebuild, tmp_path):
    if not connect().inspect(OFFICIAL_IMAGE):
        pytest.skip(f"the engine has no {OFFICIAL_IMAGE}; pull it")
    locks = []
    for name, env in (("here", {}), ("without-apt", {"PATH": tmp_path})):
        project = project_with(tmp_path / name, "3.11", "2.44.1", [], '[packages]\napt = ["git"]\n')
        imagebuild(project, "lock", env=env).ok()
        locks.append(Project(project).read_lock("app", HERE).debian)
    assert locks[0] == locks[1]
    assert "git" in {package.name for package in locks[1].group("apt")}


@pytest.mark.slow
@pytest.mark.online
@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
def test_a_host_with_neither_apt_nor_an_engine_locks_the_same_debian(imagebuild, tmp_path):
    mirror = archives_of_host()[DEBIAN]
    output_of("debootstrap", "--variant=minbase", "bookworm", tmp_path / "root", mirror)
    output_of("tar", "-C", tmp_path / "root", "-czf", tmp_path / "layer", "--exclude=*.deb", ".")
    layer = {
        "digest": Project()
        .cache.blobs.adopt(Path(shutil.move(tmp_path / "layer", Project().cache.root)))
        .name
    }
    locks = []
    with running_registry(tmp_path / "registry") as registry:
        push_image(f"{registry}/library/{OFFICIAL_IMAGE}", [layer], {}, {})
        bare = {"PATH": tmp_path, "IMAGEBUILD_ENGINE": "none", "IMAGEBUILD_CACHE_DIR": tmp_path / "cache"}
        bare |= {"IMAGEBUILD_DOWNLOAD_MIRRORS": f"{DEFAULT_REGISTRY}={registry}"}
        for name, env in (("here", {}), ("bare", bare)):
            project = project_with(tmp_path / name, "3.11", "2.44.1", [], '[packages]\napt = ["git"]\n')
            imagebuild(project, "lock", env=env).ok()
            locks.append(Project(project).read_lock("app", HERE).debian)
    assert locks[0] == locks[1]


def test_the_committed_torch_lock_is_current_and_renders(imagebuild, tmp_path):
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    (report,) = imagebuild(tmp_path, "lock", "ray-torch-cuda", "--check", "--json").ok().json["images"]
    assert (report["cuda"]["framework"], report["cuda"]["version"]) == ("torch", "12.8")
    imagebuild(tmp_path, "render", "ray-torch-cuda", "--locked").ok()


@pytest.mark.online
def test_an_old_ray_with_an_sdist_and_a_baked_env_locks(imagebuild, tmp_path):
    project_with(tmp_path, "3.10", "2.9.3", ["serve", "client"], '[envs.extra]\npip = ["func_timeout"]')
    imagebuild(tmp_path, "lock", "--as-of", "2026-12-01").ok()
    lock = Project(tmp_path).read_lock("app", HERE)
    sdist = next(pin for pin in lock.envs["extra"].pip if pin.name == "func-timeout")
    assert "setuptools" in [tool.name for tool in sdist.build_requires]
    assert lock.main.versions().items() < lock.envs["extra"].versions().items()


@pytest.mark.slow
@pytest.mark.online
def test_both_resolvers_give_the_same_lock(imagebuild, tmp_path):
    def locked(resolver):
        # Not the Python that runs the tests, so pip-tools needs one of its own.
        project = project_with(tmp_path / resolver, "3.10", "2.44.1", ["serve", "client"])
        imagebuild(project, "lock", "--resolver", resolver).ok()
        return Project(project).read_lock("app", HERE)

    assert locked("pip-tools") == locked("uv")


@pytest.mark.slow
@pytest.mark.online
def test_ray_llm_locks_with_the_torch_that_vllm_asks_for(imagebuild, tmp_path):
    imagebuild(project_with(tmp_path, "3.12", ">=2.50", ["llm"]), "lock").ok()
    lock = Project(tmp_path).read_lock("app", HERE)
    assert "torch" in next(pin for pin in lock.main.pip if pin.name == "vllm").needs
    assert cuda_facts(lock).framework == "torch"


@pytest.fixture
def devpi(tmp_path):
    """A real devpi with one index and no upstream. Gives that index's address."""
    tool, state, port = [find_uv_bin(), "tool", "run", "--from=devpi-server"], tmp_path / "devpi", free_port()
    subprocess.run([*tool, "devpi-init", "--no-root-pypi", f"--serverdir={state}"], check=True)
    ask = [*tool, "python", "-c", "import shutil; print(shutil.which('devpi-server'))"]
    program = subprocess.run(ask, check=True, capture_output=True, text=True).stdout.strip()
    command = [program, f"--serverdir={state}", "--host=127.0.0.1", f"--port={port}"]
    with listening(command, port, tmp_path / "devpi.log") as address:
        index, accept = f"http://{address}/root/mirror", {"Accept": "application/json"}
        requests.put(index, json={"bases": []}, auth=("root", ""), headers=accept).raise_for_status()
        yield index


@pytest.mark.slow
@pytest.mark.online
@pytest.mark.engine
def test_private_packages_build_without_a_trace_of_the_password_and_to_one_digest_from_devpi(
    imagebuild, serve_project, devpi, tmp_path
):
    project, password = shutil.copytree(serve_project, tmp_path / "project"), PASSWORD.encode()
    arguments = ["ray-serve", "--platform", HERE, "--verbose", "--json"]
    commit(tmp_path / "tagged", {"pyproject.toml": SCM_PROJECT, "tagged.py": ""})
    imagebuild(project, "fetch", *arguments).ok()
    with Index(private=True) as corp, running_proxy(tmp_path, "pr0xy-secret") as proxy:
        # PyPI has this name too, with higher versions.
        corp.add("boltons", "0.0.1", code="OURS = True")
        with (project / "images/ray-serve.toml").open("a") as spec:
            spec.write(
                f'[packages]\npip = ["boltons", "tagged @ git+{(tmp_path / "tagged").as_uri()}"]\n'
                f'[sources]\npip = [{{ name = "corp", url = "{corp.simple}", packages = ["boltons"] }}]\n'
            )
        env = {"http_proxy": proxy, "IMAGEBUILD_LOGIN_127_0_0_1": f"{USER}:{PASSWORD}"}
        locked = imagebuild(project, "lock", *arguments, env=env).ok()
        built = imagebuild(project, "build", *arguments, "--no-load", "--oci", tmp_path / "oci", env=env).ok()
        assert all("tinyproxy" in request.headers["Via"] for request in corp.requests)

    lock = Project(project).read_lock("ray-serve", HERE)
    assert lock.main.versions()["boltons"] == "0.0.1"
    texts = [*(locked.stdout, locked.stderr, built.stdout, built.stderr), lock.to_json()]
    assert not any(secret in text for text in texts for secret in (PASSWORD, "pr0xy-secret"))
    names = []
    for blob in (tmp_path / "oci").rglob("blobs/sha256/*"):
        content = blob.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
            with tarfile.open(blob) as layer:
                names += layer.getnames()
        assert password not in content
        assert b"pr0xy-secret" not in content
    assert any(f"tagged-{lock.main.versions()['tagged']}.dist-info" in name for name in names)

    # A second machine, whose cache lacks every wheel and layer, and whose only index is devpi.
    files, cache = Project().cache.files, tmp_path / "cache"
    (cache / "files").mkdir(parents=True)
    for file in lock.files():
        if not isinstance(file, PipPackage):
            shutil.copy2(files.path(file.sha256), cache / "files")
        elif not file.commit:
            form = {":action": "file_upload", "name": file.name, "version": file.version}
            upload = {"content": (file.file, files.path(file.sha256).read_bytes())}
            requests.post(f"{devpi}/", form, files=upload, auth=("root", "")).raise_for_status()
    env = dict.fromkeys(("IMAGEBUILD_PIP_MIRROR", "IMAGEBUILD_SOURCE_CORP"), f"{devpi}/+simple")
    again = imagebuild(project, "build", *arguments, "--no-load", env=env | {"IMAGEBUILD_CACHE_DIR": cache})
    assert again.ok().json["images"][0]["digest"] == built.json["images"][0]["digest"]
    assert "/+f/" in (tmp_path / "devpi.log").read_text()
