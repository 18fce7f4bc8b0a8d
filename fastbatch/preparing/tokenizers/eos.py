"""The id that ends each row of a field."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.store.dtypes import smallest_dtype


class Once(TypedDict):
    """An id for the rows that do not end with it already."""

    id: int
    once: bool


# Plain JSON, since a corpus records it among its options.
Eos = int | Once


def resolve_eos(eos: Any, fields: Sequence[str], tokenizer: Tokenizer) -> dict[str, Eos]:
    """The argument `eos` of `prepare`, for each of the fields that it gives one."""
    if eos is None:
        return {}
    by_field = eos if isinstance(eos, Mapping) else dict.fromkeys(fields, eos)
    for name in by_field:
        check_choice(name, "a key of eos", fields)
    return {name: _resolve(by_field[name], tokenizer) for name in fields if name in by_field}


def _resolve(eos: Any, tokenizer: Tokenizer) -> Eos:
    if eos is True:
        return Once(id=tokenizer.own_eos(), once=True)
    if not isinstance(eos, str):
        return as_int(eos, "eos", 0)
    found = tokenizer.token_id(eos)
    if found is None:
        raise ValueError(
            f"eos {eos!r} is not one token of the tokenizer {tokenizer.name!r}; pass a token's "
            "text, an id as an integer, or True for the tokenizer's own"
        )
    return found


def eos_id(eos: Eos) -> int:
    return eos if isinstance(eos, int) else eos["id"]


def end_rows(rows: Ragged, eos: Eos) -> Ragged:
    """The rows with `eos` at their ends, in a dtype that holds it."""
    values, offsets, end = rows.values, rows.offsets, eos_id(eos)
    dtype = smallest_dtype(int(values.min(initial=0)), max(int(values.max(initial=0)), end))
    values = values.astype(dtype, copy=False)
    wanted = np.ones(len(rows), bool)
    if not isinstance(eos, int):
        filled = rows.lengths > 0
        wanted[filled] = values[offsets[1:][filled] - 1] != end
    return Ragged.from_lengths(np.insert(values, offsets[1:][wanted], end), rows.lengths + wanted)
