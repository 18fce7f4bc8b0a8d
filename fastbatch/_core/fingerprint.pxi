# A quick hash of an integer array.


cdef extern from "fingerprint.h" nogil:
    ctypedef bint c_bool "bool"
    uint64_t fb_fingerprint(fb_ints ints, c_bool *any_negative, fb_simd simd, fb_threads threads)


def fingerprint(cnp.ndarray values, bint are_lengths=False):
    """64 bits that depend on the values and their order, but not on their dtype.

    With `are_lengths`, a negative value is refused.
    """
    cdef fb_ints ints = ints_of(values)
    cdef fb_threads threads = threads_for(ints.count * 8)
    cdef c_bool any_negative = False
    cdef uint64_t result
    thread_state = release_gil_if_large(ints.count * 8)
    result = fb_fingerprint(ints, &any_negative, simd(), threads)
    reacquire_gil(thread_state)
    if are_lengths and any_negative:
        length_range(values)  # names the row
    return result
