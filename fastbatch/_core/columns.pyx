"""Loops over columns of Python objects: gathering rows, following paths and measuring.

Each loop reads lists, tuples and small integers in place, and asks Python for anything else.
Python may then change any container, so no borrowed pointer is kept across such a call.
"""

from collections import defaultdict

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.list cimport PyList_New
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport int64_t

from fastbatch._core.buffers cimport int64_data, new_int64
from fastbatch._core.integers cimport as_int
from fastbatch._core.objects cimport incref, is_plain, items_of, peek, prefetch, size_of, small_int

cnp.import_array()

cdef object new_columns = defaultdict


cdef enum:
    # At most 128 KiB of a batch's objects are prefetched, which any second-level cache holds.
    WARM_ROWS = 128
    WARM_COLUMNS = 16


cdef inline dict as_dict(data):
    """`data`, or its items, as a dict that can be read without an iterator."""
    return <dict>data if type(data) is dict or type(data) is new_columns else dict(data.items())


cdef inline void put(list fresh, Py_ssize_t position, PyObject *item) noexcept:
    incref(item)
    items_of(<PyObject *>fresh)[position] = item


cdef object ask_row(column, row, key):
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


@cython.final
@cython.no_gc
cdef class RowNumbers:
    """Row numbers as objects, and as `positions` too if all are small integers, else NULL."""

    cdef tuple objects
    cdef Py_ssize_t *positions

    def __cinit__(self, rows):
        if cnp.PyArray_Check(rows) and cnp.PyArray_ISINTEGER(<cnp.ndarray>rows):
            rows = rows.tolist()
        self.objects = tuple(rows)
        cdef Py_ssize_t i, count = len(self.objects)
        self.positions = <Py_ssize_t *>PyMem_Malloc((count + 1) * sizeof(Py_ssize_t))
        if self.positions == NULL:
            raise MemoryError()
        for i in range(count):
            if not small_int(items_of(<PyObject *>self.objects)[i], self.positions + i):
                PyMem_Free(self.positions)
                self.positions = NULL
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


cdef list gather(column, RowNumbers rows, key):
    cdef Py_ssize_t i, done = 0, count = len(rows.objects)
    cdef list taken = PyList_New(count)
    if rows.positions != NULL and is_plain(<PyObject *>column):
        done = gather_plain(<PyObject *>column, rows.positions, count, items_of(<PyObject *>taken))
    for i in range(done, count):
        item = ask_row(column, rows.objects[i], key)
        put(taken, i, <PyObject *>item)
    return taken


cdef void warm(dict data, RowNumbers rows) noexcept:
    """Prefetches the rows' objects a row at a time, so that memory serves all columns at once."""
    cdef PyObject **items[WARM_COLUMNS]
    cdef PyObject *column = NULL
    cdef Py_ssize_t i, c, cursor = 0, columns = 0, shortest = PY_SSIZE_T_MAX
    while columns < WARM_COLUMNS and PyDict_Next(data, &cursor, NULL, &column):
        if is_plain(column):
            items[columns] = items_of(column)
            shortest = min(shortest, size_of(column))
            columns += 1
    for i in range(min(len(rows.objects), <Py_ssize_t>WARM_ROWS)):
        if <size_t>rows.positions[i] < <size_t>shortest:
            for c in range(columns):
                prefetch(items[c][rows.positions[i]])


def take_column(column, rows, key):
    """`[column[row] for row in rows]`. Errors call the column `key`."""
    return gather(column, RowNumbers(rows), key)


def take_columns(data, rows, type ragged not None):
    """A `defaultdict(list)` of `take_column` of each column; one of type `ragged` uses `take`."""
    cdef RowNumbers numbers = RowNumbers(rows)
    cdef dict columns = as_dict(data)
    if numbers.positions != NULL:
        warm(columns, numbers)
    taken = new_columns(list)
    for key, column in columns.items():
        if is_plain(<PyObject *>column) or not isinstance(column, ragged):
            taken[key] = gather(column, numbers, key)
            continue
        try:
            taken[key] = column.take(numbers.objects)
        except IndexError as error:
            raise IndexError(f"column {key!r}: {error}") from None
    return taken


