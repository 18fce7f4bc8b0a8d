/* Rows of different lengths on one or many memory blocks: what every gather reads. */
#pragma once

#include <string.h>

#include "casts.h"
#include "guide.h"
#include "threads.h"

/* A step is one item of a row with all its features. Its bytes are contiguous, but may be
 * unaligned, and steps lie `stride` bytes apart. */
typedef struct {
    const char *values;
    /* Row i is steps [offsets[i], offsets[i + 1]) of `steps`. Where this is NULL, every row has
     * `steps` steps and row i starts i * row_stride bytes in. */
    const int64_t *offsets;
    int64_t steps, stride, row_stride;
} fb_memory_block;

typedef struct fb_view fb_view;

/* Rows lie on memory blocks, or are a view of other rows and have no blocks of their own. */
typedef struct {
    int64_t count, step_bytes, block_count;
    const fb_memory_block *blocks; /* none without rows */
    const int64_t *first_row;      /* of each block, then `count` */
    const fb_view *view;           /* NULL for rows on blocks */
    fb_type type;
    int64_t step_items;
    fb_guide guide; /* over `first_row`; without entries for one block, or one for each row */
    bool has_a_step_per_row; /* whether there are blocks, and each has as many steps as rows */
} fb_rows;

/* A view lays its parts end to end, chooses among their rows, and cuts each row, in that order. */
struct fb_view {
    int64_t part_count;
    const fb_rows **parts;
    const int64_t *first_row; /* of each part, then the count of them all */
    /* Row i is row indices[i * step] of the parts, or where that is NULL row start + i * step. */
    const int64_t *indices;
    int64_t start, step;
    /* Row i loses its first skips[i] steps, unless that is NULL, and keeps `max_length` at most. */
    const int64_t *skips;
    int64_t max_length;
    bool keep_end;
    int64_t
        keep_last; /* a row that is cut at its end keeps this many final steps, below max_length */
    int64_t item_size; /* a part with smaller items is widened */
};

/* Where a row's steps lie. */
typedef struct {
    const char *data;
    int64_t length, stride;
    /* 0 for steps that are evenly spaced and of the rows' own type. Otherwise it holds the three
     * numbers below. As bit fields, they made finding a row several times slower. */
    uint64_t unusual;
} fb_span;

#define FB_MAX_GAP INT64_C(0xffffffff)
#define FB_MAX_HEAD INT64_C(0xffffff)

/* Unless the gap is 0, that many steps are left out after those of the head. */
FB_INLINE int64_t fb_span_gap(fb_span span) {
    return (int64_t)(span.unusual >> 32);
}
FB_INLINE int64_t fb_span_head(fb_span span) {
    return (int64_t)(span.unusual >> 8) & FB_MAX_HEAD;
}

/* 0, or the size of the span's integers, which are narrower than the rows'. Negative if signed. */
FB_INLINE int64_t fb_span_narrow(fb_span span) {
    return (int8_t)span.unusual;
}

FB_INLINE void fb_set_gap(fb_span *span, int64_t head, int64_t gap) {
    span->unusual = (uint64_t)gap << 32 | (uint64_t)head << 8 | (uint8_t)span->unusual;
}

/* Drops the first `count` steps of a span, which it must have. */
FB_INLINE void fb_skip_steps(fb_span *span, int64_t count) {
    const int64_t gap = fb_span_gap(*span), head = fb_span_head(*span);
    span->length -= count;
    if (FB_UNLIKELY(gap) && count < head) {
        fb_set_gap(span, head - count, gap);
    } else if (FB_UNLIKELY(gap)) {
        fb_set_gap(span, 0, 0);
        count += gap;
    }
    span->data += count * span->stride;
}

/* The memory block of a row in range. */
FB_INLINE int64_t fb_memory_block_of(const fb_rows *rows, int64_t row) {
    if (rows->guide.entries)
        return fb_find_interval(&rows->guide, row);
    return rows->block_count == 1 ? 0 : row;
}

/* The part that holds a view's `row`, which is in range and becomes its number in that part. */
FB_INLINE int64_t fb_part_of(const fb_view *view, int64_t *row) {
    int64_t at = *row * view->step, chosen = view->indices ? view->indices[at] : view->start + at;
    int64_t part = fb_last_at_most(view->first_row, view->part_count, chosen);
    *row = chosen - view->first_row[part];
    return part;
}

