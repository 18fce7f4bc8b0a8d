"""A damaged manifest gives a clear error, or else the right rows."""

import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.store.manifest import MAX_BYTES, decode_manifest
from tests.store.stores import FIXTURES, corrupted, replace, signed

DATA = (FIXTURES / "corpus_v1" / "manifest.json").read_bytes()
ODD_VALUES = [None, True, -1, 0, 1, 3, 2**61, 2**64, 1.0, float("nan"), "", "int8", "O", "\0", {}]
ODD_VALUES += [[], [0], [1], [2**40] * 3, [[]], [{}]]


def places(value, path=()):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def changed(place, value):
    content = inner = json.loads(DATA)
    for key in place[:-1]:
        inner = inner[key]
    if value is ...:
        del inner[place[-1]]
    else:
        inner[place[-1]] = value
    return signed(content)


@pytest.fixture
def open_with(tmp_path):
    folder = shutil.copytree(FIXTURES / "corpus_v1", tmp_path / "corpus")

    def open_corpus(manifest):
        replace(folder / "manifest.json", manifest)
        return fb.Corpus.open(folder)

    return open_corpus


def test_every_cut_is_refused():
    for size in range(len(DATA.rstrip())):
        with pytest.raises(ValueError, match="is damaged: it is not JSON"):
            decode_manifest(DATA[:size])


@settings(max_examples=300)
@given(corrupted(DATA))
def test_changed_bytes_are_refused_unless_they_mean_the_same(data):
    try:
        found = decode_manifest(data)
    except ValueError as error:
        assert str(error).startswith(("is damaged", "is not the manifest", "has format version"))
    else:
        assert found == decode_manifest(DATA)


@settings(max_examples=400)
@given(st.sampled_from(list(places(json.loads(DATA)))), st.sampled_from([..., *ODD_VALUES]))
def test_a_wrong_field_under_a_right_checksum_never_gives_other_rows(open_with, place, value):
    try:
        corpus = open_with(changed(place, value))
        corpus.verify()
    except ValueError as error:
        assert f"{os.sep}corpus{os.sep}" in str(error)
    else:
        rows = [column.tolist() for column in corpus.columns.values()]
        assert rows == [[[1, 2], [], [300]], [[-3], [4, 5, 6], []]]


@pytest.mark.parametrize("prefix", ["../", "/", "../shards/", "a/", "..\\", "\0"])
def test_a_manifest_cannot_point_outside_its_folder(open_with, prefix):
    name = json.loads(DATA)["shards"][0]["values"][0]["file"]
    with pytest.raises(ValueError, match="is not the name of a file in its shards folder"):
        open_with(changed(("shards", 0, "values", 0, "file"), prefix + name))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed(("version",), 4), "has format version 4.*upgrade"),
        (b'{"name": "a web app"}', "is not the manifest of a corpus"),
        (b"[" * 100_000, "is damaged"),
        (b"9" * 100_000, "is damaged|is not the manifest"),
        (DATA.replace(b"prompt", b"prompd"), "is damaged: its checksum does not match"),
    ],
    ids=["newer", "foreign", "deep", "long number", "renamed"],
)
def test_the_error_names_the_file_and_the_fault(open_with, data, message):
    with pytest.raises(ValueError, match=f"manifest.json ({message})"):
        open_with(data)


def test_a_manifest_that_an_editor_saved_again_still_opens(open_with):
    text = json.dumps(json.loads(DATA), indent=4, sort_keys=True).replace("\n", "\r\n")
    assert len(open_with(text.encode("utf-8-sig"))) == 3


def test_a_huge_manifest_is_refused_unread(tmp_path):
    with open(tmp_path / "manifest.json", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ValueError, match="a manifest at most"):
        fb.Corpus.open(tmp_path)
