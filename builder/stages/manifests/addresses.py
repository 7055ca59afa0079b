"""Whether a node can fetch a runtime env's `working_dir` and `py_modules`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from builder.formats.yaml_tree import Value
from builder.model.manifests import Finding
from builder.stages.manifests.findings import RUNTIME_CLIENT, RUNTIME_SCHEME
from builder.stages.manifests.packages import Contents


class Scheme(NamedTuple):
    since: str
    """The first Ray that knows it, of those that are supported."""
    clients: tuple[str, ...] = ()


# From ray/_private/runtime_env/protocol.py, or in early releases packaging.py.
SCHEMES = {
    "s3": Scheme("2.9", ("smart-open", "boto3")),
    "gs": Scheme("2.9", ("smart-open", "google-cloud-storage")),
    "azure": Scheme("2.48", ("smart-open", "azure-storage-blob", "azure-identity")),
    "abfss": Scheme("2.50", ("adlfs", "azure-identity")),
    "https": Scheme("2.9", ("smart-open",)),
    "http": Scheme("2.56", ("smart-open",)),
    "file": Scheme("2.9"),
    "gcs": Scheme("2.9"),
    "local": Scheme("2.60"),
}
# A later Ray may know more schemes.
_LAST_RAY_READ = (2, 61)


def address_findings(env: Value, image: Contents) -> Iterator[Finding]:
    for address in (env["working_dir"], *env["py_modules"]):
        if found := re.match(r"([a-z][a-z0-9+.-]*)://", address.text.lower()):
            yield from _scheme_findings(found[1], address, image)


def _scheme_findings(name: str, address: Value, image: Contents) -> Iterator[Finding]:
    ray = image.lock.ray.version
    release = Version(ray).release[:2]
    known = [each for each, scheme in SCHEMES.items() if Version(scheme.since).release <= release]
    if name in known:
        if lacking := [client for client in SCHEMES[name].clients if not image.judge(client).met]:
            message = f"Ray needs {' and '.join(lacking)} to fetch from {name}://, which {image.name} lacks"
            remedy = (
                f"Add {', '.join(lacking)} to pip under [packages] in {image.spec}. "
                "A runtime env's own packages do not help, because the node's Python does the fetching."
            )
            yield RUNTIME_CLIENT.at(address.origin, message, remedy)
    elif name in SCHEMES or release <= _LAST_RAY_READ:
        remedy = f"Use one of {', '.join(each for each in known if each != 'gcs')}"
        remedy += f", or Ray {SCHEMES[name].since} or newer." if name in SCHEMES else "."
        yield RUNTIME_SCHEME.at(address.origin, f"Ray {ray} cannot fetch {name}:// addresses", remedy)
