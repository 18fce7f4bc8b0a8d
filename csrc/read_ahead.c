#include "read_ahead.h"

/* Bytes that lie no further apart than the smallest page have no unused page between them. */
#define NEAR_BYTES 4096
/* After so many bytes in order, the system's own read-ahead does better, with larger reads. */
#define IN_ORDER_BYTES (256 * 1024)

/* The bytes that are yet to be asked for. Neighbours are joined into one range. */
typedef struct {
    fb_byte_range ranges[FB_MAX_RANGES];
    int count;
    fb_trail trail;
    bool was_missing;
} request;

static void send_request(request *pending) {
    for (int i = 0; i < pending->count && !pending->was_missing; i++)
        pending->was_missing = fb_is_page_missing(pending->ranges[i].stop - 1);
    fb_request_pages(pending->ranges, pending->count, pending->was_missing);
    pending->count = 0;
}

static void need_bytes(request *pending, uintptr_t start, uintptr_t bytes) {
    const uintptr_t stop = start + bytes, last = pending->trail.stop;
    const bool follows = start <= last + NEAR_BYTES && stop >= last;
    const uintptr_t run_bytes = follows ? pending->trail.run_bytes : 0;
    pending->trail = (fb_trail){stop, follows ? run_bytes + (stop - last) : bytes};
    if (run_bytes >= IN_ORDER_BYTES)
        return;
    if (follows && pending->count) {
        fb_byte_range *range = &pending->ranges[pending->count - 1];
        *range = (fb_byte_range){start < range->start ? start : range->start, stop};
        return;
    }
    if (pending->count == FB_MAX_RANGES)
        send_request(pending);
    pending->ranges[pending->count++] = (fb_byte_range){start, stop};
}

/* `count` steps of a span without a gap, from step `first` on and `dilation` apart. */
static void need_steps(request *pending, fb_span span, int64_t step_bytes, int64_t first,
                       int64_t count, int64_t dilation) {
    if (count <= 0 || step_bytes == 0)
        return;
    const int64_t lowest = span.stride < 0 ? first + (count - 1) * dilation : first;
    const uintptr_t start = (uintptr_t)span.data + (uintptr_t)(lowest * span.stride);
    const int64_t apart = (span.stride < 0 ? -span.stride : span.stride) * dilation;
    if (apart - step_bytes <= NEAR_BYTES)
        need_bytes(pending, start, (uintptr_t)((count - 1) * apart + step_bytes));
    else
        for (int64_t i = 0; i < count; i++)
            need_bytes(pending, start + (uintptr_t)(i * apart), (uintptr_t)step_bytes);
}

/* The first `count` steps of a span of `rows`. */
static void need_span(request *pending, const fb_rows *rows, fb_span span, int64_t count) {
    const int64_t gap = fb_span_gap(span), narrow = fb_span_narrow(span);
    const int64_t head = gap ? fb_min(fb_span_head(span), count) : count;
    const int64_t bytes = narrow ? fb_max(narrow, -narrow) * rows->step_items : rows->step_bytes;
    need_steps(pending, span, bytes, 0, head, 1);
    need_steps(pending, span, bytes, head + gap, count - head, 1);
}

static void need_row(request *pending, const fb_rows *rows, int64_t row, fb_stage stage) {
    fb_span span;
    if (row < 0 || row >= rows->count)
        return;
    if (stage == FB_OFFSETS) {
        rows = fb_stored_rows(rows, &row);
        const int64_t number = fb_memory_block_of(rows, row);
        const int64_t *offsets = rows->blocks[number].offsets;
        if (offsets)
            need_bytes(pending, (uintptr_t)(offsets + (row - rows->first_row[number])),
                       2 * sizeof *offsets);
    } else if (fb_find_any_row(rows, row, &span) == FB_OK) {
        need_span(pending, rows, span, span.length);
    }
}

/* The offsets that the search for a token is likely to read, and those of `size` tokens after it.
 * Its first guess is off by about the square root of the count of rows. */
