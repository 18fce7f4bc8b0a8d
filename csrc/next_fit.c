#include "next_fit.h"

int64_t fb_next_fit(fb_ints lengths, fb_capacity capacity, int64_t *offsets, int64_t *costs,
                    int64_t *least_packs) {
    const uint64_t tokens = (uint64_t)capacity.tokens;
    int64_t buffer[FB_CHUNK], pack = 0, rows = 0, alone = 0, over_half = 0;
    uint64_t used = 0;
    __uint128_t total = 0;
    offsets[0] = 0;
    for (int64_t start = 0; start < lengths.count; start += FB_CHUNK) {
        int64_t count = fb_min(FB_CHUNK, lengths.count - start);
        const int64_t *chunk = fb_widen(lengths, start, count, buffer);
        /* Where a pack ends is unpredictable, so every row writes as if it were its pack's last. */
        for (int64_t i = 0; i < count; i++) {
            uint64_t length = (uint64_t)chunk[i];
            int64_t opens = ((used + length > tokens) | (rows == capacity.rows)) & (start + i > 0);
            pack += opens;
            used = (used & (uint64_t)(opens - 1)) + length;
            rows = (rows & (opens - 1)) + 1;
            offsets[pack + 1] = start + i + 1;
            costs[pack] = (int64_t)used;
            alone += length > tokens;
            over_half += length > tokens / 2;
            total += length > tokens ? tokens : length;
        }
    }
    int64_t by_rows = alone + fb_ceil_div(lengths.count - alone, capacity.rows);
    *least_packs = fb_max((int64_t)((total + tokens - 1) / tokens), fb_max(over_half, by_rows));
    return pack + (lengths.count > 0);
}
