"""`imports`, `clashes` and `secrets` on really broken images, and the entries that ignore their findings."""

import shutil
import subprocess

import pytest

from builder.errors import InputError
from builder.model.checks import VerifyOptions
from builder.model.ignoring import parse_ignores
from tests.samples import write_files
from tests.servers import self_signed
from tests.stages.verify.conftest import failure
from tests.wheel_files import wheel_of

THREE = ["imports", "clashes", "secrets"]
BAKED = "/opt/conda/envs/minimal-example"
PASSWORD = "kq7-Vd93mzLw"


@pytest.fixture(scope="module")
def needs_two_libraries(tmp_path_factory):
    """A real shared object that is linked with libGL and libxcb, which the image lacks."""
    folder = tmp_path_factory.mktemp("linked")
    compiler = [shutil.which("cc") or pytest.skip("there is no C compiler"), "-shared", "-xc", "/dev/null"]
    for name in ("libGL.so.1", "libxcb.so.1"):
        subprocess.run([*compiler, f"-Wl,-soname,{name}", "-o", name], cwd=folder, check=True)
    linked = ["-L.", "-Wl,--no-as-needed", "-l:libGL.so.1", "-l:libxcb.so.1"]
    subprocess.run([*compiler, *linked, "-o", "out.so"], cwd=folder, check=True)
    return (folder / "out.so").read_bytes()


@pytest.mark.engine
@pytest.mark.online
class TestAnImageWithBadPackages:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, verify, derive, needs_two_libraries, tmp_path_factory):
        native = {"cv2/__init__.py": "from . import native", "cv2/native.abi3.so": needs_two_libraries}
        wheels = [
            wheel_of("opencv-python", native),
            wheel_of("crasher", {"crasher.py": "import ctypes; ctypes.string_at(0)"}),
            wheel_of("accepted", {"other_name.py": "raise RuntimeError('known')"}),
            wheel_of("for-gpus", {"for_gpus.py": "import ctypes; ctypes.CDLL('libcuda.so.1')"}),
            wheel_of("left", {"both.py": "SIDE = 1", "tests/__init__.py": "raise SystemExit(1)"}),
            wheel_of("right", {"both.py": "SIDE = 2", "tests/__init__.py": ""}),
            wheel_of("rival", {"rival.py": "", "rival-1.0.data/scripts/bzip2": "#!/bin/sh\n"}),
        ]
        certificate, key = self_signed(tmp_path_factory.mktemp("keys"))
        files = {f"/wheels/{name}": content for name, content in wheels} | {
            "/home/ray/app/.env": f"DEBUG=1\nDB_PASSWORD={PASSWORD}\n",
            "/home/ray/app/tests/key.pem": key.read_bytes(),
            "/home/ray/app/site.pem": certificate.read_bytes(),
        }
        script = f"""
        pip install --quiet --no-index --no-compile /wheels/*
        echo damaged | tee {BAKED}/lib/python3.??/lib-dynload/_lzma*.so
        """
        ignored = ("imports:accepted", "imports:absent", "secrets:/home/ray/app/tests")
        options = [word for entry in ignored for word in ("--ignore", entry)]
        return verify("--image", derive(script, files=files), *options, only=THREE)

    def test_imports_names_every_missing_library_and_both_remedies(self, run):
        said = failure(run, "imports")
        assert "libxcb.so.1 (in Debian's libxcb1)" in said
        assert 'add "libgl1", "libxcb1" to apt' in said
        assert "opencv-python-headless" in said
        assert "--ignore imports:cv2" in said

    def test_a_crash_hides_no_other_import(self, run):
        assert "import crasher of crasher 1.0 fails (Python crashes (Segmentation" in failure(run, "imports")
        assert "in minimal-example, import lzma fails" in failure(run, "imports")

    def test_a_gpu_driver_and_stray_tests_are_no_fault(self, run):
        assert "for_gpus" not in failure(run, "imports")
        assert "tests" not in failure(run, "imports") + failure(run, "clashes")

    def test_what_was_ignored_is_said_and_so_is_an_entry_that_matches_nothing(self, run):
        counted, _, ignored = run.checks["imports"]["detail"].partition("; ignored: ")
        assert "other_name" not in counted
        assert "other_name" in ignored
        assert "nothing matches imports:absent" in ignored

    def test_clashes_names_both_packages_and_the_file(self, run):
        said = failure(run, "clashes")
        assert "left 1.0 and right 1.0 both own /opt/python/lib/" in said
        assert "site-packages/both.py" in said
        assert "(conda) and rival 1.0 both own /opt/python/bin/bzip2" in said

    def test_secrets_says_where_and_never_what(self, run):
        counted, _, ignored = run.checks["secrets"]["detail"].partition("; ignored: ")
        assert counted == "the image holds a password or token in /home/ray/app/.env, line 2"
        assert "a private key in /home/ray/app/tests/key.pem" in ignored
        assert "--ignore secrets:/home/ray/app/.env" in failure(run, "secrets")
        assert PASSWORD not in run.stdout + run.stderr


