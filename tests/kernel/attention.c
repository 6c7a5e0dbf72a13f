#include "tests/kernel/attention.h"

#include "kernels/cpu/latent_kernels.h"
#include "kernels/cpu/short_kernels.h"
#include "tests/support/splitting.h"
#include "tests/support/testing.h"

typedef struct {
    CacheLayer layer;
    int window, reach, frequency_count;
    bool has_axes; // and the sequence has pictures
    Pairing pairing;
    float magnitude; // of the rotation; a power of two, so that codes stay on their grid
    bool sees_ahead, is_long, is_short, is_tiny;
    bool has_sinks;
    float cap;
    int bias_reach; // the largest distance that has a bias of its own
    int period;     // of the temperatures
    // The op has LongRoPE's two tables, and the run takes the first or the second.
    enum { ONE_TABLE, SHORT_TABLE, LONG_TABLE } table;
    bool borrows; // a second layer attends to the keys and values, with queries of its own
    // Its layer is in the last cache group, beside one with heads of half the size.
    bool has_neighbour;
    bool is_lopsided; // each latent is one channel, so that the sums of its codes are at their
                      // limits
    bool is_off_grid; // the inputs are not made to be codes exactly
} AttentionCase;

enum {
    TOKEN_KINDS = 127,
    POISON = TOKEN_KINDS,
    MOST_BIAS = 3,
    TINY_LENGTH = PAGE_TOKENS + 1,
    USUAL_LENGTH = 530,
    LONG_LENGTH = 1330, // past a GPU's short spans
    MOST_PAGES = DIVIDE_UP(LONG_LENGTH, PAGE_TOKENS),
};

// Fills heads with what mixes to exactly codes from -limit on, so that every device finds the same
// codes. Like the other inputs they are no longer than as many ones.
static void put_on_grid(Rig *rig, float *values, int count, int mix_width, int limit) {
    for (int start = 0; start < count; start += CODE_GROUP) {
        uint64_t bits = random_next(&rig->random);
        float scale = (float)(int)(sqrt(mix_width) * (8 + (double)(bits % 9))) / 16 /
                      (float)(limit + limit % 2);
        for (int i = 0; i < CODE_GROUP; i++) {
            int code = (int)(random_next(&rig->random) % (2 * limit - 1)) - limit + 1;
            if ((uint64_t)i == (bits >> 8) % CODE_GROUP) code = -limit;
            values[start + i] = (float)code * (bits >> 63 ? scale : -scale) / (float)mix_width;
        }
    }
    for (int distance = 1; distance < mix_width; distance *= 2) {
        for (int pair = 0; pair < count / 2; pair++) mix_pair(values, distance, pair);
    }
}

// Token i is then still on the grid at position i.
static void turn_back(const Rig *rig, const Op *store, bool is_long, float *table, int head_count) {
    const float *frequencies = rig->weight_data[op_frequencies(store, is_long)];
    int count = rig->weights[store->store_kv.frequencies].width;
    bool halves = store->store_kv.pairing == PAIRING_HALVES;
    for (int head = 0; head < TOKEN_KINDS * head_count; head++, table += rig->layer.head_size) {
        for (int i = 0, position = head / head_count; i < count; i++) {
            float *first = &table[halves ? i : 2 * i], *second = first + (halves ? count : 1);
            double angle = (float)position * frequencies[i], x = *first, y = *second;
            *first = (float)(x * cos(angle) + y * sin(angle));
            *second = (float)(y * cos(angle) - x * sin(angle));
        }
    }
}

typedef enum { QUERIES, KEYS, VALUES, LATENT_QUERIES } Side;

static int add_poisoned_input(Rig *rig, const AttentionCase *test, const Op *store, Side side) {
    const CacheLayer *layer = &test->layer;
    int head_count = side == KEYS || side == VALUES ? layer->kv_head_count : layer->head_count;
    int width = head_count * (side >= VALUES ? cache_value_size(layer) : layer->head_size);
    CacheType type = side == VALUES ? layer->value_type : layer->key_type;
    float *table = rig_numbers(rig, (size_t)(TOKEN_KINDS + 1) * width, 1);
    if (type != CACHE_F16 && !test->is_off_grid) {
        put_on_grid(rig, table, TOKEN_KINDS * width,
                    side == VALUES ? CODE_GROUP : key_mix_width(layer),
                    side == QUERIES ? 127 : code_limit(type));
        if (store->store_kv.frequencies && side != VALUES)
            turn_back(rig, store, test->table == LONG_TABLE, table, head_count);
    }
    for (int i = 0; test->is_lopsided && side >= VALUES && i < TOKEN_KINDS * width; i++)
        table[i] = i % layer->latent_size ? 0 : 1;
    for (int i = 0; i < width; i++) table[POISON * width + i] = NAN;
    return rig_input(rig, table, TOKEN_KINDS + 1, width);
}

// From far below every score to far above.
static int add_sinks(Rig *rig, int head_count) {
    float *sinks = rig_numbers(rig, head_count, 4);
    for (int i = 2; i < head_count; i++) sinks[i] = i % 2 ? 200 : -200;
    return rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, head_count}, sinks);
}

