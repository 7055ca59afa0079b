import codecs
import json

import jsonschema
import pytest

from builder.errors import InputError
from builder.stages.spec.load import load_definition
from builder.stages.starter import json_schema

MINIMAL = 'python = "3.11"\n[ray]\nversion = "2.44.1"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(spec, **files):
        for name, content in {"spec.toml": spec, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_definition(tmp_path / "spec.toml")

    return load


def placed(wanted):
    return [(each.text, str(each.origin)) for each in wanted]


@pytest.mark.parametrize(
    ("spec", "message", "remedy"),
    [
        ('python = "3.11"\n[ray\n', "spec.toml:2: broken TOML", "Correct the syntax"),
        ('python = "3.11"\nx = [\n', "spec.toml:2: broken TOML", "Correct the syntax"),
        (
            MINIMAL.replace('"3.11"', "3.10"),
            "spec.toml:1: python = 3.10 is the number 3.1",
            'python = "3.10"',
        ),
        (MINIMAL.replace("python", "pyton"), "spec.toml:1: unknown key pyton", "Did you mean python?"),
        (MINIMAL + "[packages]\npip_files = []", "spec.toml:5: unknown key packages.pip_files", "pip-files"),
        (MINIMAL + '[envs.a]\nfiel = "x"', "spec.toml:5: unknown key envs.a.fiel", "Did you mean file?"),
        (MINIMAL + '[[run]]\ncommand = ""\n[[run]]\ncomand = ""', "spec.toml:7: unknown key", "command"),
        (MINIMAL + "default = false", "spec.toml:4: unknown key ray.default", "top of the file"),
        ('python = "3.11"', "spec.toml:1: ray is missing", "[ray]"),
        (MINIMAL + 'extras = "serve"', "spec.toml:4: ray.extras must be a list", "square brackets"),
        (MINIMAL.replace("2.44.1", "latest"), "spec.toml:3: ray.version: 'latest' is no version", ">=2.50"),
        ('platforms = ["linux/riscv"]\n' + MINIMAL, "spec.toml:1: platforms cannot be", "linux/arm64"),
        (MINIMAL + '[envs."../x"]', "spec.toml:4: envs.../x: '../x' is not a safe env name", "letters"),
        (MINIMAL + "[envs.base]", "spec.toml:4: envs.base: the env name 'base' is reserved", "another"),
        (MINIMAL + '[packages]\npip = [\n"a",\n"b=1"]', "spec.toml:7: 'b=1' is not a requirement", "name=="),
        (MINIMAL + '[packages]\napt = ["git; id"]', "spec.toml:5: packages.apt", "one package"),
        (MINIMAL + '[packages]\npip-files = ["no.txt"]', "spec.toml:5: cannot read no.txt", "relative"),
        (MINIMAL + '[envs.a]\nfile = "no.yml"', "spec.toml:5: cannot read no.yml", "relative"),
        (MINIMAL + '[runtime]\nworkdir = "app"', "spec.toml:5: runtime.workdir", "in full"),
        (MINIMAL + '[runtime]\npython-path = ["/a\\nimport os"]', "spec.toml:5: runtime.python-path", "full"),
        ('extends = "spec.toml"\n' + MINIMAL, "spec.toml:1: extends goes in a circle", "Remove"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_remedy(load, spec, message, remedy):
    with pytest.raises(InputError) as raised:
        load(spec)
    assert str(raised.value).startswith(message)
    assert remedy in raised.value.remedy


@pytest.mark.parametrize("key", ["proxy", "pip-index"])
def test_an_address_with_a_password_is_refused_without_repeating_it(load, key):
    with pytest.raises(InputError) as raised:
        load(MINIMAL + f'[runtime]\n{key} = "http://me:hunter2@pkgs.example.com"')
    assert "Secret" in raised.value.remedy
    assert "hunter2" not in str(raised.value)


def test_extends_merges_tables_appends_lists_and_keeps_each_items_place(load):
    parent = MINIMAL + '[packages]\npip = ["a"]\npip-files = ["r.txt"]\n[runtime]\nenv = {A = "1", B = "1"}'
    child = 'extends = "base/_p.toml"\npython = "3.12"\n[packages]\npip = ["b"]\n[runtime.env]\nB = "2"'
    definition = load(child, **{"base/_p.toml": parent, "base/r.txt": "\nc"})
    assert (definition.spec.python, definition.spec.runtime.env) == ("3.12", {"A": "1", "B": "2"})
    assert placed(definition.envs["main"].pip) == [
        ("a", "base/_p.toml:5"),
        ("b", "spec.toml:4"),
        ("c", "base/r.txt:2"),
    ]


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_a_requirements_file_reads_the_same_however_it_was_saved(load, save):
    text = "# café\nnumpy>=1 \\\n  --hash=sha256:00  # why\n-r more.txt\n-c limits.txt\n"
    files = {"r.txt": save(text), "more.txt": "lz4", "limits.txt": "grpcio<2"}
    env = load(MINIMAL + '[packages]\npip-files = ["r.txt"]', **files).envs["main"]
    assert placed(env.pip) == [("numpy>=1", "r.txt:2"), ("lz4", "more.txt:1")]
    assert placed(env.constraints) == [("grpcio<2", "limits.txt:1")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-r r.txt", "includes itself"),
        ("--index-url https://me:hunter2@pkgs.example.com", "option --index-url"),
        ("-ihttps://me:hunter2@pkgs.example.com", "option -i"),
        ("x @ https://me:hunter2@pkgs.example.com/x.whl", "URL or path"),
    ],
)
def test_a_line_that_cannot_be_locked_is_never_dropped(load, line, message):
    with pytest.raises(InputError, match=f"r.txt:2: .*{message}") as raised:
        load(MINIMAL + '[packages]\npip-files = ["r.txt"]', **{"r.txt": f"six\n{line}"})
    assert "hunter2" not in str(raised.value)


def test_an_environment_file_gives_conda_pip_and_variables_as_written(load):
    text = """\
dependencies:
  - numpy=1.26
  - sel(osx): lldb
  - clang  # [osx]
  - gdb  # [linux]
  - pip:
      - humanize  # why
      - pywin32  # [win]
variables:
  V: 1.10
  ON: yes
"""
    env = load(MINIMAL + '[envs.a]\nfile = "e.yml"', **{"e.yml": text}).envs["a"]
    assert placed(env.conda) == [("numpy=1.26", "e.yml:2"), ("gdb", "e.yml:5")]
    assert placed(env.pip) == [("humanize", "e.yml:7")]
    assert env.variables == {"V": "1.10", "ON": "yes"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies:\n\t- a", "e.yml:2: broken YAML"),
        ("name: a\ndependancies: []", "e.yml:2: unknown key"),
        ("dependencies: numpy", "e.yml:1: dependencies must be a list"),
        ("variables:\n  A B: 1", "e.yml:2: 'A B' is not a variable name"),
        ("", "e.yml: the file is empty"),
    ],
)
def test_a_broken_environment_file_is_named_with_its_line(load, text, message):
    with pytest.raises(InputError, match=message):
        load(MINIMAL + '[envs.a]\nfile = "e.yml"', **{"e.yml": text})


def test_the_schema_takes_a_spec_and_rejects_a_misspelt_key():
    schema = json.loads(json_schema())
    jsonschema.validate({"python": "3.11", "copy": [{"from": "a", "to": "/a"}]}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"packages": {"pip_files": []}}, schema)
