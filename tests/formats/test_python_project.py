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
    ("name", "text", "message"),
    [
        ("setup.py", "\nsetup(install_requires=open('r').readlines())", "setup.py:2: setup.py computes"),
        ("setup.py", "a = []\na += ['six']\nsetup(install_requires=a)", "setup.py computes"),
        ("setup.py", "setup(ext_modules=[Extension('a')])", "compiled parts"),
        ("pyproject.toml", '[project]\nname = "a"\ndynamic = ["dependencies"]', "toml:3: its dependencies"),
        ("pyproject.toml", '[project]\nname = "a"\ndependencies = "six"', "toml:3: .* must be a list"),
        ("pyproject.toml", '[project]\nname = "a"', "spec.toml:5: a has no extra gpu"),
    ],
)
def test_a_folder_that_cannot_be_read_without_running_it_is_refused(load, name, text, message):
    with pytest.raises(InputError, match=message):
        load(SPEC, **{f"app/{name}": text})
