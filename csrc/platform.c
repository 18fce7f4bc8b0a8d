#define _GNU_SOURCE
#include "platform.h"

#include <errno.h>
#include <time.h>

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

#ifdef _WIN32

#include <windows.h>
/* After windows.h, whose types it needs. */
#include <psapi.h>

static int last_error_number(void) {
    switch (GetLastError()) {
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_COMMITMENT_LIMIT:
        return ENOMEM;
    case ERROR_ACCESS_DENIED:
        return EACCES;
    case ERROR_INVALID_FUNCTION:
    case ERROR_NOT_SUPPORTED:
        return ENODEV;
    default:
        return EIO;
    }
}

int fb_map_file(intptr_t file, int64_t bytes, void **data) {
    HANDLE mapping = CreateFileMappingW((HANDLE)file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (mapping == NULL)
        return last_error_number();
    *data = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, (size_t)bytes);
    const int error = *data == NULL ? last_error_number() : 0;
    CloseHandle(mapping);
    return error;
}

void fb_unmap_file(void *data, int64_t bytes) {
    (void)bytes;
    UnmapViewOfFile(data);
}

void fb_request_pages(const fb_byte_range *ranges, int count, bool are_missing) {
    (void)are_missing;
    WIN32_MEMORY_RANGE_ENTRY parts[FB_MAX_RANGES];
    for (int i = 0; i < count; i++) {
        parts[i].VirtualAddress = (void *)ranges[i].start;
        parts[i].NumberOfBytes = ranges[i].stop - ranges[i].start;
    }
    if (count > 0)
        PrefetchVirtualMemory(GetCurrentProcess(), (ULONG_PTR)count, parts, 0);
}

bool fb_is_page_missing(uintptr_t address) {
    PSAPI_WORKING_SET_EX_INFORMATION page = {.VirtualAddress = (void *)address};
    return QueryWorkingSetEx(GetCurrentProcess(), &page, sizeof page) &&
           !page.VirtualAttributes.Valid;
}

int64_t fb_disk_reads(void) {
    return 0; /* Windows' counts of reads leave out those through a map */
}

#else

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Linux cuts a request off at the device's read-ahead size, which is this much by default. */
#define REQUEST_BYTES (128 * 1024)

int fb_map_file(intptr_t file, int64_t bytes, void **data) {
    void *start = mmap(NULL, (size_t)bytes, PROT_READ, MAP_SHARED, (int)file, 0);
    if (start == MAP_FAILED)
        return errno;
    *data = start;
    return 0;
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

#endif
