import numpy as np
import pytest

import fastbatch as fb

PLAN = fb.Plan([3, 0, 3], [0, 2, 3])


def test_restore_with_a_size_fills_the_rows_that_gave_nothing():
    assert PLAN.restore(["d", "a", "again"], size=5) == ["a", None, None, "d", None]
    assert PLAN.restore(np.array(["d", "a", "x"], object), size=4).tolist() == [
        "a",
        None,
        None,
        "d",
    ]
    scores = PLAN.restore(np.array([[4, 4], [1, 1], [9, 9]], np.int8), size=4, fill=-1)
    assert (scores.dtype, scores.tolist()) == (np.int8, [[1, 1], [-1, -1], [-1, -1], [4, 4]])
    assert fb.Plan([], [0]).restore(np.zeros(0), size=2, fill=0.5).tolist() == [0.5, 0.5]


def test_a_ragged_is_filled_with_a_row():
    rows = fb.Ragged.from_rows([[4, 4], [1], [9]], "uint8")
    assert PLAN.restore(rows, size=4).tolist() == [[1], [], [], [4, 4]]
    assert PLAN.restore(rows, size=4, fill=[7]).tolist() == [[1], [7], [7], [4, 4]]


def test_no_fill_is_needed_where_every_row_came():
    assert fb.Plan([1, 0], [0, 2]).restore(np.array([5, 6]), size=2).tolist() == [6, 5]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"size": 3}, ValueError, "row 3, which is out of range for size=3"),
        ({"size": 4}, ValueError, "2 of the rows have no output; pass fill="),
        ({"size": 4, "fill": np.nan}, ValueError, "fill has the value nan, which int64 cannot"),
        ({"fill": 0}, TypeError, "fill needs size"),
    ],
)
def test_a_size_or_a_fill_that_cannot_serve_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        PLAN.restore(np.arange(3), **options)


@pytest.mark.frameworks
def test_tensors_and_tables_keep_their_kind():
    torch, pd = pytest.importorskip("torch"), pytest.importorskip("pandas")
    assert PLAN.restore(torch.tensor([4, 1, 9]), size=4, fill=-1).equal(
        torch.tensor([1, -1, -1, 4])
    )
    with pytest.raises(ValueError, match="uint8 cannot"):
        PLAN.restore(torch.tensor([4, 1, 9], dtype=torch.uint8), size=4, fill=-1)
    table = PLAN.restore(pd.DataFrame({"a": [4, 1, 9]}), size=4, fill=0)
    assert table["a"].to_dict() == {0: 1, 1: 0, 2: 0, 3: 4}
