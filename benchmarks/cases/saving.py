"""Saving a shuffled view."""

import shutil
import tempfile

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case
from benchmarks.cases.dataset import wikipedia_table


class Output:
    """A fresh folder. It is removed when the runner drops it, which is after the clock stops."""

    def __init__(self, setting: Setting):
        self.path = tempfile.mkdtemp(dir=setting.scratch)

    def __del__(self):
        shutil.rmtree(self.path, ignore_errors=True)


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
    order = fb.permutation(len(table), 0)
    view = fb.DataSet.open(setting.scratch / "corpus").select(order)
    shuffled = datasets.load_from_disk(setting.scratch / "dataset").select(order)

    def ours():
        view.save((output := Output(setting)).path)
        return output

    def flattened():
        # Under a name that it has seen, `datasets` would load the last round's result.
        output = Output(setting)
        output.cache = Output(setting)
        flat = shuffled.flatten_indices(cache_file_name=f"{output.cache.path}/flat.arrow")
        flat.save_to_disk(output.path)
        return output

    def direct():
        shuffled.save_to_disk((output := Output(setting)).path)
        return output

    def agrees(our_output, their_output):
        theirs = datasets.load_from_disk(their_output.path).data.table
        return fb.DataSet.open(our_output.path).to_arrow().cast(theirs.schema).equals(theirs)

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