/* Finds a row that is in range, by its number in a memory block. FB_BAD_OFFSETS. */
FB_INLINE fb_code fb_find_in_block(const fb_memory_block *block, int64_t row, fb_span *span) {
    if (!block->offsets) {
        *span = (fb_span){block->values + row * block->row_stride, block->steps, block->stride, 0};
        return FB_OK;
    }
    uint64_t start = (uint64_t)block->offsets[row], stop = (uint64_t)block->offsets[row + 1];
    if (FB_UNLIKELY(start > stop || stop > (uint64_t)block->steps))
        return FB_BAD_OFFSETS;
    *span = (fb_span){block->values + (int64_t)start * block->stride, (int64_t)(stop - start),
                      block->stride, 0};
    return FB_OK;
}

fb_code fb_find_view_row(const fb_view *view, int64_t row, fb_span *span);

/* Finds a row, counting from the end if negative. Offsets belong to the user, or to a file, so
 * they are checked at every use. The span may be `unusual`: copy it with fb_write_span.
 * FB_BAD_INDEX, FB_BAD_OFFSETS, and FB_OVERFLOW for a gap that a span cannot hold. */
FB_INLINE fb_code fb_find_any_row(const fb_rows *rows, int64_t row, fb_span *span) {
    row += row < 0 ? rows->count : 0;
    if (FB_UNLIKELY((uint64_t)row >= (uint64_t)rows->count))
        return FB_BAD_INDEX;
    if (FB_UNLIKELY(rows->view)) {
        fb_span found; /* so that the caller's span can stay in registers */
        fb_code code = fb_find_view_row(rows->view, row, &found);
        *span = found;
        return code;
    }
    int64_t number = fb_memory_block_of(rows, row);
    return fb_find_in_block(&rows->blocks[number], row - rows->first_row[number], span);
}

/* The same for a kernel that reads no unusual span. FB_OVERFLOW for others. */
FB_INLINE fb_code fb_find_row(const fb_rows *rows, int64_t row, fb_span *span) {
    fb_code code = fb_find_any_row(rows, row, span);
    return code == FB_OK && span->unusual ? FB_OVERFLOW : code;
}

/* The rows on blocks that `row`, which is in range, comes from. It becomes its number there. */
static inline const fb_rows *fb_stored_rows(const fb_rows *rows, int64_t *row) {
    while (rows->view)
        rows = rows->view->parts[fb_part_of(rows->view, row)];
    return rows;
}

static inline bool fb_overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + (uintptr_t)b_bytes &&
           (uintptr_t)b < (uintptr_t)a + (uintptr_t)a_bytes;
}

FB_INLINE void fb_copy_each_step(char *to, const char *from, int64_t count, int64_t stride,
                                 int64_t step_bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * step_bytes, from + i * stride, (size_t)step_bytes);
}

/* Copies `count` steps that lie `stride` bytes apart to contiguous memory. */
FB_INLINE void fb_copy_steps(char *to, const char *from, int64_t count, int64_t stride,
                             int64_t step_bytes) {
    if (stride == step_bytes)
        memcpy(to, from, (size_t)(count * step_bytes));
    else if (step_bytes == 4)
        fb_copy_each_step(to, from, count, stride, 4);
    else if (step_bytes == 8)
        fb_copy_each_step(to, from, count, stride, 8);
    else
        fb_copy_each_step(to, from, count, stride, step_bytes);
}

/* Converts steps of `items` items in `step_bytes` to contiguous memory. False if one is lost. */
FB_INLINE bool fb_cast_steps(char *to, fb_span span, int64_t step_bytes, int64_t items,
                             const fb_cast *cast) {
    if (span.stride == step_bytes)
        return fb_cast_items(cast, to, span.data, span.length * items);
    bool fits = true;
    for (int64_t i = 0; i < span.length; i++, to += items * cast->to.size)
        fits &= fb_cast_items(cast, to, span.data + i * span.stride, items);
    return fits;
}

/* fb_write_span for an unusual span. */
bool fb_write_unusual_span(char *to, fb_span span, const fb_rows *rows, const fb_cast *cast);

/* Copies a span of `rows` to contiguous memory, as their type or, unless it is NULL, as the
 * target of `cast`, which converts from their type. False if an item does not fit. */
