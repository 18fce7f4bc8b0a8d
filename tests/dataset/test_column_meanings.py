"""What a column's name and lengths mean: to the planner, to `truncate`, in padding and in packs."""

import contextlib
import gc
import itertools
import json
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests import test_released_batches as released
from tests.reference import collate as reference

IDS = [[5, 6, 7], [8], [9, 10, 11, 12]]
LOSS_MASKS = ["loss_mask", "completion_mask", "assistant_masks"]
TOKEN_COLUMNS = list(reference.TOKEN_COLUMNS)
CONTAINERS = {"lists": dict, "arrow": pa.table, "pandas": pd.DataFrame}


@pytest.fixture(params=CONTAINERS)
def opened(request):
    """`DataSet.open` of a dict of columns, put into each container."""
    return lambda columns, **options: fb.DataSet.open(CONTAINERS[request.param](columns), **options)


def of_lengths(*lengths, value=1):
    return [[value] * length for length in lengths]


def as_lists(batch):
    return {key: np.asarray(value).tolist() for key, value in batch.items()}


def rows_of(ds, key):
    return [list(row) for row in ds.column(key)]


@contextlib.contextmanager
def refused(*names, kind=ValueError):
    """Expects an error whose message holds all of `names`, where a number is a row's."""
    with pytest.raises(kind) as caught:
        yield
    for name in names:
        caught.match(rf"(?<!\w){name}" + ("" if str(name).endswith("=") else r"(?!\w)"))


CUTTING_AND_PACKING = {
    "truncate": lambda ds: ds.truncate(2).collate(),
    "collate packed": lambda ds: ds.collate(packed=True),
    "loader packed": lambda ds: list(ds.loader(max_tokens=64, packed=True)),
    "loader packs": lambda ds: list(ds.loader(max_tokens=64, packs=2)),
}
NEEDING_A_LENGTH_KEY = CUTTING_AND_PACKING | {
    "lengths": lambda ds: ds.lengths(),
    "max_tokens": lambda ds: list(ds.loader(max_tokens=64)),
    "cluster": lambda ds: list(ds.loader(2, cluster=True)),
    "buckets": lambda ds: list(ds.loader(2, buckets=2)),
}
cutting_and_packing = pytest.mark.parametrize(
    "call", CUTTING_AND_PACKING.values(), ids=CUTTING_AND_PACKING
)


# Which column is the length_key


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"other": of_lengths(1, 5, 2), "input_ids": IDS}, "input_ids"),
        ({"input_values": of_lengths(1, 5, 2, value=0.5), "input_ids": IDS}, "input_ids"),
        ({"other": of_lengths(1, 5, 2), "input_values": IDS}, "input_values"),
        ({"y": [0, 1, 0], "words": of_lengths(1, 5, 2, value="a"), "x": IDS}, "x"),
        ({"labels": of_lengths(1, 5, 2), "x": IDS}, "x"),
        ({"attention_mask": of_lengths(1, 5, 2), "x": IDS}, "x"),
        ({"decoder_attention_mask": of_lengths(1, 5, 2), "x": IDS}, "x"),
        ({"x": IDS, "tags": of_lengths(3, 1, 4), "heads": of_lengths(3, 1, 4)}, "x"),
        ({"x": IDS, "tags": of_lengths(3, 1, 4), "other": of_lengths(1, 5, 2)}, None),
        ({"src": IDS, "tgt": of_lengths(1, 5, 2)}, None),
        ({"chosen_input_ids": IDS, "rejected_input_ids": of_lengths(1, 5, 2)}, None),
        ({"y": [0, 1, 0]}, None),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else str(value),
)
def test_the_length_key_follows_from_names_and_lengths(opened, columns, key):
    ds = opened(columns)
    assert ds.length_key == key
    if key is not None:
        assert ds.lengths().tolist() == [3, 1, 4]


def test_a_named_length_key_wins_over_input_ids(opened):
    ds = opened({"input_ids": IDS, "other": of_lengths(1, 5, 2)}, length_key="other")
    assert ds.lengths().tolist() == [1, 5, 2]


def test_the_first_list_column_is_the_key_if_the_rest_are_declared_aligned():
    ds = fb.DataSet.open({"x": of_lengths(3, 3), "tags": of_lengths(3, 3)}, aligned=["tags"])
    assert ds.length_key == "x"


@pytest.mark.parametrize("first", ["labels", "embedding"])
def test_a_list_column_before_input_ids_does_not_take_the_budget(opened, first):
    ds = opened({first: [[0.0, 1.0]] * 20, "input_ids": of_lengths(*range(11, 202, 10))})
    shapes = [batch["input_ids"].shape for batch in ds.loader(max_tokens=256)]
    assert sum(rows for rows, _ in shapes) == 20
    assert max(rows * width for rows, width in shapes) <= 256

    cut = ds.truncate(1).collate()
    assert (cut["input_ids"].shape, cut[first].tolist()) == ((20, 1), [[0.0, 1.0]] * 20)


@pytest.mark.parametrize("call", NEEDING_A_LENGTH_KEY.values(), ids=NEEDING_A_LENGTH_KEY)
@pytest.mark.parametrize(
    "columns",
    [
        {"q": [[1], [2, 2]], "doc": [[3] * 9, [4] * 8]},
        {"embedding": of_lengths(6, 6, 6, value=0.5), "tokens": IDS},
    ],
    ids=" ".join,
)
def test_a_call_that_needs_a_length_key_lists_the_candidates(columns, call):
    ds = fb.DataSet.open(columns)
    with refused(*columns, "length_key="):
        call(ds)


def test_a_set_without_a_length_key_still_gives_padded_batches(opened):
    ds = opened({"src": [[1, 2], [3]], "tgt": [[4], [5, 6, 7]]})
    (batch,) = map(as_lists, ds.loader(2))
    assert (batch["src"], batch["tgt"]) == ([[1, 2], [3, 0]], [[4, 0, 0], [5, 6, 7]])


