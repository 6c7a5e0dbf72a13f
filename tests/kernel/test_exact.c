// The promise: a token's logits are the same bits however they come to be computed.
#include <glob.h>
#include <inttypes.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/common.h"
#include "engine/engine.h"
#include "engine/kv/header.h"
#include "engine/load/synthetic.h"
#include "kernels/device.h"
#include "kernels/registry/registry.h"
#include "tests/support/devices.h"
#include "tests/support/folders.h"
#include "tests/support/testing.h"

enum { VOCABULARY = 333, PROMPTS = 5, LONGEST_PROMPT = 270, ANSWER = 36, CONTEXT = 320 };

// Each device and format then takes a minute, so one has to do.
#ifdef ROLLED_KERNELS
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

// Past one span of attention, with ragged panels, and with the heads sharing KV heads.
static const Shape SHAPE = {2, 256, 512, 4, 2, 64, VOCABULARY, CONTEXT, .tied = true};
// With experts, and with a recurrent state of many pages.
static const Shape HYBRID = {4, 256, 256, 4, 2, 64, VOCABULARY, CONTEXT, true, 5, 2, 2, 8, 32};
static const int PROMPT_SIZES[PROMPTS] = {LONGEST_PROMPT, 1, 33, 240, 16};

typedef struct {
    Workers *workers;
    Engine *engine;
    Checkpoint *checkpoint;
} Setup;

typedef struct {
    Generation *generation;
    sem_t news;
    Buffer logits;
    Progress progress;
} Trace;

static Setup setup_open_shape(const Shape *shape, const char *format, int thread_count,
                              EngineOptions options) {
    Error error;
    Checkpoint *checkpoint = synthetic_open(shape, format, &error);
    Workers *workers = workers_create(thread_count, &error);
    Engine *engine = engine_open(checkpoint, NULL, workers, &options, &error);
    if (!engine) fail_msg("%s", error.message);
    return (Setup){workers, engine, checkpoint};
}

static Setup setup_open(const char *format, int thread_count, EngineOptions options) {
    return setup_open_shape(&SHAPE, format, thread_count, options);
}

static void setup_close(Setup setup) {
    engine_close(setup.engine);
    checkpoint_close(setup.checkpoint);
    workers_destroy(setup.workers);
}

static void on_news(void *trace) {
    sem_post(&((Trace *)trace)->news);
}

static void on_logits(void *trace, const float *logits) {
    buffer_append(&((Trace *)trace)->logits, logits, VOCABULARY * sizeof(float));
}

// Prompts 0 and 3 start alike for 100 tokens. The answer to prompt 4 is drawn on the host.
static void trace_start(Trace *trace, Setup setup, int prompt, Request request) {
    int32_t tokens[LONGEST_PROMPT];
    for (int i = 0; i < PROMPT_SIZES[prompt]; i++) {
        uint64_t state = (uint64_t)(i < 100 ? prompt % 3 : prompt) << 32 | (uint64_t)i;
        tokens[i] = (int32_t)(random_next(&state) % VOCABULARY);
    }
    *trace = (Trace){0};
    sem_init(&trace->news, 0, 0);
    request.prompt = tokens;
    request.prompt_size = (size_t)PROMPT_SIZES[prompt];
    request.max_tokens = ANSWER;
    if (!request.sampling.top_p) request.sampling = (Sampling){.temperature = 1, .top_p = 0.95f};
    if (prompt == 4) {
        request.cuts = (Cuts){.typical_p = 0.9f, .xtc_probability = 0.25f, .xtc_threshold = 0.01f};
        request.dry = (Dry){.multiplier = 0.125f, .allowed_length = 1, .window = -1};
    }
    request.notify = on_news;
    request.inspect_logits = on_logits;
    request.context = trace;
    Error error;
    trace->generation = engine_submit(setup.engine, &request, &error);
    assert_non_null(trace->generation);
}

// Returns a hash of the answer's tokens and of all their logits.
static uint64_t trace_finish(Trace *trace) {
    while (!trace->progress.finish) {
        sem_wait(&trace->news);
        generation_take(trace->generation, &trace->progress);
    }
    generation_release(trace->generation);
    assert_int_equal(trace->progress.finish, FINISH_LENGTH);
    size_t size = (size_t)ANSWER * VOCABULARY * sizeof(float);
    assert_true(trace->logits.size >= size);
    uint64_t hash = XXH3_64bits(trace->logits.data + trace->logits.size - size, size);
    for (int i = 0; i < ANSWER; i++)
        hash = hash * 31 + BUFFER_ITEMS(&trace->progress.samples, Sample)[i].token;
    buffer_free(&trace->logits);
    progress_free(&trace->progress);
    sem_destroy(&trace->news);
    return hash;
}

