/* Finds the interval that holds a position in about one step: a guide table (Chen and Asau 1974)
 * over the ascending starts of the intervals. */
#pragma once

#include "status.h"

/* The last of `count` > 0 ascending `starts` that is at most `position`, without branches. */
FB_INLINE int64_t fb_last_at_most(const int64_t *starts, int64_t count, int64_t position) {
    int64_t low = 0;
    for (int64_t half; (half = count / 2) > 0; count -= half)
        low += starts[low + half] <= position ? half : 0;
    return low;
}

typedef struct {
    const int64_t *starts; /* of each interval, from 0, then where the last ends */
    int64_t *entries;      /* entry e is the interval that holds position e << shift */
    int64_t count;
    int shift;
} fb_guide;

/* Fills at most `room` >= 2 entries. */
static inline fb_guide fb_build_guide(const int64_t *starts, int64_t count, int64_t *entries,
                                      int64_t room) {
    fb_guide guide = {starts, entries, count, 0};
    int64_t last = starts[count] - 1;
    if (last < 0)
        return guide;
    while (last >> guide.shift > room - 2)
        guide.shift++;
    int64_t entry = 0;
    for (int64_t interval = 0; entry <= last >> guide.shift; entry++) {
        while (starts[interval + 1] <= entry << guide.shift)
            interval++;
        entries[entry] = interval;
    }
    entries[entry] = count - 1;
    return guide;
}

/* The interval that holds a position in range; never an empty one. */
FB_INLINE int64_t fb_find_interval(const fb_guide *guide, int64_t position) {
    const int64_t *entry = guide->entries + (position >> guide->shift);
    int64_t interval = entry[0];
    interval += guide->starts[interval + 1] <= position;
    if (FB_UNLIKELY(guide->starts[interval + 1] <= position))
        interval += fb_last_at_most(guide->starts + interval, entry[1] - interval + 1, position);
    return interval;
}
