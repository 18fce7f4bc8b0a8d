"""Loaders of mapped rows read little more from the disk than their batches use."""

import ctypes
import gc
import itertools
import mmap
import os
import pickle
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference.read_ahead import pages_of

ROWS, TOKENS = 16_000, 512  # 16 MB of uint16
BATCH, STEPS = 8, 24


def disk_bytes():
    resource = pytest.importorskip("resource", reason="Windows does not count reads through a map")
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def evict(folder):
    gc.collect()  # the system keeps pages that are still mapped
    for path in filter(os.path.isfile, folder.rglob("*")):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not hasattr(os, "posix_fadvise"):
        pytest.skip("this system cannot evict a file from the page cache")
    folder, random = tmp_path_factory.mktemp("cold"), np.random.default_rng(0)
    offsets = np.append(0, random.integers(TOKENS - 100, TOKENS + 100, ROWS).cumsum())
    values = random.integers(0, 50_000, offsets[-1], np.uint16)
    with fb.CorpusWriter(folder / "corpus", "uint16", shard_bytes=6 << 20) as writer:
        writer.append(fb.Ragged(values, offsets))
    fb.Corpus.open(folder / "corpus").to_megatron(folder / "indexed")
    fb.DataSet.open({"text": [f"{row:1024}" for row in range(ROWS)]}).save(folder / "texts")
    np.save(folder / "values.npy", values)
    np.save(folder / "offsets.npy", offsets)
    evict(folder)
    before = disk_bytes()
    np.load(folder / "offsets.npy")
    if disk_bytes() == before:
        pytest.skip("this file system does not count reads from a disk")
    return folder


def corpus(folder):
    return fb.DataSet.open(folder / "corpus")


def mapped(folder, name="values"):
    return np.load(folder / f"{name}.npy", mmap_mode="r")


def arrow_table(folder):
    pa = pytest.importorskip("pyarrow")
    values = pa.memory_map(str(folder / "values.npy")).read_buffer()[mapped(folder).offset :]
    items = pa.Array.from_buffers(pa.uint16(), len(values) // 2, [None, values])
    return pa.table({"x": pa.LargeListArray.from_arrays(mapped(folder, "offsets"), items)})


def collated(folder):
    pytest.importorskip("torch")
    from fastbatch.integrations.collator import Collator

    sampler = fb.BatchSampler(fb.group, ROWS, batch_size=BATCH)
    return fb.Loader(Collator(corpus(folder)), sampler, num_workers=0)


def behind_torch(folder):
    pytest.importorskip("torch")
    from fastbatch.integrations.torch import data_loader

    return data_loader(corpus(folder).loader(BATCH, seed=0))


def behind_keras(folder):
    pytest.importorskip("keras")
    from fastbatch.integrations.keras import py_dataset

    batches = py_dataset(corpus(folder).loader(BATCH, seed=0))
    return map(batches.__getitem__, range(100, 200))


def stacked(folder):
    return mapped(folder)[: 15_000 * TOKENS].reshape(-1, TOKENS)


LOADERS = {
    "corpus": lambda f: corpus(f).loader(BATCH, seed=0),
    "threads": lambda f: corpus(f).loader(BATCH, seed=0, num_workers=2),
    "packs": lambda f: corpus(f).loader(max_tokens=BATCH * TOKENS, packed=True, seed=0),
    "shuffled view": lambda f: corpus(f).select(fb.permutation(ROWS, 0)).loader(BATCH),
    "cut view": lambda f: corpus(f).truncate(400, keep_last=2).loader(BATCH, seed=0),
    "transform": lambda f: corpus(f).loader(BATCH, seed=0, transform=lambda batch, _: batch),
    "megatron": lambda f: fb.DataSet.open(f / "indexed.idx").loader(BATCH, seed=0),
    "memmap": lambda f: fb.DataSet.open({"x": stacked(f)}).loader(BATCH, seed=0),
    "arrow": lambda f: fb.DataSet.open(arrow_table(f)).loader(BATCH, seed=0),
    "text": lambda f: fb.DataSet.open(f / "texts").loader(BATCH, seed=0),
    "blocks": lambda f: fb.Blocks(corpus(f), TOKENS).loader(BATCH, seed=0),
    "mixture": lambda f: fb.Mixture([f / "corpus"] * 2, [1, 2], TOKENS).loader(BATCH),
    "windows": lambda f: fb.Windows(mapped(f), TOKENS).loader(BATCH, seed=0),
    "masked windows": lambda f: fb.Windows(mapped(f), TOKENS, min_size=9).loader(BATCH, seed=0),
    "collator": collated,
    "data_loader": behind_torch,
    "py_dataset": behind_keras,
}
WITH_FRAMEWORK = ("collator", "data_loader", "py_dataset")


def first_batches(loader):
    batches = itertools.islice(loader, STEPS)
    return [np.asarray(next(iter(b.values())) if isinstance(b, dict) else b) for b in batches]


@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=[pytest.mark.frameworks] * (k in WITH_FRAMEWORK)) for k in LOADERS],
)
def test_a_cold_shuffled_pass_reads_what_it_uses_and_gives_the_same_batches(folder, kind):
    for path in filter(os.path.isfile, folder.rglob("*")):
        path.read_bytes()
    cached = first_batches(LOADERS[kind](folder))
    evict(folder)
    loader = LOADERS[kind](folder)
    before = disk_bytes()
    cold = first_batches(loader)
    read = disk_bytes() - before
    assert len(cold) == STEPS and all(map(np.array_equal, cold, cached))
    # A row of 1 KB lies on one or two pages, and some batches are asked for and not taken. Left to
    # itself, the system reads most of the 16 MB.
    assert 1 < read / (STEPS * BATCH * 1024) < 10


