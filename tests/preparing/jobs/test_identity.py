"""Which calls a stored corpus answers to."""

import argparse
import re
from functools import partial
from types import ModuleType

import numpy as np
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


def defined(source, **variables):
    """The function `use` of a script, as each run of it defines that anew."""
    variables |= {"__name__": "script", "re": re}
    exec(source, variables)
    return variables["use"]


def module_with(source):
    module = ModuleType("own")
    exec(source, vars(module))
    return module


@pytest.mark.parametrize("argument", ["transform", "tokenizer"])
@pytest.mark.parametrize(
    ("setup", "test"),
    [
        ("WORDS = ['?']", "any(word in text for word in WORDS)"),
        ("WORDS = {'k': {'?'}}", "text in WORDS['k']"),
        ("PATTERN = re.compile('?')", "PATTERN.match(text)"),
        ("import argparse; args = argparse.Namespace(w='?')", "text == args.w"),
        ("import argparse; args = argparse.Namespace(w='?')", "text in vars(args).values()"),
        ("import string; T = string.Template('?')", "text == T.substitute()"),
        ("import collections; Q = collections.deque('?')", "text in Q"),
        (
            "import collections; D = collections.defaultdict(lambda: '?')",
            "text == D.default_factory()",
        ),
        ("import enum\nclass Word(enum.Enum): A = '?'", "text == Word.A.value"),
        ("class Slim: __slots__ = ('w',)\nslim = Slim(); slim.w = '?'", "text == slim.w"),
        ("match = re.compile('?').match", "match(text)"),
        ("def helper(text): return text == '?'", "helper(text)"),
        ("class Rule:\n def test(self, text): return text == '?'", "Rule().test(text)"),
        ("own = module_with('def helper(text): return text == \"?\"')", "own.helper(text)"),
    ],
)
def test_an_edit_to_what_a_function_reads_is_another_call(tmp_path, argument, setup, test):
    use = {
        "transform": "use = lambda record: None if hit(record['text']) else record",
        "tokenizer": "use = lambda texts: [[1 + bool(hit(text))] for text in texts]",
    }[argument]

    def call(word, **options):
        source = f"{setup.replace('?', word)}\nhit = lambda text: {test}\n{use}"
        options[argument] = defined(source, module_with=module_with)
        return fb.prepare(tmp_path / "a.jsonl", tmp_path / "out", **options)

    (tmp_path / "a.jsonl").write_bytes(jsonl(["a"]))
    assert len(call("x")) == len(call("x")) == len(call("x", append=True)) == 1
    for options in ({}, {"transform_version": "2"}):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            call("y", **options)
    with pytest.raises(ValueError, match="was prepared with"):
        call("y", append=True)


def opaque(failing=""):
    """A transform that reads something that cannot be compared."""
    state = memoryview(failing.encode())
    return lambda record: {"text": record["text"][: 1 // (record["text"].encode() != state)]}


def test_what_cannot_be_compared_is_the_same_only_by_its_version(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\nc")
    call = partial(fb.prepare, tmp_path / "a.txt", tmp_path / "out", shard_bytes=1, workers=1)
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        call(transform=opaque("c"))
    with pytest.raises(ValueError, match=r"cannot be compared.*transform_version"):
        call(transform=opaque())
    for _ in range(2):  # "b" would fail, if its shard were made again
        assert texts_of(call(transform=opaque("b"), transform_version="1").rows) == ["a", "b", "c"]
    for version in (None, "2"):
        with pytest.raises(FileExistsError):
            call(transform=opaque(), transform_version=version)


def test_a_version_vouches_for_a_corpus_that_has_none(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    call = partial(fb.prepare, tmp_path / "*.txt", tmp_path / "out", transform=opaque())
    call()
    for append in (False, True):
        with pytest.raises((FileExistsError, ValueError), match="transform_version"):
            call(append=append)
    assert len(call(transform_version="1")) == 1
    (tmp_path / "b.txt").write_text("b")
    assert len(call(transform_version="1", append=True)) == 2
    with pytest.raises(ValueError, match="with transform_version '1', not '2'"):
        call(transform_version="2", append=True)


def test_a_scripts_arguments_that_the_transform_does_not_read_may_change(tmp_path):
    def script(name):
        (tmp_path / name).write_text("abc")
        args = argparse.Namespace(input=tmp_path / name, width=2)
        cut = lambda record: {"text": record["text"][: args.width]}  # noqa: E731
        return fb.prepare(args.input, tmp_path / "out", transform=cut, append=True)

    script("a.txt")
    assert texts_of(script("b.txt").rows) == ["ab", "ab"]


def test_a_file_that_a_library_reads_for_the_transform_cannot_be_compared(tmp_path):
    (tmp_path / "a.txt").write_text("1")
    name = str(tmp_path / "a.txt")
    use = defined("use = lambda record: {'text': str(np.loadtxt(name))}", np=np, name=name)
    fb.prepare(name, tmp_path / "out", transform=use)
    with pytest.raises(FileExistsError, match=r"through loadtxt.*transform_version"):
        fb.prepare(name, tmp_path / "out", transform=use)


def test_a_transform_that_fills_a_cache_is_told_of_the_version(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    use = defined("cache = {}; use = lambda record: cache.setdefault(record['text'], record)")
    call = partial(fb.prepare, tmp_path / "a.txt", tmp_path / "out", transform=use)
    call()
    with pytest.raises(FileExistsError, match=r"overwrite=True.*a cache.*transform_version"):
        call()
    call(transform_version="1", overwrite=True)
    assert len(call(transform_version="1")) == 1
