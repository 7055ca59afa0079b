import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from pip._internal.req.constructors import parse_req_from_line
from pip._internal.req.req_file import parse_requirements

from builder.errors import InputError, Origin
from builder.formats.requirements import PipReader
from builder.model.definition import EnvRequest, Located
from builder.project.staleness import checksums
from tests.samples import MINIMAL, SAVES, WITH_FILE, placed, texts

HASH = "ab" * 32


@pytest.fixture
def read(load):
    return lambda text, **files: load(WITH_FILE, **{"r.txt": text, **files}).envs["main"]


@pytest.mark.parametrize("save", SAVES)
def test_a_file_reads_the_same_however_it_was_saved(read, save):
    text = f"# café\nnumpy>=1 \\\n  --hash=sha256:{HASH}  # why\n-r sub/more.txt\n-c limits.txt\n"
    env = read(save(text), **{"sub/more.txt": "-r lz4.txt", "sub/lz4.txt": "lz4", "limits.txt": "grpcio<2"})
    assert placed(env.pip) == [("numpy>=1", "r.txt:2"), ("lz4", "sub/lz4.txt:1")]
    assert env.pip[0].hashes == (HASH,)
    assert placed(env.constraints) == [("grpcio<2", "limits.txt:1")]


def test_no_spelling_of_the_same_requirements_makes_a_lock_stale(load):
    clean = load(MINIMAL + "[packages]\npip = ['dm-tree[a,b]>=1,<2', 'six; os_name==\"posix\"']")
    text = "--prefer-binary\n\tsix ;os_name == 'posix'\nDM_Tree [B, A] \\\n  < 2,\u00a0>= 1 # why\n"
    assert checksums(load(WITH_FILE, **{"r.txt": text})) == checksums(clean)


@pytest.mark.parametrize(
    ("line", "requirement"),
    [
        ("https://h.example/a_b-1.0-py3-none-any.whl", "a_b @ https://h.example/a_b-1.0-py3-none-any.whl"),
        ("https://h.example/a-b-1.0.tar.gz#sha256=00", "a-b @ https://h.example/a-b-1.0.tar.gz#sha256=00"),
        ("a[x]@git+https://h.example/r.git@v1", "a[x] @ git+https://h.example/r.git@v1"),
        (
            "-e git+ssh://git@h.example/r#egg=a&subdirectory=s/t",
            "a @ git+ssh://git@h.example/r#subdirectory=s/t",
        ),
        ("git+https://h.example/a.git@fix/it", "a @ git+https://h.example/a.git@fix/it"),
        ("git+https://h.example/r#egg=a[x]", "a[x] @ git+https://h.example/r"),
        (
            "a @ https://${TOKEN}@h.example/a.zip; os_name=='posix'",
            "a @ https://${TOKEN}@h.example/a.zip ; os_name=='posix'",
        ),
        ("my wheels/a-1-py3-none-any.whl[x]", "a[x] @ HERE/my%20wheels/a-1-py3-none-any.whl"),
        (".\\my wheels\\a-1-py3-none-any.whl", "a @ HERE/my%20wheels/a-1-py3-none-any.whl"),
        ("a @ file:my%20wheels/a-1-py3-none-any.whl", "a @ HERE/my%20wheels/a-1-py3-none-any.whl"),
    ],
)
def test_an_address_or_a_file_gets_its_packages_name(read, tmp_path, line, requirement):
    env = read(line, **{"my wheels/a-1-py3-none-any.whl": ""})
    assert texts(env.pip) == [requirement.replace("HERE", tmp_path.as_uri())]


