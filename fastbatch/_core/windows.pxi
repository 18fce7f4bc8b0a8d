# The table that turns the number of a window into a copy of it.


cdef extern from "guide.h" nogil:
    ctypedef struct fb_guide:
        const int64_t *starts
        int64_t count

    fb_guide fb_build_guide(const int64_t *starts, int64_t count, int64_t *entries, int64_t room)
    int64_t fb_find_interval(const fb_guide *guide, int64_t position)


cdef extern from "windows.h" nogil:
    ctypedef struct fb_window_part:
        int64_t offset
        int64_t size
        int64_t dilation
        bint is_per_series

    ctypedef struct fb_window_origin

    ctypedef struct fb_window_source:
        fb_window_part part
        int64_t step_bytes
        fb_window_origin *origins

    ctypedef struct fb_windows:
        fb_guide runs
        int64_t stride
        int64_t source_count
        fb_window_source *sources

    fb_status fb_find_origins(
        const fb_windows *windows, fb_window_source *source, const fb_rows *rows,
        const int64_t *series, const int64_t *first_step,
    )
    fb_status fb_take_windows(
        const fb_windows *windows, const int64_t *indices, int64_t count, char **outputs,
        fb_threads threads, fb_simd simd,
    )


cdef extern from "masked_windows.h" nogil:
    ctypedef struct fb_pieces:
        const int64_t *first
        const int64_t *start
        const int64_t *stop
        const int64_t *row

    ctypedef struct fb_masked_source:
        const fb_rows *rows
        const fb_rows *present
        bint fills_nan
        fb_fill fill
        int64_t mask

    ctypedef struct fb_masking:
        const int64_t *series
        const int64_t *first_step
        fb_pieces pieces
        fb_masked_source *sources

    fb_status fb_take_masked_windows(
        const fb_windows *windows, const fb_masking *masking, const int64_t *indices,
        int64_t count, char **outputs, fb_threads threads, fb_simd simd,
    )


# Finding a window and waiting for its first cache line take as long as copying this many bytes.
cdef int64_t WINDOW_COST = 128


cdef inline tuple build_guide(fb_guide *guide, cnp.ndarray starts, int64_t room):
    """Sets `guide` over the intervals between `starts`; returns the arrays that it points into."""
    cdef cnp.ndarray entries = new_int64(room)
    cdef const int64_t *bounds = int64_data(starts)
    cdef int64_t count = len(starts) - 1
    thread_state = release_gil_if_large(count * 8)
    guide[0] = fb_build_guide(bounds, count, data_of(entries), room)
    reacquire_gil(thread_state)
    return starts, entries


cdef inline int check_taken(
    fb_status status, cnp.ndarray indices, str item, int64_t count
) except -1:
    if status.code == FB_BAD_INDEX:
        raise IndexError(f"{item} {indices[status.at]} is out of range: there are {count}")
    return check(status)


cdef bint overlaps_array(cnp.ndarray array, cnp.ndarray other) noexcept:
    return fb_overlap(array.data, cnp.PyArray_NBYTES(array), other.data, cnp.PyArray_NBYTES(other))


cdef cnp.ndarray batch_like(cnp.ndarray empty, int64_t count):
    cdef cnp.npy_intp[MAX_AXES] shape
    memcpy(shape, empty.shape, empty.ndim * sizeof(cnp.npy_intp))
    shape[0] = count
    return new_array(empty.ndim, shape, empty.descr)


