"""All that one env is solved from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from builder.model.conda_constraints import CondaLimit
from builder.model.dependency import Dependency
from builder.model.incompatibilities import Incompatibility
from builder.model.lock import CondaPackage, LockedEnv
from builder.stages.lock.pip.problem import Overruling
from builder.stages.lock.pip.torch import TorchBuild
from builder.stages.lock.ray import avoidance

NOTHING = LockedEnv(conda=(), pip=())


@dataclass(frozen=True)
class EnvProblem:
    conda: Sequence[Dependency]
    pip: Sequence[Dependency]
    limits: Sequence[Dependency]
    old: LockedEnv
    conda_is_current: bool
    """Whether the old conda pins still satisfy `conda`."""
    main: LockedEnv = NOTHING
    """The env whose files it prefers: for a baked env the main env, and for that the one of `same-as`."""
    rows: Sequence[Incompatibility] = ()
    torch: TorchBuild = field(default_factory=TorchBuild)
    switched: bool = False
    """Whether `[ray] dependencies` changed since `old` was solved."""
    conda_limits: Sequence[CondaLimit] = ()
    """Those of `limits` that turned out to name a conda package, and no Python distribution."""
    wishes: Sequence[Dependency] = ()
    """Limits on conda's packages that give way to every other."""
    rules: Overruling = field(default_factory=Overruling)
    shared: Sequence[Dependency] = ()
    """The versions that `same-as` sets."""
    local: Collection[str] = ()
    """The names of its local packages."""

    @property
    def missing(self) -> list[Dependency]:
        return [avoidance(row) for row in self.rows if row.missing]

    @property
    def requirements(self) -> list[Dependency]:
        return [*self.pip, *self.missing]

    @property
    def all_limits(self) -> list[Dependency]:
        return [*self.limits, *self.shared, *self.torch.limits, *map(avoidance, self.rows)]

    @property
    def binding(self) -> list[Dependency]:
        """Everything that limits a version, without what an override replaces."""
        asked = [each for each in self.requirements if each.name not in self.rules.overridden]
        return [*asked, *self.rules.overrides, *self.all_limits]


def owned_by(conda: Sequence[CondaPackage]) -> dict[str, str]:
    """The versions of the Python distributions that conda installs."""
    return LockedEnv(conda=tuple(conda), pip=()).versions()