cdef inline PyObject *peek_path(PyObject *nested, PyObject *path) noexcept:
    """`walk(nested, path)`, or NULL where only Python can tell."""
    cdef Py_ssize_t level
    if not is_plain(path) or size_of(path) == 0:
        return NULL
    if size_of(path) == 2:
        nested = peek(nested, items_of(path)[0])
        return NULL if nested == NULL else peek(nested, items_of(path)[1])
    for level in range(size_of(path)):
        nested = peek(nested, items_of(path)[level])
        if nested == NULL:
            break
    return nested


cpdef object walk(nested, path):
    """`nested[path[0]][path[1]]...`"""
    cdef PyObject *found = peek_path(<PyObject *>nested, <PyObject *>path)
    if found != NULL:
        return <object>found
    if not hasattr(path, "__len__"):
        raise TypeError(f"a path must be a sequence of indices, not {type(path).__name__}")
    if len(path) == 0:
        raise IndexError("a path must have at least one index")
    for step in path:
        nested = nested[step]
    return nested


cdef object ask_path(nested, path, key):
    try:
        return walk(nested, path)
    except (IndexError, KeyError, TypeError) as error:
        kind = TypeError
        if isinstance(error, LookupError):
            kind = IndexError if isinstance(error, IndexError) else KeyError
        raise kind(
            f"cannot follow the path {path!r:.80} of column {key!r} in shared[{key[1:]!r}]: {error}"
        ) from error


cdef object shared_entry(shared, name, key):
    if shared is not None:
        try:
            return shared[name]
        except KeyError:
            pass
        except TypeError as error:
            raise TypeError(
                f"column {key!r} needs shared to be a dict, not {type(shared).__name__}"
            ) from error
    raise KeyError(f"column {key!r} holds paths into shared[{name!r}], which is missing")


@cython.final
@cython.no_gc
cdef class PathColumn:
    """A column `*k` on its way to being followed into `found`, whose slots start empty."""

    cdef object key, name, nested, paths
    cdef list found

    @staticmethod
    cdef PathColumn of(str key, column, shared):
        cdef PathColumn self = PathColumn.__new__(PathColumn)
        self.key, self.name = key, key[1:]
        self.nested = shared_entry(shared, self.name, key)
        self.paths = column if is_plain(<PyObject *>column) else list(column)
        self.found = PyList_New(len(self.paths))
        return self

    cdef void peek_all(self) noexcept:
        """Puts borrowed pointers in the slots that need no Python. `keep_all` must follow."""
        cdef PyObject *nested = <PyObject *>self.nested
        cdef PyObject **paths = items_of(<PyObject *>self.paths)
        cdef PyObject **found = items_of(<PyObject *>self.found)
        cdef Py_ssize_t i, count = min(len(self.found), size_of(<PyObject *>self.paths))
        for i in range(count):
            if is_plain(paths[i]):
                prefetch(items_of(paths[i]))
        for i in range(count):
            found[i] = peek_path(nested, paths[i])
            prefetch(found[i])

    cdef bint keep_all(self) noexcept:
        """Takes a reference for each filled slot. Returns whether that is all of them."""
        cdef PyObject **found = items_of(<PyObject *>self.found)
        cdef Py_ssize_t i, count = len(self.found)
        cdef bint complete = True
        for i in range(count):
            if found[i] != NULL:
                incref(found[i])
            else:
                complete = False
        return complete

    cdef int ask_rest(self) except -1:
        cdef Py_ssize_t i, count = len(self.found)
        for i in range(count):
            if len(self.paths) != count:
                raise RuntimeError(f"column {self.key!r} changed size while it was being read")
            if items_of(<PyObject *>self.found)[i] == NULL:
                item = ask_path(self.nested, self.paths[i], self.key)
                put(self.found, i, <PyObject *>item)
        return 0


