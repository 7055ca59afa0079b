"""The checks of Ray's libraries pass on a real stack, and each fails when a package under it is broken."""

import pytest

from tests.stages.verify.conftest import SITE, failure, having

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]

SPEC = """\
python = "3.11"
ray = { version = "2.61.0", extras = ["data", "train", "rllib"] }
packages = { conda = ["pytorch-cpu"], pip = ["xgboost-cpu"] }
"""
CHECKS = ["data", "tune", "train", "rllib"]
# Each leaves the package importable, and breaks only what one library does with it.
FAULTS = f"""{SITE}
break_in() {{
    printf '\\ndef _fault(*_, **__): raise RuntimeError("it is broken")\\n%s = _fault\\n' $2 >> $site/$1
}}
break_in pyarrow/csv.py open_csv
break_in tensorboardX/writer.py SummaryWriter.add_scalar
break_in torch/nn/parallel/distributed.py DistributedDataParallel.forward
break_in gymnasium/envs/classic_control/cartpole.py CartPoleEnv.__init__
"""


@pytest.fixture(scope="module")
def project(build):
    return build("libraries", SPEC)


def test_every_library_works(verify, project):
    run = verify(only=CHECKS, project=project).ok()
    assert having(run, "passed") == set(CHECKS)
    assert "xgboost-cpu" in run.checks["train"]["detail"]


@pytest.fixture(scope="module")
def broken(verify, derive, project):
    return verify("--image", derive(FAULTS, base="imagebuild/libraries"), only=CHECKS)


@pytest.mark.parametrize(
    ("check", "use", "package"),
    [
        ("data", "at CSV", "pyarrow"),
        ("tune", "at a search", "tensorboardx"),
        ("train", "at PyTorch", "torch"),
        ("rllib", "at PPO", "gymnasium"),
    ],
)
def test_a_failure_names_the_use_and_the_package(broken, check, use, package):
    assert use in failure(broken, check)
    assert broken.checks[check]["package"]["name"] == package
