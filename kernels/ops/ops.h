// The kinds of op, the parameters of each, and the one table that says what each reads and writes.
// Cutting into stages, liveness and page roots know ops only through that table.
//
// An op names weights and activations by their index in its program. 0 stands for none.
//
// To add an op, give it a kind and parameters here, and a row of OPS in ops.c. Then give it a row
// in the table of each device: in reference/ops.c, in cpu/ops.c, and for all GPUs in gpu/plan.c. A
// new GPU kernel is listed in gpu/row_kernels.h or in gpu/launch.h.
#pragma once

#include <string.h>

#include "base/common.h"
#include "kernels/ops/enums.h"

typedef enum {
    OP_EMBED,
    OP_ADD_PART,
    OP_NORM,
    OP_MATMUL,
    OP_GATED_MATMUL,
    OP_STORE_KV,
    OP_ATTENTION,
    OP_SELECT_ROWS,
    OP_SAMPLE, // the batch's samples, from the logits (input)
    OP_MULTIPLY,
    OP_ROUTE,
    OP_EXPERT_UP,
    OP_EXPERT_DOWN,
    OP_CONVOLVE,
    OP_DELTA,
    OP_ADAPT,
    OP_EXPERT_PLAIN_UP,
    OP_HEAD_MATMUL,
    OP_PERMUTE,
    OP_SCAN,
    OP_PICTURE,
    OP_RESCALE,
    OP_SEND,
    OP_RECEIVE,
    OP_JOIN,
    OP_RECALL, // output = the input's row that row_recalled names, which an earlier batch wrote
    OP_SCORES,
    OP_KIND_COUNT,
} OpKind;

// A matrix or a norm's scale, and its bias if it has one.
typedef struct {
    int weight, bias;
    int factors; // only of a matrix: one for each output, which is multiplied before the bias
} Affine;

// OP_EMBED      output = table[token] * scale + positions[position]
// OP_ADD_PART   output += table[which text of a pair the token is in]
typedef struct {
    int table, positions;
    float scale; // 0 stands for 1
} EmbedOp;

// output (+)= norm(input) * weight + bias, of each part that is as wide as the weight. Several
// parts are multiples of NORM_PART_MULTIPLE, and not in place.
typedef struct {
    Affine scale;
    NormKind kind;
    float epsilon;
    int part_width; // if not 0, parts are so wide, and the weight is as wide as all of them
} NormOp;

// OP_MATMUL        output (+)= function(matrix · input)
// OP_GATED_MATMUL  output = function(matrix · input) * (up · input)
// OP_EXPERT_UP     the same by each expert of `routes`; the output has a part for each, in order
// OP_EXPERT_DOWN   output (+)= the sum of share * (matrix · part) over the experts of `routes`, in
//                  order. Each part of the input is rounded by itself.
// OP_EXPERT_PLAIN_UP  OP_EXPERT_UP without `up`: each part is function(matrix · input)
// OP_HEAD_MATMUL   each head of the output = its own matrix · that head of the input, which is
//                  rounded by itself. The weight is laid out like one of experts, with no bias.
// OP_ADAPT         output (+)= matrix[adapter] · input, only in the rows that have an adapter. The
//                  weight is F16, and laid out like one of experts.
typedef struct {
    Affine matrix, up;
    Function function;
    float limit; // of the function
    int routes;  // an activation, which the latest OP_ROUTE has written
} MatmulOp;

// Rotates the queries (output) and the keys, if there are frequencies, and writes keys and values
// to the layer's pages. It mixes the queries if keys are codes.
typedef struct {
    int layer;        // in the program's `cache_layers`
    int keys, values; // activations; none if the layer attends to an earlier one's
    int frequencies;
    int long_frequencies; // those of a long run, if they differ
    Pairing pairing;
    float magnitude; // multiplies what is rotated; 0 stands for 1
    // Whole queries are also multiplied by temperatures[position / period], or by its last one.
    int temperatures, period;
    // For each frequency, the Axis whose coordinate it turns by. Without them all take the
    // position.
    int axes;
} StoreKvOp;

