import pytest

from tests.made_up_locks import made_up, with_lock
from tests.samples import MINIMAL
from tests.stages.manifests.test_check import DOCKER, LAUNCHER
from tests.stages.manifests.test_entrypoint import ids, job
from tests.stages.manifests.test_spec_keys import check


def launcher(command):
    return f"{LAUNCHER}{DOCKER}setup_commands:\n- {command}\n"


@pytest.mark.parametrize(
    ("manifest", "works_with_envs"),
    [
        (job("true", {"conda": "baked"}), True),
        (job("true", {"conda": "/opt/python"}), True),
        (job("conda run -n baked python -V"), True),
        (launcher("conda activate baked"), True),
        (launcher(". /opt/conda/etc/profile.d/conda.sh"), True),
        (job("true", {"conda": {"dependencies": ["lz4"]}}), False),
        (job("true", {"conda": "environment.yml"}), False),
        (job("true", {"java_jars": ["https://example.com/app.zip"]}), False),
        (job("/opt/conda/bin/python -V"), False),
        (launcher("conda install lz4"), False),
    ],
)
def test_a_manifest_that_needs_what_is_left_out_is_an_error(tmp_path, manifest, works_with_envs):
    whole = made_up(tmp_path, MINIMAL)
    baked = with_lock(whole, envs={"baked": whole.lock.main})
    assert "left-out" not in ids(check(baked, manifest))
    found = [ids(check(with_lock(each, left_out=("conda", "ray-java")), manifest)) for each in (whole, baked)]
    assert found == [["left-out"], [] if works_with_envs else ["left-out"]]
