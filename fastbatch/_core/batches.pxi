# Cuts ordered rows into batches, and measures batches.


cdef extern from "batches.h" nogil:
    ctypedef struct fb_length_runs:
        const int64_t *lengths
        const int64_t *ends
        int64_t count
        int columns

    ctypedef struct fb_limits:
        int64_t max_rows
        int64_t multiple_of
        const int64_t *max_tokens

    int64_t fb_cut_batches(fb_length_runs runs, fb_limits limits, int64_t *offsets, int64_t *costs)
    void fb_gather_batches(
        fb_items order, const int64_t *offsets, const int64_t *chosen, int64_t count,
        int64_t *indices, int64_t *new_offsets, fb_threads threads,
    )
    fb_status fb_scatter_batches(
        const int64_t *indices, const int64_t *sizes, const int64_t *starts, int64_t count,
        fb_items numbers, int64_t rows, int64_t *out,
    )
    void fb_jitter(fb_ints lengths, int64_t scale, double jitter, uint64_t key, int64_t *keys)
    fb_status fb_measure_batches(
        fb_ints lengths, const int64_t *indices, int64_t index_count, const int64_t *offsets,
        int64_t count, int64_t *tokens, int64_t *longest, fb_threads threads,
    )


# Up to this many rows, room for a batch for each is cheaper than a pass to count the batches.
cdef int64_t UNCOUNTED_ROWS = 4096


def cut_batches(
    cnp.ndarray lengths not None, cnp.ndarray ends, int columns, int64_t max_rows,
    int64_t multiple_of, tuple max_tokens,
):
    """The `(offsets, costs)` of greedy batches over runs of rows, each with `columns` lengths.

    The arrays must be the caller's own, as from `sort_rows`, and the limits at least 1.
    """
    cdef fb_length_runs runs = fb_length_runs(
        int64_data(lengths), int64_data(ends), len(lengths) // columns, columns
    )
    cdef cnp.ndarray budgets = None if max_tokens is None else as_int64(max_tokens, "max_tokens")
    cdef fb_limits limits = fb_limits(max_rows, multiple_of, int64_data(budgets))
    cdef int64_t count = runs.ends[runs.count - 1] if runs.ends and runs.count else runs.count
    if count > UNCOUNTED_ROWS:
        thread_state = release_gil_if_large(runs.count * 8)
        count = fb_cut_batches(runs, limits, NULL, NULL)
        reacquire_gil(thread_state)

    cdef cnp.ndarray offsets = new_int64(count + 1), costs = new_int64(count)
    thread_state = release_gil_if_large((runs.count + count) * 8)
    count = fb_cut_batches(runs, limits, data_of(offsets), data_of(costs))
    reacquire_gil(thread_state)
    # Fresh arrays that nothing else has seen, so they can be shortened in place.
    cnp.PyArray_DIMS(offsets)[0], cnp.PyArray_DIMS(costs)[0] = count + 1, count
    return offsets, costs


cdef tuple copy_batches(cnp.ndarray order, cnp.ndarray offsets, cnp.ndarray chosen, int64_t rows):
    """`(indices, offsets)` of the batches `chosen`, which hold that many `rows`."""
    cdef fb_items items = order_of(order)
    cdef const int64_t *bounds = int64_data(offsets)
    cdef const int64_t *chosen_data = int64_data(chosen)
    cdef int64_t count = len(chosen)
    cdef cnp.ndarray indices = new_int64(rows), new_offsets = new_int64(count + 1)
    cdef fb_threads threads = threads_for(rows * 8)
    thread_state = release_gil_if_large(rows * 8)
    fb_gather_batches(
        items, bounds, chosen_data, count, data_of(indices), data_of(new_offsets), threads
    )
    reacquire_gil(thread_state)
    return indices, new_offsets


def take_batches(
    cnp.ndarray order not None, cnp.ndarray offsets not None, cnp.ndarray chosen not None
):
    """`(indices, offsets)` of the batches `chosen`. The arrays are the caller's own."""
    cdef const int64_t *bounds = int64_data(offsets)
    cdef const int64_t *chosen_data = int64_data(chosen)
    cdef int64_t at, batch, rows = 0, count = len(offsets) - 1, end = len(order)
    for at in range(len(chosen)):
        batch = chosen_data[at]
        if not (0 <= batch < count and 0 <= bounds[batch] <= bounds[batch + 1] <= end):
            raise IndexError(f"batch {batch} is out of range")
        rows += bounds[batch + 1] - bounds[batch]
    return copy_batches(order, offsets, chosen, rows)


