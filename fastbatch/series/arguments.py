"""The arguments of `Windows` as users hold them: series, what lines up with them, and text."""

from collections.abc import Mapping, Set
from operator import attrgetter
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.arrow import is_arrow
from fastbatch.arrays.ragged.casting import as_dtype, native
from fastbatch.arrays.ragged.conversion import (
    as_array,
    lasting_rows,
    table_from_rows,
    unwrap_corpus,
)
from fastbatch.arrays.types import Array, DTypeLike, Int64Array
from fastbatch.system.terminal import first_few
from fastbatch.tables.unconverted import declared_categories

# For each column or argument of text, the texts in the order of their codes.
Categories = dict[Any, list[Any]]


def list_series(value: Any, name: str, *, scalar_steps: bool = False) -> Ragged | list[Any]:
    """`value` as several series. One array, or one flat list, is a single series.

    With `scalar_steps`, a 2-D array can only be a stack of series.
    """
    if isinstance(value := unwrap_corpus(value), Ragged):
        return value
    if isinstance(value, (str, bytes, Mapping, Set)) or not np.iterable(value):
        raise TypeError(f"{name} must be an array or a list of series, not {type(value).__name__}")
    if _holds_arrow_lists(value):
        return _borrowed(value, name)
    if hasattr(value, "__array__") or isinstance(value, range):
        array = as_array(without_zone(value), name)
        if array.dtype != object and not (scalar_steps and array.ndim == 2):
            return [array]
        if array.ndim > 1 and not scalar_steps:
            raise TypeError(f"{name} must hold numbers alone, not objects; leave out text columns")
        value = array
    items = list(lasting_rows(value))
    is_flat = items and (isinstance(items[0], (str, bytes)) or not np.iterable(items[0]))
    return [items] if is_flat else items


def _holds_arrow_lists(value: Any) -> bool:
    """Whether `value` is a column of lists in Arrow, Polars or Hugging Face's `datasets`."""
    if hasattr(value, "iloc") or hasattr(value, "columns") or not is_arrow(value):
        return False
    first = next(iter(value), ())
    return hasattr(first, "__len__") and not isinstance(first, str)


def without_zone(value: Any) -> Any:
    """pandas' datetimes with a zone as instants in UTC, rather than as objects."""
    has_zone = getattr(getattr(value, "dtype", None), "tz", None) is not None
    return np.asarray(value, value.dtype.base) if has_zone else value


def as_series(
    value: Any, name: str, *, scalar_steps: bool = False, dtype: np.dtype[Any] | None = None
) -> Ragged:
    """`value` as a `Ragged`. Arrays are borrowed, so those of different dtypes need `dtype`."""
    items = list_series(value, name, scalar_steps=scalar_steps)
    if isinstance(items, Ragged):
        # The kernels read evenly spaced items of one type, so any other view is copied first.
        is_plain = not (items._table.widens or items._table.has_gaps)
        return items if is_plain else Ragged.from_rows(items, copy=True)
    within = "" if name == "series" else f" of {name}"
    if any(kind is not np.ndarray and hasattr(kind, "__array__") for kind in set(map(type, items))):
        items = [
            as_array(item, f"series {number}{within}") if hasattr(item, "__array__") else item
            for number, item in enumerate(items)
        ]
    if len(set(map(attrgetter("dtype"), filter(np.ndarray.__instancecheck__, items)))) > 1:
        if dtype is not None:
            return _borrowed(items, name, dtype)
        _check_one_dtype(items, within)
    return _borrowed(items, name)


def _borrowed(series: Any, name: str, dtype: np.dtype[Any] | None = None) -> Ragged:
    # Errors name the argument, except that they do not say "series 3 of series".
    return Ragged._of(
        table_from_rows(series, dtype, name="rows" if name == "series" else name, item="series")
    )


def _check_one_dtype(items: list[Any], within: str) -> None:
    firsts: dict[np.dtype[Any], int] = {}
    for number, item in enumerate(items):
        if isinstance(item, np.ndarray) and item.size and item.dtype != object:
            firsts.setdefault(native(item.dtype), number)
        if len(firsts) > 1:
            (usual, first), (odd, _) = firsts.items()
            raise ValueError(
                f"series {number}{within} has dtype {odd}, but series {first} has {usual}; "
                "convert one of them"
            )


def check_lines_up(
    other: Ragged, name: str, lengths: Int64Array, *, may_be_longer: bool = False
) -> None:
    """Refuses `other` unless it has one step for each step of series with these `lengths`."""
    if len(other) != len(lengths):
        raise ValueError(
            f"there are {len(lengths)} series, but {name} for {len(other)}: series "
            f"{min(len(other), len(lengths))} has no partner (one array is a single series)"
        )
    theirs = other.lengths
    unequal = theirs < lengths if may_be_longer else theirs != lengths
    if count := np.count_nonzero(unequal):
        first = unequal.argmax()
        raise ValueError(
            f"series {first} has {lengths[first]} steps, but {name} for {theirs[first]} "
            f"({count} series differ); give one for each step"
        )


