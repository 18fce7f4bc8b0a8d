"""Conversion between dtypes that never loses a value unnoticed.

A float may be rounded to a narrower float. Every other value must come through exactly.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowError, cast_array
from fastbatch.arrays.types import Array, DTypeLike

NUMBER_KINDS = "biufc"
_FLOAT32 = np.dtype(np.float32)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_dtype(dtype: DTypeLike | None) -> np.dtype[Any] | None:
    """The `dtype` argument, if any, as a dtype of fixed-size items."""
    if dtype is None:
        return None
    try:
        result = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        raise TypeError(f"dtype must be a NumPy dtype or its name, not {dtype!r:.60}") from None
    if result.hasobject or not result.itemsize or result.shape:
        raise TypeError(f"dtype must be a number or another fixed-size item, not {result}")
    return native(result)


def _is_small_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is bfloat16 or its like, as from JAX: no number to NumPy, but exact in float32."""
    return dtype.type.__module__ == "ml_dtypes" and "float" in dtype.name


def is_number(dtype: np.dtype[Any]) -> bool:
    """Whether items of `dtype` are bools or numbers of any kind."""
    return dtype.kind in NUMBER_KINDS or _is_small_float(dtype)


def common_dtype(dtypes: Sequence[np.dtype[Any]], pieces: Sequence[Array]) -> np.dtype[Any] | None:
    """The dtype for `pieces`, whose values came as `dtypes`; None if they have none in common."""
    if len(dtypes) == 1:
        return dtypes[0]
    dtypes = [_FLOAT32 if _is_small_float(dtype) else dtype for dtype in dtypes]
    kinds = {dtype.kind for dtype in dtypes}
    if len(kinds) > 1 and not kinds <= set(NUMBER_KINDS):
        return None
    try:
        dtype = np.result_type(*dtypes)
    except TypeError:
        return None
    if dtype.kind == "f" and "f" not in kinds:  # NumPy's answer for uint64 with signed integers
        huge = any(piece.dtype.kind == "u" and piece.max(initial=0) >= 2**63 for piece in pieces)
        return np.dtype(np.uint64 if huge else np.int64)
    return dtype


class RowName(NamedTuple):
    """A name for `cast` that keeps the row's number apart, so that its error is a `RowError`."""

    label: str
    row: int

    def __str__(self) -> str:
        return self.label.format(self.row)


def cast(values: Array, dtype: np.dtype[Any], name_row: Callable[[int], str | RowName]) -> Array:
    """`values` as `dtype`. An error calls the row at flat position `i` `name_row(i)`."""
    if values.dtype == dtype:
        return values
    if not values.size:
        return np.empty(values.shape, dtype)
    result = cast_array(values, dtype)
    if result is not None:
        return result
    if _is_small_float(values.dtype):
        return cast(values.astype(_FLOAT32), dtype, name_row)
    kinds = values.dtype.kind, "f" if _is_small_float(dtype) else dtype.kind
    if kinds[0] != kinds[1] and not set(kinds) <= set(NUMBER_KINDS):
        raise TypeError(f"{name_row(0)} has dtype {values.dtype}, which cannot become {dtype}")
    if kinds[0] == "c" and kinds[1] != "c":
        result, lost = _converted(values.real, dtype)
        lost |= values.imag != 0
    else:
        result, lost = _converted(values, dtype)
    if lost.any():
        position = int(lost.argmax())
        name = name_row(position)
        fault = (
            f"has the value {values.flat[position]}, which {dtype} cannot hold; "
            "pass a dtype that can, or convert the values first"
        )
        if isinstance(name, RowName):
            raise RowError(fault, name.row, name.label)
        raise ValueError(f"{name} {fault}")
    return result


def _converted(values: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """`values.astype(dtype)`, and where that changed a value by more than a float's rounding."""
    source = values.dtype.kind
    with np.errstate(all="ignore"):
        plain = result = values.astype(dtype, order="C")
        if _is_small_float(dtype):
            plain = result.astype(_FLOAT32)
        if source in "fc" and plain.dtype.kind in "fc":
            # Some small floats have no infinity, and would give NaN for it.
            lost = np.isinf(values) & ~np.isinf(plain)
            return result, lost | (np.isfinite(values) != np.isfinite(plain))
        plain = plain.real if dtype.kind == "c" else plain
        lost = plain.astype(values.dtype) != values
        if source in "mM":
            lost &= ~np.isnat(values)
    # A round trip can wrap or saturate back to where it began.
    if dtype.kind in "iu":
        lost |= _outside(values, dtype)
    elif source in "iu" and dtype.kind != "b":
        lost |= _outside(plain, values.dtype)
    return result, lost


def _outside(values: Array, integers: np.dtype[Any]) -> Array:
    """Where `values` lie outside the range of an integer dtype."""
    low, high = int(np.iinfo(integers).min), int(np.iinfo(integers).max)
    if values.dtype.kind == "f":
        wide = values.astype(np.promote_types(values.dtype, np.float64), copy=False)
        return (wide < float(low)) | (wide >= float(high + 1))
    if values.dtype.kind == "b":
        return np.zeros(values.shape, bool)
    own, scalar = np.iinfo(values.dtype), values.dtype.type
    return np.asarray((values < scalar(max(low, own.min))) | (values > scalar(min(high, own.max))))


def fill_item(fill: Any, dtype: np.dtype[Any]) -> bytes:
    """The bytes of `fill` as one item of `dtype`. The integer 0 is every dtype's zero."""
    if type(fill) is int and not fill:
        return bytes(dtype.itemsize)
    # The cache would take -0.0 for 0.0.
    if type(fill) is int or (type(fill) is float and fill):
        return _cached_item(fill, dtype)
    return _item(fill, dtype)


def _item(fill: Any, dtype: np.dtype[Any]) -> bytes:
    if isinstance(fill, int) and not -(2**63) <= fill < 2**64:
        raise ValueError("fill is an integer that does not fit in 64 bits")
    item = np.asarray(None if isinstance(fill, (list, tuple, range)) else fill)
    if item.ndim or item.dtype.hasobject:
        raise TypeError(f"fill must be a single number, not {type(fill).__name__}")
    return cast(item.reshape(1), dtype, lambda _: "fill").tobytes()


_cached_item = functools.lru_cache(maxsize=64, typed=True)(_item)
