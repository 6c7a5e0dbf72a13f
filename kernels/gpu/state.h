// What the files of this folder share. cards.c finds cards, device.c opens one, memory.c keeps a
// program's memory, transfer.c and pack.c move weights and pages, plan.c turns ops into launches,
// record.c describes a batch to them, step.c runs it, hand_over.c trades rows with other devices,
// measure.c finds a card's limits, and features.c and proof.h decide which kernels it may use.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "kernels/device.h"
#include "kernels/gpu/driver.h"

enum {
    FLIGHT_COUNT = 2,  // batches under way; each has the mark with its number
    BUCKET_COUNT = 32, // bucket i is for up to 2^i rows
};

typedef struct {
    GpuCard facts;
    const GpuDriver *driver;
    char name[24];
    int index, number;    // in its module, and as Device.card
    GpuFeatures features; // those that it has proved
    pthread_mutex_t proof_lock;
    bool is_judged;              // and so the features, `refusal` and `handicap` are final
    Error refusal;               // why its proof rules it out, if it does
    Error handicap;              // why it is used only when it is named, if so
    _Atomic uint64_t held_bytes; // by this process's devices
} Card;

typedef struct {
    GpuAddress address;
    size_t size_bytes;
} Allocation;

// Weights that share an allocation. Offsets are in a layout of all weights, end to end.
typedef struct {
    size_t offset, size_bytes;
    Allocation on_card;
    void *kept; // pinned, while the device is suspended
} WeightBlock;

typedef struct {
    GpuAddress values, forms[INPUT_FORM_COUNT];
} GpuActivation;

typedef struct {
    pthread_mutex_t lock;
    uint8_t *staging; // pinned
} Lane;

typedef struct {
    void *record; // pinned, like the samples
    Sample *samples;
} Flight;

// What a batch has to know of the ops that it goes through: those of the model, or of the second
// pass.
typedef struct {
    int first_selected_op; // all from here to its end are
    int vocabulary_size;   // 0 unless it samples on this device
    bool has_pictures, has_state;
    unsigned groups; // a bit for each cache group that it uses
    // Of its cache layers: how many queries of a row share a KV head, and the fewest parts that
    // warps can attend to side by side. A part is a KV head, or some of a latent.
    int most_sharers, fewest_sharers, fewest_parts;
} GpuPass;

typedef struct {
    Device device;
    Card *card;
    const GpuDriver *driver;
    GpuContext *context;
    GpuFeatures features;
    char numerics[NUMERICS_BYTES];

    const Program *program;
    Capacity capacity;
    Footprint footprint;
    Arena arena;
    size_t *weight_offsets, *layer_offsets;
    WeightBlock *blocks;
    int block_count;
    int chunk_shift; // the pool is allocated in chunks of two to this power of pages
    GpuPass passes[2];
    GpuPass memory_passes[2]; // the ops of each that read a memory, which `passes` leave out
    Lane lanes[TRANSFER_LANE_COUNT];
    size_t staging_bytes;
    float **mailboxes; // pinned; for each activation, or NULL
    atomic_uint next_lane;

    // On the card, unless it is suspended.
    bool is_on_card;
    Buffer allocations;
    GpuAddress *chunks, slots, factors, steered, summaries, samples;
    GpuActivation *activations;
    GpuAddress seats, groups; // as the latest route has left them
    GpuActivation seated;     // by seat: the experts' products, and the forms of their input
    Allocation record;
    // For the first op of each stage, and the first on outputs.
    GpuRecording *(*recordings)[BUCKET_COUNT];

    Flight flights[FLIGHT_COUNT];
    unsigned submitted_count, waited_count;
    Buffer next_record;
    GpuLoad next_load;
    Run *memory_runs; // a batch's runs as a memory's layers see them

    pthread_t releaser; // unpins the kept weights after a wake
    bool has_releaser;
    atomic_bool is_awaited; // the releaser is, and so makes no pauses
} Gpu;

// ---- cards.c and features.c ----

// The card that is Device.card `number`, or NULL.
Card *gpu_find_card(int number);
// What is left of `features` without those that the user does not want, and those that need them.
GpuFeatures gpu_features_wanted(GpuFeatures features);
// A bit for each word of PAGODA_GPU_WITHOUT that is no feature's, but changes how kernels run.
unsigned gpu_other_ways_refused(void);
void gpu_warn_of_unknown_words(void);

// ---- device.c ----

Gpu *gpu_create(Card *card, GpuFeatures features, Error *error);

// ---- memory.c ----

#define FOR_BLOCKS(block, gpu)                                                                     \
    for (WeightBlock * (block) = (gpu)->blocks; (block) < (gpu)->blocks + (gpu)->block_count;      \
         (block)++)

Footprint gpu_footprint(const Device *device, const Program *program, const Capacity *capacity);
bool gpu_prepare(Device *device, const Program *program, const Capacity *capacity, Error *error);
// Takes all memory that the program needs on the card, or none.
bool gpu_enter_card(Gpu *gpu, Error *error);
void gpu_leave_card(Gpu *gpu);
void gpu_release_weights(Gpu *gpu);
void gpu_finish_all(Gpu *gpu);

