"""Loops over columns of Python objects: gathering rows, following paths and measuring.

Each loop reads lists, tuples and small integers in place, and asks Python for anything else.
Python may then change any container, so no borrowed pointer is kept across such a call.
"""

from collections import defaultdict

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_New
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from fastbatch._core.buffers cimport int64_data, new_int64
from fastbatch._core.integers cimport as_int
from fastbatch._core.objects cimport incref, is_plain, items_of, peek, prefetch, size_of, small_int

cnp.import_array()

cdef object new_columns = defaultdict


cdef enum:
    BLOCK = 128  # paths whose objects are prefetched together; they fit in the first-level cache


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


def take_column(column, rows, key):
    """`[column[row] for row in rows]`. Errors call the column `key`."""
    return gather(column, RowNumbers(rows), key)


def take_columns(data, rows, type ragged not None):
    """A `defaultdict(list)` of `take_column` of each column; one of type `ragged` uses `take`."""
    cdef RowNumbers numbers = RowNumbers(rows)
    taken = new_columns(list)
    for key, column in as_dict(data).items():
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


cdef Py_ssize_t follow_plain(
    PyObject *nested, PyObject **paths, Py_ssize_t count, PyObject **found
) noexcept:
    """Fills `found` up to the first path that only Python can follow; returns how far."""
    cdef PyObject *item
    cdef Py_ssize_t i, stop, done = 0
    while done < count:
        stop = min(count, done + BLOCK)
        for i in range(done, stop):
            if is_plain(paths[i]):
                prefetch(items_of(paths[i]))
        for i in range(done, stop):
            item = found[i] = peek_path(nested, paths[i])
            if item == NULL:
                count = stop = i
                break
            prefetch(item)
        for i in range(done, stop):
            incref(found[i])
        done = stop
    return count


cdef list follow(nested, column, key):
    paths = column if is_plain(<PyObject *>column) else list(column)
    cdef Py_ssize_t i, done = 0, count = len(paths)
    cdef list found = PyList_New(count)
    if len(paths) == count:
        done = follow_plain(
            <PyObject *>nested, items_of(<PyObject *>paths), count, items_of(<PyObject *>found)
        )
    for i in range(done, count):
        if len(paths) != count:
            raise RuntimeError(f"column {key!r} changed size while it was being read")
        item = ask_path(nested, paths[i], key)
        put(found, i, <PyObject *>item)
    return found


def follow_column(paths, shared, key):
    """`[walk(shared[key[1:]], path) for path in paths]`"""
    return follow(shared_entry(shared, key[1:], key), paths, key)


def add_followed(data, shared):
    """Sets `data[k]` to `follow_column` of each column `*k`."""
    cdef list followed = []
    for key, column in as_dict(data).items():
        if isinstance(key, str) and len(<str>key) and (<str>key)[0] == "*":
            name = (<str>key)[1:]
            followed.append((name, follow(shared_entry(shared, name, key), column, key)))
    for name, column in followed:
        data[name] = column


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
