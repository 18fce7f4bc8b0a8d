"""Bad input gets a clear error, and the object loops leak no references on any path."""

import contextlib
import gc
import sys

import numpy as np
import pytest

import fastbatch as fb


def make(data=None, shared=None, valid_idxs=None, **options):
    return fb.DataSet(data or {"c": [[1], [2, 3]]}, "train", shared, valid_idxs, **options)


def first(ds, *arguments, **options):
    return next(ds.get_batches(*arguments or (2,), **options))


def clustered(ds):
    return first(ds, shuffle=True, cluster=True)


def with_stale_count():
    ds = make()
    ds.valid_idxs = [0]
    return ds


class Uneven(fb.Data):
    def get_one(self, idx):
        return {"a": 0, "b": 0} if idx else {"a": 0}


RAGGED = fb.Ragged([1], [0, 1])
BAD = [
    (lambda: fb.DataSet({}, "train"), ValueError, "at least one column"),
    (lambda: fb.DataSet([1], "train"), TypeError, "dict of columns or a Data, not list"),
    (lambda: make({"c": 5}), TypeError, "column 'c' must be a sequence"),
    (lambda: make(valid_idxs=3), TypeError, "valid_idxs must be a sequence"),
    (lambda: make(length_key=3), TypeError, "length_key must be"),
    (lambda: make().set_data(None), TypeError, "data must be"),
    (lambda: first(make(), 0), ValueError, "batch_size must be at least 1"),
    (lambda: first(make(), 2.0), TypeError, "batch_size must be an integer"),
    (lambda: first(make(), None), TypeError, "batch_size must be an integer"),
    (lambda: first(make(), 10**30), ValueError, "batch_size must be at most"),
    (lambda: first(make(), 1, -1), ValueError, "num_batches must be at least 0"),
    (lambda: first(make(), seed=1), ValueError, "needs shuffle=True"),
    (lambda: first(make(), shuffle=True, seed=-1), ValueError, "seed must be at least 0"),
    (lambda: first(make(), shuffle=True, epoch=1), ValueError, "needs seed="),
    (lambda: first(make(), max_tokens=0), ValueError, "max_tokens must be at least 1"),
    (
        lambda: first(make(valid_idxs=[1], length_key="c"), max_tokens=1),
        ValueError,
        r"row 1 has 2 tokens, more than max_tokens=1 \(1 row does\)",
    ),
    (lambda: first(with_stale_count()), ValueError, "num_examples is 2, but valid_idxs has 1"),
    (lambda: first(make(valid_idxs=np.ones(2, bool))), TypeError, "not a mask"),
    (lambda: first(make(valid_idxs=[True, False])), TypeError, "valid_idxs .* not a mask"),
    (lambda: make(valid_idxs=[np.True_]).pad("c"), TypeError, "valid_idxs .* not a mask"),
    (lambda: make().get_by_idxs(np.ones(2, bool)), TypeError, "idxs .* not a mask"),
    (lambda: Uneven().get_by_idxs([True, True]), TypeError, "idxs .* not a mask"),
    (lambda: first(make(valid_idxs=np.ones((1, 1), int))), ValueError, "must be 1-D"),
    (lambda: first(make(valid_idxs=[0.0])), TypeError, "row 0.0 of column 'c'"),
    (lambda: first(make(valid_idxs=[None])), TypeError, "row None of column 'c'"),
    (lambda: first(make(valid_idxs=[-3])), IndexError, "row -3 is out of range for column 'c'"),
    (lambda: first(make(valid_idxs=[2**70])), IndexError, "out of range for column 'c'"),
    (lambda: first(make({"a": [1, 2], "b": [1]})), IndexError, "column 'b', which has 1 rows"),
    (lambda: first(make({"a": [1, 2], "b": np.ones(1)})), IndexError, "column 'b'"),
    (lambda: first(make({"a": [1, 2], "b": {0: 1}})), KeyError, "column 'b'"),
    (lambda: first(make({"a": [1, 2], "b": RAGGED})), IndexError, "column 'b'"),
    (lambda: first(make({"*k": [[0]]})), KeyError, r"column '\*k' holds paths into shared"),
    (lambda: first(make({"*k": [[0]]}, {"j": []})), KeyError, r"column '\*k'"),
    (lambda: first(make({"*k": [[0]]}, [1])), TypeError, r"column '\*k'"),
    (lambda: first(make({"*k": [[1]]}, {"k": [0]})), IndexError, r"path \[1\] of column '\*k'"),
    (lambda: first(make({"*k": [[]]}, {"k": [0]})), IndexError, r"column '\*k'"),
    (lambda: first(make({"*k": [0]}, {"k": [0]})), TypeError, r"column '\*k'"),
    (lambda: clustered(make()), KeyError, "pass length_key="),
    (lambda: clustered(make({"*x": [[0]]}, {"x": [[]]})), ValueError, "article, paragraph"),
    (lambda: clustered(make({"*x": [[0, 0]]}, {"x": [[[1]]]})), TypeError, "pass length_key="),
    (lambda: clustered(make(length_key="d")), KeyError, r"no column 'd'; the columns are \['c'\]"),
    (lambda: next(make().get_multi_batches(-1, -1)), ValueError, "batch_size must be"),
    (lambda: next(make().get_multi_batches(1, 0)), ValueError, "num_batches_per_step must be"),
    (lambda: next(make().get_multi_batches(1, 2**40)), ValueError, "must be at most"),
    (lambda: next(make().get_multi_batches(1, 1, -1)), ValueError, "num_steps must be"),
    (lambda: next(make().get_multi_batches(2**62, 4)), ValueError, r"batch_size \* num_batches"),
    (lambda: make().divide(0), ValueError, "number of parts must be at least 1"),
    (lambda: make().divide(2**40), ValueError, "number of parts must be at most"),
    (lambda: make().get_one(2), IndexError, "column 'c'"),
    (lambda: make().get_by_idxs(None), TypeError, "idxs must be a collection"),
    (lambda: Uneven().get_by_idxs(None), TypeError, "idxs must be a collection"),
    (lambda: first(make(), shuffle=np.ones(2)), TypeError, "shuffle must be true or false"),
    (lambda: first(make(), cluster=np.ones(2)), TypeError, "cluster must be true or false"),
    (lambda: make() + 1, TypeError, "unsupported operand"),
    (lambda: make() + make({"d": [1]}), ValueError, "no column 'c'"),
    (lambda: make({"c": [1], "d": [1, 2]}) + make({"c": [1], "d": [1]}), ValueError, "'d' has 2"),
    (lambda: make(valid_idxs=[2]) + make(), IndexError, "valid row 2 is out of range"),
    (lambda: make({"c": [0.5]}).lengths("c"), TypeError, "sequences or their lengths"),
    (lambda: make({"c": [-1]}).lengths("c"), ValueError, "column 'c'"),
    (lambda: make({"c": np.array([-1])}).lengths("c"), ValueError, "column 'c'"),
    (lambda: make({"c": RAGGED}, None, [1]).lengths("c"), IndexError, "column 'c'"),
    (lambda: make({"c": np.ones((1, 2))}, None, [1]).lengths("c"), IndexError, "column 'c'"),
    (lambda: make().lengths(lambda _: -1), ValueError, "lengths must be from 0"),
    (lambda: make().lengths(lambda _: 0.5), TypeError, "must be an integer"),
    (lambda: make().pad(None), TypeError, "name of a column"),
    (lambda: make().unpad("d", fill=0), KeyError, "no column 'd'"),
    (lambda: make().windows("c", 1, targets="d"), KeyError, "no column 'd'"),
    (lambda: next(make().iter_plan(3)), TypeError, "plan must be a Plan"),
    (lambda: next(make().iter_plan(fb.Plan([2], [0, 1]))), IndexError, "position 2 is out of"),
    (lambda: Uneven().get_by_idxs([0, 1]), ValueError, "column 'b' for only 1 of 2 rows"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD)
def test_bad_input_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_refused_data_leaves_the_set_as_it_was():
    ds = make()
    with pytest.raises(ValueError, match="at least one column"):
        ds.set_data({})
    assert vars(ds) == vars(make())


def test_a_list_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError):
        make({"c": [loop]}).pad("c")


