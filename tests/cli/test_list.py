from tests.made_up_locks import made_up
from tests.samples import MINIMAL


def test_same_as_and_hermetic_are_shown_where_they_apply(tmp_path, imagebuild):
    made_up(tmp_path, MINIMAL, "head")
    made_up(tmp_path, 'same-as = "head"\n[[run]]\ncommand = "true"\nnetwork = true\n', "worker")
    assert [line.split()[4:] for line in imagebuild(tmp_path, "list").ok().stdout.splitlines()] == [
        ["SAME-AS", "HERMETIC"],
        ["-", "yes"],
        ["head", "no"],
    ]
    images = imagebuild(tmp_path, "list", "--json").ok().json["images"]
    assert [(each["same_as"], each["hermetic"]) for each in images] == [(None, True), ("head", False)]
