import pytest

from builder.adapters.checkout import current_revision
from tests.servers import output_of


@pytest.mark.parametrize(
    ("origin", "remote"),
    [
        ("https://git.example.com/team/app.git", "https://git.example.com/team/app.git"),
        ("https://ci:p@ss/w0rd@git.example.com:8443/app?token=s3cr3t", "https://git.example.com:8443/app"),
        ("ssh://git@git.example.com:2222/team/app", "ssh://git.example.com:2222/team/app"),
        ("git@git.example.com:team/app.git", "ssh://git.example.com/team/app.git"),
        ("/home/someone/app", None),
        ("file:///home/someone/app", None),
        ("../app", None),
    ],
)
def test_a_revision_names_its_remote_with_no_login_and_no_local_path(tmp_path, origin, remote):
    assert current_revision(tmp_path) is None
    author = "-c", "user.name=t", "-c", "user.email=t@example.com"
    for command in (["init"], [*author, "commit", "--allow-empty", "-m", "first"]):
        output_of("git", "-C", tmp_path, *command)
    output_of("git", "-C", tmp_path, "config", "remote.origin.url", origin)
    assert current_revision(tmp_path).remote == remote
