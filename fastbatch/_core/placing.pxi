# Binds the kernel that copies rows into an array, which padding, packing and `take` share.


cdef extern from "place.h" nogil:
    ctypedef struct fb_slots:
        char *values
        const fb_fill *fill
        const fb_cast *cast
        const int64_t *starts
        int64_t width
        bint left
        bint keeps_left
        int64_t limit
        char *mask
        int64_t mask_size

    fb_status fb_place_rows(
        const fb_batch *batch, const fb_slots *slots, fb_simd simd, fb_threads threads
    )


cdef extern from "rows.h" nogil:
    fb_status fb_longest_row(const fb_batch *batch, int64_t *lengths, int64_t *longest)


cdef enum:
    MAX_KEPT_SPANS = 2048  # with more rows, to find each again costs less than the memory does
    SHARED_FROM_BYTES = 64 * 1024  # less is copied before a second thread could begin


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(16)
cdef class Located:
    """Where a batch's rows of one column are, and the cast that they need, if any."""

    cdef object column
    cdef RowTable table
    cdef cnp.ndarray numbers  # of the rows in `table`, or None for all
    cdef fb_batch batch
    cdef const fb_cast *cast
    cdef fb_cast own_cast

    def __dealloc__(self):
        PyMem_Free(self.batch.spans)

    cdef bint cast_to(self, cnp.dtype dtype) except -1:
        """Sets `cast`, if the rows have another dtype. False if there is no compiled one."""
        if dtype is self.table.dtype or cnp.PyArray_EquivTypes(dtype, self.table.dtype):
            return True
        self.own_cast, self.cast = find_cast(self.table.dtype, dtype), &self.own_cast
        return self.own_cast.loop != NULL

    cdef int64_t measure(self, int64_t *lengths) except -1:
        """Starts to fetch the rows, writes their `lengths` unless NULL, and returns the longest."""
        cdef int64_t longest = 0
        if self.batch.spans == NULL and self.batch.count <= MAX_KEPT_SPANS:
            self.batch.spans = <fb_span *>allocate(self.batch.count * sizeof(fb_span))
        thread_state = release_gil_if_large(min(self.batch.count, INT32_MAX) * 8)
        status = fb_longest_row(&self.batch, lengths, &longest)
        reacquire_gil(thread_state)
        self.table.check(status, self.batch.indices)
        return longest


cdef inline Located locate_rows(RowTable table, cnp.ndarray numbers):
    """Rows `numbers` of `table`, or all."""
    cdef Located rows = Located.__new__(Located)
    cdef const int64_t *indices = int64_data(numbers)
    cdef int64_t count = table.rows.count if numbers is None else numbers.shape[0]
    rows.batch = fb_batch(&table.rows, indices, count, NULL)
    rows.table, rows.numbers = table, numbers
    return rows


cdef inline fb_slots slots_in(
    cnp.ndarray values, const fb_fill *fill, const fb_cast *cast
) noexcept:
    """Slots for whole rows, without a mask. The caller sets their `starts` or their `width`."""
    return fb_slots(values.data, fill, cast, NULL, 0, False, False, INT64_MAX, NULL, 1)


cdef inline fb_status place_rows(
    const fb_batch *batch, const fb_slots *slots, int64_t size, bint detects_loops
) except *:
    """Runs the kernel on slots of `size` bytes in all."""
    cdef fb_threads threads = threads_for(size, detects_loops and size >= SHARED_FROM_BYTES)
    thread_state = release_gil_if_large(size)
    status = fb_place_rows(batch, slots, simd(), threads)
    reacquire_gil(thread_state)
    return status


def join_rows(
    RowTable first not None, RowTable second not None, cnp.ndarray indices,
    cnp.dtype dtype not None,
):
    """A table of rows `indices`, or all, of `first`, each followed by the same row of `second`.

    None if there is no compiled cast to `dtype`, or a value does not fit.
    """
    cdef Located heads = locate_rows(first, indices), tails = locate_rows(second, indices), part
    cdef int64_t count = heads.batch.count
    if tails.batch.count != count or first.step_shape != second.step_shape:
        raise ValueError("expected two tables with as many rows, and steps of one shape")
    if not (heads.cast_to(dtype) and tails.cast_to(dtype)):
        return None
    cdef cnp.ndarray head_lengths = new_vector(count, INT64), offsets = new_vector(count + 1, INT64)
    cdef int64_t *bounds = data_of(offsets)
    heads.measure(data_of(head_lengths))
    tails.measure(bounds + 1)
    bounds[0] = 0
    cdef int64_t i, length = 0
    for i in range(count):
        if (
            add_overflows(data_of(head_lengths)[i], bounds[i + 1], &length)
            or add_overflows(bounds[i], length, &bounds[i + 1])
        ):
            check(fb_status(FB_OVERFLOW, i))

    cdef cnp.npy_intp steps = bounds[count]
    cdef cnp.ndarray values = first.new_steps(1, &steps, dtype)
    cdef fb_fill zero = fb_zero_fill(dtype.itemsize)
    cdef fb_slots slots
    for part in (heads, tails):  # both go into the same slots, the tails at their right end
        slots = slots_in(values, &zero, part.cast)
        slots.starts, slots.left, slots.keeps_left = bounds, part is tails, part is tails
        status = place_rows(&part.batch, &slots, cnp.PyArray_NBYTES(values), False)
        if status.code == FB_OVERFLOW:
            return None
        check(status)
    return RowTable((values,), (offsets,), dtype, first.step_shape)
