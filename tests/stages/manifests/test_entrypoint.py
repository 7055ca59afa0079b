import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from uv import find_uv_bin

from builder.adapters.archive import Entry, symlink, tar_stream
from builder.adapters.cache import Cache
from builder.formats.command_line import UV_RUN, parse
from builder.model.lock import DebianPackage, LockedDebian
from builder.model.manifests import CheckOptions
from builder.model.platform import Platform
from builder.model.spec import Spec
from builder.model.target import Target
from builder.project import Project
from builder.stages.manifests.built_files import BuiltFiles, layer_listing
from builder.stages.manifests.check import check_manifests
from builder.stages.manifests.packages import Contents
from builder.stages.manifests.programs import table
from builder.stages.manifests.uv_run import uv_problem
from tests.stages.manifests.samples import HEX, LAUNCHER, REF, target, write

MISSING, UNSURE = ["program-missing"], ["program-unsure"]
CODE = {"working_dir": "file:///code.zip"}
UV = {"UV_PROJECT_ENVIRONMENT": "/opt/python", "UV_NO_SYNC": "1"}


def image(pip="", apt="", ray="2.55.1", extras=("serve",), path=None, **spec):
    """An image with only Ray, and what is named."""
    plain = target(ray=ray, extras=extras, pip=dict.fromkeys(pip.split(), "1"))
    main = plain.lock.main.model_copy(update={"pip": [p for p in plain.lock.main.pip if p.name != "numpy"]})
    file = {"version": "1", "source": "debian", "file": "a.deb", "size": 1, "sha256": HEX, "group": "apt"}
    debian = LockedDebian(release="bookworm", packages=[DebianPackage(name=n, **file) for n in apt.split()])
    spec = Spec.model_validate({"python": "3.11", "ray": {"version": ray}, **spec})
    definition = replace(plain.definition, spec=spec, path=path or plain.definition.path)
    return replace(
        plain, definition=definition, lock=plain.lock.model_copy(update={"main": main, "debian": debian})
    )


def job(entrypoint, env=None, head=None, worker=None, **more):
    def group(container):
        return {"template": {"spec": {"containers": [{"image": REF, **(container or {})}]}}}

    cluster = {"headGroupSpec": group(head), "workerGroupSpecs": [{"groupName": "cpu", **group(worker)}]}
    spec = {"entrypoint": entrypoint, "runtimeEnvYAML": yaml.dump(env or {}), "rayClusterSpec": cluster}
    return json.dumps({"kind": "RayJob", "spec": spec | more}, indent=1)


def variables(values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")

    def run(text, *targets, **options):
        chosen = CheckOptions([write(folder, text)], ignore=["runtime-download"], **options)
        return check_manifests(chosen, list(targets) or [image()])

    return run


def ids(findings):
    return [finding.id for finding in findings]


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "A=1 B='x y' {}",
        "cd /home/ray && {} 2>&1 | tee log",
        "set -e\nexport A=1\n{}\n",
        "bash -euo pipefail -c 'echo go; exec {}'",
        '/bin/sh -lc "{}"',
        "/usr/bin/env -u A B=1 {}",
        "time timeout -s KILL 1h nice -n 5 nohup {}",
        "python prepare.py && {}",
        "for n in 1 2; do {}; done",
        "conda run --no-capture-output -n minimal-example {}",
        "ray job submit --address http://head:8265 --no-wait -- {}",
        "RUN='{}'; $RUN",
    ],
)
def test_the_program_is_found_however_it_is_started(check, form):
    for command in ("torchrun train.py", "python -um torch.distributed.run train.py"):
        text = job(form.format(command), CODE)
        [finding] = check(text)
        assert (finding.id, finding.line) == ("program-missing", 4)
        assert finding.remedy.startswith('Add "torch" to pip')
        assert check(text, image(pip="torch")) == []


