import pytest

from builder.errors import RefusedError
from builder.stages.lock.pip.sdists import read_build_needs
from tests.indexes import sdist


def needs(tmp_path, files):
    filename, content = sdist("lib", "1", files)
    (tmp_path / "file").write_bytes(content)
    return read_build_needs(tmp_path / "file", filename)


@pytest.mark.parametrize(
    ("files", "more"),
    [
        ({"setup.py": "setup(setup_requires=['pbr'])"}, ["pbr"]),
        ({"setup.py": "NEEDS = 'cffi>=1'\nsetup(setup_requires=NEEDS)"}, ["cffi>=1"]),
        ({"setup.py": "print 'Python 2'", "setup.cfg": "[options]\nsetup_requires =\n  pbr\n"}, ["pbr"]),
        (
            {"setup.py": "setup(setup_requires=computed())", "docs/setup.cfg": "[options]\nsetup_requires=x"},
            [],
        ),
    ],
)
def test_an_old_sdists_needs_are_read_without_running_it(tmp_path, files, more):
    assert needs(tmp_path, files).requirements == ["setuptools", "wheel", *more]


@pytest.mark.parametrize("text", ["[", "build-system = 1", "[build-system]\nrequires = 'x'"])
def test_a_broken_pyproject_is_refused_by_the_files_name(tmp_path, text):
    with pytest.raises(RefusedError, match=r"cannot read lib-1\.tar\.gz"):
        needs(tmp_path, {"pyproject.toml": text})
