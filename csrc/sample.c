#include "sample.h"

int64_t fb_sample_draw(int64_t *pool, int64_t left, const unsigned char *words, int64_t count) {
    for (int64_t i = 0; i < count; i++, words += 4) {
        uint32_t word = (uint32_t)words[0] | (uint32_t)words[1] << 8 | (uint32_t)words[2] << 16 |
                        (uint32_t)words[3] << 24;
        int64_t pick = word >> __builtin_clz((uint32_t)left);
        /* Up to half of the words are refused, too many to predict: those swap the last entry
         * with itself. */
        int64_t taken = pick < left, last = left - 1;
        pick = pick < last ? pick : last;
        int64_t drawn = pool[pick];
        pool[pick] = pool[last];
        pool[last] = drawn;
        left -= taken;
    }
    return left;
}
