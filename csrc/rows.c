#include "rows.h"

fb_code fb_find_view_row(const fb_view *view, int64_t row, fb_span *span) {
    int64_t skip = view->skips ? view->skips[row] : 0;
    const fb_rows *part = view->parts[fb_part_of(view, &row)];
    *span = (fb_span){NULL, 0, 0, NULL};
    fb_code code = fb_find_any_row(part, row, span);
    if (code != FB_OK)
        return code;
    skip = fb_min(skip, span->length);
    int64_t length = fb_min(span->length - skip, view->max_length);
    span->data += (view->keep_end ? span->length - length : skip) * span->stride;
    span->length = length;
    if (!span->narrow && part->type.size != view->item_size)
        span->narrow = &part->type;
    return FB_OK;
}

bool fb_rows_overlap(const fb_rows *rows, const void *start, int64_t bytes) {
    for (int64_t p = 0; rows->view && p < rows->view->part_count; p++)
        if (fb_rows_overlap(rows->view->parts[p], start, bytes))
            return true;
    for (int64_t b = 0; b < rows->block_count; b++) {
        const fb_memory_block *block = &rows->blocks[b];
        int64_t along = (block->steps - 1) * block->stride;
        int64_t across = (rows->first_row[b + 1] - rows->first_row[b] - 1) * block->row_stride;
        int64_t low = fb_min(along, 0) + fb_min(across, 0);
        int64_t high = fb_max(along, 0) + fb_max(across, 0) + rows->step_bytes;
        if (block->steps && fb_overlap(start, bytes, block->values + low, high - low))
            return true;
    }
    return false;
}

fb_status fb_row_lengths(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *lengths) {
    const fb_rows table = *rows;
    for (int64_t i = 0; i < count; i++) {
        fb_span span;
        fb_code code = fb_find_any_row(&table, indices ? indices[i] : i, &span);
        if (code != FB_OK)
            return fb_fail(code, i);
        lengths[i] = span.length;
    }
    return fb_ok();
}

fb_status fb_row_offsets(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *offsets) {
    FB_TRY(fb_row_lengths(rows, indices, count, offsets + 1));
    offsets[0] = 0;
    for (int64_t i = 0; i < count; i++)
        if (__builtin_add_overflow(offsets[i], offsets[i + 1], &offsets[i + 1]))
            return fb_fail(FB_OVERFLOW, i);
    return fb_ok();
}

typedef struct {
    const fb_rows *rows;
    const int64_t *indices, *offsets;
    int64_t count, per_task;
    char *values;
} take_job;

static fb_status take_some(void *context, int64_t task) {
    const take_job job = *(take_job *)context;
    const fb_rows rows = *job.rows;
    int64_t stop = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t i = task * job.per_task; i < stop; i++) {
        fb_span span;
        fb_prefetch_ahead(&rows, job.indices, i, stop);
        fb_code code = fb_find_any_row(&rows, job.indices ? job.indices[i] : i, &span);
        if (code != FB_OK || span.length != job.offsets[i + 1] - job.offsets[i])
            return fb_fail(FB_CHANGED, i);
        fb_write_span(job.values + job.offsets[i] * rows.step_bytes, span, &rows, NULL);
    }
    return fb_ok();
}

fb_status fb_take_rows(const fb_rows *rows, const int64_t *indices, int64_t count,
                       const int64_t *offsets, char *values, fb_threads threads) {
    int64_t bytes = offsets[count] * rows->step_bytes;
    if (bytes == 0)
        return fb_ok();
    int64_t per_task = fb_rows_per_task(count, bytes, threads);
    take_job job = {rows, indices, offsets, count, per_task, values};
    return fb_parallel_for(threads, fb_ceil_div(count, per_task), take_some, &job);
}

fb_status fb_count_pieces(const fb_rows *rows, int64_t max_length, int64_t *ends) {
    int64_t total = 0;
    for (int64_t b = 0; b < rows->block_count; b++) {
        const fb_memory_block *block = &rows->blocks[b];
        int64_t first = rows->first_row[b], count = rows->first_row[b + 1] - first, pieces = 0;
        if (!block->offsets &&
            __builtin_mul_overflow(count, fb_piece_count(block->steps, max_length), &pieces))
            return fb_fail(FB_OVERFLOW, first);
        for (int64_t i = 0; block->offsets && i < count; i++) {
            int64_t start = block->offsets[i], stop = block->offsets[i + 1];
            if (start < 0 || start > stop || stop > block->steps)
                return fb_fail(FB_BAD_OFFSETS, first + i);
            if (__builtin_add_overflow(pieces, fb_piece_count(stop - start, max_length), &pieces))
                return fb_fail(FB_OVERFLOW, first + i);
        }
        if (__builtin_add_overflow(total, pieces, &total))
            return fb_fail(FB_OVERFLOW, first);
        ends[b] = total;
    }
    return fb_ok();
}

fb_status fb_cut_pieces(const fb_rows *rows, int64_t max_length, const int64_t *ends,
                        int64_t *origin, int64_t *offsets) {
    int64_t piece = 0;
    for (int64_t b = 0; b < rows->block_count; b++) {
        const fb_memory_block *block = &rows->blocks[b];
        int64_t first = rows->first_row[b], at = block->offsets ? block->offsets[0] : 0;
        for (int64_t row = first; row < rows->first_row[b + 1]; row++) {
            int64_t stop = block->offsets ? block->offsets[row - first + 1] : at + block->steps;
            do {
                if (piece == ends[b] || at < 0 || stop < at)
                    return fb_fail(FB_CHANGED, row);
                origin[piece] = row;
                offsets[b + piece++] = at;
                at += fb_min(stop - at, max_length);
            } while (at < stop);
        }
        if (piece != ends[b])
            return fb_fail(FB_CHANGED, first);
        offsets[b + piece] = at;
    }
    return fb_ok();
}

FB_INLINE fb_status stack_items(const fb_rows *rows, const int64_t *indices, int64_t count,
                                char *items, int64_t size) {
    const fb_rows table = *rows;
    for (int64_t i = 0; i < count; i++) {
        fb_span span;
        fb_code code = fb_find_any_row(&table, indices ? indices[i] : i, &span);
        if (code != FB_OK || span.length != 1)
            return fb_fail(code == FB_OK ? FB_TOO_LONG : code, i);
        if (FB_UNLIKELY(span.narrow))
            fb_write_span(items + i * size, span, rows, NULL);
        else
            memcpy(items + i * size, span.data, (size_t)size);
    }
    return fb_ok();
}

fb_status fb_stack_items(const fb_rows *rows, const int64_t *indices, int64_t count, char *items) {
    switch (rows->step_bytes) { /* a constant size makes each copy one instruction */
    case 1:
        return stack_items(rows, indices, count, items, 1);
    case 2:
        return stack_items(rows, indices, count, items, 2);
    case 4:
        return stack_items(rows, indices, count, items, 4);
    case 8:
        return stack_items(rows, indices, count, items, 8);
    default:
        return stack_items(rows, indices, count, items, rows->step_bytes);
    }
}
