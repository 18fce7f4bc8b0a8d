# Where windows may lie: their starts, the unbroken runs of a series, and draws from runs.


cdef extern from "window_starts.h" nogil:
    int FB_CHUNK
    ctypedef struct fb_chunk_totals:
        int64_t *windows
        int64_t *steps

    fb_status fb_count_windows(fb_ints lengths, int64_t span, int64_t stride, fb_chunk_totals)
    fb_status fb_window_starts(
        fb_ints lengths, int64_t span, int64_t stride, fb_chunk_totals totals, int64_t *starts,
        fb_threads threads, fb_simd simd,
    )


cdef extern from "runs.h" nogil:
    ctypedef enum fb_time_kind:
        FB_TIME_INT32
        FB_TIME_INT64
        FB_DATETIME
        FB_FLOAT32
        FB_FLOAT64

    ctypedef struct fb_times:
        fb_time_kind kind
        uint64_t whole_step
        double real_step

    ctypedef struct fb_runs:
        int64_t *series
        int64_t *start
        int64_t *stop
        int64_t room
        int64_t count

    ctypedef struct fb_scan:
        int64_t series
        int64_t start
        int64_t step

    fb_status fb_find_runs(const fb_rows *rows, const fb_times *times, fb_scan *scan, fb_runs *runs)
    void fb_intersect_runs(fb_runs a, fb_runs b, fb_runs *both)
    fb_status fb_steps_before(
        const fb_rows *rows, fb_time_kind kind, int64_t whole, double real, int64_t *steps
    )


cdef extern from "window_draws.h" nogil:
    void fb_draw_windows(
        const int64_t *shares, const int64_t *first_window, int64_t runs, uint64_t key,
        int64_t start, int64_t count, int64_t *windows,
    )


cdef dict TIME_KINDS = {
    "i4": FB_TIME_INT32, "i8": FB_TIME_INT64, "M8": FB_DATETIME, "m8": FB_DATETIME,
    "f4": FB_FLOAT32, "f8": FB_FLOAT64,
}


def window_starts(cnp.ndarray lengths, int64_t span, int64_t stride):
    """The first step of each window that covers `span` steps, in the stacked series."""
    if span < 1 or stride < 1:
        raise ValueError("span and stride must be positive")
    cdef fb_ints ints = ints_of(lengths)
    cdef int64_t last = (ints.count + FB_CHUNK - 1) // FB_CHUNK
    cdef cnp.ndarray scratch = new_int64(2 * (last + 1))
    cdef fb_chunk_totals totals
    totals.windows = int64_data(scratch)
    totals.steps = totals.windows + last + 1
    thread_state = release_gil_if_large(ints.count * 8)
    status = fb_count_windows(ints, span, stride, totals)
    reacquire_gil(thread_state)
    check_lengths(status, lengths)

    cdef cnp.ndarray starts = new_int64(totals.windows[last])
    cdef fb_threads threads = threads_for(cnp.PyArray_NBYTES(starts))
    thread_state = release_gil_if_large(cnp.PyArray_NBYTES(starts) + ints.count * 8)
    status = fb_window_starts(ints, span, stride, totals, data_of(starts), threads, simd())
    reacquire_gil(thread_state)
    check(status)
    return starts


cdef fb_time_kind time_kind_of(RowTable times) except *:
    if times.step_shape:
        raise ValueError("times must have one value a step")
    return TIME_KINDS[times.dtype.str[1:3]]


def find_good_runs(RowTable values not None):
    """The `(series, start, stop)` of the runs of steps with an item that is true, or not NaN."""
    if values.dtype.char not in "?efd":
        raise ValueError("values must hold bools or floats")
    return find_runs(values, NULL)


def find_unbroken_runs(RowTable times not None, step):
    """The `(series, start, stop)` of the runs with no interval past `step`. Times must rise.

    `step` is a float for float times, else an int in their unit, or None for no limit.
    """
    cdef fb_times clock = fb_times(time_kind_of(times), UINT64_MAX, INFINITY)
    if isinstance(step, float):
        clock.real_step = step
    elif step is not None:
        clock.whole_step = step
    return find_runs(times, &clock)


