"""A position holds on to its rows, however the data lies and however long the run is."""

import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.system.stamped import CRC32
from tests.loading.test_buffered import LENGTHS, PLANNINGS, ranks_of, rows_of, through_json
from tests.loading.test_resuming import odd_values
from tests.loading.test_sampler import take
from tests.store.stores import FIXTURES

ROWS = fb.DataSet.open({"ids": [[row, row] for row in range(8)]})
SERIES = [np.arange(10.0), np.arange(10.0, 20)]
WINDOWS = fb.Windows(SERIES, 2)
OTHER_ROWS = {
    "reversed": (ROWS.select([0, 1, 2, 3]), ROWS.select([3, 2, 1, 0])),
    "split": ROWS.split(0.5, 0.5, seed=0),
    "reversed windows": (WINDOWS.select([0, 1, 2, 3]), WINDOWS.select([3, 2, 1, 0])),
    "split windows": WINDOWS.split(0.5, 0.5),
    "other series": (fb.Windows(SERIES[0], 2), fb.Windows(SERIES[1], 2)),
    "other size": (fb.Windows(SERIES, 1, stride=2), fb.Windows(SERIES, 2, stride=2)),
    "blocks": (fb.Blocks(SERIES, 2), fb.Blocks(SERIES[::-1], 2)),
}


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize(("saved", "other"), OTHER_ROWS.values(), ids=OTHER_ROWS)
def test_a_state_is_refused_by_other_rows_and_resumes_on_a_copy_of_its_own(saved, other, steps):
    loader, batches = saved.loader(1), len(saved)
    take(loader, steps)
    state = through_json(loader.state_dict())
    with pytest.raises(ValueError, match="another selection, split or set"):
        other.loader(1).load_state_dict(state)
    resumed = pickle.loads(pickle.dumps(saved)).loader(1)
    resumed.load_state_dict(state)
    assert len(list(resumed)) == batches - steps


def test_the_same_windows_resume_from_another_dtype():
    resumed = fb.Windows([part.astype("f4") for part in SERIES], 2).loader(1)
    resumed.load_state_dict(WINDOWS.loader(1).state_dict())
    assert resumed.remaining == len(WINDOWS)


@pytest.mark.parametrize("buffer", [None, 2])
@pytest.mark.parametrize("table", [dict, pa.table])
@pytest.mark.parametrize("null", [None, [None]])
def test_a_null_in_a_key_column_that_is_left_out_does_not_stop_a_save(null, table, buffer):
    ds = fb.DataSet.open(table({"input_ids": [[1], null, [2, 3]], "score": [0, 1, 2]}))
    loader, resumed = (ds.loader(1, keys=["score"], buffer=buffer) for _ in range(2))
    take(loader, 1)
    resumed.load_state_dict(loader.state_dict())
    assert [batch["score"].tolist() for batch in resumed] == [[1], [2]]


def stored_rows(source, folder):
    """The data set that `dataset_state_v3.json` was saved on, from one kind of source."""
    rows = [[row] * (row % 5 + 1) for row in range(150)]
    if source == "corpus":
        with fb.CorpusWriter(folder / "corpus", "uint16") as writer:
            writer.append(rows)
        return fb.DataSet.open(folder / "corpus")
    return fb.DataSet.open((pa.table if source == "arrow" else dict)({"input_ids": rows}))


def loaders_of_stored_states(ds):
    return {
        "whole": ds.loader(max_tokens=40, seed=3),
        "selection": ds.select(range(149, 0, -2)).loader(8, seed=3),
        "buffered": ds.loader(max_tokens=40, packed=True, buffer=50, seed=3),
    }


@pytest.mark.parametrize("source", ["lists", "arrow", "corpus"])
def test_a_data_sets_stored_state_resumes_on_its_rows_from_any_source(source, tmp_path):
    stored = json.loads((FIXTURES / "dataset_state_v3.json").read_text())
    ds, key = stored_rows(source, tmp_path), "tokens" if source == "corpus" else "input_ids"
    for name, loader in loaders_of_stored_states(ds).items():
        take(loader, 4)
        assert loader.state_dict() == stored[name]["state"]
        loader.load_state_dict(stored[name]["state"])
        assert [batch[key].sum() for batch in loader] == stored[name]["later_sums"]
    with pytest.raises(ValueError, match="another selection"):
        ds.select(range(1, 150, 2)).loader(8, seed=3).load_state_dict(stored["selection"]["state"])


