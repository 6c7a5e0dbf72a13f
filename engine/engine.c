// An engine's life: creating it, waking it, putting it to sleep, and closing it.
#include "engine/engine.h"

#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "engine/fit/planner.h"
#include "engine/kv/root.h"
#include "engine/model/weights/upload.h"
#include "engine/pictures/features.h"
#include "engine/steps/loop.h"

struct Engine {
    // Fixed once the engine is open.
    const Checkpoint *checkpoint;
    Workers *workers;
    Meter *meter; // or NULL
    EngineInfo info;
    Capacity capacity;
    Model model;
    ServedModel served;
    FeatureTiers feature_tiers;

    // These change only while the engine sleeps.
    Device *device;        // NULL without weights
    WeightDigest *digests; // of the weights as they were read first, or NULL

    Encoder encoder; // the loop's, while the engine is awake
    Inbox inbox;
    Loop *loop;
};

static bool engine_start(Engine *engine, const Tokenizer *tokenizer, const EngineOptions *options,
                         Error *error) {
    const Model *model = &engine->model;
    engine->served = (ServedModel){.info = &engine->info,
                                   .model = model,
                                   .vocabulary = {tokenizer, .size = model->main->vocabulary_size},
                                   .no_prefix_cache = options->no_prefix_cache,
                                   .speculates = options->speculates && engine->info.generates,
                                   .drafts = options->drafts};
    if (tokenizer && engine->info.generates) {
        engine->served.vocabulary.grammars =
            grammar_cache_create(tokenizer, model->main->vocabulary_size, error);
        if (!engine->served.vocabulary.grammars) return false;
    }
    Store *store = options->no_prefix_cache || engine->info.is_encoder ? NULL : options->store;
    // Encoding a sound again takes less than sending its pages to another host.
    Remote *remote = store && !model_hears(model) ? options->remote : NULL;
    engine->feature_tiers = (FeatureTiers){store, remote};
    const Placement *placement = &engine->info.placement;
    if (model->tower)
        engine->encoder = (Encoder){
            model->tower, options->tower, placement->shares[placement->tower_share].device,
            placement_tower_capacity(placement, model->tower), engine->workers};
    engine->loop = loop_start(&engine->served, &engine->capacity, &engine->inbox, &engine->encoder,
                              store, remote, error);
    return engine->loop != NULL;
}

Engine *engine_create(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Workers *workers,
                      const EngineOptions *options, Error *error) {
    Engine *engine = malloc(sizeof *engine);
    if (!engine) {
        error_memory(error);
        return NULL;
    }
    *engine = (Engine){checkpoint, workers, options->meter};
    inbox_init(&engine->inbox, options);
    Planner planner = {checkpoint, workers, &engine->model, &engine->info, &engine->capacity};
    if (planner_plan(planner, options, error) && engine_start(engine, tokenizer, options, error))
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
    loop_stop(engine->loop);
    encoder_unload(&engine->encoder);
    device_close(engine->device);
    free(engine->digests);
    model_free(&engine->model);
    grammar_cache_free(engine->served.vocabulary.grammars);
    free(engine);
}

// ---- Waking and sleeping ----

// An answer that was paused must not go on with other weights.
static bool engine_check_digests(const Engine *engine, const WeightDigest *digests, Error *error) {
    size_t size_bytes = engine->model.main->program.weight_count * sizeof *digests;
    return !engine->digests || !memcmp(digests, engine->digests, size_bytes) ||
           error_set(error, ERROR_UNAVAILABLE,
                     "the weights of %s have changed since they were first read",
                     engine->checkpoint->path);
}

static bool engine_load_weights(Engine *engine, Error *error) {
    const Program *program = &engine->model.main->program;
    Device *device =
        placement_open(&engine->info.placement, &engine->model, engine->workers, error);
    if (!device) return false;
    // A drafter that leaves nothing of its own in the pages does not change their names.
    Program stored = *program;
    if (!draft_has_own_kv(engine->info.drafter)) stored.op_count = program_pass_end(program, 0);
    WeightDigest *digests = calloc((size_t)program->weight_count, sizeof *digests);
    PageName root;
    if (!(digests || error_memory(error)) ||
        !device->functions->prepare(device, program, &engine->capacity, error) ||
        !weights_upload(&engine->model.main->weights, engine->checkpoint, device, engine->workers,
                        engine->meter, digests, error) ||
        !engine_check_digests(engine, digests, error) ||
        !root_of_model(&(RootSource){&stored, OPS, digests, device->numerics, device->op_devices},
                       &root, error)) {
        free(digests);
        device_close(device);
        return false;
    }
    if (model_hears(&engine->model) && device->rounds_weights)
        root = name_with_salt(&root, TEXT("rounded"));
    engine->device = device;
    free(engine->digests);
    engine->digests = digests;
    loop_attach(engine->loop, device, root);
    return true;
}

