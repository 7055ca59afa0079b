"""`[ray] wheel`, for nightlies and a team's own builds."""

import pytest

from builder.errors import InputError, RefusedError
from builder.model.platform import Platform
from tests.indexes import Files, sha256, wheel


@pytest.fixture
def site():
    with Files() as server:
        yield server


@pytest.fixture
def publish(world, site):
    def publish(name="ray", version="3.0.0.dev0", tag="{cp}-{cp}-linux_{machine}", code="", content=None):
        """Both beside the spec and on the site. Returns its name, with {machine}, and its hash."""
        machine, needs = (
            world.platform.machine,
            ("click", "fastapi; extra == 'serve'", "aiohttp; extra == 'default'"),
        )
        tag = tag.format(cp=f"cp{world.python.replace('.', '')}", machine=machine)
        filename, built = wheel(name, version, *needs, tag=tag, code=code)
        site.files[f"/{filename}"] = content or built
        world.write(filename, content or built)
        return filename.replace(machine, "{machine}"), sha256(built)

    return publish


def rays(lock):
    return {pin.sha256 for env in lock.all_envs.values() for pin in env.pip if pin.name == "ray"}


def test_a_nightly_replaces_an_inherited_version_in_every_env_and_moves_on_upgrade(world, site, publish):
    filename, first = publish()
    world.write("_parent.toml", '[ray]\nversion = "2.60.0"\nextras = ["serve"]')
    ray = f'wheel = "{site.url}/{filename}"'
    lock = world.spec(ray=ray, top='extends = "_parent.toml"', more="[envs.side]").lock()
    assert (lock.ray.version, rays(lock)) == ("3.0.0.dev0", {first})
    assert [pin.name for pin in lock.envs["side"].pip] == ["click", "fastapi", "ray"]
    assert "127.0.0.1" not in world.written()
    assert world.fetch_afresh()

    _, second = publish(code="tomorrow = True")
    with pytest.raises(RefusedError, match="wrong hash") as raised:
        world.fetch_afresh()
    assert raised.value.remedy.endswith("imagebuild lock --upgrade-package ray")
    assert world.is_settled()
    assert rays(world.lock(upgrade=True)) == {second}
    assert world.fetch_afresh()


def test_a_wheel_beside_the_spec_outlasts_an_override_and_makes_the_lock_stale_when_rebuilt(world, publish):
    world.pypi.add("plugin", "1", "ray[serve]<3")
    filename, first = publish()
    ray = f'wheel = "{filename}"'
    assert 'add "ray" to overrides' in world.spec("plugin", ray=ray).refusal(RefusedError)
    lock = world.spec("plugin", ray=ray, more='overrides = ["ray"]').lock()
    assert (rays(lock), "fastapi" in lock.main.versions()) == ({first}, True)
    assert str(world.root) not in world.written()

    _, second = publish(code="patched = True")
    assert "stale" in world.refusal(RefusedError, check=True)
    assert rays(world.lock()) == {second}
    assert world.fetch_afresh()


def test_each_platform_locks_and_fetches_its_own_wheel(world, site, publish):
    world.platform = next(each for each in Platform if each is not world.platform)
    filename, locked = publish()
    world.spec(ray=f'wheel = "{site.url}/{filename}"', top='platforms = ["linux/amd64", "linux/arm64"]')
    assert rays(world.lock()) == {locked}
    assert world.fetch_afresh()


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"tag": "cp39-cp39-linux_{machine}"}, "Name the wheel for cp3"),
        ({"tag": "{cp}-{cp}-linux_s390x"}, "with {machine} in place of"),
        ({"name": "other"}, "Name a .whl file of ray"),
        ({"content": b"<html>Sign in"}, "no zip archive"),
        ({"version": "2.8.0"}, "the oldest that imagebuild supports"),
    ],
)
def test_a_wheel_that_cannot_be_used_is_named_with_its_line(world, site, publish, wrong, said):
    message = world.spec(ray=f'wheel = "{site.url}/{publish(**wrong)[0]}"').refusal(
        (InputError, RefusedError)
    )
    assert "app.toml:4: " in message
    assert said in message
