#include "kernels/ops/ops.h"

#include <stddef.h>

#define FIELD(role, member)                                                                        \
    { #member, FIELD_##role, offsetof(Op, member) }
#define INPUT FIELD(INPUT, input)
#define FIELDS_OF(member, ...)                                                                     \
    sizeof((Op){0}.member), {                                                                      \
        __VA_ARGS__                                                                                \
    }

// clang-format off
// Kinds that share a struct list all of it, and leave at 0 what they do not use.
#define EMBED_FIELDS FIELDS_OF(embed, \
    FIELD(WEIGHT, embed.table), FIELD(WEIGHT, embed.positions), FIELD(PARAMETER, embed.scale))
#define MATMUL_FIELDS FIELDS_OF(matmul, \
    INPUT, FIELD(INPUT, matmul.routes), \
    FIELD(WEIGHT, matmul.matrix.weight), FIELD(WEIGHT, matmul.matrix.bias), \
    FIELD(WEIGHT, matmul.up.weight), FIELD(WEIGHT, matmul.up.bias), \
    FIELD(WEIGHT, matmul.matrix.factors), FIELD(WEIGHT, matmul.up.factors), \
    FIELD(PARAMETER, matmul.function), FIELD(PARAMETER, matmul.limit))

const OpInfo OPS[OP_KIND_COUNT] = {
    [OP_EMBED] = {"embed", OP_WRITES | OP_LOOKS_UP, EMBED_FIELDS},
    [OP_ADD_PART] = {"add part", OP_WRITES | OP_IN_PLACE | OP_LOOKS_UP, EMBED_FIELDS},
    [OP_NORM] = {"norm", OP_WRITES | OP_MAY_ACCUMULATE, FIELDS_OF(norm,
        INPUT, FIELD(WEIGHT, norm.scale.weight), FIELD(WEIGHT, norm.scale.bias),
        FIELD(WEIGHT, norm.scale.factors), FIELD(PARAMETER, norm.kind),
        FIELD(PARAMETER, norm.epsilon), FIELD(PARAMETER, norm.part_width))},
    [OP_MATMUL] = {"matmul", OP_WRITES | OP_MAY_ACCUMULATE | OP_IS_MATMUL, MATMUL_FIELDS},
    [OP_GATED_MATMUL] = {"gated matmul", OP_WRITES | OP_IS_MATMUL | OP_IS_GATED, MATMUL_FIELDS},
    [OP_STORE_KV] = {"store KV", OP_WRITES | OP_IN_PLACE | OP_WRITES_STATE, FIELDS_OF(store_kv,
        FIELD(CACHE_LAYER, store_kv.layer), FIELD(SPOILED, store_kv.keys),
        FIELD(SPOILED, store_kv.values), FIELD(WEIGHT, store_kv.frequencies),
        FIELD(WEIGHT, store_kv.long_frequencies), FIELD(PARAMETER, store_kv.pairing),
        FIELD(PARAMETER, store_kv.magnitude), FIELD(WEIGHT, store_kv.temperatures),
        FIELD(PARAMETER, store_kv.period), FIELD(WEIGHT, store_kv.axes))},
    [OP_ATTENTION] = {"attention", OP_WRITES, FIELDS_OF(attention,
        INPUT, FIELD(CACHE_LAYER, attention.layer), FIELD(WEIGHT, attention.sinks),
        FIELD(PARAMETER, attention.scale), FIELD(PARAMETER, attention.cap),
        FIELD(WEIGHT, attention.distance_bias), FIELD(INPUT, attention.latent_queries))},
    [OP_SELECT_ROWS] = {"select rows", OP_WRITES, FIELDS_OF(select_rows,
        INPUT, FIELD(PARAMETER, select_rows.pooling))},
    [OP_SAMPLE] = {"sample", .fields = {INPUT}},
    [OP_MULTIPLY] = {"multiply", OP_WRITES | OP_IN_PLACE, FIELDS_OF(multiply,
        INPUT, FIELD(WEIGHT, multiply.weight), FIELD(PARAMETER, multiply.offset),
        FIELD(PARAMETER, multiply.function))},
    [OP_ROUTE] = {"route", OP_WRITES, FIELDS_OF(route,
        INPUT, FIELD(WEIGHT, route.scales), FIELD(PARAMETER, route.among_chosen),
        FIELD(PARAMETER, route.is_sigmoid), FIELD(WEIGHT, route.bias),
        FIELD(PARAMETER, route.group_count), FIELD(PARAMETER, route.chosen_group_count))},
    [OP_EXPERT_UP] = {"expert up", OP_WRITES | OP_IS_MATMUL | OP_IS_GATED | OP_IS_ROUTED,
        MATMUL_FIELDS},
    [OP_EXPERT_DOWN] = {"expert down", OP_WRITES | OP_MAY_ACCUMULATE | OP_IS_MATMUL | OP_IS_ROUTED,
        MATMUL_FIELDS},
    [OP_CONVOLVE] = {"convolve", OP_WRITES | OP_WRITES_STATE, FIELDS_OF(convolve,
        INPUT, FIELD(RECURRENT_LAYER, convolve.layer), FIELD(WEIGHT, convolve.taps),
        FIELD(WEIGHT, convolve.bias), FIELD(PARAMETER, convolve.is_linear))},
    [OP_DELTA] = {"delta rule", OP_WRITES | OP_WRITES_STATE, FIELDS_OF(delta,
        INPUT, FIELD(RECURRENT_LAYER, delta.layer), FIELD(INPUT, delta.decays),
        FIELD(INPUT, delta.gains), FIELD(WEIGHT, delta.rates), FIELD(WEIGHT, delta.bias),
        FIELD(PARAMETER, delta.pairing))},
    [OP_ADAPT] = {"adapt", OP_WRITES | OP_MAY_ACCUMULATE, MATMUL_FIELDS},
    [OP_EXPERT_PLAIN_UP] = {"expert plain up", OP_WRITES | OP_IS_MATMUL | OP_IS_ROUTED,
        MATMUL_FIELDS},
    [OP_HEAD_MATMUL] = {"head matmul", OP_WRITES | OP_IS_MATMUL, MATMUL_FIELDS},
    [OP_PERMUTE] = {"permute", OP_WRITES, FIELDS_OF(permute, INPUT, FIELD(WEIGHT, permute.order))},
    [OP_SCAN] = {"scan", OP_WRITES | OP_WRITES_STATE, FIELDS_OF(scan,
        INPUT, FIELD(RECURRENT_LAYER, scan.layer), FIELD(INPUT, scan.steps),
        FIELD(WEIGHT, scan.rates), FIELD(WEIGHT, scan.bias), FIELD(WEIGHT, scan.skips))},
    [OP_PICTURE] = {"picture", OP_WRITES | OP_IN_PLACE, FIELDS_OF(picture,
        FIELD(PARAMETER, picture.offset))},
    [OP_RESCALE] = {"rescale", OP_WRITES, FIELDS_OF(rescale,
        INPUT, FIELD(WEIGHT, rescale.scale), FIELD(WEIGHT, rescale.bias),
        FIELD(WEIGHT, rescale.low), FIELD(WEIGHT, rescale.high))},
    [OP_SEND] = {"send", OP_HANDS_OVER, FIELDS_OF(hand_over,
        INPUT, FIELD(PARAMETER, hand_over.is_direct), FIELD(PARAMETER, hand_over.stash))},
    [OP_RECEIVE] = {"receive", OP_WRITES | OP_HANDS_OVER, FIELDS_OF(hand_over,
        FIELD(PARAMETER, hand_over.is_direct), FIELD(PARAMETER, hand_over.stash))},
    [OP_JOIN] = {"join", OP_WRITES, FIELDS_OF(join, INPUT, FIELD(INPUT, join.second))},
    [OP_RECALL] = {"recall", OP_WRITES, .fields = {INPUT}},
    [OP_SCORES] = {"scores", OP_WRITES | OP_MAY_ACCUMULATE, FIELDS_OF(scores,
        INPUT, FIELD(CACHE_LAYER, scores.layer), FIELD(PARAMETER, scores.heads),
        FIELD(PARAMETER, scores.scale), FIELD(PARAMETER, scores.offset))},
};
// clang-format on

