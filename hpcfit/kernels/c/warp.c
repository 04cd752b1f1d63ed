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

/* For one axis, where the points of LANES neighbouring output pixels lie. */
struct points {
    ints inside;
    ints first_tap;
    doubles fraction[2];
};

INLINE doubles floor_of(doubles x) {
    doubles nearest = (x + 0x1.8p52) - 0x1.8p52;
    return nearest - (doubles)((longs)(nearest > x) & (longs)((doubles){0} + 1));
}

INLINE struct points points_of(const double row[3], ints x, int64_t y, int32_t size, int taps) {
    struct points points;
    doubles pixel[2], before[2];
    for (int half = 0; half < 2; half++) {
        doubles at = row[0] * (to_doubles(x, half) + 0.5) + row[1] * (y + 0.5) + row[2];
        pixel[half] = floor_of(at);
        before[half] = floor_of(at - 0.5);
        points.fraction[half] = (at - 0.5) - before[half];
    }
    points.inside = (ints)((words)truncated_pair(pixel) < (uint32_t)size);
    points.first_tap = truncated_pair(before) - (taps / 2 - 1);
    return points;
}

/* Reads each lane's neighbours in one row. A grey pixel ends up in the lane's first byte. */
INLINE void load_taps(const struct image *in, ints x, ints y, int near_side, words four[4],
                      const int taps, const int is_grey) {
    uint8_t *from[LANES];
    for (int lane = 0; lane < LANES; lane++)
        from[lane] = in->rows[y[lane]];
    if (near_side) {
        for (int tap = 0; tap < taps; tap++)
            for (int lane = 0; lane < LANES; lane++) {
                uint32_t pixel = 0;
                int64_t column = within(x[lane] + tap, in->width);
                __builtin_memcpy(&pixel, from[lane] + column * (is_grey ? 1 : 4), is_grey ? 1 : 4);
                four[tap][lane] = pixel;
            }
    } else if (is_grey) {
        uint32_t neighbours[LANES];
        for (int lane = 0; lane < LANES; lane++)
            __builtin_memcpy(neighbours + lane, from[lane] + x[lane], 4);
        for (int tap = 0; tap < taps; tap++)
            four[tap] = load_words(neighbours) >> 8 * tap;
    } else {
        for (int lane = 0; lane < LANES; lane++)
            from[lane] += 4 * x[lane];
        load_four(from, four);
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

INLINE words sampled(const struct image *in, struct points x, struct points y, ints inside,
                     const int taps, const int channels) {
    /* A lane outside the image reads the image's first pixels. */
    const ints left = x.first_tap & inside, top = y.first_tap & inside;
    const int near_side = any((ints)((words)left > (uint32_t)in->width - 4));
    words pixels[4][4], result = {0};
    for (int row = 0; row < taps; row++) {
        ints line = lesser(greater(top + row, int_lanes(0)), int_lanes(in->height - 1));
        load_taps(in, left, line, near_side, pixels[row], taps, channels == 1);
    }
    for (int channel = 0; channel < channels; channel++) {
        doubles values[2], across[4], down[4];
        for (int half = 0; half < 2; half++) {
            for (int row = 0; row < taps; row++) {
                for (int tap = 0; tap < taps; tap++)
                    across[tap] = to_doubles(byte_of(pixels[row][tap], channel), half);
                down[row] = interpolated(across, x.fraction[half], taps);
            }
            values[half] = interpolated(down, y.fraction[half], taps);
        }
        result |= as_byte(clipped_to_byte(truncated_pair(values)), channel);
    }
    return result;
}

INLINE void warp_rows(const struct image *in, const struct image *out, const struct warping *w,
                      const int taps, const int channels) {
    ints lanes;
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane;
    for (int64_t row = 0; row < out->height; row++)
        FOR_STEPS(column, out->width, LANES) {
            const ints columns = lanes + (int32_t)column;
            struct points x = points_of(w->matrix[0], columns, row, in->width, taps);
            struct points y = points_of(w->matrix[1], columns, row, in->height, taps);
            const ints inside = x.inside & y.inside;
            uint8_t *to = out->rows[row] + column * (channels == 1 ? 1 : 4);
            const ints old = channels == 1 ? load_bytes(to) : (ints)load_words(to);
            ints pixels = w->clears ? int_lanes(0) : old;
            if (any(inside)) {
                words padding = channels == 3 ? (words)old & 0xff000000 : (words){0};
                words new = sampled(in, x, y, inside, taps, channels) | padding;
                pixels = choose_ints(inside, (ints)new, pixels);
            }
            channels == 1 ? store_bytes(to, pixels) : store_words(to, (words)pixels);
        }
}

INLINE void warp_with(const struct image *in, const struct image *out, const struct warping *w,
                      const int taps) {
    if (in->channels == 1)
        warp_rows(in, out, w, taps, 1);
    else if (in->channels == 3)
        warp_rows(in, out, w, taps, 3);
    else
        warp_rows(in, out, w, taps, 4);
}

KERNEL(warp)(const struct image *in, const struct image *out, const struct warping *w) {
    w->taps == 2 ? warp_with(in, out, w, 2) : warp_with(in, out, w, 4);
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
