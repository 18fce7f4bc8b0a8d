"""The values that the walk tries, each named by its source, and the sets that an argument may take.

A set says what may be accepted. Any of it may still be refused, with a clear error.
"""

import numpy as np

LENGTHS, ROWS = [3, 0, 2, 5], [[1, 2, 3], [], [4, 5], [6, 7, 8, 9, 10]]

NONE, TEXT, ZERO = {"None"}, {"'text'"}, {"0"}
FLAG = ZERO | {"True"}
POSITIVE = {"2**40", "2**63 - 1", "np.array(1)"}
COUNT = POSITIVE | ZERO
UNSIGNED = COUNT | {"2**63"}
NEGATIVE = {"-1", "-(2**63)"}

EMPTY = {"[]", "np.empty(0)"}
HUGE_ITEMS, NEGATIVE_ITEMS = {"[2**62] * 4"}, {"[-1] * 4"}
UINT64_ITEMS, MATRIX = {"np.full(4, 2**64 - 1, np.uint64)"}, {"np.ones((4, 2))"}
NUMBERS = HUGE_ITEMS | NEGATIVE_ITEMS | UINT64_ITEMS | MATRIX
NUMBER_ROWS = EMPTY | MATRIX | {"[[]]", "np.empty((0, 0), int)"}
OBJECTS = {"loop", "[None]", "[[1], 2]", "np.array(['a'] * 4, object)", "range(10**15)"}
STRINGS, BYTES = TEXT | {"''"}, {"b'bytes'"}
DICTS, SET = {"{}", "{'a': None}"}, {"{1}"}
COLLECTIONS = NUMBERS | NUMBER_ROWS | OBJECTS | DICTS | SET
ITERABLES = COLLECTIONS | STRINGS | BYTES

OTHERS = {"1.5", "float('nan')", "object()", "10**30"}
ANYTHING = NONE | FLAG | UNSIGNED | NEGATIVE | ITERABLES | OTHERS

# What an argument of this name may take, unless its layer's ACCEPTED says otherwise.
USUALLY_ACCEPTED = {
    "seed": UNSIGNED | NONE,
    "epoch": UNSIGNED,
    "lengths": EMPTY | HUGE_ITEMS,
    "rows": NUMBER_ROWS,
    "indices": EMPTY | NEGATIVE_ITEMS,
    "path": TEXT,
    **dict.fromkeys(["together", "within", "distinct"], HUGE_ITEMS | NEGATIVE_ITEMS | UINT64_ITEMS),
    **dict.fromkeys(["batch_size", "max_tokens", "size", "world_size"], POSITIVE),
    **dict.fromkeys(["rank", "num_workers"], COUNT),
    **dict.fromkeys(["drop_last", "overwrite"], FLAG),
}


def make(source):
    loop = []
    loop.append(loop)
    return eval(source, {"np": np, "loop": loop})
