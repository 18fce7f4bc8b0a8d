# The value that kernels write as padding.


cdef extern from "fill.h" nogil:
    ctypedef struct fb_fill:
        int64_t size

    fb_fill fb_make_fill(const char *item, int64_t size)
    fb_fill fb_zero_fill(int64_t size)
    void fb_fill_bytes(char *to, int64_t bytes, const fb_fill *fill)


cdef inline fb_fill fill_of(bytes item, int64_t itemsize) except *:
    """The fill that repeats `item`, which must outlive it."""
    if len(item) != itemsize:
        raise ValueError(f"expected a fill of {itemsize} bytes, not {len(item)}")
    return fb_make_fill(item, itemsize)


cdef inline void fill_from(cnp.ndarray array, int64_t start, const fb_fill *fill) noexcept:
    """Fills a contiguous array from its byte `start` on."""
    if start < cnp.PyArray_NBYTES(array):
        fb_fill_bytes(array.data + start, cnp.PyArray_NBYTES(array) - start, fill)
