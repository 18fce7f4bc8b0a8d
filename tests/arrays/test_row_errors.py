import pickle

import numpy as np
import pyarrow as pa
import pytest

import fastbatch as fb
from fastbatch._core import fingerprint
from fastbatch.arrays.lengths import with_row_numbers

# Each call fails on its row 1.
FAULTS = {
    "cluster": lambda: fb.cluster([1, 9], max_tokens=4),
    "bucket": lambda: fb.bucket([1, 9], [4], 2),
    "pack": lambda: fb.pack([1, 9], 4),
    "balance": lambda: fb.balance([1, 9], 1, max_tokens=4),
    "negative cost": lambda: fb.balance([1, -1], 1),
    "negative length": lambda: fb.argsort([1, -1]),
    "negative length in a pair": lambda: fingerprint(np.array([[1, 1], [1, -1]]), True),
    "uneven pairs": lambda: fb.cluster([[1, 2], [3]], 2),
    "total": lambda: fb.Ragged.from_lengths([0], [2**62, 2**62]),
    "long row": lambda: fb.pad([[1], [1, 2]], length=1),
    "long inner list": lambda: fb.pad([[[1]], [[1, 2]]], length=(1, 1)),
    "lost value": lambda: fb.pad([[1], [300]], dtype="int8"),
    "huge value": lambda: fb.pad([[1], [2**70]]),
    "mixed nesting": lambda: fb.pad([[1], [[2]]]),
    "features": lambda: fb.flatten([[[1]], [[1, 2]]]),
    "masked row": lambda: fb.pad([[1], np.ma.array([1], mask=True)]),
    "null": lambda: fb.pad(pa.array([[1], None])),
    "uneven Arrow lists": lambda: fb.flatten(pa.array([[[1]], [[1, 2]]])),
    "unpad": lambda: fb.unpad([[1], [2]], lengths=[1, 2]),
}


def error_of(call):
    with pytest.raises(ValueError) as caught:
        call()
    return caught.value


@pytest.mark.parametrize("name", FAULTS)
def test_an_error_holds_its_row_and_can_be_renumbered(name):
    error = error_of(FAULTS[name])
    assert error.row == 1
    assert "row 1" in str(error)
    renumbered = with_row_numbers(error, np.array([70, 80]))
    assert renumbered.row == 80
    assert str(renumbered) == str(error).replace("row 1", "row 80")


@pytest.mark.parametrize("name", FAULTS)
def test_an_error_survives_the_way_from_a_worker(name):
    error = error_of(FAULTS[name])
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.args, vars(copy)) == (type(error), error.args, vars(error))
    # PyTorch makes the error again from its message alone.
    assert str(type(error)("Caught {it} in a worker")) == "Caught {it} in a worker"


def test_other_text_that_looks_like_a_row_is_not_renumbered():
    error = ValueError("the column 'row 1' is missing")
    assert str(with_row_numbers(error, np.array([70, 80]))) == "the column 'row 1' is missing"


def test_an_error_in_a_whole_argument_has_no_row():
    assert not hasattr(error_of(lambda: fb.unpad([[1], [2, 3]], fill=0)), "row")
