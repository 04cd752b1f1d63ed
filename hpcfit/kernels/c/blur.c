/* Pillow's Gaussian blur, and the smoothing that its `Sharpness` starts from.
 *
 * The blur is three box filters along each axis, each rounded to bytes. A box has whole pixels in
 * its middle and a fraction of one at either end. Beyond the image, the last pixel is repeated.
 */
#include "pixels.h"

double sqrt(double x);
void *memmove(void *to, const void *from, __SIZE_TYPE__ bytes);

#define PASSES 3
#define LARGEST_RADIUS 24
/* A sum of a lane's first and third bytes, or of the other two, fits the lane's two halves. */
#define EVEN_BYTES 0x00ff00ff

/* The weights have 24 bits after the point. */
struct box {
    int radius;
    uint32_t whole_weight, end_weight;
};

/* Finds the box whose passes have the Gaussian's variance, after Gwosdek et al. (2011). */
static struct box box_for(float sigma) {
    const float variance = sigma * sigma / PASSES, length = sqrt(12.0 * variance + 1.0);
    const float whole = (int)((length - 1.0) / 2.0);
    const float excess = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    const float radius = whole + excess / (6 * (variance - (whole + 1) * (whole + 1)));
    const uint32_t weight = 0x1p24f / (radius * 2 + 1);
    return (struct box){radius, weight, ((1 << 24) - ((int)radius * 2 + 1) * weight) / 2};
}

INLINE words half_of_lane(words sums, int byte) { return byte < 2 ? sums & 0xffff : sums >> 16; }

/* `lines` has the 2 * radius + 3 lines that the box covers. */
static void filter_line(const struct box box, uint8_t *const *lines, uint8_t *out, int64_t length) {
    const int last = 2 * box.radius + 2;
    FOR_STEPS(at, length, VECTOR_BYTES) {
        words middle[2] = {0}, ends[2], result = {0};
        for (int line = 1; line < last; line++) {
            words pixels = load_words(lines[line] + at);
            middle[0] += pixels & EVEN_BYTES, middle[1] += pixels >> 8 & EVEN_BYTES;
        }
        words before = load_words(lines[0] + at), after = load_words(lines[last] + at);
        ends[0] = (before & EVEN_BYTES) + (after & EVEN_BYTES);
        ends[1] = (before >> 8 & EVEN_BYTES) + (after >> 8 & EVEN_BYTES);
        for (int byte = 0; byte < 4; byte++) {
            words sum = half_of_lane(middle[byte % 2], byte) * box.whole_weight +
                        half_of_lane(ends[byte % 2], byte) * box.end_weight;
            result |= (sum + (1 << 23)) >> 24 << 8 * byte;
        }
        store_words(out + at, result);
    }
}

/* `padded` has room for a row with the box's reach on either side. */
static void filter_row(const struct box box, const struct image *shape, const uint8_t *from,
                       uint8_t *to, uint8_t *padded) {
    const int64_t step = pixel_bytes(shape), length = row_bytes(shape);
    const int64_t margin = (box.radius + 1) * step;
    uint8_t *lines[2 * LARGEST_RADIUS + 3];
    memmove(padded + margin, from, length);
    for (int64_t at = 0; at < margin; at++) {
        padded[at] = from[at & (step - 1)];
        padded[margin + length + at] = from[length - step + (at & (step - 1))];
    }
    for (int line = 0; line < 2 * box.radius + 3; line++)
        lines[line] = padded + line * step;
    filter_line(box, lines, to, length);
}

static void filter_columns(const struct box box, const struct image *in, const struct image *out) {
    uint8_t *lines[2 * LARGEST_RADIUS + 3];
    for (int64_t y = 0; y < in->height; y++) {
        for (int line = 0; line < 2 * box.radius + 3; line++)
            lines[line] = in->rows[within(y - box.radius - 1 + line, in->height)];
        filter_line(box, lines, out->rows[y], row_bytes(in));
    }
}

/* `gaussian_blur` in images.py keeps sigma positive and under LARGEST_RADIUS. */
KERNEL(gaussian_blur)(const struct image *in, const struct image *out, const float *sigma) {
    const struct box box = box_for(*sigma);
    struct image other = *in;
    uint8_t *padded = malloc(row_bytes(in) + 8 * (LARGEST_RADIUS + 1));
    if (!padded || !allocate_rows(&other, 0, in->height)) {
        free(padded);
        return DECLINED;
    }
    for (int64_t y = 0; y < in->height; y++)
        for (int pass = 0; pass < PASSES; pass++)
            filter_row(box, in, pass ? other.rows[y] : in->rows[y], other.rows[y], padded);
    filter_columns(box, &other, out);
    filter_columns(box, out, &other);
    filter_columns(box, &other, out);
    free(padded), free(other.rows);
    return DONE;
}

/* A pixel counts five times and each of its eight neighbours once. The sum over 13 is never near a
 * half, so every order of the arithmetic rounds alike. The image's border stays as it is. */
KERNEL(smooth)(const struct image *in, const struct image *out) {
    const int64_t step = pixel_bytes(in), length = row_bytes(in);
    const uint32_t written = in->channels == 3 ? 0x00ffffff : 0xffffffff;
    for (int64_t y = 0; y < in->height; y++) {
        memmove(out->rows[y], in->rows[y], length);
        if (y == 0 || y == in->height - 1)
            continue;
        FOR_STEPS(at, length - 2 * step, VECTOR_BYTES) {
            words sums[2] = {0}, result = {0};
            for (int neighbour = 0; neighbour < 9; neighbour++) {
                const uint8_t *row = in->rows[y - 1 + neighbour / 3];
                words pixels = load_words(row + at + neighbour % 3 * step);
                sums[0] += (pixels & EVEN_BYTES) * (neighbour == 4 ? 5 : 1);
                sums[1] += (pixels >> 8 & EVEN_BYTES) * (neighbour == 4 ? 5 : 1);
            }
            for (int byte = 0; byte < 4; byte++) {
                floats sum = to_floats((ints)half_of_lane(sums[byte % 2], byte));
                result |= as_byte(truncated(sum * (1 / 13.0f) + 0.5f), byte);
            }
            store_words(out->rows[y] + at + step, result & written);
        }
    }
    return DONE;
}
