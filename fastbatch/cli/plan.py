"""`fastbatch plan`."""

import json
import os
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.lengths import oversize_error
from fastbatch.arrays.plan.sharding import MAX_WORLD_SIZE
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.cli.lengths_file import MAX_ROWS, read_lengths
from fastbatch.cli.plot import check_plot_file, save_plot
from fastbatch.cli.strategies import USUAL_QUADRATIC, Outcome, compare
from fastbatch.cli.text import counted, delimiter, integer_from, table
from fastbatch.store.corpus import Corpus
from fastbatch.store.manifest import MANIFEST
from fastbatch.system.files import as_path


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
    add("--delimiter", type=delimiter, metavar="C", help=r"what parts a table's cells, as ; or \t")
    add("--ranks", type=positive, metavar="N", help="show the waiting on this many ranks")
    add(
        "--quadratic",
        type=positive,
        default=USUAL_QUADRATIC,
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
        check_plot_file(Path(options.plot))
    given = _read(options.source, options.field, options.delimiter)
    if not len(given):
        raise ValueError(f"{options.source} holds no rows, so there is nothing to plan")
    too_long = np.flatnonzero(given > options.max_tokens)
    lengths = _fit(given, too_long, options.max_tokens, options.oversize)
    tokens = int(offsets_from_lengths(lengths)[-1])
    limits = options.max_tokens, options.batch_size, options.buckets
    outcomes = list(compare(lengths, *limits, options.seed, options.ranks, options.quadratic))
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
        save_plot(Path(options.plot), lengths, outcomes, options.max_tokens)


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


def _fit(lengths: Int64Array, too_long: Int64Array, max_tokens: int, oversize: str) -> Int64Array:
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
    way_out = f"raise it to {lengths.max()}, or pass --oversize {ways}"
    raise oversize_error(lengths, too_long, f"--max-tokens {max_tokens}", way_out)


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
