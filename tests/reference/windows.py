"""Sliding windows and blocks, the slow and obvious way."""

from itertools import accumulate


def window_starts(lengths, size, stride=1, dilation=1):
    firsts = accumulate(lengths, initial=0)
    span = (size - 1) * dilation + 1
    return [at + s for at, n in zip(firsts, lengths) for s in range(0, n - span + 1, stride)]


def windows(
    lengths, size, *, lead=0, horizon=1, stride=1, dilation=1, valid=None, times=None, step=None
):
    """`(series, the window's steps, its target's steps)` for every window."""
    found = []
    for series, length in enumerate(lengths):
        for start in range(0, length, stride):
            x = [start + k * dilation for k in range(size)]
            y = [x[-1] + lead + k for k in range(horizon)]
            touched = range(start, y[-1] + 1)
            if y[-1] >= length or (valid and not all(valid[series][t] for t in touched)):
                continue
            if step and any(times[series][t + 1] - times[series][t] > step for t in touched[:-1]):
                continue
            found.append((series, x, y))
    return found


def blocks(rows, size, overlap=0):
    """The blocks, and the tokens after the last."""
    stream = [token for row in rows for token in row]
    starts = range(0, len(stream) - size + 1, size - overlap)
    return [stream[s : s + size] for s in starts], stream[starts[-1] + size if starts else 0 :]
