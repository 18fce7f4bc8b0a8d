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
# A smaller share never comes due either, and its period could be too large for a float.
cdef double LEAST_SHARE = 1e-200


cpdef double as_weight(weight, source) except -1:
    """The entry `weights[source]`, checked."""
    cdef double share = INFINITY
    if isinstance(weight, bool) or not (type(weight) is float or isinstance(weight, (int, Real))):
        raise TypeError(f"weights[{source!r}] must be a number, not {type(weight).__name__}")
    try:
        share = float(weight)
    except OverflowError:
        pass
    if not 0 <= share < INFINITY:
        raise ValueError(f"weights[{source!r}] must be finite and at least 0, not {share}")
    return share


def as_weights(weights, Py_ssize_t count, str sources):
    """A checked weight for each of the `count` entries of the argument `sources`."""
    if cnp.PyArray_CheckExact(weights):
        weights = weights.tolist()
    elif hasattr(weights, "__array__"):
        weights = np.asanyarray(weights).tolist()
    if not isinstance(weights, (list, Sequence)) or isinstance(weights, (str, bytes)):
        raise TypeError(f"weights must be a sequence of numbers, not {type(weights).__name__}")
    cdef tuple given = tuple(weights) if len(weights) == count else None
    if given is None or len(given) != count:
        raise ValueError(
            f"{sources} and weights must have one entry for each source, "
            f"not {count} and {len(weights)}"
        )
    return [as_weight(given[source], source) for source in range(count)]


cpdef list periods_of(list weights):
    """How many draws lie between two of each source, on average, for positive weights."""
    cdef double weight, share, most = 0
    for weight in weights:
        most = max(most, weight)
    cdef list shares = [weight / most for weight in weights]
    cdef double total = math.fsum(shares)  # which is exact, so the same on every machine
    return [total / max(share, LEAST_SHARE) for share in shares]


@cython.final
cdef class Blender:
    """A blend in which source `s` has a share of `1 / periods[s]`, and was drawn `drawn[s]` times.

    It is for one thread at a time.
    """

    cdef fb_blend blend
    cdef cnp.ndarray periods, counts

    def __cinit__(self, periods, drawn=None):
        cdef cnp.npy_intp s, count = len(periods)
        self.periods = cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0)
        for s in range(count):
            (<double *>self.periods.data)[s] = periods[s]
        if drawn is None:
            self.counts = cnp.PyArray_ZEROS(1, &count, cnp.NPY_INT64, 0)
        else:
            self.counts = np.array(drawn, np.int64)
        if not 0 < count == len(self.counts):
            raise ValueError("expected a period and a count for each source")
        self.blend = fb_blend(count, <double *>self.periods.data, int64_data(self.counts))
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


cdef list used_weights(
    cnp.ndarray sizes, list weights, int64_t draws, int64_t *numbers, int64_t *used_sizes
):
    """The weights above 0. Writes the number and the size of each of those sources."""
    cdef const int64_t *given = int64_data(sizes)
    cdef list used = []
    cdef int64_t source, size
    for source in range(len(sizes)):
        size = given[source]
        if size < 0:
            as_int(size, f"sizes[{source}]")
        if weights[source]:
            if draws and not size:
                raise ValueError(f"source {source} has no rows; give it a weight of 0")
            numbers[len(used)], used_sizes[len(used)] = source, size
            used.append(weights[source])
    if draws and not used:
        raise ValueError(f"cannot make {draws} draws: no source has a weight above 0")
    return used


def blend_draws(
    cnp.ndarray sizes not None, list weights not None, int64_t start, int64_t count, key
):
    """`(source, row)` of `count` draws, from draw `start` on, for weights from `as_weights`."""
    cdef cnp.ndarray sources, rows, scratch = new_int64(3 * len(sizes))
    # For each source that is used: its number, its size, and its draws before `start`.
    cdef int64_t *number = data_of(scratch)
    cdef int64_t *size = number + len(sizes)
    cdef int64_t *before = size + len(sizes)
    used = used_weights(sizes, weights, count, number, size)
    if not count:
        return new_int64(0), new_int64(0)

    cdef Blender blender = Blender.__new__(Blender, periods_of(used))
    cdef int64_t i, k = blender.blend.count
    blender.seek(start)
    memcpy(before, blender.blend.drawn, k * sizeof(int64_t))
    sources, rows = blender.draw(count)
    cdef int64_t *source = data_of(sources)
    cdef int64_t *row = data_of(rows)
    if key is not None:
        shuffle_turns(blender.blend, before, number, size, key, count, source, row)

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
