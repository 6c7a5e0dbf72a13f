#include "kernels/gpu/workloads.h"

#include <math.h>

enum {
    FEW_TOKENS = 13,   // a prime, so that no tile has the rows of the one before it
    MANY_TOKENS = 293, // so that positions have keys and values of their own
    EXPERT_COUNT = 8,
    CHOSEN_COUNT = 2,
};

// The rows of the largest batch, and the width of a model.
static const int LENGTHS[] = {[SCALE_TINY] = 131, [SCALE_SMALL] = 300, [SCALE_FULL] = 300};
static const int WIDTHS[] = {[SCALE_TINY] = 256, [SCALE_SMALL] = 2048, [SCALE_FULL] = 4096};

// Those that most models are in. A software driver, which takes seconds to compile each format,
// gets no others.
static const Format USUAL_FORMATS[] = {FORMAT_Q4_K, FORMAT_Q8_0, FORMAT_BF16};

// ---- Parts ----

static int add_rows(Trial *trial, int width, Filling filling) {
    int table = trial_filled_weight(trial, FORMAT_BF16, trial->token_kinds, width, filling);
    return trial_op(trial, (Op){OP_EMBED, .embed.table = table}, width);
}

static int add_exact_rows(Trial *trial, int width) {
    return add_rows(trial, width, (Filling){FILL_EXACTLY, 1});
}

// Its outputs are about as large as its inputs.
static Affine add_matrix(Trial *trial, Format format, int row_count, int width) {
    Filling filling = {FILL_QUICKLY, 2 / sqrtf((float)width)};
    return (Affine){trial_filled_weight(trial, format, row_count, width, filling)};
}

static int add_vector(Trial *trial, int width, Filling filling) {
    return trial_filled_weight(trial, FORMAT_F32, 1, width, filling);
}

// From a table, since the last bit of a computed logit could choose another expert.
static int add_routes(Trial *trial) {
    int logits = add_rows(trial, EXPERT_COUNT, (Filling){FILL_EVENLY, 1});
    return trial_op(trial, (Op){OP_ROUTE, .input = logits}, 2 * CHOSEN_COUNT);
}

static int add_cache_layer(Trial *trial, CacheLayer layer) {
    trial->layers[trial->program.cache_layer_count] = layer;
    return trial->program.cache_layer_count++;
}

// ---- Single ops ----

static void build_every_op(Trial *trial, Scale scale, Format format) {
    (void)scale, (void)format;
    trial_build(trial, false, CACHE_Q8);
}

static void add_experts(Trial *trial, Format format, int row_count, int input, int parts,
                        int routes) {
    int width = trial->activations[input].width;
    MatmulOp matmul = {add_matrix(trial, format, EXPERT_COUNT * row_count, width),
                       .routes = routes};
    trial_op(trial, (Op){OP_EXPERT_DOWN, .input = parts, .matmul = matmul}, row_count);
    matmul.up = add_matrix(trial, format, EXPERT_COUNT * row_count, width);
    matmul.function = FUNCTION_SILU;
    trial_op(trial, (Op){OP_EXPERT_UP, .input = input, .matmul = matmul}, CHOSEN_COUNT * row_count);
    matmul = (MatmulOp){matmul.up, .function = FUNCTION_RELU_SQUARED, .routes = routes};
    matmul.matrix.factors = add_vector(trial, EXPERT_COUNT * row_count, (Filling){FILL_EVENLY, 2});
    trial_op(trial, (Op){OP_EXPERT_PLAIN_UP, .input = input, .matmul = matmul},
             CHOSEN_COUNT * row_count);
    matmul = (MatmulOp){add_matrix(trial, format, CHOSEN_COUNT * row_count, width)};
    trial_op(trial, (Op){OP_HEAD_MATMUL, .input = parts, .matmul = matmul},
             CHOSEN_COUNT * row_count);
}

