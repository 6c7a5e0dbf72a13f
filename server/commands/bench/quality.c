// Each choice of types gets an engine of its own, one after another, so that a model that fits once
// can be measured.
#include "server/commands/bench/quality.h"

#include <stdio.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/common.h"
#include "base/log.h"
#include "server/hub/hub.h"

enum {
    TEXT_LIMIT_BYTES = 64 << 20,
    DEFAULT_WINDOW = 2048,
    LEAST_WINDOW = 2 * PAGE_TOKENS,
    PROBE_WINDOW = 1024,
};

#define SPARE_BITS 0.5
#define STANDS_OUT 1.5 // times the mean sensitivity

typedef struct {
    const Settings *settings;
    Arena arena;
    Checkpoint *checkpoint;
    Workers *workers;
    EngineOptions options;
    char devices[sizeof(EngineInfo){0}.device]; // behind `options`
    Buffer tokens;
    Windows windows;
    Predictions baseline;
    Quality quality;
} Study;

// ---- The text ----

static bool study_tokenize(Study *study, int32_t *first_token, Error *error) {
    Buffer text = {0}, empty = {0};
    Tokenizer *tokenizer = tokenizer_load(study->checkpoint, error);
    bool ok = tokenizer &&
              buffer_read_typed_file(&text, study->settings->quality_file, TEXT_LIMIT_BYTES, error);
    size_t size = 0;
    for (size_t i = 0; ok && i < text.size; i++) {
        if (text.data[i] != '\r' || text.data[i + 1] != '\n') text.data[size++] = text.data[i];
    }
    buffer_truncate(&text, size);
    TokenizerInput input = {TEXT(""), .add_special = true, .is_unfinished = true};
    ok = ok && tokenizer_encode(tokenizer, &input, &empty, error);
    input.text = buffer_text(&text);
    ok = ok && tokenizer_encode(tokenizer, &input, &study->tokens, error);
    *first_token = empty.size ? *BUFFER_ITEMS(&empty, int32_t) : -1;
    if (tokenizer) tokenizer_free(tokenizer);
    buffer_free(&text);
    buffer_free(&empty);
    return ok;
}

static bool study_cut_windows(Study *study, const EngineInfo *info, Error *error) {
    int32_t first_token;
    if (!study_tokenize(study, &first_token, error)) return false;
    int32_t *tokens = BUFFER_ITEMS(&study->tokens, int32_t);
    int count = (int)BUFFER_COUNT(&study->tokens, int32_t);
    int size = MIN(count, study->settings->context_size ?: MIN(info->context_size, DEFAULT_WINDOW));
    if (size < LEAST_WINDOW) {
        return error_set(error, ERROR_INVALID, "--quality needs at least %d tokens, and %s has %d",
                         LEAST_WINDOW, size < count ? "the context" : study->settings->quality_file,
                         size);
    }
    for (int i = 0; i < count; i++) {
        if (tokens[i] >= info->vocabulary_size)
            return error_set(error, ERROR_INVALID, "the text has token %d, which the model lacks",
                             tokens[i]);
    }
    int wanted = DIVIDE_UP(study->settings->quality_tokens, windows_scored_size(size));
    study->windows = (Windows){tokens, size, MIN(count / size, wanted)};
    for (int i = 0; first_token >= 0 && i < study->windows.window_count; i++)
        tokens[(size_t)i * size] = first_token;
    study->quality.window_size = study->options.context_size = size;
    return true;
}

// ---- Measuring ----

static bool study_score(Study *study, CacheChoice choice, const Windows *windows,
                        Predictions *baseline, QualityRow *row, Error *error) {
    study->options.cache = choice;
    Engine *engine = engine_open(study->checkpoint, NULL, study->workers, &study->options, error);
    if (!engine) return false;
    row->bits = engine_info(engine)->kv_bits;
    bool ok = score_windows(engine, windows, baseline, &row->score, error);
    engine_close(engine);
    return ok;
}

static bool study_add_row(Study *study, const char *name, CacheChoice choice, Error *error) {
    QualityRow *row = &study->quality.rows[study->quality.row_count++];
    row->name = name;
    if (isatty(STDERR_FILENO)) log_info("scoring the text with %s", name);
    return study_score(study, choice, &study->windows, &study->baseline, row, error) ||
           error_prefix(error, "%s", name);
}

