"""The same rows in each of the ways that a `Ragged` can hold them."""

import itertools

import numpy as np
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import RowTable

ROWS = st.lists(st.lists(st.integers(1, 100), max_size=9), max_size=7)
SIDES = st.sampled_from(["right", "left"])


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    moved = np.ndarray(array.shape, array.dtype, memory, 1)
    moved[...] = array
    return moved


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


MEMORY = {
    "plain": np.copy,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "read-only": read_only,
}


def joined(rows, dtype, step_shape=()):
    lengths = list(map(len, rows))
    values = np.array(list(itertools.chain.from_iterable(rows)), dtype)
    return values.reshape(sum(lengths), *step_shape), np.cumsum([0, *lengths])


@st.composite
def held(draw, rows, dtype="int32", step_shape=()):
    """`rows` on blocks of every kind: rows end to end, single rows, and stacks."""
    values, offsets, start = [], [], 0
    while start < len(rows):
        part = rows[start : start + draw(st.sampled_from([len(rows), 1, 2, 3]))]
        start += len(part)
        block, bounds = joined(part, dtype, step_shape)
        if len(set(map(len, part))) == 1 and draw(st.booleans()):
            shape = (len(part), len(part[0]), *step_shape)
            block, bounds = block.reshape(shape[len(part) == 1 :]), None
        elif draw(st.booleans()):  # the offsets need not start at 0
            block, bounds = np.concatenate([np.zeros((2, *step_shape), dtype), block]), bounds + 2
        values.append(MEMORY[draw(st.sampled_from(list(MEMORY)))](block))
        offsets.append(bounds)
    return fb.Ragged._of(RowTable(values, offsets, np.dtype(dtype), step_shape))


def row_numbers(count):
    return st.lists(st.integers(-count, count - 1), max_size=9) if count else st.just([])


def many_rows(count, longest, dtype="int32"):
    """Enough rows for several tasks, with no 0 among the values."""
    generator = np.random.default_rng(0)
    lengths = generator.integers(0, longest + 1, count)
    return fb.Ragged.from_lengths(generator.integers(1, 100, lengths.sum()).astype(dtype), lengths)