cdef tuple find_runs(RowTable table, const fb_times *times):
    cdef fb_scan scan = fb_scan(0, 0, 0)
    cdef fb_runs runs = fb_runs(NULL, NULL, NULL, 0, 0)
    cdef tuple found = new_runs(2 * table.rows.count, &runs)
    while scan.series < table.rows.count:
        if runs.count == runs.room:
            full, found = found, new_runs(2 * runs.room, &runs)
            for old, new in zip(full, found):
                new[:runs.count] = old
        with nogil:
            status = fb_find_runs(&table.rows, times, &scan, &runs)
        if status.code == FB_BAD_TIME:
            around = table.row(scan.series)[max(scan.step - 1, 0):scan.step + 1]
            raise ValueError(
                f"times must be finite and rise at every step, but step {scan.step} of series "
                f"{scan.series} has {' after '.join(map(str, around[::-1]))}; sort the steps by "
                "time, and merge or remove repeats"
            )
        check(status)
        PyErr_CheckSignals()
    return trimmed_runs(found, runs.count)


cdef tuple new_runs(int64_t room, fb_runs *runs):
    """The three arrays of `room` runs, at which `runs` then points. Its count stays."""
    series, start, stop = new_int64(room), new_int64(room), new_int64(room)
    runs[0] = fb_runs(int64_data(series), int64_data(start), int64_data(stop), room, runs.count)
    return series, start, stop


cdef tuple trimmed_runs(tuple arrays, int64_t count):
    """Copies, so that the room that was not used is freed."""
    return tuple([array[:count].copy() for array in arrays])


cdef fb_runs runs_of(tuple arrays) except *:
    series, start, stop = arrays
    cdef int64_t count = len(series)
    if not len(start) == len(stop) == count:
        raise ValueError("each run needs a series, a start and a stop")
    return fb_runs(int64_data(series), int64_data(start), int64_data(stop), count, count)


def intersect_runs(tuple a not None, tuple b not None):
    """What two sets of runs share. Each is `(series, start, stop)`, in order, with no overlap."""
    cdef fb_runs first = runs_of(a), second = runs_of(b)
    cdef fb_runs both = fb_runs(NULL, NULL, NULL, 0, 0)
    cdef tuple found = new_runs(first.count + second.count, &both)
    thread_state = release_gil_if_large(both.room * 24)
    fb_intersect_runs(first, second, &both)
    reacquire_gil(thread_state)
    return trimmed_runs(found, both.count)


def steps_before(RowTable times not None, time):
    """`[np.searchsorted(row, time) for row in times]`; `time` is a float for float times only."""
    cdef fb_time_kind kind = time_kind_of(times)
    cdef int64_t whole = 0 if isinstance(time, float) else time
    cdef double real = time
    cdef cnp.ndarray steps = new_int64(times.rows.count)
    with nogil:
        status = fb_steps_before(&times.rows, kind, whole, real, data_of(steps))
    check(status)
    return steps


def draw_windows(
    cnp.ndarray shares not None, cnp.ndarray first_window not None, uint64_t key, int64_t start,
    int64_t count,
):
    """Draws `start:start + count` of runs of windows; see window_draws.h."""
    cdef const int64_t *bounds = int64_data(shares)
    cdef const int64_t *firsts = int64_data(first_window)
    cdef int64_t runs = len(shares) - 1
    if runs < 1 or len(first_window) != runs + 1 or bounds[runs] < 1:
        raise ValueError("there is nothing to draw")
    cdef cnp.ndarray windows = new_int64(count)
    thread_state = release_gil_if_large(count * 64)
    fb_draw_windows(bounds, firsts, runs, key, start, count, data_of(windows))
    reacquire_gil(thread_state)
    return windows
