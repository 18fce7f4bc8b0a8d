"""From a file of chats to a model's loss, beside what transformers and TRL make of those chats."""

import json

import pytest

import fastbatch as fb
from tests.preparing.chats.chatting import chat

pytestmark = pytest.mark.frameworks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_packed_chats_have_the_loss_that_trl_gives_and_train(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    import torch
    from datasets import Dataset
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    # Two spaces before a digit get other ids from the model's tokenizer.json alone.
    chats = [chat(f"Add 1 to  {n}.", f"{n + 1}", "Sure?", "Yes" + "!" * n) for n in range(12)]
    records = [{"messages": messages} for messages in chats]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    corpus = fb.prepare(tmp_path / "chats.jsonl", tmp_path / "c", tokenizer=MODEL, chat="messages")
    train, _ = fb.DataSet.open(corpus).split(0.9, 0.1, seed=0)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    assert corpus.rows.tolist() == tokenizer.apply_chat_template(chats, return_dict=False)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    model = LlamaForCausalLM(config)

    def loss_of(batch):
        ids, positions = (torch.from_numpy(batch[key]) for key in ("input_ids", "position_ids"))
        labels = ids.masked_fill(~torch.from_numpy(batch["loss_mask"]), -100)
        return model(ids, position_ids=positions, labels=labels, use_cache=False).loss

    loader = train.loader(max_tokens=8192, packed=True, seed=0)
    (batch,) = loader
    loss = loss_of(batch)
    in_train = {tuple(row["input_ids"]) for row in train}
    same = Dataset.from_list([r for r, ids in zip(records, corpus.rows) if tuple(ids) in in_train])
    settings = {"use_cpu": True, "bf16": False, "report_to": "none", "assistant_only_loss": True}
    arguments = SFTConfig(str(tmp_path), per_device_eval_batch_size=len(same), **settings)
    trainer = SFTTrainer(model, arguments, None, same, same, processing_class=tokenizer)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(loss.item(), rel=1e-5)

    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
    assert loss_of(batch) < 0.9 * loss
