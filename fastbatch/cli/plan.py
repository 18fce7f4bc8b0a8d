"""`fastbatch plan`: each way of batching, run on the same lengths under the same limits."""

import importlib
import io
import json
import os
import time
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.batching import cluster, group
from fastbatch.arrays.bucketing import bucket
from fastbatch.arrays.lengths import oversize_error
from fastbatch.arrays.packing import pack
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.costs import attention_costs
from fastbatch.arrays.plan.sharding import MAX_WORLD_SIZE, Spans, shard
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.cli.lengths_file import MAX_ROWS, read_lengths
from fastbatch.cli.text import counted, delimiter, integer_from, table
from fastbatch.store.corpus import Corpus
from fastbatch.store.manifest import MANIFEST
from fastbatch.system.extras import require
from fastbatch.system.files import as_path, write_whole

# Where attention doubles the cost of a token, in a model with a hidden size of 4,096.
_DEFAULT_QUADRATIC = 24576
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_PLOT_BINS = 64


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


def _compare(lengths: Int64Array, options: Namespace) -> Iterator[Outcome]:
    """Plans `lengths`, none of them over `--max-tokens`, by each strategy in turn."""
    max_tokens, batch_size = options.max_tokens, options.batch_size
    ranks, quadratic = options.ranks, options.quadratic

    def measure(strategy: str, planner: Callable[..., Plan], **given: object) -> Outcome:
        given = {key: value for key, value in given.items() if value is not None}
        given["seed"] = options.seed
        first, shown = (len(lengths), "len(lengths)") if planner is group else (lengths, "lengths")
        start = time.perf_counter()
        plan = planner(first, **given)
        seconds = time.perf_counter() - start
        stats, batches = plan.stats(lengths), len(plan)
        arguments = ", ".join(f"{key}={value!r}" for key, value in given.items())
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
    yield measure("random", group, batch_size=rows)
    yield measure("bucket", bucket, buckets=options.buckets, **limits)
    yield measure("cluster", cluster, **limits)
    yield measure("pack sequential", pack, **packs, method="sequential")
    yield measure("pack best_fit", pack, **packs, method="best_fit")
    if ranks is not None:
        yield measure("pack balanced", pack, **packs, quadratic=quadratic, ranks=ranks)
    try:
        require("highspy", "optimal")
        importlib.import_module("fastbatch.arrays.cutting_stock")  # so that it is not timed
    except ModuleNotFoundError as error:
        warnings.warn(f"optimal packing is left out; {error}", stacklevel=1)
    else:
        yield measure("pack optimal", pack, **packs, method="optimal")


def _waiting(plan: Plan, lengths: Int64Array, ranks: int, quadratic: float) -> float:
    """A pack costs what its rows do, and a padded batch as many rows of its full width."""
    in_order, starts = lengths[plan.indices], plan.offsets[:-1]
    if plan.packed:
        costs = np.add.reduceat(attention_costs(in_order, quadratic), starts)
    else:
        widths = np.maximum.reduceat(in_order, starts) if plan.widths is None else plan.widths
        costs = plan.sizes * attention_costs(widths, quadratic)
    spent = ranks * costs[shard(plan, Spans.of(plan), ranks, "uneven").steps].max(axis=1).sum()
    return float(max(1 - costs.sum() / spent, 0)) if spent else 0.0


