# Orders of rows: shuffled, sorted by length, or computed on demand.


cdef extern from "partition.h" nogil:
    ctypedef struct fb_items:
        void *data
        int width


cdef extern from "shuffle.h" nogil:
    int64_t FB_SHUFFLE_IN_PLACE
    fb_status fb_shuffled_range(int64_t count, uint64_t key, int64_t *order, fb_threads threads)
    fb_status fb_shuffle_ties(
        fb_items order, const int64_t *lengths, const int64_t *ends, int64_t runs, uint64_t key,
        void *spare, fb_threads threads,
    )


cdef extern from "sort.h" nogil:
    int64_t FB_COUNTING_SPAN
    int64_t FB_FEW_ROWS
    bint fb_sort_few(fb_ints lengths, bint descending, int64_t *order)
    int64_t fb_guess_span(fb_ints lengths)
    fb_status fb_counting_sort(
        fb_ints lengths, int64_t least, int64_t span, bint descending, fb_items order,
        int64_t *distinct, int64_t *ends, int64_t *runs, fb_threads threads,
    )
    fb_status fb_radix_sort(
        fb_ints lengths, int64_t least, int64_t most, bint descending, int64_t *order,
        int64_t *sorted, bint keep_sorted, fb_threads threads,
    )


cdef extern from "lazy.h" nogil:
    ctypedef struct fb_lazy:
        int64_t count
    void fb_lazy_init(fb_lazy *lazy, int64_t count, uint64_t key)
    void fb_lazy_apply(const fb_lazy *lazy, int64_t *values, int64_t count, fb_simd simd)


# From here on the lengths leave the cache, and a pass to find their range is worth saving.
cdef int64_t GUESS_FROM_ROWS = 1 << 16


cdef fb_items order_of(cnp.ndarray order) except *:
    cdef fb_ints ints = ints_of(order)
    if ints.width < 4:
        raise TypeError("expected row numbers of 32 or 64 bits")
    return fb_items(<void *>ints.data, ints.width)


cpdef cnp.ndarray shuffled_range(count, key):
    """`0..count-1` in the order that `key` gives."""
    cdef int64_t size = count
    cdef uint64_t bits = key
    cdef cnp.ndarray order = new_int64(size)
    cdef fb_threads threads = threads_for(size * 8)
    thread_state = release_gil_if_large(size * 8)
    status = fb_shuffled_range(size, bits, data_of(order), threads)
    reacquire_gil(thread_state)
    check(status)
    return order


@cython.final
cdef class Sorted:
    """Rows sorted by length, in runs: those up to `order[ends[r]]` have `lengths[r]`.

    Where `ends` is None, each run is one row.
    """

    cdef readonly cnp.ndarray order, lengths, ends


cdef bint sort_by_counting(
    Sorted result, fb_ints lengths, int64_t least, int64_t span, bint descending, bint narrow,
    fb_threads threads,
) except -1:
    """False if a length is outside the span."""
    cdef cnp.npy_intp count = lengths.count
    result.order = cnp.PyArray_EMPTY(1, &count, cnp.NPY_UINT32 if narrow else cnp.NPY_INT64, 0)
    result.lengths, result.ends = new_int64(span), new_int64(span)
    cdef fb_items order = order_of(result.order)
    cdef int64_t *distinct = int64_data(result.lengths)
    cdef int64_t *ends = int64_data(result.ends)
    cdef int64_t runs = 0
    thread_state = release_gil_if_large(count * 8)
    status = fb_counting_sort(
        lengths, least, span, descending, order, distinct, ends, &runs, threads
    )
    reacquire_gil(thread_state)
    if status.code == FB_CHANGED:
        result.order = result.lengths = result.ends = None
        return False
    check(status)
    # Fresh arrays that nothing else has seen, so they can be shortened in place.
    cnp.PyArray_DIMS(result.lengths)[0] = cnp.PyArray_DIMS(result.ends)[0] = runs
    return True


cdef int sort_by_radix(
    Sorted result, fb_ints lengths, int64_t least, int64_t most, bint descending, bint keep_sorted,
    fb_threads threads,
) except -1:
    result.order, result.lengths = new_int64(lengths.count), new_int64(lengths.count)
    cdef int64_t *order = int64_data(result.order)
    cdef int64_t *in_order = int64_data(result.lengths)
    thread_state = release_gil_if_large(lengths.count * 8)
    status = fb_radix_sort(
        lengths, least, most, descending, order, in_order, keep_sorted, threads
    )
    reacquire_gil(thread_state)
    return check(status)


