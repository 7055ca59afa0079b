import base64
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.errors import InputError
from builder.formats.scans import read_scan
from builder.model.scans import Ecosystem, Finding, Seen
from tests.scan_reports import SITE, Flaw, grype, labels, pip_audit, trivy

FLAW = Flaw("idna", "3.4", ("3.7", "4.1"))
CLEAN = json.dumps(trivy(FLAW), indent=2) + "\n"
WRITERS = (trivy, grype, pip_audit)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "report.json"

    def read(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_scan(path)

    return read


names = st.from_regex(r"[A-Za-z][a-z0-9.-]{0,8}", fullmatch=True)
versions = st.from_regex(r"([12]:)?[0-9]{1,2}(\.[0-9]{1,2}){0,2}(-1[~+]deb12u1|rc1)?", fullmatch=True)
flaws = st.builds(Flaw, names, versions, st.lists(versions, max_size=3).map(tuple), id=names)


@given(st.lists(flaws, max_size=4), st.sampled_from(WRITERS))
def test_every_scanner_gives_the_same_findings(read, found, write):
    assert read(write(*found)).findings == [
        Finding(each.id, Seen(Ecosystem.PYTHON, each.package, each.version), each.fixed) for each in found
    ]


def test_what_a_report_says_of_its_image_is_read(read):
    config = {"architecture": "arm64", "config": {"Labels": labels("app", "ab12")}}
    packed = base64.b64encode(json.dumps(config).encode()).decode()
    image = {"architecture": "", "config": packed, "labels": labels("app", "ab12"), "layers": [{}]}
    flaw = Flaw("idna", "3.4", path=f"{SITE}/idna-3.4.dist-info/METADATA")
    for scan in map(read, (trivy(flaw, config=config), grype(flaw, target=image))):
        assert (scan.is_of_image, scan.name, scan.lock, scan.arch) == (True, "app", "ab12", "arm64")
        assert scan.findings[0].package.path == flaw.path
    of_cyclonedx = {"userInput": "app", "manifestDigest": "2.54.0-0123456789ab", "layers": None}
    for scan in (
        read(grype(target=each)) for each in (of_cyclonedx, {"userInput": "app:2.54.0-0123456789ab"})
    ):
        assert (scan.is_of_image, scan.name, scan.lock) == (False, "app", "0123456789ab")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"2026-01-01T00:00:00Z\tINFO\t[vuln] Scanning is enabled\n[0000]  WARN no distro\n{CLEAN}",
        f"{CLEAN}Found 1 known vulnerability in 1 package\n",
    ],
    ids=["bom", "powershell", "log before", "log after"],
)
def test_a_report_is_read_however_it_was_saved(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("NAME  INSTALLED  FIXED IN\nidna  3.4  3.7\n", "may be a table"),
        ({"version": "2.1.0", "runs": []}, "this is SARIF"),
        ({"bomFormat": "CycloneDX", "dependencies": []}, "this is CycloneDX"),
        ({"name": "app", "dependencies": {"left-pad": "1"}}, "not a report as pip-audit writes it"),
        ({"dependencies": [{"name": "idna", "version": "3.4"}]}, "'dependencies.0' cannot be"),
        ({"hello": 1}, "no report of Trivy, Grype or pip-audit"),
        ({"SchemaVersion": 3}, "'SchemaVersion' cannot be 3"),
        ({"matches": [{"vulnerability": {"id": "CVE-1"}}]}, "'matches.0.artifact' is missing"),
        (CLEAN.replace('"Results"', 'INFO done\n"Results"'), "report.json:10: broken JSON"),
        (CLEAN + CLEAN, "a second JSON document"),
        (CLEAN.encode("utf-16-le"), "holds NULs"),
        (gzip.compress(CLEAN.encode(), mtime=0), "not UTF-8"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 40 else "",
)
def test_anything_else_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=r"report\.json") as raised:
        read(content)
    assert cause in str(raised.value)


def test_a_report_may_be_larger_than_other_files_but_has_a_limit(read):
    assert read(CLEAN + " " * 17_000_000) == read(CLEAN)
    with pytest.raises(InputError, match="larger than 100 MB"):
        read(CLEAN + " " * 100_000_000)


@given(st.integers(1, len(CLEAN) - 2), st.booleans())
def test_a_truncated_report_is_called_that(read, length, is_one_line):
    with pytest.raises(InputError, match="cut short"):
        read(CLEAN[:length].replace("\n", " " if is_one_line else "\n"))


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(WRITERS), st.data(), values)
def test_any_value_in_any_place_is_read_or_refused(read, write, data, value):
    node = report = json.loads(json.dumps(write(FLAW)))
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5))):
            break
        node = node[key]
    node[key] = value
    try:
        texts = [each.id + each.package.name + each.package.version for each in read(report).findings]
    except InputError as error:
        texts = [error.cause]
    assert all(text.isprintable() for text in texts)
