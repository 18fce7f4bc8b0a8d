/* One pool of POSIX threads, shared by all kernels. On Windows, MinGW provides them. */
#pragma once

#include "status.h"

#define FB_MAX_THREADS 1024

typedef struct fb_pool fb_pool;

/* What a kernel may use: `count` threads of `pool`, the caller's own included. */
typedef struct {
    fb_pool *pool;
    int count;
} fb_threads;

/* Which thread runs which task must not show in the result. */
typedef fb_status (*fb_task)(void *context, int64_t task);

/* The pool, ready for use after fork too. Call this once. */
fb_pool *fb_create_pool(void);

/* Runs tasks 0..count-1 and returns the status of the lowest that failed. The caller works too,
 * and alone if the pool is busy with another call. */
fb_status fb_parallel_for(fb_threads threads, int64_t count, fb_task task, void *context);
