"""The keys beyond plain packages: their mistakes, their inheritance, and what makes a lock stale."""

from contextlib import suppress

import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from builder.errors import InputError
from builder.project import Project
from builder.project.staleness import checksums
from tests.samples import write_files

HEAD = 'python = "3.11"\nray.version = "2.50"\n'
URL = 'url = "https://example.com/a", to = "/a"'


@pytest.mark.parametrize(
    ("line", "cause", "remedy"),
    [
        ('overrides = ["a"]', "unknown key overrides", "below [packages]"),
        ('packages.overrides = "a"', "must be a list", 'overrides = ["…"]'),
        ('packages.overrides = ["a=1"]', "not a requirement", "a==1"),
        ('packages.exclude = ["a<2"]', "not a package's name", "name alone"),
        ('envs.a.exclude = ["Ray"]', "ray cannot be excluded", "Every env"),
        ('packages.no-deps = ["ray"]', "Ray cannot run without", "exclude"),
        ("packages.pre = true", "must be a list", 'pre = ["*"]'),
        ('packages.pip = ["a --no-deps"]', "--no-deps", "in no-deps"),
        ('packages.pip = ["a --no-build-isolation"]', "--no-build-isolation", "isolated = false"),
        ('same-as = "head.toml"', "not an image's name", 'write "head"'),
        ("[sdists.zope.interface]", "unknown key", '[sdists."zope.interface"]'),
        ("sdists = { a = {}, A = {} }", "two tables of [sdists] name a", "Merge"),
        ("sdists.a.env.MAX_JOBS = 4", "must be text", "quotes"),
        ('sdists.a.config-settings.cmake.args = "x"', "must be text", "name with dots"),
        ('sdists.a.requires = ["b @ https://example.com/b.whl"]', "names an address", "flat source"),
        ('sources.pip = [{ name = "a", url = "wheels" }]', "not an http", "flat = true"),
        ('sources.pip = [{ name = "a", url = "file:///a", flat = true }]', "not an http", "its path"),
        ('sources.pip = [{ name = "pypi", url = "a", flat = true }]', "cannot be a flat", "another name"),
        ('sources.pip = ["wheels"]', "list of tables", "[[sources.pip]]"),
        ("[download]", "list of tables", "[[download]]"),
        ('download = [{ to = "/a" }]', "has no source", "url, git, hf and image"),
        ('download = [{ image = "a", to = "/a" }]', "download.path is missing", "Add path"),
        (f'download = [{{ {URL}, rev = "1" }}]', "rev does not apply", "sha256"),
        (f"download = [{{ {URL}, strip = 1 }}]", "strip applies only", "unpack = true"),
        (f"download = [{{ {URL}, strip = -1 }}]", "cannot be -1", "at least 0"),
        (f'download = [{{ {URL}, sha256 = "abc" }}]', "not a SHA-256", "sha256sum"),
        ('copy = [{ from = "a", to = "/a", mode = "+x" }]', "not a mode", "755"),
        ('run = [{ command = "a", user = "me" }]', "cannot be 'me'", "'root' or 'ray'"),
        ('runtime.entrypoint = "tini"', "must be a list", 'entrypoint = ["…"]'),
        ('runtime.labels = { a.b = "c" }', "must be text", "name with dots"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_remedy(load, line, cause, remedy):
    with pytest.raises(InputError) as raised:
        load(HEAD + line)
    assert str(raised.value).startswith("spec.toml:3: ")
    assert cause in raised.value.cause
    assert remedy in raised.value.remedy


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ('ray.version = "2.50"', "spec.toml:1: python is missing"),
        ('python = "3.11"\n[ray]', "spec.toml:2: ray.version is missing"),
        (HEAD + 'ray.wheel = "ray.whl"', "version and wheel are both set"),
        ('python = "base"', "spec.toml:1: .* needs a base image"),
        ('python = "base"\nbase.image = "a"\n[envs.a]', "spec.toml:3: envs needs conda's Python"),
    ],
)
def test_an_image_needs_one_python_and_one_ray(load, spec, message):
    with pytest.raises(InputError, match=message):
        load(spec)


@pytest.mark.parametrize(
    ("head", "cause", "remedy"),
    [
        (None, "'head', which is no image", "Choose from: other"),
        ('same-as = "other"', "head is itself same-as other", 'Write same-as = "other"'),
        ('same-as = "worker"', "head is itself same-as worker", "Remove same-as from"),
        (f'platforms = ["linux/arm64"]\n{HEAD}', "head is not made for linux/amd64", "head.toml"),
    ],
)
def test_same_as_needs_a_leader_that_follows_none_and_has_the_platform(tmp_path, head, cause, remedy):
    specs = {"worker": 'same-as = "head"\nplatforms = ["linux/amd64"]', "head": head, "other": HEAD}
    write_files(tmp_path / "images", {f"{name}.toml": text for name, text in specs.items() if text})
    with pytest.raises(InputError, match=f"worker.toml:1: .*{cause}") as raised:
        Project(tmp_path).definition("worker")
    assert remedy in raised.value.remedy


def test_a_wheel_replaces_an_inherited_version_and_a_follower_may_share_that_parent(tmp_path):
    specs = {"_parent": HEAD, "head": 'ray.wheel = "ray.whl"', "worker": 'same-as = "head"'}
    files = {
        f"{name}.toml": 'extends = "_parent.toml"\n' * (name[0] != "_") + text for name, text in specs.items()
    }
    write_files(tmp_path / "images", files)
    ray = Project(tmp_path).definition("worker").leader.definition.spec.ray
    assert (ray.version, ray.wheel) == (None, "ray.whl")


@pytest.mark.parametrize(
    ("one", "other", "parts"),
    [
        ('packages.overrides = ["a_b<2", "c"]', 'packages.overrides = ["c", "A.b < 2"]', []),
        ('envs.a.exclude = ["a_b"]', 'envs.a.exclude = ["A-b"]', []),
        ('envs.a.exclude = ["b"]', 'envs.a.pre = ["b"]', ["envs.a.overruled"]),
        ('packages.pip = ["a"]', 'packages.no-deps = ["a"]', ["packages.overruled"]),
        ("[sdists.a_b]", '[sdists.A-b]\nenv = { A = "1" }', []),
        ("[sdists.a]", "[sdists.a]\nisolated = false", ["sdists.a"]),
        ("[sdists.a]", '[sdists.a]\nrequires = ["b"]', ["sdists.a"]),
        ("[sdists.a]", '[sdists.a]\napt = ["g++"]', ["apt tools"]),
        ('[[sources.pip]]\nname = "a"', '[[sources.pip]]\nname = "a"\nflat = true', ["sources.flat"]),
    ],
)
def test_only_a_change_of_meaning_makes_a_part_stale(load, one, other, parts):
    changed = checksums(load(HEAD + one)).items() ^ checksums(load(HEAD + other)).items()
    assert sorted({part for part, _ in changed}) == parts


KEYS = (
    "same-as ray.wheel packages.overrides packages.exclude packages.no-deps envs.a.pre sdists sdists.a "
    "sdists.a.requires sdists.a.conda sdists.a.env sdists.a.config-settings sources.pip sources.apt download"
)
WORDS = st.sampled_from(
    ["name", "url", "flat", "to", "sha256", "strip", "a", "*", "ray", "a.whl", "https://["]
)
VALUES = st.recursive(
    WORDS | st.text("a1<=;@[]-/. #", max_size=8) | st.booleans() | st.integers(-1, 200) | st.just(3.10),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS.split()), VALUES)
def test_any_value_is_read_or_refused_with_no_crash(load, key, value):
    for part in reversed(key.split(".")):
        value = {part: value}
    with suppress(InputError):
        checksums(load(tomlkit.dumps({"python": "3.11", "ray": {"version": "2.50"}} | value)))
