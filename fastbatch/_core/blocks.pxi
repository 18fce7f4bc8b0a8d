# The table that turns the number or the address of a block into a copy of it.


cdef extern from "blocks.h" nogil:
    ctypedef struct fb_stream:
        const int64_t *order
        int64_t tokens

    ctypedef struct fb_flat:
        char *values
        int64_t *positions
        int32_t *ids

    ctypedef struct fb_cut:
        const fb_stream *stream
        const fb_cast *cast
        int64_t token

    int64_t fb_last_at_most(const int64_t *starts, int64_t count, int64_t position)
    fb_status fb_open_stream(fb_stream *stream, const fb_rows *rows, bint are_full)
    fb_status fb_open_indexed_stream(fb_stream *stream, const fb_rows *rows, const int64_t *order)
    void fb_close_stream(fb_stream *stream)
    fb_status fb_take_blocks(
        fb_cut *cuts, int64_t count, int64_t size, int64_t step_bytes, fb_flat flat, fb_simd simd,
        fb_threads threads,
    )


cdef extern from "rounds.h" nogil:
    ctypedef struct fb_rounds:
        int64_t count
        int64_t stride
        const int64_t *blocks
        const uint64_t *keys

    fb_status fb_block_starts(
        fb_rounds rounds, const int64_t *sources, const int64_t *turns, int64_t count,
        int64_t *starts,
    )


# A sampler names a block that may start anywhere by its address: this, plus the place of its first
# token among those of all streams. No block has such a number, so the two cannot be confused.
cdef int64_t ADDRESS_BASE = (<int64_t>1) << 62
FIRST_ADDRESS = ADDRESS_BASE

# To index so many rows takes about as long as to search for one block.
cdef int64_t ROWS_PER_SEARCH = 16


class _BadOffsetsError(ValueError, RuntimeError):
    """Offsets are checked as they are used, so they may have been bad, or been changed since."""


@cython.final
cdef class TokenStream(Compiled):
    """A `Ragged`'s `rows` end to end, in an `order` or as they are. Errors add `label` to a row.

    `are_full` says that the rows fill each memory block, as those of a corpus do. Rows in an
    `order` are always indexed.
    """

    cdef fb_stream stream
    cdef fb_cast to_int64
    cdef RowTable table
    cdef cnp.ndarray order
    cdef str label
    cdef bint is_indexed

    def __cinit__(
        self, rows, cnp.ndarray order=None, str label not None="",
        bint are_full=False, bint is_indexed=False,
    ):
        cdef RowTable table = <RowTable?>rows._table
        cdef const int64_t *numbers = int64_data(order)
        if order is not None and len(order) != table.rows.count:
            raise ValueError("expected a place in the order for each row")
        self.table, self.order, self.label = table, order, label
        self.is_indexed = is_indexed or order is not None
        if table.dtype.kind in b"biu":
            self.to_int64 = find_cast(table.dtype, INT64)
        thread_state = release_gil_if_large(min(table.rows.count, INT32_MAX) * 8)
        if self.is_indexed:
            status = fb_open_indexed_stream(&self.stream, &table.rows, numbers)
        else:
            status = fb_open_stream(&self.stream, &table.rows, are_full)
        reacquire_gil(thread_state)
        if status.code == FB_BAD_OFFSETS:
            raise self.bad_offsets(status.at)
        table.check(status, numbers)

    def __dealloc__(self):
        fb_close_stream(&self.stream)

    @property
    def tokens(self):
        return self.stream.tokens

    cdef str row_at(self, int64_t place):
        return f"row {place if self.order is None else self.stream.order[place]}{self.label}"

    cdef bad_offsets(self, int64_t place):
        return _BadOffsetsError(
            f"the offsets of {self.row_at(place)} go backwards or lie outside its values: they are "
            "damaged, or were changed while in use"
        )


