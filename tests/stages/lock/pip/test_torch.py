"""[torch] and CUDA, against look-alikes of PyPI and of PyTorch's index."""

import re

import pytest

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.cuda import cuda_facts
from builder.model.locking import Resolver
from builder.model.platform import Platform
from tests.servers import unanswered_address


def torch(version, cuda):
    return f'[torch]\nversion = "{version}"\ncuda = "{cuda}"'


@pytest.fixture(autouse=True)
def builds(world):
    for version, vision, runtime, cuda in (
        ("2.5.1", "0.20.1", "nvidia-cuda-runtime-cu12", "12.4.127"),
        ("2.9.1", "0.24.1", "nvidia-cuda-runtime-cu12", "12.8.90"),
        ("2.11.0", "0.26.0", "nvidia-cuda-runtime", "13.0.96"),
    ):
        world.pypi.add("torch", version, f"{runtime}=={cuda}", "triton", "click")
        world.pypi.add(runtime, cuda)
        world.pypi.add("torchvision", vision, f"torch=={version}")
        world.pypi.add("torchaudio", version)
    world.pypi.add("triton", "3.5")
    for build in ("cpu", "cu126"):
        world.torch.add("torch", f"2.9.1+{build}", "click", under=f"whl/{build}")
        world.torch.add("torchvision", f"0.24.1+{build}", "torch==2.9.1", under=f"whl/{build}")
        world.torch.add("click", "99", under=f"whl/{build}")


def test_a_pair_that_pypi_has_comes_from_there_with_its_family_and_a_compiler(world):
    lock = world.spec("torchvision", "torchaudio", more=torch(">=2.5", "12.8")).lock()
    versions = lock.main.versions()
    assert [versions[name] for name in ("torch", "torchvision", "torchaudio")] == ["2.9.1", "0.24.1", "2.9.1"]
    assert str(cuda_facts(lock)).startswith("CUDA 12.8 for torch 2.9.1; least driver: 525.60.13; GPUs: Volta")
    assert "gcc" in world.apt
    assert world.torch.requests == []


@pytest.mark.parametrize("resolver", Resolver)
def test_another_pair_comes_from_pytorchs_index_which_supplies_only_the_family(world, resolver):
    lock = world.spec("torchvision", more=torch("2.9.1", "cpu")).lock(resolver=resolver)
    assert {pin.name: (pin.version, pin.source) for pin in lock.main.pip if pin.source != "pypi"} == {
        "torch": ("2.9.1+cpu", "pytorch-cpu"),
        "torchvision": ("0.24.1+cpu", "pytorch-cpu"),
    }
    assert cuda_facts(lock) is None
    assert world.torch.asked_for("click") == []
    assert world.fetch_afresh()


@pytest.mark.parametrize(
    ("platform", "source", "oldest"),
    [(Platform.AMD64, "pypi", "Turing"), (Platform.ARM64, "pytorch-cu128", "Hopper")],
)
@pytest.mark.parametrize("choice", [torch("2.7.1", "12.8"), 'constraints = ["torch==2.7.1+cu128"]'])
def test_on_arm64_triton_comes_with_torch_and_the_oldest_gpu_differs(world, platform, source, oldest, choice):
    world.platform = platform
    world.pypi.add("triton", "3.3.1", tag="py3-none-manylinux2014_x86_64")
    world.torch.add("torch", "2.7.1+cu128", "triton==3.3.1", under="whl/cu128")
    for machine in ("x86_64", "aarch64"):
        world.torch.add("triton", "3.3.1", tag=f"py3-none-manylinux2014_{machine}", under="whl/cu128")
    baked = '[envs.other]\npip = ["torch"]'
    lock = world.spec("torch", top=f'platforms = ["{platform}"]', more=f"{choice}\n{baked}").lock()
    for env in lock.all_envs.values():
        assert [pin.source for pin in env.pip if pin.name == "triton"] == [source]
    assert cuda_facts(lock).gpu_generations[0] == oldest


@pytest.mark.parametrize("cuda", ["12.6", "12.8"])
def test_a_baked_env_gets_the_same_file(world, cuda):
    lock = world.spec(more=f'{torch("2.9.1", cuda)}\n[envs.other]\npip = ["torch"]').lock()
    assert lock.envs["other"].pip == lock.main.pip
    assert cuda_facts(lock).version == cuda


