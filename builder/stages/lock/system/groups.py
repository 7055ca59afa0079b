"""Solves one group of Debian packages after another, and keeps one file for each package."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from builder.adapters.apt import Apt, DebFile, UnsolvableError
from builder.errors import RefusedError
from builder.model.definition import Located
from builder.model.lock import DebianPackage, LockedFile

_ONE_VERSION = "A lock has one version of each Debian package. Ask for the same one in every list."


@dataclass(frozen=True)
class AptList:
    """One `apt` list of the spec."""

    entries: Sequence[Located] = ()
    """A .deb stands here by its package's name."""
    debs: Mapping[str, DebFile] = field(default_factory=dict)

    @classmethod
    def of(cls, written: Sequence[Located], debs: Mapping[Located, DebFile]) -> "AptList":
        entries = [Located(debs[each].pin.name, each.origin) if each in debs else each for each in written]
        return cls(entries, {debs[each].pin.name: debs[each] for each in written if each in debs})


class UnsolvedListError(UnsolvableError):
    def __init__(self, output: str, entries: Sequence[Located]) -> None:
        super().__init__(output)
        self.entries = entries


def exact_versions(written: Sequence[Located], debs: Mapping[Located, DebFile]) -> dict[str, str]:
    """The version of each `name=version`. No two entries may ask for different files of one package."""
    first: dict[str, tuple[str, Located, str]] = {}
    for each in written:
        name, _, choice = each.text.partition("=")
        what = each.text
        if deb := debs.get(each):
            name, choice, what = deb.pin.name, deb.pin.sha256, f"a .deb of {deb.pin.name} {deb.pin.version}"
        if choice and (other := first.setdefault(name, (choice, each, what)))[0] != choice:
            cause = f"{what} is asked for here, and {other[2]} at {other[1].origin}"
            raise RefusedError(cause, _ONE_VERSION, each.origin)
    return {name: choice for name, (choice, each, _) in first.items() if each not in debs}


class Groups:
    def __init__(self, apt: Apt, present: Mapping[str, str], requested: AptList) -> None:
        """`present` is what the base has, and `requested` is `[packages] apt`."""
        self._apt, self._present, self._requested = apt, present, requested
        self._packages: dict[str, DebianPackage] = {}

    @property
    def packages(self) -> tuple[DebianPackage, ...]:
        return tuple(self._packages[name] for name in sorted(self._packages))

    def add(
        self, group: str, below: Sequence[str], names: Sequence[str] = (), asked: AptList | None = None
    ) -> list[str]:
        """Solve `names` and `asked` on top of `below`. Returns the names of the packages that this adds."""
        asked = asked or AptList()
        entries = asked.entries or self._requested.entries
        # The image's own .debs take the place of any package but those that dpkg needs in order to run.
        debs = {} if group == "essential" else {**self._requested.debs, **asked.debs}
        texts = [*names, *sorted({each.text for each in asked.entries})]
        # Naming a package that the base has would upgrade it.
        wanted = [text for text in texts if text not in self._present or text in asked.debs]
        try:
            files = self._apt.closure([*below, *wanted], debs) if wanted else []
        except UnsolvableError as error:
            raise UnsolvedListError(str(error), entries) from None
        # apt sees nothing to do for a .deb whose version the base has.
        files += [deb.pin for deb in asked.debs.values()]
        for file in files:
            pin = DebianPackage.model_validate({**dict(file), "group": group})
            if self._packages.setdefault(file.name, pin).sha256 != file.sha256:
                raise _two_files(self._packages[file.name], file, entries, is_deb=file.name in debs)
        return sorted({file.name for file in files} - set(below))


def _two_files(
    pin: DebianPackage, other: LockedFile, entries: Sequence[Located], *, is_deb: bool
) -> RefusedError:
    named = [each for each in entries if each.text.partition("=")[0] == pin.name] or entries
    origin = named[0].origin if named else None
    if is_deb and pin.group == "essential":
        cause = f"a .deb cannot replace {pin.name}, which the image needs before it can install anything"
        return RefusedError(cause, "Take it out, or use a [base] image that has it.", origin)
    user = "another command or build" if pin.group in ("build", "tool") else "the image"
    cause = f"this list needs {other.name} {other.version} from {other.source},"
    return RefusedError(f"{cause} and {user} has {pin.version} from {pin.source}", _ONE_VERSION, origin)
