"""Private indexes and channels, and their logins."""

import re
from datetime import date
from pathlib import Path
from urllib.parse import quote

import keyring
import pytest
from keyring.credentials import SimpleCredential

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model.locking import Resolver
from tests.indexes import Channels, Files, Index, commit, project_files, sdist
from tests.servers import PASSWORD, USER, Reply, output_of, privately_signed, running_proxy

LOGIN = "IMAGEBUILD_LOGIN_127_0_0_1"


def sources(index, packages='["acme-*"]'):
    return f'[sources]\npip = [{{ name = "corp", url = "{index.simple}", packages = {packages} }}]'


def stocked(index, world):
    index.add("acme-app", "1", "Acme_Core", "click", day=None)
    index.add("acme-core", "1", day=None)
    index.add("click", "99")
    for name in ("acme-app", "acme-core", "acme-public"):
        world.pypi.add(name, "99")
    return index


@pytest.fixture
def corp(world):
    with Index(private=True) as index:
        yield stocked(index, world)


@pytest.fixture
def tls(world, tmp_path, monkeypatch):
    """TLS for a server with a private CA. Every request goes through a proxy that needs a password."""
    authority, certificate = privately_signed(tmp_path)
    with running_proxy(tmp_path, password="pr0xy-secret") as proxy:
        for name, value in {
            "https_proxy": proxy,
            "http_proxy": proxy,
            "REQUESTS_CA_BUNDLE": authority,
        }.items():
            monkeypatch.setenv(name, str(value))
        yield certificate


def tunnels(tmp_path, server):
    return (tmp_path / "tinyproxy.log").read_text().count(f"CONNECT {server.address}")


