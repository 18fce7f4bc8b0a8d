"""The commands that look at a corpus: `fastbatch info`, `verify` and `show`."""

import itertools
import json
import math
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.cli.text import counted, integer_from, table
from fastbatch.store.corpus import Corpus, StoredValues, type_name
from fastbatch.system.terminal import printable

_SHOWN_SKIPPED = 5
_SHOWN_CHARACTERS = 100
_OPEN, _CLOSE = "⟦", "⟧"
_OPEN_IN_ASCII, _CLOSE_IN_ASCII = "[[", "]]"
_GREEN, _PLAIN = "\x1b[32m", "\x1b[0m"

_Decode = Callable[[list[int]], str]


def declare_corpus(parser: ArgumentParser) -> None:
    """The arguments that `_open_corpus` reads."""
    parser.add_argument(
        "corpus", metavar="DIR", help="a corpus's folder, or a Megatron prefix, .idx or .bin"
    )
    parser.add_argument(
        "--follow-links", action="store_true", help="read shards that are symbolic links"
    )


def _open_corpus(options: Namespace) -> Corpus:
    return Corpus.open(options.corpus, follow_links=options.follow_links)


def declare_info(parser: ArgumentParser) -> None:
    declare_corpus(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with all skipped records")


def run_verify(options: Namespace) -> None:
    """Reads every file of a corpus, and exits with status 1 at the first that is damaged."""
    corpus = _open_corpus(options)
    corpus.verify()
    checked = "all checksums match"
    if corpus.format == "megatron":
        checked = "the index and the sizes agree (Megatron's format has no checksums)"
    print(f"{printable(options.corpus)}: {counted(len(corpus), 'row')}; {checked}")


def run_info(options: Namespace) -> None:
    """Prints a corpus's columns and lengths, how it was prepared, and the records skipped."""
    corpus = _open_corpus(options)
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
        "step_shape": column.step_shape,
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


def declare_show(parser: ArgumentParser) -> None:
    declare_corpus(parser)
    parser.add_argument("row", type=integer_from(0), metavar="ROW", help="its number, from 0")
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="bytes, a tokenizer.json or a model's name (default: the one that the corpus names)",
    )


def run_show(options: Namespace) -> None:
    """Prints a row as text, with the part that is trained on in brackets."""
    corpus, row = _open_corpus(options), options.row
    if row >= len(corpus):
        raise ValueError(f"there is no row {row:,}: the corpus has {counted(len(corpus), 'row')}")
    columns, kept = dict(corpus.columns), corpus.options.get("keep", ())
    prefixes = [name.removesuffix("input_ids") for name in columns if name.endswith("input_ids")]
    masks = {
        f"{prefix}input_ids": columns.pop(f"{prefix}loss_mask")[row] != 0
        for prefix in prefixes
        if f"{prefix}loss_mask" in columns
    }
    decode = None
    for name, column in columns.items():
        value = column[row]
        is_ids = isinstance(column, Ragged) and value.ndim == 1 and value.dtype.kind in "iu"
        if name in kept or not is_ids:
            _print(printable(f"{name}: {value.tolist() if hasattr(value, 'tolist') else value}"))
            continue
        decode = decode or _decoder(corpus, options.tokenizer)
        heading = printable(f"{name}: {counted(len(value), 'token')}")
        if name in masks:
            _print_masked(heading, value.tolist(), masks[name], decode)
        else:
            _print(f"{heading}\n{_lines(decode(value.tolist()))}")


def _decoder(corpus: Corpus, given: str | None) -> _Decode:
    from fastbatch.preparing.tokenizers.huggingface import HuggingFaceTokenizer
    from fastbatch.preparing.tokenizers.loading import load_tokenizer

    name = given or corpus.options.get("tokenizer")
    # A function leaves no engine, and its name must not be taken for a model's.
    is_function = not given and name != "bytes" and corpus.inputs and not corpus.engines
    if not isinstance(name, str) or is_function:
        raise ValueError("the corpus names no tokenizer that can be loaded; pass --tokenizer")
    revision = None if given else corpus.options.get("revision")
    try:
        tokenizer = load_tokenizer(name, engine="tokenizers", revision=revision)
    except (ValueError, OSError) as error:
        if given:
            raise
        raise ValueError(f"{error}; pass --tokenizer to name another") from error
    if isinstance(tokenizer, HuggingFaceTokenizer):
        return partial(_decode, tokenizer.decode, tokenizer.lacks)
    return partial(_decode, _decode_bytes, lambda each: each > 255)


def _decode_bytes(ids: list[int]) -> str:
    return bytes(ids).decode(errors="backslashreplace")


def _decode(decode: _Decode, lacks: Callable[[int], bool], ids: list[int]) -> str:
    """An id outside the vocabulary, which the tokenizer would leave out, is shown as `<id>`."""
    runs = itertools.groupby(ids, lambda each: each < 0 or lacks(each))
    return "".join(
        "".join(f"<{each}>" for each in run) if unknown else decode(list(run))
        for unknown, run in runs
    )


def _print_masked(heading: str, ids: list[int], mask: Array, decode: _Decode) -> None:
    if mask.shape != (len(ids),):
        raise ValueError(f"the row has {counted(len(ids), 'id')}, and a mask of {len(mask):,}")
    fits = _OPEN.encode(sys.stdout.encoding or "utf-8", "ignore")
    opening, closing = (_OPEN, _CLOSE) if fits else (_OPEN_IN_ASCII, _CLOSE_IN_ASCII)
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colour, plain = (_GREEN, _PLAIN) if has_colour else ("", "")
    whole, pieces, tokens, shown = decode(ids), [], 0, 0
    for is_trained, run in itertools.groupby(mask.tolist()):
        # Tokens that are decoded apart may lose a space, or half of a character.
        tokens += len(list(run))
        stop = len(os.path.commonprefix([whole, decode(ids[:tokens])]))  # noqa: RUF071
        piece = _lines(whole[shown:stop])
        for bracket in (opening, closing):  # so that no text can pass for one
            piece = piece.replace(bracket, "".join(f"\\u{ord(each):04x}" for each in bracket))
        pieces.append(f"{colour}{opening}{piece}{closing}{plain}" if is_trained else piece)
        shown = max(shown, stop)
    _print(f"{heading}, {int(mask.sum()):,} {opening}trained on{closing}\n{''.join(pieces)}")


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
