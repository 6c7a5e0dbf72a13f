// The reference device: each op in plain scalar code, summing in doubles, on one thread. It defines
// what the ops mean, and every other device is tested against it.
#pragma once

#include "base/arena.h"
#include "kernels/device.h"

Device *reference_open(Error *error);

// ---- Shared by the files of this folder ----

typedef struct {
    int32_t token;
    float logit;
    double weight;
} ReferenceCandidate;

typedef struct {
    Device device;
    const Program *program;
    Arena arena;
    uint8_t **weights; // in their own formats
    float **activations;
    // [page][layer of the group][token][KV head][keys, values]: a half or a code for each channel,
    // and then the codes' scales
    uint8_t *pages;
    size_t page_bytes, *layer_offsets;
    // A batch is computed when it is submitted. Batch i keeps its samples in `samples[i % 2]`.
    Sample *samples[2];
    uint64_t submitted_count, waited_count;
    Row *rows;
    int *output_rows;
    float *decoded;  // one row of a weight
    double *numbers; // a matmul's input, or attention's scores
    ReferenceCandidate *candidates;
} Reference;

// Computes one row, or one output, of an op.
void reference_compute(Reference *reference, const Op *op, int row);
void reference_store_kv(Reference *reference, const Op *op, int row);
void reference_attention(Reference *reference, const Op *op, int row);
void reference_scores(Reference *reference, const Op *op, int row);
void reference_convolve(Reference *reference, const Op *op, int row);
void reference_delta(Reference *reference, const Op *op, int row);
void reference_scan(Reference *reference, const Op *op, int row);
size_t reference_layer_bytes(const CacheLayer *layer);
// The numbers that a weight of `format` sees of its input: see INPUT_SMALLEST_MAGNITUDE.
void reference_round_input(Format format, const float *input, int width, double *rounded);
void reference_sample(const float *logits, int count, const Row *row,
                      ReferenceCandidate *candidates, Sample *sample);

static inline Sample *reference_samples(const Reference *reference, uint64_t batch) {
    return reference->samples[batch % 2];
}

static inline float *reference_row(const Reference *reference, int activation, int row) {
    size_t width = (size_t)reference->program->activations[activation].width;
    return reference->activations[activation] + row * width;
}

// Element `index` of a vector, or 0 if the op has no such vector.
static inline float reference_vector(const Reference *reference, int weight, int index) {
    return weight ? ((const float *)reference->weights[weight])[index] : 0;
}

static inline uint8_t *reference_page(const Reference *reference, int32_t page) {
    return reference->pages + (size_t)page * reference->page_bytes;
}
