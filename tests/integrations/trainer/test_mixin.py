import itertools

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.transformers import Collator, check_packing
from tests.integrations.language_models import (
    loss_row_by_row,
    numbered_rows,
    recording_trainer,
    small_model,
)
from tests.loading.test_order import Counter

pytestmark = pytest.mark.frameworks

ROWS = numbered_rows()
PACKED, PADDED = Collator(ROWS, packed=True), Collator(ROWS)


def new_sampler(collator=PACKED, seed=0, **options):
    """Its epochs differ in length."""
    options = {"max_tokens": 40, "method": "sequential", **options}
    return fb.BatchSampler(fb.pack, collator.lengths, seed=seed, **options)


def packed_trainer(folder, sampler=None, **arguments):
    sampler = new_sampler() if sampler is None else sampler
    return recording_trainer(folder, arguments, train_dataset=PACKED, batch_sampler=sampler)


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_train_epochs": 4},
        {"max_steps": 16, "gradient_accumulation_steps": 3},
        {"num_train_epochs": 4, "dataloader_num_workers": 2, "dataloader_persistent_workers": True},
    ],
)
def test_every_row_comes_once_in_epochs_of_different_lengths(tmp_path, arguments):
    sampler = new_sampler()
    sizes = [len(list(sampler)) for _ in range(4)]
    assert sizes[0] < max(sizes)
    trainer = packed_trainer(tmp_path, sampler, **arguments)
    trainer.train()
    assert len(trainer.seen) == 4 * max(sizes) and sampler.num_batches is None
    epochs = np.reshape(list(itertools.chain(*trainer.seen)), (4, 40)).tolist()
    assert all(sorted(rows) == list(range(40)) for rows in epochs)
    assert len(set(map(tuple, epochs))) == 4


def test_packed_and_padded_batches_train_alike(tmp_path):
    logs = []
    for collator in (PACKED, PADDED):
        arguments = {"max_steps": 3, "gradient_accumulation_steps": 2, "logging_steps": 1}
        trainer = recording_trainer(
            tmp_path, arguments, data_collator=collator, batch_sampler=new_sampler()
        )
        trainer.train()
        logs.append([(log["loss"], log["grad_norm"]) for log in trainer.state.log_history[:3]])
    np.testing.assert_allclose(*logs, rtol=1e-4)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    arguments = {"num_train_epochs": 3, "gradient_accumulation_steps": 4}
    folder = tmp_path_factory.mktemp("checkpoints")
    trainer = packed_trainer(folder, save_strategy="steps", save_steps=1, **arguments)
    trainer.train()
    return trainer, folder, arguments


@pytest.mark.parametrize("step", [1, 3, 4, 8])
def test_a_resumed_run_ends_with_the_same_weights(finished, tmp_path, step):
    import torch

    whole, folder, arguments = finished
    trainer = packed_trainer(tmp_path, **arguments)
    trainer.train(str(folder / f"checkpoint-{step}"))
    per_epoch = len(whole.seen) // 3
    epochs, steps = divmod(step, whole.state.global_step // 3)
    assert trainer.seen == whole.seen[epochs * per_epoch + 4 * steps :]
    torch.testing.assert_close(trainer.model.state_dict(), whole.model.state_dict())


class Augmented(list):
    """Items whose second id is the epoch."""

    epoch = 99

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, row):
        return {"input_ids": [row, self.epoch], "labels": [row, self.epoch]}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_set_learns_each_epoch_also_on_resuming(tmp_path, workers):
    def epochs_seen(checkpoint):
        epochs = []
        trainer = recording_trainer(
            tmp_path,
            {"save_strategy": "steps", "save_steps": 3, "dataloader_num_workers": workers},
            train_dataset=Augmented(range(4)),
            batch_sampler=lambda items: fb.BatchSampler(fb.group, len(items), batch_size=2),
        )
        trainer.model.get_input_embeddings().register_forward_pre_hook(
            lambda _, ids: epochs.append(int(ids[0][0, 1]))
        )
        trainer.train(checkpoint)
        return epochs

    assert epochs_seen(None) == [0, 0, 1, 1, 2, 2]
    assert epochs_seen(str(tmp_path / "checkpoint-3")) == [1, 2, 2]