def shuffle_batches(cnp.ndarray order, cnp.ndarray offsets not None, cnp.ndarray costs, key):
    """`(indices, offsets, costs)` of the batches from `cut_batches`, in a random order."""
    cdef int64_t count = len(offsets) - 1
    cdef cnp.ndarray chosen = shuffled_range(count, key)
    cdef int64_t *chosen_data = int64_data(chosen)
    indices, new_offsets = copy_batches(order, offsets, chosen, int64_data(offsets)[count])
    cdef const int64_t *costs_data = int64_data(costs)
    cdef int64_t batch
    for batch in range(count):
        chosen_data[batch] = costs_data[chosen_data[batch]]
    return indices, new_offsets, chosen


cdef cnp.ndarray sizes_of_batches(list indices, list offsets):
    """The number of rows in each batch of several plans, which it checks."""
    cdef cnp.ndarray sizes = new_int64(sum([max(len(each) - 1, 0) for each in offsets]))
    cdef int64_t *size = data_of(sizes)
    cdef const int64_t *bounds
    cdef int64_t batch, start, stop, rows
    for own_indices, own_offsets in zip(indices, offsets):
        bounds, start, rows = int64_data(own_offsets), 0, len(own_indices)
        for batch in range(len(own_offsets) - 1):
            stop = bounds[batch + 1]
            if not start <= stop <= rows:
                raise ValueError(f"the offsets of batch {batch} go backwards or past the indices")
            size[0], start = stop - start, stop
            size += 1
    return sizes


def join_batches(list indices not None, list offsets not None, list numbers, key):
    """`(indices, offsets, order)` of the batches of several plans, shuffled unless `key` is None.

    Batch `b` of the result is batch `order[b]` of the plans in turn. With `numbers`, row `i` of
    plan `p` becomes `numbers[p][i]`. Each row is copied once, straight to its place.
    """
    cdef cnp.ndarray sizes = sizes_of_batches(indices, offsets)
    cdef int64_t batch, rows = 0, count = len(sizes)
    cdef cnp.ndarray order = (
        np.arange(count, dtype=INT64) if key is None else shuffled_range(count, key)
    )
    cdef cnp.ndarray starts = new_int64(count), new_offsets = new_int64(count + 1)
    cdef const int64_t *size = data_of(sizes)
    cdef int64_t *start = data_of(starts)
    for batch in range(count):
        data_of(new_offsets)[batch] = start[data_of(order)[batch]] = rows
        rows += size[data_of(order)[batch]]
    data_of(new_offsets)[count] = rows

    cdef cnp.ndarray joined = new_int64(rows)
    cdef const int64_t *own
    cdef fb_items names = fb_items(NULL, 0)
    for plan in range(len(offsets)):
        own, count = int64_data(indices[plan]), max(len(offsets[plan]) - 1, 0)
        if numbers is not None:
            names, rows = order_of(numbers[plan]), len(numbers[plan])
        thread_state = release_gil_if_large(len(indices[plan]) * 8)
        status = fb_scatter_batches(own, size, start, count, names, rows, data_of(joined))
        reacquire_gil(thread_state)
        if status.code == FB_BAD_INDEX:
            raise IndexError(f"the plan has row {own[status.at]}, but there are {rows} rows")
        size, start = size + count, start + count
    return joined, new_offsets, order


def jittered(cnp.ndarray lengths, int64_t scale, double jitter, uint64_t key):
    """`lengths * scale`, each off by a random share of up to `jitter`, which is at most 1."""
    cdef fb_ints ints = ints_of(lengths)
    cdef cnp.ndarray keys = new_int64(ints.count)
    thread_state = release_gil_if_large(ints.count * 8)
    fb_jitter(ints, scale, jitter, key, data_of(keys))
    reacquire_gil(thread_state)
    return keys


def measure_batches(cnp.ndarray lengths, cnp.ndarray indices, cnp.ndarray offsets):
    """`(tokens, longest)`: the sum and the greatest of the lengths in each batch."""
    cdef fb_ints ints = ints_of(lengths)
    cdef const int64_t *rows = int64_data(indices)
    cdef const int64_t *bounds = int64_data(offsets)
    cdef int64_t row_count = len(indices), count = len(offsets) - 1
    cdef cnp.ndarray tokens = new_int64(count), longest = new_int64(count)
    cdef fb_threads threads = threads_for(row_count * 8)
    thread_state = release_gil_if_large(row_count * 8)
    status = fb_measure_batches(
        ints, rows, row_count, bounds, count, data_of(tokens), data_of(longest), threads
    )
    reacquire_gil(thread_state)
    if status.code == FB_BAD_INDEX:
        raise IndexError(f"the plan has row {rows[status.at]}, but there are {ints.count} lengths")
    if status.code == FB_BAD_OFFSETS:
        raise ValueError(f"the offsets of batch {status.at} go backwards or past the indices")
    check_lengths(status, lengths)
    return tokens, longest