// None is above 1, so that queries stay as short as the tolerances take them to be.
static int add_temperatures(Rig *rig) {
    static const float temperatures[] = {1, 0.3f, 0.85f, 0.55f};
    return rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, COUNT_OF(temperatures)},
                      temperatures);
}

static int add_axes(Rig *rig, int count) {
    float *axes = rig_numbers(rig, count, 0);
    for (int i = 0; i < count; i++) axes[i] = (float)(i % AXIS_COUNT);
    return rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, count}, axes);
}

// How many products a score has.
static int score_size(const CacheLayer *layer) {
    return layer->head_size + layer->latent_size;
}

// It runs between the store and the attention of layer 1, and comes before that in the page.
static void add_neighbour(Rig *rig) {
    CacheLayer *layers = ARENA_NEW(&rig->arena, CacheLayer, 2);
    layers[1] = rig->layer, layers[1].group = MAX_CACHE_GROUPS - 1;
    layers[0] = (CacheLayer){layers[1].group, 1, 1, rig->layer.head_size / 2};
    rig->program.cache_layers = layers, rig->program.cache_layer_count = 2;
    rig->program.group_count = MAX_CACHE_GROUPS;
    int size = layers[0].head_size, inputs[3];
    for (int i = 0; i < 3; i++)
        inputs[i] = rig_input(rig, rig_numbers(rig, (POISON + 1) * size, 1), POISON + 1, size);
    rig_op(rig, (Op){OP_STORE_KV, .output = inputs[0],
                     .store_kv = {.keys = inputs[1], .values = inputs[2]}});
    rig_op(rig, (Op){OP_ATTENTION, .input = inputs[0], .output = rig_activation(rig, size),
                     .attention.scale = 1});
}

static Op add_attention(Rig *rig, const AttentionCase *test) {
    const CacheLayer *layer = &test->layer;
    rig->layer = *layer;
    rig->program.cache_layer_count = 1;
    rig->program.groups[0] = (CacheGroup){test->window, test->reach};
    Op store = {OP_STORE_KV, .store_kv = {test->has_neighbour, .pairing = test->pairing,
                                          .magnitude = test->magnitude}};
    if (test->frequency_count)
        store.store_kv.frequencies = rig_vector(rig, test->frequency_count, 1);
    if (test->table) store.store_kv.long_frequencies = rig_vector(rig, test->frequency_count, 1);
    if (test->has_axes) store.store_kv.axes = add_axes(rig, test->frequency_count);
    if (test->period)
        store.store_kv.temperatures = add_temperatures(rig), store.store_kv.period = test->period;
    store.output = add_poisoned_input(rig, test, &store, QUERIES);
    store.store_kv.keys = add_poisoned_input(rig, test, &store, KEYS);
    store.store_kv.values = add_poisoned_input(rig, test, &store, VALUES);
    rig_op(rig, store);
    if (test->has_neighbour) add_neighbour(rig);
    if (test->borrows) {
        store.output = add_poisoned_input(rig, test, &store, QUERIES);
        store.store_kv.keys = store.store_kv.values = 0;
        rig_op(rig, store);
    }
    Op op = {OP_ATTENTION, .input = store.output,
             .attention.scale = 4 / sqrtf((float)score_size(layer)),
             .output = rig_activation(rig, layer->head_count * cache_value_size(layer))};
    op.attention.layer = store.store_kv.layer, op.attention.cap = test->cap;
    if (test->bias_reach) {
        op.attention.distance_bias =
            rig_vector(rig, layer->head_count * (2 * test->bias_reach + 1), MOST_BIAS);
    }
    if (layer->latent_size)
        op.attention.latent_queries = add_poisoned_input(rig, test, &store, LATENT_QUERIES);
    if (test->has_sinks) op.attention.sinks = add_sinks(rig, layer->head_count);
    rig_op(rig, op);
    return op;
}

void fill_pages_with_nans(Rig *rig, Device *device, const Capacity *capacity) {
    size_t size_bytes = device->functions->footprint(device, &rig->program, capacity).page_bytes;
    void *bytes = memset(arena_allocate(&rig->arena, size_bytes, 1), 0xff, size_bytes);
    for (int page = 0; page < capacity->page_count; page++)
        assert_true(device->functions->copy_in(device, page, bytes));
}

// The CPU rounds queries and keys to codes with a step of at most sqrt(size) / LATENT_CODE_LENGTH.
// Each error is at most half of that, and they are independent: by Hoeffding's inequality, a score
// is off by 4 steps times the length sqrt(size) less than once in a million times. Values are off
// by half a step. Each share of a span is off by half of its step, which is at most 1 / INT16_MAX.
static double latent_codes_error(double scale, int size) {
    double step = sqrt(size) / LATENT_CODE_LENGTH;
    return 2 * scale * 4 * step * sqrt(size) + step / 2 + 0.5 * SPAN_TOKENS / INT16_MAX;
}

// The same bound where the CPU has shorts and the reference has halves, so that a key is off by the
// steps of both. `shorts_lose_less_than_the_worst_rounding_to_halves` is much stricter.
static double shorts_error(double scale, int size) {
    double step = hypot(sqrt(size) / SHORT_LIMIT, 0x1p-11), length = sqrt(size / 3.0);
    return 2 * scale * 4 * step * length + step + 4 * sqrt(SPAN_TOKENS) / SHORT_LIMIT;
}

