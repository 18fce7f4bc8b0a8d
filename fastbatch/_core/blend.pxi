# Draws from several sources in given shares.


cdef extern from "blend.h" nogil:
    ctypedef struct fb_blend:
        int64_t count
        const double *periods
        int64_t *drawn

    int64_t fb_blend_time(fb_blend blend)
    fb_status fb_blend_draws(
        fb_blend blend, int64_t count, int64_t *sources, int64_t *turns, fb_simd simd
    )
    void fb_blend_jump(fb_blend blend, int64_t time)
    void fb_cycle_rows(
        int64_t size, uint64_t key, int64_t first, int64_t count, int64_t *rows, fb_simd simd
    )


cdef int64_t DRAWS_BETWEEN_SIGNALS = 1 << 20


cdef cnp.ndarray own_copy(values, int type_number):
    return cnp.PyArray_FROMANY(
        values, type_number, 1, 1, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY
    )


@cython.final
cdef class Blender:
    """A blend in which source `s` has a share of `1 / periods[s]`, and was drawn `drawn[s]` times.

    It is for one thread at a time.
    """

    cdef fb_blend blend
    cdef cnp.ndarray periods, counts

    def __cinit__(self, periods, drawn=None):
        self.periods = own_copy(periods, cnp.NPY_DOUBLE)
        cdef cnp.npy_intp s, count = len(self.periods)
        if drawn is None:
            self.counts = cnp.PyArray_ZEROS(1, &count, cnp.NPY_INT64, 0)
        else:
            self.counts = own_copy(drawn, cnp.NPY_INT64)
        if not 0 < count == len(self.counts):
            raise ValueError("expected a period and a count for each source")
        self.blend = fb_blend(count, <double *>self.periods.data, data_of(self.counts))
        for s in range(count):
            if not self.blend.periods[s] >= 1 or self.blend.drawn[s] < 0:
                raise ValueError("expected periods of at least 1, and counts of at least 0")

    @property
    def drawn(self):
        """How often each source has been drawn."""
        return tuple(self.counts.tolist())

    cdef int advance(self, int64_t count, int64_t *sources, int64_t *turns) except -1:
        cdef int64_t piece
        while count > 0:
            piece = min(DRAWS_BETWEEN_SIGNALS, count)
            thread_state = release_gil_if_large(piece * 16)
            status = fb_blend_draws(self.blend, piece, sources, turns, simd())
            reacquire_gil(thread_state)
            check(status)
            PyErr_CheckSignals()
            count -= piece
            if sources != NULL:
                sources, turns = sources + piece, turns + piece
        return 0

    cpdef seek(self, int64_t time):
        """Moves on until `time` draws have been made in all."""
        if time > fb_blend_time(self.blend):
            fb_blend_jump(self.blend, time)
            self.advance(time - fb_blend_time(self.blend), NULL, NULL)

    cpdef tuple draw(self, int64_t count):
        """The source of each of the next draws, and its turn: how many it had given before."""
        cdef cnp.ndarray sources = new_int64(count), turns = new_int64(count)
        self.advance(count, data_of(sources), data_of(turns))
        return sources, turns


cdef int list_rows(
    int64_t size, uint64_t key, int64_t turn, int64_t count, int64_t *rows
) except -1:
    cdef int64_t start = 0, piece
    while start < count:
        piece = min(DRAWS_BETWEEN_SIGNALS, count - start)
        thread_state = release_gil_if_large(piece * 8)
        fb_cycle_rows(size, key, turn + start, piece, rows + start, simd())
        reacquire_gil(thread_state)
        PyErr_CheckSignals()
        start += piece
    return 0


cdef int shuffle_turns(
    fb_blend blend, const int64_t *before, const int64_t *numbers, const int64_t *sizes,
    uint64_t key, int64_t count, const int64_t *sources, int64_t *turns,
) except -1:
    """Replaces each draw's turn, from those `before` on, by the row that its source gives then."""
    # Each source's rows in the order it gives them, and where its turn 0 would be among those.
    cdef cnp.ndarray listed = new_int64(count), starts = new_int64(blend.count)
    cdef int64_t *rows = data_of(listed)
    cdef int64_t *first = data_of(starts)
    cdef int64_t i, s, given, start = 0
    for s in range(blend.count):
        first[s], given = start - before[s], blend.drawn[s] - before[s]
        list_rows(sizes[s], fb_subkey(key, numbers[s]), before[s], given, rows + start)
        start += given
    thread_state = release_gil_if_large(count * 16)
    for i in range(count):
        turns[i] = rows[first[sources[i]] + turns[i]]
    reacquire_gil(thread_state)
    return 0


def blend_draws(numbers, sizes, periods, int64_t start, int64_t count, key):
    """`(source, row)` of `count` draws, from draw `start` on.

    Source `numbers[s]` has `sizes[s]` rows and a share of `1 / periods[s]`.
    """
    cdef Blender blender = Blender(periods)
    cdef cnp.ndarray own_numbers = own_copy(numbers, cnp.NPY_INT64)
    cdef cnp.ndarray own_sizes = own_copy(sizes, cnp.NPY_INT64)
    cdef const int64_t *number = data_of(own_numbers)
    cdef const int64_t *size = data_of(own_sizes)
    cdef int64_t i, k = blender.blend.count
    if not k == len(own_numbers) == len(own_sizes) or min(own_sizes.tolist()) < 1:
        raise ValueError("expected a number, a positive size and a period for each source")

    blender.seek(start)
    cdef cnp.ndarray sources, rows, before = own_copy(blender.counts, cnp.NPY_INT64)
    sources, rows = blender.draw(count)
    cdef int64_t *source = data_of(sources)
    cdef int64_t *row = data_of(rows)
    if key is not None:
        shuffle_turns(blender.blend, data_of(before), number, size, key, count, source, row)

    cdef bint is_done = True
    for i in range(k):
        is_done &= number[i] == i and (key is not None or blender.blend.drawn[i] <= size[i])
    if not is_done:
        thread_state = release_gil_if_large(count * 16)
        for i in range(count):
            if row[i] >= size[source[i]]:
                row[i] %= size[source[i]]
            source[i] = number[source[i]]
        reacquire_gil(thread_state)
    return sources, rows
