"""`grouper`, `batched` and `index`, which work on any Python objects."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar, overload

from fastbatch._core import LazyGroups, filled_groups, shortened_groups, walk
from fastbatch.arrays.arguments import as_int, as_truth, check_choice

_Item = TypeVar("_Item")
_Incomplete = Literal["fill", "ignore", "strict"]


@overload
def grouper(
    iterable: Iterable[Any],
    n: int,
    fillvalue: Any = None,
    shorten: Literal[False] = False,
    num_groups: int | None = None,
    *,
    incomplete: None = None,
) -> list[tuple[Any, ...]]: ...
@overload
def grouper(
    iterable: Iterable[Any], n: int, fillvalue: Any = None, *, incomplete: _Incomplete
) -> Iterator[tuple[Any, ...]]: ...
@overload
def grouper(
    iterable: Iterable[Any],
    n: int,
    fillvalue: Any = None,
    shorten: bool = ...,
    num_groups: int | None = None,
    *,
    incomplete: None = None,
) -> Iterable[tuple[Any, ...]]: ...
def grouper(
    iterable: Iterable[Any],
    n: int,
    fillvalue: Any = None,
    shorten: bool = False,
    num_groups: int | None = None,
    *,
    incomplete: _Incomplete | None = None,
) -> list[tuple[Any, ...]] | Iterator[tuple[Any, ...]]:
    """Reads the whole iterable into a list of `n`-tuples, the last filled with `fillvalue`.

    `num_groups` adds groups of `fillvalue` until there are that many; it never removes a group.
    `shorten=True` returns a one-shot iterator instead, with every `None` removed from each group,
    including any that were in the data. An `n` below 1 reads nothing.

    With `incomplete` it is more-itertools' `grouper`: an iterator that reads one group at a time
    and keeps every `None`. A short last group is filled ("fill"), left out ("ignore"), or a
    `ValueError` ("strict").

    >>> grouper("abcde", 2, "-")
    [('a', 'b'), ('c', 'd'), ('e', '-')]
    >>> list(grouper("abc", 2, shorten=True, num_groups=3))
    [('a', 'b'), ('c',), ()]
    >>> list(grouper("abcde", 2, incomplete="ignore"))
    [('a', 'b'), ('c', 'd')]
    """
    if shorten is False and num_groups is None and incomplete is None:
        return filled_groups(iterable, n, fillvalue)
    shorten = as_truth(shorten, "shorten")
    if incomplete is not None:
        check_choice(incomplete, "incomplete", ("fill", "ignore", "strict"))
        if shorten or num_groups is not None:
            raise TypeError(
                "incomplete takes no shorten or num_groups; for a short end use batched"
            )
        size = as_int(n, "n", -sys.maxsize)
        if size < 1:
            return iter(filled_groups(iterable, size, fillvalue))
        return LazyGroups(iterable, size, incomplete, fillvalue)
    # The classic code asserts these two, and its callers may catch that.
    if num_groups is not None and not isinstance(num_groups, int):
        raise AssertionError(f"num_groups must be an int, not {type(num_groups).__name__}")
    if shorten and fillvalue is not None:
        raise AssertionError("shorten=True removes the fill, so it takes no fillvalue")

    groups = shortened_groups(iterable, n) if shorten else filled_groups(iterable, n, fillvalue)
    if num_groups is None or num_groups <= len(groups):
        return iter(groups) if shorten else groups
    missing = as_int(num_groups - len(groups), "num_groups")
    if shorten:
        return itertools.chain(groups, itertools.repeat((), missing))
    try:
        return groups + [(fillvalue,) * operator.index(n)] * missing
    except MemoryError:
        raise MemoryError(f"no memory for the fill of n={n}, num_groups={num_groups}") from None


def batched(
    iterable: Iterable[_Item], n: int, *, strict: bool = False
) -> Iterator[tuple[_Item, ...]]:
    """Yields tuples of `n` items, reading one tuple at a time, as `itertools.batched` does.

    The last may be short, which with `strict` is a `ValueError`.

    >>> list(batched("abcde", 2))
    [('a', 'b'), ('c', 'd'), ('e',)]
    """
    incomplete = "strict" if as_truth(strict, "strict") else "keep"
    return LazyGroups(iterable, as_int(n, "n", 1), incomplete)


def index(nested: Any, path: Sequence[Any]) -> Any:
    """`nested[path[0]][path[1]]...`, for any indexable objects and a path of one index or more.

    >>> index([["a"], ["b", {"k": "c"}]], [1, 1, "k"])
    'c'
    """
    return walk(nested, path)
