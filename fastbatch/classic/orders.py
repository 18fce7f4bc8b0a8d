"""Which rows a `DataSet` puts in each batch, epoch after epoch."""

import functools
import itertools
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastbatch._core import row_tuples, sample_positions
from fastbatch.arrays import batching
from fastbatch.arrays.arguments import as_int, as_truth, seed_key
from fastbatch.arrays.lengths import oversize_error
from fastbatch.arrays.order import argsort
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.types import Int64Array
from fastbatch.classic.contents import Contents
from fastbatch.classic.valid_rows import RowsInUse, all_valid_rows, valid_rows

Batches: TypeAlias = Iterator[tuple[Any, ...]]
GetContents: TypeAlias = Callable[[], Contents]


def batch_rows(
    ds: RowsInUse,
    contents: GetContents,
    batch_size: int | None,
    num_batches: int | None,
    shuffle: bool,
    cluster: bool,
    seed: int | None,
    epoch: int,
    max_tokens: int | None,
) -> Batches:
    """The `idxs` of `DataSet.get_batches`. Rows are drawn now, and batches as an epoch starts.

    `contents` is called whenever lengths are needed, since a set may change between epochs.
    """
    if max_tokens is not None:
        max_tokens = as_int(max_tokens, "max_tokens", 1)
    if batch_size is not None or max_tokens is None:
        batch_size = as_int(batch_size, "batch_size", 1)
    if num_batches is not None:
        num_batches = as_int(num_batches, "num_batches")
    shuffle, cluster = as_truth(shuffle, "shuffle"), as_truth(cluster, "cluster")
    seed_key(seed, epoch)
    if seed is not None and not shuffle:
        raise ValueError("seed= needs shuffle=True")
    if seed is None and epoch != 0:
        raise ValueError("epoch= needs seed=; without one the order comes from Python's random")

    if seed is not None:
        epochs = _planned(ds, contents, batch_size, cluster, max_tokens, seed, epoch)
    elif shuffle:
        epochs = _sampled(ds, contents, batch_size, cluster, max_tokens)
    else:  # in order, and each epoch of the set as it is by then
        in_order = functools.partial(_planned, ds, contents, batch_size, False, max_tokens, None, 0)
        epochs = (next(in_order()) for _ in itertools.count())
    if num_batches is None:
        return next(epochs)
    return itertools.islice(_one_after_another(epochs), num_batches)


def plan_rows(rows: Sequence[Any], plan: Plan) -> Batches:
    """The batches of a plan that counts positions in `rows`."""
    return row_tuples(rows, plan.indices, plan.offsets)


def _one_after_another(epochs: Iterator[Batches]) -> Batches:
    for batches in epochs:
        first = next(batches, None)
        if first is None:
            raise ValueError("the set has no valid rows, so num_batches must be 0 or None")
        yield first
        yield from batches


def _sampled(
    ds: RowsInUse, contents: GetContents, batch_size: Any, cluster: bool, max_tokens: int | None
) -> Iterator[Batches]:
    """Epochs in the classic order, which Python's `random` gives."""
    rows, order = sample(all_valid_rows(ds), ds.num_examples)
    if max_tokens is not None:
        lengths = _lengths_within(contents(), rows, max_tokens)[order]
        plan = batching.cluster(lengths, batch_size, max_tokens=max_tokens)
        plan = Plan._of(order[plan.indices], plan.offsets)
    elif cluster:
        plan = batching.group(order[argsort(_ranks(contents(), rows, order))], batch_size)
    else:
        rows, plan = _frozen(rows), batching.group(order, batch_size)
        return (plan_rows(rows, plan) for _ in itertools.count())
    batches = list(plan_rows(rows, plan))
    return (_sampled_batches(batches) for _ in itertools.count())


def _sampled_batches(batches: list[tuple[Any, ...]]) -> Batches:
    items, order = sample(batches, len(batches))
    return map(items.__getitem__, order.tolist())


def _planned(
    ds: RowsInUse,
    contents: GetContents,
    batch_size: Any,
    cluster: bool,
    max_tokens: int | None,
    seed: int | None,
    first: int,
) -> Iterator[Batches]:
    """Epochs of the set as it is now, in `seed`'s order. Without a seed, take only the first."""
    rows, lengths = valid_rows(ds) if seed is None else _frozen(valid_rows(ds)), None
    if max_tokens is not None:
        lengths = _lengths_within(contents(), rows, max_tokens)
    elif cluster:
        lengths = _ranks(contents(), rows, np.arange(len(rows)))
    for epoch in itertools.count(int(first)):
        if lengths is None:
            plan = batching.group(len(rows), batch_size, seed=seed, epoch=epoch)
        else:
            plan = batching.cluster(
                lengths, batch_size, max_tokens=max_tokens, seed=seed, epoch=epoch
            )
        yield plan_rows(rows, plan)


def _frozen(rows: Sequence[Any]) -> Sequence[Any]:
    """`rows`, safe from what the caller does to `valid_idxs` between epochs."""
    return rows if isinstance(rows, range) else tuple(rows)


def _ranks(contents: Contents, rows: Sequence[Any], order: Int64Array) -> Int64Array:
    """Non-negative integers that sort as the keys of `rows[order]` do."""
    function = contents.length_key
    if not callable(function):
        return contents.lengths(rows)[order]
    # The function may draw from `random`, so it is called in the order that `sorted` would.
    keys = list(map(function, map(rows.__getitem__, order.tolist())))
    if set(map(type, keys)) == {int} and min(keys) >= 0 and max(keys) < 1 << 63:
        return np.array(keys, np.int64)
    by_key = sorted(range(len(keys)), key=keys.__getitem__)
    ascending = list(map(keys.__getitem__, by_key))
    rises = np.fromiter(map(operator.lt, ascending, ascending[1:]), np.bool_)
    ranks = np.zeros(len(keys), np.int64)
    ranks[by_key[1:]] = np.cumsum(rises)
    return ranks


def _lengths_within(contents: Contents, rows: Sequence[Any], max_tokens: int) -> Int64Array:
    lengths = contents.lengths(rows)
    long = np.flatnonzero(lengths > max_tokens)
    if len(long):
        way_out = (
            "leave such rows out of valid_idxs, or use "
            'ds.iter_plan(fb.cluster(ds.lengths(), max_tokens=..., oversize="alone"))'
        )
        raise oversize_error(lengths, long, f"max_tokens={max_tokens}", way_out, rows)
    return lengths


def sample(population: Sequence[Any], count: int) -> tuple[Sequence[Any], Int64Array]:
    """`(items, order)`, where `items` in that order are `random.sample(population, count)`.

    Unless `random` was patched, a compiled loop makes the same draws as it would.
    """
    call = random.sample
    generator = getattr(call, "__self__", None)
    if (
        count == len(population) < 1 << 32
        and type(generator) is random.Random
        and _is_reproduced(getattr(call, "__func__", None))
        and generator.__dict__.keys() <= {"gauss_next"}
    ):
        return population, sample_positions(generator, count)
    items = call(population, count)
    return items, np.arange(len(items), dtype=np.int64)


@functools.lru_cache(maxsize=1)
def _is_reproduced(method: Any) -> bool:
    """Whether `method` is the standard one, and draws as `sample_positions` expects.

    Python does not promise that `sample` stays the same from one version to the next.
    """
    if getattr(method, "__code__", None) is None or method.__globals__ is not vars(random):
        return False
    theirs, ours = random.Random(0), random.Random(0)
    return bool(
        method(theirs, range(70), 70) == sample_positions(ours, 70).tolist()
        and theirs.getstate() == ours.getstate()
    )