static uint64_t answer(Setup setup, int prompt, Request request, size_t *cached_count) {
    Trace trace;
    trace_start(&trace, setup, prompt, request);
    uint64_t hash = trace_finish(&trace);
    if (cached_count) *cached_count = trace.progress.cached_count;
    return hash;
}

// A device and a format, with each prompt's answer when it is alone: one thread, no cache.
typedef struct {
    const char *device, *format;
    CacheChoice cache;
    const Shape *shape;
    size_t smallest_pool_bytes;
    uint64_t hashes[PROMPTS];
} Baseline;

static Baseline baselines[2 * (16 + MAX_CARDS)];
static size_t baseline_count;

// Between them, these two have each type of codes for keys and for values.
static const CacheChoice MIXED_CACHES[] = {{.layers = "0=q4/q8,1=q6/q4"},
                                           {.layers = "0=q8/q6,1=q4/f16"}};

static int number_in(const char *variable) {
    return (int)strtol(getenv(variable) ?: "", NULL, 10);
}

static Setup setup_open_baseline(const Baseline *baseline, int thread_count,
                                 EngineOptions options) {
    options.device = baseline->device;
    options.cache = baseline->cache;
    options.placement.host_expert_layer_count = number_in("PAGODA_TEST_HOST_EXPERTS");
    options.placement.card_layer_count = number_in("PAGODA_TEST_CARD_LAYERS");
    options.placement.limits_layers = options.placement.card_layer_count > 0;
    return setup_open_shape(baseline->shape, baseline->format, thread_count, options);
}

static void add_baseline(const char *device, const char *format, CacheChoice cache,
                         const Shape *shape) {
    Baseline *baseline = &baselines[baseline_count++];
    *baseline = (Baseline){device, format, cache, shape};
    Setup setup = setup_open_baseline(baseline, 1, (EngineOptions){.no_prefix_cache = true});
    for (int i = 0; i < PROMPTS; i++) baseline->hashes[i] = answer(setup, i, (Request){0}, NULL);
    const EngineInfo *info = engine_info(setup.engine);
    baseline->smallest_pool_bytes = info->page_bytes * info->least_page_count;
    setup_close(setup);
}

// Where one baseline has to do, PAGODA_TEST_KV_LAYERS may give it types, and PAGODA_TEST_HYBRID
// the other shape. PAGODA_TEST_SHARES gives it a list of devices, and with that
// PAGODA_TEST_HOST_EXPERTS is --n-cpu-moe and PAGODA_TEST_CARD_LAYERS is --gpu-layers.
static int find_baselines(void **state) {
    (void)state;
    DeviceEntry entry;
    for (int i = 0; devices_next(&i, &entry);) {
        const char *shares = getenv("PAGODA_TEST_SHARES");
        add_baseline(shares ?: entry.name, "Q4_K_M",
                     (CacheChoice){.layers = getenv("PAGODA_TEST_KV_LAYERS")},
                     getenv("PAGODA_TEST_HYBRID") ? &HYBRID : &SHAPE);
        if (shares || IS_SANITIZED || device_is_emulated(&entry)) return 0;
        add_baseline(entry.name, "Q4_K_M", MIXED_CACHES[i % 2], &SHAPE);
    }
    add_baseline(baselines[0].device, "Q8_0", (CacheChoice){0}, &SHAPE);
    add_baseline(baselines[0].device, "BF16", (CacheChoice){0}, &SHAPE);
    add_baseline(baselines[0].device, "Q4_K_M", (CacheChoice){0}, &HYBRID);
    for (CacheType type = CACHE_Q8; type < CACHE_TYPE_COUNT; type++)
        add_baseline(baselines[0].device, "Q4_K_M", (CacheChoice){CACHE_TYPE_NAMES[type]}, &SHAPE);
    return 0;
}

#define FOR_BASELINES(baseline)                                                                    \
    for (const Baseline *(baseline) = baselines; (baseline) < baselines + baseline_count;          \
         (baseline)++)

