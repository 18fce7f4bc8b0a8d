"""Chunks, cuts, joins, rules, budgets and transforms, used with one another."""

import pickle

import pytest

import fastbatch as fb


@pytest.fixture
def ds():
    lengths = range(3, 11)
    tokens, words = [[n] * n for n in lengths], [[str(n)] * n for n in lengths]
    return fb.DataSet.open({"x": tokens, "words": words, "group": list("aabbccdd")})


def rows_behind(part):
    return set(part.column("x").values.tolist())


def test_the_pieces_of_a_row_stay_together_after_a_sum(ds):
    pieces = ds.chunk(2)
    for joined in (pieces + ds.chunk(3), sum([pieces], pieces.get_empty())):
        train, dev = joined.split(0.5, 0.5, seed=0)
        assert rows_behind(train).isdisjoint(rows_behind(dev))
    with pytest.raises(ValueError, match="add the sets first"):
        ds + pieces


def test_the_pieces_of_a_row_stay_together_in_a_copy(ds):
    pieces = ds.chunk(2)
    for copy in (pieces.take(range(20)), *pieces.divide(2)):
        train, dev = copy.split(0.5, 0.5, seed=0)
        assert rows_behind(train).isdisjoint(rows_behind(dev))


def test_an_origin_never_stands_for_two_rows(ds):
    other = fb.DataSet.open({"x": [[0] * 5, [1]], "words": [["0"] * 5, ["1"]], "group": ["e"] * 2})
    pieces, others = ds.chunk(2), other.chunk(2)
    for left, right in [
        (pieces, others),
        (pieces[1:], others[1:]),
        (pieces + pieces, others),
        (sum([pieces], pieces.get_empty()), others),
        (ds[:4].chunk(2), ds[4:].chunk(2)),
        (pickle.loads(pickle.dumps(pieces)), pickle.loads(pickle.dumps(others))),
    ]:
        with pytest.raises(ValueError, match=r"origin 0 would stand for two rows.*\(a \+ b\)"):
            left + right
    assert (ds + other).chunk(2).column("origin").tolist()[-5:] == [7, 8, 8, 8, 9]
    origins = pieces.column("origin").tolist()
    assert (pieces[:1] + pieces[1:]).column("origin").tolist() == origins
    assert (others[:0] + pieces + ds[:].chunk(2)).column("origin").tolist() == origins * 2


def test_saved_pieces_are_joined_only_if_they_were_chunked_together(ds, tmp_path):
    pieces = ds.chunk(2)
    for name, part in {"a": pieces[:1], "b": pieces[1:], "c": ds[4:].chunk(2)}.items():
        part.save(tmp_path / name)
    a, b, c = (tmp_path / name for name in "abc")
    assert fb.DataSet.open([a, b]).column("origin").tolist() == pieces.column("origin").tolist()
    assert len(fb.DataSet.open([c, c])) == 2 * len(fb.DataSet.open(c))
    with pytest.raises(ValueError, match="origin 1 would stand for two rows"):
        fb.DataSet.open([b, c])
    with pytest.raises(ValueError, match="origin 0 would stand for two rows"):
        fb.DataSet.open(a) + fb.DataSet.open(c)


def test_what_together_cannot_do_is_refused_with_a_way_out(ds, tmp_path):
    with pytest.raises(ValueError, match=r"together='group' cannot go .* leave buffer out"):
        ds.loader(4, together="group", buffer=8)
    plan = fb.balance([1, 2, 3, 4], 2, together=[0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"save Plan\(plan.indices, plan.offsets\)"):
        plan.save(tmp_path / "plan")
    fb.Plan(plan.indices, plan.offsets).save(tmp_path / "plan")
    assert fb.Plan.load(tmp_path / "plan").tolist() == plan.tolist()


def test_pieces_are_split_by_a_column_that_they_repeat(ds):
    before, after = (each.split(0.5, 0.5, seed=1, by="group") for each in (ds, ds.chunk(2)))
    assert list(map(rows_behind, before)) == list(map(rows_behind, after))


def test_pieces_and_cut_rows_become_arrow(ds):
    pytest.importorskip("pyarrow")
    row = {"x": [3], "words": ["3"], "group": "a"}
    assert ds.truncate(1)[:1].to_arrow().to_pylist() == [row]
    assert ds.chunk(2)[1:2].to_arrow().to_pylist() == [row | {"origin": 0, "start": 2}]


@pytest.mark.parametrize("packed", [False, True])
def test_a_transform_gets_the_batches_of_rules_and_budgets(ds, packed):
    options = {"max_tokens": {"x": 24}, "together": "group", "packed": packed, "seed": 3}
    plain = [batch["x"].tolist() for batch in ds.loader(**options)]
    assert list(ds.loader(**options, transform=lambda batch, _: batch["x"].tolist())) == plain
    assert len(plain) > 1


def test_the_pieces_of_repeated_rows_are_not_split():
    ds = fb.DataSet.open({"x": [[1, 2, 3], [4, 5, 6]]})
    with pytest.raises(ValueError, match="call split before chunk"):
        ds.select([0, 1, 0]).chunk(2).split(0.5, 0.5)
    parts = ds.select([1, 0]).chunk(2).split(0.5, 0.5)
    assert [part.column("x").tolist() for part in parts] == [[[4, 5], [6]], [[1, 2], [3]]]
