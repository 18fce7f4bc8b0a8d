import fastbatch as fb
from tests.public_calls import values as v
from tests.public_calls.values import LENGTHS, ROWS

OWNERS = {
    "LazyPermutation": lambda: fb.LazyPermutation(2000, 0),
    "Plan": lambda: fb.cluster(LENGTHS, 2, seed=0),
    "Ragged": lambda: fb.Ragged.from_rows(ROWS),
}


def good_arguments():
    OWNERS["Plan"]().save("plan")
    return {
        "LazyPermutation": {"n": 5, "seed": 0},
        "LazyPermutation.take": {"positions": [0]},
        "Plan": {"indices": [0, 1, 2, 3], "offsets": [0, 1, 2, 3, 4]},
        "Plan.load": {"path": "plan"},
        "Plan.restore": {"outputs": list("abcd")},
        "Plan.save": {"path": "saved"},
        "Plan.shard": {"rank": 0, "world_size": 2},
        "Plan.shuffle": {"seed": 0},
        "Plan.stats": {"lengths": LENGTHS},
        "Ragged": {"values": [1, 2, 3, 4], "offsets": [0, 4]},
        "Ragged.concatenate": {"parts": [ROWS, ROWS]},
        "Ragged.from_arrow": {"array": OWNERS["Ragged"]().__arrow_array__()},
        "Ragged.from_lengths": {"values": [1, 2, 3, 4], "lengths": [4]},
        "Ragged.from_rows": {"rows": ROWS},
        "Ragged.select": {"indices": [0]},
        "Ragged.split": {"max_length": 2},
        "Ragged.take": {"indices": [0]},
        "Ragged.truncate": {"max_length": 2},
        "argsort": {"lengths": LENGTHS, "seed": 0},
        "bucket": {"lengths": LENGTHS, "buckets": 2, "batch_size": 2, "seed": 0},
        "bucket_boundaries": {"lengths": LENGTHS, "num_buckets": 2},
        "cluster": {"lengths": LENGTHS, "batch_size": 2, "seed": 0},
        "flatten": {"rows": ROWS},
        "group": {"indices": 4, "batch_size": 2, "seed": 0},
        "Plan.with_costs": {"row_costs": [1, 2, 3, 4]},
        "balance": {"costs": LENGTHS, "parts": 1},
        "pack": {"lengths": LENGTHS, "max_tokens": 8, "seed": 0},
        "pad": {"rows": ROWS},
        "permutation": {"n": 4, "seed": 0},
        "set_num_threads": {"n": 1},
        "unpad": {"padded": fb.pad(ROWS), "lengths": LENGTHS},
    }


FILL = v.COUNT | v.NEGATIVE | v.FLAG
ACCEPTED = {
    "LazyPermutation": {"n": v.COUNT},
    "LazyPermutation.take": {"positions": v.EMPTY | v.NEGATIVE_ITEMS},
    "Plan": {
        **dict.fromkeys(["indices", "dropped"], v.EMPTY | v.HUGE_ITEMS | v.NEGATIVE_ITEMS),
        **dict.fromkeys(["widths", "costs"], v.HUGE_ITEMS),
        **dict.fromkeys(["packed", "shuffled"], v.FLAG),
        "lower_bound": v.COUNT,
    },
    "Plan.restore": {"outputs": v.NUMBERS | v.OBJECTS},
    "Ragged": {"values": v.NUMBERS | v.BYTES},
    "Ragged.concatenate": {"parts": {"[[]]"}, "check_tokenizers": v.FLAG},
    "Ragged.from_lengths": {"values": v.NUMBERS},
    "Ragged.from_rows": {"copy": v.FLAG},
    "Ragged.split": {"max_length": v.POSITIVE, "overlap": v.COUNT},
    "Ragged.truncate": {"max_length": v.COUNT},
    "argsort": {"descending": v.FLAG},
    "bucket": {"buckets": v.POSITIVE},
    "bucket_boundaries": {"num_buckets": v.POSITIVE},
    "cluster": {"multiple_of": v.POSITIVE, "width_multiple": v.POSITIVE, "jitter": v.ZERO},
    "flatten": {"fill": FILL, "row_multiple": v.POSITIVE},
    "group": {"indices": v.EMPTY | v.HUGE_ITEMS | v.NEGATIVE_ITEMS | v.ZERO},
    "pack": {
        "row_multiple": v.POSITIVE,
        "max_rows": v.POSITIVE,
        "ranks": v.POSITIVE,
        "quadratic": v.POSITIVE | {"1.5"},
    },
    "balance": {"equal_rows": v.FLAG, "parts": v.POSITIVE},
    "pad": {
        "fill": FILL,
        "length": {"[None]"},
        "multiple_of": v.POSITIVE,
        "truncate": v.FLAG,
        "return_mask": v.FLAG,
    },
    "permutation": {"n": v.COUNT},
    "set_num_threads": {"n": v.POSITIVE | v.NONE},
}