typedef struct {
    Setup setup;
    Trace traces[PROMPTS];
} Crowd;

// As a job of the workers, so that no step runs until every prompt is in.
static void crowd_start(void *context, int worker) {
    Crowd *crowd = context;
    for (int i = 0; worker == 0 && i < PROMPTS; i++) {
        trace_start(&crowd->traces[i], crowd->setup, i, (Request){0});
    }
}

static EngineStats check_together(const Baseline *baseline, int thread_count,
                                  EngineOptions options) {
    Setup setup = setup_open_baseline(baseline, thread_count, options);
    Crowd crowd = {.setup = setup};
    workers_run(setup.workers, crowd_start, &crowd);
    for (int i = 0; i < PROMPTS; i++)
        assert_int_equal(trace_finish(&crowd.traces[i]), baseline->hashes[i]);
    EngineStats stats = engine_stats(setup.engine);
    assert_int_equal(stats.used_page_count, 0);
    setup_close(setup);
    return stats;
}

static void logits_are_the_same_in_a_batch(void **state) {
    (void)state;
    FOR_BASELINES (baseline) {
        assert_true(check_together(baseline, 1, (EngineOptions){0}).step_count < PROMPTS * ANSWER);
    }
}

static void logits_are_the_same_at_any_chunk_size(void **state) {
    (void)state;
    static const int chunk_sizes[] = {1, 7, 100};
    FOR_BASELINES (baseline) {
        for (size_t i = 0; i < COUNT_OF(chunk_sizes); i++) {
            check_together(baseline, 1, (EngineOptions){.batch_rows = chunk_sizes[i]});
        }
    }
}

static void logits_are_the_same_at_any_thread_count(void **state) {
    (void)state;
    FOR_BASELINES (baseline) {
        check_together(baseline, 2, (EngineOptions){0});
        check_together(baseline, 7, (EngineOptions){0});
    }
}

// What prompt 3 finds of prompt 0, which has left no recurrent state where they part.
static size_t common_count(const Baseline *baseline) {
    return baseline->shape == &HYBRID ? 0 : 96;
}

static void logits_are_the_same_from_the_cache(void **state) {
    (void)state;
    FOR_BASELINES (baseline) {
        Setup setup = setup_open_baseline(baseline, 1, (EngineOptions){0});
        const struct {
            int prompt;
            const char *salt;
            size_t cached_count;
        } turns[] = {{0, "", 0},
                     {0, "", 256},
                     {3, "", common_count(baseline)},
                     {3, "", 224},
                     {3, "other", 0}};
        for (size_t i = 0; i < COUNT_OF(turns); i++) {
            size_t cached_count;
            Request request = {.cache_salt = text_of(turns[i].salt)};
            assert_int_equal(answer(setup, turns[i].prompt, request, &cached_count),
                             baseline->hashes[turns[i].prompt]);
            assert_int_equal(cached_count, turns[i].cached_count);
        }
        assert_int_equal(answer(setup, 0, (Request){.score_prompt = true}, NULL),
                         baseline->hashes[0]);
        setup_close(setup);
    }
}

static Store *store_in(const char *folder) {
    Error error;
    Store *store = store_open(&(StoreLimits){folder ? 0 : 1 << 30, folder, 1 << 30}, &error);
    assert_non_null(store);
    return store;
}

static void wake(Setup setup) {
    Error error;
    if (!engine_wake(setup.engine, &error)) fail_msg("%s", error.message);
}

static void check_answer(Setup setup, const Baseline *baseline, int prompt, size_t expected_count) {
    size_t cached_count;
    assert_int_equal(answer(setup, prompt, (Request){0}, &cached_count), baseline->hashes[prompt]);
    assert_int_equal(cached_count, expected_count);
}

