"""The folder that `fetch` completes never holds other files than those of the Dockerfile beside it."""

import pytest

from tests.indexes import Files
from tests.stages.build.conftest import Copy

pytestmark = [pytest.mark.engine, pytest.mark.online]

MINE = ["notes.txt", "mine/notes.txt"]


@pytest.fixture
def fetched(serve):
    serve.write({"app/old.py": "old", "app/kept.py": "old"})
    serve.set(copy=[{"from": "../app", "to": "/app"}])
    serve.run("fetch").ok()
    for name in MINE:
        (serve.context / name).parent.mkdir(exist_ok=True)
        (serve.context / name).write_text("mine")
    return serve


def files_of(project: Copy):
    return {str(path.relative_to(project.context)) for path in project.context.rglob("*") if path.is_file()}


def test_render_renews_a_stale_context_and_build_removes_it(fetched):
    assert "renewed" not in fetched.run("render").ok().stderr
    (fetched.context / "app/1/mine.txt").touch()
    (fetched.root / "app/old.py").unlink()
    fetched.write({"app/kept.py": "new"})
    fetched.set(runtime={"env": {"PATH": "/new:$PATH"}})
    assert "renewed" in fetched.run("render").ok().stderr
    assert (fetched.context / "app/1/kept.py").read_text() == "new"
    assert "app/1/old.py" not in files_of(fetched)
    assert "PATH=/new:/opt/" in (fetched.context / "settings/etc/profile.d/imagebuild.sh").read_text()

    fetched.build()
    assert "bootstrap.tar" in files_of(fetched)
    fetched.write({"app/kept.py": "newer"})
    fetched.build()
    assert files_of(fetched) == {"Dockerfile", "app/1/mine.txt", *MINE}


def test_a_context_of_the_first_release_is_removed_if_it_cannot_be_renewed(fetched):
    (fetched.context / ".imagebuild-context.json").unlink()
    fetched.cache.files.path(
        next(p for p in fetched.lock.debian.packages if p.source == "debian").sha256
    ).unlink()
    with Files() as empty:
        done = fetched.run("render", env={"IMAGEBUILD_DEBIAN_MIRROR": empty.url}).ok()
    assert "cannot renew" in done.stderr
    assert files_of(fetched) == {"Dockerfile", *MINE}
