#include "fingerprint.h"

#include <stdatomic.h>

#include "random.h"

#define TASK_ITEMS (64 * FB_CHUNK)

typedef struct {
    fb_ints ints;
    _Atomic uint64_t sum;
} hash_job;

/* Each item is hashed with its position and the hashes are added, so tasks may end in any order. */
static fb_status hash_items(void *context, int64_t task, int worker) {
    (void)worker;
    hash_job *job = context;
    int64_t buffer[FB_CHUNK], stop = fb_min((task + 1) * TASK_ITEMS, job->ints.count);
    uint64_t sum = 0;
    for (int64_t start = task * TASK_ITEMS; start < stop; start += FB_CHUNK) {
        int64_t count = fb_min(FB_CHUNK, stop - start);
        const int64_t *items = fb_widen(job->ints, start, count, buffer);
        for (int64_t i = 0; i < count; i++) {
            fb_rng rng = {(uint64_t)items[i] + (uint64_t)(start + i) * FB_GOLDEN};
            sum += fb_next(&rng);
        }
    }
    atomic_fetch_add(&job->sum, sum);
    return fb_ok();
}

uint64_t fb_fingerprint(fb_ints ints, fb_threads threads) {
    hash_job job = {ints, 0};
    fb_parallel_for(threads, fb_ceil_div(ints.count, TASK_ITEMS), hash_items, &job);
    return fb_subkey(atomic_load(&job.sum), (uint64_t)ints.count);
}
