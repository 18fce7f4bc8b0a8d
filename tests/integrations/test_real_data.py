"""The README's job and the chat guide's, on real data."""

import gzip
import json

import numpy as np
import pytest

import fastbatch as fb


def test_the_readmes_job_gives_every_record_once(data_dir, tmp_path):
    path = data_dir / "text" / "gsm8k_test.jsonl.gz"
    corpus = fb.prepare(path, tmp_path / "corpus", field="question")
    seen = []
    for part in fb.DataSet.open(corpus).split(0.99, 0.01, seed=0):
        for batch in part.loader(max_tokens=2048, packed=True, seed=0):
            rows = np.split(batch["question"][0], batch["cu_seqlens"][1:-1])
            assert batch["position_ids"][0].tolist() == [n for r in rows for n in range(len(r))]
            seen += [bytes(row.tolist()).decode() for row in rows]
    with gzip.open(path, "rt") as lines:
        assert sorted(seen) == sorted(json.loads(line)["question"] for line in lines)


def as_chat(record):
    turns = ("user", record["question"]), ("assistant", record["answer"])
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.mark.frameworks
def test_packed_chats_have_the_loss_of_their_answers_one_by_one(data_dir, tmp_path):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    corpus = fb.prepare(
        data_dir / "text" / "gsm8k_test.jsonl.gz",
        tmp_path / "corpus",
        tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct",
        chat="messages",
        transform=as_chat,
    )
    _, dev = fb.DataSet.open(corpus).split(0.99, 0.01, seed=0)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=49152, num_hidden_layers=1, initializer_range=0.5, **sizes)
    model = LlamaForCausalLM(config).requires_grad_(False)

    packed = 0.0
    for batch in dev.loader(max_tokens=512, packed=True, causal_labels=True, seed=0):
        keys = "input_ids", "position_ids", "labels"
        inputs = {key: torch.from_numpy(batch[key]) for key in keys}
        packed += model(**inputs, use_cache=False).loss.item() * (batch["labels"] != -100).sum()

    alone = 0.0
    for row in dev:
        ids, is_answer = torch.tensor(row["input_ids"].tolist()), row["loss_mask"][1:].tolist()
        scores = model(ids[None]).logits[0, :-1]
        losses = torch.nn.functional.cross_entropy(scores, ids[1:], reduction="none")
        alone += losses[torch.tensor(is_answer)].sum().item()
    assert packed == pytest.approx(alone, rel=1e-5)