FB_INLINE bool fb_write_span(char *to, fb_span span, const fb_rows *rows, const fb_cast *cast) {
    if (FB_UNLIKELY(span.unusual))
        return fb_write_unusual_span(to, span, rows, cast);
    if (cast)
        return fb_cast_steps(to, span, rows->step_bytes, rows->step_items, cast);
    fb_copy_steps(to, span.data, span.length, span.stride, rows->step_bytes);
    return true;
}

/* A gather is cut into tasks that write about this much, or less so that each thread has one. */
#define FB_GATHER_TASK_BYTES (128 * 1024)

/* How many of `count` rows make one task, where all together write `bytes` > 0. */
static inline int64_t fb_rows_per_task(int64_t count, int64_t bytes, fb_threads threads) {
    int64_t tasks = fb_max(fb_ceil_div(bytes, FB_GATHER_TASK_BYTES), threads.count);
    return threads.count > 1 ? fb_ceil_div(count, tasks) : count;
}

/* How far ahead a gather fetches, and how much of each row. Measured on shuffled rows of 1 kB. */
#define FB_PREFETCH_ROWS 4
#define FB_PREFETCH_BYTES 2048

/* The byte need not belong to the row: the steps may be narrower than assumed, or lie apart. */
FB_INLINE void fb_prefetch_byte(fb_span span, int64_t byte) {
    __builtin_prefetch((const void *)((uintptr_t)span.data + (uintptr_t)byte), 0, 2);
}

/* Starts to fetch the head of a row; the processor's own prefetcher takes over from there. */
FB_INLINE void fb_prefetch_span(fb_span span, int64_t step_bytes) {
    int64_t bytes = fb_min(span.length * step_bytes, FB_PREFETCH_BYTES);
    for (int64_t i = 0; i < bytes; i += 64)
        fb_prefetch_byte(span, i);
}

/* In these, NULL `indices` stand for 0..count-1, and a fault's position is one in `indices`. */

/* The rows of a batch. */
typedef struct {
    const fb_rows *rows;
    const int64_t *indices;
    int64_t count;
    /* Where fb_longest_row notes each row, so that it need not be found again. May be NULL. */
    fb_span *spans;
} fb_batch;

/* A gather finds so many rows before it reads any, so that their cache misses overlap. */
#define FB_GROUP_ROWS 64

/* Finds the batch's rows [first, stop). FB_BAD_INDEX, FB_BAD_OFFSETS. */
fb_status fb_find_rows(const fb_batch *batch, int64_t first, int64_t stop, fb_span *spans);

/* Measures a batch, and starts to fetch it. Also writes each length, unless `lengths` is NULL. */
fb_status fb_longest_row(const fb_batch *batch, int64_t *lengths, int64_t *longest);

fb_status fb_row_lengths(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *lengths);

/* offsets[0..count] of those rows laid end to end. Also FB_OVERFLOW. */
fb_status fb_row_offsets(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *offsets);

/* Whether the `bytes` at `start` may overlap the values that the rows stand on. */
bool fb_rows_overlap(const fb_rows *rows, const void *start, int64_t bytes);

/* How many pieces of at most `max_length` steps a row makes. An empty row makes one. */
FB_INLINE int64_t fb_piece_count(int64_t length, int64_t max_length) {
    return length <= max_length ? 1 : fb_ceil_div(length, max_length);
}

/* These two are for rows on blocks.
 * ends[b] = how many pieces the rows of memory blocks 0..b make. FB_BAD_OFFSETS, FB_OVERFLOW. */
fb_status fb_count_pieces(const fb_rows *rows, int64_t max_length, int64_t *ends);

/* Each piece's row, and the offsets of the pieces: for each block in turn, one more than it has
 * pieces. A block without offsets counts as its rows end to end. FB_CHANGED. */
fb_status fb_cut_pieces(const fb_rows *rows, int64_t max_length, const int64_t *ends,
                        int64_t *origin, int64_t *offsets);

/* Copies the one item that each row holds, through `cast` unless that is NULL. FB_TOO_LONG for a
 * row of another length, and FB_OVERFLOW for an item that does not fit. */
fb_status fb_stack_items(const fb_batch *batch, char *items, const fb_cast *cast);
