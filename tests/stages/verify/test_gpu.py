"""The checks `cuda` and `gpu`. CI has no GPU, so its torch and its driver are stand-ins."""

import json
import shutil

import pytest

from builder.adapters.engine import connect
from builder.stages.verify.probes import gpu
from tests.conftest import REPOSITORY
from tests.stages.verify.conftest import SITE, failure, having

H100 = {"cuda": "12.4", "devices": [{"name": "H100", "capability": [9, 0]}]}
BUILD = {"version": "2.9.1", "cuda": "12.8", "targets": ["sm_80", "sm_90"]}


class StandIn:
    def __init__(self, build=(), count=1, on_gpu=(True, [1.0, 2.0])):
        self.build, self.count = lambda: BUILD | dict(build), lambda: count
        self.compute = lambda wanted: on_gpu if wanted else (False, [1.0, 2.0])


@pytest.fixture
def verdict(monkeypatch, capsys):
    def verdict(framework):
        monkeypatch.setattr(gpu, "FRAMEWORKS", {"torch": framework})
        monkeypatch.setattr(gpu, "find_spec", lambda name: name == "torch")
        monkeypatch.setattr(gpu.os, "environ", {})
        monkeypatch.setattr(gpu.sys, "argv", ["gpu.py", "--json"])
        code, report = gpu.main(), json.loads(capsys.readouterr().out)
        assert code == (report["verdict"] != "ok")
        return report["verdict"]

    return verdict


@pytest.mark.parametrize(
    ("framework", "expected"),
    [
        (StandIn(), "ok"),
        (StandIn({"targets": ["compute_75"]}), "ok"),
        (StandIn({"cuda": None}), "cpu-build"),
        (StandIn({"cuda": "13.0"}), "driver-too-old"),
        (StandIn({"targets": ["sm_86", "sm_100", "compute_120"]}), "gpu-not-served"),
        (StandIn(count=0), "framework-disagrees"),
        (StandIn(on_gpu=(False, [1.0, 2.0])), "framework-disagrees"),
        (StandIn(on_gpu=(True, [1.0, 3.0])), "wrong-result"),
        (StandIn(on_gpu=(True, [1.0, float("nan")])), "wrong-result"),
    ],
)
def test_the_probe_tells_faults_apart(verdict, monkeypatch, framework, expected):
    monkeypatch.setattr(gpu, "ask_driver", lambda: H100)
    assert verdict(framework) == expected


@pytest.mark.parametrize(("nodes", "expected"), [([], "no-device"), (["/dev/nvidia0"], "no-driver")])
def test_a_device_without_its_library_is_not_taken_for_no_device(verdict, monkeypatch, nodes, expected):
    load = gpu.ctypes.CDLL
    monkeypatch.setattr(gpu.ctypes, "CDLL", lambda name: load(f"/nowhere/{name}"))
    monkeypatch.setattr(gpu, "glob", lambda _: nodes)
    assert verdict(StandIn()) == expected


@pytest.mark.engine
@pytest.mark.online
@pytest.mark.parametrize(
    ("cuda", "library", "words"),
    [
        ("None", "/usr/lib/*/libm.so.6", "torch 2.9.1 in main is a CPU build"),
        ("'12.8'", "/etc/passwd", "libcudart.so.12 of nvidia-cuda-runtime-cu12 does not load"),
    ],
    ids=["CPU build", "damaged library"],
)
def test_cuda_fails_on_a_wrong_build_or_library(verify, derive, cuda, library, words):
    script = f"""{SITE}
    cd $site
    for pin in torch-2.9.1 nvidia_cuda_runtime_cu12-12.8.90; do
        mkdir $pin.dist-info
        printf 'Name: %s\\nVersion: %s\\n' ${{pin/-/ }} > $pin.dist-info/METADATA
    done
    echo libcudart.so.12,, > nvidia_cuda_runtime_cu12-12.8.90.dist-info/RECORD
    cp {library} libcudart.so.12
    printf '%s\\n' "__version__ = '2.9.1'" "class version: cuda = {cuda}" > torch.py
    """
    run = verify("--image", derive(script), only=["cuda", "gpu"])
    assert words in failure(run, "cuda")
    assert run.checks["gpu"]["detail"] == "it builds on cuda, which failed"


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
class TestRayTorchCuda:
    """Needs the image that `make torch` builds."""

    TAG = "imagebuild/ray-torch-cuda:latest"

    @pytest.fixture(scope="class")
    @classmethod
    def project(cls, tmp_path_factory):
        if not connect().inspect(cls.TAG):
            pytest.skip(f"{cls.TAG} is not built; run make torch")
        project = tmp_path_factory.mktemp("torch")
        for folder in ("images", "lockfiles"):
            shutil.copytree(REPOSITORY / folder, project / folder)
        return project

    def test_it_passes_and_trains_on_the_cpu(self, verify, project):
        run = verify("ray-torch-cuda", "--image", self.TAG, project=project).ok()
        assert having(run, "passed") >= {"cuda", "train.py::test_two_workers_train_on_the_cpu"}
        assert "CUDA 12.8 for torch 2.9.1; least driver: 525" in run.checks["cuda"]["detail"]

    def test_requiring_a_gpu_fails_where_there_is_none(self, verify, project):
        if shutil.which("nvidia-smi"):
            pytest.skip("this machine has a GPU")
        run = verify("ray-torch-cuda", "--image", self.TAG, "--require", "gpu", only=["gpu"], project=project)
        assert "required, but was skipped: no device" in failure(run, "gpu")

    def test_cuda_fails_without_a_library_that_import_torch_does_not_miss(self, verify, derive, project):
        script = SITE + "rm $site/nvidia/cudnn/lib/libcudnn_cnn.so.9; python -c 'import torch'"
        run = verify("--image", derive(script, base=self.TAG), only=["cuda"])
        assert "libcudnn_cnn.so.9 of nvidia-cudnn-cu12 is missing" in failure(run, "cuda")
