"""`fastbatch info` and `fastbatch verify`."""

import json
import math
from argparse import ArgumentParser, Namespace
from typing import Any

from fastbatch.arrays.ragged import Ragged
from fastbatch.cli.text import counted, table
from fastbatch.store.corpus import Corpus, StoredValues, type_name
from fastbatch.system.terminal import printable

_SHOWN_SKIPPED = 5
_SHOWN_CHARACTERS = 100


def declare_corpus(parser: ArgumentParser) -> None:
    """The arguments that `open_corpus` reads."""
    parser.add_argument(
        "corpus", metavar="DIR", help="a corpus's folder, or a Megatron prefix, .idx or .bin"
    )
    parser.add_argument(
        "--follow-links", action="store_true", help="read shards that are symbolic links"
    )


def open_corpus(options: Namespace) -> Corpus:
    return Corpus.open(options.corpus, follow_links=options.follow_links)


def declare_info(parser: ArgumentParser) -> None:
    declare_corpus(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with all skipped records")


def run_verify(options: Namespace) -> None:
    """Reads every file of a corpus, and exits with status 1 at the first that is damaged."""
    corpus = open_corpus(options)
    corpus.verify()
    checked = "all checksums match"
    if corpus.format == "megatron":
        checked = "the index and the sizes agree (Megatron's format has no checksums)"
    print(f"{printable(options.corpus)}: {counted(len(corpus), 'row')}; {checked}")


def run_info(options: Namespace) -> None:
    """Prints a corpus's columns and lengths, how it was prepared, and the records skipped."""
    corpus = open_corpus(options)
    columns = [_describe_column(name, rows) for name, rows in corpus.columns.items()]
    skipped = corpus.skipped
    history = {"inputs": corpus.inputs, "engines": corpus.engines, "left_out": corpus.left_out}
    if options.json:
        report = {"path": str(corpus.path), "format": corpus.format, "rows": len(corpus)}
        report |= {"shards": corpus.shard_count, "columns": columns, "options": corpus.options}
        print(json.dumps({**report, **history, "skipped": skipped}, indent=2))
        return
    shards = counted(corpus.shard_count, "shard")
    rows = counted(len(corpus), "row")
    print(f"{printable(options.corpus)}: {rows} in {shards}, {corpus.format} format\n")
    numbers = ("tokens", "shortest", "mean", "longest", "bytes")
    lines = [["column", "dtype", *numbers]]
    for column in columns:
        kind = f"{column['dtype']} {column['step_shape'] or ''}".strip()
        cells = (f"{column[key]:,}" if key in column else "-" for key in numbers)
        lines.append([column["name"], kind, *cells])
    print(table(lines, 2))
    if corpus.options:
        print("\nprepared with")
        shown = corpus.options | {key: value for key, value in history.items() if value}
        print(table([[f"  {key}", _short(value)] for key, value in shown.items()], 2))
    if skipped:
        rest = "; --json lists them all" if len(skipped) > _SHOWN_SKIPPED else ""
        print(f"\nskipped {counted(len(skipped), 'record')}{rest}")
        for record in skipped[:_SHOWN_SKIPPED]:
            print("  " + printable(", ".join(f"{key}: {value}" for key, value in record.items())))


def _describe_column(name: str, column: Ragged | StoredValues) -> dict[str, Any]:
    rows = column if isinstance(column, Ragged) else column.rows
    lengths = rows.lengths
    tokens = int(lengths.sum())
    described: dict[str, Any] = {
        "name": name,
        "dtype": type_name(column),
        "step_shape": rows.step_shape,
    }
    if rows is column:
        described |= {
            "tokens": tokens,
            "shortest": int(lengths.min()) if len(rows) else 0,
            "mean": round(tokens / max(len(rows), 1), 1),
            "longest": int(lengths.max(initial=0)),
        }
    return described | {"bytes": tokens * rows.dtype.itemsize * math.prod(rows.step_shape)}


def _short(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
