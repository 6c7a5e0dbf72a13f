// A program's memory on a card: how much it is, where each part lies, and setting it aside.
#include "kernels/gpu/split.h"

enum {
    WEIGHT_ALIGNMENT = 256,
    LEAST_STAGING_BYTES = 1 << 20,
    // Pinning holds the driver's other calls up, so weights are kept in blocks of about this size.
    BLOCK_BYTES = 128 << 20,
    SMALL_PIECE_BYTES = 256 << 10, // so that tests can divide small models
};

bool gpu_allocate(Gpu *gpu, Allocation *allocation, size_t size_bytes, const char *purpose,
                  Error *error) {
    uint64_t most_bytes = gpu->card->facts.most_allocation_bytes;
    if (size_bytes > most_bytes) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s allocates at most %.1f MiB in one piece, and %.1f are needed for %s",
                         gpu->card->name, mebibytes(most_bytes), mebibytes(size_bytes), purpose);
    }
    GpuAddress address = gpu->driver->allocate(gpu->context, MAX(size_bytes, 1));
    if (address) {
        *allocation = (Allocation){address, size_bytes};
        gpu->card->held_bytes += size_bytes;
        return true;
    }
    uint64_t free_bytes = gpu->driver->free_bytes(gpu->context);
    return gpu_is_sound(gpu, error) &&
           error_set(error, ERROR_MEMORY,
                     "%s is out of memory: %.1f MiB are free, and %.1f are "
                     "needed for %s",
                     gpu->card->name, mebibytes(free_bytes), mebibytes(size_bytes), purpose);
}

void *gpu_allocate_pinned(Gpu *gpu, size_t size_bytes, const char *purpose, Error *error) {
    void *memory = gpu->driver->allocate_pinned(gpu->context, MAX(size_bytes, 1));
    if (!memory && gpu_is_sound(gpu, error)) {
        error_set(error, ERROR_MEMORY, "cannot pin %.1f MiB of host memory for %s",
                  mebibytes(size_bytes), purpose);
    }
    return memory;
}

void gpu_release(Gpu *gpu, Allocation *allocation) {
    if (allocation->address) gpu->driver->release(gpu->context, allocation->address);
    gpu->card->held_bytes -= allocation->size_bytes;
    *allocation = (Allocation){0};
}

void gpu_release_pinned(Gpu *gpu, void *memory) {
    if (memory) gpu->driver->release_pinned(gpu->context, memory);
}

// ---- Sizes ----

static size_t gpu_layer_bytes(const CacheLayer *layer) {
    return (size_t)layer->kv_head_count * head_bytes(layer);
}

static uint64_t gpu_lay_out_weights(const Program *program, size_t *offsets) {
    uint64_t size_bytes = 0;
    for (int i = 1; i < program->weight_count; i++) {
        const Weight *weight = &program->weights[i];
        if (offsets) offsets[i] = size_bytes;
        size_bytes += weight->kind == WEIGHT_VECTOR
                          ? weight_bytes(weight)
                          : weight_book_bytes(weight) + DIVIDE_UP(weight->row_count, TILE_ROWS) *
                                                            weight_panel_bytes(weight);
        size_bytes = ROUND_UP(size_bytes, WEIGHT_ALIGNMENT);
    }
    return size_bytes;
}

// Divides the weights and the pool into pieces that the card can allocate.
static bool gpu_divide_memory(Gpu *gpu, Error *error) {
    uint64_t most_bytes = gpu->card->facts.most_allocation_bytes;
    if (gpu_goes_without("large")) most_bytes = SMALL_PIECE_BYTES;
    int weight_count = gpu->program->weight_count;
    while (1 << gpu->chunk_shift < gpu->capacity.page_count &&
           gpu->footprint.page_bytes << (gpu->chunk_shift + 1) <= most_bytes)
        gpu->chunk_shift++;
    gpu->chunks =
        ARENA_NEW(&gpu->arena, GpuAddress, 1 + (gpu->capacity.page_count >> gpu->chunk_shift));
    gpu->blocks = ARENA_NEW(&gpu->arena, WeightBlock, weight_count);
    if (!gpu->chunks || !gpu->blocks) return error_memory(error);
    for (int i = 1; i < weight_count; i++) {
        size_t end =
            i + 1 < weight_count ? gpu->weight_offsets[i + 1] : gpu->footprint.weight_bytes;
        if (i == 1 ||
            end - gpu->blocks[gpu->block_count - 1].offset > MIN(most_bytes, (uint64_t)BLOCK_BYTES))
            gpu->blocks[gpu->block_count++].offset = gpu->weight_offsets[i];
        WeightBlock *block = &gpu->blocks[gpu->block_count - 1];
        block->size_bytes = end - block->offset;
    }
    return true;
}