@pytest.mark.parametrize("resolver", Resolver)
def test_a_claimed_name_comes_only_from_its_index(world, resolver, tls, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG", "imagebuild")
    monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
    with Index(private=True, tls=tls) as corp:
        lock = world.spec("acme-app", more=sources(stocked(corp, world))).lock(resolver=resolver)
        assert world.fetch_afresh()
    assert {pin.name: pin.version for pin in lock.main.pip if pin.source == "corp"} == {
        "acme-app": "1",
        "acme-core": "1",
    }
    assert (
        world.pypi.asked_for("acme-app") == world.pypi.asked_for("acme-core") == corp.asked_for("click") == []
    )
    assert tunnels(tmp_path, corp) == len(corp.requests)
    assert not re.search(r"w0rd|pr0xy-secret", world.written() + caplog.text)


def test_a_claimed_name_that_its_index_lacks_is_not_taken_from_pypi(world, corp, monkeypatch):
    monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
    assert "corp has no package acme-public" in world.spec("acme-public", more=sources(corp)).refusal(
        InputError
    )
    corp.add("acme-app", "2", "acme-public")
    assert "acme-public" in world.spec("acme-app==2", more=sources(corp)).refusal(RefusedError)
    assert world.pypi.asked_for("acme-public") == []


@pytest.mark.parametrize("place", [".netrc", "keyring", "settings", "requirements"])
def test_a_login_is_found_wherever_it_is_kept(world, corp, place, tmp_path, monkeypatch):
    more, with_login = sources(corp), corp.simple.replace("//", f"//{USER}:{quote(PASSWORD)}@")
    if place == ".netrc":
        (tmp_path / "home/.netrc").write_text(f"machine 127.0.0.1 login {USER} password {PASSWORD}\n")
    elif place == "keyring":
        stored = {corp.address: SimpleCredential(USER, PASSWORD)}
        monkeypatch.setattr(keyring, "get_credential", lambda service, user: stored.get(service))
    elif place == "settings":
        more = '[sources]\npip = [{ name = "corp", packages = ["acme-*"] }]'
        (tmp_path / "home/.config/imagebuild").mkdir(parents=True)
        (tmp_path / "home/.config/imagebuild/config.toml").write_text(f'[sources]\ncorp = "{with_login}"')
    else:
        more = 'pip-files = ["index.txt"]'
        world.write("index.txt", "--extra-index-url " + corp.simple.replace("//", f"//{USER}:${{TOKEN}}@"))
        monkeypatch.setenv("TOKEN", quote(PASSWORD))
    assert world.spec("acme-app", more=more).versions()["acme-core"] == "1"
    assert world.fetch_afresh()
    assert "w0rd" not in world.written()


def test_a_wrong_password_names_the_source_and_is_not_shown(world, corp, monkeypatch):
    said = world.spec("acme-app", more=sources(corp)).refusal(SurroundingsError)
    assert re.search(rf"(?s)the source corp refuses access: .*no login.*{LOGIN}", said)
    monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
    world.lock()
    monkeypatch.setenv(LOGIN, f"{USER}:hunter2")
    with pytest.raises(
        SurroundingsError, match=f"the source corp refuses .* the login from {LOGIN}"
    ) as raised:
        world.fetch_afresh()
    assert "hunter2" not in f"{raised.value} {raised.value.remedy}"


def test_a_token_in_an_indexs_path_is_not_shown(world, corp, monkeypatch):
    world.write("index.txt", f"--extra-index-url {corp.url}/${{TOKEN}}/simple")
    world.spec("acme-app", more='pip-files = ["index.txt"]')
    assert "index.txt:1: this address needs the variable TOKEN" in world.refusal(InputError)
    monkeypatch.setenv("TOKEN", "hunter2")
    assert "/${TOKEN}/simple/" in world.refusal(SurroundingsError)


def test_what_builds_an_archive_obeys_the_patterns_too(world):
    with Index() as corp:
        corp.add("acmetool", "1")
        world.pypi.add("acmetool", "99")
        world.write(*sdist("lib", "1", project_files("lib", "1", build_requires=["acmetool"])))
        (tool,) = (
            world.spec(
                "lib @ " + (world.root / "images/lib-1.tar.gz").as_uri(), more=sources(corp, '["acme*"]')
            )
            .pin("lib")
            .build_requires
        )
    assert (tool.source, world.pypi.asked_for("acmetool")) == ("corp", [])


def test_a_login_does_not_follow_a_redirect_to_another_host(world, corp, monkeypatch):
    monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
    with Files() as storage:
        storage.files, respond = corp.files, corp.respond
        elsewhere = storage.url.replace("127.0.0.1", "localhost")
        corp.respond = lambda request: (
            Reply(302, headers={"Location": elsewhere + request.path})
            if "/files/" in request.path
            else respond(request)
        )
        world.spec("acme-app", more=sources(corp)).lock()
        assert world.fetch_afresh()
    assert {request.headers["Authorization"] for request in storage.requests} == {None}


def test_pypis_own_mirror_may_be_private(world, tls, tmp_path, monkeypatch):
    with Index(private=True, tls=tls) as mirror:
        mirror.files, mirror.pages = world.pypi.files, world.pypi.pages
        monkeypatch.setenv("IMAGEBUILD_PIP_MIRROR", mirror.simple)
        assert "the source pypi refuses" in world.spec("fastapi").refusal(SurroundingsError)
        monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
        assert "fastapi" in world.versions()
    assert tunnels(tmp_path, mirror) >= len(mirror.requests)


def test_git_gets_the_login_the_proxy_and_the_ca(world, tls, tmp_path, monkeypatch):
    head = commit(repository := tmp_path / "lib", project_files("lib", "1"))
    output_of("git", "-C", repository, "update-server-info")
    with Files(private=True, tls=tls) as host:
        paths = filter(Path.is_file, (repository / ".git").rglob("*"))
        host.files = {f"/{path.relative_to(repository / '.git')}": path.read_bytes() for path in paths}
        host.files["/info/refs?service=git-upload-pack"] = host.files["/info/refs"]
        assert "git cannot read" in world.spec(f"lib @ git+{host.url}/").refusal(SurroundingsError)
        monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
        assert world.pin("lib").commit == head
    assert tunnels(tmp_path, host)


def test_an_index_with_no_patterns_goes_before_pypi_and_is_exempt_from_as_of(world):
    with Index() as corp:
        stocked(corp, world)
        lock = world.spec("acme-app", more=sources(corp, "[]")).lock(as_of=date(2024, 6, 1))
    assert [pin.name for pin in lock.main.pip if pin.source == "corp"] == ["acme-app", "acme-core", "click"]


def test_a_new_address_leaves_the_lock_current_and_a_new_pattern_does_not(world):
    with Index() as corp, Index() as mirror:
        world.spec("acme-app", more=sources(stocked(corp, world))).lock()
        for path, content in corp.files.items():
            filename = path.rpartition("/")[2]
            mirror.add_file(filename.partition("-")[0].replace("_", "-"), filename, content, under="a/b")
        mirror.simple = f"{mirror.url}/a/b"
        world.spec("acme-app", more=sources(mirror)).lock(check=True)
        assert world.fetch_afresh()
        assert "sources.pip" in world.spec("acme-app", more=sources(corp, '["acme*"]')).refusal(
            RefusedError, check=True
        )


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (
            '{ name = "corp", url = "https://me:hunter2@pkgs.example.com/simple" }',
            "does not belong in a spec",
        ),
        ('{ name = "corp" }', "IMAGEBUILD_SOURCE_CORP"),
        ('{ name = "pytorch-cpu" }', "reserved"),
        ('{ name = "corp", pakages = [] }', "Did you mean packages"),
    ],
)
def test_a_bad_source_is_refused_with_its_line(world, source, said):
    refusal = world.spec("click", more=f"[sources]\npip = [{source}]").refusal(InputError)
    assert re.search(rf"(?s)app\.toml:10: .*{said}", refusal)
    assert "hunter2" not in refusal


def test_a_private_channel_goes_before_conda_forge_unless_a_requirement_says_otherwise(
    world, tls, monkeypatch
):
    with Channels(private=True, tls=tls) as corp:
        for name in ("tool", "other"):
            corp.add(name, "1", channel="team")
            world.conda.add(name, "2")
        listed = f'[sources]\nconda = [{{ name = "corp", url = "{corp.url}/team" }}, "conda-forge"]'
        world.spec(more=f'conda = ["tool", "conda-forge::other"]\n{listed}')
        assert "the source corp refuses" in world.refusal(SurroundingsError)
        monkeypatch.setenv(LOGIN, f"{USER}:{PASSWORD}")
        pins = {pin.name: (pin.source, pin.version) for pin in world.lock().main.conda}
        assert (pins["tool"], pins["other"]) == (("corp", "1"), ("conda-forge", "2"))
        assert world.fetch_afresh()
    assert not re.search(r"w0rd|127\.0\.0\.1", world.written())
