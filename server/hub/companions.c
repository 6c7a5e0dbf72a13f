#include "server/hub/companions.h"

#include "base/common.h"
#include "base/log.h"
#include "engine/load/gguf.h"
#include "server/hub/cache.h"
#include "server/hub/remote.h"

static const char *const PROCESSOR_FILES[] = {"preprocessor_config.json", "processor_config.json"};

// Whether the model that was taken last is a file that can have none.
static bool model_stands_alone(const HubRepository *repository) {
    const char *name = repository->file_name;
    return name && !(gguf_parse_name(name, &(GgufName){0}) && gguf_is_model(name));
}

bool hub_companions_find(const HubRepository *repository, Companions *companions, Error *error) {
    const char *model = repository->file_name;
    *companions = (Companions){0};
    if (model_stands_alone(repository)) return true;
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    GgufFiles ggufs = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        const char *name = files[i].name;
        if (companion_is_mtp_safetensors(name)) companions->paths[COMPANION_MTP] = name;
        if (companion_is_gguf(name)) buffer_append(&ggufs.companions, &name, sizeof name);
        if (gguf_parse_name(name, &(GgufName){0}) && gguf_is_model(name))
            buffer_append(&ggufs.models, &name, sizeof name);
    }
    if (model) *companions = companions_choose(model, &ggufs, COMPANION_REPOSITORY);
    bool ok = !ggufs.models.failed && !ggufs.companions.failed;
    gguf_files_free(&ggufs);
    return ok || error_memory(error);
}

bool hub_companions_choose(const HubRepository *repository, Companions *companions, Error *error) {
    if (!hub_companions_find(repository, companions, error)) return false;
    for (CompanionKind kind = 0; kind < COMPANION_KIND_COUNT; kind++) {
        if (!repository->wants[kind]) companions->paths[kind] = NULL;
    }
    return true;
}

// A companion may have any name, so the cache notes its absence under this one.
static const char *companion_stand_in(HubRepository *repository, CompanionKind kind) {
    static const char *const ENDINGS[COMPANION_KIND_COUNT] = {"mmproj", "mtp", "eagle3"};
    return arena_printf(&repository->arena, "%s.%s", repository->file_name ?: "model",
                        ENDINGS[kind]);
}

static bool companions_take_file(HubRepository *repository, const char *name, Error *error) {
    if (!name) return error_memory(error);
    const HubFile *file = hub_repository_find(repository, name);
    if (!file) hub_cache_note_absent(repository, name);
    return !file || hub_cache_provide(repository, file, error);
}

bool hub_companions_take(HubRepository *repository, Error *error) {
    for (size_t i = 0; !repository->file_name && i < COUNT_OF(PROCESSOR_FILES); i++) {
        if (!companions_take_file(repository, PROCESSOR_FILES[i], error)) return false;
    }
    Companions found;
    if (!hub_companions_find(repository, &found, error)) return false;
    for (CompanionKind kind = 0; kind < COMPANION_KIND_COUNT; kind++) {
        const char *name = found.paths[kind];
        if ((name && !repository->wants[kind]) ||
            companions_take_file(repository, name ?: companion_stand_in(repository, kind), error))
            continue;
        // A head changes only the speed, so a server does without it.
        if (kind == COMPANION_PROJECTOR || repository->is_pull || error->kind == ERROR_MEMORY)
            return false;
        log_warning("%s starts without its drafter: %s", repository->name, error->message);
        repository->wants[kind] = false;
    }
    return true;
}

static bool companion_is_settled(HubRepository *repository, CompanionKind kind) {
    if (!repository->wants[kind]) return true;
    if (kind == COMPANION_PROJECTOR && !repository->file_name) {
        for (size_t i = 0; i < COUNT_OF(PROCESSOR_FILES); i++) {
            if (!hub_repository_find(repository, PROCESSOR_FILES[i]) &&
                !hub_cache_is_absent(repository, PROCESSOR_FILES[i]))
                return false;
        }
        return true;
    }
    Companions found;
    const char *stand_in = companion_stand_in(repository, kind);
    return (hub_companions_find(repository, &found, &(Error){0}) && found.paths[kind]) ||
           (stand_in && hub_cache_is_absent(repository, stand_in));
}

void hub_companions_complete(HubRepository *repository) {
    if (model_stands_alone(repository)) return;
    CompanionKind kind = 0;
    while (kind < COMPANION_KIND_COUNT && companion_is_settled(repository, kind)) kind++;
    if (kind == COMPANION_KIND_COUNT) return;
    Error error;
    repository->is_optional = true;
    if (hub_remote_list_commit(repository, &error) && hub_companions_take(repository, &error))
        return;
    log_warning("%s starts without any files for %s that it may have: %s", repository->name,
                kind == COMPANION_PROJECTOR ? "pictures" : "drafts", error.message);
    hub_cache_list(repository, text_of(repository->commit), &error);
}