// Long rows and few of them, which is where a matmul's columns are split among blocks. It has every
// format that all devices have, and `extra` if that is another.
static void build_matmuls(Trial *trial, Scale scale, Format extra) {
    trial_begin(trial, LENGTHS[scale], FEW_TOKENS);
    bool is_tiny = scale == SCALE_TINY;
    int width = is_tiny ? 512 : 4096, row_count = is_tiny ? 19 : 269;
    // They take turns, since neighbours with one input would share a launch and its kernel.
    int inputs[] = {add_exact_rows(trial, width), add_exact_rows(trial, width)}, turn = 0;
    int bias = add_vector(trial, row_count, (Filling){FILL_EVENLY, 1});
    int factors = add_vector(trial, row_count, (Filling){FILL_EVENLY, 2});
    for (Format format = 0; format < ALL_FORMAT_COUNT; format++) {
        if (format < FORMAT_COUNT ? trial->lacks_format[format] : format != extra) continue;
        MatmulOp matmul = {{add_matrix(trial, format, row_count, width).weight, bias, factors}};
        trial_op(trial, (Op){OP_MATMUL, .input = inputs[turn++ % 2], .matmul = matmul}, row_count);
    }
    int expert_width = is_tiny ? 256 : 1024, expert_rows = is_tiny ? TILE_ROWS : 9 * TILE_ROWS;
    int input = add_exact_rows(trial, expert_width);
    int parts = add_exact_rows(trial, CHOSEN_COUNT * expert_width), routes = add_routes(trial);
    for (size_t i = 0; i < COUNT_OF(USUAL_FORMATS); i++) {
        MatmulOp gated = {add_matrix(trial, USUAL_FORMATS[i], row_count, expert_width),
                          .function = FUNCTION_SILU};
        gated.up = add_matrix(trial, USUAL_FORMATS[i], row_count, expert_width);
        trial_op(trial, (Op){OP_GATED_MATMUL, .input = input, .matmul = gated}, row_count);
        add_experts(trial, USUAL_FORMATS[i], expert_rows, input, parts, routes);
    }
    if (!trial->lacks_format[FORMAT_MXFP4])
        add_experts(trial, FORMAT_MXFP4, expert_rows, input, parts, routes);
    if (extra >= FORMAT_COUNT) add_experts(trial, extra, expert_rows, input, parts, routes);
}

// Adds the layer, and inputs for it. Returns the queries.
static int add_store(Trial *trial, CacheLayer layer, StoreKvOp store) {
    int queries = add_exact_rows(trial, layer.head_count * layer.head_size);
    store.layer = add_cache_layer(trial, layer);
    store.keys = add_exact_rows(trial, layer.kv_head_count * layer.head_size);
    store.values = add_exact_rows(trial, layer.kv_head_count * cache_value_size(&layer));
    return trial_op(trial, (Op){OP_STORE_KV, .output = queries, .store_kv = store}, 0);
}

// Scores spread by about 2, so each position is among the few that matter to some row. `store` and
// `attention` have any further settings.
static void add_attention_with(Trial *trial, CacheLayer layer, StoreKvOp store,
                               AttentionOp attention) {
    int width = layer.head_count * cache_value_size(&layer);
    attention.layer = trial->program.cache_layer_count;
    int queries = add_store(trial, layer, store);
    if (layer.group)
        attention.sinks = add_vector(trial, layer.head_count, (Filling){FILL_EVENLY, 4});
    if (layer.latent_size) attention.latent_queries = add_exact_rows(trial, width);
    attention.scale = 5 / sqrtf((float)(layer.head_size + layer.latent_size));
    trial_op(trial, (Op){OP_ATTENTION, .input = queries, .attention = attention}, width);
}

static void add_attention(Trial *trial, CacheLayer layer) {
    add_attention_with(trial, layer, (StoreKvOp){0}, (AttentionOp){0});
}

