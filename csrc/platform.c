#define _GNU_SOURCE
#include "platform.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Linux cuts a request off at the device's read-ahead size, which is this much by default. */
#define REQUEST_BYTES (128 * 1024)

fb_simd fb_detect_simd(void) {
#if FB_X86
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
        return FB_SIMD_NONE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? FB_SIMD_AVX512 : FB_SIMD_AVX2;
#else
    return FB_SIMD_NONE;
#endif
}

int64_t fb_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void *fb_map_file(int descriptor, int64_t bytes) {
    void *data = mmap(NULL, (size_t)bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    return data == MAP_FAILED ? NULL : data;
}

void fb_unmap_file(void *data, int64_t bytes) {
    munmap(data, (size_t)bytes);
}

static uintptr_t page_start(uintptr_t address) {
    return address & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
}

/* One call for 32 rows of 1 kB took a third less time than one for each. False where the system
 * has no such call, which came with Linux 6.15, or a range is too long for it. */
static bool request_at_once(const fb_byte_range *ranges, int count) {
#ifdef SYS_process_madvise
    const int this_thread = -10000; /* PIDFD_SELF, which older headers lack */
    struct iovec parts[FB_MAX_RANGES];
    long bytes = 0;
    for (int i = 0; i < count; i++) {
        const uintptr_t start = page_start(ranges[i].start);
        parts[i] = (struct iovec){(void *)start, ranges[i].stop - start};
        if (parts[i].iov_len > REQUEST_BYTES)
            return false;
        bytes += (long)parts[i].iov_len;
    }
    return syscall(SYS_process_madvise, this_thread, parts, (size_t)count, MADV_WILLNEED, 0u) ==
           bytes;
#else
    (void)ranges, (void)count;
    return false;
#endif
}

void fb_request_pages(const fb_byte_range *ranges, int count, bool are_missing) {
    if (are_missing && count > 1 && request_at_once(ranges, count))
        return;
    for (int i = 0; i < count; i++) {
        const uintptr_t stop = ranges[i].stop;
        for (uintptr_t start = page_start(ranges[i].start); start < stop; start += REQUEST_BYTES) {
            const size_t bytes = stop - start < REQUEST_BYTES ? stop - start : REQUEST_BYTES;
            if (madvise((void *)start, bytes, MADV_WILLNEED) != 0)
                break; /* it is only a hint: the pages are then read when they are used */
        }
    }
}

bool fb_is_page_missing(uintptr_t address) {
    unsigned char state;
    return mincore((void *)page_start(address), 1, (void *)&state) == 0 && !(state & 1);
}

int64_t fb_disk_reads(void) {
    struct rusage usage;
#ifdef RUSAGE_THREAD
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_inblock : 0;
#else
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_inblock : 0;
#endif
}