@pytest.mark.parametrize("num_batches", [None, 20])
def test_a_buffered_sampler_gives_every_row_and_resumes(tmp_path, num_batches):
    sampler = fb.BufferedSampler(
        fb.pack, fb.Ragged.from_rows(ROWS), 16, max_tokens=40, num_batches=num_batches
    )
    whole = packed_trainer(
        tmp_path, sampler, num_train_epochs=2, save_strategy="steps", save_steps=1
    )
    whole.train()
    epochs = np.reshape(list(itertools.chain(*whole.seen)), (2, 40))
    assert (np.sort(epochs) == np.arange(40)).all() and (epochs[0] != epochs[1]).any()
    resumed = packed_trainer(tmp_path, sampler, num_train_epochs=2)
    step = len(whole.seen) // 2 + 3
    resumed.train(str(tmp_path / f"checkpoint-{step}"))
    assert resumed.seen == whole.seen[step:] != []


def test_an_endless_sampler_runs_to_max_steps_and_on_from_there(tmp_path):
    arguments = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 2}
    with pytest.raises(ValueError, match="set max_steps"):
        packed_trainer(tmp_path, Counter()).train()
    first = packed_trainer(tmp_path, Counter(), max_steps=2, **arguments)
    first.train()
    second = packed_trainer(tmp_path, Counter(), max_steps=5, **arguments)
    second.train(True)
    assert first.seen + second.seen == [[row] for row in range(10)]
    second.eval_batch_sampler = lambda _: Counter()
    with pytest.raises(ValueError, match="eval_batch_sampler is endless"):
        second.evaluate(PACKED)


def test_an_ordinary_run_gives_no_warning_of_ours(tmp_path, recwarn):
    rows = Collator(ROWS, packed=True)
    keywords = {"batch_sampler": new_sampler, "eval_batch_sampler": new_sampler}
    datasets = {"train_dataset": rows, "eval_dataset": {"all": rows, "few": Collator(ROWS[:5])}}
    trainer = recording_trainer(tmp_path, {"num_train_epochs": 1}, **keywords, **datasets)
    trainer.train()
    assert trainer.seen == list(new_sampler())
    metrics = trainer.evaluate()
    assert metrics["eval_few_loss"] == pytest.approx(loss_row_by_row(trainer.model, ROWS[:5]))
    assert [str(found.message) for found in recwarn if "site-packages" not in found.filename] == []


def test_a_checkpoint_of_other_batches_is_refused(finished, tmp_path):
    _, folder, arguments = finished
    with pytest.raises(ValueError, match="lengths, seed or options changed"):
        packed_trainer(folder, new_sampler(seed=1), **arguments).train(True)
    with pytest.raises(ValueError, match="gradient_accumulation_steps changed from 4 to 1"):
        packed_trainer(folder, num_train_epochs=3).train(True)
    record = folder / "checkpoint-2" / "batch_sampler.json"
    record.unlink()
    with pytest.raises(ValueError, match="is missing"):
        packed_trainer(tmp_path, **arguments).train(str(record.parent))
    trainer = packed_trainer(tmp_path, ignore_data_skip=True, **arguments)
    trainer.train(str(record.parent))
    assert sorted(list(itertools.chain(*trainer.seen))[:40]) == list(range(40))


def test_a_run_can_be_extended_if_its_sampler_has_batches_to_spare(tmp_path):
    def extend(**options):
        first = packed_trainer(
            tmp_path, new_sampler(**options), num_train_epochs=1, save_strategy="epoch"
        )
        first.train()
        second = packed_trainer(tmp_path, new_sampler(**options), num_train_epochs=4)
        second.train(str(tmp_path / f"checkpoint-{len(first.seen)}"))
        return first.seen + second.seen

    with pytest.raises(ValueError, match="a run with more epochs can have a longer one"):
        extend()
    sampler = new_sampler(num_batches=13)
    assert extend(num_batches=13) == [batch for _ in range(4) for batch in sampler]


