"""Why a case misses its target, or does not beat its peer. The page prints these beside it."""

import fnmatch

# The first pattern that matches a case's name gives its reason.
REASONS = {
    "prepare": "`prepare` also decodes JSON, checks each row, and writes checksummed shards that "
    "it can resume from. From a .zst file, one thread decompresses and decodes for all workers",
    "loader/shapes": "Python's integers are stored in 8 bytes, twice what Arrow's ids take. Large "
    "batches wait for memory, and making the loader is a tenth of so short an epoch",
    "prepare/chats": "Reading, checking and laying out each chat is Python, which holds the GIL "
    "and takes longer than the tokenizer. Loading the engine is a third of this short job",
    "squad/encode": "Three quarters of it is walking Python's lists and looking up their words",
    "argsort*": "The sort is bound by memory: most of its time is scattering the row numbers",
    "within/*": "Beside planning each key's rows, it gathers their lengths, and copies the batches "
    "of all keys into one shuffled plan. Each is a pass over all rows",
    "together/cluster": "Beside planning the groups, it fills the batches again by their rows, and "
    "replaces each group by its rows",
    "windows/masked": "We reach under half the speed of a plain copy. The peer fills and masks "
    "before the clock starts, and its time varies twofold between runs",
    "pad": "Both sides wait for memory: ours is mostly finding scattered rows and copying them",
    "balance": "The target was set against verl, whose splits are about as even as ours",
    "balance/equal_rows": "As for `balance`",
    "grouper/shorten": "The target was set against the classic `grouper`, which also drops None",
    "batched*": "The peer is in C too, and both must build the same tuples",
    "pack/seeded": "A seed shuffles the rows of equal length and then the packs, which scatters "
    "the reads. The peer does neither",
    "pack/two_budgets": "The target was set against Grain. First fit decreasing only counts the "
    "packs, and needs more of them",
    "cluster/growth": "Runs of equal lengths outgrow the cache, and take one more pass to shuffle",
    "cluster/[0-9]*": "The peer only sorts. We also check the arguments, cut the batches, shuffle "
    "them and build a plan",
    "blend/[0-9]*": "The peer is one bare call into C++. We also check the sizes and the weights, "
    "and sum those exactly",
    "blend/sources=256": "To keep the shares exact, each draw goes through heaps of the sources",
    "stream/unbounded": "`dataset_opts(1)` keeps one sample in flight, so each wakes two threads. "
    "The peer queues all samples at once. Raise `data_buffer_size` for cheap samples",
    "stream/*[0-9]": "A trivial sample costs both sides the waking of a thread. Threads pay "
    "when a sample waits",
    "save": "We checksum each shard and wait for the disk, and the peer does neither",
    "open/csv": "We parse on one thread, check the quotes, and read each cell as text before its "
    "column is typed, so that `007` stays text",
    "open/json*": "We decode Python objects on one thread, so that a record keeps its own keys and "
    "a date stays text",
    "open/*": "We read on one thread and validate every value, so that a damaged file is an error",
    "data_loader": "The peer is the least that a `DataLoader` can cost, so at best we tie",
    "resume": "Beside making the plan, it fingerprints the lengths and the plan, and assigns the "
    "batches to the ranks, once more for each change of ranks. None of that grows with the step",
}


def reason_for(name: str) -> str | None:
    return next((why for names, why in REASONS.items() if fnmatch.fnmatch(name, names)), None)
