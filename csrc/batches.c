#include "batches.h"

#include "random.h"

#define TASK_ROWS (32 * FB_CHUNK)
#define PREFETCH_BATCHES 8
#define PREFETCH_ROWS 16

FB_INLINE int64_t run_end(fb_length_runs runs, int64_t run) {
    return runs.ends ? runs.ends[run] : run + 1;
}

/* The most rows from `start`, which is in `run`, that fit one batch. */
FB_INLINE int64_t rows_that_fit(fb_length_runs runs, fb_limits limits, int64_t run, int64_t start) {
    int64_t size = 0, room = fb_min(limits.max_rows, run_end(runs, runs.count - 1) - start);
    if (!limits.max_tokens)
        return room;
    for (; size < room; run++) {
        for (int column = 0; column < runs.columns; column++) {
            int64_t width = fb_max(runs.lengths[run * runs.columns + column], 1), slots;
            if (__builtin_mul_overflow(room, width, &slots) || slots > limits.max_tokens[column])
                room = limits.max_tokens[column] / width;
        }
        size = fb_max(size, fb_min(room, run_end(runs, run) - start));
    }
    return fb_max(size, 1);
}

FB_INLINE int64_t padded_size(fb_length_runs runs, int64_t first, int64_t last, int64_t rows) {
    int64_t total = 0, slots;
    for (int column = 0; column < runs.columns; column++) {
        int64_t width = 0;
        for (int64_t run = first; run <= last; run++)
            width = fb_max(width, runs.lengths[run * runs.columns + column]);
        if (__builtin_mul_overflow(rows, width, &slots) ||
            __builtin_add_overflow(total, slots, &total))
            return INT64_MAX;
    }
    return total;
}

FB_INLINE int64_t cut(fb_length_runs runs, fb_limits limits, int64_t *offsets, int64_t *costs) {
    int64_t batches = 0, start = 0;
    if (offsets)
        offsets[0] = 0;
    for (int64_t run = 0; run < runs.count;) {
        int64_t fit = rows_that_fit(runs, limits, run, start), last = run;
        int64_t size = fit < limits.multiple_of ? fit : fit - fit % limits.multiple_of;
        while (run_end(runs, last) < start + size)
            last++;
        /* Within a run the same batch repeats, for as long as `fit` rows are left in it. */
        int64_t spare = run_end(runs, run) - start - fit,
                repeats = spare > 0 ? spare / size + 1 : 1;
        int64_t cost = offsets ? padded_size(runs, run, last, size) : 0;
        for (int64_t i = 0; offsets && i < repeats; i++) {
            offsets[batches + i + 1] = start + (i + 1) * size;
            costs[batches + i] = cost;
        }
        batches += repeats;
        start += repeats * size;
        run = last + (run_end(runs, last) == start);
    }
    return batches;
}

int64_t fb_cut_batches(fb_length_runs runs, fb_limits limits, int64_t *offsets, int64_t *costs) {
    if (runs.columns == 1) /* compiled apart, without the loops over the columns */
        return cut((fb_length_runs){runs.lengths, runs.ends, runs.count, 1}, limits, offsets,
                   costs);
    return cut(runs, limits, offsets, costs);
}

typedef struct {
    fb_items order;
    const int64_t *offsets, *chosen, *new_offsets;
    int64_t count, per_task;
    int64_t *indices;
} gather_job;

FB_INLINE void gather_width(const gather_job job, int64_t task, int width) {
    int64_t stop = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t batch = task * job.per_task; batch < stop; batch++) {
        if (batch + 2 * PREFETCH_BATCHES < stop) {
            __builtin_prefetch(&job.offsets[job.chosen[batch + 2 * PREFETCH_BATCHES]]);
            const int64_t *next = &job.offsets[job.chosen[batch + PREFETCH_BATCHES]];
            for (int64_t i = next[0]; i < fb_min(next[1], next[0] + 128); i += 64 / width)
                __builtin_prefetch((char *)job.order.data + i * width);
            __builtin_prefetch((char *)job.order.data + next[1] * width);
        }
        int64_t *to = job.indices + job.new_offsets[batch], from = job.offsets[job.chosen[batch]];
        int64_t size = job.new_offsets[batch + 1] - job.new_offsets[batch];
        for (int64_t i = 0; i < size; i++)
            to[i] = (int64_t)fb_item(job.order.data, width, from + i);
    }
}

static fb_status gather_some(void *context, int64_t task) {
    const gather_job *job = context;
    if (job->order.width == 4)
        gather_width(*job, task, 4);
    else
        gather_width(*job, task, 8);
    return fb_ok();
}

static int64_t batches_per_task(int64_t batches, int64_t rows, int64_t task_rows) {
    return fb_max(1, fb_ceil_div(batches, fb_max(1, rows / task_rows)));
}

