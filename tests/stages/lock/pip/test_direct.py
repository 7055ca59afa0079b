"""Requirements that name their own file or repository."""

import gzip
import re
import shutil
import tarfile

import pytest

from builder.errors import InputError, RefusedError
from builder.model.locking import Resolver
from tests.indexes import commit, project_files, sha256, tarball, wheel


def served(world, filename, content):
    world.pypi.files[f"/elsewhere/{filename}"] = content
    return f"{world.pypi.url}/elsewhere/{filename}"


@pytest.mark.parametrize("resolver", Resolver)
def test_a_wheel_at_an_address_is_locked_by_hash_for_every_env(world, resolver):
    filename, content = wheel("lib", "1+local", "fastapi; extra == 'web'")
    world.pypi.add("lib", "2")
    world.spec(f"lib[web] @ {served(world, filename, content)}", more='[envs.other]\npip = ["lib"]')
    lock = world.lock(resolver=resolver)
    assert [pin.sha256 for env in lock.all_envs.values() for pin in env.pip if pin.name == "lib"] == [
        sha256(content)
    ] * 2
    assert "fastapi" in lock.main.versions()
    assert "127.0.0.1" not in world.written()
    assert world.lock(check=True)
    assert world.fetch_afresh()


def test_a_file_that_changes_at_its_address_is_refused_until_an_upgrade(world):
    url = served(world, *wheel("lib", "1"))
    before = world.spec(f"lib @ {url}").pin("lib")
    served(world, *wheel("lib", "1", code="changed = True"))
    with pytest.raises(RefusedError, match="wrong hash"):
        world.fetch_afresh()
    assert world.pin("lib", upgrade_packages=["lib"]).sha256 != before.sha256


def test_an_archive_is_locked_as_an_sdist_under_its_real_name(world):
    files = {f"repo-main/{path}": text for path, text in project_files("lib", "1.5", "fastapi").items()}
    pin = world.spec(f"lib @ {served(world, 'main.tar.gz', tarball(files))}").pin("lib")
    assert (pin.file, pin.needs) == ("lib-1.5.tar.gz", ("fastapi",))
    assert world.fetch_afresh()


def test_a_local_wheel_counts_by_its_bytes_and_not_by_where_the_project_lies(world, tmp_path):
    filename, content = wheel("lib", "1")
    world.write(filename, content)
    world.spec(f"./{filename}").lock()
    world.root = shutil.move(world.root, tmp_path / "moved")
    world.lock(check=True)
    assert world.fetch_afresh()
    world.write(filename, content := wheel("lib", "1", code="changed = True")[1])
    assert "stale" in world.refusal(RefusedError, check=True)
    assert world.pin("lib").sha256 == sha256(content)


def test_a_branch_is_locked_by_commit_and_fetched_as_the_same_bytes(world, tmp_path):
    repository = tmp_path / "repository"
    tree = {f"python/{path}": text for path, text in project_files("lib", "1", "fastapi").items()}
    (repository / "python").mkdir(parents=True)
    (repository / "python/LICENSE").symlink_to("../LICENSE")
    first = commit(repository, tree | {"LICENSE": "ours\n", "python/large.txt": "x\n" * 100_000})
    requirement = f"lib @ git+{repository.as_uri()}@main#subdirectory=python"
    pin = world.spec(requirement).pin("lib")
    assert (pin.commit, pin.file, pin.needs) == (first, "lib-1.tar.gz", ("fastapi",))

    second = commit(repository, {"python/new.py": ""})
    (tmp_path / "home/.gitconfig").write_text("[core]\nautocrlf = true\n")
    assert world.fetch_afresh()
    archive = world.project.cache.files.path(pin.sha256)
    assert gzip.decompress(archive.read_bytes())
    with tarfile.open(archive) as tar:
        assert tar.extractfile("lib-1/LICENSE").read() == b"ours\n"
    assert world.spec(requirement, "click").pin("lib") == pin
    assert world.pin("lib", upgrade_packages=["lib"]).commit == second
    assert "repository" not in world.written()


def test_a_source_of_another_name_is_told_that_name(world, tmp_path):
    commit(tmp_path / "lib", project_files("other", "1"))
    assert 'Write "other @ "' in world.spec(f"git+{(tmp_path / 'lib').as_uri()}").refusal(InputError)


def test_a_missing_branch_is_named(world, tmp_path):
    commit(tmp_path / "repository", {"file": ""})
    said = world.spec(f"lib @ git+{(tmp_path / 'repository').as_uri()}@absent").refusal(InputError)
    assert re.search(r"app\.toml:7: .* has no absent", said)


@pytest.mark.parametrize(
    ("end", "kind", "said"),
    [
        ("lib-2-py3-none-any.whl", InputError, "there is no file at"),
        ("other-1-py3-none-any.whl", InputError, "not the name of a wheel or an sdist of lib"),
        ("lib-1-py3-none-win_amd64.whl", InputError, "is not for Python"),
        ("lib-1-py3-none-any.whl#sha256=" + "0" * 64, RefusedError, "its address says 0000"),
        ("lib-3-py3-none-any.whl", RefusedError, "no zip archive"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_with_its_line(world, end, kind, said):
    for tag in ("py3-none-any", "py3-none-win_amd64"):
        served(world, *wheel("lib", "1", tag=tag))
    served(world, "lib-3-py3-none-any.whl", b"<html>Sign in</html>")
    refusal = world.spec(f"lib @ {world.pypi.url}/elsewhere/{end}").refusal(kind)
    assert re.search(rf"app\.toml:7: .*{said}", refusal)


def test_a_nightly_ray_may_come_from_an_address(world):
    url = served(world, *wheel("ray", "3.0.0.dev0", "aiohttp; extra == 'default'"))
    assert world.spec(f"ray @ {url}", ray='version = "3.0.0.dev0"').lock().ray.version == "3.0.0.dev0"
