import gc
import inspect
import pickle
import random
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import sample_positions
from fastbatch.classic.orders import sample
from tests.reference import classic

SHARED = {"x": [[[[0] * (1 + (5 * a + 3 * p) % 7), [0]] for p in range(4)] for a in range(3)]}


def columns(count):
    return {"id": list(range(count)), "*x": [[i % 3, i % 4] for i in range(count)]}


def letters(text, valid_idxs=None):
    return fb.DataSet({"c": list(text)}, "train", valid_idxs=valid_idxs)


def valid_letters(ds):
    return "".join(ds.get_by_idxs(ds.valid_idxs)["c"])


def record(batches, seed=0):
    """Each batch with the state of `random` after it, and the state at the end."""
    random.seed(seed)
    seen = [(idxs, list(batch.data.items()), hash(random.getstate())) for idxs, batch in batches]
    return seen, random.getstate()


class Rows(fb.Data):
    def __init__(self, numbers):
        self.numbers = list(numbers)

    def get_size(self):
        return len(self.numbers)

    def get_one(self, idx):
        number = self.numbers[idx]
        return {"id": number, "*x": [number % 3, number % 4]}

    def get_empty(self):
        return Rows([])

    def __add__(self, other):
        return Rows(self.numbers + other.numbers)


@given(
    st.none() | st.lists(st.integers(-90, 89), min_size=1, max_size=120),
    st.sampled_from([list, tuple, np.array]),
    st.sampled_from([columns(90), Rows(range(90))]),
    st.tuples(st.integers(1, 9), st.none() | st.integers(0, 70), st.booleans(), st.booleans()),
    st.integers(0, 99),
)
def test_batches_and_draws_equal_the_reference(valid, kind, data, arguments, seed):
    ours = fb.DataSet(data, "train", SHARED, None if valid is None else kind(valid))
    theirs = classic.DataSet(columns(90), "train", SHARED, valid)
    assert record(ours.get_batches(*arguments), seed) == record(
        theirs.get_batches(*arguments), seed
    )


@pytest.mark.parametrize("count", [0, 1, 2, 3, 255, 256, 257, 65_535, 65_536, 100_001])
def test_the_compiled_sample_equals_pythons(count):
    ours, theirs = random.Random(count), random.Random(count)
    assert sample_positions(ours, count).tolist() == theirs.sample(range(count), count)
    assert ours.getstate() == theirs.getstate()


def test_the_standard_sample_is_not_called_but_reproduced():
    population = list(range(5))
    assert sample(population, 5)[0] is population


def test_a_replaced_sample_is_given_the_rows_and_the_batches(monkeypatch):
    monkeypatch.setattr(random, "sample", lambda items, k: sorted(items, reverse=True)[:k])
    arguments = columns(99), "train", SHARED, list(range(98, 0, -1))
    assert record(fb.DataSet(*arguments).get_batches(2, 70, True, True)) == record(
        classic.DataSet(*arguments).get_batches(2, 70, True, True)
    )


def test_the_sample_of_another_generator_draws_from_that(monkeypatch):
    monkeypatch.setattr(random, "sample", random.Random(5).sample)
    idxs, _ = next(letters("a" * 50).get_batches(50, shuffle=True))
    assert list(idxs) == random.Random(5).sample(range(50), 50)


def test_nothing_happens_before_the_first_next():
    ds, state = letters("abc"), random.getstate()
    batches = ds.get_batches(2, shuffle=True)
    assert inspect.isgenerator(batches)
    assert random.getstate() == state
    ds.set_data({"c": ["z"]})
    assert [batch.data for _, batch in batches] == [{"c": ["z"]}]


def test_edits_in_place_show_in_the_next_batch():
    ds = fb.DataSet({"*x": [[0], [0], [0]]}, "train", {"x": ["old", "other"]})
    batches = ds.get_batches(1)
    assert next(batches)[1].data["x"] == ["old"]
    ds.shared["x"] = ["new", "other"]
    assert next(batches)[1].data["x"] == ["new"]
    ds.data["*x"][2][0] = 1
    assert next(batches)[1].data["x"] == ["other"]


def test_gathered_columns_are_fresh_lists_of_the_same_objects():
    data = {"list": [[1], [2]], "array": np.array([3, 4]), "dict": {0: "a", 1: "b"}}
    taken = fb.DataSet(data, "train").get_by_idxs(iter([1, 0]))
    assert (type(taken), taken.default_factory) == (defaultdict, list)
    assert taken == {"list": [[2], [1]], "array": [4, 3], "dict": ["b", "a"]}
    assert taken["list"][0] is data["list"][1]
    assert fb.DataSet(data, "train").get_one(1) == {"list": [2], "array": 4, "dict": "b"}


