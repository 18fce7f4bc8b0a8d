"""What is printed: names made safe and short enough to show, and a reader that has gone."""

import errno
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

# Control codes, line separators, marks that reorder text, and bytes of a name that are not Unicode.
_NOT_TEXT = re.compile(
    r"[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def is_closed_pipe(error: Exception) -> bool:
    """Whether a write failed because its reader has ended. Windows says "invalid argument"."""
    if sys.platform == "win32" and isinstance(error, OSError):
        return error.errno in (errno.EPIPE, errno.EINVAL) and error.filename is None
    return isinstance(error, BrokenPipeError)


def printable(value: object) -> str:
    r"""`value` as one line that a terminal shows and does not obey.

    >>> print(printable("é\x1b[31m\n"))
    é\x1b[31m\n
    """
    return _NOT_TEXT.sub(lambda match: ascii(match[0])[1:-1], str(value))


def first_few(items: Sequence[Any], most: int = 3, show: Callable[[Any], str] = str) -> str:
    """A list for a message.

    >>> first_few("abcde")
    'a, b, c and 2 more'
    """
    shown = ", ".join(map(show, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown
