/* The labels of a causal language model: its own ids, except where nothing is to be learned. */
#pragma once

#include "platform.h"

#define FB_NO_LABEL (-100) /* what PyTorch's cross entropy ignores */

/* Drops the labels whose byte in `mask` is 0. */
void fb_mask_labels(int64_t *labels, const char *mask, int64_t count, fb_simd simd);

/* Drops the label of each step whose position does not follow the one before it: nothing in its
 * own sequence predicts it. */
void fb_mask_restarts(int64_t *labels, const int64_t *positions, int64_t count, fb_simd simd);

int64_t fb_count_negative(const int64_t *values, int64_t count, fb_simd simd);
