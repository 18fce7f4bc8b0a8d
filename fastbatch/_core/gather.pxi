# `Gather`: one call makes a whole batch. It finds the rows, and each of its layouts writes some of
# the batch's arrays.


cdef extern from "rows.h" nogil:
    fb_status fb_stack_items(const fb_batch *batch, char *items, const fb_cast *cast)


def with_column_name(error, name):
    """`error`, saying which column it is about."""
    if f"column {name!r}" in str(error):
        return error
    if isinstance(error, RowError) and error.row is not None:
        prefix = f"column {name!r}: ".replace("{", "{{").replace("}", "}}")
        return RowError(error.fault, error.row, prefix + error.label)
    for base in (TypeError, ValueError, IndexError):
        if isinstance(error, base):
            return base(f"column {name!r}: {error}")
    return error


cpdef cnp.ndarray checked_positions(positions, int64_t count):
    """`positions` among `count` rows, as an array in which none counts from the end."""
    if type(positions) is range and positions:
        checked_positions([positions[0], positions[-1]], count)  # before a huge range is listed
    cdef cnp.ndarray given = as_int64(positions, "positions"), checked = given
    cdef int64_t i, position
    for i in range(given.shape[0]):
        position = data_of(given)[i]
        if <uint64_t>position < <uint64_t>count:
            continue
        if not -count <= position < 0:
            raise IndexError(f"position {position} is out of range: there are {count} valid rows")
        if checked is given:
            checked = given.copy()
        data_of(checked)[i] = position + count
    return checked


cpdef cnp.ndarray numbers_at(rows, cnp.ndarray positions):
    """`rows[positions]` as int64, for a range or any sequence of row numbers."""
    cdef int64_t i, position, count = positions.shape[0]
    cdef cnp.ndarray numbers, listed
    if type(rows) is range:
        start, step = rows.start, rows.step
        return positions if start == 0 and step == 1 else positions * step + start
    if not cnp.PyArray_Check(rows):
        return as_int64(take_column(rows, positions, "valid_idxs"), "valid_idxs")
    listed = <cnp.ndarray>rows
    if not (is_int64(listed.descr) and listed.ndim == 1 and cnp.PyArray_ISCARRAY_RO(listed)):
        return as_int64(rows[positions], "valid_idxs")
    numbers = new_vector(count, INT64)
    for i in range(count):
        position = data_of(positions)[i]
        if <uint64_t>position >= <uint64_t>listed.shape[0]:
            check(fb_status(FB_CHANGED, i))
        data_of(numbers)[i] = data_of(listed)[position]
    return numbers


@cython.final
cdef class Slices:
    """Iterates over each `rows[start:stop]`, in a third of the time that NumPy's slicing takes."""

    cdef cnp.ndarray rows, starts, stops
    cdef Py_ssize_t done

    def __cinit__(self, rows, starts, stops):
        self.rows = as_int64(rows, "rows")
        self.starts, self.stops = as_int64(starts, "starts"), as_int64(stops, "stops")
        if len(self.starts) != len(self.stops):
            raise ValueError("each slice needs a start and a stop")

    def __iter__(self):
        return self

    @cython.critical_section
    def __next__(self):
        if self.done == self.starts.shape[0]:
            raise StopIteration
        cdef int64_t start = data_of(self.starts)[self.done], stop = data_of(self.stops)[self.done]
        if not 0 <= start <= stop <= self.rows.shape[0]:
            raise ValueError(f"rows {start} to {stop} lie outside a plan of {len(self.rows)}")
        cdef cnp.npy_intp count = stop - start
        self.done += 1
        return view_of(
            self.rows, data_of(self.rows) + start, 1, &count, NULL, INT64,
            cnp.PyArray_ISWRITEABLE(self.rows),
        )


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(4)
cdef class Step:
    """The rows of one batch."""

    cdef cnp.ndarray positions  # among the source's rows, which is how errors name them
    cdef cnp.ndarray numbers  # in the columns
    cdef int64_t count, num_rows  # `num_rows` adds the empty rows
    cdef bint has_fixed_rows
    cdef cnp.ndarray packs  # where each pack starts in the rows, if the caller says
    cdef object width  # that of those packs, if the caller says
    cdef object fetched  # what the user's code read for the batch, if it must be asked
    cdef dict converted  # what each `Output.read` has given, which several outputs may share


