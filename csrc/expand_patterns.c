/* From patterns of lengths to packs of row numbers.
 *
 * Packs take the next unused rows of their bins, so the order is read as one stream for each bin.
 * To shuffle the packs, each is first labelled with its pattern, and the labels are shuffled. */
#include "patterns.h"

#include <stdlib.h>
#include <string.h>

#include "shuffle.h"

/* The entries of this many packs stay in the first-level cache between their two passes. */
#define CHUNK_PACKS 256
/* Copying this many entries, wanted or not, spares most packs an unpredictable branch. */
#define USUAL_ROWS 4
#define PREFETCH_BYTES 64

/* A task fills an equal share of the packs. It has a cursor into the order for each bin, and a last
 * one into the plan's indices. A pattern's load is the tokens in one of its packs. */
typedef struct {
    fb_histogram histogram;
    fb_patterns patterns;
    fb_items order;
    fb_packs out;
    int64_t tokens, tasks;
    bool shuffled;
    int64_t *loads, *uses, *cursors;
} pack_job;

static int64_t first_pack(const pack_job *job, int64_t task) {
    return (int64_t)((__int128)job->out.packs * task / job->tasks);
}

static int64_t *cursors_of(const pack_job *job, int64_t task) {
    return job->cursors + task * (job->histogram.bins + 1);
}

/* How many of a task's packs have each pattern. */
static int64_t *uses_of(const pack_job *job, int64_t task) {
    return job->tasks > 1 ? job->uses + task * job->patterns.count : job->patterns.repeats;
}

static void count_uses(const pack_job *job, int64_t task) {
    int64_t *uses = uses_of(job, task), start = first_pack(job, task),
            stop = first_pack(job, task + 1);
    if (job->shuffled)
        for (int64_t pack = start; pack < stop; pack++)
            uses[job->out.costs[pack]]++;
    else
        for (int64_t pattern = 0, pack = 0; pack < stop; pack += job->patterns.repeats[pattern++])
            uses[pattern] = fb_max(0, fb_min(pack + job->patterns.repeats[pattern], stop) -
                                          fb_max(pack, start));
}

/* Counts the rows that a task takes from each bin, into the cursors of the task after it. */
static fb_status count_rows(void *context, int64_t task) {
    const pack_job *job = context;
    const fb_patterns p = job->patterns;
    if (job->tasks > 1)
        count_uses(job, task);
    const int64_t *uses = uses_of(job, task);
    int64_t *taken = cursors_of(job, task + 1);
    for (int64_t pattern = 0; pattern < p.count; pattern++) {
        for (int64_t at = p.offsets[pattern]; at < p.offsets[pattern + 1]; at++)
            taken[p.bins[at]] += uses[pattern];
        taken[job->histogram.bins] += uses[pattern] * (p.offsets[pattern + 1] - p.offsets[pattern]);
    }
    return fb_ok();
}

static fb_status place_cursors(const pack_job *job) {
    int64_t bins = job->histogram.bins, start = 0;
    for (int64_t bin = 0; bin < bins; start += job->histogram.counts[bin++])
        job->cursors[bin] = start;
    for (int64_t at = bins + 1; at < (job->tasks + 1) * (bins + 1); at++)
        job->cursors[at] += job->cursors[at - bins - 1];
    const int64_t *ends = cursors_of(job, job->tasks);
    for (int64_t bin = 0; bin < bins; bin++)
        if (ends[bin] - job->cursors[bin] != job->histogram.counts[bin])
            return fb_fail(FB_CHANGED, bin);
    return start == job->out.rows ? fb_ok() : fb_fail(FB_CHANGED, bins);
}

FB_INLINE void fill_repeats(const pack_job job, int64_t task, int width) {
    const int64_t *uses = uses_of(&job, task);
    int64_t *next = cursors_of(&job, task), row = next[job.histogram.bins],
            pack = first_pack(&job, task);
    for (int64_t pattern = 0; pattern < job.patterns.count; pattern++) {
        const int64_t *bins = job.patterns.bins + job.patterns.offsets[pattern];
        int64_t rows = job.patterns.offsets[pattern + 1] - job.patterns.offsets[pattern];
        for (int64_t load = job.loads[pattern], stop = pack + uses[pattern]; pack < stop; pack++) {
            job.out.offsets[pack] = row;
            job.out.costs[pack] = load;
            job.out.widths[pack] = fb_max(load, job.tokens);
            for (int64_t at = 0; at < rows; at++)
                job.out.indices[row++] = (int64_t)fb_item(job.order.data, width, next[bins[at]]++);
        }
    }
}

static fb_status fill_in_order(void *context, int64_t task) {
    const pack_job *job = context;
    if (job->order.width == 4)
        fill_repeats(*job, task, 4);
    else
        fill_repeats(*job, task, 8);
    return fb_ok();
}