static void need_marks(request *pending, const fb_stream *stream, int64_t token, int64_t size) {
    const int64_t number = fb_last_at_most(stream->starts, stream->count, token);
    const fb_section *section = &stream->sections[number];
    if (!section->marks || section->owns_marks)
        return;
    const int64_t *starts = stream->starts + number, count = section->intervals;
    const double rows_per_token = (double)count / (double)(starts[1] - starts[0]);
    const int64_t guess = (int64_t)((double)(token - starts[0]) * rows_per_token);
    const int64_t rows = (int64_t)((double)fb_min(size, starts[1] - token) * rows_per_token);
    const int64_t margin = INT64_C(1) << (64 - __builtin_clzll((uint64_t)count)) / 2;
    const int64_t first = fb_max(guess - margin, 0), last = fb_min(guess + rows + margin, count);
    need_bytes(pending, (uintptr_t)(section->marks + first),
               (uintptr_t)(last - first + 1) * sizeof *section->marks);
}

static void need_block(request *pending, const fb_read *read, int64_t block, fb_stage stage) {
    const fb_stream *stream = read->stream;
    const bool is_numbered = block >= 0 && block < read->numbered;
    if (!is_numbered && block < read->first_address)
        return;
    const int64_t token = is_numbered ? block * read->stride : block - read->first_address;
    int64_t place, left = read->size;
    fb_span span;
    if (token >= stream->tokens)
        return;
    if (stage == FB_OFFSETS) {
        need_marks(pending, stream, token, left);
        return;
    }
    for (fb_code code = fb_find_token(stream, token, &place, &span); code == FB_OK;
         code = fb_stream_row(stream, place, &span)) {
        need_span(pending, stream->rows, span, fb_min(span.length, left));
        left -= span.length;
        if (left <= 0 || ++place == stream->rows->count)
            return;
    }
}

/* The rows that `series` has among the `extent` steps from `first` on. */
static void need_pieces(request *pending, const fb_rows *rows, fb_pieces pieces, int64_t series,
                        int64_t first, int64_t extent) {
    const int64_t begin = pieces.first[series], end = pieces.first[series + 1];
    fb_span span;
    if (begin == end || fb_find_row(rows, series, &span) != FB_OK)
        return;
    int64_t piece = begin;
    if (pieces.start[begin] < first)
        piece += fb_last_at_most(pieces.start + begin, end - begin, first);
    for (; piece < end && pieces.start[piece] < first + extent; piece++) {
        const int64_t start = fb_max(pieces.start[piece], first);
        const int64_t stop = fb_min(pieces.stop[piece], first + extent);
        const int64_t row = pieces.row[piece] + start - pieces.start[piece];
        need_steps(pending, span, rows->step_bytes, row, stop - start, 1);
    }
}

static void need_window(request *pending, const fb_read *read, int64_t window, fb_stage stage) {
    const fb_guide *runs = &read->windows->runs;
    if (window < 0 || window >= runs->starts[runs->count])
        return;
    const fb_window_source *source = &read->windows->sources[read->part];
    const fb_window_part part = source->part;
    const int64_t run = fb_find_interval(runs, window);
    const int64_t step = (window - runs->starts[run]) * read->windows->stride;
    const fb_masking *masking = read->masking;
    if (!masking) {
        const fb_span span = {source->origins[run].data, 0, source->origins[run].stride, 0};
        if (stage == FB_VALUES)
            need_steps(pending, span, source->step_bytes, step, part.size, part.dilation);
        return;
    }
    const fb_masked_source *masked = &masking->sources[read->part];
    const fb_rows *rows = read->reads_present ? masked->present : masked->rows;
    if (stage == FB_OFFSETS || part.is_per_series)
        need_row(pending, rows, masking->series[run], stage);
    else
        need_pieces(pending, rows, masking->pieces, masking->series[run],
                    masking->first_step[run] + step + part.offset,
                    (part.size - 1) * part.dilation + 1);
}

bool fb_request_batch(fb_read *reads, int64_t read_count, const int64_t *positions,
                      const int64_t *numbers, int64_t count, fb_stage stage) {
    /* Neither this count nor the state of a page is known everywhere, so both are used. */
    const int64_t disk_reads = fb_disk_reads();
    request pending = {0};
    for (fb_read *read = reads; read < reads + read_count; read++) {
        pending.trail = read->trails[stage];
        for (int64_t i = 0; i < count; i++) {
            if (read->rows)
                need_row(&pending, read->rows, (read->by_position ? positions : numbers)[i], stage);
            else if (read->stream)
                need_block(&pending, read, numbers[i], stage);
            else
                need_window(&pending, read, numbers[i], stage);
        }
        send_request(&pending);
        read->trails[stage] = pending.trail;
    }
    return pending.was_missing || fb_disk_reads() != disk_reads;
}