def test_an_array_of_one_shape_is_no_candidate_for_the_length_key():
    assert fb.DataSet.open({"embedding": np.ones((3, 6)), "tokens": IDS}).length_key == "tokens"


def test_a_classic_set_still_goes_by_its_sort_key_or_its_paragraphs():
    class Reversed(fb.DataSet):
        def _sort_key(self, idx):
            return 9 - idx

    assert Reversed({"input_ids": IDS}, "train").lengths().tolist() == [9, 8, 7]
    shared = {"x": [[of_lengths(2, 7), of_lengths(5)]]}
    ds = fb.DataSet({"input_ids": IDS, "*x": [[0, 0], [0, 1], [0, 0]]}, "train", shared)
    assert ds.lengths().tolist() == [7, 5, 7]


def test_a_stored_state_that_was_planned_by_another_column_names_its_length_key():
    state = json.loads(released.FIXTURE.read_text())["states"]["planned by another list"]
    loader = released.late_ids().loader(3, cluster=True, seed=1)
    with refused("length_key=", "question"):
        loader.load_state_dict(state)


# Which columns are aligned


@pytest.mark.parametrize("prefix", ["", "chosen_"])
@pytest.mark.parametrize("name", TOKEN_COLUMNS)
def test_a_token_column_is_cut_with_its_ids_even_if_no_length_varies(name, prefix):
    ds = fb.DataSet.open({f"{prefix}input_ids": [[5, 6, 7]] * 2, prefix + name: [[0, 1, 1]] * 2})
    assert rows_of(ds.truncate(2), prefix + name) == [[0, 1]] * 2
    assert rows_of(ds.truncate(2, "end"), prefix + name) == [[1, 1]] * 2


def test_a_token_column_belongs_to_the_ids_of_its_own_prefix():
    columns = {
        "chosen_input_ids": IDS,
        "chosen_loss_mask": of_lengths(3, 1, 4),
        "rejected_input_ids": of_lengths(4, 5, 3),
        "rejected_loss_mask": of_lengths(4, 5, 3),
    }
    cut = fb.DataSet.open(columns, length_key="chosen_input_ids").truncate(2)
    assert rows_of(cut, "chosen_loss_mask") == of_lengths(2, 1, 2)
    assert rows_of(cut, "rejected_loss_mask") == of_lengths(4, 5, 3)


@pytest.mark.parametrize(("stored", "cut"), [((3, 1, 4), (2, 1, 2)), ((6, 2, 8), (6, 2, 8))])
def test_a_token_column_without_ids_is_judged_by_its_lengths(stored, cut):
    features = [np.ones((length, 5), np.float32) for length in (3, 1, 4)]
    ds = fb.DataSet.open({"input_features": features, "attention_mask": of_lengths(*stored)})
    assert rows_of(ds.truncate(2), "attention_mask") == of_lengths(*cut)


def test_a_column_whose_lengths_vary_with_the_keys_is_cut_and_packed(opened):
    ds = opened({"input_ids": IDS, "tags": [[1, 2, 3], [4], [5, 6, 7, 8]]})
    assert rows_of(ds.truncate(2), "tags") == [[1, 2], [4], [5, 6]]
    assert ds.collate([1, 0], packed=True)["tags"].tolist() == [[4, 1, 2, 3]]


def test_labels_as_long_as_the_ids_are_aligned_even_if_no_length_varies(opened):
    ds = opened({"input_ids": [[5, 6, 7]] * 2, "labels": [[1, 2, 3]] * 2})
    assert rows_of(ds.truncate(2), "labels") == [[1, 2]] * 2


@pytest.mark.parametrize("name", ["other", "labels"])
def test_a_column_that_matches_in_under_half_of_the_rows_is_left_whole(opened, name):
    ds = opened({"input_ids": IDS, name: of_lengths(3, 5, 2)})
    assert rows_of(ds.truncate(2), name) == of_lengths(3, 5, 2)
    assert ds.collate(packed=True)[name].shape == (3, 5)


def test_aligned_replaces_the_guess_but_not_the_token_columns(opened):
    columns = dict.fromkeys(("tags", "other", "labels", "loss_mask"), of_lengths(3, 1, 4))
    cut = opened({"input_ids": IDS} | columns, aligned=["tags"]).truncate(2)
    assert [key for key in columns if len(cut[0][key]) == 2] == ["tags", "loss_mask"]


UNCLEAR = {
    "in half of the rows": (of_lengths(3, 1, 4, 5), of_lengths(3, 1, 3, 3)),
    "in all rows but one": (of_lengths(3, 1, 4, 5), of_lengths(3, 1, 4, 3)),
    "where no length varies": (of_lengths(3, 3, 3, 3), of_lengths(3, 3, 3, 3)),
}
unclear = pytest.mark.parametrize(("ids", "extra"), UNCLEAR.values(), ids=UNCLEAR)


@unclear
@cutting_and_packing
def test_a_column_that_may_or_may_not_be_aligned_is_refused(ids, extra, call):
    ds = fb.DataSet.open({"input_ids": ids, "extra": extra})
    with refused("extra", "aligned="):
        call(ds)


@unclear
def test_an_unclear_column_is_padded_and_an_empty_aligned_leaves_it_whole(ids, extra):
    columns = {"input_ids": ids, "extra": extra}
    assert sum(len(batch["extra"]) for batch in fb.DataSet.open(columns).loader(max_tokens=9)) == 4
    assert rows_of(fb.DataSet.open(columns, aligned=[]).truncate(2), "extra") == extra


def one_row_off(name, by, **options):
    lengths = [3 + row % 7 for row in range(1000)]
    other = of_lengths(*lengths[:417], lengths[417] + by, *lengths[418:])
    return fb.DataSet.open({"input_ids": of_lengths(*lengths), name: other}, **options)


