/* Everything that differs between operating systems and processors. */
#pragma once

#include "status.h"

#if defined(__x86_64__)
#define FB_X86 1
#define FB_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define FB_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,bmi,bmi2,popcnt")))
#else
#define FB_X86 0
/* Elsewhere a vector path without intrinsics compiles as plain code, and is never chosen. */
#define FB_AVX2
#define FB_AVX512
#endif

typedef enum { FB_SIMD_NONE, FB_SIMD_AVX2, FB_SIMD_AVX512 } fb_simd;

/* The widest vector instructions that this processor has. */
fb_simd fb_detect_simd(void);

int64_t fb_now_ns(void);

/* Maps `bytes` > 0 of an open file, read-only. `file` is a descriptor, or on Windows a handle, and
 * the map outlives it. Returns 0 or an error number: on Windows, Python may use another C library,
 * with its own descriptors and its own errno. */
int fb_map_file(intptr_t file, int64_t bytes, void **data);
void fb_unmap_file(void *data, int64_t bytes);

/* These take addresses that need not be aligned, or even mapped, and never touch them. */

typedef struct {
    uintptr_t start, stop;
} fb_byte_range;

#define FB_MAX_RANGES 64

/* Starts to read the pages of some ranges from their files, and no others, without waiting. */
void fb_request_pages(const fb_byte_range *ranges, int count, bool are_missing);
/* Whether a page is known not to be in memory. Linux tells only those who may write to its file.
 * Windows also says so of a cached page that this process has not yet used. */
bool fb_is_page_missing(uintptr_t address);
/* A count that grows when this thread starts to read from a disk, on most file systems. */
int64_t fb_disk_reads(void);

/* One turn of a spin loop. */
static inline void fb_relax(void) {
#if FB_X86
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
