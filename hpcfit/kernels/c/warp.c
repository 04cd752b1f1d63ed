/* Pillow's affine transforms, which it also rotates with.
 *
 * The matrix takes the centre of an output pixel to a point of the input. Where that lies outside,
 * the output pixel is cleared or else left as it is.
 */
#include "pixels.h"

/* `warp` in images.py packs these fields, and has checked that each point is within 2^30 of zero. */
struct warping {
    int64_t taps; /* This is 2 for bilinear and 4 for bicubic interpolation. */
    int64_t clears;
    double matrix[2][3];
};

/* A row is made in spans of this many vectors. Each of three stages goes through a whole span, since
 * a CPU is slow to read as a vector what it has just written lane by lane. */
#define SPAN 8
#define ROWS_AHEAD 5

/* For one axis, where the points of a span's pixels lie. */
struct points {
    ints inside[SPAN];
    ints first_tap[SPAN];
    doubles fraction[SPAN][2];
};

/* For each pixel of a span and each row of its taps, four neighbouring pixels of the input. */
struct taps {
    uint8_t *colour[4][SPAN * LANES];
    uint32_t grey[4][SPAN * LANES];
    /* Next to the image's sides, `colour` points to copies in which the last pixel is repeated. */
    uint8_t copies[4][SPAN * LANES][16];
};

INLINE void locate(struct points *points, int vector, const double row[3], ints x, int64_t y,
                   int32_t size, int taps) {
    doubles pixel[2], before[2];
    for (int half = 0; half < 2; half++) {
        doubles at = row[0] * (to_doubles(x, half) + 0.5) + row[1] * (y + 0.5) + row[2];
        pixel[half] = floor_of(at);
        before[half] = floor_of(at - 0.5);
        points->fraction[vector][half] = (at - 0.5) - before[half];
    }
    points->inside[vector] = (ints)((words)truncated_pair(pixel) < (uint32_t)size);
    points->first_tap[vector] = truncated_pair(before) - (taps / 2 - 1);
}

static void copy_at_edge(struct taps *found, int at, const struct image *in, int64_t x, int64_t y) {
    for (int row = 0; row < 4; row++) {
        const uint8_t *line = in->rows[within(y + row, in->height)];
        uint8_t *copy = found->colour[row][at] = found->copies[row][at];
        for (int tap = 0; tap < 4; tap++)
            if (in->channels == 1)
                copy[tap] = line[within(x + tap, in->width)];
            else
                __builtin_memcpy(copy + 4 * tap, line + 4 * within(x + tap, in->width), 4);
        __builtin_memcpy(&found->grey[row][at], copy, 4);
    }
}

INLINE void find_taps(struct taps *found, int first, const struct image *in, const int32_t *xs,
                      const int32_t *ys, int64_t ahead, const int taps, const int is_grey) {
    uint8_t *const *rows = in->rows;
    const int64_t last_x = in->width - 4, last_y = in->height - taps;
    for (int at = first; at < first + LANES; at++) {
        const int64_t x = xs[at], y = ys[at];
        if (__builtin_expect(x < 0 || x > last_x || y < 0 || y > last_y, 0)) {
            copy_at_edge(found, at, in, x, y);
            continue;
        }
        for (int row = 0; row < taps; row++)
            if (is_grey)
                __builtin_memcpy(&found->grey[row][at], rows[y + row] + x, 4);
            else
                found->colour[row][at] = rows[y + row] + 4 * x;
        if (!is_grey)
            __builtin_prefetch((void *)((uintptr_t)found->colour[0][at] + ahead));
    }
}

INLINE doubles interpolated(const doubles v[4], doubles d, const int taps) {
    if (taps == 2)
        return v[0] + (v[1] - v[0]) * d;
    doubles linear = v[2] - v[0];
    doubles square = 2 * (v[0] - v[1]) + v[2] - v[3];
    doubles cubic = v[1] - v[0] - v[2] + v[3];
    return v[1] + d * (linear + d * (square + d * cubic));
}

INLINE words sampled(const struct taps *found, int first, const doubles right[2],
                     const doubles below[2], const int taps, const int is_grey, int channels) {
    words pixels[4][4], result = {0};
    for (int row = 0; row < taps; row++)
        if (is_grey)
            for (int tap = 0; tap < taps; tap++)
                pixels[row][tap] = load_words(found->grey[row] + first) >> 8 * tap;
        else
            load_four(found->colour[row] + first, pixels[row]);
    /* With a constant bound the loop is unrolled, and the CPU works on all channels at once. */
#pragma GCC unroll 4
    for (int channel = 0; channel < 4; channel++) {
        if (channel == channels)
            break;
        doubles values[2], across[4], down[4];
        for (int half = 0; half < 2; half++) {
            for (int row = 0; row < taps; row++) {
                for (int tap = 0; tap < taps; tap++)
                    across[tap] = to_doubles(byte_of(pixels[row][tap], channel), half);
                down[row] = interpolated(across, right[half], taps);
            }
            values[half] = interpolated(down, below[half], taps);
        }
        ints bytes = truncated_pair(values);
        /* Only the bicubic filter can overshoot. */
        result |= as_byte(taps == 2 ? bytes : clipped_to_byte(bytes), channel);
    }
    return result;
}

