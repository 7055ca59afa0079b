import pytest

from builder import pipeline
from builder.errors import RefusedError
from builder.project import Project, Selection
from tests.made_up_locks import DOWNLOADS, made_up, wheel
from tests.samples import MINIMAL, write_files

RAY, OVERRIDE = "vendor/ray-2.44.1-py3-none-any.whl", "vendor/six-1.0-py3-none-any.whl"
LEADER = f"""
python = "3.11"
ray.wheel = "../{RAY}"
packages.apt = ["../vendor/agent-{{arch}}.deb"]
packages.overrides = ["../{OVERRIDE}"]
sources.apt = [{{ name = "acme", suite = "stable", key = "acme.asc" }}]
sources.pip = [{{ name = "wheels", url = "../wheels", flat = true }}]
[[run]]
command = "true"
apt = ["../vendor/tool.deb"]
network = true
"""
NAMED = [RAY, OVERRIDE, "vendor/agent-amd64.deb", "vendor/tool.deb", "images/acme.asc"]


def test_a_follower_brings_its_leader_and_every_file_that_their_specs_name(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("IMAGEBUILD_CACHE_DIR", str(tmp_path / "cache"))
    here, there, flat = (
        Project(tmp_path / "here"),
        Project(tmp_path / "there"),
        wheel("flat", source="wheels"),
    )
    write_files(here.root, dict.fromkeys(NAMED, "bytes") | {f"wheels/{flat.file}": flat.file})
    targets = [
        made_up(here.root, LEADER + DOWNLOADS, "head", pip=[flat]),
        made_up(here.root, 'same-as = "head"\n', "worker"),
    ]
    files = {file.sha256: file.file for target in targets for file in target.lock.files()}
    write_files(here.cache.files.folder, files)
    report = pipeline.bundle_export(here, Selection(["worker"]), tmp_path / "bundle.tar")
    assert ([image.name for image in report.images], report.locked_files) == (["head", "worker"], len(files))
    assert "head is not hermetic" in caplog.text

    there.root.mkdir()
    pipeline.bundle_import(there, report.file)
    assert all((there.root / name).is_file() for name in NAMED)
    assert not (there.root / "wheels").exists()
    assert [(each.name, each.lock, each.same_as, each.hermetic) for each in pipeline.list_images(there)] == [
        ("head", "current", None, False),
        ("worker", "current", "head", True),
    ]


def test_a_stale_leader_is_refused(tmp_path):
    head = made_up(tmp_path, MINIMAL, "head").definition.path
    made_up(tmp_path, 'same-as = "head"\n', "worker")
    head.write_text(head.read_text() + '[packages]\npip = ["six"]\n')
    with pytest.raises(RefusedError, match=r"head/linux-amd64/lock\.json: the lock is stale"):
        pipeline.bundle_export(Project(tmp_path), Selection(["worker"]), tmp_path / "bundle.tar")
