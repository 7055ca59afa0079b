import importlib.metadata
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from builder.stages.plan import scripts
from builder.stages.plan.scripts import bytecode, wheels
from tests.stages.build.surroundings import one_core

FILES = {
    "tool/__init__.py": "class Cli:\n    def main(): print('from the launcher', 'a' in {'a', 'b', 'c'})\n",
    "tool/template.py": "{{ not python",
    "tool-1.0.data/scripts/script": "#!python\nprint('from the script')\n",
    "tool-1.0.data/data/share/tool/a,b.txt": "data",
    "tool-1.0.data/platlib/native.py": "",
    "tool-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n",
    "tool-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\nTool = tool:Cli.main [extra]\n",
    "tool-1.0.dist-info/RECORD": "",
}


def make_wheel(folder, files):
    path = folder / "tool-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture
def install(tmp_path):
    """Install into a new virtual environment with a copy of the scripts, as the Dockerfile does."""
    make_wheel(tmp_path, FILES)
    (tmp_path / "list.txt").write_text("*.whl")

    def install(name):
        (work := tmp_path / f"{name}-scripts").mkdir()
        for script in Path(scripts.__file__).parent.glob("*.py"):
            (work / script.name).write_bytes(script.read_bytes())
        venv.create(tmp_path / name, symlinks=True)
        places = tmp_path / name, "lib/python{}.{}/site-packages".format(*sys.version_info)
        output(tmp_path / name / "bin/python", work / "install_wheels.py", tmp_path / "list.txt", *places)
        return tmp_path / name

    return install


def files_in(prefix):
    return {str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file()}


def test_a_wheel_gives_the_files_that_pip_installs(tmp_path, install):
    ours, pips = install("ours"), tmp_path / "pips"
    venv.create(pips, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", pips / "bin/python"]
    output(*pip, "install", "--no-index", *tmp_path.glob("*.whl"))
    assert files_in(ours) == {p for p in files_in(pips) if not p.endswith(("REQUESTED", "direct_url.json"))}
    assert output(ours / "bin/Tool") == "from the launcher True\n"
    assert output(ours / "bin/script") == "from the script\n"
    (info,) = ours.glob("lib/*/site-packages/*.dist-info")
    recorded = {file.locate().resolve() for file in importlib.metadata.PathDistribution(info).files}
    assert {ours / "bin/Tool", ours / "share/tool/a,b.txt", info / "RECORD"} < recorded


def test_bytecode_names_no_env_is_used_and_yields_to_an_edit(install):
    one, other = install("one"), install("other")
    (pyc,), (same,) = (list(prefix.rglob("tool/__pycache__/*.pyc")) for prefix in (one, other))
    assert pyc.read_bytes() == same.read_bytes()
    imported = subprocess.run([one / "bin/python", "-Ivc", "import tool"], capture_output=True, text=True)
    assert f"code object from '{pyc}'" in imported.stderr
    (pyc.parents[1] / "__init__.py").write_text("print('edited')")
    assert output(one / "bin/python", "-Ic", "import tool") == "edited\n"


@pytest.mark.parametrize(
    "bad",
    [
        {"../outside.py": ""},
        {"/etc/outside": ""},
        {"tool-1.0.data/data/../../../outside": ""},
        {"tool-1.0.dist-info/entry_points.txt": "[console_scripts]\n../../outside = tool:main"},
    ],
)
def test_a_member_that_points_outside_its_folder_is_refused(tmp_path, bad):
    with (
        zipfile.ZipFile(make_wheel(tmp_path, FILES | bad)) as wheel,
        pytest.raises(wheels.BadWheel, match="outside"),
    ):
        wheels.installed_files(wheel, "/opt/python", "lib/python3.11/site-packages")


def test_bytecode_is_the_same_on_one_core_and_on_all(tmp_path):
    sources = [
        (path.name, path.read_bytes()) for path in sorted(Path(venv.__file__).parents[1].glob("[a-m]*.py"))
    ]
    results = []
    for name, wrapper in {"one": one_core(), "all": ()}.items():
        (tmp_path / name / "jobs").mkdir(parents=True)
        for number, job in enumerate(bytecode.jobs(sources)):
            (tmp_path / name / "jobs" / str(number)).write_bytes(job)
        output(*wrapper, *bytecode.command(sys.executable, bytecode.__file__, str(tmp_path / name)))
        results.append({path.name: path.read_bytes() for path in (tmp_path / name / "results").iterdir()})
    assert len(results[0]) > 1
    assert results[0] == results[1]