@pytest.mark.parametrize(
    ("entrypoint", "expected"),
    [
        ("python main.py -m nothing", []),
        ('python3.11 -c "\nimport ray\nray.init()\n" -m nothing', []),
        ("python - <<E\nimport ray\nE", []),
        ("python -m http.server", []),
        ("nvidia-smi; curl x | tar xz; sleep 1", []),
        ("/opt/conda/envs/minimal-example/bin/python -m humanize", []),
        ("python -m humanize", MISSING),
        ("python3.9 main.py", MISSING),
        ("/home/ray/anaconda3/bin/python main.py", MISSING),
        ("/usr/bin/python3 main.py", MISSING),
        ("./start.sh", MISSING),
        ("/opt/app/start.sh", MISSING),
        ("pyhton main.py", MISSING),
        ("git clone x", MISSING),
        ("pip install a && a-tool", UNSURE),
        ("echo true > a && ./a", UNSURE),
        ("gpustat || true; python main.py", UNSURE),
        ("if command -v git; then git log; fi", UNSURE),
        ("go() { python main.py; }; go", UNSURE),
        ("${PROGRAM} main.py", UNSURE),
    ],
)
def test_an_image_with_only_ray_has_only_what_is_known(check, entrypoint, expected):
    assert ids(check(job(entrypoint))) == expected


@pytest.mark.parametrize(
    ("entrypoint", "parts", "expected"),
    [
        ("./start.sh", {"env": CODE}, []),
        ("cd jobs && bin/start", {"env": CODE}, []),
        ("python -m jobs.train", {"env": CODE}, []),
        ("start.sh", {"env": CODE}, MISSING),
        ("start.sh", {"env": CODE | {"env_vars": {"PATH": "bin:${PATH}"}}}, UNSURE),
        ("torchrun", {"env": {"pip": ["torch==2.9.1"]}}, []),
        ("torchrun", {"env": {"uv": {"packages": ["torchvision"]}}}, UNSURE),
        ("torchrun", {"env": {"pip": "requirements.txt"}}, UNSURE),
        ("torchrun", {"env": {"conda": {"dependencies": ["pytorch"]}}}, UNSURE),
        ("torchrun", {"env": {"image_uri": "other"}}, []),
        ("python -m humanize", {"env": {"conda": "minimal-example"}}, []),
        ("/mnt/code/start", {"head": {"volumeMounts": [{"mountPath": "/mnt/code/"}]}}, []),
        ("/mnt/code2/start", {"head": {"volumeMounts": [{"mountPath": "/mnt/code"}]}}, MISSING),
        ("python -m train", {"head": {"volumeMounts": [{"mountPath": "/home/ray/train.py"}]}}, []),
        ("tool", {"head": {"volumeMounts": [{"mountPath": "/usr/local/bin"}]}}, UNSURE),
        (
            "tool",
            {"head": {"lifecycle": {"postStart": {"exec": {"command": ["pip", "install", "a"]}}}}},
            UNSURE,
        ),
        ("/mnt/start", {"rayClusterSpec": None}, UNSURE),
    ],
)
def test_what_the_manifest_brings_raises_no_false_alarm(check, entrypoint, parts, expected):
    assert ids(check(job(entrypoint, **parts))) == expected


@pytest.mark.parametrize(
    ("entrypoint", "parts", "expected"),
    [
        ("luigi", {"pip": "luigi"}, []),
        ("http", {"pip": "httpie"}, UNSURE),
        ("uv --version", {"pip": "uvloop httpie", "apt": "libgl1"}, MISSING),
        ("git log", {"apt": "git"}, []),
        ("convert", {"apt": "imagemagick"}, UNSURE),
        ("java", {"apt": "openjdk-17-jre-headless"}, UNSURE),
        ("python -m yaml", {"pip": "pyyaml"}, UNSURE),
        ("tool", {"run": [{"command": "cc -o /usr/bin/t*l a.c"}]}, UNSURE),
        ("serve run app:app", {}, []),
        ("serve run app:app", {"extras": ("default",)}, ["serve-extra"]),
    ],
)
def test_what_the_spec_brings_raises_no_false_alarm(check, entrypoint, parts, expected):
    assert ids(check(job(entrypoint), image(**parts))) == expected


def test_copied_files_are_looked_for_in_the_project(check, tmp_path):
    for name in ("app/start", "app/train/__main__.py", "tool"):
        write(tmp_path, "", name)
    copies = [{"from": "app", "to": "/app"}, {"from": "tool", "to": "/usr/local/bin/"}]
    copied = image(path=tmp_path / "app.toml", copy=copies, runtime={"python-path": ["/app"]})
    assert check(job("tool; cd /app; ./start; python -m train"), copied) == []
    for entrypoint in ("/app/begin", "start", "python -m test_it"):
        assert ids(check(job(entrypoint), copied)) == MISSING


