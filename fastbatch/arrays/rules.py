"""`Rules`: `together`, `within` and `distinct`, kept around any planner.

The planner is called once for each key of `within`. For the other two rules its plan gives the
order of the rows, and batches are then filled again in that order, within the planner's limits.
Rows that stay together form a *group*. Without `together`, each row is a group.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastbatch._core import (
    RowError,
    as_batches,
    fingerprint,
    fit_groups,
    length_range,
    measure_batches,
    number_keys,
    one_for_each,
    seed_key,
    subkey,
    take_batches,
)
from fastbatch.arrays.arguments import as_flag, as_int, counted_from_start
from fastbatch.arrays.bucketing import best_bounds, is_bucket_count
from fastbatch.arrays.keys import Keys, by_key
from fastbatch.arrays.lengths import (
    UNLIMITED,
    as_columns,
    as_limit,
    narrowed,
    rounded_up,
    with_row_numbers,
)
from fastbatch.arrays.order import argsort
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.costs import attention_costs
from fastbatch.arrays.plan.plan import joined
from fastbatch.arrays.types import Array, Int64Array

# A batch is closed once it has had no room for so many groups. Padded batches are filled in order
# of length, where waiting gains little. These decide what a seed gives.
_PADDED_PATIENCE, _PACKED_PATIENCE = 2, 256


class Planning(Protocol):
    """What the rules ask of a planner."""

    options: Mapping[str, Any]
    seed: int | None
    is_built_in: bool
    reads_lengths: bool
    makes_packs: bool

    def call(self, lengths: Array | int, epoch: int, **changes: Any) -> Any:
        """The planner's own plan, with `changes` to its options."""


class _Part:
    """The rows of one key of `within`. Each batch of the plan `groups` is one of their groups."""

    def __init__(self, rows: Int64Array, offsets: Int64Array) -> None:
        self.rows, self.groups = rows, Plan._of(rows, offsets)
        self._measured: tuple[Any, Int64Array] | None = None

    @functools.cached_property
    def narrow_rows(self) -> Array:
        """The rows in a dtype that may be smaller, and so quicker to read at random."""
        return self.rows.astype(np.uint32) if self.rows.max() < 1 << 32 else self.rows

    def plan(self, planner: Planning, lengths: Any, epoch: int, changes: dict[str, Any]) -> Plan:
        """The planner's plan of these rows, which calls them 0, 1, ..."""
        own = len(self.rows) if lengths is None else lengths.take(self.rows, axis=0)
        try:
            plan = planner.call(own, epoch, **changes)
        except RowError as error:
            raise with_row_numbers(error, self.rows) from None
        if not isinstance(plan, Plan):
            raise ValueError("together, within and distinct need a plan that lists its rows")
        return plan

    def measure(self, columns: list[Array], limits: _Limits) -> Int64Array:
        """Each group's tokens in a pack, or else its longest row's, for each column of lengths."""
        rows, offsets = self.rows, self.groups.offsets
        measures = np.empty((len(self.groups), len(columns)), np.int64)
        for number, (column, multiple) in enumerate(zip(columns, limits.length_multiples)):
            if multiple > 1:
                own = rounded_up(column[rows], multiple)
                sums, longest = measure_batches(own, np.arange(len(own)), offsets)
            else:
                sums, longest = measure_batches(column, rows, offsets)
            measures[:, number] = sums if limits.packed else longest
        return measures

    def measure_once(self, columns: list[Array], limits: _Limits) -> Int64Array:
        """`measure`, kept for the next epoch, since reading scattered lengths is slow."""
        # The lengths are borrowed, so the user may have changed them since.
        asked = [*map(fingerprint, columns)], limits.packed, limits.length_multiples
        measured = self._measured  # read once, since another thread may replace it
        if measured is None or measured[0] != asked:
            self._measured = measured = asked, self.measure(columns, limits)
        return measured[1].copy()


class _Limits(NamedTuple):
    """What a batch may hold. Lengths count as rounded up to `length_multiples`."""

    max_rows: int
    max_tokens: Int64Array  # for each column of lengths
    packed: bool
    length_multiples: tuple[int, ...]
    multiple_of: int = 1
    packs: int = 1


class _Draft(NamedTuple):
    """A planner's `plan` of the `groups` of a part, in which each group stands as one row."""

    plan: Plan
    groups: Plan
    measures: Int64Array  # from `_Part.measure`
    limits: _Limits

    @property
    def has_bounds(self) -> bool:
        """Whether each batch is as wide as its bucket's bound, rather than its longest row."""
        is_padded = not self.limits.packed and self.measures.shape[1] == 1
        return is_padded and self.plan.widths is not None