/* `columns` has the first output column of each vector. */
INLINE void warp_span(const struct image *in, uint8_t *out, const struct warping *w,
                      const int64_t *columns, int vectors, struct points *x, struct points *y,
                      const int taps, const int is_grey) {
    /* A CPU does not foresee a slanted path, so it is told what a later output row will read. */
    const int64_t ahead = (int64_t)(ROWS_AHEAD * w->matrix[1][1]) * row_bytes(in) +
                          (int64_t)(ROWS_AHEAD * w->matrix[0][1]) * 4;
    struct taps found;
    ints inside[SPAN];
    for (int v = 0; v < vectors; v++) {
        /* A lane outside the image reads the image's first pixels. */
        inside[v] = x->inside[v] & y->inside[v];
        x->first_tap[v] &= inside[v], y->first_tap[v] &= inside[v];
    }
    for (int v = 0; v < vectors; v++)
        if (any(inside[v]))
            find_taps(&found, v * LANES, in, (int32_t *)x->first_tap, (int32_t *)y->first_tap,
                      ahead, taps, is_grey);
    const int channels = is_grey ? 1 : in->channels;
    for (int v = 0; v < vectors; v++) {
        uint8_t *to = out + columns[v] * (is_grey ? 1 : 4);
        const ints old = is_grey ? load_bytes(to) : (ints)load_words(to);
        ints pixels = w->clears ? int_lanes(0) : old;
        if (any(inside[v])) {
            words new = sampled(&found, v * LANES, x->fraction[v], y->fraction[v], taps, is_grey,
                                channels);
            words padding = channels == 3 ? (words)old & 0xff000000 : (words){0};
            pixels = choose_ints(inside[v], (ints)(new | padding), pixels);
        }
        if (is_grey)
            store_bytes(to, pixels);
        else
            store_words(to, (words)pixels);
    }
}

KERNEL(warp)(const struct image *in, const struct image *out, const struct warping *w) {
    ints lanes = {0};
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane;
    for (int64_t row = 0; row < out->height; row++)
        for (int64_t start = 0; start < out->width; start += SPAN * LANES) {
            struct points x, y;
            int64_t columns[SPAN];
            int count = 0;
            for (; count < SPAN && start + count * LANES < out->width; count++) {
                columns[count] = within(start + count * LANES, out->width - LANES + 1);
                const ints each = lanes + (int32_t)columns[count];
                locate(&x, count, w->matrix[0], each, row, in->width, w->taps);
                locate(&y, count, w->matrix[1], each, row, in->height, w->taps);
            }
            /* The compiler makes a version for each pair of constants. */
            uint8_t *to = out->rows[row];
            if (in->channels == 1 && w->taps == 2)
                warp_span(in, to, w, columns, count, &x, &y, 2, 1);
            else if (in->channels == 1)
                warp_span(in, to, w, columns, count, &x, &y, 4, 1);
            else if (w->taps == 2)
                warp_span(in, to, w, columns, count, &x, &y, 2, 0);
            else
                warp_span(in, to, w, columns, count, &x, &y, 4, 0);
        }
    return DONE;
}

/* The nearest pixel is found with 16 bits after the point, and the matrix includes the step to a
 * pixel's centre. `_warp_nearest` in images.py has checked that no point overflows 32 bits. */
struct fixed_warping {
    int64_t clears;
    int64_t matrix[2][3];
};

/* Narrows `range` to the columns for which `start + step * column` lies within `size` pixels. */
static void keep_inside(int64_t start, int64_t step, int64_t size, int64_t range[2]) {
    const int64_t last = (size << 16) - 1;
    if (step < 0)
        start = last - start, step = -step;
    const int64_t first = start >= 0 ? 0 : step ? (step - 1 - start) / step : INT32_MAX;
    const int64_t end = start > last ? 0 : step ? (last - start) / step + 1 : INT32_MAX;
    range[0] = first > range[0] ? first : range[0];
    range[1] = end < range[1] ? end : range[1];
}

INLINE void copy_nearest(const struct image *in, const struct image *out,
                         const struct fixed_warping *w, const int bytes) {
    uint8_t *const *rows = in->rows;
    const int64_t x_step = w->matrix[0][0], y_step = w->matrix[1][0];
    for (int64_t row = 0; row < out->height; row++) {
        int64_t x = w->matrix[0][1] * row + w->matrix[0][2];
        int64_t y = w->matrix[1][1] * row + w->matrix[1][2];
        int64_t range[2] = {0, out->width};
        keep_inside(x, x_step, in->width, range);
        keep_inside(y, y_step, in->height, range);
        uint8_t *to = out->rows[row];
        if (w->clears)
            __builtin_memset(to, 0, out->width * bytes);
        x += range[0] * x_step, y += range[0] * y_step;
        for (int64_t column = range[0]; column < range[1]; column++, x += x_step, y += y_step)
            __builtin_memcpy(to + column * bytes, rows[y >> 16] + (x >> 16) * bytes, bytes);
    }
}

KERNEL(warp_nearest)(const struct image *in, const struct image *out,
                     const struct fixed_warping *w) {
    in->channels == 1 ? copy_nearest(in, out, w, 1) : copy_nearest(in, out, w, 4);
    return DONE;
}