@cutting_and_packing
@pytest.mark.parametrize(
    ("name", "by", "options"),
    [
        ("loss_mask", -1, {}),
        ("labels", -1, {}),
        ("token_type_ids", 1, {}),
        ("tags", 1, {"aligned": ["tags"]}),
    ],
)
def test_one_row_of_another_length_is_refused_by_its_number(name, by, options, call):
    ds = one_row_off(name, by, **options)
    with refused(name, 417):
        call(ds)


@pytest.mark.parametrize("name", ["loss_mask", "attention_mask", "labels"])
def test_labels_are_not_made_from_a_row_of_another_length(name):
    ds = one_row_off(name, -1)
    assert ds.collate([416, 417])[f"{name}_lengths"].tolist() == [6, 6]
    with refused(name, 417):
        ds.collate([416, 417], causal_labels=True)


# A schema is decided once

PAIRS = {"src": [[1, 2, 3], [4, 5, 6, 7], [8]], "tgt": [[7, 8, 9], [7], [7, 7]]}
VIEWS_OF_ROW_0 = {
    "the set": lambda ds: ds,
    "select": lambda ds: ds.select([0]),
    "select twice": lambda ds: ds.select([2, 0]).select(slice(1, None)),
    "split": lambda ds: ds.split(0.34, 0.66)[0],
}
views_of_row_0 = pytest.mark.parametrize("view", VIEWS_OF_ROW_0.values(), ids=VIEWS_OF_ROW_0)


@views_of_row_0
def test_a_view_cuts_the_columns_that_the_whole_set_does(opened, view):
    cut = view(opened(PAIRS, length_key="src")).truncate(2)
    assert (rows_of(cut, "src")[0], rows_of(cut, "tgt")[0]) == ([1, 2], [7, 8, 9])
    with refused("src", "tgt", "length_key="):
        view(opened(PAIRS)).truncate(2).collate()


@views_of_row_0
def test_a_view_has_the_keys_and_the_layout_of_the_whole_set(view):
    columns = {
        "input_ids": IDS,
        "tags": of_lengths(3, 1, 4),
        "other": of_lengths(3, 5, 2),
        "labels": [IDS[0], [1], [1, 2, 3, 4]],  # Only in row 0 do they look causal.
        "score": [1, 0.5, 2],
    }
    batch = view(fb.DataSet.open(columns)).collate([0], packed=True)
    assert [key for key in batch if key.endswith("_lengths")] == ["other_lengths"]
    assert (batch["labels"].tolist(), batch["score"].dtype) == ([[5, 6, 7]], np.float64)


def test_truncate_does_not_make_a_column_aligned():
    ds = fb.DataSet.open({"input_ids": of_lengths(5, 1, 4), "other": of_lengths(2, 1, 2)})
    assert ds.truncate(2).collate(packed=True)["other"].shape == (3, 2)


def test_encode_decides_the_schema_anew():
    words = of_lengths(1, 5, 2, value="a")
    assert fb.DataSet.open({"words": words}).encode("words", {"a": 1}).length_key == "words"
    ds = fb.DataSet.open({"x": IDS, "words": words})
    assert (ds.length_key, ds.encode("words", {"a": 1}).length_key) == ("x", None)


def test_a_data_and_its_views_are_judged_by_its_first_256_rows():
    read = set()

    class Rows(fb.Data):
        def get_size(self):
            return 1000

        def get_one(self, idx):
            read.add(idx)
            length = 1 + idx % 3
            return {"input_ids": [5] * length, "other": [1] * (9 if idx < 256 else length)}

    batch = fb.DataSet(Rows(), "train").select([900, 901]).collate(packed=True)
    assert (batch["input_ids"].shape, batch["other"].shape) == ((1, 3), (2, 2))
    assert read <= {*range(256), 900, 901}


# What pads a column


@pytest.mark.parametrize("options", [{}, {"fill": 50256}])
def test_masks_are_padded_with_0_and_labels_with_minus_100(opened, options):
    ids = [[5, 6], [7]]
    ds = opened({"input_ids": ids, "attention_mask": [[1, 1], [1]], "labels": ids})
    for batch in map(as_lists, (ds.collate(**options), *ds.loader(2, **options))):
        assert batch["input_ids"] == [[5, 6], [7, options.get("fill", 0)]]
        assert batch["attention_mask"] == [[1, 1], [1, 0]]
        assert batch["labels"] == [[5, 6], [7, -100]]


@pytest.mark.parametrize("prefix", ["", "chosen_", "decoder_"])
def test_one_fill_pads_all_but_bools_token_columns_and_labels(prefix):
    fills = dict.fromkeys(TOKEN_COLUMNS, 0) | {"labels": -100, "input_ids": 9, "tags": 9}
    columns = {prefix + name: of_lengths(2, 1) for name in fills}
    batch = fb.DataSet.open(columns | {"flags": of_lengths(2, 1, value=True)}).collate(fill=9)
    assert {name: batch[prefix + name][1, 1] for name in fills} == fills
    assert batch["flags"].tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize(
    ("stored", "dtype", "fill"),
    [
        ("int8", None, -100),
        ("uint8", None, -100),
        ("uint8", "int32", -100),
        ("int64", "uint8", 9),
        ("int64", "float32", 9),
        ("float32", None, 9),
        ("bool", None, 0),
    ],
)
def test_labels_get_minus_100_only_if_they_come_as_signed_integers(stored, dtype, fill):
    ds = fb.DataSet.open({"x": IDS, "labels": fb.Ragged.from_rows(of_lengths(1, 2, 5), stored)})
    batch = ds.collate([0, 1], fill=9, dtype=None if dtype is None else {"labels": dtype})
    assert batch["labels"].tolist() == [[1, fill], [1, 1]]


