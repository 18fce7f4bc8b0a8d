"""Packs on a GPU, whose attention kernels and rounding differ from the processor's."""

import numpy as np
import pytest

import fastbatch as fb
from benchmarks import flash_attention
from fastbatch.integrations.transformers import Collator, check_packing
from tests.integrations.language_models import (
    VOCABULARY,
    loss_row_by_row,
    numbered_rows,
    recording_trainer,
    small_model,
)

pytestmark = pytest.mark.frameworks

ATTENTIONS = ["eager", "sdpa", "flex_attention", "varlen"]
LENGTHS = [1, 300, 2, 127, 128, 129, 17, 64]
ROWS = [np.random.default_rng(n).integers(2, VOCABULARY, n).tolist() for n in LENGTHS]
# Wider weights than usual, so that attention matters to the outputs.
SETTINGS = {"initializer_range": 0.1}


@pytest.fixture(autouse=True)
def torch():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    flash_attention.register()
    yield torch
    torch.set_float32_matmul_precision("highest")


def on_gpu(kind="llama", attention="sdpa", dtype="bfloat16"):
    return small_model(kind, SETTINGS, attn_implementation=attention, dtype=dtype).cuda()


def error_of(torch, model, inputs, places, rows=ROWS):
    """How far the logits at `places` are from those of each row alone, in float32."""
    exact = on_gpu(attention="eager", dtype="float32")
    exact.load_state_dict(model.state_dict())
    moved = {key: part.cuda() if torch.is_tensor(part) else part for key, part in inputs.items()}
    with torch.no_grad():
        alone = torch.cat([exact(torch.tensor([row]).cuda()).logits[0] for row in rows])
        found = model(**moved).logits.flatten(0, 1)[places]
    return float((found - alone).norm() / alone.norm())


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("length", [None, 1024])
def test_a_packed_row_has_its_own_logits(torch, attention, length):
    pack = Collator(ROWS, packed=True, length=length)(range(len(ROWS)))
    assert error_of(torch, on_gpu(attention=attention), pack, slice(sum(LENGTHS))) < 0.03


@pytest.mark.parametrize("attention", ["sdpa", "varlen"])
def test_the_same_tokens_without_boundaries_do_not(torch, attention):
    joined = {"input_ids": Collator(ROWS, packed=True)(range(len(ROWS)))["input_ids"]}
    assert error_of(torch, on_gpu(attention=attention), joined, slice(None)) > 0.3


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_a_document_in_a_block_has_its_own_logits(torch, attention):
    batch = Collator(fb.Blocks(ROWS, 256))([0, 1, 2])
    cuts = np.union1d(np.cumsum(LENGTHS), [256, 512])[:-1]
    pieces = [piece.tolist() for piece in np.split(np.concatenate(ROWS), cuts)]
    assert error_of(torch, on_gpu(attention=attention), batch, slice(None), pieces) < 0.03


@pytest.mark.parametrize("row_multiple", [1, 8])
def test_flash_attention_takes_a_loaders_boundaries(torch, row_multiple):
    batch = fb.DataSet.open({"input_ids": ROWS}).collate(packed=True, row_multiple=row_multiple)
    bounds = batch.get("cu_seqlens_padded", batch["cu_seqlens"])
    inputs = {key: torch.from_numpy(batch[key]) for key in ("input_ids", "position_ids")}
    inputs |= {
        "cu_seq_lens_q": torch.from_numpy(bounds),
        "max_length_q": int(np.diff(bounds).max()),
    }
    is_real = torch.from_numpy(batch["segment_ids"].ravel() > 0)
    assert error_of(torch, on_gpu(attention="varlen"), inputs, is_real) < 0.03


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mixtral"])
@pytest.mark.parametrize("attention", ["sdpa", "varlen"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_check_packing_accepts_half_precision(kind, attention, dtype):
    assert check_packing(on_gpu(kind, attention, dtype)) is None


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_check_packing_accepts_float32_of_any_precision(torch, kind, precision):
    torch.set_float32_matmul_precision(precision)
    assert check_packing(on_gpu(kind, dtype="float32")) is None


@pytest.mark.parametrize("kind", ["bloom", "mpt", "mamba"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_check_packing_refuses_a_model_that_leaks(kind, dtype):
    with pytest.raises(ValueError, match="see each other"):
        check_packing(small_model(kind, dtype=dtype).cuda())


@pytest.mark.parametrize("attention", ["sdpa", "varlen"])
def test_trainer_trains_and_scores_every_row_once(tmp_path, attention):
    rows = numbered_rows()
    packs = Collator(rows, packed=True)
    trainer = recording_trainer(
        tmp_path,
        {"use_cpu": False, "bf16": True, "num_train_epochs": 1, "dataloader_num_workers": 2},
        small_model("llama", SETTINGS, attn_implementation=attention),
        train_dataset=packs,
        eval_dataset=packs,
        batch_sampler=fb.BatchSampler(fb.pack, packs.lengths, max_tokens=64),
        eval_batch_sampler=fb.BatchSampler(fb.pack, packs.lengths, max_tokens=64),
    )
    trainer.train()
    assert sorted(np.concatenate(trainer.seen)) == list(range(len(rows)))
    alone = small_model("llama", SETTINGS)
    alone.load_state_dict(trainer.model.state_dict())
    assert trainer.evaluate()["eval_loss"] == pytest.approx(loss_row_by_row(alone, rows), 1e-3)