def test_offsets_changed_between_batches_are_refused():
    plan = fb.Plan([0, 1], [0, 1, 2])
    batches = make().iter_plan(plan)
    next(batches)
    plan.offsets[2] = 2**40
    with pytest.raises(ValueError, match="offsets of batch 1"):
        next(batches)


class Clearing:
    """A row number that empties some lists when it is read."""

    def __init__(self, *victims):
        self.victims = victims

    def __index__(self):
        for victim in self.victims:
            victim.clear()
        return 0


def test_a_column_emptied_while_it_is_read_is_an_error():
    column = [[i] for i in range(600)]
    with pytest.raises(IndexError, match="column 'c'"):
        make({"c": column}).get_by_idxs([599, Clearing(column), 599])


def test_paths_emptied_while_they_are_followed_are_an_error():
    class Lending(fb.DataSet):
        def get_by_idxs(self, idxs):
            return self.data

    paths = [[0] for _ in range(600)]
    paths[1] = [Clearing(paths)]
    with pytest.raises(RuntimeError, match="changed size"):
        first(Lending({"*k": paths}, "train", {"k": ["a"]}))


def test_paragraphs_emptied_while_they_are_measured_are_read_afresh():
    paragraph = [[1, 2, 3]]
    paths = [[0, 0], [Clearing(paragraph), 0], [0, 0]]
    assert make({"*x": paths}, {"x": [[paragraph]]}).lengths().tolist() == [3, 0, 0]