@pytest.mark.parametrize("lines", ["torch==2.9.1+cu126", "--extra-index-url {}/whl/cu126\ntorch"])
def test_a_requirements_file_can_choose_the_build(world, lines):
    world.write("gpu.txt", lines.format(world.torch.url))
    versions = world.spec(more='pip-files = ["gpu.txt"]').versions()
    assert (versions["torch"], versions["click"]) == ("2.9.1+cu126", "8.1")


@pytest.mark.parametrize("pair", [("2.5.1", "12.6"), ("2.9.1", "12.7"), ("2.9.1", "9.9"), ("2.4.0", "12.4")])
def test_a_pair_that_does_not_exist_is_refused_with_those_that_do(world, pair):
    said = world.spec(more=torch(*pair)).refusal(InputError)
    assert "app.toml:10: there is no torch {} with CUDA {}".format(*pair) in said
    assert "torch 2.5.1 with CUDA 12.4; " in said
    assert ("torch 2.9.1 with CUDA 12.6" in said) == (pair[1] == "12.6")


def test_a_torch_without_a_wheel_for_the_image_is_refused(world):
    world.pypi.add("torch", "1.13.1", tag="cp37-cp37m-manylinux1_x86_64")
    said = world.spec(more=torch("1.13.1", "11.7")).refusal(InputError)
    assert re.search(rf"no torch 1\.13\.1 with CUDA 11\.7 for Python 3\.\S+ on {world.platform}", said)


def test_with_pytorchs_index_out_of_reach_pypis_pairs_are_offered(world, monkeypatch):
    with unanswered_address() as address:
        monkeypatch.setenv("IMAGEBUILD_TORCH_MIRROR", f"http://{address}")
        said = world.spec(more=torch("2.9.1", "12.6")).refusal(SurroundingsError)
    assert "torch 2.9.1 with CUDA 12.8" in said


@pytest.mark.parametrize(
    "line",
    [
        "torch==2.5.1",
        "torch==2.9.1+cpu",
        "torchvision==0.20.1",
        "nvidia-cuda-runtime-cu12<12.5",
        "-i {}/whl/cpu",
    ],
)
def test_a_file_that_contradicts_the_spec_is_refused_with_both_sides(world, line):
    world.write("gpu.txt", line.format(world.torch.url))
    said = world.spec(more=f'pip-files = ["gpu.txt"]\n{torch("2.9.1", "12.8")}').refusal(RefusedError)
    assert re.search(r"gpu\.txt:1\)", said)
    assert re.search(r"torch.* \(\S*app\.toml:1[01]\)", said)


def test_cuda_from_both_conda_and_pip_is_refused_with_both_sides(world):
    world.conda.add("cuda-cudart", "12.9.79")
    world.conda.add("cupy", "13.0", "cuda-cudart")
    said = world.spec("torchvision", more='conda = ["cupy"]').refusal(RefusedError)
    assert re.search(r"cupy \(\S*app\.toml:9\)\n  torchvision \(\S*app\.toml:7\)", said)


def test_an_upgrade_keeps_cudas_major_version_and_a_move_is_announced(world, caplog):
    world.spec("torch==2.5.1").lock()
    assert world.spec("torch").versions(upgrade_packages=["torch"])["torch"] == "2.9.1"
    assert re.search(r"kept CUDA 12\.8, .* ask for torch 2\.11\.0", caplog.text)
    assert world.spec("torch>=2.11").versions()["torch"] == "2.11.0"
    assert "moves from CUDA 12.8 to 13.0: nodes need driver 580" in caplog.text


def test_cuda_that_another_framework_brings_counts_too(world):
    world.pypi.add("jax", "0.6", "nvidia-cuda-runtime-cu12; extra == 'cuda12'")
    facts = cuda_facts(world.spec("jax[cuda12]").lock())
    assert (facts.framework, facts.version) == ("jax", "12.8")


def test_a_ray_upgrade_leaves_torch_and_nvidia_alone(world):
    before = world.spec(more=torch("2.9.1", "12.8")).versions()
    world.pypi.add("ray", "2.61.0", "click", "aiohttp; extra == 'default'")
    world.pypi.add("triton", "3.6")
    assert world.versions(upgrade_packages=["ray"]) == before | {"ray": "2.61.0"}
