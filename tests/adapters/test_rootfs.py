"""Containers with no engine, on a root that holds a few of this machine's own programs."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.adapters.archive import Entry, Inline, Slice, arranged, folder, symlink, tar_stream
from builder.adapters.rootfs.container import LocalContainer, Route, launching, remove_tree
from builder.adapters.rootfs.ids import first_of_range
from builder.adapters.routes import refusal
from builder.model.platform import Platform
from tests.servers import program

PROGRAMS = ("bash", "cat", "chroot", "find", "mknod", "mount", "readlink", "setsid", "sleep", "stat")


def layer(path, entries):
    path.write_bytes(b"".join(tar_stream(entries)))
    return path


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    programs = {f"usr/bin/{name}": program(name) for name in PROGRAMS}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    files = programs | {path[1:]: path for path in re.findall(r"(/\S+) \(0x", linked)}
    entries = [Entry(name, Slice.whole(Path(path)), 0o755) for name, path in files.items()]
    return layer(tmp_path_factory.mktemp("tools") / "tools.tar", arranged(entries))


@pytest.fixture(params=Route)
def start(request, tools, tmp_path):
    if error := refusal(request.param, Platform.of_machine(), tools.parent / "cache"):
        pytest.skip(error.cause)

    def start(*layers, network=False):
        container = LocalContainer(launchers, request.param, tmp_path / "root", network=network)
        more = [layer(tmp_path / f"{number}.tar", entries) for number, entries in enumerate(layers)]
        container.fill([tools, *more])
        return lambda script: container.run(["bash", "-c", script])

    with launching() as launchers:
        yield start
    remove_tree(tmp_path / "root")


@pytest.mark.parametrize("network", [False, True])
def test_a_step_reaches_a_server_on_this_machine_only_if_it_has_the_network(start, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = start(network=network)(f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert (done.code == 0) == network, done.stderr


def test_a_step_sees_no_file_or_variable_of_this_machine(start, tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "a-secret")
    (secret := tmp_path / "secret").write_text("a-secret")
    paths = f"{secret} /../secret /proc/1/root{secret} /proc/{os.getpid()}/environ /proc/*/environ"
    done = start()(f"export; cat {paths}; echo end")
    assert done.stdout.endswith("end\n")
    assert "a-secret" not in done.stdout


@pytest.mark.parametrize("command", ["chroot / bash -c :", "mknod /disk b 7 0", "mount -t tmpfs none /usr"])
def test_a_step_lacks_the_rights_that_lead_out_of_its_root(start, command):
    done = start()(command)
    assert done.code
    assert re.search("not permitted|permission denied|must be superuser", done.stderr), done.stderr


def test_a_program_finds_its_own_path_as_condas_programs_must(start):
    assert start()("readlink /proc/self/exe").stdout == "/usr/bin/readlink\n"


def test_a_daemon_ends_with_its_step(start):
    # The output would stay open for as long as the daemon lived.
    assert start()("setsid --fork sleep 600; exit 7").code == 7


def test_layers_stack_as_in_an_engine(start):
    lower = [Entry(f"data/{name}", Inline(b"old")) for name in ("gone", "kept", "emptied/old", "turns/old")]
    upper = [Entry("data/.wh.gone"), Entry("data/emptied/new"), Entry("data/emptied/.wh..wh..opq")]
    upper += [Entry("data/turns", mode=0o4755, uid=1000, gid=100)]
    listed = start(lower, upper)(r"find /data -type f -printf '%P %m %U:%G\n'").stdout
    assert sorted(listed.splitlines()) == ["emptied/new 644 0:0", "kept 644 0:0", "turns 4755 1000:100"]


def test_a_layer_cannot_write_outside_its_root(start, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    entries = [
        folder(str(outside)[1:]),
        symlink("link", str(outside)),
        Entry("link/a"),
        Entry("../outside/b"),
    ]
    assert start(entries)("find /link/ /outside -type f").stdout == "/link/a\n/outside/b\n"
    assert list(outside.iterdir()) == []


@given(st.lists(st.text()), st.integers(1, 2**31))
def test_a_users_range_is_found_among_any_other_lines(tmp_path_factory, lines, first):
    file = tmp_path_factory.getbasetemp() / "subuid"
    file.write_text("\n".join([*lines, "ann:5:10", f"ann:{first}:65536"]), errors="replace")
    assert first_of_range(file, ["ann"]) == first
