"""Which columns go with a column of ids, in batches and in blocks."""

import tracemalloc

import numpy as np
import pytest

import fastbatch as fb

IDS = [[5, 6, 7], [8, 9]]


def opened(aligned=None, **columns):
    return fb.DataSet.open(columns, aligned=aligned)


def labels_of_blocks(ds, size):
    return next(iter(fb.Blocks(ds, size).loader(1, causal_labels=True)))["labels"].tolist()


def test_one_short_row_leaves_the_other_labels_causal():
    ids = [[5, 6, 7] + [8] * (row % 3) for row in range(1000)]
    labels = [list(row) for row in ids]
    labels[500].pop()
    ds = opened(input_ids=ids, labels=labels)
    batch = ds.select(range(400)).collate([0, 1], packed=True)
    assert batch["labels"].tolist() == [[-100, 6, 7, -100, 6, 7, 8]]
    with pytest.raises(ValueError, match="row 500"):
        fb.Blocks(ds, 7)


def test_blocks_refuse_labels_that_they_cannot_carry():
    with pytest.raises(ValueError, match=r"'labels'.*loss_mask"):
        fb.Blocks(opened(input_ids=[[5, 6, 7, 8]], labels=[[-100, -100, 7, 2]]), 4)


@pytest.mark.parametrize(
    ("column", "labels"),
    [({"labels": [[-100] * 3]}, [-100] * 3), ({"loss_mask": [[0.0, 0.0, 1.0]]}, [-100, -100, 7])],
)
def test_blocks_train_on_what_a_batch_does(column, labels):
    ds = opened(input_ids=[[5, 6, 7]], **column)
    assert labels_of_blocks(ds, 3) == ds.collate(causal_labels=True)["labels"].tolist() == [labels]


def test_opening_blocks_of_stored_packs_takes_less_memory_than_their_ids():
    ids = fb.Ragged.from_lengths(np.ones(1 << 21, np.int32), [2048] * 1024)
    ds = opened(input_ids=ids, seq_lengths=[[1024, 1024]] * 1024)
    tracemalloc.start()
    fb.Blocks(ds, 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ids.values.nbytes


@pytest.mark.parametrize(
    ("ids", "mask", "labels"),
    [("text_input_ids", "loss_mask", "text_labels"), ("tokens", "tokens_loss_mask", "labels")],
)
def test_a_mask_without_ids_of_its_name_goes_with_those_that_it_fits(ids, mask, labels):
    batch = opened(**{ids: IDS, mask: [[0, 0, 1], [0, 1]]}).collate(causal_labels=True)
    assert batch[labels].tolist() == [[-100, -100, 7], [-100, 9, -100]]


@pytest.mark.parametrize("mask", [{"old_loss_mask": [[1], [1]]}, {"loss_mask": [1, 0]}])
def test_a_mask_of_the_loss_that_would_go_unused_is_refused(mask):
    ds = opened(input_ids=IDS, **mask)
    for call in (lambda: ds.collate(causal_labels=True), lambda: fb.Blocks(ds, 2)):
        with pytest.raises(ValueError, match=r"loss_mask.*unused"):
            call()


def test_arrays_beside_an_array_of_ids_are_judged_as_lists_are():
    ids = np.array([[1, 2, 3], [4, 5, 6]])
    ds = opened(input_ids=ids, labels=ids % 2)
    assert ds.truncate(2).collate()["labels"].tolist() == [[1, 0], [0, 1]]
    assert next(iter(ds.loader(max_tokens=6, packs=1)))["labels"].shape == (1, 6)
    with pytest.raises(ValueError, match="aligned="):
        opened(input_ids=ids, tags=ids % 2).truncate(2)


def test_causal_labels_and_the_keys_token_columns_are_always_aligned():
    ds = opened([], input_ids=IDS, labels=[[-100, 6, 7], [-100, 9]])
    assert ds.truncate(2).collate()["labels"].tolist() == [[-100, 6], [-100, 9]]
    with pytest.raises(ValueError, match="padding"):
        opened([], text=IDS, attention_mask=[[1, 1, 0], [1, 1]]).collate(packed=True)


@pytest.mark.parametrize("positions", [[[[0, 0]] * 3, [[0, 0]] * 2], [[0.0, 0.5, 1.0], [0.0, 1.0]]])
def test_positions_that_are_not_an_integer_for_each_token_are_not_replaced(positions):
    with pytest.raises(ValueError, match="both come as 'position_ids'"):
        opened(input_ids=IDS, position_ids=positions).collate(packed=True)


def test_keys_and_dtype_may_name_the_labels_that_are_made():
    options = {"keys": ["input_ids", "labels"], "dtype": {"labels": "int32"}}
    labels = opened(input_ids=IDS).collate([0], causal_labels=True, **options)["labels"]
    assert (labels.tolist(), labels.dtype) == ([[-100, 6, 7]], np.int32)


def test_a_pack_keeps_an_attention_mask_that_is_not_that_of_its_ids():
    batch = opened(input_ids=IDS, global_attention_mask=[[1, 0, 0], [1, 0]]).collate(packed=True)
    assert batch["global_attention_mask"].tolist() == [[1, 0, 0, 1, 0]]


def test_stored_causal_labels_may_be_packed_as_floats():
    labels = opened(input_ids=IDS, labels=IDS).collate(packed=True, dtype="float32")["labels"]
    assert (labels.tolist(), labels.dtype) == ([[-100, 6, 7, -100, 9]], np.float32)


def test_labels_ask_for_a_column_where_the_length_key_is_a_function():
    ds = fb.DataSet({"x": IDS}, "train", length_key=lambda row: len(row["x"]))
    with pytest.raises(ValueError, match=r"needs a column 'input_ids', or a length_key that names"):
        ds.collate(causal_labels=True)
