# The table that tells kernels where each row of a `Ragged` lies.


cdef extern from "guide.h" nogil:
    ctypedef struct fb_guide:
        const int64_t *starts
        int64_t *entries
        int64_t count

    fb_guide fb_build_guide(const int64_t *starts, int64_t count, int64_t *entries, int64_t room)
    int64_t fb_find_interval(const fb_guide *guide, int64_t position)


cdef extern from "rows.h" nogil:
    ctypedef struct fb_memory_block:
        const char *values
        const int64_t *offsets
        int64_t steps
        int64_t stride
        int64_t row_stride

    ctypedef struct fb_type:
        char kind
        int64_t size

    ctypedef struct fb_view:
        int64_t part_count
        const fb_rows **parts
        const int64_t *first_row
        const int64_t *indices
        int64_t start
        int64_t step
        const int64_t *skips
        int64_t max_length
        bint keep_end
        int64_t keep_last
        int64_t item_size

    ctypedef struct fb_rows:
        int64_t count
        int64_t step_bytes
        int64_t block_count
        const fb_memory_block *blocks
        const int64_t *first_row
        const fb_view *view
        fb_type type
        int64_t step_items
        fb_guide guide
        bint has_a_step_per_row

    ctypedef struct fb_span:
        const char *data
        int64_t length
        int64_t stride
        uint64_t unusual

    ctypedef struct fb_batch:
        const fb_rows *rows
        const int64_t *indices
        int64_t count
        fb_span *spans

    int64_t fb_span_gap(fb_span span)
    bint fb_overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes)
    int64_t fb_memory_block_of(const fb_rows *rows, int64_t row)
    bint fb_rows_overlap(const fb_rows *rows, const void *start, int64_t bytes)
    fb_code fb_find_any_row(const fb_rows *rows, int64_t row, fb_span *span)
    fb_code fb_find_row(const fb_rows *rows, int64_t row, fb_span *span)
    fb_status fb_row_offsets(
        const fb_rows *rows, const int64_t *indices, int64_t count, int64_t *offsets
    )
    int64_t fb_part_of(const fb_view *view, int64_t *row)
    fb_status fb_row_lengths(
        const fb_rows *rows, const int64_t *indices, int64_t count, int64_t *lengths
    )
    fb_status fb_count_pieces(const fb_rows *rows, int64_t max_length, int64_t *ends)
    fb_status fb_cut_pieces(
        const fb_rows *rows, int64_t max_length, const int64_t *ends, int64_t *origin,
        int64_t *offsets,
    )


cdef enum:
    MAX_STEP_AXES = 28  # with a batch's own axes, within the 32 of NumPy 1
    GUIDE_ENTRIES_PER_BLOCK = 4  # so that a row's entry is as a rule its block, or the one before
    MAX_VIEW_DEPTH = 64  # of views on views, which the kernels and pickle follow by recursion


cdef bint has_contiguous_steps(cnp.ndarray array, int step_axis) noexcept:
    cdef cnp.npy_intp expected = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array) - 1, step_axis, -1):
        if cnp.PyArray_DIM(array, axis) > 1 and cnp.PyArray_STRIDE(array, axis) != expected:
            return False
        expected *= cnp.PyArray_DIM(array, axis)
    return True


