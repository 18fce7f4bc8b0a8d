# Read-only memory maps that, unlike Python's, keep no file descriptor open.


cdef extern from "platform.h" nogil:
    void *fb_map_file(int descriptor, int64_t bytes)
    void fb_unmap_file(void *data, int64_t bytes)


@cython.final
@cython.internal
cdef class FileMap:
    """Unmaps when the last array over it is gone."""

    cdef void *data
    cdef int64_t size

    def __dealloc__(self):
        if self.data != NULL:
            fb_unmap_file(self.data, self.size)


def map_file(int descriptor, cnp.npy_intp size):
    """The first `size` > 0 bytes of an open file, which must have as many, as a uint8 array."""
    cdef FileMap mapping = FileMap()
    mapping.size = size
    mapping.data = fb_map_file(descriptor, size)
    if mapping.data == NULL:
        PyErr_SetFromErrno(OSError)
    cdef cnp.dtype byte = cnp.PyArray_DescrFromType(cnp.NPY_UINT8)
    return view_of(mapping, mapping.data, 1, &size, NULL, byte, False)
