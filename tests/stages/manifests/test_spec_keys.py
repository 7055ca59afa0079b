"""What `check` makes of downloads, a base image's Python, Ray's wheel and `same-as`."""

import json
import shlex

import pytest

from builder.model.manifests import CheckOptions
from builder.project import Project
from builder.stages.manifests.check import check_manifests
from builder.stages.manifests.client import compare_client
from tests.made_up_locks import DOWNLOADS, ON_BASE, made_up, wheel
from tests.samples import MINIMAL
from tests.stages.manifests.samples import CUDA, HEX, write
from tests.stages.manifests.test_entrypoint import CODE, MISSING, UNSURE, ids, job

GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}


def check(target, text, **options):
    root = target.definition.path.parent.parent
    return check_manifests(CheckOptions([write(root, text)], **options), [target], Project(root))


@pytest.mark.parametrize(
    ("entrypoint", "expected"),
    [
        ("tool --help", []),
        ("cli", []),
        ("/opt/scripts/start.sh", UNSURE),
        ("PATH=/opt/scripts/bin:$PATH ffmpeg", UNSURE),
        ("cd /opt/scripts && python -m train", UNSURE),
        ("cd /opt && python -m scripts", []),
        ("ffmpeg", MISSING),
        ("python -m train", MISSING),
    ],
)
def test_a_download_may_supply_a_program_or_a_module(tmp_path, entrypoint, expected):
    assert ids(check(made_up(tmp_path, MINIMAL + DOWNLOADS), job(entrypoint))) == expected


@pytest.mark.parametrize("entrypoint", ["torchrun train.py", "python -m torch.distributed.run"])
@pytest.mark.parametrize(("network", "expected"), [("true", UNSURE), ("false", MISSING)])
def test_a_command_with_the_network_may_install_anything(tmp_path, entrypoint, network, expected):
    target = made_up(tmp_path, MINIMAL + f'[[run]]\ncommand = "./setup"\nnetwork = {network}\n')
    assert ids(check(target, job(entrypoint))) == expected


def test_a_base_images_python_has_its_own_prefix_and_no_conda(tmp_path):
    target = made_up(tmp_path, ON_BASE, from_base={"torch": "2.9", "uv": "0.9"})
    for entrypoint in ("python a.py", "/usr/local/bin/torchrun a.py", "python -m torch", "ray status", "ls"):
        assert check(target, job(entrypoint)) == []
    for entrypoint in ("/opt/python/bin/python a.py", "conda list"):
        assert ids(check(target, job(entrypoint))) == UNSURE
    (finding,) = check(target, job("uv run a.py", CODE))
    assert 'UV_PROJECT_ENVIRONMENT = "/usr/local"' in finding.remedy
    assert "[envs" not in check(target, job("ls", {"conda": "other"}))[0].remedy


def test_a_client_is_sent_to_the_wheel_that_ray_comes_from(tmp_path):
    address = "https://example.com/ray-3.0.0.dev0-cp311-cp311-manylinux2014_{machine}.whl"
    spec = f'python = "3.11"\nray.wheel = "{address}"\n'
    report = compare_client([made_up(tmp_path, spec, pip=[wheel("ray", "3.0.0.dev0")])], None)
    assert (
        shlex.split(report.command)[-1] == f"ray[client,default,serve] @ {address.format(machine='x86_64')}"
    )
    assert "ray.__commit__" in report.checks[1].remedy


@pytest.fixture
def pair(tmp_path):
    head = made_up(tmp_path, MINIMAL, "head", pip=[wheel("uv")])
    return head, made_up(
        tmp_path, 'same-as = "head"\n', "worker", pip=[wheel(*each) for each in CUDA.items()]
    )


def using(name, **more):
    return {"image": f"registry.example.com/team/{name}@sha256:{HEX}", **more}


def test_each_group_is_judged_as_the_image_that_it_runs(pair):
    head, worker = pair
    mixed = job("uv --version", head=using("head"), worker=using("worker", **GPU))
    assert check(head, mixed) == check(worker, mixed) == []
    assert ids(check(head, mixed, groups=["cpu"])) == ["gpu-without-cuda"]
    assert ids(check(head, job("ls", head=using("head"), worker=using("head", **GPU)))) == [
        "gpu-without-cuda"
    ]
    assert ids(check(head, job("torchrun", head=using("head"), worker=using("worker")))) == MISSING
    assert check(head, job("ls", head=using("small"), worker=using("large", **GPU))) == []
    (unpinned,) = check(head, job("ls", head=using("head"), worker={"image": "team/ray:worker"}))
    assert "--name worker --group cpu" in unpinned.remedy


def test_a_deployment_may_run_in_the_other_image(pair):
    def service(package):
        deployment = {"ray_actor_options": {"num_gpus": 1, "runtime_env": {"pip": [package]}}}
        spec = json.loads(job("", head=using("head"), worker=using("worker")))["spec"]
        config = json.dumps({"applications": [{"deployments": [deployment]}]})
        spec = {"serveConfigV2": config, "rayClusterConfig": spec["rayClusterSpec"]}
        return json.dumps({"kind": "RayService", "spec": spec})

    assert check(pair[0], service("torch")) == []
    assert ids(check(pair[0], service("absent"))) == ["runtime-download"]
