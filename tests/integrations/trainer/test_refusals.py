import pytest

import fastbatch as fb
from fastbatch.integrations.transformers import BatchSamplerMixin, Collator
from tests.integrations.language_models import (
    mixture_of,
    numbered_rows,
    recording_trainer,
    small_classifier,
    small_model,
)

pytestmark = pytest.mark.frameworks

ROWS = numbered_rows()


def sampler(_):
    return fb.BatchSampler(fb.pack, list(map(len, ROWS)), max_tokens=40)


@pytest.mark.parametrize("kind", ["bloom", "mpt"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_model_that_joins_a_packs_rows_is_refused(tmp_path, kind, is_ours):
    from transformers import DataCollatorWithFlattening

    data = {"train_dataset": ROWS, "data_collator": DataCollatorWithFlattening()}
    if is_ours:
        data = {"train_dataset": Collator(ROWS, packed=True)}
    trainer = recording_trainer(tmp_path, {}, small_model(kind), batch_sampler=sampler, **data)
    with pytest.raises(ValueError, match="see each other"):
        trainer.train()
    assert trainer.seen == []


@pytest.mark.parametrize("rows", [fb.Blocks(ROWS, 8), mixture_of(a=1)], ids=["blocks", "mixture"])
def test_a_model_that_joins_a_blocks_documents_trains_only_by_choice(tmp_path, rows):
    def new_trainer(**choice):
        data = {"train_dataset": Collator(rows), **choice}
        return recording_trainer(tmp_path, {"max_steps": 1}, small_model("bloom"), **data)

    with pytest.raises(ValueError, match=r"see each other.*check_packing=False"):
        new_trainer().train()
    assert new_trainer(check_packing=False).train().global_step == 1


def test_a_model_that_finds_boundaries_only_in_one_line_takes_packs_but_no_blocks(tmp_path):
    model = small_model()
    model.register_forward_pre_hook(
        lambda _, args, inputs: (args, inputs | {"use_cache": len(inputs["input_ids"]) > 1}),
        with_kwargs=True,
    )
    packs = {"train_dataset": Collator(ROWS, packed=True), "batch_sampler": sampler}
    assert recording_trainer(tmp_path, {"max_steps": 1}, model, **packs).train().global_step == 1
    blocks = Collator(fb.Blocks(ROWS, 8))
    with pytest.raises(ValueError, match="see each other"):
        recording_trainer(tmp_path, {"max_steps": 1}, model, train_dataset=blocks).train()


def test_packs_are_refused_in_every_evaluation(tmp_path):
    data = {"eval_dataset": Collator(ROWS, packed=True), "eval_batch_sampler": sampler}
    trainer = recording_trainer(tmp_path, {}, small_model("bloom"), **data)
    for _ in range(2):
        with pytest.raises(ValueError, match="see each other"):
            trainer.evaluate()
    assert trainer.evaluate(Collator(ROWS))["eval_loss"] > 0


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_model_that_runs_only_once_it_is_prepared_is_checked_then(tmp_path, kind):
    """So it is under FSDP and DeepSpeed."""
    from transformers import TrainerCallback

    model, passes = small_model(kind), []
    failing = model.register_forward_pre_hook(lambda *_: 1 / 0)
    model.register_forward_hook(lambda module, *_: passes.append(module.training))

    class Preparing(TrainerCallback):
        def on_train_begin(self, *args, **kwargs):
            failing.remove()

    data = {"train_dataset": Collator(ROWS, packed=True), "batch_sampler": sampler}
    trainer = recording_trainer(tmp_path, {"max_steps": 2}, model, callbacks=[Preparing], **data)
    if kind == "bloom":
        with pytest.raises(ValueError, match="lets the rows of a pack see each other"):
            trainer.train()
    else:
        trainer.train()
    assert passes == [False] * 4 + [True] * 2 * (kind == "llama")


def test_a_model_that_cannot_be_checked_trains_on_packs_only_by_choice(tmp_path):
    model = small_model()
    model.register_forward_pre_hook(
        lambda _, args, inputs: (args, inputs | {"labels": inputs["labels"]}), with_kwargs=True
    )
    data = {"train_dataset": Collator(ROWS, packed=True), "batch_sampler": sampler}
    with pytest.raises(ValueError, match=r"cannot run .*KeyError.*check_packing=False"):
        recording_trainer(tmp_path, {"max_steps": 1}, model, **data).train()
    trainer = recording_trainer(tmp_path, {"max_steps": 1}, model, check_packing=False, **data)
    assert trainer.train().global_step == 1


@pytest.mark.parametrize(("task", "kind"), [("MaskedLM", "bert"), ("Seq2SeqLM", "t5")])
@pytest.mark.parametrize("rows", [ROWS, fb.Blocks(ROWS, 8)], ids=["rows", "blocks"])
def test_causal_labels_are_refused_for_a_model_that_sees_them(tmp_path, task, kind, rows):
    data = {"train_dataset": Collator(rows), "batch_sampler": sampler if rows is ROWS else None}
    trainer = recording_trainer(tmp_path, {}, small_classifier(task, kind), **data)
    with pytest.raises(ValueError, match="learn to copy"):
        trainer.train()


@pytest.mark.parametrize("name", ["GRPOTrainer", "RLOOTrainer"])
def test_a_trainer_that_arranges_its_own_batches_is_refused(name):
    import trl

    class Mixed(BatchSamplerMixin, getattr(trl, name)):
        pass

    with pytest.raises(TypeError, match=f"{name} arranges its own batches"):
        Mixed(small_model(), batch_sampler=sampler)
