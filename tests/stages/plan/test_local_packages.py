"""What a local package's build is given, and what its script makes of that with a backend of our own."""

import json
import subprocess
import sys
from email import message_from_string
from zipfile import ZipFile

import pytest
from installer.sources import WheelFile

from builder.errors import InputError
from builder.model.lock import LockedFolder
from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.project.staleness import checksums
from builder.stages.plan import local_packages
from builder.stages.plan.scripts import local_needs
from builder.stages.plan.scripts.build_source import UNLOCKED
from builder.stages.plan.scripts.local_needs import unmet
from builder.stages.plan.steps import plan_image
from tests.conftest import REPOSITORY
from tests.indexes import commit, metadata, project_files, wheel
from tests.samples import MINIMAL, write_files

PROJECT = '[project]\nname = "app"\nversion = "1"\n'


def built_by(backend, *requires):
    return f"{PROJECT}[build-system]\nbuild-backend = '{backend}'\nrequires = {list(requires)}\n"


@pytest.fixture
def step(tmp_path):
    def step(files, folder="app"):
        spec = f'{MINIMAL}[packages]\npip = ["../{folder}"]'
        write_files(tmp_path, {"images/a.toml": spec, f"{folder}/pyproject.toml": PROJECT} | files)
        definition, lock = Project(tmp_path).definition("a"), _lock_of(REPOSITORY, "ray-serve")
        main = lock.main.model_copy(update={"local": (LockedFolder(name="app"),)})
        lock = lock.model_copy(update={"main": main, "inputs": checksums(definition)})
        build_dir = Project(tmp_path).build_dir("a", Platform.AMD64)
        return plan_image(Target(definition, lock, build_dir)).local_wheels[0]

    return step


def _lock_of(root, name):
    return Project(root).read_lock(name, Platform.AMD64)


def sources(step):
    found = {name.removeprefix("source/") for name in step.files if name.startswith("source/")}
    return {name.removeprefix("wheel-project/") for name in found} - {"pyproject.toml"}


def empty(*names, under="app"):
    return {f"{under}/{name}": "" for name in names}


def test_what_tools_left_in_a_checkout_is_no_source(step):
    left = [
        "build/lib/app/old.py",
        "src/app.egg-info/SOURCES.txt",
        "dist/app-1.tar.gz",
        ".tox/a",
        ".git/HEAD",
    ]
    left += ["env/pyvenv.cfg", "env/lib/x.py", "c/conda-meta/history", "c/x.py", "src/__pycache__/a.pyc"]
    kept = {"build/make.py", "src/app/build/lib/a.py", "src/app/dist/app.js"}
    assert sources(step(empty(*left, *kept))) == kept


def test_an_unpacked_sdist_keeps_its_list_of_data_files(step):
    kept = {"PKG-INFO", "app.egg-info/SOURCES.txt"}
    assert sources(step(empty(*kept))) == kept


def test_dockerignore_counts_except_for_what_backends_read(step):
    files = empty("README.md", "LICENSE", "LICENSE.key", "notes.md", "docs/about.md", "a.py")
    files["app/pyproject.toml"] = f'{PROJECT}readme = "docs/about.md"'
    files |= {".dockerignore": "**/*.key", "app/.dockerignore": "**/*.md\nLICENSE\n.*"}
    assert sources(step(files)) == {"README.md", "LICENSE", "docs/about.md", "a.py"}


def test_the_projects_root_is_built_without_imagebuilds_own_files(step):
    files = empty("lockfiles/a/lock.json", "build/a/Dockerfile", "app.py", under=".")
    assert sources(step(files, folder=".")) == {"app.py"}


def test_links_are_followed_and_files_named_above_come_along(step, tmp_path):
    files = empty("VERSION", "LICENSE", "shared/a.json", "unrelated", under=".")
    step(files | {"app/setup.py": "open('../VERSION')"})
    links = {"LICENSE": "../LICENSE", "data": "../shared", "up": "..", "loop": "loop", "gone": "absent"}
    for name, to in links.items():
        (tmp_path / "app" / name).symlink_to(to)
    (tmp_path / "shared/back").symlink_to("../app")
    made = step({})
    assert sources(made) == {"setup.py", "LICENSE", "data/a.json", "VERSION"}
    assert "source/VERSION" in made.files


