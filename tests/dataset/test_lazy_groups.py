import gc
import itertools
import pickle
import sys
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastbatch.classic import batched, grouper

ITEMS = st.lists(st.none() | st.integers(0, 9) | st.just([]), max_size=20)
KINDS = st.sampled_from([list, tuple, iter, lambda items: (item for item in items)])
SIZES = st.integers(1, 8) | st.just(70_000)
MODES = st.sampled_from(["fill", "ignore", "strict"])


def outcome(function, items, kind, *args, **options):
    """The groups, any error that ends them, and with each group how much was left unread."""
    source, seen = kind(items), []
    try:
        for group in function(source, *args, **options):
            seen.append((group, getattr(source, "__length_hint__", int)()))
    except ValueError:
        seen.append(ValueError)
    return seen


def plain_batched(iterable, n, strict=False):
    iterator = iter(iterable)
    while group := tuple(itertools.islice(iterator, n)):
        if strict and len(group) < n:
            raise ValueError
        yield group


@given(ITEMS, KINDS, SIZES, st.booleans())
def test_batched_reads_n_items_at_a_time(items, kind, n, strict):
    expected = outcome(plain_batched, items, kind, n, strict=strict)
    assert outcome(batched, items, kind, n, strict=strict) == expected


@pytest.mark.skipif(sys.version_info < (3, 12), reason="itertools.batched needs Python 3.12")
@given(ITEMS, KINDS, SIZES | st.integers(-1, 0), st.booleans())
def test_batched_is_that_of_itertools(items, kind, n, strict):
    options = {"strict": strict} if sys.version_info >= (3, 13) else {}
    expected = outcome(itertools.batched, items, kind, n, **options)
    assert outcome(batched, items, kind, n, **options) == expected


@pytest.mark.frameworks
@given(ITEMS, KINDS, st.integers(-1, 8), MODES | st.just("other"), st.none() | st.just("-"))
def test_grouper_with_incomplete_is_that_of_more_itertools(items, kind, n, incomplete, fillvalue):
    theirs = pytest.importorskip("more_itertools").grouper
    options = {"incomplete": incomplete, "fillvalue": fillvalue}
    assert outcome(grouper, items, kind, n, **options) == outcome(theirs, items, kind, n, **options)


def test_incomplete_decides_the_last_group_and_keeps_none():
    items = [1, None, 3]
    assert list(grouper(items, 2, 0, incomplete="fill")) == [(1, None), (3, 0)]
    assert list(grouper(items, 2, incomplete="ignore")) == [(1, None)]
    groups = grouper(items, 2, incomplete="strict")
    assert next(groups) == (1, None)
    with pytest.raises(ValueError, match="the last has 1 of n=2 items"):
        next(groups)
    assert list(groups) == []


@pytest.mark.parametrize("options", [{"shorten": True}, {"num_groups": 3}])
def test_incomplete_takes_no_classic_option(options):
    with pytest.raises(TypeError, match="incomplete takes no shorten or num_groups"):
        grouper("abc", 2, incomplete="fill", **options)


def test_an_endless_iterable_is_read_no_further_than_asked():
    numbers = itertools.count()
    assert next(batched(numbers, 2)) == (0, 1)
    assert next(grouper(numbers, 3, incomplete="fill")) == (2, 3, 4)
    assert next(numbers) == 5


def test_a_huge_n_needs_no_room_of_its_own():
    assert list(batched(iter("ab"), 2**62)) == list(batched(["a", "b"], 2**62)) == [("a", "b")]


def test_a_list_that_changes_is_read_as_its_iterator_would():
    items = [1, 2, 3]
    groups = batched(items, 2)
    assert next(groups) == (1, 2)
    items += [4, 5, 6]
    assert next(groups) == (3, 4)
    items.clear()
    assert list(groups) == []
    items += range(9)
    assert list(groups) == []


def test_an_error_in_the_source_is_passed_on_and_ends_the_groups():
    groups = batched(map(int, "123x56"), 2)
    assert next(groups) == (1, 2)
    with pytest.raises(ValueError, match="invalid literal"):
        next(groups)
    assert list(groups) == []


@pytest.mark.parametrize("kind", [list, iter])
def test_groups_pickle_where_they_are(kind):
    groups = grouper(kind([1, 2, 3]), 2, 0, incomplete="fill")
    next(groups)
    assert list(pickle.loads(pickle.dumps(groups))) == list(groups) == [(3, 0)]


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("n", [1, 2])
def test_a_cycle_through_a_group_is_collected(kind, n):
    class Item:
        pass

    item = Item()
    item.group = next(batched(kind([item]), n))
    alive = weakref.ref(item)
    del item
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("every", [1, 2, 3, 5])
def test_a_group_that_is_kept_never_changes(every):
    kept = [group for i, group in enumerate(batched(list(range(60)), 2)) if i % every == 0]
    assert kept == [(first, first + 1) for first in range(0, 60, 2 * every)]


def test_a_source_may_use_up_the_groups_that_are_reading_it():
    def read(item):
        if item == 1:
            rest.extend(groups)
        return item

    rest, groups = [], batched(map(read, range(6)), 2)
    assert (list(groups), rest) == ([(0, 1)], [(2, 3), (4, 5)])


def test_a_cycle_through_a_late_group_is_collected():
    class Item:
        pass

    item = Item()
    groups = batched([1, 2, 3, item], 1)
    for _ in range(3):
        next(groups)
    item.group = next(groups)
    alive = weakref.ref(item)
    del item, groups
    gc.collect()
    assert alive() is None


def test_a_finalizer_may_empty_the_list_that_is_being_read():
    class Item:
        def __del__(self):
            items.clear()

    items = [Item(), 1, 2, 3, 4, 5, 6, 7]
    groups = batched(items, 2)
    first = next(groups)
    items[0] = 0
    assert next(groups) == (2, 3)
    del first
    assert list(groups) in ([], [(4, 5)])  # Python's version decides when the item is freed
