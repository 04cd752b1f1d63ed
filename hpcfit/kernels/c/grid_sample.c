/* torch's grid_sample of one volume of float32, for all its channels in one pass. */
#include "sampling.h"

INLINE floats interpolate(const float *volume, const struct corners *c) {
    floats sum = float_lanes(0);
    for (int row = 0; row < 4; row++) {
        floats pair[2];
        load_pairs(volume, c->pair[row], pair);
        for (int corner = 2 * row; corner < 2 * row + 2; corner++) {
            floats value = (floats)value_of(c, corner, (ints[]){(ints)pair[0], (ints)pair[1]});
            sum = choose(is_inside(c, corner), sum + value * weight_of(c, corner), sum);
        }
    }
    return sum;
}

KERNEL(sample_linear)(const struct sampling *sampling, const float *volume, int64_t channels,
                      int64_t channel_stride, float *out) {
    const struct sampling s = *sampling;
    struct corners run[RUN_VECTORS];
    for (int64_t start = 0; start < s.points; start += RUN_POINTS) {
        int vectors = find_run(&s, start, run);
        if (vectors == DECLINED)
            return DECLINED;
        for (int64_t channel = 0; channel < channels; channel++)
            prefetch_run(run, vectors, volume + channel * channel_stride, sizeof *volume);
        for (int64_t channel = 0; channel < channels; channel++)
            for (int vector = 0; vector < vectors; vector++) {
                int64_t first = start + vector * LANES;
                floats values = interpolate(volume + channel * channel_stride, &run[vector]);
                /* The bits of a NaN depend on the order of operands in torch's machine code. */
                if (any(values != values))
                    return DECLINED;
                store(out + channel * s.points + first, values, s.points - first);
            }
    }
    return DONE;
}

KERNEL(sample_nearest)(const struct sampling *sampling, const float *volume, int64_t channels,
                       int64_t channel_stride, float *out) {
    const struct sampling s = *sampling;
    for (int64_t first = 0; first < s.points; first += LANES) {
        floats at[3];
        if (locate(&s, first, at) == DECLINED)
            return DECLINED;
        ints offset = int_lanes(0), inside = int_lanes(-1);
        for (int axis = 0; axis < 3; axis++) {
            ints index = rounded(at[axis]);
            inside &= is_within(index, s.size[axis]);
            offset += (index & inside) * s.stride[axis];
        }
        for (int64_t channel = 0; channel < channels; channel++) {
            floats values = float_lanes(0);
            for (int lane = 0; lane < LANES; lane++)
                values[lane] = volume[channel * channel_stride + offset[lane]];
            values = choose(inside, values, float_lanes(0));
            store(out + channel * s.points + first, values, s.points - first);
        }
    }
    return DONE;
}
