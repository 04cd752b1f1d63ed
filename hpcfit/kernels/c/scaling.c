/* torchvision's `to_tensor` and `normalize`, each in one pass. */
#include "pixels.h"

/* Writes each channel as a plane of floats between 0 and 1. */
KERNEL(to_planes)(const struct image *in, float *out) {
    const int64_t width = in->width, plane = width * in->height, channels = in->channels;
    for (int64_t y = 0; y < in->height; y++, out += width) {
        const uint8_t *row = in->rows[y];
        FOR_STEPS(x, width, LANES) {
            words pixels = channels == 1 ? (words)load_bytes(row + x) : load_words(row + 4 * x);
            for (int channel = 0; channel < channels; channel++)
                store(out + channel * plane + x, to_floats(byte_of(pixels, channel)) / 255, LANES);
        }
    }
    return DONE;
}

/* The values of up to four channels take turns, and so repeat their order within three vectors. */
#define PERIOD (3 * LANES)

static void normalize_run(const float *in, float *out, int64_t count, const float *means,
                          const float *deviations, int channels) {
    float mean[PERIOD], deviation[PERIOD];
    for (int at = 0; at < PERIOD; at++)
        mean[at] = means[at % channels], deviation[at] = deviations[at % channels];
    int64_t done = 0;
    for (; done + PERIOD <= count; done += PERIOD)
        for (int at = 0; at < PERIOD; at += LANES) {
            floats centred = load(in + done + at) - load(mean + at);
            store(out + done + at, centred / load(deviation + at), LANES);
        }
    for (int at = 0; done + at < count; at++)
        out[done + at] = (in[done + at] - mean[at]) / deviation[at];
}

/* `statistics` has each channel's mean, and then each one's standard deviation. */
KERNEL(normalize)(const float *in, float *out, int64_t pixels, int64_t channels,
                  int64_t channels_last, const float *statistics) {
    const float *means = statistics, *deviations = statistics + channels;
    if (channels_last)
        normalize_run(in, out, pixels * channels, means, deviations, channels);
    else
        for (int64_t c = 0; c < channels; c++)
            normalize_run(in + c * pixels, out + c * pixels, pixels, means + c, deviations + c, 1);
    return DONE;
}
