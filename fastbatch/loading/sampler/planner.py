"""A planner with its options and seed, and the fingerprints that tell one run from another."""

from __future__ import annotations

import functools
import inspect
import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastbatch._core import fingerprint, subkey
from fastbatch.arrays.arguments import as_int, length_range
from fastbatch.arrays.batching import cluster, group
from fastbatch.arrays.bucketing import bucket
from fastbatch.arrays.lengths import as_columns, with_row_numbers
from fastbatch.arrays.order import as_seed_part
from fastbatch.arrays.packing import pack
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyPlan, group_lazily
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.stamped import short_checksum_of

# The planners that a state can name, and so that a later run can call again with their old options.
BUILT_IN: dict[str, Any] = {p.__name__: p for p in (group, cluster, bucket, pack, group_lazily)}
_SAMPLED_ROWS = 1024

Function = TypeVar("Function", bound=Callable[..., Plan])


def built_in(planner: Function) -> Function:
    """Adds a planner of the library's own, whose options are all plain values, to `BUILT_IN`."""
    BUILT_IN[planner.__name__] = planner
    return planner


class Planning(NamedTuple):
    """A built-in planner and its options, as a state records them."""

    name: str
    options: str  # in JSON


class Planner:
    """Calls `function(lengths, seed=, epoch=, **options)`, and checks what it returns."""

    def __init__(
        self, function: Callable[..., Plan | LazyPlan], seed: int | None, options: dict[str, Any]
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"planner must be a function such as fb.cluster, not {type(function).__name__}"
            )
        if "epoch" in options:
            raise TypeError("epoch is not an option of a sampler: call set_epoch")
        if isinstance(function, functools.partial) and not function.args:
            options, function = {**function.keywords, **options}, function.func
        self.function, self.options = function, options
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.seed = None if seed is None else as_seed_part(seed, "seed")
        self._check_signature()
        self._has_warned = False

    @functools.cached_property
    def planning(self) -> Planning | None:
        """None for a user's own planner."""
        if BUILT_IN.get(self.name) is not self.function:
            return None
        return Planning(self.name, json.dumps(dict(_plain(self.options)), sort_keys=True))

    @functools.cached_property
    def fingerprint(self) -> str:
        return short_checksum_of([self.name, _plain(self.options)])

    def as_in(self, planning: Planning | None) -> Planner:
        """The planner that a stretch of an epoch was planned by."""
        if planning is None or planning == self.planning:
            return self
        return Planner(BUILT_IN[planning.name], self.seed, json.loads(planning.options))

    def plan(self, lengths: Array | int, epoch: int) -> Plan | LazyPlan:
        rows = count_of(lengths)
        source = rows if self.function in (group, group_lazily) else lengths
        plan = self.function(source, **{**self.options, "seed": self.seed, "epoch": epoch})
        if not isinstance(plan, (Plan, LazyPlan)):
            raise TypeError(f"planner must return a Plan, not {type(plan).__name__}")
        if self.planning is None and isinstance(plan, Plan) and len(plan.indices):
            self._check_rows(plan.indices, rows)
        return plan

    def plan_rows(self, rows: Int64Array, lengths: Array | int, epoch: int) -> Plan:
        """The plan of some `rows`, which have these `lengths`."""
        try:
            plan = self.plan(lengths, epoch)
        except ValueError as error:
            raise with_row_numbers(error, rows) from None
        if isinstance(plan, LazyPlan):
            raise ValueError(f"{self.name} plans all rows or none; use fb.group")
        return Plan._of(rows[plan.indices], plan.offsets, costs=plan.costs, shuffled=plan.shuffled)

    def _check_signature(self) -> None:
        try:
            signature = inspect.signature(self.function)
        except ValueError:  # compiled, without one
            return
        try:
            signature.bind(None, **{**self.options, "seed": self.seed, "epoch": 0})
        except TypeError as error:
            raise TypeError(
                f"cannot call {self.name}(lengths, seed=, epoch=, **options): {error}"
            ) from None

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


def plan_key(plan: Plan | LazyPlan) -> int:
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
