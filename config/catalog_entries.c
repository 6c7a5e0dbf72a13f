#include "config/catalog_entries.h"

#include <sys/stat.h>

#include "base/log.h"
#include "config/draft_types.h"
#include "config/ollama_parameters.h"
#include "engine/load/changes.h"

// ---- Warnings ----

bool catalog_warn(Catalog *catalog, const char *warning, Error *error) {
    buffer_append(&catalog->warnings, &warning, sizeof warning);
    return (warning && !catalog->warnings.failed) || error_memory(error);
}

size_t catalog_log_warnings(const Catalog *catalog, const Catalog *known) {
    size_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->warnings, const char *); i++) {
        const char *warning = BUFFER_ITEMS(&catalog->warnings, const char *)[i];
        bool is_known = false;
        for (size_t j = 0; known && j < BUFFER_COUNT(&known->warnings, const char *); j++)
            is_known |= !strcmp(warning, BUFFER_ITEMS(&known->warnings, const char *)[j]);
        if (!is_known) log_warning("%s", warning);
        count += !is_known;
    }
    return count;
}

// ---- What Ollama's models bring ----

static bool entry_take_adapter(CatalogEntry *entry, const char *path, Arena *arena, Error *error) {
    if (entry->settings.adapters)
        return error_set(error, ERROR_INVALID, "%s has an adapter of its own, and takes no other",
                         entry->name);
    entry->adapter = 1;
    entry->settings.adapters = arena_printf(arena, "adapter=%s", path);
    return entry->settings.adapters || error_memory(error);
}

static bool entry_settle_ollama(CatalogEntry *entry, Catalog *catalog, Error *error) {
    const OllamaModel *model = entry->ollama;
    const OllamaDetails *details = &model->details;
    entry->size_bytes = model->size_bytes;
    entry->modified = model->modified;
    entry->digest = details->digest;
    entry->system = details->system;
    entry->go_template = details->go_template;
    entry->replaces_template = details->replaces_template;
    entry->license = details->license;
    entry->parameters = details->parameters;
    entry->stops = details->stops;
    entry->messages = details->messages;
    entry->config = details->config;
    entry->limits_context = !entry->settings.context_size;
    const char *faulty = ollama_parameters_apply(details->parameters, &entry->settings);
    if (faulty &&
        !catalog_warn(catalog,
                      arena_printf(&catalog->arena,
                                   "the parameter %s of %s is not used: it is out of range", faulty,
                                   entry->name),
                      error))
        return false;
    return !model->adapter || entry_take_adapter(entry, model->adapter, &catalog->arena, error);
}

// ---- Projectors and drafters ----

static uint64_t file_stamp(const char *path) {
    struct stat status;
    return path && !stat(path, &status) ? changes_stamp(&status) : 0;
}

// A drafter that is named beside a type which pagoda lacks, and no other, is of that type.
static bool entry_settle_draft(CatalogEntry *entry, Error *error) {
    Settings *settings = &entry->settings;
    bool is_lacking = settings->draft_types & DRAFT_TYPES_LACKING &&
                      !draft_types_options(settings->draft_types).kinds;
    if (is_lacking || !settings_speculate(settings)) settings->draft = (DraftSource){0};
    return !settings->draft.path || !settings->draft.hf_repo ||
           error_set(error, ERROR_INVALID,
                     "--model-draft and --hf-repo-draft both name a drafter for %s; give only one, "
                     "and name a repository's file as OWNER/REPO:FILE",
                     entry->name);
}

// Those of a model on the hub are left to its download.
static bool entry_settle_companions(CatalogEntry *entry, Arena *arena, Error *error) {
    Settings *settings = &entry->settings;
    Companions inside = {0};
    if (!entry_settle_draft(entry, error) ||
        (settings->model && !model_folder_find_companions(settings->model, arena, &inside, error)))
        return false;
    if (settings->mmproj) settings->no_mmproj = false;
    settings->projector = settings->mmproj;
    settings->drafter = settings->draft.path;
    for (CompanionKind kind = 0; kind < COMPANION_KIND_COUNT; kind++) {
        const char **path = kind == COMPANION_PROJECTOR ? &settings->projector : &settings->drafter;
        if (!*path && settings_want_companion(settings, kind))
            *path = entry->companions.paths[kind] ?: inside.paths[kind];
    }
    settings->projector_stamp = file_stamp(settings->projector);
    settings->drafter_stamp = file_stamp(settings->drafter);
    return true;
}

// Only a reload looks again at what goes with a model that the user has named.
static void entry_keep_companions(CatalogEntry *entry, const Catalog *previous, Arena *arena) {
    const CatalogEntry *old = catalog_entry_named(previous, text_of(entry->name));
    if (!old || old->origin != entry->origin ||
        (entry->origin != ORIGIN_PATH && !entry->settings.hf_repo))
        return;
    const Settings *kept = &old->settings;
    Settings *settings = &entry->settings;
    settings->projector = kept->projector ? arena_copy(arena, text_of(kept->projector)) : NULL;
    settings->drafter = kept->drafter ? arena_copy(arena, text_of(kept->drafter)) : NULL;
    settings->projector_stamp = kept->projector_stamp;
    settings->drafter_stamp = kept->drafter_stamp;
}

bool catalog_settle_entries(Catalog *catalog, Error *error) {
    CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->entry_list, CatalogEntry); i++) {
        CatalogEntry *entry = &entries[i];
        if (!entry_settle_companions(entry, &catalog->arena, error) ||
            (entry->ollama && !entry_settle_ollama(entry, catalog, error)))
            return false;
        if (catalog->previous) entry_keep_companions(entry, catalog->previous, &catalog->arena);
        if (entry->ollama) continue;
        if (entry->path) model_folder_measure(entry->path, &entry->size_bytes, &entry->modified);
        entry->hears = entry->path ? model_folder_hears(entry->path)
                                   : strcasestr(entry->settings.hf_repo ?: "", "whisper") != NULL;
    }
    return true;
}
