#include "rows.h"

#include "integers.h"

/* Measuring a batch fetches the first bytes of this many rows, whose pages are then looked up
 * together instead of one after another. */
#define TOUCHED_ROWS 256
#define TOUCHED_BYTES 192

/* Cuts a span that has a gap, or gets one, to `length` steps after `skip`. Inlined, it would slow
 * down every view. FB_OVERFLOW. */
static __attribute__((noinline)) fb_code cut_with_gap(fb_span *span, int64_t skip, int64_t length,
                                                      int64_t keep_last) {
    fb_skip_steps(span, skip);
    const int64_t lost = span->length - length, gap = fb_span_gap(*span);
    span->length = length;
    if (keep_last && lost) {
        /* A view is only made like this if any earlier gap lies among the steps that it loses. */
        if (lost > FB_MAX_GAP - gap || length - keep_last > FB_MAX_HEAD)
            return FB_OVERFLOW;
        fb_set_gap(span, length - keep_last, gap + lost);
    }
    return FB_OK;
}

fb_code fb_find_view_row(const fb_view *view, int64_t row, fb_span *span) {
    int64_t skip = view->skips ? view->skips[row] : 0;
    const fb_rows *part = view->parts[fb_part_of(view, &row)];
    *span = (fb_span){NULL, 0, 0, 0};
    fb_code code = fb_find_any_row(part, row, span);
    if (code != FB_OK)
        return code;
    if (FB_UNLIKELY(part->type.size != view->item_size) && !fb_span_narrow(*span))
        span->unusual |= (uint8_t)(part->type.kind == 'i' ? -part->type.size : part->type.size);
    skip = fb_min(skip, span->length);
    const int64_t length = fb_min(span->length - skip, view->max_length);
    skip = view->keep_end ? span->length - length : skip;
    if (FB_UNLIKELY(view->keep_last | fb_span_gap(*span)))
        return cut_with_gap(span, skip, length, view->keep_last);
    span->data += skip * span->stride;
    span->length = length;
    return FB_OK;
}

