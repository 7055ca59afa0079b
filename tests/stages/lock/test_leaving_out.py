"""`leave-out` from the spec to the lock, and what the commands that read the lock then say."""

import json
import shutil

import pytest

from builder.errors import InputError
from builder.model.platform import Platform
from builder.project import Project
from builder.project.targets import current_target
from builder.stages.lock.leaving_out import warn_of_idle_items
from builder.stages.plan.steps import plan_image
from tests.conftest import REPOSITORY, run_imagebuild
from tests.made_up_locks import ON_BASE, made_up
from tests.samples import MINIMAL
from tests.servers import output_of
from tests.stages.render.test_dockerfile import assert_hadolint_passes

ALL = ["conda", "ray-java", "debug-symbols"]
AMD64 = ("--platform", "linux/amd64")


def leave_out(root, *items, envs=True):
    text = (REPOSITORY / "images/ray-serve.toml").read_text()
    text = text if envs else text.partition("[envs.")[0]
    (root / "images/ray-serve.toml").write_text(f"leave-out = {json.dumps(items)}\n{text}")


def target(root):
    project = Project(root)
    return current_target(project, project.definition("ray-serve"), Platform.AMD64)


def relocked(root, *items, **options):
    leave_out(root, *items, **options)
    run_imagebuild(root, "lock", "ray-serve", *AMD64).ok()
    return target(root)


@pytest.fixture
def root(tmp_path):
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    return tmp_path


def test_a_childs_list_replaces_its_parents(load):
    parent = {"parent.toml": f'leave-out = ["conda", "ray-java"]\n{MINIMAL}'}
    for line, wanted in [("", ALL[:2]), ("leave-out = []", []), ('leave-out = ["debug-symbols"]', ALL[2:])]:
        assert load(f'extends = "parent.toml"\n{line}', **parent).spec.leave_out == wanted


@pytest.mark.parametrize(
    ("spec", "line", "said"),
    [
        (f'\nleave-out = [\n"conda",\n"java"]\n{MINIMAL}', 4, "'conda', 'ray-java' or 'debug-symbols'"),
        (f'leave-out = "conda"\n{MINIMAL}', 1, "must be a list"),
        (f'{MINIMAL}leave-out = ["conda"]', 4, "Move leave-out to the top"),
    ],
)
def test_a_wrong_list_is_refused_at_its_line(load, spec, line, said):
    with pytest.raises(InputError, match=f"spec.toml:{line}: ") as raised:
        load(spec)
    assert said in f"{raised.value} {raised.value.remedy}"


@pytest.mark.parametrize(
    ("start", "works_with_envs"),
    [
        ('entrypoint = ["conda", "run", "-n", "a"]', True),
        ('entrypoint = ["tini", "--", "conda", "run", "-n", "a"]', True),
        ('cmd = ["bash", "-lc", "source activate a && serve run"]', True),
        ('cmd = ["bash", "-c", "conda install lz4 && serve run"]', False),
        ('cmd = ["/opt/conda/bin/python"]', False),
    ],
)
def test_a_start_command_that_needs_what_is_gone_is_refused(load, start, works_with_envs):
    spec = f"{MINIMAL}[runtime]\n{start}\n"
    load(spec)
    if works_with_envs:
        load(f'leave-out = ["conda"]\n{spec}[envs.a]')
    with pytest.raises(InputError, match=r"spec.toml:6: runtime\.\w+ runs .* leave-out"):
        load(f'leave-out = ["conda"]\n{spec}' + "[envs.a]" * (not works_with_envs))


def test_an_empty_list_or_another_order_keeps_a_lock_current(root):
    before = plan_image(target(root)).key
    leave_out(root)
    assert plan_image(target(root)).key == before
    slim = relocked(root, *ALL)
    leave_out(root, *reversed(ALL), "conda")
    assert plan_image(target(root)).key == plan_image(slim).key != before


def test_only_the_conda_program_leaves_the_lock_and_diff_and_the_sbom_say_so(root):
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm all"):
        output_of("git", "-C", root, *words.split())
    whole = target(root).lock
    leave_out(root, *ALL)
    assert "the spec changed (leave-out)" in run_imagebuild(root, "lock", "ray-serve", "--check").stderr

    relocked(root, "ray-java")
    said = run_imagebuild(root, "diff", "ray-serve", *AMD64).ok().stdout
    assert "ray-java left out since HEAD\nA node with the old image pulls" in said

    slim = relocked(root, *ALL).lock
    assert (slim.conda, slim.all_envs, slim.debian) == ((), whole.all_envs, whole.debian)
    (diff,) = run_imagebuild(root, "diff", "ray-serve", *AMD64, "--json").ok().json["images"]
    assert {(each["part"], each["move"]) for each in diff["changed"]} == {("conda program", "removed")}
    assert (diff["left_out"], diff["pull"]["of_layers"] - diff["pull"]["layers"]) == (ALL, 1)
    sbom = run_imagebuild(root, "sbom", "ray-serve", *AMD64).ok().json
    assert {"conda", "libmamba", "python"} & {each["name"] for each in sbom["components"]} == {"python"}
    properties = sbom["metadata"]["component"]["properties"]
    assert {each["value"] for each in properties if each["name"].endswith("leave-out")} == set(ALL)


def test_leaving_out_java_builds_only_rays_layer_again(root):
    before, after = plan_image(target(root)).layers, plan_image(relocked(root, "ray-java")).layers
    assert [name for name in before if before[name].key != after[name].key] == ["pip-ray", "lock"]


@pytest.mark.parametrize("envs", [True, False])
def test_conda_is_mentioned_only_if_a_baked_env_needs_activating(root, envs):
    plan = plan_image(relocked(root, *ALL, envs=envs))
    settings = plan.layers["settings"].files
    assert "conda" not in plan.layers
    assert ("opt/conda/bin/conda" in settings) == envs
    assert (b"conda" in settings["etc/profile.d/imagebuild.sh"]) == envs
    assert ("conda" in " ".join(plan.config["Env"])) == envs
    assert plan.config["Labels"]["dev.imagebuild.leave-out"] == ",".join(ALL)


@pytest.mark.online
def test_the_conda_program_is_locked_again_when_it_is_put_back(root):
    relocked(root, "conda")
    run_imagebuild(root, "render", "ray-serve", *AMD64).ok()
    assert_hadolint_passes(target(root).build_dir / "Dockerfile")
    assert "conda" in [package.name for package in relocked(root).lock.conda]


def test_an_item_that_only_the_base_image_has_gives_a_warning(tmp_path, caplog):
    made = made_up(tmp_path, f"leave-out = {json.dumps(ALL)}\n{ON_BASE}", from_base={"ray": "2.44.1"})
    warn_of_idle_items(made.definition, made.lock)
    assert [message.split("leaving out ")[1].split()[0] for message in caplog.messages] == ALL[:2]
