# The layouts of rows that vary in length: padded or packed, with the labels that go with them.


cdef extern from "flatten.h" nogil:
    ctypedef struct fb_segments:
        int64_t count
        int64_t longest
        int32_t *bounds
        int32_t *ids

    int64_t fb_row_fill(int64_t length, int64_t multiple)
    fb_status fb_fullest_pack(
        const int64_t *lengths, int64_t count, const int64_t *packs, int64_t pack_count,
        int64_t multiple, int64_t *fullest, int64_t *tokens,
    )
    fb_status fb_lay_segments(
        const int64_t *lengths, int64_t count, const int64_t *packs, int64_t pack_count,
        int64_t width, int64_t multiple, int64_t *starts, fb_segments *segments,
    )
    void fb_split_segments(
        const fb_segments *segments, const int64_t *positions, fb_segments *finer
    )
    fb_status fb_number_segments(
        const fb_segments *segments, int64_t *positions, int32_t *ids, fb_simd simd,
        fb_threads threads,
    )


cdef extern from "labels.h" nogil:
    enum: FB_NO_LABEL

    void fb_mask_labels(int64_t *labels, const char *mask, int64_t count, fb_simd simd)
    void fb_mask_restarts(int64_t *labels, const int64_t *positions, int64_t count, fb_simd simd)
    int64_t fb_count_negative(const int64_t *values, int64_t count, fb_simd simd)


def misaligned_error(row, ids, tokens, name, length):
    """For a column that must have an entry for each token of `ids`."""
    return RowError(
        f"has {tokens} tokens in column {ids!r}, but {length} in column {name!r}, which goes with "
        "it; mend or leave out such rows",
        row,
    )


@cython.no_gc
@cython.internal
cdef class Placement:
    """Where a batch's rows go in an array. Columns with the same `lengths` share one."""

    cdef int64_t *lengths
    cdef int64_t count, longest, width

    cdef cnp.ndarray place(self, Output output, Located rows, Step step):
        """The array of rows that are known to have `lengths`."""
        raise NotImplementedError

    cdef int64_t start_of(self, int64_t row) noexcept:
        """Where a row starts among the array's steps."""
        return 0

    cdef cnp.ndarray place_beside(self, Output output, Step step, Output leader):
        """The array of a column that goes with `leader`, whose rows were measured."""
        cdef Located rows
        cdef int64_t i
        cdef int64_t *lengths = <int64_t *>allocate(self.count * sizeof(int64_t))
        try:
            rows = output.locate(step)
            rows.measure(lengths)
            for i in range(self.count):
                if lengths[i] != self.lengths[i]:
                    raise misaligned_error(
                        step.positions[i], leader.name, self.lengths[i], output.name, lengths[i]
                    )
            return self.place(output, rows, step)
        except (TypeError, ValueError, IndexError) as error:
            raise with_column_name(error, output.name) from None
        finally:
            PyMem_Free(lengths)


@cython.final
@cython.no_gc
@cython.internal
cdef class Padding(Placement):
    """A line of `width` steps for each row. `place` also writes `mask`, if there is one."""

    cdef bint left
    cdef cnp.ndarray mask
    cdef cnp.ndarray lengths_array  # which owns `lengths`, and has a 0 for each empty row

    cdef cnp.ndarray place(self, Output output, Located rows, Step step):
        cdef cnp.npy_intp[2] shape = [step.num_rows, self.width]
        cdef cnp.ndarray values = rows.table.new_steps(2, shape, output.dtype)
        cdef fb_slots slots = slots_in(values, &output.fill, rows.cast)
        slots.width, slots.left = self.width, self.left
        if self.mask is not None:
            slots.mask, slots.mask_size = self.mask.data, cnp.PyArray_ITEMSIZE(self.mask)
        cdef int64_t size = self.count * self.width * rows.table.rows.step_items * output.fill.size
        status = place_rows(&rows.batch, &slots, size, False)
        output.check(step, rows, status)
        if step.num_rows > self.count:
            fill_from(values, size, &output.fill)
            if self.mask is not None:
                self.mask[self.count:] = False
        return values

    cdef int64_t start_of(self, int64_t row) noexcept:
        return row * self.width + (self.width - self.lengths[row] if self.left else 0)


