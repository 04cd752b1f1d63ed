/* Resampling a volume of labels, with the result that one grid_sample for each label would give.
 *
 * A label's score at a point is the linear interpolation of a volume that is 1000 where the label
 * is and 0 elsewhere, rounded to float16. The label with the highest score wins. Only the labels
 * of the point's eight corners can score at all, so one pass is enough for any number of labels.
 */
#include "sampling.h"

#define FULL_SCORE 1000.0f

enum tie { LOWEST, HIGHEST, NEAREST };

/* `_Voting` in volumes.py has the same fields. */
struct voting {
    int32_t tie;
    int32_t has_outside_label; /* What lies outside the volume counts as voxels of one label. */
    int32_t outside_label;
    int32_t halves_for_two; /* Of just two labels, the higher wins above half the full score. */
};

/* The labels that take part, including the one outside. */
struct census {
    int16_t lowest, highest;
    int just_two;
};

struct neighbours {
    ints label[8];
    ints inside[8];
    floats weight[8];
};

static struct census take_census(const int16_t *volume, int64_t voxels, const struct voting *v) {
    int16_t first = v->has_outside_label ? v->outside_label : volume[0];
    int16_t lowest = first, highest = first;
    for (int64_t i = 0; i < voxels; i++) {
        lowest = volume[i] < lowest ? volume[i] : lowest;
        highest = volume[i] > highest ? volume[i] : highest;
    }
    int16_t more = !v->halves_for_two || (first != lowest && first != highest);
    /* The search goes by blocks, which the compiler can vectorise, and stops at a third label. */
    for (int64_t start = 0; start < voxels && !more; start += 4096) {
        int64_t end = start + 4096 < voxels ? start + 4096 : voxels;
        for (int64_t i = start; i < end; i++)
            more |= (volume[i] != lowest) & (volume[i] != highest);
    }
    return (struct census){lowest, highest, !more && lowest != highest};
}

/* Rounds a score as a conversion to float16 and back would. */
INLINE floats as_float16(floats x) {
    ints bits = (ints)absolute(x);
    floats normal = (floats)((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fff);
    /* The smallest float16 numbers are multiples of 2^-24, as floats between 0.5 and 1 are. */
    return choose(x < 0x1p-14f, (x + 0.5f) - 0.5f, normal);
}

INLINE floats score_of(const struct neighbours *n, ints label, const struct voting *v) {
    /* The outside label starts from the full score, and loses what the other labels have. */
    ints outside = v->has_outside_label ? label == v->outside_label : int_lanes(0);
    floats sum = float_lanes(0);
    for (int corner = 0; corner < 8; corner++) {
        ints counts = n->inside[corner] & ((n->label[corner] == label) ^ outside);
        sum += choose(counts, FULL_SCORE * n->weight[corner], float_lanes(0));
    }
    return as_float16(choose(outside, FULL_SCORE - sum, sum));
}

INLINE ints nearest_label(const struct neighbours *n, const struct corners *c) {
    ints nearest = int_lanes(0), label = n->label[0];
    for (int axis = 0; axis < 3; axis++)
        nearest |= (rounded(c->at[axis]) - c->low[axis]) << axis;
    for (int corner = 1; corner < 8; corner++)
        label = choose_ints(nearest == corner, n->label[corner], label);
    return label;
}

INLINE ints vote(const struct neighbours *n, ints nearest, const struct voting *v,
                 const struct census *census) {
    if (census->just_two) {
        ints low = int_lanes(census->lowest), high = int_lanes(census->highest);
        ints if_tied = v->tie == NEAREST ? nearest : v->tie == HIGHEST ? high : low;
        floats score = score_of(n, high, v);
        ints winner = choose_ints(score > FULL_SCORE / 2, high, low);
        return choose_ints(score == FULL_SCORE / 2, if_tied, winner);
    }
    ints winner = n->label[0];
    floats best = score_of(n, winner, v);
    for (int corner = 1; corner < 8; corner++) {
        ints label = n->label[corner];
        floats score = score_of(n, label, v);
        ints wins_tie = v->tie == HIGHEST ? label > winner : label < winner;
        ints wins = (score > best) | ((score == best) & wins_tie);
        winner = choose_ints(wins, label, winner);
        best = choose(wins, score, best);
    }
    if (v->tie == NEAREST)
        return choose_ints(score_of(n, nearest, v) == best, nearest, winner);
    return winner;
}

/* Reads two adjacent labels for each lane, into the halves of a little-endian integer. */
INLINE ints load_label_pairs(const int16_t *volume, ints at) {
    int32_t pairs[LANES];
    for (int lane = 0; lane < LANES; lane++)
        __builtin_memcpy(&pairs[lane], volume + at[lane], sizeof *pairs);
    return (ints)load((const float *)pairs);
}

INLINE ints first_of(ints pairs) { return ((pairs & 0xffff) ^ 0x8000) - 0x8000; }
INLINE ints second_of(ints pairs) { return pairs >> 16; }

INLINE ints labels_at(const int16_t *volume, const struct corners *c, const struct voting *v,
                      const struct census *census) {
    ints pairs[4];
    for (int row = 0; row < 4; row++)
        pairs[row] = load_label_pairs(volume, c->pair[row]);
    ints differences = first_of(pairs[0]) ^ second_of(pairs[0]);
    for (int row = 1; row < 4; row++)
        differences |= pairs[row] ^ pairs[0];
    /* Most points have the same label all around them. */
    if (c->all_inside && !any(differences != 0))
        return first_of(pairs[0]);

    /* Where no label scores, the lowest of the whole volume wins, so it stands in outside. */
    ints outside = int_lanes(v->has_outside_label ? v->outside_label : census->lowest);
    struct neighbours n;
    for (int corner = 0; corner < 8; corner++) {
        ints pair[2] = {first_of(pairs[corner / 2]), second_of(pairs[corner / 2])};
        n.inside[corner] = is_inside(c, corner);
        n.label[corner] = choose_ints(n.inside[corner], value_of(c, corner, pair), outside);
        n.weight[corner] = weight_of(c, corner);
    }
    differences = int_lanes(0);
    for (int corner = 0; corner < 8; corner++)
        differences |= n.label[corner] ^ outside;
    return any(differences != 0) ? vote(&n, nearest_label(&n, c), v, census) : outside;
}

KERNEL(resample_labels)(const struct sampling *sampling, const struct voting *voting,
                        const int16_t *volume, int16_t *out) {
    const struct sampling s = *sampling;
    const struct voting v = *voting;
    const int64_t voxels = (int64_t)s.size[0] * s.size[1] * s.size[2];
    const struct census census = take_census(volume, voxels, &v);

    struct corners run[RUN_VECTORS];
    for (int64_t start = 0; start < s.points; start += RUN_POINTS) {
        int vectors = find_run(&s, start, run);
        if (vectors == DECLINED)
            return DECLINED;
        prefetch_run(run, vectors, volume, sizeof *volume);
        int32_t labels[RUN_POINTS];
        for (int vector = 0; vector < vectors; vector++) {
            ints found = labels_at(volume, &run[vector], &v, &census);
            __builtin_memcpy(labels + vector * LANES, &found, sizeof found);
        }
        int count = s.points - start < RUN_POINTS ? s.points - start : RUN_POINTS;
        for (int point = 0; point < count; point++)
            out[start + point] = labels[point];
    }
    return DONE;
}
