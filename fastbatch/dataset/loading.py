"""`DataSet.loader`: which planner makes the batches, and what the gather must know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays import batching
from fastbatch.arrays.arguments import as_flag, as_int, as_int64
from fastbatch.arrays.bucketing import bucket, bucket_boundaries, is_bucket_count
from fastbatch.arrays.lengths import check_oversize, oversize_error
from fastbatch.arrays.packing import pack
from fastbatch.arrays.plan.sharding import Tail
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Oversize
from fastbatch.dataset.batch_format import BatchFormat, Field, Options, as_packed
from fastbatch.dataset.budgets import Budget, budgets_by_column, holds_floats, read_budget
from fastbatch.dataset.gathering import Extras, epoch_gather
from fastbatch.dataset.row_source import TableSource
from fastbatch.dataset.rule_keys import rules_of
from fastbatch.dataset.table import Table
from fastbatch.loading import BufferedOrder, Loader, PlannedOrder, make_loader, pack_steps
from fastbatch.loading.planner import MOST_PACKS, group_within
from fastbatch.tables.columns import Numbers
from fastbatch.tables.kinds import naming


class PlanOptions(NamedTuple):
    """The arguments of `DataSet.loader` that decide which rows form each batch."""

    batch_size: int | None
    max_tokens: Any
    cluster: bool
    buckets: Any
    packed: Any
    packs: int | None
    buffer: int | None
    oversize: Oversize
    seed: int | None
    tail: Tail
    planner_options: Mapping[str, Any] | None
    together: str | None
    within: str | None
    distinct: str | Sequence[str] | None

    @property
    def has_budget(self) -> bool:
        return self.max_tokens is not None or self.buckets is not None

    @property
    def by_length(self) -> bool:
        """Whether the planner goes by the rows' lengths."""
        return self.cluster or self.has_budget

    @property
    def limits(self) -> dict[str, Any]:
        """What a batch may hold, and what becomes of a row that no batch can."""
        return {name: getattr(self, name) for name in ("batch_size", "max_tokens", "oversize")}


class _Choice(NamedTuple):
    planner: Callable[..., Any]
    options: dict[str, Any]
    extras: Extras = Extras()


def dataset_loader(
    table: Table, planning: PlanOptions, collate_options: dict[str, Any], options: dict[str, Any]
) -> Loader[dict[str, Any]]:
    """The loader for the arguments of `DataSet.loader`. `options` are those of every loader."""
    planning, by_column = _with_budgets(table, _checked(table, planning))
    for option in collate_options.keys() - Options._fields:
        raise TypeError(
            f"loader has no option {option!r}; the options of a planner, such as jitter, go in "
            "planner_options"
        )
    collating = Options(packed=planning.packed, **collate_options)
    batch_format = BatchFormat(table, collating, in_packs=planning.packs is not None)
    budgets = [read_budget(table, name, given) for name, given in by_column.items()]
    if budgets:
        lengths = np.stack([budget.lengths for budget in budgets], axis=1)
    else:
        lengths = _lengths(batch_format, planning)
    _check_num_rows(batch_format.options.num_rows, planning)
    if planning.packed:
        choice = _packing(batch_format, planning, budgets)
    elif budgets:
        choice = _padding_by_column(batch_format, planning, budgets)
    elif planning.buckets is not None:
        choice = _bucketing(batch_format, planning, lengths)
    else:
        choice = _padding(batch_format, planning, lengths, options["drop_last"])
    planner_options = _with_users_options(choice.options, planning, options)
    gather = epoch_gather(batch_format, choice.extras)
    settings: dict[str, Any] = {"seed": planning.seed, "tail": planning.tail}
    settings |= {"options": planner_options, "source": TableSource(table, collating.causal_labels)}
    if planning.buffer is None:
        order = PlannedOrder(choice.planner, lengths, **settings)
    else:
        order = BufferedOrder(choice.planner, lengths, planning.buffer, **settings)
    order.keep(rules_of(table, planning.together, planning.within, planning.distinct, by_column))
    order.counts_tokens = not any(holds_floats(table.schema, name) for name in by_column)
    # Planning no rows refuses a bad value among the user's options now, and not at the first batch.
    choice.planner([], **planner_options, seed=planning.seed)
    return make_loader(gather, order, **options)


