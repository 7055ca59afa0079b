from builder.errors import InputError, RefusedError
from tests.apt_repositories import deb


def runs(*lists):
    """Each list is on the third line of its table."""
    return "".join(f'[[run]]\ncommand = "true"\napt = {listed}\n' for listed in lists)


def tools(locked, *texts):
    return {pin.name: pin.group for pin in locked.tools_for(texts)}


def test_each_list_of_tools_has_its_whole_closure_beyond_the_image(image):
    image.archive.add(deb("git"), deb("cmake", depends="git, binutils, libuv"), deb("libuv"))
    lists = runs(["cmake"], ["libuv", "gcc"], ["curl", "git"])
    locked = image.spec(f'packages.apt = ["git"]\nsdists.x.apt = ["make"]\n{lists}').solve(compilers=True)
    assert tools(locked, "cmake") == {"cmake": "tool", "libuv": "tool", "binutils": "build"}
    assert tools(locked, "gcc", "libuv") == {"gcc": "build", "libuv": "tool", "binutils": "build"}
    assert tools(locked, "make") == {"make": "build"}
    assert sorted(map(len, locked.tools.values())) == [0, 1, 3, 3]
    assert len({pin.name for pin in locked.packages}) == len(locked.packages)


def test_tools_may_conflict_with_those_of_another_list_and_with_the_compilers(image):
    image.archive.add(deb("one", conflicts="other, gcc"), deb("other"))
    locked = image.spec(runs(["one"], ["other"])).solve(compilers=True)
    assert [pin.name for pin in locked.group("tool")] == ["one", "other"]


def test_a_tool_keeps_its_version(image):
    image.archive.add(deb("cmake", "1.0"))
    old = image.spec(runs(["cmake"])).solve()
    image.archive.add(deb("cmake", "2.0"))
    assert image.solve(keep=old) == old
    assert image.solve().group("tool")[0].version == "2.0"


def test_lists_share_an_exact_version_and_cannot_ask_for_two(image):
    image.archive.add(deb("cmake", "1.0"), deb("cmake", "2.0"))
    locked = image.spec(runs(["cmake"], ["cmake=1.0"])).solve()
    assert [pin.version for pin in locked.group("tool")] == ["1.0"]
    message = image.spec(runs(["cmake=1.0"], ["cmake=2.0"])).refusal(RefusedError)
    assert "app.toml:8: cmake=2.0 is asked for here, and cmake=1.0 at" in message


def test_a_tool_that_cannot_be_installed_is_named_with_its_line(image):
    image.archive.add(deb("rival", conflicts="curl"))
    assert "app.toml:8: Debian bookworm" in image.spec(runs(["make"], ["absent"])).refusal(InputError)
    assert "app.toml:8: these packages" in image.spec(runs(["make"], ["rival"])).refusal(RefusedError)