def as_released(state):
    """The state that the same lengths and plan had before version 3."""
    content = {
        k: v for k, v in CRC32.check(state).items() if k not in ("rows", "waiting", "split_early")
    }
    return CRC32.add(content | {"version": 2})


@pytest.mark.parametrize("buffer", [None, 4])
def test_an_older_state_is_checked_against_the_first_list_column(buffer):
    columns = {"tags": [[0] * (n % 3 + 1) for n in range(12)]}
    columns["input_ids"] = [[n] * (n % 4 + 1) for n in range(12)]
    then, now = fb.DataSet.open(columns, length_key="tags"), fb.DataSet.open(columns)

    def saved(**options):
        loader = then.loader(**options, buffer=buffer, seed=0)
        batches = iter(loader)
        next(batches)
        return as_released(loader.state_dict()), [b["input_ids"].tolist() for b in batches]

    state, rest = saved(batch_size=2)
    first, second = (now.loader(2, buffer=buffer, seed=0) for _ in range(2))
    first.load_state_dict(state)
    second.load_state_dict(first.state_dict())
    assert [batch["input_ids"].tolist() for batch in second] == rest
    with pytest.raises(ValueError, match="length_key='tags'"):
        now.loader(max_tokens=4, buffer=buffer, seed=0).load_state_dict(saved(max_tokens=4)[0])


@pytest.mark.parametrize("buffer", [None, 5])
def test_step_tokens_counts_the_labels_of_all_ranks(buffer):
    ids = [[1] * (n % 5 + 2) for n in range(30)]
    masks = [[place >= n % 3 for place in range(len(row))] for n, row in enumerate(ids)]
    ds = fb.DataSet.open({"input_ids": ids, "loss_mask": masks})
    options = {"max_tokens": 12, "causal_labels": True, "seed": 0, "buffer": buffer}
    ranks = [ds.loader(rank=rank, world_size=2, **options) for rank in range(2)]
    counts = ranks[0].step_tokens(labels=True).tolist()
    assert counts == [sum((b["labels"] != -100).sum() for b in step) for step in zip(*ranks)]


def test_step_tokens_says_where_labels_cannot_be_counted():
    mixture = fb.Mixture([[[1, 2, 3]]], [1], 2).loader(1, steps=1)
    for each in (WINDOWS.loader(1), fb.Blocks(SERIES, 2).loader(1), mixture, ranks_of(1)[0]):
        with pytest.raises(ValueError, match="needs the loader of a DataSet"):
            each.step_tokens(labels=True)


class ShuffleBuffer:
    """Equally long items, behind a shuffle buffer that the state leaves out."""

    def __init__(self, make_item):
        self.make_item, self.start, self.position = make_item, 0, 0

    def __iter__(self):
        held = []
        for number in range(self.start, 100):
            self.position = number + 1
            held.append(self.make_item(number))
            if len(held) > 6:
                yield held.pop(number % 7)
        yield from held

    def state_dict(self):
        return self.position

    def load_state_dict(self, state):
        self.start = state


def resumed_stream(make_items, change=lambda state: state):
    """The items of a run that stops after 20 batches, and goes on in a new stream."""
    first, second = (
        fb.batch_stream(fb.cluster, make_items(), 10, length=lambda _: 1, batch_size=2)
        for _ in range(2)
    )
    seen = take(first, 20)
    second.load_state_dict(change(through_json(first.state_dict())))
    return rows_of([seen, second])


@pytest.mark.parametrize("make_item", [int, np.array, lambda n: {"image": np.full((2, 2), n)}])
def test_a_stream_of_equally_long_items_loses_none_behind_a_shuffle_buffer(make_item):
    with pytest.warns(UserWarning, match="reading past"):
        items = resumed_stream(lambda: ShuffleBuffer(make_item))
    assert sorted(map(str, items)) == sorted(str(make_item(n)) for n in range(100))