static void engine_free_weights(Engine *engine) {
    encoder_unload(&engine->encoder);
    device_close(engine->device);
    engine->device = NULL;
}

// For an engine that sleeps, whose device has failed with `error`.
static void engine_give_up_device(Engine *engine, const Error *error) {
    inbox_note_fault(&engine->inbox, error);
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
    inbox_wake(&engine->inbox);
    return true;
}

static void engine_suspend(Engine *engine) {
    Device *device = engine->device;
    Error error;
    encoder_suspend(&engine->encoder);
    if (!device->functions->suspend || device->functions->suspend(device, &error)) return;
    log_warning("the weights cannot be kept for a sleep at level 1: %s", error.message);
    engine_give_up_device(engine, &error);
}

void engine_sleep(Engine *engine, SleepLevel level) {
    bool was_awake = inbox_sleep(&engine->inbox);
    if (level == SLEEP_FREE_WEIGHTS || engine_fault(engine, &(Error){0})) {
        engine_free_weights(engine);
    } else if (was_awake) {
        engine_suspend(engine);
    }
}

SleepLevel engine_sleep_level(const Engine *engine) {
    return engine->device ? SLEEP_KEEP_WEIGHTS : SLEEP_FREE_WEIGHTS;
}

void engine_pause(Engine *engine, bool with_held) {
    inbox_pause(&engine->inbox, with_held);
}

void engine_start_turn(Engine *engine, int step_count) {
    inbox_start_turn(&engine->inbox, step_count);
}

bool engine_turn_is_over(Engine *engine) {
    return inbox_turn_is_over(&engine->inbox);
}

void engine_abort(Engine *engine, const Error *error) {
    inbox_abort(&engine->inbox, error);
}

// ---- Looking ----

const EngineInfo *engine_info(const Engine *engine) {
    return &engine->info;
}

const Tower *engine_tower(const Engine *engine) {
    return engine->model.tower;
}

const Speech *engine_speech(const Engine *engine) {
    return model_hears(&engine->model) ? &engine->model.config.speech : NULL;
}

Device *engine_device(const Engine *engine) {
    return engine->device;
}

const CacheLayer *engine_cache_layers(const Engine *engine, int *count) {
    *count = model_own_layer_count(engine->model.main);
    return engine->model.main->program.cache_layers;
}

bool engine_fault(Engine *engine, Error *fault) {
    return inbox_fault(&engine->inbox, fault);
}

EngineStats engine_stats(Engine *engine) {
    EngineStats stats = inbox_stats(&engine->inbox);
    stats.decoded_picture_count = engine->served.decode_count;
    return stats;
}

size_t engine_list_requests(Engine *engine, RequestSummary *requests, size_t most) {
    return inbox_list_requests(&engine->inbox, requests, most);
}

void engine_profile(Engine *engine, Profile *profile) {
    inbox_set_profile(&engine->inbox, profile);
}

// ---- Requests ----

Generation *engine_submit(Engine *engine, const Request *request, Error *error) {
    Generation *generation = generation_create(&engine->served, request, error);
    if (generation) inbox_submit(&engine->inbox, generation);
    return generation;
}

bool engine_check_grammar(Engine *engine, Text grammar, Error *error) {
    Steering steering;
    bool ok = steering_create(&steering, &(Request){.grammar = grammar}, &(TokenRules){0},
                              &engine->served.vocabulary, error);
    steering_free(&steering);
    return ok;
}

static FeatureTiers engine_tiers_for(const Engine *engine, const Request *request) {
    return request->skips_cache ? (FeatureTiers){0} : engine->feature_tiers;
}

bool engine_knows_picture(Engine *engine, const Request *request, const Picture *picture) {
    return features_know_file(engine_tiers_for(engine, request), picture, request->cache_salt,
                              false);
}

bool engine_check_picture(Engine *engine, const Request *request, const Picture *picture,
                          Error *error) {
    FeatureTiers tiers = engine_tiers_for(engine, request);
    if (features_know_file(tiers, picture, request->cache_salt, true)) return true;
    engine->served.decode_count++;
    if (!picture_check(picture, error)) return false;
    features_note_file(tiers, picture, request->cache_salt);
    return true;
}

void engine_precompute(Engine *engine, const Generation *answered, TokenList tokens,
                       bool supersedes) {
    Forecast *forecast = forecast_create(answered, tokens, supersedes);
    if (forecast) inbox_submit_forecast(&engine->inbox, forecast);
}

void generation_take(Generation *generation, Progress *progress) {
    inbox_take_news(generation, progress);
}

size_t generation_bytes(Generation *generation) {
    return generation_held_bytes(generation);
}

void generation_release(Generation *generation) {
    if (generation) inbox_release(generation);
}