def _checked(table: Table, planning: PlanOptions) -> PlanOptions:
    check_oversize(planning.oversize)
    packed = as_packed(table.schema, planning.packed) or planning.packs is not None
    ways = {
        "cluster": as_flag(planning.cluster, "cluster"),
        "buckets": planning.buckets is not None,
        "packed": bool(packed),
    }
    chosen = [way for way, is_given in ways.items() if is_given]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} are different ways to plan; choose one")
    batch_size, max_tokens = planning.batch_size, planning.max_tokens
    given = planning.planner_options
    if planning.packs is not None and max_tokens is None:
        raise ValueError("packs= needs max_tokens, the size of a pack")
    if batch_size is None and max_tokens is None:
        raise ValueError("give batch_size, max_tokens or both")
    if not (given is None or isinstance(given, Mapping)):
        raise TypeError(f"planner_options must be a dict, not {type(given).__name__}")
    return planning._replace(
        batch_size=None if batch_size is None else as_int(batch_size, "batch_size", 1),
        packed=packed,
    )


def _with_budgets(table: Table, planning: PlanOptions) -> tuple[PlanOptions, dict[str, Any]]:
    """Also gives the budgets by column, which are none if the `length_key`'s tokens are counted."""
    schema, max_tokens, packed = table.schema, planning.max_tokens, planning.packed
    if not planning.by_length:
        return planning, {}
    budgets = budgets_by_column(schema, max_tokens, packed)
    if budgets is None:
        max_tokens = None if max_tokens is None else as_int(max_tokens, "max_tokens", 1)
        return planning._replace(max_tokens=max_tokens), {}
    if planning.buckets is not None:
        raise ValueError(
            f"buckets bound one length in tokens, so they cannot plan by {list(budgets)}; leave "
            "them out, and max_tokens batches rows of like lengths"
        )
    if packed is True:
        packed = tuple(filter(schema.holds_lists, budgets)) or True
    return planning._replace(packed=packed), budgets


def _check_budget_applies(batch_format: BatchFormat) -> None:
    """Refuses to bound the arrays by the lengths of a column that is left out."""
    schema, key = batch_format.schema, batch_format.schema.length_key
    padded = list(batch_format.padded)
    if not (padded and isinstance(key, str) and schema.column(key).kind.depth):
        return
    if not any(map(schema.is_as_long, padded)):
        raise ValueError(
            f"max_tokens and buckets go by column {key!r}, the length_key, which keys leaves out; "
            f"add it, or set length_key to one of {padded}"
        )


def _lengths(batch_format: BatchFormat, planning: PlanOptions) -> Any:
    """The valid rows' lengths, or only their count if no planner needs what is costly to read."""
    table, lazily = batch_format.table, planning.buffer is not None
    key = table.schema.length_key
    if planning.by_length:
        table.schema.required_key("planning by length")
    if planning.has_budget:
        _check_budget_applies(batch_format)
    if holds_floats(table.schema, key):  # only a budget reads those
        return table.valid.count
    column = table.schema.column(key) if isinstance(key, str) and not table.contents.fetch else None
    if lazily and isinstance(column, Numbers) and column.kind.depth == 1:
        return column.values.select(table.valid.all())
    # Even `group` is given the lengths that are cheap to read, so that `replan` can take over a
    # state which another planner saved.
    is_cheap = column is not None and not lazily and not len(column.nulls)
    drops_long_rows = planning.oversize == "drop" and batch_format.options.length is not None
    if planning.by_length or drops_long_rows or is_cheap:
        return table.lengths("planning by length")
    return table.valid.count


