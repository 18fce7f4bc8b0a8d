"""What `together`, `within` and `distinct` cost, in time and in batches."""

import functools

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.cases.classic import made_up_squad
from examples import squad

BATCH_SIZE, COLUMNS = 64, ["query", "passage"]
PLANNERS = {
    "group": (fb.group, {"batch_size": BATCH_SIZE}),
    "cluster": (fb.cluster, {"max_tokens": 16384}),
    "pack": (fb.pack, {"max_tokens": 16384}),
}


def squad_pairs(setting: Setting):
    if setting.data is None or setting.scale != 1:
        name, source = "synthetic SQuAD", made_up_squad(setting.size(2114))
    else:
        name, source = "SQuAD dev", squad.read_json(setting.data / "squad/dev-v1.1.json.gz")
    paragraphs = [paragraph for article in source["data"] for paragraph in article["paragraphs"]]
    pairs = [(qa["question"], p["context"]) for p in paragraphs for qa in p["qas"]]
    return dict(zip(COLUMNS, map(list, zip(*pairs)))), f"{name}, {len(pairs):,} pairs"


def distinct_batches(ds):
    """An epoch's row numbers, from the text on."""
    return list(ds.loader(BATCH_SIZE, distinct=COLUMNS, seed=0).sampler)


@case("distinct", "Planning", target=10, goal=50)
def distinct(setting: Setting):
    columns, described = squad_pairs(setting)

    def no_duplicates():
        import datasets
        import torch
        from sentence_transformers.base.sampler import NoDuplicatesBatchSampler

        table = datasets.Dataset.from_dict(columns)
        options = {"batch_size": BATCH_SIZE, "drop_last": False, "generator": torch.Generator()}
        return lambda: list(NoDuplicatesBatchSampler(table, **options))

    def is_right(batches):
        return sorted(np.concatenate(batches)) == list(range(len(columns["query"]))) and all(
            len({column[row] for row in batch}) == len(batch)
            for column in columns.values()
            for batch in batches
        )

    peer = Peer(
        "sentence-transformers' NoDuplicatesBatchSampler",
        no_duplicates,
        "sentence-transformers",
        agrees=lambda ours, theirs: is_right(ours) and is_right(theirs),
    )
    return Race(described, functools.partial(distinct_batches, fb.DataSet.open(columns)), [peer])


@case("distinct/batches", "Packing quality")
def batches_beyond_group(setting: Setting):
    columns, described = squad_pairs(setting)
    least = len(fb.group(len(columns["query"]), BATCH_SIZE))
    more = 100 * (len(distinct_batches(fb.DataSet.open(columns))) / least - 1)
    return [Figure(f"{described}: batches beyond group", more, "%", "at most 1%", more <= 1)]


def epoch_under_rule(rule: str, name: str, setting: Setting):
    """Each call plans a new epoch. The keys are numbered once, when the sampler is made."""
    rng, count = np.random.default_rng(0), setting.size(1_000_000)
    lengths = np.clip(rng.lognormal(5, 0.8, count), 1, 2048).astype(np.int64)
    keys = rng.permutation(count) // 8 if rule == "together" else rng.integers(16, size=count)
    planner, options = PLANNERS[name]

    def epochs(**rules):
        sampler = fb.BatchSampler(planner, lengths, **options, **rules)

        def plan_next():
            sampler.set_epoch(sampler.epoch + 1)
            return len(sampler), sampler

        return plan_next

    def keeps_rule(sampler):
        keys_in_batches = sum(len(np.unique(keys[batch])) for batch in sampler)
        return keys_in_batches == len(np.unique(keys) if rule == "together" else sampler)

    def same_rows(ours, theirs):
        return keeps_rule(ours[1]) and all(
            np.array_equal(np.sort(np.concatenate(list(sampler))), np.arange(count))
            for _, sampler in (ours, theirs)
        )

    peer = Peer(f"{name} without {rule}", epochs, agrees=same_rows)
    described = f"{count:,} rows, {'groups of 8' if rule == 'together' else '16 keys'}"
    return Race(described, epochs(**{rule: keys}), [peer])


for _rule in ("together", "within"):
    for _name in PLANNERS:
        _build = functools.partial(epoch_under_rule, _rule, _name)
        case(f"{_rule}/{_name}", "Planning", target=1 / 3)(_build)
