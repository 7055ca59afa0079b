"""All that one env is solved from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from builder.model.conda_constraints import CondaLimit
from builder.model.dependency import Dependency
from builder.model.incompatibilities import Incompatibility
from builder.model.lock import CondaPackage, LockedEnv
from builder.model.platform import Platform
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
    def preferred(self) -> dict[str, str]:
        """The versions of `main`, but for its stable releases of the packages that `pre` names."""
        stable = {
            p.name for p in self.main.pip if p.name in self.rules.pre and not Version(p.version).is_prerelease
        }
        return {name: version for name, version in self.main.versions().items() if name not in stable}

    @property
    def moved_by_pre(self) -> set[str]:
        """The old pins that `pre` has just begun to name, and the pre-releases that it no longer allows."""
        before, now = set(self.old.overruled.pre), set(self.rules.pre)
        ended = {pin.name for pin in self.old.pip if before & {"*", pin.name} and not now & {"*", pin.name}}
        return (now - before) | {
            pin.name for pin in self.old.pip if pin.name in ended and Version(pin.version).is_prerelease
        }

    def binding(self, platform: Platform, python: str) -> list[Dependency]:
        """Everything that limits a version in the image, without what an override replaces."""
        rules = self.rules.on(platform, python)
        asked = [each for each in self.requirements if not rules.replaces(each)]
        return [
            each for each in (*asked, *rules.overrides, *self.all_limits) if each.applies(platform, python)
        ]


def owned_by(conda: Sequence[CondaPackage]) -> dict[str, str]:
    """The versions of the Python distributions that conda installs."""
    return LockedEnv(conda=tuple(conda), pip=()).versions()
