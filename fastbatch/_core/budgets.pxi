# Binds the kernels that pack rows of several lengths. The arrays are the caller's own.


cdef extern from "budgets.h" nogil:
    enum: FB_MOST_BUDGETS

    ctypedef struct fb_budgeted_rows:
        const int64_t *lengths
        const int64_t *budgets
        int64_t count
        int64_t columns
        int64_t max_rows

    int64_t fb_fill_in_order(fb_budgeted_rows rows, int64_t *offsets)
    fb_status fb_fill_largest_first(
        fb_budgeted_rows kinds, bint by_room, int64_t *left, int64_t *chosen, int64_t *offsets,
        int64_t *packs,
    )


cdef fb_budgeted_rows budgeted_rows_of(
    cnp.ndarray lengths, cnp.ndarray budgets, int64_t max_rows
) except *:
    cdef int64_t columns = len(budgets)
    if not 0 < columns <= FB_MOST_BUDGETS:
        raise ValueError(f"max_tokens may hold 1 to {FB_MOST_BUDGETS} budgets, not {columns}")
    cdef bint is_table = lengths.ndim == 2 and cnp.PyArray_ISCARRAY_RO(lengths)
    if not is_table or lengths.shape[1] != columns or max_rows < 1:
        raise ValueError("expected a length for each budget, and room for a row")
    return fb_budgeted_rows(
        int64_data(lengths.reshape(-1)), int64_data(budgets), len(lengths), columns, max_rows
    )


cpdef cnp.ndarray fill_in_order(cnp.ndarray lengths, cnp.ndarray budgets, int64_t max_rows):
    """The offsets of the packs that rows of contiguous `(n, k)` lengths fill in their own order."""
    cdef fb_budgeted_rows rows = budgeted_rows_of(lengths, budgets, max_rows)
    cdef cnp.ndarray offsets = new_int64(rows.count + 1)
    thread_state = release_gil_if_large(rows.count * 16)
    cdef int64_t packs = fb_fill_in_order(rows, data_of(offsets))
    reacquire_gil(thread_state)
    return offsets[:packs + 1].copy()


def fill_largest_first(
    cnp.ndarray kinds not None, cnp.ndarray counts not None, cnp.ndarray budgets not None,
    int64_t max_rows, bint by_room,
):
    """`(the kind of each row in the packs, the packs' offsets)`. See budgets.h."""
    cdef fb_budgeted_rows rows = budgeted_rows_of(kinds, budgets, max_rows)
    if len(counts) != rows.count or counts.min(initial=1) < 1 or budgets.min() < 1:
        raise ValueError("expected rows of each kind, and room for a token")
    cdef cnp.ndarray left = counts.astype(INT64)
    cdef cnp.ndarray chosen = new_int64(left.sum()), offsets = new_int64(len(chosen) + 1)
    cdef int64_t packs = 0
    thread_state = release_gil_if_large(chosen.shape[0] * 64)
    status = fb_fill_largest_first(
        rows, by_room, data_of(left), data_of(chosen), data_of(offsets), &packs
    )
    reacquire_gil(thread_state)
    check(status)
    return chosen, offsets[:packs + 1].copy()
