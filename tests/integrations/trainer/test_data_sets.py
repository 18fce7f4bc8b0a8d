"""A `DataSet` in a `Collator`, and in `Trainer`."""

import itertools
import pickle

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.transformers import Collator
from tests.integrations.language_models import (
    loss_row_by_row,
    numbered_rows,
    recording_trainer,
    small_classifier,
    small_model,
)

pytestmark = pytest.mark.frameworks

ROWS = numbered_rows()


def listed(batch):
    return {key: np.asarray(value).tolist() for key, value in batch.items()}


def packs(ds):
    return fb.BatchSampler(fb.pack, ds.lengths(), max_tokens=40)


def test_a_part_of_a_corpus_is_read_where_it_lies(tmp_path):
    masks = [[index % 2 == 1 for index in range(len(row))] for row in ROWS]
    with fb.CorpusWriter(tmp_path / "corpus", {"input_ids": "uint16", "loss_mask": "bool"}) as out:
        out.append({"input_ids": ROWS, "loss_mask": masks})
    corpus = fb.Corpus.open(tmp_path / "corpus")
    _, dev = fb.DataSet.open(corpus).split(0.75, 0.25, seed=0)
    collator, plain = Collator(dev, packed=True), Collator(ROWS, loss_mask=masks, packed=True)
    numbers = [row["input_ids"][0] for row in dev]
    assert str(corpus.path).encode() in pickle.dumps(collator)
    assert listed(pickle.loads(pickle.dumps(collator))(range(10))) == listed(plain(numbers))
    assert listed(Collator(corpus, packed=True)([3, 1])) == listed(plain([3, 1]))


def test_columns_are_found_by_name():
    columns = {"question": [[1, 2], [3]], "answer": [[4], [5, 6]], "y": [7, 8]}
    ds = fb.DataSet.open(columns, length_key="question").select([1])
    assert listed(Collator(ds, labels="y")([0])) == listed(Collator([[3]], labels=[8])([0]))
    assert listed(Collator(ds, key="answer", prompts="question")([0]))["labels"] == [[-100, 5, 6]]
    classic = fb.DataSet({"*input_ids": [[1], [0]]}, "dev", {"input_ids": [[1, 2], [3, 4]]}, [0])
    assert listed(Collator(classic)([0]))["input_ids"] == [[3, 4]]
    with pytest.raises(ValueError, match="'question' is both the prompts and the rows"):
        Collator(ds, prompts="question")
    with pytest.raises(KeyError, match="no column 'z'"):
        Collator(ds, labels="z")
    with pytest.raises(ValueError, match=r"name one of \['text'\] with key="):
        Collator(fb.DataSet.open({"text": ["a"]}))
    with pytest.raises(ValueError, match="fit only its own rows"):
        Collator(ds, labels=[0]).for_rows(ds)


@pytest.mark.parametrize("kind", ["opened", "classic", "packed", "own collator"])
def test_trainer_takes_data_sets_as_they_are(tmp_path, kind):
    from transformers import DataCollatorWithFlattening

    flattening = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    stored = fb.Ragged.from_rows(ROWS, "uint16")
    train, dev = fb.DataSet.open({"input_ids": stored, "note": ["x"] * 40}).split(0.75, 0.25)
    keywords = {}
    if kind == "classic":
        train, dev = (fb.DataSet({"input_ids": rows}, kind) for rows in (ROWS[:30], ROWS[30:]))
    elif kind != "opened":
        collator = Collator(train, packed=True) if kind == "packed" else flattening
        keywords = {"data_collator": collator, "batch_sampler": packs, "eval_batch_sampler": packs}
    arguments = {"num_train_epochs": 2, "per_device_train_batch_size": 6}
    trainer = recording_trainer(
        tmp_path, arguments, train_dataset=train, eval_dataset=dev, **keywords
    )
    trainer.model.config.use_cache = False
    trainer.train()
    epochs = np.reshape(list(itertools.chain(*trainer.seen)), (2, 30))
    assert (np.sort(epochs) == np.arange(30)).all() and (epochs[0] != epochs[1]).any()
    assert ("position_ids" in next(iter(trainer.get_eval_dataloader()))) == bool(keywords)
    expected = loss_row_by_row(trainer.model, ROWS[30:])
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, abs=1e-5)
    if not keywords:
        assert {len(batch) for batch in trainer.seen} == {6}
        labels = trainer.predict(dev).label_ids
        assert [row[row >= 0].tolist() for row in labels] == [row[1:] for row in ROWS[30:]]


