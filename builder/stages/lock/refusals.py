"""What an env may not be, though a solver would accept it."""

from collections.abc import Sequence, Set

from packaging.utils import canonicalize_name

from builder.errors import InputError, nearest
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