cdef int follow(list columns) except -1:
    """Follows every `PathColumn`, and touches no object that it finds until all are prefetched."""
    cdef bint complete = True
    for column in columns:
        (<PathColumn>column).peek_all()
    for column in columns:
        complete &= (<PathColumn>column).keep_all()
    if not complete:
        for column in columns:
            (<PathColumn>column).ask_rest()
    return 0


def follow_column(paths, shared, key):
    """`[walk(shared[key[1:]], path) for path in paths]`"""
    if not isinstance(key, str):
        raise TypeError(f"key must be a str, not {type(key).__name__}")
    cdef PathColumn column = PathColumn.of(<str>key, paths, shared)
    follow([column])
    return column.found


def add_followed(data, shared):
    """Sets `data[k]` to `follow_column` of each column `*k`."""
    cdef list columns = []
    for key, paths in as_dict(data).items():
        if isinstance(key, str) and len(<str>key) and (<str>key)[0] == "*":
            columns.append(PathColumn.of(<str>key, paths, shared))
    follow(columns)
    for column in columns:
        data[(<PathColumn>column).name] = (<PathColumn>column).found


cdef inline Py_ssize_t peek_longest(PyObject *paragraph) noexcept:
    """`max(map(len, paragraph))`, or -1 where only Python can tell."""
    cdef Py_ssize_t s, longest = -1
    cdef PyObject *sentence
    if not is_plain(paragraph):
        return -1
    for s in range(size_of(paragraph)):
        sentence = items_of(paragraph)[s]
        if not is_plain(sentence):
            return -1
        longest = max(longest, size_of(sentence))
    return longest


def longest_sentences(column, rows, shared):
    """For the path `[a, p, ...]` of each row of `column`, `max(map(len, shared["x"][a][p]))`."""
    articles = shared_entry(shared, "x", "*x")
    cdef list paths = gather(column, RowNumbers(rows), "*x")
    cdef cnp.ndarray lengths = new_int64(len(paths))
    cdef int64_t *data = int64_data(lengths)
    cdef PyObject *path
    cdef PyObject *paragraph
    cdef PyObject *previous = NULL
    cdef Py_ssize_t i, longest = -1
    for i in range(len(paths)):
        path, paragraph = <PyObject *>paths[i], NULL
        if is_plain(path) and size_of(path) >= 2:
            paragraph = peek(<PyObject *>articles, items_of(path)[0])
            if paragraph != NULL:
                paragraph = peek(paragraph, items_of(path)[1])
        # The questions about one paragraph usually stand together.
        if paragraph == NULL or paragraph != previous:
            longest = -1 if paragraph == NULL else peek_longest(paragraph)
        previous = paragraph
        if longest < 0:
            longest, previous = ask_longest(articles, paths[i]), NULL
        data[i] = longest
    return lengths


cdef Py_ssize_t ask_longest(articles, path) except -1:
    try:
        start = path[0], path[1]
    except (LookupError, TypeError):
        raise ValueError(
            f"clustering by column '*x' needs paths [article, paragraph], not {path!r:.80}; "
            "pass length_key= to cluster by something else"
        ) from None
    paragraph = ask_path(articles, start, "*x")
    try:
        return max(map(len, paragraph), default=0)
    except TypeError as error:
        raise TypeError(
            f"clustering by column '*x' needs a list of sentences at {path!r:.80} in shared['x']; "
            "pass length_key= to cluster by something else"
        ) from error


def measure(list items not None, key):
    """`len` of each item, or the item itself if it is an integer."""
    cdef cnp.ndarray lengths = new_int64(len(items))
    cdef int64_t *data = int64_data(lengths)
    cdef Py_ssize_t i
    for i in range(len(lengths)):
        item = items[i]
        if is_plain(<PyObject *>item):
            data[i] = size_of(<PyObject *>item)
        elif isinstance(item, (int, cnp.integer)):
            data[i] = as_int(item, f"a length in column {key!r}")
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
