"""Mixtures and blocks under each framework."""

import collections
import json
import signal

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.torch import data_loader
from fastbatch.integrations.transformers import Collator
from tests.integrations.language_models import (
    SOURCES,
    loss_row_by_row,
    mixture_of,
    recording_trainer,
    small_model,
)
from tests.integrations.test_lightning import in_order, saver
from tests.integrations.test_ranks import run_ranks
from tests.loading.test_sampler import take
from tests.tokens.mixture.test_mixture import numbered, starts, stored

pytestmark = pytest.mark.frameworks


def documents_in(batch):
    bounds = np.flatnonzero(np.ravel(batch["position_ids"]) == 0)
    pieces = np.split(np.ravel(batch["input_ids"]), bounds[1:])
    return [piece.tolist() for piece in pieces if len(piece) > 1]


def ids_of(batches):
    return [block for batch in batches for block in batch["input_ids"].tolist()]


def test_two_killed_ranks_go_on_as_three_with_other_weights_and_a_new_source(tmp_path):
    for number, name in enumerate(("web", "code", "new")):
        stored(tmp_path / name, numbered(number * 100_000, 2000))
    options = {"script": "pretraining_ranks.py"}
    two = run_ranks("plain_loop", tmp_path, 2, exit_code=-signal.SIGKILL, **options)
    three = run_ranks("plain_loop", tmp_path, 3, **options)
    assert [len(rank["blocks"]) for rank in two + three] == [12] * 5
    before = np.ravel([rank["blocks"][:10] for rank in two])  # the last two steps were not saved
    after = np.ravel([rank["blocks"] for rank in three])
    assert np.bincount(before // 100_000).tolist() == [60 * 8, 20 * 8]
    assert np.bincount(after // 100_000).tolist() == [18 * 8, 36 * 8, 54 * 8]
    assert max(collections.Counter([*before, *after]).values()) == 1
    assert set(np.ravel([rank["blocks"][10:] for rank in two])) <= set(after)
    assert three[0]["weights"] == three[1]["weights"] == three[2]["weights"] != []


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_loss_on_a_mixtures_blocks_is_that_of_their_documents_one_by_one(kind):
    import torch

    model, mixture = small_model(kind), mixture_of(a=2, b=1)
    batch = Collator(mixture)(next(iter(mixture.loader(3).sampler)))
    assert batch["input_ids"].shape == (3, 24)
    expected = loss_row_by_row(model, documents_in(batch))
    with torch.no_grad():
        assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-6)
        joined = model(input_ids=batch["input_ids"], labels=batch["labels"]).loss.item()
    assert joined != pytest.approx(expected, rel=1e-5)


def test_a_collator_gives_blocks_their_labels_and_bounds():
    blocks = fb.Blocks([[1, 2, 3, 4], [5, 6]], 3)
    collator = Collator(blocks, position_start=2, seq_idx=True)
    assert (len(collator), collator.lengths.tolist()) == (2, [3, 3])
    assert {name: np.asarray(value).tolist() for name, value in collator([1, 0]).items()} == {
        "input_ids": [[4, 5, 6], [1, 2, 3]],
        "position_ids": [[2, 2, 3], [2, 3, 4]],
        "labels": [[-100, -100, 6], [-100, 2, 3]],
        "cu_seq_lens_q": [0, 1, 3, 6],
        "cu_seq_lens_k": [0, 1, 3, 6],
        "max_length_q": 3,
        "max_length_k": 3,
        "use_cache": False,
        "seq_idx": [[0, 1, 1], [0, 0, 0]],
    }
    assert "labels" not in Collator(blocks, labels=False)([0])
    assert len(Collator(fb.Blocks([np.broadcast_to(1, 2**50)], 2))) == 2**49


def test_a_collator_refuses_what_does_not_go_with_blocks():
    blocks = fb.Blocks([[1, -2, 3, 4]], 2)
    for option in ({"prompts": [[1]]}, {"loss_mask": [[1]]}, {"length": 4}, {"multiple_of": 4}):
        with pytest.raises(ValueError, match=next(iter(option))):
            Collator(blocks, **option)
    with pytest.raises(TypeError, match="one integer for each token"):
        Collator(fb.Blocks([[0.5]], 1))
    with pytest.raises(ValueError, match="the id -2"):
        Collator(blocks)([0])
    with pytest.raises(IndexError, match="block 2 is out of range"):
        Collator(blocks)([2])
    with pytest.raises(IndexError, match="cannot be indexed"):
        Collator(mixture_of(a=1))([0])


def new_trainer(folder, dataset, keywords=None, **arguments):
    """Its `blocks` lists those that it trained on."""
    trainer = recording_trainer(folder, arguments, train_dataset=dataset, **keywords or {})

    def record(_, __, inputs):
        if trainer.model.training:
            trainer.blocks += inputs["input_ids"].tolist()

    trainer.blocks = []
    trainer.model.register_forward_pre_hook(record, with_kwargs=True)
    return trainer


def test_trainer_resumes_a_mixture_with_other_weights_sources_and_batches(tmp_path):
    saving = {"save_strategy": "steps", "save_steps": 2, "per_device_train_batch_size": 2}
    workers = {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "fork"}
    old, new = mixture_of(a=1, b=1), mixture_of(a=1, b=2, c=3)
    first = new_trainer(
        tmp_path, Collator(old), max_steps=3, gradient_accumulation_steps=2, **saving, **workers
    )
    first.train()
    before = old.loader(2)
    assert first.blocks == ids_of(take(before, 6))

    saving["per_device_train_batch_size"] = 3
    second = new_trainer(tmp_path, new, max_steps=6, **saving)
    second.train(str(tmp_path / "checkpoint-2"))
    after = new.loader(3)
    after.load_state_dict(before.state_dict(4))
    assert second.blocks == ids_of(take(after, 4))
    saved = tmp_path / "checkpoint-6" / "mixture.json"
    assert json.loads(saved.read_text()) == after.state_dict()

    saved.unlink()
    with pytest.raises(ValueError, match=r"mixture\.json is missing"):
        new_trainer(tmp_path, new, max_steps=7).train(True)
    anew = new_trainer(tmp_path, new, max_steps=7, ignore_data_skip=True, **saving)
    anew.train(True)
    assert anew.blocks == ids_of(take(new.loader(3), 1))


def test_trainer_takes_a_mixture_with_steps_but_not_one_without_an_end(tmp_path):
    mixture = mixture_of(a=1, b=1)
    keywords = {"batch_sampler": mixture.loader(2, steps=2).sampler}
    trainer = new_trainer(tmp_path, Collator(mixture), keywords, max_steps=3)
    trainer.train()
    assert trainer.blocks == ids_of(mixture.loader(2, steps=3))
    with pytest.raises(ValueError, match="max_steps"):
        new_trainer(tmp_path, Collator(mixture)).train()
    with pytest.raises(ValueError, match="another mixture"):
        new_trainer(tmp_path, Collator(mixture_of(b=1, a=1)), keywords, max_steps=3).train()


def test_trainer_refuses_to_evaluate_by_the_sampler_of_another_mixture(tmp_path):
    sampler = mixture_of(a=1, b=1).loader(2, steps=2).sampler
    other = Collator(mixture_of(b=1, a=1))
    keywords = {"eval_batch_sampler": sampler, "eval_dataset": other}
    with pytest.raises(ValueError, match="another mixture than eval_dataset"):
        new_trainer(tmp_path, other, keywords, max_steps=3).evaluate()


def test_trainer_trains_on_blocks_cut_anew_and_evaluates_on_their_documents(tmp_path):
    blocks, held_out = fb.Blocks(SOURCES["a"], 24), fb.Blocks(SOURCES["b"], 24)
    keywords = {"eval_dataset": Collator(held_out)}
    trainer = new_trainer(tmp_path, Collator(blocks), keywords, num_train_epochs=2, seed=5)
    trainer.train()
    loader = blocks.loader(8, seed=5)
    assert trainer.blocks == ids_of([*loader, *loader])
    documents = documents_in(next(iter(held_out.loader(len(held_out)))))
    loss = trainer.evaluate()["eval_loss"]
    assert loss == pytest.approx(loss_row_by_row(trainer.model, documents))


def test_trainer_evaluates_on_some_steps_of_a_mixture(tmp_path):
    mixture = mixture_of(a=1, b=1)
    keywords = {"eval_dataset": mixture, "eval_batch_sampler": mixture.loader(2, steps=1).sampler}
    trainer = new_trainer(tmp_path, None, keywords)
    documents = documents_in(next(iter(mixture.loader(2))))
    loss = trainer.evaluate()["eval_loss"]
    assert loss == pytest.approx(loss_row_by_row(trainer.model, documents))


@pytest.mark.parametrize("steps", [None, 3])
def test_lightning_goes_on_across_epochs_and_checkpoints(tmp_path, steps):
    from tests.integrations import lightning_models as models

    mixture = fb.Mixture([numbered(0, 60), numbered(60, 60)], [1, 2], 2)

    def first_ids():
        loader = mixture.loader(2, steps=steps)
        return fb.Loader(lambda batch: loader.fetch(batch)["input_ids"][:, 0], loader.sampler)

    options, end = {"loader": first_ids, "validate": False}, {"max_epochs": 2}
    end |= {} if steps else {"limit_train_batches": 3}
    callback = saver(tmp_path, ["on_train_batch_end", "on_train_epoch_end"])
    seen = models.fit(models.new_trainer(callbacks=[callback], **end), **options)
    assert np.ravel(in_order(seen["train"])).tolist() == starts(mixture.loader(12, steps=1))
    for path, done in list(callback.saved.items())[1:5]:
        rest = models.fit(models.new_trainer(**end), path, **options)
        assert in_order(rest["train"]) == in_order(seen["train"])[done:], path.name


@pytest.mark.parametrize("steps", [None, 3])
@pytest.mark.parametrize("adapter", ["py_dataset", "tf_dataset"])
def test_keras_goes_on_from_a_loaded_position(adapter, steps):
    import keras

    from fastbatch.integrations import keras as adapters

    earlier, seen = mixture_of(a=1).loader(5), []
    take(earlier, 3)  # with steps=3, that is a whole epoch
    loader, expected = (mixture_of(a=1, b=1).loader(2, steps=count) for count in (steps, None))
    for each in (loader, expected):
        each.load_state_dict(earlier.state_dict())

    class Recorder(keras.Sequential):
        def compute_loss(self, x=None, y=None, *args, **kwargs):
            if keras.backend.backend() == "tensorflow" or not y.is_meta:
                seen.extend(np.asarray(x).tolist())
            return super().compute_loss(x, y, *args, **kwargs)

    model = Recorder([keras.Input((24,), dtype="int64"), keras.layers.Embedding(128, 24)])
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    batches = getattr(adapters, adapter)(loader, x="input_ids", y="position_ids")
    model.fit(batches, epochs=2, steps_per_epoch=None if steps else 3, shuffle=False, verbose=0)
    assert seen == ids_of(take(expected, 6))


def test_a_stateful_data_loader_resumes_behind_spawned_workers(tmp_path):
    mixture = fb.Mixture([stored(tmp_path / "a", numbered(0, 500)), numbered(500, 500)], [1, 3], 8)
    loader = data_loader(
        mixture.loader(2), stateful=True, num_workers=1, multiprocessing_context="spawn"
    )
    seen = take(loader, 3)
    other = data_loader(
        mixture.loader(2), stateful=True, num_workers=1, multiprocessing_context="fork"
    )
    other.load_state_dict(loader.state_dict())
    assert starts(seen + take(other, 2)) == starts(mixture.loader(10, steps=1))