cdef Padding measured_padding(Located rows, Step step, bint left):
    """Its `width` is for the caller to set."""
    cdef Padding padding = Padding.__new__(Padding)
    cdef int64_t i
    padding.lengths_array = new_vector(step.num_rows, INT64)
    padding.lengths = data_of(padding.lengths_array)
    padding.count, padding.left = step.count, left
    padding.longest = rows.measure(padding.lengths)
    for i in range(step.count, step.num_rows):
        padding.lengths[i] = 0
    return padding


@cython.final
cdef class Labels(Compiled):
    """A causal model's labels: `source`, with -100 wherever nothing is to be learned.

    Args:
        source: The ids or the stored labels, as int64 and padded with -100.
        masks: Columns of bools, of the loss.
        attention: A column of bools that is false on stored padding, or None.
        positions: For rows that are packs already, each token's place in its sequence; or None.
        hides_first: Whether each row's first label is -100. Tags keep theirs.
    """

    cdef object name
    cdef Output source, attention, positions
    cdef tuple masks
    cdef bint are_ids, hides_first
    cdef cnp.dtype dtype

    def __cinit__(
        self, name, Output source not None, bint are_ids, masks, Output attention,
        Output positions, cnp.dtype dtype not None, bint hides_first=True,
    ):
        self.name, self.source, self.are_ids, self.dtype = name, source, are_ids, dtype
        self.hides_first = hides_first
        self.masks, self.attention, self.positions = tuple(masks), attention, positions
        if source.dtype != INT64 or (positions is not None and positions.dtype != INT64):
            raise TypeError("expected labels and positions of int64")

    cdef cnp.ndarray make(self, Placement placement, Step step, Output ids):
        cdef cnp.ndarray labels = placement.place_beside(self.source, step, ids), beside
        cdef int64_t *values = data_of(labels)
        cdef int64_t row, first, stop, size = cnp.PyArray_SIZE(labels)
        if self.are_ids:
            refuse_negative_ids(labels, placement, step)
        for mask in self.masks:
            beside = self.placed_mask(mask, placement, step, ids, size)
            fb_mask_labels(values, beside.data, size, simd())
        if self.positions is not None:
            beside = placement.place_beside(self.positions, step, ids)
            fb_mask_restarts(values, data_of(beside), min(size, cnp.PyArray_SIZE(beside)), simd())
        cdef const char *attended = NULL
        if self.attention is not None:
            beside = self.placed_mask(self.attention, placement, step, ids, size)
            attended = beside.data
            fb_mask_labels(values, attended, size, simd())
        # Nothing predicts a row's first token, which comes after any stored padding.
        for row in range(placement.count if self.hides_first else 0):
            first = placement.start_of(row)
            stop = first + placement.lengths[row]
            while attended != NULL and first < stop and not attended[first]:
                first += 1
            if first < stop:
                values[first] = FB_NO_LABEL
        if is_int64(self.dtype):
            return labels
        if self.dtype.kind == b"f":
            return labels.astype(self.dtype)
        narrowed = cast_array(labels, self.dtype)
        if narrowed is None:
            raise ValueError(f"{self.dtype} cannot hold {self.name}, from -100 to {labels.max()}")
        return narrowed

    cdef cnp.ndarray placed_mask(
        self, Output mask, Placement placement, Step step, Output ids, int64_t size
    ):
        cdef cnp.ndarray placed = placement.place_beside(mask, step, ids)
        if cnp.PyArray_NBYTES(placed) != size:
            raise TypeError(f"column {mask.name!r} must hold one bool for each token")
        return placed