static void build_attention(Trial *trial, Scale scale, Format format) {
    (void)format;
    trial_begin(trial, LENGTHS[scale], MANY_TOKENS);
    trial->program.groups[trial->program.group_count++].window = 75;
    add_attention(trial, (CacheLayer){0, 4, 2, 128});
    add_attention(trial, (CacheLayer){1, scale == SCALE_TINY ? 3 : 7, 1, 64});
    StoreKvOp store = {.temperatures = add_vector(trial, 5, (Filling){FILL_EXACTLY, 1}),
                       .period = 20};
    AttentionOp attention = {.cap = 3,
                             .distance_bias = add_vector(trial, 2 * 41, (Filling){FILL_EVENLY, 2})};
    add_attention_with(trial, (CacheLayer){0, 2, 1, 64}, store, attention);
}

// It is short on every card, since the reference takes long over a whole latent.
static void build_latent(Trial *trial, Scale scale, Format format) {
    (void)format;
    trial_begin(trial, LENGTHS[SCALE_TINY], MANY_TOKENS);
    int size = scale == SCALE_TINY ? LATENT_MULTIPLE : MAX_HEAD_SIZE;
    add_attention(trial, (CacheLayer){0, 3, 1, MAX_LATENT_KEY_SIZE, .latent_size = size});
}

// As in Whisper's decoder: attention to the sequence, and then to a memory that is longer.
static void build_cross_attention(Trial *trial, Scale scale, Format format) {
    (void)format;
    trial_begin(trial, scale == SCALE_TINY ? 40 : LENGTHS[SCALE_TINY], MANY_TOKENS);
    int size = scale == SCALE_TINY ? 150 : 1500;
    trial->program.groups[trial->program.group_count++].memory_size = size;
    add_attention(trial, (CacheLayer){0, 1, 1, 64});
    CacheLayer layer = {1, 3, 3, 64};
    int width = layer.head_count * layer.head_size, queries = add_exact_rows(trial, width);
    AttentionOp attention = {trial->program.cache_layer_count, .scale = 5 / sqrtf(layer.head_size)};
    trial_op(trial, (Op){OP_ATTENTION, .input = queries, .attention = attention}, width);
    ScoresOp scores = {attention.layer, 1 << 0 | 1 << 2, attention.scale};
    trial_op(trial, (Op){OP_SCORES, .input = queries, .scores = scores}, 2 * size);
    trial->program.second_pass_op = trial->program.op_count;
    add_store(trial, layer, (StoreKvOp){0});
}

static void build_fine_codes(Trial *trial, Scale scale, Format format) {
    (void)format;
    trial_begin(trial, LENGTHS[scale], MANY_TOKENS);
    add_attention(trial, (CacheLayer){0, 2, 1, 128, CACHE_Q8, CACHE_Q8});
}

static void build_coarse_codes(Trial *trial, Scale scale, Format format) {
    (void)format;
    trial_begin(trial, LENGTHS[scale], MANY_TOKENS);
    add_attention(trial, (CacheLayer){0, 2, 1, 64, CACHE_Q6, CACHE_Q4});
    if (scale != SCALE_TINY) add_attention(trial, (CacheLayer){0, 8, 2, 128, CACHE_Q4, CACHE_Q6});
}

// Past the short spans, unless it is tiny.
static void add_long_attention(Trial *trial, Scale scale, CacheType type) {
    static const int lengths[] = {340, 1300, TRIAL_MOST_LENGTH};
    trial_begin(trial, lengths[scale], MANY_TOKENS);
    int head_count = WIDTHS[scale] / 128;
    add_attention(trial, (CacheLayer){0, head_count, DIVIDE_UP(head_count, 4), 128, type, type});
}

static void build_long_attention(Trial *trial, Scale scale, Format format) {
    (void)format;
    add_long_attention(trial, scale, CACHE_F16);
}