static bool study_probe_layers(Study *study, Error *error) {
    Quality *quality = &study->quality;
    Windows start = {study->windows.tokens, MIN(study->windows.window_size, PROBE_WINDOW), 1};
    Predictions baseline = {0};
    QualityRow row = {0};
    bool ok = study_score(study, (CacheChoice){0}, &start, &baseline, &row, error);
    quality->probed_count = row.score.token_count;
    for (int i = 0; ok && i < SIDE_COUNT * quality->layer_count; i++) {
        int layer = i / SIDE_COUNT, side = i % SIDE_COUNT;
        const char *names[SIDE_COUNT] = {"f16", "f16"};
        CacheType type = *layer_side(&quality->layers[layer], side);
        if (type == CACHE_F16) continue;
        names[side] = CACHE_TYPE_NAMES[type];
        char override[32];
        snprintf(override, sizeof override, "%d=%s/%s", layer, names[SIDE_KEYS],
                 names[SIDE_VALUES]);
        if (isatty(STDERR_FILENO)) log_info("probing with %s", override);
        ok = study_score(study, (CacheChoice){.layers = override}, &start, &baseline, &row, error);
        quality->sensitivities[layer][side] = row.score.divergence;
    }
    predictions_free(&baseline);
    return ok;
}

// ---- Suggesting ----

bool quality_widen(CacheLayer *layers, double (*sensitivities)[SIDE_COUNT], int count) {
    double *all = *sensitivities, sum = 0, most_bits = cache_mean_bits(layers, count) + SPARE_BITS;
    int coded_count = 0;
    for (int i = 0; i < SIDE_COUNT * count; i++) {
        sum += all[i];
        coded_count += *layer_side(&layers[i / SIDE_COUNT], i % SIDE_COUNT) != CACHE_F16;
    }
    for (bool has_changed = false;;) {
        int worst = 0;
        for (int i = 1; i < SIDE_COUNT * count; i++) worst = all[i] > all[worst] ? i : worst;
        if (!(all[worst] > STANDS_OUT * sum / coded_count) || all[worst] <= 0) return has_changed;
        uint8_t *type = layer_side(&layers[worst / SIDE_COUNT], worst % SIDE_COUNT);
        --*type;
        // Two more bits leave a sixteenth of the squared error.
        all[worst] = *type == CACHE_F16 ? 0 : all[worst] / 16;
        // The worst side of all is widened whatever that costs.
        if (has_changed && cache_mean_bits(layers, count) > most_bits) ++*type, all[worst] = 0;
        has_changed = true;
    }
}

static bool study_suggest(Study *study, CacheChoice choice, Error *error) {
    Quality *quality = &study->quality;
    int count = quality->layer_count;
    CacheLayer *plain = ARENA_NEW(&study->arena, CacheLayer, 2 * count);
    double(*sensitivities)[SIDE_COUNT] =
        arena_allocate(&study->arena, count, sizeof *sensitivities);
    if (!plain || !sensitivities) return error_memory(error);
    CacheLayer *wanted = plain + count;
    for (int i = 0; i < count; i++) plain[i] = wanted[i] = quality->layers[i];
    memcpy(sensitivities, quality->sensitivities, count * sizeof *sensitivities);
    if (!quality_widen(wanted, sensitivities, count)) return true;
    choice.layers = NULL;
    if (!cache_choice_apply(&choice, plain, count, error)) return false;

    Buffer *flags = &quality->suggestion;
    const char *keys = CACHE_TYPE_NAMES[plain->key_type],
               *values = CACHE_TYPE_NAMES[plain->value_type];
    buffer_printf(flags, keys == values ? "--kv-type %s" : "-ctk %s -ctv %s", keys, values);
    size_t plain_size = flags->size;
    buffer_printf(flags, " --kv-layers ");
    size_t list_start = flags->size;
    cache_spell_layers(plain, wanted, count, flags);
    if (flags->failed) return error_memory(error);
    if (flags->size == list_start) {
        buffer_truncate(flags, plain_size);
    } else {
        choice.layers = flags->data + list_start;
    }
    return study_add_row(study, "suggested", choice, error);
}