GpuAddress gpu_weight_address(const Gpu *gpu, int weight) {
    if (!weight) return 0;
    const WeightBlock *block = gpu->blocks;
    while (gpu->weight_offsets[weight] >= block->offset + block->size_bytes) block++;
    return block->on_card.address + (gpu->weight_offsets[weight] - block->offset);
}

// The arrays of a batch, each in an allocation of its own, where a memory checker sees its ends.
// Without a device it only adds their sizes up.
typedef struct {
    Gpu *gpu;
    Error *error;
    uint64_t size_bytes;
    bool has_failed;
} Taker;

static GpuAddress taker_take(Taker *taker, size_t size_bytes, const char *purpose) {
    taker->size_bytes += size_bytes;
    if (!taker->gpu || taker->has_failed || !size_bytes) return 0;
    Allocation allocation = {0};
    Buffer *allocations = &taker->gpu->allocations;
    taker->has_failed = !gpu_allocate(taker->gpu, &allocation, size_bytes, purpose, taker->error);
    buffer_append(allocations, &allocation, sizeof allocation);
    if (!allocations->failed) return allocation.address;
    gpu_release(taker->gpu, &allocation);
    taker->has_failed = !error_memory(taker->error);
    return 0;
}

static size_t gpu_values_bytes(int row_count, int width) {
    return (size_t)row_count * sizeof(float) * row_stride(width);
}

// What the largest op of experts needs: see grouping.h.
typedef struct {
    size_t choice_count, group_count, products_bytes, factors_bytes, tile_counts[INPUT_FORM_COUNT];
} ExpertRoom;

static void room_fit_route(ExpertRoom *room, const Program *program, const Capacity *capacity,
                           const Op *op) {
    GpuGrouping grouping = {.expert_count = program->activations[op->input].width,
                            .chosen_count = program->activations[op->output].width / 2};
    int row_count = capacity_row_count(capacity, op->selected);
    room->choice_count = MAX(room->choice_count, (size_t)row_count * grouping.chosen_count);
    // The list is as long as a whole bucket needs it.
    room->group_count =
        MAX(room->group_count, (size_t)grouping_most_blocks(&grouping, 2 * row_count, TILE_TOKENS));
}

static void room_fit_experts(ExpertRoom *room, GpuFeatures features, const Program *program,
                             const Capacity *capacity, const Op *op) {
    Experts experts = op_experts(program, op);
    GpuGrouping grouping = {.expert_count = experts.count, .chosen_count = experts.chosen_count};
    int row_count = capacity_row_count(capacity, op->selected);
    size_t tile_count = grouping_most_blocks(&grouping, row_count, TILE_TOKENS);
    size_t size_bytes = tile_count * TILE_TOKENS * experts.row_count * sizeof(float);
    room->products_bytes = MAX(room->products_bytes, size_bytes);
    if (op_is(op, OP_IS_GATED)) room->factors_bytes = MAX(room->factors_bytes, size_bytes);
    for (InputForm form = 0; form < INPUT_FORM_COUNT; form++) {
        size_t count =
            tile_count * input_slab_count(form, program->weights[op->matmul.matrix.weight].width);
        if (gpu_input_forms(features, program, op) >> form & 1)
            room->tile_counts[form] = MAX(room->tile_counts[form], count);
    }
}

