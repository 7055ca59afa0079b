import pytest

from builder.errors import InputError
from builder.project.staleness import checksums
from tests.samples import MINIMAL, SAVES, placed, texts

SPEC = MINIMAL + '[envs.a]\nfile = "e.yml"'
CLEAN = "dependencies:\n- numpy=1.26.4\n- zlib=1.3.1\n- pip:\n  - dm-tree==0.1.8\n"
EXPORT = """\
name: work
channels: [conda-forge]
dependencies:
  - conda-forge::zlib=1.3.1=hb9d3cd8_2  # why
  - numpy=1.26.4=py311h64a7726_0
  - pip:
      - DM_tree == 0.1.8
prefix: C:\\Users\\me\\envs\\work
"""


def test_conda_pip_and_variables_are_taken_as_written(load):
    text = """\
dependencies:
  - numpy=1.26
  - sel(osx): lldb
  - clang  # [osx or win]
  - gdb  # [linux]
  - blas=1.0=mkl  # [not win]
  -
  - pip:
      - humanize  # why
      - pywin32  # [win]
variables:
  V: 1.10
  ON: yes
"""
    env = load(SPEC, **{"e.yml": text}).envs["a"]
    assert placed(env.conda) == [("numpy=1.26", "e.yml:2"), ("gdb", "e.yml:5"), ("blas=1.0=mkl", "e.yml:6")]
    assert placed(env.pip) == [("humanize", "e.yml:9")]
    assert env.variables == {"V": "1.10", "ON": "yes"}


@pytest.mark.parametrize("save", SAVES)
def test_an_export_has_the_clean_files_lock(load, save, caplog):
    assert checksums(load(SPEC, **{"e.yml": save(EXPORT)})) == checksums(load(SPEC, **{"e.yml": CLEAN}))
    assert not caplog.messages


def test_an_export_keeps_its_choice_of_cuda(load):
    text = "dependencies: [pytorch=2.5.1=cuda126_py311_303, zlib=1.3.1=h1_2]"
    assert texts(load(SPEC, **{"e.yml": text}).envs["a"].conda) == ["pytorch=2.5.1=*cuda*", "zlib=1.3.1"]


def test_only_a_channel_that_the_spec_lacks_gets_a_warning(load, caplog):
    load(SPEC + '\n[sources]\nconda = ["corp"]', **{"e.yml": "channels:\n- corp\n- defaults\n- nodefaults"})
    assert [message.partition(",")[0] for message in caplog.messages] == ["e.yml:3: this channel is not used"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies:\n\t- a", "e.yml:2: this is not valid YAML"),
        ("name: a\ndependancies:\n- a", "e.yml:2: unknown key"),
        ("pip: [a]", "e.yml:1: unknown key pip"),
        ("dependencies: [a]\ndependencies: [b]", "e.yml:2: dependencies is given twice"),
        ("dependencies: numpy", "e.yml:1: dependencies must be a list"),
        ("variables:\n  A B: 1", "e.yml:2: 'A B' is not a variable name"),
        ("numpy==1\nsix", "must be a mapping"),
        ("dependencies: " + "[" * 200, "nested more than"),
        ("", "e.yml: the file is empty"),
    ],
)
def test_a_broken_file_is_named_with_its_line(load, text, message):
    with pytest.raises(InputError, match=message):
        load(SPEC, **{"e.yml": text})