@pytest.mark.engine
@pytest.mark.online
@pytest.mark.slow
def test_a_spec_is_held_to_what_it_names_and_its_ignore_list_changes_no_digest(imagebuild, verify, tmp_path):
    spec = """
    python = "3.11"
    ray = { version = ">=2.50" }
    packages = { pip = ["../left-1.0-py3-none-any.whl", "../right-1.0-py3-none-any.whl", "../tool"] }
    copy = [{ from = "../app", to = "/srv/app" }]
    run = [{ command = "rm /srv/app/.netrc" }]
    """
    tool = wheel_of("tool", {"tool/__init__.py": "import absent", "tool/.env": f"API_KEY={PASSWORD}"})
    backend = f"def build_wheel(to, *_, **__):\n    open(f'{{to}}/{tool[0]}', 'wb').write({tool[1]!r})\n"
    files = {
        "images/findings.toml": spec,
        "tool/backend.py": f"{backend}    return '{tool[0]}'\n",
        "tool/pyproject.toml": "[project]\nname = 'tool'\nversion = '1.0'\n"
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
        "app/.netrc": f"machine pkgs.example.com login ci password {PASSWORD}\n",
        "app/db.yaml": f"url: postgres://app:{PASSWORD}@db.example.com/app\n",
    }
    write_files(
        tmp_path, files | dict(wheel_of(name, {"both.py": f"'{name}'"}) for name in ("left", "right"))
    )
    first = imagebuild(tmp_path, "build", "--json").ok()
    assert "left 1.0 and right 1.0 both own" in first.stderr
    assert "left 1.0 and right 1.0 both own" in imagebuild(tmp_path, "build").ok().stderr

    run = verify(only=THREE, project=tmp_path)
    assert "import tool of tool 1.0 fails (ModuleNotFoundError" in failure(run, "imports")
    assert 'add "clashes:left" to [checks] ignore in images/findings.toml' in failure(run, "clashes")
    for place in ("/srv/app/db.yaml", "site-packages/tool/.env", "/srv/app/.netrc, line 1, which stays"):
        assert place in failure(run, "secrets")
    assert "/srv/app/db.yaml" in failure(
        verify("--image", run.report["reference"], only=["secrets"]), "secrets"
    )

    ignore = '["imports:tool", "clashes:right", "secrets:/srv/app", "secrets:/opt/python"]'
    extending = f'extends = "../base.toml"\nchecks = {{ ignore = {ignore} }}\n'
    write_files(tmp_path, {"images/findings.toml": extending, "base.toml": spec.replace("../", "./")})
    second = imagebuild(tmp_path, "build", "--locked", "--json").ok()
    assert "both own" not in second.stderr
    assert second.json["images"][0]["digest"] == first.json["images"][0]["digest"]
    verify(only=THREE, project=tmp_path).ok()


@pytest.mark.parametrize("entry", ["tkinter", "imports:", "node:ray", "imports:a\nb", ""])
def test_a_malformed_entry_is_refused(entry):
    with pytest.raises(InputError, match="not a finding that can be ignored"):
        VerifyOptions(ignore=[entry])


def test_a_malformed_option_exits_with_2_before_any_image_is_looked_for(imagebuild, tmp_path):
    result = imagebuild(tmp_path, "verify", "--image", "absent", "--ignore", "tkinter")
    assert result.code == 2
    assert "Write imports:MODULE" in result.stderr


@pytest.mark.parametrize(
    ("entry", "name", "matches"),
    [
        ("clashes:OpenCV_Python", "opencv-python", True),
        ("clashes:opencv", "opencv-python", False),
        ("secrets:/app/tests/", "/app/tests/key.pem", True),
        ("secrets:/app/key", "/app/key.pem", False),
        ("secrets:HF_TOKEN", "HF_TOKEN", True),
    ],
)
def test_an_entry_matches_a_whole_name_or_a_folder(entry, name, matches):
    assert parse_ignores([entry])[0].matches([name]) is matches
