# Visits the values at the ends of nested Python lists, as objects.pxi reads them.


cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT" (PyObject *o)
    bint is_exact_string "PyUnicode_CheckExact" (PyObject *o)
    Py_ssize_t string_length "PyUnicode_GET_LENGTH" (PyObject *o)
    Py_UCS4 character_at "PyUnicode_READ_CHAR" (PyObject *o, Py_ssize_t position)


cdef enum:
    MAX_LEAF_DEPTH = 64
    LISTS_BETWEEN_SIGNALS = 1 << 14
    TABLED_CHARACTERS = 128
    RECENT_BITS = 14  # 2**14 slots hold most of the words of an English text
    RECENT_WORDS = 1 << RECENT_BITS
    LONGEST_WORD = 16  # characters that fit in two 64-bit integers
    INNER_ITEMS_AHEAD = 32  # of each of the next lists; most sentences have fewer words

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL


cdef int check_depth(int depth) except -1:
    if depth > MAX_LEAF_DEPTH:
        raise ValueError(f"a row is nested more than {MAX_LEAF_DEPTH} deep, or contains itself")
    return 0


cdef inline bint may_be_shared(PyObject *item) noexcept:
    """False if only one place holds `item`. Without a GIL, its reference count cannot tell."""
    return FREE_THREADED or references(item) > 1


cdef inline void prefetch_inner(PyObject **items, Py_ssize_t i, Py_ssize_t stop) noexcept:
    """Fetches what the next two lists hold, since a short list ends before its own prefetches."""
    cdef Py_ssize_t k
    cdef PyObject *inner
    if i + 2 < stop and is_plain(inner := items[i + 2]):
        for k in range(min(size_of(inner), INNER_ITEMS_AHEAD)):
            prefetch(items_of(inner)[k])
    if i + 1 < stop and is_plain(inner := items[i + 1]):
        for k in range(min(size_of(inner), INNER_ITEMS_AHEAD)):
            prefetch_contents(items_of(inner)[k])


@cython.final
@cython.internal
cdef class Survey:
    cdef dict found
    cdef Py_ssize_t row
    # The type and depth that were noted last. `found` keeps the type alive.
    cdef PyTypeObject *last_type
    cdef int last_depth

    cdef int visit(self, item, int depth) except -1:
        if Py_TYPE(item) == self.last_type and depth == self.last_depth:
            return 0
        if is_plain(<PyObject *>item):
            return self.visit_list(item, depth + 1)
        if isinstance(item, (list, tuple, range)):
            return self.visit_list(list(item), depth + 1)
        if cnp.PyArray_CheckExact(item):
            array = item
        else:
            array = None if isinstance(item, (str, bytes, cnp.generic)) else array_of(item)
        if array is None:
            self.found.setdefault((depth, type(item), ()), self.row)
            self.last_type, self.last_depth = Py_TYPE(item), depth
        elif array.ndim == 0:
            self.found.setdefault((depth, array.dtype.type, ()), self.row)
        elif array.dtype.hasobject or array.shape == (0,):
            self.visit_list(array.tolist(), depth + 1)
        else:
            self.found.setdefault((depth + 1, array.dtype.type, array.shape[1:]), self.row)
        return 0

    cdef int visit_list(self, items, int depth) except -1:
        cdef Py_ssize_t i = 0
        cdef PyObject *item
        check_depth(depth)
        if size_of(<PyObject *>items) == 0:
            self.found.setdefault((depth, None, ()), self.row)
        while i < size_of(<PyObject *>items):
            item = items_of(<PyObject *>items)[i]
            if item.ob_type != self.last_type or depth != self.last_depth:
                prefetch_ahead(items_of(<PyObject *>items), i, size_of(<PyObject *>items))
                if not (is_plain(item) and self.adds_nothing(item, depth + 1)):
                    self.visit(<object>item, depth)
            i += 1
        return 0

    cdef inline bint adds_nothing(self, PyObject *items, int depth) noexcept:
        """Whether a list has only values of the sort that was noted last, as most lists do."""
        cdef Py_ssize_t i, count = size_of(items)
        cdef PyObject **values = items_of(items)
        if depth != self.last_depth:
            return False
        for i in range(count):
            if values[i].ob_type != self.last_type:
                return False
        return count > 0


def survey(list rows not None):
    """Maps each `(depth, type, features)` among the rows' values to the first row that has it.

    An array counts as one level of its scalars, and its other axes are the features. An empty
    list has the type None.
    """
    cdef Survey state = Survey.__new__(Survey)
    state.found = {}
    previous = state
    for row in snapshot(rows):
        # The rows that share one value usually stand together.
        if row is not previous:
            state.visit(row, 0)
        previous = row
        state.row += 1
        if state.row % LISTS_BETWEEN_SIGNALS == 0:
            PyErr_CheckSignals()
    return state.found


