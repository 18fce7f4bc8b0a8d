# Reading ahead by the plan: while pages are missing, a pass asks for those of its next batches.


cdef extern from "read_ahead.h" nogil:
    ctypedef struct fb_read:
        const fb_rows *rows
        bint by_position
        const fb_stream *stream
        int64_t size
        int64_t stride
        int64_t numbered
        int64_t first_address
        const fb_windows *windows
        const fb_masking *masking
        int64_t part
        bint reads_present

    ctypedef enum fb_stage:
        FB_OFFSETS
        FB_VALUES

    bint fb_request_batch(
        fb_read *reads, int64_t read_count, const int64_t *positions, const int64_t *numbers,
        int64_t count, fb_stage stage,
    )


cdef enum:
    BATCHES_AHEAD = 8  # for the values; the offsets are asked for twice as far ahead
    ROWS_UNTIL_CACHED = 2048  # asking stops once so many in a row were in memory
    # After that, a probe asks for some rows of one batch. The pause until the next is a multiple of
    # the time that it took, so that probes take a small, fixed share of any loop.
    PROBED_ROWS = 32  # shared among the columns
    FIRST_PROBED_ROWS = 4  # no pause has paid for the first, and a cold start misses most pages
    PAUSE_PER_PROBE = 200
    LONGEST_PAUSE_NS = 1000000000
    BATCHES_BETWEEN_CLOCKS = 16


