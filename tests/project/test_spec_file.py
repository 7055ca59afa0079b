import pytest

from builder.errors import InputError
from tests.samples import MINIMAL, SAVES, placed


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
        (MINIMAL.replace("= ", "=\u00a0"), "spec.toml:1: broken TOML", "no-break space"),
        (f"```toml\n{MINIMAL}```", "spec.toml:1: broken TOML", "Markdown"),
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
        (MINIMAL + '[packages]\npip = [\n"a",\n"b=1"]', "spec.toml:7: 'b=1' is not a requirement", "b==1"),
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


def test_extends_has_a_depth_limit(load):
    chain = {f"{n}.toml": f'extends = "{n + 1}.toml"' for n in range(40)}
    with pytest.raises(InputError, match="more than 32 files deep"):
        load('extends = "0.toml"', **chain)


@pytest.mark.parametrize("save", SAVES)
def test_a_spec_reads_the_same_however_it_was_saved(load, save):
    text = "# café\n" + MINIMAL + '[packages]\npip = ["six"]\n'
    assert load(save(text)) == load(text)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n# caf\xe9", "spec.toml:2: the file is not UTF-8"),
        (MINIMAL.encode("utf-16-le"), "it holds NULs"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 16_000_001, "larger than 16 MB"),
    ],
    ids=["latin-1", "utf-16 without a BOM", "deep", "large"],
)
def test_what_is_no_spec_at_all_is_refused(load, data, message):
    with pytest.raises(InputError, match=message):
        load(data)


@pytest.mark.parametrize("table", ["packages", "envs.a"])
@pytest.mark.parametrize("key", ["conda", "pip", "constraints"])
def test_the_limit_on_requirements_counts_every_list_and_every_parent(load, table, key):
    def spec(count):
        return f'extends = "parent.toml"\n[{table}]\n{key} = {[f"p{n}" for n in range(count)]}\n'

    parent = {"parent.toml": f"{MINIMAL}[{table}]\nconda = {[f'c{n}' for n in range(4990)]}\n"}
    env = list(load(spec(10), **parent).envs.values())[-1]
    assert len(env.conda + env.pip + env.constraints) == 5000
    with pytest.raises(InputError, match=r"spec\.toml:3: there are more than 5,000"):
        load(spec(11), **parent)


def test_the_limit_on_run_commands_counts_a_parents_too(load):
    run = '[[run]]\ncommand = "true"\n'
    with pytest.raises(InputError, match=r"more than 100 \[\[run\]\] tables"):
        load(f'extends = "parent.toml"\n{run * 51}', **{"parent.toml": MINIMAL + run * 50})
