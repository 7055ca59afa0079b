import pytest

from tests.servers import Reply, Server, unanswered_address


def by_id(done):
    return {check["id"]: check for check in done.json["checks"]}


@pytest.mark.engine
@pytest.mark.online
def test_a_machine_that_can_build_passes(imagebuild, tmp_path):
    checks = by_id(imagebuild(tmp_path, "doctor", "--json").ok())
    assert {checks[name]["status"] for name in ("engine", "solvers", "conda", "debian")} == {"passed"}


def test_one_run_names_all_that_is_wrong_and_no_password(imagebuild, tmp_path):
    (tmp_path / "file").touch()
    with unanswered_address() as nobody, Server(lambda request: Reply(404)) as empty:
        env = {
            "DOCKER_HOST": f"unix://{tmp_path}/absent.sock",
            "IMAGEBUILD_CACHE_DIR": tmp_path / "file/cache",
            "IMAGEBUILD_PIP_MIRROR": f"http://user:secret@{nobody}",
            "IMAGEBUILD_CONDA_MIRROR": f"http://user:secret@{empty.address}",
            "IMAGEBUILD_DEBIAN_MIRROR": empty.url,
            "IMAGEBUILD_SOURCES_FROM": f"{nobody}/sources",
            "https_proxy": f"user:secret@{nobody}",
        }
        done, plain = (imagebuild(tmp_path, "doctor", *more, env=env) for more in (["--json"], []))
    failed = {name: check for name, check in by_id(done).items() if check["status"] == "failed"}
    assert (done.code, plain.code) == (3, 3)
    assert list(failed) == ["engine", "cache", "pip", "conda", "debian", "sources-from"]
    assert all(f"remedy: {check['remedy']}" in plain.stdout for check in failed.values())
    assert f"https through {nobody}" in by_id(done)["proxy"]["detail"]
    assert "secret" not in done.stdout + done.stderr
