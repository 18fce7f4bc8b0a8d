"""A planner with its options and seed, and the fingerprints that tell one run from another."""

from __future__ import annotations

import functools
import inspect
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import fingerprint, subkey
from fastbatch.arrays.arguments import as_int, as_int64, length_range
from fastbatch.arrays.batching import cluster, group
from fastbatch.arrays.bucketing import bucket
from fastbatch.arrays.lengths import as_columns, with_row_numbers
from fastbatch.arrays.order import as_seed_part
from fastbatch.arrays.packing import pack
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyPlan, group_lazily
from fastbatch.arrays.rules import Rules
from fastbatch.arrays.types import Array, Int64Array, Integers
from fastbatch.system.stamped import short_checksum_of

MOST_PACKS = 1 << 20
_SAMPLED_ROWS = 1024


def pack_steps(
    lengths: Integers, max_tokens: int | Sequence[int], packs: int, **options: Any
) -> Plan:
    """A plan in which each batch is the rows of `packs` packs of `pack`, or of the last few.

    Such a batch is sharded, split and resumed like any other. Filling packs with its rows in order
    finds the packs again, and never takes more of them, for the batch or for any part of it.

    >>> pack_steps([3, 3, 2, 1], 3, 2).tolist()
    [[0, 1], [2, 3]]
    """
    plan = pack(lengths, max_tokens, **options)
    firsts = np.arange(0, len(plan), as_int(packs, "packs", 1, MOST_PACKS))
    return Plan._of(
        plan.indices,
        np.append(plan.offsets[firsts], len(plan.indices)),
        dropped=plan.dropped,
        costs=None if plan.costs is None else np.add.reduceat(plan.costs, firsts),
        shuffled=plan.shuffled,
    )


def group_within(lengths: Integers, length: int, batch_size: int, **options: Any) -> Plan:
    """`group` of the rows that have at most `length` tokens. The others are dropped."""
    is_kept = as_int64(lengths, "lengths") <= length
    plan = group(np.flatnonzero(is_kept), batch_size, **options)
    dropped = np.concatenate([np.flatnonzero(~is_kept), plan.dropped])
    return Plan._of(plan.indices, plan.offsets, dropped=dropped, shuffled=plan.shuffled)


# The planners that a state can name, and so that a later run can call again with their old options.
BUILT_IN: dict[str, Any] = {
    planner.__name__: planner
    for planner in (group, cluster, bucket, pack, pack_steps, group_lazily, group_within)
}


class PlannerName(NamedTuple):
    """A built-in planner and its options, as a state records them."""

    name: str
    options: str  # in JSON


