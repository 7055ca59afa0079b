"""The results as JUnit XML, and as Markdown for GitHub's step summary."""

import html
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from builder.model.checks import CheckResult, ImageReport, Status

SYMBOLS = {Status.PASSED: "✓", Status.FAILED: "✗", Status.SKIPPED: "–"}
_NOT_XML = re.compile(r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def advice(check: CheckResult) -> list[str]:
    lines = (("cause: ", check.cause), ("remedy:", check.remedy))
    return [f"{label} {text}" for label, text in lines if text]


def junit(reports: Sequence[ImageReport]) -> str:
    root = Element("testsuites", name="imagebuild verify")
    for report in reports:
        suite = SubElement(
            root,
            "testsuite",
            name=f"{report.name} ({report.platform})",
            tests=str(len(report.checks)),
            failures=str(report.count(Status.FAILED)),
            errors="0",
            skipped=str(report.count(Status.SKIPPED)),
            time=f"{sum(check.seconds for check in report.checks):.1f}",
        )
        for check in report.checks:
            case = SubElement(
                suite, "testcase", classname=report.name, name=check.id, time=str(check.seconds)
            )
            if check.status is not Status.PASSED:
                outcome = SubElement(case, "failure" if check.status is Status.FAILED else "skipped")
                outcome.set("message", check.detail)
                outcome.text = "\n".join([check.detail, *advice(check)])
    indent(root)
    return _NOT_XML.sub("?", tostring(root, encoding="unicode", xml_declaration=True)) + "\n"


def markdown(reports: Sequence[ImageReport]) -> str:
    lines = []
    for report in reports:
        lines += [f"### {_text(report.title)}: {report.tally}", ""]
        lines += ["| | check | result | seconds |", "| --- | --- | --- | ---: |"]
        for check in report.checks:
            result = "<br>".join(map(_text, [check.detail, *advice(check)]))
            lines.append(f"| {SYMBOLS[check.status]} | {_text(check.id)} | {result} | {check.seconds} |")
        lines.append("")
    return "\n".join(lines) + "\n"


def _text(value: str) -> str:
    """Escape text from an image, so that it cannot form a table cell, link or tag."""
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(" ".join(value.split()), quote=False))
