"""One dtype for each column, when shards that were written apart have chosen their own."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbatch.store.drafts.shards import FinishedShard, Workspace, check_step_shape
from fastbatch.store.formats import npy
from fastbatch.store.formats.dtypes import check_exact_as_float, smallest_dtype
from fastbatch.store.formats.manifest import Column, Manifest, Shard


def common_columns(
    workspace: Workspace, parts: Sequence[FinishedShard], base: Manifest | None
) -> tuple[Column, ...]:
    """The columns that hold the new `parts`, and the rows of `base`, which they are added to."""
    if base is not None and not any(part.shard.rows for part in parts):
        return base.columns  # without a record, the workspace's columns are guesses
    columns = []
    for number, (name, dtype) in enumerate(workspace.dtypes.items()):
        filled = [part.columns[number] for part in parts if part.shard.values[number].count]
        for column in filled:
            check_step_shape(name, filled[0].step_shape, column.step_shape)
        bounds = [0, *(bound for part in parts for bound in part.ranges[number])]
        floats = any(column.dtype.kind == "f" for column in filled)
        if dtype is None and base is not None:
            dtype = _holding_old_rows(workspace, base, number, bounds, floats)
        elif dtype is None:
            dtype = _holding(name, bounds, floats)
        shape = filled[0].step_shape if filled else ()
        columns.append(Column(name, dtype, shape, workspace.holds.get(name, "rows")))
    return tuple(columns)


def _holding(name: str, bounds: list[int], floats: bool) -> np.dtype[Any]:
    if not floats:
        return smallest_dtype(min(bounds), max(bounds))
    check_exact_as_float(name, bounds)
    return np.dtype(np.float64)


def _holding_old_rows(
    workspace: Workspace, base: Manifest, number: int, bounds: list[int], floats: bool
) -> np.dtype[Any]:
    """Reads the old values only where the old dtype cannot hold the new ones."""
    name, old, _, _ = base.columns[number]
    if old.kind == "f":
        return _holding(name, bounds, True)
    if not floats and np.iinfo(old).min <= min(bounds) and max(bounds) <= np.iinfo(old).max:
        return old
    for shard in base.shards:
        for chunk in npy.chunks(npy.map_array(workspace.shards, shard.values[number], old)):
            bounds = [min(*bounds, int(chunk.min())), max(*bounds, int(chunk.max()))]
    return _holding(name, bounds, floats)


def widen(
    workspace: Workspace, shard: Shard, own: Sequence[Column], wanted: Sequence[Column]
) -> Shard:
    """The shard, with each column that it holds narrower than the corpus written to a new file."""
    folder, values = workspace.shards, list(shard.values)
    for number, (old, new) in enumerate(zip(own, wanted)):
        if (old.dtype, old.step_shape) == (new.dtype, new.step_shape):
            continue
        steps = npy.map_array(folder, values[number], old.dtype, old.step_shape)
        npy.check_content(folder, values[number], steps)
        file = npy.ArrayWriter(workspace.scratch, new.dtype, new.step_shape)
        with contextlib.ExitStack() as stack:
            stack.callback(file.discard)
            file.append(steps)
            label, _, _ = values[number].file.partition(".")
            values[number] = file.commit(folder, label)
    return shard._replace(values=tuple(values))
