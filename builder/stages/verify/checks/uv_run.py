"""An image that sets uv's variables must let `uv run` use the main env as it is, on every node."""

from posixpath import basename

import pytest

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.pod import Crash
from builder.stages.verify.testbed import Testbed

_FALSE = ("", "0", "false", "f", "no", "n", "off")


@check("uv-run", position=115, needs=["node", "cluster"], seconds=120)
def test_uv_run_uses_the_main_env_and_downloads_nothing(testbed: Testbed, note: Note) -> None:
    image, host = testbed.image, testbed.pod.host()
    variables = host.environment()
    syncs = variables.get("UV_NO_SYNC", "").lower() in _FALSE
    if syncs and not variables.get("UV_PROJECT_ENVIRONMENT"):
        pytest.skip("the image sets neither UV_NO_SYNC nor UV_PROJECT_ENVIRONMENT")
    if not host.exists("uv"):
        pytest.skip("the image has no uv")
    image.skip_without("default")
    # Ray retries a worker that cannot start until the time is up, so try uv alone first.
    alone = testbed.pod.probe("uv_run", "uv run does not start Python")
    if not alone["prefixes"] and syncs:
        detail = "uv run would install the project's dependencies on every node"
        raise Failure(detail, _remedy(testbed), cause="UV_NO_SYNC is not on")
    if not alone["prefixes"]:
        cause = "uv says: " + " ".join(alone["errors"].split())[:300]
        raise Failure("uv run does not start Python", "correct the image's settings for uv", cause=cause)
    _require_main_env(testbed, alone["prefixes"])
    failing = "a driver that uv run starts fails"
    ran = testbed.pod.probe("uv_run", failing, on=testbed.worker.pod.address)
    if not ran["prefixes"]:
        raise Crash(failing, testbed.pod, ran["errors"])
    _require_main_env(testbed, ran["prefixes"])
    tasks = " and ".join(ran["prefixes"])
    note(f"with no download, {image.main.prefix} runs a driver and, on a worker, {tasks}")


def _require_main_env(testbed: Testbed, prefixes: dict[str, str]) -> None:
    main = testbed.image.main.prefix
    real = testbed.pod.host().file(main).linked_to
    for what, prefix in prefixes.items():
        if prefix != real:
            place = "the project's own .venv" if basename(prefix) == ".venv" else prefix
            raise Failure(f"under uv run, {what} runs in {place}, and not in {main}", _remedy(testbed))


def _remedy(testbed: Testbed) -> str:
    prefix = testbed.image.main.prefix
    return testbed.image.remedy(
        spec=f'set UV_PROJECT_ENVIRONMENT = "{prefix}" and UV_NO_SYNC = "1" in [runtime] env in {{spec}}',
        dockerfile=f"set UV_PROJECT_ENVIRONMENT={prefix} and UV_NO_SYNC=1 in the image's ENV",
    )