def test_nor_from_an_older_state_which_knows_only_the_lengths():
    def older(state):
        source = state.pop("source")
        return as_released(state) | {"source": source}

    assert sorted(resumed_stream(lambda: ShuffleBuffer(int), older)) == list(range(100))


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:the stream's own state")
def test_nor_from_a_shuffled_stream_of_datasets():
    from datasets import Dataset

    rows = Dataset.from_dict({"row": range(100)})
    items = resumed_stream(lambda: rows.to_iterable_dataset().shuffle(seed=0, buffer_size=7))
    assert sorted(item["row"] for item in items) == list(range(100))


LONG_ROWS_LAST = [1] * 800 + [4] * 401


@pytest.mark.parametrize("num_batches", [None, 151, 152])
def test_batches_are_split_early_where_the_last_buffers_have_none_to_split(num_batches):
    options = {"max_tokens": 4, "seed": None, "num_batches": num_batches}
    passes = list(map(list, ranks_of(4, fb.pack, LONG_ROWS_LAST, 100, **options)))
    assert list(map(len, passes)) == [num_batches or 151] * 4
    assert sorted(rows_of(passes)) == list(range(1201))
    for steps in range(40, 60):
        first, second = (ranks_of(4, fb.pack, LONG_ROWS_LAST, 100, **options)[0] for _ in range(2))
        take(first, steps)
        second.load_state_dict(first.state_dict())
        assert list(second) == passes[0][steps:]


def test_a_state_of_version_2_from_such_an_epoch_resumes_as_it_did():
    stored = json.loads((FIXTURES / "sampler_state_v2_unsplit.json").read_text())
    (alone,) = ranks_of(1, fb.pack, LONG_ROWS_LAST, 100, max_tokens=4, seed=None)
    alone.load_state_dict(stored)
    assert sorted(rows_of([alone])) == list(range(808, 1201))


def test_a_streams_batches_are_split_early_too():
    options = {"length": LONG_ROWS_LAST.__getitem__, "max_tokens": 4, "world_size": 4}
    ranks = [fb.batch_stream(fb.pack, range(1201), 100, rank=r, **options) for r in range(4)]
    passes = list(map(list, ranks))
    assert list(map(len, passes)) == [151] * 4
    assert sorted(rows_of(passes)) == list(range(1201))


@given(st.lists(st.sampled_from([1, 4, 4, 4]), max_size=90), st.integers(1, 9), st.integers(2, 5))
def test_buffers_fail_to_split_only_where_there_are_too_few_rows(lengths, buffer, world_size):
    options = {"max_tokens": 4, "seed": None}
    batches = len(ranks_of(1, fb.pack, lengths, buffer, **options)[0])
    ranks = ranks_of(world_size, fb.pack, lengths, buffer, **options)
    if batches + -batches % world_size > len(lengths):
        with pytest.raises(ValueError, match="too few to split"):
            list(ranks[0])
    else:
        steps = list(zip(*ranks, strict=True))
        assert sorted(rows_of(steps)) == list(range(len(lengths)))


