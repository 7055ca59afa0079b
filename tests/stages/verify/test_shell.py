import pytest

from tests.stages.verify.conftest import failure

pytestmark = [pytest.mark.engine, pytest.mark.online]

SCRIPT = 'export TOOL_DATA="$CONDA_PREFIX/share" TOOL_LOGIN=1 TOOL_SET=1'
FILES = {
    "/opt/python/etc/conda/activate.d/tool.sh": SCRIPT,
    "/opt/python/etc/conda/env_vars.d/tool.json": '{"TOOL_JSON": "1"}',
    "/etc/profile.d/zz.sh": "unset TOOL_LOGIN",
}


def test_shell_names_the_activation_variables_that_are_not_in_effect(
    verify, derive, serve_project, serve_image
):
    image = derive(files=FILES, variables={"TOOL_DATA": "/elsewhere", "TOOL_LOGIN": "1", "TOOL_SET": "1"})
    arguments = ("ray-serve", "--platform", serve_image["platform"], "--image", image)
    said = failure(verify(*arguments, only=["shell"], project=serve_project), "shell")
    assert "TOOL_JSON is unset with no shell" in said
    assert "TOOL_LOGIN is unset with bash -lc" in said
    assert "TOOL_DATA is not /opt/python/share" in said
    assert "TOOL_SET" not in said
