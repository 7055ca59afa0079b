import pytest

from builder.project import Project
from tests.made_up_locks import made_up, wheel
from tests.samples import MINIMAL
from tests.stages.init.workflows.github_runner import GitHub
from tests.stages.init.workflows.gitlab_runner import GitLab
from tests.stages.init.workflows.projects import assert_sources_are_stored, prepared
from tests.stored_sources import fill_cache
from tests.surroundings import own_home  # noqa: F401


@pytest.mark.parametrize(("system", "start"), [(GitHub, "publish.yml"), (GitLab, "push")])
def test_the_locked_files_are_stored_where_the_builds_look_for_them(tmp_path, registry, system, start):
    project = tmp_path / "project"
    for name in ("first", "second"):
        fill_cache(Project().cache, made_up(project, MINIMAL, name, pip=[wheel(name)]).lock)
    runner, _ = prepared(system, project, registry)
    runner.variables["IMAGEBUILD_CLUSTER"] = "amd64" if system is GitLab else ""
    (tmp_path / "with-sources").touch()
    assert not runner.run(start)
    assert_sources_are_stored(registry, project)
    assert "4 of them new" in runner.log
    assert "1 of them new" in runner.log
    builds = [call for call in runner.calls("imagebuild") if call.startswith("build")]
    assert builds
    assert all(f"--sources-from {registry}/team/app/imagebuild-sources " in call for call in builds)
