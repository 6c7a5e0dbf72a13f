// The CPU device's state, and the ops that work on it.
//
// In a step every worker walks the whole program. Each op is cut into tasks that write different
// outputs, and the workers meet at a barrier before anyone reads those. Which worker does a task
// never changes its result.
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "kernels/cpu/kernels.h"

enum { PHASES_PER_OP = 3 }; // the most times that an op hands out tasks

typedef struct {
    float *values;
    size_t stride;               // in floats
    bool has_form[FORM_FLOATS];  // whether some matmul reads it so
    uint8_t *slabs[FORM_FLOATS]; // [slab][row], in each such form
} CpuActivation;

// What is worked out about an op before any batch.
typedef struct {
    bool rounds_to[FORM_FLOATS]; // the forms in which its output will be read
    int part_width;              // what each of those readers' products takes of a row
    bool overlaps_next;          // the next op needs nothing from it, so no barrier follows
    bool computes_angles;        // its rotation differs from the one before
} CpuPlan;

// Address space, which costs memory only where it is touched.
typedef struct {
    char *start;
    size_t size_bytes;
} CpuRegion;

// A row's place in attention, where rows that share pages sit together.
typedef struct {
    int row;
    int index, count; // among those
} Seat;

typedef struct Cpu Cpu;

typedef struct {
    Cpu *cpu;
    int index;
    int phase;           // how many times tasks were handed out in this step
    atomic_int *cursors; // for each phase, how many tasks of this worker's share are taken
    void *scratch;
    char padding[96]; // keeps each worker's `phase` off the cache lines that the others use
} CpuWorker;

struct Cpu {
    Device device;
    CpuKernels kernels;
    Workers *pool;
    int worker_count;
    const Program *program;
    Capacity capacity;

    Arena arena;
    CpuRegion weight_memory, spill_memory, work_memory, page_memory;
    uint8_t **weights, **spills; // only BF16 has the latter
    CpuActivation *activations;
    CpuPlan *plans;
    CpuWorker *workers;
    size_t page_bytes, *layer_offsets;
    float *angles;         // [row][cosines, sines][MAX_HEAD_SIZE]
    Lanes *span_results;   // of attention that is split across workers
    float *expert_outputs; // [row][chosen expert], before they are added up

    // The step at hand.
    Batch *batch;
    Profile *profile;
    Row *rows;
    int *output_rows;
    Seat *seats;
    int32_t *kins; // for each run, while rows are being seated
};

// One phase's tasks, as one worker takes them: its own contiguous share first, so that its reads
// run straight through memory, and then what its neighbours have left.
typedef struct {
    const CpuWorker *worker;
    int phase, count, neighbour;
    int next, end; // those that it has taken, and not yet done
} Tasks;

static inline Tasks tasks_begin(CpuWorker *worker, int count) {
    return (Tasks){worker, worker->phase++, count};
}

bool tasks_next(Tasks *tasks, int *task);

// A row, and which of its experts it is here for.
typedef struct {
    int row, rank;
} Pick;

// Some panels of a matmul's weights, by some rows of its input.
typedef struct {
    int first_panel, panel_count;
    int first_row, row_count;
    int batch_row_count;
    // If not NULL, the rows are these and need not be consecutive.
    const Pick *picks;
    bool takes_parts; // of each, the part of the input at the pick's rank, or else at `head`
    int head;
} MatmulTask;

typedef PanelSums TaskSums[MOST_TASK_PANELS];

// The start of a worker's scratch memory during a matmul.
typedef struct {
    TaskSums sums, second_sums;
    union { // some slabs of the picked rows
        Slab slabs[MATMUL_TASK_ROWS];
        float floats[MATMUL_TASK_ROWS][SLAB_WIDTH];
    };
} MatmulScratch;

// Fills the scratch memory's sums.
void cpu_multiply_task(const CpuWorker *worker, const Op *op, const MatmulTask *task);
// Ends `row_count` rows of a task, from its row `row` on. `output` is where its first panel goes.
void cpu_finish_rows(const CpuWorker *worker, const Op *op, const MatmulTask *task, int row,
                     int row_count, float *output);
// How many panels a task takes, if there are so many for each of the tasks' rows together.
int cpu_task_panels(const Cpu *cpu, int panel_count, int row_count);

