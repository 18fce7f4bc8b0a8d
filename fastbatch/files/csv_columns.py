"""Runs of CSV records, parsed at once by pyarrow.

pyarrow tells no line and lets broken quotes pass. So it gets only text that it is sure to read as
`csv` does, and `csv_files` reads any other one record at a time.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from fastbatch.files.arrow_files import pa, pc
from fastbatch.files.records import as_texts, is_encodable
from fastbatch.system.extras import require

arrow_csv = require("pyarrow.csv", "corpus")

_QUOTE = ord('"')


def state_of_quotes(data: bytes, delimiter: str) -> Literal["closed", "open", "irregular"]:
    """How text that starts outside quotes ends.

    It is regular if each quotation mark starts a cell, ends one or is doubled inside one; and also
    if none starts a cell, so that all are ordinary text.
    """
    if _QUOTE not in data:
        return "closed"
    view = np.frombuffer(b"".join([b"\n", data, b"\n"]), np.uint8)
    marks = np.flatnonzero(view == _QUOTE)
    before, after_closing = view.take(marks - 1), view.take(marks[1::2] + 1)
    is_edge = np.zeros(256, bool)
    is_edge[list(f"{delimiter}\r\n".encode())] = True
    if not is_edge.take(before).any():
        return "closed"
    is_edge[_QUOTE] = True  # a doubled mark closes the quotes and opens them again
    if not (is_edge.take(before[::2]).all() and is_edge.take(after_closing).all()):
        return "irregular"
    return "open" if len(marks) % 2 else "closed"


def parse_columns(data: bytes, names: list[str], delimiter: str, quotes: bool) -> list[Any] | None:
    """An array of text for each of `names`, or None if some record may be bad, blank or a header.

    `data` must be valid UTF-8, and its quotes closed.
    """
    numbers = list(map(str, range(len(names))))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=numbers, use_threads=False, block_size=len(data) + 1
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter, quote_char=quotes and '"', newlines_in_values=quotes
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:  # a record has more or fewer cells than the header
        return None
    if not len(table):
        return None
    columns = table.combine_chunks().to_batches()[0].columns
    # Only an empty cell, or one that starts with a space or a control code, sorts before "!".
    first_visible = as_texts(["!"])[0]
    header = as_texts(list(filter(is_encodable, names)))  # no other can be in `data`
    if len(names) > 1 and (
        _fills_a_row(columns, lambda cells: pc.less(cells, first_visible))
        or _fills_a_row(columns, lambda cells: pc.is_in(cells, header))
    ):
        return None
    return list(columns)


def _fills_a_row(columns: list[Any], test: Callable[[Any], Any]) -> bool:
    """Whether all the cells of some row pass `test`. The first column usually settles it."""
    return all(passing.true_count for passing in accumulate(map(test, columns), pc.and_))
