// Opening an engine: the model's program, the sizes that fit, and the weights on the device.
#include <errno.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/state.h"

enum {
    DEFAULT_PARALLEL = 64,
    DEFAULT_BATCH_ROWS = 512,
    LEAST_OUTPUTS = 64, // so that scoring a prompt goes in tiles of a useful size
    MAX_PAGES = 1 << 24,
    POOL_SHARE_OF_MEMORY = 4, // by default the pool takes at most a quarter
};

static bool engine_choose_context(EngineInfo *info, const ModelConfig *config, int wanted,
                                  Error *error) {
    info->trained_context_size = config->context_size;
    info->context_size = wanted ? wanted : config->context_size;
    if (info->context_size <= config->context_size) return true;
    if (config->architecture->learned_positions || wanted > MAX_DIMENSION) {
        return error_set(error, ERROR_INVALID,
                         "a context of %d tokens is more than the %d positions that the model has",
                         wanted, config->context_size);
    }
    log_warning("the context of %d tokens is longer than the %d that the model was trained for",
                wanted, config->context_size);
    return true;
}

// The pool always holds one longest sequence. Of the pool and the context, one that was not given
// yields.
static bool engine_choose_pool(EngineInfo *info, int group_count, const EngineOptions *options,
                               Error *error) {
    size_t longest = DIVIDE_UP((size_t)info->context_size, PAGE_TOKENS) * group_count;
    size_t count = options->kv_memory_bytes / info->page_bytes;
    if (!options->kv_memory_bytes) {
        count = machine_memory_bytes() / POOL_SHARE_OF_MEMORY / info->page_bytes;
        count = MAX(longest, MIN(count, longest * info->parallel));
    }
    info->page_count = MIN(count, MAX_PAGES);
    if (info->page_count >= longest) return true;
    int held = (int)(info->page_count / group_count * PAGE_TOKENS);
    if (options->context_size || !held) {
        return error_set(error, ERROR_INVALID,
                         "the KV memory holds %d tokens, and a context of %d needs %zu MiB of it",
                         held, info->context_size, DIVIDE_UP(longest * info->page_bytes, 1 << 20));
    }
    log_info("the context is %d tokens, as many as the KV memory holds", held);
    info->context_size = held;
    return true;
}

static void engine_describe(EngineInfo *info, const Model *model, const Device *device) {
    uint64_t format_bytes[FORMAT_COUNT] = {0};
    Format commonest = FORMAT_F32;
    for (int i = 1; i < model->program.weight_count; i++) {
        const Weight *weight = &model->program.weights[i];
        if (!BUFFER_ITEMS(&model->sources, WeightSource)[i].tensor) continue;
        info->parameter_count += (uint64_t)weight->row_count * weight->width;
        info->weight_bytes += weight_bytes(weight);
        format_bytes[weight->format] += weight_bytes(weight);
        if (format_bytes[weight->format] > format_bytes[commonest]) commonest = weight->format;
    }
    info->architecture = model->config.architecture->name;
    info->device = device->name;
    info->format = FORMATS[commonest].name;
    info->vocabulary_size = model->vocabulary_size;
    info->page_bytes = device->functions->page_bytes(&model->program);
}

static bool engine_load(Engine *engine, const Checkpoint *checkpoint, Workers *workers,
                        const EngineOptions *options, Error *error) {
    Model *model = &engine->model;
    EngineInfo *info = &engine->info;
    Device *device = engine->device =
        device_open(options->device ? options->device : "auto", workers, error);
    if (!device || !model_build(model, checkpoint, options->quantize, error)) return false;
    engine_describe(info, model, device);
    info->parallel = options->parallel ? options->parallel : DEFAULT_PARALLEL;
    if (!engine_choose_context(info, &model->config, options->context_size, error) ||
        !engine_choose_pool(info, model->program.group_count, options, error)) {
        return false;
    }
    Capacity capacity = {.row_count =
                             options->batch_rows ? options->batch_rows : DEFAULT_BATCH_ROWS,
                         .output_count = MAX(info->parallel, LEAST_OUTPUTS),
                         .context_size = info->context_size,
                         .page_count = (int)info->page_count};
    WeightsDigest digest;
    if (!scheduler_create(&engine->scheduler, &model->program, &capacity, info->parallel, error) ||
        !device->functions->prepare(device, &model->program, &capacity, error) ||
        !model_upload(model, checkpoint, device, workers, &digest, error)) {
        return false;
    }
    engine->root = name_of_model(&model->program, (Text){(const char *)&digest, sizeof digest},
                                 device->numerics);
    engine->logits = calloc((size_t)model->vocabulary_size, sizeof(float));
    engine->token_places = calloc((size_t)model->vocabulary_size, sizeof(int32_t));
    if (!engine->logits || !engine->token_places) return error_memory(error);
    Vocabulary *vocabulary = &engine->vocabulary;
    vocabulary->size = model->vocabulary_size;
    if (vocabulary->tokenizer) {
        vocabulary->grammars = grammar_cache_create(vocabulary->tokenizer, vocabulary->size, error);
        if (!vocabulary->grammars) return false;
    }
    errno = pthread_create(&engine->thread, NULL, loop_thread, engine);
    engine->thread_started = errno == 0;
    return engine->thread_started || error_errno(error, "cannot start the engine's thread");
}

Engine *engine_open(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                    const EngineOptions *options, Error *error) {
    Engine *engine = malloc(sizeof *engine);
    if (!engine) {
        error_memory(error);
        return NULL;
    }
    *engine = (Engine){.vocabulary.tokenizer = tokenizer,
                       .no_prefix_cache = options->no_prefix_cache,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .wake = PTHREAD_COND_INITIALIZER,
                       .arrived = TAILQ_HEAD_INITIALIZER(engine->arrived),
                       .cancelled = TAILQ_HEAD_INITIALIZER(engine->cancelled)};
    if (engine_load(engine, checkpoint, workers, options, error)) return engine;
    engine_close(engine);
    return NULL;
}

void engine_close(Engine *engine) {
    if (!engine) return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
    if (engine->thread_started) pthread_join(engine->thread, NULL);
    scheduler_destroy(&engine->scheduler);
    device_close(engine->device);
    model_free(&engine->model);
    if (engine->vocabulary.grammars) grammar_cache_free(engine->vocabulary.grammars);
    free(engine->logits);
    free(engine->token_places);
    free(engine);
}

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

EngineStats engine_stats(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    EngineStats stats = engine->stats;
    stats.waiting_count += engine->arrived_count;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

void engine_profile(Engine *engine, Profile *profile) {
    pthread_mutex_lock(&engine->lock);
    engine->profile = profile;
    pthread_mutex_unlock(&engine->lock);
}