def test_a_finding_in_a_block_is_on_its_commands_line(check):
    text = "kind: RayJob\nspec:\n  entrypoint: |\n    true\n    git log\n"
    text += "    serve run a:b --working-dir gs://a/b.zip\n"
    assert [(each.line, each.id) for each in check(text)] == [(5, "program-missing"), (6, "runtime-client")]


def test_only_the_group_that_runs_the_driver_needs_the_program(check):
    assert ids(check(job("git log"), groups=["head"])) == MISSING
    assert check(job("git log"), groups=["cpu"]) == []
    assert check(job("git log", entrypointNumGpus=1), groups=["head"]) == []


def test_a_job_that_a_submitter_or_a_launcher_submits_is_checked(check):
    words = [
        "ray",
        "job",
        "submit",
        "--runtime-env-json",
        '{"py_modules": ["s3://a/b.zip"]}',
        "--",
        "python",
        "a.py",
    ]
    script = f"kubectl version && {shlex.join(words)}"
    for container in ({"command": words}, {"command": ["sh", "-c"], "args": [script]}):
        text = job("", submitterPodTemplate={"spec": {"containers": [container]}})
        assert ids(check(text)) == ["runtime-client"]
    launcher = f"{LAUNCHER}docker: {{image: '{REF}'}}\nhead_start_ray_commands: [{json.dumps(script)}]\n"
    assert ids(check(launcher)) == ["runtime-client"]