def declare(parser: ArgumentParser) -> None:
    add, positive = parser.add_argument, integer_from(1)
    add(
        "source",
        metavar="SOURCE",
        help="a corpus, a Megatron prefix, or a file of lengths: one a line, a table with the "
        "header length,count, or a .npy array",
    )
    add(
        "--max-tokens",
        required=True,
        type=positive,
        metavar="N",
        help="the most tokens in a batch, with its padding, or in a pack",
    )
    add("--batch-size", type=positive, metavar="N", help="the most rows in a batch or a pack")
    add("--buckets", type=positive, default=8, metavar="N", help="how many buckets (default: 8)")
    add(
        "--oversize",
        choices=("error", "split", "drop"),
        default="error",
        help="for rows longer than --max-tokens: stop (default), cut them up, or leave them out",
    )
    add(
        "--field",
        action="append",
        default=[],
        metavar="F",
        help="the column of a corpus or a table; repeat it to add up several (default: the first "
        "of a corpus)",
    )
    add("--delimiter", type=delimiter, metavar="C", help=r"a table's delimiter, such as ; or \t")
    add("--ranks", type=positive, metavar="N", help="show the waiting on this many ranks")
    add(
        "--quadratic",
        type=positive,
        default=_DEFAULT_QUADRATIC,
        metavar="Q",
        help="with --ranks, a row of L tokens costs L + L*L/Q (default: %(default)s)",
    )
    add("--seed", type=integer_from(0), default=0, metavar="N", help="the seed (default: 0)")
    add("--plot", metavar="FILE", help="draw the lengths and the padding, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print JSON")


def run(options: Namespace) -> None:
    """Plans batches by every strategy, and prints the batches, padding and time of each."""
    if options.ranks is not None:
        as_int(options.ranks, "--ranks", 1, MAX_WORLD_SIZE)
    if options.plot is not None:
        as_path(options.plot, "--plot")
        _check_plot_file(Path(options.plot))
    given = _read(options.source, options.field, options.delimiter)
    if not len(given):
        raise ValueError(f"{options.source} holds no rows, so there is nothing to plan")
    too_long = np.flatnonzero(given > options.max_tokens)
    lengths = _apply_oversize(given, too_long, options.max_tokens, options.oversize)
    tokens = int(offsets_from_lengths(lengths)[-1])
    outcomes = list(_compare(lengths, options))
    if options.json:
        report = {
            "rows": len(lengths),
            "tokens": tokens,
            "shortest": int(lengths.min()),
            "longest": int(lengths.max()),
            "max_tokens": options.max_tokens,
            "batch_size": options.batch_size,
            "oversize": options.oversize,
            "oversize_rows": len(too_long),
            "strategies": [outcome._asdict() for outcome in outcomes],
        }
        print(json.dumps(report, indent=2))
    else:
        print(
            f"{counted(len(lengths), 'row')}, {counted(tokens, 'token')}; lengths from "
            f"{lengths.min():,} to {lengths.max():,}, mean {tokens / len(lengths):,.1f}"
        )
        if len(too_long):
            verb = "splitting" if options.oversize == "split" else "dropping"
            print(f"after {verb} {counted(len(too_long), 'row')} of over {options.max_tokens:,}")
        _print_outcomes(outcomes)
    if options.plot is not None:
        _save_plot(Path(options.plot), lengths, outcomes, options.max_tokens)


def _read(source: str, fields: Sequence[str], delimiter: str | None) -> Int64Array:
    as_path(source, "SOURCE")
    path = Path(source)
    if not (path.exists() or os.path.exists(f"{source}.idx")):
        raise FileNotFoundError(f"{source} does not exist")
    if path.exists() and not (
        path.is_dir() or path.suffix in (".idx", ".bin") or path.name == MANIFEST
    ):
        wanted: Sequence[str | None] = fields or [None]
        columns = [read_lengths(path, field, delimiter) for field in wanted]
    else:
        if delimiter is not None:
            raise ValueError(f"--delimiter is for a table of lengths, and {source} is a corpus")
        stored = Corpus.open(source).columns
        rows = {name: column for name, column in stored.items() if isinstance(column, Ragged)}
        if not rows:
            raise ValueError(f"{source} has no column of numeric rows among {list(stored)}")
        for field in fields:
            check_choice(field, "--field", rows)
        first, *others = [name for name in rows if name != "loss_mask"] or rows
        if others and not fields:
            warnings.warn(
                f"planning the column {first} alone, without {', '.join(others)}; "
                "choose with --field",
                stacklevel=1,
            )
        columns = [rows[field].lengths for field in fields or [first]]
    if sum(int(column.max(initial=0)) for column in columns) >= 1 << 63:
        raise ValueError(f"the lengths of {', '.join(fields)} may add up to 2**63 or more")
    return sum(columns[1:], columns[0])


