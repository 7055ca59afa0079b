DOCKERFILE = """\
# syntax=docker/dockerfile:1
ARG RAY=2.44.1
FROM golang AS tools
FROM --platform=linux/amd64 rayproject/ray:${RAY}-py310
USER root
RUN --mount=type=cache,target=/var/cache/apt apt-get update \\
    # why
    && apt-get install -y --no-install-recommends git libgl1=1.3-1 \\
    && make install \\
    && rm -rf /var/lib/apt/lists/*
ENV MODE="a b" PYTHONPATH=/srv/app:$PYTHONPATH
ENV HF_TOKEN hunter2
WORKDIR /srv
COPY requirements.txt .
RUN ["pip", "install", "--no-cache-dir", "-r", "requirements.txt", "lz4"]
copy --chown=ray app/ app/
COPY --from=tools /bin/tool /bin/
RUN <<EOF
pip install -e ./app
EOF
CMD ["serve"]
"""
FILES = {
    "requirements.txt": "six",
    "app/pyproject.toml": '[project]\nname = "app"\ndependencies = ["humanize"]',
}


def test_a_dockerfile_gives_its_packages_files_and_settings(translate):
    imported = translate("Dockerfile", DOCKERFILE, **FILES)
    spec = imported.spec
    assert (spec["python"], spec["ray"]["version"]) == ("3.10", "2.44.1")
    assert spec["packages"] == {"pip": ["../app", "six", "lz4"], "apt": ["git", "libgl1"]}
    assert spec["runtime"] == {"workdir": "/srv", "python-path": ["/srv/app"], "env": {"MODE": "a b"}}
    assert spec["copy"] == [
        {"from": "../requirements.txt", "to": "/srv/requirements.txt"},
        {"from": "../app", "to": "/srv/app"},
    ]
    assert [line for line, _ in imported.left_out] == [3, 5, 9, 12, 17, 21]
    assert "hunter2" not in f"{imported}"


def test_another_base_is_listed_and_still_gives_its_python(translate):
    imported = translate("Dockerfile", "FROM python:3.12-slim\nRUN pip install ray[serve]==2.50.0")
    assert (imported.spec["python"], imported.spec["ray"]["version"]) == ("3.12", "2.50.0")
    assert imported.left_out == [(1, "python:3.12-slim")]


def test_neither_a_secret_argument_nor_a_proxy_reaches_the_spec(translate):
    text = "FROM rayproject/ray\nARG TOKEN=hunter2\nENV http_proxy=http://proxy:1\nRUN fetch $TOKEN"
    imported = translate("Dockerfile", text)
    assert imported.left_out == [(3, "http_proxy=http://proxy:1"), (4, "fetch $TOKEN")]
    assert "runtime" not in imported.spec