cdef int refuse_negative_ids(cnp.ndarray labels, Placement placement, Step step) except -1:
    """Labels that were given as ids would be trained on as they are, or crash the model."""
    cdef int64_t row, size = cnp.PyArray_SIZE(labels), padding = size
    cdef const int64_t *lengths = placement.lengths
    for row in range(placement.count):
        padding -= lengths[row]
    if fb_count_negative(data_of(labels), size, simd()) == padding:
        return 0
    for row in range(placement.count):
        if fb_count_negative(data_of(labels) + placement.start_of(row), lengths[row], simd()):
            raise ValueError(
                f"row {step.positions[row]} holds an id outside 0 to 2**63 - 1; to leave tokens "
                "out of the loss, add a loss_mask"
            )
    return 0


@cython.final
cdef class PadLayout(Layout):
    """A column padded on each level of its lists, or with `labels` those in its place.

    Args:
        lengths: For each level, the width, or None for the longest list.
        multiples: What each level's width is rounded up to.
        bounds: If given, the outer width is the first of these that holds the longest row.
        lengths_name, mask_name: Add the outer lengths, and a mask that is true on data.
        has_int64_mask: Gives that mask as int64, as models take it, and not as bools.
    """

    cdef Output output
    cdef Labels labels
    cdef tuple lengths, multiples
    cdef int64_t length, multiple, min_width
    cdef bint left
    cdef cnp.ndarray bounds
    cdef object lengths_name, mask_name
    cdef cnp.dtype mask_dtype

    def __cinit__(
        self, Output output not None, tuple lengths not None, tuple multiples not None, bint left,
        cnp.ndarray bounds, int64_t min_width, lengths_name=None, mask_name=None,
        bint has_int64_mask=False, Labels labels=None,
    ):
        self.output, self.labels, self.left, self.min_width = output, labels, left, min_width
        self.lengths, self.multiples = lengths, multiples
        self.length, self.multiple = -1 if lengths[0] is None else lengths[0], multiples[0]
        self.bounds = None if bounds is None else as_int64(bounds, "bounds")
        self.lengths_name, self.mask_name = lengths_name, mask_name
        self.mask_dtype = INT64 if has_int64_mask else BOOL

    cdef int write(self, Step step, dict batch) except -1:
        cdef Padding padding
        cdef cnp.npy_intp[2] shape
        cdef Located rows
        try:
            rows = self.output.locate(step)
            if len(self.lengths) > 1:
                return self.write_nested(step, rows, batch)
            padding = measured_padding(rows, step, self.left)
            padding.width = rounded_up(self.width_for(padding, step), self.multiple)
            if self.mask_name is not None:
                shape = [step.num_rows, padding.width]
                padding.mask = new_array(2, shape, self.mask_dtype)
            if self.labels is None:
                batch[self.output.name] = padding.place(self.output, rows, step)
        except (TypeError, ValueError, IndexError) as error:
            raise with_column_name(error, self.output.name) from None
        if self.labels is not None:
            batch[self.labels.name] = self.labels.make(padding, step, self.output)
        return self.add_extras(padding.lengths_array, padding.mask, batch)

    cdef int write_nested(self, Step step, Located rows, dict batch) except -1:
        levels = [level._table for level in rows.column.levels]
        cdef Located lists = locate_rows(<RowTable?>levels[0], rows.numbers)
        cdef Padding outer = measured_padding(lists, step, self.left)
        offsets = [offsets_from_lengths(outer.lengths_array)]
        for level in levels:
            offsets.append(offsets_from_lengths(level.take(rows.numbers)[0]))
        values = rows.table.take(rows.numbers)[0]
        if rows.cast != NULL:
            values = cast_array(values, self.output.dtype)
            self.output.check(step, rows, fb_status(FB_OVERFLOW if values is None else FB_OK, 0))
        # `pad_nest` trusts the offsets, and another thread may have changed what they came from.
        for level, inner in zip(offsets, [len(o) - 1 for o in offsets[1:]] + [len(values)]):
            check(fb_status(FB_OK if level[-1] == inner else FB_CHANGED, 0))
        widths = (self.width_for(outer, step),) + self.lengths[1:]
        try:
            padded, mask = pad_nest(
                offsets, values, self.output.item, widths, self.multiples, self.left, False,
                self.mask_name is not None, None,
            )
        except TooLong as error:
            raise inner_list_error(offsets, error.args[0], widths, step) from None
        batch[self.output.name] = padded
        if mask is not None and self.mask_dtype is not BOOL:
            mask = cast_array(mask, self.mask_dtype)
        return self.add_extras(outer.lengths_array, mask, batch)

    cdef int64_t width_for(self, Padding padding, Step step) except -1:
        cdef int64_t i
        if self.bounds is not None and step.count:
            for i in range(self.bounds.shape[0]):
                if data_of(self.bounds)[i] >= padding.longest:
                    return data_of(self.bounds)[i]
        if self.length < 0:
            return max(padding.longest, self.min_width)
        if padding.longest > self.length:
            row = step.positions[padding.lengths_array.argmax()]
            raise ValueError(
                f"row {row} has {padding.longest} tokens, more than length={self.length}; raise "
                "length, or cut the rows first with truncate"
            )
        return self.length

    cdef int add_extras(self, cnp.ndarray lengths, cnp.ndarray mask, dict batch) except -1:
        if self.lengths_name is not None:
            batch[self.lengths_name] = lengths
        if self.mask_name is not None:
            batch[self.mask_name] = mask
        return 0


