"""Values as the command reads them, and tables as it prints them."""

import argparse
from collections.abc import Callable, Sequence

from fastbatch.files.formats import check_delimiter
from fastbatch.system.terminal import printable


def integer_from(least: int) -> Callable[[str], int]:
    """An argparse type for integers of at least `least`."""

    def parse(text: str) -> int:
        try:
            if least <= int(text) < 1 << 63:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f"must be an integer from {least} to 2**63 - 1, not {text!r}"
        )

    return parse


def delimiter(text: str) -> str:
    """An argparse type for a delimiter, where `\\t` stands for the tab that is hard to type."""
    text = "\t" if text == "\\t" else text
    try:
        check_delimiter(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """As in "1 row" and "1,024 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def table(lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """Aligns the cells: the first `text_columns` to the left, and the rest to the right."""
    lines = [list(map(printable, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if number < text_columns else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(line, widths))
        ).rstrip()
        for line in lines
    )
