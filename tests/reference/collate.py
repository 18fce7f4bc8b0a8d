"""`DataSet.collate` of a tokenizer's columns, in plain Python and one row at a time."""

from tests.reference import padding

NO_LABEL = -100
LABEL_MASKS = ("attention_mask", "loss_mask", "completion_mask", "assistant_masks")
TOKEN_COLUMNS = (*LABEL_MASKS, "special_tokens_mask", "token_type_ids", "position_ids")


def has_causal_labels(table):
    return all(
        label in (token, NO_LABEL)
        for row in table
        for token, label in zip(row["input_ids"], row["labels"])
    )


def causal_labels_of(row):
    labels = list(row.get("labels", row["input_ids"]))
    for i in range(len(labels)):
        if i == 0 or not all(row[mask][i] for mask in LABEL_MASKS if mask in row):
            labels[i] = NO_LABEL
    return labels


def fill_of(key, fill):
    if key in TOKEN_COLUMNS:
        return 0
    return NO_LABEL if key == "labels" else fill


def round_up(width, multiple):
    return width + -width % multiple


def collate(
    table, aligned, positions, *, fill, masks, packed, length, multiple_of, side, causal_labels
):
    """The batch of rows `positions` as lists. `table` has a dict for each row."""
    rows = [dict(table[position]) for position in positions]
    for row in rows:
        if causal_labels:
            row["labels"] = causal_labels_of(row)
        elif packed and row.get("labels") and has_causal_labels(table):
            row["labels"] = [NO_LABEL, *row["labels"][1:]]
        if packed:
            row.pop("attention_mask", None)

    batch = {}
    for key in rows[0]:
        column = [row[key] for row in rows]
        if not isinstance(column[0], list):
            batch[key] = column
        elif packed and key in ("input_ids", "labels", *TOKEN_COLUMNS, *aligned):
            width = round_up(length or sum(map(len, column)), multiple_of)
            batch[key], *bounds, _ = padding.flatten([column], width, fill_of(key, fill))
            batch["position_ids"], batch["segment_ids"], batch["cu_seqlens"] = bounds
        else:
            # With `packed`, `length` is the pack's, and says nothing of a padded column.
            layout = {"length": [None if packed else length], "multiple_of": multiple_of}
            batch[key], _ = padding.pad(column, fill=fill_of(key, fill), side=side, **layout)
            batch[f"{key}_lengths"] = [len(row) for row in column]
            if masks:
                flags = padding.all_true(column, 1)
                batch[f"{key}_mask"], _ = padding.pad(flags, fill=False, side=side, **layout)
    return batch
