"""Batches as PyTorch tensors: `Collator` and `data_loader`."""

import numpy as np

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case, exhaust, same_batch
from benchmarks.cases.loader import SHORT_ROWS, NumPyBatches, random_table
from benchmarks.cases.training import paragraphs
from benchmarks.measure import version_of

SECTION = "Moving data"


def collating(setting: Setting, packed: bool):
    """Paragraphs, their batches, our collator, and a description of the job."""
    from fastbatch.integrations.transformers import Collator

    rows, name = paragraphs(setting)
    rows = rows[: setting.size(len(rows))]
    batches, ours = fb.group(len(rows), 64).tolist(), Collator(rows, packed=packed)
    ours([0])  # imports PyTorch, whose memory is not the collator's
    layout = "packed" if packed else "padded"
    return rows, batches, ours, f"{len(rows):,} paragraphs of {name}, {layout} by 64, with labels"


def collator_race(described, ours, batches, peers):
    """Each peer is a name, a package, and a function that makes its collator and its batches."""

    def epoch(collate, batches):
        return lambda: exhaust(map(collate, batches))

    def peer(name, package, prepare):
        def agrees(*_):
            # A peer may leave out some of the inputs that we give.
            pairs = zip(map(ours, batches), map(*prepare()), strict=True)
            return all(np.array_equal(own[key], its[key]) for own, its in pairs for key in its)

        return Peer(name, lambda: epoch(*prepare()), package, agrees)

    return Race(described, epoch(ours, batches), [peer(*each) for each in peers])


@case("Collator", SECTION, target=2)
def packing_collator(setting: Setting):
    if not all(map(version_of, ("torch", "transformers"))):
        return []
    rows, batches, ours, described = collating(setting, packed=True)

    def flattening():
        from transformers import DataCollatorWithFlattening

        collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
        items = [{"input_ids": row} for row in rows.tolist()]
        return (lambda batch: collate([items[row] for row in batch])), batches

    def by_numpy():
        import torch

        arrays = list(rows)

        def collate(batch):
            chosen = [arrays[row] for row in batch]
            lengths = np.fromiter(map(len, chosen), np.int64, len(chosen))
            bounds = np.concatenate([[0], lengths.cumsum()])
            ids = np.concatenate(chosen, dtype=np.int64)
            labels = ids.copy()
            labels[bounds[:-1]] = -100
            return {
                "input_ids": torch.from_numpy(ids[None]),
                "labels": torch.from_numpy(labels[None]),
                "position_ids": torch.from_numpy(
                    (np.arange(len(ids)) - bounds[:-1].repeat(lengths))[None]
                ),
                "cu_seq_lens_q": torch.from_numpy(bounds.astype(np.int32)),
                "max_length_q": int(lengths.max()),
            }

        return collate, batches

    peers = [
        ("transformers DataCollatorWithFlattening", "transformers", flattening),
        ("NumPy concatenate and repeat, without any check", "numpy", by_numpy),
    ]
    return collator_race(described, ours, batches, peers)


@case("Collator/padded", SECTION, target=2)
def padding_collator(setting: Setting):
    if not version_of("torch"):
        return []
    rows, batches, ours, described = collating(setting, packed=False)

    def by_numpy():
        import pyarrow as pa
        import torch

        peer = NumPyBatches(pa.table({"input_ids": rows.tolist()}))

        def collate(batch):
            starts, lengths = peer.starts[batch], peer.lengths[batch]
            width = lengths.max()
            ids, mask = peer.windows["input_ids"][starts, :width], peer.masks[lengths, :width]
            ids *= mask
            labels = np.where(mask, ids, -100)
            labels[:, 0] = -100
            return {
                "input_ids": torch.from_numpy(ids),
                "attention_mask": torch.from_numpy(mask),
                "labels": torch.from_numpy(labels),
            }

        return collate, list(map(np.array, batches))

    name = "NumPy indexing, on a copy made beforehand, without any check"
    return collator_race(described, ours, batches, [(name, "numpy", by_numpy)])


@case("data_loader", SECTION, target=1)
def data_loader_overhead(setting: Setting):
    """Both sides take their batches from `ds.loader`, so only what they add to it differs."""
    if not version_of("torch"):
        return []
    import torch

    from fastbatch.integrations.torch import data_loader

    ds = fb.DataSet.open(random_table(SHORT_ROWS, setting.size(SHORT_ROWS.rows)))

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(SHORT_ROWS.loader(ds))

    def as_tensors(batch):
        return {key: torch.from_numpy(array) for key, array in batch.items()}

    def ours():
        return data_loader(SHORT_ROWS.loader(ds))

    def empty():
        return torch.utils.data.DataLoader(Batches(), batch_size=None, collate_fn=as_tensors)

    def agrees(*_):
        pairs = zip(ours(), empty(), strict=True)
        return all(same_batch(a, b) and all(map(torch.is_tensor, a.values())) for a, b in pairs)

    name = "an empty DataLoader and torch.from_numpy, around ds.loader"
    peer = Peer(name, lambda: lambda: exhaust(empty()), "torch", agrees)
    return Race(f"{len(ds):,} rows in batches of {SHORT_ROWS}", lambda: exhaust(ours()), [peer])