static void build_long_codes(Trial *trial, Scale scale, Format format) {
    (void)format;
    add_long_attention(trial, scale, CACHE_Q4);
}

// Mamba-2's convolution and scan, and then LFM2's convolution. Their 14 strips fit the trial's
// pages.
static void build_scan(Trial *trial, Scale scale, Format format) {
    (void)format;
    trial_begin(trial, LENGTHS[scale], MANY_TOKENS);
    Recurrence shape = {2, 1, 2, 128, .value_size = 48};
    trial->program.recurrence = shape, trial->program.more_page_strips = 4;
    int width = recurrence_width(&shape), input = add_exact_rows(trial, width);
    ConvolveOp convolve = {0, add_vector(trial, TAP_COUNT * width, (Filling){FILL_EVENLY, 1})};
    convolve.bias = add_vector(trial, width, (Filling){FILL_EVENLY, 1});
    int convolved = trial_op(trial, (Op){OP_CONVOLVE, .input = input, .convolve = convolve}, width);
    ScanOp scan = {0, add_exact_rows(trial, shape.value_head_count)};
    scan.rates = add_vector(trial, shape.value_head_count, (Filling){FILL_CONSTANT, -0.125f});
    scan.bias = add_vector(trial, shape.value_head_count, (Filling){FILL_EVENLY, 1});
    scan.skips = add_vector(trial, shape.value_head_count, (Filling){FILL_EVENLY, 4});
    trial_op(trial, (Op){OP_SCAN, .input = convolved, .scan = scan},
             recurrence_value_width(&shape));
    convolve = (ConvolveOp){1, convolve.taps, .is_linear = true};
    trial_op(trial, (Op){OP_CONVOLVE, .input = input, .convolve = convolve}, width);
}

static void add_sampling(Trial *trial, int row_count, int vocabulary_size) {
    trial_begin(trial, row_count, FEW_TOKENS);
    int rows = add_rows(trial, vocabulary_size, (Filling){FILL_STEEPLY, 24});
    int logits =
        trial_op(trial, (Op){OP_SELECT_ROWS, .selected = true, .input = rows}, vocabulary_size);
    trial_op(trial, (Op){OP_SAMPLE, .selected = true, .input = logits}, 0);
}

static void build_sampling(Trial *trial, Scale scale, Format format) {
    (void)format;
    add_sampling(trial, scale == SCALE_TINY ? 5 : 10, scale == SCALE_TINY ? 32771 : 50257);
}

static void build_large_sampling(Trial *trial, Scale scale, Format format) {
    (void)format;
    add_sampling(trial, scale == SCALE_TINY ? 5 : 128, scale == SCALE_TINY ? 32771 : 128256);
}

// ---- Whole layers ----

