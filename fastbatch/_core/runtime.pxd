from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t


cdef extern from "Python.h" nogil:
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *state)


cdef extern from "threads.h" nogil:
    ctypedef struct fb_pool
    ctypedef struct fb_threads:
        fb_pool *pool
        int count


cdef extern from "platform.h" nogil:
    ctypedef enum fb_simd:
        FB_SIMD_NONE
        FB_SIMD_AVX2
        FB_SIMD_AVX512


cdef fb_threads threads_for(int64_t work_bytes) except *
cdef fb_simd simd() noexcept nogil


cdef inline PyThreadState *release_gil(int64_t work_bytes) noexcept:
    """Releases the GIL for work that takes longer than getting it back; pair with `regain_gil`.

    Only calls to C may stand between the two.
    """
    return PyEval_SaveThread() if work_bytes >= 32768 else NULL


cdef inline void regain_gil(PyThreadState *state) noexcept nogil:
    if state != NULL:
        PyEval_RestoreThread(state)
