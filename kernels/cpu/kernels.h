// The inner loops, which simd/ compiles once for each instruction set. They are pure functions on
// the caller's memory.
//
// A row of floats has room up to the next multiple of 16. Kernels may write there, and what they
// read there never reaches a result.
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/layout.h"

enum { CACHE_LINE_BYTES = 64, FETCH_STREAMS = 4 };

// Weights to fetch into the cache during other work, in rounds of one line from each stream. Memory
// serves several streams a quarter faster than one.
typedef struct {
    const uint8_t *streams[FETCH_STREAMS];
    int step_bytes, round_count;
} Upcoming;

// One KV head's keys or values in consecutive pages, as codes.
typedef struct {
    CacheType type;
    int group_count, page_count;
    const uint8_t *const *heads;
    size_t offset; // from each of `heads`
    // To fetch into the cache meanwhile: one for each page, of which some may be NULL.
    const uint8_t *const *upcoming;
} CodedPages;

// One position of one value head of the delta rule.
typedef struct {
    const float *query, *key, *value;
    float *output;
    float query_factor, key_factor; // what the first two still have to be multiplied by
    float decay, gain;
} DeltaStep;

struct CpuKernels {
    // Changes whenever a kernel's bits do: a test holds it to known logits.
    const char *numerics;

    // sums[row] += vectors[i] * scalars[row * stride + i], for i from 0 to `depth` in turn, where
    // vectors[i] is 16 numbers in a float format. Float matmuls and attention are all made of this.
    void (*multiply_floats)(Format format, const void *vectors, int depth, const float *scalars,
                            size_t stride, int row_count, Lanes *sums);
    // sums[row] += one slab of a quantized panel, `width` wide, times slabs[row].
    void (*multiply_slab)(Format format, const uint8_t *packed, int width, const Slab *slabs,
                          int row_count, Lanes *sums, const Upcoming *upcoming);
    // Rounds `width` inputs, at most a slab's.
    void (*round_slab)(Form form, const float *values, int width, Slab *slab);
    // Ends a matmul for one panel: the op's bias, function, gate and residual. Biases may be NULL.
    void (*finish_panel)(const Op *op, const Lanes *sums, const float *bias,
                         const Lanes *second_sums, const float *second_bias, int row_count,
                         float *output, size_t stride);

    void (*norm)(const Op *op, const float *input, int width, const float *scale, const float *bias,
                 float *output);
    // By a factor each, or all by the first.
    void (*multiply)(float *values, int width, const float *factors, bool is_single);
    // Rotates `count` pairs of a head's channels, by angles given for each channel: its cosine, and
    // its sine with the sign that the channel's partner takes.
    void (*rotate)(Pairing pairing, const float *cosines, const float *sines, int count,
                   float *head);
    void (*to_halves)(const float *values, int count, uint16_t *halves);

    // The Hadamard transform of each `width` of `count` values, times `factor`.
    void (*mix)(float *values, int count, int width, float factor);
    // Finds a group's codes as codes.h describes, and returns their scale.
    uint16_t (*fit)(CacheType type, const float *values, const float *guide, int8_t *codes);
    void (*round_queries)(CacheType type, const float *values, int group_count, QueryGroup *groups);
    // Fills scores[page][query], from queries[query][group].
    void (*score_codes)(const CodedPages *keys, const QueryGroup *queries, int query_count,
                        Lanes *scores);
    // Fills sums[panel][query], from shares[page][query]. A share of 0 adds nothing, even of a NaN.
    void (*sum_codes)(const CodedPages *values, const Lanes *shares, int query_count, Lanes *sums);

    // One position of OP_CONVOLVE. Each tap's weights lie `stride` after those of the one before.
    void (*convolve)(const float *const inputs[TAP_COUNT], const float *taps, size_t stride,
                     int width, float *output);
    // What makes a query or key of the delta rule a unit vector.
    float (*inverse_length)(const float *head, int size);
    // For the strip of the head's value channels from `channel` on. It may be in place.
    void (*delta_step)(const DeltaStep *step, int size, int channel, const Lanes *before,
                       Lanes *after);

    // These take `count` groups of 16, which lie `stride` groups apart.
    // The largest that is not NaN.
    float (*maximum)(const Lanes *values, size_t stride, int count);
    // weights = exp((values - maximum) * factor), which may be in place. Returns their sum, which a
    // NaN spoils.
    float (*weigh)(const Lanes *values, size_t stride, int count, float maximum, float factor,
                   Lanes *weights);
    // into = into * into_factor + from * from_factor
    void (*blend)(Lanes *into, float into_factor, const Lanes *from, float from_factor,
                  size_t stride, int count);

    // Sets to -infinity each of `count` times 16 values whose bit is clear.
    void (*mask)(Lanes *values, const uint32_t *bits, int count);

    // For measuring the machine. The two loops return how many multiply-adds they did.
    void (*read_memory)(const void *memory, size_t size_bytes);
    uint64_t (*loop_int8)(int iteration_count);
    uint64_t (*loop_floats)(int iteration_count);
};

extern const CpuKernels CPU_KERNELS_AVX512, CPU_KERNELS_AVX512BW, CPU_KERNELS_AVX2,
    CPU_KERNELS_PORTABLE;
