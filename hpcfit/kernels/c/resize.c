/* Pillow's resizing with a filter: one pass along each axis, each rounded to bytes.
 *
 * An output pixel is a sum of input pixels, whose weights have 22 bits after the point. The sums are
 * integers, so their order does not matter.
 */
#include "pixels.h"

double sin(double x), cos(double x);

/* These are the values of Pillow's `Resampling`. */
enum { LANCZOS = 1, BILINEAR, BICUBIC, BOX, HAMMING };

#define FRACTION_BITS 22
#define PI 3.14159265358979323846

/* `resize` in images.py packs these fields. Each pair is for x and then y. */
struct resizing {
    int64_t filter, vertical_first;
    int64_t changes[2];
    float start[2], end[2];
};

/* The input pixels that make up one output pixel. */
struct window {
    int32_t first, count;
    int32_t *weights;
};

static double sinc(double x) { return x == 0 ? 1 : sin(x * PI) / (x * PI); }

INLINE double weight_at(int filter, double offset) {
    double x = __builtin_fabs(offset);
    switch (filter) {
    case BOX:
        return offset > -0.5 && offset <= 0.5;
    case BILINEAR:
        return x < 1 ? 1 - x : 0;
    case BICUBIC:
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
    case HAMMING:
        return x == 0 ? 1 : x < 1 ? sinc(x) * (0.54f + 0.46f * cos(x * PI)) : 0;
    default:
        return offset >= -3 && offset < 3 ? sinc(offset) * sinc(offset / 3) : 0;
    }
}

/* Returns the windows of one axis, for free(), or NULL.
 *
 * A build of Pillow that fuses multiplications and additions has weights that differ in their last
 * bits. So this gives up on a weight that is close enough to a tie for that to change its integer.
 */
static struct window *windows_of(const struct resizing *r, int axis, int size, int outputs) {
    static const double reaches[] = {
        [BOX] = 0.5, [BILINEAR] = 1, [HAMMING] = 1, [BICUBIC] = 2, [LANCZOS] = 3};
    const float start = r->start[axis], end = r->end[axis];
    const double scale = (double)(end - start) / outputs, stretch = scale < 1 ? 1 : scale;
    const double reach = reaches[r->filter] * stretch, shrink = 1 / stretch;
    const double margin = 0x1p-26 + (start == 0 ? 0 : end * 0x1p-28);
    const int64_t most = 2 * (int64_t)reach + 3;

    struct window *windows =
        malloc(outputs * (sizeof *windows + most * sizeof(int32_t)) + most * sizeof(double));
    if (!windows)
        return 0;
    double *unscaled = (double *)(windows + outputs);
    int32_t *weights = (int32_t *)(unscaled + most);
    int is_uncertain = 0;
    for (int output = 0; output < outputs && !is_uncertain; output++, weights += most) {
        const double centre = start + (output + 0.5) * scale;
        const int first = within((int)(centre - reach + 0.5), size + 1);
        const int count = within((int)(centre + reach + 0.5), size + 1) - first;
        double sum = 0;
        for (int i = 0; i < count; i++)
            sum += unscaled[i] = weight_at(r->filter, (i + first - centre + 0.5) * shrink);
        is_uncertain = sum < 0.25;
        for (int i = 0; i < count && !is_uncertain; i++) {
            double weight = unscaled[i] / sum, scaled = __builtin_fabs(weight) * 0x1p22 + 0.5;
            int32_t whole = scaled;
            is_uncertain = scaled - whole < margin || scaled - whole > 1 - margin;
            weights[i] = weight < 0 ? -whole : whole;
        }
        windows[output] = (struct window){first, count, weights};
    }
    if (!is_uncertain)
        return windows;
    free(windows);
    return 0;
}

