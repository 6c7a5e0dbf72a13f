#include "engine/fit/placement.h"

#include <stdlib.h>

#include "kernels/registry/registry.h"
#include "kernels/stages/cut.h"
#include "kernels/stages/stages.h"

static int placement_layer_share(const Placement *placement, int layer) {
    int share = 0;
    while (share + 1 < placement->share_count && placement->shares[share + 1].first_layer <= layer)
        share++;
    return share;
}

static int op_cache_layer(Op op) {
    int *layers[OP_MOST_FIELDS];
    return op_fields(&op, FIELD_CACHE_LAYER, layers) ? *layers[0] : -1;
}

static bool op_has_weight(const Op *op, int weight) {
    int weights[OP_MOST_FIELDS];
    for (int i = op_list(op, FIELD_WEIGHT, weights); i--;) {
        if (weights[i] == weight) return true;
    }
    return false;
}

// An op of a drafter goes where the model has its cache layer, or its table. A table that is also
// the output matrix is then read on the last share, with the rest of the drafter.
static int drafters_share(const Program *program, const uint8_t *shares, const Op *op, int usual) {
    int layer = op_cache_layer(*op), table = op_is(op, OP_LOOKS_UP) ? op->embed.table : 0;
    for (int i = program->second_pass_op; (layer >= 0 || table) && i--;) {
        const Op *own = &program->ops[i];
        if (table ? op_has_weight(own, table) : op_cache_layer(*own) == layer) return shares[i];
    }
    return usual;
}

// Each op's share. The caller frees it. NULL if there is no memory.
static uint8_t *placement_list_ops(const Placement *placement, const Model *model) {
    const Program *program = &model->main->program;
    uint8_t *shares = malloc((size_t)program->op_count);
    for (int i = 0; shares && i < program->op_count; i++) {
        const Op *op = &program->ops[i];
        int layer = BUFFER_ITEMS(&model->main->op_layers, int)[i];
        int share = op_is(op, OP_LOOKS_UP) ? 0 : placement_layer_share(placement, layer);
        if (program->second_pass_op && i >= program->second_pass_op &&
            model->main->draft.kind != DRAFT_SELF)
            share = drafters_share(program, shares, op, placement->share_count - 1);
        // A drafter's experts are on the host if those of the model's last layer are.
        if (op_is(op, OP_IS_ROUTED) &&
            MIN(layer, model->config.layer_count - 1) < placement->host_expert_layer_count)
            share = 0;
        shares[i] = (uint8_t)share;
    }
    return shares;
}

static void measure_shares(Placement *placement, const Program *programs,
                           const Device *const *devices, Capacity *capacity) {
    Capacity each = cut_capacity(capacity, placement->chunk_count);
    capacity->state_page_count = 0;
    for (int i = 0; i < placement->share_count; i++) {
        Footprint footprint = devices[i]->functions->footprint(devices[i], &programs[i], &each);
        placement->shares[i].footprint = footprint;
        capacity->state_page_count =
            MAX(capacity->state_page_count,
                state_page_count(&programs[i].recurrence, footprint.page_bytes));
    }
}

Capacity placement_tower_capacity(const Placement *placement, const Tower *tower) {
    enum { HOST_ROWS = 1024, CARD_ROWS = 4096, SQUARES = 128 };
    int patch_count = tower_most_view_tokens(tower) * tower->square_side * tower->square_side;
    int row_count =
        placement->shares[placement->tower_share].place == PLACE_HOST ? HOST_ROWS : CARD_ROWS;
    return (Capacity){MIN(patch_count, row_count), MIN(patch_count, SQUARES), patch_count,
                      DIVIDE_UP(patch_count, PAGE_TOKENS)};
}

// It goes to the first card, if there is one. On the host, the rows that wait count too.
static void measure_tower(Placement *placement, const Tower *tower, const Device *const *devices) {
    placement->tower_share = placement->share_count > 1 &&
                             placement->shares[0].place == PLACE_HOST &&
                             placement->shares[1].place != PLACE_HOST;
    const Device *device = devices[placement->tower_share];
    Capacity capacity = placement_tower_capacity(placement, tower);
    Footprint own = device->functions->footprint(device, &tower->program->program, &capacity);
    Footprint *sum = &placement->shares[placement->tower_share].footprint;
    sum->weight_bytes += own.weight_bytes;
    sum->work_bytes += own.work_bytes + own.page_bytes * (uint64_t)capacity.page_count;
    if (device->card != PLACE_HOST) return;
    sum->work_bytes += (uint64_t)capacity.context_size * (2 + tower->tap_count) *
                           tower->config.width * sizeof(float) +
                       tower_feature_bytes(tower, tower_most_held_tokens(tower));
}

bool placement_measure(Placement *placement, const Model *model, const Device *const *devices,
                       Capacity *capacity, Error *error) {
    if (placement->share_count == 1) {
        measure_shares(placement, &model->main->program, devices, capacity);
        if (model->tower) measure_tower(placement, model->tower, devices);
        if (model_hears(model) && devices[0]->card == PLACE_HOST) // the rows that wait
            placement->shares[0].footprint.work_bytes +=
                sizeof(float) * (SPEECH_FRAMES + 2 * SPEECH_POSITIONS) * model->config.width;
        return true;
    }
    Arena arena = {0};
    Cut cut;
    uint8_t *op_shares = placement_list_ops(placement, model);
    bool ok = op_shares ? cut_program(&cut, &model->main->program, op_shares,
                                      placement->share_count, &arena, error)
                        : error_memory(error);
    if (ok) measure_shares(placement, cut.shares, devices, capacity);
    if (ok && model->tower) measure_tower(placement, model->tower, devices);
    free(op_shares);
    arena_free(&arena);
    return ok;
}

Device *placement_open(const Placement *placement, const Model *model, Workers *workers,
                       Error *error) {
    if (placement->share_count == 1)
        return device_open(placement->shares[0].device, workers, error);
    uint8_t *op_shares = placement_list_ops(placement, model);
    if (!op_shares) error_memory(error);
    Device *devices[MAX_SHARES], *whole = NULL;
    int count = 0;
    while (op_shares && count < placement->share_count &&
           (devices[count] = device_open(placement->shares[count].device, workers, error)))
        count++;
    if (count == placement->share_count) {
        whole = stages_open(devices, count, op_shares, model->main->program.op_count,
                            placement->chunk_count, error);
    } else {
        while (count) device_close(devices[--count]);
    }
    free(op_shares);
    return whole;
}
