/* From patterns of lengths to packs of row numbers. */
#include "patterns.h"

#include <stdlib.h>

fb_status fb_deal_rows(fb_histogram histogram, fb_patterns patterns, const int64_t *order,
                       const int64_t *shuffle, fb_packs out, fb_threads threads) {
    (void)threads;
    int64_t *next = malloc((size_t)(histogram.runs + 1) * sizeof(int64_t));
    if (!next)
        return fb_fail(FB_NO_MEMORY, 0);
    for (int64_t run = 0, start = 0; run < histogram.runs; start += histogram.counts[run++])
        next[run] = start;
    for (int64_t pattern = 0, pack = 0; pattern < patterns.count; pattern++)
        for (int64_t repeat = 0; repeat < patterns.repeats[pattern]; repeat++)
            out.offsets[pack++] = pattern;
    for (int64_t pack = 0; pack < out.packs; pack++)
        out.costs[pack] = out.offsets[shuffle ? shuffle[pack] : pack];
    int64_t row = 0;
    for (int64_t pack = 0; pack < out.packs; pack++) {
        int64_t pattern = out.costs[pack], cost = 0;
        out.offsets[pack] = row;
        for (int64_t at = patterns.offsets[pattern]; at < patterns.offsets[pattern + 1]; at++) {
            out.indices[row++] = order[next[patterns.runs[at]]++];
            cost += histogram.lengths[patterns.runs[at]];
        }
        out.costs[pack] = cost;
    }
    out.offsets[out.packs] = row;
    free(next);
    return fb_ok();
}