static void logits_are_the_same_after_eviction_and_sleep(void **state) {
    (void)state;
    Store *store = store_in(NULL); // shared, so each baseline also meets the others' pages
    for (size_t i = baseline_count - MIN(baseline_count, 5); i < baseline_count; i++) {
        const Baseline *baseline = &baselines[i];
        EngineOptions options = {.kv_memory_bytes = baseline->smallest_pool_bytes, .store = store};
        Setup setup = setup_open_baseline(baseline, 1, options);
        check_answer(setup, baseline, 0, 0);
        check_answer(setup, baseline, 3, common_count(baseline));
        check_answer(setup, baseline, 0, 256);
        for (SleepLevel level = SLEEP_KEEP_WEIGHTS; level <= SLEEP_FREE_WEIGHTS; level++) {
            engine_sleep(setup.engine, level);
            assert_int_equal(engine_stats(setup.engine).cached_page_count, 0);
            wake(setup);
            check_answer(setup, baseline, 3, 224);
        }
        setup_close(setup);
        check_together(baseline, 2, options);
    }
    store_close(store);
}

static void logits_are_the_same_from_the_disk(void **folder) {
    // All types share the folder, and none finds another's pages.
    for (size_t i = 0, count = MIN(baseline_count, 5); i < 2 * count; i++) {
        const Baseline *baseline = &baselines[baseline_count - 1 - (i < count ? i : i - count)];
        Store *store = store_in(*folder);
        Setup setup = setup_open_baseline(baseline, 1, (EngineOptions){.store = store});
        check_answer(setup, baseline, 0, i < count ? 0 : 256);
        engine_sleep(setup.engine, SLEEP_FREE_WEIGHTS);
        setup_close(setup);
        store_close(store);
    }
}

static EngineStats check_across_pauses(const Baseline *baseline) {
    Store *store = store_in(NULL);
    Setup setup =
        setup_open_baseline(baseline, 1, (EngineOptions){.batch_rows = 40, .store = store});
    Crowd crowd = {.setup = setup};
    crowd_start(&crowd, 0);
    for (int i = 0; i < 8; i++) {
        engine_pause(setup.engine, true);
        engine_sleep(setup.engine, i % 2 ? SLEEP_KEEP_WEIGHTS : SLEEP_FREE_WEIGHTS);
        EngineStats stats = engine_stats(setup.engine);
        assert_int_equal(stats.used_page_count + stats.running_count + stats.held_count, 0);
        wake(setup);
        while (stats.waiting_count && engine_stats(setup.engine).step_count == stats.step_count)
            sched_yield();
    }
    for (int i = 0; i < PROMPTS; i++)
        assert_int_equal(trace_finish(&crowd.traces[i]), baseline->hashes[i]);
    EngineStats stats = engine_stats(setup.engine);
    setup_close(setup);
    store_close(store);
    return stats;
}

static void logits_are_the_same_across_pauses(void **state) {
    (void)state;
    check_across_pauses(baselines);
}

// The room that is kept for a second state outlasts these answers, so pauses preempt those.
static void logits_are_the_same_after_preemption(void **state) {
    (void)state;
    FOR_BASELINES (baseline) {
        EngineOptions options = {.kv_memory_bytes = baseline->smallest_pool_bytes};
        EngineStats stats = baseline->shape == &HYBRID ? check_across_pauses(baseline)
                                                       : check_together(baseline, 1, options);
        assert_true(stats.preemption_count > 0);
    }
}

// Without inspect_logits, which would keep steps from running ahead. Log probabilities stand in.
static uint64_t hash_of_samples(Generation *generation, sem_t *news) {
    Progress progress = {0};
    for (generation_take(generation, &progress); !progress.finish;
         generation_take(generation, &progress))
        sem_wait(news);
    generation_release(generation);
    assert_int_equal(progress.finish, FINISH_LENGTH);
    uint64_t hash = XXH3_64bits(progress.samples.data, progress.samples.size);
    progress_free(&progress);
    return hash;
}

static void post_news(void *news) {
    sem_post(news);
}

static void ignore_logits(void *context, const float *logits) {
    (void)context, (void)logits;
}

// Without one more feature of a GPU, if `word` names one.
static Setup setup_open_without(const char *word, const Shape *shape, const char *format,
                                EngineOptions options) {
    char *without = strdup(getenv("PAGODA_GPU_WITHOUT") ?: ""), more[256];
    assert_non_null(without);
    snprintf(more, sizeof more, "%s,%s", without, word);
    setenv("PAGODA_GPU_WITHOUT", more, true);
    Setup setup = setup_open_shape(shape, format, workers_default_count(), options);
    setenv("PAGODA_GPU_WITHOUT", without, true);
    free(without);
    return setup;
}