def test_a_dict_of_fills_changes_only_the_columns_that_it_names():
    ds = fb.DataSet.open(dict.fromkeys(("input_ids", "labels", "loss_mask"), of_lengths(2, 1)))

    def padding(fill):
        return [ds.collate(fill=fill)[key][1, 1] for key in ("input_ids", "labels", "loss_mask")]

    assert padding({"input_ids": 9}) == [9, -100, 0]
    assert padding({"labels": -1, "loss_mask": 1}) == [0, -1, 1]


def test_added_rows_and_the_end_of_a_pack_have_the_same_fills():
    ds = fb.DataSet.open({"input_ids": [[5, 6]], "loss_mask": [[0, 1]], "labels": [[1, 2]]})
    expected = {"input_ids": [5, 6, 9, 9], "loss_mask": [0, 1, 0, 0], "labels": [1, 2, -100, -100]}
    (packs,) = ds.loader(max_tokens=2, packs=2, fill=9)
    for batch in (ds.collate(fill=9, num_rows=2), ds.collate(fill=9, packed=True, length=4), packs):
        assert {key: batch[key].ravel().tolist() for key in expected} == expected


def test_one_label_for_each_row_is_no_list_of_labels():
    batch = fb.DataSet.open({"input_ids": IDS, "labels": [2, 0, 1]}).collate(num_rows=4, fill=9)
    assert batch["labels"].tolist() == [2, 0, 1, 9]


# What a pack holds

PACKING = {
    "collate": lambda ds, **options: ds.collate(packed=True, length=10, **options),
    "packed": lambda ds, **options: next(iter(in_order(ds, packed=True, length=10, **options))),
    "packs": lambda ds, **options: next(iter(in_order(ds, packs=1, **options))),
}
packing = pytest.mark.parametrize("pack", PACKING.values(), ids=PACKING)


def in_order(ds, **options):
    return ds.loader(max_tokens=10, planner_options={"method": "sequential"}, **options)


@packing
@pytest.mark.parametrize("prefix", ["", "chosen_"])
def test_a_pack_has_no_attention_mask(pack, prefix):
    columns = {f"{prefix}input_ids": IDS, f"{prefix}attention_mask": of_lengths(3, 1, 4)}
    batch = pack(fb.DataSet.open(columns))
    assert [key for key in batch if "attention_mask" in key] == []
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0, 0, 1, 2, 3, 0, 1]]


@packing
@pytest.mark.parametrize("options", [{}, {"keys": "input_ids"}])
@pytest.mark.parametrize("mask", [[1, 1, 1, 0], [False, True, True, True]])
def test_stored_padding_is_refused_in_a_pack(pack, mask, options):
    masks = [*of_lengths(3, 1, value=mask[1]), mask]
    ds = fb.DataSet.open({"input_ids": IDS, "attention_mask": masks})
    with refused("attention_mask"):
        pack(ds, **options)


@packing
@pytest.mark.parametrize(
    ("stored", "packed"),
    [
        (IDS, [-100, 6, 7, -100, -100, 10, 11, 12]),
        ([[5, -100, 7], [8], [-100, -100, 11, 12]], [-100, -100, 7, -100, -100, -100, 11, 12]),
        ([[1, 0, 2], [1], [2, -100, 0, 1]], [1, 0, 2, 1, 2, -100, 0, 1]),
        ([[5, 6, 7], [8], [9, 10, 11, 0]], [5, 6, 7, 8, 9, 10, 11, 0]),
    ],
    ids=["causal", "causal with prompts", "tags", "tags that differ in one token"],
)
def test_a_pack_hides_each_first_label_if_the_labels_are_causal(opened, pack, stored, packed):
    batch = pack(opened({"input_ids": IDS, "labels": stored}))
    assert batch["labels"].tolist() == [[*packed, -100, -100]]


STORED_PACKS = {
    "position_ids": [[0, 1, 0], [0], [0, 0, 1, 2]],
    "seq_lengths": [[2, 1], [1], [1, 3]],
}


@packing
@pytest.mark.parametrize("name", STORED_PACKS)
def test_rows_that_are_packs_already_keep_their_bounds(opened, pack, name):
    ds = opened({"input_ids": IDS, "labels": IDS, name: STORED_PACKS[name]})
    for batch in (pack(ds), pack(ds, causal_labels=True)):
        assert batch["position_ids"].tolist() == [[0, 1, 0, 0, 0, 0, 1, 2, 0, 1]]
        assert batch["segment_ids"].tolist() == [[1, 1, 2, 3, 4, 5, 5, 5, 0, 0]]
        assert batch["labels"].tolist() == [[-100, 6, -100, -100, -100, -100, 11, 12, -100, -100]]


@pytest.mark.parametrize("name", STORED_PACKS)
def test_the_bounds_of_stored_packs_reach_cu_seqlens_and_survive_a_cut(name):
    ds = fb.DataSet.open({"input_ids": IDS, name: STORED_PACKS[name]})
    assert ds.collate([2, 0], packed=True)["cu_seqlens"].tolist() == [0, 1, 4, 6, 7]
    assert ds.truncate(2).collate([2, 0], packed=True)["cu_seqlens"].tolist() == [0, 1, 2, 4]


# causal_labels


def test_causal_labels_are_the_ids_without_first_tokens_and_padding(opened):
    ds = opened({"input_ids": [[5, 0, 7], [8], [], [9, 10]]})
    right = [[-100, 0, 7], [-100] * 3, [-100] * 3, [-100, 10, -100]]
    assert ds.collate(causal_labels=True)["labels"].tolist() == right
    assert [batch["labels"].tolist() for batch in ds.loader(4, causal_labels=True)] == [right]
    left = ds.collate([0, 3], causal_labels=True, side="left", fill=10)["labels"]
    assert (left.tolist(), left.dtype) == ([[-100, 0, 7], [-100, -100, 10]], np.int64)
    assert "labels" not in ds.collate()


