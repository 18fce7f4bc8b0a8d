import contextlib
import multiprocessing
import os
import pickle
from multiprocessing import context

import numpy as np
import pyarrow as pa
import pytest

import fastbatch as fb
from fastbatch.arrays.ragged import pickling
from tests.platforms import not_on_windows

VALUES = np.arange(60_000, dtype=np.int32).reshape(-1, 3)
OFFSETS = np.arange(0, 10_001, 2)
SMALL = 2_000  # bytes: far fewer than the values or the offsets take
changes_a_mapped_file = not_on_windows("keeps a file that is mapped")


@pytest.fixture(params=["listed by the system", "found through np.memmap"])
def regions(request, monkeypatch):
    if request.param == "found through np.memmap":
        monkeypatch.setattr(pickling, "_REGION_LIST", "")


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "some values.npy", VALUES)
    return tmp_path / "some values.npy"


def pickle_for_spawning(value):
    with contextlib.ExitStack() as stack:
        context.set_spawning_popen(object())
        stack.callback(context.set_spawning_popen, None)
        return pickle.dumps(value)


def replace(path, values):
    np.save(path.with_name("new.npy"), values)
    os.replace(path.with_name("new.npy"), path)


@pytest.mark.parametrize(
    "view", [np.s_[:], np.s_[777:], np.s_[::2], np.s_[::-1], np.s_[:, 1], np.s_[:, 1:]]
)
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_views_of_a_map_travel_by_reference(regions, path, tmp_path, view, mode):
    OFFSETS.tofile(tmp_path / "offsets")
    offsets = np.memmap(tmp_path / "offsets", np.int64, "r", offset=8 * 600)
    ragged = fb.Ragged(np.load(path, mmap_mode=mode)[view], offsets)
    stored = pickle_for_spawning(ragged)
    assert len(stored) < SMALL
    assert np.array_equal(pickle.loads(stored).values, VALUES[view][1200:10_000])


def test_mapped_and_plain_rows_mix(regions, path):
    values = np.load(path, mmap_mode="r")
    ragged = fb.Ragged.from_rows([values[:9000], VALUES[:2].copy(), values[:0], values[9000:]])
    stored = pickle_for_spawning(ragged)
    assert len(stored) < SMALL and pickle.loads(stored).tolist() == ragged.tolist()


@pytest.mark.skipif(not os.path.exists(pickling._REGION_LIST), reason="needs Linux's list of maps")
def test_a_mapped_arrow_file_travels_by_reference(tmp_path):
    table = pa.table({"ids": fb.Ragged(VALUES.ravel(), OFFSETS)})
    with pa.ipc.new_file(tmp_path / "rows.arrow", table.schema) as writer:
        writer.write(table)
    column = pa.ipc.open_file(pa.memory_map(str(tmp_path / "rows.arrow"))).read_all()["ids"]
    stored = pickle_for_spawning(fb.Ragged.from_arrow(column))
    assert len(stored) < SMALL and pickle.loads(stored).tolist() == column.to_pylist()


@pytest.mark.parametrize(
    "change",
    [
        "written privately",
        pytest.param("deleted", marks=changes_a_mapped_file),
        pytest.param("replaced", marks=changes_a_mapped_file),
    ],
)
def test_a_map_that_its_file_no_longer_shows_travels_by_value(regions, path, change):
    values = np.load(path, mmap_mode="c" if change == "written privately" else "r")
    if change == "written privately":
        values[9000] = -1
    elif change == "deleted":
        path.unlink()
    else:
        replace(path, -VALUES)
    copy = pickle.loads(pickle_for_spawning(fb.Ragged(values, [0, len(values)])))
    assert np.array_equal(copy.values, values)


@changes_a_mapped_file
def test_a_file_replaced_on_the_way_is_an_error(path):
    ragged = fb.Ragged(np.load(path, mmap_mode="r"), [0, 5])
    stored = pickle_for_spawning(ragged)
    replace(path, -VALUES)
    with pytest.raises(ValueError, match=r"values\.npy was replaced"):
        pickle.loads(stored)


def test_an_ordinary_pickle_outlives_the_file(path):
    stored = pickle.dumps(fb.Ragged(np.load(path, mmap_mode="r"), [0, 5]))
    path.unlink()
    assert pickle.loads(stored).tolist() == [VALUES[:5].tolist()]


def answer_when_asked(ragged, pipe):
    pipe.send(ragged[pipe.recv()].tolist())


def test_a_spawned_process_sees_the_same_memory(path):
    values = np.load(path, mmap_mode="r+")
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=answer_when_asked, args=(fb.Ragged(values, [0, 1, 2]), theirs))
    process.start()
    theirs.close()
    values[1] = 7
    ours.send(1)
    assert ours.recv() == [[7, 7, 7]]
    process.join()
