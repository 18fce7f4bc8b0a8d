"""T5 under a budget for its source and one for its target."""

import numpy as np
import pytest

import fastbatch as fb

pytestmark = pytest.mark.frameworks


def test_the_loss_of_each_batch_is_that_of_its_rows_alone():
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 50,
        "d_model": 16,
        "d_kv": 4,
        "d_ff": 16,
        "num_layers": 1,
        "num_heads": 2,
    }
    config = transformers.T5Config(**sizes, decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config).eval().requires_grad_(False)
    rng, budgets, seen = np.random.default_rng(0), {"input_ids": 60, "labels": 30}, []
    data = {name: [rng.integers(2, 50, n) for n in rng.integers(1, 15, 24)] for name in budgets}

    def summed_loss(source, target, mask=None):
        loss = model(input_ids=source, attention_mask=mask, labels=target).loss
        return float(loss * (target != -100).sum())

    for batch in fb.DataSet.open(data).loader(max_tokens=budgets, masks=True, index="row", seed=0):
        assert all(batch[name].size <= budget for name, budget in budgets.items())
        seen += (rows := batch["row"].tolist())
        alone = [
            summed_loss(*(torch.tensor(data[name][row])[None] for name in budgets)) for row in rows
        ]
        tensors = (torch.from_numpy(batch[name]) for name in (*budgets, "input_ids_mask"))
        assert summed_loss(*tensors) == pytest.approx(sum(alone), rel=1e-4)
    assert sorted(seen) == list(range(24))
