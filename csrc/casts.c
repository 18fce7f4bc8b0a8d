#include "casts.h"

#include <math.h>
#include <string.h>

typedef uint64_t (*cast_loop)(char *to, const char *from, int64_t count, uint64_t low);

/* A loop ends on a whole run of this many items, which overlaps the one before. That is quicker
 * than the steps by which the compiler would finish, whose count cannot be predicted. */
#define RUN 16

#define CAST_ITEMS(sign, from_bits, to_bits, start, stop)                                          \
    for (int64_t i = start; i < stop; i++) {                                                       \
        sign##from_bits##_t value;                                                                 \
        memcpy(&value, from + i * (from_bits / 8), sizeof value);                                  \
        uint##to_bits##_t result = (uint##to_bits##_t)value;                                       \
        memcpy(to + i * (to_bits / 8), &result, sizeof result);                                    \
        seen |= (uint##from_bits##_t)value - (uint##from_bits##_t)low;                             \
    }
#define INTEGER_LOOP(target, path, sign, from_bits, to_bits)                                       \
    target static uint64_t path##sign##from_bits##_to_##to_bits(                                   \
        char *restrict to, const char *restrict from, int64_t count, uint64_t low) {               \
        uint##from_bits##_t seen = 0;                                                              \
        CAST_ITEMS(sign, from_bits, to_bits, 0, (count < RUN ? count : count & -RUN))              \
        if (count >= RUN) {                                                                        \
            from += (count - RUN) * (from_bits / 8);                                               \
            to += (count - RUN) * (to_bits / 8);                                                   \
            _Pragma("GCC unroll 1") CAST_ITEMS(sign, from_bits, to_bits, 0, RUN)                   \
        }                                                                                          \
        return seen;                                                                               \
    }
#define LOOP_NAME(target, path, sign, from_bits, to_bits) path##sign##from_bits##_to_##to_bits,

#define EACH_TARGET(X, ...)                                                                        \
    X(__VA_ARGS__, 8) X(__VA_ARGS__, 16) X(__VA_ARGS__, 32) X(__VA_ARGS__, 64)
#define EACH_WIDTH(X, ...)                                                                         \
    EACH_TARGET(X, __VA_ARGS__, 8)                                                                 \
    EACH_TARGET(X, __VA_ARGS__, 16) EACH_TARGET(X, __VA_ARGS__, 32) EACH_TARGET(X, __VA_ARGS__, 64)
#define EACH_PAIR(X, ...) EACH_WIDTH(X, __VA_ARGS__, uint) EACH_WIDTH(X, __VA_ARGS__, int)

EACH_PAIR(INTEGER_LOOP, , plain_)
static const cast_loop plain_loops[] = {EACH_PAIR(LOOP_NAME, , plain_)};

EACH_PAIR(INTEGER_LOOP, FB_AVX2, avx2_)
static const cast_loop avx2_loops[] = {EACH_PAIR(LOOP_NAME, , avx2_)};

static uint64_t float_to_double(char *restrict to, const char *restrict from, int64_t count,
                                uint64_t low) {
    (void)low;
    for (int64_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, from + i * 4, 4);
        double result = value;
        memcpy(to + i * 8, &result, 8);
    }
    return 0;
}

/* Rounding is what the caller asked for; a finite value that becomes infinite is not. */
static uint64_t double_to_float(char *restrict to, const char *restrict from, int64_t count,
                                uint64_t low) {
    (void)low;
    int infinite = 0;
    for (int64_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, from + i * 8, 8);
        float result = (float)value;
        memcpy(to + i * 4, &result, 4);
        infinite |= fabsf(result) == INFINITY;
    }
    for (int64_t i = 0; infinite && i < count; i++) {
        double value;
        memcpy(&value, from + i * 8, 8);
        if (isinf((float)value) && !isinf(value))
            return 1;
    }
    return 0;
}

static bool is_integer(fb_type type) {
    return type.kind == 'i' || type.kind == 'u';
}

static int64_t magnitude_bits(fb_type type) {
    return type.kind == 'b' ? 1 : type.size * 8 - (type.kind == 'i');
}

fb_cast fb_find_cast(fb_type from, fb_type to, fb_simd simd) {
    if (from.kind == 'f' && to.kind == 'f' && from.size == 4 && to.size == 8)
        return (fb_cast){float_to_double, 0, 1, to};
    if (from.kind == 'f' && to.kind == 'f' && from.size == 8 && to.size == 4)
        return (fb_cast){double_to_float, 0, 1, to};
    if (from.kind == 'b') /* a bool is a byte that holds 0 or 1 */
        from.kind = 'u';
    if (!is_integer(from) || !(is_integer(to) || to.kind == 'b'))
        return (fb_cast){NULL, 0, 0, to};

    int64_t bits = fb_min(magnitude_bits(from), magnitude_bits(to));
    uint64_t low = 0;
    if (from.kind == 'i' && to.kind == 'i')
        low = UINT64_MAX << bits++;
    int pair = (from.kind == 'i') * 16 + __builtin_ctzll(from.size) * 4 + __builtin_ctzll(to.size);
    return (fb_cast){simd >= FB_SIMD_AVX2 ? avx2_loops[pair] : plain_loops[pair], low,
                     bits < 64 ? UINT64_MAX << bits : 0, to};
}
