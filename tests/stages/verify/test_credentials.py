"""What counts as a credential in a user's file. Every value here is made up."""

import json
import random
import string

import pytest

from builder.stages.verify.probes.credentials import credential_in_file, scan
from tests.samples import write_files
from tests.servers import self_signed

RANDOM = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=64))
KEY = "-----BEGIN " + f"PRIVATE KEY-----\n{RANDOM}\n-----END PRIVATE KEY-----\n"
FOUND = [
    ("deploy/id_ed25519", KEY),
    ("service-account.json", json.dumps({"type": "service_account", "private_key": KEY})),
    (".env", "export DB_PASSWORD='swordfish'"),
    (".env.production", "HF_TOKEN=abc123".encode("utf-16")),
    (".aws/credentials", f"[default]\naws_secret_access_key = {RANDOM[:40]}"),
    (".netrc", "machine pkgs.example.com\n  login ci\n  password swordfish"),
    (".git-credentials", "https://ci:swordfish@git.example.com"),
    ("kubeconfig", f"users:\n- user:\n    client-key-data: {RANDOM}"),
    ("cluster.yaml", f"kind: Config\nusers:\n- user:\n    token: {RANDOM}"),
    (".docker/config.json", json.dumps({"auths": {"r.example.com": {"auth": RANDOM[:20]}}})),
    ("requirements.txt", "--index-url https://ci:hunter2@pkgs.example.com/simple"),
    ("settings.py", f'API_KEY = "{RANDOM[:32]}"'),
    ("notes.md", f"use ghp_{RANDOM[:36]}"),
    (".env.example", f"HF_TOKEN=hf_{RANDOM[:34]}"),
]
HARMLESS = [
    (
        ".env",
        "PORT=80\nAPI_KEY=\nTOKEN=${TOKEN}\nPASSWORD=changeme\nSECRET=<yours>\nMAX_TOKENS=5\n# TOKEN=old1",
    ),
    (".env.example", "DB_PASSWORD=swordfish"),
    (
        "tokenizer_config.json",
        json.dumps({"eos_token": "</s>", "unk_token": "[UNK]", "pad_token": "extra_id_0"}),
    ),
    ("api.py", 'reply = {"next_page_token": "eyJpbmRleCI6IDExfQ==", "runtime_auth": "service_oauth_m2m"}'),
    ("vocab.json", json.dumps({"password": 20786, "token": 19204})),
    ("keys.py", 'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    token = read_token_v2(path)'),
    ("README.md", f"postgres://user:password@db/app, AKIAIOSFODNN7EXAMPLE and hf_{'x' * 34}"),
    ("compose.yaml", "url: postgres://postgres:postgres@db/app\nexistingSecret: db-login-v2"),
    ("db.py", 'url = f"postgres://{user}:{password}@{host}"'),
    ("id_ed25519.pub", f"ssh-ed25519 {RANDOM} me@example.com"),
    ("weights.bin", b"\0" + KEY.encode()),
]


def found_in(folder, name, content):
    write_files(folder, {name: content})
    return credential_in_file(f"/app/{name}", folder / name)


@pytest.mark.parametrize(("name", "content"), FOUND, ids=[name for name, _ in FOUND])
def test_a_credential_is_found(tmp_path, name, content):
    assert found_in(tmp_path, name, content)


@pytest.mark.parametrize(("name", "content"), HARMLESS, ids=[name for name, _ in HARMLESS])
def test_a_placeholder_or_a_public_value_is_not(tmp_path, name, content):
    assert found_in(tmp_path, name, content) is None


def test_a_certificate_counts_only_with_its_key(tmp_path):
    certificate, key = (path.read_text() for path in self_signed(tmp_path))
    assert found_in(tmp_path, "site.pem", certificate) is None
    assert found_in(tmp_path, "site.pem", certificate + key) == ("a private key", certificate.count("\n") + 1)


def test_files_that_there_is_no_time_for_are_counted(tmp_path):
    write_files(tmp_path, {"key": KEY})
    assert scan({"/app/key": tmp_path / "key"}, seconds=-1) == {"found": {}, "read": 0, "unread": 1}