def as_valid(valid: Any, lengths: Int64Array) -> Ragged:
    """`valid` as one bool for each step."""
    flags = as_series(valid, "valid", scalar_steps=True)
    check_lines_up(flags, "valid flags", lengths)
    if not lengths.any():
        return Ragged.from_lengths(np.empty(0, bool), lengths)
    if flags.dtype != bool:
        raise TypeError(f"valid must hold bools, not {flags.dtype}")
    if flags.step_shape:
        raise ValueError(
            f"valid must have one bool a step, not shape {flags.step_shape}; use .all(axis=1)"
        )
    return flags


def as_entries(value: Any, name: str, count: int, categories: Categories) -> Ragged:
    """One entry for each of `count` series, as series of one step.

    Text becomes codes, which are looked up in `categories`, or else added to it.
    """
    if isinstance(value, (str, bytes, Mapping, Set)) or not hasattr(value, "__len__"):
        raise TypeError(f"{name} must be an array or a list, not {type(value).__name__}")
    if len(value) != count:
        raise ValueError(
            f"there are {count} series, but {name} for {len(value)}; give one entry for each"
        )
    is_listed = isinstance(value, (list, tuple, Ragged)) or _holds_arrow_lists(value)
    items: Any = value if is_listed else np.asarray(value)
    if isinstance(items, np.ndarray) and items.dtype.kind in "OUT":
        items = items.tolist()
    if isinstance(items, (list, tuple)) and items and all(isinstance(i, str) for i in items):
        found = list(map(str, set(items)))
        texts = choose_categories(categories, name, found, declared_categories(value))
        codes = dict(zip(texts, range(len(texts))))
        items = np.fromiter(map(codes.__getitem__, items), np.int64, count)
    entries = (
        _stacked(items, name)
        if isinstance(items, Ragged) or _holds_arrow_lists(items)
        else as_array(items, name)
    )
    if entries.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold numbers, or one string for each series, not {entries.dtype}"
        )
    return Ragged(entries, np.arange(count + 1))


def _stacked(rows: Any, name: str) -> Array:
    rows = as_series(rows, name)
    lengths = rows.lengths
    width = int(lengths.max(initial=0))
    if (lengths != width).any():
        raise ValueError(
            f"{name} must have one shape, but has {width} values for series {lengths.argmax()} "
            f"and {lengths.min()} for series {lengths.argmin()}"
        )
    values: Array = rows.values.reshape(len(rows), width, *rows.step_shape)
    return values


def as_categories(categories: Any) -> Categories:
    """A checked copy of the argument `categories`."""
    if categories is None:
        return {}
    if not isinstance(categories, Mapping):
        raise TypeError(
            "categories must be a dict of lists of text, as the categories of other windows are, "
            f"not {type(categories).__name__}"
        )
    checked = {}
    for name, texts in categories.items():
        is_list = np.iterable(texts) and not isinstance(texts, (str, Mapping, Set))
        listed = list(texts) if is_list else [None]
        if not all(isinstance(text, str) for text in listed):
            raise TypeError(
                f"categories[{name!r}] must be a list of text, in the order of its codes"
            )
        if len(set(listed)) < len(listed):
            raise ValueError(f"categories[{name!r}] must have each text once")
        checked[name] = list(map(str, listed))
    return checked


def check_category_names(given: Any, categories: Categories, names: list[Any]) -> None:
    """Refuses `given` categories if some text has none, while an entry fits none of `names`.

    That entry was probably meant for the text, whose codes would then not be the model's.
    """
    lacking = [name for name in categories if name not in (given or categories)]
    if lacking and (unused := [name for name in given if name not in names]):
        raise ValueError(
            f"categories has no entry for {lacking[0]!r}, and one for {unused[0]!r}, which is not "
            "used; rename that entry, or remove it"
        )


def choose_categories(
    categories: Categories, name: Any, found: list[str], declared: Any
) -> list[str]:
    """The texts of `name` in the order of their codes, which are also added to `categories`.

    They are those already there; else those `declared` by a dtype; else those `found`, sorted.
    """
    if name not in categories:
        categories[name] = sorted(found) if declared is None else list(declared)
    if unknown := sorted(set(found).difference(categories[name])):
        raise ValueError(
            f"{name!r} has the text {unknown[0]!r}, which is not in categories[{name!r}] "
            f"({len(unknown)} texts are not); add such texts at the end, or leave out their series"
        )
    return categories[name]


def real_dtype(dtype: DTypeLike | None, name: str) -> np.dtype[Any] | None:
    checked = as_dtype(dtype)
    if checked is not None and checked.kind not in "biuf":
        raise TypeError(f"{name} must be a real number's, not {checked}")
    return checked


def covariate_dtype(own: np.dtype[Any], features: np.dtype[Any] | None) -> np.dtype[Any]:
    """Floats follow the features, since a model joins them. Codes stay fit for an embedding."""
    return features if features is not None and own.kind == features.kind == "f" else own


def name_series(names: list[Any] | None, numbers: Any) -> str:
    """Some series as an error calls them: by their `names` in a table, else by their numbers."""
    return "series " + first_few(numbers, 5, lambda s: repr(names[s]) if names else str(s))
