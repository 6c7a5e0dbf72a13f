// Each axis is a pass of its own, across first, and each ends in bytes. An output is the sum of
// nearby inputs, weighed by a filter that is widened when the picture shrinks. The bytes are those
// of Pillow 12.
#include "engine/media/resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

enum {
    FRACTION_BITS = 22, // of a weight
    BLOCK = 48,         // bytes that are summed side by side: one pixel from each of 16 rows
    BAND_ROWS = BLOCK / 3,
};

// The inputs of each output along one axis.
typedef struct {
    int stride; // of `weights`
    int *firsts, *counts;
    int32_t *weights;
} Taps;

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static int filter_radius(Filter filter) {
    return filter == FILTER_LANCZOS ? 3 : filter == FILTER_BICUBIC ? 2 : 1;
}

// The cubic is Keys's, with a = -1/2.
static double filter_at(Filter filter, double x) {
    x = fabs(x);
    if (x >= filter_radius(filter)) return 0;
    if (filter == FILTER_LANCZOS) return sinc(x) * sinc(x / 3);
    if (filter == FILTER_BILINEAR) return 1 - x;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

static bool taps_find(Taps *taps, int from, int to, Filter filter, Arena *arena) {
    double step = (double)from / to, widening = fmax(step, 1),
           radius = filter_radius(filter) * widening;
    int stride = 2 * (int)ceil(radius) + 1;
    *taps = (Taps){stride, ARENA_NEW(arena, int, to), ARENA_NEW(arena, int, to),
                   ARENA_NEW(arena, int32_t, (size_t)to * stride)};
    double *shares = ARENA_NEW(arena, double, stride);
    if (!taps->firsts || !taps->counts || !taps->weights || !shares) return false;
    for (int output = 0; output < to; output++) {
        double centre = (output + 0.5) * step, total = 0;
        int first = taps->firsts[output] = MAX(0, (int)(centre - radius + 0.5));
        int count = taps->counts[output] = MIN(from, (int)(centre + radius + 0.5)) - first;
        for (int i = 0; i < count; i++)
            total += shares[i] = filter_at(filter, (first + i - centre + 0.5) * (1 / widening));
        for (int i = 0; i < count; i++)
            taps->weights[(size_t)output * stride + i] =
                (int32_t)lround(ldexp(shares[i] / total, FRACTION_BITS));
    }
    return true;
}

// One output for each of BLOCK columns of bytes, whose rows lie `stride` apart. With its fixed
// count, the compiler makes vectors of it. Clones are chosen before ThreadSanitizer has started.
#if defined __x86_64__ && !defined __SANITIZE_THREAD__
__attribute__((target_clones("avx2", "default")))
#endif
static void
sum_block(const Taps *taps, int output, const uint8_t *inputs, size_t stride,
          uint8_t *restrict bytes) {
    const int32_t *weights = taps->weights + (size_t)output * taps->stride;
    int32_t sums[BLOCK];
    for (int k = 0; k < BLOCK; k++) sums[k] = 1 << (FRACTION_BITS - 1);
    inputs += taps->firsts[output] * stride;
    for (int i = 0; i < taps->counts[output]; i++, inputs += stride) {
        for (int k = 0; k < BLOCK; k++) sums[k] += inputs[k] * weights[i];
    }
    for (int k = 0; k < BLOCK; k++) bytes[k] = (uint8_t)MIN(MAX(sums[k] >> FRACTION_BITS, 0), 255);
}

// A band of rows is first laid out column by column in `band`.
static void resize_across(const Taps *taps, const uint8_t *pixels, Size from, uint8_t *band,
                          uint8_t *rows, size_t stride, int width) {
    for (int first = 0; first < from.height; first += BAND_ROWS) {
        int count = MIN(BAND_ROWS, from.height - first);
        for (int row = 0; row < count; row++) {
            for (int x = 0; x < from.width; x++, pixels += 3)
                memcpy(band + x * BLOCK + 3 * row, pixels, 3);
        }
        for (int x = 0; x < width; x++) {
            uint8_t bytes[BLOCK];
            sum_block(taps, x, band, BLOCK, bytes);
            for (int row = 0; row < count; row++)
                memcpy(rows + (first + row) * stride + 3 * x, bytes + 3 * row, 3);
        }
    }
}

static void resize_down(const Taps *taps, const uint8_t *rows, size_t stride, uint8_t *resized,
                        Size to) {
    size_t row_bytes = 3 * (size_t)to.width;
    for (int y = 0; y < to.height; y++, resized += row_bytes) {
        for (size_t start = 0; start < row_bytes; start += BLOCK) {
            uint8_t bytes[BLOCK];
            sum_block(taps, y, rows + start, stride, bytes);
            memcpy(resized + start, bytes, MIN(BLOCK, row_bytes - start));
        }
    }
}

bool resize(const uint8_t *pixels, Size from, uint8_t *resized, Size to, Filter filter) {
    Arena arena = {0};
    Taps across, down;
    size_t stride = ROUND_UP(3 * (size_t)to.width, BLOCK);
    uint8_t *band = arena_allocate(&arena, from.width, BLOCK),
            *rows = arena_allocate(&arena, from.height, stride);
    bool ok = band && rows && taps_find(&across, from.width, to.width, filter, &arena) &&
              taps_find(&down, from.height, to.height, filter, &arena);
    if (ok) {
        resize_across(&across, pixels, from, band, rows, stride, to.width);
        resize_down(&down, rows, stride, resized, to);
    }
    arena_free(&arena);
    return ok;
}
