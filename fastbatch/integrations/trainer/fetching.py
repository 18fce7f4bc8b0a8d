"""What makes a batch of positions in each kind of data set that `Trainer` is given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastbatch.dataset import DataSet, IndexedDataSet
from fastbatch.dataset.batch_format import BatchFormat, Options
from fastbatch.dataset.gathering import Extras, epoch_gather
from fastbatch.dataset.table import table_of
from fastbatch.integrations.collator import Collator
from fastbatch.integrations.model_inputs import as_row_labels, unused_mask_error
from fastbatch.system.extras import require
from fastbatch.tables.schema import LABELS, NO_LABEL, TOKEN_TYPES, Schema
from fastbatch.tokens import Mixture


def is_read_by_column(dataset: Any) -> bool:
    """Whether it is a `DataSet`, and not of a subclass that makes items in a way of its own."""
    get_item = getattr(type(dataset), "__getitem__", None)
    return isinstance(dataset, DataSet) and get_item in (None, IndexedDataSet.__getitem__)


def with_len(dataset: Any) -> Any:
    """A `DataSet` as a view, which has `len` and `[]`; a `Mixture` as a `Collator`.

    Anything else stays as it is.
    """
    if isinstance(dataset, Mixture):
        return Collator(dataset)
    if isinstance(dataset, DataSet) and not hasattr(dataset, "__len__"):
        return dataset.select(slice(None))
    return dataset


def is_default_collator(collator: Any) -> bool:
    """Whether it is of a kind that `Trainer` chooses when it is given none."""
    transformers = require("transformers", "transformers")
    padding = transformers.DataCollatorWithPadding
    return collator is transformers.default_data_collator or isinstance(collator, padding)


def default_fetch(trainer: Any, ds: DataSet) -> Callable[[list[int]], Any]:
    """Padded batches: labelled by a column, or for a causal model with none by the next token."""
    model, schema = trainer.accelerator.unwrap_model(trainer.model), table_of(ds).schema
    names, key = schema.names, schema.main_ids
    config = getattr(model, "config", None)
    # A causal classifier finds the end of each row by its config's pad id.
    known = (getattr(owner, "pad_token_id", None) for owner in (config, trainer.processing_class))
    pad_id = next((id for id in known if id is not None), 0)
    generates = hasattr(model, "can_generate") and model.can_generate()
    is_causal = generates and not getattr(config, "is_encoder_decoder", False)
    trainer._set_signature_columns_if_needed()
    arguments = trainer._signature_columns
    tokens = None
    if key is not None and schema.holds_tokens(key) and LABELS in names:
        tokens = schema.token_columns(key) if is_causal or schema.holds_tokens(LABELS) else None
    if is_causal and (LABELS not in names or (tokens and schema.holds_packs(tokens))):
        collator = Collator(ds, pad_id=pad_id)
        if trainer.args.remove_unused_columns and TOKEN_TYPES not in arguments:
            collator._keys = [name for name in collator._keys if name != TOKEN_TYPES]
        return collator

    main = getattr(model, "main_input_name", "input_ids")
    keys = _columns_by_argument(schema, arguments, main, trainer.args.remove_unused_columns)
    is_causal = is_causal and tokens is not None and tokens.is_causal
    masks_labels = False
    if tokens is not None and tokens.labels == keys.get(LABELS) == LABELS:
        masks_labels = is_causal or bool(tokens.loss_masks)
        if masks_labels and not schema.with_key(tokens.ids).is_aligned(LABELS, "Trainer"):
            raise unused_mask_error(tokens.loss_masks[0])
    masked = main if "attention_mask" in arguments else None
    return _ColumnFetch(ds, keys, pad_id, masked, masks_labels=masks_labels, is_causal=is_causal)


def _columns_by_argument(
    schema: Schema, arguments: list[str], main: str, drops_unused: bool
) -> dict[str, str]:
    """The column for each argument that the model is given. `main` names its main input."""
    keys = {name: name for name in schema.names if name in arguments or not drops_unused}
    if "label" in keys and "labels" not in keys:
        keys["labels"] = keys.pop("label")
    if main in arguments and main not in keys:
        ids = schema.main_ids
        if not isinstance(ids, str) or ids in keys.values():
            raise ValueError(
                f"the model needs a column {main!r}, but the data set has {schema.names}"
            )
        keys[main] = ids
    return keys


class _ColumnFetch:
    """A model's keyword arguments, each padded from the column that `keys` names for it.

    Without a column of its own, `attention_mask` is that of the argument `masked`. With
    `masks_labels` the set's masks apply to its labels, and if `is_causal` each row's first is -100.
    """

    def __init__(
        self,
        ds: DataSet,
        keys: dict[str, str],
        pad_id: int,
        masked: str | None,
        *,
        masks_labels: bool,
        is_causal: bool,
    ) -> None:
        self._keys, self._row_labels = dict(keys), None
        table = table_of(ds)
        schema = table.schema
        if "labels" in keys and not schema.holds_tokens(keys["labels"]):
            labels = ds.column(self._keys.pop("labels"))
            self._row_labels = as_row_labels(labels, ds.num_examples)
        fills = {"input_ids": pad_id, "decoder_input_ids": pad_id, "labels": NO_LABEL}
        fill = {key: fills[name] for name, key in self._keys.items() if name in fills}
        columns = list(self._keys.values())
        # No model's weights are float64.
        dtype = {
            key: np.float32 for key in columns if str(schema.column(key).kind.dtype) == "float64"
        }
        masked = None if "attention_mask" in keys else keys.get(masked or "")
        masked = masked if masked and schema.column(masked).kind.depth else None
        if masked is not None:
            self._keys["attention_mask"] = "attention_mask"
        batch_format = BatchFormat(
            table, Options(columns, fill, dtype=dtype, causal_labels=masks_labels)
        )
        extras = Extras(for_model=True, masked=masked, keeps_first_labels=not is_causal)
        self._gather = epoch_gather(batch_format, extras)

    def __call__(self, positions: list[int]) -> dict[str, Any]:
        columns = self._gather(positions)
        batch = {name: columns[key] for name, key in self._keys.items()}
        if self._row_labels is not None:
            batch["labels"] = self._row_labels[positions]
        return batch


def item_fetch(trainer: Any, dataset: Any) -> Callable[[list[int]], Any]:
    """Gives a batch's items to `data_collator`, without unused columns, as `Trainer` does."""
    collate = trainer.data_collator
    if hasattr(dataset, "column_names"):
        dataset = trainer._remove_unused_columns(dataset)
    elif not isinstance(collate, Collator):
        collate = trainer._get_collator_with_removed_columns(collate)
    return functools.partial(_collate_items, dataset, collate)


def _collate_items(dataset: Any, collate: Callable[[Any], Any], positions: list[int]) -> Any:
    if getattr(dataset, "__getitems__", None):
        return collate(dataset.__getitems__(positions))
    items = map(dataset.__getitem__, positions)
    return collate(list(map(_with_lists, items) if is_read_by_column(dataset) else items))


def _with_lists(item: dict[str, Any]) -> dict[str, Any]:
    """Integers as a `datasets.Dataset` gives them: collators would keep a corpus's uint16."""
    return {key: value.tolist() if _is_of_integers(value) else value for key, value in item.items()}


def _is_of_integers(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "iu"
