/* Images of bytes, and vectors of their pixels.
 *
 * A pixel has one byte or four. RGB has four, and its last byte is padding. The kernels write that
 * byte as Pillow does, since a few of its functions let it be seen.
 */
#pragma once

#include "vector.h"

/* PIXELS in images.py has the same fields. A row is longer than a vector and two pixels. */
struct image {
    uint8_t **rows;
    int64_t width, height, channels;
};

#define VECTOR_BYTES (4 * LANES)

/* Each lane holds four bytes: one pixel of a colour image, or four of a grey one. */
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
/* A register has room for half as many doubles as there are lanes, so they come in pairs. */
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t longs __attribute__((vector_size(VECTOR_BYTES)));

/* These are in every libc, and ask for no version of it. */
void *malloc(__SIZE_TYPE__ bytes);
void free(void *memory);

/* Goes through a row in whole steps. The last step overlaps the one before it, so a kernel that
 * uses this must not read what it has written. */
#define FOR_STEPS(at, length, step)                                                                \
    for (int64_t at = 0, done = 0; done < (length);                                                \
         done += (step), at = done + (step) > (length) ? (length) - (step) : done)

INLINE int64_t pixel_bytes(const struct image *image) { return image->channels == 1 ? 1 : 4; }
INLINE int64_t row_bytes(const struct image *image) { return image->width * pixel_bytes(image); }
INLINE int64_t within(int64_t index, int64_t size) {
    return index < 0 ? 0 : index < size ? index : size - 1;
}

INLINE words load_words(const void *from) {
    words values;
    __builtin_memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store_words(void *to, words values) { __builtin_memcpy(to, &values, sizeof values); }
INLINE ints byte_of(words pixels, int index) { return (ints)(pixels >> 8 * index & 255); }
INLINE words as_byte(ints values, int index) { return (words)values << 8 * index; }

/* Each section below defines these:
 *
 *   lesser(a, b), greater(a, b)   Choose in each lane.
 *   to_doubles(i, half)           Convert the first or the second half of the lanes.
 *   widened(x, half)              Do the same with floats.
 *   truncated_pair(pair)          Convert back, as a C cast does.
 *   load_bytes(from)              Read LANES bytes, one into each lane.
 *   store_bytes(to, i)            Write each lane, which is between 0 and 255, as one byte.
 *   load_spread(from, lane)       Read 16 bytes from every fourth pointer, starting at `lane`.
 *   store_spread(to, lane, w)     Write them in the same way.
 *   mixed_low(a, b), mixed_high   Interleave the first or the last two of every four lanes.
 */

#if LANES > 4
INLINE __m128i load_16(const uint8_t *from) { return _mm_loadu_si128((const __m128i_u *)from); }
INLINE void store_16(uint8_t *to, __m128i bytes) { _mm_storeu_si128((__m128i_u *)to, bytes); }
#endif

#if LANES == 16

INLINE ints lesser(ints a, ints b) { return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE ints greater(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }

INLINE doubles to_doubles(ints i, int half) {
    return _mm512_cvtepi32_pd(half ? _mm512_extracti64x4_epi64((__m512i)i, 1)
                                   : _mm512_castsi512_si256((__m512i)i));
}

INLINE doubles widened(floats x, int half) {
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
}

INLINE ints truncated_pair(const doubles pair[2]) {
    __m512i low = _mm512_castsi256_si512(_mm512_cvttpd_epi32(pair[0]));
    return (ints)_mm512_inserti64x4(low, _mm512_cvttpd_epi32(pair[1]), 1);
}

INLINE ints load_bytes(const uint8_t *from) { return (ints)_mm512_cvtepu8_epi32(load_16(from)); }
INLINE void store_bytes(uint8_t *to, ints i) { store_16(to, _mm512_cvtepi32_epi8((__m512i)i)); }

INLINE words load_spread(uint8_t *const from[LANES], int lane) {
    __m512i all = _mm512_castsi128_si512(load_16(from[lane]));
    all = _mm512_inserti32x4(all, load_16(from[lane + 4]), 1);
    all = _mm512_inserti32x4(all, load_16(from[lane + 8]), 2);
    return (words)_mm512_inserti32x4(all, load_16(from[lane + 12]), 3);
}

INLINE void store_spread(uint8_t *const to[LANES], int lane, words w) {
    store_16(to[lane], _mm512_castsi512_si128((__m512i)w));
    store_16(to[lane + 4], _mm512_extracti32x4_epi32((__m512i)w, 1));
    store_16(to[lane + 8], _mm512_extracti32x4_epi32((__m512i)w, 2));
    store_16(to[lane + 12], _mm512_extracti32x4_epi32((__m512i)w, 3));
}

INLINE words mixed_low(words a, words b) {
    return (words)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b);
}

INLINE words mixed_high(words a, words b) {
    return (words)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b);
}

#elif LANES == 8

