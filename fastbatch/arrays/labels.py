"""Labels: a language model's are its own ids where it is trained, a classifier's one a row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.conversion import table_from_rows
from fastbatch.arrays.types import Array, Int64Array

NO_LABEL = -100  # what PyTorch's cross entropy ignores
_ROWS_AT_ONCE = 4096  # bounds the memory of a scan over a whole corpus


def as_token_columns(
    rows: Any, prompts: Any, loss_mask: Any
) -> tuple[Ragged, Ragged | None, Ragged | None]:
    """The three arguments as rows of integers that line up. The last two may be None."""
    ids = as_tokens(rows, "rows")
    before = None if prompts is None else as_tokens(prompts, "prompts")
    mask = None if loss_mask is None else as_tokens(loss_mask, "loss_mask", "biu")
    for name, column in (("prompts", before), ("loss_mask", mask)):
        if column is not None and len(column) != len(ids):
            raise ValueError(f"{name} has {len(column)} rows, but rows has {len(ids)}")
    if mask is not None and len(odd := np.flatnonzero(mask.lengths != ids.lengths)):
        raise ValueError(
            f"row {odd[0]} has {len(ids[odd[0]])} tokens, but its loss_mask has {len(mask[odd[0]])}"
        )
    return ids, before, mask


def as_row_labels(labels: Any, count: int) -> Array:
    """One label for each of `count` rows, as losses want them: int64, or else float32.

    A label may be a list of one length in all rows. Such lists of bools are targets, so floats.
    """
    try:
        array = np.asarray(labels.tolist() if isinstance(labels, Ragged) else labels)
    except ValueError:
        raise ValueError(
            "labels must have one label for each row, but its rows differ in length; to choose the "
            "tokens that are trained on, pass loss_mask"
        ) from None
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise TypeError(
            f"labels must be numbers, one for each row, not {array.dtype} of shape {array.shape}; "
            "DataSet.encode turns names of classes into numbers"
        )
    if len(array) != count:
        raise ValueError(f"labels has {len(array)} rows, but rows has {count}")
    if array.dtype.kind == "f" and len(missing := np.argwhere(np.isnan(array))):
        raise ValueError(f"the label of row {missing[0, 0]} is NaN; leave out such rows")
    if array.dtype.kind == "f" or (array.dtype.kind == "b" and array.ndim > 1):
        return array.astype(np.float32, copy=False)
    classes = array.astype(np.int64) if array.dtype.kind == "b" else array
    return as_int64(classes.ravel(), "labels").reshape(array.shape)


def gather_with_labels(
    rows: Ragged, prompts: Ragged | None, loss_mask: Ragged | None, indices: Int64Array
) -> tuple[Ragged, Int64Array]:
    """The ids of rows `indices` after their prompts, and the labels of those ids end to end.

    A row's first token has no label, since nothing in the row predicts it.
    """
    taken = rows.take(indices)
    ids, lengths = taken.values.astype(np.int64, copy=False), taken.lengths
    if loss_mask is None:
        labels = ids.copy()
    else:
        labels = np.where(_read_mask(loss_mask, indices), ids, NO_LABEL)
    if prompts is not None:
        before, row_ids, row_labels = prompts.take(indices), ids, labels
        parts = np.column_stack([before.lengths, lengths])
        in_row = np.repeat(np.tile([False, True], len(indices)), parts.ravel())
        ids, labels = np.empty(len(in_row), np.int64), np.full(len(in_row), NO_LABEL, np.int64)
        ids[~in_row], ids[in_row], labels[in_row] = before.values, row_ids, row_labels
        lengths = parts.sum(axis=1)
    offsets = offsets_from_lengths(lengths)
    if len(ids) and ids.min() < 0:
        raise ValueError(
            f"row {indices[row_holding(offsets, ids.argmin())]} holds an id outside 0 to "
            "2**63 - 1; to leave tokens out of the loss, pass loss_mask"
        )
    labels[offsets[:-1][lengths > 0]] = NO_LABEL
    return Ragged(ids, offsets), labels


def rows_without_label(
    rows: Ragged, prompts: Ragged | None, loss_mask: Ragged | None
) -> Iterator[Int64Array]:
    """The numbers of the rows in which nothing is trained on, a few at a time."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        numbers = np.arange(start, min(start + _ROWS_AT_ONCE, len(rows)))
        counts = lengths = rows.select(numbers).lengths
        first_is_trained = lengths > 0
        if loss_mask is not None:
            mask = loss_mask.take(numbers)
            filled, counts = np.flatnonzero(lengths), np.zeros_like(lengths)
            trained, starts = mask.values != 0, mask.offsets[filled]
            counts[filled] = np.add.reduceat(trained, starts, dtype=np.int64)
            first_is_trained[filled] = trained[starts]
        # Only a prompt predicts the first token.
        unprompted = True if prompts is None else prompts.select(numbers).lengths == 0
        yield numbers[counts == (first_is_trained & unprompted)]


def _read_mask(loss_mask: Ragged, indices: Int64Array) -> Array:
    """Refuses labels given as a mask: their -100 is true, and would be trained on."""
    taken = loss_mask.take(indices)
    values = taken.values
    mask = values.astype(bool, copy=False)
    if mask is not values and (odd := mask != values).any():
        raise ValueError(
            f"loss_mask must hold only 0 and 1, but row "
            f"{indices[row_holding(taken.offsets, odd.argmax())]} has {values[odd.argmax()]}; "
            f"for a column of labels, pass labels != {NO_LABEL}"
        )
    return mask


def as_tokens(rows: Any, name: str, kinds: str = "iu") -> Ragged:
    """`rows` with one item for each token, whose dtype is of one of those `kinds`."""
    ragged = rows if isinstance(rows, Ragged) else Ragged._of(table_from_rows(rows, name=name))
    if ragged.step_shape or (ragged.dtype.kind not in kinds and ragged.lengths.any()):
        raise TypeError(f"{name} must hold one integer for each token, but is {ragged!r}")
    return ragged