// ---- Weights that are rounded to shorts (shorts.c) ----

// Fills `panel` from up to 16 rows in the weight's own format.
void cpu_pack_shorts(const Cpu *cpu, const Weight *weight, const uint8_t *rows, int row_count,
                     uint8_t *panel);
// In a worker's scratch memory, after its MatmulScratch.
size_t cpu_short_inputs_bytes(int width);
// Rounds the task's rows there, for this task and the next ones with the same rows.
void cpu_round_short_inputs(const CpuWorker *worker, const Op *op, const MatmulTask *task);
void cpu_multiply_shorts(const CpuWorker *worker, int weight, const MatmulTask *task,
                         TaskSums sums);

static inline bool cpu_rounds(const Cpu *cpu, const Weight *weight) {
    return weight->may_round && cpu->device.rounds_weights;
}

static inline size_t cpu_panel_bytes(const Cpu *cpu, const Weight *weight) {
    return cpu_rounds(cpu, weight) ? short_panel_bytes(weight->width) : panel_bytes(weight);
}

// ---- Weights and inputs of any kind ----

// In which a product with this weight takes its input.
static inline Form cpu_form(const Cpu *cpu, const Weight *weight) {
    return cpu_rounds(cpu, weight) ? FORM_FLOATS : format_form(weight->format);
}

static inline size_t cpu_slab_bytes(const Cpu *cpu, Form form) {
    return form == FORM_BFLOATS ? cpu->kernels.bfloats.slab_bytes : sizeof(Slab);
}

// Whether it is kept as bfloats.h says.
static inline bool cpu_has_bfloats(const Cpu *cpu, const Weight *weight) {
    return weight->kind != WEIGHT_VECTOR && cpu_form(cpu, weight) == FORM_BFLOATS;
}

static inline BfloatMatrix cpu_bfloats(const Cpu *cpu, int weight) {
    return (BfloatMatrix){cpu->weights[weight], cpu->spills[weight],
                          cpu->program->weights[weight].width};
}

// ---- Steps ----

// Before a batch's first op.
void cpu_seat_rows(Cpu *cpu);

// The memory that an op works in.
typedef struct {
    size_t scratch_bytes; // for each worker
    size_t span_results_bytes;
} CpuNeeds;

// Every op has this much scratch memory, which is enough for any matmul.
size_t cpu_experts_scratch_bytes(int pick_count);

// An op either makes whole rows, and rounds each while it is at hand, or cuts its own tasks.
typedef struct {
    void (*compute_row)(const Cpu *cpu, const Op *op, int row);
    // All workers call it together.
    void (*compute)(CpuWorker *worker, const Op *op, int row_count);
    CpuNeeds (*needs)(const Cpu *cpu, const Op *op); // or NULL
} CpuOp;

extern const CpuOp *const CPU_OPS[OP_KIND_COUNT];

bool cpu_run(Device *device, Batch *batch, Profile *profile, Error *error);
bool cpu_measure(Device *device, DeviceLimits *limits, Error *error);

static inline float *cpu_row(const Cpu *cpu, int activation, int row) {
    return cpu->activations[activation].values + row * cpu->activations[activation].stride;
}

static inline int cpu_width(const Cpu *cpu, int activation) {
    return cpu->program->activations[activation].width;
}

// NULL for weight 0.
static inline const float *cpu_vector(const Cpu *cpu, int weight) {
    return (const float *)cpu->weights[weight];
}

static inline const CpuPlan *cpu_plan(const Cpu *cpu, const Op *op) {
    return &cpu->plans[op - cpu->program->ops];
}

static inline uint8_t *cpu_page(const Cpu *cpu, int32_t page) {
    return (uint8_t *)cpu->page_memory.start + (size_t)page * cpu->page_bytes;
}

// One KV head's keys, and then values, in the page that holds `position`.
static inline uint8_t *cpu_cached_head(const Cpu *cpu, int layer, const Run *run, int position,
                                       int head) {
    const CacheLayer *shape = &cpu->program->cache_layers[layer];
    int32_t page = run->pages[shape->group][position / PAGE_TOKENS];
    return cpu_page(cpu, page) + cpu->layer_offsets[layer] + head * head_bytes(shape);
}
