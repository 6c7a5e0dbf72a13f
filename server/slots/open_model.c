#include "server/slots/open_model.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "config/adapter_list.h"
#include "config/draft_types.h"
#include "engine/media/sound.h"
#include "engine/model/drafts/kind.h"
#include "server/slots/drafter_files.h"
#include "server/slots/ollama_template.h"

// A model without a usable template of its own still serves completions.
static bool open_model_load_template(OpenModel *model, const CatalogEntry *entry, Error *error) {
    const Settings *settings = &entry->settings;
    ChatChoice choice = {settings->chat_template_file, settings->chat_template, settings->no_jinja};
    bool is_own = !choice.path && !choice.typed;
    const Tokenizer *tokenizer = model->tokenizer;
    Text bos = tokenizer_piece(tokenizer, tokenizer_bos(tokenizer));
    Text eos = tokenizer_piece(tokenizer, tokenizer_eos(tokenizer));
    Buffer translated = {0};
    if (!is_own ||
        ollama_template_choose(entry, model->checkpoint, &translated, &model->chat_error)) {
        choice.typed = choice.typed ?: translated.data;
        model->chat =
            chat_template_load(model->checkpoint, choice, bos, eos, tokenizer, &model->chat_error);
    }
    buffer_free(&translated);
    if (model->chat || (is_own && model->chat_error.kind != ERROR_MEMORY)) return true;
    *error = model->chat_error;
    return false;
}

static bool open_model_add_adapters(OpenModel *model, const char *list, Error *error) {
    Arena arena = {0};
    bool ok = true;
    for (Text rest = text_of(list ?: ""); ok && rest.size;) {
        AdapterName item = adapter_list_take(&rest);
        const char *path = arena_copy(&arena, item.path);
        ok = path ? checkpoint_add_adapter(model->checkpoint, path, error) : error_memory(error);
        Checkpoint *base = model->checkpoint;
        if (ok) base->adapters[base->adapter_count - 1]->adapter_scale = item.scale;
    }
    arena_free(&arena);
    return ok;
}

// A folder's file of MTP layers is no drafter if it is one of the model's own shards. A drafter
// that is named is the only one that will do.
static bool open_model_add_drafter(OpenModel *model, const char *path, const Settings *settings,
                                   DraftOptions *options, Error *error) {
    Checkpoint *checkpoint = model->checkpoint;
    if (!path) return true;
    if (!checkpoint_add_drafter(checkpoint, path, error)) return false;
    bool is_named = draft_is_named(settings->draft);
    bool is_lacking = drafter_is_lacking(checkpoint->drafter);
    if (is_lacking) log_warning("%s is not used: pagoda has no DFlash or DSpark", path);
    if (is_lacking || (!is_named && drafter_is_part_of(checkpoint->drafter, checkpoint))) {
        checkpoint_close(checkpoint->drafter);
        checkpoint->drafter = NULL;
        return true;
    }
    if (!is_named) return true;
    DraftKind kind = drafter_kind(checkpoint->drafter);
    if (options->kinds && !(options->kinds >> kind & 1))
        return error_set(error, ERROR_INVALID,
                         "the drafter %s is of the kind \"%s\", which --spec-type leaves out", path,
                         draft_kind_name(kind));
    options->has_kinds = true;
    options->kinds = 1u << kind;
    return true;
}

static bool open_model_check(const OpenModel *model, const Settings *settings, Error *error) {
    const EngineInfo *info = engine_info(model->engine);
    if (engine_speech(model->engine)) return sound_load_module(error);
    return (!info->generates || model_defaults_check(&model->model_defaults, settings, error)) &&
           (info->drafter != DRAFT_MODEL ||
            drafter_check_tokens(model->checkpoint->drafter, model->tokenizer, error));
}

static bool open_model_add_tower(OpenModel *model, const char *path, Error *error) {
    if (picture_load_module(error)) model->tower = checkpoint_open(path, error);
    if (model->tower) checkpoint_defer(model->tower);
    return model->tower;
}

// A folder is opened a second time, since its tower is read while the model is awake. A tower that
// was only found is left out if it cannot be opened.
static void open_model_start_engine(OpenModel *model, const char *path, const char *mmproj,
                                    const Settings *settings, Workers *workers,
                                    EngineOptions options, Error *error) {
    if (!mmproj && !settings->no_mmproj && tower_is_in(model->checkpoint)) mmproj = path;
    if (mmproj && !open_model_add_tower(model, mmproj, error)) {
        if (settings->mmproj || error->kind == ERROR_MEMORY) return;
        log_warning("%s reads only text: %s", path, error->message);
    }
    options.tower = model->tower;
    options.needs_tower = settings->mmproj != NULL;
    options.most_picture_tokens = settings->image_max_tokens;
    model->engine = engine_create(model->checkpoint, model->tokenizer, workers, &options, error);
    if (model->tower) checkpoint_rest(model->tower);
}

