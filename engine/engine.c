// An engine's life: planning a model, waking it, putting it to sleep, and closing it.
#include <errno.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "engine/fit/fit.h"
#include "engine/fit/offer.h"
#include "engine/state.h"

static void engine_describe(EngineInfo *info, const Model *model) {
    uint64_t format_bytes[FORMAT_COUNT] = {0};
    Format commonest = FORMAT_F32;
    for (int i = 1; i < model->program.weight_count; i++) {
        const Weight *weight = &model->program.weights[i];
        if (!BUFFER_ITEMS(&model->sources, WeightSource)[i].tensor) continue;
        info->parameter_count += (uint64_t)weight->row_count * weight->width;
        format_bytes[weight->format] += weight_bytes(weight);
        if (format_bytes[weight->format] > format_bytes[commonest]) commonest = weight->format;
    }
    info->architecture = model->config.architecture->name;
    info->format = FORMATS[commonest].name;
    info->vocabulary_size = model->vocabulary_size;
    info->generates = model->generates;
    info->is_encoder = model->config.architecture->is_encoder;
    info->readout = model->readout;
    info->forgets = model->config.window || model->program.recurrence.layer_count;
    info->kv_bits = cache_mean_bits(model->program.cache_layers, model->program.cache_layer_count);
}

// Settings are often given to all models at once, and an encoder has no use for those of a cache.
static EngineOptions options_for_encoder(EngineOptions options, const Model *model) {
    int most = model->config.context_size;
    options.context_size = MIN(options.context_size ?: model->readout.usual_length ?: most, most);
    options.batch_rows = MAX(options.batch_rows ?: FIT_CHUNK_ROWS, options.context_size);
    options.cache = (CacheChoice){0};
    options.kv_memory_bytes = 0;
    return options;
}

static bool engine_plan(Engine *engine, const EngineOptions *given, Error *error) {
    Model *model = &engine->model;
    EngineInfo *info = &engine->info;
    if (!model_build(model, engine->checkpoint,
                     &(ModelOptions){given->quantize, given->context_size, given->pooling}, error))
        return false;
    bool is_encoder = model->config.architecture->is_encoder;
    EngineOptions own = is_encoder ? options_for_encoder(*given, model) : *given, *options = &own;
    if (!cache_choice_apply(&options->cache, BUFFER_ITEMS(&model->cache_layers, CacheLayer),
                            model->program.cache_layer_count, error))
        return false;
    engine_describe(info, model);
    info->adapter_count = engine->checkpoint->adapter_count;
    engine->speculates = options->speculates && model->generates;
    if (is_encoder) engine->store = NULL;
    engine->remote = engine->store ? options->remote : NULL;
    Capacity capacity;
    if (!fit_check_context(&model->config, options->context_size, error) ||
        !offer_fit(model, engine->checkpoint->path, options, engine->workers, info, &capacity,
                   error) ||
        !scheduler_create(&engine->scheduler, &model->program, &capacity, info->parallel, error))
        return false;
    engine->scheduler.cache.is_stored = engine->store ? mover_is_stored : NULL;
    engine->scheduler.cache.keep_stored = engine->store ? mover_keep_stored : NULL;
    engine->scheduler.cache.context = engine;
    engine->transit = malloc(info->page_bytes);
    engine->logits = calloc((size_t)model->vocabulary_size, sizeof(float));
    engine->token_places = calloc((size_t)model->vocabulary_size, sizeof(int32_t));
    if (!engine->transit || !engine->logits || !engine->token_places) return error_memory(error);
    Vocabulary *vocabulary = &engine->vocabulary;
    vocabulary->size = model->vocabulary_size;
    if (!vocabulary->tokenizer || !model->generates) return true;
    vocabulary->grammars = grammar_cache_create(vocabulary->tokenizer, vocabulary->size, error);
    return vocabulary->grammars != NULL;
}

static bool engine_start_thread(Engine *engine, void *(*function)(void *), Error *error) {
    errno = pthread_create(&engine->threads[engine->thread_count], NULL, function, engine);
    if (errno) return error_errno(error, "cannot start the engine's threads");
    engine->thread_count++;
    return true;
}