def peak_memory(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kept_before", [0, 30])
def test_a_long_run_of_dropped_items_is_not_held(kept_before):
    def run(dropped):
        sizes = itertools.chain([1] * kept_before, itertools.repeat(99, dropped), [1] * 30)
        batches = fb.batch_stream(fb.pack, map(bytes, sizes), 200, max_tokens=4, oversize="drop")
        assert len(rows_of([take(batches, 6), take(batches, 3), batches])) == kept_before + 30

    run(40_000)  # which fills the caches and free lists that only a first run would be charged for
    assert peak_memory(lambda: run(40_000)) < 1.5 * peak_memory(lambda: run(2_000))


def test_the_30th_replan_holds_no_more_plans_than_the_third():
    lengths, states = np.tile(LENGTHS, 8), [None]

    def resume(number):
        sampler = fb.BatchSampler(fb.pack, lengths, max_tokens=64 + number % 2)
        if states[number]:
            sampler.load_state_dict(states[number], replan=True)
        take(sampler, 2)
        return sampler.state_dict()

    for number in range(30):
        states.append(resume(number))
    assert peak_memory(lambda: resume(30)) < 1.2 * peak_memory(lambda: resume(3))


def buffered(planner, **options):
    return fb.BufferedSampler(planner, LENGTHS[:900], 20, **options)


def streamed(planner, **options):
    return fb.batch_stream(planner, range(900), 20, length=LENGTHS.__getitem__, **options)


def changing_run(make, changes):
    """Yields the rows and the state of each `(world_size, max_tokens, steps)` in turn."""
    state = None
    for world_size, max_tokens, steps in changes:
        options = {"world_size": world_size, "max_tokens": max_tokens}
        ranks = [make(fb.pack, rank=rank, **options) for rank in range(world_size)]
        for each in ranks if state else ():
            each.load_state_dict(through_json(state), replan=True)
        rows = rows_of(take(each, steps) for each in ranks)
        yield rows, (state := ranks[0].state_dict())


@pytest.mark.parametrize("make", [buffered, streamed])
@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("changes", [[(2, 30), (3, 30)], [(1, 30), (1, 40)]], ids=["ranks", "plan"])
def test_the_50th_resume_of_a_buffer_replays_only_the_last_few(make, changes, steps):
    changes = [(*change, steps) for change in changes] * 25
    rows, states = zip(*changing_run(make, [*changes, (1, 30, 999)]))
    assert sorted(itertools.chain(*rows)) == list(range(900))
    assert max(len(state["legs"]) for state in states) < 15


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 3), PLANNINGS, st.integers(1, 4)), min_size=6, max_size=12)
)
def test_a_state_that_lists_waiting_batches_goes_on_with_the_very_same_ones(changes):
    lengths, state = LENGTHS[:2000] % 9, None
    for world_size, (planner, options), steps in changes:
        first, second = (ranks_of(world_size, planner, lengths, 9, **options)[0] for _ in range(2))
        if state:
            first.load_state_dict(state, replan=True)
        batches = iter(first)
        take(batches, steps)
        second.load_state_dict(state := through_json(first.state_dict()))
        assert take(second, 8) == take(batches, 8)
        assert second.state_dict() == first.state_dict()


def version_3_states():
    """For each kind of state, a fresh loader, and one that has taken some steps."""
    makers = {
        "windows": lambda: WINDOWS.loader(2, seed=1),
        "blocks": lambda: fb.Blocks([range(n % 7) for n in range(30)], 4).loader(2, seed=1),
        "stream": lambda: fb.batch_stream(fb.group, ShuffleBuffer(str), 4, batch_size=2),
        "waiting": lambda: buffered(fb.pack, max_tokens=30, rank=0, world_size=3),
    }
    for name, make in makers.items():
        used = make()
        if name == "waiting":
            used.load_state_dict([*changing_run(buffered, [(2, 30, 1), (3, 30, 1)] * 3)][-1][1])
        batches = iter(used)
        take(batches, 5 if name != "waiting" else 1)
        yield name, make(), used.state_dict(), batches


@pytest.mark.filterwarnings("ignore:the stream's own state")
def test_the_stored_fixtures_of_version_3_load_and_are_what_is_saved():
    stored = json.loads((FIXTURES / "sampler_state_v3.json").read_text())
    assert stored["waiting"]["waiting"] and {state["version"] for state in stored.values()} == {3}
    for name, fresh, state, rest in version_3_states():
        assert stored[name] == state
        fresh.load_state_dict(stored[name])
        assert str(list(fresh)) == str(list(rest))


@given(st.data(), odd_values | st.integers())
def test_any_changed_or_missing_field_of_version_3_is_refused(data, value):
    state = json.loads((FIXTURES / "sampler_state_v3.json").read_text())["waiting"]
    waiting = state["waiting"]
    holder = data.draw(st.sampled_from([state, waiting, waiting["indices"], waiting["offsets"]]))
    key = data.draw(st.sampled_from(list(holder if type(holder) is dict else range(len(holder)))))
    if holder[key] == value:
        del holder[key]
    else:
        holder[key] = value
    with pytest.raises(ValueError, match=r"sampler state(:| is damaged| has version)"):
        buffered(fb.pack, max_tokens=30).load_state_dict(state)