cdef int64_t longest_run(Sorted result) except -1:
    cdef const int64_t *lengths = int64_data(result.lengths)
    cdef const int64_t *ends = int64_data(result.ends)
    cdef int64_t run, runs = len(result.lengths), start = 0, end, longest = 0
    for run in range(runs):
        if ends != NULL or run + 1 == runs or lengths[run] != lengths[run + 1]:
            end = ends[run] if ends != NULL else run + 1
            longest, start = max(longest, end - start), end
    return longest


cdef int shuffle_ties(Sorted result, uint64_t key, fb_threads threads) except -1:
    cdef fb_items order = order_of(result.order)
    cdef const int64_t *lengths = int64_data(result.lengths)
    cdef const int64_t *ends = int64_data(result.ends)
    cdef int64_t runs = len(result.lengths), count = len(result.order)
    cdef cnp.ndarray spare = None
    if count > FB_SHUFFLE_IN_PLACE:
        spare = new_int64((longest_run(result) * order.width + 7) // 8)
    cdef void *room = int64_data(spare)
    thread_state = release_gil_if_large(count * 8)
    status = fb_shuffle_ties(order, lengths, ends, runs, key, room, threads)
    reacquire_gil(thread_state)
    return check(status)


cdef Sorted sort_lengths(cnp.ndarray array, bint descending, key, bint narrow, bint keep_sorted):
    cdef Sorted result = Sorted.__new__(Sorted)
    cdef fb_ints lengths = ints_of(array)
    cdef fb_threads threads = threads_for(lengths.count * 8)
    cdef int64_t least = 0, most = 0, span = 0
    narrow = narrow and lengths.count <= UINT32_MAX
    if lengths.count >= GUESS_FROM_ROWS:
        span = fb_guess_span(lengths)
    if not (span and sort_by_counting(result, lengths, 0, span, descending, narrow, threads)):
        thread_state = release_gil_if_large(lengths.count * 8)
        status = fb_length_range(lengths, &least, &most, threads)
        reacquire_gil(thread_state)
        check_lengths(status, array)
        span = min(most - least, FB_COUNTING_SPAN) + 1
        if span > min(FB_COUNTING_SPAN, 4 * lengths.count):
            keep_sorted = keep_sorted or key is not None
            sort_by_radix(result, lengths, least, most, descending, keep_sorted, threads)
        elif not sort_by_counting(result, lengths, least, span, descending, narrow, threads):
            check(fb_status(FB_CHANGED, 0))
    if key is not None:
        shuffle_ties(result, key, threads)
    return result


def sorted_order(cnp.ndarray lengths, bint descending, key):
    """`np.argsort(lengths, kind="stable")`, and with a `key` each run of ties shuffled."""
    cdef fb_ints ints = ints_of(lengths)
    cdef cnp.ndarray order
    if key is None and ints.count <= FB_FEW_ROWS:
        order = new_int64(ints.count)
        if fb_sort_few(ints, descending, int64_data(order)):
            return order
    return sort_lengths(lengths, descending, key, False, False).order


def sort_rows(cnp.ndarray lengths, key, bint narrow):
    """Sorts ascending. With `narrow`, the order may come as uint32."""
    return sort_lengths(lengths, False, key, narrow, True)


@cython.final
cdef class Lazy:
    """A permutation of `0..count-1`, computed at each position. A `key` of None is the identity."""

    cdef fb_lazy lazy
    cdef bint is_identity

    def __cinit__(self, int64_t count, key):
        if count < 0:
            raise ValueError("count must be at least 0")
        self.is_identity, self.lazy.count = key is None, count
        if key is not None:
            fb_lazy_init(&self.lazy, count, key)

    cdef void apply(self, int64_t *values, int64_t count) noexcept:
        if not self.is_identity:
            thread_state = release_gil_if_large(count * 8)
            fb_lazy_apply(&self.lazy, values, count, simd())
            reacquire_gil(thread_state)

    def take(self, cnp.ndarray positions not None):
        """The values at `positions`, which count from the end if negative."""
        cdef const int64_t *wanted = int64_data(positions)
        cdef int64_t i, position, count = len(positions), limit = self.lazy.count
        cdef cnp.ndarray result = new_int64(count)
        cdef int64_t *values = int64_data(result)
        for i in range(count):
            position = wanted[i]
            if not -limit <= position < limit:
                raise IndexError(f"position {position} is out of range: there are {limit}")
            values[i] = position + limit if position < 0 else position
        self.apply(values, count)
        return result

    def between(self, int64_t start, int64_t stop):
        """The values at positions `start` to `stop`, cut off at the end like a slice."""
        start = min(max(start, 0), self.lazy.count)
        cdef int64_t i, count = min(max(stop, start), self.lazy.count) - start
        cdef cnp.ndarray result = new_int64(count)
        cdef int64_t *values = int64_data(result)
        for i in range(count):
            values[i] = start + i
        self.apply(values, count)
        return result