// output = softmax(scores) · values, where
//
//     score = scale * (input · key + latent_queries · value)
//     score = cap * tanh(score / cap)
//     score += distance_bias[head][the key's position - the query's, clamped to the table]
//
// On a layer of a memory (see CacheGroup) this is cross-attention.
typedef struct {
    int layer; // in the program's `cache_layers`
    int sinks; // one more score for each head, which is not scaled and has no value
    float scale;
    float cap;          // 0 for none
    int distance_bias;  // a vector; each head has an odd count, and distance 0 in the middle
    int latent_queries; // an activation, if the layer has a `latent_size`
} AttentionOp;

// The scores of some heads of cross-attention, before the softmax, in the rows of runs that
// `wants_scores`. For the nth of `heads`, and each position below the run's `memory_count`:
//
//     output[offset + n * memory_size + position] = scale * (input · key)
//
// With `accumulate` the output's other channels stay as they are.
typedef struct {
    int layer;      // in the program's `cache_layers`
    unsigned heads; // a bit for each
    float scale;
    int offset;
} ScoresOp;

// output = the input's rows that the batch wants an output for, or what their runs pool to
typedef struct {
    Pooling pooling;
} SelectRowsOp;

// output = function(output) * input, from the input's channel `offset` on. An input of one channel,
// or a weight of one in its place, multiplies them all.
typedef struct {
    int weight;
    int offset;
    Function function; // its limit is 1
} MultiplyOp;

// Chooses the experts with the largest logits (input); ties go to the lower one, and a NaN is last.
// The output has their numbers in that order, and then their shares: the softmax, times
// scales[expert] if there are scales. A NaN among the logits spoils every share.
//
// With `is_sigmoid`, an expert's score is the sigmoid of its logit, and takes the softmax's place.
// Experts are then chosen by score + bias. If they form groups, only those groups count whose two
// best have the largest sums of that.
typedef struct {
    int scales;
    int among_chosen; // the shares of the chosen experts add up to 1, before `scales`
    int is_sigmoid;
    int bias;                            // a weight
    int group_count, chosen_group_count; // groups are runs of equally many experts
} RouteOp;

// output = input[order[channel]]. The weight is a vector of channel numbers. Not in place.
typedef struct {
    int order;
} PermuteOp;

// output = silu(bias + the sum of taps[tap] * input, over the last TAP_COUNT positions), for each
// channel. Not in place.
typedef struct {
    int layer; // among those of the recurrence
    int taps;  // [tap][channel], the oldest first
    int bias;
    int is_linear; // without the silu
} ConvolveOp;

// The gated delta rule of recurrence.h. The input has the heads of queries, of keys and of values.
typedef struct {
    int layer;         // among those of the recurrence
    int decays, gains; // activations; these and the two weights have a number for each value head
    int rates, bias;
    Pairing pairing;
} DeltaOp;

// Mamba-2's selective scan of recurrence.h. The input has the heads of values, of keys and of
// queries: x, B and C in the paper.
typedef struct {
    int layer; // among those of the recurrence
    int steps; // an activation; it and the weights have a number for each value head
    int rates, bias, skips;
} ScanOp;

// output (+)= the row's features from channel `offset` on, in the rows of a picture. Other rows
// stay as they are.
typedef struct {
    int offset;
} PictureOp;

// output = clamp(input * scale + bias, low, high). Each of the four weights may be left out. The
// last two have one number. A NaN stays one.
typedef struct {
    int scale, bias, low, high;
} RescaleOp;

// output = the input's channels, and then those of `second`, if there is one
typedef struct {
    int second; // an activation
} JoinOp;

// OP_SEND and OP_RECEIVE end and start a stage: of a tower, or of one device's share of a program.
// The first puts its input in the mailbox. The second takes its output from there.
typedef struct {
    int is_direct; // it goes from card to card, and past the mailboxes
    int stash;     // of a tower: where the host keeps the rows between stages
} HandOverOp;

