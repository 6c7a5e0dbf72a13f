// Runs trial programs on each CPU variant that this processor has. It prints a line for each op:
// the variant, its numerics, the program, the op, and a hash of the results. A last line has the
// hash of the pages. It needs only the C library.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/gpu/trial.h"

// Between them they have every size of tile.
static const TrialRows CUTS[] = {{0, 1}, {1, 2}, {3, 3}, {6, 4}, {10, 5}, {15, 21}};

// ---- The pinned program ----
//
// It has what the plain model of test_exact.c lacks. tests/kernel/test_pinned_bits.py records its
// bits, so any change to it needs a new hash there.

static int add_weight(Trial *trial, Format format, int row_count, int width) {
    return trial_filled_weight(trial, format, row_count, width, (Filling){FILL_EVENLY, 1});
}

static int add_vector(Trial *trial, int width) {
    return add_weight(trial, FORMAT_F32, 1, width);
}

static int add_rows(Trial *trial, int width) {
    int table = add_weight(trial, FORMAT_F32, trial->token_kinds, width);
    return trial_op(trial, (Op){OP_EMBED, .embed.table = table}, width);
}

static void add_attention(Trial *trial, CacheLayer layer, StoreKvOp store, AttentionOp attention) {
    int value_size = cache_value_size(&layer), width = layer.head_count * value_size;
    store.layer = attention.layer = trial->program.cache_layer_count++;
    trial->layers[store.layer] = layer;
    int queries = add_rows(trial, layer.head_count * layer.head_size);
    store.keys = add_rows(trial, layer.head_size);
    store.values = add_rows(trial, value_size);
    trial->is_spoiled[store.keys] = trial->is_spoiled[store.values] = true;
    trial_op(trial, (Op){OP_STORE_KV, .output = queries, .store_kv = store}, 0);
    if (layer.latent_size) attention.latent_queries = add_rows(trial, width);
    trial_op(trial, (Op){OP_ATTENTION, .input = queries, .attention = attention}, width);
}

static void add_scan(Trial *trial) {
    Recurrence shape = trial->program.recurrence = (Recurrence){1, 1, 2, 32, .value_size = 16};
    int width = recurrence_width(&shape), head_count = shape.value_head_count;
    Op op = {OP_CONVOLVE, .input = add_rows(trial, width)};
    op.convolve.taps = add_vector(trial, TAP_COUNT * width);
    op.convolve.bias = add_vector(trial, width);
    op = (Op){OP_SCAN, .input = trial_op(trial, op, width)};
    op.scan.steps = add_rows(trial, head_count);
    op.scan.rates =
        trial_filled_weight(trial, FORMAT_F32, 1, head_count, (Filling){FILL_CONSTANT, -0.125f});
    op.scan.bias = op.scan.skips = add_vector(trial, head_count);
    trial_op(trial, op, recurrence_value_width(&shape));
}

static void add_matmuls(Trial *trial) {
    enum { WIDTH = 256, PARTS = 2, EXPERT_COUNT = 3 };
    // Listed by name, so that a new format leaves the hash alone.
    static const Format formats[] = {FORMAT_NVFP4,   FORMAT_Q4_Z,    FORMAT_Q8_Z,   FORMAT_IQ1_S,
                                     FORMAT_IQ1_M,   FORMAT_IQ2_XXS, FORMAT_IQ2_XS, FORMAT_IQ2_S,
                                     FORMAT_IQ3_XXS, FORMAT_IQ3_S};
    Op op = {OP_HEAD_MATMUL, .input = add_rows(trial, PARTS * WIDTH)};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        op.matmul.matrix.weight = add_weight(trial, formats[i], PARTS * TILE_ROWS, WIDTH);
        trial_op(trial, op, PARTS * TILE_ROWS);
    }
    op = (Op){OP_ROUTE, .input = add_rows(trial, EXPERT_COUNT), .route.is_sigmoid = true};
    MatmulOp up = {.function = FUNCTION_RELU_SQUARED, .routes = trial_op(trial, op, 2 * PARTS)};
    up.matrix.weight = add_weight(trial, FORMAT_Q8_0, EXPERT_COUNT * TILE_ROWS, WIDTH);
    up.matrix.factors = add_vector(trial, EXPERT_COUNT * TILE_ROWS);
    trial_op(trial, (Op){OP_EXPERT_PLAIN_UP, .input = add_rows(trial, WIDTH), .matmul = up},
             PARTS * TILE_ROWS);
}

static void build_pinned(Trial *trial) {
    const TrialRows *last = &CUTS[COUNT_OF(CUTS) - 1];
    trial_begin(trial, last->position + last->row_count, 7);
    add_attention(trial, (CacheLayer){0, 7, 1, 16, .latent_size = LATENT_MULTIPLE}, (StoreKvOp){0},
                  (AttentionOp){.scale = 0.5f});
    StoreKvOp store = {.temperatures = add_vector(trial, 3), .period = 10};
    add_attention(trial, (CacheLayer){0, 2, 1, 16}, store,
                  (AttentionOp){.scale = 2, .cap = 3, .distance_bias = add_vector(trial, 2 * 9)});
    add_scan(trial);
    add_matmuls(trial);
}