// Returns a hash of the answers. Unhurried, they come one by one, and no step or kernel starts
// early.
static uint64_t answer_many(const char *device, const Shape *shape, int count, bool is_hurried) {
    enum { MOST = 40 };
    Setup setup =
        setup_open_without(is_hurried ? "" : "overlap", shape, "Q4_K_M", (EngineOptions){device});
    sem_t news;
    sem_init(&news, 0, 0);
    Generation *generations[MOST];
    uint64_t hash = 0, random = 0;
    for (int i = 0, taken = 0; i < count; i++) {
        int32_t tokens[LONGEST_PROMPT];
        for (int k = 0; k < LONGEST_PROMPT; k++)
            tokens[k] = (int32_t)(random_next(&random) % VOCABULARY);
        Request request = {tokens,
                           1 + (size_t)i * i % LONGEST_PROMPT,
                           i ? 6 + i : 4,
                           {1, 0, 1, 0, true, 3},
                           .cuts.typical_p = i ? 1 : 0.5f, // no step runs ahead of the host's draws
                           .notify = post_news,
                           .inspect_logits = is_hurried ? NULL : ignore_logits,
                           .context = &news};
        generations[i] = engine_submit(setup.engine, &request, &(Error){0});
        assert_non_null(generations[i]);
        while (taken <= i && (!is_hurried || i == count - 1))
            hash = hash * 31 + hash_of_samples(generations[taken++], &news);
    }
    assert_int_equal(engine_stats(setup.engine).ahead_step_count > 0,
                     is_hurried && !engine_is_in(engine_info(setup.engine), PLACE_HOST));
    setup_close(setup);
    sem_destroy(&news);
    return hash;
}

// On a real card with layers as wide as Llama 3.1 8B's, whose kernels take several waves of blocks.
static void answers_are_the_same_when_steps_and_kernels_overlap(void **state) {
    (void)state;
    static const Shape WIDE = {3, 4096, 14336, 32, 8, 128, 32000, CONTEXT};
    DeviceEntry entry;
    assert_true(devices_next(&(int){0}, &entry));
    bool is_real_card = entry.is_gpu && !device_is_emulated(&entry);
    const Shape *shape = is_real_card ? &WIDE : &SHAPE;
    int count = is_real_card ? 40 : 4;
    assert_int_equal(answer_many(entry.name, shape, count, true),
                     answer_many(entry.name, shape, count, false));
}

// Steps of 8 rows and of 3, and one of many that leaves two spans; after each, steps of one row.
static uint64_t answer_few(Setup setup) {
    static const size_t sizes[] = {8, 3, 66};
    int32_t tokens[LONGEST_PROMPT];
    uint64_t hash = 0, random = 0;
    sem_t news;
    sem_init(&news, 0, 0);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t k = 0; k < sizes[i]; k++)
            tokens[k] = (int32_t)(random_next(&random) % VOCABULARY);
        Request request = {tokens,          sizes[i], 2, {1, 0, 1, 0, true, 3}, .notify = post_news,
                           .context = &news};
        Generation *generation = engine_submit(setup.engine, &request, &(Error){0});
        assert_non_null(generation);
        hash = hash * 31 + hash_of_samples(generation, &news);
    }
    setup_close(setup);
    sem_destroy(&news);
    return hash;
}

static void answers_are_the_same_without_fusion(void **state) {
    (void)state;
    // Rows of several pieces, the last of them partial, and heads that cross from one to the next.
    static const Shape RAGGED = {1, 544, 576, 6, 2, 96, VOCABULARY, CONTEXT, .tied = true};
    static const Shape MIXTURE = {1, 512, 512, 4, 2, 128, VOCABULARY, CONTEXT, true, 5, 2};
    static const struct {
        const Shape *shape;
        const char *format, *cache_type;
    } cases[] = {{&SHAPE, "Q4_K_M"},      {&SHAPE, "FP8"},    {&RAGGED, "Q8_0"},
                 {&RAGGED, "BF16", "q4"}, {&MIXTURE, "BF16"}, {&MIXTURE, "F16", "q8"}};
    DeviceEntry entry;
    assert_true(devices_next(&(int){0}, &entry));
    if (!entry.is_gpu) {
        print_message("only CUDA fuses launches; the tests of its emulator run this\n");
        skip();
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        EngineOptions options = {entry.name, .cache = {cases[i].cache_type}};
        const Shape *shape = cases[i].shape;
        assert_int_equal(answer_few(setup_open_without("", shape, cases[i].format, options)),
                         answer_few(setup_open_without("fusion", shape, cases[i].format, options)));
    }
}

