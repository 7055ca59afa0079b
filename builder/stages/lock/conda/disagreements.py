"""Where a conda recipe accepts a version that the package's own Python metadata rules out.

conda-forge's pytorch 2.13 takes any setuptools, for example, while torch itself requires 77 or newer.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from builder.model.conda_constraints import as_pip
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage
from builder.stages.lock.conda.distributions import distributions
from builder.stages.lock.conda.solver import python_of
from builder.stages.lock.job import LockJob


@dataclass(frozen=True)
class Disagreement:
    package: CondaPackage
    pin: str
    """Its Python distribution, as `name==version`."""
    wanted: str
    other: CondaPackage
    """The package that does not meet `wanted`."""

    @property
    def ways_out(self) -> list[Dependency]:
        """Limits that would each end it, the better one first."""
        name, _, version = self.pin.partition("==")
        older = f"{name}<{as_pip(version).public}"
        return [Dependency(text, f"for {name}'s own requirements") for text in (self.wanted, older)]

    def __str__(self) -> str:
        return (
            f"conda's {self.package.name} {self.package.version} accepts "
            f"{self.other.name} {self.other.version}, but its own metadata requires {self.wanted}"
        )


def disagreements(job: LockJob, packages: Sequence[CondaPackage]) -> list[Disagreement]:
    if not packages:
        return []
    markers = {**job.platform.markers(python_of(packages).version), "extra": ""}
    providers = {name: package for package in packages for name in package.versions()}
    requires = distributions(job, [package for package in packages if package.provides])
    return [
        Disagreement(package, pin, f"{name}{wanted.specifier}", providers[name])
        for package in packages
        for pin, texts in requires.get(package.name, {}).items()
        for wanted in _applying(texts, markers)
        if (name := canonicalize_name(wanted.name)) in providers
        and not wanted.specifier.contains(as_pip(providers[name].versions()[name]), prereleases=True)
    ]


def _applying(texts: Sequence[str], markers: Mapping[str, str]) -> Iterator[Requirement]:
    for text in texts:
        # Installers pass over a malformed requirement too.
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate(dict(markers)):
                yield requirement