@pytest.mark.parametrize("options", [{}, {"keys": "input_ids"}])
@pytest.mark.parametrize("dtype", ["bool", "int8", "int64"])
@pytest.mark.parametrize("name", [*LOSS_MASKS, "attention_mask"])
def test_a_false_mask_leaves_a_token_without_a_label(name, dtype, options):
    mask = fb.Ragged.from_rows([[1, 1, 0], [1], [1, 1, 0, 0]], dtype)
    batch = fb.DataSet.open({"input_ids": IDS, name: mask}).collate(causal_labels=True, **options)
    assert batch["labels"].tolist() == [[-100, 6, -100, -100], [-100] * 4, [-100, 10, -100, -100]]


def test_a_label_needs_every_mask_of_the_loss_and_no_other_token_column():
    masks = {
        "completion_mask": [[1, 0, 1, 1, 1]],
        "assistant_masks": [[1, 1, 0, 1, 1]],
        "special_tokens_mask": [[0, 0, 0, 0, 1]],
        "token_type_ids": [[0, 0, 0, 1, 0]],
    }
    batch = fb.DataSet.open({"input_ids": [[5, 6, 7, 8, 9]]} | masks).collate(causal_labels=True)
    assert batch["labels"].tolist() == [[-100, -100, -100, 8, 9]]


def test_the_first_token_after_stored_padding_is_not_predicted_from_it():
    ds = fb.DataSet.open({"input_ids": [[0, 0, 5, 6]], "attention_mask": [[0, 0, 1, 1]]})
    assert ds.collate(causal_labels=True)["labels"].tolist() == [[-100, -100, -100, 6]]


def test_stored_labels_stand_in_for_the_ids():
    columns = {"input_ids": [[5, 6, 7, 8]], "labels": [[5, -100, 3, 8]]}
    batch = fb.DataSet.open(columns | {"loss_mask": [[1, 1, 1, 0]]}).collate(causal_labels=True)
    assert batch["labels"].tolist() == [[-100, -100, 3, -100]]


def test_each_named_column_of_ids_gets_its_own_labels():
    columns = {
        "chosen_input_ids": [[5, 6, 7], [8, 9]],
        "chosen_loss_mask": [[0, 0, 1], [0, 1]],
        "rejected_input_ids": [[5, 4], [8, 3, 2, 1]],
        "rejected_loss_mask": [[0, 1], [0, 0, 1, 1]],
    }
    batch = as_lists(fb.DataSet.open(columns).collate(causal_labels=True))
    assert batch["chosen_labels"] == [[-100, -100, 7], [-100, 9, -100]]
    assert batch["rejected_labels"] == [[-100, 4, -100, -100], [-100, -100, 2, 1]]
    assert "labels" not in batch


def test_the_ids_of_a_prepared_text_get_labels_under_any_name(tmp_path):
    corpus = fb.prepare([{"text": "abc"}, {"text": "de"}], tmp_path / "corpus")
    batch = fb.DataSet.open(corpus).collate(packed=True, causal_labels=True)
    assert batch["labels"].tolist() == [[-100, *b"bc", -100, *b"e"]]


def test_causal_labels_do_not_replace_a_classifiers():
    with refused("labels"):
        fb.DataSet.open({"input_ids": IDS, "labels": [2, 0, 1]}).collate(causal_labels=True)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 3}, {"max_tokens": 24, "packed": True}, {"max_tokens": 12, "packs": 2}],
    ids=["padded", "packed", "packs"],
)
@pytest.mark.parametrize("name", ["loss_mask", "completion_mask", "labels"])
def test_step_tokens_can_count_the_labels_of_all_ranks(name, options):
    ids = [list(range(1, 3 + row % 9)) for row in range(40)]
    answers = [[i >= row % 4 for i in range(len(tokens))] for row, tokens in enumerate(ids)]
    if name == "labels":
        answers = [np.where(flags, tokens, -100) for flags, tokens in zip(answers, ids)]
    ds = fb.DataSet.open({"input_ids": ids, name: answers}).select(range(39, 4, -1))
    ranks = [ds.loader(seed=0, rank=r, world_size=2, causal_labels=True, **options) for r in (0, 1)]
    for _ in range(2):
        counts = [loader.step_tokens(labels=True).tolist() for loader in ranks]
        assert ranks[0].step_tokens().sum() == ds.lengths().sum()
        labels = [[(batch["labels"] != -100).sum() for batch in loader] for loader in ranks]
        assert counts == [np.sum(labels, axis=0).tolist()] * 2


# Against the reference


@st.composite
def tables(draw):
    """Rows with some of a tokenizer's columns. The first is not empty, and so fixes the dtypes."""
    flags = st.integers(0, 1)
    optional = {
        "attention_mask": st.just(1),
        "loss_mask": st.booleans(),
        "completion_mask": flags,
        "assistant_masks": flags,
        "special_tokens_mask": flags,
        "token_type_ids": flags,
        "tags": st.integers(0, 9),
    }
    names = draw(st.lists(st.sampled_from(list(optional)), unique=True))
    labels = draw(st.sampled_from([None, "causal", "tags"]))
    table = []
    for number in range(draw(st.integers(1, 5))):
        ids = draw(st.lists(st.integers(10, 99), min_size=number == 0, max_size=5))
        row = {name: [draw(optional[name]) for _ in ids] for name in names} | {"input_ids": ids}
        if labels is not None:
            kept = ids if labels == "causal" else [token % 10 for token in ids]
            row["labels"] = [draw(st.sampled_from([label, -100])) for label in kept]
        other = draw(st.lists(st.integers(1, 9), min_size=number == 0, max_size=4))
        table.append(row | {"other": other, "score": number / 2, "name": f"row {number}"})
    return table


