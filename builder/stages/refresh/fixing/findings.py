"""From the findings of one image to what they need, and from its new lock to what became of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from builder.model.layout import MAIN
from builder.model.lock import DebianPackage, PartKind
from builder.model.refreshing import Verdict
from builder.model.scans import Scan
from builder.stages.refresh.fixing.copies import Copies
from builder.stages.refresh.fixing.group import Group, Locks
from builder.stages.refresh.fixing.needs import NO_FIX, Need, version_order

FIXED, UNFIXED, ALREADY_FIXED = "fixed", "unfixed", "already_fixed"


class Findings:
    def __init__(self, group: Group, image: str, scans: Sequence[Scan]) -> None:
        self._group, self._image = group, image
        copies = Copies(group.members[image].job, group.old[image])
        self._located = [(each, copies.locate(each, scan)) for scan in scans for each in scan.findings]
        self._solved_as: dict[Need, Need] = {}
        for need in (need for _, located in self._located for need in located.needs):
            if need.fixes.firsts and not group.is_met(need, group.old):
                self._solved_as[need] = self._in_the_leader(need) or need

    @property
    def needs(self) -> list[Need]:
        return list(self._solved_as.values())

    def _in_the_leader(self, need: Need) -> Need | None:
        """A package that an image shares with its leader can move only there."""
        group = self._group
        if self._image == group.leader or need.key.part.env not in (None, MAIN):
            return None
        ours, theirs = (group.old[name].pins().get(need.key) for name in (self._image, group.leader))
        if not ours or not theirs:
            return None
        if isinstance(theirs, DebianPackage):
            is_shared = theirs.group in ("essential", "system") and theirs.version == ours.version
        else:
            # A CPU build of torch follows a CUDA build.
            is_shared = theirs.version.partition("+")[0] == ours.version.partition("+")[0]
        return replace(need, image=group.leader) if is_shared else None

    def verdicts(self, locks: Locks) -> Mapping[str, list[Verdict]]:
        """The three lists of the report. A finding with several copies may be in more than one."""
        found: dict[tuple[str, str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for finding, located in self._located:
            results = [(UNFIXED, reason, "") for reason in located.unfixable]
            results += [(ALREADY_FIXED, "the image leaves out Ray's jar.", "")] * located.left_out
            results += [(*self._result(need, locks), _place(need)) for need in located.needs]
            for title, reason, place in results:
                found[title, finding.package.name, finding.id][reason].append(place)
        lists: dict[str, list[Verdict]] = {FIXED: [], UNFIXED: [], ALREADY_FIXED: []}
        for (title, package, id), reasons in sorted(found.items()):
            lists[title].append(Verdict(id, package, " ".join(_sentences(reasons))))
        return lists

    def _result(self, need: Need, locks: Locks) -> tuple[str, str]:
        group = self._group
        was, now = (each[need.image].pins().get(need.key) for each in (group.old, locks))
        assert was
        if not need.fixes.firsts:
            return UNFIXED, NO_FIX
        if need not in self._solved_as:
            return ALREADY_FIXED, f"the lock already had {was.version}."
        if group.is_met(need, locks):
            return FIXED, f"it moved from {was.version} to {now.version}." if now else "it was removed."
        return UNFIXED, group.reasons.get(
            self._solved_as[need], "another fix keeps it at an affected version."
        )


def in_order(group: Group, needs: Sequence[Need]) -> list[Need]:
    """The leader and the main env first, as others follow them. A package's highest fix covers its others."""
    ordered = list(dict.fromkeys(needs))
    by_kind = {need.fixes.kind: version_order(need.fixes.kind) for need in ordered}
    ordered.sort(
        key=lambda need: (need.fixes.kind, by_kind[need.fixes.kind](need.fixes.firsts[0])), reverse=True
    )
    return sorted(
        ordered, key=lambda need: (need.image != group.leader, need.image, _rank(need), need.key.name)
    )


def _rank(need: Need) -> tuple[int, bool, str]:
    """Lower layers come first, so that the later trials of a search reuse them."""
    part = need.key.part
    kinds = (PartKind.DEBIAN, PartKind.CONDA, PartKind.CONDA_PROGRAM, PartKind.PIP)
    return kinds.index(part.kind), part.env != MAIN, part.env or ""


def _place(need: Need) -> str:
    part = need.key.part
    if part.kind is PartKind.CONDA_PROGRAM:
        return "the conda program"
    return f"the env {part.env}" if part.env not in (None, MAIN) else ""


def _sentences(reasons: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A reason names its places, unless it holds for the main env."""
    for reason, places in reasons.items():
        text = f"in {' and '.join(dict.fromkeys(places))}, {reason}" if all(places) else reason
        yield text[0].upper() + text[1:]
