import pytest

from builder.stages.spec.load import load_definition
from tests.stages.spec.samples import write_files


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(spec, **files):
        write_files(tmp_path, {"spec.toml": spec, **files})
        return load_definition(tmp_path / "spec.toml")

    return load
