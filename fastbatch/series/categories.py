"""The text that the codes of a covariate or a label stand for."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

Categories = dict[Any, list[Any]]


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


def settle_codes(categories: Categories, name: Any, found: list[str], dtype: Any) -> list[str]:
    """The texts of `name` in the order of their codes, which are also noted in `categories`.

    They are those already there; else those that `dtype` declares; else those `found`, sorted.
    """
    if name not in categories:
        is_declared = hasattr(dtype, "ordered") or type(dtype).__name__ == "Enum"  # pandas, Polars
        categories[name] = list(dtype.categories) if is_declared else sorted(found)
    if unknown := sorted(set(found).difference(categories[name])):
        raise ValueError(
            f"{name!r} has the text {unknown[0]!r}, which is not in categories[{name!r}] "
            f"({len(unknown)} texts are not); add such texts at the end, or leave out their series"
        )
    return categories[name]
