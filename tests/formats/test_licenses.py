import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.formats.debian_copyright import copyright_licenses, paragraphs, source_package
from builder.formats.model_card import card_licenses
from builder.formats.python_licenses import PROJECT_FILES, project_licenses, read_distribution
from builder.model.licenses import stated
from builder.model.metadata import Contained, Facts, Metadata

MIT = "License :: OSI Approved :: MIT License"


@pytest.mark.parametrize(
    ("field", "licenses"),
    [
        ("GPL-2+", ("GPL-2.0-or-later",)),
        ("LGPL-2.1\n This library is free software.", ("LGPL-2.1-only",)),
        ("GFDL-NIV-1.3+", ("GFDL-1.3-no-invariants-or-later",)),
        ("Expat or BSD-3-clause, and public-domain", ("MIT OR BSD-3-Clause", "public-domain")),
        ("ISC and Zlib or GPL-3", ("ISC AND Zlib OR GPL-3.0-only",)),
        ("ISC and own", ("ISC", "own")),
        ("GPL-1+ or Artistic", ("GPL-1+ or Artistic",)),
        ("GPL-3+ with Bison exception", ("GPL-3+ with Bison exception",)),
    ],
)
def test_debians_names_become_spdx_only_where_its_format_defines_them(field, licenses):
    text = f"Format: 1.0\n\n# A comment\nFiles: *\nLicense: {field}\n\nLicense: Unused\n Its text.\n"
    assert copyright_licenses(text) == licenses


def test_a_copyright_file_in_free_form_has_only_the_licences_that_it_refers_to():
    text = (
        "Written by A.\n\nSee /usr/share/common-licenses/GPL-2. Or `/usr/share/common-licenses/Apache-2.0'."
    )
    assert (copyright_licenses(text), copyright_licenses("Do as you like.")) == (("Apache-2.0", "GPL-2"), ())


@pytest.mark.parametrize(
    ("field", "source"),
    [("", ("a", "1:2+b1")), ("Source: b\n", ("b", "1:2+b1")), ("Source: b (2)\n", ("b", "2"))],
)
def test_the_source_package_defaults_to_the_package(field, source):
    assert source_package(next(paragraphs(f"Package: a\n{field}Version: 1:2+b1\n"))) == source


@pytest.mark.parametrize(
    ("fields", "licenses"),
    [
        (f"License-Expression: mit OR isc\nClassifier: {MIT}", ("MIT OR ISC",)),
        ("License: Apache 2.0", ("Apache 2.0",)),
        (f"License: UNKNOWN\nClassifier: {MIT}\nClassifier: License :: OSI Approved", ("MIT License",)),
        (f"License: LICENSE.txt\nClassifier: {MIT}", ("MIT License",)),
        ("License: " + "Permission is granted\n        " * 20, ()),
        ("License: Own (https://example.com/terms)", ("Own",)),
    ],
)
def test_a_distribution_has_the_most_exact_licence_that_it_declares(fields, licenses):
    assert read_distribution(f"Name: a\nVersion: 1\n{fields}\n") == ("a", "1", licenses)


@pytest.mark.parametrize(
    "texts",
    [
        {"PKG-INFO": "License: MIT", "setup.py": "setup(license='ISC')"},
        {"PKG-INFO": "Name: a", "pyproject.toml": 'project.license.text = "MIT"'},
        {"pyproject.toml": 'tool.poetry.license = "MIT"'},
        {"pyproject.toml": "broken", "setup.cfg": "[metadata]\nlicense = MIT"},
        {"setup.py": "setup(license='MIT', classifiers=read())"},
    ],
)
def test_a_project_declares_its_licence_in_any_of_its_files(texts):
    assert project_licenses(texts) == ("MIT",)


@pytest.mark.parametrize(
    ("card", "licenses"),
    [
        ("---\nlicense: apache-2.0\n---\n# Model", ("Apache-2.0",)),
        ("---\r\nlicense:\r\n- mit\r\n- llama3\r\n---\r\n", ("MIT", "llama3")),
        ("---\nlicense: other\nlicense_name: own\n---\n", ("own",)),
        ("---\nlicense: [\n---\n", ()),
        ("---\ndate: 2024-13-45\n---\n", ()),
        ("# Model\nlicense: mit", ()),
    ],
)
def test_a_card_declares_its_licence_in_its_front_matter(card, licenses):
    assert card_licenses(card) == licenses


_PIECES = [
    "License: ",
    "license = ",
    "license: ",
    "Files: *",
    "---\n",
    "\n",
    "\n\n",
    "[project]\n",
    "GPL-2+",
    " or ",
    '"',
]
texts = st.lists(st.sampled_from(_PIECES) | st.text(max_size=6), max_size=10).map("".join)


@given(texts)
def test_any_text_gives_licences_that_metadata_can_hold(text):
    project = project_licenses(dict.fromkeys(PROJECT_FILES, text))
    for licenses in (copyright_licenses(text), card_licenses(text), project, stated([text])):
        assert Facts(name="a", licenses=licenses).licenses == stated(licenses)


names = st.text(st.characters(categories=["L", "P", "Zs"]), min_size=1, max_size=5)
inner = st.builds(Contained, kind=st.just("pypi"), name=st.sampled_from(["a", "b.c:d"]), version=names)
facts = st.builds(
    Facts, name=names, licenses=st.tuples(names), contains=st.lists(inner, max_size=2).map(tuple)
)


@given(st.dictionaries(st.binary(min_size=32, max_size=32).map(bytes.hex), facts, max_size=4))
def test_metadata_is_read_back_whole_and_has_a_line_for_each_package_in_any_order(files):
    text = Metadata(files=files).to_json()
    assert Metadata.model_validate_json(text).files == files
    assert Metadata(files=dict(reversed(files.items()))).to_json() == text
    lines = [line for line in text.splitlines() if '{"name": ' in line]
    assert len(lines) == sum(1 + len(each.contains) for each in files.values())
