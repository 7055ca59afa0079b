"""`overrides`, `exclude`, `no-deps` and `pre`, solved by the real uv."""

import re

import pytest

from builder.errors import InputError, RefusedError
from builder.model.locking import Resolver
from tests.indexes import wheel

RAYS = {"ray", "click", "aiohttp"}


@pytest.fixture(autouse=True)
def releases(world):
    for version in ("1", "2", "3rc1"):
        world.pypi.add("lib", version, "x; extra == 'x'", "y; extra == 'y'")
    needs = {
        "x": [],
        "y": [],
        "new": ["lib[x]>=2"],
        "old": ["lib[y]<2"],
        "stuck": ["lib[x,y]==9"],
        "optional": ["lib[x]; extra == 'more'"],
        "haunted": ["ghost"],
        "strict": ["lib==2", "x==0.5", "ghost"],
        "plugin": ["ray<2.10"],
    }
    for name, requires in needs.items():
        world.pypi.add(name, "1", *requires)


def added(env):
    return " ".join(f"{pin.name}{pin.version}" for pin in env.pip if pin.name not in RAYS)


@pytest.mark.parametrize("table", ["packages", "envs.side"])
def test_each_key_is_inherited_and_binds_its_own_env_until_it_is_removed(world, table):
    def lock(rules):
        head = f'python = "{world.python}"\nray.version = ">=2.50"\n'
        world.write("_parent.toml", f'{head}[{table}]\npip = ["new"]\n{rules}')
        assert "stale" in world.refusal(RefusedError, check=True)
        *others, env = world.lock().all_envs.values()
        assert world.is_settled()
        assert not any(map(added, others))
        return added(env)

    world.write("app.toml", f'extends = "_parent.toml"\n[{table}]\nexclude = ["X"]')
    assert lock('overrides = ["lib<2"]') == "lib1 new1"
    assert lock("") == "lib2 new1"
    assert lock('pre = ["lib"]') == "lib3rc1 new1"
    assert lock("") == "lib2 new1"
    assert lock('exclude = ["lib"]') == "new1"
    assert lock('no-deps = ["new"]') == "new1"


@pytest.mark.parametrize(
    ("pip", "more", "locked"),
    [
        (["new", "old"], 'overrides = ["lib<2"]', "lib1 new1 old1 x1 y1"),
        (["stuck"], 'overrides = ["lib"]', "lib2 stuck1 x1 y1"),
        (["optional[more]"], 'overrides = ["lib<2"]', "lib1 optional1 x1"),
        (["optional", "lib"], 'overrides = ["lib<2"]', "lib1 optional1"),
        (["new"], "no-deps = [\"lib; sys_platform == 'darwin'\"]", "lib2 new1 x1"),
        (["new", "./lib-1.5-py3-none-any.whl"], 'overrides = ["lib"]', "lib1.5 new1 x1"),
        (["new"], 'overrides = ["./lib-1.5-py3-none-any.whl"]', "lib1.5 new1 x1"),
        (["lib"], 'pre = ["*"]', "lib3rc1"),
    ],
)
def test_a_rule_changes_only_what_it_names(world, pip, more, locked):
    world.write(*wheel("lib", "1.5", "x; extra == 'x'"))
    assert added(world.spec(*pip, more=more).lock().main) == locked


def test_pip_tools_takes_pre_and_refuses_the_other_rules(world):
    assert added(world.spec("lib", more='pre = ["lib"]').lock(resolver=Resolver.PIP_TOOLS).main) == "lib3rc1"
    world.spec("lib", more='exclude = ["x"]')
    assert "Use --resolver uv" in world.refusal(InputError, resolver=Resolver.PIP_TOOLS)


def test_pre_in_a_baked_env_is_not_held_back_by_the_main_env(world):
    lock = world.spec("lib", more='[envs.side]\npip = ["lib"]\npre = ["lib"]').lock()
    assert (added(lock.main), added(lock.envs["side"])) == ("lib2", "lib3rc1")


def test_a_rule_with_no_effect_or_a_surprising_one_gets_a_warning(world, caplog):
    world.pypi.add("ray", "2.61.0", "click>=8", "aiohttp; extra == 'default'")
    world.pypi.add("click", "7.0")
    overrides = "overrides = ['typo<2', 'click<8', 'lib<2', 'y; sys_platform == \"never\"']"
    rules = f"{overrides}\nexclude = ['tpyo', 'aiohttp', 'x', 'y']\npre = ['tyop']"
    world.spec("lib==2", "new", "y", more=rules, ray='version = "2.61.0"').lock()
    warnings = [re.sub(r"/\S*/app.toml:", "", r.message) for r in caplog.records if r.levelname == "WARNING"]
    assert [text.partition(". ")[0] for text in warnings] == [
        "lib==2 (7) gives way to an override, and is locked at 1",
        "y (9) is not installed, because exclude names it (12)",
        "11: Ray's own requirements rule out click 7.0",
        "11: nothing needs typo, and an override installs nothing",
        "11: this override's marker holds in no image",
        "13: nothing needs tyop, and pre installs nothing",
        "12: Ray itself requires aiohttp",
        "12: no pip package asks for tpyo, so excluding it has no effect",
    ]


@pytest.mark.parametrize(
    ("ray", "more", "said"),
    [
        ("2.20.0", 'overrides = ["aiohttp==3.12.7"]', 'add "aiohttp-event-loop" to allow'),
        ("2.58.0", 'exclude = ["jinja2"]', 'add "jinja2-undeclared" to allow'),
        ("2.58.0", 'overrides = ["ray==2.60.0"]', "Every env has the same Ray"),
        ("2.58.0", '[envs.side]\noverrides = ["ray==2.60.0"]', "Every env has the same Ray"),
        ("2.60.0", 'exclude = ["setuptools"]', "app.toml:9: these requirements clash"),
    ],
)
def test_no_rule_lifts_the_ray_table_a_known_incompatibility_or_conda(world, ray, more, said):
    world.pypi.add("aiohttp", "3.12.7")
    for version in ("2.20.0", "2.58.0"):
        world.pypi.add("ray", version, "aiohttp; extra == 'default'", "fastapi; extra == 'serve'")
    world.spec(more=more, ray=f'version = "{ray}"\nextras = ["default", "serve"]')
    assert said in world.refusal(RefusedError)


@pytest.mark.parametrize(
    ("table", "pip", "advice", "locked"),
    [
        ("packages", ["new", "lib==1"], '"lib==1" to overrides', "lib1 new1 x1"),
        ("envs.side", ["new", "old"], '"lib" to overrides', "lib2 new1 old1 x1 y1"),
        ("packages", ["haunted"], '"ghost" to exclude', "haunted1"),
        ("envs.side", ["plugin"], '"ray" to overrides', "plugin1"),
        (
            "packages",
            ["strict", "lib<2"],
            '"lib<2", "x" to overrides and "ghost" to exclude',
            "lib1 strict1 x1",
        ),
    ],
)
def test_following_a_conflicts_message_gives_a_lock(world, table, pip, advice, locked):
    spec = f'python = "{world.python}"\nray.version = "2.60.0"\n[{table}]\npip = {pip}\n'
    world.write("app.toml", spec)
    assert world.refusal(RefusedError).endswith(f"add {advice} in [{table}].")
    world.pypi.add("ray", "2.61.0")
    lists = re.findall(r'(".*?") to (\w+)', advice)
    world.write("app.toml", spec + "".join(f"{key} = [{entries}]\n" for entries, key in lists))
    env = [*world.lock().all_envs.values()][-1]
    assert (added(env), env.versions()["ray"]) == (locked, "2.60.0")