def test_backends_that_ask_git_get_its_answer(step, tmp_path):
    files = empty("app/data.json", "app/local.json", "app/made/a.js")
    commit(tmp_path, {".gitignore": "local.json\nmade/\n"})
    scm = step(files | {"app/pyproject.toml": built_by("setuptools.build_meta", "setuptools_scm")})
    assert json.loads(scm.files["build.json"])["tracked"] == ["app/data.json", "pyproject.toml"]
    assert "app/made/a.js" in sources(scm)
    poetry = built_by("poetry.core.masonry.api") + "[tool.poetry]\ninclude = [{ path = 'app/made' }]"
    assert sources(step({"app/pyproject.toml": poetry})) == {"app/data.json", "app/made/a.js"}
    assert "source/.gitignore" in step({"app/pyproject.toml": built_by("hatchling.build", "hatchling")}).files


def test_a_huge_folder_is_refused_with_its_largest_part(step, monkeypatch):
    monkeypatch.setattr(local_packages, "MAX_SOURCE_BYTES", 1000)
    with pytest.raises(InputError, match=r"a\.toml:5: .* 2\.0 kB in data"):
        step({"app/data/rows": "x" * 2000})


def test_a_released_lock_has_the_step_that_the_release_gave_it():
    project = Project(REPOSITORY / "tests/released/312e941/project")
    lock, build_dir = _lock_of(project.root, "full"), project.build_dir("full", Platform.AMD64)
    plan = plan_image(Target(project.definition("full"), lock, build_dir))
    # The release's own code printed this. The key covers every file of the layer.
    key = "d605262e30e558401124c2f1f22f8d54547609ab5e7c699c1bdd8b03767f4e4a"
    assert (plan.layers["local-packages"].key, plan.local_wheels) == (key, [])


def run_build(step, work, more=""):
    files = project_files("app", "1")
    made = step({"app/pyproject.toml": files["pyproject.toml"], "app/backend.py": files["backend.py"] + more})
    settings = json.loads(made.files["build.json"]) | {"root": str(work / "root")}
    write_files(work, made.files | {"build.json": json.dumps(settings)})
    return subprocess.run([sys.executable, work / "build_source.py"], capture_output=True, text=True)


def test_the_wheel_is_marked_as_a_folders_and_its_record_is_true(step, tmp_path):
    assert run_build(step, tmp_path / "work").returncode == 0
    with ZipFile(tmp_path / "work/built/app-1-py3-none-any.whl") as built:
        WheelFile(built).validate_record()
        assert json.loads(built.read("app-1.dist-info/direct_url.json"))["dir_info"] == {}


def test_a_backend_that_asks_for_more_than_is_locked_does_not_build(step, tmp_path):
    hook = "def get_requires_for_build_wheel(*_):\n    return ['cython>3', 'other; os_name == \"nt\"']\n"
    done = run_build(step, tmp_path / "work", hook)
    assert (done.returncode, "asks for cython>3, which" in done.stdout) == (UNLOCKED, True)


def test_the_dockerfiles_check_compares_a_wheel_with_what_is_installed(tmp_path):
    write_files(tmp_path, dict([wheel("app", "1", "pytest", "pytest<1; extra == 'old'")]))
    command = [sys.executable, local_needs.__file__, tmp_path]
    assert subprocess.run([*command, ""]).returncode == 0
    assert subprocess.run([*command, "other,pytest", "old"]).returncode == 0, "it is overruled"
    done = subprocess.run([*command, "", "old"], capture_output=True, text=True)
    assert (done.returncode, "app needs pytest<1 (the image has" in done.stderr) == (1, True)


def test_a_wheels_requirements_count_with_the_extras_that_are_asked_for():
    needs = ["a>1", "b; os_name == 'nt'", "app[io]; extra == 'gpu'", "c; extra == 'io'", "d; extra == 'dev'"]
    found = message_from_string(metadata("app", "1", needs) + "Requires-Python: >=3.12\n")
    assert unmet(found, [], {}, "3.12.1", {"a": "2rc1"}) == []
    assert unmet(found, ["gpu"], {}, "3.11.9", {"a": "1"}) == [
        "Python >=3.12 (the image has 3.11.9)",
        "a>1 (the image has 1)",
        "c (the image has none)",
    ]
