import fastbatch as fb
from tests.public_calls import values as v
from tests.public_calls.values import LENGTHS, ROWS


def table():
    import pyarrow

    return pyarrow.table({"id": [1, 1, 1], "x": [1.0, 2.0, 3.0]})


OWNERS = {
    "Windows": lambda: fb.Windows([[1] * 9, [2] * 9], 2, targets=[[3] * 9, [4] * 9]),
}


def good_arguments():
    return {
        "Windows": {"series": ROWS, "size": 2, "targets": ROWS, "lead": 0},
        "Windows.backtest": {"folds": 2},
        "Windows.batches": {"batch_size": 2, "seed": 0},
        "Windows.from_table": {"table": table(), "size": 2, "by": "id", "features": ["x"]},
        "Windows.loader": {"batch_size": 2, "weights": [1, 2], "num_batches": 2, "seed": 0},
        "Windows.locate": {"i": 0},
        "Windows.select": {"indices": [0]},
        "Windows.split": {"fractions": (0.5, 0.5)},
        "Windows.take": {"indices": [0]},
        "Windows.to_table": {"predictions": [1.0], "indices": [0]},
        "window_starts": {"lengths": LENGTHS, "size": 2},
    }


GEOMETRY = {
    "lead": v.COUNT | v.NEGATIVE,
    "horizon": v.POSITIVE | v.NONE,
    "stride": v.POSITIVE,
    "dilation": v.POSITIVE,
    "min_size": v.POSITIVE,
}
FILL = v.FLAG | v.UNSIGNED | v.NEGATIVE | {"{}"}
ACCEPTED = {
    "Windows": {**GEOMETRY, "fill": FILL, "static": v.NUMBERS | v.OBJECTS, "categories": {"{}"}},
    "Windows.backtest": {"folds": v.POSITIVE, "every": v.POSITIVE, "skip": v.FLAG},
    "Windows.from_table": {
        **GEOMETRY,
        "by": v.NONE,
        "quotes": {"True"},  # the table is no file
        "categories": {"{}"},
        "fill": FILL | {"1.5", "float('nan')"},
        "target_dtype": v.ANYTHING,  # without targets, it is never read
    },
    "Windows.last": {"skip": v.FLAG},
    "Windows.loader": {"num_batches": v.POSITIVE, "index": v.STRINGS, "shuffle": v.FLAG},
    "Windows.locate": {"i": v.COUNT | v.NEGATIVE | v.EMPTY | v.NEGATIVE_ITEMS},
    "Windows.split": {"context": v.FLAG},
    "window_starts": GEOMETRY,
}
