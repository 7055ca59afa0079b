import json
import os
import random
import subprocess
import tarfile

import pytest

from builder.adapters.engine import connect, unique_name
from builder.errors import InputError
from builder.formats.dockerignore import Ignored
from tests.samples import SAVES, write_files
from tests.servers import program

FOLDERS = ["", "a/", "a/b/", "a/b/a/", "src/", "src/b/", "é x/"]
NAMES = ["k.pem", "ab", "B", ".env", "#c", "[a]", "a+1", "!d", "*"]
TREE = [folder + name for folder in FOLDERS for name in NAMES]
PARTS = [
    "a",
    "a",
    "b",
    "src",
    "src",
    "*",
    "*",
    "**",
    "**",
    "*.pem",
    "k.pem",
    "?",
    "a?",
    "a**",
    "**b",
    "**.pem",
]
PARTS += [
    "[a-b]",
    "[^a]*",
    "[!a]*",
    "[[:upper:]]",
    r"\[a\]",
    "[a]",
    r"\*",
    "a+1",
    "a+*",
    ".*",
    "#c",
    r"\!d",
    "!d",
]
PARTS += ["é x", "? x", "..", ".", "", "A", "a*b", "**a**", r"*\d"]
MALFORMED = ["!", "[", "a[", "[]", "[a-]", "a/[b-a]", "a\\", r"src\main", "*.[ch"]


def selected(folder, rules, files=TREE):
    write_files(folder, dict.fromkeys(files, "") | {".dockerignore": rules})
    return {path for path in Ignored(folder).walk(folder) if path in files}


def random_rules(seed):
    chance = random.Random(seed)

    def line():
        pattern = "/".join(chance.choices(PARTS, k=chance.choice([1, 1, 2, 2, 3])))
        start = chance.choice(["", "", "", "", "/", "./", " ", "#", "!", "!", "!", "! /"])
        return start + pattern + chance.choice(["", "", "/", " "])

    lines = [chance.choice(["", "*", "**/*.pem", "a"]), *(line() for _ in range(chance.randint(2, 6)))]
    return chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines)


def selected_by_docker(folder, rules):
    """The files that the engine copies, or None if Docker refuses the rules."""
    # The classic builder skips an excluded folder unless a ! line starts with its name. These lines match
    # nothing, and make it look everywhere, as BuildKit does.
    everywhere = "".join(f"\n!{each}nothing" for each in FOLDERS)
    write_files(folder, dict.fromkeys(TREE, "") | {".dockerignore": rules + everywhere})
    tag, command = unique_name("ignore"), [program("docker"), "build", "--quiet", "--force-rm", "--file=-"]
    done = subprocess.run(
        [*command, f"--tag={tag}", folder],
        input="FROM scratch\nCOPY . /x/\n",
        env=os.environ | {"DOCKER_BUILDKIT": "0"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        assert "pattern" in done.stderr, done.stderr
        return None
    try:
        saved = folder.with_name(f"{folder.name}.tar")
        saved.write_bytes(b"".join(connect().api.get_image(tag)))
    finally:
        connect().remove_image(tag)
    with tarfile.open(saved) as image:
        (layer,) = json.load(image.extractfile("manifest.json"))[0]["Layers"]
        with tarfile.open(fileobj=image.extractfile(layer)) as files:
            return {name.removeprefix("x/") for name in files.getnames()} & set(TREE)


@pytest.mark.engine
@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 100))]
)
def test_random_rules_select_what_docker_selects(tmp_path, seed):
    rules = random_rules(seed)
    try:
        ours = selected(tmp_path / "ours", rules)
    except InputError:
        ours = None
    assert ours == selected_by_docker(tmp_path / "dockers", rules), rules


@pytest.mark.engine
@pytest.mark.parametrize("line", MALFORMED)
def test_docker_refuses_the_malformed_patterns_too(tmp_path, line):
    assert selected_by_docker(tmp_path / "context", line) is None


@pytest.mark.parametrize("line", MALFORMED)
def test_a_malformed_pattern_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(InputError, match=r"\.dockerignore:2: .* is not a pattern"):
        selected(tmp_path, f"# first\n{line}\n", [])


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("**/*.key\n!lib", {"lib/a.py", "top.py"}),
        ("*\n!lib", {"lib/a.py", "lib/in/a.key"}),
        ("*\n!lib\n**/*.key", {"lib/a.py"}),
        ("*\n!**/*.py", {"lib/a.py", "top.py"}),
        ("/lib/../top.py\n../lib", {"lib/a.py", "lib/in/a.key"}),
    ],
)
@pytest.mark.parametrize("save", SAVES)
def test_an_exception_brings_back_only_what_it_matches_or_what_lies_in_a_folder_that_it_brought_back(
    tmp_path, rules, kept, save
):
    assert selected(tmp_path, save(rules), ["lib/a.py", "lib/in/a.key", "top.py"]) == kept
