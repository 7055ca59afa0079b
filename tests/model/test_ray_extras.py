import pytest

from builder.model.ray_extras import Extras

DATA = ["pandas", "PyArrow", "fsspec", "numpy"]


def test_an_extra_is_present_if_it_or_a_wider_one_was_asked_for():
    extras = Extras("2.44.1", ["serve"])
    assert [name for name in ("serve", "default", "client", "data") if name in extras] == [
        "serve",
        "default",
        "client",
    ]


def test_an_extra_is_present_if_its_packages_are():
    assert "data" in Extras("2.44.1", ["default"], DATA)
    assert "data" not in Extras("2.44.1", ["default"], DATA[1:])


@pytest.mark.parametrize(
    ("ray", "lacking"), [("2.42.1", []), ("2.43.0", ["pydantic"]), ("3.0.0.dev0", ["pydantic"])]
)
def test_what_an_extra_requires_depends_on_the_release(ray, lacking):
    assert Extras(ray, [], [*DATA, "requests", "tensorboardX"]).lacking("train") == lacking