@pytest.mark.parametrize(
    ("entrypoint", "parts", "expected"),
    [
        ("uv run main.py", {}, ["uv-run"]),
        ("uv --offline run --frozen main.py --no-sync", {}, ["uv-run"]),
        ("uv run main.py", {"env": {"env_vars": UV}}, []),
        ("uv run main.py", {"head": variables(UV), "worker": variables(UV)}, []),
        ("uv run main.py", {"head": variables(UV)}, ["uv-run"]),
        ("uv run main.py", {"head": variables(UV | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"})}, []),
        ("UV_PROJECT_ENVIRONMENT=/opt/python uv run --no-sync main.py", {}, ["uv-run"]),
        ("uv run --no-project --with lz4 main.py", {}, ["uv-run"]),
        ("uv run --no-project torchrun main.py", {}, MISSING),
        ("uv run main.py", {"env": {"env_vars": UV, "pip": ["lz4"]}}, ["uv-run-conflict"]),
        ("python main.py", {"env": {"py_executable": "uv run"}}, ["uv-run"]),
        ("python main.py", {"env": {"py_executable": "uv run", "env_vars": UV}}, []),
        ("python main.py", {"env": {"py_executable": "/usr/bin/python3"}}, MISSING),
    ],
)
def test_uv_run_must_use_the_images_packages_in_the_driver_and_the_workers(
    check, entrypoint, parts, expected
):
    assert ids(check(job(entrypoint, **parts), image(pip="uv"))) == expected


def test_the_spec_can_set_uvs_variables_but_uv_must_be_there(check):
    assert check(job("uv run main.py"), image(pip="uv", runtime={"env": UV})) == []
    assert ids(check(job("uv run main.py"), image(runtime={"env": UV}))) == MISSING


def test_a_deployments_py_executable_gets_its_applications_variables(check):
    def service(env):
        deployment = {"ray_actor_options": {"runtime_env": {"py_executable": "uv run"}}}
        config = yaml.dump({"applications": [{"runtime_env": env, "deployments": [deployment]}]})
        return json.dumps({"kind": "RayService", "spec": {"serveConfigV2": config}})

    assert ids(check(service({}), image(pip="uv"))) == ["uv-run"]
    assert check(service({"env_vars": UV}), image(pip="uv")) == []


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("", ""),
        ("UV_NO_SYNC=1", ""),
        ("UV_PROJECT_ENVIRONMENT=@", ""),
        ("UV_PROJECT_ENVIRONMENT=@ UV_NO_SYNC=Yes", ""),
        ("UV_PROJECT_ENVIRONMENT=@ UV_NO_SYNC=0", ""),
        ("UV_PROJECT_ENVIRONMENT=@", "--no-sync"),
        ("UV_PROJECT_ENVIRONMENT=@", "--no-sync --isolated"),
        ("VIRTUAL_ENV=@", "--no-sync"),
        ("VIRTUAL_ENV=@", "--no-sync --active"),
        ("UV_NO_PROJECT=1", ""),
        ("", "--no-project"),
        ("", "--no-project --with absent"),
    ],
)
def test_the_rules_for_uv_run_are_the_real_uvs(tmp_path, settings, options):
    prefix = tmp_path / "image"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    write(next(prefix.glob("lib/*/site-packages")), "", "baked.py")
    write(tmp_path, '[project]\nname = "a"\nversion = "1"\ndependencies = ["baked"]\n', "job/pyproject.toml")
    given = dict(each.replace("@", str(prefix)).split("=") for each in settings.split())
    env = {"PATH": f"{prefix}/bin:{os.defpath}", "HOME": str(tmp_path), "UV_OFFLINE": "1", **given}
    command = [find_uv_bin(), "run", *options.split(), "python", "-c", "import baked"]
    works = subprocess.run(command, cwd=tmp_path / "job", env=env, capture_output=True).returncode == 0
    assert works == (uv_problem(parse(options.split(), UV_RUN), given, Contents(image())) == "")


PIECES = "bash -c env uv run python -m ray job submit -- --working-dir cd export "
PIECES += "A=$A$A $A ; && || ( ) ' \" < ~ / \n"


@given(st.lists(st.sampled_from([*PIECES.split(" "), "''"]), max_size=10))
def test_any_entrypoint_gives_findings_on_its_line(check, words):
    assert {finding.line for finding in check(job(" ".join(words)))} <= {4}


def test_a_listing_follows_links_and_whiteouts(tmp_path):
    def listing(*entries):
        (tmp_path / "layer").write_bytes(b"".join(tar_stream(entries)))
        return layer_listing(Cache(tmp_path), Cache(tmp_path).blobs.adopt(tmp_path / "layer").name)

    programs = [Entry(f"usr/bin/{name}", mode=0o755) for name in ("a", "gone")]
    links = [symlink("bin", "usr/bin"), symlink("usr/bin/b", "../../bin/a"), symlink("loop", "/loop")]
    files = BuiltFiles(
        [listing(*programs, *links, Entry("usr/bin/text")), listing(Entry("usr/bin/.wh.gone"))], "/sbin:/bin"
    )
    paths = ["/bin/a", "/bin/b", "/bin/gone", "/bin/text", "/loop", "/usr/bin"]
    assert list(filter(files.can_run, paths)) == ["/bin/a", "/bin/b"]
    assert (files.can_start("b"), files.can_start("text")) == (True, False)


@pytest.mark.engine
@pytest.mark.online
def test_the_table_of_programs_is_true_of_a_real_image(serve_image):
    cache = Project().cache
    files = BuiltFiles(layer_listing(cache, layer["digest"]) for layer in serve_image["layers"])
    system = [name for name in table()["system"].split() if Platform.of_machine() is Platform.AMD64]
    assert [n for n in system if not (files.can_run(f"/bin/{n}") or files.can_run(f"/sbin/{n}"))] == []
    in_env = table()["env"].format(python="3.11").split()
    assert [name for name in in_env if not files.can_run(f"/opt/python/bin/{name}")] == []


@pytest.mark.engine
@pytest.mark.online
def test_a_build_settles_what_the_lock_leaves_open(serve_project, serve_image, tmp_path):
    project, platform = Project(serve_project), Platform.of_machine()
    lock, build_dir = project.read_lock("ray-serve", platform), project.build_dir("ray-serve", platform)
    built = Target(project.definition("ray-serve"), lock, build_dir)

    def found(entrypoint, *project):
        options = CheckOptions([write(tmp_path, job(entrypoint))], ignore=["auth-token"])
        return ids(check_manifests(options, [built], *project))

    for present in ("/opt/conda/bin/python3 -V", "python -m yaml"):
        assert (found(present), found(present, project)) == (UNSURE, [])
    for absent in ("/usr/share/absent", "python -m multi"):
        assert (found(absent), found(absent, project)) == (UNSURE, MISSING)