static void compare_outputs(Rig *rig, const AttentionCase *test, const Op *op, int length,
                            int row_count) {
    int size = score_size(&test->layer);
    // A score is off by its sum's roundings, and by a last bit of a rotated key's half. That moves
    // each weight by as much in relative terms, and values are at most 1.
    double score_error =
        op->attention.scale *
        (2 * size * 2.0 * size * ROUNDOFF +
         (test->frequency_count && test->layer.key_type == CACHE_F16 ? 0x1p-9 : 0));
    // A tanh is off by a few roundings of 1, and a bias by one of its own.
    score_error += (8 * test->cap + (test->bias_reach ? MOST_BIAS : 0)) * ROUNDOFF;
    // Mixed values are larger, and on a GPU they are rounded to halves too.
    bool mixes_values = test->layer.value_type != CACHE_F16;
    double largest = mixes_values ? sqrt(CODE_GROUP) : 1;
    double tolerance = (2 * score_error + 2 * length * ROUNDOFF) * largest;
    if (test->layer.latent_size) tolerance += latent_codes_error(op->attention.scale, size);
    if (shorts_suit(&test->layer)) tolerance += shorts_error(op->attention.scale, size);
    double half_roundings =
        (test->layer.key_type == CACHE_F16 ? 2.0 * op->attention.scale * size : 0) + 1 +
        mixes_values;
    // Queries and weights are rounded to halves. A rotation keeps the length of a query or key.
    rig->halves_tolerance = half_roundings * largest * 0x1p-11;
    rig_compare(rig, op->output, row_count, tolerance);
}

void compare_attention(Rig *rig, CacheLayer layer, const Op *op, int length, int row_count) {
    compare_outputs(rig, &(AttentionCase){layer}, op, length, row_count);
}

static void check_attention(const AttentionCase *test) {
    Rig rig;
    rig_start(&rig, (uint64_t)test->layer.head_size);
    Op op = add_attention(&rig, test);
    int size = test->layer.head_size;
    bool compares_last_row = test->has_sinks || test->layer.latent_size;
    int length = test->is_long ? LONG_LENGTH : size > 64 || test->is_short ? 117 : USUAL_LENGTH;
    if (test->is_tiny) length = TINY_LENGTH;
    int page_count = DIVIDE_UP(length, PAGE_TOKENS), room = page_count * PAGE_TOKENS;
    Capacity capacity = {room, 1, room, page_count};
    rig_open(&rig, capacity);

    // Pages in a scattered order, which all start out full of NaNs.
    int32_t pages[MOST_PAGES], tokens[MOST_PAGES * PAGE_TOKENS];
    for (int i = 0; i < page_count; i++) pages[i] = i * 11 % page_count;
    for (int i = 0; i < room; i++) tokens[i] = POISON;
    Run run = {tokens, room, .causal = true, .row_count = room,
               .is_long = test->table == LONG_TABLE};
    static const PictureRange pictures[] = {{5, 35, 7, 1, 5, 12}, {41, 72, 3, 2, 13, 25}};
    if (test->has_axes) run.pictures = pictures, run.picture_count = COUNT_OF(pictures);
    // The other groups have no layers, and pages in another order.
    for (int group = 0; group < rig.program.group_count; group++)
        run.pages[group] =
            group < rig.program.group_count - 1 ? rig_counting(&rig, page_count) : pages;
    for (int device = 1; device < rig.device_count; device++) {
        if (rig.devices[device]->card) {
            fill_pages_with_nans(&rig, rig.devices[device], &capacity);
        } else {
            rig_run(&rig, device, &run, 1, NULL);
        }
    }

    static const int chunks[] = {1, 14, 1,  1, 100, 138, 1, 1, 2,   252,
                                 1, 1,  16, 1, 493, 1,   1, 1, 303, 1};
    for (int i = 0; i < length; i++)
        tokens[i] = i < TOKEN_KINDS ? i : (int32_t)(random_next(&rig.random) % TOKEN_KINDS);
    run.causal = !test->sees_ahead;
    for (size_t i = 0; run.position < length; run.position += chunks[i++]) {
        run.row_count = chunks[i];
        rig_run_everywhere(&rig, run);
        rig.halves_tolerance = 0;
        rig_compare(&rig, op.input, run.row_count, 8 * ROUNDOFF); // the rotated queries
        compare_outputs(&rig, test, &op, length, run.row_count);
    }
    assert_int_equal(run.position, length);
    // On a GPU the last row alone has its spans merged, and that of a long run does not.
    for (int device = 1; compares_last_row && device < rig.device_count; device++) {
        const float *last = rig_read(&rig, device, op.output, run.row_count) +
                            (run.row_count - 1) * rig.activations[op.output].width;
        Run alone = run;
        alone.position = length - 1, alone.row_count = 1;
        rig_run(&rig, device, &alone, 1, NULL);
        rig_expect_bits(&rig, device, op.output, 0, 1, last);
    }
    rig_end(&rig);
}