cdef inner_list_error(list offsets, int level, tuple widths, Step step):
    sizes = np.diff(offsets[level])
    row = sizes.argmax()
    for outer in reversed(offsets[:level]):
        row = outer.searchsorted(row, "right") - 1
    return ValueError(
        f"row {step.positions[row]} has a list of {sizes.max()} items, more than "
        f"length[{level}]={widths[level]}; raise that length"
    )


@cython.final
@cython.no_gc
@cython.internal
cdef class Packing(Placement):
    """Rows end to end in `pack_count` lines of `width` steps."""

    cdef int64_t pack_count
    cdef int64_t row_multiple  # each row is filled up to a multiple of this
    cdef int64_t *starts
    cdef void *finer  # the memory of the segments, once they were split
    cdef fb_segments segments
    cdef int axes  # 2, or 1 for a single pack without an axis of its own
    cdef bint detects_loops  # see `threads_for`

    def __dealloc__(self):
        PyMem_Free(self.lengths)
        PyMem_Free(self.starts)
        PyMem_Free(self.finer)

    cdef int lay_out(
        self, cnp.ndarray packs, length, int64_t min_width, int64_t multiple
    ) except -1:
        """Places rows of `lengths` in one pack, or in those that start at the offsets `packs`."""
        cdef int64_t[2] one_pack = [0, self.count]
        cdef const int64_t *bounds = <int64_t *>one_pack if packs is None else int64_data(packs)
        cdef const int64_t *lengths = self.lengths
        cdef int64_t fullest = 0, tokens = 0, count = self.count, row_multiple = self.row_multiple
        cdef int64_t pack_count = 1 if packs is None else len(packs) - 1
        if pack_count < 0 or count > INT32_MAX - pack_count:
            raise ValueError(f"{pack_count} packs are too many for int32 ids; flatten fewer")
        check(fb_fullest_pack(lengths, count, bounds, pack_count, row_multiple, &fullest, &tokens))
        if length is not None and tokens > length:
            subject = "the rows have" if packs is None else f"pack {fullest} has"
            raise ValueError(
                f"{subject} {tokens} tokens, more than length={length}; raise length, or use "
                "pack() to choose rows that fit"
            )
        self.pack_count = pack_count
        self.width = rounded_up(max(tokens, min_width) if length is None else length, multiple)
        if pack_count and self.width > INT32_MAX // pack_count:
            raise ValueError(
                f"{<object>pack_count * <object>self.width} tokens are more than cu_seqlens can "
                f"count in int32 ({INT32_MAX}); flatten fewer rows at a time"
            )
        cdef int64_t room = (2 * count if row_multiple > 1 else count) + pack_count + 1
        self.starts = <int64_t *>allocate(2 * room * sizeof(int64_t))
        self.segments = segments_on(self.starts + room, room)
        return check(fb_lay_segments(
            lengths, count, bounds, pack_count, self.width, row_multiple, self.starts,
            &self.segments,
        ))

    cdef int split_segments(self, cnp.ndarray positions) except -1:
        """Keeps the bounds within rows that are packs already."""
        cdef int64_t steps = self.pack_count * self.width, room = self.segments.count + steps + 1
        if not is_int64(positions.descr) or cnp.PyArray_SIZE(positions) != steps:
            raise TypeError("position_ids must hold one integer for each token")
        self.finer = allocate(room * sizeof(int64_t))
        cdef fb_segments finer = segments_on(self.finer, room)
        fb_split_segments(&self.segments, data_of(positions), &finer)
        if self.row_multiple > 1 and finer.count != self.segments.count:
            raise ValueError(
                "row_multiple cannot fill the sequences within rows that are packs already; leave "
                "it out, or use the rows from before they were packed"
            )
        self.segments = finer
        return 0

    cdef cnp.ndarray new_lines(self, RowTable table, cnp.dtype dtype):
        cdef cnp.npy_intp[2] shape = [self.pack_count, self.width]
        if table is None:
            return new_array(self.axes, &shape[2 - self.axes], dtype)
        return table.new_steps(self.axes, &shape[2 - self.axes], dtype)

    cdef cnp.ndarray place(self, Output output, Located rows, Step step):
        cdef cnp.ndarray values = self.new_lines(rows.table, output.dtype)
        output.check(step, rows, self.copy(rows, &output.fill, values))
        return values

    cdef fb_status copy(self, Located rows, const fb_fill *fill, cnp.ndarray values) except *:
        cdef fb_slots slots = slots_in(values, fill, rows.cast)
        slots.starts = self.starts
        return place_rows(&rows.batch, &slots, cnp.PyArray_NBYTES(values), self.detects_loops)

    cdef int64_t start_of(self, int64_t row) noexcept:
        return self.starts[row]

    cdef int number(self, cnp.ndarray positions, cnp.ndarray ids) except -1:
        """Writes each step's position and segment, into `new_lines` of int64 and of int32."""
        cdef int64_t size = self.pack_count * self.width * 12
        cdef fb_threads threads = threads_for(size, self.detects_loops)
        thread_state = release_gil_if_large(size)
        status = fb_number_segments(
            &self.segments, <int64_t *>positions.data, <int32_t *>ids.data, simd(), threads
        )
        reacquire_gil(thread_state)
        return check(status)

    cdef cnp.ndarray cu_seqlens(self, int64_t least_segments):
        """The segments' bounds, with empty segments up to `least_segments`."""
        cdef int64_t i, count = self.segments.count
        cdef cnp.ndarray bounds = new_vector(max(count, least_segments) + 1, INT32)
        memcpy(bounds.data, self.segments.bounds, (count + 1) * sizeof(int32_t))
        for i in range(count + 1, bounds.shape[0]):
            (<int32_t *>bounds.data)[i] = self.segments.bounds[count]
        return bounds

    cdef tuple padded_cu_seqlens(self, int64_t least_segments):
        """The running sums of the real tokens and of the slots, where rows have their own fill.

        Both have an entry for each row, and one without tokens for the fill that ends a pack.
        """
        cdef int64_t i, length, last = 0
        cdef const int32_t *bounds = self.segments.bounds
        cdef cnp.ndarray sums = np.zeros((2, max(self.segments.count, least_segments) + 1), INT32)
        cdef int32_t *tokens = <int32_t *>sums.data
        cdef int32_t *slots = tokens + sums.shape[1]
        for i in range(self.segments.count):
            if self.segments.ids[i]:
                length = bounds[i + 1] - bounds[i]
                tokens[last + 1] = tokens[last] + length
                slots[last + 1] = bounds[i + 1] + fb_row_fill(length, self.row_multiple)
                last += 1
            elif bounds[i + 1] > slots[last]:
                tokens[last + 1], slots[last + 1] = tokens[last], bounds[i + 1]
                last += 1
        while last < least_segments:
            tokens[last + 1], slots[last + 1] = tokens[last], slots[last]
            last += 1
        return sums[0, :last + 1], sums[1, :last + 1]


