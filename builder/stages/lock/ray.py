"""Which Ray a spec asks for, and the known incompatibilities that come with it."""

from collections.abc import Collection, Mapping, Sequence

from packaging.utils import canonicalize_name

from builder.errors import InputError, nearest
from builder.model.definition import Definition
from builder.model.dependency import Dependency
from builder.model.incompatibilities import Incompatibility, known_incompatibilities
from builder.model.ray_extras import Extras
from builder.model.sources import ray_wheel
from builder.model.spec_values import version_range
from builder.progress import log
from builder.stages.lock.conflicts import ConflictError
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.releases import Releases

SUPPORTED = Dependency("ray>=2.9", "the oldest that imagebuild supports")
# These only feed spelling hints. Each release's metadata decides which extras exist.
COMMON_EXTRAS = ("air", "all", "client", "data", "default", "llm", "rllib", "serve", "train", "tune")


def ray_extras(definition: Definition) -> tuple[str, ...]:
    for index, extra in enumerate(definition.spec.ray.extras):
        try:
            canonicalize_name(extra, validate=True)
        except ValueError:
            origin = definition.origin("ray", "extras", index)
            raise InputError(f"{extra!r} is not an extra", nearest(extra, COMMON_EXTRAS), origin) from None
    return tuple(sorted(set(map(canonicalize_name, definition.spec.ray.extras))))


def ray_dependency(job: LockJob) -> Dependency:
    definition = job.definition
    name = f"ray[{','.join(ray_extras(definition))}]"
    if wheel := ray_wheel(definition, job.platform):
        if not wheel.address.partition("?")[0].endswith(".whl"):
            raise InputError(
                "wheel does not name a wheel", "Give the address or path of a .whl file.", wheel.origin
            )
        return Dependency(f"{name} @ {wheel.location}", wheel.origin)
    versions = version_range(definition.spec.ray.version or "")
    return Dependency(f"{name}{versions}", definition.origin("ray", "version"))


def likely_ray(job: LockJob, releases: Releases, on_ray: Sequence[Dependency], kept: str | None) -> str:
    """The version that the resolver will try first. Refuses a spec that no release can meet."""
    asked, origin = job.definition.spec.ray.version or "", job.definition.origin("ray", "version")
    matching = list(version_range(asked).filter(releases.of("ray")))
    usable = [version for version in releases.with_wheel("ray") if SUPPORTED.admits(str(version))]
    newest = ", ".join(str(version) for version in usable[-4:]) or "none"
    others = f"For Python {releases.python} on {job.platform}, the newest are: {newest}."
    if not matching:
        when = f" as of {job.as_of}" if job.as_of else ""
        raise InputError(f"the pip index has no Ray {asked}{when}", others, origin)
    if not SUPPORTED.admits(str(matching[-1])):
        raise InputError(
            f"Ray {asked} is older than 2.9, the oldest that imagebuild supports", others, origin
        )
    if not (candidates := [str(version) for version in matching if version in usable]):
        files = releases.of("ray")[matching[-1]]
        wheels = [file.filename for file in files if job.platform.machine in file.filename]
        minors = sorted({int(name.split("-cp3")[1].split("-")[0]) for name in wheels if "-cp3" in name})
        pythons = ", ".join(f"3.{minor}" for minor in minors) or "none"
        cause = f"Ray {asked} has no wheel for Python {releases.python} on {job.platform}"
        raise InputError(cause, f"Ray {matching[-1]} has wheels for Python: {pythons}. {others}", origin)
    if not (agreed := [version for version in candidates if all(limit.admits(version) for limit in on_ray)]):
        raise ConflictError([ray_dependency(job), *on_ray], "Every env has the same Ray.")
    return kept if kept in agreed else agreed[-1]


def rows_for(
    definition: Definition, ray: str, python: str, packages: Collection[str] = ()
) -> list[Incompatibility]:
    """The rows that bind an env. Its `packages` may amount to extras that the spec does not name."""
    allowed, rows = definition.spec.ray.allow, known_incompatibilities()
    for index, id in enumerate(allowed):
        if id not in (ids := [row.id for row in rows]):
            origin = definition.origin("ray", "allow", index)
            raise InputError(f"no known incompatibility has the id {id!r}", nearest(id, ids), origin)
    extras = Extras(ray, ray_extras(definition), packages)
    return [row for row in rows if row.applies_to(ray, python, extras) and row.id not in allowed]


def avoidance(row: Incompatibility) -> Dependency:
    reason = f"known incompatibility {row.id}: {row.symptom}"
    return Dependency(row.constraint, reason, f'To take the risk, add "{row.id}" to allow in [ray].')


def report_avoided(rows: Sequence[Incompatibility], versions: Mapping[str, str], releases: Releases) -> None:
    """Log each known incompatibility that changed one of these new pins."""
    for row in rows:
        if not (version := versions.get(row.package)):
            continue
        if row.missing:
            log.info(
                "added %s %s for known incompatibility %s: %s", row.package, version, row.id, row.symptom
            )
            continue
        newer = [str(other) for other, _ in releases.newer(row.package, version)]
        # If the next release is not affected, something else kept the solver from taking it.
        if newer and row.is_bad(newer[0]):
            message = "took %s %s, not %s, to avoid known incompatibility %s: %s"
            log.info(message, row.package, version, [*filter(row.is_bad, newer)][-1], row.id, row.symptom)
