// A program: a model as a flat list of fused ops, which a device runs without knowing the model.
//
// Entry 0 of its weights and of its activations is empty. The program belongs to whoever built it,
// and must outlive the device that it is prepared on.
//
// An activation is a buffer: once its values have been read for the last time, any later op may
// write others there. So an op relies on nothing that it finds in its output, or past a row's end.
#pragma once

#include "base/common.h"
#include "kernels/formats/formats.h"
#include "kernels/ops/ops.h"
#include "kernels/ops/recurrence.h"

enum {
    PAGE_TOKENS = 16,
    MAX_CACHE_GROUPS = 16,
    MAX_HEAD_SIZE = 512,
    LATENT_MULTIPLE = 64,
    MAX_LATENT_KEY_SIZE = 64, // the `head_size` of a layer that has a latent
    NORM_PART_MULTIPLE = 8,
    MAX_EXPERTS = 512,
    MAX_CHOSEN_EXPERTS = 32,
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
    // Only of 16-bit floats in OP_MATMUL and OP_GATED_MATMUL: they and their inputs may be rounded
    // to integers of 12 bits or more, with a scale for each 256.
    bool may_round;
} Weight;

// A row of floats for each row of the batch or, if `selected`, for each of its outputs.
typedef struct {
    int width;
    int selected;
} Activation;

// The layers of a group share a page table. The pages of all groups have one size and one pool.
typedef struct {
    int window; // how many positions a token sees, its own included; 0 for all of them
    // The same for those from its own on, in a run that is not causal. 0 stands for the window.
    int reach;
    // If not 0, the pages hold a *memory* of so many positions, such as an encoder's keys and
    // values, and attention to its layers is cross-attention: wherever a row stands, it sees the
    // first `memory_count` of its run. Such a group is the program's last. It has no window, and
    // its layers have halves, and no latent, cap or distance bias.
    int memory_size;
} CacheGroup;

enum { REACH_ALL = 1 << 20 };

SHARED int group_reach(const CacheGroup *group) {
    return group->reach ? group->reach : group->window;
}

// How keys or values are kept: as halves, or as the codes of codes.h. From widest to narrowest.
typedef enum { CACHE_F16, CACHE_Q8, CACHE_Q6, CACHE_Q4, CACHE_TYPE_COUNT } CacheType;

extern const char *const CACHE_TYPE_NAMES[CACHE_TYPE_COUNT];

typedef struct {
    int group;
    int head_count, kv_head_count;
    uint16_t head_size;
    uint8_t key_type, value_type; // each a CacheType
    // Latent attention has one KV head of halves. Its keys are the rotated channels, and its values
    // the latent, which is so wide: a multiple of LATENT_MULTIPLE up to MAX_HEAD_SIZE. Otherwise 0.
    // Such a layer has no window, and its ops have no cap, distance bias or temperatures.
    int latent_size;
} CacheLayer;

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
    // If not 0, the ops from here on are a second pass: a drafter's, which ends in its own
    // OP_SAMPLE, or that of the encoder which writes the memory. A batch goes through one pass.
    // They may share weights, activations and state.
    int second_pass_op;
} Program;

// One past the last op of the pass that has this one.
static inline int program_pass_end(const Program *program, int op) {
    return op < program->second_pass_op ? program->second_pass_op : program->op_count;
}

// The positions of its memory, or 0 if it has none.
static inline int program_memory_size(const Program *program) {
    return program->group_count ? program->groups[program->group_count - 1].memory_size : 0;
}

// A matmul rounds its input to int8 in blocks as wide as its weight's, with one scale for each:
// scale = largest magnitude / 127, code = rint(value * (127 / largest magnitude)). A block whose
// largest magnitude is below this is all zeroes. Float weights take their input as it is, though a
// device may round it to BF16 for weights of that type.
#define INPUT_SMALLEST_MAGNITUDE 0x1p-100f

// Puts each group's layers one after another in a page. Returns the size of a page, which also
// holds a strip of a recurrent state, and fills `offsets` with each layer's place unless it is
// NULL.
size_t program_lay_out_page(const Program *program, size_t (*layer_bytes)(const CacheLayer *layer),
                            size_t *offsets);

// The sizes of an op of experts, or of adapters. Heads are experts that are all chosen.
typedef struct {
    int count, chosen_count;
    int row_count; // of each one's matrix
} Experts;

static inline Experts op_experts(const Program *program, const Op *op) {
    const Weight *matrix = &program->weights[op->matmul.matrix.weight];
    int row_count = program->activations[op->output].width;
    if (op->kind == OP_HEAD_MATMUL) {
        int head_count = program->activations[op->input].width / matrix->width;
        return (Experts){head_count, head_count, row_count / head_count};
    }
    int chosen_count = op->kind == OP_ADAPT ? 1 : program->activations[op->matmul.routes].width / 2;
    if (op->kind == OP_ADAPT) row_count = ROUND_UP(row_count, EXPERT_ROW_MULTIPLE);
    if (op->kind == OP_EXPERT_UP || op->kind == OP_EXPERT_PLAIN_UP) row_count /= chosen_count;
    return (Experts){matrix->row_count / row_count, chosen_count, row_count};
}

// The weight that OP_STORE_KV rotates a run by.
static inline int op_frequencies(const Op *op, bool is_long) {
    const StoreKvOp *store = &op->store_kv;
    return is_long && store->long_frequencies ? store->long_frequencies : store->frequencies;
}

// The name of the format of the op's first weight, or "" if it has none.
const char *op_format_name(const Program *program, const Op *op);

static inline size_t weight_bytes(const Weight *weight) {
    return (size_t)weight->row_count * format_row_bytes(weight->format, (size_t)weight->width);
}

// The first position that a token at `position` sees.
SHARED int group_first_visible(const CacheGroup *group, int position) {
    return group->window && position >= group->window ? position - group->window + 1 : 0;
}

// Of one head's values, and of its output.
SHARED int cache_value_size(const CacheLayer *layer) {
    return layer->latent_size ? layer->latent_size : layer->head_size;
}

// The head of queries and keys that a value head of OP_DELTA takes.
SHARED int delta_key_head(const Recurrence *shape, Pairing pairing, int value_head) {
    return pairing == PAIRING_HALVES
               ? value_head % shape->key_head_count
               : value_head / (shape->value_head_count / shape->key_head_count);
}