static void gpu_take_work(Taker *taker, GpuFeatures features, const Program *program,
                          const Capacity *capacity) {
    for (int i = 1; i < program->activation_count; i++) {
        int row_count = capacity_row_count(capacity, program->activations[i].selected);
        int width = program->activations[i].width;
        GpuActivation activation = {
            taker_take(taker, gpu_values_bytes(row_count, width), "a batch")};
        unsigned forms = gpu_forms_read(features, program, i, -1);
        for (InputForm form = 0; form < INPUT_FORM_COUNT; form++) {
            size_t tile_count =
                (size_t)DIVIDE_UP(row_count, TILE_TOKENS) * input_slab_count(form, width);
            if (forms >> form & 1)
                activation.forms[form] =
                    taker_take(taker, tile_count * sizeof(InputTile), "a batch");
        }
        if (taker->gpu) taker->gpu->activations[i] = activation;
    }
    size_t factors_bytes = 0, steered_bytes = 0, summary_count = 0, slot_floats = 0;
    ExpertRoom room = {0};
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        int row_count = capacity_row_count(capacity, op->selected);
        if (op->kind == OP_ROUTE) room_fit_route(&room, program, capacity, op);
        if (op_has_seats(op)) room_fit_experts(&room, features, program, capacity, op);
        if (op->kind == OP_GATED_MATMUL)
            factors_bytes = MAX(
                factors_bytes, gpu_values_bytes(row_count, program->activations[op->output].width));
        if (op->kind == OP_SAMPLE) {
            int size = program->activations[op->input].width;
            size_t spread_count = (size_t)MIN(row_count, SAMPLE_MOST_SPREAD_ROWS);
            steered_bytes = MAX(steered_bytes, gpu_values_bytes(row_count, size));
            summary_count = MAX(summary_count, 2 * spread_count * sample_part_count(size));
        }
        if (op->kind != OP_ATTENTION) continue;
        const CacheLayer *layer = &program->cache_layers[op->attention.layer];
        slot_floats = MAX(slot_floats, (size_t)layer->head_count * slot_head_floats(layer));
    }
    size_t slots_bytes = slot_floats * sizeof(float) * gpu_slot_count(program, capacity);
    Gpu *gpu = taker->gpu ? taker->gpu : &(Gpu){0};
    gpu->factors = taker_take(taker, MAX(factors_bytes, room.factors_bytes), "a batch");
    gpu->seats = taker_take(taker, room.choice_count * sizeof(int32_t), "a batch");
    gpu->groups = taker_take(taker, room.group_count * sizeof(GpuGroup), "a batch");
    gpu->seated.values = taker_take(taker, room.products_bytes, "a batch");
    for (InputForm form = 0; form < INPUT_FORM_COUNT; form++) {
        gpu->seated.forms[form] =
            taker_take(taker, room.tile_counts[form] * sizeof(InputTile), "a batch");
    }
    gpu->steered = taker_take(taker, steered_bytes, "a batch");
    gpu->slots = taker_take(taker, slots_bytes, "a batch");
    gpu->summaries = taker_take(taker, summary_count * sizeof(PartSummary), "a batch");
    gpu->samples = taker_take(taker, capacity->output_count * sizeof(Sample), "a batch");
}

Footprint gpu_footprint(const Device *device, const Program *program, const Capacity *capacity) {
    Taker counter = {0};
    gpu_take_work(&counter, ((const Gpu *)device)->features, program, capacity);
    return (Footprint){gpu_lay_out_weights(program, NULL), counter.size_bytes,
                       program_lay_out_page(program, gpu_layer_bytes, NULL)};
}

// ---- On the card, and off it ----

void gpu_finish_all(Gpu *gpu) {
    for (int lane = 0; lane < LANE_COUNT; lane++) gpu->driver->finish(gpu->context, lane);
}

void gpu_release_weights(Gpu *gpu) {
    FOR_BLOCKS (block, gpu) gpu_release(gpu, &block->on_card);
}

// On a card that shares the host's memory the weights stay: a copy would only double them.
void gpu_leave_card(Gpu *gpu) {
    gpu_finish_all(gpu);
    gpu_forget_steps(gpu);
    for (size_t i = 0; i < BUFFER_COUNT(&gpu->allocations, Allocation); i++)
        gpu_release(gpu, &BUFFER_ITEMS(&gpu->allocations, Allocation)[i]);
    buffer_free(&gpu->allocations);
    if (!gpu->card->facts.shares_host_memory) gpu_release_weights(gpu);
    gpu->is_on_card = false;
}

bool gpu_enter_card(Gpu *gpu, Error *error) {
    Taker taker = {gpu, error};
    gpu->is_on_card = true;
    FOR_BLOCKS (block, gpu) {
        if (block->on_card.address || taker.has_failed) continue;
        taker.has_failed =
            !gpu_allocate(gpu, &block->on_card, block->size_bytes, "the weights", error);
    }
    gpu_take_work(&taker, gpu->features, gpu->program, &gpu->capacity);
    int chunk_size = 1 << gpu->chunk_shift, page_count = gpu->capacity.page_count;
    for (int page = 0; page < page_count; page += chunk_size) {
        size_t size_bytes = MIN(chunk_size, page_count - page) * gpu->footprint.page_bytes;
        gpu->chunks[page / chunk_size] = taker_take(&taker, size_bytes, "the KV pages");
    }
    if (taker.has_failed) gpu_leave_card(gpu);
    return !taker.has_failed;
}

