import fastbatch as fb
from tests.public_calls import values as v
from tests.public_calls.values import ROWS

OWNERS = {
    "Blocks": lambda: fb.Blocks(ROWS, 2),
    "Mixture": lambda: fb.Mixture([ROWS], [1], 2),
}


def good_arguments():
    return {
        "Blocks": {"rows": ROWS, "size": 2, "seed": 0},
        "Blocks.batches": {"batch_size": 2, "seed": 0},
        "Blocks.flatten": {"indices": [0]},
        "Blocks.loader": {"batch_size": 2, "seed": 0},
        "Blocks.take": {"indices": [0]},
        "Mixture": {"sources": [ROWS] * 4, "weights": [1, 2, 3, 4], "size": 2},
        "Mixture.loader": {"batch_size": 2},
    }


ACCEPTED = {
    "Blocks": {"overlap": v.COUNT},
    "Blocks.loader": {"causal_labels": v.FLAG, "shuffle": v.FLAG},
    "Mixture": {
        "check_tokenizers": v.FLAG,
        "overlap": v.COUNT,
        "weights": v.HUGE_ITEMS | v.UINT64_ITEMS,
    },
    "Mixture.loader": {"steps": v.POSITIVE, "num_batches": v.POSITIVE, "causal_labels": v.FLAG},
}
