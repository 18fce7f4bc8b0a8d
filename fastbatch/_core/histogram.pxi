# Rows sorted by length, with the histogram that the bucket and pack planners work on.


@cython.final
cdef class Histogram:
    """The rows of `order` up to `ends[bin]` have `lengths[bin]` or less, and those ascend."""

    cdef readonly object order, lengths, ends

    def counts(self):
        """`np.diff(ends, prepend=0)`."""
        cdef int64_t bin, bins = len(self.ends)
        cdef const int64_t *ends = int64_data(self.ends)
        cdef cnp.ndarray counts = new_int64(bins)
        cdef int64_t *data = int64_data(counts)
        for bin in range(bins):
            data[bin] = ends[bin] - (ends[bin - 1] if bin else 0)
        return counts

    def up_to(self, int64_t longest):
        """The part with lengths of at most `longest`: itself, if that is all of it."""
        cdef int64_t bins = len(self.lengths)
        cdef const int64_t *lengths = int64_data(self.lengths)
        while bins and lengths[bins - 1] > longest:
            bins -= 1
        if bins == len(self.lengths):
            return self
        rows = self.ends[bins - 1] if bins else 0
        return new_histogram(self.order[:rows], self.lengths[:bins], self.ends[:bins])


cdef Histogram new_histogram(order, lengths, ends):
    cdef Histogram histogram = Histogram.__new__(Histogram)
    histogram.order, histogram.lengths, histogram.ends = order, lengths, ends
    return histogram


def sort_by_length(cnp.ndarray lengths, key, bint narrow=True):
    """A `key` shuffles rows of equal length. With `narrow`, the order may come as uint32."""
    rows = sort_rows(lengths, key, narrow)
    if rows.ends is not None:
        return new_histogram(rows.order, rows.lengths, rows.ends)
    # One length for each row, in a fresh array, whose repeats can be closed up in place.
    cdef int64_t row, count = len(rows.lengths), bins = 0
    cdef int64_t *distinct = int64_data(rows.lengths)
    ends = new_int64(count)
    cdef int64_t *end_data = int64_data(ends)
    for row in range(count):
        distinct[bins], end_data[bins] = distinct[row], row + 1
        bins += row + 1 == count or distinct[row + 1] != distinct[row]
    return new_histogram(rows.order, rows.lengths[:bins], ends[:bins])