// ---- The whole ----

// Another KV type could get another placement, whose last bits would then count as its cost.
static void study_keep_placement(Study *study, const EngineInfo *info) {
    const Placement *placement = &info->placement;
    const Share *shares = placement->shares;
    int first = placement->share_count > 1 && !shares[0].place && shares[1].place;
    PlacementOptions *asked = &study->options.placement;
    asked->is_strict = asked->limits_layers = true;
    asked->card_layer_count = MAX(1, info->layer_count - (first ? shares[0].layer_count : 0));
    asked->host_expert_layer_count = placement->host_expert_layer_count;
    for (int i = first; i < placement->share_count; i++)
        asked->split[i - first] = shares[i].layer_count;
    snprintf(study->devices, sizeof study->devices, "%s",
             info->device + (first ? strlen(shares[0].device) + 1 : 0));
    study->options.device = study->devices;
}

// Learns the model's layers and limits without reading its weights, and so fails early.
static bool study_plan(Study *study, CacheChoice *narrowest, bool *is_chosen, Error *error) {
    Quality *quality = &study->quality;
    Engine *engine = engine_create(study->checkpoint, NULL, study->workers, &study->options, error);
    if (!engine) return false;
    const CacheLayer *layers = engine_cache_layers(engine, &quality->layer_count);
    int count = quality->layer_count;
    *is_chosen = engine_info(engine)->kv_bits < 16;
    *narrowest = *is_chosen ? study->options.cache : (CacheChoice){CACHE_TYPE_NAMES[CACHE_Q4]};
    study_keep_placement(study, engine_info(engine));
    quality->layers = ARENA_NEW(&study->arena, CacheLayer, count);
    quality->sensitivities = arena_allocate(&study->arena, count, sizeof *quality->sensitivities);
    bool ok = (quality->layers && quality->sensitivities) || error_memory(error);
    if (ok) memcpy(quality->layers, layers, count * sizeof *layers);
    if (ok && layers->latent_size)
        ok = error_set(error, ERROR_UNSUPPORTED,
                       "--quality has no KV types to compare: latent attention takes only f16");
    ok = ok && cache_choice_apply(narrowest, quality->layers, count, error) &&
         study_cut_windows(study, engine_info(engine), error);
    engine_close(engine);
    return ok;
}

static bool study_measure(Study *study, Error *error) {
    CacheChoice narrowest;
    bool is_chosen;
    if (!study_plan(study, &narrowest, &is_chosen, error)) return false;
    for (CacheType type = CACHE_F16; type < (is_chosen ? CACHE_Q8 : CACHE_TYPE_COUNT); type++) {
        const char *name = CACHE_TYPE_NAMES[type];
        if (!study_add_row(study, name, (CacheChoice){name}, error)) return false;
    }
    return (!is_chosen || study_add_row(study, "chosen", narrowest, error)) &&
           study_probe_layers(study, error) && study_suggest(study, narrowest, error);
}

bool quality_run(const Settings *settings, Buffer *out, Error *error) {
    if (settings->url || (!settings->model && !settings->hf_repo))
        return error_set(error, ERROR_INVALID, "--quality needs a real model, from -m or -hf");
    Study study = {settings, .options = settings_engine_options(settings)};
    study.options.parallel = 1;
    study.options.no_prefix_cache = true;
    Buffer fetched = {0};
    if (!settings->hf_repo || hub_fetch(settings, &fetched, error))
        study.checkpoint =
            settings_open_checkpoint(settings, settings->model ?: fetched.data, error);
    if (study.checkpoint) study.workers = workers_create(settings_thread_count(settings), error);
    bool ok = study.workers && study_measure(&study, error);
    if (ok) (settings->json ? quality_report_json : quality_report_text)(&study.quality, out);
    if (study.workers) workers_destroy(study.workers);
    checkpoint_close(study.checkpoint);
    predictions_free(&study.baseline);
    buffer_free(&study.quality.suggestion);
    buffer_free(&study.tokens);
    buffer_free(&fetched);
    arena_free(&study.arena);
    return ok;
}
