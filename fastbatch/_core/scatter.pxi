# Grouping the rows of a long table.


cdef extern from "scatter.h" nogil:
    ctypedef struct fb_row_numbers:
        void *data
        int64_t count
        c_bool is_wide

    ctypedef struct fb_scatter_job:
        const char **columns
        int64_t column_count
        int64_t item_bytes
        fb_row_numbers destinations
        char *target
        int64_t target_rows

    fb_status fb_place_in_groups(
        fb_row_numbers rows, int64_t group_count, int64_t *offsets, c_bool *is_reordered
    )
    fb_status fb_scatter(const fb_scatter_job *job, fb_threads threads)


cdef fb_row_numbers row_numbers_of(cnp.ndarray array) except *:
    cdef bint is_wide = array.descr == INT64
    if not (array.ndim == 1 and cnp.PyArray_ISCARRAY(array) and (is_wide or array.descr == INT32)):
        raise TypeError("expected a contiguous, writeable 1-D array of int32 or int64")
    if not is_wide and array.shape[0] > INT32_MAX:
        raise TypeError("this many rows need int64")
    return fb_row_numbers(array.data, array.shape[0], is_wide)


def place_in_groups(cnp.ndarray groups not None, int64_t group_count):
    """Overwrites each row's group with the row's position in a stable sort by group.

    Returns the offsets of the groups, and whether any row moved.
    """
    cdef fb_row_numbers rows = row_numbers_of(groups)
    cdef cnp.ndarray offsets = new_int64(as_int(group_count, "group_count") + 1)
    cdef c_bool is_reordered = False
    cdef fb_status status
    thread_state = release_gil_if_large(rows.count * 8)
    status = fb_place_in_groups(rows, group_count, data_of(offsets), &is_reordered)
    reacquire_gil(thread_state)
    if status.code == FB_BAD_INDEX:
        raise IndexError(f"the group of row {status.at} is not one of {group_count}")
    check(status)
    return offsets, is_reordered


def scatter(columns, cnp.ndarray destinations, cnp.ndarray target not None):
    """`target[destinations] = np.stack(columns, axis=1)`. With None, the rows keep their order."""
    if target.ndim != 2 or not cnp.PyArray_ISCARRAY(target) or holds_objects(target.descr):
        raise TypeError("target must be a contiguous, writeable matrix without Python objects")
    cdef fb_scatter_job job
    job.destinations = fb_row_numbers(NULL, target.shape[0], False)
    if destinations is not None:
        job.destinations = row_numbers_of(destinations)
    cdef list arrays = [np.ascontiguousarray(column) for column in columns]
    if len(arrays) != target.shape[1]:
        raise ValueError(f"target has {target.shape[1]} columns, not {len(arrays)}")
    for array in arrays:
        if array.shape != (job.destinations.count,) or array.dtype != target.descr:
            raise ValueError("each column needs an item of the target's dtype for each row")
    job.column_count, job.item_bytes = len(arrays), cnp.PyArray_ITEMSIZE(target)
    job.target, job.target_rows = target.data, target.shape[0]
    cdef int64_t size = job.destinations.count * job.column_count * job.item_bytes
    cdef fb_threads threads = threads_for(size, False)
    cdef fb_status status
    cdef int64_t number
    job.columns = <const char **>allocate(job.column_count * sizeof(char *))
    try:
        for number in range(job.column_count):
            job.columns[number] = (<cnp.ndarray>arrays[number]).data
        thread_state = release_gil_if_large(size)
        status = fb_scatter(&job, threads)
        reacquire_gil(thread_state)
    finally:
        PyMem_Free(job.columns)
    if status.code == FB_BAD_INDEX:
        raise IndexError(f"the destination of row {status.at} is outside the target")
    check(status)
