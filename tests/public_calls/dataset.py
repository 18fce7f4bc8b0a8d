import fastbatch as fb
from tests.public_calls import values as v
from tests.public_calls.values import ROWS


class Rows(fb.Data):
    def get_one(self, idx):
        return {"x": idx}


OWNERS = {
    "Data": Rows,
    "DataSet": lambda: fb.DataSet(
        {"x": ROWS, "p": fb.pad(ROWS), "w": list("abab")}, "train", length_key="x"
    ),
}


def good_arguments():
    return {
        "Data.get_by_idxs": {"idxs": [0]},
        "IndexedDataSet": {"data": {"x": ROWS}, "data_type": "train"},
        "DataSet": {"data": {"x": ROWS}, "data_type": "train"},
        "DataSet.collate": {"positions": [0, 2]},
        "DataSet.chunk": {"size": 2},
        "DataSet.column": {"key": "x"},
        "DataSet.divide": {"integer": 2},
        "DataSet.encode": {"key": "w", "vocabulary": {"a": 1, "b": 2}},
        "DataSet.get_batches": {"batch_size": 2, "shuffle": True},
        "DataSet.get_by_idxs": {"idxs": [0]},
        "DataSet.get_multi_batches": {"batch_size": 2, "num_batches_per_step": 2, "shuffle": True},
        "DataSet.get_one": {"idx": 0},
        "DataSet.iter_plan": {"plan": fb.group(4, 2)},
        "DataSet.loader": {"batch_size": 2},
        "DataSet.open": {"source": {"x": ROWS}},
        "DataSet.pad": {"key": "x"},
        "DataSet.select": {"positions": [0]},
        "DataSet.set_data": {"data": {"x": ROWS}},
        "DataSet.save": {"path": "saved_set", "overwrite": True},
        "DataSet.split": {"fractions": (0.5, 0.5)},
        "DataSet.take": {"positions": [0]},
        "DataSet.truncate": {"max_length": 2},
        "DataSet.unpad": {"key": "p", "fill": 0},
        "DataSet.windows": {"key": "x", "size": 2},
        "batched": {"iterable": "abcd", "n": 2},
        "grouper": {"iterable": "abc", "n": 2},
        "index": {"nested": ROWS, "path": [0, 1]},
    }


# The classic API takes any true or false value for a flag, and stores some arguments unchecked.
ORDER = {"shuffle": v.ANYTHING, "cluster": v.ANYTHING}
POSITIONS = {"positions": v.EMPTY | v.NEGATIVE_ITEMS}
ACCEPTED = {
    "Data.get_by_idxs": {"idxs": v.ITERABLES},
    "DataSet": {
        "data_type": v.ANYTHING,
        "shared": v.ANYTHING,
        "valid_idxs": v.ITERABLES,
        "length_key": v.STRINGS,
    },
    "DataSet.collate": {
        **POSITIONS,
        **dict.fromkeys(["masks", "packed", "causal_labels"], v.FLAG),
        "fill": v.FLAG | v.COUNT | v.NEGATIVE | {"{}"},
        "index": v.STRINGS,
        "length": v.COUNT | {"{}", "[None]"},
        "multiple_of": v.POSITIVE | {"{}"},
        "num_rows": v.COUNT,
        "dtype": {"{}"},
    },
    "DataSet.divide": {"integer": v.POSITIVE},
    "DataSet.encode": {"unknown": v.COUNT | v.NEGATIVE},
    "DataSet.get_batches": {**ORDER, "num_batches": v.COUNT},
    "DataSet.get_by_idxs": {
        "idxs": v.EMPTY | v.NEGATIVE_ITEMS | v.SET | {"''", "{}", "np.empty((0, 0), int)"}
    },
    "DataSet.get_multi_batches": {
        **ORDER,
        "num_batches_per_step": v.POSITIVE,
        "num_steps": v.COUNT,
    },
    "DataSet.get_one": {"idx": v.COUNT | v.NEGATIVE},
    "DataSet.iter_plan": {"plan": v.EMPTY | {"[[]]", "np.empty((0, 0), int)"}},
    "DataSet.loader": {
        **dict.fromkeys(["cluster", "packed"], v.FLAG),
        **dict.fromkeys(["buckets", "buffer", "num_batches"], v.POSITIVE),
        "planner_options": {"{}"},
        "shuffle": v.FLAG,
    },
    "DataSet.open": {
        "data_type": v.ANYTHING,
        "source": v.TEXT,  # `prepare` may have written it
        "check_tokenizers": v.FLAG,
        "quotes": {"True"},  # the source is no file
        "aligned": v.EMPTY | {"{}", "np.empty((0, 0), int)"},
        "static": v.NONE | {"[]"},
    },
    "DataSet.select": POSITIONS,
    "DataSet.save": {"path": v.TEXT},
    "DataSet.take": POSITIONS,
    "DataSet.truncate": {"max_length": v.POSITIVE, "keep_last": v.COUNT},
    "DataSet.chunk": {"overlap": v.COUNT},
    "batched": {"iterable": v.ITERABLES, "n": v.POSITIVE, "strict": v.ANYTHING},
    "grouper": {
        "iterable": v.ITERABLES,
        "n": v.COUNT | v.NEGATIVE,
        "fillvalue": v.ANYTHING,
        "shorten": v.ANYTHING,
        "num_groups": v.FLAG | v.NEGATIVE,
    },
    "index": {"nested": v.MATRIX, "path": v.SET},
}
ACCEPTED["IndexedDataSet"] = ACCEPTED["DataSet"]