collate_options = st.fixed_dictionaries(
    {
        "fill": st.sampled_from([0, 7]),
        "masks": st.booleans(),
        "packed": st.booleans(),
        "length": st.sampled_from([None, 31]),
        "multiple_of": st.sampled_from([1, 4]),
        "side": st.sampled_from(["right", "left"]),
        "causal_labels": st.booleans(),
    }
)


@settings(max_examples=200)
@given(tables(), collate_options, st.sampled_from([list, pa.Table.from_pylist]), st.data())
def test_collate_equals_the_reference(table, options, container, data):
    aligned = [name for name in ("tags", "labels") if name in table[0]]
    positions = data.draw(st.lists(st.integers(0, len(table) - 1), min_size=1, max_size=6))
    ds = fb.DataSet.open(container(table), aligned=aligned)
    expected = reference.collate(table, aligned, positions, **options)
    # Labels that are made have the lengths and the mask of their ids, and need not repeat them.
    optional = ("labels_lengths", "labels_mask") if options["causal_labels"] else ()

    def required(batch):
        return {key: value for key, value in as_lists(batch).items() if key not in optional}

    assert required(ds.collate(positions, **options)) == required(expected)
    assert required(ds.select(positions).collate(**options)) == required(expected)


# Nested lists, nulls and dtypes

FRAMES = [[[1.0, 2.0, 3.0]] * length for length in (1, 5, 2)]


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES,
        [np.array(row) for row in FRAMES],
        pa.array(FRAMES),
        pa.array(FRAMES, pa.list_(pa.list_(pa.float64(), 3))),
    ],
    ids=["lists", "arrays", "arrow lists", "arrow fixed-size lists"],
)
def test_multiple_of_leaves_the_features_of_a_step_alone(frames):
    batch = fb.DataSet.open({"frames": frames}).collate(multiple_of=4)
    assert batch["frames"].shape == (3, 8, 3)
    assert batch["frames"][0, :2].tolist() == [[1, 2, 3], [0, 0, 0]]


def test_multiple_of_rounds_a_level_that_varies_anywhere_in_the_table(opened):
    ds = opened({"chars": [[[1, 2, 3], [4, 5, 6]], [[7]]]})
    assert ds.select([0]).collate(multiple_of=4)["chars"].shape == (1, 4, 4)


