# The packing kernels. Patterns are `(offsets, bins, repeats)`, as csrc/patterns.h describes.


cdef extern from "patterns.h" nogil:
    ctypedef struct fb_histogram:
        const int64_t *lengths
        const int64_t *counts
        int64_t bins
    ctypedef struct fb_capacity:
        int64_t tokens
        int64_t rows
    ctypedef struct fb_patterns:
        int64_t *offsets
        int64_t *bins
        int64_t *repeats
        int64_t count
        int64_t pattern_limit
        int64_t entry_limit
    ctypedef struct fb_packs:
        int64_t *indices
        int64_t *offsets
        int64_t *widths
        int64_t *costs
        int64_t rows
        int64_t packs

    void fb_free_patterns(fb_patterns *patterns)
    fb_status fb_best_fit(fb_histogram, fb_capacity, fb_patterns start, fb_patterns *out)
    int64_t fb_least_packs(fb_histogram, fb_capacity)
    fb_status fb_expand_patterns(
        fb_histogram, fb_patterns, int64_t tokens, fb_items order, const uint64_t *key, fb_packs,
        fb_threads,
    )


cdef extern from "cutting_stock.h" nogil:
    fb_status fb_fill_exactly(
        fb_histogram, fb_capacity, int64_t steps, int64_t *left, fb_patterns *out
    )
    fb_status fb_fill_rows(
        fb_histogram, fb_capacity, int64_t steps, int64_t *left, fb_patterns *out
    )
    fb_status fb_fill_slots(fb_histogram, fb_patterns slots, int64_t *left, fb_patterns *out)
    fb_status fb_price_patterns(
        fb_histogram, fb_capacity, int64_t threshold, int64_t *most, fb_patterns *out
    )


cdef extern from "next_fit.h" nogil:
    int64_t fb_next_fit(fb_ints, fb_capacity, int64_t *offsets, int64_t *costs, int64_t *least)


cdef fb_patterns NO_PATTERNS = fb_patterns(NULL, NULL, NULL, 0, 0, 0)


cdef fb_histogram histogram_of(cnp.ndarray lengths, cnp.ndarray counts) except *:
    if len(lengths) != len(counts):
        raise ValueError("expected one count for each length")
    return fb_histogram(int64_data(lengths), int64_data(counts), len(lengths))


cdef fb_capacity capacity_of(capacity) except *:
    tokens, rows = capacity
    if tokens < 1 or rows < 1:
        raise ValueError("expected room for a token and a row")
    return fb_capacity(tokens, rows)


cdef fb_patterns patterns_of(patterns, int64_t bin_count) except *:
    offsets, bins, repeats = patterns
    cdef fb_patterns p = fb_patterns(
        int64_data(offsets), int64_data(bins), int64_data(repeats), len(repeats), 0, 0
    )
    cdef int64_t i, entries = len(bins)
    cdef bint bad = len(offsets) != p.count + 1 or p.offsets[0] or p.offsets[p.count] != entries
    for i in range(0 if bad else p.count):
        bad |= p.offsets[i] >= p.offsets[i + 1] or p.repeats[i] < 1
    for i in range(entries):
        bad |= not 0 <= p.bins[i] < bin_count
    if bad:
        raise ValueError("expected patterns that each hold rows of the histogram")
    return p


cdef cnp.ndarray copy_of(const int64_t *data, int64_t count):
    cdef cnp.ndarray array = new_int64(count)
    memcpy(cnp.PyArray_DATA(array), data, count * sizeof(int64_t))
    return array


cdef tuple patterns_to_arrays(fb_status status, fb_patterns *made):
    """Copies out the patterns that a kernel allocated, and frees them."""
    try:
        if status.code == FB_TOO_LONG:
            raise ValueError(f"pattern {status.at} does not fit in a pack")
        check(status)
        return (
            copy_of(made.offsets, made.count + 1),
            copy_of(made.bins, made.offsets[made.count]),
            copy_of(made.repeats, made.count),
        )
    finally:
        fb_free_patterns(made)


def best_fit(lengths, counts, capacity, start=None):
    """Best-fit decreasing, into the packs of the patterns `start` first."""
    cdef fb_histogram histogram = histogram_of(lengths, counts)
    cdef fb_capacity limits = capacity_of(capacity)
    cdef fb_patterns opened = NO_PATTERNS, made = NO_PATTERNS
    if start is not None:
        opened = patterns_of(start, histogram.bins)
    thread_state = release_gil_if_large(histogram.bins * 64)
    status = fb_best_fit(histogram, limits, opened, &made)
    reacquire_gil(thread_state)
    return patterns_to_arrays(status, &made)