// Each says what there was no room for.
bool gpu_allocate(Gpu *gpu, Allocation *allocation, size_t size_bytes, const char *purpose,
                  Error *error);
void *gpu_allocate_pinned(Gpu *gpu, size_t size_bytes, const char *purpose, Error *error);
void gpu_release(Gpu *gpu, Allocation *allocation);
void gpu_release_pinned(Gpu *gpu, void *memory);

static inline bool gpu_is_sound(const Gpu *gpu, Error *error) {
    return gpu->driver->check(gpu->context, error);
}

GpuAddress gpu_weight_address(const Gpu *gpu, int weight);

static inline GpuAddress gpu_page_address(const Gpu *gpu, int32_t page) {
    size_t place = (size_t)page & (((size_t)1 << gpu->chunk_shift) - 1);
    return gpu->chunks[page >> gpu->chunk_shift] + place * gpu->footprint.page_bytes;
}

static inline int gpu_width(const Gpu *gpu, int activation) {
    return gpu->program->activations[activation].width;
}

static inline const GpuPass *gpu_pass(const Gpu *gpu, const Batch *batch) {
    return &gpu->passes[gpu->program->second_pass_op &&
                        batch->first_op >= gpu->program->second_pass_op];
}

// ---- transfer.c and pack.c ----

void gpu_upload(Device *device, int weight, int first_row, int row_count, const void *rows);
bool gpu_copy_out(Device *device, int32_t page, void *bytes);
bool gpu_copy_in(Device *device, int32_t page, const void *bytes);
bool gpu_read(Device *device, int activation, int row, float *values);

static inline int weight_slab_count(const Weight *weight) {
    return DIVIDE_UP(weight->width, tile_width(weight->format));
}

static inline size_t weight_panel_bytes(const Weight *weight) {
    return (size_t)weight_slab_count(weight) * tile_bytes(weight->format);
}

// Of what is in front of its first panel.
static inline size_t weight_book_bytes(const Weight *weight) {
    return (size_t)code_book_bytes(format_traits(weight->format));
}

void gpu_pack_book(Format format, uint8_t *book);
// Lays up to TILE_ROWS rows out as a panel.
void gpu_pack_panel(const Weight *weight, const uint8_t *rows, int row_count, uint8_t *panel);

// ---- hand_over.c ----

// Lays the mailboxes out from `pinned` on, unless that is NULL. Returns their size.
size_t gpu_lay_out_mailboxes(Gpu *gpu, uint8_t *pinned);
// Queues the copies of the stage's ops of one kind, OP_SEND or OP_RECEIVE.
void gpu_queue_hand_overs(Gpu *gpu, const Batch *batch, OpKind kind);
Mailbox gpu_mailbox(Device *device, int activation);
bool gpu_reaches(Device *device, Device *source);
void gpu_pull(Device *device, Device *source, int activation, int row_count);

// ---- plan.c, record.c and step.c ----

// Whether it is a matmul of experts or of heads: see grouping.h.
static inline bool op_has_seats(const Op *op) {
    return op_is(op, OP_IS_ROUTED) || op->kind == OP_HEAD_MATMUL;
}

// Whether it is cross-attention or its scores, and so takes the second GpuStep of record.h.
static inline bool op_reads_memory(const Program *program, const Op *op) {
    return op->kind == OP_SCORES ||
           (op->kind == OP_ATTENTION &&
            program->groups[program->cache_layers[op->attention.layer].group].memory_size);
}

// The forms of its input that a matmul reads, a bit for each.
unsigned gpu_input_forms(GpuFeatures features, const Program *program, const Op *op);
// Those that are read of `activation` as op `writer` leaves it. With a negative `writer`, at any
// time.
unsigned gpu_forms_read(GpuFeatures features, const Program *program, int activation, int writer);

// One or a few ops, and the launches that compute them for up to `row_count` rows.
typedef struct {
    int op_count, launch_count;
    GpuLaunch launches[1 + MATMUL_MOST_PRODUCTS];
} Bundle;

Bundle gpu_plan_bundle(const Gpu *gpu, int first_op, int row_count);
// How many results of attention, each for one row, can wait to be merged.
int gpu_slot_count(const Program *program, const Capacity *capacity);
// Fills `next_record` and `next_load`.
void gpu_write_record(Gpu *gpu, const Batch *batch);

bool gpu_submit(Device *device, Batch *batch, Profile *profile, Error *error);
bool gpu_wait(Device *device, Batch *batch, Error *error);
// Frees the record and all recordings, which hold addresses. The compute lane must be finished.
void gpu_forget_steps(Gpu *gpu);

// ---- measure.c ----

// These two time what is queued in the compute lane between them. The second waits for it.
double gpu_start_timing(Gpu *gpu);
double gpu_end_timing(Gpu *gpu, double start_seconds);
bool gpu_measure(Device *device, DeviceLimits *limits, Error *error);