// Answers keep to two tokens, so that many guesses hold for a while, and many do not.
static void check_drafts(const Baseline *baseline) {
    static const TokenBias biases[] = {{7, 31}, {9, 30}};
    Request request = {.sampling = {.temperature = 1, .top_p = 1},
                       .penalties = {.frequency = 0.125f},
                       .biases = biases,
                       .bias_count = 2};
    uint64_t hashes[2][PROMPTS];
    for (int speculates = 0; speculates < 2; speculates++) {
        EngineOptions options = {.speculates = speculates};
        // A recurrent model drafts only while nobody waits.
        if (baseline->shape != &HYBRID) options.kv_memory_bytes = baseline->smallest_pool_bytes;
        Setup setup = setup_open_baseline(baseline, 2, options);
        Trace traces[PROMPTS];
        for (int i = 0; i < PROMPTS; i++) trace_start(&traces[i], setup, i, request);
        for (int i = 0; i < PROMPTS; i++) hashes[speculates][i] = trace_finish(&traces[i]);
        EngineStats stats = engine_stats(setup.engine);
        assert_int_equal(stats.kept_draft_count > 0, speculates);
        assert_int_equal(stats.drafted_token_count > stats.kept_draft_count, speculates);
        setup_close(setup);
    }
    assert_memory_equal(hashes[0], hashes[1], sizeof *hashes);
}

static void logits_are_the_same_with_drafts(void **state) {
    (void)state;
    FOR_BASELINES (baseline) {
        if (baseline == baselines || baseline->shape == &HYBRID) check_drafts(baseline);
    }
}

static void two_stages_give_the_bits_of_one(void **state) {
    (void)state;
    FOR_BASELINES (baseline) {
        if (baseline > baselines && baseline->shape != &HYBRID) continue;
        char twice[64];
        snprintf(twice, sizeof twice, "%s,%s", baseline->device, baseline->device);
        Baseline staged = *baseline;
        staged.device = twice;
        check_together(&staged, 2, (EngineOptions){.batch_rows = 400});
    }
}

static void seed_and_choice_each_change_the_draws(void **state) {
    (void)state;
    Setup setup = setup_open_baseline(baselines, 1, (EngineOptions){0});
    uint64_t by_seed = answer(setup, 1, (Request){.seed = 1}, NULL);
    uint64_t by_choice = answer(setup, 1, (Request){.choice = 1}, NULL);
    assert_int_not_equal(by_seed, baselines[0].hashes[1]);
    assert_int_not_equal(by_choice, baselines[0].hashes[1]);
    assert_int_not_equal(by_seed, by_choice);
    setup_close(setup);
}

// Hashes the stored pages, in any order and without their keys, and removes their files.
static uint64_t take_stored_files(const char *folder) {
    Buffer text = {0};
    glob_t files;
    Error error;
    buffer_printf(&text, "%s/*/*", folder);
    assert_int_equal(glob(text.data, 0, NULL, &files), 0);
    uint64_t hash = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        buffer_truncate(&text, 0);
        assert_true(buffer_read_file(&text, files.gl_pathv[i], 1 << 30, &error) &&
                    !remove(files.gl_pathv[i]));
        hash += XXH3_64bits(text.data + sizeof(PageHeader), text.size - sizeof(PageHeader));
    }
    globfree(&files);
    buffer_free(&text);
    return hash;
}

// Of an answer and the pages that it leaves, after `hash`.
static uint64_t hash_with_pages(uint64_t hash, const DeviceEntry *entry, const char *format,
                                CacheChoice cache, const char *folder) {
    Store *store = store_in(folder);
    Setup setup =
        setup_open(format, 1, (EngineOptions){entry->name, .cache = cache, .store = store});
    hash = hash * 31 + answer(setup, entry->is_gpu ? 2 : 3, (Request){0}, NULL);
    engine_sleep(setup.engine, SLEEP_FREE_WEIGHTS);
    setup_close(setup);
    store_close(store);
    return hash * 31 + take_stored_files(folder);
}

