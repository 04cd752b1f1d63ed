/* Removing and restoring the padding of RGB. These kernels take rows of any length.
 *
 * A step reads or writes a few more packed bytes than it needs, and the next step replaces them.
 * So each loop stops short of the row's end, and the last pixel goes alone.
 */
#include "pixels.h"

KERNEL(pack_rgb)(const struct image *in, uint8_t *out) {
    const int64_t width = in->width;
    for (int64_t y = 0; y < in->height; y++, out += 3 * width) {
        const uint8_t *from = in->rows[y];
        int64_t x = 0;
#if LANES > 4
        const __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
        for (; x + 6 <= width; x += 4)
            store_16(out + 3 * x, _mm_shuffle_epi8(load_16(from + 4 * x), order));
#endif
        for (; x + 1 < width; x++)
            __builtin_memcpy(out + 3 * x, from + 4 * x, 4);
        if (x < width)
            __builtin_memcpy(out + 3 * x, from + 4 * x, 3);
    }
    return DONE;
}

KERNEL(unpack_rgb)(const uint8_t *in, const struct image *out) {
    const int64_t width = out->width;
    const uint32_t padding = 0xff000000;
    for (int64_t y = 0; y < out->height; y++, in += 3 * width) {
        uint8_t *to = out->rows[y];
        int64_t x = 0;
#if LANES > 4
        const __m128i order = _mm_setr_epi8(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
        for (; x + 6 <= width; x += 4)
            store_16(to + 4 * x,
                     _mm_shuffle_epi8(load_16(in + 3 * x), order) | _mm_set1_epi32(padding));
#endif
        for (; x < width; x++) {
            uint32_t pixel = 0;
            if (x + 1 < width)
                __builtin_memcpy(&pixel, in + 3 * x, 4);
            else
                __builtin_memcpy(&pixel, in + 3 * x, 3);
            pixel |= padding;
            __builtin_memcpy(to + 4 * x, &pixel, 4);
        }
    }
    return DONE;
}
