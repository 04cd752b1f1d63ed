/* Pillow's conversions between modes, and its blending of two images.
 *
 * Where a conversion is not written as Pillow's is, the tests show that it agrees on every colour.
 */
#include "pixels.h"

#define PADDING 0xff000000

#define FOR_PIXELS(x, y, image)                                                                    \
    for (int64_t y = 0; y < (image)->height; y++)                                                  \
        FOR_STEPS(x, (image)->width, LANES)

KERNEL(rgb_to_grey)(const struct image *in, const struct image *out) {
    FOR_PIXELS(x, y, in) {
        words rgb = load_words(in->rows[y] + 4 * x);
        ints luma = byte_of(rgb, 0) * 19595 + byte_of(rgb, 1) * 38470 + byte_of(rgb, 2) * 7471;
        store_bytes(out->rows[y] + x, (luma + 0x8000) >> 16);
    }
    return DONE;
}

KERNEL(grey_to_rgb)(const struct image *in, const struct image *out) {
    FOR_PIXELS(x, y, in)
        store_words(out->rows[y] + 4 * x, (words)load_bytes(in->rows[y] + x) * 0x010101 | PADDING);
    return DONE;
}

/* Rounds doubles to floats, as an assignment to a float does. This is Veltkamp's splitting. */
INLINE doubles float_precision(doubles x) {
    doubles scaled = x * (0x1p29 + 1);
    return scaled - (scaled - x);
}

INLINE words hsv_of(words rgb) {
    const ints r = byte_of(rgb, 0), g = byte_of(rgb, 1), b = byte_of(rgb, 2);
    const ints value = greater(r, greater(g, b)), chroma = value - lesser(r, lesser(g, b));
    const floats divisor = to_floats(greater(chroma, int_lanes(1)));

    /* The hue in sixths of a turn is the brightest channel's own, moved by the other two. */
    const ints is_red = r == value, is_green = g == value;
    const ints own = ~is_red & choose_ints(is_green, int_lanes(2), int_lanes(4));
    const ints behind = choose_ints(is_red, b, choose_ints(is_green, r, g));
    const ints ahead = choose_ints(is_red, g, choose_ints(is_green, b, r));
    const floats forwards = to_floats(value - behind) / divisor;
    const floats backwards = to_floats(value - ahead) / divisor;
    doubles hue[2], saturation[2];
    for (int half = 0; half < 2; half++) {
        doubles sixths = to_doubles(own, half) + widened(forwards, half) - widened(backwards, half);
        doubles turn = float_precision(sixths) * (1 / 6.0);
        turn += (doubles)((longs)(turn < 0) & (longs)((doubles){0} + 1));
        hue[half] = float_precision(turn) * 255;
        saturation[half] =
            widened(to_floats(chroma) / to_floats(greater(value, int_lanes(1))), half) * 255;
    }
    return (words)truncated_pair(hue) | as_byte(truncated_pair(saturation), 1) | as_byte(value, 2);
}

KERNEL(rgb_to_hsv)(const struct image *in, const struct image *out) {
    FOR_PIXELS(x, y, in) {
        words rgb = load_words(in->rows[y] + 4 * x);
        store_words(out->rows[y] + 4 * x, hsv_of(rgb) | (rgb & PADDING));
    }
    return DONE;
}

INLINE words rgb_of(words hsv) {
    const ints hue = byte_of(hsv, 0), value = byte_of(hsv, 2);
    const ints sector = (hue * 6 * 257 + 257) >> 16; /* This divides by 255. */
    const floats along = to_floats(hue * 6 - sector * 255) / 255;
    const floats saturation = to_floats(byte_of(hsv, 1)) / 255;

    /* One channel has the value, and one the least. The third rises or falls along the sector. */
    const ints falls = (sector & 1) != 0;
    const ints least = truncated(to_floats(value) * (1 - saturation) + 0.5f);
    doubles falling[2], rising[2];
    for (int half = 0; half < 2; half++) {
        doubles full = to_doubles(value, half);
        falling[half] = full * (1 - widened(saturation * along, half)) + 0.5;
        rising[half] = full * (1 - widened(saturation, half) * (1 - widened(along, half))) + 0.5;
    }
    const ints middle = choose_ints(falls, truncated_pair(falling), truncated_pair(rising));

    /* These are sectors 0 and 1. Each further pair of sectors moves the channels on by one. */
    const words first = (words)choose_ints(falls, middle | value << 8, value | middle << 8);
    const words rgb = first | as_byte(least, 2);
    const ints pair = sector >> 1;
    const ints moved = choose_ints(pair == 1, (ints)(rgb << 8 | rgb >> 16), (ints)rgb);
    return (words)choose_ints(pair == 2, (ints)(rgb << 16 | rgb >> 8), moved) & ~PADDING;
}

KERNEL(hsv_to_rgb)(const struct image *in, const struct image *out) {
    FOR_PIXELS(x, y, in) {
        words hsv = load_words(in->rows[y] + 4 * x);
        store_words(out->rows[y] + 4 * x, rgb_of(hsv) | (hsv & PADDING));
    }
    return DONE;
}

/* `blend` in images.py keeps the share small enough for each result to fit an integer. */
KERNEL(blend)(const struct image *first, const struct image *out, const struct image *second,
              const float *share_of_second) {
    const float share = *share_of_second;
    const int64_t length = row_bytes(out);
    for (int64_t y = 0; y < out->height; y++) {
        const uint8_t *from_first = first->rows[y], *from_second = second->rows[y];
        uint8_t *to = out->rows[y];
        FOR_STEPS(at, length, VECTOR_BYTES) {
            words a = load_words(from_first + at), b = load_words(from_second + at), result = {0};
            for (int byte = 0; byte < 4; byte++) {
                ints start = byte_of(a, byte), distance = byte_of(b, byte) - start;
                floats mixed = to_floats(start) + share * to_floats(distance);
                result |= as_byte(clipped_to_byte(truncated(mixed)), byte);
            }
            store_words(to + at, result);
        }
    }
    return DONE;
}
