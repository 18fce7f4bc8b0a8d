"""Names from files stay text in what Python prints. tests/cli has the command's side."""

import json

import pytest

import fastbatch as fb
from tests.platforms import not_on_windows

NAME, SHOWN = "x\x1b[31m\nFAKE", r"x\x1b[31m\nFAKE"


@not_on_windows("allows no control code in a name")
def test_warnings_errors_and_reprs_escape_a_name(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    (raw / f"{NAME}.jsonl").write_text(json.dumps({NAME: "a"}))
    with pytest.raises(ValueError, match="there is no field 'text'") as error:
        fb.prepare(raw, tmp_path / "out")
    (raw / f"{NAME}.md").touch()
    with pytest.warns(UserWarning, match="left out 1 file") as caught:
        corpus = fb.prepare(raw, tmp_path / "out", field=NAME)
    for text in (str(error.value), str(caught[0].message), repr(corpus)):
        assert SHOWN in text and text.isprintable()
