// A program: a model as a flat list of fused ops, which a device runs without knowing the model.
//
// Ops name weights and activations by their index in the program. Weight 0 stands for none. The
// program belongs to whoever built it, and must outlive the device that it is prepared on. Its
// structs have no padding, so that their bytes can be hashed.
#pragma once

#include "kernels/formats.h"

enum {
    PAGE_TOKENS = 16,
    MAX_CACHE_GROUPS = 8,
    MAX_HEAD_SIZE = 512,
    NORM_PART_MULTIPLE = 8,
};

// A matrix has one row for each output. A vector (a norm's scale, a bias, a frequency table) is
// F32.
typedef struct {
    enum { WEIGHT_MATRIX, WEIGHT_VECTOR } kind;
    Format format;
    int row_count, width;
} Weight;

// A row of floats for each row of the batch or, if `selected`, for each of its outputs.
typedef struct {
    int width;
    int selected;
} Activation;

// The layers of a group share a page table. The pages of all groups have one size and one pool.
typedef struct {
    int window; // how many positions a token sees, its own included; 0 for all of them
} CacheGroup;

// How keys or values are kept: as halves, or as the codes of codes.h. From widest to narrowest.
typedef enum { CACHE_F16, CACHE_Q8, CACHE_Q6, CACHE_Q4, CACHE_TYPE_COUNT } CacheType;

extern const char *const CACHE_TYPE_NAMES[CACHE_TYPE_COUNT];

typedef struct {
    int group;
    int head_count, kv_head_count;
    uint16_t head_size;
    uint8_t key_type, value_type; // each a CacheType
} CacheLayer;

typedef enum {
    OP_EMBED,        // output = weight[token] * scale + second_weight[position]
    OP_NORM,         // output (+)= norm(input) * weight + bias, of each part that is as wide as the
                     // weight; several parts are multiples of NORM_PART_MULTIPLE, and not in place
    OP_MATMUL,       // output (+)= function(weight · input + bias)
    OP_GATED_MATMUL, // output = function(weight · input + bias) * (second_weight · input +
                     // second_bias)
    OP_STORE_KV,     // rotates the queries (input) and keys by the frequencies (weight), if there
                     // are any, scales what it rotates, and writes keys and values to the layer's
                     // pages; it may spoil both, and mixes the queries if keys are codes
    OP_ATTENTION,    // output = softmax(scale * input · keys) · values
    OP_SELECT_ROWS,  // output = the input's rows that the batch wants an output for
    OP_SAMPLE,       // the batch's samples, from the logits (input)
    OP_KIND_COUNT,
} OpKind;

extern const char *const OP_NAMES[OP_KIND_COUNT];

typedef enum { NORM_RMS, NORM_LAYER } NormKind;
typedef enum { FUNCTION_NONE, FUNCTION_SILU, FUNCTION_GELU_TANH } Function;
// Which channels a frequency rotates: 2i and 2i + 1, or i and i + the count of frequencies.
typedef enum { PAIRING_ADJACENT, PAIRING_HALVES } Pairing;

typedef struct {
    OpKind kind;
    int selected; // runs on the batch's outputs, not on all of its rows
    int input, output;
    int weight, bias, second_weight, second_bias;
    Function function;
    int accumulate; // adds to the output: the residual connection
    NormKind norm;
    float epsilon;
    int keys, values; // activations
    int layer;        // in `cache_layers`
    Pairing pairing;
    float scale; // 0 stands for 1
} Op;

typedef struct {
    const Op *ops;
    const Weight *weights;
    const Activation *activations;
    const CacheLayer *cache_layers;
    CacheGroup groups[MAX_CACHE_GROUPS];
    int op_count, weight_count, activation_count, cache_layer_count, group_count;
} Program;

// A matmul rounds its input to int8 in blocks as wide as its weight's, with one scale for each:
// scale = largest magnitude / 127, code = rint(value * (127 / largest magnitude)). A block whose
// largest magnitude is below this is all zeroes. Float weights take their input as it is.
#define INPUT_SMALLEST_MAGNITUDE 0x1p-100f

// Puts each group's layers one after another in a page. Returns the size of a page, in the unit of
// `layer_size`, and fills `offsets` with each layer's place unless it is NULL.
size_t program_lay_out_page(const Program *program, size_t (*layer_size)(const CacheLayer *layer),
                            size_t *offsets);

static inline bool op_is_matmul(const Op *op) {
    return op->kind == OP_MATMUL || op->kind == OP_GATED_MATMUL;
}

static inline float op_scale(const Op *op) {
    return op->scale ? op->scale : 1;
}

static inline bool op_writes(const Op *op, int activation) {
    return op->kind != OP_STORE_KV && op->kind != OP_SAMPLE && op->output == activation;
}

static inline size_t weight_bytes(const Weight *weight) {
    return (size_t)weight->row_count * format_row_bytes(weight->format, (size_t)weight->width);
}

// The first position that a token at `position` sees.
SHARED int group_first_visible(const CacheGroup *group, int position) {
    return group->window && position >= group->window ? position - group->window + 1 : 0;
}
