import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from requests.utils import should_bypass_proxies

from builder.model.layout import CA_BUNDLE
from builder.model.runtime import environment, preloading, settings_files
from builder.model.spec import Runtime

PROXY = "http://proxy.example.com:3128"
SITE = "/opt/python/lib/python3.11/site-packages"


def runtime(**keys):
    return Runtime.model_validate({key.replace("_", "-"): value for key, value in keys.items()})


def test_a_plain_image_gets_no_network_settings():
    assert not [name for name in environment(runtime()) if re.search("proxy|index|cert|ssl", name, re.I)]
    assert settings_files(runtime(), SITE) == {}


def test_a_proxy_is_set_in_both_letter_cases():
    variables = environment(runtime(proxy=PROXY))
    assert {variables[name] for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY")} == {PROXY}
    assert variables["no_proxy"] == variables["NO_PROXY"]


@pytest.mark.parametrize(
    ("host", "spared"),
    [
        ("localhost", True),
        ("127.0.0.1", True),
        ("10.244.3.7", True),
        ("172.31.0.9", True),
        ("192.168.4.2", True),
        ("100.96.1.5", True),
        ("head-svc.team.svc", True),
        ("head-svc.team.svc.cluster.local", True),
        ("git.corp.example.com", True),
        ("files.example.org", False),
        ("100.128.0.1", False),
    ],
)
def test_only_the_cluster_and_the_named_hosts_are_kept_off_the_proxy(host, spared):
    no_proxy = environment(runtime(proxy=PROXY, no_proxy=[".corp.example.com"]))["no_proxy"]
    assert should_bypass_proxies(f"http://{host}:8265/", no_proxy) is spared


def test_no_proxy_alone_prepares_for_a_proxy_that_the_pod_names():
    prepared = runtime(no_proxy=[".corp.example.com"])
    assert "http_proxy" not in environment(prepared)
    assert "10.0.0.0/8" in environment(prepared)["no_proxy"]
    assert settings_files(prepared, SITE)


@pytest.mark.parametrize(
    ("argument", "spared"), [("--runtime-env-agent-address=http://10.1.2.3:4567", True), ("--other", False)]
)
def test_urllib_spares_the_node_in_the_client_server_alone(tmp_path, argument, spared):
    proxied = runtime(proxy=PROXY)
    for path, text in settings_files(proxied, SITE).items():
        assert path.startswith(f"{SITE}/")
        (tmp_path / Path(path).name).write_text(text)
    code = f"import site, urllib.request as u; site.addsitedir({str(tmp_path)!r})"
    code += "; print(bool(u.proxy_bypass_environment('10.1.2.3:4567')))"
    command = [sys.executable, "-c", code, argument]
    assert subprocess.check_output(command, env=os.environ | environment(proxied), text=True) == f"{spared}\n"


def test_the_index_and_trusted_hosts_reach_both_pip_and_uv():
    index = "https://pkgs.example.com/simple"
    variables = environment(runtime(pip_index=index, pip_trusted_hosts=["a.example", "b.example:8443"]))
    assert variables["PIP_INDEX_URL"] == variables["UV_DEFAULT_INDEX"] == index
    assert variables["PIP_TRUSTED_HOST"] == variables["UV_INSECURE_HOST"] == "a.example b.example:8443"


def test_clients_with_a_bundle_of_their_own_are_pointed_at_the_system_one():
    variables = environment(runtime(ca_certificates=["corp.crt"]))
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CONDA_SSL_VERIFY", "CURL_CA_BUNDLE")
    assert {variables[name] for name in names} == {CA_BUNDLE}


def test_the_specs_own_variables_win():
    assert environment(runtime(proxy=PROXY, env={"no_proxy": "*"}))["no_proxy"] == "*"


def test_pyarrow_is_preloaded_only_for_the_rays_that_crash_on_it():
    assert preloading({"ray": "2.30.0", "pyarrow": "16.1.0"}) == {"RAY_preload_python_modules": "pyarrow"}
    assert preloading({"ray": "2.31.0", "pyarrow": "16.1.0"}) == preloading({"ray": "2.9.3"}) == {}
