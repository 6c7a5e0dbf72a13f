// Decides how finely the attention of each run in a batch is split, so that the whole card has
// work. A split run has a task for each span or section, whose results wait in slots to be merged.
// The choice never changes a result (see pages.h).
#pragma once

#include "kernels/gpu/state.h"

typedef struct {
    int slot_count; // of each row; 0 if the run is not split
    int first_slot;
    bool by_spans; // or else by sections
} Split;

typedef struct {
    int task_rows;
    int sharer_count;  // the most queries of a row that share a KV head, in any layer of the pass
    double fair_share; // the positions that each of the card's warps attends to, if all do alike
    int slot_count, used_count;
    int kept_count;      // of the free slots, for the runs still to come
    int most_span_slots; // that one run may take
} Splitter;

// For each op of a pass that has a cache layer.
void gpu_pass_add_layer(GpuPass *pass, const CacheLayer *layer);

Splitter splitter_begin(const Gpu *gpu, const GpuPass *pass, const Batch *batch);
// Takes the batch's runs in order.
Split splitter_next(Splitter *splitter, const Run *run);