@cython.final
cdef class Encoder:
    """Copies nested lists and dicts, with `ids[string]` in place of each string.

    A string that is not in `ids` becomes `unknown`. Without that it is a fault, as is any other
    value: it becomes -1. A list that stands in several places is encoded once. The innermost lists
    become tuples, so that the characters of equal words can mostly be one object.

    Attributes:
        faults: How many there have been.
        first_fault: The value of the first.
    """

    cdef dict ids, done
    cdef list characters  # the id of each ASCII character, or None; faster than `ids`
    # The ids and the characters of recent words, each in the slot that its hash gives.
    cdef list recent
    cdef uint64_t[RECENT_WORDS][2] spellings
    cdef object unknown
    cdef Py_ssize_t lists
    cdef readonly Py_ssize_t faults
    cdef readonly object first_fault

    def __cinit__(self, dict ids not None, unknown):
        self.ids, self.unknown, self.done = as_dict(ids), unknown, {}
        self.recent = [None] * RECENT_WORDS
        self.characters = [ids.get(chr(code), unknown) for code in range(TABLED_CHARACTERS)]

    def encode(self, item):
        # Each few hundred new lists would start a collection, and some of those visit all objects.
        cdef bint was_collecting = pause_collection()
        try:
            return self.encoded(item, 0)
        finally:
            if was_collecting:
                PyGC_Enable()

    def first_faulty(self, list rows not None):
        """The position of the first of `rows` with a fault, or None."""
        for position, row in enumerate(snapshot(rows)):
            self.encoded_once(row, 0)
            if self.faults:
                return position
        return None

    cdef object encoded(self, item, int depth):
        cdef PyObject *found
        if isinstance(item, str):
            found = PyDict_GetItemWithError(self.ids, item)
            if found != NULL:
                return <object>found
            if self.unknown is not None:
                return self.unknown
        elif is_list_or_tuple(<PyObject *>item):
            return self.encoded_list(item, depth + 1)
        elif isinstance(item, cnp.ndarray):
            return self.encoded(item.tolist(), depth)
        elif isinstance(item, Mapping):
            check_depth(depth)
            return {key: self.encoded(value, depth + 1) for key, value in as_dict(item).items()}
        elif isinstance(item, Sequence) and not isinstance(item, bytes):
            return self.encoded_list(list(item), depth + 1)
        if not self.faults:
            self.first_fault = item
        self.faults += 1
        return -1

    cdef object encoded_once(self, item, int depth):
        if not is_list_or_tuple(<PyObject *>item):
            return self.encoded(item, depth)
        address = <size_t><PyObject *>item
        if address not in self.done:
            # The item is kept too, so that no other can take its address.
            self.done[address] = self.encoded(item, depth), item
        result, _ = self.done[address]
        return result

    cdef inline PyObject *character_id(self, PyObject *item) noexcept:
        """The id of a string of one ASCII character, or NULL."""
        if not (is_exact_string(item) and string_length(item) == 1):
            return NULL
        cdef size_t code = <size_t>character_at(item, 0)
        if code >= TABLED_CHARACTERS:
            return NULL
        cdef PyObject *found = items_of(<PyObject *>self.characters)[code]
        return NULL if found == <PyObject *>None else found

    cdef tuple encoded_word(self, PyObject *word):
        """The ids of a short list of ASCII characters, or None for any other list.

        A recent word is found by its spelling, and then no object is made.
        """
        if FREE_THREADED:
            characters = snapshot(<object>word)
            word = <PyObject *>characters
        cdef Py_ssize_t i, count = size_of(word)
        cdef PyObject **items = items_of(word)
        cdef uint64_t low = 0, high = 0
        cdef PyObject *found[LONGEST_WORD]
        if not 0 < count <= LONGEST_WORD:
            return None
        for i in range(count):
            found[i] = self.character_id(items[i])
            if found[i] == NULL:
                return None
            # A byte for each character. No byte is 0, so that the length shows too.
            high = high << 8 | low >> 56
            low = low << 8 | (<uint64_t>character_at(items[i], 0) + 1)
        cdef size_t slot = ((high * GOLDEN_RATIO + low) * GOLDEN_RATIO) >> (64 - RECENT_BITS)
        if self.spellings[slot][0] == low and self.spellings[slot][1] == high:
            return <tuple>items_of(<PyObject *>self.recent)[slot]
        cdef tuple ids = new_tuple(count)
        for i in range(count):
            incref(found[i])
            items_of(<PyObject *>ids)[i] = found[i]
        self.recent[slot] = ids
        self.spellings[slot][0], self.spellings[slot][1] = low, high
        return ids

    cdef object encoded_list(self, given, int depth):
        items = snapshot(given)
        cdef Py_ssize_t i, count = size_of(<PyObject *>items)
        cdef PyObject *item
        cdef PyObject *found
        cdef bint only_ids = True, has_containers = False
        cdef list result = new_list(count)
        check_depth(depth)
        self.lists += 1
        if self.lists % LISTS_BETWEEN_SIGNALS == 0:
            PyErr_CheckSignals()
        prefetch_first(items_of(<PyObject *>items), 0, count)
        for i in range(count):
            if size_of(<PyObject *>given) != count:
                raise RuntimeError("a list changed size while it was being encoded")
            item = items_of(<PyObject *>items)[i]
            found = self.character_id(item)
            if found != NULL:
                put(result, i, found)
                continue
            prefetch_ahead(items_of(<PyObject *>items), i, count)
            word = self.encoded_word(item) if is_list_or_tuple(item) else None
            if word is not None:
                value = word
            elif not is_list_or_tuple(item):
                value = self.encoded(<object>item, depth)
            else:
                prefetch_inner(items_of(<PyObject *>items), i, count)
                if may_be_shared(item):
                    value = self.encoded_once(<object>item, depth)
                else:
                    value = self.encoded_list(<object>item, depth + 1)
            only_ids &= type(value) is int
            has_containers |= type(value) is not int and type(value) is not tuple
            put(result, i, <PyObject *>value)
        # Visiting lists of nothing but ids, which are in no cycle, would take the garbage collector
        # a sixth of the whole time.
        if only_ids and count:
            ids = tuple(result)
            untrack(<PyObject *>ids)
            return ids
        if has_containers:
            track(<PyObject *>result)
        return result