@pytest.mark.parametrize("collator", [PACKED, PADDED], ids=repr)
def test_eval_loss_is_the_mean_over_all_labels_however_they_are_batched(tmp_path, collator):
    model = small_model()
    expected = {"all": loss_row_by_row(model, ROWS), "last": loss_row_by_row(model, ROWS[30:])}
    trainer = recording_trainer(
        tmp_path,
        {"per_device_eval_batch_size": 3},
        model,
        data_collator=collator,
        eval_dataset={"all": collator, "last": range(30, 40)},
        eval_batch_sampler={
            "all": new_sampler(),
            "last": fb.BatchSampler(fb.cluster, collator.lengths[30:], batch_size=9),
        },
    )
    for _ in range(2):
        metrics = trainer.evaluate()
        for name, loss in expected.items():
            assert metrics[f"eval_{name}_loss"] == pytest.approx(loss, abs=1e-5)
    other = trainer.evaluate(Collator(ROWS[30:]))
    assert other["eval_loss"] == pytest.approx(expected["last"], abs=1e-5)


def test_evaluating_with_the_training_sampler_leaves_the_epoch_whole(tmp_path):
    sampler = new_sampler()
    trainer = recording_trainer(
        tmp_path,
        {"num_train_epochs": 1, "eval_strategy": "steps", "eval_steps": 4},
        train_dataset=PACKED,
        eval_dataset=PACKED,
        batch_sampler=sampler,
        eval_batch_sampler=sampler,
    )
    trainer.train()
    assert trainer.seen == list(new_sampler())
    assert sum("eval_loss" in log for log in trainer.state.log_history) >= 2


def test_each_row_gets_its_batchs_loss_beside_its_prediction(tmp_path):
    model, outputs = small_model(), []
    sampler = fb.BatchSampler(fb.cluster, PADDED.lengths, max_tokens=60)
    keywords = {"eval_dataset": PADDED, "eval_batch_sampler": sampler}
    keywords["compute_metrics"] = lambda output: outputs.append(output) or {}
    recording_trainer(tmp_path, {"include_for_metrics": ["loss"]}, model, **keywords).evaluate()
    batches = list(sampler)
    losses = [loss_row_by_row(model, [ROWS[row] for row in batch]) for batch in batches]
    expected = np.repeat(losses, list(map(len, batches)))
    np.testing.assert_allclose(outputs[0].losses, expected, atol=1e-5)


def test_a_batch_whose_labels_are_a_list_weighs_as_its_rows(tmp_path):
    import torch

    class Detector(torch.nn.Linear):
        def forward(self, pixels, labels):
            return {"loss": torch.stack([label["area"] for label in labels]).mean()}

    def collate(rows):
        labels = [{"area": torch.tensor(float(row))} for row in rows]
        return {"pixels": torch.zeros(len(rows), 1), "labels": labels}

    sampler = fb.BatchSampler(fb.group, 5, seed=None, batch_size=4)
    keywords = {"eval_dataset": range(5), "eval_batch_sampler": sampler, "data_collator": collate}
    assert recording_trainer(tmp_path, {}, Detector(1, 1), **keywords).evaluate()["eval_loss"] == 2


def test_predictions_come_in_row_order(tmp_path):
    output = recording_trainer(tmp_path, {"per_device_eval_batch_size": 7}).predict(PADDED)
    assert len(output.predictions) == 40
    assert [row[row >= 0].tolist() for row in output.label_ids] == [row[1:] for row in ROWS]


