import pytest

from builder.model.platform import Platform
from builder.model.target import Target
from builder.project import Project
from builder.stages.plan.user_files import read_certificates, read_copies
from tests.conftest import REPOSITORY
from tests.servers import output_of, self_signed


@pytest.fixture
def target(tmp_path):
    def target(tables, files):
        spec = f'python = "3.11"\n[ray]\nversion = "2.50.0"\n{tables}'
        for name, text in ({"images/a.toml": spec} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        project, lock = Project(tmp_path), Project(REPOSITORY).read_lock("ray-serve", Platform.AMD64)
        return Target(project.definition("a"), lock, project.build_dir("a", Platform.AMD64))

    return target


def copied(target):
    return [
        f"{copy.folder}/{file.path}" for copy in read_copies(target) for file in copy.files if file.sha256
    ]


def test_the_projects_and_the_folders_dockerignore_both_count(target):
    files = dict.fromkeys(
        [
            "app/main.py",
            "app/.env",
            "app/data/big",
            "app/data/keep",
            "app/a/b.log",
            "app/a/keys/k",
            "app/Data",
        ],
        "",
    )
    files |= {
        ".dockerignore": "app/.env\r\n**/*.log\r\n**/keys\r\n",
        "app/.dockerignore": "data\n!data/keep\n.docker*",
    }
    assert copied(target('[[copy]]\nfrom = "../app"\nto = "/app"', files)) == [
        "/app/Data",
        "/app/data/keep",
        "/app/main.py",
    ]


def test_copying_the_whole_project_leaves_out_what_builds_and_git_put_there(target):
    files = dict.fromkeys(["main.py", "build/a/Dockerfile", ".git/HEAD", "__pycache__/main.pyc"], "")
    assert copied(target('[[copy]]\nfrom = ".."\nto = "/app"', files)) == [
        "/app/images/a.toml",
        "/app/main.py",
    ]


@pytest.mark.parametrize(("to", "path"), [("/etc/b.conf", "/etc/b.conf"), ("/etc/", "/etc/a.conf")])
def test_a_file_keeps_its_name_only_if_it_goes_into_a_folder(target, to, path):
    assert copied(target(f'[[copy]]\nfrom = "a.conf"\nto = "{to}"', {"images/a.conf": ""})) == [path]


def test_a_certificate_may_be_der_and_its_private_key_stays_out(target, tmp_path):
    certificate, key = self_signed(tmp_path)
    output_of("openssl", "x509", "-in", certificate, "-outform", "der", "-out", tmp_path / "ca.der")
    both = {"both.pem": key.read_text() + certificate.read_text()}
    definition = target('[runtime]\nca-certificates = ["../both.pem", "../ca.der"]', both).definition
    assert list(read_certificates(definition).values()) == [certificate.read_bytes()]