@cython.final
cdef class WindowTable:
    """Run r has `counts[r]` > 0 windows, from `first_step[r]` of `series[r]` on, `stride` apart.

    `parts` has, for each of the `tables`, the `(offset, size, dilation)` to take from it. A size of
    None is one step without its axis, and an offset of None is the only step of the series.

    Without `pieces` every window lies within its series, where run r begins at `first_row[r]`, by
    default its first step. `pieces` holds the four arrays of an `fb_pieces`. `fillings` then has,
    for each table, the bytes of its fill, whether NaN is filled, a table of the items that are
    present or None, and whether it has a mask. The masks are the last outputs.
    """

    cdef fb_windows windows
    cdef fb_masking masking
    cdef tuple tables
    cdef list kept  # what `windows` and `masking` point into
    cdef list outputs  # the dtype, and the shape of a batch of no windows, of each
    cdef tuple empties  # those batches, made at first use, since one may be too large to exist
    cdef readonly cnp.ndarray series, first_step
    cdef int64_t count

    def __cinit__(
        self, tuple tables not None, tuple parts not None, int64_t stride,
        cnp.ndarray series not None, cnp.ndarray first_step not None, cnp.ndarray counts not None,
        cnp.ndarray first_row=None, tuple pieces=None, tuple fillings=None,
    ):
        cdef int64_t runs = len(counts)
        cdef fb_window_part *part
        cdef RowTable table
        first_row = first_step if first_row is None else first_row
        if not (tables and stride > 0 and len(series) == len(first_step) == len(first_row) == runs):
            raise ValueError("the runs do not describe windows")
        self.tables, self.series, self.first_step, self.outputs = tables, series, first_step, []
        self.kept = [build_guide(&self.windows.runs, offsets_from_lengths(counts), 2 * runs + 2)]
        self.count = self.windows.runs.starts[runs]
        self.windows.stride, self.windows.source_count = stride, len(tables)
        self.windows.sources = <fb_window_source *>allocate(len(tables) * sizeof(fb_window_source))
        for s in range(len(tables)):
            table, part = <RowTable?>tables[s], &self.windows.sources[s].part
            offset, size, dilation = parts[s]
            part.is_per_series, part.offset = offset is None, offset or 0
            part.size = 1 if size is None else size
            part.dilation = dilation if part.size > 1 else 1
            if part.offset < 0 or part.size < 1 or part.dilation < 1:
                raise ValueError("the parts do not describe windows")
            self.windows.sources[s].step_bytes = table.rows.step_bytes
            axes = (0,) if size is None else (0, size)
            self.outputs.append((table.dtype, axes + table.step_shape))
            if pieces is None:
                self.find_origins(&self.windows.sources[s], table, first_row)
        if pieces is not None:
            self.set_masking(pieces, fillings)

    cdef int find_origins(
        self, fb_window_source *source, RowTable table, cnp.ndarray first_row
    ) except -1:
        cdef const int64_t *series = int64_data(self.series)
        cdef const int64_t *firsts = int64_data(first_row)
        origins = new_int64(2 * len(first_row))
        self.kept.append(origins)
        source.origins = <fb_window_origin *>int64_data(origins)
        thread_state = release_gil_if_large(len(first_row) * 16)
        status = fb_find_origins(&self.windows, source, &table.rows, series, firsts)
        reacquire_gil(thread_state)
        return table.check(status, series)

    cdef int set_masking(self, tuple pieces, tuple fillings) except -1:
        cdef fb_masked_source *source
        cdef RowTable table, present
        first, start, stop, row = pieces
        if not first[-1] == len(start) == len(stop) == len(row):
            raise ValueError("the pieces do not describe series")
        self.kept += [pieces, fillings]
        self.masking.series = int64_data(self.series)
        self.masking.first_step = int64_data(self.first_step)
        self.masking.pieces = fb_pieces(
            int64_data(first), int64_data(start), int64_data(stop), int64_data(row)
        )
        self.masking.sources = <fb_masked_source *>allocate(
            len(self.tables) * sizeof(fb_masked_source)
        )
        for s in range(len(self.tables)):
            table, source = self.tables[s], &self.masking.sources[s]
            fill, fills_nan, present, has_mask = fillings[s]
            if len(table) != len(first) - 1 or (
                present is not None and present.rows.step_bytes != table.rows.step_items
            ):
                raise ValueError("the pieces and the tables describe different series")
            source.rows, source.present = &table.rows, NULL if present is None else &present.rows
            source.fill = fill_of(fill, table.dtype.itemsize)
            source.fills_nan = fills_nan and table.dtype.char in "efd"
            source.mask = len(self.outputs) if has_mask else -1
            if has_mask:
                self.outputs.append((cnp.PyArray_DescrFromType(cnp.NPY_BOOL), self.outputs[s][1]))
        return 0

    def __dealloc__(self):
        PyMem_Free(self.windows.sources)
        PyMem_Free(self.masking.sources)

    def __len__(self):
        return self.count

    cdef tuple checked_out(self, out, cnp.ndarray indices, tuple names):
        cdef RowTable table
        cdef Py_ssize_t parts = len(self.outputs)
        cdef tuple arrays = tuple(out) if parts > 1 and isinstance(out, (tuple, list)) else (out,)
        if len(arrays) != parts:
            raise TypeError(
                "out must be a pair of arrays (x, y), since these windows have targets"
                if parts == 2 else f"out must be a tuple of {parts} arrays, one for each part"
            )
        for s in range(len(arrays)):
            array, (dtype, shape) = arrays[s], self.outputs[s]
            name = f"out[{names[s]!r}]" if names else f"out[{s}]" if parts > 1 else "out"
            if not cnp.PyArray_Check(array):
                raise TypeError(f"{name} must be a NumPy array, not {type(array).__name__}")
            if array.dtype != dtype:
                raise TypeError(f"{name} must have dtype {dtype}, not {array.dtype}")
            shape = (len(indices), *shape[1:])
            if array.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
            if not (cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISWRITEABLE(array)):
                raise ValueError(f"{name} must be writable and C-contiguous")
            shared = overlaps_array(array, indices)
            for other in range(s):
                shared = shared or overlaps_array(array, arrays[other])
            for table in self.tables:
                shared = shared or fb_rows_overlap(
                    &table.rows, cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
                )
            if shared:
                raise ValueError(f"{name} must not share memory with an input or another output")
        return arrays

    cdef cnp.ndarray new_batch(self, Py_ssize_t s, int64_t count):
        if self.empties is None:
            self.empties = tuple([np.empty(shape, dtype) for dtype, shape in self.outputs])
        return batch_like(<cnp.ndarray>self.empties[s], count)

    cdef tuple new_out(self, int64_t count):
        cdef tuple arrays = PyTuple_New(len(self.outputs))
        for s in range(len(arrays)):
            array = self.new_batch(s, count)
            Py_INCREF(array)  # the tuple steals a reference
            PyTuple_SET_ITEM(arrays, s, array)
        return arrays

    cdef int copy(self, cnp.ndarray numbers, char **outputs, int64_t size) except -1:
        cdef int64_t count = numbers.shape[0], work = size + count * WINDOW_COST
        cdef fb_threads threads = threads_for(work)
        thread_state = release_gil_if_large(work)
        if self.masking.sources == NULL:
            status = fb_take_windows(
                &self.windows, data_of(numbers), count, outputs, threads, simd()
            )
        else:
            status = fb_take_masked_windows(
                &self.windows, &self.masking, data_of(numbers), count, outputs, threads, simd()
            )
        reacquire_gil(thread_state)
        return check_taken(status, numbers, "window", self.count)

    def take(self, indices, out=None, tuple names=None):
        """Windows `indices`: an array for one output, else a tuple. So is `out`.

        Errors call the arrays in `out` by their `names`.
        """
        cdef cnp.ndarray array, numbers = as_int64(indices, "indices")
        cdef int64_t size = 0, count = numbers.shape[0]
        cdef char *output
        if out is None and len(self.outputs) == 1:  # a tuple and `outputs` add 8% to a small batch
            array = self.new_batch(0, count)
            output = array.data
            self.copy(numbers, &output, cnp.PyArray_NBYTES(array))
            return array
        cdef tuple arrays = (
            self.new_out(count) if out is None else self.checked_out(out, numbers, names)
        )
        cdef char **outputs = <char **>allocate(len(arrays) * sizeof(char *))
        try:
            for s in range(len(arrays)):
                array = <cnp.ndarray>arrays[s]
                outputs[s] = array.data
                size += cnp.PyArray_NBYTES(array)
            self.copy(numbers, outputs, size)
        finally:
            PyMem_Free(outputs)
        return arrays if len(arrays) > 1 else arrays[0]

    def locate(self, indices):
        """The series of windows `indices`, and their first steps."""
        cdef cnp.ndarray numbers = as_int64(indices, "indices")
        cdef int64_t i, index, run, count = len(numbers)
        cdef cnp.ndarray series = new_int64(count), steps = new_int64(count)
        cdef const fb_guide *runs = &self.windows.runs
        cdef const int64_t *wanted = int64_data(numbers)
        cdef const int64_t *run_series = int64_data(self.series)
        cdef const int64_t *run_step = int64_data(self.first_step)
        cdef int64_t *found_series = int64_data(series)
        cdef int64_t *found_step = int64_data(steps)
        for i in range(count):
            index = wanted[i]
            if not -self.count <= index < self.count:
                check_taken(fb_status(FB_BAD_INDEX, i), numbers, "window", self.count)
            index += self.count if index < 0 else 0
            run = fb_find_interval(runs, index)
            found_series[i] = run_series[run]
            found_step[i] = run_step[run] + (index - runs.starts[run]) * self.windows.stride
        return series, steps