def test_a_subclass_that_makes_its_own_items_is_asked_for_them(tmp_path):
    class Shifted(fb.DataSet):
        def __len__(self):
            return self.num_examples

        def __getitem__(self, row):
            return {"input_ids": [row + 50, 2], "labels": [row + 50, 2]}

    ds, sampler = (
        Shifted({"input_ids": ROWS[:2]}, "train"),
        fb.BatchSampler(fb.group, 2, batch_size=2),
    )
    trainer = recording_trainer(tmp_path, {"max_steps": 1}, train_dataset=ds, batch_sampler=sampler)
    trainer.train()
    assert sorted(trainer.seen[0]) == [50, 51]


def test_a_classifier_learns_the_label_column_and_predicts_without_it(tmp_path):
    classes = [row % 2 for row in range(40)]
    rows = [[row[0]] + [100 + label] * (len(row) - 1) for row, label in zip(ROWS, classes)]
    trainer = recording_trainer(
        tmp_path,
        {"num_train_epochs": 6, "learning_rate": 0.005},
        small_classifier(),
        train_dataset=fb.DataSet.open({"input_ids": rows, "label": classes}),
    )
    trainer.train()
    output = trainer.predict(fb.DataSet.open({"input_ids": rows}))
    assert output.predictions.argmax(1).tolist() == classes and output.label_ids is None


def each_row(make):
    return [make(row) for row in ROWS]


T5 = {"d_kv": 8, "d_ff": 16, "decoder_start_token_id": 0}
SECOND_HALF = each_row(lambda row: [int(2 * index >= len(row)) for index in range(len(row))])
TASKS = {
    "pairs": ({}, {"token_type_ids": SECOND_HALF, "label": each_row(lambda row: row[0] % 2 == 1)}),
    "scores": ({"num_labels": 1}, {"labels": each_row(lambda row: row[0] / 40)}),
    "several classes": ({}, {"labels": each_row(lambda row: [row[0] > 9, row[0] > 19])}),
    "tags": ({"task": "TokenClassification"}, {"labels": SECOND_HALF}),
    "spans": (
        {"task": "QuestionAnswering"},
        {"start_positions": [0] * 40, "end_positions": each_row(lambda row: len(row) - 1)},
    ),
    "translation": ({"task": "Seq2SeqLM", "kind": "t5", **T5}, {"labels": ROWS[::-1]}),
    "completions": (None, {"labels": each_row(lambda row: [-100] * (len(row) - 1) + row[-1:])}),
}


@pytest.mark.parametrize("task", TASKS)
def test_the_model_gets_each_column_that_it_takes(tmp_path, task):
    import torch

    options, columns = TASKS[task]
    model = small_model() if options is None else small_classifier(**options)
    ds = fb.DataSet.open({"text": fb.Ragged.from_rows(ROWS, "uint16"), "id": range(40), **columns})
    trainer = recording_trainer(tmp_path, {"max_steps": 1}, model, train_dataset=ds)
    trainer.train()

    def padded(rows, fill):
        width = max(map(len, rows))
        return [[*row, *[fill] * (width - len(row))] for row in rows]

    expected = {"input_ids": padded(ROWS[:8], 1)}
    expected["attention_mask"] = padded([[1] * len(row) for row in ROWS[:8]], 0)
    for key, column in columns.items():
        name, rows = "labels" if key == "label" else key, column[:8]
        expected[name] = padded(rows, -100 * (key == "labels")) if np.ndim(rows[0]) else rows
    batch = next(iter(trainer.get_test_dataloader(ds)))
    assert sorted(batch) == sorted(expected)
    for name, value in batch.items():
        is_target = name == "labels" and task in ("scores", "several classes")
        assert value.dtype == (torch.float32 if is_target else torch.int64)
        np.testing.assert_allclose(value, expected[name], rtol=1e-6)


def test_rows_that_came_padded_keep_their_mask_and_unused_columns_come_if_asked_for(tmp_path):
    columns = {"input_ids": [[5, 6, 1]], "attention_mask": [[1, 1, 0]], "weight": [0.5]}
    trainer = recording_trainer(tmp_path, {"remove_unused_columns": False}, small_classifier())
    (batch,) = trainer.get_test_dataloader(fb.DataSet.open(columns))
    assert listed(batch) == columns
    with pytest.raises(ValueError, match=r"needs a column 'input_ids', but .* has \['text'\]"):
        trainer.predict(fb.DataSet.open({"text": ["not tokenized"]}))