bool op_has(const Op *op, unsigned roles) {
    const OpField *field = OPS[op->kind].fields;
    while (field->name && !(field->role & roles)) field++;
    return field->name;
}

int op_fields(Op *op, unsigned roles, int *fields[OP_MOST_FIELDS]) {
    int count = 0;
    for (const OpField *field = OPS[op->kind].fields; field->name; field++) {
        if (field->role & roles) fields[count++] = (int *)((char *)op + field->offset);
    }
    return count;
}

int op_list(const Op *op, unsigned roles, int values[OP_MOST_FIELDS]) {
    int count = 0;
    for (const OpField *field = OPS[op->kind].fields; field->name; field++) {
        if (field->role & roles && op_value(op, field)) values[count++] = op_value(op, field);
    }
    return count;
}

static bool op_uses(const Op *op, int activation) {
    int inputs[OP_MOST_FIELDS];
    for (int i = op_list(op, FIELD_ACTIVATION, inputs); i--;) {
        if (inputs[i] == activation) return true;
    }
    return op_writes(op, activation);
}

static bool op_disturbs(const Op *op, const Op *other) {
    int spoiled[OP_MOST_FIELDS];
    for (int i = op_list(op, FIELD_SPOILED, spoiled); i--;) {
        if (op_uses(other, spoiled[i])) return true;
    }
    return (op_is(op, OP_WRITES) && op_uses(other, op->output)) ||
           (op_is(op, OP_WRITES_STATE) && op_has(other, FIELD_STATE));
}

bool op_depends_on(const Op *later, const Op *earlier) {
    return op_disturbs(earlier, later) || op_disturbs(later, earlier);
}