FB_INLINE void take_rows(const void *order, int width, int64_t *next, int64_t *bins, int64_t rows) {
    for (int64_t row = 0; row < rows; row++) {
        int64_t at = next[bins[row]]++;
        /* There are more streams than the processor follows by itself. */
        __builtin_prefetch((const void *)((uintptr_t)order + (size_t)at * width + PREFETCH_BYTES));
        bins[row] = (int64_t)fb_item(order, width, at);
    }
}

static fb_status fill_by_label(void *context, int64_t task) {
    const pack_job job = *(const pack_job *)context;
    int64_t *next = cursors_of(&job, task), row = next[job.histogram.bins];
    int64_t last_row = cursors_of(&job, task + 1)[job.histogram.bins] - USUAL_ROWS;
    int64_t last_entry = job.patterns.offsets[job.patterns.count] - USUAL_ROWS;
    for (int64_t pack = first_pack(&job, task), stop = first_pack(&job, task + 1); pack < stop;) {
        int64_t first_row = row;
        for (int64_t end = fb_min(stop, pack + CHUNK_PACKS); pack < end; pack++) {
            int64_t pattern = job.out.costs[pack], at = job.patterns.offsets[pattern];
            int64_t rows = job.patterns.offsets[pattern + 1] - at, load = job.loads[pattern];
            if (rows <= USUAL_ROWS && row <= last_row && at <= last_entry)
                memcpy(job.out.indices + row, job.patterns.bins + at, USUAL_ROWS * sizeof(int64_t));
            else
                memcpy(job.out.indices + row, job.patterns.bins + at,
                       (size_t)rows * sizeof(int64_t));
            job.out.offsets[pack] = row;
            job.out.costs[pack] = load;
            job.out.widths[pack] = fb_max(load, job.tokens);
            row += rows;
        }
        if (job.order.width == 4)
            take_rows(job.order.data, 4, next, job.out.indices + first_row, row - first_row);
        else
            take_rows(job.order.data, 8, next, job.out.indices + first_row, row - first_row);
    }
    return fb_ok();
}

/* Until the packs are filled, `out.costs` holds the labels and `out.offsets` is scratch space. */
static fb_status shuffle_labels(fb_patterns patterns, fb_packs out, uint64_t key,
                                fb_threads threads) {
    for (int64_t pattern = 0, pack = 0; pattern < patterns.count; pattern++)
        for (int64_t stop = pack + patterns.repeats[pattern]; pack < stop; pack++)
            out.costs[pack] = pattern;
    const int64_t one_length = 0;
    return fb_shuffle_ties((fb_items){out.costs, 8}, &one_length, &out.packs, 1, key, out.offsets,
                           threads);
}

static fb_status expand(pack_job *job, const uint64_t *key, fb_threads threads) {
    if (!job->loads || !job->uses || !job->cursors)
        return fb_fail(FB_NO_MEMORY, 0);
    const fb_patterns p = job->patterns;
    for (int64_t pattern = 0; pattern < p.count; pattern++)
        for (int64_t at = p.offsets[pattern]; at < p.offsets[pattern + 1]; at++)
            job->loads[pattern] += job->histogram.lengths[p.bins[at]];
    if (key)
        FB_TRY(shuffle_labels(p, job->out, *key, threads));
    FB_TRY(fb_parallel_for(threads, job->tasks, count_rows, job));
    FB_TRY(place_cursors(job));
    job->out.offsets[job->out.packs] = job->out.rows;
    return fb_parallel_for(threads, job->tasks, key ? fill_by_label : fill_in_order, job);
}

fb_status fb_expand_patterns(fb_histogram histogram, fb_patterns patterns, int64_t tokens,
                             fb_items order, const uint64_t *key, fb_packs out,
                             fb_threads threads) {
    /* Each task goes through all the patterns, which pays only where they repeat a lot. The split
     * does not show in the result. */
    int64_t affordable = out.rows / (4 * patterns.offsets[patterns.count] + 1);
    int64_t tasks = fb_max(1, fb_min(threads.count, affordable));
    pack_job job = {
        histogram,
        patterns,
        order,
        out,
        tokens,
        tasks,
        .shuffled = key != NULL,
        .loads = calloc((size_t)patterns.count + 1, sizeof(int64_t)),
        .uses = calloc((size_t)(tasks > 1 ? tasks * patterns.count : 0) + 1, sizeof(int64_t)),
        .cursors = calloc((size_t)((tasks + 1) * (histogram.bins + 1)), sizeof(int64_t)),
    };
    fb_status status = expand(&job, key, threads);
    free(job.loads);
    free(job.uses);
    free(job.cursors);
    return status;
}
