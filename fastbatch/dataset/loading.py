"""`DataSet.loader`: which planner makes the batches, and which sampler deals them out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays import batching
from fastbatch.arrays.arguments import as_flag, as_int, as_int64
from fastbatch.arrays.bucketing import bucket, bucket_boundaries, is_bucket_count
from fastbatch.arrays.lengths import check_oversize
from fastbatch.arrays.packing import pack
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array, Oversize
from fastbatch.dataset.collating import Collate, Options, Output, refuse_long_rows, round_up
from fastbatch.dataset.kinds import naming
from fastbatch.dataset.schema import Schema
from fastbatch.loading import BatchSampler, BufferedSampler, Loader
from fastbatch.loading.sampler.packs import (
    MOST_PACKS,
    BufferedPackSampler,
    PackSampler,
    pack_steps,
)


class Limits(NamedTuple):
    """What a batch may hold, and what becomes of a row that no batch can."""

    batch_size: int | None
    max_tokens: int | None
    oversize: Oversize


class _Planning(NamedTuple):
    planner: Callable[..., Any]
    options: dict[str, Any]


def make_loader(
    schema: Schema,
    limits: Limits,
    *,
    cluster: bool,
    buckets: Any,
    packed: bool,
    packs: int | None,
    buffer: int | None,
    num_workers: int,
    planner_options: Mapping[str, Any] | None,
    sampler_options: dict[str, Any],
    collate_options: dict[str, Any],
) -> Loader[dict[str, Any]]:
    """The loader for the arguments of `DataSet.loader`."""
    cluster, packed = as_flag(cluster, "cluster"), as_flag(packed, "packed") or packs is not None
    limits = _checked(limits, cluster, buckets, packed)
    for option in collate_options:
        if option not in Options.__annotations__:
            raise TypeError(
                f"loader has no option {option!r}; seed= shuffles, and the options of a planner, "
                "such as jitter or drop_last, go in planner_options"
            )
    in_packs, in_buckets = packs is not None, buckets is not None
    collating = Options(packed=packed, **collate_options)
    collate = Collate(schema, collating, in_packs=in_packs, in_buckets=in_buckets)
    by_length = cluster or packed or in_buckets or limits.max_tokens is not None
    if by_length:
        _check_length_key(schema, collate, bounds_array=in_buckets or limits.max_tokens is not None)
    needs_lengths = by_length or (limits.oversize == "drop" and collating.length is not None)
    lengths: Any = _lengths(schema, needed=needs_lengths, lazily=buffer is not None)
    if packed:
        planner, options = _packing(collate, limits, packs)
    elif buckets is not None:
        planner, options = _bucketing(collate, limits, buckets, lengths)
    else:
        planner, options = _padding(collate, limits, schema, lengths, by_length)
    own_options = _with_users_options(options, planner_options, sampler_options)
    options = own_options | sampler_options
    collate.read_nested_lists()
    if buffer is None:
        sampler = (BatchSampler if packs is None else PackSampler)(planner, lengths, **options)
    else:
        buffered = BufferedSampler if packs is None else BufferedPackSampler
        sampler = buffered(planner, lengths, buffer, **options)
    # Planning no rows refuses a bad value among the user's options now, and not at the first batch.
    planner([], **own_options, seed=sampler_options["seed"])
    return Loader(collate, sampler, num_workers=num_workers)


def _checked(limits: Limits, cluster: bool, buckets: Any, packed: bool) -> Limits:
    batch_size, max_tokens, oversize = limits
    check_oversize(oversize)
    ways = {"cluster": cluster, "buckets": buckets is not None, "packed": packed}
    chosen = [way for way, given in ways.items() if given]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} are different ways to plan; choose one")
    if packed and max_tokens is None:
        raise ValueError("packing needs max_tokens, the size of a pack")
    if batch_size is None and max_tokens is None:
        raise ValueError("give batch_size, max_tokens or both")
    return Limits(
        None if batch_size is None else as_int(batch_size, "batch_size", 1),
        None if max_tokens is None else as_int(max_tokens, "max_tokens", 1),
        oversize,
    )


def _check_length_key(schema: Schema, collate: Collate, bounds_array: bool) -> None:
    """Refuses to plan by no lengths, or to bound an array by those of a column that is left out."""
    key = schema.length_key()
    if key is None and not schema.has_paragraphs():
        raise ValueError(
            f"planning by length needs a column of numeric rows, but {schema.keys(None)} has none; "
            "turn text into ids with encode or prepare, or set length_key"
        )
    padded = [output.key for output in collate.outputs if output.kind.depth]
    if not (bounds_array and padded and isinstance(key, str)):
        return
    if schema.kind(schema.keys([key])[0]).depth and not any(map(schema.is_aligned, padded)):
        raise ValueError(
            f"max_tokens and buckets go by column {key!r}, the length_key, which keys leaves out; "
            f"add it, or set length_key to one of {padded}"
        )


def _lengths(schema: Schema, needed: bool, lazily: bool) -> Int64Array | Ragged | int:
    """The valid rows' lengths, or only their count if no planner needs what is costly to read."""
    columns, key = schema.columns, schema.length_key() if needed else schema.columns.length_key
    column = columns.stored_array(key) if isinstance(key, str) else None
    if isinstance(column, Ragged) and lazily:
        return column.select(schema.valid.all())
    # Even `group` is given the lengths that are cheap to read, so that `replan` can take over a
    # state which another planner saved.
    is_cheap = isinstance(key, str) and columns.fetch is None and not lazily
    return columns.lengths(schema.valid.all(), key) if needed or is_cheap else schema.valid.count