@cython.final
cdef class BlockTable(Compiled):
    """Blocks of `size` tokens, `stride` apart, in each of `streams`.

    `counts` has the whole blocks of each. The blocks of one stream have numbers; those of several
    have only addresses, and always come as int64.
    """

    cdef tuple streams
    cdef cnp.ndarray block_counts, starts
    cdef int64_t size, stride, numbered, searches
    cdef BlockTable indexed

    def __cinit__(self, streams, int64_t size, int64_t stride):
        self.streams, self.size, self.stride = tuple(streams), size, stride
        if not 0 < stride <= size or not self.streams:
            raise ValueError("expected a stream, and a positive stride of at most size")
        self.block_counts = new_int64(len(self.streams))
        self.starts = new_int64(len(self.streams) + 1)
        cdef TokenStream stream
        cdef int64_t s, tokens
        cdef int64_t *starts = data_of(self.starts)
        starts[0] = 0
        for s in range(len(self.streams)):
            stream = <TokenStream?>self.streams[s]
            tokens = stream.stream.tokens
            if len(self.streams) > 1 and (stream.to_int64.loop == NULL or stream.table.step_shape):
                raise TypeError("several streams must each hold one integer for each token")
            if tokens >= ADDRESS_BASE - starts[s]:
                raise ValueError("blocks can be cut from at most 2**62 - 1 tokens")
            starts[s + 1] = starts[s] + tokens
            data_of(self.block_counts)[s] = (tokens - size) // stride + 1 if tokens >= size else 0
        self.numbered = data_of(self.block_counts)[0] if len(self.streams) == 1 else 0

    def __len__(self):
        return self.numbered

    @property
    def counts(self):
        return self.block_counts.tolist()

    def take(self, indices):
        """Blocks `indices`."""
        cdef cnp.ndarray numbers = as_int64(indices, "indices")
        return self.table_for(len(numbers)).gather(numbers, False, False, False)[0]

    @cython.critical_section
    cdef BlockTable table_for(self, int64_t searches):
        """This table, or an indexed one once searching has cost as much as indexing does."""
        cdef TokenStream stream = <TokenStream>self.streams[0]
        if self.indexed is None and self.numbered and not stream.is_indexed:
            self.searches += searches
            if self.searches > stream.table.rows.count // ROWS_PER_SEARCH:
                stream = TokenStream(stream.arguments[0], None, stream.label, is_indexed=True)
                # Rows that changed since they were counted would shift the blocks.
                if stream.stream.tokens != (<TokenStream>self.streams[0]).stream.tokens:
                    check(fb_status(FB_CHANGED, 0))
                self.indexed = BlockTable([stream], self.size, self.stride)
        return self if self.indexed is None else self.indexed

    def flatten(self, indices, bint addresses=False, bint as_ids=False):
        """The values, positions, segment ids and streams of blocks `indices`.

        With `addresses` they may be addresses too, and with `as_ids` integers become int64.
        """
        if self.size > INT32_MAX:
            raise ValueError(f"size must be at most {INT32_MAX} for segment ids in int32")
        return self.gather(as_int64(indices, "indices"), True, addresses, as_ids)

    def addresses(self, cnp.ndarray sources not None, cnp.ndarray turns not None, keys):
        """That of the block which each of `sources` gives in its turn; see csrc/rounds.h."""
        cdef cnp.ndarray own_keys = None
        cdef fb_rounds rounds = fb_rounds(
            len(self.streams), self.stride, data_of(self.block_counts), NULL
        )
        if keys is not None:
            own_keys = cnp.PyArray_FROMANY(keys, cnp.NPY_UINT64, 1, 1, cnp.NPY_ARRAY_CARRAY)
            rounds.keys = <uint64_t *>own_keys.data
        if len(sources) != len(turns) or not self.block_counts.all():
            raise ValueError("expected a turn for each source, and a block in each stream")
        if keys is not None and len(own_keys) != rounds.count:
            raise ValueError("expected a key for each stream")
        cdef const int64_t *source = int64_data(sources)
        cdef const int64_t *turn = int64_data(turns)
        cdef int64_t count = len(sources)
        cdef cnp.ndarray starts = new_int64(count)
        thread_state = release_gil_if_large(count * 64)
        status = fb_block_starts(rounds, source, turn, count, data_of(starts))
        reacquire_gil(thread_state)
        check(status)
        return starts + self.starts[sources] + ADDRESS_BASE

    cdef tuple gather(self, cnp.ndarray numbers, bint with_positions, bint addresses, bint as_ids):
        cdef TokenStream stream = <TokenStream>self.streams[0]
        cdef RowTable first = stream.table
        as_ids = len(self.streams) > 1 or (as_ids and first.dtype.kind in b"iu")
        cdef cnp.dtype dtype = INT64 if as_ids else first.dtype
        cdef cnp.npy_intp[2] shape = [len(numbers), self.size]
        cdef cnp.ndarray values = first.new_steps(2, shape, dtype)
        cdef cnp.ndarray positions = None, ids = None, sources = None
        cdef fb_flat flat = fb_flat(values.data, NULL, NULL)
        cdef int64_t work = cnp.PyArray_NBYTES(values)
        if with_positions:
            positions, ids = new_array(2, shape, INT64), new_array(2, shape, INT32)
            sources = new_array(1, shape, INT64)
            flat.positions, flat.ids = data_of(positions), <int32_t *>ids.data
            work += cnp.PyArray_NBYTES(positions) + cnp.PyArray_NBYTES(ids)
        cdef int64_t i, number, source, step_bytes = first.rows.step_items * dtype.itemsize
        cdef int64_t tokens = data_of(self.starts)[len(self.streams)]
        cdef const fb_cast *cast = &stream.to_int64 if as_ids else NULL
        cdef fb_threads threads = threads_for(work)
        cdef fb_cut *cuts = <fb_cut *>allocate(shape[0] * sizeof(fb_cut))
        try:
            for i in range(shape[0]):
                number, source = data_of(numbers)[i], 0
                if -self.numbered <= number < self.numbered:
                    number += self.numbered if number < 0 else 0
                    cuts[i] = fb_cut(&stream.stream, cast, number * self.stride)
                elif addresses and ADDRESS_BASE <= number < ADDRESS_BASE + tokens:
                    source = self.find(number - ADDRESS_BASE, as_ids, &cuts[i])
                else:
                    raise IndexError(f"block {number} is out of range: there are {self.numbered}")
                if with_positions:
                    data_of(sources)[i] = source
            thread_state = release_gil_if_large(work)
            status = fb_take_blocks(
                cuts, shape[0], self.size, step_bytes, flat, simd(), threads
            )
            reacquire_gil(thread_state)
            if status.code == FB_BAD_OFFSETS or status.code == FB_OVERFLOW:
                self.refuse_row(cuts[status.at], status.code == FB_OVERFLOW)
            check(status)
        finally:
            PyMem_Free(cuts)
        return values, positions, ids, sources

    cdef int64_t find(self, int64_t token, bint as_ids, fb_cut *cut) except -1:
        """Sets `cut` to a token among those of all streams, and returns its stream's number."""
        cdef const int64_t *starts = data_of(self.starts)
        cdef int64_t source = fb_last_at_most(starts, len(self.streams), token)
        cut.token = token - starts[source]
        cdef TokenStream stream = <TokenStream>self.streams[source]
        if stream.stream.tokens < self.size:
            raise IndexError(f"stream {source} is shorter than a block")
        cut.stream, cut.cast = &stream.stream, &stream.to_int64 if as_ids else NULL
        return source

    cdef int refuse_row(self, fb_cut cut, bint overflows) except -1:
        cdef TokenStream stream
        for stream in self.streams:
            if &stream.stream == cut.stream and overflows:
                raise ValueError(f"{stream.row_at(cut.token)} holds an id above 2**63 - 1")
            if &stream.stream == cut.stream:
                raise stream.bad_offsets(cut.token)
        return 0


