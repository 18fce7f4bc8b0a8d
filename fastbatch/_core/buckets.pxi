# Length buckets: choosing their bounds, and finding each row's.


cdef extern from "buckets.h" nogil:
    fb_status fb_cheapest_buckets(
        const int64_t *lengths, const int64_t *ends, int64_t bins, uint64_t penalty_high,
        uint64_t penalty_low, int64_t *cuts, int64_t *buckets,
    )
    fb_status fb_find_buckets(
        fb_ints lengths, const int64_t *bounds, uint32_t count, uint32_t *found, fb_threads threads
    )


def cheapest_buckets(cnp.ndarray lengths not None, cnp.ndarray ends not None, penalty):
    """Cuts a histogram's bins for the least slots plus `penalty + 1/2` for each bucket."""
    cdef const int64_t *length_data = int64_data(lengths)
    cdef const int64_t *end_data = int64_data(ends)
    cdef int64_t buckets = 0, bins = len(lengths)
    if len(ends) != bins:
        raise ValueError("expected one end for each length")
    cdef uint64_t high = penalty >> 64, low = penalty & 0xFFFFFFFFFFFFFFFF
    cdef cnp.ndarray cuts = new_int64(bins + 1)
    thread_state = release_gil_if_large(bins * 64)
    status = fb_cheapest_buckets(
        length_data, end_data, bins, high, low, data_of(cuts), &buckets
    )
    reacquire_gil(thread_state)
    check(status)
    return cuts[:buckets + 1].copy()


def find_buckets(cnp.ndarray lengths, cnp.ndarray bounds not None):
    """`np.searchsorted(bounds, lengths)`, as uint32. Refuses a negative length."""
    cdef fb_ints ints = ints_of(lengths)
    cdef const int64_t *bound_data = int64_data(bounds)
    cdef int64_t count = len(bounds)
    if count > UINT32_MAX:
        raise ValueError(f"there can be at most 2**32 - 1 buckets, not {count}")
    cdef cnp.npy_intp rows = ints.count
    cdef cnp.ndarray found = cnp.PyArray_EMPTY(1, &rows, cnp.NPY_UINT32, 0)
    cdef fb_threads threads = threads_for(rows * 8)
    thread_state = release_gil_if_large(rows * 8)
    status = fb_find_buckets(ints, bound_data, count, <uint32_t *>found.data, threads)
    reacquire_gil(thread_state)
    check_lengths(status, lengths)
    return found


def cut_buckets(
    cnp.ndarray bounds not None, cnp.ndarray ends not None, int64_t max_rows, int64_t max_tokens
):
    """`(offsets, widths)` of the batches from the buckets up to `ends`; 0 is no `max_tokens`."""
    cdef const int64_t *bound_data = int64_data(bounds)
    cdef const int64_t *end_data = int64_data(ends)
    cdef int64_t bucket, buckets = len(bounds), batch = 0, row = 0
    if len(ends) != buckets:
        raise ValueError("expected one end for each bound")
    cdef cnp.ndarray sizes = new_int64(buckets)
    cdef int64_t *size_data = int64_data(sizes)
    for bucket in range(buckets):
        size_data[bucket] = max_rows
        if max_tokens:
            size_data[bucket] = min(max_rows, max_tokens // max(bound_data[bucket], 1))
        if size_data[bucket] < 1 or end_data[bucket] <= row:
            raise ValueError("expected buckets that have rows, and room for one")
        batch += (end_data[bucket] - row - 1) // size_data[bucket] + 1
        row = end_data[bucket]

    cdef cnp.ndarray offsets = new_int64(batch + 1), widths = new_int64(batch)
    cdef int64_t *offset_data = int64_data(offsets)
    cdef int64_t *width_data = int64_data(widths)
    offset_data[0] = batch = row = 0
    for bucket in range(buckets):
        while row < end_data[bucket]:
            row += min(size_data[bucket], end_data[bucket] - row)
            width_data[batch] = bound_data[bucket]
            batch += 1
            offset_data[batch] = row
    return offsets, widths


def batch_slots(cnp.ndarray offsets not None, cnp.ndarray widths not None):
    """`np.diff(offsets) * widths`, or 2**63 - 1 where that is less."""
    cdef int64_t batch, rows, batches = len(widths)
    if len(offsets) != batches + 1:
        raise ValueError("expected one width for each batch")
    cdef const int64_t *offset_data = int64_data(offsets)
    cdef const int64_t *width_data = int64_data(widths)
    cdef cnp.ndarray slots = new_int64(batches)
    cdef int64_t *slot_data = int64_data(slots)
    for batch in range(batches):
        rows = offset_data[batch + 1] - offset_data[batch]
        if mul_overflows(rows, width_data[batch], &slot_data[batch]):
            slot_data[batch] = INT64_MAX
    return slots
