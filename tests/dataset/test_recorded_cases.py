"""Cases recorded from the classic code, the state of `random` included."""

import json
import random
from pathlib import Path

import pytest

import fastbatch as fb
from tests.reference import classic

CASES = json.loads((Path(__file__).parents[1] / "fixtures" / "dropin.json").read_text("utf-8"))
SHARED = {
    "x": [
        [[["w"] * (1 + (7 * a + 3 * p + s) % 9) for s in range(1 + (a + p) % 3)] for p in range(5)]
        for a in range(3)
    ]
}


@pytest.fixture(params=[fb, classic], ids=["fastbatch", "reference"])
def api(request):
    return request.param


def start(api, case):
    random.seed(case.get("seed", 0))
    rows = range(case["rows"])
    data = {"id": [100 + i for i in rows], "*x": [[i % 3, i % 5] for i in rows]}
    return api.DataSet(data, "train", SHARED, case["valid_idxs"])


def check_batch(idxs, batch):
    assert type(idxs) is tuple
    assert list(batch.data.items()) == [
        ("id", [100 + i for i in idxs]),
        ("*x", [[i % 3, i % 5] for i in idxs]),
        ("x", [SHARED["x"][i % 3][i % 5] for i in idxs]),
    ]
    assert (batch.num_examples, batch.valid_idxs) == (len(idxs), range(len(idxs)))
    assert batch.data_type == "train"
    assert batch.shared is SHARED


def test_all_the_cases_are_here():
    assert sum(map(len, CASES.values())) == 928


def test_grouper(api):
    for case in CASES["grouper"]:
        arguments = [case[name] for name in ("items", "n", "fillvalue", "shorten", "num_groups")]
        assert list(api.grouper(*arguments)) == list(map(tuple, case["groups"])), case


def test_get_batches(api):
    for case in CASES["get_batches"]:
        arguments = [case[name] for name in ("batch_size", "num_batches", "shuffle", "cluster")]
        batches, draws = [], []
        for idxs, batch in start(api, case).get_batches(*arguments):
            check_batch(idxs, batch)
            batches.append(list(idxs))
            draws.append(random.getrandbits(8))
        assert (batches, draws) == (case["batches"], case["draws"]), case
        assert random.getrandbits(32) == case["last_draw"], case


def test_get_multi_batches(api):
    for case in CASES["get_multi_batches"]:
        sizes = case["batch_size"], case["num_batches_per_step"]
        steps = list(
            start(api, case).get_multi_batches(*sizes, None, case["shuffle"], case["cluster"])
        )
        assert [[list(idxs) for idxs, _ in step] for step in steps] == case["idxs"], case
        for step in steps:
            assert type(step) is tuple
            for idxs, batch in step:
                check_batch(idxs, batch)


def test_divide(api):
    for case in CASES["divide"]:
        parts = start(api, case).divide(case["parts"])
        assert type(parts) is tuple
        assert all(list(part.data) == ["id", "*x"] for part in parts)
        assert [[i - 100 for i in part.data["id"]] for part in parts] == case["rows_of_parts"], case