def _padding(
    batch_format: BatchFormat, planning: PlanOptions, lengths: Any, drop_last: bool
) -> _Choice:
    padded, key = batch_format.padded, batch_format.schema.length_column
    # `max_tokens` bounds the array of the `length_key`, or else that of the first padded column.
    field = padded[key] if key in padded else next(iter(padded.values()), None)
    batch_size = planning.batch_size
    multiple = 1 if field is None else field.multiples[0]
    if field is not None and (length := field.lengths[0]) is not None:
        if planning.max_tokens is not None:
            most = _rows_within(planning.max_tokens, _round_up(length, multiple))
            batch_size = min(batch_size or most, most)
        if key in padded and planning.oversize == "drop":
            if as_flag(drop_last, "drop_last") or "drop_last" in (planning.planner_options or ()):
                return _Choice(group_within, {"length": length, "batch_size": batch_size})
            # All rows get one width, which is one bucket.
            options = {"buckets": [length], "batch_size": batch_size, "oversize": "drop"}
            return _Choice(bucket, options)
        if key in padded and isinstance(lengths, np.ndarray) and lengths.max(initial=0) > length:
            way_out = "raise length, or cut the rows first with DataSet.truncate"
            with naming(field.name):  # now, and not hours into the epoch
                long = np.flatnonzero(lengths > length)
                raise oversize_error(lengths, long, f"length={length}", way_out)
    if not planning.by_length:
        return _Choice(batching.group, {"batch_size": batch_size})
    options = planning.limits | {"batch_size": batch_size, "width_multiple": multiple}
    return _Choice(batching.cluster, options)


def _padding_by_column(
    batch_format: BatchFormat, planning: PlanOptions, budgets: list[Budget]
) -> _Choice:
    padded = batch_format.padded
    multiples = [padded[each.name].multiples[0] if each.name in padded else 1 for each in budgets]
    batch_size, limits = planning.batch_size, []
    for budget, multiple in zip(budgets, multiples):
        if budget.limit is None:
            continue
        limits.append(budget.limit)
        if planning.oversize == "error":
            budget.refuse_rows_over(budget.limit - budget.limit % multiple)
        if budget.name in padded and (length := padded[budget.name].lengths[0]) is not None:
            with naming(budget.name):
                most = _rows_within(budget.limit, _round_up(length, multiple))
                if len(long := np.flatnonzero(budget.lengths > length)):
                    way_out = "with a dict of budgets, raise length or cut the rows first"
                    raise oversize_error(budget.lengths, long, f"length={length}", way_out)
            batch_size = min(batch_size or most, most)
    options = {"batch_size": batch_size, "max_tokens": limits or None, "width_multiple": multiples}
    return _Choice(batching.cluster, planning.limits | options)


def _bucketing(batch_format: BatchFormat, planning: PlanOptions, lengths: Any) -> _Choice:
    is_as_long = batch_format.schema.is_as_long
    fields = [field for name, field in batch_format.padded.items() if is_as_long(name)]
    if any(field.lengths[0] is not None for field in fields):
        raise ValueError("buckets choose each batch's width, so they cannot go with length")
    multiple = int(np.lcm.reduce([1, *(field.multiples[0] for field in fields)]))
    buckets, max_tokens = planning.buckets, planning.max_tokens
    if is_bucket_count(buckets):
        widths = _round_up(lengths.lengths if isinstance(lengths, Ragged) else lengths, multiple)
        if max_tokens is not None:
            widths = widths[widths <= max_tokens]
        bounds = bucket_boundaries(widths, as_int(buckets, "buckets", 1))
    else:
        bucket([], buckets, 1)  # which checks them
        bounds = np.unique(_round_up(as_int64(buckets, "buckets"), multiple))
    extras = Extras(bounds=bounds if max_tokens is None else bounds[bounds <= max_tokens])
    return _Choice(bucket, {"buckets": bounds.tolist(), **planning.limits}, extras)


