#include "kernels/stages/cut.h"

#include "kernels/ops/codes.h"

// What a stage does about an activation, beside its ops.
typedef struct {
    bool sends, receives;
    bool sends_selected, receives_selected;
    uint8_t source; // a device
} Traffic;

typedef struct {
    int stage;        // that wrote it last
    bool selected;    // as the op that did was
    unsigned holders; // a bit for each device that has those values
} Value;

typedef struct {
    Cut *cut;
    const Program *program;
    Traffic *traffic; // [stage][activation]
    Value *values;    // for each activation
} Cutter;

static Traffic *traffic_at(const Cutter *cutter, int stage, int activation) {
    return &cutter->traffic[(size_t)stage * cutter->program->activation_count + activation];
}

static void add_hand_over(const Cutter *cutter, int from, int to, int activation) {
    Value *value = &cutter->values[activation];
    Traffic *sender = traffic_at(cutter, from, activation),
            *taker = traffic_at(cutter, to, activation);
    sender->sends = taker->receives = true;
    sender->sends_selected = taker->receives_selected = value->selected;
    taker->source = (uint8_t)cutter->cut->stages[from].device;
    value->holders |= 1u << cutter->cut->stages[to].device;
}

// Chunks may follow each other through a chain. So a value that skips a stage goes through it too,
// or the next chunk's would overtake it.
static void supply(const Cutter *cutter, int stage, int activation) {
    const Cut *cut = cutter->cut;
    const Value *value = &cutter->values[activation];
    bool relays = cut->passes[stage >= cut->passes[0].stage_count].is_chain;
    for (int to = relays ? value->stage + 1 : stage; to <= stage; to++) {
        if (value->holders >> cut->stages[to].device & 1) continue;
        add_hand_over(cutter, relays ? to - 1 : value->stage, to, activation);
    }
}

static void find_traffic(const Cutter *cutter) {
    for (int stage = 0; stage < cutter->cut->stage_count; stage++) {
        const Stage *range = &cutter->cut->stages[stage];
        for (int i = range->first_op; i < range->end_op; i++) {
            const Op *op = &cutter->program->ops[i];
            int inputs[OP_MOST_FIELDS];
            for (int k = op_list(op, FIELD_ACTIVATION, inputs); op->kind != OP_RECALL && k--;)
                supply(cutter, stage, inputs[k]);
            if (op_updates(op)) supply(cutter, stage, op->output);
            if (op_is(op, OP_WRITES))
                cutter->values[op->output] = (Value){stage, op->selected, 1u << range->device};
        }
    }
}

// Moves a stage from the whole program to its device's share.
static void write_stage(const Cutter *cutter, int index) {
    const Program *program = cutter->program;
    Stage *stage = &cutter->cut->stages[index];
    Op *ops = cutter->cut->ops[stage->device];
    Program *share = &cutter->cut->shares[stage->device];
    int *count = &share->op_count, first = *count, features = cutter->cut->features;
    if (stage->is_new) share->second_pass_op = first;
    for (int selected = 0; selected < 2; selected++) {
        for (int i = 0; i < program->activation_count; i++) {
            const Traffic *traffic = traffic_at(cutter, index, i);
            if (!traffic->receives || traffic->receives_selected != selected) continue;
            cutter->cut->sources[stage->device][*count] = traffic->source;
            ops[(*count)++] = (Op){OP_RECEIVE, selected, .output = i};
        }
    }
    for (const Op *op = program->ops + stage->first_op; op < program->ops + stage->end_op; op++) {
        Op recall = {OP_RECEIVE, .output = op->output, .hand_over.stash = 1};
        ops[(*count)++] = op->kind == OP_RECALL ? recall : *op;
        if (op_writes(op, features))
            ops[(*count)++] = (Op){OP_SEND, op->selected, .input = features, .hand_over.stash = 1};
    }
    for (int i = 0; i < program->activation_count; i++) {
        const Traffic *traffic = traffic_at(cutter, index, i);
        if (traffic->sends) ops[(*count)++] = (Op){OP_SEND, traffic->sends_selected, .input = i};
    }
    stage->first_op = first, stage->end_op = *count;
}

static size_t plain_layer_bytes(const CacheLayer *layer) {
    int count = PAGE_TOKENS * layer->kv_head_count * layer->head_size;
    return (size_t)cache_bytes(layer->key_type, count) + cache_bytes(layer->value_type, count);
}

// A device with little attention has small pages. Its part of a state should still take no more of
// them than the whole would, since each costs memory on the other devices too.
static void share_recurrence(Program *share, const Program *program, int layer_count) {
    const Recurrence *whole = &program->recurrence;
    share->recurrence = layer_count ? *whole : (Recurrence){0};
    share->recurrence.layer_count = layer_count;
    if (!layer_count) return;
    int strip_count =
        page_strip_count(whole, program_lay_out_page(program, plain_layer_bytes, NULL));
    share->more_page_strips = MAX(1, strip_count * layer_count / whole->layer_count) - 1;
}