def test_indexes_are_kept_and_an_option_that_is_not_used_is_named(read, caplog):
    env = read("-ihttps://a.example/s\njax --pre\n--extra-index-url=https://b.example\n-f wheels")
    assert texts(env.indexes) == ["https://a.example/s", "https://b.example"]
    assert texts(env.pip) == ["jax"]
    assert [m.partition(";")[0] for m in caplog.messages] == [
        "r.txt:2: --pre is not used",
        "r.txt:4: --find-links is not used",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-r r.txt", "includes itself, in a cycle: r.txt → r.txt"),
        ("-r https://me:hunter2@h.example/r.txt", "could change"),
        ("-r gone.txt", "cannot read gone.txt"),
        ("--indx-url=https://me:hunter2@h.example", "--indx-url not recognized"),
        ("-i https://me:hunter2@[h", "needs an http"),
        ("a @ git+ssh://git@h.example:team/a", "not a valid address"),
        ("--no-index", "--no-index"),
        ("https://me:hunter2@h.example/main.zip", "does not say which package"),
        ("a @ hg+https://h.example/r", "hg.https address"),
        ("a b https://me:hunter2@h.example", "not a requirement"),
        ("certifi @ file:///build/certifi_1700000000/work", "pip freeze"),
        ("./gone", "gone does not exist"),
        ("-e .", "no Python package"),
        ("numpy=1.26.4=py311_0", "not a requirement"),
        ("a --hash=sha256:00", "damaged"),
        ("a; os_name ~= 'posix' or python_version ~= 'x'", "marker"),
        ("<<<<<<< HEAD", "not a requirement"),
    ],
)
def test_a_line_that_cannot_be_locked_is_never_dropped(read, line, message):
    with pytest.raises(InputError, match=f"r.txt:2: .*({message})") as raised:
        read(f"six\n{line}")
    assert "hunter2" not in f"{raised.value} {raised.value.remedy}"


def test_a_file_that_is_included_twice_is_read_once(read):
    doubling = {f"{n}.txt": f"-r {n + 1}.txt\n-r {n + 1}.txt" for n in range(30)}
    assert texts(read("-r 0.txt", **doubling, **{"30.txt": "six"}).pip) == ["six"]


def test_what_is_past_a_limit_is_refused_where_it_gets_there(read):
    with pytest.raises(InputError, match="nested more than 32"):
        read("-r 0.txt", **{f"{n}.txt": f"-r {n + 1}.txt" for n in range(40)})
    with pytest.raises(InputError, match=r"r\.txt:5001: there are more than 5,000"):
        read("six\n" * 100_000)


_PIECES = [*" \\#;@[]-=<'\"./\0", "a", "-e ", "-r", "--hash", "git+https://h", "file:", "#egg=", ".whl", "~"]


@given(st.lists(st.sampled_from(_PIECES), max_size=8).map("".join))
def test_any_line_gives_requirements_or_a_message(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "absent"
    reader, origin = PipReader(EnvRequest(), folder), Origin(folder / "r.txt", 1)
    try:
        reader.add_line(Located(text, origin))
    except InputError as error:
        assert error.origin  # noqa: PT017
    assert all(Requirement(entry.text).name for entry in reader.request.pip)


def test_the_corpus_is_read_as_pip_reads_it(corpus):
    """Lines that name a folder which is missing from the corpus are not compared."""

    def meaning(requirement, marker, address, hashes):
        if address:
            return address.partition("#")[0], str(marker)
        return requirement.name, requirement.extras, requirement.specifier, str(marker), list(hashes)

    def ours(entry):
        requirement = Requirement(entry.text)
        return meaning(requirement, requirement.marker, requirement.url, entry.hashes)

    def theirs(line):
        parts = parse_req_from_line(line.requirement, None)
        requirement = parts.requirement and Requirement(str(parts.requirement))
        address = parts.link.url if parts.link else requirement.url
        hashes = (line.options or {}).get("hashes", {}).get("sha256", [])
        return meaning(requirement, parts.markers, address, hashes)

    paths = [*(corpus / "requirements").iterdir(), *(corpus / "environments").glob("*.txt")]
    assert paths
    for path in paths:
        refused = []
        reader = PipReader(EnvRequest(), path.parent)
        reader.refuse = lambda line, _, refused=refused: refused.append(line.text.removeprefix("-e "))
        reader.read_file(path, None)
        assert all(text == "." or "@ file:///" in text for text in refused), path.name
        lines = [line for line in parse_requirements(str(path), None) if line.requirement not in refused]
        for entries, is_constraint in ((reader.request.pip, False), (reader.request.constraints, True)):
            expected = [theirs(line) for line in lines if line.constraint == is_constraint]
            assert list(map(ours, entries)) == expected, path.name