INLINE ints lesser(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE ints greater(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE __m128i half_of(ints i, int half) {
    return half ? _mm256_extracti128_si256((__m256i)i, 1) : _mm256_castsi256_si128((__m256i)i);
}

INLINE __m256i joined(__m128i low, __m128i high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
}

INLINE doubles to_doubles(ints i, int half) { return _mm256_cvtepi32_pd(half_of(i, half)); }
INLINE doubles widened(floats x, int half) { return _mm256_cvtps_pd((__m128)half_of((ints)x, half)); }

INLINE ints truncated_pair(const doubles pair[2]) {
    return (ints)joined(_mm256_cvttpd_epi32(pair[0]), _mm256_cvttpd_epi32(pair[1]));
}

INLINE ints load_bytes(const uint8_t *from) {
    return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)from));
}

INLINE void store_bytes(uint8_t *to, ints i) {
    __m128i shorts = _mm_packus_epi32(half_of(i, 0), half_of(i, 1));
    __m128i bytes = _mm_packus_epi16(shorts, shorts);
    __builtin_memcpy(to, &bytes, LANES);
}

INLINE words load_spread(uint8_t *const from[LANES], int lane) {
    return (words)joined(load_16(from[lane]), load_16(from[lane + 4]));
}

INLINE void store_spread(uint8_t *const to[LANES], int lane, words w) {
    store_16(to[lane], half_of((ints)w, 0));
    store_16(to[lane + 4], half_of((ints)w, 1));
}

INLINE words mixed_low(words a, words b) {
    return (words)_mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
}

INLINE words mixed_high(words a, words b) {
    return (words)_mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
}

#else

INLINE ints lesser(ints a, ints b) { return choose_ints(a < b, a, b); }
INLINE ints greater(ints a, ints b) { return choose_ints(a > b, a, b); }
INLINE doubles to_doubles(ints i, int half) { return (doubles){i[2 * half], i[2 * half + 1]}; }
INLINE doubles widened(floats x, int half) { return (doubles){x[2 * half], x[2 * half + 1]}; }

INLINE ints truncated_pair(const doubles pair[2]) {
    return (ints){pair[0][0], pair[0][1], pair[1][0], pair[1][1]};
}

INLINE ints load_bytes(const uint8_t *from) { return (ints){from[0], from[1], from[2], from[3]}; }

INLINE void store_bytes(uint8_t *to, ints i) {
    for (int lane = 0; lane < LANES; lane++)
        to[lane] = i[lane];
}

INLINE words load_spread(uint8_t *const from[LANES], int lane) { return load_words(from[lane]); }
INLINE void store_spread(uint8_t *const to[LANES], int lane, words w) { store_words(to[lane], w); }
INLINE words mixed_low(words a, words b) { return (words){a[0], b[0], a[1], b[1]}; }
INLINE words mixed_high(words a, words b) { return (words){a[2], b[2], a[3], b[3]}; }

#endif

/* Rounds down, for values within 2^51 of zero. */
INLINE doubles floor_of(doubles x) {
#if LANES == 8
    return _mm256_floor_pd(x);
#else
    doubles nearest = (x + 0x1.8p52) - 0x1.8p52;
    return nearest - (doubles)((longs)(nearest > x) & (longs)((doubles){0} + 1));
#endif
}

INLINE ints clipped_to_byte(ints i) { return lesser(greater(i, int_lanes(0)), int_lanes(255)); }

/* Transposes every square of four lanes and four vectors. */
INLINE void transpose(words w[4]) {
    words early = mixed_low(w[0], w[2]), early_odd = mixed_low(w[1], w[3]);
    words late = mixed_high(w[0], w[2]), late_odd = mixed_high(w[1], w[3]);
    w[0] = mixed_low(early, early_odd), w[1] = mixed_high(early, early_odd);
    w[2] = mixed_low(late, late_odd), w[3] = mixed_high(late, late_odd);
}

/* Each lane has a pointer to four neighbouring pixels. `four[n]` gets every lane's nth pixel. */
INLINE void load_four(uint8_t *const from[LANES], words four[4]) {
    for (int lane = 0; lane < 4; lane++)
        four[lane] = load_spread(from, lane);
    transpose(four);
}

INLINE void store_four(uint8_t *const to[LANES], const words four[4]) {
    words spread[4] = {four[0], four[1], four[2], four[3]};
    transpose(spread);
    for (int lane = 0; lane < 4; lane++)
        store_spread(to, lane, spread[lane]);
}

/* Gives `image` the memory for rows `first` to `end`, or returns 0. free(image->rows) frees it. */
INLINE int allocate_rows(struct image *image, int64_t first, int64_t end) {
    int64_t pointer_bytes = image->height * sizeof(uint8_t *);
    if (!(image->rows = malloc(pointer_bytes + (end - first) * row_bytes(image))))
        return 0;
    for (int64_t y = first; y < end; y++)
        image->rows[y] = (uint8_t *)image->rows + pointer_bytes + (y - first) * row_bytes(image);
    return 1;
}