class Rules:
    """The keys of all rows, under at least one of the three rules.

    `budgeted` holds the user's name for each column of lengths, if they have names, for errors.
    """

    def __init__(
        self,
        together: Keys | None,
        within: Keys | None,
        distinct: Keys | None,
        budgeted: tuple[str, ...] = (),
    ) -> None:
        self.together, self.within, self.distinct = together, within, distinct
        self.budgeted = budgeted
        if together and within:
            _check_groups_within(together, within)
        if together and distinct:
            _check_groups_distinct(together, distinct)

    @staticmethod
    def of(rows: int, together: Any, within: Any, distinct: Any) -> Rules | None:
        """The rules for integer keys, if any are given."""
        given = {"together": together, "within": within, "distinct": distinct}
        together, within, distinct = (
            None if values is None else Keys.of(values, option, rows, several=option == "distinct")
            for option, values in given.items()
        )
        return Rules(together, within, distinct) if together or within or distinct else None

    @property
    def _keys(self) -> tuple[Keys | None, ...]:
        return self.together, self.within, self.distinct

    @functools.cached_property
    def fingerprint(self) -> str:
        each = (fingerprint(keys.numbers.ravel()) if keys else 0 for keys in self._keys)
        return f"{functools.reduce(subkey, each, 0):016x}"

    def select(self, rows: Int64Array) -> Rules:
        together, within, distinct = (keys and keys.select(rows) for keys in self._keys)
        return Rules(together, within, distinct, self.budgeted)

    def plan(self, planner: Planning, lengths: Array | int, epoch: int) -> Plan:
        """The planner's batches of all rows, under these rules."""
        if not self._parts:
            return planner.call(lengths, epoch)  # type: ignore[no-any-return]
        changes = _fixed_buckets(planner, lengths)
        read = self._lengths_to_read(planner, lengths)
        parts = [(part, subkey(epoch, number)) for number, part in enumerate(self._parts)]
        if self.together or self.distinct:
            refiller, rows = _Refiller(self, planner, read, changes), None
            plans = [refiller.plan(part, own_epoch) for part, own_epoch in parts]
            dropped = [own.dropped for own in plans]
        else:
            rows = [part.narrow_rows for part in self._parts]
            plans = [part.plan(planner, read, own_epoch, changes) for part, own_epoch in parts]
            dropped = [part.rows[own.dropped] for part, own in zip(self._parts, plans)]

        plan = joined(plans, seed_key(planner.seed, epoch) if self.within else None, rows)
        plan.dropped = np.concatenate(dropped)
        plan.together = self.together.numbers if self.together else None
        if planner.makes_packs and (quadratic := planner.options.get("quadratic")):
            plan = plan.with_costs(attention_costs(as_columns(lengths)[0], quadratic))
        return plan

    def _lengths_to_read(self, planner: Planning, lengths: Array | int) -> Array | None:
        """The lengths in the form that the parts read quickest, or None if they need none."""
        if not planner.reads_lengths or isinstance(lengths, int):
            return None
        if self.within and planner.is_built_in and lengths.ndim == 1:
            return narrowed(lengths, length_range(lengths)[1])
        return np.ascontiguousarray(lengths)  # or `take` would copy all of them for each part

    def check_ranks(self, world_size: int, num_batches: int | None) -> None:
        """Refuses a key of `distinct` that needs more batches than the ranks can take."""
        if not self.distinct or not self.distinct.numbers.size:
            return
        counts = np.bincount(_held_once(self.distinct)[1])
        most = int(counts.max())
        steps = -(-most // world_size)
        groups = sum(len(part.groups) for part in self._parts)
        if num_batches is not None and steps > num_batches:
            fault = f'more than num_batches={num_batches}; raise it, or pass tail="drop"'
        elif most > 1 and steps * world_size > groups:
            fault = 'and the other rows are too few to fill them; pass tail="drop" or "repeat"'
        else:
            return
        raise ValueError(
            f"{self.distinct.name(int(counts.argmax()))} is in {most} rows, which take {steps} "
            f"steps on {world_size} ranks, {fault}"
        ) from None

    @functools.cached_property
    def _parts(self) -> list[_Part]:
        count = next(len(keys.numbers) for keys in self._keys if keys)
        numbers = np.arange(count + 1)
        rows, bounds = numbers[:-1], np.array([0, count] if count else [0])
        if self.within:
            rows, bounds = by_key(rows, self.within.numbers)
        parts = [rows[start:stop] for start, stop in itertools.pairwise(bounds)]
        if self.together:
            return [_Part(*by_key(own, self.together.numbers[own])) for own in parts]
        return [_Part(own, numbers[: len(own) + 1]) for own in parts]


class _Refiller:
    """Plans the parts of one epoch under `together`, `distinct` or both."""

    def __init__(
        self, rules: Rules, planner: Planning, lengths: Array | None, changes: dict[str, Any]
    ) -> None:
        self.rules, self.planner, self.options = rules, planner, planner.options
        self.lengths, self.columns = lengths, [] if lengths is None else as_columns(lengths)
        drop_last = planner.is_built_in and self.options.get("drop_last", False)
        self.drops_last = as_flag(drop_last, "drop_last")
        self.changes = changes | {"drop_last": False} if self.drops_last else changes

    def plan(self, part: _Part, epoch: int) -> Plan:
        make_draft = self._built_in_draft if self.planner.is_built_in else self._own_draft
        draft = make_draft(part, epoch)
        if draft.has_bounds:
            widths: Any = draft.plan.widths
            draft.measures[draft.plan.indices, 0] = np.repeat(widths, draft.plan.sizes)
        batches = draft.plan if self._is_final(draft) else self._refill(draft)
        # Now, since there are fewer groups than rows to move.
        if draft.plan.shuffled and not self.rules.within:
            batches = batches.shuffle(self.planner.seed, epoch)
        plan = _as_plan_of_rows(batches, part, draft)
        return self._only_full(plan, draft) if self.drops_last else plan

    @functools.cached_property
    def _built_in_limits(self) -> _Limits:
        return _stated_limits(self.options, self.planner.makes_packs, len(self.columns))

    def _built_in_draft(self, part: _Part, epoch: int) -> _Draft:
        """One of our planners is given each group as a row."""
        together, groups, limits = self.rules.together, part.groups, self._built_in_limits
        measure = part.measure_once if together and not self.rules.within else part.measure
        measures, columns = measure(self.columns, limits), len(self.columns)
        if limits.packed and self.options.get("oversize", "error") == "error":
            self._fitting(groups, np.arange(len(groups)), measures, limits, "error")
        lengths = len(groups) if not columns else measures[:, 0] if columns == 1 else measures
        try:
            plan = self.planner.call(lengths, epoch, **self.changes)
        except RowError as error:
            if not together or error.row is None:
                raise with_row_numbers(error, part.rows) from None
            key = together.name_at(groups[error.row][0])
            raise ValueError(f"a row with {key} {error.fault}") from None
        return _Draft(plan, groups, measures, limits)

    def _own_draft(self, part: _Part, epoch: int) -> _Draft:
        """A user's planner is given the rows, since it may read more into them than a length."""
        plan = part.plan(self.planner, self.lengths, epoch, self.changes)
        limits = _own_limits(self.options, plan, [column[part.rows] for column in self.columns])
        measures = part.measure(self.columns, limits)
        return _Draft(_as_plan_of_groups(plan, part.groups), part.groups, measures, limits)

    def _is_final(self, draft: _Draft) -> bool:
        """Whether the draft keeps the rules as it is, as our packs of whole groups may."""
        counts_rows = self.rules.distinct or self.options.get("max_rows")
        return draft.limits.packed and self.planner.is_built_in and not counts_rows

    def _refill(self, draft: _Draft) -> Plan:
        """Batches of group numbers, filled in the draft's order."""
        plan, groups, measures, limits = draft
        if limits.packed and self.options.get("ranks"):
            raise ValueError("ranks cannot go with distinct, or with together and max_rows")
        order = _filling_order(plan, measures, limits.packed)
        fits = self._fitting(groups, order, measures, limits, self.options.get("oversize"))
        order, dropped = order[fits], np.concatenate([plan.dropped, order[~fits]])
        keys = order[:0]
        if distinct := self.rules.distinct:
            keys = distinct.numbers[groups._batches().take(order)[0]].ravel()
        step = min(limits.packs, max(len(order), 1))
        batch_of, count = fit_groups(
            groups.sizes[order], measures[order].ravel(), keys, limits.max_rows, limits.max_tokens,
            limits.multiple_of, limits.packed, step,
            _PACKED_PATIENCE if limits.packed else _PADDED_PATIENCE,
        )  # fmt: skip
        indices, offsets = as_batches(order, batch_of, count)
        return Plan._of(indices, np.ascontiguousarray(offsets[::step]), dropped=dropped)

    def _fitting(
        self, groups: Plan, order: Int64Array, measures: Array, limits: _Limits, oversize: Any
    ) -> Array:
        """Which groups in `order` are kept. One that no batch can hold is dropped, or an error."""
        together, budgeted = self.rules.together, self.rules.budgeted
        if not together:  # the planner has judged each row
            return np.ones(len(order), bool)
        sizes = groups.sizes
        too_many = sizes > limits.max_rows
        room = limits.max_tokens if limits.packed else limits.max_tokens // sizes[:, None]
        too_long = (np.maximum(measures, 1) > room).any(axis=1) & (oversize != "alone")
        is_over = (too_many | too_long)[order]
        if oversize == "drop" or not is_over.any():
            return ~is_over  # type: ignore[no-any-return]
        group = order[is_over].min()
        fault = f"more than the {limits.max_rows} that a batch may have"
        if not too_many[group]:
            # As a share, since the lengths may stand for others, such as seconds.
            slots = np.maximum(measures[group], 1.0) * (1 if limits.packed else sizes[group])
            shares = np.ceil(100 * slots / limits.max_tokens)
            column = f" for column {budgeted[shares.argmax()]!r}" if budgeted else ""
            fault = f"which take {shares.max():.0f}% of max_tokens{column}"
            fault += "" if limits.packed else " once padded"
        raise ValueError(
            f"{together.name_at(groups[group][0])} has {sizes[group]} rows, {fault}; raise "
            "that limit, or leave the group out"
        )

    def _only_full(self, plan: Plan, draft: _Draft) -> Plan:
        """`drop_last`, which would drop rows all through the epoch if groups left batches short."""
        together, sizes, batch_size = self.rules.together, draft.groups.sizes, draft.limits.max_rows
        if together and (is_odd := (sizes != sizes[0]) | (batch_size % sizes > 0)).any():
            group = int(is_odd.argmax())
            raise ValueError(
                f"drop_last needs groups of one size that divides batch_size={batch_size}, but "
                f"{together.name_at(draft.groups[group][0])} has {sizes[group]} rows"
            )
        is_full = plan.sizes == batch_size
        full, short = plan._select(np.flatnonzero(is_full)), plan._select(np.flatnonzero(~is_full))
        full.dropped = np.concatenate([plan.dropped, short.indices])
        return full


def _fixed_buckets(planner: Planning, lengths: Array | int) -> dict[str, Any]:
    """A count of buckets as bounds chosen from all rows, so that the parts add no shapes."""
    if not (planner.is_built_in and is_bucket_count(count := planner.options.get("buckets", ()))):
        return {}
    budget = as_limit(planner.options.get("max_tokens"), "max_tokens")
    return {"buckets": best_bounds(as_columns(lengths)[0], as_int(count, "buckets", 1), budget)}


def _stated_limits(options: Mapping[str, Any], packed: bool, columns: int) -> _Limits:
    """The limits of a planner whose options have the names that ours have."""
    rows = "max_rows" if options.get("max_rows") is not None else "batch_size"

    def by_column(name: str, default: int) -> tuple[int, ...]:
        given = options.get(name) if columns else None
        return one_for_each(default if given is None else given, name, columns)

    return _Limits(
        as_limit(options.get(rows), rows),
        np.array(by_column("max_tokens", UNLIMITED), np.int64),
        packed,
        by_column("row_multiple" if packed else "width_multiple", 1),
        as_int(options.get("multiple_of", 1), "multiple_of", 1),
        as_int(options.get("packs", 1), "packs", 1),
    )


def _own_limits(options: Mapping[str, Any], plan: Plan, columns: list[Array]) -> _Limits:
    """A user's planner has the limits that its options name, or else the most that it planned."""
    if any(options.get(name) is not None for name in ("batch_size", "max_rows", "max_tokens")):
        return _stated_limits(options, plan.packed, len(columns))
    budgets = []
    for column in columns:
        sums, longest = measure_batches(column, plan.indices, plan.offsets)
        has_widths = plan.widths is not None and len(columns) == 1
        widths: Any = plan.widths if has_widths else sums if plan.packed else longest
        slots = widths if plan.packed else np.maximum(widths, 1) * plan.sizes
        budgets.append(slots.max(initial=1))
    max_rows = int(plan.sizes.max(initial=1))
    return _Limits(max_rows, np.array(budgets, np.int64), plan.packed, (1,) * len(columns))


def _as_plan_of_groups(plan: Plan, groups: Plan) -> Plan:
    """Puts each group where its widest row is. One that the plan has only in part is dropped."""
    positions = counted_from_start(plan.indices, len(groups.indices))
    group_of = np.repeat(np.arange(len(groups)), groups.sizes)[positions]
    counts = np.bincount(positions, minlength=len(groups.indices))
    if len(groups) == len(groups.indices):  # single rows, which may be repeated
        is_used, is_whole = np.ones(len(positions), bool), counts > 0
    elif counts.max() > 1:
        raise ValueError("together cannot go with a planner that repeats rows")
    else:
        is_whole = np.add.reduceat(counts, groups.offsets[:-1]) == groups.sizes
        widest = np.arange(len(positions))
        if plan.widths is not None:
            widest = argsort(np.repeat(plan.widths, plan.sizes), descending=True)
        is_used = np.zeros(len(positions), bool)
        is_used[widest[np.unique(group_of[widest], return_index=True)[1]]] = True
        is_used &= is_whole[group_of]
    fields, offsets = plan._fields(), np.append(0, is_used.cumsum())[plan.offsets]
    fields.update(indices=group_of[is_used], offsets=offsets, dropped=np.flatnonzero(~is_whole))
    return Plan._of(**fields)


def _filling_order(plan: Plan, measures: Array, packed: bool) -> Int64Array:
    """The plan's groups. Shuffled padded batches are sorted, so that neighbours pad alike."""
    if packed or not plan.shuffled or not measures.shape[1]:
        return plan.indices
    _, longest = measure_batches(measures.max(axis=1), plan.indices, plan.offsets)
    return plan._select(argsort(longest)).indices


def _as_plan_of_rows(batches: Plan, part: _Part, draft: _Draft) -> Plan:
    """The plan in which the groups of `batches` give way to their rows."""
    rows, starts = take_batches(part.narrow_rows, part.groups.offsets, batches.indices)
    plan = Plan._of(rows, starts[batches.offsets], packed=draft.plan.packed)
    plan.shuffled = draft.plan.shuffled
    plan.dropped = take_batches(part.narrow_rows, part.groups.offsets, batches.dropped)[0]
    if draft.plan.costs is not None and draft.measures.shape[1]:
        _add_costs(plan, batches, draft)
    return plan


def _add_costs(plan: Plan, batches: Plan, draft: _Draft) -> None:
    """Gives `plan`, whose groups are in `batches`, the costs and widths that a planner would."""
    measures, limits = draft.measures, draft.limits
    plan.costs = np.zeros(len(plan), np.int64)
    for column, budget in zip(as_columns(measures), limits.max_tokens):
        sums, longest = measure_batches(column, batches.indices, batches.offsets)
        cost = sums if limits.packed else np.minimum(longest, UNLIMITED // plan.sizes) * plan.sizes
        plan.costs += np.minimum(cost, UNLIMITED - plan.costs)
        if draft.has_bounds:
            plan.widths = longest
        elif plan.packed and measures.shape[1] == 1 and budget < UNLIMITED:
            plan.widths = np.maximum(sums, budget)


def _held_once(keys: Keys) -> tuple[Int64Array, Int64Array]:
    """Each row and key that it has. A row may have one key in several columns."""
    table = np.sort(keys.numbers.reshape(len(keys.numbers), -1), axis=1)
    rows, columns = np.nonzero(np.diff(table, prepend=-1))
    return rows, table[rows, columns]


def _check_groups_within(together: Keys, within: Keys) -> None:
    one_row = np.empty(len(together.values), np.int64)
    one_row[together.numbers] = np.arange(len(together.numbers))
    others = one_row[together.numbers]
    for row in np.flatnonzero(within.numbers != within.numbers[others])[:1]:
        raise ValueError(
            f"the rows with {together.name_at(row)} must share a batch, but they have both "
            f"{within.name_at(row)} and {within.name_at(others[row])}"
        )


def _check_groups_distinct(together: Keys, distinct: Keys) -> None:
    if not distinct.numbers.size:
        return
    rows, keys = _held_once(distinct)
    pairs, _ = number_keys(together.numbers[rows] * len(distinct.values) + keys)
    for at in np.flatnonzero(pairs != np.arange(len(pairs)))[:1]:
        raise ValueError(
            f"the rows with {together.name_at(rows[at])} must share a batch, but two of them "
            f"have {distinct.name(keys[at])}"
        )