def _apply_oversize(
    lengths: Int64Array, too_long: Int64Array, max_tokens: int, oversize: str
) -> Int64Array:
    """The lengths once the rows `too_long` are split or dropped."""
    if not len(too_long):
        return lengths
    if oversize == "split":
        whole, rest = np.divmod(lengths[too_long] - 1, max_tokens)
        if whole.sum(dtype=np.float64) + len(lengths) > MAX_ROWS:
            raise ValueError(f"splitting gives more than {MAX_ROWS:,} rows; raise --max-tokens")
        pieces = np.concatenate([lengths, np.full(whole.sum(), max_tokens)])
        pieces[too_long] = rest + 1
        return pieces
    if oversize == "drop" and len(too_long) < len(lengths):
        return np.delete(lengths, too_long)
    ways = "split" if len(too_long) == len(lengths) else "split or --oversize drop"
    advice = f"raise it to {lengths.max()}, or pass --oversize {ways}"
    raise oversize_error(lengths, too_long, f"--max-tokens {max_tokens}", advice)


def _print_outcomes(outcomes: list[Outcome]) -> None:
    waiting = [] if outcomes[0].waiting is None else ["waiting"]
    lines = [["strategy", "batches", "padding", "budget used", *waiting, "time"]]
    for outcome in outcomes:
        shares = (outcome.padding, outcome.budget_used, outcome.waiting)
        shown = [f"{share:.2%}" for share in shares if share is not None]
        time = f"{outcome.seconds * 1000:,.1f} ms"
        lines.append([outcome.strategy, f"{outcome.batches:,}", *shown, time])
    print(f"\n{table(lines, 1)}\n")
    bound = max(outcome.lower_bound or 0 for outcome in outcomes)
    ranked = sorted(outcomes, key=lambda outcome: (outcome.batches, outcome.slots))
    padded = next(outcome for outcome in ranked if outcome.lower_bound is None)
    print(f"No plan has fewer than {counted(bound, 'batch', 'batches')}. The fewest here:")
    print(f"  {ranked[0].call}")
    if padded is not ranked[0]:
        print(f"and without packing:\n  {padded.call}")


def _check_plot_file(path: Path) -> None:
    """Refuses a plot that could not be saved, before any time is spent on planning."""
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(
            f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}, not {path.name!r}"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"--plot cannot be saved: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise ValueError(f"--plot cannot be saved: {path} is not a regular file")
    require("matplotlib", "plot")


def _save_plot(
    path: Path, lengths: Int64Array, outcomes: Sequence[Outcome], max_tokens: int
) -> None:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)

    # Bins of a whole number of lengths each; uneven ones would draw a comb.
    width = int(lengths.max()) // _PLOT_BINS + 1
    counts = np.bincount(lengths // width)
    left.stairs(counts, np.arange(len(counts) + 1.0) * width, fill=True)
    left.set(title=f"Lengths of {len(lengths):,} rows", xlabel="tokens", ylabel="rows")

    names = [f"{outcome.strategy}\n{outcome.batches:,} batches" for outcome in outcomes]
    used = np.array([100 * outcome.budget_used for outcome in outcomes])
    filled = np.array([100 * outcome.slots / outcome.batches / max_tokens for outcome in outcomes])
    right.barh(names, used, label="tokens")
    right.barh(names, filled - used, left=used, label="padding")
    bars = right.barh(names, 100 - filled, left=filled, label="unused", color="lightgray")
    right.bar_label(bars, [f" {outcome.padding:.2%} padding" for outcome in outcomes])
    right.set(title=f"The mean batch, in % of {max_tokens:,} tokens", xlim=(0, 130))
    right.set_xticks(range(0, 101, 25))
    right.invert_yaxis()
    figure.legend(loc="outside lower right", ncols=3, frameon=False)

    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=120)
    target = path.resolve()  # a link stays a link
    write_whole(target, picture.getvalue(), target.parent)
