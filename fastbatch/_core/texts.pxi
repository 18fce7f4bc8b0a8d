# Makes strings of rows of UTF-8, as Arrow and a corpus store them.


cdef enum:
    # One of Arrow's views is four int32: the size, then the text itself if it is this short.
    # A longer text has its first four bytes there, the number of its buffer, and its start.
    LONGEST_INLINE_TEXT = 12


def decode_texts(tuple chunks not None, cnp.ndarray first_rows, cnp.ndarray rows):
    """Those rows as strings. Chunk `c` holds the rows from `first_rows[c]` to `first_rows[c + 1]`.

    A chunk is a tuple of arrays: its offsets (int32 or int64) and its bytes, or else its views as
    int32 of shape `(rows, 4)` and each buffer of bytes that they point into.
    """
    cdef const int64_t *first = int64_data(first_rows)
    cdef const int64_t *numbers = int64_data(rows)
    cdef int64_t row, count
    cdef Py_ssize_t i, low, high, middle
    if first == NULL or numbers == NULL or len(first_rows) != len(chunks) + 1:
        raise ValueError("first_rows must have an entry for each chunk, and one for the end")
    count = first[len(chunks)]
    texts = []
    for i in range(len(rows)):
        row = numbers[i]
        if not -count <= row < count:
            raise IndexError(f"row {row} is out of range for {count} rows")
        if row < 0:
            row += count
        low, high = 0, len(chunks)
        while high - low > 1:
            middle = (low + high) // 2
            if first[middle] <= row:
                low = middle
            else:
                high = middle
        texts.append(decode_text(<tuple?>chunks[low], row - first[low], row))
    return texts


cdef str decode_text(tuple chunk, int64_t at, int64_t row):
    cdef cnp.ndarray index = <cnp.ndarray?>chunk[0]
    cdef bint has_views = index.ndim == 2
    cdef int64_t size = cnp.PyArray_ITEMSIZE(index), buffer = 0
    cdef int64_t[2] bounds
    cdef int32_t[4] entry
    cdef int64_t entries = cnp.PyArray_NBYTES(index) // (16 if has_views else 8 if size == 8 else 4)
    if not (cnp.PyArray_IS_C_CONTIGUOUS(index) and 0 <= at < entries - (not has_views)):
        raise damaged_text(row)
    # Each entry is copied, since it may be unaligned, and must not change once it is checked.
    if has_views:
        memcpy(entry, index.data + at * 16, 16)
        if 0 <= entry[0] <= LONGEST_INLINE_TEXT:
            return PyUnicode_DecodeUTF8(<char *>&entry[1], entry[0], NULL)
        buffer, bounds[0], bounds[1] = entry[2], entry[3], <int64_t>entry[3] + entry[0]
    elif size == 8:
        memcpy(bounds, index.data + at * 8, 16)
    else:
        memcpy(entry, index.data + at * 4, 8)
        bounds[0], bounds[1] = entry[0], entry[1]
    if not 0 <= buffer < len(chunk) - 1:
        raise damaged_text(row)
    cdef cnp.ndarray data = <cnp.ndarray?>chunk[1 + buffer]
    if not (
        cnp.PyArray_IS_C_CONTIGUOUS(data)
        and 0 <= bounds[0] <= bounds[1] <= cnp.PyArray_NBYTES(data)
    ):
        raise damaged_text(row)
    return PyUnicode_DecodeUTF8(data.data + bounds[0], bounds[1] - bounds[0], NULL)


cdef object damaged_text(int64_t row):
    return ValueError(f"the text of row {row} lies outside its column's bytes, which are damaged")