bool fb_write_unusual_span(char *to, fb_span span, const fb_rows *rows, const fb_cast *cast) {
    const fb_type target = cast ? cast->to : rows->type;
    if (fb_span_gap(span)) {
        fb_span head = span;
        head.length = fb_min(span.length, fb_span_head(span));
        fb_set_gap(&head, 0, 0);
        const bool fits = fb_write_span(to, head, rows, cast);
        if (head.length == span.length)
            return fits;
        fb_skip_steps(&span, head.length);
        to += head.length * rows->step_items * target.size;
        return fb_write_span(to, span, rows, cast) && fits;
    }
    const int64_t size = fb_span_narrow(span);
    const fb_type narrow = {size < 0 ? 'i' : 'u', fb_max(size, -size)};
    const fb_cast own = fb_find_cast(narrow, target, FB_SIMD_NONE);
    return fb_cast_steps(to, span, rows->step_items * narrow.size, rows->step_items, &own);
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

/* The loop for rows on memory blocks, in which all that does not change stays in registers. */
FB_INLINE fb_status find_on_blocks(const fb_batch *batch, int64_t first, int64_t stop,
                                   fb_span *restrict spans, bool is_one_block) {
    const fb_rows rows = *batch->rows;
    const fb_memory_block only = *rows.blocks;
    const int64_t *indices = batch->indices;
    for (int64_t i = first; i < stop; i++) {
        int64_t row = indices ? indices[i] : i;
        if (!fb_is_in_range(&row, rows.count))
            return fb_fail(FB_BAD_INDEX, i);
        const fb_memory_block *block = &only;
        if (!is_one_block) {
            const int64_t number = fb_memory_block_of(&rows, row);
            block = &rows.blocks[number];
            row -= rows.first_row[number];
        }
        if (fb_find_in_block(block, row, spans++) != FB_OK)
            return fb_fail(FB_BAD_OFFSETS, i);
    }
    return fb_ok();
}

fb_status fb_find_rows(const fb_batch *batch, int64_t first, int64_t stop, fb_span *spans) {
    if (batch->rows->block_count == 1)
        return find_on_blocks(batch, first, stop, spans, true);
    if (batch->rows->block_count > 1)
        return find_on_blocks(batch, first, stop, spans, false);
    for (int64_t i = first; i < stop; i++) {
        fb_code code =
            fb_find_any_row(batch->rows, batch->indices ? batch->indices[i] : i, spans++);
        if (code != FB_OK)
            return fb_fail(code, i);
    }
    return fb_ok();
}

/* Fetches a short row whole. There is no branch on its length, which could not be predicted. */
FB_INLINE void prefetch_head(fb_span span, int64_t step_bytes) {
    for (int64_t at = 0; at < TOUCHED_BYTES; at += 64)
        fb_prefetch_byte(span, fb_min(at, span.length * step_bytes));
}

fb_status fb_longest_row(const fb_batch *batch, int64_t *lengths, int64_t *longest) {
    const fb_rows *rows = batch->rows;
    const int64_t step_bytes = rows->step_bytes;
    int64_t count = batch->count, most = 0;
    if (!batch->indices && !batch->spans && !lengths && rows->block_count == 1 &&
        !rows->blocks->offsets)
        count = fb_min(count, 1);
    fb_span group[FB_GROUP_ROWS];
    for (int64_t first = 0; first < count; first += FB_GROUP_ROWS) {
        const int64_t found = fb_min(count - first, FB_GROUP_ROWS);
        fb_span *spans = batch->spans ? batch->spans + first : group;
        FB_TRY(fb_find_rows(batch, first, first + found, spans));
        for (int64_t i = 0; i < found; i++) {
            most = fb_max(most, spans[i].length);
            if (lengths)
                lengths[first + i] = spans[i].length;
            if (first < TOUCHED_ROWS)
                prefetch_head(spans[i], step_bytes);
        }
    }
    *longest = most;
    return fb_ok();
}

/* The first `count` rows on blocks, which need no search. */
static fb_status lengths_in_order(const fb_rows *rows, int64_t count, int64_t *lengths) {
    for (int64_t b = 0; b < rows->block_count; b++) {
        const fb_memory_block block = rows->blocks[b];
        const int64_t first = rows->first_row[b], stop = fb_min(rows->first_row[b + 1], count);
        for (int64_t row = first; row < stop; row++) {
            fb_span span;
            if (fb_find_in_block(&block, row - first, &span) != FB_OK)
                return fb_fail(FB_BAD_OFFSETS, row);
            lengths[row] = span.length;
        }
    }
    return fb_ok();
}

fb_status fb_row_lengths(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *lengths) {
    if (!indices && !rows->view)
        return lengths_in_order(rows, count, lengths);
    const fb_batch batch = {rows, indices, count, NULL};
    fb_span spans[FB_GROUP_ROWS];
    for (int64_t first = 0; first < count; first += FB_GROUP_ROWS) {
        const int64_t stop = fb_min(first + FB_GROUP_ROWS, count);
        FB_TRY(fb_find_rows(&batch, first, stop, spans));
        for (int64_t i = first; i < stop; i++)
            lengths[i] = spans[i - first].length;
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

/* Where a block has as many items as rows, row i is item i, and its offsets need not be read. */
FB_INLINE fb_status stack_by_number(const fb_batch *batch, int64_t first, int64_t stop,
                                    char *restrict items, int64_t size, bool is_one_block) {
    const fb_rows rows = *batch->rows;
    const int64_t *indices = batch->indices;
    for (int64_t i = first; i < stop; i++, items += size) {
        int64_t row = indices ? indices[i] : i;
        if (!fb_is_in_range(&row, rows.count))
            return fb_fail(FB_BAD_INDEX, i);
        const int64_t number = is_one_block ? 0 : fb_memory_block_of(&rows, row);
        const fb_memory_block *block = &rows.blocks[number];
        const int64_t apart = block->offsets ? block->stride : block->row_stride;
        memcpy(items, block->values + (row - rows.first_row[number]) * apart, (size_t)size);
    }
    return fb_ok();
}

FB_INLINE fb_status stack_group(const fb_batch *batch, int64_t first, int64_t stop, char *items,
                                int64_t size) {
    if (batch->rows->has_a_step_per_row)
        return batch->rows->block_count == 1
                   ? stack_by_number(batch, first, stop, items, size, true)
                   : stack_by_number(batch, first, stop, items, size, false);
    fb_span spans[FB_GROUP_ROWS];
    FB_TRY(fb_find_rows(batch, first, stop, spans));
    for (int64_t i = 0; i < stop - first; i++, items += size) {
        if (spans[i].length != 1)
            return fb_fail(FB_TOO_LONG, first + i);
        if (FB_UNLIKELY(spans[i].unusual))
            fb_write_span(items, spans[i], batch->rows, NULL);
        else
            memcpy(items, spans[i].data, (size_t)size);
    }
    return fb_ok();
}

static fb_status stack_any_group(const fb_batch *batch, int64_t first, int64_t stop, char *items) {
    switch (batch->rows->step_bytes) { /* a constant size makes each copy one instruction */
    case 1:
        return stack_group(batch, first, stop, items, 1);
    case 2:
        return stack_group(batch, first, stop, items, 2);
    case 4:
        return stack_group(batch, first, stop, items, 4);
    case 8:
        return stack_group(batch, first, stop, items, 8);
    default:
        return stack_group(batch, first, stop, items, batch->rows->step_bytes);
    }
}

fb_status fb_stack_items(const fb_batch *batch, char *items, const fb_cast *cast) {
    const int64_t size = cast ? cast->to.size : batch->rows->step_bytes;
    char stored[FB_GROUP_ROWS * 8]; /* no cast reads items of more than 8 bytes */
    for (int64_t first = 0; first < batch->count; first += FB_GROUP_ROWS) {
        const int64_t stop = fb_min(first + FB_GROUP_ROWS, batch->count);
        char *to = items + first * size;
        FB_TRY(stack_any_group(batch, first, stop, cast ? stored : to));
        if (cast && !fb_cast_items(cast, to, stored, stop - first))
            return fb_fail(FB_OVERFLOW, first);
    }
    return fb_ok();
}
