# Gathers and measures the rows of columns of Python objects, as objects.pxi reads them.


cdef enum:
    # At most 128 KiB of a batch's objects are prefetched, which any second-level cache holds.
    PREFETCH_ROWS = 128
    PREFETCH_COLUMNS = 16


cpdef object ask_row(column, row, key):
    try:
        return column[row]
    except IndexError as error:
        if not hasattr(column, "__len__"):
            raise
        raise IndexError(
            f"row {row} is out of range for column {key!r}, which has {len(column)} rows"
        ) from error
    except KeyError as error:
        raise KeyError(f"there is no row {row!r} in column {key!r}") from error
    except TypeError as error:
        raise TypeError(f"cannot read row {row!r} of column {key!r}: {error}") from error


cpdef object refuse_mask(rows, str name):
    """Refuses `rows` that are all booleans: as row numbers they would read only rows 0 and 1."""
    for row in rows:
        if not isinstance(row, (bool, np.bool_)):
            return
    if len(rows):
        raise TypeError(f"{name} must be row numbers, not a mask; use np.flatnonzero(mask)")


@cython.final
@cython.no_gc
@cython.internal
cdef class RowNumbers:
    """Row numbers as objects, and as `positions` too if all are small integers, else NULL."""

    cdef tuple objects
    cdef Py_ssize_t *positions

    def __cinit__(self, rows):
        if cnp.PyArray_Check(rows) and cnp.PyArray_ISINTEGER(<cnp.ndarray>rows):
            rows = rows.tolist()
        # `list` asks for all its memory first, so a huge range fails at once; `tuple` may not.
        self.objects = tuple(rows if is_plain(<PyObject *>rows) else list(iterate(rows, "idxs")))
        cdef Py_ssize_t i, count = len(self.objects)
        self.positions = <Py_ssize_t *>allocate((count + 1) * sizeof(Py_ssize_t))
        for i in range(count):
            if not small_int(items_of(<PyObject *>self.objects)[i], self.positions + i):
                PyMem_Free(self.positions)
                self.positions = NULL
                refuse_mask(self.objects, "idxs")
                break

    def __dealloc__(self):
        PyMem_Free(self.positions)


cdef Py_ssize_t gather_plain(
    PyObject *column, const Py_ssize_t *positions, Py_ssize_t count, PyObject **taken
) noexcept:
    """Fills `taken` up to the first position that is out of range; returns how far."""
    cdef PyObject **items = items_of(column)
    cdef PyObject *item
    cdef Py_ssize_t i, position, size = size_of(column)
    for i in range(count):
        position = positions[i]
        if <size_t>position >= <size_t>size:
            position += size
            if <size_t>position >= <size_t>size:
                return i
        item = taken[i] = items[position]
        incref(item)
    return count


cdef list gather_objects(column, RowNumbers rows, key):
    cdef Py_ssize_t i, done = 0, count = len(rows.objects)
    cdef list taken = new_list(count)
    if rows.positions != NULL and is_plain(<PyObject *>column):
        done = gather_plain(<PyObject *>column, rows.positions, count, items_of(<PyObject *>taken))
    for i in range(done, count):
        item = ask_row(column, rows.objects[i], key)
        put(taken, i, <PyObject *>item)
    track(<PyObject *>taken)
    return taken


cdef list gather_at_once(column, RowNumbers rows, key):
    """`gather_objects`, in one call if this is a `Column` that has all those rows."""
    cdef Py_ssize_t i, count = len(rows.objects)
    if rows.positions == NULL or not count or cnp.PyArray_Check(column):
        return gather_objects(column, rows, key)
    if not hasattr(type(column), "_take_items"):
        return gather_objects(column, rows, key)
    cdef Py_ssize_t size = len(column)
    cdef cnp.ndarray numbers = new_int64(count)
    cdef int64_t *data = int64_data(numbers)
    for i in range(count):
        data[i] = rows.positions[i] + (size if rows.positions[i] < 0 else 0)
        if not 0 <= data[i] < size:
            return gather_objects(column, rows, key)  # which names the row
    return column._take_items(numbers)


cdef void prefetch_rows(dict data, RowNumbers rows) noexcept:
    """Prefetches the rows' objects a row at a time, so that memory serves all columns at once."""
    cdef PyObject **items[PREFETCH_COLUMNS]
    cdef PyObject *column = NULL
    cdef Py_ssize_t i, c, position, cursor = 0, columns = 0, shortest = PY_SSIZE_T_MAX
    while columns < PREFETCH_COLUMNS and PyDict_Next(data, &cursor, NULL, &column):
        if is_plain(column):
            items[columns] = items_of(column)
            shortest = min(shortest, size_of(column))
            columns += 1
    for i in range(min(len(rows.objects), <Py_ssize_t>PREFETCH_ROWS)):
        position = rows.positions[i]
        if <size_t>position < <size_t>shortest:
            for c in range(columns):
                prefetch_nearest(items[c][position])


def take_column(column, rows, key):
    """`[column[row] for row in rows]`. Errors call the column `key`."""
    return gather_objects(column, RowNumbers(rows), key)


def take_columns(data, rows, type ragged not None):
    """A `defaultdict(list)` of `take_column` of each column; one of type `ragged` uses `take`."""
    cdef RowNumbers numbers = RowNumbers(rows)
    cdef dict columns = as_dict(data)
    if numbers.positions != NULL:
        prefetch_rows(columns, numbers)
    taken = DEFAULT_DICT(list)
    for key, column in columns.items():
        if is_plain(<PyObject *>column):
            taken[key] = gather_objects(column, numbers, key)
            continue
        if not isinstance(column, ragged):
            taken[key] = gather_at_once(column, numbers, key)
            continue
        try:
            taken[key] = column.take(numbers.objects)
        except IndexError as error:
            raise IndexError(f"column {key!r}: {error}") from None
    return taken


def measure(list items not None, key):
    """`len` of each item, or the item itself if it is an integer."""
    cdef cnp.ndarray lengths = new_int64(len(items))
    cdef int64_t *data = int64_data(lengths)
    cdef Py_ssize_t i
    name = f"a length in column {key!r}"
    for i in range(len(lengths)):
        item = items[i]
        if is_plain(<PyObject *>item):
            data[i] = size_of(<PyObject *>item)
        elif isinstance(item, (int, cnp.integer)):
            data[i] = as_int(item, name)
        else:
            data[i] = ask_length(item, key)
    return lengths


cdef Py_ssize_t ask_length(item, key) except -1:
    try:
        return len(item)
    except TypeError as error:
        raise TypeError(
            f"column {key!r} must hold sequences or their lengths, not {type(item).__name__}"
        ) from error
