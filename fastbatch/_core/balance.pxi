# Binds the kernels that assign rows to parts of similar cost. The arrays are the caller's own.


cdef extern from "balance.h" nogil:
    ctypedef struct fb_costed_rows:
        int64_t count
        const double *costs
        const int64_t *lengths
        int64_t max_tokens
        int64_t max_rows

    fb_status fb_assign_to_cheapest(
        fb_costed_rows rows, int64_t *parts, int64_t more, int64_t *part_of
    )
    fb_status fb_even_out(fb_costed_rows rows, int64_t parts, int64_t *part_of)
    void fb_list_parts(
        const int64_t *rows, const int64_t *part_of, int64_t count, int64_t parts,
        int64_t *indices, int64_t *offsets,
    )


cdef fb_costed_rows costed_rows_of(cnp.ndarray costs, cnp.ndarray lengths, tuple capacity) except *:
    if not (
        costs.ndim == 1 and cnp.PyArray_TYPE(costs) == cnp.NPY_DOUBLE
        and cnp.PyArray_ISCARRAY_RO(costs) and len(costs) == len(lengths)
    ):
        raise TypeError("expected contiguous float64 costs, one for each length")
    max_tokens, max_rows = capacity
    return fb_costed_rows(
        len(costs), <double *>costs.data, int64_data(lengths), max_tokens, max_rows
    )


def costliest_first(cnp.ndarray costs not None, cnp.ndarray lengths):
    """The rows' order, and in it their costs as floats and their lengths, or zeros for None."""
    cdef bint is_float = cnp.PyArray_TYPE(costs) == cnp.NPY_DOUBLE
    # Floats that are not negative sort as their bits do, once -0.0 is 0.0.
    cdef cnp.ndarray keys = abs(costs).view("int64") if is_float else costs
    cdef const int64_t *whole = int64_data(keys)
    cdef const int64_t *tokens = int64_data(lengths)
    cdef cnp.npy_intp i, count = len(costs)
    if lengths is not None and len(lengths) != count:
        raise ValueError("expected one length for each cost")
    cdef cnp.ndarray order = sorted_order(keys, True, None), their_lengths = new_int64(count)
    cdef cnp.ndarray their_costs = cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0)
    cdef const int64_t *rows = int64_data(order)
    cdef double *cost_data = <double *>their_costs.data
    cdef int64_t *length_data = int64_data(their_lengths)
    for i in range(count):
        if not 0 <= rows[i] < count:
            check(fb_status(FB_CHANGED, i))
        cost_data[i] = (<const double *>whole)[rows[i]] if is_float else <double>whole[rows[i]]
        length_data[i] = tokens[rows[i]] if tokens != NULL else 0
    return order, their_costs, their_lengths


cdef int64_t *part_numbers(cnp.ndarray part_of, int64_t rows, int64_t parts) except? NULL:
    cdef int64_t *numbers = int64_data(part_of)
    cdef int64_t i
    cdef bint is_valid = parts >= 0 and len(part_of) == rows
    for i in range(rows if is_valid else 0):
        is_valid &= <uint64_t>numbers[i] < <uint64_t>parts
    if not is_valid:
        raise ValueError("expected one of the parts for each row")
    return numbers


def assign_to_cheapest(
    cnp.ndarray costs not None, cnp.ndarray lengths not None, tuple capacity not None,
    int64_t parts, int64_t more,
):
    """Each row's part and the number of parts, or None if they do not fit. See balance.h."""
    cdef fb_costed_rows rows = costed_rows_of(costs, lengths, capacity)
    if not (0 < parts < (<int64_t>1) << 61 and 0 <= more < (<int64_t>1) << 61):
        raise ValueError("expected at least one part")
    cdef cnp.ndarray part_of = new_int64(rows.count)
    thread_state = release_gil_if_large(rows.count * 64)
    status = fb_assign_to_cheapest(rows, &parts, more, data_of(part_of))
    reacquire_gil(thread_state)
    if status.code == FB_TOO_LONG:
        return None
    check(status)
    return part_of, parts


def even_out(
    cnp.ndarray costs not None, cnp.ndarray lengths not None, tuple capacity not None,
    int64_t parts, cnp.ndarray part_of not None,
):
    """Changes `part_of`, each row's part, so that the costliest part is cheaper."""
    cdef fb_costed_rows rows = costed_rows_of(costs, lengths, capacity)
    cdef int64_t *numbers = part_numbers(part_of, rows.count, parts)
    thread_state = release_gil_if_large(rows.count * 64)
    status = fb_even_out(rows, parts, numbers)
    reacquire_gil(thread_state)
    check(status)


def as_batches(cnp.ndarray rows not None, cnp.ndarray part_of not None, int64_t parts):
    """The indices and offsets of a plan that has a batch for each part."""
    cdef int64_t count = len(rows)
    cdef const int64_t *numbers = part_numbers(part_of, count, parts)
    cdef const int64_t *row_data = int64_data(rows)
    cdef cnp.ndarray indices = new_int64(count), offsets = new_int64(parts + 1)
    thread_state = release_gil_if_large(count * 16)
    fb_list_parts(row_data, numbers, count, parts, data_of(indices), data_of(offsets))
    reacquire_gil(thread_state)
    return indices, offsets