cdef class Compiled:
    """An object that pickles as the arguments that it was made from."""

    cdef tuple arguments
    cdef dict keywords

    def __cinit__(self, *arguments, **keywords):
        self.arguments, self.keywords = arguments, keywords

    def __reduce__(self):
        return functools.partial(type(self), **self.keywords), self.arguments


cdef class Layout(Compiled):
    """One way to arrange rows in arrays."""

    cdef int write(self, Step step, dict batch) except -1:
        raise NotImplementedError


@cython.final
cdef class Gather(Compiled):
    """Makes the batch of the rows at some positions, as a dict with the keys `names`.

    Args:
        count: How many positions there are. With None, the layouts check them.
        rows: The row number at each position, if they differ.
        fetch: Is given a batch's row numbers once, and its result goes to each `Output.read`.
        index: The name of an array of the positions.
        num_rows: Adds empty rows up to this count.
        is_named: False gives the only array, or a tuple of the arrays, in place of a dict.
    """

    cdef tuple layouts
    cdef dict template
    cdef int64_t count, num_rows
    cdef object rows, fetch, index
    cdef bint is_named

    def __cinit__(
        self, layouts, names, count=None, rows=None, fetch=None, index=None, num_rows=None,
        bint is_named=True,
    ):
        self.layouts = tuple([<Layout?>layout for layout in layouts])
        self.template, self.is_named = dict.fromkeys(names), is_named
        self.count = -1 if count is None else count
        self.num_rows = -1 if num_rows is None else num_rows
        is_identity = type(rows) is range and rows.start == 0 and rows.step == 1
        self.rows, self.fetch, self.index = None if is_identity else rows, fetch, index

    def __repr__(self):
        return f"Gather({list(self.template)})"

    def __call__(self, positions, cnp.ndarray packs=None, width=None):
        """With `packs`, offsets into `positions`, each pack is a line of `width` or just enough."""
        cdef Step step = Step.__new__(Step)
        if self.count < 0:
            step.positions = as_int64(positions, "indices")
        else:
            step.positions = checked_positions(positions, self.count)
        step.count, step.packs, step.width = step.positions.shape[0], packs, width
        step.has_fixed_rows = self.num_rows >= 0
        step.num_rows = self.num_rows if step.has_fixed_rows else step.count
        if step.count > step.num_rows:
            raise ValueError(f"the batch has {step.count} rows, more than num_rows={step.num_rows}")
        step.numbers = step.positions
        if self.rows is not None:
            step.numbers = numbers_at(self.rows, step.positions)
        if self.fetch is not None:
            step.fetched = self.fetch(step.numbers)
        cdef dict batch = self.template.copy()
        for layout in self.layouts:
            (<Layout>layout).write(step, batch)
        if self.index is not None:
            batch[self.index] = with_empty_rows(step.positions, step.num_rows, -1)
        return batch if self.is_named else without_names(tuple(batch.values()))


cdef inline object without_names(tuple arrays):
    return arrays[0] if len(arrays) == 1 else arrays


cdef cnp.ndarray with_empty_rows(cnp.ndarray numbers, int64_t num_rows, int64_t fill):
    """A copy of int64 `numbers`, filled up to `num_rows`."""
    cdef cnp.ndarray filled = new_int64(num_rows)
    cdef int64_t i
    memcpy(filled.data, numbers.data, numbers.shape[0] * sizeof(int64_t))
    for i in range(numbers.shape[0], num_rows):
        data_of(filled)[i] = fill
    return filled