// A turn of new rows on a cached context, around the start of a section. The context repeats a few
// pages, which saves computing it. A card of two processors, as emulated ones are, takes all rows
// unsplit, a quarter of them by sections, and one by spans.
static void check_turn(const AttentionCase *test, int section_start) {
    enum { ROWS = 64, CACHED_PAGES = 7, CACHED = CACHED_PAGES * PAGE_TOKENS };
    static const struct {
        int first_row, row_count;
    } parts[] = {[UNSPLIT] = {0, ROWS}, [BY_SECTIONS] = {23, ROWS / 4}, [BY_SPANS] = {ROWS - 1, 1}};
    Rig rig;
    rig_start(&rig, 0);
    Op op = add_attention(&rig, test);
    int position = section_start - ROWS / 2, length = position + ROWS;
    rig_open(&rig, (Capacity){CACHED, 1, length, CACHED_PAGES + ROWS / PAGE_TOKENS});
    const int32_t *counting = rig_counting(&rig, CACHED);
    rig_run_everywhere(&rig,
                       (Run){counting, CACHED, 0, CACHED, .causal = true, .pages = {counting}});

    int32_t *tokens = ARENA_NEW(&rig.arena, int32_t, length);
    int32_t *pages = ARENA_NEW(&rig.arena, int32_t, length / PAGE_TOKENS);
    for (int i = 0; i < length; i++) tokens[i] = i % TOKEN_KINDS;
    for (int i = 0, own = -position / PAGE_TOKENS; i < length / PAGE_TOKENS; i++, own++)
        pages[i] =
            own < 0 ? (int32_t)(random_next(&rig.random) % CACHED_PAGES) : CACHED_PAGES + own;
    Run run = {tokens, length, position, ROWS, .causal = true, .pages = {pages}};
    rig_run_everywhere(&rig, run);
    compare_outputs(&rig, test, &op, length, ROWS);
    size_t width = rig.activations[op.output].width;
    for (int device = 1; device < rig.device_count; device++) {
        const float *whole = rig_read(&rig, device, op.output, ROWS);
        for (Splitting way = UNSPLIT; way <= BY_SPANS; way++) {
            run.position = position + parts[way].first_row, run.row_count = parts[way].row_count;
            if (way != UNSPLIT) rig_run(&rig, device, &run, 1, NULL);
            rig_expect_bits(&rig, device, op.output, 0, run.row_count,
                            whole + parts[way].first_row * width);
            expect_splitting(rig.devices[device], way);
        }
    }
    rig_end(&rig);
}

void attention_matches_across_pages_and_spans_over_stale_nans(void **state) {
    (void)state;
    static const CacheLayer layers[] = {{0, 4, 1, 64},
                                        {0, 6, 2, 24},
                                        {0, 2, 2, 7},
                                        {0, 50, 1, 2},
                                        {0, 4, 2, 128},
                                        {0, 2, 1, 136},
                                        {0, 1, 1, MAX_HEAD_SIZE},
                                        {0, 3, 1, 112}};
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        check_attention(&(AttentionCase){.layer = layers[i]});
    check_attention(&(AttentionCase){{0, 1, 1, 16}, .is_long = true});
    check_attention(&(AttentionCase){{0, 1, 1, 64}, .is_long = true, .has_sinks = true});
    check_attention(&(AttentionCase){{0, 7, 1, 64}, .is_short = true});
    check_turn(&(AttentionCase){{0, 4, 1, 16}, .has_sinks = true}, 10240);
    check_turn(&(AttentionCase){{0, 4, 1, 64}, .window = 1100}, 3072);
    check_turn(&(AttentionCase){{0, 4, 1, 128}}, 2048);
}

void attention_matches_with_sinks_and_shared_layers(void **state) {
    (void)state;
    static const AttentionCase tests[] = {
        {{0, 4, 1, 64},
         .window = 70,
         .frequency_count = 16,
         .has_sinks = true,
         .borrows = true,
         .is_short = true},
        {{0, 2, 1, 32, CACHE_Q4, CACHE_Q4},
         .frequency_count = 16,
         .has_sinks = true,
         .borrows = true,
         .is_short = true},
        {{0, 1, 1, MAX_HEAD_SIZE}, .has_neighbour = true},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) check_attention(&tests[i]);
}

void attention_keeps_to_its_window(void **state) {
    (void)state;
    static const int windows[] = {1, 16, 37, 300};
    for (size_t i = 0; i < 2 * COUNT_OF(windows); i++)
        check_attention(&(AttentionCase){{0, 2, 1, i % 2 ? 64 : 16}, .window = windows[i / 2]});
}

void attention_sees_its_whole_run_when_not_causal(void **state) {
    (void)state;
    check_attention(&(AttentionCase){{0, 2, 1, 16}, .sees_ahead = true});
    check_attention(&(AttentionCase){{0, 2, 1, 64}, .sees_ahead = true});
}

void rotation_matches_in_both_pairings_and_on_part_of_a_head(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        check_attention(&(AttentionCase){{0, 2, 1, 32},
                                         .frequency_count = i / 2 ? 16 : 11,
                                         .pairing = i % 2,
                                         .magnitude = i % 3 ? 0.5f : 0,
                                         .table = i % 3});
    }
}