@cython.final
cdef class ReadAhead(Compiled):
    """Called with the batches of positions that `gather` is to get, it iterates over the same."""

    cdef Gather gather
    cdef fb_read *reads  # which point into what `gather` holds
    cdef int64_t read_count, next_probe_ns

    def __cinit__(self, Gather gather not None):
        self.gather = gather
        self.add_reads(gather.layouts, set())

    def __dealloc__(self):
        PyMem_Free(self.reads)

    def __call__(self, batches):
        cdef PassAhead ahead = PassAhead.__new__(PassAhead)
        ahead.reader, ahead.batches, ahead.waiting = self, iter(batches), deque()
        return ahead

    cdef int add_reads(self, part, set seen) except -1:
        """Finds what is read among the arguments of the layouts, so that none has to list it."""
        if isinstance(part, Output):
            self.add_column(part, seen)
        elif isinstance(part, BlockTable):
            self.add_blocks(part)
        elif isinstance(part, WindowLayout):
            self.add_windows(part)
        elif isinstance(part, Compiled):
            self.add_reads((<Compiled>part).arguments, seen)
            self.add_reads(list((<Compiled>part).keywords.values()), seen)
        elif isinstance(part, (tuple, list)):
            for each in part:
                self.add_reads(each, seen)
        return 0

    cdef int add_column(self, Output output, set seen) except -1:
        cdef fb_read *read
        if output.column is None:
            return 0
        for table in [output.table] + [level._table for level in output.column.levels]:
            if table not in seen:
                seen.add(table)
                read = self.new_read()
                read.rows, read.by_position = &(<RowTable?>table).rows, output.by_position
        return 0

    cdef int add_blocks(self, BlockTable table) except -1:
        cdef fb_read *read
        for s in range(len(table.streams)):
            read = self.new_read()
            read.stream = &(<TokenStream>table.streams[s]).stream
            read.size, read.stride, read.numbered = table.size, table.stride, table.numbered
            read.first_address = ADDRESS_BASE + data_of(table.starts)[s]
        return 0

    cdef int add_windows(self, WindowLayout layout) except -1:
        cdef fb_read *read
        cdef bint is_masked = layout.masking.sources != NULL
        for p in range(len(layout.parts)):
            has_present = is_masked and layout.masked_sources[p].present != NULL
            for reads_present in range(2 if has_present else 1):
                read = self.new_read()
                read.windows, read.part, read.reads_present = &layout.windows, p, reads_present
                read.masking = &layout.masking if is_masked else NULL
        return 0

    cdef fb_read *new_read(self) except NULL:
        cdef void *grown = PyMem_Realloc(self.reads, (self.read_count + 1) * sizeof(fb_read))
        if grown == NULL:
            raise MemoryError
        self.reads = <fb_read *>grown
        self.read_count += 1
        return <fb_read *>memset(&self.reads[self.read_count - 1], 0, sizeof(fb_read))

    cdef int request(self, batch, fb_stage stage, int64_t most=INT64_MAX) except -1:
        """Asks for one stage of the `most` first rows of a batch. 1 if a page had to be read."""
        cdef cnp.ndarray positions, numbers
        cdef bint was_missing
        try:
            if self.gather.count < 0:
                positions = numbers = as_int64(batch, "indices")
            else:
                positions = numbers = checked_positions(batch, self.gather.count)
            if self.gather.rows is not None:
                numbers = numbers_at(self.gather.rows, positions)
        except Exception:
            return 0  # the gather raises it, in that batch's place
        cdef int64_t count = min(positions.shape[0], numbers.shape[0], most)
        cdef const int64_t *position = data_of(positions)
        cdef const int64_t *number = data_of(numbers)
        with nogil:
            was_missing = fb_request_batch(
                self.reads, self.read_count, position, number, count, stage
            )
        return was_missing

    cdef int probe(self, batch) except -1:
        """1 if it is time for a probe, and that finds a page of `batch` missing."""
        cdef int64_t start = fb_now_ns(), stop
        if start < self.next_probe_ns:
            return 0
        cdef int64_t rows = PROBED_ROWS if self.next_probe_ns else FIRST_PROBED_ROWS
        rows = max(rows // max(self.read_count, 1), 1)
        if self.request(batch, FB_OFFSETS, rows) or self.request(batch, FB_VALUES, rows):
            return 1
        stop = fb_now_ns()
        self.next_probe_ns = stop + min((stop - start) * PAUSE_PER_PROBE, LONGEST_PAUSE_NS)
        return 0


@cython.final
@cython.internal
cdef class PassAhead:
    """One pass. It draws `batches` ahead only while pages are missing."""

    cdef ReadAhead reader
    cdef object batches
    cdef object waiting  # drawn, and their offsets asked for
    cdef object ending  # the exception, or the StopIteration, that comes after those
    cdef int64_t waiting_count
    cdef int64_t requested  # how many of `waiting` also had their values asked for
    cdef int64_t rows_to_ask  # positive while pages are missing
    cdef int64_t until_clock

    def __iter__(self):
        return self

    @cython.critical_section
    def __next__(self):
        return self.next_batch()

    cdef inline object next_batch(self):
        if not self.waiting_count:
            if self.ending is not None:
                ending, self.ending, self.batches = self.ending, None, iter(())
                raise ending
            batch = next(self.batches)
            self.until_clock -= 1
            if self.until_clock > 0:
                return batch
            self.until_clock = BATCHES_BETWEEN_CLOCKS
            if not self.reader.probe(batch):
                return batch
            self.rows_to_ask = ROWS_UNTIL_CACHED
            self.add(batch)
        self.look_ahead()
        self.waiting_count -= 1
        self.requested -= 1
        return self.waiting.popleft()

    cdef int look_ahead(self) except -1:
        while self.rows_to_ask > 0 and self.waiting_count < 2 * BATCHES_AHEAD:
            if self.ending is not None:
                break
            try:
                batch = next(self.batches)
            except Exception as error:
                self.ending = error
            else:
                self.add(batch)
        while self.requested < min(self.waiting_count, BATCHES_AHEAD):
            batch = self.waiting[self.requested]
            self.requested += 1
            self.rows_to_ask -= len(batch)
            if self.reader.request(batch, FB_VALUES):
                self.rows_to_ask = ROWS_UNTIL_CACHED
        return 0

    cdef int add(self, batch) except -1:
        self.waiting.append(batch)
        self.waiting_count += 1
        return self.reader.request(batch, FB_OFFSETS)
