"""Threads that share fastbatch's objects, or change a list or a dict while it is being read.

These tests matter most on free-threaded Python, where `make test-free-threaded` runs them.
"""

import gc
import itertools
import os
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastbatch as fb
from fastbatch._core import Encoder, as_int64, follow_column, survey, take_columns

SIZE = 600
FIRST = 1000  # above the integers that Python never frees
ROUNDS = 150
THREADS = 4


@pytest.fixture(autouse=True)
def _frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def numbers(count=SIZE):
    return list(range(FIRST, FIRST + count))


def rows():
    return [numbers(6) for _ in range(SIZE // 6)]


def words():
    return [[list("to"), list("be"), ["long" + str(FIRST)]] for _ in range(SIZE // 6)]


def refill(items, make):
    """Frees a list's items and the memory that held them, and puts equal ones in their place."""
    for inner in items[:8]:
        if isinstance(inner, list):
            inner[:] = inner * 50
            inner[:] = inner[: len(inner) // 50]
    fresh = make()
    items[:] = fresh * 3
    del items[len(fresh) :]


def results_while(change, read):
    """What `read` gives, apart from its refusals, while another thread repeats `change`."""
    is_done = threading.Event()

    def keep_changing():
        while not is_done.is_set():
            change()

    results = []
    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(keep_changing)
        try:
            while len(results) < ROUNDS:
                try:
                    results.append(read())
                except RuntimeError as error:
                    assert "changed size" in str(error)
        finally:
            is_done.set()
        changing.result()
    return results


def in_threads(work):
    start = threading.Barrier(THREADS)

    def run(_):
        start.wait()
        return work()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_importing_leaves_the_gil_off():
    code = "from fastbatch import *; import sys; sys.exit(sys._is_gil_enabled())"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.parametrize(
    "read",
    [
        lambda items: fb.grouper(items, 6),
        lambda items: fb.grouper(items, 6, shorten=True),
        lambda items: list(fb.batched(items, 6)),
        lambda items: [as_int64(items, "items").tolist()],
        lambda items: fb.pad([items]).tolist(),
    ],
    ids=["grouper", "shortened", "batched", "integers", "pad"],
)
def test_a_list_may_change_while_it_is_read(read):
    items = numbers()
    for groups in results_while(lambda: refill(items, numbers), lambda: read(items)):
        values = list(itertools.chain.from_iterable(groups))
        assert len(values) >= SIZE and values == (numbers() * 3)[: len(values)]


def test_nested_lists_may_change_while_they_are_padded():
    items = rows()
    for batch in results_while(lambda: refill(items, rows), lambda: fb.pad(items)):
        assert (batch[:, :6] == numbers(6)).all()


def test_nested_lists_may_change_while_they_are_surveyed():
    items = rows()
    for found in results_while(lambda: refill(items, rows), lambda: survey(items)):
        assert found == {(1, int, ()): 0}


def test_lists_and_the_vocabulary_may_change_while_they_are_encoded():
    keys = [*"tobe", "long" + str(FIRST)]
    items, ids = words(), dict(zip(keys, numbers()))

    def change():
        refill(items, words)
        ids.update(zip(keys, numbers()))

    for encoded in results_while(change, lambda: Encoder(ids, None).encode(items)):
        assert {tuple(row[:3]) for row in encoded} == {((1000, 1001), (1002, 1003), (1004,))}


def test_columns_may_change_while_rows_are_taken():
    data = {"a": numbers(), "b": numbers()}

    def change():
        refill(data["a"], numbers)
        data.update(dict.fromkeys(range(20), numbers()), b=numbers())
        for key in range(20):
            del data[key]

    for taken in results_while(change, lambda: take_columns(data, range(SIZE), fb.Ragged)):
        assert taken["a"] == taken["b"] == numbers()


def test_shared_lists_may_change_while_paths_are_followed():
    shared, paths = {"x": rows()}, [[row, 5] for row in range(SIZE // 6)]
    results = results_while(
        lambda: refill(shared["x"], rows), lambda: follow_column(paths, shared, "*x")
    )
    assert results == [[FIRST + 5] * len(paths)] * ROUNDS


@pytest.mark.parametrize("kind", [list, tuple, iter])
def test_threads_that_share_batched_get_each_group_once(kind):
    items = numbers(120_000)
    groups = fb.batched(kind(items), 3)
    taken = itertools.chain.from_iterable(in_threads(lambda: list(groups)))
    assert sorted(taken) == list(zip(items[::3], items[1::3], items[2::3]))


def test_threads_may_share_blocks_while_those_index_their_rows():
    tokens = np.arange(40_000)
    ragged = fb.Ragged.from_rows(tokens.reshape(-1, 4))
    fresh = [fb.Blocks(ragged, 8) for _ in range(30)]
    for taken in in_threads(lambda: [blocks.take(range(700)) for blocks in fresh]):
        assert (np.array(taken) == tokens[:5600].reshape(700, 8)).all()


def test_threads_may_share_a_data_set_while_the_thread_count_changes():
    items = [numbers(1 + row % 90) for row in range(1000)]
    ds, expected = fb.DataSet.open({"x": items}), fb.pad(items)

    def work():
        for count in [2, None, 3, None] * 5:
            fb.set_num_threads(count)
            assert fb.get_num_threads() >= 1
            assert (ds.collate(range(len(items)))["x"] == expected).all()

    in_threads(work)


def test_grouping_in_threads_leaves_the_garbage_collector_on():
    items = numbers()
    in_threads(lambda: [fb.grouper(items, 2) for _ in range(ROUNDS)])
    assert gc.isenabled()


@pytest.mark.parametrize("planner", [fb.cluster, fb.pack])
def test_budgets_that_are_emptied_while_they_are_read_keep_their_values(planner):
    class Emptying:
        def __index__(self):
            budgets.clear()
            return 50

    budgets = [Emptying(), 50, 3]
    assert planner(np.ones((9, 3), int), max_tokens=budgets).sizes.tolist() == [3, 3, 3]
