// Chooses the files that make up a model. The same rules run on the cache's list of files, where
// they tell whether a copy is complete, and on the hub's, where they download it.
#include "server/hub/hub.h"

#include <strings.h>

#include "base/common.h"
#include "base/log.h"
#include "config/quant_label.h"
#include "engine/load/gguf.h"
#include "engine/load/modules.h"
#include "engine/load/safetensors.h"
#include "server/hub/cache.h"
#include "server/hub/pictures.h"
#include "server/hub/preview.h"
#include "server/hub/remote.h"

// For a reference that names none, best first. The empty one stands for a file with no label.
static const char *const DEFAULT_QUANTS[] = {
    "Q4_K_M", "Q4_K",   "Q4_K_S", "Q5_K_M", "Q5_K", "Q5_K_S", "Q4_0", "Q5_0", "MXFP4", "MXFP4_MOE",
    "NVFP4",  "IQ4_XS", "IQ4_NL", "Q4_1",   "Q5_1", "Q6_K",   "Q8_0", "BF16", "F16",   "FP16",
    "F32",    "FP32",   "Q3_K_L", "Q3_K_M", "Q3_K", "Q3_K_S", "Q2_K", "",
};

// Failing those, a label that starts with one of these, such as Q4_K_XL.
static const char *const DEFAULT_QUANT_STARTS[] = {"Q4_", "Q5_",  "IQ4_", "MXFP4_", "Q6_", "Q8_",
                                                   "Q3_", "IQ3_", "Q2_",  "IQ2_",   "IQ1_"};

// These are fetched after config.json and before the weights, so a folder whose weights are whole
// has them all.
static const char *const SIDE_FILES[] = {
    "tokenizer_config.json",
    "generation_config.json",
    "hf_quant_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
};

// One of these is fetched with them: the first that the repository has.
static const char *const TOKENIZER_FILES[] = {"tokenizer.json", "tekken.json", "tiktoken.model"};

static const HubFile *hub_require(const HubRepository *repository, const char *name, Error *error) {
    const HubFile *file = name ? hub_repository_find(repository, name) : NULL;
    if (!name) error_memory(error);
    if (name && !file) error_set(error, ERROR_NOT_FOUND, "it has no %s", name);
    return file;
}

static bool hub_take(HubRepository *repository, const char *name, Error *error) {
    const HubFile *file = hub_require(repository, name, error);
    return file && hub_cache_provide(repository, file, error);
}

// Takes the weight files in `names`, unless their headers show that the model which opens from
// `entry` would be refused.
static bool hub_take_weights(HubRepository *repository, const char *entry, const Buffer *names,
                             Error *error) {
    const char **name = BUFFER_ITEMS(names, const char *);
    size_t count = BUFFER_COUNT(names, const char *);
    bool ok = !names->failed || error_memory(error);
    for (size_t i = 0; ok && i < count; i++) {
        const HubFile *file = hub_require(repository, name[i], error);
        ok = file && hub_preview_prepare(repository, file, error);
    }
    ok = ok && hub_preview_check(repository, entry, error);
    for (size_t i = 0; ok && i < count; i++) ok = hub_take(repository, name[i], error);
    return ok;
}

// ---- GGUF repositories ----

static bool hub_starts_word(Text text, size_t at) {
    return at == 0 || strchr("-._/", text.data[at - 1]);
}

// Whether `quant` is the file's label, or its last words, as in "UD-Q4_K_XL".
static bool hub_has_quant(Text stem, const char *quant) {
    Text label = quant_label(stem);
    if (text_equal_in_any_case(label, text_of(quant))) return true;
    size_t size = strlen(quant);
    return size > label.size && size <= stem.size && hub_starts_word(stem, stem.size - size) &&
           text_equal_in_any_case(text_slice(stem, stem.size - size, stem.size), text_of(quant));
}

static bool hub_has_quant_start(Text stem, const char *start) {
    return strncasecmp(quant_label(stem).data, start, strlen(start)) == 0;
}

