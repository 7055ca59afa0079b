"""What is inside an image whose spec uses every key."""

import json

import pytest

from builder.adapters.engine import connect
from tests.stages.build.conftest import AWKWARD, WORKDIR, digests

pytestmark = [pytest.mark.engine, pytest.mark.online]


@pytest.fixture(scope="module")
def shell(sample_image):
    with connect().container(sample_image["tag"], ["sleep", "infinity"]) as container:

        def shell(script):
            done = container.run(["bash", "-lc", script])
            assert done.code == 0, done.tail()
            return done.stdout.rstrip("\n")

        yield shell


def test_it_runs_as_ray_in_the_workdir(shell):
    assert shell("id -un; id -u; id -g; echo $HOME").split() == ["ray", "1000", "100", "/home/ray"]
    assert shell("pwd") == WORKDIR
    assert shell("touch here && stat -c '%a %u %g' ~") == "775 1000 0"


def test_values_stay_text(shell):
    assert shell("printenv AWKWARD") == AWKWARD
    assert shell("conda activate minimal-example; printenv awkward_in_env") == AWKWARD
    assert shell("APP_MODE=old; conda activate minimal-example; conda deactivate; echo $APP_MODE") == "old"
    assert shell("ls -A /tmp") == ""


def test_it_has_what_the_spec_asked_for_and_what_kuberay_and_the_launcher_need(shell):
    assert shell("file --brief /etc/passwd") == "ASCII text"
    assert len(shell("which wget grep rsync conda").split()) == 4
    assert shell("dpkg --audit") == ""


def test_a_package_with_only_an_sdist_is_built_offline(sample, shell):
    assert [package.name for package in sample.lock.main.pip if package.is_sdist] == ["func-timeout"]
    assert shell("python -c 'import func_timeout as f; print(f.func_timeout(5, abs, [-1]))'") == "1"


def test_it_has_no_compiler_cache_or_build_files(shell):
    assert shell("which gcc cc micromamba; ls -d /.imagebuild /opt/.micromamba /root/.cache; true") == ""
    assert shell("find /opt /var -maxdepth 4 -name '*.deb' -o -name pkgs 2>/dev/null; true") == ""


def test_the_baked_env_has_the_same_python_and_ray_and_its_own_packages(shell):
    versions = "python -c 'import sys, ray, greeting; print(sys.version, ray.__version__, greeting.TEXT)'"
    assert shell(f"conda activate minimal-example; python -c 'import humanize' && {versions}") == shell(
        versions
    )
    assert shell("python -c 'import humanize' 2>&1; true").endswith("No module named 'humanize'")
    listed = json.loads(shell("conda list --name minimal-example --json"))
    assert {package["name"]: package["channel"] for package in listed}["python"] == "conda-forge"


def test_a_file_that_two_envs_hold_is_stored_once(shell):
    pattern = "lib/python3.*/site-packages/ray/_raylet.so"
    assert shell(f"stat -c %h /opt/python/{pattern} /opt/conda/envs/*/{pattern} | sort -u") == "2"


def test_it_shares_the_large_layers_of_an_image_with_the_same_envs(sample_image, serve_image):
    large = {name for name in digests(serve_image) if name.startswith("pip-")} | {"python", "conda"}
    assert "pip-ray" in large
    assert {name for name in large if digests(sample_image)[name] != digests(serve_image)[name]} == set()


def test_imports_find_valid_bytecode(shell):
    log = shell("python -v -c 'import ray, pip._internal.main, greeting' 2>&1 | grep 'code object from'")
    assert len(log.split("\n")) > 300
    assert [line for line in log.split("\n") if not line.endswith(".pyc'")] == []


def test_copies_honour_dockerignore_and_keep_links_and_the_executable_bit(shell):
    assert shell("ls ~/app/deep") == "é.txt"
    assert shell("readlink ~/app/link /bin").split() == ["greeting.py", "usr/bin"]
    assert shell("stat -c '%a %U' ~/app/greeting.py; tool") == "644 ray\ntool"


def test_a_run_command_adds_and_deletes_files_with_no_network(shell):
    assert shell("cat /etc/from-run") == f'{WORKDIR} a "quote"'
    assert shell("ls /usr/share | grep -c common-licenses; true") == "0"
    assert "eth0" not in shell("cat /etc/interfaces-of-run").split()


def test_the_certificate_is_trusted_by_the_system_and_python(shell):
    assert shell("openssl verify /usr/local/share/ca-certificates/*.crt").endswith("OK")
    trusted = shell("python -c 'import ssl; print(ssl.create_default_context().get_ca_certs())'")
    assert "('commonName', 'test')" in trusted


def test_the_lock_is_inside_and_in_the_labels(sample, sample_image, shell):
    assert shell("cat /etc/imagebuild/lock.json") + "\n" == sample.lock.to_json()
    labels = connect().inspect(sample_image["tag"])["Config"]["Labels"]
    assert labels["org.opencontainers.image.title"] == sample.name
    assert labels["org.opencontainers.image.version"].startswith(sample.lock.ray.version)