@pytest.mark.parametrize("use_sampler", [True, False])
@pytest.mark.parametrize("kind", ["datasets", "list"])
def test_other_data_sets_and_collators_work_with_a_sampler_or_without(tmp_path, kind, use_sampler):
    from datasets import Dataset
    from transformers import DataCollatorWithFlattening

    items = [{"input_ids": row, "text": "unused"} for row in ROWS]
    dataset = Dataset.from_list(items) if kind == "datasets" else items
    trainer = recording_trainer(
        tmp_path,
        {"num_train_epochs": 1},
        train_dataset=dataset,
        eval_dataset=dataset,
        data_collator=DataCollatorWithFlattening(return_flash_attn_kwargs=True),
        batch_sampler=new_sampler() if use_sampler else None,
    )
    trainer.train()
    assert sorted(itertools.chain(*trainer.seen)) == list(range(40))
    assert (trainer.seen == list(new_sampler())) == use_sampler
    assert np.isfinite(trainer.evaluate()["eval_loss"])


def test_a_sampler_that_would_lose_rows_is_refused(tmp_path):
    used, loaded = new_sampler(), new_sampler()
    next(iter(used))
    loaded.load_state_dict(used.state_dict())
    for sampler, error, message in [
        (new_sampler(Collator(ROWS[1:])), ValueError, "has 39 rows, but train_dataset has 40"),
        (new_sampler(rank=0, world_size=2), ValueError, "world_size=2, but Trainer runs 1"),
        (loaded, ValueError, "loaded position"),
        (fb.group(40, 4), TypeError, "must be a BatchSampler, not Plan"),
        (lambda rows: fb.group(40, 4), TypeError, "must return a BatchSampler, not Plan"),
    ]:
        with pytest.raises(error, match=message):
            packed_trainer(tmp_path, sampler).train()
    with pytest.raises(ValueError, match="needs a batch_sampler"):
        recording_trainer(tmp_path, {}, train_dataset=PACKED).train()
    with pytest.raises(TypeError, match="needs train_dataset"):
        recording_trainer(tmp_path, {}, batch_sampler=used).train()
    assert len(packed_trainer(tmp_path, used).get_train_dataloader()) >= len(used)


@pytest.mark.parametrize("way", ["context", "sequence"])
def test_packs_are_refused_where_a_line_is_cut_among_processes(tmp_path, monkeypatch, way):
    from accelerate import ParallelismConfig

    trainer = packed_trainer(tmp_path)
    # accelerate starts neither kind on a CPU, so the setting is put in afterwards.
    config = ParallelismConfig(**{f"{way[0]}p_size": 2})
    monkeypatch.setattr(trainer.accelerator.state, "parallelism_config", config)
    monkeypatch.setattr(type(trainer.args), "world_size", 2)
    for attempt in (trainer.get_train_dataloader, lambda: trainer.predict(PACKED)):
        with pytest.raises(ValueError, match=f"{way} parallelism"):
            attempt()
    with pytest.raises(ValueError, match=f"{way} parallelism"):
        check_packing(trainer.model)
    if way == "context":
        monkeypatch.setattr(trainer.accelerator, "prepare", lambda loader: loader)
        with pytest.raises(ValueError, match="predictions in pieces"):
            trainer.predict(PADDED)


def test_packs_are_refused_under_chunked_attention(tmp_path):
    from transformers import DataCollatorWithFlattening

    model = small_model("llama4_text")
    items = {"train_dataset": ROWS, "data_collator": DataCollatorWithFlattening()}
    for keywords in ({"train_dataset": PACKED}, items):
        trainer = recording_trainer(tmp_path, {}, model, batch_sampler=new_sampler(), **keywords)
        with pytest.raises(ValueError, match="chunked attention"):
            trainer.train()
    with pytest.raises(ValueError, match="chunked attention"):
        check_packing(model)
    expected = pytest.approx(loss_row_by_row(model, ROWS), abs=1e-5)
    assert trainer.evaluate(PADDED)["eval_loss"] == expected
    assert model(**PACKED(range(40))).loss.item() != expected


def test_packs_are_refused_where_one_process_drives_several_gpus(tmp_path):
    trainer = packed_trainer(tmp_path)
    trainer.args._n_gpu = 2
    with pytest.raises(ValueError, match="one process for each GPU"):
        trainer.get_train_dataloader()
    assert len(trainer.get_test_dataloader(PADDED)) == 3
