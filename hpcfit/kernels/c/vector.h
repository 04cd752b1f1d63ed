/* Vectors of floats and integers, and the few operations that differ between instruction sets.
 *
 * Each kernel is written once against this file, and compiled once for each instruction set.
 * Arithmetic uses C's own operators, which GCC and Clang apply to every lane. A comparison gives a
 * mask, whose lanes are -1 where it holds and 0 elsewhere.
 */
#pragma once

#include <stdint.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define NAME_FOR_THIS_SET(name) name##_avx512
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define NAME_FOR_THIS_SET(name) name##_avx2
#else
#define LANES 4
#define NAME_FOR_THIS_SET(name) name##_portable
#endif

/* Begins a function that Python calls. It returns DONE or DECLINED. */
#define KERNEL(name) __attribute__((visibility("default"))) int NAME_FOR_THIS_SET(name)
#define INLINE static inline __attribute__((always_inline))

/* A kernel declines input for which it cannot promise the library's bits. */
enum { DECLINED, DONE };

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));

/* The same value in every lane. Subtracting zero, unlike adding it, keeps the sign of -0.0. */
INLINE floats float_lanes(float value) { return value - (floats){0}; }
INLINE ints int_lanes(int32_t value) { return value + (ints){0}; }

INLINE ints choose_ints(ints mask, ints yes, ints no) { return (mask & yes) | (~mask & no); }
INLINE floats choose(ints mask, floats yes, floats no) {
    return (floats)choose_ints(mask, (ints)yes, (ints)no);
}

INLINE floats absolute(floats x) { return (floats)((ints)x & INT32_MAX); }

INLINE floats load(const float *from) {
    floats values;
    __builtin_memcpy(&values, from, sizeof values);
    return values;
}

/* Writes the first `count` lanes. Only the last vector of an array has fewer than all. */
INLINE void store(float *to, floats values, int64_t count) {
    if (count >= LANES)
        __builtin_memcpy(to, &values, sizeof values);
    else
        for (int lane = 0; lane < count; lane++)
            to[lane] = values[lane];
}

/* Each section below defines these:
 *
 *   truncated(x), to_floats(i)   Convert between the two types, as a C cast does.
 *   any(mask)                    Say whether a lane is set.
 *   load_triples(from, axes)     Read LANES points of three floats into a vector for each axis.
 *   load_pairs(base, at, pair)   Read base[at] into pair[0] and base[at + 1] into pair[1].
 *
 * The gather instructions are not used. They are slower than plain loads on AMD's CPUs, and on
 * those of Intel's that have the microcode against the Downfall flaw.
 */

#if LANES > 4
INLINE __m128 two_pairs(const float *base, ints at, int lane) {
    __m128 first = _mm_castsi128_ps(_mm_loadl_epi64((const __m128i_u *)(base + at[lane])));
    return _mm_loadh_pi(first, (const __m64 *)(base + at[lane + 1]));
}

INLINE __m256 four_pairs(const float *base, ints at, int lane) {
    __m256 low = _mm256_castps128_ps256(two_pairs(base, at, lane));
    return _mm256_insertf128_ps(low, two_pairs(base, at, lane + 4), 1);
}
#endif

#if LANES == 16

INLINE ints truncated(floats x) { return (ints)_mm512_cvttps_epi32(x); }
INLINE floats to_floats(ints i) { return _mm512_cvtepi32_ps((__m512i)i); }
INLINE int any(ints mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

INLINE void load_triples(const float *from, floats axes[3]) {
    const ints every_third = {0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45};
    for (int axis = 0; axis < 3; axis++) {
        ints at = every_third + axis;
        floats early = _mm512_permutex2var_ps(load(from), (__m512i)at, load(from + 16));
        axes[axis] = choose(at < 32, early, _mm512_permutexvar_ps((__m512i)at, load(from + 32)));
    }
}

INLINE __m512 eight_pairs(const float *base, ints at, int lane) {
    __m512 low = _mm512_castps256_ps512(four_pairs(base, at, lane));
    return _mm512_insertf32x8(low, four_pairs(base, at, lane + 8), 1);
}

INLINE void load_pairs(const float *base, ints at, floats pair[2]) {
    __m512 a = eight_pairs(base, at, 0), b = eight_pairs(base, at, 2);
    pair[0] = _mm512_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
    pair[1] = _mm512_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
}

#elif LANES == 8

INLINE ints truncated(floats x) { return (ints)_mm256_cvttps_epi32(x); }
INLINE floats to_floats(ints i) { return _mm256_cvtepi32_ps((__m256i)i); }
INLINE int any(ints mask) { return _mm256_movemask_ps((__m256)mask) != 0; }

INLINE void load_triples(const float *from, floats axes[3]) {
    /* An axis's eight values lie in different lanes of the three vectors, so they are merged
     * first and put in order afterwards. */
    const ints every_third = {0, 3, 6, 9, 12, 15, 18, 21};
    floats a = load(from), b = load(from + 8), c = load(from + 16);
    floats merged[3] = {
        (floats)_mm256_blend_ps(_mm256_blend_ps(a, b, 0x92), c, 0x24),
        (floats)_mm256_blend_ps(_mm256_blend_ps(a, b, 0x24), c, 0x49),
        (floats)_mm256_blend_ps(_mm256_blend_ps(a, b, 0x49), c, 0x92),
    };
    for (int axis = 0; axis < 3; axis++)
        axes[axis] = _mm256_permutevar8x32_ps(merged[axis], (__m256i)(every_third + axis));
}

INLINE void load_pairs(const float *base, ints at, floats pair[2]) {
    __m256 a = four_pairs(base, at, 0), b = four_pairs(base, at, 2);
    pair[0] = _mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
    pair[1] = _mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
}

#else

INLINE ints truncated(floats x) { return (ints){x[0], x[1], x[2], x[3]}; }
INLINE floats to_floats(ints i) { return (floats){i[0], i[1], i[2], i[3]}; }
INLINE int any(ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

INLINE void load_triples(const float *from, floats axes[3]) {
    for (int axis = 0; axis < 3; axis++, from++)
        axes[axis] = (floats){from[0], from[3], from[6], from[9]};
}

INLINE void load_pairs(const float *base, ints at, floats pair[2]) {
    for (int side = 0; side < 2; side++, base++)
        pair[side] = (floats){base[at[0]], base[at[1]], base[at[2]], base[at[3]]};
}

#endif

INLINE ints rounded_down(floats x) {
    ints towards_zero = truncated(x);
    return towards_zero + (to_floats(towards_zero) > x);
}

/* Rounds halves to the even number, for values within 2^22 of zero. Beside this constant, a float
 * has no bits left for a fraction. */
INLINE ints rounded(floats x) { return truncated((x + 0x1.8p23f) - 0x1.8p23f); }

INLINE ints clamped(ints i, int32_t highest) {
    return choose_ints(i > highest, int_lanes(highest), i & (i > 0));
}
