# The conversions between dtypes that kernels apply while they copy.


cdef extern from "casts.h" nogil:
    ctypedef struct fb_cast:
        void *loop

    fb_cast fb_find_cast(fb_type source, fb_type target, fb_simd simd)
    bint fb_cast_items(const fb_cast *cast, char *target, const char *source, int64_t count)


cdef inline fb_cast find_cast(cnp.dtype source, cnp.dtype target) except *:
    """Its `loop` is NULL if there is no compiled cast."""
    cdef fb_cast cast = fb_find_cast(
        fb_type(source.kind, source.itemsize), fb_type(target.kind, target.itemsize), simd()
    )
    if not (cnp.PyArray_ISNBO(source.byteorder) and cnp.PyArray_ISNBO(target.byteorder)):
        cast.loop = NULL
    return cast


def cast_array(cnp.ndarray values not None, cnp.dtype dtype not None):
    """`values.astype(dtype)`, or None if there is no compiled cast or a value does not fit."""
    cdef fb_cast cast = find_cast(values.descr, dtype)
    if cast.loop == NULL:
        return None
    values = cnp.PyArray_GETCONTIGUOUS(values)
    cdef cnp.ndarray result = new_array(values.ndim, values.shape, dtype)
    cdef int64_t count = cnp.PyArray_SIZE(values)
    cdef bint fits
    thread_state = release_gil_if_large(cnp.PyArray_NBYTES(values))
    fits = fb_cast_items(&cast, result.data, values.data, count)
    reacquire_gil(thread_state)
    return result if fits else None