def _packing(batch_format: BatchFormat, planning: PlanOptions, budgets: list[Budget]) -> _Choice:
    row_multiple = batch_format.options.row_multiple
    leaders = {each.key: each.leader for each in batch_format.packs}
    _check_packs_have_budgets(batch_format, planning, budgets)
    if planning.max_tokens is None:
        return _Choice(batching.group, {"batch_size": planning.batch_size})
    most_rows = planning.batch_size, batch_format.options.num_rows
    max_rows = min(filter(None, most_rows), default=None)
    options: dict[str, Any] = {"max_rows": max_rows, "oversize": planning.oversize}
    if budgets:
        limits, multiples = {}, []
        for budget in budgets:
            limit, multiple = budget.limit, 1  # a number for each row is only added up
            assert limit is not None
            if budget.name in leaders:
                with naming(budget.name):
                    limit = _capacity(leaders[budget.name], limit, planning)
                multiple = row_multiple or 1
            if planning.oversize == "error":
                budget.refuse_rows_over(limit - limit % multiple)
            limits[budget.name] = limit
            multiples.append(multiple)
        options |= {"max_tokens": [*limits.values()], "row_multiple": row_multiple and multiples}
    else:
        limits = {key: _capacity(leaders[key], planning.max_tokens, planning) for key in leaders}
        options |= {"max_tokens": next(iter(limits.values())), "row_multiple": row_multiple}
    if planning.packs is None:
        return _Choice(pack, options)
    packs = as_int(planning.packs, "packs", 1, MOST_PACKS)
    max_rows = max_rows or (planning.planner_options or {}).get("max_rows")
    extras = Extras(
        packs=packs,
        capacities=tuple(limits[key] for key in leaders),
        max_rows=max_rows and as_int(max_rows, "max_rows"),
    )
    return _Choice(pack_steps, options | {"packs": packs}, extras)


def _capacity(leader: Field, max_tokens: int, planning: PlanOptions) -> int:
    """The slots of a pack whose array must stay within `max_tokens`."""
    (length,), (multiple,) = leader.lengths, leader.multiples
    _rows_within(max_tokens, _round_up(length or 1, multiple))
    if planning.oversize == "alone" and (planning.packs is not None or length is not None):
        raise ValueError(
            'with packs or length, every pack has one shape, so oversize cannot be "alone"'
        )
    return max_tokens - max_tokens % multiple if length is None else length


def _check_packs_have_budgets(
    batch_format: BatchFormat, planning: PlanOptions, budgets: list[Budget]
) -> None:
    """Refuses a budget that would not bound its array, and a fixed width that no budget keeps."""
    if planning.max_tokens is not None and not budgets:
        return
    names, keys = [budget.name for budget in budgets], [each.key for each in batch_format.packs]
    for name in names:
        is_list = batch_format.schema.holds_lists(name)
        if is_list and name not in keys:
            raise ValueError(f"column {name!r} has a budget in max_tokens; add it to packed")
        if not is_list and planning.packs is not None:
            raise ValueError(
                f"packs= needs budgets for packed columns, but {name!r} holds one number "
                "for each row; use packed=True"
            )
    for each in batch_format.packs:
        has_width = planning.packs is not None or each.leader.lengths[0] is not None
        if has_width and each.key not in names:
            raise ValueError(
                f"with packs or length, column {each.leader.name!r} has one width, so it "
                "needs max_tokens; give it a budget"
            )


def _round_up(length: Any, multiple: int) -> Any:
    return length + -length % multiple


def _rows_within(max_tokens: int, width: int) -> int:
    if width > max_tokens:
        raise ValueError(
            f"length and multiple_of give a width of {width}, more than max_tokens={max_tokens}"
        )
    return max_tokens // max(width, 1)


def _check_num_rows(num_rows: int | None, planning: PlanOptions) -> None:
    if num_rows is None or (planning.packed and planning.max_tokens is not None):
        return  # `pack` takes it as the most rows in a pack
    if planning.max_tokens is not None:
        raise ValueError("num_rows would pad a batch past max_tokens; give batch_size alone")
    if planning.batch_size is not None and planning.batch_size > num_rows:
        raise ValueError(f"batch_size={planning.batch_size} is more than num_rows={num_rows}")


def _with_users_options(
    options: dict[str, Any], planning: PlanOptions, loader_options: dict[str, Any]
) -> dict[str, Any]:
    own = {name: value for name, value in options.items() if value is not None}
    given = planning.planner_options or {}
    for name in given:
        is_loaders = name in loader_options and name != "drop_last"  # which `group` also takes
        if name in own or is_loaders or name in PlanOptions._fields:
            raise TypeError(f"planner_options cannot hold {name!r}, which loader's arguments set")
    return {**own, **given}
