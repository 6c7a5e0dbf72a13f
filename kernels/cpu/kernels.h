// The inner loops, which simd/ compiles once for each instruction set. They are pure functions on
// the caller's memory.
//
// A row of floats has room up to the next multiple of 16. Kernels may write there, and what they
// read there never reaches a result.
#pragma once

#include "kernels/cpu/attention_kernels.h"
#include "kernels/cpu/bfloats.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/recurrence_kernels.h"

enum { CACHE_LINE_BYTES = 64 };

enum {
    MATMUL_TASK_ROWS = 128, // batch rows that share one unpacking of the weights
    MATMUL_TASK_PANELS = 4, // panels that share one read of those rows
    MOST_TASK_PANELS = 8,   // for a single row
    MOST_TILE_PANELS = 2,   // that a kernel takes at once, for several rows
};

typedef Lanes PanelSums[MATMUL_TASK_ROWS];

// sums[panel][row] += each quantized or BF16 panel times the row's inputs, from `start` up to
// `end`. The sums have room for whole tiles of panels.
typedef struct {
    Format format;
    const uint8_t *panels;
    size_t stride; // from one panel to the next
    int panel_count, row_count;
    int start, end;    // the first starts a slab
    const Slab *slabs; // [slab from `start` on][row]
    size_t slab_stride;
    PanelSums *sums;
    bool is_one_stream; // as in CpuKernels
    // For BF16, these stand for `panels` and `stride`, and the slabs are those of BfloatKernels.
    BfloatMatrix bfloats;
    int first_panel;
} Product;

typedef struct {
    size_t slab_bytes;
    // Rounds `width` inputs to BF16, at most a slab's.
    void (*round)(const float *values, int width, void *slab);
    void (*multiply)(const Product *product);
} BfloatKernels;

// The same for panels of F32 or F16, and `width` of their columns, which are added in turn.
typedef struct {
    Format format;
    const uint8_t *panels;
    const float *inputs;
    size_t panel_stride, input_stride;
    int panel_count, row_count, width;
    PanelSums *sums;
    size_t ahead_bytes; // from each weight to the one that takes its place in the next product
} FloatProduct;

// One matrix's sums for a panel and some rows, and that panel's part of its Affine, or NULL.
typedef struct {
    const Lanes *sums;
    const float *factors, *bias;
} PanelProduct;

struct CpuKernels {
    // Changes whenever a kernel's bits do: a test holds it to known logits. Where only the
    // products of BF16 are a variant's own, a plus and their name follow.
    const char *numerics;
    int row_panel_count; // in a task of a single row; a power of two
    // Whether few rows rather take one panel after another, and fetch into the first-level cache.
    bool is_one_stream;

    void (*multiply_floats)(const FloatProduct *product);
    void (*multiply_codes)(const Product *product);
    // Rounds `width` inputs, at most a slab's.
    void (*round_slab)(Form form, const float *values, int width, Slab *slab);
    BfloatKernels bfloats;
    // These two are NULL where floats are as fast. The second adds one slab's products to the sums,
    // which have room for whole tiles of panels.
    void (*round_shorts)(const float *values, int width, int limit, ShortSlab *slab);
    void (*multiply_shorts)(const uint8_t *panels, size_t stride, int panel_count, int width,
                            const ShortSlab *slabs, int row_count, PanelSums *sums);
    // Ends a matmul for one panel: the op's factors, bias, function, gate and residual.
    void (*finish_panel)(const Op *op, const PanelProduct *first, const PanelProduct *up,
                         int row_count, float *output, size_t stride);

    void (*norm)(const Op *op, const float *input, int width, const float *scale, const float *bias,
                 float *output);
    // The function of each value, by a factor each, or all by the first.
    void (*multiply)(Function function, float *values, int width, const float *factors,
                     bool is_single);
    // As OP_RESCALE. `scale` and `bias` may be NULL.
    void (*rescale)(const float *input, int width, const float *scale, const float *bias, float low,
                    float high, float *output);
    AttentionKernels attention;
    RecurrenceKernels recurrence;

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
// Whether this processor reads memory fastest as `is_one_stream` does.
bool cpu_prefers_one_stream(void);
extern const BfloatKernels BFLOAT_KERNELS_AVX512, BFLOAT_KERNELS_AMX;
void cpu_amend_for_amx(CpuKernels *kernels);
void cpu_amend_for_arm_bf16(CpuKernels *kernels);