@cython.final
cdef class Output(Compiled):
    """A column as it comes in a batch: under `name`, as `dtype`, and padded with the item `fill`.

    Args:
        column: `Numbers` that kernels read in place, or None.
        read: `read(rows, fetched)` gives a batch's rows as `Numbers` of `dtype`. It serves where
            the column is None or the cast is not compiled, and names a value that does not fit.
        by_position: Whether the column has the source's rows, rather than their numbers.
    """

    cdef object name, column, read
    cdef RowTable table
    cdef cnp.dtype dtype
    cdef bytes item
    cdef fb_fill fill
    cdef fb_cast cast
    cdef bint by_position

    def __cinit__(
        self, name, column, read, cnp.dtype dtype not None, bytes fill not None, bint by_position
    ):
        self.name, self.read, self.dtype, self.by_position = name, read, dtype, by_position
        self.item, self.fill = fill, fill_of(fill, dtype.itemsize)
        if column is None:
            return
        cdef RowTable table = column.values._table
        if not cnp.PyArray_EquivTypes(dtype, table.dtype):
            self.cast = find_cast(table.dtype, dtype)
            if self.cast.loop == NULL:
                return
        self.column, self.table = column, table

    cdef Located locate(self, Step step):
        cdef Located rows
        if self.table is None:
            column = self.converted(step)
            rows = locate_rows(<RowTable?>column.values._table, None)
            if rows.batch.count != step.count or rows.table.dtype != self.dtype:
                raise ValueError(f"{rows.batch.count} rows were read, not {step.count}")
            rows.column = column
            return rows
        rows = locate_rows(self.table, step.positions if self.by_position else step.numbers)
        rows.column = self.column
        rows.cast = NULL if self.cast.loop == NULL else &self.cast
        return rows

    cdef object converted(self, Step step):
        if step.converted is None:
            step.converted = {}
        if self.read not in step.converted:
            rows = step.positions if self.by_position else step.numbers
            step.converted[self.read] = self.read(rows, step.fetched)
        return step.converted[self.read]

    cdef int check(self, Step step, Located rows, fb_status status) except -1:
        if status.code == FB_OVERFLOW:
            self.converted(step)  # which names the value that does not fit
        return rows.table.check(status, rows.batch.indices)


@cython.final
cdef class ListLayout(Layout):
    """Python objects, as the list that `read(rows, fetched)` gives.

    `stored` is an `Output` of the bytes that they are decoded from, for `ReadAhead` to find.
    """

    cdef object name, read

    def __cinit__(self, name, read, stored=None):
        self.name, self.read = name, read

    cdef int write(self, Step step, dict batch) except -1:
        try:
            items = self.read(step.numbers, step.fetched)
        except (TypeError, ValueError, IndexError) as error:
            raise with_column_name(error, self.name) from None
        if step.num_rows > step.count:
            items += [None] * (step.num_rows - step.count)
        batch[self.name] = items
        return 0


@cython.final
cdef class StackLayout(Layout):
    """A number, or an array of one `shape`, for each row."""

    cdef Output output
    cdef tuple shape

    def __cinit__(self, Output output not None, tuple shape not None):
        self.output, self.shape = output, shape

    cdef int write(self, Step step, dict batch) except -1:
        try:
            batch[self.output.name] = self.arrays(step) if self.shape else self.numbers(step)
        except (TypeError, ValueError, IndexError) as error:
            raise with_column_name(error, self.output.name) from None
        return 0

    cdef cnp.ndarray numbers(self, Step step):
        cdef Output output = self.output
        cdef Located rows = output.locate(step)
        cdef cnp.ndarray values = new_vector(step.num_rows, output.dtype)
        if rows.table.step_shape:
            raise TypeError("each row must hold one number")
        status = fb_stack_items(&rows.batch, values.data, rows.cast)
        if status.code == FB_TOO_LONG:
            raise ValueError("a row does not hold one number; Corpus.verify names a damaged file")
        output.check(step, rows, status)
        fill_from(values, step.count * output.fill.size, &output.fill)
        return values

    cdef cnp.ndarray arrays(self, Step step):
        """They are rows that happen to need no padding."""
        cdef Located rows = self.output.locate(step)
        cdef Padding padding = measured_padding(rows, step, False)
        padding.width = self.shape[0]
        return padding.place(self.output, rows, step)
