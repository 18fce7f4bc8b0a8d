#include "lazy.h"

#include "random.h"
#include "shuffle.h"

#define LANES 64

void fb_lazy_init(fb_lazy *lazy, int64_t count, uint64_t key) {
    lazy->count = count;
    if (count <= FB_LAZY_TABLE) {
        int64_t order[FB_LAZY_TABLE];
        fb_shuffled_range(count, key, order, (fb_threads){NULL, 1});
        for (int64_t i = 0; i < count; i++)
            lazy->table[i] = (uint16_t)order[i];
        return;
    }
    lazy->low_bits = (65 - __builtin_clzll((uint64_t)count - 1)) / 2;
    lazy->high_count = (uint32_t)fb_ceil_div(count, (int64_t)1 << lazy->low_bits);
    for (int round = 0; round < FB_LAZY_ROUNDS; round++)
        lazy->keys[round] = (uint32_t)fb_subkey(key, (uint64_t)round);
}

/* Only the high bits of the result are used, and those depend on every bit of `x`. */
FB_INLINE uint32_t scramble(uint32_t x, uint32_t key) {
    x = (x ^ key) * 0x7feb352dU;
    return (x ^ x >> 15) * 0x846ca68bU;
}

/* A Feistel network on high_count x 2**low_bits values, less than 2**low_bits more than `count`.
 * Each round adds to one half a function of the other, so each can be undone. */
FB_INLINE void encipher(const fb_lazy *lazy, int64_t *values, int count) {
    const int low_bits = lazy->low_bits;
    const uint32_t high_count = lazy->high_count, low_mask = UINT32_MAX >> (32 - low_bits);
    uint32_t low[LANES], high[LANES];
    for (int i = 0; i < count; i++) {
        low[i] = (uint32_t)values[i] & low_mask;
        high[i] = (uint32_t)((uint64_t)values[i] >> low_bits);
    }
    for (int round = 0; round < FB_LAZY_ROUNDS; round += 2) {
        const uint32_t first = lazy->keys[round], second = lazy->keys[round + 1];
        for (int i = 0; i < count; i++) {
            low[i] = (low[i] + (scramble(high[i], first) >> (32 - low_bits))) & low_mask;
            uint32_t sum =
                high[i] + (uint32_t)((uint64_t)scramble(low[i], second) * high_count >> 32);
            high[i] = sum < sum - high_count ? sum : sum - high_count;
        }
    }
    for (int i = 0; i < count; i++)
        values[i] = (int64_t)((uint64_t)high[i] << low_bits | low[i]);
}

FB_INLINE void apply(const fb_lazy *lazy, int64_t *values, int64_t count) {
    for (int64_t start = 0; start < count; start += LANES) {
        int lanes = (int)fb_min(LANES, count - start);
        if (lanes == LANES)
            encipher(lazy, values + start, LANES);
        else
            encipher(lazy, values + start, lanes);
    }
    /* A value past the end follows its cycle, which must come back to where it began. */
    for (int64_t i = 0; i < count; i++)
        while (FB_UNLIKELY(values[i] >= lazy->count))
            encipher(lazy, values + i, 1);
}

#if FB_X86
FB_AVX2 static void apply_avx2(const fb_lazy *lazy, int64_t *values, int64_t count) {
    apply(lazy, values, count);
}
#endif

void fb_lazy_apply(const fb_lazy *lazy, int64_t *values, int64_t count, fb_simd simd) {
    (void)simd;
    if (lazy->count <= FB_LAZY_TABLE)
        for (int64_t i = 0; i < count; i++)
            values[i] = lazy->table[values[i]];
#if FB_X86
    else if (simd >= FB_SIMD_AVX2)
        apply_avx2(lazy, values, count);
#endif
    else
        apply(lazy, values, count);
}
