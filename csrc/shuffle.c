#include "shuffle.h"

#include <string.h>

#include "random.h"

#define BUCKET_ITEMS (1 << 16)
#define MAX_BUCKETS 2048
/* Three bounds up to this multiply to less than 2**60, so one word gives three draws. */
#define TRIPLE_LIMIT (1 << 20)
#define TIE_TASKS 1024
#define READ_AHEAD_BYTES 1024

FB_INLINE void swap(void *items, int width, int64_t i, uint64_t j) {
    uint64_t item = fb_item(items, width, i);
    fb_set_item(items, width, i, fb_item(items, width, (int64_t)j));
    fb_set_item(items, width, (int64_t)j, item);
}

/* Fisher-Yates from the front, with batched unbiased draws (Brackett-Rozinsky and Lemire 2024). */
FB_INLINE void shuffle_width(void *items, int width, int64_t count, uint64_t key) {
    fb_rng rng = {key};
    int64_t i = 1;
    int64_t stop = fb_min(count, TRIPLE_LIMIT);
    const uint64_t most_product = (uint64_t)(stop * stop * stop);
    while (i + 3 <= stop) {
        fb_prefetch((char *)items + i * width, READ_AHEAD_BYTES);
        uint64_t bound = (uint64_t)i + 1;
        uint64_t first = fb_next(&rng), second = first * bound, third = second * (bound + 1);
        uint64_t rest = third * (bound + 2);
        if (FB_UNLIKELY(rest < most_product)) {
            uint64_t product = bound * (bound + 1) * (bound + 2);
            if (rest < product && rest < -product % product)
                continue;
        }
        swap(items, width, i++, fb_high_product(first, bound));
        swap(items, width, i++, fb_high_product(second, bound + 1));
        swap(items, width, i++, fb_high_product(third, bound + 2));
    }
    for (; i < count; i++)
        swap(items, width, i, fb_below(&rng, (uint64_t)i + 1));
}

static void shuffle_in_place(fb_items items, int64_t count, uint64_t key) {
    if (items.width == 4)
        shuffle_width(items.data, 4, count, key);
    else
        shuffle_width(items.data, 8, count, key);
}

typedef struct {
    fb_items scattered, target;
    uint64_t key;
    int64_t starts[MAX_BUCKETS + 1];
} bucket_job;

static fb_status shuffle_bucket(void *context, int64_t bucket) {
    const bucket_job *job = context;
    int64_t start = job->starts[bucket], count = job->starts[bucket + 1] - start;
    uint64_t key = fb_subkey(job->key, (uint64_t)bucket);
    fb_items items = fb_items_from(job->target, start);
    if (job->scattered.data != job->target.data)
        memcpy(items.data, fb_items_from(job->scattered, start).data,
               (size_t)(count * items.width));
    shuffle_in_place(items, count, key);
    return fb_ok();
}

/* Shuffles `items` by way of `spare`; without one, it is 0..count-1 that is shuffled into them. */
static fb_status shuffle_in_buckets(fb_items items, int64_t count, uint64_t key, void *spare,
                                    fb_threads threads) {
    bucket_job job = {{spare ? spare : items.data, items.width}, items, key, {0}};
    fb_partition_spec spec = {.label = FB_BY_CHANCE, .count = count, .buckets = 2, .key = key};
    spec.source = spare ? items.data : NULL;
    spec.target = job.scattered;
    while (spec.buckets < MAX_BUCKETS && spec.buckets * BUCKET_ITEMS < count)
        spec.buckets *= 2;
    FB_TRY(fb_partition(&spec, job.starts + 1, threads));
    for (int64_t bucket = 0; bucket < spec.buckets; bucket++)
        job.starts[bucket + 1] += job.starts[bucket];
    return fb_parallel_for(threads, spec.buckets, shuffle_bucket, &job);
}

fb_status fb_shuffled_range(int64_t count, uint64_t key, int64_t *order, fb_threads threads) {
    if (count > FB_SHUFFLE_IN_PLACE)
        return shuffle_in_buckets((fb_items){order, 8}, count, key, NULL, threads);
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    shuffle_in_place((fb_items){order, 8}, count, key);
    return fb_ok();
}

typedef struct {
    fb_items order;
    const int64_t *lengths, *ends;
    int64_t runs, per_task;
    uint64_t key;
} tie_job;

static fb_status shuffle_short_runs(void *context, int64_t task) {
    const tie_job *job = context;
    int64_t stop = fb_min((task + 1) * job->per_task, job->runs);
    for (int64_t run = task * job->per_task; run < stop; run++) {
        int64_t start = run ? job->ends[run - 1] : 0, count = job->ends[run] - start;
        if (count > 1 && count <= FB_SHUFFLE_IN_PLACE)
            shuffle_in_place(fb_items_from(job->order, start), count,
                             fb_subkey(job->key, (uint64_t)job->lengths[run]));
    }
    return fb_ok();
}

fb_status fb_shuffle_ties(fb_items order, const int64_t *lengths, const int64_t *ends, int64_t runs,
                          uint64_t key, void *spare, fb_threads threads) {
    if (ends && runs) {
        tie_job job = {order, lengths, ends, runs, fb_ceil_div(runs, TIE_TASKS), key};
        if (threads.count == 1)
            job.per_task = runs;
        FB_TRY(fb_parallel_for(threads, fb_ceil_div(runs, job.per_task), shuffle_short_runs, &job));
    }
    for (int64_t run = 0, start = 0; run < runs; run++) {
        if (!ends && run + 1 < runs && lengths[run + 1] == lengths[run])
            continue;
        int64_t count = (ends ? ends[run] : run + 1) - start;
        fb_items ties = fb_items_from(order, start);
        if (count > FB_SHUFFLE_IN_PLACE)
            FB_TRY(shuffle_in_buckets(ties, count, fb_subkey(key, (uint64_t)lengths[run]), spare,
                                      threads));
        else if (!ends && count > 1)
            shuffle_in_place(ties, count, fb_subkey(key, (uint64_t)lengths[run]));
        start += count;
    }
    return fb_ok();
}
