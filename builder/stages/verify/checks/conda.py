"""Check each conda env in a shell and in a task, since Ray may refuse one that activates in a shell."""

import shlex

import pytest

from builder.stages.verify.definitions import Failure, Note, check
from builder.stages.verify.environment import InstalledEnv
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.pod import Crash
from builder.stages.verify.testbed import Testbed


@check("conda", position=60, needs=["node"], after=["client"], seconds=180, usually=7)
def test_each_baked_env_activates_and_runs_a_task(testbed: Testbed, note: Note) -> None:
    image = testbed.image
    if not image.baked:
        pytest.skip("the image has no baked conda env")
    for name in image.baked:
        env = _fit_for_ray(image, name)
        _activate(testbed, env)
        _run_task(testbed, env)
        testbed.entered_envs.add(name)
    note(f"activated in a shell, and ran a task: {', '.join(image.baked)}")


def _fit_for_ray(image: InspectedImage, name: str) -> InstalledEnv:
    """Require the node's Python and Ray in the env. If a worker cannot start, its task waits for ever."""
    needed = f"Python {image.main.python_version} and Ray {image.ray}"
    remedy = f"install {needed} in it, as in the main environment"
    if not (env := image.baked[name]):
        raise Failure(f"the env {name} has no working Python", remedy)
    ray = env.versions.get("ray")
    if (env.python_version, ray) != (image.main.python_version, image.ray):
        has = f"Python {env.python_version} and {f'Ray {ray}' if ray else 'no Ray'}"
        raise Failure(f"the env {name} has {has}, but the node has {needed}", remedy)
    return env


def _activate(testbed: Testbed, env: InstalledEnv) -> None:
    remedy = "install the real conda: Ray cannot use micromamba in its place"
    if not (root := testbed.image.conda_root):
        raise Failure(f"the image has the env {env.name}, but no conda", remedy)
    script = ". %s/etc/profile.d/conda.sh && conda activate %s && python -c 'import sys; print(sys.prefix)'"
    done = testbed.pod.host().run("bash -c %s", script % (shlex.quote(root), shlex.quote(env.name)))
    if env.prefix not in done.stdout.splitlines():
        message = f"{done.stdout}\n{done.stderr}".strip().rpartition("\n")[2]
        raise Failure(f"conda activate {env.name} does not give that env's Python ({message})", remedy)


def _run_task(testbed: Testbed, env: InstalledEnv) -> None:
    image, failing = testbed.image, f"Ray cannot run a task in the env {env.name}"
    request = image.target.definition.envs.get(env.name) if image.target else None
    variables = request.variables if request else {}
    try:
        ran = testbed.head.run_task(failing, {"conda": env.name}, variables=list(variables))
    except Crash as crash:
        node = testbed.pod.host().environment()
        if node.get("RAY_CONDA_HOME") or node.get("CONDA_EXE") or "conda" not in crash.output:
            raise
        raise Failure(
            f"{failing}, though it activates in a shell",
            f"set RAY_CONDA_HOME={image.conda_root} in the image's ENV",
            cause=f"neither RAY_CONDA_HOME nor CONDA_EXE is set, so Ray {image.ray} cannot find or run conda",
        ) from None
    if ran["prefix"] != env.prefix:
        raise Failure(f"a task for {env.name} ran in {ran['prefix']}", "check the env's activation scripts")
    if lost := [name for name, value in variables.items() if ran["variables"][name] != value]:
        raise Failure(f"a task in {env.name} lacks the env's {', '.join(lost)}", "run imagebuild build")
