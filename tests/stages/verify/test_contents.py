"""Which modules stand for a package, and how they are imported."""

import pytest

from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.requested import with_modules
from tests.wheel_files import Env, wheel_of

PACKAGES = {
    "py-yaml-like": (["yamly/__init__.py", "_yamly/__init__.py", "tests/__init__.py", "setup.py"], ["yamly"]),
    "cloud-storage": (["cloud/storage/__init__.py", "cloud/storage/blob.py"], ["cloud.storage"]),
    "old-space": (["old/__init__.py", "old/space/__init__.py"], ["old.space"]),
    "protos": (["corp/protobuf/__init__.py", "corp/_upb/_message.abi3.so"], ["corp.protobuf"]),
    "plot": (["plot/__init__.py", "pylab.py", "examples/demo.py", "docs/conf.py"], ["plot"]),
    "only-libraries": (["vendor/lib/libfast.so", "libtop.so"], []),
    "types-only": (["thing-stubs/__init__.pyi"], []),
}
BROKEN = {
    "sleeper.py": "import time; time.sleep(600)",
    "aborter.py": "import os; os.abort()",
    "finder.py": "import ctypes.util; assert ctypes.util.find_library('unheard'), 'no libunheard'",
    "threaded.py": "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()",
    "parser_of_arguments.py": "import argparse; argparse.ArgumentParser().parse_args()",
    "slimmed/data.txt": "",
    "wrapper.py": "try: raise ImportError('a.so: undefined symbol: b')\nexcept ImportError: import _wrapped",
}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    wheels = [wheel_of(name, dict.fromkeys(files, "")) for name, (files, _) in PACKAGES.items()]
    wheels += [wheel_of("meta", {}, requires=["plot"]), wheel_of("broken", BROKEN)]
    return Env(tmp_path_factory.mktemp("modules"), wheels)


@pytest.fixture(scope="module")
def contents(env):
    return env.contents()


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_is_imported_as_its_users_import_it(contents, name):
    assert contents.modules_of(contents.distribution(name)) == PACKAGES[name][1]


def test_a_metapackage_stands_for_its_requirements(env, contents):
    installed = InstalledEnv.from_inventory("main", env.probe("inventory"))
    found = with_modules(contents.distribution("meta"), installed, contents)
    assert [(package.name, modules) for package, modules in found] == [("plot", ["plot"])]


def test_each_import_has_its_own_outcome(env):
    groups = [["aborter", "plot", "finder", "slimmed"], ["threaded", "parser_of_arguments"]]
    outcomes = env.probe("imports", groups=groups, each=100, total=200, activate=False)["outcomes"]
    assert {name for name, outcome in outcomes.items() if outcome} == {"aborter", "finder", "slimmed"}
    assert len(outcomes) == 6
    assert "crashes (Aborted)" in outcomes["aborter"]["error"]
    assert outcomes["finder"]["sought"] == ["unheard"]


def test_the_loaders_error_is_reported_though_a_wrapper_hides_it(env):
    outcomes = env.probe("imports", groups=[["wrapper"]], each=100, total=200, activate=False)["outcomes"]
    assert outcomes["wrapper"]["error"] == "ImportError: a.so: undefined symbol: b"


def test_an_import_that_hangs_is_stopped(env):
    outcomes = env.probe("imports", groups=[["sleeper"]], each=0.5, total=200, activate=False)["outcomes"]
    assert outcomes["sleeper"]["hung"]
