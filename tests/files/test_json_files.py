import gzip
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.preparing.preparing import jsonl, read, read_path, read_skipping

BAD_LINES = {
    b'{"text": null}': "field 'text' is null",
    b'{"Text": "a", "id": 1}': "there is no field 'text'; the fields are: 'Text', 'id'",
    b'{"text": 7}': "field 'text' is a number",
    b'{"text": [7]}': "is a list, but text in the first record",
    b'{"text": "a"': "not valid JSON",
    b'{"text": "a"} {"text": "b"}': "Extra data",
    b'{"text": "\\ud800"}': "lone surrogate",
    b'{"text": "\xff"}': "not valid UTF-8",
    b"null": "the record is null",
    b'["a"]': "the record is a list",
    b"{": 'format="json"',
    b'{"text": ' + b"[" * 200_000: "nested too deeply",
}


def test_a_byte_order_mark_and_a_blank_line_change_no_record():
    assert read("a.jsonl", b'\xef\xbb\xbf{"text":"a"}\n\n{"text":"b"}') == ["a", "b"]


def test_text_stays_text():
    texts = ["007", "NA", "null", "2024-01-02", "2024-01-02T03:04:05", "", " ", "a\0\r\nb"]
    assert read("a.jsonl", jsonl(texts)) == texts
    assert read("a.jsonl", jsonl(texts[3:5])) == texts[3:5]


def test_other_fields_may_hold_anything():
    data = b'{"x": 1, "text": "a"}\n{"x": {"text": [1]}, "text": "b"}\n{"x": NaN, "text": "c"}'
    assert read("a.jsonl", data) == ["a", "b", "c"]


@pytest.mark.parametrize("line", BAD_LINES, ids=list(BAD_LINES.values()))
def test_a_bad_line_is_named_or_skipped(line):
    data = jsonl("ab") + b"\n" + line + b"\n" + jsonl("c")
    texts, reasons = read_skipping("a.jsonl", data)
    assert (texts, list(reasons)) == (["a", "b", "c"], [4])
    assert BAD_LINES[line] in reasons[4]
    with pytest.raises(ValueError, match=r'a\.jsonl, line 4: .*on_error="skip"'):
        read("a.jsonl", data)


@settings(max_examples=30)
@given(
    lines=st.lists(
        st.text(max_size=5) | st.sampled_from([b"", *list(BAD_LINES)[:-1]]), max_size=12
    ),
    size=st.integers(10, 200),
    packed=st.booleans(),
)
def test_rows_and_line_numbers_do_not_depend_on_the_cuts(lines, size, packed):
    lines = ["first", *lines]
    data = b"".join(jsonl([x]) if isinstance(x, str) else x + b"\r\n" for x in lines)
    data = gzip.compress(data) if packed else data
    bad = [n for n, x in enumerate(lines, 1) if isinstance(x, bytes) and x]
    texts, reasons = read_skipping("a.jsonl", data, shard_bytes=size)
    assert (texts, list(reasons)) == ([x for x in lines if isinstance(x, str)], bad)
    if bad:
        with pytest.raises(ValueError, match=f"line {bad[0]}: "):
            read("a.jsonl", data, shard_bytes=size, workers=3)


@pytest.mark.parametrize(
    "value", ["[1.0]", "[true]", "[null]", '["1"]', "[[1]]", f"[{2**63}]", '"a"']
)
def test_a_list_of_ids_holds_nothing_else(value):
    texts, reasons = read_skipping("a.jsonl", f'{{"text":[97]}}\n{{"text":{value}}}'.encode())
    assert (texts, list(reasons)) == (["a"], [2])


@settings(max_examples=30)
@given(
    texts=st.lists(st.text(max_size=30), max_size=6),
    indent=st.sampled_from([None, 2]),
    array=st.booleans(),
    size=st.integers(1, 100),
)
def test_a_json_file_holds_an_array_or_objects_in_a_row(texts, indent, array, size):
    # The padding moves the records out of the first read, so that later reads cut through them.
    records = [
        {"n": -1.5e-7, "text": text, "pad": " " * 4000 * (i == 0)} for i, text in enumerate(texts)
    ]
    values = [records] if array else records
    data = "\n".join(json.dumps(value, indent=indent) for value in values).encode()
    assert read("a.json", data, shard_bytes=size) == texts


@pytest.mark.parametrize(
    "end", [b"", b",", b',{"text": "b', b' {"text": "b"}]', b",]", b"] []", b",{x}]"]
)
def test_a_broken_array_is_refused_even_when_skipping(end):
    with pytest.raises(ValueError, match=r"a\.json, line 2: .*JSON"):
        read_skipping("a.json", b'[\n{"text": "a"}' + end)


def test_a_bad_element_of_an_array_is_skipped_by_its_line():
    texts, reasons = read_skipping("a.json", b'[{"text": "a"},\n7,\n{\n}, {"text": "b"}]')
    assert (texts, list(reasons)) == (["a", "b"], [2, 3])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("transform", [None, dict])
def test_numbers_are_read_as_python_reads_them(tmp_path, name, transform):
    numbers = [0.1, 7, 1e300, 5e-324, math.inf, -math.inf, math.nan, 2.5]
    records = [{"text": "a", "x": x, "xs": [x, 1], "other": 10**30} for x in numbers]
    lines = "\n".join(map(json.dumps, records))
    (tmp_path / name).write_text(json.dumps(records) if name == "a.json" else lines)
    options = {"keep": ["x", "xs"], "transform": transform, "shard_bytes": 100}
    columns = fb.prepare(tmp_path / name, tmp_path / "out", **options).columns
    np.testing.assert_array_equal(columns["x"].tolist(), numbers)
    np.testing.assert_array_equal(columns["xs"].tolist(), [[x, 1] for x in numbers])


@pytest.mark.parametrize("escapes", [r"\ud800", r"\udc00", r"\ud800\u0041"])
def test_half_a_surrogate_pair_in_an_array_never_becomes_another_character(escapes):
    data = f'[{{"text": "a"}},\n{{"text": "{escapes}"}},\n{{"text": "b"}}]'.encode()
    texts, reasons = read_skipping("a.json", data)
    assert texts == ["a", "b"] and "lone surrogate" in reasons[2]


def test_a_record_over_two_lines_is_bad_in_json_lines():
    texts, reasons = read_skipping("a.jsonl", jsonl("a") + b'{"text":\n"b"}\n' + jsonl("c"))
    assert (texts, list(reasons)) == (["a", "c"], [2, 3])


def test_real_json_lines(data_dir, tmp_path):
    path = data_dir / "text" / "gsm8k_test.jsonl.gz"
    records = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    assert read_path(path, field="answer") == [record["answer"] for record in records]
    with pytest.raises(ValueError, match=r"line 1: .* fields are: 'question', 'answer'.*field="):
        fb.prepare(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("value", [7, ["a"], [0.5], [{"role": "user"}], {"body": "a"}])
@pytest.mark.parametrize("count", [2, 1500])
def test_where_no_record_is_good_the_advice_is_not_to_skip(value, on_error, count):
    with pytest.raises(ValueError, match=r"line 1: field 'text' .*field=.*keep=.*chat=") as error:
        read("a.jsonl", jsonl([value] * count), on_error=on_error)
    assert "on_error" not in str(error.value)


def test_where_a_later_record_is_good_the_advice_is_to_skip():
    with pytest.raises(ValueError, match=r'line 1: .*on_error="skip"'):
        read("a.jsonl", jsonl([7, 7, 7, "a"]), shard_bytes=1)
