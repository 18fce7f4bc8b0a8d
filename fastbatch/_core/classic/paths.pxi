# Follows paths of indices into nested Python objects, as objects.pxi reads them.


cdef inline PyObject *peek_path(PyObject *nested, PyObject *path) noexcept:
    """`walk(nested, path)`, or NULL where only Python can tell."""
    cdef Py_ssize_t level
    if not is_plain(path) or size_of(path) == 0:
        return NULL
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
@cython.internal
cdef class PathColumn:
    """A column `*k` of paths, and in `found`, whose slots start empty, what they lead to."""

    cdef object key, name, nested, paths
    cdef list found

    @staticmethod
    cdef PathColumn of(str key, column, shared):
        cdef PathColumn self = PathColumn.__new__(PathColumn)
        self.key, self.name = key, key[1:]
        self.nested = shared_entry(shared, self.name, key)
        self.paths = column if is_list_or_tuple(<PyObject *>column) else list(column)
        self.found = new_list(len(self.paths))
        return self

    cdef void peek_all(self) noexcept:
        """Puts borrowed pointers in the slots that need no Python. `keep_all` must follow."""
        if not is_plain(<PyObject *>self.paths):
            return
        cdef PyObject *nested = <PyObject *>self.nested
        cdef PyObject **paths = items_of(<PyObject *>self.paths)
        cdef PyObject **found = items_of(<PyObject *>self.found)
        cdef PyObject **steps
        cdef PyObject *first_step = NULL
        cdef PyObject *inner = NULL
        cdef Py_ssize_t i, count = min(len(self.found), size_of(<PyObject *>self.paths))
        for i in range(count):
            if is_plain(paths[i]):
                prefetch_nearest(items_of(paths[i]))
        for i in range(count):
            if not is_plain(paths[i]) or size_of(paths[i]) != 2:
                found[i] = peek_path(nested, paths[i])
                continue
            # In [article, paragraph], the article is usually that of the row before.
            steps = items_of(paths[i])
            if steps[0] != first_step:
                first_step, inner = steps[0], peek(nested, steps[0])
            found[i] = NULL if inner == NULL else peek(inner, steps[1])
        # A loop of its own, so that the misses overlap.
        for i in range(count):
            prefetch_nearest(found[i])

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


cdef int follow_paths(list columns) except -1:
    """Follows every `PathColumn`, and touches no object that it finds until all are prefetched."""
    cdef bint complete = True
    for column in columns:
        (<PathColumn>column).peek_all()
    for column in columns:
        complete &= (<PathColumn>column).keep_all()
    if not complete:
        for column in columns:
            (<PathColumn>column).ask_rest()
    for column in columns:
        track(<PyObject *>(<PathColumn>column).found)
    return 0


def follow_column(paths, shared, key):
    """`[walk(shared[key[1:]], path) for path in paths]`"""
    if not isinstance(key, str):
        raise TypeError(f"key must be a str, not {type(key).__name__}")
    cdef PathColumn column = PathColumn.of(<str>key, paths, shared)
    follow_paths([column])
    return column.found


def add_followed(data, shared):
    """Sets `data[k]` to `follow_column` of each column `*k`."""
    cdef list columns = []
    for key, paths in as_dict(data).items():
        if isinstance(key, str) and len(<str>key) and (<str>key)[0] == "*":
            columns.append(PathColumn.of(<str>key, paths, shared))
    follow_paths(columns)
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


def longest_sentences(column, shared):
    """For the path `[a, p, ...]` in each row of `column`, `max(map(len, shared["x"][a][p]))`."""
    articles = shared_entry(shared, "x", "*x")
    cdef list paths = list(column)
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
