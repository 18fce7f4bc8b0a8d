"""Which calls a stored corpus answers to."""

from functools import partial

import pytest

import fastbatch as fb
from tests.preparing.preparing import files_of, jsonl, texts_of

SHORTEST = 1


def at_least(record, shortest):
    return record if len(record["text"]) >= shortest else None


def closure(shortest):
    return lambda record: at_least(record, shortest)


def by_global(shortest):
    globals()["SHORTEST"] = shortest
    return lambda record: at_least(record, SHORTEST)


class Filter:
    def __init__(self, shortest):
        self.shortest = shortest

    def __call__(self, record):
        return at_least(record, self.shortest)


@pytest.mark.parametrize(
    "make",
    [
        closure,
        by_global,
        Filter,
        lambda n: Filter(n).__call__,
        lambda n: partial(at_least, shortest=n),
    ],
)
def test_a_transform_with_another_threshold_is_another_call(tmp_path, make):
    (tmp_path / "a.jsonl").write_bytes(jsonl(["a", "bb", "ccc"]))
    call = partial(fb.prepare, tmp_path / "a.jsonl", tmp_path / "out")
    for _ in range(2):
        corpus = call(transform=make(2))
        assert (texts_of(corpus.rows), corpus.left_out) == (["bb", "ccc"], 1)
    with pytest.raises(FileExistsError):
        call(transform=make(3))


def test_records_from_memory_are_never_recognised(tmp_path):
    fb.prepare([{"text": "a"}], tmp_path)
    with pytest.raises(FileExistsError, match=r"overwrite=True.*append=True"):
        fb.prepare([{"text": "b"}], tmp_path)
    assert texts_of(fb.prepare([{"text": "a"}], tmp_path, append=True).rows) == ["a", "a"]
    assert texts_of(fb.prepare([{"text": "b"}], tmp_path, overwrite=True).rows) == ["b"]


@pytest.mark.parametrize("append", [False, True])
def test_records_from_memory_are_never_resumed(tmp_path, append):
    def failing():
        yield from [{"text": "old"}] * 50
        raise ZeroDivisionError

    call = partial(fb.prepare, out=tmp_path, shard_bytes=20, workers=1, append=append)
    if append:
        call([{"text": "new"}])
    before = files_of(tmp_path)
    with pytest.raises(ZeroDivisionError):
        call(failing())
    assert files_of(tmp_path) == before
    assert texts_of(call([{"text": "new"}] * 50).rows) == ["new"] * (50 + append)


def test_storage_options_are_stored_nowhere(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    store = fsspec.filesystem("memory")
    call = partial(fb.prepare, f"memory://{tmp_path.name}/*.jsonl", tmp_path, append=True)
    for name in "ab":
        store.pipe(f"/{tmp_path.name}/{name}.jsonl", jsonl([name]))
        corpus = call(storage_options={"key": f"hunter2{name}"})
    store.rm(f"/{tmp_path.name}", recursive=True)
    assert texts_of(corpus.rows) == ["a", "b"]
    assert not any(b"hunter2" in data for data in files_of(tmp_path).values())
