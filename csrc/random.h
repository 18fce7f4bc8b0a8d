/* The generator behind every seeded order. What a seed gives is a promise to users: nothing in
 * this file may change its results. */
#ifndef FB_RANDOM_H
#define FB_RANDOM_H

#include "status.h"

#define FB_GOLDEN UINT64_C(0x9e3779b97f4a7c15)

/* The SplitMix64 finalizer: a bijection in which every bit of the input moves every bit. */
static inline uint64_t fb_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

/* An independent key for one part of a job: an epoch of a seed, a bucket of a shuffle. */
static inline uint64_t fb_subkey(uint64_t key, uint64_t part) {
    return fb_mix(fb_mix(key + FB_GOLDEN) + (part + 1) * FB_GOLDEN);
}

/* wyrand: a counter and one multiplication, so that successive words do not wait for each other.
 * The state starts as a key. */
typedef struct {
    uint64_t state;
} fb_rng;

/* The generator as it is after `words` more calls of fb_next. */
static inline fb_rng fb_skip(fb_rng rng, uint64_t words) {
    return (fb_rng){rng.state + words * UINT64_C(0x2d358dccaa6c78a5)};
}

/* The high half of a 128-bit product. Keeping both halves in one variable makes gcc spill it. */
static inline uint64_t fb_high_product(uint64_t a, uint64_t b) {
    return (uint64_t)((__uint128_t)a * b >> 64);
}

static inline uint64_t fb_next(fb_rng *rng) {
    *rng = fb_skip(*rng, 1);
    uint64_t other = rng->state ^ UINT64_C(0x8bb84b93962eacc9);
    return rng->state * other ^ fb_high_product(rng->state, other);
}

/* Uniform in [0, bound), without bias, by multiplying and rejecting (Lemire 2019). */
static inline uint64_t fb_below(fb_rng *rng, uint64_t bound) {
    uint64_t word = fb_next(rng);
    while (FB_UNLIKELY(word * bound < bound) && word * bound < -bound % bound)
        word = fb_next(rng);
    return fb_high_product(word, bound);
}

#endif