void rotation_turns_by_the_coordinates_of_pictures(void **state) {
    (void)state;
    for (Pairing pairing = PAIRING_ADJACENT; pairing <= PAIRING_HALVES; pairing++) {
        check_attention(&(AttentionCase){{0, 2, 1, 32},
                                         .frequency_count = pairing ? 16 : 11,
                                         .has_axes = true,
                                         .pairing = pairing,
                                         .is_short = true});
    }
}

// The CPU keeps its angles from one op to the next. Each of these differs from the last in one
// field.
void rotation_follows_each_op_s_own_fields(void **state) {
    (void)state;
    enum { ROWS = 5, SIZE = 32, OP_COUNT = 5 };
    Rig rig;
    rig_start(&rig, 0);
    rig.layer = (CacheLayer){0, 1, 1, SIZE};
    rig.program.cache_layer_count = 1;
    StoreKvOp store = {.frequencies = rig_vector(&rig, SIZE / 2, 1),
                       .long_frequencies = rig_vector(&rig, SIZE / 2, 1)};
    int queries[OP_COUNT];
    for (int i = 0; i < OP_COUNT; i++) {
        if (i == 1) store.frequencies = rig_vector(&rig, SIZE / 2, 1);
        if (i == 2) store.long_frequencies = rig_vector(&rig, SIZE / 2, 1);
        if (i == 3) store.pairing = PAIRING_HALVES;
        if (i == 4) store.magnitude = 0.5f;
        queries[i] = rig_input(&rig, rig_numbers(&rig, ROWS * SIZE, 1), ROWS, SIZE);
        rig_op(&rig, (Op){OP_STORE_KV, .output = queries[i], .store_kv = store});
    }
    rig_open(&rig, (Capacity){ROWS, 1, ROWS, 1});
    const int32_t *counting = rig_counting(&rig, ROWS);
    for (int is_long = 0; is_long < 2; is_long++) {
        rig_run_everywhere(&rig,
                           (Run){counting, ROWS, 0, ROWS, .is_long = is_long, .pages = {counting}});
        for (int i = 0; i < OP_COUNT; i++) rig_compare(&rig, queries[i], ROWS, 8 * ROUNDOFF);
    }
    rig_end(&rig);
}

// ---- Codes ----

void codes_match_across_pages_and_spans_over_stale_nans(void **state) {
    (void)state;
    for (CacheType type = CACHE_Q8; type < CACHE_TYPE_COUNT; type++)
        check_attention(&(AttentionCase){{0, 5 - type, 1, 32, type, type}});
    check_attention(&(AttentionCase){{0, 1, 1, 32, CACHE_Q4, CACHE_Q4}, .is_long = true});
    check_turn(&(AttentionCase){{0, 4, 1, 32, CACHE_Q4, CACHE_Q4}}, 2048);
}

void codes_match_at_other_head_sizes_and_in_mixed_types(void **state) {
    (void)state;
    static const CacheLayer layers[] = {
        {0, 4, 2, 128, CACHE_Q8, CACHE_Q4}, {0, 2, 1, 160, CACHE_Q4, CACHE_Q6},
        {0, 2, 2, 96, CACHE_Q6, CACHE_F16}, {0, 5, 1, MAX_HEAD_SIZE, CACHE_Q6, CACHE_Q8},
        {0, 2, 2, 64, CACHE_F16, CACHE_Q8},
    };
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        check_attention(&(AttentionCase){layers[i], .is_short = true});
}

void codes_match_with_windows_and_rotation(void **state) {
    (void)state;
    const CacheLayer layer = {0, 2, 1, 32, CACHE_Q4, CACHE_Q4};
    check_attention(&(AttentionCase){layer, .window = 37});
    check_attention(&(AttentionCase){layer, .sees_ahead = true, .is_short = true});
    for (int i = 0; i < 4; i++) {
        check_attention(&(AttentionCase){layer, .frequency_count = i / 2 ? 16 : 11,
                                         .pairing = i % 2, .magnitude = i == 3 ? 0.5f : 0,
                                         .table = i % 3, .is_short = true});
    }
}

enum { FEW_ROWS = 3 * PAGE_TOKENS, FEW_WIDTH = 2 * 64 };

// Two query heads over one KV head. Returns the activation that has the results.
static int attend_off_grid(Rig *rig, CacheType keys, CacheType values) {
    rig_start(rig, 1);
    Op op = add_attention(
        rig, &(AttentionCase){{0, 2, 1, FEW_WIDTH / 2, keys, values}, .is_off_grid = true});
    return op.output;
}

static void run_few_rows(Rig *rig) {
    rig_open(rig, (Capacity){FEW_ROWS, 1, FEW_ROWS, FEW_ROWS / PAGE_TOKENS});
    const int32_t *counting = rig_counting(rig, FEW_ROWS);
    rig_run_everywhere(rig,
                       (Run){counting, FEW_ROWS, 0, FEW_ROWS, .causal = true, .pages = {counting}});
}

static double squared_distance(Device *first, Device *second, int activation) {
    double sum = 0;
    for (int row = 0; row < FEW_ROWS; row++) {
        float a[FEW_WIDTH], b[FEW_WIDTH];
        first->functions->read(first, activation, row, a);
        second->functions->read(second, activation, row, b);
        for (int i = 0; i < FEW_WIDTH; i++) sum += (a[i] - b[i]) * (a[i] - b[i]);
    }
    return sum;
}