typedef struct {
    OpKind kind;
    bool selected;   // runs on the batch's outputs, not on all of its rows
    bool accumulate; // adds to the output: the residual connection
    int input, output;
    union {
        MatmulOp matmul;
        EmbedOp embed;
        NormOp norm;
        StoreKvOp store_kv;
        AttentionOp attention;
        SelectRowsOp select_rows;
        MultiplyOp multiply;
        RouteOp route;
        ConvolveOp convolve;
        DeltaOp delta;
        ScanOp scan;
        PermuteOp permute;
        PictureOp picture;
        RescaleOp rescale;
        HandOverOp hand_over;
        JoinOp join;
        ScoresOp scores;
    };
} Op;

// ---- The table ----

typedef enum {
    FIELD_INPUT = 1,            // an activation that is read
    FIELD_SPOILED = 2,          // one that is read, and may be left with any values
    FIELD_WEIGHT = 4,           // a weight
    FIELD_CACHE_LAYER = 8,      // state that other positions read
    FIELD_RECURRENT_LAYER = 16, // likewise
    FIELD_PARAMETER = 32,       // any other number
    FIELD_ACTIVATION = FIELD_INPUT | FIELD_SPOILED,
    FIELD_STATE = FIELD_CACHE_LAYER | FIELD_RECURRENT_LAYER,
} FieldRole;

// A member of Op, of four bytes. Page roots hash its name and its value unless that is 0. So a new
// field leaves them alone, as long as 0 means what ops did without it. Renaming one does not.
typedef struct {
    const char *name;
    FieldRole role;
    size_t offset;
} OpField;

typedef enum {
    OP_WRITES = 1,         // it has an output
    OP_IN_PLACE = 2,       // which it always reads first
    OP_MAY_ACCUMULATE = 4, // or which it adds to, if asked
    OP_IS_MATMUL = 8,      // its input is rounded to suit its matrices
    OP_IS_GATED = 16,      // it has `up`
    OP_IS_ROUTED = 32,     // its matrices are experts'
    OP_LOOKS_UP = 64,      // it reads one row of a large table
    OP_HANDS_OVER = 128,   // between stages
    OP_WRITES_STATE = 256, // of its layer, and does not only read it
} OpTrait;

enum { OP_MOST_FIELDS = 10 };

typedef struct {
    const char *name; // in profiles and page roots
    unsigned traits;
    size_t parameter_bytes; // the size of its member of Op's union
    // Its input, if it has one, and all of that member. The first without a name ends them.
    OpField fields[OP_MOST_FIELDS + 1];
} OpInfo;

extern const OpInfo OPS[OP_KIND_COUNT];

// Whether it has any of `traits`.
static inline bool op_is(const Op *op, unsigned traits) {
    return OPS[op->kind].traits & traits;
}

// Whether the op reads its output before it writes it.
static inline bool op_updates(const Op *op) {
    return op->accumulate || op_is(op, OP_IN_PLACE);
}

// The field's four bytes, which may be a float's.
static inline int op_value(const Op *op, const OpField *field) {
    int value;
    memcpy(&value, (const char *)op + field->offset, sizeof value);
    return value;
}

// Whether its kind has a field with any of `roles`.
bool op_has(const Op *op, unsigned roles);

// Points at the op's fields that have any of `roles`, those that are 0 included. Returns how many.
int op_fields(Op *op, unsigned roles, int *fields[OP_MOST_FIELDS]);

// Copies out those of them that are not 0, which suits activations and weights. Returns how many.
int op_list(const Op *op, unsigned roles, int values[OP_MOST_FIELDS]);

// Whether `later` has to wait for `earlier`: one of them changes an activation that the other uses,
// or writes state while the other has any.
bool op_depends_on(const Op *later, const Op *earlier);

static inline bool op_writes(const Op *op, int activation) {
    return op_is(op, OP_WRITES) && op->output == activation;
}
