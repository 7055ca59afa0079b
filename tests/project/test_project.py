import pytest

from builder.errors import InputError
from builder.model.platform import Platform
from builder.project import Project, Selection
from tests.samples import MINIMAL, write_files


@pytest.fixture
def project(tmp_path):
    specs = {"serve": MINIMAL, "large": "default = false\n" + MINIMAL, "_common": ""}
    write_files(tmp_path, {f"images/{name}.toml": text for name, text in specs.items()})
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("selection", "names"),
    [(Selection(), ["serve"]), (Selection(all=True), ["large", "serve"]), (Selection(["large"]), ["large"])],
)
def test_an_image_that_is_no_default_is_taken_only_on_request(project, selection, names):
    assert [definition.name for definition, _ in project.select(selection)] == names


def test_a_misspelt_name_gets_the_nearest(project):
    with pytest.raises(InputError, match="there is no image serv") as raised:
        project.select(Selection(["serv"]))
    assert raised.value.remedy == "Did you mean serve?"


def test_a_spec_with_an_unsafe_name_is_pointed_at(project):
    write_files(project.root, {"images/My $(app).toml": MINIMAL})
    with pytest.raises(InputError, match=r"app\)\.toml: .* is not a safe image name"):
        project.select(Selection())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"format": 1,\n<<<<<<< HEAD\n', "lock.json:3: .* merge conflict"),
        ("", "lock.json:1: the lock is damaged"),
        ("[" * 100_000, "the lock is damaged"),
        ('{"format": 1}', "damaged at platform"),
        ('{"format": 99}', "has format 99"),
    ],
    ids=["conflict", "empty", "deep", "partial", "newer"],
)
def test_a_lock_that_cannot_be_used_names_the_cause(project, text, message):
    write_files(project.root, {"lockfiles/serve/linux-amd64/lock.json": text})
    with pytest.raises(InputError, match=message):
        project.read_lock("serve", Platform.AMD64)
