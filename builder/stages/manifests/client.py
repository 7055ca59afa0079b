"""`check --client`: whether this machine can talk to a cluster that runs an image."""

import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit

from requests.utils import get_environ_proxies, select_proxy

from builder.adapters.process import run
from builder.errors import InputError, SurroundingsError
from builder.model.incompatibilities import known_incompatibilities
from builder.model.manifests import ClientCheck, ClientReport
from builder.model.platform import Platform
from builder.model.sources import ray_wheel
from builder.model.target import Target

# Ray's other extras bring packages that exist only for Linux.
_PORTABLE_EXTRAS = {"client", "data", "default", "rllib", "serve", "train", "tune"}
# Objects of these packages are sent as pickles, which another version may fail to load.
_PICKLED = ("numpy", "pandas", "pyarrow", "pydantic")

_PROBE = """
import json, platform
try:
    from importlib.metadata import version
    ray = version("ray")
except ImportError:
    ray = None
print(json.dumps({"python": platform.python_version(), "ray": ray}))
"""


@dataclass(frozen=True)
class _Local:
    program: str
    python: str
    ray: str | None


def compare_client(targets: list[Target], address: str | None) -> ClientReport:
    """Compare the local Python and Ray with the image's. `address` is only used to check the proxy."""
    # Suggest an install command for amd64, which most clusters use. The checks cover every platform.
    first = min(targets, key=lambda target: target.platform is not Platform.AMD64)
    proxy = [_proxy_check(address)] if address is not None else []
    local = _local()
    pythons = sorted({target.lock.python for target in targets})
    rays = sorted({target.lock.ray.version for target in targets})
    checks = [_python_check(local, pythons), _ray_check(local, rays, first), *proxy]
    return ClientReport(first.name, checks, _command(first))


def _find_python() -> str | None:
    if active := os.environ.get("VIRTUAL_ENV"):
        folders = [str(Path(active, "bin")), *os.get_exec_path()]
    else:
        # `uvx` puts imagebuild's own environment first on PATH.
        own = Path(sys.prefix, "bin") if sys.prefix != sys.base_prefix else None
        folders = sorted(os.get_exec_path(), key=lambda folder: Path(folder) == own)
    found = (shutil.which(name, path=folder) for folder in folders for name in ("python", "python3"))
    return next(filter(None, found), None)


def _local() -> _Local | None:
    if not (program := _find_python()):
        return None
    done = run([program, "-c", _PROBE], timeout=60)
    try:
        return _Local(program, **json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        cause = f"{program} does not run:\n{done.tail()}"
        raise SurroundingsError(cause, "Activate the environment that you connect from.") from None


def _python_check(local: _Local | None, locked: list[str]) -> ClientCheck:
    if not local:
        return ClientCheck("python", "failed", "there is no python on PATH")
    if local.python in locked:
        return ClientCheck("python", "passed", f"{local.program} is Python {local.python}, as the image's")
    same_minor = any(version.split(".")[:2] == local.python.split(".")[:2] for version in locked)
    effect = "Ray Client warns, and a driver or a node stops" if same_minor else "Ray refuses to connect"
    detail = f"{local.program} is Python {local.python}, and the image has {' or '.join(locked)}: {effect}"
    return ClientCheck("python", "failed", detail)


def _ray_check(local: _Local | None, locked: list[str], target: Target) -> ClientCheck:
    advice = ""
    if ray_wheel(target.definition, target.platform):
        advice = (
            "The image's Ray comes from a wheel, and other builds may have the same version. "
            "Make sure that ray.__commit__ is the same here as in the image. "
            f"The command below takes the wheel for {target.platform}; elsewhere, use one of that commit."
        )
    if local and local.ray in locked:
        return ClientCheck("ray", "passed", f"Ray is {local.ray}, as the image's", advice)
    here = f"Ray is {local.ray}" if local and local.ray else "Ray is not installed"
    return ClientCheck("ray", "failed", f"{here}, and the image has {' or '.join(locked)}", advice)


def _command(target: Target) -> str:
    folder = f".venv-{target.name}"
    make = ["uv", "venv", "--python", target.lock.python, folder]
    install = ["uv", "pip", "install", "--python", folder, *_requirements(target)]
    return f"{shlex.join(make)} && {shlex.join(install)}"


def _requirements(target: Target) -> list[str]:
    """The pins that a client needs. The full lock has hashes and packages that work only on Linux."""
    lock, wheel = target.lock, ray_wheel(target.definition, target.platform)
    extras = sorted({"client", "default", *_PORTABLE_EXTRAS.intersection(lock.ray.extras)})
    ray = lock.ray.version
    fragile = {row.package for row in known_incompatibilities() if row.applies_to(ray, lock.python)}
    versions = lock.main.versions()
    pins = [f"{name}=={versions[name]}" for name in sorted({*_PICKLED, *fragile}) if name in versions]
    # No index has the version of a nightly, or of a build of one's own.
    which = f" @ {wheel.address}" if wheel else f"=={ray}"
    return [f"ray[{','.join(extras)}]{which}", *pins]


def _proxy_check(address: str) -> ClientCheck:
    scheme, host, port = _parse_address(address)
    netloc = f"[{host}]" if ":" in host else host
    # `ray job` and the state API use requests, so its own rules give the answer.
    url = f"{scheme}://{netloc}:{port}" if scheme in ("http", "https") else f"http://{netloc}:8265"
    proxies = {"ray job": select_proxy(url, get_environ_proxies(url)), "Ray Client": _grpc_proxy(host)}
    # Strip the credentials from the proxy's URL.
    hosts = {client: proxy.rpartition("@")[2] for client, proxy in proxies.items() if proxy}
    if captured := [f"{client} would reach {host} through {via}" for client, via in hosts.items()]:
        exempt = f'"${{no_proxy:-$NO_PROXY}}",{shlex.quote(host)}'
        remedy = f"Unless the cluster is behind that proxy, run: export no_proxy={exempt}"
        return ClientCheck("proxy", "failed", "; ".join(captured), remedy)
    return ClientCheck("proxy", "passed", f"ray job and Ray Client would reach {host} directly")


def _parse_address(address: str) -> tuple[str, str, int]:
    with suppress(ValueError):
        return "", str(ip_address(address)), 0
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and " " not in parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    remedy = "Write HOST, HOST:PORT, ray://HOST:10001 or http://HOST:8265."
    raise InputError("--address is not a host", remedy)


def _grpc_proxy(host: str) -> str | None:
    """Ray Client's proxy. Ray disables it by default, and gRPC reads only lower-case variables."""
    if os.environ.get("RAY_grpc_enable_http_proxy", "").lower() not in ("1", "true"):  # noqa: SIM112
        return None
    for entry in (_first_set("no_grpc_proxy", "no_proxy") or "").replace(" ", "").split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return None
        if entry and host.endswith(entry.lower()):
            return None
    return _first_set("grpc_proxy", "https_proxy", "http_proxy")


def _first_set(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