// Whether `file` is a GGUF model, or the first part of one.
static bool hub_is_gguf_model(const HubFile *file, GgufName *name) {
    return gguf_parse_name(file->name, name) && name->part == 1 && gguf_is_model(file->name) &&
           !file->is_drafter;
}

// Of several matches, the shortest name is the plainest variant, and whole rather than split.
static HubFile *hub_find_quant(HubRepository *repository, bool (*matches)(Text, const char *),
                               const char *quant) {
    HubFile *files = BUFFER_ITEMS(&repository->files, HubFile), *best = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        if (!hub_is_gguf_model(&files[i], &name) || !matches(name.stem, quant)) continue;
        if (!best || strlen(files[i].name) < strlen(best->name)) best = &files[i];
    }
    return best;
}

static HubFile *hub_choose_gguf(HubRepository *repository, const char *quant) {
    if (*quant) return hub_find_quant(repository, hub_has_quant, quant);
    HubFile *file = NULL;
    for (size_t i = 0; !file && i < COUNT_OF(DEFAULT_QUANTS); i++)
        file = hub_find_quant(repository, hub_has_quant, DEFAULT_QUANTS[i]);
    for (size_t i = 0; !file && i < COUNT_OF(DEFAULT_QUANT_STARTS); i++)
        file = hub_find_quant(repository, hub_has_quant_start, DEFAULT_QUANT_STARTS[i]);
    return file;
}

// A file that is asked for by its name counts as a model, whatever the name is.
static const HubFile *hub_find_named_gguf(const HubRepository *repository, const char *wanted) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        if (strcasecmp(files[i].name, wanted) == 0 && gguf_parse_name(files[i].name, &name) &&
            name.part == 1)
            return &files[i];
    }
    return NULL;
}

static bool hub_take_parts(HubRepository *repository, const HubFile *first, Buffer *path,
                           Error *error) {
    GgufName name;
    gguf_parse_name(first->name, &name);
    Buffer names = {0};
    buffer_append(&names, &first->name, sizeof first->name);
    for (int part = 2; part <= name.part_count; part++) {
        const char *part_name = gguf_part_path(&repository->arena, &name, part);
        buffer_append(&names, &part_name, sizeof part_name);
    }
    bool ok = hub_take_weights(repository, first->name, &names, error);
    if (ok) buffer_printf(path, "%s/%s", repository->snapshot, first->name);
    repository->gguf_name = first->name;
    buffer_free(&names);
    return ok;
}

// Says what the repository has instead of what was asked for.
static bool hub_refuse_choice(const HubRepository *repository, const char *quant, Error *error) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    Buffer labels = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        GgufName name;
        if (!hub_is_gguf_model(&files[i], &name)) continue;
        Text label = quant_label(name.stem);
        if (!label.size) label = text_of(files[i].name);
        buffer_printf(&labels, "%s%.*s", labels.size ? ", " : "", TEXT_ARGS(label));
    }
    if (labels.size) {
        error_set(error, ERROR_NOT_FOUND, "it has no %s, only %s",
                  *quant ? quant : DEFAULT_QUANTS[0], labels.data);
    } else if (*quant) {
        error_set(error, ERROR_NOT_FOUND,
                  "it has no GGUF files: leave out :%s, and see --quantize instead", quant);
    } else {
        error_set(error, ERROR_UNSUPPORTED, "it has no GGUF or safetensors weights");
    }
    buffer_free(&labels);
    return false;
}

static bool hub_take_gguf(HubRepository *repository, const char *quant, Buffer *path,
                          Error *error) {
    const HubFile *named = hub_find_named_gguf(repository, quant);
    if (named) return hub_take_parts(repository, named, path, error);
    for (HubFile *file; (file = hub_choose_gguf(repository, quant));) {
        if (!hub_preview_is_drafter(repository, file, &file->is_drafter, error)) return false;
        if (!file->is_drafter) return hub_take_parts(repository, file, path, error);
    }
    return hub_refuse_choice(repository, quant, error);
}

