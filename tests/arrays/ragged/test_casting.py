import math

import numpy as np
import pytest

import fastbatch as fb
from tests.platforms import COMPLEX

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
NUMBERS = ["?", *INTEGERS, "f2", "f4", "f8", *COMPLEX]
EDGES = [
    sign * 2**bits + nudge
    for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for sign, nudge in ((1, 0), (1, -1), (1, 1), (-1, 0), (-1, -1))
]


def holds_exactly(dtype, value):
    if dtype.kind == "b":
        return value in (0, 1)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    with np.errstate(over="ignore"):
        return dtype.type(float(value)).item() == value


def converted(values, dtype):
    """What from_rows and pad make of one row, which must be alike: its last value, or None."""
    results = []
    for read in fb.Ragged.from_rows, fb.pad:
        try:
            row = read([values], dtype=dtype)[0]
            assert row.dtype == dtype
            results.append(row[-1].item())
        except ValueError as error:
            assert "row 0 has the value" in str(error)
            results.append(None)
    assert repr(results[0]) == repr(results[1])
    return results[0]


def check_edges(source, targets):
    source = np.dtype(source)
    for value in (edge for edge in set(EDGES) if holds_exactly(source, edge)):
        values = np.zeros(70, source)  # long enough for the vector loops
        values[[5, -1]] = float(value) if source.kind in "fc" else value
        for target in map(np.dtype, targets):
            result = converted(values, target)
            if holds_exactly(target, value):
                assert result == value, (value, target)
            elif source.kind in "fc" and target.kind in "fc" and result is not None:
                assert abs(result - value) <= abs(value) * float(np.finfo(target).eps)
            else:
                assert result is None, (value, target)


@pytest.mark.parametrize("source", INTEGERS)
def test_compiled_casts_keep_an_integer_or_refuse_it(source, simd):
    check_edges(source, ["?", *INTEGERS])


@pytest.mark.parametrize("source", NUMBERS)
def test_a_number_is_kept_or_refused_between_any_dtypes(source):
    check_edges(source, NUMBERS[9:] if source in INTEGERS else NUMBERS)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (0.1, "f4", float(np.float32(0.1))),
        (1e-60, "f4", 0.0),
        (math.inf, "f4", math.inf),
        (math.nan, "f2", math.nan),
        (math.nan, "f4", math.nan),
        (1e39, "f4", None),
        (7e4, "f2", None),
        (0.5, "i4", None),
        (0.5, "?", None),
        (math.nan, "i8", None),
        (math.inf, "u8", None),
        (1j, "f8", None),
    ],
)
def test_floats_are_rounded_but_never_cut_or_overflowed(value, dtype, expected):
    assert repr(converted(np.array([value]), dtype)) == repr(expected)


def test_text_and_times_are_not_cut():
    with pytest.raises(ValueError, match="row 1 has the value abc"):
        fb.pad([np.array(["ab"]), np.array(["abc"])], dtype="U2")
    times = np.array(["2020-01-01T00:00", "NaT", "2020-01-01T00:01"], "M8[m]")
    assert fb.pad([times[:2]], dtype="M8[D]").astype(str).tolist() == [["2020-01-01", "NaT"]]
    with pytest.raises(ValueError, match="cannot hold"):
        fb.pad([times], dtype="M8[D]")


@pytest.mark.parametrize(
    "hold", [list, fb.Ragged.from_rows, lambda rows: list(map(np.array, rows))]
)
def test_the_error_names_the_row_as_the_caller_numbers_it(hold):
    rows = hold([[1], [70000], [], [5, 70001]])
    with pytest.raises(ValueError, match="row 3 has the value 70001, which uint16 cannot hold"):
        fb.pad(rows, [2, 0, 3], dtype="uint16")


@pytest.mark.parametrize(
    ("fill", "dtype", "kind"),
    [
        (-1, "u2", ValueError),
        (256, "u1", ValueError),
        (0.5, "i4", ValueError),
        (math.nan, "i8", ValueError),
        (1e39, "f4", ValueError),
        (2, "?", ValueError),
        (2**64, "u8", ValueError),
        (None, "i4", TypeError),
        ("0", "i4", TypeError),
        ([0], "i4", TypeError),
        (np.zeros(2), "i4", TypeError),
    ],
)
def test_a_fill_that_the_dtype_cannot_hold_is_refused(fill, dtype, kind):
    for lay_out in fb.pad, fb.flatten:
        with pytest.raises(kind, match="fill"):
            lay_out([np.ones(1, dtype)], fill=fill)


def test_the_sign_of_a_zero_fill_is_kept():
    signs = [np.signbit(fb.pad([[1.0], []], fill=fill)[1, 0]) for fill in (0.0, -0.0, 0)]
    assert signs == [False, True, False]


def test_float32_is_rounded_to_float16_as_numpy_does():
    # Every half, and the floats at and beside the midpoint to the next.
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    middles = (halves[:-1] + halves[1:]) / 2
    beside = [np.nextafter(middles, np.float32(end)) for end in (0, np.inf)]
    values = np.concatenate([halves, middles, *beside, np.array([1e-45, 65519.99, np.inf], "f4")])
    values = np.concatenate([values, -values])
    rows = fb.Ragged.from_lengths(values, [len(values)])
    assert fb.pad(rows, dtype="f2").tobytes() == values.astype("f2").tobytes()
    nans = np.array([0x7F800001, 0x7FC00000, 0xFFFFFFFF], "u4").view("f4")
    assert np.isnan(fb.pad([nans], dtype="f2")).all()
    assert converted(np.array([1, -65520], "f4"), "f2") is None
