"""Jobs of the guide to tasks. What a batch computes is what its rows compute one at a time."""

import json

import numpy as np
import pytest

import fastbatch as fb
from examples import squad

SIDES = ["chosen", "rejected"]


@pytest.mark.frameworks
def test_dpo_without_padding_has_the_loss_of_each_pair_alone(tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    functional = torch.nn.functional
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    # Large weights make a token depend on its context, so that mixing rows would show.
    config = transformers.LlamaConfig(
        vocab_size=256, num_hidden_layers=1, use_cache=False, initializer_range=0.5, **sizes
    )
    models = [transformers.LlamaForCausalLM(config).requires_grad_(False) for _ in range(2)]
    votes = [
        {"prompt": f"{7**n} = ", "chosen": f"7**{n}", "rejected": "no" * (n % 5 + 1)}
        for n in range(14)
    ]
    (path := tmp_path / "votes.jsonl").write_text("\n".join(map(json.dumps, votes)))
    ds = fb.DataSet.open(fb.prepare(path, tmp_path / "votes", prompt="prompt", completion=SIDES))

    def alone(model, side, vote):
        ids, first = torch.tensor([*(vote["prompt"] + vote[side]).encode()]), len(vote["prompt"])
        logits = model(ids[None]).logits[0, first - 1 : -1]
        return -functional.cross_entropy(logits, ids[first:], reduction="sum")

    def in_pack(model, side, batch):
        ids, positions, segments = (
            torch.from_numpy(batch[f"{side}_input_ids{suffix}"])
            for suffix in ("", "_position_ids", "_segment_ids")
        )
        assert segments.all() and ids.numel() <= 64
        logits = model(ids, position_ids=positions).logits[0, :-1]
        labels = torch.from_numpy(batch[f"{side}_labels"])[0, 1:]
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return -torch.zeros(len(batch["row"])).index_add(0, segments[0, 1:] - 1, losses)

    def loss(score, rows):
        chosen, rejected = (score(models[0], s, rows) - score(models[1], s, rows) for s in SIDES)
        return (-functional.logsigmoid(0.1 * (chosen - rejected))).tolist()

    budgets, losses = {f"{side}_input_ids": 64 for side in SIDES}, []
    options = {"packed": True, "causal_labels": True, "index": "row", "seed": 0}
    for batch in (loader := ds.loader(max_tokens=budgets, **options)):
        losses += zip(batch["row"], loss(in_pack, batch))
    assert len(loader) < len(votes) / 2
    expected = [loss(alone, vote) for vote in votes]
    assert [own for _, own in sorted(losses)] == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_contrastive_batches_of_squad_hold_each_query_beside_only_its_own_passage(data_dir):
    articles = squad.read_json(data_dir / "squad/dev-v1.1.json.gz")["data"][:10]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    pairs = [(qa["question"], p["context"]) for p in paragraphs for qa in p["qas"]]
    pairs = [(query.encode(), passage.encode()) for query, passage in pairs]
    ds = fb.DataSet.open([{"query": [*query], "passage": [*passage]} for query, passage in pairs])
    ds, seen = ds.truncate({"query": 64, "passage": 256}), []
    for batch in ds.loader(max_tokens={"query": 2048, "passage": 8192}, distinct="passage", seed=0):
        queries, passages = (
            [bytes(row[:n].tolist()) for row, n in zip(batch[name], batch[f"{name}_lengths"])]
            for name in ("query", "passage")
        )
        assert len(set(passages)) == len(passages)
        seen += zip(queries, passages)
    assert sorted(seen) == sorted((query[:64], passage[:256]) for query, passage in pairs)


def test_advantages_within_one_ranks_batch_are_those_of_all_rollouts():
    rng = np.random.default_rng(0)
    prompts, rewards = rng.permutation(92) // 4, rng.random(92)
    ids = [[1] * length for length in rng.integers(1, 17, 92)]
    ds, found = fb.DataSet.open({"input_ids": ids, "prompt": prompts, "reward": rewards}), []
    options = {"together": "prompt", "index": "row", "seed": 0, "world_size": 3}
    for rank in range(3):
        for batch in ds.loader(max_tokens=128, packed=True, rank=rank, **options):
            groups = batch["reward"].reshape(-1, 4)
            found += zip(batch["row"], (groups - groups.mean(axis=1, keepdims=True)).ravel())
    expected = [reward - rewards[prompts == own].mean() for reward, own in zip(rewards, prompts)]
    assert [advantage for _, advantage in sorted(found)] == pytest.approx(expected)


@pytest.mark.parametrize("way", [{"packed": True}, {"packs": 1}], ids=str)
def test_messages_in_a_pack_of_graphs_are_those_of_each_graph_alone(way):
    rng = np.random.default_rng(0)
    nodes = [rng.integers(1, 99, (count, 3)) for count in rng.integers(1, 12, 40)]
    edges = [rng.integers(len(own), size=(rng.integers(20), 2)) for own in nodes]

    def messages(features, pairs):
        received = np.zeros_like(features)
        np.add.at(received, pairs[:, 1], features[pairs[:, 0]])
        return received

    ds, found = fb.DataSet.open({"nodes": nodes, "edges": edges}), []
    for batch in ds.loader(max_tokens={"nodes": 32, "edges": 48}, seed=0, **way):
        assert batch["nodes"].shape[1] <= 32 and batch["edges"].shape[1] <= 48
        of_node, of_edge = batch["nodes_segment_ids"][0], batch["edges_segment_ids"][0]
        firsts = of_node[of_node > 0].searchsorted(of_edge[of_edge > 0])
        received = messages(batch["nodes"][0], batch["edges"][0, of_edge > 0] + firsts[:, None])
        found += [received[of_node == graph + 1].tolist() for graph in range(of_node.max())]
    assert sorted(found) == sorted(messages(*graph).tolist() for graph in zip(nodes, edges))
