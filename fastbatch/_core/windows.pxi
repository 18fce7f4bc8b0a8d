# The layout that turns the numbers of windows into a batch of them.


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
    void fb_fill_masked(char *values, const char *mask, int64_t count, const fb_fill *fill)


cdef enum:
    MAX_WINDOW_PARTS = 8

# Finding a window and waiting for its first cache line take as long as copying this many bytes.
cdef int64_t WINDOW_COST = 128


@cython.final
cdef class WindowPart(Compiled):
    """What one array of a batch takes from `rows`, a `Ragged` of series, for each window.

    Args:
        steps: `(offset, size, dilation)`. A size of None is one step without its axis, and an
            offset of None is the only step of the series.
        fill: The item of `dtype` that stands where there is no value. None is zero.
        mask_name: Adds an array of bools that is false there.
        present: A `Ragged` with a bool for each item of `rows`, false where it has no value.
        fills_nan: Whether NaN counts as no value.
    """

    cdef object name, mask_name
    cdef RowTable table, present
    cdef fb_window_part steps
    cdef int axes  # before those of a step
    cdef cnp.dtype dtype
    cdef bytes item, zero
    cdef fb_fill fill
    cdef bint fills_nan, is_converted
    # The kernel copies in the series' own dtype, which may not hold the fill. Then it writes
    # zeros, and the fill replaces them after the conversion.
    cdef bint is_filled_later

    def __cinit__(
        self, name, rows, steps, cnp.dtype dtype not None, bytes fill=None, mask_name=None,
        present=None, bint fills_nan=False,
    ):
        self.name, self.mask_name, self.dtype = name, mask_name, dtype
        self.table = <RowTable?>rows._table
        self.present = None if present is None else <RowTable?>present._table
        if present is not None and self.present.rows.step_bytes != self.table.rows.step_items:
            raise ValueError("expected a bool for each item")
        offset, size, dilation = steps
        self.axes = 1 if size is None else 2
        self.steps.is_per_series, self.steps.offset = offset is None, offset or 0
        self.steps.size = 1 if size is None else size
        self.steps.dilation = dilation if self.steps.size > 1 else 1
        if self.steps.offset < 0 or self.steps.size < 1 or self.steps.dilation < 1:
            raise ValueError("the steps do not describe a window")
        self.item = bytes(dtype.itemsize) if fill is None else fill
        self.zero = bytes(self.table.dtype.itemsize)
        self.fill = fill_of(self.item, dtype.itemsize)
        self.fills_nan = fills_nan and self.table.dtype.char in "efd"
        self.is_converted = not cnp.PyArray_EquivTypes(dtype, self.table.dtype)
        self.is_filled_later = self.is_converted and any(self.item)

    cdef cnp.ndarray new_batch(self, int64_t count, cnp.dtype dtype):
        """A `dtype` of None is the series' own."""
        cdef cnp.npy_intp[2] shape = [count, self.steps.size]
        return self.table.new_steps(self.axes, shape, dtype)

    cdef tuple batch_shape(self, int64_t count):
        if self.axes == 1:
            return (count,) + self.table.step_shape
        return (count, self.steps.size) + self.table.step_shape


