"""Saving a shuffled view."""

import itertools
import shutil

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case
from benchmarks.cases.dataset import wikipedia_table


@case("save", "Scale", target=3, goal=10)
def save(setting: Setting):
    """Each side shuffles its own memory-mapped files. Only we checksum and wait for the disk."""
    try:
        table, described = wikipedia_table(setting)
    except ImportError:
        return []
    import datasets

    datasets.disable_progress_bars()
    fb.DataSet.open(table).save(setting.scratch / "corpus")
    table.save_to_disk(setting.scratch / "dataset")
    order, rounds = fb.permutation(len(table), 0), itertools.count()
    view = fb.DataSet.open(setting.scratch / "corpus").select(order)
    shuffled = datasets.load_from_disk(setting.scratch / "dataset").select(order)

    def fresh_folder(name):
        folder = setting.scratch / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def ours():
        view.save(folder := fresh_folder("ours"))
        return folder

    def flattened():
        # Under a name that it has seen, `datasets` would load the last round's result.
        cache = fresh_folder("cache") / f"{next(rounds)}.arrow"
        shuffled.flatten_indices(cache_file_name=str(cache)).save_to_disk(
            folder := fresh_folder("flattened")
        )
        return folder

    def direct():
        shuffled.save_to_disk(folder := fresh_folder("direct"))
        return folder

    def agrees(our_folder, their_folder):
        theirs = datasets.load_from_disk(their_folder).data.table
        return fb.DataSet.open(our_folder).to_arrow().cast(theirs.schema).equals(theirs)

    peers = [
        Peer(
            "flatten_indices and save_to_disk, with no checksum",
            lambda: flattened,
            "datasets",
            agrees,
        ),
        Peer("save_to_disk alone, with no checksum or sync", lambda: direct, "datasets", agrees),
    ]
    return Race(f"{described}, shuffled", ours, peers)
