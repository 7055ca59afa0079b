"""What an env may not be, though a solver would accept it."""

from collections.abc import Mapping, Sequence, Set

from packaging.utils import canonicalize_name

from builder.errors import InputError, Origin, RefusedError, nearest
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage
from builder.stages.lock.conflicts import ConflictError, requiring
from builder.stages.lock.env_problem import EnvProblem, owned_by
from builder.stages.lock.pip.problem import Resolution
from builder.stages.lock.ray import COMMON_EXTRAS


def refuse_taken(problem: EnvProblem, conda: Sequence[CondaPackage]) -> None:
    """Refuse a conda package that would replace a file or a torch build that the spec names."""
    named = [dependency for dependency in problem.pip if dependency.direct] + list(problem.torch.limits)
    if taken := [dependency for dependency in named if dependency.name in owned_by(conda)]:
        culprits = conda_roots(problem, conda, {taken[0].name})
        raise ConflictError([*culprits, *taken], f"conda installs {taken[0].name} too.")
    if excluded := sorted(owned_by(conda).keys() & set(problem.rules.exclude)):
        explanation = f"conda installs {excluded[0]}, and exclude applies only to pip's packages."
        culprits = [*conda_roots(problem, conda, {excluded[0]}), problem.rules.excluding(excluded[0])]
        raise ConflictError(culprits, explanation)


def refuse_excluded(problem: EnvProblem) -> None:
    """Refuse to leave out a package that Ray is known to fail without."""
    for need in (need for need in problem.missing if need.name in problem.rules.exclude):
        raise ConflictError([need, problem.rules.excluding(need.name)])


def refuse_incompatible(problem: EnvProblem, from_base: Mapping[str, str], origin: Origin) -> None:
    """Refuse the base image's packages that are known to break Ray. The resolver sees only some of them."""
    if rows := [row for row in problem.rows if row.package in from_base and row.is_hit(from_base)]:
        lines = "".join(f"\n{row.package} {from_base[row.package]} ({row.id}): {row.symptom}" for row in rows)
        limits = ", ".join(dict.fromkeys(f'"{row.constraint}"' for row in rows))
        remedy = f"To replace them, add {limits} to constraints. To keep one, add its id to allow in [ray]."
        raise RefusedError(
            f"the base image has packages that are known to break this Ray:{lines}", remedy, origin
        )


def conda_roots(problem: EnvProblem, conda: Sequence[CondaPackage], names: Set[str]) -> list[Dependency]:
    """The conda requirements that bring in one of these Python distributions."""
    providers = [p.name for p in conda if not names.isdisjoint(p.versions())]
    return requiring(problem.conda, {package.name: package.needs for package in conda}, providers)


def refuse_unknown_extras(requirements: Sequence[Dependency], resolution: Resolution) -> None:
    for name, extra in resolution.unknown_extras:
        for dependency in (d for d in requirements if d.name == name):
            if canonicalize_name(extra) in map(canonicalize_name, dependency.requirement.extras):
                cause = f"{name} {resolution.versions[name]} has no extra {extra}"
                others = set(COMMON_EXTRAS) - {extra}
                hint = nearest(extra, others) if name == "ray" else "Correct it, or remove it."
                raise InputError(cause, hint, dependency.origin)
