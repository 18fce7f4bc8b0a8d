"""The cells of a CSV column, which are all text, as numbers where that changes no meaning."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from fastbatch.files.records import utf8_rows
from fastbatch.system.extras import require

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")

# Among numbers these are nulls. Among words they are words: NA is also Namibia.
_NULLS = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", r"\N"])
# No number has a zero before its first digit, or a plus before many: those are codes and phones.
_CODE = r"[-+]?0\d+|\+\d{8,}"
_INTEGER = r"[-+]?\d+"
_EXACT_IN_FLOATS = 2**53
_LIKE_A_NUMBER = r"[-+−(]?[$€£]? ?\d([\d.,'’\x{a0}\x{202f}]| \d\d\d)* ?[%$€£]?[-)]?"
_DOTTED = r"\d+(\.\d+){2,}"  # a date, a version or an address
# As in -3,25, 8,05 and 1.234,5, where the comma separates neither thousands nor labels.
_ONLY_A_DECIMAL_COMMA = r"-\d+,\d\d?|\d+,0\d|-?\d+(\.\d\d\d)+,\d+"
_SAMPLED_CELLS = 1000  # of a column, to see at once that it is text
_FIRST_CELLS = 20  # of a column, to choose how it is typed. The result does not depend on that
_PLAIN_NUMBER = re.compile(r"-?[\d.][-\d.e]*")
# Part of a date or a time, of a name such as s17, of a sentence, or of a word in another script.
_NEVER_A_NUMBER = re.compile(r"\d[-/:]\d|[a-df-z_]\d|[^\W\d] [^\W\d]|[^\W\d\0-\x7f]{2}")


def typed_columns(columns: dict[str, Any], where: str, has_semicolons: bool) -> dict[str, Any]:
    """`typed_cells` of each column. It tries many patterns on each cell, so plain ones skip it."""
    typed = {name: _plain_numbers(cells) for name, cells in columns.items()}
    others = (cells for name, cells in columns.items() if typed[name] is None)
    allows_decimal_comma = has_semicolons or any(
        map(shows_decimal_comma, filter(_has_comma, others))
    )
    for name, cells in columns.items():
        if any(map(_NEVER_A_NUMBER.search, cells[:_FIRST_CELLS].to_pylist())):
            typed[name] = cells
        elif typed[name] is None or (allows_decimal_comma and typed[name].type == pa.float64()):
            typed[name] = typed_cells(cells, name, where, allows_decimal_comma)
    return typed


def typed_cells(cells: Any, name: str, where: str, allows_decimal_comma: bool) -> Any:
    """A chunked array of text as bools, integers or floats if all its cells are such; else itself.

    `allows_decimal_comma` says that the files, which `where` names, may write 8.2 as 8,2.
    """
    # Most columns of text show it at once, and need no pass over all their cells.
    sample = _without_nulls(cells[:_SAMPLED_CELLS]).drop_null()
    if len(sample) and not _matches(sample, r"(?i).{0,3}\d.{0,400}|[-+]?inf.*|true|false").sum():
        return cells
    values = _without_nulls(cells)
    given = values.drop_null()
    if not len(given) or _matches(given, _CODE).any():
        return cells
    if _matches(given, "(?i)true|false").all():
        return pc.equal(pc.utf8_lower(values), "true")
    if _matches(given, _INTEGER).all():
        return _as_integers(values, cells)
    marks = [(".", ","), (",", ".")]  # the decimal mark, and the one between thousands
    if not allows_decimal_comma:
        # Without a decimal point to show otherwise, 1,200 may be a list of two labels.
        marks = [(".", "," if _matches(given, r".*,\d\d\d\.\d+").any() else "")]
    fitting = [pair for pair in marks if _matches(given, _number_pattern(*pair)).all()]
    readings = [_as_floats(values, *pair) for pair in fitting]
    if len(readings) == 2 and not readings[0].equals(readings[1]):
        row = pc.index(pc.not_equal(*readings), True).as_py()
        raise ValueError(
            f"{where}, row {row + 1}: {cells[row].as_py()!r} in column {name!r} is either "
            f"{readings[0][row]} or {readings[1][row]}; leave the column out with columns=, or "
            "read the file with pandas' decimal= and pass the table"
        )
    if readings:
        return readings[0] if _keeps_values(readings[0], values) else cells
    # A cell such as 8,20 is a number in some countries, and elsewhere a list of two labels.
    if _matches(given, f"{_number_pattern('.', ',')}|{_number_pattern(',', '.')}").all():
        row = _first_odd_row(values)
        raise ValueError(
            f"{where}, row {row + 1}: {cells[row].as_py()!r:.60} in column {name!r} may be a "
            "number or text; write numbers as in 1234.5, leave the column out with columns=, or "
            "read the file with pandas' decimal=, thousands= or dtype= and pass the table"
        )
    return cells


def shows_decimal_comma(cells: Any) -> bool:
    """If one column does, then 1.200 in another may be more than a thousand."""
    return bool(_matches(cells, _ONLY_A_DECIMAL_COMMA).any())


def odd_cell(cells: Any) -> str | None:
    """In text that mostly looks like numbers, the first cell that is none, as in 12% or ?."""
    values = _without_nulls(cells)
    given = values.drop_null()
    like_numbers = _matches(given, _LIKE_A_NUMBER) & ~_matches(given, _DOTTED)
    if 2 * like_numbers.sum() <= len(given) or (row := _first_odd_row(values)) < 0:
        return None
    return f"{cells[row].as_py()!r:.60} in row {row + 1}"


def _has_comma(cells: Any) -> bool:
    return any((utf8_rows(chunk).values == ord(",")).any() for chunk in cells.chunks)


def _plain_numbers(cells: Any) -> Any:
    """The column as numbers, if it has only nulls and such cells as -12 and 0.5; or else None."""
    if not any(map(_PLAIN_NUMBER.fullmatch, cells[:_FIRST_CELLS].to_pylist())):
        return None
    if not all(map(_has_only_numerals, cells.chunks)):
        cells = pc.if_else(pc.is_in(cells, _NULLS.cast(cells.type)), None, cells)
        if not all(map(_has_only_numerals, cells.drop_null().chunks)):
            return None
    for number_type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:_FIRST_CELLS].cast(number_type)  # Arrow is slow to fail on many cells
            numbers = cells.cast(number_type)
            is_exact = number_type == pa.int64() or pc.max(pc.abs(numbers)).as_py() < 2**53
            return numbers if is_exact else None
    return None


def _has_only_numerals(cells: Any) -> bool:
    """Whether all cells are made of digits, signs, points and exponents, and none starts as 007."""
    rows = utf8_rows(cells)
    data, starts, stops = rows.values, rows.offsets[:-1], rows.offsets[1:]
    if data.tobytes().translate(None, b"0123456789-.e") or (starts == stops).any():
        return False
    first_digits = starts + (data.take(starts) == ord("-"))
    has_zero = (data.take(first_digits, mode="clip") == ord("0")) & (first_digits + 1 < stops)
    return bool((data.take(first_digits[has_zero] + 1) == ord(".")).all())


def _first_odd_row(values: Any) -> int:
    """The first that is no plain number, or -1."""
    is_number = pc.match_substring_regex(values, f"^({_number_pattern('.', '')})$")
    return int(pc.index(is_number, False).as_py())


def _without_nulls(cells: Any) -> Any:
    """The cells without outer spaces, and with a null for each that stands for one."""
    values = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        # Typeset numbers have a minus sign of their own, and no-break spaces between thousands.
        values = pc.replace_substring(values, "−", "-")
        values = pc.replace_substring_regex(values, r"[\x{a0}\x{202f}](\d\d\d)", r"\1")
    return pc.if_else(pc.is_in(values, _NULLS.cast(values.type)), None, values)


def _matches(values: Any, pattern: str) -> Any:
    return pc.match_substring_regex(values, f"^(?:{pattern})$").to_numpy()


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = r"\d+" + (rf"|[1-9]\d?\d?([{thousands}]\d\d\d)+" if thousands else "")
    digits = rf"({whole})([{decimal}]\d*)?|[{decimal}]\d+"
    return rf"[-+]?(({digits})([eE][-+]?\d+)?|(?i:inf|infinity))"


def _as_integers(values: Any, cells: Any) -> Any:
    """Integers of 64 bits; or else the `cells`, since floats would merge ids that are longer."""
    for integer_type in (pa.int64(), pa.uint64()):
        try:
            return pc.utf8_ltrim(values, "+").cast(integer_type)
        except pa.ArrowInvalid:
            continue
    return cells


def _as_floats(values: Any, decimal: str, thousands: str) -> Any:
    if thousands:
        values = pc.replace_substring(pc.replace_substring(values, thousands, ""), decimal, ".")
    return values.cast(pa.float64())


def _keeps_values(floats: Any, values: Any) -> bool:
    """Whether no integer was rounded, and nothing became infinite, as the hash 12e4567 would."""
    is_large = pc.greater_equal(pc.abs(floats), float(_EXACT_IN_FLOATS))
    overflowed = _matches(values.filter(pc.is_inf(floats)), r".*\d")
    return not (overflowed.any() or _matches(values.filter(is_large), _INTEGER).any())