@cython.final
cdef class RowTable:
    """Rows on memory blocks, which it borrows.

    `values[b]` is block b. With `offsets[b]`, an int64 array, it holds rows end to end. Without
    (None there, or no `offsets` at all) it is one row, or with one more axis a stack of rows.
    A block is copied only if it is not of `dtype`, or if the features of a step lie apart.

    A table from `of_view` has no blocks. Its `view` describes it, and is None for any other;
    `depth` counts the views down to the blocks. `widens` says that a part has a narrower dtype,
    and `has_gaps` that a row may leave out steps in its middle.
    """

    cdef fb_rows rows
    cdef readonly cnp.dtype dtype
    cdef readonly tuple step_shape
    cdef tuple block_values, block_offsets
    cdef fb_view _view
    cdef tuple parts  # the tables that `_view` points into
    cdef readonly object view
    cdef readonly int depth
    cdef readonly bint widens, has_gaps

    def __cinit__(self, values, offsets, cnp.dtype dtype not None, tuple step_shape not None):
        cdef list kept_values = [], kept_offsets = []
        cdef tuple blocks = tuple(values)
        cdef Py_ssize_t b, count = len(blocks), step_ndim = len(step_shape)
        cdef cnp.ndarray array
        cdef cnp.npy_intp[MAX_STEP_AXES] sizes
        cdef int axis, step_axis
        cdef int64_t rows, step_bytes = dtype.itemsize
        cdef bint fits, has_a_step_per_row = True
        if holds_objects(dtype):
            raise TypeError(f"rows must hold numbers or other fixed-size items, not dtype {dtype}")
        if step_ndim > MAX_STEP_AXES:
            raise ValueError(f"rows may have {MAX_STEP_AXES} feature axes, not {step_ndim}")
        self.dtype, self.step_shape = dtype, step_shape
        for axis in range(step_ndim):
            sizes[axis] = step_shape[axis]
            if sizes[axis] < 0 or mul_overflows(step_bytes, sizes[axis], &step_bytes):
                raise ValueError(f"steps cannot have shape {step_shape}")
        self.rows.step_bytes, self.rows.type = step_bytes, fb_type(dtype.kind, dtype.itemsize)
        self.rows.step_items = step_bytes // max(dtype.itemsize, 1)

        cdef fb_memory_block *block = <fb_memory_block *>allocate(
            (count + 1) * sizeof(fb_memory_block)
        )
        self.rows.blocks = block
        cdef int64_t *first_row = <int64_t *>allocate((count + 1) * sizeof(int64_t))
        self.rows.first_row = first_row
        first_row[0] = 0

        for b in range(count):
            if not cnp.PyArray_Check(blocks[b]):
                raise TypeError(f"block {b} must be an array, not {type(blocks[b]).__name__}")
            array = <cnp.ndarray>blocks[b]
            bounds = None if offsets is None else offsets[b]
            step_axis = cnp.PyArray_NDIM(array) - step_ndim - 1
            fits = 0 <= step_axis <= (bounds is None)
            for axis in range(step_ndim):
                fits = fits and cnp.PyArray_DIM(array, step_axis + 1 + axis) == sizes[axis]
            if not fits:
                raise ValueError(
                    f"block {b} has shape {blocks[b].shape}, but steps have shape {step_shape}"
                )
            if not (
                (array.descr is dtype or cnp.PyArray_EquivTypes(array.descr, dtype))
                and has_contiguous_steps(array, step_axis)
            ):
                array = array.astype(dtype, order="C", casting="equiv", subok=False)
            block.offsets = int64_data(bounds)
            if bounds is not None:
                rows = len(bounds) - 1
            else:
                rows = cnp.PyArray_DIM(array, 0) if step_axis else 1
            if rows <= 0:
                continue
            block.values = cnp.PyArray_BYTES(array)
            block.steps = cnp.PyArray_DIM(array, step_axis)
            block.stride = (
                cnp.PyArray_STRIDE(array, step_axis) if block.steps > 1 else self.rows.step_bytes
            )
            block.row_stride = cnp.PyArray_STRIDE(array, 0) if step_axis else 0
            if rows > INT64_MAX - self.rows.count:
                raise ValueError("the blocks hold more than 2**63 - 1 rows")
            has_a_step_per_row &= block.steps == (1 if bounds is None else rows)
            kept_values.append(array)
            kept_offsets.append(bounds)
            block += 1
            self.rows.block_count += 1
            self.rows.count += rows
            first_row[self.rows.block_count] = self.rows.count
        self.block_values, self.block_offsets = tuple(kept_values), tuple(kept_offsets)
        self.rows.has_a_step_per_row = has_a_step_per_row and self.rows.block_count > 0
        cdef int64_t room = GUIDE_ENTRIES_PER_BLOCK * self.rows.block_count
        if 1 < self.rows.block_count < self.rows.count:
            self.rows.guide = fb_build_guide(
                first_row, self.rows.block_count, <int64_t *>allocate(room * sizeof(int64_t)), room
            )

    @staticmethod
    def of_view(view):
        """The table of a `View`. Its arrays are trusted, and nobody else may hold them."""
        cdef RowTable part, table = RowTable((), None, view.dtype, view.parts[0]._table.step_shape)
        table.view, table.parts = view, tuple([rows._table for rows in view.parts])
        cdef fb_view *own = &table._view
        cdef Py_ssize_t p, count = len(table.parts)
        own.parts = <const fb_rows **>allocate(count * sizeof(fb_rows *))
        cdef int64_t *first_row = <int64_t *>allocate((count + 1) * sizeof(int64_t))
        own.part_count, own.first_row = count, first_row
        first_row[0] = 0
        for p in range(count):
            part = <RowTable?>table.parts[p]
            own.parts[p] = &part.rows
            if add_overflows(first_row[p], part.rows.count, &first_row[p + 1]):
                raise ValueError("the parts hold more than 2**63 - 1 rows")
            table.depth = max(table.depth, part.depth + 1)
            table.widens |= part.widens or part.dtype != table.dtype
            table.has_gaps |= part.has_gaps or view.keep_last > 0
        if table.depth > MAX_VIEW_DEPTH:
            raise ValueError(
                f"views may be nested {MAX_VIEW_DEPTH} deep; to go on, copy the rows with "
                "Ragged.from_rows(rows, copy=True)"
            )

        cdef cnp.ndarray indices
        if isinstance(view.rows, range):
            own.start, own.step = view.rows.start, view.rows.step if len(view.rows) > 1 else 1
        else:
            indices = view.rows
            own.indices, own.step = <int64_t *>indices.data, indices.strides[0] // 8
        own.skips, own.item_size = int64_data(view.skips), table.dtype.itemsize
        own.max_length, own.keep_end, own.keep_last = view.max_length, view.keep_end, view.keep_last
        table.rows.count, table.rows.view = len(view.rows), own
        return table

    @property
    def values(self):
        if self.view is not None:
            raise TypeError("a view has no memory blocks of its own")
        return self.block_values

    @property
    def offsets(self):
        if self.view is not None:
            raise TypeError("a view has no memory blocks of its own")
        return self.block_offsets

    def block_of(self, int64_t row):
        """The memory block that holds `row`, and the row's number in it."""
        if self.view is not None or not 0 <= row < self.rows.count:
            raise IndexError(f"row {row} lies on no memory block")
        cdef int64_t block = fb_memory_block_of(&self.rows, row)
        return block, row - self.rows.first_row[block]

    def __dealloc__(self):
        PyMem_Free(<void *>self.rows.blocks)
        PyMem_Free(<void *>self.rows.first_row)
        PyMem_Free(self.rows.guide.entries)
        PyMem_Free(<void *>self._view.parts)
        PyMem_Free(<void *>self._view.first_row)

    def __len__(self):
        return self.rows.count

    def __reduce__(self):
        if self.view is not None:
            return RowTable.of_view, (self.view,)
        return RowTable, (self.values, self.offsets, self.dtype, self.step_shape)

    cdef int check(self, fb_status status, const int64_t *indices) except -1:
        """Raises for the fault of a kernel that read rows `indices` (NULL for all)."""
        if status.code != FB_BAD_INDEX and status.code != FB_BAD_OFFSETS:
            return check(status)
        cdef int64_t row = indices[status.at] if indices != NULL else status.at
        if status.code == FB_BAD_INDEX:
            raise IndexError(f"row {row} is out of range for {self.rows.count} rows")
        raise RowError("go backwards or lie outside its values", row, "the offsets of row {}")

    cdef cnp.ndarray new_steps(self, int ndim, const cnp.npy_intp *shape, cnp.dtype dtype=None):
        """A fresh array of `(*shape, *step_shape)`, for `ndim` up to 4."""
        cdef cnp.npy_intp[MAX_AXES] sizes
        cdef int axis
        for axis in range(ndim):
            sizes[axis] = shape[axis]
        for axis in range(len(self.step_shape)):
            sizes[ndim + axis] = self.step_shape[axis]
        return new_array(ndim + len(self.step_shape), sizes, self.dtype if dtype is None else dtype)

    def row(self, int64_t row):
        """A view of one row, or a copy if it has to be widened or has a gap."""
        cdef fb_span span = fb_span(NULL, 0, 0, 0)
        cdef cnp.npy_intp[MAX_AXES] shape, strides
        cdef RowTable stored = self
        cdef int axis
        self.check(fb_status(fb_find_any_row(&self.rows, row, &span), 0), &row)
        if fb_span_gap(span):
            indices = new_int64(1)
            indices[0] = row
            return self.take(indices)[0]
        row += self.rows.count if row < 0 else 0
        while stored.rows.view != NULL:
            stored = stored.parts[fb_part_of(stored.rows.view, &row)]
        cdef cnp.npy_intp stride = stored.dtype.itemsize
        shape[0], strides[0] = span.length, span.stride
        for axis in range(len(self.step_shape), 0, -1):
            shape[axis], strides[axis] = self.step_shape[axis - 1], stride
            stride *= shape[axis]
        owner = stored.block_values[fb_memory_block_of(&stored.rows, row)]
        steps = view_of(
            owner, span.data, 1 + len(self.step_shape), shape, strides, stored.dtype,
            cnp.PyArray_ISWRITEABLE(owner),
        )
        return steps.astype(self.dtype, copy=False) if self.widens else steps

    def lengths(self, cnp.ndarray indices=None):
        """The lengths of rows `indices`, or of all."""
        cdef const int64_t *numbers = int64_data(indices)
        cdef int64_t count = self.rows.count if indices is None else len(indices)
        cdef cnp.ndarray lengths = new_int64(count)
        thread_state = release_gil_if_large(count * 8)
        status = fb_row_lengths(&self.rows, numbers, count, data_of(lengths))
        reacquire_gil(thread_state)
        self.check(status, numbers)
        return lengths

    def take(self, cnp.ndarray indices=None):
        """Fresh `(values, offsets)` of rows `indices`, or of all, laid end to end."""
        cdef const int64_t *numbers = int64_data(indices)
        cdef int64_t count = self.rows.count if indices is None else len(indices)
        cdef cnp.ndarray offsets = new_int64(count + 1)
        cdef int64_t *bounds = int64_data(offsets)
        thread_state = release_gil_if_large(count * 8)
        status = fb_row_offsets(&self.rows, numbers, count, bounds)
        reacquire_gil(thread_state)
        self.check(status, numbers)

        cdef cnp.npy_intp steps = bounds[count]
        cdef cnp.ndarray values = self.new_steps(1, &steps)
        cdef fb_batch batch = fb_batch(&self.rows, numbers, count, NULL)
        cdef fb_fill zero = fb_zero_fill(self.rows.type.size)  # for a row that shrinks meanwhile
        cdef fb_slots slots = slots_in(values, &zero, NULL)
        slots.starts = bounds
        check(place_rows(&batch, &slots, cnp.PyArray_NBYTES(values), True))
        return values, offsets

    def split(self, int64_t max_length):
        """The table of the rows' pieces, on the same memory, and the row that each came from."""
        if self.view is not None:
            raise TypeError("a view has no memory blocks to cut")
        if max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {max_length}")
        cdef Py_ssize_t b, count = self.rows.block_count
        cdef cnp.ndarray block_ends = new_int64(count)
        cdef int64_t *ends = int64_data(block_ends)
        thread_state = release_gil_if_large(min(self.rows.count, 1 << 32) * 8)
        status = fb_count_pieces(&self.rows, max_length, ends)
        reacquire_gil(thread_state)
        self.check(status, NULL)

        cdef int64_t pieces = ends[count - 1] if count else 0
        cdef cnp.ndarray origin = new_int64(pieces), cuts = new_int64(pieces + count)
        thread_state = release_gil_if_large(pieces * 16)
        status = fb_cut_pieces(&self.rows, max_length, ends, data_of(origin), data_of(cuts))
        reacquire_gil(thread_state)
        self.check(status, NULL)

        cdef list values = [], offsets = []
        cdef int64_t start, rows
        cdef const fb_memory_block *block
        for b in range(count):
            array, block = self.values[b], &self.rows.blocks[b]
            start = ends[b - 1] if b else 0
            rows = self.rows.first_row[b + 1] - self.rows.first_row[b]
            if ends[b] - start == rows:
                values.append(array)
                offsets.append(self.offsets[b])
                continue
            bounds = cuts[b + start:b + ends[b] + 1]
            if block.offsets == NULL and cnp.PyArray_NDIM(array) > len(self.step_shape) + 1:
                if rows > 1 and block.row_stride != block.steps * block.stride:
                    # No one stride reaches every step of this stack: each row becomes a block.
                    values.extend(array)
                    offsets.extend([bounds[:(ends[b] - start) // rows + 1]] * rows)
                    continue
                array = array.reshape(rows * block.steps, *self.step_shape)
            values.append(array)
            offsets.append(bounds)
        return RowTable(values, offsets, self.dtype, self.step_shape), origin
