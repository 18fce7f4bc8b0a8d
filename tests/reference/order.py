"""Seeded orders and greedy batches, in plain Python."""

import itertools
import math

WORD = 2**64
GOLDEN = 0x9E3779B97F4A7C15


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def subkey(key, part):
    return mix((mix((key + GOLDEN) % WORD) + (part + 1) * GOLDEN) % WORD)


def words(key):
    while True:
        key = (key + 0x2D358DCCAA6C78A5) % WORD
        high, low = divmod(key * (key ^ 0x8BB84B93962EACC9), WORD)
        yield high ^ low


def draw(stream, bounds):
    """One unbiased number below each of `bounds`, all from one word."""
    while True:
        word, drawn = next(stream), []
        for bound in bounds:
            number, word = divmod(word * bound, WORD)
            drawn.append(number)
        if word >= WORD % math.prod(bounds):
            return drawn


def fisher_yates(items, key):
    items, stream, i = list(items), words(key), 1
    while i < len(items):
        at_once = 3 if i + 3 <= min(len(items), 2**20) else 1
        for j in draw(stream, range(i + 1, i + 1 + at_once)):
            items[i], items[j] = items[j], items[i]
            i += 1
    return items


def shuffled(items, key):
    if len(items) <= 2**17:
        return fisher_yates(items, key)
    buckets = [[] for _ in range(min(2048, 2 ** math.ceil(math.log2(len(items) / 2**16))))]
    labels = (word >> shift for word in words(key) for shift in (0, 16, 32, 48))
    for item, label in zip(items, labels):
        buckets[label % len(buckets)].append(item)
    return [x for b, bucket in enumerate(buckets) for x in fisher_yates(bucket, subkey(key, b))]


def argsort(lengths, descending=False, key=None):
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=descending)
    if key is None:
        return order
    runs = itertools.groupby(order, lengths.__getitem__)
    return [row for length, ties in runs for row in shuffled(list(ties), subkey(key, length))]


def lazy_value(n, key, position):
    if n <= 1024:
        return fisher_yates(range(n), key)[position]

    def scramble(x, turn):
        x = (x ^ subkey(key, turn)) * 0x7FEB352D % 2**32
        return (x ^ x >> 15) * 0x846CA68B % 2**32

    lows = 2 ** (((n - 1).bit_length() + 1) // 2)
    highs = -(-n // lows)
    while True:
        high, low = divmod(position, lows)
        for turn in range(0, 8, 2):
            low = (low + (scramble(high, turn) * lows >> 32)) % lows
            high = (high + (scramble(low, turn + 1) * highs >> 32)) % highs
        position = high * lows + low
        if position < n:
            return position


def greedy_batches(order, columns, batch_size=None, budgets=None, multiple_of=1):
    def fits(rows):
        return len(rows) <= (batch_size or len(rows)) and all(
            len(rows) * max(1, *(column[row] for row in rows)) <= budget
            for column, budget in zip(columns, budgets or [])
        )

    batches = []
    while order:
        size = 1
        while size < len(order) and fits(order[: size + 1]):
            size += 1
        if size >= multiple_of:
            size -= size % multiple_of
        batches.append(order[:size])
        order = order[size:]
    return batches