@pytest.mark.parametrize(
    "notes",
    [["a", None, "c"], [1.5, None, 2.5], [[1], None, [2, 3]], [[1], [None, 4], [2, 3]]],
    ids=["text", "a number", "a row", "a token"],
)
def test_a_null_is_an_error_only_when_its_column_is_read(opened, notes):
    ds = opened({"notes": notes, "input_ids": IDS})
    assert ds.collate(keys="input_ids")["input_ids_lengths"].tolist() == [3, 1, 4]
    (batch,) = ds.loader(max_tokens=8, packed=True, keys="input_ids")
    assert sorted(batch["input_ids"][0]) == list(range(5, 13))
    with refused("notes", kind=(TypeError, ValueError)):
        ds.collate()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_rows_of_small_floats_are_padded(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    ds = fb.DataSet.open({"x": [np.array([1.5, 2], dtype), np.array([3], dtype)]})
    padded = ds.collate()["x"]
    assert (padded.dtype, padded.astype(float).tolist()) == (dtype, [[1.5, 2], [3, 0]])
    assert ds.collate(packed=True)["x"].astype(float).tolist() == [[1.5, 2, 3]]


@pytest.mark.parametrize(
    ("column", "edited"),
    [([1, 2, 3], [1, 2.5, 3]), ([[1], [2], [3]], [[1], [2.5], [3]])],
    ids=["numbers", "lists"],
)
def test_a_classic_set_follows_an_edit_from_ints_to_floats(column, edited):
    ds = fb.DataSet({"x": list(column)}, "train")
    assert ds.collate()["x"].dtype == np.int64
    ds.data["x"][1] = edited[1]
    assert ds.collate()["x"].tolist() == edited
    assert [batch["x"].tolist() for batch in ds.loader(3)] == [edited]


def test_a_sum_of_opened_sets_has_a_length_and_rows(opened):
    first, second = opened({"x": IDS}), opened({"x": [[1, 2]]})
    assert len(first + second) == 4
    assert [row["x"].tolist() for row in second + first.select([2, 0])] == [[1, 2], IDS[2], IDS[0]]


@pytest.mark.parametrize("size", [{"batch_size": 3}, {"max_tokens": 12, "seed": 0}])
def test_long_rows_and_the_last_batch_can_both_be_dropped(size):
    ds = fb.DataSet.open({"x": of_lengths(1, 9, 2, 3, 4, 9, 1, 2, 3)})
    options = {"length": 4, "oversize": "drop", "planner_options": {"drop_last": True}}
    batches = list(ds.loader(index="row", **size, **options))
    assert [batch["x"].shape for batch in batches] == [(3, 4), (3, 4)]
    assert len({row for batch in batches for row in batch["row"]} - {1, 5}) == 6


# What is borrowed


def memory_of(call):
    """The most that Python and NumPy hold during `call`, and what its result keeps of Arrow's."""
    call()  # The first call may import a module.
    gc.collect()
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        _kept = call()
        return tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()


def in_chunks(array):
    return pa.chunked_array([array[:700], array[700:]])


def arrow_rows(values, count):
    return pa.ListArray.from_arrays(np.arange(count + 1) * (len(values) // count), values)


def vectors(width=500):
    return pa.FixedSizeListArray.from_arrays(np.ones(1_000_000, np.float32), width)


def categories(values):
    return pa.DictionaryArray.from_arrays(np.arange(1_000_000, dtype=np.int32) % 2, values)


# Each holds 4 MB or more.
LARGE_COLUMNS = {
    "fixed-size lists in chunks": lambda: in_chunks(vectors()),
    "matrices in chunks": lambda: in_chunks(pa.FixedSizeListArray.from_arrays(vectors(50), 10)),
    "a dictionary": lambda: categories(["yes", "no"]),
    "a dictionary in chunks": lambda: in_chunks(categories(["yes", "no"])),
}


@pytest.mark.parametrize("name", LARGE_COLUMNS)
def test_a_batch_does_not_copy_a_whole_arrow_column(name):
    table = pa.table({"x": LARGE_COLUMNS[name]()})

    def first_batch():
        ds = fb.DataSet.open(table)
        return ds, ds.collate([0, 701])

    assert memory_of(first_batch) < 1_000_000
    assert as_lists(first_batch()[1]) == table.take([0, 701]).to_pydict()


@pytest.mark.parametrize("kind", ["arrow", "nested arrow", "arrow text", "classic"])
def test_truncate_of_a_small_view_does_not_copy_the_whole_column(kind):
    ids = arrow_rows(np.ones(1_000_000, np.int32), 2000)
    ds = {
        "arrow": lambda: fb.DataSet.open(pa.table({"x": in_chunks(ids)})),
        "nested arrow": lambda: fb.DataSet.open(
            pa.table({"x": arrow_rows(arrow_rows(ids.values, 500_000), 1000)})
        ),
        "arrow text": lambda: fb.DataSet.open(
            pa.table({"x": ids, "words": arrow_rows(pa.repeat("a", 1_000_000), 2000)}),
            aligned=["words"],
        ),
        "classic": lambda: fb.DataSet({"x": of_lengths(*[500] * 2000)}, "train"),
    }[kind]()
    view = ds.select([3, 900])
    assert memory_of(lambda: view.truncate(400)) < 1_000_000
    assert view.truncate(400).lengths().tolist() == [400, 400]


def test_opening_reads_no_lengths():
    rows = pa.LargeListArray.from_arrays(np.arange(1_000_001), np.ones(1_000_000, np.int32))
    table = pa.table({"src": rows, "tgt": rows})
    assert memory_of(lambda: fb.DataSet.open(table).split(0.9, 0.1)) < 1_000_000


# Blocks and mixtures of masked rows


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    """A corpus whose answers, and nothing else, are in capitals."""
    pairs = [{"q": "why" + "y" * (n % 5), "a": "SO" + "O" * (n % 3)} for n in range(30)]
    return fb.prepare(pairs, tmp_path_factory.mktemp("chats"), prompt="q", completion="a")


def is_answer(ids):
    return (ids >= ord("A")) & (ids <= ord("Z"))


MASKED_SOURCES = {
    "corpus": lambda corpus: corpus,
    "set": fb.DataSet.open,
    "view": lambda corpus: fb.DataSet.open(corpus).select(range(29, 0, -2)),
    "cut": lambda corpus: fb.DataSet.open(corpus).truncate(5, "end"),
    "lists": lambda corpus: fb.DataSet.open({k: v.tolist() for k, v in corpus.columns.items()}),
}


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("source", MASKED_SOURCES.values(), ids=MASKED_SOURCES)
def test_the_blocks_of_chats_have_their_loss_mask(chats, source, seed):
    loader = fb.Blocks(source(chats), 7, overlap=1, seed=seed).loader(4, seed=seed)
    batches = [*loader, *loader]
    assert len(batches) > 4
    for batch in batches:
        assert np.array_equal(batch["loss_mask"], is_answer(batch["input_ids"]))


@pytest.mark.parametrize(
    "source", [*MASKED_SOURCES.values(), lambda corpus: corpus.path], ids=[*MASKED_SOURCES, "path"]
)
def test_a_mixture_masks_its_chats_and_trains_on_all_of_its_text(chats, source):
    sources = {"text": of_lengths(9, 20, 4, value=ord("t")), "chats": source(chats)}
    batches = list(fb.Mixture(sources, {"text": 1, "chats": 2}, 7).loader(1, steps=60))
    assert {batch["source"][0] for batch in batches} == {0, 1}
    for batch in batches:
        ids = batch["input_ids"]
        assert np.array_equal(batch["loss_mask"], is_answer(ids) | (ids == ord("t")))


def test_blocks_of_a_set_without_a_mask_are_those_of_its_ids():
    ds = fb.DataSet.open({"other": of_lengths(1, 5, 2), "input_ids": IDS}).select([2, 0, 1])
    (batch,) = fb.Blocks(ds, 4).loader(2)
    assert list(batch) == ["input_ids", "position_ids", "segment_ids"]
    assert batch["input_ids"].tolist() == [[9, 10, 11, 12], [5, 6, 7, 8]]


BARE_ROWS = {
    "rows": lambda corpus: corpus.rows,
    "a column": lambda corpus: corpus.columns["input_ids"],
    "a view": lambda corpus: corpus.rows.select(slice(5, None)),
    "a set's column": lambda corpus: fb.DataSet.open(corpus).column("input_ids"),
    "joined": lambda corpus: fb.Ragged.concatenate([corpus.rows, corpus.rows]),
}


@pytest.mark.parametrize("bare", BARE_ROWS.values(), ids=BARE_ROWS)
def test_the_bare_rows_of_a_masked_corpus_are_refused(chats, bare):
    rows = bare(chats)
    with refused():
        fb.Blocks(rows, 7)
    with refused():
        fb.Mixture([rows], [1], 7)


# Vocabularies


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """The same text under several vocabularies, known and unknown."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder, records = tmp_path_factory.mktemp("corpora"), [{"text": "a b c a b"}] * 4

    def tokenizer_file(name, words, special=()):
        ids = {word: number for number, word in enumerate(["?", *words])}
        tokenizer = Tokenizer(models.WordLevel(ids, "?"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.add_special_tokens(list(special))
        tokenizer.save(str(folder / f"{name}.json"))
        return str(folder / f"{name}.json")

    tokenizers = {
        "base": tokenizer_file("base", "abc"),
        "a copy": tokenizer_file("copy", "abc"),
        "instruct": tokenizer_file("instruct", "abc", ["<turn>"]),
        "reordered": tokenizer_file("reordered", "cba"),
        "bytes": "bytes",
        "a function": lambda texts: [[3, 2, 1, 3, 2] for _ in texts],
    }
    made = {
        name: fb.prepare(records, folder / name, tokenizer=tokenizer)
        for name, tokenizer in tokenizers.items()
    }
    made["stored ids"] = fb.prepare([{"text": [3, 2, 1, 3, 2]}] * 4, folder / "ids")
    (column,) = made["base"].columns
    with fb.CorpusWriter(folder / "written", {column: "uint16"}) as writer:
        writer.append({column: made["reordered"].rows.tolist()})
    made["written"] = fb.Corpus.open(folder / "written")
    made["reordered"].to_megatron(folder / "megatron")
    made["megatron"] = fb.Corpus.open(folder / "megatron")
    made["chats"] = fb.prepare(
        [{"q": "a b ", "a": "c a"}] * 4,
        folder / "chats",
        tokenizer=tokenizers["base"],
        prompt="q",
        completion="a",
    )
    return made


def mixed(sources, **options):
    return fb.Mixture(sources, [1] * len(sources), 4, **options).names


# Each joins a list of corpora, and gives something with a length.
JOINING = {
    "open": fb.DataSet.open,
    "open paths": lambda parts, **options: fb.DataSet.open([p.path for p in parts], **options),
    "mix": mixed,
    "mix paths": lambda parts, **options: mixed([p.path for p in parts], **options),
    "mix rows": lambda parts, **options: mixed([p.rows for p in parts], **options),
    "mix views of rows": lambda parts, **options: mixed(
        [p.rows.select([2, 0]).truncate(4) for p in parts], **options
    ),
    "mix views of sets": lambda parts, **options: mixed(
        [fb.DataSet.open(p).select([2, 0]) for p in parts], **options
    ),
    "concatenate": lambda parts, **options: fb.Ragged.concatenate(
        [p.rows for p in parts], **options
    ),
    "concatenate views": lambda parts, **options: fb.Ragged.concatenate(
        [p.rows.select([2, 0]) for p in parts], **options
    ),
}
joining = pytest.mark.parametrize("join", JOINING.values(), ids=JOINING)


@joining
@pytest.mark.parametrize(
    "names", [("base", "reordered"), ("bytes", "base"), ("written", "base", "reordered")], ids=str
)
def test_corpora_that_give_one_id_two_meanings_are_not_joined(corpora, names, join):
    parts = [corpora[name] for name in names]
    with refused("check_tokenizers="):
        join(parts)
    assert len(join(parts, check_tokenizers=False)) >= len(parts)


def test_a_sum_of_sets_does_not_join_two_vocabularies(corpora):
    base, reordered = (fb.DataSet.open(corpora[name]) for name in ("base", "reordered"))
    with refused():
        base + reordered.select([0])


@joining
@pytest.mark.parametrize("name", ["a copy", "instruct", "a function", "stored ids", "written"])
def test_a_vocabulary_that_agrees_or_is_unknown_is_joined(corpora, name, join):
    assert len(join([corpora["base"], corpora[name]])) >= 2


@pytest.mark.parametrize("name", ["chats", "megatron"])
def test_text_mixes_with_chats_of_its_model_and_with_megatron_files(corpora, name):
    assert mixed([corpora["base"], corpora[name]]) == ["0", "1"]


# The cost of a batch


def python_calls_for_each_batch(loader, count=10):
    """Leaves out the first batch, which plans the epoch."""
    batches, events = iter(loader), []
    next(batches)
    gc.disable()  # A collection would call the hooks of other libraries.
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        taken = list(itertools.islice(batches, count))
    finally:
        sys.setprofile(None)
        gc.enable()
    assert len(taken) == count
    return events.count("call") / count


@pytest.fixture(scope="module", params=["lists", "arrow", "corpus", "view"])
def wide(request, tmp_path_factory):
    """A set of thirty columns: aligned lists, other lists and numbers."""
    lengths = [1 + row % 7 for row in range(120)]
    columns = {"input_ids": of_lengths(*lengths), "loss_mask": of_lengths(*lengths, value=True)}
    columns |= {f"tags{n}": of_lengths(*lengths) for n in range(4)}
    columns |= {f"other{n}": of_lengths(*(length + 1 for length in lengths)) for n in range(4)}
    columns |= {f"number{n}": [n / 2 if n % 2 else n] * 120 for n in range(20)}
    table = pa.Table.from_batches(pa.table(columns).to_batches(50))
    if request.param == "corpus":
        folder = tmp_path_factory.mktemp("wide")
        return fb.DataSet.open(fb.prepare(table, folder, field="input_ids", keep=list(columns)[1:]))
    ds = fb.DataSet.open(columns if request.param == "lists" else table)
    return ds.select(fb.permutation(120, 0)).truncate(6) if request.param == "view" else ds


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": 4, "masks": True, "index": "row", "causal_labels": True},
        {"max_tokens": 16, "multiple_of": 4, "side": "left"},
        {"batch_size": 4, "buckets": 3},
        {"max_tokens": 16, "packed": True},
        {"max_tokens": 16, "packed": True, "causal_labels": True},
        {"max_tokens": 8, "packs": 2},
    ],
    ids=" ".join,
)
def test_a_batch_of_array_columns_costs_at_most_six_python_calls(wide, options):
    one = python_calls_for_each_batch(wide.loader(seed=0, keys="input_ids", **options))
    thirty = python_calls_for_each_batch(wide.loader(seed=0, **options))
    assert one == thirty <= 6
