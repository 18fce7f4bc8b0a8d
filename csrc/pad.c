#include "pad.h"

/* Lists narrower than this are quicker to fill all at once, and then write over. */
#define NARROW_BYTES 256

int64_t fb_first_row_within(const fb_rows *rows, const int64_t *indices, int64_t count,
                            const char *start, int64_t bytes) {
    for (int64_t i = 0; bytes && i < count; i++) {
        int64_t row = indices ? indices[i] : i;
        fb_span span;
        if (fb_find_any_row(rows, row, &span) != FB_OK)
            continue;
        row += row < 0 ? rows->count : 0;
        const fb_rows *stored = fb_stored_rows(rows, &row);
        int64_t block = fb_memory_block_of(stored, row),
                reach = (span.length + fb_span_gap(span) - 1) * span.stride;
        const int64_t *offsets = stored->blocks[block].offsets;
        if (offsets && fb_overlap(&offsets[row - stored->first_row[block]], 16, start, bytes))
            return i;
        if (span.length && fb_overlap(span.data + fb_min(reach, 0),
                                      fb_max(reach, -reach) + stored->step_bytes, start, bytes))
            return i;
    }
    return -1;
}

/* Measures lists [first, stop) of `level`, and all that they keep. */
static void measure(const fb_nest *nest, const fb_box *box, int level, int64_t first, int64_t stop,
                    int64_t *longest) {
    const int64_t *offsets = nest->offsets[level];
    int64_t most = 0, limit = box->limits[level];
    for (int64_t i = first; i < stop; i++)
        most = fb_max(most, offsets[i + 1] - offsets[i]);
    longest[level] = fb_max(longest[level], most);
    if (level + 1 == box->depth)
        return;
    if (most <= limit) {
        measure(nest, box, level + 1, offsets[first], offsets[stop], longest);
        return;
    }
    for (int64_t i = first; i < stop; i++)
        measure(nest, box, level + 1, offsets[i],
                offsets[i] + fb_min(offsets[i + 1] - offsets[i], limit), longest);
}

void fb_longest_lists(const fb_nest *nest, const fb_box *box, int64_t *longest) {
    memset(longest, 0, (size_t)box->depth * sizeof *longest);
    measure(nest, box, 0, 0, nest->count, longest);
}

typedef struct {
    const fb_nest *nest;
    const fb_box *box;
    const char *values_end;
    int64_t per_task;
    int64_t steps[FB_MAX_LEVELS + 1]; /* in the room for one list of each level, then 1 */
} nest_job;

static void fill_steps(const fb_box *box, int64_t at, int64_t steps) {
    fb_fill_bytes(box->values + at * box->step_bytes, steps * box->step_bytes, &box->fill);
    if (box->mask)
        memset(box->mask + at, 0, (size_t)steps);
}

/* Writes lists [first, stop) of `level` side by side, from step `at` of the box. */
static void write_lists(const nest_job *job, int level, int64_t first, int64_t stop, int64_t at) {
    const fb_box *box = job->box;
    const int64_t *offsets = job->nest->offsets[level];
    const int64_t room = job->steps[level], item = job->steps[level + 1], step = box->step_bytes;
    const bool innermost = level + 1 == box->depth;
    const bool narrow = innermost && room * step < NARROW_BYTES;
    const char *filled_end = box->values;
    if (narrow) {
        fill_steps(box, at, (stop - first) * room);
        if (box->fill.has_pattern)
            filled_end += (at + (stop - first) * room) * step;
    }
    for (int64_t i = first; i < stop; i++, at += room) {
        int64_t length = fb_min(offsets[i + 1] - offsets[i], box->limits[level]);
        int64_t spare = room - length * item, data = box->left ? at + spare : at;
        if (!innermost) {
            write_lists(job, level + 1, offsets[i], offsets[i] + length, data);
        } else {
            char *to = box->values + data * step;
            const char *from = job->nest->values + offsets[i] * step;
            /* A copy of fixed size has no branch to mispredict; fill then overwrites the excess. */
            if (length * step <= FB_PATTERN && filled_end - to >= 2 * FB_PATTERN &&
                job->values_end - from >= FB_PATTERN) {
                memcpy(to, from, FB_PATTERN);
                memcpy(to + length * step, box->fill.pattern, FB_PATTERN);
            } else {
                memcpy(to, from, (size_t)(length * step));
            }
            if (box->mask)
                memset(box->mask + data, 1, (size_t)length);
        }
        if (!narrow)
            fill_steps(box, box->left ? at : at + length * item, spare);
    }
}

static fb_status pad_some_lists(void *context, int64_t task) {
    const nest_job *job = context;
    int64_t first = task * job->per_task;
    write_lists(job, 0, first, fb_min(first + job->per_task, job->nest->count),
                first * job->steps[0]);
    return fb_ok();
}

fb_status fb_pad_nest(const fb_nest *nest, const fb_box *box, fb_threads threads) {
    nest_job job = {.nest = nest, .box = box};
    if (nest->count == 0 || (box->step_bytes == 0 && !box->mask))
        return fb_ok();
    for (int level = 0; level < box->depth; level++)
        if (box->widths[level] == 0)
            return fb_ok();
    int64_t items = nest->count;
    for (int level = 0; level < box->depth; level++)
        items = nest->offsets[level][items];
    job.values_end = nest->values + items * box->step_bytes;
    job.steps[box->depth] = 1;
    for (int level = box->depth - 1; level >= 0; level--)
        job.steps[level] = job.steps[level + 1] * box->widths[level];
    job.per_task = fb_rows_per_task(
        nest->count, nest->count * job.steps[0] * fb_max(box->step_bytes, 1), threads);
    return fb_parallel_for(threads, fb_ceil_div(nest->count, job.per_task), pad_some_lists, &job);
}