cdef inline fb_segments segments_on(void *memory, int64_t room) noexcept:
    """No segments yet, on 8 bytes for each of `room`."""
    return fb_segments(0, 0, <int32_t *>memory, <int32_t *>memory + room)


cdef Packing measured_packing(Located rows, int axes, int64_t row_multiple):
    cdef int64_t count = rows.batch.count
    if count >= INT32_MAX:
        raise ValueError(f"{count} rows are too many for int32 ids; flatten fewer at a time")
    cdef Packing packing = Packing.__new__(Packing)
    packing.count, packing.axes, packing.row_multiple = count, axes, row_multiple
    packing.lengths = <int64_t *>allocate(count * sizeof(int64_t))
    rows.measure(packing.lengths)
    return packing


@cython.final
cdef class PackLayout(Layout):
    """The columns `outputs` end to end, which all have the lengths of `leader`.

    Args:
        attention: Columns of bools that must be all true, since a pack has no mask.
        positions: For rows that are packs already, each token's place in its sequence; or None.
        names: Those of the positions and the segments, and if wanted of `cu_seqlens` and of the
            longest segment's length.
        row_multiple: Fills each row up to a multiple.
        padded_name: That of `cu_seqlens_padded`, with which `cu_seqlens` counts no fill.
    """

    cdef Output leader, positions
    cdef tuple outputs, labels, attention
    cdef object length, positions_name, segments_name, bounds_name, longest_name, padded_name
    cdef int64_t multiple, min_width, row_multiple

    def __cinit__(
        self, Output leader not None, outputs, labels, attention, Output positions, names, length,
        int64_t multiple, int64_t min_width, int64_t row_multiple=1, padded_name=None,
    ):
        self.leader, self.positions = leader, positions
        self.positions_name, self.segments_name = names[:2]
        self.bounds_name = names[2] if len(names) > 2 else None
        self.longest_name = names[3] if len(names) > 3 else None
        self.outputs = tuple([<Output?>output for output in outputs])
        self.labels = tuple([<Labels?>each for each in labels])
        self.attention = tuple(attention)
        self.length, self.multiple, self.min_width = length, multiple, min_width
        self.row_multiple, self.padded_name = row_multiple, padded_name

    cdef int write(self, Step step, dict batch) except -1:
        cdef Output output, leader = self.leader
        cdef Labels labels
        cdef Packing packing
        cdef Located rows
        try:
            rows = leader.locate(step)
            packing = measured_packing(rows, 2, self.row_multiple)
            length = step.width if self.length is None else self.length
            packing.lay_out(step.packs, length, self.min_width, self.multiple)
            for output in self.outputs:
                if output is leader:
                    batch[output.name] = packing.place(output, rows, step)
        except (TypeError, ValueError, IndexError) as error:
            raise with_column_name(error, leader.name) from None
        for output in self.attention:
            refuse_stored_padding(packing.place_beside(output, step, leader), output, packing, step)
        for output in self.outputs:
            if output is not leader:
                batch[output.name] = packing.place_beside(output, step, leader)
        for labels in self.labels:
            batch[labels.name] = labels.make(packing, step, leader)
        if self.positions is not None:
            packing.split_segments(packing.place_beside(self.positions, step, leader))
        return self.add_segments(packing, step, batch)

    cdef int add_segments(self, Packing packing, Step step, dict batch) except -1:
        positions, ids = packing.new_lines(None, INT64), packing.new_lines(None, INT32)
        packing.number(positions, ids)
        batch[self.positions_name], batch[self.segments_name] = positions, ids
        # With `num_rows`, there is one segment for each row and one for the fill.
        cdef int64_t least = step.num_rows + 1 if step.has_fixed_rows else 0
        if self.padded_name is not None:
            batch[self.bounds_name], batch[self.padded_name] = packing.padded_cu_seqlens(least)
        elif self.bounds_name is not None:
            batch[self.bounds_name] = packing.cu_seqlens(least)
        if self.longest_name is not None:
            batch[self.longest_name] = packing.segments.longest
        return 0


