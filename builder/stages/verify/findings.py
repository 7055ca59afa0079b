"""The outcome of a check whose findings can be ignored one by one."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from builder.errors import shown
from builder.model import wording
from builder.model.checks import Package
from builder.model.ignoring import Ignore
from builder.model.target import Target
from builder.stages.verify.definitions import Failure, Note, listed

_MOST_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    text: str
    names: Sequence[str]
    """An entry with one of these names ignores it. The first is the one to suggest."""
    package: Package | None = None


@dataclass(frozen=True)
class Verdict:
    """The `verdict` fixture, with the running check's entries of `[checks] ignore` and `--ignore`."""

    check: str
    ignores: Sequence[Ignore]
    target: Target | None
    note: Note

    def counts(self, finding: Finding) -> bool:
        return not any(entry.matches(finding.names) for entry in self.ignores)

    def give(
        self,
        findings: Sequence[Finding],
        *,
        passed: str,
        remedy: str,
        cause: str | None = None,
        lead: str = "",
    ) -> None:
        """Fail on the findings that are not ignored, or else note `passed`. Either way, say what was."""
        counting = [finding for finding in findings if self.counts(finding)]
        ignored = [finding.text for finding in findings if finding not in counting]
        unused = [str(each) for each in self.ignores if not any(each.matches(f.names) for f in findings)]
        remarks = f"; ignored: {listed(ignored)}" if ignored else ""
        remarks += f"; nothing matches {', '.join(unused)}" if unused else ""
        if not counting:
            return self.note(passed + remarks)
        detail = lead + listed([finding.text for finding in counting], _MOST_SHOWN) + remarks
        package = next((finding.package for finding in counting if finding.package), None)
        raise Failure(detail, f"{remedy}; {self._how_to_ignore(counting)}", cause=cause, package=package)

    def _how_to_ignore(self, findings: Sequence[Finding]) -> str:
        entries = list(dict.fromkeys(f"{self.check}:{finding.names[0]}" for finding in findings))
        if not self.target:
            options = [f"--ignore {shlex.quote(entry)}" for entry in entries[:_MOST_SHOWN]]
            return f"to accept it, pass {' '.join(options)}"
        quoted = wording.listed([json.dumps(entry, ensure_ascii=False) for entry in entries], _MOST_SHOWN)
        return f"to accept it, add {quoted} to [checks] ignore in {shown(self.target.definition.path)}"
