// The record of a step: all that kernels know of a batch. It is valid C, C++ and GLSL.
//
// It starts with a GpuStep. Offsets count bytes from there, and 0 stands for none.
//
// In a pass that reads a memory, a second GpuStep follows the first, with rows, page tables and
// tasks of its own, and offsets that count from itself. There the memory's positions are what each
// row sees, so the kernels of attention do cross-attention just by being given that address.
#ifndef PAGODA_RECORD_H
#define PAGODA_RECORD_H

#ifdef GL_core_profile
#define STRUCTURE(name) struct name
#else
#include <stdint.h>
#define STRUCTURE(name)                                                                            \
    typedef struct name name;                                                                      \
    struct name
#endif

STRUCTURE(GpuStep) {
    int32_t counts[2];             // of rows, and of outputs: `selected` picks
    int32_t task_count, run_count; // there are runs only if the program has a recurrence
    uint32_t rows, outputs, tasks, runs;
    int32_t most_task_rows;
    int32_t wide_task_count; // the tasks after these have at most NARROW_QUERIES for each KV head
};

STRUCTURE(GpuRow) {
    int32_t token; // if negative, -1 - the index of the last step's sample that has it
    int32_t position, visible_end;
    int32_t first_slot;                     // -1 unless its attention is split
    int32_t has_span_slots;                 // or else it has a slot for each section
    uint32_t page_tables, page_table_bytes; // one for each cache group, with the pages' addresses
    int32_t run;
    int32_t adapter, part;          // the first is counted from 1
    int32_t is_long, pooling_start; // as its run has them
    int32_t coordinates[3];         // for each Axis
    uint32_t features;              // of a picture's row
    int32_t recalled_row, wants_scores;
};

STRUCTURE(GpuRun) {
    int32_t first_row, row_count;
    uint32_t state_before, state_after; // tables of the pages' addresses
};

STRUCTURE(GpuOutput) {
    uint64_t random; // a fraction of 2^64
    int32_t row, next_token;
    float temperature, top_p, min_p;
    int32_t top_k;
    int32_t top_count; // -1 without log probabilities
    int32_t adjustment_count;
    uint32_t adjustments, allowed;
};

// Attention for some rows of one run: up to TASK_ROWS, or on a card whose blocks share the pages
// that they read, as many as have BLOCK_QUERIES for each KV head.
STRUCTURE(GpuTask) {
    int32_t first_row, row_count;
    int32_t start, end; // the positions that it covers: a span, a section, or all
    int32_t slot;       // which of each row's gets the result; -1 if the output does
};

#define TASK_ROWS 16
#define BLOCK_QUERIES 128
#define NARROW_QUERIES 16

#endif
