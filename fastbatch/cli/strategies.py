"""Each way of batching, run on the same lengths under the same limits."""

import importlib
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastbatch.arrays.batching import cluster, group
from fastbatch.arrays.bucketing import bucket
from fastbatch.arrays.packing import pack
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.costs import attention_costs
from fastbatch.arrays.plan.sharding import Spans, deal
from fastbatch.arrays.types import Int64Array
from fastbatch.system.extras import require

# Where attention doubles the cost of a token, in a model with a hidden size of 4,096.
USUAL_QUADRATIC = 24576


class Outcome(NamedTuple):
    strategy: str
    call: str
    batches: int
    slots: int
    padding: float  # the share of slots that hold no token
    budget_used: float  # tokens / (batches x max_tokens)
    seconds: float
    lower_bound: int | None
    waiting: float | None  # the share of the ranks' time that is spent on waiting for the slowest


def compare(
    lengths: Int64Array,
    max_tokens: int,
    batch_size: int | None,
    buckets: int,
    seed: int,
    ranks: int | None = None,
    quadratic: float = USUAL_QUADRATIC,
) -> Iterator[Outcome]:
    """Plans `lengths`, of which none is past `max_tokens`, by each strategy in turn."""

    def run(strategy: str, planner: Callable[..., Plan], given: Mapping[str, object]) -> Outcome:
        options = {key: value for key, value in given.items() if value is not None} | {"seed": seed}
        first, shown = (len(lengths), "len(lengths)") if planner is group else (lengths, "lengths")
        start = time.perf_counter()
        plan = planner(first, **options)
        seconds = time.perf_counter() - start
        stats, batches = plan.stats(lengths), len(plan)
        arguments = ", ".join(f"{key}={value!r}" for key, value in options.items())
        call = f"fastbatch.{planner.__name__}({shown}, {arguments})"
        empty, used = 1 - stats.efficiency, stats.tokens / (batches * max_tokens)
        waiting = None if ranks is None else _waiting(plan, lengths, ranks, quadratic)
        return Outcome(
            strategy, call, batches, stats.slots, empty, used, seconds, plan.lower_bound, waiting
        )

    # Rows in random order must fit the budget even beside the longest.
    rows = min(max_tokens // max(int(lengths.max()), 1), batch_size or max_tokens)
    limits = {"batch_size": batch_size, "max_tokens": max_tokens}
    packs = {"max_tokens": max_tokens, "max_rows": batch_size}
    yield run("random", group, {"batch_size": rows})
    yield run("bucket", bucket, {"buckets": buckets, **limits})
    yield run("cluster", cluster, limits)
    yield run("pack sequential", pack, {**packs, "method": "sequential"})
    yield run("pack best_fit", pack, {**packs, "method": "best_fit"})
    if ranks is not None:
        yield run("pack balanced", pack, {**packs, "quadratic": quadratic, "ranks": ranks})
    try:
        require("highspy", "optimal")
        importlib.import_module("fastbatch.arrays.cutting_stock")  # so that it is not timed
    except ModuleNotFoundError as error:
        warnings.warn(f"optimal packing is left out; {error}", stacklevel=1)
    else:
        yield run("pack optimal", pack, {**packs, "method": "optimal"})


def _waiting(plan: Plan, lengths: Int64Array, ranks: int, quadratic: float) -> float:
    """A pack costs what its rows do, and a padded batch as many rows of its full width."""
    in_order, starts = lengths[plan.indices], plan.offsets[:-1]
    if plan.packed:
        costs = np.add.reduceat(attention_costs(in_order, quadratic), starts)
    else:
        widths = np.maximum.reduceat(in_order, starts) if plan.widths is None else plan.widths
        costs = plan.sizes * attention_costs(widths, quadratic)
    spent = ranks * costs[deal(plan, Spans.of(plan), ranks, "uneven").steps].max(axis=1).sum()
    return float(max(1 - costs.sum() / spent, 0)) if spent else 0.0