// ---- Safetensors repositories ----

static bool hub_take_safetensors(HubRepository *repository, Error *error) {
    Buffer names = {0};
    const char *entry = SAFETENSORS_SINGLE_FILE;
    bool ok = true;
    if (hub_repository_find(repository, entry)) {
        buffer_append(&names, &entry, sizeof(const char *));
    } else {
        entry = SAFETENSORS_INDEX_FILE;
        ok = hub_take(repository, entry, error) &&
             safetensors_list_shards(repository->snapshot, &repository->arena, &names, error);
    }
    ok = ok && hub_take_weights(repository, entry, &names, error);
    buffer_free(&names);
    return ok;
}

static bool hub_take_tokenizer(HubRepository *repository, Error *error) {
    for (size_t i = 0; i < COUNT_OF(TOKENIZER_FILES); i++) {
        if (hub_repository_find(repository, TOKENIZER_FILES[i]))
            return hub_take(repository, TOKENIZER_FILES[i], error);
    }
    return hub_take(repository, TOKENIZER_FILES[0], error); // which names it as missing
}

// A list that cannot be read is left for the model to refuse.
static bool hub_take_modules(HubRepository *repository, Error *error) {
    Modules modules;
    if (!modules_read(&modules, repository->snapshot, &repository->arena, error))
        return error->kind != ERROR_MEMORY;
    for (const Module *module = modules.items; module < modules.items + modules.count; module++) {
        if ((module->config_file && !hub_take(repository, module->config_file, error)) ||
            (module->weight_file && !hub_take(repository, module->weight_file, error)))
            return false;
    }
    return true;
}

