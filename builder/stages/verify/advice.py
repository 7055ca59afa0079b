"""Put the cause of a crash into words, with a remedy. A known incompatibility makes both more exact."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.model.checks import Package
from builder.model.incompatibilities import NEWEST_RAY, Incompatibility, known_incompatibilities
from builder.stages.verify.definitions import Failure
from builder.stages.verify.inspection import InspectedImage

_MISSING = re.compile(r"No module named '([\w.]+)'|(\S+): cannot open shared object file")


@dataclass(frozen=True)
class Blame:
    package: Package
    user: Package | None = None
    used: Package | None = None
    """If two packages do not fit each other, `user` is the one that calls or imports `used`."""


@dataclass(frozen=True)
class Symptom:
    detail: str
    output: str
    where: str = ""
    """Names the log that has the exception, unless the check saw it itself."""
    blame: Blame | None = None
    hung: bool = False


def advise(image: InspectedImage, symptom: Symptom) -> Failure:
    blame, where = symptom.blame, symptom.where
    package, lacking = blame.package if blame else None, _MISSING.search(symptom.detail)
    rows = [
        row
        for row in known_incompatibilities()
        if row.applies_to(image.ray, image.main.python_version, image.extras_of(image.main))
    ]
    if row := next((row for row in rows if _fits(row, image, symptom)), None):
        package = image.main.package(row.package)
        cause = f"{package} does not work with" if package else f"{row.package} is missing, and needed by"
        cause += f" Ray {image.ray} (known as {row.id})"
        # Avoid the package's other bad releases too, so that the remedy does not lead to the next failure.
        good = SpecifierSet(",".join(str(other.good) for other in rows if other.package == row.package))
        remedy = _constrain(image, f"{row.package}{good}", "pip" if row.missing else "constraints")
    elif blame and blame.user and blame.used:
        cause = f"{blame.user} does not work with {blame.used}, as the exception{where} shows"
        newer, older = f"{blame.user.name}>{blame.user.version}", f"{blame.used.name}<{blame.used.version}"
        remedy = f'try other releases: {_constrain(image, older)}; or do so with "{newer}"'
    elif package:
        cause = f"the exception{where} comes from {package}"
        remedy = f"try another release of it: {_constrain(image, f'{package.name}<{package.version}')}"
    else:
        cause = "the cause is unknown" + (where and f"; there is an exception{where}")
        remedy = "read Ray's logs" + ("; on a slow machine, raise --timeout" if symptom.hung else "")
    if lacking and not row and not (blame and blame.used):
        missing = lacking[1] or lacking[2]
        cause = f"{package or 'Ray'} needs {missing}, which the image does not have"
        remedy = f"install the package that provides {missing}"
    detail = symptom.detail + (f", from {package}" if package else "")
    return Failure(detail, remedy + _contemporary(image), cause=cause, package=package)


def _fits(row: Incompatibility, image: InspectedImage, symptom: Symptom) -> bool:
    """Whether the image has the row's fault, and the failure shows the row's symptom."""
    return row.is_hit(image.main.versions) and row.reproduction.expect in symptom.output


def _contemporary(image: InspectedImage) -> str:
    lock = image.lock
    if not lock or "ray.dependencies" in lock.inputs or Version(image.ray) >= NEWEST_RAY:
        return ""
    return f'. Ray {image.ray} is old: dependencies = "contemporary" in [ray] takes the packages of its day'


def captured_by_proxy(image: InspectedImage, detail: str, captured: Sequence[str]) -> Failure:
    return Failure(
        detail,
        image.remedy(
            spec="set the proxy with [runtime] proxy and no-proxy in {spec}, and not with env",
            dockerfile="list localhost, 127.0.0.1, .svc, .cluster.local and the pods' address range "
            "in no_proxy and NO_PROXY; "
            "for Ray Client, add the pod's own address when it starts",
        ),
        cause=f"the cluster's own traffic goes to the proxy: {', '.join(list(dict.fromkeys(captured))[:3])}",
    )


def _constrain(image: InspectedImage, requirement: str, key: str = "constraints") -> str:
    return image.remedy(
        spec=f'add "{requirement}" to {key} in {{spec}}, then run imagebuild lock',
        dockerfile=f'install "{requirement}" in the image',
    )