/* Sums the vectors at `lines[n] + at` in a window. `bytes` is 3 to leave RGB's padding at zero. */
INLINE words weighted(uint8_t *const *lines, int64_t at, const struct window *w, const int bytes) {
    words sums[4] = {0}, result = {0};
    for (int i = 0; i < w->count; i++) {
        words pixels = load_words(lines[w->first + i] + at);
        for (int byte = 0; byte < bytes; byte++)
            sums[byte] += (words)byte_of(pixels, byte) * (uint32_t)w->weights[i];
    }
    for (int byte = 0; byte < bytes; byte++) {
        ints rounded = (ints)(sums[byte] + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        result |= as_byte(clipped_to_byte(rounded), byte);
    }
    return result;
}

static void resize_vertically(const struct image *in, const struct image *out,
                              const struct window *windows) {
    const int64_t length = row_bytes(out), is_rgb = in->channels == 3;
    for (int64_t y = 0; y < out->height; y++) {
        const struct window window = windows[y];
        uint8_t *const *lines = in->rows, *row = out->rows[y];
        FOR_STEPS(at, length, VECTOR_BYTES)
            store_words(row + at, is_rgb ? weighted(lines, at, &window, 3)
                                         : weighted(lines, at, &window, 4));
    }
}

/* Copies between a strip of rows and `columns`, in which each column of the strip is one vector.
 * A strip that reaches beyond the row before `end` repeats that row. */
INLINE void copy_strip(const struct image *image, int64_t top, int64_t end, uint8_t *columns,
                       const int to_columns) {
    const int64_t width = image->width;
    if (image->channels == 1) {
        for (int64_t line = 0; line < VECTOR_BYTES; line++) {
            uint8_t *row = image->rows[within(top + line, end)], *column = columns + line;
            for (int64_t x = 0; x < width; x++, column += VECTOR_BYTES)
                *(to_columns ? column : row + x) = *(to_columns ? row + x : column);
        }
        return;
    }
    uint8_t *rows[LANES], *pixels[LANES];
    for (int lane = 0; lane < LANES; lane++)
        rows[lane] = image->rows[within(top + lane, end)];
    FOR_STEPS(x, width, 4) {
        for (int lane = 0; lane < LANES; lane++)
            pixels[lane] = rows[lane] + 4 * x;
        if (to_columns)
            load_four(pixels, (words *)columns + x);
        else
            store_four(pixels, (words *)columns + x);
    }
}

/* Resizes the rows from `first` to `end`. A strip of them is transposed, so that this is the same
 * sum of whole vectors as in the vertical pass. */
static int resize_horizontally(const struct image *in, const struct image *out,
                               const struct window *windows, int64_t first, int64_t end) {
    const int64_t is_rgb = in->channels == 3, vectors = in->width + out->width + 1;
    uint8_t **lines = malloc(in->width * sizeof *lines + vectors * VECTOR_BYTES);
    if (!lines)
        return DECLINED;
    uintptr_t aligned = ((uintptr_t)(lines + in->width) + VECTOR_BYTES - 1) & -VECTOR_BYTES;
    words *columns = (words *)aligned, *resized = columns + in->width;
    for (int64_t x = 0; x < in->width; x++)
        lines[x] = (uint8_t *)(columns + x);
    for (int64_t top = first; top < end; top += VECTOR_BYTES / pixel_bytes(in)) {
        copy_strip(in, top, end, (uint8_t *)columns, 1);
        for (int64_t x = 0; x < out->width; x++)
            resized[x] =
                is_rgb ? weighted(lines, 0, windows + x, 3) : weighted(lines, 0, windows + x, 4);
        copy_strip(out, top, end, (uint8_t *)resized, 0);
    }
    free(lines);
    return DONE;
}

static int resize_both(const struct image *in, const struct image *out, int vertical_first,
                       const struct window *across, const struct window *down) {
    struct image between = vertical_first
                               ? (struct image){0, in->width, out->height, in->channels}
                               : (struct image){0, out->width, in->height, in->channels};
    const struct window *last = down + out->height - 1;
    const int64_t first = vertical_first ? 0 : down->first;
    const int64_t end = vertical_first ? out->height : last->first + last->count;
    if (!allocate_rows(&between, first, end))
        return DECLINED;
    int outcome;
    if (vertical_first) {
        resize_vertically(in, &between, down);
        outcome = resize_horizontally(&between, out, across, first, end);
    } else if ((outcome = resize_horizontally(in, &between, across, first, end)))
        resize_vertically(&between, out, down);
    free(between.rows);
    return outcome;
}

/* At least one axis changes. */
KERNEL(resize)(const struct image *in, const struct image *out, const struct resizing *r) {
    struct window *across = r->changes[0] ? windows_of(r, 0, in->width, out->width) : 0;
    struct window *down = r->changes[1] ? windows_of(r, 1, in->height, out->height) : 0;
    int outcome = DECLINED;
    if (across && down)
        outcome = resize_both(in, out, r->vertical_first, across, down);
    else if (across && !r->changes[1])
        outcome = resize_horizontally(in, out, across, 0, in->height);
    else if (down && !r->changes[0])
        resize_vertically(in, out, down), outcome = DONE;
    free(across), free(down);
    return outcome;
}