def fill_packs(lengths, counts, capacity, int64_t steps, bint by_rows=False):
    """`(patterns, counts left)` after `steps` of filling packs completely, in tokens or rows."""
    cdef fb_histogram histogram = histogram_of(lengths, counts)
    cdef fb_capacity limits = capacity_of(capacity)
    cdef fb_patterns made = NO_PATTERNS
    cdef cnp.ndarray left = new_int64(histogram.bins)
    with nogil:
        if by_rows:
            status = fb_fill_rows(histogram, limits, steps, data_of(left), &made)
        else:
            status = fb_fill_exactly(histogram, limits, steps, data_of(left), &made)
    return patterns_to_arrays(status, &made), left


def fill_slots(lengths, counts, slots):
    """`(patterns, counts left)` after each entry of `slots` takes the longest row that fits it."""
    cdef fb_histogram histogram = histogram_of(lengths, counts)
    cdef fb_patterns offered = patterns_of(slots, histogram.bins), made = NO_PATTERNS
    cdef cnp.ndarray left = new_int64(histogram.bins)
    with nogil:
        status = fb_fill_slots(histogram, offered, data_of(left), &made)
    return patterns_to_arrays(status, &made), left


def price_patterns(lengths, prices, capacity, int64_t threshold):
    """`(the most that a pack is worth, patterns worth over threshold)`; see `fb_price_patterns`."""
    cdef fb_histogram priced = histogram_of(lengths, prices)
    cdef fb_capacity limits = capacity_of(capacity)
    cdef fb_patterns made = NO_PATTERNS
    cdef int64_t most = 0
    with nogil:
        status = fb_price_patterns(priced, limits, threshold, &most, &made)
    patterns = patterns_to_arrays(status, &made)
    return most, patterns


def least_packs(lengths, counts, capacity):
    """A number of packs that no packing can go below."""
    return fb_least_packs(histogram_of(lengths, counts), capacity_of(capacity))


def expand_patterns(lengths, counts, patterns, int64_t tokens, cnp.ndarray order not None, key):
    """`(indices, offsets, widths, costs)` of the packs, shuffled unless `key` is None."""
    cdef fb_histogram histogram = histogram_of(lengths, counts)
    cdef fb_patterns layout = patterns_of(patterns, histogram.bins)
    cdef int64_t i, packs = 0, rows = len(order)
    for i in range(layout.count):
        packs += layout.repeats[i]
    indices, offsets = new_int64(rows), new_int64(packs + 1)
    widths, costs = new_int64(packs), new_int64(packs)
    cdef fb_packs out = fb_packs(
        int64_data(indices), int64_data(offsets), int64_data(widths), int64_data(costs), rows, packs
    )
    cdef fb_items items = order_of(order)
    cdef uint64_t bits = key or 0
    cdef const uint64_t *given = NULL if key is None else &bits
    cdef fb_threads threads = threads_for(rows * 16)
    thread_state = release_gil_if_large(rows * 16)
    status = fb_expand_patterns(histogram, layout, tokens, items, given, out, threads)
    reacquire_gil(thread_state)
    if status.code == FB_CHANGED:
        raise ValueError("expected patterns that hold every row once")
    check(status)
    return indices, offsets, widths, costs


def next_fit(cnp.ndarray lengths, capacity):
    """`(offsets, costs, lower bound)` of packing the rows in their own order."""
    cdef fb_ints ints = ints_of(lengths)
    cdef fb_capacity limits = capacity_of(capacity)
    cdef object offsets = new_int64(ints.count + 1), costs = new_int64(ints.count + 1)
    cdef int64_t *offset_data = int64_data(offsets)
    cdef int64_t *cost_data = int64_data(costs)
    cdef int64_t least = 0
    cdef int64_t packs
    thread_state = release_gil_if_large(ints.count * 16)
    packs = fb_next_fit(ints, limits, offset_data, cost_data, &least)
    reacquire_gil(thread_state)
    offsets.resize(packs + 1, refcheck=False)
    costs.resize(packs, refcheck=False)
    return offsets, costs, least
