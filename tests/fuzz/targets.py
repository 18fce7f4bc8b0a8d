"""For each of our parsers: a good input, and a check that any bytes are refused or read soundly.

A check first mends the checksum, so that the fuzzer reaches the code behind it. It returns
whether the bytes were read; any exception from it is a fault.
"""

import contextlib
import json
import shutil
import zlib
from functools import partial

import fastbatch as fb
from fastbatch.system.stamped import short_checksum_of
from tests.store.stores import FIXTURES, signed


def put(path, data):
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def json_object(data):
    with contextlib.suppress(ValueError, RecursionError):
        content = json.loads(data)
        json.dumps(content, sort_keys=True)
        return content if isinstance(content, dict) else None


def corpus_file(fixture, pattern, scratch):
    folder = shutil.copytree(FIXTURES / fixture, scratch / "corpus")
    (path,) = folder.glob(pattern)

    def check(data):
        content = json_object(data)
        put(path, data if content is None else signed(content))
        try:
            corpus = fb.Corpus.open(folder)
            corpus.verify()
        except (ValueError, FileNotFoundError) as error:
            assert str(folder) in str(error)
            return False
        assert all(len(column.tolist()) == len(corpus) for column in corpus.columns.values())
        assert all(isinstance(text, str) for text in corpus.inputs + corpus.engines)
        return True

    return path.read_bytes(), check


def megatron(scratch):
    tokens = (FIXTURES / "megatron_v1.bin").read_bytes()
    put(scratch / "pair.bin", tokens)

    def check(data):
        put(scratch / "pair.idx", data)
        try:
            corpus = fb.Corpus.open(scratch / "pair")
        except ValueError as error:
            assert "pair.idx" in str(error)
            return False
        assert b"".join(row.tobytes() for row in corpus.rows) == tokens
        assert all(0 <= row <= len(corpus) for row in corpus.documents)
        return True

    return (FIXTURES / "megatron_v1.idx").read_bytes(), check


def plan(scratch):
    path = scratch / "a.plan"

    def check(data):
        put(path, data[:-4] + zlib.crc32(data[:-4]).to_bytes(4, "little"))
        try:
            loaded = fb.Plan.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            return False
        rows = sorted(loaded.indices.tolist())
        assert sorted(row for batch in loaded.shuffle(0).tolist() for row in batch) == rows
        with contextlib.suppress(ValueError):  # too few rows to split
            parts = [loaded.shard(rank, 2) for rank in (0, 1)]
            assert sorted(row for part in parts for row in part.indices.tolist()) == rows
        with contextlib.suppress(ValueError, IndexError):  # rows that these lengths lack
            loaded.stats(range(16))
        return True

    return (FIXTURES / "plan_v1.plan").read_bytes(), check


def state(scratch):
    lengths = [1 + row * 7 % 11 for row in range(40)]

    def sampler(world_size):
        return fb.BatchSampler(fb.cluster, lengths, max_tokens=24, rank=0, world_size=world_size)

    def check(data):
        content = json_object(data)
        if content is None:
            return False
        content.pop("checksum", None)
        content["checksum"] = short_checksum_of(content)
        resumed = sampler(1)
        try:
            resumed.load_state_dict(content)
        except ValueError:
            return False
        remaining, batches = resumed.remaining, list(resumed)
        assert len(batches) == remaining
        assert all(0 <= row < len(lengths) for batch in batches for row in batch)
        return True

    first, second = sampler(2), sampler(3)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    return json.dumps(second.state_dict()).encode(), check


TARGETS = {
    "manifest": partial(corpus_file, "corpus_v1", "manifest.json"),
    "manifest2": partial(corpus_file, "corpus_v2", "manifest.json"),
    "history": partial(corpus_file, "corpus_v2", "shards/history.*"),
    **{target.__name__: target for target in (megatron, plan, state)},
}
