import json
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from builder import pipeline
from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.locking import LockOptions
from builder.project import Selection
from builder.stages.lock.update import lock_image
from tests.indexes import commit
from tests.servers import output_of


def write_app(world, *requires, project='name = "app"\nversion = "1"'):
    system = f"requires = {list(requires)}\nbuild-backend = 'backend'"
    world.write("app/pyproject.toml", f"[build-system]\n{system}\n[project]\n{project}\n")


def tools(world, **options):
    (folder,) = world.lock(**options).main.local
    return {tool.name: tool.version for tool in folder.build_requires}


@pytest.fixture
def app(world):
    world.pypi.add("backend", "1", "helper")
    world.pypi.add("helper", "1")
    write_app(world, "backend", "for-windows; os_name == 'nt'")
    return world.spec("./app")


def test_build_requirements_are_locked_files_that_move_only_when_asked(app):
    assert tools(app) == {"backend": "1", "helper": "1"}
    assert "backend" not in app.versions()
    assert app.fetch_afresh()
    app.pypi.add("backend", "2", "helper")
    app.pypi.add("helper", "2")
    app.write("app/app.py", "edited = True")
    app.lock(check=True)
    assert tools(app) == {"backend": "1", "helper": "1"}
    assert tools(app, upgrade_packages=["helper"]) == {"backend": "1", "helper": "2"}
    assert tools(app, upgrade=True) == {"backend": "2", "helper": "2"}
    app.pypi.drop("helper", "2")
    app.empty_cache()
    assert tools(app, repair=True) == {"backend": "2", "helper": "1"}
    write_app(app, "backend<2")
    assert "packages.local" in app.refusal(RefusedError, check=True)
    assert tools(app) == {"backend": "1", "helper": "1"}


def test_a_hold_on_a_local_package_keeps_its_build_requirements(app):
    app.lock()
    app.pypi.add("backend", "2", "helper")
    hold = {"kind": "pip", "package": "app", "version": "backend 2", "kept": "backend 1"}
    app.path.with_name("holds.json").write_text(json.dumps([hold | {"check": "build", "error": "no"}]))
    assert tools(app, upgrade=True)["backend"] == "1"
    assert tools(app, upgrade_packages=["app"])["backend"] == "2"


def test_a_lock_from_before_wheels_is_current_and_lock_renews_it_without_moving_a_pin(app, caplog):
    renewed = app.lock()
    old = json.loads(app.path.read_text())
    del old["inputs"]["packages.local"], old["main"]["local"]
    app.path.write_text(json.dumps(old))
    app.pypi.add("click", "8.2")
    assert not app.lock(check=True).builds_local_packages
    assert "renew it: run imagebuild lock app" in caplog.text
    app.write("app/pyproject.toml", "[build-system]\nbuild-backend = 'mesonpy'\n[project]\nname = 'app'")
    assert "stale" in app.refusal(RefusedError, check=True)
    write_app(app, "backend", "for-windows; os_name == 'nt'")
    assert app.lock() == renewed


def test_a_local_package_takes_the_place_of_its_release_where_its_marker_holds(app):
    write_app(app, project='name = "click"\nversion = "9"')
    assert "click" not in app.versions()
    app.spec("./app ; python_version == '3.9'")
    assert (app.versions()["click"], app.lock().main.local) == ("8.1", ())


def test_a_c_file_calls_for_compilers_unless_it_is_in_a_venv(app):
    app.write("app/env/pyvenv.cfg", "")
    app.write("app/env/other.c", "")
    assert not app.lock().main.local[0].compiles
    app.write("app/src/fast.c", "")
    assert app.lock().main.local[0].compiles


def test_a_version_from_git_is_its_tag_and_outlives_the_history(app, caplog):
    app.pypi.add("hatch-vcs", "1")
    write_app(app, "hatch-vcs", project='name = "app"\ndynamic = ["version"]')
    commit(app.root, {"a": ""})
    assert app.lock().main.local[0].version == "0"
    assert "has no tag" in caplog.text
    output_of("git", "-C", app.root, "tag", "app-v1.4.0")
    commit(app.root, {"b": ""})
    output_of("git", "-C", app.root, "tag", "other-v7")
    assert app.lock().main.local[0].version == "1.4.0"
    (app.root / ".git").rename(app.root / "gone")
    assert app.lock().main.local[0].version == "1.4.0"


@pytest.mark.parametrize(
    ("requires", "name", "message"),
    [
        ("tool @ https://example.com/tool-1-py3-none-any.whl", "app", "toml:2: the build requirement tool"),
        ("absent", "app", "toml:2: pypi has no package absent"),
        ("backend", "setuptools", "app.toml:7: .* which conda installs"),
    ],
)
def test_what_cannot_be_locked_is_refused_with_its_line(app, requires, name, message):
    write_app(app, requires, project=f'name = "{name}"\nversion = "1"')
    with pytest.raises(InputError, match=message):
        app.lock()


def test_computed_dependencies_are_locked_and_follow_the_wheel(app):
    """The wheel is a stand-in here. tests/stages/build has a real one."""
    write_app(app, "backend", project='name = "app"\ndynamic = ["dependencies"]')

    def lock(*needs):
        found = {("main", "app"): list(map(Requirement, needs))}
        lock_image(app.project, app.project.definition("app"), app.platform, LockOptions(), lambda _: found)
        return app.project.read_lock("app", app.platform).main

    assert "helper" in lock("helper<2", "private @ https://example.com/private.zip").versions()
    assert "example.com" not in app.written()
    app.pypi.add("helper", "2")
    app.spec("./app", "helper>=2")
    assert lock("helper").versions()["helper"] == "2"
    app.spec("./app")
    assert "helper" not in lock().versions()


def test_computed_dependencies_are_refused_if_nothing_can_run_their_build(app, monkeypatch, tmp_path):
    write_app(app, "backend", project='name = "app"\ndynamic = ["dependencies"]')
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    project = replace(app.project, settings=replace(app.project.settings, engine="docker"))
    with pytest.raises(SurroundingsError, match=r"toml:6: app computes its dependencies, so lock must build"):
        pipeline.lock(project, Selection(), LockOptions())
