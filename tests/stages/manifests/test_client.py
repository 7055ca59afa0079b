import os
import platform
import shlex
import venv

import pytest

from builder.errors import InputError
from builder.stages.manifests.client import compare_client
from tests.stages.manifests.samples import CUDA, target

PYTHON = platform.python_version()


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """A real virtualenv that has Ray 2.44.1's metadata."""
    folder = tmp_path_factory.mktemp("laptop")
    venv.create(folder, symlinks=True)
    metadata = next(folder.glob("lib/*/site-packages")) / "ray-2.44.1.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: ray\nVersion: 2.44.1\n")
    return folder


@pytest.fixture(autouse=True)
def shell(monkeypatch, laptop):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "VIRTUAL_ENV"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(laptop / "bin"))


def failed(image, address=None):
    return {
        each.id: each.detail for each in compare_client([image], address).checks if each.status == "failed"
    }


def test_the_python_on_path_is_compared_to_the_patch():
    assert failed(target(python=PYTHON)) == {}
    assert "Ray Client warns" in failed(target(python=f"{PYTHON.rpartition('.')[0]}.99"))["python"]
    assert "refuses" in failed(target(python="3.9.1"))["python"]
    assert failed(target("2.50.0", PYTHON)) == {"ray": "Ray is 2.44.1, and the image has 2.50.0"}


def test_an_active_virtualenv_is_found_without_path(monkeypatch, laptop, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert set(failed(target(python=PYTHON))) == {"python", "ray"}
    monkeypatch.setenv("VIRTUAL_ENV", str(laptop))
    assert failed(target(python=PYTHON)) == {}


def test_the_command_pins_what_matters_and_nothing_that_is_for_linux_alone():
    image = target("2.49.2", "3.10.14", ("serve", "llm"), CUDA | {"click": "8.2.1"})
    words = shlex.split(compare_client([image], None).command)
    assert words[:4] == ["uv", "venv", "--python", "3.10.14"]
    assert words[-3:] == ["ray[client,default,serve]==2.49.2", "click==8.2.1", "numpy==1.26.4"]


@pytest.mark.parametrize(
    ("address", "variables", "captured"),
    [
        ("ray://head.example:10001", {}, ["ray job"]),
        ("head.example", {"no_proxy": ".example"}, []),
        ("10.1.2.3:8265", {"NO_PROXY": "10.0.0.0/8"}, []),
        ("https://head.example", {}, []),
        ("::1", {}, ["ray job"]),
        ("head.example", {"RAY_grpc_enable_http_proxy": "1"}, ["ray job", "Ray Client"]),
        ("head.example", {"RAY_grpc_enable_http_proxy": "1", "NO_PROXY": ".example"}, ["Ray Client"]),
        ("10.1.2.3", {"RAY_grpc_enable_http_proxy": "1", "no_proxy": "10.0.0.0/8"}, []),
    ],
)
def test_an_address_is_compared_with_the_proxy_variables(monkeypatch, address, variables, captured):
    for name, value in {"http_proxy": "http://me:hunter2@proxy:3128", **variables}.items():
        monkeypatch.setenv(name, value)
    detail = failed(target(), address).get("proxy", "")
    assert [client for client in ("ray job", "Ray Client") if client in detail] == captured
    assert "hunter2" not in detail


@pytest.mark.parametrize("address", ["", "host:port", "a b", "http://["])
def test_a_bad_address_is_refused(address):
    with pytest.raises(InputError, match="not a host"):
        compare_client([target()], address)
