"""`pip-audit --format json`. It lists every package, and says nothing of where they are."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from builder.formats.scans.fields import Fields, Text, versions
from builder.model.scans import Ecosystem, Finding, Scan, Seen


class _Vulnerability(Fields):
    id: Text
    fix_versions: list[Text]


class _Dependency(Fields):
    name: Text
    version: Text = ""
    vulns: list[_Vulnerability] = Field([])
    skip_reason: str = ""

    @model_validator(mode="after")
    def _was_audited_or_skipped(self) -> Self:
        if not self.skip_reason and not {"version", "vulns"} <= self.model_fields_set:
            raise ValueError("it has no version, or no list of vulnerabilities")
        return self


class AuditReport(Fields):
    dependencies: list[_Dependency]

    def scan(self, file: Path) -> Scan:
        audited = [
            (Seen(Ecosystem.PYTHON, d.name, d.version), d.vulns) for d in self.dependencies if d.version
        ]
        findings = [Finding(v.id, seen, versions(v.fix_versions)) for seen, vulns in audited for v in vulns]
        return Scan(file, findings, [seen for seen, _ in audited])