static bool hub_take_folder(HubRepository *repository, Buffer *path, Error *error) {
    if (!hub_take(repository, "config.json", error) ||
        !hub_preview_check(repository, "config.json", error) ||
        !hub_take_tokenizer(repository, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(SIDE_FILES); i++) {
        const char *name = SIDE_FILES[i];
        if (hub_repository_find(repository, name) && !hub_take(repository, name, error))
            return false;
    }
    if (!hub_take_modules(repository, error) || !hub_take_safetensors(repository, error))
        return false;
    buffer_printf(path, "%s", repository->snapshot);
    repository->gguf_name = NULL;
    return true;
}

// ---- Either ----

static bool hub_take_model(HubRepository *repository, const char *quant, Buffer *path,
                           Error *error) {
    if (!*quant && (hub_repository_find(repository, SAFETENSORS_SINGLE_FILE) ||
                    hub_repository_find(repository, SAFETENSORS_INDEX_FILE)))
        return hub_take_folder(repository, path, error);
    return hub_take_gguf(repository, quant, path, error);
}

static bool hub_open(HubRepository *repository, const char *reference, const char **quant,
                     Error *error) {
    Text name = {reference, strcspn(reference, ":")};
    *quant = reference[name.size] ? reference + name.size + 1 : "";
    return hub_repository_open(repository, name, error);
}

static bool hub_take_cached(HubRepository *repository, Text commit, const char *quant,
                            Buffer *path) {
    Error miss;
    return hub_cache_list(repository, commit, &miss) &&
           hub_take_model(repository, quant, path, &miss);
}

static bool hub_take_current(HubRepository *repository, const char *quant, Buffer *path) {
    return hub_take_cached(repository, hub_cache_main_commit(repository), quant, path);
}

// Pulling another quant moves the ref on, and leaves this one under an older commit.
static bool hub_take_older(HubRepository *repository, const char *quant, Buffer *path) {
    Buffer snapshots = {0};
    hub_cache_list_snapshots(repository, &snapshots);
    bool found = false;
    for (size_t i = 0; !found && i < BUFFER_COUNT(&snapshots, HubSnapshot); i++) {
        Text commit = BUFFER_ITEMS(&snapshots, HubSnapshot)[i].commit;
        found = hub_take_cached(repository, commit, quant, path);
    }
    buffer_free(&snapshots);
    return found;
}

static bool hub_take_any_cached(HubRepository *repository, const char *quant, Buffer *path) {
    return hub_take_current(repository, quant, path) || hub_take_older(repository, quant, path);
}

static bool hub_download(HubRepository *repository, const char *quant, Buffer *path, Error *error) {
    // The ref moves last, so an update that is cut short leaves the older copy in use.
    return (hub_remote_list(repository, error) && hub_take_model(repository, quant, path, error) &&
            hub_pictures_take(repository, error) && hub_cache_publish(repository, error)) ||
           error_prefix(error, "cannot fetch %s", repository->name);
}

static bool hub_download_or_take_older(HubRepository *repository, const char *quant, Buffer *path,
                                       Error *error) {
    size_t path_size = path->size;
    bool has_older = repository->tries_once = hub_take_older(repository, quant, path);
    const char *older_commit = repository->commit;
    buffer_truncate(path, path_size);
    if (hub_download(repository, quant, path, error)) return true;
    if (!has_older) return false;
    log_warning("%s; using the copy from an older commit", error->message);
    buffer_truncate(path, path_size);
    return hub_take_cached(repository, text_of(older_commit), quant, path);
}

static bool hub_take_reference(HubRepository *repository, const char *reference, const char *quant,
                               bool refresh, Buffer *path, Error *error) {
    if (repository->offline_variable)
        return hub_take_any_cached(repository, quant, path) ||
               error_set(error, ERROR_NOT_FOUND, "%s is not downloaded, and %s forbids the network",
                         reference, repository->offline_variable);
    if (refresh) return hub_download(repository, quant, path, error);
    if (!hub_take_current(repository, quant, path))
        return hub_download_or_take_older(repository, quant, path, error);
    hub_pictures_complete(repository);
    return true;
}

bool hub_fetch(const char *reference, const char *overrides, bool refresh, Meter *meter,
               Buffer *path, Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open(&repository, reference, &quant, error);
    repository.meter = meter;
    repository.overrides = overrides;
    ok = ok && hub_take_reference(&repository, reference, quant, refresh, path, error);
    hub_repository_close(&repository);
    return ok && (!path->failed || error_memory(error));
}

static bool hub_open_model(HubRepository *repository, const Settings *settings, const char **quant,
                           Error *error) {
    bool ok = hub_open(repository, settings->hf_repo, quant, error);
    repository->overrides = settings->overrides;
    repository->wants_pictures = !settings->mmproj && !settings->no_mmproj;
    return ok;
}

static bool hub_model_finish(HubModel *model, const HubRepository *repository, Error *error) {
    const char *projector = NULL;
    if (repository->wants_pictures && !hub_pictures_choose(repository, &projector, error))
        return false;
    if (projector) buffer_printf(&model->projector, "%s/%s", repository->snapshot, projector);
    return (!model->path.failed && !model->projector.failed) || error_memory(error);
}

bool hub_fetch_model(const Settings *settings, bool refresh, Meter *meter, HubModel *model,
                     Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open_model(&repository, settings, &quant, error);
    repository.meter = meter;
    ok = ok &&
         hub_take_reference(&repository, settings->hf_repo, quant, refresh, &model->path, error) &&
         hub_model_finish(model, &repository, error);
    hub_repository_close(&repository);
    return ok;
}

bool hub_find_model(const Settings *settings, HubModel *model, Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open_model(&repository, settings, &quant, error) &&
              (hub_take_any_cached(&repository, quant, &model->path) ||
               error_set(error, ERROR_NOT_FOUND, "%s is not downloaded; run `pagoda pull %s` first",
                         settings->hf_repo, settings->hf_repo)) &&
              hub_model_finish(model, &repository, error);
    hub_repository_close(&repository);
    return ok;
}

void hub_model_free(HubModel *model) {
    buffer_free(&model->path);
    buffer_free(&model->projector);
}