@cython.final
cdef class PackFiller(Layout):
    """Puts a step's rows in `packs` packs, for the layouts after it. It writes no array.

    Filling the packs in order never takes more of them than the planner did.

    Args:
        leaders: The columns that are measured. Each has a budget and a row multiple.
    """

    cdef tuple leaders, row_multiples
    cdef cnp.ndarray budgets
    cdef int64_t packs, max_rows

    def __cinit__(self, leaders, budgets, row_multiples, int64_t packs, max_rows):
        self.leaders, self.row_multiples = tuple(leaders), tuple(row_multiples)
        self.budgets, self.packs = as_int64(budgets, "budgets"), packs
        self.max_rows = INT64_MAX if max_rows is None else max_rows

    cdef int write(self, Step step, dict batch) except -1:
        cdef int64_t i, column, multiple, columns = len(self.leaders)
        cdef cnp.npy_intp[2] shape = [step.count, columns]
        cdef cnp.ndarray slots = new_array(2, shape, INT64), measured = new_int64(step.count)
        cdef int64_t *lengths = data_of(measured)
        cdef Output leader
        for column in range(columns):
            leader, multiple = self.leaders[column], self.row_multiples[column]
            try:
                leader.locate(step).measure(lengths)
            except (TypeError, ValueError, IndexError) as error:
                raise with_column_name(error, leader.name) from None
            for i in range(step.count):
                data_of(slots)[i * columns + column] = rounded_up(lengths[i], multiple)
        cdef cnp.ndarray offsets = fill_in_order(slots, self.budgets, self.max_rows)
        cdef int64_t filled = len(offsets) - 1
        if filled > self.packs:
            raise ValueError(f"the rows fill {filled} packs, more than packs={self.packs}")
        step.packs = with_empty_rows(offsets, self.packs + 1, step.count)
        return 0


