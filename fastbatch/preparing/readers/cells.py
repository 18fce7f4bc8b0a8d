"""Lines into cells, by a private instance of the standard library's CSV parser.

`csv.field_size_limit` is too low for documents, and belongs to the whole process: to raise it
even for a moment would show in other threads. Each instance of `_csv` has a limit of its own.
"""

import importlib.util
import sys
from collections.abc import Iterable
from typing import Any

_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(sys.maxsize)  # the readers bound the whole record
BrokenQuotes: type[Exception] = _csv.Error


def table_reader(lines: Iterable[str], delimiter: str, quotes: bool, **dialect: bool) -> Any:
    quoting = _csv.QUOTE_MINIMAL if quotes else _csv.QUOTE_NONE
    return _csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)


def check_delimiter(delimiter: object) -> None:
    if not isinstance(delimiter, str):
        raise TypeError(f"delimiter must be a character, not {type(delimiter).__name__}")
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise ValueError(
            f"delimiter must be one character, and no quotation mark or line end, not {delimiter!r}"
        )