def test_paths_and_keys_work_through_any_containers():
    shared = {"x": {"k": np.array([["aaa", "b"], ["c", "dd"]])}}
    ds = fb.DataSet({"*x": [("k", 0, 1), ["k", np.int64(1), 0]]}, "train", shared)
    assert [ds._sort_key(0), ds._sort_key(1)] == [3, 2]
    assert next(ds.get_batches(2))[1].data["x"] == ["b", "c"]


@pytest.mark.parametrize(
    "key", [lambda i: -i % 5, lambda i: -i, lambda i: (i % 2, str(i)), lambda _: random.random()]
)
def test_overrides_are_obeyed(key):
    def batches(base):
        class Custom(base):
            def _sort_key(self, idx):
                return key(idx)

            def get_data_size(self):
                return 50

            def get_by_idxs(self, idxs):
                return {**super().get_by_idxs(idxs), "twice": [2 * idx for idx in idxs]}

        return Custom(columns(60), "train", SHARED).get_batches(4, 30, True, True)

    assert record(batches(fb.DataSet)) == record(batches(classic.DataSet))
    assert type(next(batches(fb.DataSet))[1]) is fb.DataSet


@pytest.mark.parametrize("on_class", [False, True])
def test_a_patched_sort_key_is_obeyed(monkeypatch, on_class):
    ds = letters("abc")
    monkeypatch.setattr(fb.DataSet if on_class else ds, "_sort_key", lambda *given: -given[-1])
    assert next(ds.get_batches(3, shuffle=True, cluster=True))[0] == (2, 1, 0)


@pytest.mark.parametrize("length_key", [None, "id", abs])
def test_a_batch_is_the_same_set_from_any_kind_of_dict(length_key):
    def attributes(data):
        ds = fb.DataSet(data, "dev", SHARED, [4, 0, -1], length_key=length_key)
        return [(type(b), type(b.data), list(vars(b).items())) for _, b in ds.get_batches(2)]

    assert attributes(columns(6)) == attributes(OrderedDict(columns(6)))


@pytest.mark.parametrize("name", ["__init__", "get_data_size", "get_by_idxs"])
def test_a_method_patched_between_batches_makes_the_next(monkeypatch, name):
    calls, standard = [], getattr(fb.DataSet, name)
    batches = letters("ab").get_batches(1)
    next(batches)
    monkeypatch.setattr(fb.DataSet, name, lambda *given: calls.append(name) or standard(*given))
    assert next(batches)[1].data == {"c": ["b"]}
    assert calls == [name]


def test_a_method_borrowed_from_another_set_is_obeyed():
    ds = fb.DataSet({"c": ["a", "bb"]}, "train", length_key="c")
    other = fb.DataSet({"c": ["XXX", "Y"]}, "train", length_key="c")
    ds._sort_key, ds.get_by_idxs = other._sort_key, other.get_by_idxs
    assert ds.lengths().tolist() == ds.lengths("c").tolist() == [3, 1]
    assert next(ds.get_batches(2))[1].data == other.data


def test_a_dict_with_its_own_items_is_read_through_them():
    class Doubling(dict):
        def items(self):
            return [(key, [2 * item for item in column]) for key, column in super().items()]

    assert fb.DataSet(Doubling(c=[1, 2]), "train").get_by_idxs([1, 0]) == {"c": [4, 2]}


def test_paths_of_any_depth_may_stand_side_by_side():
    shared = {"k": [[["a"], ["b"]], {0: ["c"]}, (["d"], ["e"])]}
    paths = [[0, 0], [0, 1], [1, 0], [1, 0], (0, 1, 0), [-1, -1], [-1, 0], [2], [0, 0]]
    _, batch = next(fb.DataSet({"*k": paths}, "train", shared).get_batches(9))
    assert batch.data["k"] == [classic.index(shared["k"], path) for path in paths]


def test_steps_come_from_an_overridden_get_batches():
    class Reversed(fb.DataSet):
        def get_batches(self, batch_size, num_batches=None, shuffle=False, cluster=False):
            return reversed(list(super().get_batches(batch_size)))

    steps = Reversed({"c": "abc"}, "train").get_multi_batches(1, 2)
    assert [[idxs for idxs, _ in step] for step in steps] == [[(2,), ()], [(0,), (1,)]]


def test_a_short_step_keeps_row_numbers_and_data_together():
    (step,) = letters("abcd").get_multi_batches(3, 2)
    assert [(idxs, part.data["c"]) for idxs, part in step] == [
        ((0, 1, 2), ["a", "b", "c"]),
        ((3,), ["d"]),
    ]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [([2], None, "cXY"), ([-1, 0], [-2], "caX"), ([], [1, 1], "YY"), (np.array([1]), [], "b")],
)
def test_adding_keeps_the_valid_rows_of_both(left, right, expected):
    assert valid_letters(letters("abc", left) + letters("XY", right)) == expected


