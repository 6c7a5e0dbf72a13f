// A program: a model as a flat list of fused ops, which a device runs without knowing the model.
//
// Ops name weights and activations by their index in the program. Weight 0 stands for none. The
// program belongs to whoever built it, and must outlive the device that it is prepared on. Its
// structs have no padding, so that their bytes can be hashed.
#pragma once

#include "base/common.h"
#include "kernels/formats/formats.h"
#include "kernels/ops/recurrence.h"

enum {
    PAGE_TOKENS = 16,
    MAX_CACHE_GROUPS = 16,
    MAX_HEAD_SIZE = 512,
    NORM_PART_MULTIPLE = 8,
    MAX_EXPERTS = 512,
    MAX_CHOSEN_EXPERTS = 16,
    EXPERT_ROW_MULTIPLE = 16,
    MAX_ADAPTERS = 256,
};

// A matrix has one row for each output. A vector (a norm's scale, a bias, a frequency table) is
// F32. A weight of experts has their matrices or vectors one after another, and each of those has a
// multiple of EXPERT_ROW_MULTIPLE outputs.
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
    // output = weight[token] * scale + second_weight[position], or `by_part`: output +=
    // weight[part]
    OP_EMBED,
    // output (+)= norm(input) * weight + bias, of each part that is as wide as the weight. Several
    // parts are multiples of NORM_PART_MULTIPLE, and not in place.
    OP_NORM,
    // output (+)= function(weight · input + bias)
    OP_MATMUL,
    // output = function(weight · input + bias) * (second_weight · input + second_bias)
    OP_GATED_MATMUL,
    // Rotates the queries (input) and keys by the frequencies (weight), if there are any, scales
    // what it rotates, and writes keys and values to the layer's pages. It may spoil both, and
    // mixes the queries if keys are codes. A long run takes the frequencies of second_weight, if
    // there is one.
    OP_STORE_KV,
    // output = softmax(scale * input · keys) · values. A weight has a sink for each head: one more
    // score, which is not scaled and has no value.
    OP_ATTENTION,
    // output = the input's rows that the batch wants an output for, or what their runs pool to
    OP_SELECT_ROWS,
    // The batch's samples, from the logits (input).
    OP_SAMPLE,
    // output = function(output) * input, from its channel `offset` on. An input of one channel, or
    // a
    // weight of one in its place, multiplies them all. The function takes no scale.
    OP_MULTIPLY,
    // Chooses the experts with the largest logits (input); ties go to the lower one, and a NaN is
    // last. The output has their numbers in that order, and then their shares: the softmax, times
    // weight[expert] if there is a weight. A NaN among the logits spoils every share.
    OP_ROUTE,
    // A gated matmul by each expert of `routes`. The output has a part for each, in their order.
    OP_EXPERT_UP,
    // output (+)= the sum of share * (weight · part + bias) over the experts of `routes`, in their
    // order. Each part of the input is rounded by itself.
    OP_EXPERT_DOWN,
    // output = silu(the sum of weight[tap] * input, over the last TAP_COUNT positions), for each
    // channel. The weight is [tap][channel], the oldest first. Not in place.
    OP_CONVOLVE,
    // The gated delta rule of recurrence.h. The input has the heads of queries, of keys and of
    // values; `decays`, `gains`, the weight (rate) and the bias have a number for each value head.
    OP_DELTA,
    // output (+)= weight[adapter] · input, only in the rows that have an adapter. The weight is
    // F16,
    // and laid out like one of experts.
    OP_ADAPT,
    // These two end and start a stage, if the program is one device's share of another. The first
    // puts the input in its mailbox. The second takes the output from there.
    OP_SEND,
    OP_RECEIVE,
    OP_KIND_COUNT,
} OpKind;

extern const char *const OP_NAMES[OP_KIND_COUNT];

typedef enum { NORM_RMS, NORM_LAYER } NormKind;
typedef enum {
    FUNCTION_NONE,
    FUNCTION_SILU,
    FUNCTION_GELU_TANH,
    FUNCTION_SIGMOID,
    FUNCTION_SOFT_CAP, // scale * tanh(x / scale)
    // Only for a gate: y * sigmoid(CLAMPED_GATE_SLOPE * y), where y = min(x, scale). What it
    // multiplies is clamped to ±scale, and has 1 added. A NaN stays one.
    FUNCTION_CLAMPED_GATE,
    FUNCTION_GELU, // x times the normal distribution's share below x
} Function;
#define CLAMPED_GATE_SLOPE 1.702f
// FUNCTION_GELU is x * sigmoid(x * GELU_SLOPE(x * x)), to within 7e-8: a minimax fit.
#define GELU_SLOPE(s)                                                                              \
    (1.59576843f +                                                                                 \
     (s) * (0.072668567f +                                                                         \
            (s) * (-6.6259968e-5f + (s) * (-1.10480323e-4f +                                       \
                                           (s) * (7.93821973e-6f + (s) * (-2.66892869e-7f +        \
                                                                          (s)*3.61123395e-9f))))))
