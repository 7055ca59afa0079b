import dataclasses
import json

from hypothesis import given
from hypothesis import strategies as st

from builder.adapters.cache import Cache
from builder.model.checks import CheckResult, ImageReport, Package, Status
from builder.project.verify_reports import last_reports, read_reports, remember_reports

DIGEST = f"sha256:{'a' * 64}"
CHECKS = st.builds(
    CheckResult,
    # A file's name in an image need not be UTF-8.
    detail=st.text() | st.just("caf\udce9"),
    package=st.none() | st.builds(Package),
    seconds=st.integers(0, 9) | st.floats(0, 3600),
)


def report_of(*checks, digest=DIGEST, platform="linux/amd64"):
    return ImageReport("serve", "serve:v1", platform, "3.11.9", "2.50.0", list(checks), None, digest, True)


@given(st.lists(CHECKS, min_size=1, max_size=3), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_printed_report_reads_back_however_a_shell_saved_it(tmp_path_factory, checks, encoding):
    report, file = report_of(*checks), tmp_path_factory.getbasetemp() / "report.json"
    file.write_text(json.dumps({"images": [dataclasses.asdict(report)]}, indent=2), encoding, newline="\r\n")
    assert read_reports(file) == [report]


def test_the_last_report_of_each_digest_and_platform_is_kept(tmp_path):
    cache, (passed, failed) = (
        Cache(tmp_path),
        (CheckResult("node", each, "caf\udce9") for each in list(Status)[:2]),
    )
    arm = report_of(passed, platform="linux/arm64")
    remember_reports(cache, [report_of(passed), arm, report_of(failed), report_of(passed, digest=None)])
    assert last_reports(cache, DIGEST, "linux/amd64") == [report_of(failed)]
    assert last_reports(cache, DIGEST, "linux/arm64") == [arm]
    assert last_reports(cache, f"sha256:{'b' * 64}", "linux/amd64") == []


def test_a_cache_that_cannot_be_written_does_not_lose_the_result(tmp_path, caplog):
    (tmp_path / "file").touch()
    remember_reports(Cache(tmp_path / "file"), [report_of()])
    assert "the report cannot be kept" in caplog.text