cdef int refuse_stored_padding(
    cnp.ndarray mask, Output output, Packing packing, Step step
) except -1:
    cdef const char *zero = <const char *>memchr(mask.data, 0, cnp.PyArray_NBYTES(mask))
    cdef int64_t row = 0
    if zero == NULL:
        return 0
    while row + 1 < packing.count and packing.starts[row + 1] <= zero - mask.data:
        row += 1
    raise ValueError(
        f"column {output.name!r} has a 0 in row {step.positions[row]}, so that row holds padding, "
        "which a pack cannot hide; tokenize without padding, or remove it with "
        f"ds.unpad(key, mask={output.name!r})"
    )


def flatten_rows(
    RowTable table not None, cnp.ndarray indices, cnp.ndarray packs, length,
    cnp.dtype dtype not None, bytes fill not None, row_multiple,
):
    """The fields of a `Flat`. `packs` are offsets into `indices`; None is one, without its axis.

    With a `row_multiple`, those of a `PaddedFlat`. None if there is no compiled cast to `dtype`, or
    a value does not fit.
    """
    cdef Located rows = locate_rows(table, indices)
    if not rows.cast_to(dtype):
        return None
    cdef Packing packing = measured_packing(rows, 1 if packs is None else 2, row_multiple or 1)
    packing.detects_loops = True
    packing.lay_out(packs, length, 0, 1)
    cdef cnp.ndarray values = packing.new_lines(table, dtype)
    cdef fb_fill item = fill_of(fill, dtype.itemsize)
    status = packing.copy(rows, &item, values)
    if status.code == FB_OVERFLOW:
        return None
    check(status)
    positions, ids = packing.new_lines(None, INT64), packing.new_lines(None, INT32)
    packing.number(positions, ids)
    if row_multiple is None:
        return values, positions, ids, packing.cu_seqlens(0), packing.segments.longest
    tokens, slots = packing.padded_cu_seqlens(0)
    return values, positions, ids, tokens, int(np.diff(slots).max(initial=0)), slots
