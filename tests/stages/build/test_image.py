import json
import subprocess

import pytest

from builder.adapters.engine import connect
from tests.stages.build.conftest import AWKWARD

pytestmark = [pytest.mark.engine, pytest.mark.online]


@pytest.fixture(scope="module")
def shell(sample):
    with connect().container(sample.image["id"], ["sleep", "infinity"]) as container:

        def shell(script):
            done = container.run(["bash", "-lc", script])
            assert done.code == 0, done.tail()
            return done.stdout.rstrip("\n")

        yield shell


def test_it_runs_as_ray_in_the_workdir(shell):
    assert shell("id -un; id -u; id -g; echo $HOME; pwd").split("\n") == [
        *("ray", "1000", "100", "/home/ray"),
        "/srv/it's $HOME",
    ]
    assert shell("touch here && stat -c '%a %u %g' ~") == "775 1000 0"


def test_values_stay_text(shell):
    assert shell("printenv AWKWARD") == AWKWARD
    assert shell("conda activate minimal-example; printenv app_mode") == AWKWARD
    assert shell("app_mode=old; conda activate minimal-example; conda deactivate; echo $app_mode") == "old"
    assert shell("ls -A /tmp") == ""


def test_it_has_what_the_spec_asked_for_and_what_kuberay_and_the_launcher_need(shell):
    assert shell("python -c 'import func_timeout as f; print(f.func_timeout(5, abs, [-1]))'") == "1"
    assert shell("file --brief /etc/passwd") == "ASCII text"
    assert len(shell("which wget grep rsync conda").split()) == 4
    assert shell("dpkg --audit") == ""


def test_it_has_no_compiler_cache_or_build_files(shell):
    assert shell("which gcc cc micromamba; ls -d /.imagebuild /opt/.micromamba /root/.cache; true") == ""
    assert shell(r"find /opt /var -name '*.deb' -o -name '*.conda' -o -name pkgs") == ""


def test_the_baked_env_has_the_same_python_and_ray_and_its_own_packages(shell):
    versions = "python -c 'import sys, ray, greeting; print(sys.version, ray.__version__, greeting.TEXT)'"
    assert shell(f"conda activate minimal-example; python -c 'import humanize, toolz'; {versions}") == shell(
        versions
    )
    listed = json.loads(shell("conda list --name minimal-example --json"))
    assert {package["name"]: package["channel"] for package in listed}["toolz"] == "conda-forge"


def test_imports_find_valid_bytecode(shell):
    log = shell("python -v -c 'import ray, pip._internal.main, greeting' 2>&1 | grep 'code object from'")
    assert len(log.split("\n")) > 300
    assert [line for line in log.split("\n") if not line.endswith(".pyc'")] == []


def test_copies_honour_dockerignore_and_keep_links_and_the_executable_bit(shell):
    assert shell("cd ~/app; ls deep; readlink link; stat -c '%a %U' greeting.py; tool; readlink /bin").split(
        "\n"
    ) == [*("é.txt", "greeting.py", "644 ray", "tool", "usr/bin")]


def test_a_run_command_adds_and_deletes_files(shell):
    assert shell("cat /etc/from-run") == '/srv/it\'s $HOME a "quote"'
    assert shell("ls /usr/share | grep -c common-licenses; true") == "0"


def test_the_certificate_is_trusted_by_the_system_and_python(shell):
    assert shell("openssl verify /usr/local/share/ca-certificates/*.crt").endswith("OK")
    assert "sample-ca" in shell("python -c 'import ssl; print(ssl.create_default_context().get_ca_certs())'")


def test_the_lock_is_inside(sample, shell):
    assert (
        shell("cat /etc/imagebuild/lock.json") + "\n" == next(sample.project.rglob("lock.json")).read_text()
    )


def test_ray_activates_the_baked_env_and_would_not_without_the_cure(sample, imagebuild):
    def conda_check(image):
        done = imagebuild(sample.project, "verify", "--image", image, "--check", "conda", "--json")
        return done.code, {c["id"]: c["status"] for c in done.json["images"][0]["checks"]}["conda"]

    assert conda_check(sample.image["id"]) == (0, "passed")
    subprocess.run(["docker", "tag", sample.image["id"], "imagebuild-test-cured"], check=True)
    dockerfile = 'FROM imagebuild-test-cured\nENV RAY_CONDA_HOME=""'
    try:
        subprocess.run(
            ["docker", "build", "-qt", "imagebuild-test-uncured", "-"], input=dockerfile.encode(), check=True
        )
        assert conda_check("imagebuild-test-uncured") == (1, "failed")
    finally:
        connect().remove_image("imagebuild-test-uncured")
        connect().remove_image("imagebuild-test-cured")
