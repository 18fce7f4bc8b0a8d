# Binds the kernels that keep rules on which rows meet. The arrays are the caller's own.


cdef extern from "rules.h" nogil:
    ctypedef struct fb_row_groups:
        int64_t count
        const int64_t *sizes
        const int64_t *lengths
        int64_t columns
        const int64_t *keys
        int64_t keys_per_row
        int64_t key_count

    ctypedef struct fb_batch_room:
        int64_t max_rows
        const int64_t *max_tokens
        int64_t multiple_of
        bint packed
        int64_t step
        int64_t patience

    fb_status fb_number_keys(
        const int64_t *values, int64_t count, int64_t *numbers, int64_t *distinct
    )
    fb_status fb_fit_groups(
        fb_row_groups groups, fb_batch_room room, int64_t *batch_of, int64_t *batches
    )


def number_keys(cnp.ndarray values not None):
    """Each value's number among the distinct ones, by first appearance, and how many those are."""
    cdef const int64_t *data = int64_data(values)
    cdef int64_t count = len(values), distinct = 0
    cdef cnp.ndarray numbers = new_int64(count)
    thread_state = release_gil_if_large(count * 16)
    status = fb_number_keys(data, count, data_of(numbers), &distinct)
    reacquire_gil(thread_state)
    check(status)
    return numbers, distinct


def fit_groups(
    cnp.ndarray sizes not None, cnp.ndarray lengths not None, cnp.ndarray keys not None,
    int64_t max_rows, cnp.ndarray max_tokens not None, int64_t multiple_of, bint packed,
    int64_t step, int64_t patience,
):
    """Each group's batch, and the number of batches. `lengths` and `keys` are flat. See rules.h."""
    cdef int64_t count = len(sizes), columns = len(max_tokens), batches = 0
    cdef int64_t rows = offsets_from_lengths(sizes)[count]
    if len(lengths) != count * columns or len(keys) % max(rows, 1):
        raise ValueError("expected lengths for each group, and as many keys for each row")
    if not 0 < step <= INT32_MAX:
        raise ValueError("expected at least one batch in a step")
    length_range(lengths)
    length_range(max_tokens)
    numbers, key_count = number_keys(keys)
    cdef fb_row_groups groups = fb_row_groups(
        count, int64_data(sizes), int64_data(lengths), columns, int64_data(numbers),
        len(keys) // max(rows, 1), key_count,
    )
    cdef fb_batch_room room = fb_batch_room(
        max_rows, int64_data(max_tokens), multiple_of, packed, step, patience
    )
    cdef cnp.ndarray batch_of = new_int64(count)
    thread_state = release_gil_if_large(count * 64)
    status = fb_fit_groups(groups, room, data_of(batch_of), &batches)
    reacquire_gil(thread_state)
    check(status)
    return batch_of, batches
