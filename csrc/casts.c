#include "casts.h"

#include <float.h>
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

/* Whether an integer of this magnitude fits a significand of so many digits. */
static bool is_exact(uint64_t magnitude, int digits) {
    return !magnitude || !(magnitude >> __builtin_ctzll(magnitude) >> digits);
}

static uint64_t uint_magnitude(uint64_t value) {
    return value;
}

static uint64_t int_magnitude(int64_t value) {
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* An integer must come through exactly. Small ones always do, so only a loop that has seen a large
 * one looks again. */
#define FLOAT_LOOP(sign, bits, real, digits)                                                       \
    static uint64_t sign##bits##_to_##real(char *restrict to, const char *restrict from,           \
                                           int64_t count, uint64_t low) {                          \
        sign##bits##_t value;                                                                      \
        uint##bits##_t seen = 0;                                                                   \
        for (int64_t i = 0; i < count; i++) {                                                      \
            memcpy(&value, from + i * (bits / 8), sizeof value);                                   \
            real result = (real)value;                                                             \
            memcpy(to + i * (int64_t)sizeof result, &result, sizeof result);                       \
            seen |= (uint##bits##_t)value - (uint##bits##_t)low;                                   \
        }                                                                                          \
        for (int64_t i = 0; (uint64_t)seen >> digits && i < count; i++) {                          \
            memcpy(&value, from + i * (bits / 8), sizeof value);                                   \
            if (!is_exact(sign##_magnitude(value), digits))                                        \
                return 1;                                                                          \
        }                                                                                          \
        return 0;                                                                                  \
    }
#define FLOAT_LOOP_NAME(sign, bits, real, digits) sign##bits##_to_##real,
#define EACH_FLOAT(X, sign, bits)                                                                  \
    X(sign, bits, float, FLT_MANT_DIG) X(sign, bits, double, DBL_MANT_DIG)
#define EACH_INTEGER(X, sign)                                                                      \
    EACH_FLOAT(X, sign, 8) EACH_FLOAT(X, sign, 16) EACH_FLOAT(X, sign, 32) EACH_FLOAT(X, sign, 64)

EACH_INTEGER(FLOAT_LOOP, uint)
EACH_INTEGER(FLOAT_LOOP, int)
static const cast_loop float_loops[] = {EACH_INTEGER(FLOAT_LOOP_NAME, uint)
                                            EACH_INTEGER(FLOAT_LOOP_NAME, int)};

/* The bits of three floats: the least that is a normal half, the least that rounds to an infinite
 * one, and infinity. */
enum { LEAST_NORMAL_HALF = 0x38800000, PAST_HALF = 0x477ff000, INFINITE_FLOAT = 0x7f800000 };

/* Rounds to nearest, and ties to even. It chooses by masks, so that the compiler uses vectors. */
static uint64_t float_to_half(char *restrict to, const char *restrict from, int64_t count,
                              uint64_t low) {
    (void)low;
    uint32_t overflows = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits, tiny;
        memcpy(&bits, from + i * 4, 4);
        const uint32_t size = bits & INT32_MAX, top = size >> 13;
        const uint32_t normal = (size - ((127 - 15) << 23) + 0xfff + (top & 1)) >> 13;
        /* The last digit of 0.5 is worth the least half, so this sum rounds a subnormal one. */
        float sum;
        memcpy(&sum, &size, 4);
        sum += 0.5f;
        memcpy(&tiny, &sum, 4);
        /* A NaN keeps the top of its payload, and must not be left with none. */
        const uint32_t special = (top & 0x7fff) | ((size > INFINITE_FLOAT) & !(top & 0x3ff));
        const uint32_t is_tiny = -(uint32_t)(size < LEAST_NORMAL_HALF);
        const uint32_t is_large = -(uint32_t)(size >= PAST_HALF);
        const uint32_t half =
            (tiny & 0x7ff & is_tiny) | (special & is_large) | (normal & ~(is_tiny | is_large));
        const uint16_t result = (uint16_t)(half | (bits >> 31 << 15));
        memcpy(to + i * 2, &result, 2);
        overflows |= is_large & (size < INFINITE_FLOAT);
    }
    return overflows;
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
    if (from.kind == 'f' && to.kind == 'f' && from.size == 4 && to.size == 2)
        return (fb_cast){float_to_half, 0, 1, to};
    if (is_integer(from) && to.kind == 'f' && (to.size == 4 || to.size == 8)) {
        const bool is_signed = from.kind == 'i';
        const int pair = is_signed * 8 + __builtin_ctzll(from.size) * 2 + (to.size == 8);
        /* From this `low`, small negative values count as small too. */
        return (fb_cast){float_loops[pair], is_signed ? UINT64_MAX << (FLT_MANT_DIG - 1) : 0, 1,
                         to};
    }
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