// Two decoder layers, the second with experts. They share their activations, as a model's do.
static void add_layers(Trial *trial, int width, int head_size, Format format) {
    Format finer =
        format == FORMAT_Q4_K && !trial->lacks_format[FORMAT_Q6_K] ? FORMAT_Q6_K : format;
    int head_count = width / head_size, kv_head_count = DIVIDE_UP(head_count, 4);
    int kv_width = kv_head_count * head_size, expert_rows = MAX(width / 8, LEVEL_SLAB_WIDTH);
    int stream = add_rows(trial, width, (Filling){FILL_EVENLY, 0.25f});
    int normed = trial_activation(trial, width, false);
    int attended = trial_activation(trial, width, false);
    int parts[] = {trial_activation(trial, width, false), trial_activation(trial, kv_width, false),
                   trial_activation(trial, kv_width, false)}; // queries, keys and values
    Affine projections[COUNT_OF(parts)], back = add_matrix(trial, format, width, width);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        projections[i] = add_matrix(trial, i == 2 ? finer : format, i ? kv_width : width, width);
    Op norm = {OP_NORM, .input = stream, .output = normed,
               .norm = {{add_vector(trial, width, (Filling){FILL_EVENLY, 1.5f})}, NORM_RMS, 1e-6f}};
    int frequencies = add_vector(trial, head_size / 2, (Filling){FILL_EVENLY, 0.25f});
    for (int has_experts = 0; has_experts < 2; has_experts++) {
        int layer = add_cache_layer(trial, (CacheLayer){0, head_count, kv_head_count, head_size});
        trial_op(trial, norm, 0);
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            trial_op(trial, (Op){OP_MATMUL, .input = normed, parts[i], {{projections[i]}}}, 0);
        StoreKvOp store = {layer, parts[1], parts[2], frequencies};
        trial_op(trial, (Op){OP_STORE_KV, .output = parts[0], .store_kv = store}, 0);
        AttentionOp attention = {layer, .scale = 1 / sqrtf((float)head_size)};
        trial_op(trial, (Op){OP_ATTENTION, .input = parts[0], attended, .attention = attention}, 0);
        trial_op(trial, (Op){OP_MATMUL, .accumulate = true, attended, stream, {{back}}}, 0);

        trial_op(trial, norm, 0);
        int routes = has_experts ? add_routes(trial) : 0, count = has_experts ? EXPERT_COUNT : 1;
        int row_count = has_experts ? expert_rows : MAX(2 * width - 512, width);
        MatmulOp up = {add_matrix(trial, format, count * row_count, width),
                       .function = FUNCTION_SILU, .routes = routes};
        up.up = add_matrix(trial, format, count * row_count, width);
        Op op = {has_experts ? OP_EXPERT_UP : OP_GATED_MATMUL, .input = normed, .matmul = up};
        int hidden = trial_op(trial, op, (has_experts ? CHOSEN_COUNT : 1) * row_count);
        op = (Op){has_experts ? OP_EXPERT_DOWN : OP_MATMUL,
                  .accumulate = true,
                  hidden,
                  stream,
                  {{add_matrix(trial, finer, count * width, row_count), .routes = routes}}};
        trial_op(trial, op, 0);
    }
}

static void build_layers(Trial *trial, Scale scale, Format format) {
    trial_begin(trial, scale == SCALE_TINY ? 24 : 70, MANY_TOKENS);
    add_layers(trial, LEVEL_SLAB_WIDTH, 64, format);
}

static void build_large_layers(Trial *trial, Scale scale, Format format) {
    static const int lengths[] = {24, 256, 512};
    trial_begin(trial, lengths[scale], MANY_TOKENS);
    add_layers(trial, WIDTHS[scale], 128, format);
}

// ---- The tables ----

// Inputs are exact, and no kernel keeps less of a weight or a sum than a half does: 2^-11. One
// wrong column of 4096 is off by about 1 / sqrt(4096) = 2^-6.
#define MATMUL_TOLERANCE 0x1p-8f
// Scores are exact, and shares may be rounded to BF16: 2^-9 of values that are several times the
// result. A position that matters to a row is a large part of its result.
#define ATTENTION_TOLERANCE 0x1p-6f
// Two devices may choose other codes for a group. A step of q8 is 2^-7 of the largest value, and
// scores that spread by 2 double the error of a key.
#define CODES_TOLERANCE 0x1p-4f
// With other codes of q4, a value moves by 2^-3 of its length and a score by twice that. So only
// whole rows can be compared with the reference's, and only against gross mistakes.
#define COARSE_TOLERANCE 0.75f
// A rounding to int8 moves a row by about 2^-7 of its length, to FP8 by 2^-5 and to FP4 by 2^-3.
// The layers round eight times on each device, which makes sqrt(16) times that, and a single row
// may have four times the usual error. A row of zeroes is off by 1, so FP4 gets less room.
#define INT8_CHAIN_TOLERANCE 0x1p-3f
#define FP8_CHAIN_TOLERANCE 0x1p-1f
#define FP4_CHAIN_TOLERANCE 0.75f
// Nothing is narrower than a float. Vulkan's exponential may be off by 2^-21, and a cell has the
// errors of up to 2^9 decays.
#define SCAN_TOLERANCE 0x1p-12f
// In a log probability. Tokens must be the same.
#define SAMPLE_TOLERANCE 0x1p-10f