// Stored pages are found by a key that includes the numerics. If this fails because a kernel's bits
// or a page's layout were meant to change, raise the version in that kernel's `numerics`, and
// record the new hash under it. A change to the program alone moves the keys, and needs no new
// version.
static void numerics_names_stand_for_fixed_bits(void **folder) {
    static const struct {
        const char *numerics;
        uint64_t hash, hash_with_codes;
    } known[] = {{"cpu fused 2", 0xb2de45f1cb770340, 0x3b93539ec6e7a96e},
                 {"cpu arm 2", 0xda61425fe85caa32, 0x3b93539ec6e7a96e},
                 {"cpu portable 2", 0x4c8f690e1ec8e52e, 0x83998f21ba1dd667},
                 {"cuda 2 sm_90 features 138", 0x6ac661b4af824cb3, 0x1683c50d9f57ce3f}};
    // Listed by name, so that a new format leaves the hashes alone.
    static const char *const formats[] = {"F32",    "F16",    "BF16", "Q8_0",  "Q4_0", "Q5_0",
                                          "Q4_K",   "Q5_K",   "Q6_K", "MXFP4", "Q4_1", "Q5_1",
                                          "IQ4_NL", "IQ4_XS", "Q2_K", "Q3_K"};
    if (IS_SANITIZED) {
        print_message("the bits of every device and format take minutes under a sanitizer\n");
        skip();
    }
    DeviceEntry entry;
    for (int i = 0; devices_next(&i, &entry);) {
        // Each card has bits of its own. The emulator's stand for CUDA's source, and Vulkan's
        // numerics hold a hash of its shaders.
        if (entry.is_gpu && (entry.is_software || !device_is_emulated(&entry))) continue;
        if (!strcmp(entry.name, "cpu:amx") || !strcmp(entry.name, "cpu:bfdot")) {
            print_message("no BF16 of %s is recorded; test_pinned_bits.py has its other bits\n",
                          entry.name);
            continue;
        }
        uint64_t hash = 0, with_codes = 0;
        // The emulator takes over a second for each.
        size_t format_count = entry.is_gpu ? 10 : COUNT_OF(formats);
        for (size_t k = 0; k < format_count; k++)
            hash = hash_with_pages(hash, &entry, formats[k], (CacheChoice){0}, *folder);
        for (size_t k = 0; k < COUNT_OF(MIXED_CACHES); k++)
            with_codes = hash_with_pages(with_codes, &entry, "Q4_K", MIXED_CACHES[k], *folder);
        Error error;
        Workers *workers = workers_create(1, &error);
        Device *device = device_open(entry.name, workers, &error);
        bool is_known = false;
        for (size_t k = 0; k < COUNT_OF(known); k++) {
            is_known |= known[k].hash == hash && known[k].hash_with_codes == with_codes &&
                        text_starts_with(text_of(device->numerics), text_of(known[k].numerics));
        }
        if (!is_known)
            fail_msg("\"%s\" now gives 0x%016" PRIx64 ", 0x%016" PRIx64, device->numerics, hash,
                     with_codes);
        device_close(device);
        workers_destroy(workers);
    }
}

// Arguments name the tests to run and those to leave out, with * for any text.
int main(int argc, char *argv[]) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    if (argc > 2) cmocka_set_skip_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logits_are_the_same_in_a_batch),
        cmocka_unit_test(logits_are_the_same_at_any_chunk_size),
        cmocka_unit_test(logits_are_the_same_at_any_thread_count), // tier: test
        cmocka_unit_test(logits_are_the_same_from_the_cache),
        cmocka_unit_test(logits_are_the_same_after_preemption),
        cmocka_unit_test(logits_are_the_same_after_eviction_and_sleep),
        TEST_IN_FOLDER(logits_are_the_same_from_the_disk),
        cmocka_unit_test(logits_are_the_same_across_pauses),
        cmocka_unit_test(answers_are_the_same_when_steps_and_kernels_overlap),
        cmocka_unit_test(answers_are_the_same_without_fusion),
        cmocka_unit_test(logits_are_the_same_with_drafts),
        cmocka_unit_test(two_stages_give_the_bits_of_one),
        cmocka_unit_test(seed_and_choice_each_change_the_draws),
        TEST_IN_FOLDER(numerics_names_stand_for_fixed_bits),
    };
    devices_hold();
    int failed_count = cmocka_run_group_tests(tests, find_baselines, NULL);
    devices_let_go();
    return failed_count;
}
