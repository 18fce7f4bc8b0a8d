#include "fingerprint.h"

#include <stdatomic.h>

#include "random.h"

#define TASK_ITEMS (64 * FB_CHUNK)

typedef struct {
    fb_ints ints;
    _Atomic uint64_t sum, bits;
    uint64_t keys[FB_CHUNK];
} hash_job;

/* Within a chunk, the NH hash of UMAC: a product of 32-bit halves, which every vector unit has.
 * Chunks are hashed with their positions and added, so tasks may end in any order. */
FB_INLINE fb_status hash_items(hash_job *job, int64_t task) {
    int64_t buffer[FB_CHUNK], stop = fb_min((task + 1) * TASK_ITEMS, job->ints.count);
    uint64_t sum = 0, bits = 0;
    for (int64_t start = task * TASK_ITEMS; start < stop; start += FB_CHUNK) {
        int64_t count = fb_min(FB_CHUNK, stop - start);
        const int64_t *items = fb_widen(job->ints, start, count, buffer);
        uint64_t products = 0;
        for (int64_t i = 0; i < count; i++) {
            uint64_t keyed = (uint64_t)items[i] + job->keys[i];
            products += (keyed & UINT32_MAX) * (keyed >> 32);
            bits |= (uint64_t)items[i];
        }
        sum += fb_subkey(products, (uint64_t)start);
    }
    atomic_fetch_add(&job->sum, sum);
    atomic_fetch_or(&job->bits, bits);
    return fb_ok();
}

static fb_status plain_hashing(void *job, int64_t task) {
    return hash_items(job, task);
}

FB_AVX2 static fb_status avx2_hashing(void *job, int64_t task) {
    return hash_items(job, task);
}

uint64_t fb_fingerprint(fb_ints ints, bool *any_negative, fb_simd simd, fb_threads threads) {
    hash_job job = {.ints = ints};
    for (int64_t i = 0; i < fb_min(FB_CHUNK, ints.count); i++)
        job.keys[i] = fb_subkey(0, (uint64_t)i);
    fb_parallel_for(threads, fb_ceil_div(ints.count, TASK_ITEMS),
                    simd >= FB_SIMD_AVX2 ? avx2_hashing : plain_hashing, &job);
    *any_negative = atomic_load(&job.bits) >> 63;
    return fb_subkey(atomic_load(&job.sum), (uint64_t)ints.count);
}
