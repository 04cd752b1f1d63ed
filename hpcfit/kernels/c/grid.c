/* Steps on a grid of points with three coordinates each. Libraries are slow at these, since they
 * vectorise along the last axis, and that is only three long. */
#include "vector.h"

/* Divides each coordinate by its axis's divisor in place, and writes the points to `reversed`
 * with their coordinates in the opposite order. */
KERNEL(divide_and_reverse)(float *restrict grid, int64_t points, const float *divisors,
                           float *restrict reversed) {
    const float divisor[3] = {divisors[0], divisors[1], divisors[2]};
    for (int64_t at = 0; at < 3 * points; at += 3)
        for (int axis = 0; axis < 3; axis++)
            reversed[at + 2 - axis] = grid[at + axis] /= divisor[axis];
    return DONE;
}

/* Marks the points that have a coordinate below its axis's lower limit or above the upper one. */
KERNEL(mark_outside)(const float *restrict grid, int64_t points, const float *lower,
                     const float *upper, uint8_t *restrict marks) {
    const float low[3] = {lower[0], lower[1], lower[2]}, high[3] = {upper[0], upper[1], upper[2]};
    for (int64_t point = 0; point < points; point++) {
        int outside = 0;
        for (int axis = 0; axis < 3; axis++) {
            float x = grid[3 * point + axis];
            outside |= (x < low[axis]) | (x > high[axis]);
        }
        marks[point] = outside;
    }
    return DONE;
}

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

INLINE int multiply(const float *restrict grid, int64_t points, const float *matrix, int fused,
                    float *restrict out) {
    float m[9];
    __builtin_memcpy(m, matrix, sizeof m);
    int has_nan = 0;
    for (int64_t at = 0; at < 3 * points; at += 3)
        for (int column = 0; column < 3; column++) {
            float sum = 0;
            for (int row = 0; row < 3; row++) {
                float x = grid[at + row], factor = m[3 * row + column];
                sum = HAS_FMA && fused ? __builtin_fmaf(x, factor, sum) : sum + x * factor;
            }
            has_nan |= sum != sum;
            out[at + column] = sum;
        }
    return has_nan ? DECLINED : DONE;
}

/* Multiplies each point, as a row, by a matrix. A BLAS either rounds each product or fuses it with
 * the sum, depending on the CPU, so the caller says which. */
KERNEL(transform_points)(const float *grid, int64_t points, const float *matrix, int64_t fused,
                         float *out) {
    if (!fused)
        return multiply(grid, points, matrix, 0, out);
    return HAS_FMA ? multiply(grid, points, matrix, 1, out) : DECLINED;
}