// A last bit may tip the choice between two candidates. A device that chose in some other way would
// be as far from the reference as that is from f16.
void codes_are_chosen_as_the_reference_chooses_them(void **state) {
    (void)state;
    Rig exact, rig;
    int output = attend_off_grid(&exact, CACHE_F16, CACHE_F16);
    run_few_rows(&exact);
    for (CacheType type = CACHE_Q8; type < CACHE_TYPE_COUNT; type++) {
        attend_off_grid(&rig, type, type);
        run_few_rows(&rig);
        double loss = squared_distance(rig.devices[0], exact.devices[0], output);
        // No output is off by more than a step of the codes, in the mean.
        assert_true(loss < FEW_ROWS * FEW_WIDTH * pow(code_limit(type), -2));
        for (int i = 1; i < rig.device_count; i++) {
            double distance = squared_distance(rig.devices[i], rig.devices[0], output);
            if (!(distance < loss / 10))
                fail_msg("%s is %g from the reference, which loses %g", rig.devices[i]->name,
                         distance, loss);
        }
        rig_compare(&rig, output, FEW_ROWS, INFINITY); // for devices that claim the same bits
        rig_end(&rig);
    }
    rig_end(&exact);
}

void codes_spoil_only_the_rows_that_see_a_nan(void **state) {
    (void)state;
    enum { SPOILED_ROW = PAGE_TOKENS + 5 };
    for (int i = 0; i < 4; i++) {
        Rig rig;
        int output = attend_off_grid(&rig, CACHE_Q4, CACHE_Q4);
        const Op *embed = &rig.ops[i % 2 ? KEYS : VALUES];
        float *table = rig.weight_data[embed->embed.table];
        table[SPOILED_ROW * FEW_WIDTH / 2 + 3] = i / 2 ? NAN : INFINITY;
        run_few_rows(&rig);
        for (int k = 0; k < rig.device_count * FEW_ROWS; k++) {
            Device *device = rig.devices[k / FEW_ROWS];
            float values[FEW_WIDTH];
            device->functions->read(device, output, k % FEW_ROWS, values);
            if (!isfinite(values[3]) != (k % FEW_ROWS >= SPOILED_ROW))
                fail_msg("%s: case %d, row %d has %g", device->name, i, k % FEW_ROWS, values[3]);
        }
        rig_end(&rig);
    }
}

// ---- Shorts ----

enum { SHORTS_ROWS = SPAN_TOKENS + PAGE_TOKENS, SHORTS_SIZE = 64 };

typedef float ShortsTable[SHORTS_ROWS][SHORTS_SIZE];

// One head, whose token i has row i of the tables of queries, keys and values.
static int attend_to_tables(Rig *rig, ShortsTable *tables) {
    rig->layer = (CacheLayer){0, 1, 1, SHORTS_SIZE};
    rig->program.cache_layer_count = 1;
    int inputs[3], output = rig_activation(rig, SHORTS_SIZE);
    for (int i = 0; i < 3; i++) inputs[i] = rig_input(rig, *tables[i], SHORTS_ROWS, SHORTS_SIZE);
    rig_op(rig, (Op){OP_STORE_KV, .output = inputs[QUERIES],
                     .store_kv = {.keys = inputs[KEYS], .values = inputs[VALUES]}});
    rig_op(rig,
           (Op){OP_ATTENTION, .input = inputs[QUERIES], .output = output, .attention.scale = 1});
    rig_open(rig, (Capacity){SHORTS_ROWS, 1, SHORTS_ROWS, SHORTS_ROWS / PAGE_TOKENS});
    const int32_t *counting = rig_counting(rig, SHORTS_ROWS);
    Run run = {counting, SHORTS_ROWS, 0, SHORTS_ROWS, .causal = true, .pages = {counting}};
    for (int i = 1; i < rig->device_count; i++) {
        if (!rig->devices[i]->card) rig_run(rig, i, &run, 1, NULL);
    }
    return output;
}

static ShortsTable *random_tables(Rig *rig) {
    return (ShortsTable *)rig_numbers(rig, 3 * sizeof(ShortsTable) / sizeof(float), 1);
}

static void attend_in_doubles(ShortsTable *tables, ShortsTable outputs) {
    for (int row = 0; row < SHORTS_ROWS; row++) {
        double total = 0, sums[SHORTS_SIZE] = {0};
        for (int token = 0; token <= row; token++) {
            double score = 0;
            for (int i = 0; i < SHORTS_SIZE; i++)
                score += (double)tables[QUERIES][row][i] * tables[KEYS][token][i];
            double weight = exp(score);
            total += weight;
            for (int i = 0; i < SHORTS_SIZE; i++) sums[i] += weight * tables[VALUES][token][i];
        }
        for (int i = 0; i < SHORTS_SIZE; i++) outputs[row][i] = (float)(sums[i] / total);
    }
}

static double table_distance(const float *first, const float *second) {
    double sum = 0;
    for (int i = 0; i < SHORTS_ROWS * SHORTS_SIZE; i++) sum += pow(first[i] - second[i], 2);
    return sqrt(sum);
}

