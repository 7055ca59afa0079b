import pytest

from builder.errors import InputError
from builder.project.staleness import checksums
from tests.samples import MINIMAL, placed, texts

SPEC = MINIMAL + '[packages]\npip = ["./app[gpu]"]'
PROJECT = """\
[project]
name = "My.App"
version = "1.2"
dependencies = ["six"]
optional-dependencies = { gpu = ["my-app[io]", "cupy"], io = ["lz4"], dev = ["pytest"] }
scripts = { serve = "my_app.cli:main" }
"""


def test_a_folder_gives_its_dependencies_and_says_where_its_code_is(load, tmp_path):
    env = load(SPEC, **{"app/pyproject.toml": PROJECT, "app/src/my_app/__init__.py": ""}).envs["main"]
    assert placed(env.pip) == [
        ("six", "app/pyproject.toml:4"),
        ("cupy", "app/pyproject.toml:5"),
        ("lz4", "app/pyproject.toml:5"),
    ]
    (folder,) = env.folders
    assert (folder.name, folder.version, folder.modules) == ("my-app", "1.2", ("my_app",))
    assert (folder.code, folder.scripts) == (tmp_path / "app/src", {"serve": "my_app.cli:main"})


def test_only_a_change_of_its_dependencies_makes_the_lock_stale(load):
    before = checksums(load(SPEC, **{"app/pyproject.toml": PROJECT, "app/my_app.py": ""}))
    edited = {"app/pyproject.toml": PROJECT.replace("1.2", "1.3"), "app/my_app.py": "x = 1"}
    assert checksums(load(SPEC, **edited)) == before
    assert checksums(load(SPEC, **{"app/pyproject.toml": PROJECT.replace("six", "six>1")})) != before


def test_a_workspace_member_is_a_folder_too_and_never_comes_from_an_index(load):
    files = {
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["app", "libs/*"]\nsources.core.workspace = true',
        "app/pyproject.toml": '[project]\nname = "app"\noptional-dependencies.gpu = ["core;os_name!=\'z\'"]',
        "libs/c/pyproject.toml": '[project]\nname = "core"\ndependencies = ["six", "app"]',
    }
    env = load(SPEC, **files).envs["main"]
    assert [folder.name for folder in env.folders] == ["app", "core"]
    assert texts(env.pip) == ['six ; os_name != "z"']


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": 'ALL = ["six>=1.2,<2"]\nsetup(install_requires=ALL, extras_require={"gpu": ["cupy"]})'},
        {"setup.cfg": "[options]\ninstall_requires =\n  six>=1.2,<2\n[options.extras_require]\ngpu = cupy"},
        {
            "pyproject.toml": '[project]\nname = "app"\ndynamic = ["dependencies"]\n'
            'optional-dependencies.gpu = ["cupy"]\n[tool.setuptools.dynamic]\ndependencies.file = "r.txt"',
            "r.txt": "# why\nsix>=1.2,<2",
        },
        {
            "pyproject.toml": '[tool.poetry]\nname = "app"\nextras.gpu = ["cupy"]\n'
            '[tool.poetry.dependencies]\npython = "^3.10"\nsix = "^1.2"\n'
            'cupy = { version = "*", optional = true }'
        },
    ],
)
def test_every_static_way_to_declare_dependencies_is_read(load, files):
    files |= {"app/__init__.py": "", "tests/__init__.py": ""}
    env = load(SPEC, **{f"app/{name}": text for name, text in files.items()}).envs["main"]
    assert texts(env.pip) == ["six>=1.2,<2", "cupy"]
    assert env.folders[0].modules == ("app",)


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("setup.py", "\nsetup(install_requires=open('r').readlines())", "app/setup.py:2"),
        ("setup.py", "a = []\na += ['six']\nsetup(install_requires=a)", "app/setup.py:3"),
        ("setup.py", "setup(**settings())", "app/setup.py:1"),
        ("setup.py", "setup(extras_require=extras())", "app/setup.py:1"),
        ("pyproject.toml", '[project]\nname = "a"\ndynamic = ["dependencies"]', "app/pyproject.toml:3"),
    ],
)
def test_computed_dependencies_are_left_to_the_wheel(load, name, text, place):
    env = load(SPEC, **{f"app/{name}": text}).envs["main"]
    assert (env.pip, str(env.folders[0].computed_at), env.folders[0].extras({})) == ([], place, ("gpu",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[project]\nname = "a"\ndependencies = "six"', "toml:3: .* must be a list"),
        ('[build-system]\nrequires = "flit"', "toml:2: .* must be a list"),
        ('[project]\nname = "a"', "spec.toml:5: a has no extra gpu"),
    ],
)
def test_a_mistake_in_a_folder_is_refused_with_its_line(load, text, message):
    with pytest.raises(InputError, match=message):
        load(SPEC, **{"app/pyproject.toml": text})


@pytest.mark.parametrize(
    ("more", "setup_py", "requires"),
    [
        ("", "", ["setuptools", "wheel"]),
        ("", "setup(setup_requires=['pbr'])", ["setuptools", "wheel", "pbr"]),
        ('[build-system]\nrequires = []\nbuild-backend = "own"', "", []),
        ('[build-system]\nrequires = ["m"]\nbuild-backend = "mesonpy"', "", ["m", "ninja", "patchelf"]),
        (
            '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
            '[tool.hatch.build.targets.wheel.hooks]\na.dependencies = ["on"]\n'
            'b = { dependencies = ["off"], enable-by-default = false }',
            "",
            ["hatchling", "on"],
        ),
    ],
)
def test_build_requirements_include_what_the_backend_will_ask_for(load, more, setup_py, requires):
    env = load(SPEC, **{"app/pyproject.toml": PROJECT + more, "app/setup.py": setup_py}).envs["main"]
    assert texts(env.folders[0].build.requires) == requires
