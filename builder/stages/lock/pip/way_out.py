"""Finds the key of the spec that would end a conflict, by trying it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from builder.errors import ImagebuildError
from builder.model.dependency import Dependency
from builder.model.locking import Resolver
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.explaining import PipConflictError
from builder.stages.lock.pip.extras import resolve_keeping_extras
from builder.stages.lock.pip.problem import BY_BASE, Overruling

# Each costs a solve.
_TRIALS = 20
_NEEDED = re.compile(r"depends? on (?:one of:\s+)?([A-Za-z0-9](?:[\w.-]*\w)?)")
_PURPOSES = {"overrides": "overrule the packages", "exclude": "do without it"}


class _Entry(NamedTuple):
    key: str
    name: str
    text: str

    def added_to(self, rules: Overruling) -> Overruling:
        if self.key == "overrides":
            return replace(rules, overrides=[*rules.overrides, Dependency(self.text, "a trial")])
        return replace(rules, exclude={*rules.exclude, self.name})


def way_out(job: LockJob, conflict: PipConflictError) -> str | None:
    """A sentence for the remedy, or None if no entries were found that help."""
    if conflict.problem.wheels_only or not (entries := _search(job, conflict)):
        return None
    keys = {key: [json.dumps(each.text) for each in entries if each.key == key] for key in _PURPOSES}
    lists = [f"{', '.join(texts)} to {key}" for key, texts in keys.items() if texts]
    purpose = _PURPOSES[entries[0].key if len(entries) == 1 else "overrides"]
    return f"Or, to {purpose}, add {' and '.join(lists)} in [{conflict.problem.rules.table}]."


def _search(job: LockJob, conflict: PipConflictError) -> list[_Entry]:
    """uv tells of one conflict at a time. If no entry ends them all, keep one that leads to the next."""
    job = replace(job, options=replace(job.options, resolver=Resolver.UV))
    kept: list[_Entry] = []
    trials = iter(range(_TRIALS))
    while True:
        problem, steps = conflict.problem, []
        for entry, _ in zip(_candidates(job, conflict), trials, strict=False):
            try:
                resolve_keeping_extras(job, replace(problem, rules=entry.added_to(problem.rules)))
            except PipConflictError as following:
                steps += [(entry, following)] if entry.name not in _needed(following) else []
            except ImagebuildError:
                continue
            else:
                return [*kept, entry]
        if not steps:
            return []
        entry, conflict = steps[0]
        kept.append(entry)


def _needed(conflict: PipConflictError) -> Counter[str]:
    return Counter(str(canonicalize_name(name)) for name in _NEEDED.findall(conflict.explanation))


def _candidates(job: LockJob, conflict: PipConflictError) -> Iterator[_Entry]:
    """The mildest come first. `pre` is never needed, since uv takes a pre-release where nothing else fits."""
    problem, needed = conflict.problem, _needed(conflict)
    named = [each.name for each in conflict.dependencies]
    contested = sorted(needed, key=lambda name: (name not in named, -needed[name]))
    for name in (name for name in contested if name not in problem.rules.overridden):
        # [ray] and same-as bind an override too, and their versions move.
        own = [
            str(each.requirement.specifier)
            for each in conflict.dependencies
            if each.name == name != "ray" and (each.origin or each.reason == BY_BASE)
            if not (job.leader and each.origin == job.definition.origin("same-as"))
        ]
        yield _Entry("overrides", name, name + ",".join(filter(None, dict.fromkeys(own))))
    for name in (name for name in contested if name not in named):
        yield _Entry("exclude", name, name)
