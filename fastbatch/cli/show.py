"""`fastbatch show`."""

import itertools
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.cli.info import declare_corpus, open_corpus
from fastbatch.cli.text import counted, integer_from
from fastbatch.store.corpus import Corpus
from fastbatch.system.terminal import printable

_OPEN, _CLOSE = "⟦", "⟧"
_OPEN_IN_ASCII, _CLOSE_IN_ASCII = "[[", "]]"
_GREEN, _PLAIN = "\x1b[32m", "\x1b[0m"

Decode = Callable[[list[int]], str]


def declare(parser: ArgumentParser) -> None:
    declare_corpus(parser)
    parser.add_argument("row", type=integer_from(0), metavar="ROW", help="its number, from 0")
    parser.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="bytes, a tokenizer.json or a model's name (default: the one that the corpus names)",
    )


def run(options: Namespace) -> None:
    """Prints a row as text, with the part that is trained on in brackets."""
    corpus, row = open_corpus(options), options.row
    if row >= len(corpus):
        raise ValueError(f"there is no row {row:,}: the corpus has {counted(len(corpus), 'row')}")
    columns, kept = dict(corpus.columns), corpus.options.get("keep", ())
    mask = None
    if "input_ids" in columns and "loss_mask" in columns:
        mask = columns.pop("loss_mask")[row] != 0
    decode = None
    for name, column in columns.items():
        value = column[row]
        is_ids = isinstance(column, Ragged) and value.ndim == 1 and value.dtype.kind in "iu"
        if name in kept or not is_ids:
            _print(printable(f"{name}: {value.tolist() if hasattr(value, 'tolist') else value}"))
            continue
        decode = decode or _decoder(corpus, options.tokenizer)
        heading = printable(f"{name}: {counted(len(value), 'token')}")
        if name == "input_ids" and mask is not None:
            _print_masked(heading, value.tolist(), mask, decode)
        else:
            _print(f"{heading}\n{_lines(decode(value.tolist()))}")


def _decoder(corpus: Corpus, given: str | None) -> Decode:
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


def _decode(decode: Decode, lacks: Callable[[int], bool], ids: list[int]) -> str:
    """An id outside the vocabulary, which the tokenizer would leave out, is shown as `<id>`."""
    runs = itertools.groupby(ids, lambda each: each < 0 or lacks(each))
    return "".join(
        "".join(f"<{each}>" for each in run) if unknown else decode(list(run))
        for unknown, run in runs
    )


def _print_masked(heading: str, ids: list[int], mask: Array, decode: Decode) -> None:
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