def pages_in_memory(values):
    start, size = values.ctypes.data - values.offset, values.offset + values.nbytes
    states = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    arguments = ctypes.c_void_p(start), ctypes.c_size_t(size), ctypes.c_void_p(states.ctypes.data)
    assert ctypes.CDLL(None).mincore(*arguments) == 0
    return set(np.flatnonzero(states & 1).tolist())


@settings(max_examples=15, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=40), min_size=1, max_size=4)
)
def test_exactly_the_pages_of_the_rows_are_asked_for(folder, batches):
    values, offsets = mapped(folder), np.load(folder / "offsets.npy")
    loader = fb.DataSet.open({"x": fb.Ragged(values, offsets)}).loader(1)
    evict(folder)
    before = pages_in_memory(values)
    rows = itertools.chain.from_iterable(batches)
    expected = before | pages_of(rows, offsets, values.itemsize, values.offset, mmap.PAGESIZE)
    assert list(loader.read_ahead(batches)) == batches
    deadline = time.monotonic() + 10  # the disk answers later
    while not pages_in_memory(values) >= expected and time.monotonic() < deadline:
        time.sleep(0.001)
    assert pages_in_memory(values) == expected


def test_a_cold_pass_gives_every_row_once_and_resumes(folder):
    evict(folder)
    loader = corpus(folder).loader(64, seed=0, index="row")
    rows = [batch["row"] for batch in itertools.islice(loader, 3)]
    resumed = pickle.loads(pickle.dumps(corpus(folder).loader(64, seed=0, index="row")))
    resumed.load_state_dict(loader.state_dict())
    rows += [batch["row"] for batch in resumed]
    assert np.array_equal(np.concatenate(rows), fb.permutation(ROWS, 0))


def test_errors_come_in_their_place_while_batches_are_drawn_ahead(folder):
    def batches():
        yield from ([2500], [ROWS], ["x"], [9000])
        raise KeyError("the plan")

    evict(folder)
    drawn = batches()
    ahead = corpus(folder).loader(1).read_ahead(drawn)
    assert next(ahead) == [2500] and drawn.gi_frame is None
    assert list(itertools.islice(ahead, 3)) == [[ROWS], ["x"], [9000]]
    with pytest.raises(KeyError, match="the plan"):
        next(ahead)
    assert list(ahead) == []


def test_rows_in_memory_are_not_drawn_ahead():
    drawn = iter([[0], [1], [2]])
    ahead = fb.DataSet.open({"x": [[1], [2], [3]]}).loader(1).read_ahead(drawn)
    assert (next(ahead), next(drawn)) == ([0], [1])
