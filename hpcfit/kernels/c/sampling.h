/* From the points of a grid to the voxels around them, as torch's grid_sample has it on the CPU.
 *
 * Every product and sum stands in torch's order, since another order would round differently.
 * Axes are numbered as in the grid: 0 is x, the axis along which voxels are adjacent in memory.
 */
#pragma once

#include "vector.h"

enum padding { ZEROS, BORDER, REFLECTION };

/* `_Sampling` in volumes.py has the same fields. */
struct sampling {
    const float *grid;
    int64_t points;
    int32_t size[3];
    int32_t stride[3]; /* In voxels. That of x is 1, and a row has at least two voxels. */
    int32_t padding;
    int32_t align_corners;
};

/* The eight voxels around each point. Corner 0 is the lowest on every axis, and its bits 0, 1
 * and 2 say which of x, y and z are one higher. */
struct corners {
    floats at[3];
    ints low[3];
    floats weight[3][2];
    ints inside[3][2];
    int all_inside;
    /* Where the pair of voxels starts in each of the four rows. It is moved into the volume where
     * it would reach outside, so that it can always be read. */
    ints pair[4];
    ints moved;
};

INLINE floats clipped(floats x, int32_t size) {
    floats last = float_lanes(size - 1);
    x = choose(x < 0, float_lanes(0), x);
    return choose(x < last, x, last);
}

INLINE floats reflected(floats x, int32_t size, int align_corners) {
    float edge = align_corners ? 0 : -0.5f, span = align_corners ? size - 1 : size;
    if (span == 0)
        return float_lanes(0);
    floats distance = absolute(x - edge);
    ints flips = truncated(distance / span);
    /* This is fmod, exactly, since the span is a whole number. The quotient may have been rounded
     * up, which torch corrects in the remainder and not in the number of flips. */
    floats rest = distance - to_floats(flips) * span;
    rest = choose(rest < 0, rest + span, rest);
    return choose((flips & 1) == 0, rest + edge, span - rest + edge);
}

/* Finds the coordinates in voxels of the points from `first` on. It declines NaN and points that
 * are millions of voxels away, whose conversion to integers differs between CPUs. */
INLINE int locate(const struct sampling *s, int64_t first, floats at[3]) {
    const float *points = s->grid + 3 * first;
    float last_points[3 * LANES];
    if (s->points - first < LANES) {
        for (int i = 0; i < 3 * LANES; i++)
            last_points[i] = i < 3 * (s->points - first) ? points[i] : 0;
        points = last_points;
    }
    load_triples(points, at);

    ints near = int_lanes(-1);
    for (int axis = 0; axis < 3; axis++) {
        float size = s->size[axis];
        floats x = at[axis] + 1;
        at[axis] = s->align_corners ? x / 2 * (size - 1) : (x * size - 1) / 2;
        near &= absolute(at[axis]) < 0x1p22f;
    }
    if (any(~near))
        return DECLINED;

    for (int axis = 0; axis < 3 && s->padding != ZEROS; axis++) {
        if (s->padding == REFLECTION)
            at[axis] = reflected(at[axis], s->size[axis], s->align_corners);
        at[axis] = clipped(at[axis], s->size[axis]);
    }
    return DONE;
}

INLINE ints is_within(ints index, int32_t size) { return (index >= 0) & (index < size); }

INLINE void find_corners(const struct sampling *s, struct corners *c) {
    const floats *at = c->at;
    ints inside = int_lanes(-1);
    for (int axis = 0; axis < 3; axis++) {
        ints low = c->low[axis] = rounded_down(at[axis]);
        c->weight[axis][0] = to_floats(low + 1) - at[axis];
        c->weight[axis][1] = at[axis] - to_floats(low);
        inside &= is_within(low, s->size[axis] - 1);
    }
    c->all_inside = !any(~inside);

    if (c->all_inside) {
        ints start = c->low[0] + c->low[1] * s->stride[1] + c->low[2] * s->stride[2];
        for (int row = 0; row < 4; row++)
            c->pair[row] = start + ((row & 1) * s->stride[1] + (row >> 1) * s->stride[2]);
        return;
    }
    for (int axis = 0; axis < 3; axis++)
        for (int side = 0; side < 2; side++)
            c->inside[axis][side] = is_within(c->low[axis] + side, s->size[axis]);
    ints x = clamped(c->low[0], s->size[0] - 2);
    c->moved = x != c->low[0];
    for (int row = 0; row < 4; row++) {
        ints y = clamped(c->low[1] + (row & 1), s->size[1] - 1);
        ints z = clamped(c->low[2] + (row >> 1), s->size[2] - 1);
        c->pair[row] = x + y * s->stride[1] + z * s->stride[2];
    }
}

/* The kernels work on a run of points at a time. They first find all its corners and ask the
 * cache for those voxels, and then compute. A rotated grid crosses the volume's rows, so that the
 * CPU cannot foresee its reads, and would otherwise wait for memory most of the time. */
enum { RUN_POINTS = 256, RUN_VECTORS = RUN_POINTS / LANES };

/* Returns the number of vectors in the run that begins at `first`, or DECLINED. */
INLINE int find_run(const struct sampling *s, int64_t first, struct corners run[RUN_VECTORS]) {
    int vectors = 0;
    for (; vectors < RUN_VECTORS && first < s->points; vectors++, first += LANES) {
        if (locate(s, first, run[vectors].at) == DECLINED)
            return DECLINED;
        find_corners(s, &run[vectors]);
    }
    return vectors;
}

INLINE void prefetch_run(const struct corners *run, int vectors, const void *volume, int64_t item) {
    for (int vector = 0; vector < vectors; vector++)
        for (int row = 0; row < 4; row++)
            for (int lane = 0; lane < LANES; lane++)
                __builtin_prefetch((const char *)volume + item * run[vector].pair[row][lane]);
}

INLINE floats weight_of(const struct corners *c, int corner) {
    return c->weight[0][corner & 1] * c->weight[1][corner >> 1 & 1] * c->weight[2][corner >> 2];
}

INLINE ints is_inside(const struct corners *c, int corner) {
    if (c->all_inside)
        return int_lanes(-1);
    return c->inside[0][corner & 1] & c->inside[1][corner >> 1 & 1] & c->inside[2][corner >> 2];
}

/* Picks a corner's value from its row's pair. Where the pair was moved by one voxel, the corner
 * that is still inside the volume has changed sides. */
INLINE ints value_of(const struct corners *c, int corner, const ints pair[2]) {
    int side = corner & 1;
    return c->all_inside ? pair[side] : choose_ints(c->moved, pair[!side], pair[side]);
}