enum {
    LARGE = WORKLOAD_BY_PLAINER | WORKLOAD_TIMED,
    CHAIN = WORKLOAD_CHAIN,
};

// clang-format off
// The columns are an id, and then those of Workload. The small ones come first, so that a kernel
// that is simply wrong fails soon.
#define ALL_WORKLOADS(ROW) \
    ROW(MATMULS,           "matmuls",           build_matmuls,        FORMAT_FP8,   MATMUL_TOLERANCE,     WORKLOAD_BY_TOKEN) \
    ROW(ATTENTION,         "attention",         build_attention,      0,            ATTENTION_TOLERANCE) \
    ROW(LATENT,            "latent attention",  build_latent,         0,            ATTENTION_TOLERANCE) \
    ROW(CROSS_ATTENTION,   "cross-attention",   build_cross_attention, 0,           ATTENTION_TOLERANCE) \
    ROW(FINE_CODES,        "q8 pages",          build_fine_codes,     0,            CODES_TOLERANCE) \
    ROW(COARSE_CODES,      "q4 and q6 pages",   build_coarse_codes,   0,            ATTENTION_TOLERANCE,  WORKLOAD_BY_PLAINER) \
    ROW(COARSE_ROWS,       "q4 and q6 rows",    build_coarse_codes,   0,            COARSE_TOLERANCE,     CHAIN) \
    ROW(SCAN,              "scan",              build_scan,           0,            SCAN_TOLERANCE) \
    ROW(SAMPLING,          "sampling",          build_sampling,       0,            SAMPLE_TOLERANCE) \
    ROW(EVERY_OP,          "every op",          build_every_op,       0,            CODES_TOLERANCE) \
    ROW(LAYERS,            "Q4_K layers",       build_layers,         FORMAT_Q4_K,  INT8_CHAIN_TOLERANCE, CHAIN) \
    ROW(BF16_LAYERS,       "BF16 layers",       build_layers,         FORMAT_BF16,  INT8_CHAIN_TOLERANCE, CHAIN) \
    ROW(FP8_LAYERS,        "FP8 layers",        build_layers,         FORMAT_FP8,   FP8_CHAIN_TOLERANCE,  CHAIN, FEATURE_FP8) \
    ROW(FP4_LAYERS,        "MXFP4 layers",      build_layers,         FORMAT_MXFP4, FP4_CHAIN_TOLERANCE,  CHAIN, FEATURE_FP4) \
    ROW(LARGE_LAYERS,      "large Q4_K layers", build_large_layers,   FORMAT_Q4_K,  INT8_CHAIN_TOLERANCE, LARGE | CHAIN) \
    ROW(LARGE_BF16_LAYERS, "large BF16 layers", build_large_layers,   FORMAT_BF16,  INT8_CHAIN_TOLERANCE, LARGE | CHAIN) \
    ROW(LARGE_FP8_LAYERS,  "large FP8 layers",  build_large_layers,   FORMAT_FP8,   FP8_CHAIN_TOLERANCE,  LARGE | CHAIN, FEATURE_FP8) \
    ROW(LARGE_FP4_LAYERS,  "large MXFP4 layers", build_large_layers,  FORMAT_MXFP4, FP4_CHAIN_TOLERANCE,  LARGE | CHAIN, FEATURE_FP4) \
    ROW(LONG_ATTENTION,    "long attention",    build_long_attention, 0,            ATTENTION_TOLERANCE,  LARGE) \
    ROW(LONG_CODES,        "many q4 pages",     build_long_codes,     0,            ATTENTION_TOLERANCE,  LARGE) \
    ROW(LARGE_SAMPLING,    "large vocabulary",  build_large_sampling, 0,            SAMPLE_TOLERANCE,     LARGE)