// As in Ollama, num_ctx cannot lengthen a model's context.
static int checkpoint_limit_context(const Checkpoint *checkpoint, int wanted) {
    char key[256];
    snprintf(key, sizeof key, "%.*s.context_length",
             TEXT_ARGS(json_text(json_get(checkpoint->metadata, "general.architecture"))));
    int64_t own;
    bool is_shorter =
        json_integer(json_get(checkpoint->metadata, key), &own) && own > 0 && own < wanted;
    return is_shorter ? 0 : wanted; // 0 leaves it to the engine, which takes the model's own
}

static OpenModel *open_model_try(ModelPaths paths, const CatalogEntry *entry, Workers *workers,
                                 EngineOptions options, Error *error) {
    const Settings *settings = &entry->settings;
    OpenModel *model = calloc(1, sizeof *model);
    if (!model) {
        error_memory(error);
        return NULL;
    }
    model->checkpoint = settings_open_checkpoint(settings, paths.model, error);
    if (model->checkpoint && entry->limits_context)
        options.context_size = checkpoint_limit_context(model->checkpoint, options.context_size);
    if (model->checkpoint && open_model_add_adapters(model, settings->adapters, error) &&
        open_model_add_drafter(model, paths.drafter, settings, &options.drafts, error) &&
        model_defaults_read(&model->model_defaults, model->checkpoint, error) &&
        task_prompts_read(&model->task_prompts, model->checkpoint, error))
        model->tokenizer = tokenizer_load(model->checkpoint, error);
    if (model->tokenizer && open_model_load_template(model, entry, error))
        open_model_start_engine(model, paths.model, paths.projector, settings, workers, options,
                                error);
    if (!model->engine || !open_model_check(model, settings, error)) {
        open_model_free(model);
        return NULL;
    }
    checkpoint_rest(model->checkpoint);
    malloc_trim(0); // the parsed metadata was tens of megabytes, which malloc would keep
    return model;
}

// A drafter that nobody has asked for must not keep a model from answering. Nor must one that
// llama-server would take and pagoda cannot, since it would change only the speed.
OpenModel *open_model_create(ModelPaths paths, const CatalogEntry *entry, Workers *workers,
                             const EngineOptions *options, Error *error) {
    const Settings *settings = &entry->settings;
    if (options->speculates && settings->draft_types & DRAFT_TYPES_LACKING)
        log_warning("pagoda has no draft-dflash or draft-dspark, so %s goes without", paths.model);
    OpenModel *model = open_model_try(paths, entry, workers, *options, error);
    bool is_asked_for = draft_is_named(settings->draft) || options->drafts.has_kinds;
    if (model || !paths.drafter || error->kind == ERROR_MEMORY ||
        (is_asked_for && error->kind != ERROR_UNSUPPORTED))
        return model;
    EngineOptions without = *options;
    without.drafts.has_kinds = is_asked_for, without.drafts.kinds = 0;
    Error problem = *error;
    error->kind = ERROR_NONE;
    model =
        open_model_try((ModelPaths){paths.model, paths.projector}, entry, workers, without, error);
    if (model) log_warning("%s is not used: %s", paths.drafter, problem.message);
    return model;
}

void open_model_free(OpenModel *model) {
    if (!model) return;
    engine_close(model->engine);
    if (model->chat) chat_template_free(model->chat);
    if (model->tokenizer) tokenizer_free(model->tokenizer);
    task_prompts_free(&model->task_prompts);
    checkpoint_close(model->checkpoint);
    checkpoint_close(model->tower);
    free(model);
    malloc_trim(0);
}

bool open_model_check_unchanged(const OpenModel *model, Error *error) {
    return checkpoint_check_unchanged(model->checkpoint, error) &&
           (!model->tower || checkpoint_check_unchanged(model->tower, error));
}

static bool open_model_try_wake(OpenModel *model, SleepLevel level, Error *error) {
    bool ok = (level == SLEEP_KEEP_WEIGHTS || checkpoint_reopen(model->checkpoint, error)) &&
              engine_wake(model->engine, error);
    checkpoint_rest(model->checkpoint);
    return ok;
}

// A file that is touched while it is read may still be the same, which a second reading shows.
bool open_model_wake(OpenModel *model, SleepLevel level, Error *error) {
    if (open_model_try_wake(model, level, error)) return true;
    if (error->kind != ERROR_UNAVAILABLE || level == SLEEP_KEEP_WEIGHTS ||
        checkpoint_check_unchanged(model->checkpoint, &(Error){0}))
        return false;
    error->kind = ERROR_NONE;
    return open_model_try_wake(model, level, error);
}

void open_model_sleep(OpenModel *model, SleepLevel level) {
    engine_sleep(model->engine, level);
    malloc_trim(0);
}

Prompter open_model_prompter(const OpenModel *model) {
    return (Prompter){model->tokenizer,
                      model->chat,
                      model->chat_error.message,
                      engine_info(model->engine)->context_size,
                      engine_info(model->engine)->forgets,
                      engine_tower(model->engine)};
}