// ---- Hashing ----

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

static bool hash_rows(Trial *trial, Device *device, TrialRows rows, uint64_t *hashes,
                      Error *error) {
    Sample sample;
    if (!trial_run(trial, device, rows, &sample, error)) return false;
    for (const Op *op = trial->ops; op < trial->ops + trial->program.op_count; op++, hashes++) {
        if (op->kind == OP_SAMPLE) *hashes = hash_bytes(*hashes, &sample, sizeof sample);
        for (int row = 0; trial_has_result(trial, op) && row < rows.row_count; row++) {
            device->functions->read(device, op->output, row, trial->values);
            *hashes = hash_bytes(*hashes, trial->values,
                                 trial->activations[op->output].width * sizeof(float));
        }
    }
    return true;
}

static bool hash_pages(const Trial *trial, Device *device, uint64_t *hash, Error *error) {
    size_t size_bytes =
        device->functions->footprint(device, &trial->program, &(Capacity){0}).page_bytes;
    void *bytes = malloc(size_bytes);
    if (!bytes) return error_memory(error);
    for (int page = 0; page < TRIAL_STATE_PAGES + DIVIDE_UP(trial->length, PAGE_TOKENS); page++) {
        if (device->functions->copy_out(device, page, bytes))
            *hash = hash_bytes(*hash, bytes, size_bytes);
    }
    free(bytes);
    return true;
}

// Of the program with every op, which has codes of `type`. CACHE_F16 stands for the pinned one.
static bool print_bits(const CpuVariant *variant, CacheType type, Workers *workers, Error *error) {
    static Trial trial;
    trial = (Trial){0};
    if (type == CACHE_F16) {
        build_pinned(&trial);
    } else {
        trial_build(&trial, type != CACHE_Q8, type);
    }
    const char *name = type == CACHE_F16 ? "pinned" : CACHE_TYPE_NAMES[type];
    uint64_t hashes[TRIAL_MOST] = {0}, of_pages = 0;
    Device *device = cpu_open(variant, workers, error);
    bool ok = device && trial_load(&trial, device, error);
    for (size_t i = 0; ok && i < COUNT_OF(CUTS); i++)
        ok = hash_rows(&trial, device, CUTS[i], hashes, error);
    ok = ok && hash_pages(&trial, device, &of_pages, error);
    for (int i = 0; ok && i < trial.program.op_count; i++) {
        const Op *op = &trial.ops[i];
        printf("%s,%s,%s,%s %s,%" PRIx64 "\n", variant->name, device->numerics, name,
               OPS[op->kind].name, op_format_name(&trial.program, op), hashes[i]);
    }
    if (ok) printf("%s,%s,%s,pages,%" PRIx64 "\n", variant->name, device->numerics, name, of_pages);
    device_close(device);
    return ok;
}

// Small whole numbers add up exactly in any order. So this holds the BF16 products that have bits
// of their own to those of the other variants.
static bool print_whole_bfloats(const CpuVariant *variant, Workers *workers, Error *error) {
    enum { KINDS = 36, WIDTH = 300, OUTPUTS = 45 };
    static Trial trial;
    static uint16_t numbers[OUTPUTS * WIDTH];
    trial = (Trial){0};
    trial_begin(&trial, KINDS, KINDS);
    int table = add_weight(&trial, FORMAT_BF16, KINDS, WIDTH);
    Op op = {OP_MATMUL, .input = trial_op(&trial, (Op){OP_EMBED, .embed.table = table}, WIDTH)};
    op.matmul.matrix.weight = add_weight(&trial, FORMAT_BF16, OUTPUTS, WIDTH);
    trial_op(&trial, op, OUTPUTS);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        format_encode(FORMAT_BF16, &(float){(float)(i * i % 251) - 125}, 1, &numbers[i]);
    uint64_t hashes[TRIAL_MOST] = {0};
    Device *device = cpu_open(variant, workers, error);
    bool ok = device && trial_load(&trial, device, error);
    if (ok) device->functions->upload(device, table, 0, KINDS, numbers);
    if (ok) device->functions->upload(device, op.matmul.matrix.weight, 0, OUTPUTS, numbers);
    for (size_t i = 0; ok && i < COUNT_OF(CUTS); i++)
        ok = hash_rows(&trial, device, CUTS[i], hashes, error);
    if (ok)
        printf("%s,%s,pinned,whole numbers,%" PRIx64 "\n", variant->name, device->numerics,
               hashes[1]);
    device_close(device);
    return ok;
}

int main(void) {
    Error error;
    Workers *workers = workers_create(1, &error);
    bool ok = workers != NULL;
    for (const CpuVariant *variant = CPU_VARIANTS; variant < CPU_VARIANTS + CPU_VARIANT_COUNT;
         variant++) {
        for (CacheType type = CACHE_F16; ok && variant->available() && type < CACHE_TYPE_COUNT;
             type++)
            ok = print_bits(variant, type, workers, &error);
        if (ok && variant->available()) ok = print_whole_bfloats(variant, workers, &error);
    }
    if (!ok) fprintf(stderr, "%s\n", error.message);
    workers_destroy(workers);
    return !ok;
}