def _budgeted(schema: Schema, collate: Collate) -> Output | None:
    """The column whose padded array `max_tokens` bounds: `length_key`'s, or the first padded."""
    padded = [output for output in collate.outputs if output.kind.depth]
    own = [output for output in padded if schema.is_length_key(output.key)]
    return next(iter(own + padded), None)


def _padding(
    collate: Collate, limits: Limits, schema: Schema, lengths: Any, by_length: bool
) -> _Planning:
    column = _budgeted(schema, collate)
    batch_size, max_tokens, oversize = limits
    _check_num_rows(collate, limits)
    multiple = 1 if column is None else column.multiple_of[0]
    if column is not None and (length := column.length[0]) is not None:
        if max_tokens is not None:
            most = _rows_within(max_tokens, round_up(length, multiple))
            batch_size = min(batch_size or most, most)
        if schema.is_length_key(column.key) and oversize == "drop":
            # All rows get one width, which is one bucket.
            return _Planning(
                bucket, {"buckets": [length], "batch_size": batch_size, "oversize": oversize}
            )
        if schema.is_length_key(column.key) and isinstance(lengths, np.ndarray):
            with naming(column.key):  # now, and not hours into the epoch
                refuse_long_rows(lengths, length)
    if not by_length:
        return _Planning(batching.group, {"batch_size": batch_size})
    options = {"batch_size": batch_size, "max_tokens": max_tokens, "oversize": oversize}
    return _Planning(batching.cluster, options | {"width_multiple": multiple})


def _rows_within(max_tokens: int, width: int) -> int:
    if width > max_tokens:
        raise ValueError(
            f"length and multiple_of give a width of {width}, more than max_tokens={max_tokens}"
        )
    return max_tokens // max(width, 1)


def _check_num_rows(collate: Collate, limits: Limits) -> None:
    if collate.num_rows is None:
        return
    if limits.max_tokens is not None:
        raise ValueError("num_rows would pad a batch past max_tokens; give batch_size alone")
    if limits.batch_size is not None and limits.batch_size > collate.num_rows:
        raise ValueError(f"batch_size={limits.batch_size} is more than num_rows={collate.num_rows}")


def _bucketing(collate: Collate, limits: Limits, buckets: Any, lengths: Any) -> _Planning:
    """Also tells `collate` the bounds."""
    _check_num_rows(collate, limits)
    aligned = [output for output in collate.outputs if output.aligned]
    if any(output.length[0] is not None for output in aligned):
        raise ValueError("buckets choose each batch's width, so they cannot go with length")
    multiple = int(np.lcm.reduce([1, *(output.multiple_of[0] for output in aligned)]))
    if is_bucket_count(buckets):
        widths = round_up(lengths.lengths if isinstance(lengths, Ragged) else lengths, multiple)
        if limits.max_tokens is not None:
            widths = widths[widths <= limits.max_tokens]
        bounds = bucket_boundaries(widths, as_int(buckets, "buckets", 1))
    else:
        bucket([], buckets, 1)  # which checks them
        bounds = np.unique(round_up(as_int64(buckets, "buckets"), multiple))
    collate.bounds = bounds if limits.max_tokens is None else bounds[bounds <= limits.max_tokens]
    return _Planning(bucket, {"buckets": bounds.tolist(), **limits._asdict()})


def _packing(collate: Collate, limits: Limits, packs: int | None) -> _Planning:
    assert limits.max_tokens is not None
    column = next(output for output in collate.outputs if output.aligned)
    length, multiple = column.length[0], column.multiple_of[0]
    _rows_within(limits.max_tokens, round_up(length or 1, multiple))
    if limits.oversize == "alone" and (packs is not None or length is not None):
        raise ValueError(
            'with packs or length, every pack has one shape, so oversize cannot be "alone"'
        )
    capacity = limits.max_tokens - limits.max_tokens % multiple if length is None else length
    max_rows = min(filter(None, (limits.batch_size, collate.num_rows)), default=None)
    options = {"max_tokens": capacity, "max_rows": max_rows, "oversize": limits.oversize}
    if packs is None:
        return _Planning(pack, options)
    return _Planning(pack_steps, options | {"packs": as_int(packs, "packs", 1, MOST_PACKS)})


def _with_users_options(
    options: dict[str, Any], given: Mapping[str, Any] | None, sampler_options: dict[str, Any]
) -> dict[str, Any]:
    if not (given is None or isinstance(given, Mapping)):
        raise TypeError(f"planner_options must be a dict, not {type(given).__name__}")
    own = {name: value for name, value in options.items() if value is not None}
    for name in given or ():
        if name in own or name in sampler_options or name in Limits._fields:
            raise TypeError(f"planner_options cannot hold {name!r}, which loader's arguments set")
    return {**own, **(given or {})}