@cython.final
cdef class BlockLayout(Layout):
    """Blocks of `table`, by number or by address, with their positions and segments.

    Args:
        masks: The same blocks of the streams' masks of the loss, or None.
        unmasked: For each stream, whether it has no mask, so that all its tokens count.
        is_mixed: Adds each block's stream as `source`, and takes only addresses.
        with_labels: Adds a causal model's `labels`.
    """

    cdef BlockTable table, masks
    cdef cnp.ndarray unmasked
    cdef bint is_mixed, with_labels

    def __cinit__(
        self, BlockTable table not None, BlockTable masks, unmasked, bint is_mixed, bint with_labels
    ):
        self.table, self.masks, self.unmasked = table, masks, np.array(unmasked, bool)
        self.is_mixed, self.with_labels = is_mixed, with_labels

    cdef int write(self, Step step, dict batch) except -1:
        cdef int64_t i
        for i in range(step.count if self.is_mixed else 0):
            if data_of(step.numbers)[i] < ADDRESS_BASE:
                raise IndexError(
                    "a Mixture cannot be indexed; iterate over its loader, or over the sampler "
                    "of that, mixture.loader(batch_size).sampler"
                )
        cdef cnp.ndarray ids, positions, labels, mask = None
        ids, positions, segments, sources = self.table.flatten(step.numbers, True, True)
        batch["input_ids"], batch["position_ids"], batch["segment_ids"] = ids, positions, segments
        if self.is_mixed:
            batch["source"] = sources
        if self.masks is not None:
            stored = self.masks.gather(step.numbers, False, True, False)[0]
            batch["loss_mask"] = mask = stored.astype(bool, copy=False)
            if self.is_mixed:
                mask[self.unmasked[sources]] = True
        if not self.with_labels:
            return 0
        cdef int64_t size = cnp.PyArray_SIZE(positions)
        if not is_int64(ids.descr) or ids.ndim != 2 or (mask is not None and mask.ndim != 2):
            raise TypeError("causal_labels needs rows that hold one integer for each token")
        if fb_count_negative(data_of(ids), size, simd()):
            raise ValueError(f"a block holds the id {ids.min()}, but ids are from 0 to 2**63 - 1")
        batch["labels"] = labels = new_array(2, ids.shape, INT64)
        memcpy(labels.data, ids.data, size * sizeof(int64_t))
        fb_mask_restarts(data_of(labels), data_of(positions), size, simd())
        if mask is not None:
            fb_mask_labels(data_of(labels), mask.data, size, simd())
        return 0
