"""The uv-run check, on ray-serve with the real uv."""

import pytest

from builder.model.platform import Platform
from builder.project import Project
from tests.stages.verify.conftest import failure

pytestmark = [pytest.mark.engine, pytest.mark.online]

BOTH = {"UV_PROJECT_ENVIRONMENT": "/opt/python", "UV_NO_SYNC": "1"}


@pytest.fixture(scope="module")
def with_uv(derive, wheels, serve_project):
    python = Project(serve_project).read_lock("ray-serve", Platform.of_machine()).python
    return derive("pip install --quiet --no-index /wheels/*", files=wheels(python, "uv"))


@pytest.mark.slow
def test_a_driver_and_its_tasks_run_in_the_main_env(verify, derive, with_uv):
    run = verify("--image", derive(variables=BOTH, base=with_uv), only=["uv-run"]).ok()
    assert run.checks["uv-run"]["status"] == "passed"
    assert "a task with py_executable" in run.checks["uv-run"]["detail"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"UV_NO_SYNC": "0"}, "would install the project's dependencies on every node"),
        ({"UV_PROJECT_ENVIRONMENT": ""}, "runs in the project's own .venv, and not in /opt/python"),
        ({"UV_PROJECT_ENVIRONMENT": "/opt/conda"}, 'set UV_PROJECT_ENVIRONMENT = "/opt/python"'),
        ({"UV_CACHE_DIR": "/var/cache/uv"}, "/var/cache/uv"),
    ],
)
def test_a_wrong_setting_fails_with_its_cause(verify, derive, with_uv, change, said):
    run = verify("--image", derive(variables=BOTH | change, base=with_uv), only=["uv-run"])
    assert said in failure(run, "uv-run")


def test_it_is_skipped_without_the_variables_or_without_uv(verify, derive, with_uv):
    for image, reason in ((with_uv, "sets neither"), (derive(variables=BOTH), "has no uv")):
        result = verify("--image", image, only=["uv-run"]).ok().checks["uv-run"]
        assert (result["status"], reason in result["detail"]) == ("skipped", True)