typedef enum { PLAIN, OUTLIERS, SINK, FAR_SCALES, AT_LIMITS, SHORTS_CASE_COUNT } ShortsCase;

static void shape_row(ShortsCase test, int row, float *query, float *key, float *value) {
    for (int i = 0; i < SHORTS_SIZE; i++) {
        // A bias, as Qwen2 has in a few channels of its keys.
        if (test == OUTLIERS && i % 32 == 31) key[i] += 100;
        // The first token takes most of the weight, and has small values.
        if (test == SINK && row == 0) value[i] /= 100;
        if (test == SINK && i == 0) query[i] = 1, key[i] = row ? 0 : 12;
        if (test == FAR_SCALES) query[i] /= 20000, key[i] *= 20000, value[i] /= 1 << (row % 10);
        // All products have one sign, all weights are equal, and no scale is rounded up by much.
        if (test == AT_LIMITS)
            query[i] = 1, key[i] = SHORT_LENGTH * 0x1p-16f * 0.9999f / 8,
            value[i] = SHORT_VALUE_LIMIT * 0x1p-13f * 0.9999f;
    }
}

// docs/accuracy.md has the same measure: what is lost if each key and value moves by 2^-11.
void shorts_lose_less_than_the_worst_rounding_to_halves(void **state) {
    (void)state;
    for (ShortsCase test = 0; test < SHORTS_CASE_COUNT; test++) {
        Rig rig;
        rig_start(&rig, test);
        ShortsTable *tables = random_tables(&rig), *results = random_tables(&rig);
        for (int row = 0; row < SHORTS_ROWS; row++)
            shape_row(test, row, tables[QUERIES][row], tables[KEYS][row], tables[VALUES][row]);
        int output = attend_to_tables(&rig, tables);
        attend_in_doubles(tables, results[0]);
        float *numbers = (float *)tables[KEYS];
        for (int i = 0; i < 2 * SHORTS_ROWS * SHORTS_SIZE; i++) {
            // Equal numbers are all rounded the same way.
            bool is_up = test == AT_LIMITS || random_next(&rig.random) % 2;
            numbers[i] *= is_up ? 1 + 0x1p-11f : 1 - 0x1p-11f;
        }
        attend_in_doubles(tables, results[1]);
        double most = table_distance(*results[0], *results[1]);
        for (int i = 1; i < rig.device_count; i++) {
            if (rig.devices[i]->card) continue;
            double loss = table_distance(*results[0], rig_read(&rig, i, output, SHORTS_ROWS));
            if (!(loss <= most))
                fail_msg("%s: case %d loses %g, not at most %g", rig.devices[i]->name, test, loss,
                         most);
        }
        rig_end(&rig);
    }
}

void shorts_spoil_only_the_rows_that_see_a_nan(void **state) {
    (void)state;
    enum { SPOILED_ROW = PAGE_TOKENS + 5 };
    for (Side side = QUERIES; side <= VALUES; side++) {
        Rig rig;
        rig_start(&rig, 0);
        ShortsTable *tables = random_tables(&rig);
        tables[side][SPOILED_ROW][3] = side == VALUES ? INFINITY : NAN;
        int output = attend_to_tables(&rig, tables);
        for (int i = 1; i < rig.device_count; i++) {
            if (rig.devices[i]->card) continue;
            const float *outputs = rig_read(&rig, i, output, SHORTS_ROWS);
            for (int row = 0; row < SHORTS_ROWS; row++) {
                bool sees_it = side == QUERIES ? row == SPOILED_ROW : row >= SPOILED_ROW;
                if (!isfinite(outputs[row * SHORTS_SIZE + 3]) != sees_it)
                    fail_msg("%s: side %d, row %d", rig.devices[i]->name, side, row);
            }
        }
        rig_end(&rig);
    }
}

// ---- Shared pages ----

// Runs of two families, in mixed order, have their family's pages up to different places.
static void check_shared_pages(const AttentionCase *test) {
    enum {
        COMMON = 2 * SPAN_PAGES + 1,
        OWN = 4,
        TABLE = COMMON + OWN,
        LENGTH = TABLE * PAGE_TOKENS
    };
    static const struct {
        int family, shared_count, row_count;
    } members[] = {{0, COMMON, 1},     {1, COMMON, 1},         {0, COMMON, 3}, {0, COMMON - 2, 1},
                   {1, COMMON - 1, 2}, {0, SPAN_PAGES - 1, 1}, {0, COMMON, 17}};
    enum { RUNS = COUNT_OF(members), MOST_ROWS = 26 };
    Rig rig;
    rig_start(&rig, 0);
    Op op = add_attention(&rig, test);
    rig_open(&rig, (Capacity){LENGTH, 1, LENGTH, 2 * COMMON + RUNS * OWN});
    int32_t tokens[RUNS][LENGTH], pages[RUNS][TABLE];
    Run runs[RUNS];
    for (int i = 0; i < RUNS; i++) {
        int shared_count = members[i].shared_count, family = members[i].family;
        for (int k = 0; k < shared_count + OWN; k++)
            pages[i][k] =
                k < shared_count ? family * COMMON + k : 2 * COMMON + i * OWN + k - shared_count;
        for (int k = 0; k < LENGTH; k++)
            tokens[i][k] =
                (k * k / 7 + (k / PAGE_TOKENS < shared_count ? family : 2 + i)) % TOKEN_KINDS;
        runs[i] = (Run){tokens[i],
                        LENGTH,
                        (shared_count + 2) * PAGE_TOKENS + i,
                        members[i].row_count,
                        .causal = true,
                        .pages = {pages[i]}};
    }
    size_t width = rig.activations[op.output].width;
    // Cards treat all runs alike, and take long to emulate.
    for (int device = 1; device < rig.device_count; device++) {
        if (rig.devices[device]->card) continue;
        for (int i = 0; i < RUNS; i++) {
            Run before = runs[i];
            before.position = i < 2 ? 0 : members[i].shared_count * PAGE_TOKENS;
            before.row_count = runs[i].position - before.position;
            rig_run(&rig, device, &before, 1, NULL);
        }
        rig_run(&rig, device, runs, RUNS, NULL);
        const float *together = rig_read(&rig, device, op.output, MOST_ROWS);
        for (int i = 0; i < RUNS; together += runs[i++].row_count * width) {
            rig_run(&rig, device, &runs[i], 1, NULL);
            rig_expect_bits(&rig, device, op.output, 0, runs[i].row_count, together);
        }
    }
    rig_end(&rig);
}