@cython.final
cdef class WindowLayout(Layout):
    """Run r has `counts[r]` > 0 windows, from `first_step[r]` of `series[r]` on, `stride` apart.

    Without `pieces` every window lies within its series, where run r begins at `first_row[r]`, by
    default its first step. `pieces` holds the four arrays of an `fb_pieces`.

    Args:
        checked_cast: `checked_cast(values, dtype, name, windows)` converts where there is no
            compiled cast, and names a value that does not fit.

    Attributes:
        names: Those of the arrays of a batch: the `parts`, and then their masks.
        is_named: Whether `take` gives a dict, rather than one array or a tuple.
    """

    cdef fb_windows windows
    cdef fb_masking masking
    cdef fb_window_source[MAX_WINDOW_PARTS] sources
    cdef fb_masked_source[MAX_WINDOW_PARTS] masked_sources
    cdef list kept  # what those point into
    cdef tuple parts
    cdef tuple masked  # the parts whose masks are in a batch
    cdef tuple masked_to_fill  # the other parts that need a mask, since they are filled later
    cdef tuple part_of_array  # for each array of a batch
    cdef cnp.ndarray series, first_step
    cdef object checked_cast
    cdef int64_t count
    cdef bint converts
    cdef bint is_one_copy  # whether a batch is one bare array in the series' own dtype
    cdef readonly tuple names
    cdef readonly bint is_named

    def __cinit__(
        self, parts, int64_t stride, cnp.ndarray series not None, cnp.ndarray first_step not None,
        cnp.ndarray counts not None, cnp.ndarray first_row=None, tuple pieces=None,
        checked_cast=None, bint is_named=False,
    ):
        cdef int64_t runs = len(counts)
        first_row = first_step if first_row is None else first_row
        if not (stride > 0 and len(series) == len(first_step) == len(first_row) == runs):
            raise ValueError("the runs do not describe windows")
        self.series, self.first_step, self.kept = series, first_step, []
        self.checked_cast, self.is_named = checked_cast, is_named
        self.set_parts(tuple([<WindowPart?>each for each in parts]))
        self.is_one_copy = len(self.names) == 1 and not (is_named or self.converts)
        self.set_runs(offsets_from_lengths(counts), stride)
        if pieces is not None:
            self.set_masking(pieces)
        elif self.masked or self.masked_to_fill:
            raise ValueError("masks and fills need pieces")
        else:
            for p in range(len(self.parts)):
                self.find_origins(&self.sources[p], (<WindowPart>self.parts[p]).table, first_row)

    cdef int set_parts(self, tuple parts) except -1:
        cdef WindowPart part
        if not 0 < len(parts) <= MAX_WINDOW_PARTS:
            raise ValueError(f"expected 1 to {MAX_WINDOW_PARTS} parts")
        self.parts = parts
        self.windows.sources, self.windows.source_count = self.sources, len(parts)
        self.masked = tuple([part for part in parts if part.mask_name is not None])
        self.masked_to_fill = tuple(
            [part for part in parts if part.mask_name is None and part.is_filled_later]
        )
        self.part_of_array = parts + self.masked
        self.names = tuple([part.name for part in parts] + [part.mask_name for part in self.masked])
        for p in range(len(parts)):
            part = parts[p]
            self.sources[p].part = part.steps
            self.sources[p].step_bytes = part.table.rows.step_bytes
            self.converts |= part.is_converted
        return 0

    cdef int set_runs(self, cnp.ndarray first_window, int64_t stride) except -1:
        cdef int64_t runs = len(first_window) - 1, room = 2 * runs + 2
        cdef cnp.ndarray entries = new_int64(room)
        cdef const int64_t *starts = int64_data(first_window)
        self.kept += [first_window, entries]
        thread_state = release_gil_if_large(runs * 8)
        self.windows.runs = fb_build_guide(starts, runs, data_of(entries), room)
        reacquire_gil(thread_state)
        self.windows.stride, self.count = stride, starts[runs]
        return 0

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

    cdef int set_masking(self, tuple pieces) except -1:
        cdef fb_masked_source *source
        cdef WindowPart part
        first, start, stop, row = pieces
        if not first[-1] == len(start) == len(stop) == len(row):
            raise ValueError("the pieces do not describe series")
        self.kept.append(pieces)
        self.masking.series = int64_data(self.series)
        self.masking.first_step = int64_data(self.first_step)
        self.masking.pieces = fb_pieces(
            int64_data(first), int64_data(start), int64_data(stop), int64_data(row)
        )
        self.masking.sources = self.masked_sources
        masks = self.masked + self.masked_to_fill
        for p in range(len(self.parts)):
            part, source = self.parts[p], &self.masked_sources[p]
            if len(part.table) != len(first) - 1:
                raise ValueError("the pieces and the parts describe different series")
            source.rows, source.fills_nan = &part.table.rows, part.fills_nan
            source.present = NULL if part.present is None else &part.present.rows
            source.fill = fill_of(part.zero, len(part.zero)) if part.is_converted else part.fill
            source.mask = len(self.parts) + masks.index(part) if part in masks else -1
        return 0

    def __len__(self):
        return self.count

    @property
    def shapes(self):
        """The shape of one window in each array, by its name."""
        shapes = [(<WindowPart>part).batch_shape(0)[1:] for part in self.part_of_array]
        return dict(zip(self.names, shapes))

    cdef int write(self, Step step, dict batch) except -1:
        cdef tuple arrays = self.new_arrays(step.count)
        self.fill_arrays(step.numbers, arrays)
        return self.add_named(arrays, batch)

    def take(self, indices, out=None):
        """The batch of windows `indices`, written into `out` if that is given."""
        cdef cnp.ndarray array, numbers = as_int64(indices, "indices")
        cdef char *output
        if out is None and self.is_one_copy:  # a tuple would add a tenth to a small batch
            array = (<WindowPart>self.parts[0]).new_batch(numbers.shape[0], None)
            output = array.data
            self.run_kernel(numbers, &output, cnp.PyArray_NBYTES(array))
            return array
        cdef tuple arrays = (
            self.new_arrays(numbers.shape[0]) if out is None else self.checked_out(out, numbers)
        )
        self.fill_arrays(numbers, arrays)
        if not self.is_named:
            return without_names(arrays)
        batch = {}
        self.add_named(arrays, batch)
        return batch

    cdef int add_named(self, tuple arrays, dict batch) except -1:
        for a in range(len(arrays)):
            batch[self.names[a]] = arrays[a]
        return 0

    cdef tuple new_arrays(self, int64_t count):
        cdef WindowPart part
        cdef tuple arrays = PyTuple_New(len(self.names))
        for a in range(len(arrays)):
            part = <WindowPart>self.part_of_array[a]
            array = part.new_batch(count, part.dtype if a < len(self.parts) else BOOL)
            Py_INCREF(array)  # the tuple steals a reference
            PyTuple_SET_ITEM(arrays, a, array)
        return arrays

    cdef tuple checked_out(self, out, cnp.ndarray numbers):
        """The arrays of `out`, if each can take its part of the batch."""
        cdef WindowPart part
        cdef tuple arrays = self.arrays_of(out)
        for a in range(len(arrays)):
            array, part = arrays[a], <WindowPart>self.part_of_array[a]
            dtype = part.dtype if a < len(self.parts) else BOOL
            if not cnp.PyArray_Check(array):
                kind = type(array).__name__
                raise TypeError(f"{self.out_name(a)} must be a NumPy array, not {kind}")
            if array.dtype != dtype:
                raise TypeError(f"{self.out_name(a)} must have dtype {dtype}, not {array.dtype}")
            shape = part.batch_shape(numbers.shape[0])
            if array.shape != shape:
                raise ValueError(f"{self.out_name(a)} must have shape {shape}, not {array.shape}")
            if not (cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISWRITEABLE(array)):
                raise ValueError(f"{self.out_name(a)} must be writable and C-contiguous")
            if self.shares_memory(arrays, a, numbers):
                raise ValueError(
                    f"{self.out_name(a)} must not share memory with an input or another output"
                )
        return arrays

    cdef tuple arrays_of(self, out):
        if self.is_named:
            if not isinstance(out, Mapping) or set(out) != set(self.names):
                raise TypeError(f"out must be a dict of the arrays {', '.join(self.names)}")
            return tuple([out[name] for name in self.names])
        if len(self.names) == 1:
            return (out,)
        if not isinstance(out, (tuple, list)) or len(out) != len(self.names):
            raise TypeError("out must be a pair of arrays (x, y), since these windows have targets")
        return tuple(out)

    cdef str out_name(self, Py_ssize_t a):
        if self.is_named:
            return f"out[{self.names[a]!r}]"
        return f"out[{a}]" if len(self.names) > 1 else "out"

    cdef bint shares_memory(self, tuple arrays, Py_ssize_t a, cnp.ndarray numbers) except -1:
        """Whether `arrays[a]` overlaps an array before it, the windows' numbers or the series."""
        cdef cnp.ndarray array = arrays[a], other
        cdef WindowPart part
        cdef int64_t size = cnp.PyArray_NBYTES(array)
        for earlier in range(a + 1):
            other = arrays[earlier] if earlier < a else numbers
            if fb_overlap(array.data, size, other.data, cnp.PyArray_NBYTES(other)):
                return True
        for part in self.parts:
            if fb_rows_overlap(&part.table.rows, array.data, size):
                return True
        return False

    cdef int fill_arrays(self, cnp.ndarray numbers, tuple arrays) except -1:
        if not self.converts:
            return self.copy(numbers, arrays)
        cdef WindowPart part
        cdef cnp.ndarray values, mask
        cdef int64_t count = numbers.shape[0]
        cdef list copies = [*arrays, *[part.new_batch(count, BOOL) for part in self.masked_to_fill]]
        for p in range(len(self.parts)):
            part = self.parts[p]
            if part.is_converted:
                copies[p] = part.new_batch(count, None)
        self.copy(numbers, tuple(copies))
        for p in range(len(self.parts)):
            part, values = self.parts[p], arrays[p]
            if part.is_converted and not cast_into(values, copies[p]):
                converted = self.checked_cast(copies[p], part.dtype, part.name, numbers)
                cnp.PyArray_CopyInto(values, converted)
            if part.is_filled_later:
                mask = copies[self.masked_sources[p].mask]
                fb_fill_masked(values.data, mask.data, cnp.PyArray_SIZE(mask), &part.fill)
        return 0

    cdef int copy(self, cnp.ndarray numbers, tuple arrays) except -1:
        """Copies windows `numbers` into `arrays` of the series' own dtypes, and their masks."""
        cdef char *outputs[2 * MAX_WINDOW_PARTS]
        cdef int64_t size = 0
        for a in range(len(arrays)):
            outputs[a] = (<cnp.ndarray>arrays[a]).data
            size += cnp.PyArray_NBYTES(<cnp.ndarray>arrays[a])
        return self.run_kernel(numbers, outputs, size)

    cdef int run_kernel(self, cnp.ndarray numbers, char **outputs, int64_t size) except -1:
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
        if status.code == FB_BAD_INDEX:
            raise self.out_of_range(numbers[status.at])
        return check(status)

    cdef out_of_range(self, window):
        return IndexError(f"window {window} is out of range: there are {self.count}")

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
                raise self.out_of_range(index)
            index += self.count if index < 0 else 0
            run = fb_find_interval(runs, index)
            found_series[i] = run_series[run]
            found_step[i] = run_step[run] + (index - runs.starts[run]) * self.windows.stride
        return series, steps


cdef bint cast_into(cnp.ndarray target, cnp.ndarray values) except -1:
    """Converts contiguous `values`. False if one does not fit, or only Python could tell."""
    cdef fb_cast cast = find_cast(values.descr, target.descr)
    cdef int64_t count = cnp.PyArray_SIZE(values)
    cdef bint fits
    if cast.loop != NULL:
        thread_state = release_gil_if_large(cnp.PyArray_NBYTES(values))
        fits = fb_cast_items(&cast, target.data, values.data, count)
        reacquire_gil(thread_state)
        return fits
    # The sizes count too, since NumPy calls int64 to float64 safe, though it rounds.
    is_wider = cnp.PyArray_ITEMSIZE(target) > cnp.PyArray_ITEMSIZE(values)
    if is_wider and cnp.PyArray_CanCastTo(values.descr, target.descr):
        cnp.PyArray_CopyInto(target, values)
        return True
    return False
