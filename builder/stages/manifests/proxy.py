"""Whether proxy variables would capture the traffic between Ray's own processes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_network

from builder.formats.ray_resources import PodContainer, container_variables
from builder.formats.yaml_tree import Value
from builder.model.manifests import Finding
from builder.model.runtime import NO_PROXY as EXEMPT
from builder.stages.manifests.findings import NO_PROXY, NO_PROXY_UNSURE

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_EXEMPTIONS = ("no_proxy", "NO_PROXY")
_REMEDY = f"Set proxy under [runtime] in the spec instead, or give no_proxy at least {','.join(EXEMPT)}"

Variables = Mapping[str, str | None]
"""None for a value that comes from a Secret, a ConfigMap or the pod."""


def container_findings(container: PodContainer, image: Variables) -> Iterator[Finding]:
    places = {entry["name"].text: entry["name"] for entry in container.env}
    variables = {**image, **container_variables(container)}
    if (problem := _problem(variables)) and (place := _place_to_report(places)) is not None:
        if container.settings["envFrom"] and "no_proxy" not in variables:
            yield NO_PROXY_UNSURE.at(place.origin, f"{problem}, unless envFrom brings one", _REMEDY)
        else:
            yield NO_PROXY.at(place.origin, problem, _REMEDY)


def env_vars_findings(env_vars: Value, inherited: Variables) -> Iterator[Finding]:
    """Check a runtime env's proxy variables. They affect only its own workers, so this only warns."""
    places = {value.key: value for value in env_vars}
    problem = _problem({**inherited, **{name: value.text for name, value in places.items()}})
    if problem and (place := _place_to_report(places)) is not None:
        yield NO_PROXY_UNSURE.at(place.origin, f"for this runtime env's workers, {problem}", _REMEDY)


def _place_to_report(places: Mapping[str, Value]) -> Value | None:
    return next((places[name] for name in ("no_proxy", *_PROXIES, "NO_PROXY") if name in places), None)


def _problem(variables: Variables) -> str | None:
    proxies = [name for name in _PROXIES if variables.get(name, "") != ""]
    if not proxies:
        return None
    name = next((name for name in _EXEMPTIONS if name in variables), None)
    if not name:
        return f"{proxies[0]} is set with no no_proxy, so Ray's own requests would go to the proxy"
    if name == "NO_PROXY" and "http_proxy" in proxies:
        return "http_proxy is set with only NO_PROXY, but the wget of KubeRay's probes reads only no_proxy"
    value = variables[name]
    if value is not None and (gaps := _gaps([entry.strip() for entry in value.split(",")])):
        return f"{name} leaves out {', '.join(gaps)}, so Ray's own requests would go to the proxy"
    return None


def _gaps(entries: list[str]) -> list[str]:
    # Clients compare host names as text, so both names for loopback must be listed.
    gaps = [host for host in ("localhost", "127.0.0.1") if host not in entries]
    if not any(entry.endswith(".local") or ".svc." in entry for entry in entries):
        gaps.append("services' names (.cluster.local)")
    if not any(entry.startswith("$") or _is_pod_range(entry) for entry in entries):
        gaps.append("the pods' address range")
    return gaps


def _is_pod_range(entry: str) -> bool:
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return network.num_addresses > 1 and not (network.is_loopback or network.is_link_local)
    return False