// A share has only its own recurrent layers. They keep the order that they have in the whole
// program, whatever that of the ops, since it is their order in pages. Returns how many there are.
static int renumber_recurrent_layers(Op *ops, int op_count, int layer_count) {
    int own_count = 0;
    for (int layer = 0; layer < layer_count; layer++) {
        bool is_own = false;
        for (Op *op = ops; op < ops + op_count; op++) {
            int *used[OP_MOST_FIELDS];
            for (int i = op_fields(op, FIELD_RECURRENT_LAYER, used); i--;) {
                if (*used[i] == layer) *used[i] = own_count, is_own = true;
            }
        }
        own_count += is_own;
    }
    return own_count;
}

// Gives the share all that its ops use.
static bool furnish(Program *share, Op *ops, const Program *program, Arena *arena) {
    Weight *weights = ARENA_NEW(arena, Weight, program->weight_count);
    Activation *activations = ARENA_NEW(arena, Activation, program->activation_count);
    CacheLayer *layers = ARENA_NEW(arena, CacheLayer, program->cache_layer_count + 1);
    if (!weights || !activations || !layers) return false;
    for (Op *op = ops; op < ops + share->op_count; op++) {
        if (op_is(op, OP_WRITES)) activations[op->output] = program->activations[op->output];
        int *used[OP_MOST_FIELDS];
        for (int i = op_fields(op, FIELD_WEIGHT, used); i--;)
            weights[*used[i]] = program->weights[*used[i]];
        for (int i = op_fields(op, FIELD_CACHE_LAYER, used); i--;) {
            layers[*used[i]] = program->cache_layers[*used[i]];
            share->cache_layer_count = program->cache_layer_count;
        }
    }
    share->ops = ops, share->weights = weights, share->activations = activations;
    share->cache_layers = layers;
    share_recurrence(
        share, program,
        renumber_recurrent_layers(ops, share->op_count, program->recurrence.layer_count));
    return true;
}

// Of the pass that starts at `first_op`.
static CutPass find_stages(Cut *cut, const Program *program, const uint8_t *op_devices,
                           int first_op) {
    CutPass pass = {cut->stages + cut->stage_count, .is_chain = true};
    unsigned seen = 0; // a bit for each device
    for (int i = first_op; i < program_pass_end(program, first_op); i++) {
        bool recalls = program->ops[i].kind == OP_RECALL;
        if (recalls) cut->features = program->ops[i].input;
        if (i == first_op || op_devices[i] != op_devices[i - 1] || recalls) {
            bool is_new = !(seen >> op_devices[i] & 1);
            pass.stages[pass.stage_count++] = (Stage){op_devices[i], i, .is_new = is_new};
            pass.is_chain &= is_new;
            seen |= 1u << op_devices[i];
        }
        pass.stages[pass.stage_count - 1].end_op = i + 1;
    }
    cut->stage_count += pass.stage_count;
    return pass;
}

static size_t count_share_ops(const Cutter *cutter, int device) {
    size_t count = 0;
    for (int index = 0; index < cutter->cut->stage_count; index++) {
        const Stage *stage = &cutter->cut->stages[index];
        if (stage->device != device) continue;
        for (int i = stage->first_op; i < stage->end_op; i++)
            count += 1 + op_writes(&cutter->program->ops[i], cutter->cut->features);
        for (int i = 0; i < cutter->program->activation_count; i++)
            count += traffic_at(cutter, index, i)->sends + traffic_at(cutter, index, i)->receives;
    }
    return count;
}

bool cut_program(Cut *cut, const Program *program, const uint8_t *op_devices, int device_count,
                 Arena *arena, Error *error) {
    *cut = (Cut){.stages = ARENA_NEW(arena, Stage, program->op_count)};
    if (!cut->stages) return error_memory(error);
    cut->passes[0] = find_stages(cut, program, op_devices, 0);
    if (program->second_pass_op)
        cut->passes[1] = find_stages(cut, program, op_devices, program->second_pass_op);
    Cutter cutter = {
        cut, program,
        ARENA_NEW(arena, Traffic, (size_t)cut->stage_count * program->activation_count),
        ARENA_NEW(arena, Value, program->activation_count)};
    if (!cutter.traffic || !cutter.values) return error_memory(error);
    find_traffic(&cutter);
    for (int device = 0; device < device_count; device++) {
        size_t count = count_share_ops(&cutter, device);
        cut->shares[device] = *program;
        cut->shares[device].op_count = cut->shares[device].cache_layer_count = 0;
        cut->ops[device] = ARENA_NEW(arena, Op, count);
        cut->sources[device] = ARENA_NEW(arena, uint8_t, count);
        if (!cut->ops[device] || !cut->sources[device]) return error_memory(error);
    }
    for (int stage = 0; stage < cut->stage_count; stage++) write_stage(&cutter, stage);
    for (int device = 0; device < device_count; device++) {
        if (!furnish(&cut->shares[device], cut->ops[device], program, arena))
            return error_memory(error);
    }
    return true;
}

// The last chunk takes all rows that give an output.
Capacity cut_capacity(const Capacity *whole, int chunk_count) {
    Capacity capacity = *whole;
    capacity.row_count =
        MAX(DIVIDE_UP(whole->row_count, chunk_count), MIN(whole->output_count, whole->row_count));
    return capacity;
}
