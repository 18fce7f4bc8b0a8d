# What a kernel returns, and the exceptions that stand for it.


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


class RowError(ValueError):
    """A fault in one row. The message is `label` with the row's number in it, and then `fault`.

    A caller that passed on only some of the user's rows raises it again with the user's number.

    Without `row`, `fault` is the whole message. That is how pickle makes it again, before it
    restores the fields, and how PyTorch raises a worker's error in the main process.
    """

    def __init__(self, fault, row=None, label="row {}"):
        self.fault, self.label = fault, label
        self.row = int(row) if isinstance(row, cnp.integer) else row
        super().__init__(fault if row is None else f"{label.format(row)} {fault}".rstrip())


cdef inline int check(fb_status status) except -1:
    """Raises for any fault. A caller that can name the argument at fault does so first."""
    if status.code == FB_OK:
        return 0
    if status.code == FB_NO_MEMORY:
        raise MemoryError()
    if status.code == FB_OVERFLOW:
        raise RowError("", status.at, "the total passes 2**63 - 1 at row {}")
    raise RuntimeError("an input array was changed by another thread while it was being read")
