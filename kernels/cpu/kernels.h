// The inner loops, which simd/ compiles once for each instruction set. They are pure functions on
// the caller's memory.
//
// A row of floats has room up to the next multiple of 16. Kernels may write there, and what they
// read there never reaches a result.
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/layout.h"

enum { CACHE_LINE_BYTES = 64 };

enum {
    MATMUL_TASK_ROWS = 128, // batch rows that share one unpacking of the weights
    MATMUL_TASK_PANELS = 4, // panels that share one read of those rows
    MOST_TILE_PANELS = 2,   // that a kernel takes at once, for several rows
};

typedef Lanes PanelSums[MATMUL_TASK_ROWS];

// sums[panel][row] += each quantized panel times the row's inputs, from `start` up to `end`. The
// sums have room for whole tiles of panels.
typedef struct {
    Format format;
    const uint8_t *panels;
    size_t stride; // from one panel to the next
    int panel_count, row_count;
    int start, end;    // the first starts a slab
    const Slab *slabs; // [slab from `start` on][row]
    size_t slab_stride;
    PanelSums *sums;
} Product;

// One KV head's keys or values in consecutive pages.
typedef struct {
    CacheType type;
    int size, page_count; // the first is the head's
    const uint8_t *const *heads;
    size_t offset; // from each of `heads`
    // To fetch into the cache meanwhile: one for each page, of which some may be NULL.
    const uint8_t *const *upcoming;
} HeadPages;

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
    int row_panel_count; // that stream side by side past a single row; a power of two

    // sums[row] += vectors[i] * scalars[row * stride + i], for i from 0 to `depth` in turn, where
    // vectors[i] is 16 numbers in a float format.
    void (*multiply_floats)(Format format, const void *vectors, int depth, const float *scalars,
                            size_t stride, int row_count, Lanes *sums);
    void (*multiply_codes)(const Product *product);
    // Rounds `width` inputs, at most a slab's.
    void (*round_slab)(Form form, const float *values, int width, Slab *slab);
    // Ends a matmul for one panel: the op's bias, function, gate and residual. Biases may be NULL.
    void (*finish_panel)(const Op *op, const Lanes *sums, const float *bias,
                         const Lanes *second_sums, const float *second_bias, int row_count,
                         float *output, size_t stride);

    void (*norm)(const Op *op, const float *input, int width, const float *scale, const float *bias,
                 float *output);
    // The function of each value, by a factor each, or all by the first.
    void (*multiply)(Function function, float *values, int width, const float *factors,
                     bool is_single);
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
    // Scores and shares are [query][SPAN_PAGES], and sums [query][result_size]. Queries are
    // [query][channel] for halves, and [query][group] for codes.
    void (*score_halves)(const HeadPages *keys, const float *queries, int query_count,
                         Lanes *scores);
    void (*score_codes)(const HeadPages *keys, const QueryGroup *queries, int query_count,
                        Lanes *scores);
    // Adds the values of the tokens from `first` up to `end`, counted from the first page's start.
    void (*sum_halves)(const HeadPages *values, int first, int end, const Lanes *shares,
                       int query_count, Lanes *sums);
    // Fills the sums, from all tokens. A share of 0 adds nothing, even of a NaN.
    void (*sum_codes)(const HeadPages *values, const Lanes *shares, int query_count, Lanes *sums);

    // One position of OP_CONVOLVE. Each tap's weights lie `stride` after those of the one before.
    void (*convolve)(const float *const inputs[TAP_COUNT], const float *taps, size_t stride,
                     int width, float *output);
    // What makes a query or key of the delta rule a unit vector.
    float (*inverse_length)(const float *head, int size);
    // For the strip of the head's value channels from `channel` on. It may be in place.
    void (*delta_step)(const DeltaStep *step, int size, int channel, const Lanes *before,
                       Lanes *after);

    // These take `count` groups of 16.
    // The largest that is not NaN.
    float (*maximum)(const Lanes *values, int count);
    // weights = exp((values - maximum) * factor), which may be in place. Returns their sum, which a
    // NaN spoils.
    float (*weigh)(const Lanes *values, int count, float maximum, float factor, Lanes *weights);
    // into = into * into_factor + from * from_factor
    void (*blend)(Lanes *into, float into_factor, const Lanes *from, float from_factor, int count);

    // Sets to -infinity each of `count` times 16 values whose bit is clear.
    void (*mask)(Lanes *values, const uint32_t *bits, int count);

    // For measuring the machine. The two loops return how many multiply-adds they did.
    void (*read_memory)(const void *memory, size_t size_bytes, bool is_one_stream);
    uint64_t (*loop_int8)(int iteration_count);
    uint64_t (*loop_floats)(int iteration_count);
};

extern const CpuKernels CPU_KERNELS_AVX512, CPU_KERNELS_AVX512BW, CPU_KERNELS_AVXVNNI,
    CPU_KERNELS_AVX2, CPU_KERNELS_I8MM, CPU_KERNELS_NEON, CPU_KERNELS_PORTABLE;
void cpu_amend_for_amx(CpuKernels *kernels);
