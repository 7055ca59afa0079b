"""The variables and settings files that a running cluster gets."""

import re
from collections.abc import Mapping

from packaging.version import Version

from builder.model.layout import CA_BUNDLE, CONDA_PREFIX, HOME, MAIN_PREFIX, SYSTEM_PATH
from builder.model.spec import Runtime
from builder.model.spec_values import VARIABLE_NAME

# Clients compare hosts as text, and only some understand ranges, so loopback is listed in every form.
# There is no IPv6 range, because httpx cannot start with one in the list.
NO_PROXY = (
    *("localhost", "127.0.0.1", "::1", "0.0.0.0", "127.0.0.0/8"),
    *(".svc", ".cluster.local"),
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
)

# These clients ship their own CA bundles, so each must be pointed at the system's.
CA_VARIABLES = (
    "SSL_CERT_FILE",  # Python, httpx and uv
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)

_NODE_ADDRESS_HOOK = '''\
"""Keeps the Ray Client server's calls to its own node off the proxy.

That server reaches the runtime env agent with urllib, which reads no ranges in no_proxy, at an
address that is unknown until the node starts. Every other process is left as it is.
"""

import os
import sys

for argument in getattr(sys, "argv", ()):
    if argument.startswith("--runtime-env-agent-address="):
        address = argument.partition("://")[2].rpartition(":")[0]
        for name in ("no_proxy", "NO_PROXY"):
            if os.environ.get(name) != "*":
                os.environ[name] = os.environ.get(name, "") + "," + address
'''


def preloading(versions: Mapping[str, str]) -> dict[str, str]:
    """Before 2.31, Ray can first import pyarrow on an async actor's small stack, and the actor crashes."""
    is_at_risk = "pyarrow" in versions and Version(versions["ray"]).release < (2, 31)
    return {"RAY_preload_python_modules": "pyarrow"} if is_at_risk else {}


def search_path(system: str = SYSTEM_PATH, *, conda: bool = True) -> str:
    return ":".join([f"{MAIN_PREFIX}/bin", *[f"{CONDA_PREFIX}/condabin"] * conda, system])


def environment(
    runtime: Runtime, packages: Mapping[str, str] | None = None, base: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The image's ENV: the defaults, then what its `packages` need, then [runtime]. `base` only expands."""
    variables = {
        "PATH": search_path(),
        "HOME": HOME,
        "LANG": "C.UTF-8",
        # Without it, Ray 2.44 tests a conda env with `source activate` under dash, and refuses it.
        "RAY_CONDA_HOME": CONDA_PREFIX,
        # gRPC's fork handlers break about one first Ray Client connection in ten (ray-project/ray#63202).
        "GRPC_ENABLE_FORK_SUPPORT": "0",
        **(packages or {}),
    }
    # uv reads none of pip's settings.
    if runtime.pip_index:
        variables |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), runtime.pip_index)
    if hosts := " ".join(runtime.pip_trusted_hosts):
        variables |= dict.fromkeys(("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"), hosts)
    if runtime.ca_certificates:
        variables |= dict.fromkeys(CA_VARIABLES, CA_BUNDLE)
    if runtime.proxy:
        variables |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), runtime.proxy)
    if _expects_proxy(runtime):
        exempt = ",".join(dict.fromkeys((*NO_PROXY, *runtime.no_proxy)))
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), exempt)
    below = {**(base or {}), **variables}
    return variables | {name: expanded(name, text, below.get(name, "")) for name, text in runtime.env.items()}


def expanded(name: str, text: str, below: str) -> str:
    """Replace a variable's own name in its value with the value `below`. Any other $ stays text."""
    plain = _reference(name)
    # ${NAME:+word} and ${NAME:-word}, where the word may name the variable again.
    choice = rf"\$\{{{name}:([+-])((?:{plain}|[^{{}}])*)\}}"
    if below:
        text = re.sub(choice, lambda found: found[2] if found[1] == "+" else f"${{{name}}}", text)
        return re.sub(plain, lambda _: below, text)
    text = re.sub(choice, lambda found: "" if found[1] == "+" else found[2], text)
    # A separator goes with it, because an empty entry in a search path means the working directory.
    return re.sub(rf"^(?:{plain}[:, ])+|[:, ]{plain}(?=[:, ]|\Z)|{plain}", "", text)


def extended(name: str, text: str, parent: str) -> str:
    """A variable that a spec sets over its parent's. The result may still name the value below both."""
    if not VARIABLE_NAME.fullmatch(name):
        return text  # The spec's validation comes later, and refuses the name.
    return expanded(name, text, re.sub(_reference(name), lambda _: f"${{{name}}}", parent))


def names_itself(name: str, text: str) -> bool:
    return bool(re.search(rf"{_reference(name)}|\$\{{{name}:[+-]", text))


def _reference(name: str) -> str:
    return rf"(?:\${name}(?![A-Za-z0-9_])|\$\{{{name}\}})"


def settings_files(runtime: Runtime, site_packages: str) -> dict[str, str]:
    """Text files by absolute path. `site_packages` is the main env's."""
    if not _expects_proxy(runtime):
        return {}
    module = "imagebuild_no_proxy"
    stem = f"{site_packages}/{module}"
    return {f"{stem}.py": _NODE_ADDRESS_HOOK, f"{stem}.pth": f"import {module}\n"}


def _expects_proxy(runtime: Runtime) -> bool:
    """`no-proxy` alone prepares the image for a proxy that the pod names at run time."""
    return bool(runtime.proxy or runtime.no_proxy)
