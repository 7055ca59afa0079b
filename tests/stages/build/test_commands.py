"""`[[run]]` commands on a real engine."""

import gzip
import io
import tarfile

import pytest

from tests.apt_repositories import deb
from tests.indexes import Files
from tests.stages.build.conftest import digests, rebuilt

pytestmark = [pytest.mark.engine, pytest.mark.online]


def written(project, image):
    """The files that the commands' layers hold."""
    files = {}
    for name, digest in digests(image).items():
        if name.startswith("run-"):
            data = gzip.decompress(project.cache.blobs.path(digest).read_bytes())
            with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                files |= {each.name: tar.extractfile(each).read().decode() for each in tar if each.isfile()}
    return files


@pytest.mark.slow
def test_fifty_commands_run_in_order_and_a_failure_names_its_own_line(serve):
    commands = [{"command": f"echo {number} >> /etc/counted"} for number in range(50)]
    serve.set(run=commands)
    assert written(serve, serve.build()) == {"etc/counted": "".join(f"{number}\n" for number in range(50))}

    serve.set(run=[*commands[:49], {"command": "true"}])
    assert rebuilt(serve.build()) == ["run-46"]

    serve.set(run=[*commands[:47], {"command": "exit 7"}, *commands[48:]])
    done = serve.run("build", "--no-load")
    line = (serve.root / "images/ray-serve.toml").read_text().split("\n").index('command = "exit 7"') + 1
    assert f"ray-serve.toml:{line}: this [[run]] command exited with 7" in done.stderr


def test_a_command_has_its_own_tools_variables_and_user_and_the_next_has_none(serve):
    files = {"usr/bin/tool": "#!/bin/sh\necho $WHO $(id -un)\n"}
    serve.write({"images/tool.deb": deb("tool", files=files).content})
    first = {"command": "tool > ~/first", "apt": ["tool.deb"], "env": {"WHO": "$(me)"}, "user": "ray"}
    serve.set(run=[first, {"command": "echo ${WHO-unset} $(id -un) $(command -v tool) > /etc/second"}])
    serve.run("lock").ok()
    assert written(serve, serve.build()) == {"home/ray/first": "$(me) ray\n", "etc/second": "unset root\n"}


@pytest.mark.slow
def test_a_program_that_needs_a_tools_library_is_refused(serve):
    serve.set(run=[{"command": "cp /usr/bin/file /usr/local/bin/", "apt": ["file"]}])
    serve.run("lock").ok()
    done = serve.run("build", "--no-load")
    assert done.code == 1
    assert "/usr/local/bin/file needs libmagic.so.1 from libmagic1" in done.stderr


@pytest.mark.slow
def test_only_a_command_that_asks_has_the_network_and_the_image_says_so(serve):
    with Files() as site:
        site.files["/page"] = b"fetched"
        command = {"command": f"curl -sSf {site.url}/page -o /etc/page"}
        serve.set(run=[command])
        done = serve.run("build", "--no-load")
        assert (done.code, "set network = true" in done.stderr, site.requests) == (1, True, [])

        serve.set(run=[command | {"network": True}])
        for option in ("--hermetic", "--offline"):
            done = serve.run("build", "--no-load", option)
            assert (done.code, option in done.stderr, site.requests) == (1, True, [])
        image = serve.build()
    assert (written(serve, image), image["hermetic"]) == ({"etc/page": "fetched"}, False)
    assert serve.run("list", "--json").ok().json["images"][0]["hermetic"] is False
    assert "not hermetic" in serve.run("build", "--no-load").ok().stdout
