"""Each check passes on a sound image and fails on a broken one.

Starting Ray is slow, so faults that do not touch each other share an image and a run.
"""

import pytest

from builder.adapters.engine import connect
from builder.model.layout import MAIN_PREFIX, site_packages
from builder.model.platform import Platform
from builder.model.runtime import environment, settings_files
from builder.model.spec import Runtime
from builder.project import Project
from tests.servers import output_of, self_signed, wait_until
from tests.stages.verify.conftest import SITE, failure, having

pytestmark = [pytest.mark.engine, pytest.mark.online]

BAKED = "/opt/conda/envs/minimal-example"
PROXY = "http://proxy.example.com:3128"

HTTPS_SERVER = """
import ensurepip, http.server, os, shutil, ssl
shutil.copytree(ensurepip.__path__[0] + "/_bundled", "/tmp/site/pip")
os.chdir("/tmp/site")
os.mkdir("noarch")
open("noarch/repodata.json", "w").write('{"packages": {"a-1-0.tar.bz2": {"name": "a", "version": "1", '
                                        '"build": "0", "build_number": 0, "depends": []}}}')
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8443), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/srv/server.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
HTTPS_CLIENTS = """
site=https://127.0.0.1:8443
curl --fail $site
wget -O- $site
python -c "import requests, urllib.request; urllib.request.urlopen('$site'); requests.get('$site')"
pip download --index-url $site --dest /tmp/by-pip pip
uv pip install --default-index $site --target /tmp/by-uv pip
conda search --override-channels --channel $site a
"""


def test_ray_serve_passes_every_check_that_applies(verify, serve_project, serve_image):
    run = verify("ray-serve", "--platform", serve_image["platform"], "-v", project=serve_project).ok()
    passed = having(run, "passed")
    assert passed >= {"shell", "requirements", "grpcio", "node", "client", "conda", "job", "serve"}
    assert passed >= {
        "imports",
        "clashes",
        "core",
        "dashboard",
        "runtime-pip",
        "cluster",
        "kuberay",
        "secrets",
    }
    assert having(run, "skipped") == {"data", "tune", "train", "rllib", "uv-run", "proxy", "cuda", "gpu"}
    assert "all as locked" in run.checks["requirements"]["detail"]
    assert run.report["logs"] is None
    assert list(run.checks)[:7] == ["shell", "requirements", "imports", "clashes", "grpcio", "node", "client"]
    # `cluster` took over the worker of `kuberay`, so no node started in the peer.
    assert "probe health in the kuberay-worker" in run.stderr
    assert "probe health in the peer" not in run.stderr


@pytest.mark.slow
def test_cluster_starts_a_worker_of_its_own_if_a_login_shell_differs(verify, derive):
    script = f"""{SITE}
    echo 'export MAY_JOIN=1' > /etc/profile.d/zz-join.sh
    cat >> $site/ray/scripts/__init__.py <<'END'
import os, sys
if "start" in sys.argv and "--head" not in sys.argv and "MAY_JOIN" not in os.environ:
    raise RuntimeError("only a login shell may join")
END
    """
    run = verify("--image", derive(script), only=["conda", "cluster", "kuberay"])
    assert having(run, "passed") == {"conda", "kuberay"}
    assert "only a login shell may join" in failure(run, "cluster")


class TestAnImageWithAWholeRuntimeTable:
    @pytest.fixture(scope="class")
    @classmethod
    def image(cls, derive, wheels, serve_project, tmp_path_factory):
        table = {
            "proxy": PROXY,
            "pip-index": "https://pkgs.example.com/simple",
            "ca-certificates": ["ca.crt"],
        }
        runtime = Runtime.model_validate(table)
        python = Project(serve_project).read_lock("ray-serve", Platform.of_machine()).python
        authority, key = self_signed(tmp_path_factory.mktemp("ca"))
        request = (
            "req -x509 -subj /CN=site -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        )
        signed = output_of("openssl", *request.split(), "-key", key, "-CA", authority, "-CAkey", key)
        files = {"/usr/local/share/ca-certificates/ca.crt": authority.read_bytes()}
        files["/srv/server.pem"] = signed + key.read_bytes()
        files |= settings_files(runtime, f"{MAIN_PREFIX}/{site_packages(python)}") | wheels(python, "uv")
        script = "update-ca-certificates; pip install --quiet --no-index /wheels/*"
        return derive(script, environment(runtime), files)

    @pytest.mark.slow
    def test_its_proxy_and_index_pass(self, verify, image):
        run = verify("--image", image, "--require", "proxy", only=["runtime-pip"]).ok()
        assert "Ray Client" in run.checks["proxy"]["detail"]
        assert "with pip and uv; the image's index is https://pkgs." in run.checks["runtime-pip"]["detail"]

    def test_every_client_trusts_its_authority(self, image):
        with connect().container(image, ["python", "-c", HTTPS_SERVER]) as container:
            wait_until(lambda: container.run(["curl", "--insecure", "https://127.0.0.1:8443"]).code == 0)
            done = container.run(["bash", "-exc", HTTPS_CLIENTS])
        assert done.code == 0, done.tail()


class TestAnImageWhoseAgentDies:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, verify, derive):
        script = f"""{SITE}
        echo 'PATH=/usr/bin:/bin' > /etc/profile.d/zz-reset.sh
        rm -r $site/watchfiles*
        rm {BAKED}/lib/python3.??/site-packages/grpc/_cython/cygrpc*.so
        cat >> $site/aiohttp/web_runner.py <<'END'
if "agent.py" in __import__("sys").argv[0]:
    def _no_loop():
        raise AttributeError("the event loop is gone")
    asyncio.get_running_loop = _no_loop