// All but the first take a run that starts at position 0, and has one output.
typedef enum { POOLING_LAST, POOLING_FIRST, POOLING_MEAN } Pooling;
// Which channels a frequency rotates: 2i and 2i + 1, or i and i + the count of frequencies.
// Likewise, the value heads that share a key head of the delta rule: neighbours, or those that are
// the count of key heads apart.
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
    int layer;        // in `cache_layers`, or among those of the recurrence
    Pairing pairing;
    float scale;       // 0 stands for 1
    int queries_only;  // it stores nothing: the layer attends to an earlier one's keys and values
    int offset;        // of a multiplication
    int among_chosen;  // a route's softmax leaves the other experts out
    int routes;        // an activation, which the latest OP_ROUTE has written
    int decays, gains; // activations
    int is_direct;     // a hand-over goes from card to card, and past the mailboxes
    int by_part;       // of an embedding, which then accumulates
    Pooling pooling;
} Op;

typedef struct {
    const Op *ops;
    const Weight *weights;
    const Activation *activations;
    const CacheLayer *cache_layers;
    CacheGroup groups[MAX_CACHE_GROUPS];
    int op_count, weight_count, activation_count, cache_layer_count, group_count;
    Recurrence recurrence; // without layers if there is none
    int more_page_strips;  // a page has room for so many of its strips beyond the first
    int short_context;     // the runs of a sequence with more tokens are long; 0 if none is
} Program;

// A matmul rounds its input to int8 in blocks as wide as its weight's, with one scale for each:
// scale = largest magnitude / 127, code = rint(value * (127 / largest magnitude)). A block whose
// largest magnitude is below this is all zeroes. Float weights take their input as it is.
#define INPUT_SMALLEST_MAGNITUDE 0x1p-100f

// Puts each group's layers one after another in a page. Returns the size of a page, which also
// holds a strip of a recurrent state, and fills `offsets` with each layer's place unless it is
// NULL.
size_t program_lay_out_page(const Program *program, size_t (*layer_bytes)(const CacheLayer *layer),
                            size_t *offsets);

static inline bool op_is_expert(const Op *op) {
    return op->kind == OP_EXPERT_UP || op->kind == OP_EXPERT_DOWN;
}

static inline bool op_is_gated(const Op *op) {
    return op->kind == OP_GATED_MATMUL || op->kind == OP_EXPERT_UP;
}

// Those of experts included.
static inline bool op_is_matmul(const Op *op) {
    return op->kind == OP_MATMUL || op->kind == OP_GATED_MATMUL || op_is_expert(op);
}

// The sizes of an op of experts, or of adapters.
typedef struct {
    int count, chosen_count;
    int row_count; // of each one's matrix
} Experts;

static inline Experts op_experts(const Program *program, const Op *op) {
    int chosen_count = op->kind == OP_ADAPT ? 1 : program->activations[op->routes].width / 2;
    int row_count = program->activations[op->output].width;
    if (op->kind == OP_ADAPT) row_count = ROUND_UP(row_count, EXPERT_ROW_MULTIPLE);
    if (op->kind == OP_EXPERT_UP) row_count /= chosen_count;
    return (Experts){program->weights[op->weight].row_count / row_count, chosen_count, row_count};
}

// The weight that OP_STORE_KV rotates a run by.
static inline int op_frequencies(const Op *op, bool is_long) {
    return is_long && op->second_weight ? op->second_weight : op->weight;
}

static inline float op_scale(const Op *op) {
    return op->scale ? op->scale : 1;
}

static inline bool op_writes(const Op *op, int activation) {
    return op->kind != OP_STORE_KV && op->kind != OP_SAMPLE && op->kind != OP_SEND &&
           op->output == activation;
}

enum { OP_MOST_INPUTS = 3 };

// Lists the activations that an op reads, and returns how many.
int op_list_inputs(const Op *op, int inputs[OP_MOST_INPUTS]);

static inline size_t weight_bytes(const Weight *weight) {
    return (size_t)weight->row_count * format_row_bytes(weight->format, (size_t)weight->width);
}

// The first position that a token at `position` sees.
SHARED int group_first_visible(const CacheGroup *group, int position) {
    return group->window && position >= group->window ? position - group->window + 1 : 0;
}

// The head of queries and keys that a value head of OP_DELTA takes.
SHARED int delta_key_head(const Recurrence *shape, Pairing pairing, int value_head) {
    return pairing == PAIRING_HALVES
               ? value_head % shape->key_head_count
               : value_head / (shape->value_head_count / shape->key_head_count);
}
