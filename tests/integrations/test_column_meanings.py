"""A batch trains a model as its rows would one by one, whichever interface makes it."""

import pickle

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.transformers import Collator
from tests.integrations.language_models import numbered_rows, recording_trainer, small_model

pytestmark = pytest.mark.frameworks

ROWS = numbered_rows(12)
ANSWERS = [[int(i >= len(row) // 2) for i in range(len(row))] for row in ROWS]
ANSWER_LABELS = [np.where(mask, row, -100).tolist() for mask, row in zip(ANSWERS, ROWS)]
ONES = [[1] * len(row) for row in ROWS]
LOSS_MASKS = ["loss_mask", "completion_mask", "assistant_masks"]

# The columns beside the ids, and the labels that they stand for.
TRAINED_ON = {
    "ids alone": ({}, ROWS),
    "labels": ({"labels": ROWS}, ROWS),
    "labels of answers": ({"labels": ANSWER_LABELS}, ANSWER_LABELS),
} | {name: ({name: ANSWERS}, ANSWER_LABELS) for name in LOSS_MASKS}
trained_on = pytest.mark.parametrize(("columns", "labels"), TRAINED_ON.values(), ids=TRAINED_ON)

LAYOUTS = {
    "padded": {"batch_size": 5},
    "padded on the left": {"max_tokens": 64, "side": "left", "multiple_of": 8},
    "packed": {"max_tokens": 48, "packed": True},
    "packed and filled": {"max_tokens": 48, "packed": True, "length": 48},
    "packs": {"max_tokens": 24, "packs": 4},
}


@pytest.fixture(scope="module")
def model():
    """Large weights make the loss depend strongly on what each token can see."""
    return small_model(settings={"initializer_range": 0.5})


def summed_loss(model, batches):
    """Gives the model every input that it knows, as a training loop would."""
    import torch

    names = ("input_ids", "attention_mask", "position_ids", "labels")
    total = 0.0
    for batch in batches:
        inputs = {name: torch.as_tensor(batch[name]) for name in names if name in batch}
        with torch.no_grad():
            total += model(**inputs, use_cache=False, num_items_in_batch=1).loss.item()
    return total


def loss_one_by_one(model, labels):
    rows = [{"input_ids": [row], "labels": [its]} for row, its in zip(ROWS, labels)]
    return pytest.approx(summed_loss(model, rows), rel=1e-5)


def tokenized(columns):
    return fb.DataSet.open({"input_ids": ROWS, "attention_mask": ONES} | columns)


def labels_of(collator, rows=(0,)):
    return collator(list(rows))["labels"].tolist()


def test_the_loss_shows_when_rows_see_each_other(model):
    joined = {
        "input_ids": [[token for row in ROWS for token in row]],
        "labels": [[label for row in ROWS for label in (-100, *row[1:])]],
    }
    assert summed_loss(model, [joined]) != loss_one_by_one(model, ROWS)


@trained_on
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_causal_labels_give_the_loss_of_the_rows_one_by_one(model, columns, labels, layout):
    loader = tokenized(columns).loader(seed=0, fill=99, causal_labels=True, **layout)
    assert summed_loss(model, loader) == loss_one_by_one(model, labels)


@pytest.mark.parametrize("labels", [ROWS, ANSWER_LABELS], ids=["all tokens", "answers"])
@pytest.mark.parametrize("layout", ["padded", "packed", "packed and filled", "packs"])
def test_stored_labels_give_the_loss_of_the_rows_one_by_one(model, labels, layout):
    loader = tokenized({"labels": labels}).loader(seed=0, fill=99, **LAYOUTS[layout])
    assert summed_loss(model, loader) == loss_one_by_one(model, labels)


@trained_on
@pytest.mark.parametrize("packed", [False, True])
def test_a_collator_gives_the_loss_of_the_rows_one_by_one(model, columns, labels, packed):
    batches = map(Collator(tokenized(columns), packed=packed, pad_id=99), fb.group(len(ROWS), 5))
    assert summed_loss(model, batches) == loss_one_by_one(model, labels)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", [*LOSS_MASKS, "labels"])
def test_a_collator_does_not_train_on_the_prompt(name, packed):
    column = [[-100, -100, 7]] if name == "labels" else [[0, 0, 1]]
    ds = fb.DataSet.open({"input_ids": [[5, 6, 7]], name: column})
    assert labels_of(Collator(ds, packed=packed)) == [[-100, -100, 7]]

    plain = Collator(fb.DataSet.open({"input_ids": [[8, 9]]}), packed=packed)
    assert labels_of(plain.for_rows(ds)) == [[-100, -100, 7]]


def stored_with_padding(side):
    ids, mask = fb.pad(ROWS, fill=99, side=side, return_mask=True)
    return fb.DataSet.open({"input_ids": ids.tolist(), "attention_mask": mask.astype(int).tolist()})


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_collator_keeps_stored_padding_out_of_attention_and_the_loss(model, side):
    ds = stored_with_padding(side)
    batch = Collator(ds)(range(len(ROWS)))
    assert batch["attention_mask"].tolist() == ds.column("attention_mask").tolist()
    assert summed_loss(model, [batch]) == loss_one_by_one(model, ROWS)


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_collator_refuses_stored_padding_in_a_pack(side):
    with pytest.raises(ValueError, match="attention_mask"):
        Collator(stored_with_padding(side), packed=True)(range(len(ROWS)))


@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({}, [[0, 1, 1], [0, 1, 0]]),
        ({"side": "left", "labels": "label"}, [[0, 1, 1], [0, 0, 1]]),
        ({"packed": True, "length": 6}, [[0, 1, 1, 0, 1, 0]]),
    ],
)
def test_a_collator_gives_the_stored_token_types(options, types):
    columns = {"input_ids": [[5, 6, 7], [8, 9]], "token_type_ids": [[0, 1, 1], [0, 1]]}
    batch = Collator(fb.DataSet.open(columns | {"label": [1, 0]}), pad_id=99, **options)([0, 1])
    assert batch["token_type_ids"].tolist() == types


def stored_packs(name):
    """Four rows, each of which is a pack of three."""
    packs = [ROWS[start : start + 3] for start in range(0, len(ROWS), 3)]
    bounds = {
        "position_ids": [[i for row in pack for i in range(len(row))] for pack in packs],
        "seq_lengths": [[len(row) for row in pack] for pack in packs],
    }
    ids = [[token for row in pack for token in row] for pack in packs]
    return fb.DataSet.open({"input_ids": ids, name: bounds[name]})


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", ["position_ids", "seq_lengths"])
def test_a_collator_keeps_the_rows_of_stored_packs_apart(model, name, packed):
    batch = Collator(stored_packs(name), packed=packed)(range(4))
    assert summed_loss(model, [batch]) == loss_one_by_one(model, ROWS)
    if packed:
        assert batch["cu_seq_lens_q"].diff().tolist() == [len(row) for row in ROWS]
        assert batch["max_length_q"] == max(map(len, ROWS))


@pytest.mark.parametrize("name", ["position_ids", "seq_lengths"])
def test_a_loader_keeps_the_rows_of_stored_packs_apart(model, name):
    loader = stored_packs(name).loader(max_tokens=96, packed=True, causal_labels=True)
    assert summed_loss(model, loader) == loss_one_by_one(model, ROWS)


def chats(name):
    """Prompts are ids under 50, and answers are those from 50 on."""
    ids = [[1 + row] * (2 + row % 4) + [50 + row] * (1 + row % 3) for row in range(20)]
    marks = [[token >= 50 for token in row] for row in ids]
    if name == "labels":
        marks = [np.where(flags, row, -100) for flags, row in zip(marks, ids)]
    return fb.DataSet.open({"input_ids": ids, name: marks})


def assert_trains_only_on_answers(batch):
    ids, positions = batch["input_ids"].numpy(), batch["position_ids"].numpy()
    assert (ids < 50).any() and (ids >= 50).any()
    assert np.array_equal(batch["labels"], np.where((ids >= 50) & (positions > 0), ids, -100))


@pytest.mark.parametrize("name", [*LOSS_MASKS, "labels"])
def test_the_blocks_of_chats_train_only_on_answers(name):
    blocks = fb.Blocks(chats(name), 8, seed=0)
    assert_trains_only_on_answers(Collator(blocks)(range(len(blocks))))


@pytest.mark.parametrize("name", [*LOSS_MASKS, "labels"])
def test_a_trainer_on_a_mixture_trains_only_on_answers_and_text(tmp_path, name):
    mixture = fb.Mixture({"chats": chats(name), "text": [[99] * 40]}, {"chats": 2, "text": 1}, 8)
    arguments = {"max_steps": 2, "per_device_train_batch_size": 6}
    trainer = recording_trainer(tmp_path, arguments, train_dataset=Collator(mixture))
    batch = next(iter(trainer.get_train_dataloader()))
    assert (batch["labels"] == 99).any()
    assert_trains_only_on_answers(batch)


@pytest.mark.parametrize("collator", [False, True], ids=["a set", "a collator"])
def test_a_trainer_gets_the_loss_of_the_rows_one_by_one(tmp_path, model, collator):
    ds = tokenized({"labels": ANSWER_LABELS})
    trainer = recording_trainer(
        tmp_path,
        {},
        train_dataset=Collator(ds, packed=True) if collator else ds,
        batch_sampler=fb.BatchSampler(fb.cluster, ds.lengths(), max_tokens=48),
    )
    batches = trainer.get_train_dataloader()
    assert summed_loss(model, batches) == loss_one_by_one(model, ANSWER_LABELS)


def test_the_corpora_of_gpt2_and_roberta_are_not_opened_or_mixed_together(tmp_path):
    def corpus(name):
        return fb.prepare([{"text": "Owls hunt at night."}] * 4, tmp_path / name, tokenizer=name)

    gpt2, distilled, roberta = map(
        corpus, ("openai-community/gpt2", "distilbert/distilgpt2", "FacebookAI/roberta-base")
    )
    with pytest.raises(ValueError, match="check_tokenizers="):
        fb.DataSet.open([gpt2, roberta])
    with pytest.raises(ValueError, match="check_tokenizers="):
        fb.Mixture([gpt2, roberta], [1, 1], 4)
    assert len(fb.DataSet.open([gpt2, roberta], check_tokenizers=False)) == 8
    assert len(fb.DataSet.open([gpt2, distilled])) == 8


@pytest.mark.parametrize("packed", [False, True])
def test_a_mask_applies_to_labels_that_are_not_the_ids(packed):
    columns, mask = {"input_ids": [[5, 6, 7, 8]], "labels": [[5, 6, 7, 2]]}, [[1, 0, 1, 1]]
    stored = Collator(fb.DataSet.open(columns | {"loss_mask": mask}), packed=packed)
    given = Collator(fb.DataSet.open(columns), loss_mask=mask, packed=packed)
    assert labels_of(stored) == labels_of(given) == [[5, -100, 7, 2]]


def test_a_translation_gets_no_mask_of_its_source():
    columns = {"input_ids": [[5, 6, 0]], "attention_mask": [[1, 1, 0]], "labels": [[1, 2, 3]]}
    assert labels_of(Collator(fb.DataSet.open(columns))) == [[1, 2, 3]]
    with pytest.raises(ValueError, match="unused"):
        Collator(fb.DataSet.open(columns | {"labels": [[1]]}), loss_mask=[[0, 1, 1]])


def test_a_plain_loss_mask_goes_with_the_answers_that_it_fits():
    columns = {"input_ids": [[5, 6]], "answer": [[7, 8, 9]], "loss_mask": [[0, 0, 1]]}
    options = {"key": "answer", "prompts": "input_ids"}
    assert labels_of(Collator(fb.DataSet.open(columns), **options)) == [[-100] * 4 + [9]]
    with pytest.raises(ValueError, match="unused"):
        Collator(fb.DataSet.open(columns | {"loss_mask": [[0, 0, 0, 0, 1]]}), **options)


def test_a_collator_refuses_lists_of_labels_that_are_floats():
    with pytest.raises(ValueError, match="labels='labels'"):
        Collator(fb.DataSet.open({"input_ids": [[5, 6]], "labels": [[-100.0, 6.0]]}))


@pytest.mark.parametrize(
    ("mask", "positions", "labels"),
    [([1, 1, 0], [0, 1, 0], [-100, 6, -100]), ([0, 1, 1], [1, 0, 1], [-100, -100, 7])],
)
def test_the_positions_of_stored_padding_do_not_make_a_pack(mask, positions, labels):
    columns = {"input_ids": [[5, 6, 7]], "attention_mask": [mask], "position_ids": [positions]}
    batch = Collator(fb.DataSet.open(columns))([0])
    assert (batch["attention_mask"].tolist(), batch["labels"].tolist()) == ([mask], [labels])


def test_token_types_that_are_all_zero_are_left_out():
    ds = fb.DataSet.open({"input_ids": [[5, 6]], "token_type_ids": [[0, 0]]})
    assert "token_type_ids" not in Collator(ds)([0])


def test_the_pickle_of_a_collator_with_prompts_holds_only_the_ids():
    rows, prompts = (fb.Ragged.from_lengths(np.full(9000, n, np.int8), [900] * 10) for n in (1, 2))
    pickled = pickle.dumps(Collator(rows, prompts=prompts))
    assert len(pickled) < 1.5 * 18000
    assert labels_of(pickle.loads(pickled)) == [[-100] * 900 + [1] * 900]


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"labels": [[5, 6, 7, 8]], "attention_mask": [[1, 1, 1, 0]]}, [-100, 6, 7, -100]),
        ({"labels": [[5, 6, 7, 2]], "loss_mask": [[1, 0, 1, 1]]}, [5, -100, 7, 2]),
        ({"token_type_ids": [[0, 0, 1, 1]]}, [-100, 6, 7, 8]),
    ],
)
def test_a_trainer_applies_the_masks_and_gives_only_what_the_model_takes(tmp_path, columns, labels):
    ds = fb.DataSet.open({"input_ids": [[5, 6, 7, 8]]} | columns)
    batch = next(iter(recording_trainer(tmp_path, {}, train_dataset=ds).get_train_dataloader()))
    assert set(batch) == {"input_ids", "attention_mask", "labels"}
    assert batch["labels"].tolist() == [labels]
