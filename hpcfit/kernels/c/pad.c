/* Padding volumes with a constant, in one pass that writes each byte once. */
#include "vector.h"

/* `_Padding` in volumes.py has the same fields. The three axes are planes, rows and bytes. */
struct padding {
    int64_t channels;
    int64_t size[3];
    int64_t before[3];
    int64_t padded[3];
    int64_t stride[3]; /* The bytes between the volume's channels, planes and rows. */
};

/* memmove and not memcpy, of which glibc has an old and slow version under the same name. */
void *memmove(void *to, const void *from, __SIZE_TYPE__ bytes);

/* `blank` is one padded row that has only the constant. */
KERNEL(pad)(const struct padding *p, const char *volume, const char *blank, char *out) {
    const int64_t left = p->before[2], data = p->size[2], row = p->padded[2];
    for (int64_t channel = 0; channel < p->channels; channel++)
        for (int64_t z = -p->before[0]; z < p->padded[0] - p->before[0]; z++)
            for (int64_t y = -p->before[1]; y < p->padded[1] - p->before[1]; y++, out += row) {
                if (z < 0 || z >= p->size[0] || y < 0 || y >= p->size[1]) {
                    memmove(out, blank, row);
                    continue;
                }
                int64_t at = channel * p->stride[0] + z * p->stride[1] + y * p->stride[2];
                memmove(out, blank, left);
                memmove(out + left, volume + at, data);
                memmove(out + left + data, blank, row - left - data);
            }
    return DONE;
}