// A lane's staging holds any one panel, code book, vector, page or row.
static bool gpu_pin_buffers(Gpu *gpu, Error *error) {
    const Program *program = gpu->program;
    size_t size_bytes = MAX(gpu->footprint.page_bytes,
                            MIN(gpu->footprint.weight_bytes, (size_t)LEAST_STAGING_BYTES));
    for (const Weight *weight = program->weights + 1;
         weight < program->weights + program->weight_count; weight++) {
        size_bytes = MAX(size_bytes, weight->kind == WEIGHT_VECTOR ? weight_bytes(weight)
                                                                   : weight_panel_bytes(weight));
        size_bytes = MAX(size_bytes, weight_book_bytes(weight));
    }
    for (int i = 0; i < program->activation_count; i++)
        size_bytes = MAX(size_bytes, gpu_width(gpu, i) * sizeof(float));
    gpu->staging_bytes = ROUND_UP(size_bytes, WEIGHT_ALIGNMENT);
    size_t samples_bytes = gpu->capacity.output_count * sizeof(Sample);
    size_t mailbox_bytes = gpu_lay_out_mailboxes(gpu, NULL);
    uint8_t *pinned = gpu_allocate_pinned(gpu,
                                          TRANSFER_LANE_COUNT * gpu->staging_bytes + mailbox_bytes +
                                              FLIGHT_COUNT * samples_bytes,
                                          "copies", error);
    if (!pinned) return false;
    for (int i = 0; i < TRANSFER_LANE_COUNT; i++, pinned += gpu->staging_bytes)
        gpu->lanes[i].staging = pinned;
    pinned += gpu_lay_out_mailboxes(gpu, pinned);
    for (int i = 0; i < FLIGHT_COUNT; i++, pinned += samples_bytes)
        gpu->flights[i].samples = (Sample *)pinned;
    return true;
}

static bool gpu_check_op(const Gpu *gpu, const Op *op, Error *error) {
    const Program *program = gpu->program;
    unsigned forms = op_is(op, OP_IS_MATMUL) ? gpu_input_forms(gpu->features, program, op) : 0;
    if (forms >> INPUT_FP4 & 1 && forms != 1u << INPUT_FP4)
        return error_set(error, ERROR_UNSUPPORTED,
                         "--fp4-activations needs a layer's gate and up matrices to be both in "
                         "MXFP4, or neither");
    int head_size =
        op->kind == OP_HEAD_MATMUL ? program->weights[op->matmul.matrix.weight].width : 0;
    return head_size == row_stride(head_size) ||
           error_set(error, ERROR_UNSUPPORTED, "a GPU needs heads that are a multiple of 8 wide");
}

static bool gpu_read_pass(Gpu *gpu, int index, int first_op, Error *error) {
    const Program *program = gpu->program;
    GpuPass *pass = &gpu->passes[index];
    pass->first_selected_op = first_op;
    for (int i = first_op; i < program_pass_end(program, first_op); i++) {
        Op op = program->ops[i];
        int *layers[OP_MOST_FIELDS];
        if (!gpu_check_op(gpu, &op, error)) return false;
        if (op_fields(&op, FIELD_CACHE_LAYER, layers))
            gpu_pass_add_layer(op_reads_memory(program, &op) ? &gpu->memory_passes[index] : pass,
                               &program->cache_layers[*layers[0]]);
        pass->has_pictures |= op.kind == OP_PICTURE;
        pass->has_state |= op_has(&op, FIELD_RECURRENT_LAYER);
        if (op.kind == OP_SAMPLE) pass->vocabulary_size = gpu_width(gpu, op.input);
        if (!op.selected && pass->first_selected_op++ < i)
            return error_set(error, ERROR_UNSUPPORTED,
                             "a GPU needs the ops on outputs to come last");
    }
    return true;
}

bool gpu_prepare(Device *device, const Program *program, const Capacity *capacity, Error *error) {
    Gpu *gpu = (Gpu *)device;
    gpu->program = program;
    gpu->capacity = *capacity;
    gpu->footprint = gpu_footprint(device, program, capacity);
    gpu->weight_offsets = ARENA_NEW(&gpu->arena, size_t, program->weight_count);
    gpu->layer_offsets = ARENA_NEW(&gpu->arena, size_t, program->cache_layer_count);
    gpu->activations = ARENA_NEW(&gpu->arena, GpuActivation, program->activation_count);
    gpu->mailboxes = ARENA_NEW(&gpu->arena, float *, program->activation_count);
    gpu->recordings = arena_allocate(&gpu->arena, program->op_count + 1, sizeof *gpu->recordings);
    gpu->memory_runs =
        ARENA_NEW(&gpu->arena, Run, program_memory_size(program) ? capacity->row_count : 1);
    if (!gpu->weight_offsets || !gpu->layer_offsets || !gpu->activations || !gpu->mailboxes ||
        !gpu->recordings || !gpu->memory_runs)
        return error_memory(error);
    if (FLIGHT_COUNT + program->op_count >= MOST_MARKS)
        return error_set(error, ERROR_UNSUPPORTED, "the model has too many layers for a GPU");
    gpu_lay_out_weights(program, gpu->weight_offsets);
    program_lay_out_page(program, gpu_layer_bytes, gpu->layer_offsets);
    return gpu_read_pass(gpu, 0, 0, error) &&
           (!program->second_pass_op || gpu_read_pass(gpu, 1, program->second_pass_op, error)) &&
           gpu_divide_memory(gpu, error) && gpu_pin_buffers(gpu, error) &&
           gpu_enter_card(gpu, error);
}