class Planner:
    """Calls `function(lengths, seed=, epoch=, **options)`, and checks what it returns.

    With `rules`, its plans keep those.
    """

    def __init__(
        self,
        function: Callable[..., Plan | LazyPlan],
        seed: int | None,
        options: Mapping[str, Any],
        rules: Rules | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"planner must be a function such as fb.cluster, not {type(function).__name__}"
            )
        if "epoch" in options:
            raise TypeError("epoch is not an option of a sampler: call set_epoch")
        if isinstance(function, functools.partial) and not function.args:
            options, function = {**function.keywords, **options}, function.func
        self.function, self.options, self.rules = function, options, rules
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.seed = None if seed is None else as_seed_part(seed, "seed")
        self.is_built_in = BUILT_IN.get(self.name) is function
        self.is_lazy = function is group_lazily
        self.reads_lengths = function not in (group, group_lazily)
        self.makes_packs = function in (pack, pack_steps)
        check = _check_built_in_signature if self.is_built_in else _check_signature
        check(function, self.name, tuple(options))
        self._has_warned = False

    @functools.cached_property
    def stored_name(self) -> PlannerName | None:
        """None for a user's own planner."""
        if not self.is_built_in:
            return None
        return PlannerName(self.name, json.dumps(dict(_plain(self.options)), sort_keys=True))

    @functools.cached_property
    def fingerprint(self) -> str:
        return short_checksum_of([self.name, _plain(self.options)])

    def named(self, stored: PlannerName | None) -> Planner:
        """The planner that a state names, with this one's seed. None stands for this one."""
        if stored is None or stored == self.stored_name:
            return self
        return Planner(BUILT_IN[stored.name], self.seed, json.loads(stored.options), self.rules)

    def plan(self, lengths: Array | int, epoch: int) -> Plan | LazyPlan:
        return self.rules.plan(self, lengths, epoch) if self.rules else self.call(lengths, epoch)

    def call(self, lengths: Array | int, epoch: int, **changes: Any) -> Plan | LazyPlan:
        """The function's own plan, whatever the rules, with `changes` to its options."""
        rows = count_of(lengths)
        source = lengths if self.reads_lengths else rows
        plan = self.function(
            source, **{**self.options, **changes, "seed": self.seed, "epoch": epoch}
        )
        if not isinstance(plan, (Plan, LazyPlan)):
            raise TypeError(f"planner must return a Plan, not {type(plan).__name__}")
        if not self.is_built_in and isinstance(plan, Plan) and len(plan.indices):
            self._check_rows(plan.indices, rows)
        return plan

    def plan_rows(self, rows: Int64Array, lengths: Array | int, epoch: int) -> Plan:
        """The plan of some `rows`, which have these `lengths`."""
        rules = self.rules and self.rules.select(rows)
        try:
            plan = rules.plan(self, lengths, epoch) if rules else self.call(lengths, epoch)
        except ValueError as error:
            raise with_row_numbers(error, rows) from None
        if isinstance(plan, LazyPlan):
            raise ValueError(f"{self.name} plans all rows or none; use fb.group")
        plan = Plan._of(rows[plan.indices], plan.offsets, costs=plan.costs, shuffled=plan.shuffled)
        if self.rules and self.rules.together:
            plan.together = self.rules.together.numbers
        return plan

    def _check_rows(self, indices: Int64Array, rows: int) -> None:
        for row in (indices.min(), indices.max()):
            if not -rows <= row < rows:
                raise IndexError(f"the planner's row {row} is out of range for {rows} rows")
        if self._has_warned:
            return
        in_order = np.sort(np.where(indices < 0, indices + rows, indices))
        repeats = in_order[1:][in_order[1:] == in_order[:-1]]
        if len(repeats):
            self._has_warned = True
            warnings.warn(
                f"the plan of {self.name} repeats rows: row {repeats[0]} comes more than once "
                f"({len(repeats):,} repeats in all). If that is not meant, note that fb.group "
                "takes row numbers or a count, so give it len(lengths)",
                stacklevel=1,
            )


def _check_signature(function: Callable[..., Any], name: str, options: tuple[str, ...]) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # compiled, without one
        return
    try:
        signature.bind(None, **dict.fromkeys([*options, "seed", "epoch"]))
    except TypeError as error:
        raise TypeError(f"cannot call {name}(lengths, seed=, epoch=, **options): {error}") from None


# Reading a signature takes longer than planning a small set. A user's function is not kept alive.
_check_built_in_signature = functools.lru_cache(_check_signature)


def as_lengths(lengths: Any) -> Array | int:
    """A count, or a contiguous array of shape `(n,)` or `(n, k)`."""
    if isinstance(lengths, (int, np.integer)):
        return as_int(lengths, "lengths")
    columns = as_columns(lengths)
    if len(columns) == 1:
        return columns[0]
    for column in columns:
        length_range(column)
    return np.stack([column.astype(np.int64) for column in columns], axis=1)


def count_of(lengths: Any) -> int:
    return lengths if isinstance(lengths, int) else len(lengths)


def lengths_fingerprint(lengths: Array | int, rows: int) -> str:
    """Of all `rows` lengths, or a sample of them. Refuses a negative one."""
    values = 0 if isinstance(lengths, int) else fingerprint(lengths, are_lengths=True)
    return f"{subkey(values, rows):016x}"


def plan_fingerprint(plan: Plan | LazyPlan) -> int:
    """Covers all that decides which rank gets which rows at which step."""
    if isinstance(plan, LazyPlan):  # its order cannot be read whole, so the start stands for it
        return subkey(subkey(fingerprint(plan.indices[:_SAMPLED_ROWS]), plan.size), plan.batch_size)
    key = subkey(fingerprint(plan.indices), fingerprint(plan.offsets))
    if plan.shuffled and plan.costs is not None:
        key = subkey(key, fingerprint(plan.costs))
    return key


def _plain(value: Any) -> Any:
    """An option as JSON that is the same in every process. Other objects show in the plan."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return sorted(([str(key), _plain(item)] for key, item in value.items()), key=str)
    if isinstance(value, (list, tuple, range)):
        return [_plain(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, (int, float, str)) else type(value).__name__
