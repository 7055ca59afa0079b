from types import SimpleNamespace
from urllib.parse import quote

import pytest

from builder.adapters import http
from builder.adapters.credentials import login_for
from builder.errors import InputError, SurroundingsError
from tests.servers import BASIC, PASSWORD, USER, Reply, Server, running_proxy, self_signed, unanswered_address
from tests.surroundings import own_home  # noqa: F401


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(http, "FIRST_PAUSE_SECONDS", 1)
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=taken.append))
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=lambda: 0))
    return taken


def in_turn(*replies):
    waiting = list(replies)
    return Server(lambda request: waiting.pop(0))


def test_busy_answers_and_cuts_are_retried_after_ever_longer_pauses(pauses):
    with in_turn(Reply(500), Reply(429), Reply(body=b"whole", cut_at=2), Reply(body=b"whole")) as server:
        assert http.request("GET", server.url).content == b"whole"
    assert pauses[0] < pauses[1] < pauses[2]


@pytest.mark.parametrize(("asked", "pause"), [("7", 7), ("Thu, 01 Jan 1970 00:00:09 GMT", 9), ("86400", 60)])
def test_retry_after_is_obeyed_up_to_a_minute(pauses, asked, pause):
    with in_turn(Reply(429, headers={"Retry-After": asked}), Reply()) as server:
        http.request("GET", server.url)
    assert pauses == [pause]


def test_a_server_that_stays_down_is_named_without_its_secrets():
    with Server(lambda request: Reply(503)) as server, pytest.raises(SurroundingsError) as raised:
        http.request("GET", f"http://me:hunter2@{server.address}/file?signature=hunter2")
    assert (
        str(raised.value)
        == f"cannot reach http://***@{server.address}/file: it answers 503 Service Unavailable"
    )
    assert len(server.requests) == http.ATTEMPTS


def test_with_nobody_there_it_gives_up_at_once(pauses):
    with unanswered_address() as address, pytest.raises(SurroundingsError, match="connection refused"):
        http.request("GET", f"http://{address}")
    assert len(pauses) == 1


@pytest.mark.parametrize(
    "url", ["me:hunter2@mirror/simple", "http://[/simple", "http://me:hunter2@/simple", ""]
)
def test_a_malformed_address_is_an_error_that_keeps_its_password(url):
    with pytest.raises(SurroundingsError, match="malformed") as raised:
        http.request("GET", url)
    assert "hunter2" not in str(raised.value)


def test_a_private_ca_is_trusted_only_once_a_variable_names_it(tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    tls = self_signed(tmp_path)
    with Server(lambda request: Reply(), tls) as server:
        with pytest.raises(SurroundingsError, match="certificate is not trusted"):
            http.request("GET", server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tls[0]))
        assert http.request("GET", server.url).ok


def test_a_trusted_certificate_still_has_to_name_the_host(tmp_path, monkeypatch):
    tls = self_signed(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tls[0]))
    with (
        Server(lambda request: Reply(), tls) as server,
        pytest.raises(SurroundingsError, match="not trusted"),
    ):
        http.request("GET", server.url.replace("127.0.0.1", "localhost"))


def test_an_untrusted_certificate_is_named_behind_a_proxy_too(tmp_path, monkeypatch):
    with (
        running_proxy(tmp_path, "right") as proxy,
        Server(lambda request: Reply(), self_signed(tmp_path)) as server,
    ):
        monkeypatch.setenv("https_proxy", proxy)
        with pytest.raises(SurroundingsError, match="certificate is not trusted"):
            http.request("GET", server.url)


def test_a_wrong_proxy_password_is_told_from_a_sources_and_is_not_shown(tmp_path, monkeypatch):
    tls = self_signed(tmp_path)
    with running_proxy(tmp_path, "right") as proxy, Server(lambda request: Reply(), tls) as server:
        monkeypatch.setenv("https_proxy", proxy.replace("right", "hunter2"))
        with pytest.raises(SurroundingsError, match=r"the proxy .* refuses") as raised:
            http.request("GET", server.url)
    assert "hunter2" not in f"{raised.value} {raised.value.remedy}"


def test_a_hosts_login_is_not_that_of_a_look_alike(monkeypatch):
    monkeypatch.setenv("IMAGEBUILD_LOGIN_PKGS_EXAMPLE_COM", "me:secret")
    assert login_for("https://pkgs.example.com/simple").password == "secret"
    assert login_for("https://pkgs-example.com/simple") is login_for("https://pkgs_example.com") is None


def test_a_ca_variable_that_names_no_file_is_bad_input(monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "absent.pem")
    with pytest.raises(InputError, match=r"REQUESTS_CA_BUNDLE names absent\.pem"):
        http.tool_environment()


def test_requests_go_through_the_proxy_unless_no_proxy_exempts_them(tmp_path, monkeypatch):
    with running_proxy(tmp_path) as proxy, Server(lambda request: Reply()) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy)
        http.request("GET", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        http.request("GET", server.url)
    assert ["tinyproxy" in request.headers.get("Via", "") for request in server.requests] == [True, False]


def test_a_login_comes_from_the_address_or_else_from_netrc(tmp_path):
    (tmp_path / "home/.netrc").write_text("machine 127.0.0.1 login a password b\n")
    with Server(lambda request: Reply()) as server:
        http.request("GET", server.url)
        http.request("GET", f"http://{USER}:{quote(PASSWORD)}@{server.address}")
    assert [request.headers["Authorization"] for request in server.requests] == ["Basic YTpi", BASIC]


def test_a_mirror_that_refuses_head_is_asked_with_get():
    with Server(lambda request: Reply(405 if request.method == "HEAD" else int(request.path[1:]))) as server:
        assert [http.exists(f"{server.url}/{status}") for status in (200, 404)] == [True, False]


def test_solvers_get_the_proxy_but_no_setting_that_could_change_a_lock(monkeypatch):
    harmful = ["PIP_CONSTRAINT", "PIP_FIND_LINKS", "UV_INDEX", "CONDA_CHANNELS", "MAMBARC", "APT_CONFIG"]
    for name in [*harmful, "HTTPS_PROXY"]:
        monkeypatch.setenv(name, "set")
    env = http.tool_environment()
    assert not env.keys() & set(harmful)
    assert env["https_proxy"] == "set"
    assert env["SSL_CERT_FILE"] == env["PIP_CERT"] == http.ca_bundle()
