"""Finds the key of the spec that would end a conflict, by trying it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from packaging.utils import canonicalize_name

from builder.errors import ImagebuildError
from builder.model.dependency import Dependency
from builder.stages.lock.job import LockJob
from builder.stages.lock.pip.explaining import PipConflictError
from builder.stages.lock.pip.problem import BY_BASE, Overruling
from builder.stages.lock.pip.resolvers import resolve_with_uv

# Each costs a solve.
_TRIALS = 10
_NEEDED = re.compile(r"depends? on (?:one of:\s+)?([A-Za-z0-9][\w.-]*\w)")


def way_out(job: LockJob, conflict: PipConflictError) -> str | None:
    """A sentence for the remedy, or None if no single entry helps."""
    if conflict.problem.wheels_only:
        return None
    for key, entry, rules in islice(_candidates(conflict), _TRIALS):
        with suppress(ImagebuildError):
            resolve_with_uv(job, replace(conflict.problem, rules=rules))
            purposes = {
                "pre": "take a pre-release",
                "overrides": "overrule the packages",
                "exclude": "do without it",
            }
            return f"Or, to {purposes[key]}, add {json.dumps(entry)} to {key} in [{rules.table}]."
    return None


def _candidates(conflict: PipConflictError) -> Iterator[tuple[str, str, Overruling]]:
    """The mildest come first."""
    problem, rules = conflict.problem, conflict.problem.rules
    needed = Counter(str(canonicalize_name(name)) for name in _NEEDED.findall(conflict.explanation))
    named = [each.name for each in conflict.dependencies]
    contested = sorted(needed, key=lambda name: (name not in named, -needed[name]))
    for name in dict.fromkeys([*contested, *named]):
        if name not in problem.fixed and _has_newer_prerelease(conflict, name):
            yield "pre", name, replace(rules, pre={*rules.pre, name})
    for name in (name for name in contested if name not in rules.overridden):
        own = [
            each
            for each in conflict.dependencies
            if each.name == name and (each.origin or each.reason == BY_BASE)
        ]
        text = name + ",".join(str(each.requirement.specifier) for each in own if each.requirement.specifier)
        yield "overrides", text, replace(rules, overrides=[*rules.overrides, Dependency(text, "a trial")])
    for name in (name for name in contested if name not in named):
        yield "exclude", name, replace(rules, exclude={*rules.exclude, name})


def _has_newer_prerelease(conflict: PipConflictError, name: str) -> bool:
    versions = list(conflict.problem.releases.of(name, conflict.problem.claims.get(name)))
    return bool(versions) and versions[-1].is_prerelease
