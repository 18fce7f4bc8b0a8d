# Releasing the GIL around a kernel, unless the call is small.
#
# Releasing it costs about 0.2 us, and getting it back from a busy Python thread can take a whole
# switch interval (5 ms). `with nogil` takes no condition at run time, so a kernel whose work may be
# small is called between this pair instead:
#
#     thread_state = release_gil_if_large(size_in_bytes)
#     status = fb_kernel(...)
#     reacquire_gil(thread_state)
#
# The lines between them must touch no Python object, and must not raise or return. Cython does not
# check that, so a strict build does: see setup.py.
#
# Free-threaded Python has no GIL, but needs the pair too: its garbage collector waits for every
# thread that is not between them. There a loop reads a `snapshot` of the caller's list, and an
# object that threads share changes its members only in a `cython.critical_section`. Like the GIL,
# that lock is let go whenever the thread waits. With a GIL, neither copies nor locks.


cdef extern from "Python.h":
    """
    #ifdef Py_GIL_DISABLED
    #define FB_FREE_THREADED 1
    #else
    #define FB_FREE_THREADED 0
    #endif
    """
    const bint FREE_THREADED "FB_FREE_THREADED"
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *thread_state)


cdef enum:
    RELEASE_GIL_FROM_BYTES = 32 * 1024


cdef inline object snapshot(items):
    """`items`, or without a GIL, where another thread could change a list, a tuple of its items."""
    return PyList_AsTuple(items) if FREE_THREADED and PyList_Check(items) else items


cdef inline PyThreadState *release_gil_if_large(int64_t work_bytes) noexcept:
    """Returns what `reacquire_gil` needs, which is NULL if the GIL was kept."""
    return PyEval_SaveThread() if work_bytes >= RELEASE_GIL_FROM_BYTES else NULL


cdef inline void reacquire_gil(PyThreadState *thread_state) noexcept:
    if thread_state != NULL:
        PyEval_RestoreThread(thread_state)
