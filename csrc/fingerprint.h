/* A hash that tells one integer array from another, at the speed of reading it. It is stored in
 * sampler states, so nothing here may change its results. It is no defence against forgery. */
#pragma once

#include "integers.h"
#include "platform.h"

/* Depends on the values and their order, not on their width. The same pass tells whether any
 * is negative, so that lengths need no second pass to be checked. */
uint64_t fb_fingerprint(fb_ints ints, bool *any_negative, fb_simd simd, fb_threads threads);