class Inspecting:
    """A sequence that reads every young list and tuple, as a memory profiler might."""

    def __len__(self):
        return 3

    def __getitem__(self, at):
        for found in gc.get_objects(generation=0):
            if type(found) in (list, tuple):
                list(found)
        return [0, 1, 2][at]


def test_the_collector_shows_no_half_filled_container():
    ds = make({"c": Inspecting(), "*k": [[2], [1], [0]]}, {"k": Inspecting()})
    gc.disable()  # so that whatever the loops make stays young
    try:
        _, batch = first(ds, 3)
        groups = fb.grouper(Inspecting(), 2)
    finally:
        gc.enable()
    assert (batch.data["c"], batch.data["k"]) == ([0, 1, 2], [2, 1, 0])
    assert groups == [(0, 1), (2, None)]
    assert all(map(gc.is_tracked, [groups, *batch.data.values()]))


def test_no_loop_leaks_or_steals_a_reference():
    row, item, sentence = 10**3, object(), [1, 2]
    paragraph, path, slow_path, bad_path = [sentence], [0, 0], [np.int64(0), 0], [0, 9]
    article = [paragraph]
    shared = {"x": [article]}
    column = [item] * (row + 1)
    data = {"c": column, "d": dict(enumerate(column)), "*x": [path, slow_path] * row}
    valid = [row, 1] * 20
    good = make(data, shared, valid)
    short = make({"c": column, "d": [item] * 2}, shared, [1, row])
    lost = make({"*x": [path, bad_path]}, shared)
    mixed = make({"c": [sentence, "ab", item]})

    def broken():
        yield item
        raise ValueError

    working = [
        lambda: fb.grouper([item, sentence, item], 2, item, num_groups=4),
        lambda: list(fb.grouper(iter([item, None, sentence]), 2, shorten=True)),
        lambda: (fb.index(shared["x"], path), fb.index(shared, ["x", 0, 0])),
        lambda: list(good.get_batches(7)),
        lambda: list(good.get_batches(1, 50, True, True)),
        lambda: list(good.get_batches(7, shuffle=True, seed=0, max_tokens=9)),
        lambda: next(good.get_multi_batches(3, 2, shuffle=True)),
        lambda: (good.divide(3), good.get_one(row), good.lengths("x"), lost + lost),
    ]
    failing = [
        lambda: fb.grouper(broken(), 2),
        lambda: fb.index(shared["x"], bad_path),
        lambda: first(short),
        lambda: first(lost),
        lambda: clustered(lost),
        lambda: mixed.lengths("c"),
        lambda: next(good.iter_plan(fb.Plan([0, 99], [0, 2]))),
    ]
    watched = [row, item, sentence, paragraph, path, slow_path, bad_path, article, shared]
    watched += [shared["x"], column, data, valid, good]

    def run(times):
        failures = 0
        for _ in range(times):
            for call in working:
                call()
            for call in failing:
                with contextlib.suppress(IndexError, TypeError, ValueError):
                    failures += 1
                    call()
                    failures -= 1
        assert failures == times * len(failing)
        gc.collect()
        return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

    counts, blocks = run(30)
    later_counts, later_blocks = run(300)
    assert later_counts == counts
    assert later_blocks - blocks < 200
