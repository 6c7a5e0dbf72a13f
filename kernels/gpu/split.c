#include "kernels/gpu/split.h"

enum {
    SLOTS_PER_OUTPUT = 64, // more than the sections of any context
    SLOTTED_ROWS = 256,    // so many can be split by sections; more fill a card as they are
    WARPS_PER_PROCESSOR = 8,
    // Slots cost memory traffic for each row. With this many rows, a split pays once a task is
    // longer than the fair share. With fewer it pays sooner, and with more later.
    BREAK_EVEN_ROWS = 8,
    USUAL_SLOT_VALUES = 64 * 128, // of all heads
    WARP_VALUES = 128,            // of a latent, that one warp sums
};

// DeepSeek's slots are eight times as large as usual, and it gets an eighth as many. Each of its
// rows has so much work that few fill a card.
static int slot_size_factor(const Program *program) {
    int factor = 1;
    for (int i = 0; i < program->cache_layer_count; i++) {
        const CacheLayer *layer = &program->cache_layers[i];
        factor = MAX(factor, DIVIDE_UP(layer->head_count * layer->latent_size, USUAL_SLOT_VALUES));
    }
    return factor;
}

int gpu_slot_count(const Program *program, const Capacity *capacity) {
    int longest = MAX(capacity->context_size, program_memory_size(program));
    int section_count = section_of(MAX(longest - 1, 0)) + 1;
    int count = MAX(SLOTS_PER_OUTPUT * capacity->output_count,
                    MIN(capacity->row_count, SLOTTED_ROWS) * section_count);
    return MAX(count / slot_size_factor(program), MIN(count, (int)SLOTS_PER_OUTPUT));
}

static int run_section_count(const Run *run) {
    return section_of(run_visible_end(run) - 1) + 1;
}

void gpu_pass_add_layer(GpuPass *pass, const CacheLayer *layer) {
    int sharer_count = layer->head_count / layer->kv_head_count;
    int part_count = DIVIDE_UP(layer->latent_size, WARP_VALUES) ?: layer->kv_head_count;
    pass->most_sharers = MAX(pass->most_sharers, sharer_count);
    pass->fewest_sharers = MIN(pass->fewest_sharers ?: BLOCK_QUERIES, sharer_count);
    pass->fewest_parts = MIN(pass->fewest_parts ?: part_count, part_count);
    pass->groups |= 1u << layer->group;
}

// The layer with the fewest KV heads has work for the fewest warps, so it decides.
Splitter splitter_begin(const Gpu *gpu, const GpuPass *pass, const Batch *batch) {
    Splitter splitter = {TASK_ROWS, pass->most_sharers ?: 1,
                         .slot_count = gpu_slot_count(gpu->program, &gpu->capacity)};
    if (gpu->features & (FEATURE_SHARED_ATTENTION | FEATURE_WARPGROUP_ATTENTION))
        splitter.task_rows = BLOCK_QUERIES / (pass->fewest_sharers ?: BLOCK_QUERIES);
    for (const Run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        int warp_count =
            pass->fewest_parts * DIVIDE_UP(run->row_count * splitter.sharer_count, TILE_ROWS);
        splitter.fair_share += (double)warp_count * run_visible_end(run);
        splitter.kept_count += run_section_count(run);
    }
    splitter.fair_share /= WARPS_PER_PROCESSOR * gpu->card->facts.processor_count;
    splitter.most_span_slots = splitter.slot_count / MAX(batch->run_count, 1);
    return splitter;
}

Split splitter_next(Splitter *splitter, const Run *run) {
    int row_count = run->row_count, end = run_visible_end(run);
    int section_count = run_section_count(run), span_count = span_of(end - 1) + 1;
    int longest_section = MIN(end, MAX(section_start(1), end / 8)); // or up to twice that
    splitter->kept_count -= section_count;
    int room = splitter->slot_count - splitter->used_count - splitter->kept_count;
    double length_per_row = splitter->fair_share / BREAK_EVEN_ROWS;
    Split split = {.first_slot = splitter->used_count};
    if (span_count > 1 && longest_section > length_per_row * row_count &&
        span_count <= MIN(room, splitter->most_span_slots) / row_count) {
        split.slot_count = span_count, split.by_spans = true;
    } else if (section_count > 1 && end > length_per_row * MIN(row_count, BREAK_EVEN_ROWS) &&
               section_count <= room / row_count) {
        split.slot_count = section_count; // there are so few that many rows are no obstacle
    }
    splitter->used_count += split.slot_count * row_count;
    return split;
}
