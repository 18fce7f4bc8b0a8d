import pytest

import fastbatch as fb
from fastbatch.integrations.transformers import BatchSamplerMixin, Collator
from tests.integrations.language_models import (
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
