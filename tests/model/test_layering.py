import hashlib

from hypothesis import given
from hypothesis import strategies as st

from builder.model.layering import LARGE_BYTES, MAX_LAYERS, install_order
from builder.model.lock import CondaPackage, LockedEnv, PipPackage
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.stages.plan.steps import plan_image
from tests.conftest import REPOSITORY

PROJECT = Project(REPOSITORY)
NAMES = st.from_regex(r"(nvidia-)?x[a-z]{1,6}", fullmatch=True)
SMALL = st.integers(1, LARGE_BYTES - 1)


def committed(name):
    lock = PROJECT.read_lock(name, Platform.AMD64)
    return Target(PROJECT.definition(name), lock, PROJECT.build_dir(name, Platform.AMD64))


SERVE, TORCH = committed("ray-serve"), committed("ray-torch-cuda")


def package(kind, name, size=1, version="1", **more):
    file = f"{name}-{version}.{'whl' if kind is PipPackage else 'conda'}"
    sha256 = hashlib.sha256(file.encode()).hexdigest()
    return kind(name=name, version=version, source="test", file=file, size=size, sha256=sha256, **more)


def layers(target, *packages):
    """The key of each layer's step, with these packages put into the main environment."""
    main, names = target.lock.main, {each.name for each in packages}
    pip = [each for each in main.pip if each.name not in names]
    pip += [each for each in packages if isinstance(each, PipPackage)]
    conda = [*main.conda, *(each for each in packages if isinstance(each, CondaPackage))]
    lock = target.lock.model_copy(update={"main": LockedEnv(conda=conda, pip=pip)})
    plan = plan_image(Target(target.definition, lock, target.build_dir))
    return {name: stage.key for name, stage in plan.layers.items()}


def changed(old, new):
    return [name for name in new if old.get(name) != new[name]]


@st.composite
def crowds(draw):
    """The number of large packages may exceed the number of layers."""
    noise = draw(st.randoms(use_true_random=True))
    return [
        package(kind, f"p{number}", int(2 ** noise.uniform(10, 29)))
        for kind in (PipPackage, CondaPackage)
        for number in range(draw(st.integers(0, 150)))
    ]


@given(st.sampled_from([SERVE, TORCH]), crowds(), NAMES, SMALL, SMALL)
def test_adding_or_upgrading_a_small_package_changes_one_layer_and_the_lock(target, crowd, name, size, then):
    without, added, upgraded = (
        layers(target, *crowd, *more)
        for more in ([], [package(PipPackage, name, size)], [package(PipPackage, name, then, "2")])
    )
    own, _ = changed(without, added)
    assert changed(without, added) == changed(added, upgraded) == [own, "lock"]
    assert [each for each in added if each in without] == list(without)
    assert len(added) <= MAX_LAYERS
    assert "pip-ray" in added


def test_the_steadiest_layers_lie_lowest():
    order = list(layers(TORCH))
    landmarks = ["system", "python", "pip-nvidia-cudnn-cu12", "pip-torch", "pip-numpy", "pip-ray"]
    landmarks += ["pip.small-0", "lock"]
    assert [name for name in order if name in landmarks] == landmarks
    assert (order[0], order[-1]) == ("system", "lock")


def test_a_ray_upgrade_leaves_every_layer_below_ray_as_it_was():
    upgraded = layers(TORCH, package(PipPackage, "ray", 90_000_000, "9"))
    assert changed(layers(TORCH), upgraded) == ["pip-ray", "lock"]


def test_a_conda_package_is_installed_after_its_needs_and_python_before_pip():
    needs = {"a": ("pip", "z"), "pip": ("python",), "python": ("pip", "z", "__glibc"), "z": ()}
    packages = [package(CondaPackage, name, needs=needed) for name, needed in needs.items()]
    assert [each.name for each in install_order(packages)] == ["z", "python", "pip", "a"]