Engine *engine_create(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                      const EngineOptions *options, Error *error) {
    Engine *engine = malloc(sizeof *engine);
    if (!engine) {
        error_memory(error);
        return NULL;
    }
    *engine = (Engine){.vocabulary.tokenizer = tokenizer,
                       .checkpoint = checkpoint,
                       .workers = workers,
                       .store = options->no_prefix_cache ? NULL : options->store,
                       .meter = options->meter,
                       .no_prefix_cache = options->no_prefix_cache,
                       .on_fault = options->on_fault,
                       .on_turn_end = options->on_turn_end,
                       .context = options->context,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .wake = PTHREAD_COND_INITIALIZER,
                       .fetch_wanted = PTHREAD_COND_INITIALIZER,
                       .fell_asleep = PTHREAD_COND_INITIALIZER,
                       .publications = TAILQ_HEAD_INITIALIZER(engine->publications),
                       .held = TAILQ_HEAD_INITIALIZER(engine->held),
                       .arrived = TAILQ_HEAD_INITIALIZER(engine->arrived),
                       .cancelled = TAILQ_HEAD_INITIALIZER(engine->cancelled)};
    if (engine_plan(engine, options, error) && engine_start_thread(engine, loop_thread, error) &&
        (!engine->store || engine_start_thread(engine, mover_thread, error)))
        return engine;
    engine_close(engine);
    return NULL;
}

Engine *engine_open(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                    const EngineOptions *options, Error *error) {
    Engine *engine = engine_create(checkpoint, tokenizer, workers, options, error);
    if (engine && engine_wake(engine, error)) return engine;
    engine_close(engine);
    return NULL;
}

void engine_close(Engine *engine) {
    if (!engine) return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    pthread_cond_signal(&engine->wake);
    pthread_cond_signal(&engine->fetch_wanted);
    pthread_mutex_unlock(&engine->lock);
    for (size_t i = 0; i < engine->thread_count; i++) pthread_join(engine->threads[i], NULL);
    scheduler_destroy(&engine->scheduler);
    device_close(engine->device);
    model_free(&engine->model);
    if (engine->vocabulary.grammars) grammar_cache_free(engine->vocabulary.grammars);
    free(engine->transit);
    free(engine->logits);
    free(engine->token_places);
    buffer_free(&engine->steers);
    buffer_free(&engine->questions);
    free(engine);
}

// ---- Waking and sleeping ----

static bool engine_load_weights(Engine *engine, Error *error) {
    const Program *program = &engine->model.program;
    Device *device =
        placement_open(&engine->info.placement, &engine->model, engine->workers, error);
    WeightsDigest digest;
    if (!device ||
        !device->functions->prepare(device, program, &engine->scheduler.capacity, error) ||
        !model_upload(&engine->model, engine->checkpoint, device, engine->workers, engine->meter,
                      &digest, error)) {
        device_close(device);
        return false;
    }
    engine->device = device;
    engine->root =
        name_of_model(program, (Text){(const char *)&digest, sizeof digest}, device->numerics);
    return true;
}

// Under the lock.
static void engine_let_held_in(Engine *engine) {
    Generation *generation;
    TAILQ_FOREACH (generation, &engine->held, link) generation->state = GENERATION_ARRIVED;
    TAILQ_CONCAT(&engine->arrived, &engine->held, link);
    engine->arrived_count += engine->stats.held_count;
    engine->stats.held_count = 0;
    pthread_cond_signal(&engine->wake);
}

// Under the lock.
static void engine_end_requests(Engine *engine, const Error *error) {
    engine->abort_below = engine->submitted_count;
    engine->abort_error = *error;
    engine_let_held_in(engine);
}

void engine_note_fault(Engine *engine, const Error *error) {
    if (error->kind != ERROR_DEVICE || engine->fault.kind) return;
    engine->fault = *error;
    engine_end_requests(engine, error);
    if (engine->phase == ENGINE_AWAKE) engine->phase = ENGINE_DRAINING;
    engine->pausing = true;
    if (engine->on_fault) engine->on_fault(engine->context);
}

static void engine_free_weights(Engine *engine) {
    device_close(engine->device);
    engine->device = NULL;
}

// For an engine that sleeps, whose device has failed with `error`.
static void engine_give_up_device(Engine *engine, const Error *error) {
    pthread_mutex_lock(&engine->lock);
    engine_note_fault(engine, error);
    pthread_mutex_unlock(&engine->lock);
    engine_free_weights(engine);
}

bool engine_wake(Engine *engine, Error *error) {
    if (engine_fault(engine, &(Error){0})) engine_sleep(engine, SLEEP_FREE_WEIGHTS);
    bool has_weights = engine->device != NULL;
    if (!has_weights && !engine_load_weights(engine, error)) return false;
    if (!device_resume(engine->device, error)) {
        if (!has_weights || error->kind == ERROR_DEVICE) engine_give_up_device(engine, error);
        return false;
    }
    pthread_mutex_lock(&engine->lock);
    engine->phase = ENGINE_AWAKE;
    engine->pausing = false;
    engine->fault.kind = ERROR_NONE;
    engine_let_held_in(engine);
    pthread_mutex_unlock(&engine->lock);
    return true;
}

static void engine_suspend(Engine *engine) {
    Device *device = engine->device;
    Error error;
    if (!device->functions->suspend || device->functions->suspend(device, &error)) return;
    log_warning("the weights cannot be kept for a sleep at level 1: %s", error.message);
    engine_give_up_device(engine, &error);
}