// clang-format on

#define WORKLOAD_ROW(id, ...) {__VA_ARGS__},
const Workload WORKLOADS[] = {ALL_WORKLOADS(WORKLOAD_ROW)};

#define WORKLOAD_INDEX(id, ...) INDEX_##id,
#define WORKLOAD_BIT(id, ...) id = 1 << INDEX_##id,
enum { ALL_WORKLOADS(WORKLOAD_INDEX) LISTED_COUNT };
_Static_assert((int)LISTED_COUNT == (int)WORKLOAD_COUNT, "count the workloads again");

enum {
    ALL_WORKLOADS(WORKLOAD_BIT) //
    OF_INT8 = MATMULS | LAYERS | LARGE_LAYERS,
    OF_BF16 = MATMULS | BF16_LAYERS | LARGE_BF16_LAYERS,
    OF_FP8 = MATMULS | FP8_LAYERS | LARGE_FP8_LAYERS,
    OF_FP4 = MATMULS | FP4_LAYERS | LARGE_FP4_LAYERS,
    OF_ATTENTION = ATTENTION | CROSS_ATTENTION | FINE_CODES | COARSE_CODES | LAYERS |
                   LONG_ATTENTION | LONG_CODES,
};

// The workloads that each feature changes. One without a row gets them all.
static const unsigned CHANGED[FEATURE_COUNT] = {
    [FEATURE_INDEX_TILES] = OF_INT8 | OF_BF16,
    [FEATURE_INDEX_BF16] = OF_BF16,
    [FEATURE_INDEX_FP8] = OF_FP8,
    [FEATURE_INDEX_FP4] = OF_FP4,
    [FEATURE_INDEX_WARPGROUPS] = OF_INT8 | OF_BF16,
    [FEATURE_INDEX_SHARED_ATTENTION] = OF_ATTENTION | LATENT,
    [FEATURE_INDEX_WARPGROUP_ATTENTION] = OF_ATTENTION,
    [FEATURE_INDEX_SPREAD_SAMPLING] = SAMPLING | LARGE_SAMPLING,
    // Their other order of sums may choose other codes, which only q8's tolerance allows for.
    [FEATURE_INDEX_SUBGROUPS] =
        ~(unsigned)(COARSE_CODES | LONG_CODES | LARGE_SAMPLING | LATENT | CROSS_ATTENTION | SCAN),
    [FEATURE_INDEX_DOT] = OF_INT8 | FINE_CODES | COARSE_CODES,
    [FEATURE_INDEX_MATRICES] = OF_INT8,
    [FEATURE_INDEX_FLOAT_MATRICES] = OF_BF16,
    [FEATURE_INDEX_ATTENTION_MATRICES] = OF_ATTENTION | LATENT,
};

bool workload_proves(const Workload *workload, GpuFeatures feature) {
    unsigned changed = feature ? CHANGED[__builtin_ctz(feature)] : 0;
    return !changed || changed >> (workload - WORKLOADS) & 1;
}

Scale workload_scale(const GpuCard *card) {
    return card->processor_count < 4    ? SCALE_TINY
           : card->processor_count < 32 ? SCALE_SMALL
                                        : SCALE_FULL;
}

void workload_build(const Workload *workload, const GpuCard *card, Trial *trial) {
    for (Format format = 0; format < FORMAT_COUNT; format++)
        trial->lacks_format[format] = card->is_software;
    for (size_t i = 0; i < COUNT_OF(USUAL_FORMATS); i++)
        trial->lacks_format[USUAL_FORMATS[i]] = false;
    bool lacks_it = workload->format == FORMAT_FP8 && !(card->features & FEATURES_OF_CUDA);
    workload->build(trial, workload_scale(card), lacks_it ? FORMAT_Q8_0 : workload->format);
}
