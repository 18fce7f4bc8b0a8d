import gc
import itertools
import signal
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.platforms import needs_signals
from tests.reference import classic


class Backwards(list):
    def __iter__(self):
        return reversed(self)

    def __getitem__(self, at):
        return super().__getitem__(-1 - at)


@given(
    st.lists(st.none() | st.integers() | st.lists(st.integers(), max_size=1), max_size=150),
    st.sampled_from([list, tuple, iter, Backwards]),
    st.integers(-2, 80),
    st.sampled_from(
        [(None, False), (None, True), (None, 0), (None, "yes"), ("-", False), ([], False)]
    ),
    st.none() | st.integers(-1, 6),
)
def test_grouper_equals_the_reference(items, kind, n, mode, num_groups):
    groups = fb.grouper(kind(items), n, *mode, num_groups)
    assert isinstance(groups, list) != bool(mode[1])
    assert list(groups) == list(classic.grouper(kind(items), n, *mode, num_groups))


@pytest.mark.parametrize("claimed", [0, 4, 2**62])
def test_a_claimed_length_is_not_trusted(claimed):
    class Liar:
        def __len__(self):
            return claimed

        def __iter__(self):
            return iter([1, 2, 3])

    assert fb.grouper(Liar(), 2) == [(1, 2), (3, None)]


@pytest.mark.parametrize("num_groups", [None, 3])
def test_shortened_groups_are_read_at_the_call_and_come_once(num_groups):
    items = [1, None, 3]
    groups = fb.grouper(items, 2, shorten=True, num_groups=num_groups)
    items.clear()
    assert list(groups)[:2] == [(1,), (3,)]
    assert list(groups) == []


def test_no_group_size_reads_nothing():
    items = iter([1])
    assert fb.grouper(items, 0, num_groups=2) == [(), ()]
    assert next(items) == 1


def test_an_array_gives_its_scalars():
    (group,) = fb.grouper(np.arange(2, dtype=np.int16), np.int64(2))
    assert [(type(item), item) for item in group] == [(np.int16, 0), (np.int16, 1)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1], 2.0), TypeError, "n must be an integer"),
        (([1], None), TypeError, "n must be an integer"),
        ((None, 2), TypeError, "iterable must be a collection"),
        ((None, 0), TypeError, "iterable must be a collection"),
        (([1], 10**30), ValueError, "n must be at most"),
        (([1], 2**62), MemoryError, "fill of n="),
        (([1], 2, None, False, 2**62), MemoryError, "num_groups="),
        (([1], 2, None, False, 10**30), ValueError, "num_groups must be at most"),
        (([1], 2, None, False, 2.0), AssertionError, "num_groups must be an int"),
        (([1], 2, None, np.ones(2)), TypeError, "shorten must be true or false"),
        (([1], 2, 0, True), AssertionError, "no fillvalue"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        fb.grouper(*arguments)


def test_a_huge_group_needs_no_fill_when_shortened():
    assert list(fb.grouper([1, 2], 2**63 - 1, shorten=True)) == [(1, 2)]


@needs_signals
def test_a_signal_ends_an_endless_iterable():
    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    items = itertools.repeat(0, 10**8)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            fb.grouper(items, 1000)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert next(items, None) == 0


def test_a_cycle_through_a_group_is_collected():
    class Node:
        pass

    node = Node()
    node.groups = fb.grouper([1, node, 2, 3], 2)
    alive = weakref.ref(node)
    del node
    gc.collect()
    assert alive() is None


def test_the_collector_is_left_as_it_was():
    fb.grouper([1], 1)
    assert gc.isenabled()
    gc.disable()
    try:
        fb.grouper([1], 1)
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("nested", "path"),
    [
        ([[1, 2], (3, 4)], [-1, 0]),
        ({"a": [5, {"b": 6}]}, ("a", 1, "b")),
        (np.arange(6).reshape(2, 3), np.array([1, 2])),
        ([Backwards([1, 2])], [0, 0]),
        (["abc"], [False, slice(1, None)]),
    ],
)
def test_index_equals_the_reference(nested, path):
    assert fb.index(nested, path) == classic.index(nested, path)


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ([], IndexError),
        ([1], IndexError),
        ([-2], IndexError),
        ([2**70], IndexError),
        ([0, 0], TypeError),
        ([0.0], TypeError),
        (0, TypeError),
        (None, TypeError),
    ],
)
def test_a_bad_path_is_refused(path, error):
    with pytest.raises(error):
        fb.index([5], path)