END
        """
        netrc = {"/root/.netrc": "machine pkgs.example.com login ci password hunter2-file\n"}
        return verify("--image", derive(script, {"HF_TOKEN": "hunter2-variable"}, netrc))

    def test_shell_names_the_shells_that_lose_python(self, run):
        assert "no python with bash -lc" in failure(run, "shell")

    def test_requirements_finds_what_an_extra_lacks(self, run):
        assert "ray[serve] needs watchfiles, and it is not installed" in failure(run, "requirements")

    def test_grpcio_names_the_env_in_which_it_is_broken(self, run):
        assert "fails in minimal-example (ImportError" in failure(run, "grpcio")
        assert run.checks["grpcio"]["package"]["name"] == "grpcio"

    def test_node_names_the_package_from_the_agents_log_though_no_table_lists_it(self, run):
        said, package = failure(run, "node"), run.checks["node"]["package"]
        assert "AttributeError: the event loop is gone" in said
        assert f"aiohttp {package['version']}" in said
        assert "dashboard_agent.log" in said
        assert "grpcio" not in said
        assert "known as" not in said

    def test_checks_that_need_the_node_are_skipped_and_say_why(self, run):
        for name in ("client", "conda", "job", "serve", "runtime-pip", "cluster", "kuberay"):
            assert run.checks[name]["status"] == "skipped"
            assert "node" in run.checks[name]["detail"]

    def test_rays_logs_are_kept(self, run):
        log = run.folder / run.report["logs"] / "head" / "dashboard_agent.log"
        assert "the event loop is gone" in log.read_text()

    def test_secrets_says_where_and_never_what(self, run):
        assert "the variable HF_TOKEN" in failure(run, "secrets")
        assert "/root/.netrc" in failure(run, "secrets")
        assert "hunter2" not in run.stdout + run.stderr


class TestAnImageThatStartsButCannotWork:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, verify, derive):
        script = f"""{SITE}
        rm /opt/conda/etc/profile.d/conda.sh
        install -d -m 755 -o ray /tmp/ray
        cat >> $site/fastapi/applications.py <<'END'
FastAPI.setup = lambda self: __import__("pickle").dumps(__import__("threading").Lock())
END
        cat >> $site/uvloop/__init__.py <<'END'
def _get_event_loop(self, inherited=EventLoopPolicy.get_event_loop):
    if __import__("sys")._getframe(1).f_code.co_name == "wait_in_a_loop":
        raise RuntimeError("there is no loop to be had")
    return inherited(self)
EventLoopPolicy.get_event_loop = _get_event_loop
END
        rm $site/ray/dashboard/client/build/index.html
        # Recorded as installed, but slimmed away.
        for name in pandas pyarrow fsspec; do
            mkdir $site/$name-99.dist-info
            printf 'Name: %s\\nVersion: 99\\n' $name > $site/$name-99.dist-info/METADATA
        done
        """
        image = derive(script, {"PIP_REQUIRE_HASHES": "1"})
        checks = ["core", "conda", "serve", "data", "dashboard", "runtime-pip", "kuberay"]
        return verify("--image", image, only=checks)

    def test_core_names_the_use_that_failed_and_its_package(self, run):
        assert "at asyncio in a plain actor" in failure(run, "core")
        assert run.checks["core"]["package"]["name"] == "uvloop"

    def test_dashboard_fails_without_its_pages(self, run):
        assert "/ answers 404" in failure(run, "dashboard")

    def test_conda_fails_when_an_env_does_not_activate(self, run):
        assert "conda activate minimal-example" in failure(run, "conda")

    def test_serve_blames_the_package_in_which_the_exception_arose(self, run):
        assert "_thread.lock" in failure(run, "serve")
        assert run.checks["serve"]["package"]["name"] == "fastapi"

    def test_data_names_the_missing_module(self, run):
        assert "No module named" in failure(run, "data")

    def test_runtime_pip_gives_pips_own_words(self, run):
        assert "hash" in failure(run, "runtime-pip").lower()

    def test_kuberay_names_the_folder_that_another_uid_cannot_write(self, run):
        assert "cannot write to /tmp/ray" in failure(run, "kuberay")


class TestAnImageWithABareProxy:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, verify, derive):
        variables = {
            "http_proxy": PROXY,
            "RAY_CONDA_HOME": "/nowhere",
            "UV_DEFAULT_INDEX": "http://pkgs.example.com",
        }
        checks = ["node", "client", "job", "runtime-pip", "cluster", "proxy"]
        return verify("--image", derive(variables=variables), only=checks)

    def test_node_alone_does_not_show_it(self, run):
        assert run.checks["node"]["status"] == "passed"

    @pytest.mark.parametrize("check", ["client", "job", "proxy"])
    def test_the_proxy_is_named_as_the_cause(self, run, check):
        assert "traffic goes to the proxy" in failure(run, check)
        assert run.checks[check]["package"] is None

    def test_runtime_pip_fails_when_only_uv_knows_the_index(self, run):
        assert "the configured index is http://pkgs.example.com, but pip would use" in failure(
            run, "runtime-pip"
        )

    def test_cluster_fails_when_a_worker_cannot_enter_an_env(self, run):
        assert "the worker cannot run a task in minimal-example" in failure(run, "cluster")
        assert "goes to the proxy" not in failure(run, "cluster")


@pytest.mark.slow
def test_kuberay_fails_if_only_the_http_probe_gets_no_answer(verify, derive):
    script = (
        SITE + "sed -i 's|/api/healthz|/api/other|' $site/ray/dashboard/modules/reporter/healthz_agent.py"
    )
    said = failure(verify("--image", derive(script), only=["kuberay"]), "kuberay")
    assert "/api/healthz, fails on the head (it answers 40" in said