void attention_is_the_same_for_runs_that_share_pages(void **state) {
    (void)state;
    check_shared_pages(&(AttentionCase){{0, 4, 2, 16}});
    check_shared_pages(&(AttentionCase){{0, 4, 2, 16}, .window = 330});
    check_shared_pages(&(AttentionCase){{0, 1, 1, 64}, .window = 330});
    check_shared_pages(&(AttentionCase){{0, 2, 2, 32, CACHE_Q8, CACHE_Q4}});
}

// ---- Other scores ----

void attention_caps_its_scores(void **state) {
    (void)state;
    static const AttentionCase tests[] = {
        {{0, 2, 1, 64}, .cap = 1.5f},
        {{0, 2, 1, 24}, .cap = 50, .window = 37, .is_short = true},
        {{0, 2, 1, 256}, .cap = 2, .has_sinks = true},
        {{0, 2, 1, 32, CACHE_Q8, CACHE_Q4}, .cap = 1.5f, .is_short = true},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) check_attention(&tests[i]);
    check_turn(&(AttentionCase){{0, 4, 1, 16}, .cap = 1.5f}, 2048);
}

void attention_adds_a_bias_by_distance(void **state) {
    (void)state;
    static const AttentionCase tests[] = {
        {{0, 2, 2, 64}, .bias_reach = 128, .sees_ahead = true},
        {{0, 4, 2, 16}, .bias_reach = 20, .cap = 2, .is_short = true},
        {{0, 2, 1, 32, CACHE_Q6, CACHE_Q8}, .bias_reach = 9, .sees_ahead = true, .is_short = true},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) check_attention(&tests[i]);
}

void attention_keeps_to_its_window_both_ways(void **state) {
    (void)state;
    static const AttentionCase tests[] = {
        {{0, 2, 2, 64}, .window = 65, .sees_ahead = true},
        {{0, 2, 1, 16}, .window = 1, .sees_ahead = true, .is_short = true},
        {{0, 1, 1, 16}, .window = 257, .sees_ahead = true, .is_long = true},
        {{0, 3, 1, 256}, .window = 17, .sees_ahead = true},
        {{0, 2, 1, 32}, .window = 17, .reach = REACH_ALL, .sees_ahead = true},
        {{0, 2, 1, 32}, .reach = 1, .sees_ahead = true, .is_short = true},
        {{0, 2, 1, 32, CACHE_Q4, CACHE_Q6}, .window = 37, .sees_ahead = true, .is_short = true},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) check_attention(&tests[i]);
}

void attention_reads_a_latent_exactly_however_it_is_cut(void **state) {
    (void)state;
    static const AttentionCase tests[] = {
        {{0, 20, 1, 64, .latent_size = MAX_HEAD_SIZE}, .frequency_count = 32, .is_tiny = true},
        {{0, 3, 1, 16, .latent_size = 64}, .frequency_count = 8, .pairing = PAIRING_HALVES},
        {{0, 1, 1, 8, .latent_size = 64}, .is_long = true},
        {{0, 1, 1, 2, .latent_size = 64}, .is_lopsided = true},
        {{0, 128, 1, 32, .latent_size = 128}, .is_tiny = true},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) check_attention(&tests[i]);
    check_turn(&(AttentionCase){{0, 4, 1, 16, .latent_size = 64}}, 2048);
    check_shared_pages(&(AttentionCase){{0, 3, 1, 16, .latent_size = 64}});
}

void rotation_scales_queries_by_their_temperature(void **state) {
    (void)state;
    static const AttentionCase tests[] = {
        {{0, 2, 1, 64}, .frequency_count = 16, .period = 20, .is_short = true},
        {{0, 3, 1, 24}, .period = 1, .is_short = true},
        {{0, 2, 1, 32, CACHE_Q8, CACHE_Q8}, .frequency_count = 16, .period = 20, .is_short = true},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) check_attention(&tests[i]);
}