void engine_sleep(Engine *engine, SleepLevel level) {
    pthread_mutex_lock(&engine->lock);
    bool was_awake = engine->phase != ENGINE_ASLEEP;
    if (was_awake) engine->phase = ENGINE_DRAINING;
    pthread_cond_signal(&engine->wake);
    while (engine->phase != ENGINE_ASLEEP) pthread_cond_wait(&engine->fell_asleep, &engine->lock);
    bool has_faulted = engine->fault.kind != ERROR_NONE;
    pthread_mutex_unlock(&engine->lock);
    if (level == SLEEP_FREE_WEIGHTS || has_faulted) {
        engine_free_weights(engine);
    } else if (was_awake) {
        engine_suspend(engine);
    }
}

SleepLevel engine_sleep_level(const Engine *engine) {
    return engine->device ? SLEEP_KEEP_WEIGHTS : SLEEP_FREE_WEIGHTS;
}

void engine_pause(Engine *engine, bool with_held) {
    pthread_mutex_lock(&engine->lock);
    engine->pausing = true;
    if (with_held) engine_let_held_in(engine);
    pthread_cond_signal(&engine->wake);
    pthread_mutex_unlock(&engine->lock);
}

void engine_start_turn(Engine *engine, int step_count) {
    pthread_mutex_lock(&engine->lock);
    engine->turn_steps_left = step_count;
    engine->turn_is_over = false;
    pthread_mutex_unlock(&engine->lock);
}

bool engine_turn_is_over(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    bool is_over = engine->turn_is_over;
    pthread_mutex_unlock(&engine->lock);
    return is_over;
}

void engine_abort(Engine *engine, const Error *error) {
    pthread_mutex_lock(&engine->lock);
    engine_end_requests(engine, error);
    pthread_mutex_unlock(&engine->lock);
}

// ---- Looking ----

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

const CacheLayer *engine_cache_layers(const Engine *engine, int *count) {
    *count = engine->model.program.cache_layer_count;
    return engine->model.program.cache_layers;
}

bool engine_fault(Engine *engine, Error *fault) {
    pthread_mutex_lock(&engine->lock);
    bool has_faulted = engine->fault.kind != ERROR_NONE;
    if (has_faulted) *fault = engine->fault;
    pthread_mutex_unlock(&engine->lock);
    return has_faulted;
}

EngineStats engine_stats(Engine *engine) {
    pthread_mutex_lock(&engine->lock);
    EngineStats stats = engine->stats;
    stats.waiting_count += engine->arrived_count + stats.held_count;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

static RequestGlance glance_at(const Generation *generation, bool is_running) {
    const Progress *news = &generation->news;
    return (RequestGlance){generation->number,         is_running,
                           generation->submit_seconds, generation->request.prompt_size,
                           news->cached_count,         news->computed_count,
                           news->generated_count,      generation->request.caller};
}

size_t engine_glance(Engine *engine, RequestGlance *requests, size_t most) {
    size_t count = 0;
    pthread_mutex_lock(&engine->lock);
    const Sequence *sequence = TAILQ_FIRST(&engine->scheduler.sequences);
    for (; sequence && count < most; sequence = TAILQ_NEXT(sequence, link))
        requests[count++] = glance_at((const Generation *)sequence, sequence->running);
    const GenerationList *lists[] = {&engine->arrived, &engine->held};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const Generation *generation = TAILQ_FIRST(lists[i]);
        for (; generation && count < most; generation = TAILQ_NEXT(generation, link))
            requests[count++] = glance_at(generation, false);
    }
    pthread_mutex_unlock(&engine->lock);
    return count;
}

static void histogram_merge(Histogram *sum, const Histogram *part) {
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) sum->counts[i] += part->counts[i];
    sum->sum_seconds += part->sum_seconds;
}

void engine_stats_add_counts(EngineStats *sum, const EngineStats *part) {
    sum->step_count += part->step_count;
    sum->ahead_step_count += part->ahead_step_count;
    sum->preemption_count += part->preemption_count;
    sum->computed_token_count += part->computed_token_count;
    sum->prompt_token_count += part->prompt_token_count;
    sum->cached_token_count += part->cached_token_count;
    sum->generated_token_count += part->generated_token_count;
    sum->drafted_token_count += part->drafted_token_count;
    sum->kept_draft_count += part->kept_draft_count;
    histogram_merge(&sum->first_token, &part->first_token);
    histogram_merge(&sum->token_gap, &part->token_gap);
}

void engine_profile(Engine *engine, Profile *profile) {
    pthread_mutex_lock(&engine->lock);
    engine->profile = profile;
    pthread_mutex_unlock(&engine->lock);
}
