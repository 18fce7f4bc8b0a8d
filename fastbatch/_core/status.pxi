# What a kernel returns, and the exception that stands for it.


cdef extern from "status.h" nogil:
    ctypedef enum fb_code:
        FB_OK
        FB_NO_MEMORY
        FB_BAD_INDEX
        FB_BAD_OFFSETS
        FB_NEGATIVE_LENGTH
        FB_OVERFLOW
        FB_TOO_LONG
        FB_BAD_TIME
        FB_CHANGED

    ctypedef struct fb_status:
        fb_code code
        int64_t at


cdef inline int check(fb_status status) except -1:
    """Raises for any fault. A caller that can name the argument at fault does so first."""
    if status.code == FB_OK:
        return 0
    if status.code == FB_NO_MEMORY:
        raise MemoryError()
    if status.code == FB_OVERFLOW:
        raise ValueError(f"the total passes 2**63 - 1 at row {status.at}")
    raise RuntimeError("an input array was changed by another thread while it was being read")
