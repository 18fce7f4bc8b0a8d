"""Padding, its removal and flattening, in plain Python."""

import itertools


def pad(rows, depth=1, *, fill=0, length=None, multiple_of=1, side="right"):
    """Lists `depth` deep, cut to `length` and filled out; and the shape of the result."""
    limits = length or [None] * depth

    def cut(items, level):
        return items if level == depth else [cut(x, level + 1) for x in items[: limits[level]]]

    rows = lists = [cut(row, 0) for row in rows]
    widths = []
    for limit in limits:
        width = max(map(len, lists), default=0) if limit is None else limit
        widths.append(-(-width // multiple_of) * multiple_of)
        lists = list(itertools.chain.from_iterable(lists))

    def filled(items, level):
        inner = level + 1 < depth
        data = [filled(x, level + 1) for x in items] if inner else items
        spare = [filled([], level + 1) if inner else fill] * (widths[level] - len(items))
        return data + spare if side == "right" else spare + data

    return [filled(row, 0) for row in rows], (len(rows), *widths)


def all_true(items, depth):
    """The same lists, with True for every step."""
    return [all_true(x, depth - 1) if depth else True for x in items]


def unpad_by_mask(padded, mask):
    return [list(itertools.compress(row, flags)) for row, flags in zip(padded, mask)]


def unpad_by_fill(padded, is_fill, side):
    if side == "left":
        return [list(itertools.dropwhile(is_fill, row)) for row in padded]
    return [list(itertools.dropwhile(is_fill, row[::-1]))[::-1] for row in padded]


def flatten(packs, length, fill):
    """Values, positions and segment ids for each pack of rows, then cu_seqlens and max_length."""
    values, positions, ids, sizes = [], [], [], []
    for rows in packs:
        segments = list(enumerate(rows, 1))
        if spare := length - sum(map(len, rows)):
            segments.append((0, [fill] * spare))
        values.append([step for _, row in segments for step in row])
        positions.append([i for _, row in segments for i in range(len(row))])
        ids.append([number for number, row in segments for _ in row])
        sizes += [len(row) for _, row in segments]
    return values, positions, ids, [0, *itertools.accumulate(sizes)], max(sizes, default=0)


def split(rows, max_length):
    """The pieces, and the row that each came from."""
    starts = [(i, s) for i, row in enumerate(rows) for s in range(0, len(row) or 1, max_length)]
    return [rows[i][s : s + max_length] for i, s in starts], [i for i, _ in starts]


def sequences_in(row, positions):
    """The parts of a row that is a pack already. One ends where the positions stop counting up."""
    starts = [i for i in range(len(row)) if i == 0 or positions[i] != positions[i - 1] + 1]
    return [row[start:stop] for start, stop in zip(starts, [*starts[1:], len(row)])] or [[]]