@pytest.mark.parametrize(
    ("left", "right", "kind", "rows"),
    [
        (np.array([1, 2]), np.array([3, 4]), np.ndarray, [1, 2, 3, 4]),
        (np.array([1]), np.array(["a"]), list, [1, "a"]),
        (np.array([[1]]), np.array([[2, 3]]), list, [[1], [2, 3]]),
        (np.array([1]), [2], list, [1, 2]),
        ([], np.array([2]), np.ndarray, [2]),
        ((1,), (2,), tuple, [1, 2]),
        (range(2), range(1), list, [0, 1, 0]),
        (fb.Ragged([1, 2], [0, 2]), fb.Ragged([3], [0, 0, 1]), fb.Ragged, [[1, 2], [], [3]]),
        (fb.Ragged([1], [0, 1]), fb.Ragged([0.5], [0, 1]), list, [[1], [0.5]]),
    ],
)
def test_adding_joins_the_rows_of_any_columns(left, right, kind, rows):
    column = (fb.DataSet({"c": left}, "a") + fb.DataSet({"c": right}, "b")).data["c"]
    assert type(column) is kind
    assert [np.asarray(row).tolist() for row in column] == rows


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (np.array(["3000-01-01"], "M8[D]"), np.array([1], "M8[ns]")),
        (np.zeros(1, [("x", "i4")]), np.zeros(1, [("y", "i4")])),
    ],
)
def test_adding_changes_no_date_or_record(left, right):
    column = (fb.DataSet({"c": left}, "a") + fb.DataSet({"c": right}, "b")).data["c"]
    assert list(map(repr, column)) == [repr(left[0]), repr(right[0])]


@pytest.mark.parametrize("data", [columns(5), Rows(range(5))])
def test_parts_keep_their_keys_and_sum_to_the_whole(data):
    ds = fb.DataSet(data, "dev", SHARED)
    parts = ds.divide(4)
    assert parts[3].data == {"id": [], "*x": []}
    whole = sum(parts, parts[0].get_empty())
    assert (whole.data, whole.data_type, whole.num_examples) == (columns(5), "dev", 5)
    assert whole.shared is SHARED
    twice = sum([ds, ds], ds.get_empty())
    assert twice.get_by_idxs(twice.valid_idxs)["id"] == [0, 1, 2, 3, 4] * 2
    assert [part.num_examples for part in ds.get_empty().divide(2)] == [0, 0]


def test_batches_sum_with_the_empty_set_on_either_side():
    ds = fb.DataSet(columns(3), "dev", SHARED)
    _, batch = next(ds.get_batches(3))
    assert (ds.get_empty() + batch).data == columns(3)
    assert (batch + ds.get_empty()).data == batch.data


def test_a_smaller_num_examples_uses_that_many_rows():
    ds = letters("a" * 40)
    ds.num_examples = 30
    assert [idxs[-1] for idxs, _ in ds.get_batches(20)] == [19, 29]
    random.seed(1)
    idxs, _ = next(ds.get_batches(30, shuffle=True))
    assert list(idxs) == random.Random(1).sample(range(40), 30)


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"max_tokens": 4}, {"cluster": True}])
def test_an_empty_set_has_no_batches(options):
    ds = letters("")
    assert list(ds.get_batches(2)) == list(ds.get_multi_batches(2, 2)) == []
    assert list(ds.get_batches(2, shuffle=True, **options)) == []
    assert list(ds.get_batches(2, 0, shuffle=True, **options)) == []
    with pytest.raises(ValueError, match="no valid rows"):
        next(ds.get_batches(2, 1, shuffle=True, **options))


def test_the_base_data_says_what_to_define():
    data = fb.Data()
    for call in (data.get_size, data.get_empty, lambda: data.get_one(0), lambda: data + data):
        with pytest.raises(NotImplementedError, match="Data must define"):
            call()


def test_sets_pickle_and_have_a_short_repr():
    ds = fb.DataSet(columns(1200), "dev", SHARED, length_key="*x")
    assert vars(pickle.loads(pickle.dumps(ds))) == vars(ds)
    assert repr(ds) == "DataSet('dev', 1,200 rows, 2 columns)"
    lazy = pickle.loads(pickle.dumps(fb.DataSet(Rows([1]), "dev")))
    assert repr(lazy) == "DataSet('dev', 1 rows, Rows())"


def test_a_cycle_through_a_batch_is_collected():
    class Node:
        freed = False

        def __del__(self):
            Node.freed = True

    node = Node()
    node.batch = next(fb.DataSet({"c": [node]}, "train").get_batches(1))
    del node
    gc.collect()
    assert Node.freed
