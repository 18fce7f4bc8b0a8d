# Read-only memory maps that, unlike Python's, keep no file descriptor open.


cdef extern from "platform.h" nogil:
    int fb_map_file(Py_ssize_t file, int64_t bytes, void **data)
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


def map_file(Py_ssize_t file, cnp.npy_intp size):
    """The first `size` > 0 bytes of an open file, which must have as many, as a uint8 array."""
    cdef FileMap mapping = FileMap()
    mapping.size = size
    cdef int error = fb_map_file(file, size, &mapping.data)
    if error:
        raise OSError(error, os.strerror(error))
    cdef cnp.dtype byte = cnp.PyArray_DescrFromType(cnp.NPY_UINT8)
    return view_of(mapping, mapping.data, 1, &size, NULL, byte, False)