void fb_gather_batches(fb_items order, const int64_t *offsets, const int64_t *chosen, int64_t count,
                       int64_t *indices, int64_t *new_offsets, fb_threads threads) {
    new_offsets[0] = 0;
    for (int64_t batch = 0, total = 0; batch < count; batch++)
        new_offsets[batch + 1] = total += offsets[chosen[batch] + 1] - offsets[chosen[batch]];
    /* Threads that write to the same fresh huge page both clear one. */
    int64_t task_rows = fb_max(TASK_ROWS, new_offsets[count] / 16);
    int64_t per_task = batches_per_task(count, new_offsets[count], task_rows);
    gather_job job = {order, offsets, chosen, new_offsets, count, per_task, indices};
    fb_parallel_for(threads, fb_ceil_div(count, per_task), gather_some, &job);
}

FB_INLINE fb_status scatter_width(const int64_t *indices, const int64_t *sizes,
                                  const int64_t *starts, int64_t count, const void *numbers,
                                  int width, int64_t rows, int64_t *out) {
    for (int64_t batch = 0, at = 0; batch < count; batch++) {
        if (batch + PREFETCH_BATCHES < count)
            for (int64_t i = 0; i < fb_min(sizes[batch + PREFETCH_BATCHES], 128); i += 8)
                __builtin_prefetch(out + starts[batch + PREFETCH_BATCHES] + i, 1);
        int64_t *to = out + starts[batch];
        for (int64_t stop = at + sizes[batch]; at < stop; at++) {
            int64_t row = indices[at];
            if (width && !fb_is_in_range(&row, rows))
                return fb_fail(FB_BAD_INDEX, at);
            *to++ = width ? (int64_t)fb_item(numbers, width, row) : row;
        }
    }
    return fb_ok();
}

fb_status fb_scatter_batches(const int64_t *indices, const int64_t *sizes, const int64_t *starts,
                             int64_t count, fb_items numbers, int64_t rows, int64_t *out) {
    if (numbers.width == 0)
        return scatter_width(indices, sizes, starts, count, NULL, 0, 0, out);
    if (numbers.width == 4)
        return scatter_width(indices, sizes, starts, count, numbers.data, 4, rows, out);
    return scatter_width(indices, sizes, starts, count, numbers.data, 8, rows, out);
}

void fb_jitter(fb_ints lengths, int64_t scale, double jitter, uint64_t key, int64_t *keys) {
    fb_rng rng = {key};
    int64_t buffer[FB_CHUNK];
    for (int64_t start = 0; start < lengths.count; start += FB_CHUNK) {
        int64_t count = fb_min(FB_CHUNK, lengths.count - start);
        const int64_t *chunk = fb_widen(lengths, start, count, buffer);
        for (int64_t i = 0; i < count; i++) {
            int64_t length = (int64_t)((uint64_t)chunk[i] * (uint64_t)scale), moved;
            /* Strictly between -1 and 1, so the noise always fits an int64. */
            double share = ((double)((int64_t)fb_next(&rng) >> 32) + 0.5) * 0x1p-31;
            int64_t noise = (int64_t)((double)length * (share * jitter));
            keys[start + i] = __builtin_add_overflow(length, noise, &moved) ? INT64_MAX : moved;
        }
    }
}

typedef struct {
    fb_ints lengths;
    const int64_t *indices, *offsets;
    int64_t index_count, count, per_task;
    int64_t *tokens, *longest;
} measure_job;

static fb_status measure_some(void *context, int64_t task) {
    const measure_job job = *(measure_job *)context;
    int64_t last = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t batch = task * job.per_task; batch < last; batch++) {
        int64_t start = job.offsets[batch], stop = job.offsets[batch + 1], tokens = 0, longest = 0;
        if (start < 0 || start > stop || stop > job.index_count)
            return fb_fail(FB_BAD_OFFSETS, batch);
        for (int64_t i = start; i < stop; i++) {
            uintptr_t ahead =
                (uintptr_t)job.indices[fb_min(i + PREFETCH_ROWS, job.index_count - 1)];
            __builtin_prefetch((void *)((uintptr_t)job.lengths.data + ahead * job.lengths.width));
            int64_t row = job.indices[i];
            row += row < 0 ? job.lengths.count : 0;
            if (FB_UNLIKELY((uint64_t)row >= (uint64_t)job.lengths.count))
                return fb_fail(FB_BAD_INDEX, i);
            int64_t length = fb_int_at(job.lengths, row);
            if (FB_UNLIKELY(length < 0))
                return fb_fail(FB_NEGATIVE_LENGTH, row);
            if (FB_UNLIKELY(__builtin_add_overflow(tokens, length, &tokens)))
                return fb_fail(FB_OVERFLOW, row);
            longest = fb_max(longest, length);
        }
        job.tokens[batch] = tokens;
        job.longest[batch] = longest;
    }
    return fb_ok();
}

fb_status fb_measure_batches(fb_ints lengths, const int64_t *indices, int64_t index_count,
                             const int64_t *offsets, int64_t count, int64_t *tokens,
                             int64_t *longest, fb_threads threads) {
    int64_t per_task = batches_per_task(count, index_count, TASK_ROWS);
    measure_job job = {lengths, indices, offsets, index_count, count, per_task, tokens, longest};
    return fb_parallel_for(threads, fb_ceil_div(count, per_task), measure_some, &job);
}
