#include "server/hub/pictures.h"

#include "base/common.h"
#include "base/log.h"
#include "config/projector.h"
#include "engine/load/gguf.h"
#include "server/hub/cache.h"
#include "server/hub/remote.h"

enum { MOST_LIST_SECONDS = 5 }; // that a silent hub may hold up a model which could start

static const char *const PROCESSOR_FILES[] = {"preprocessor_config.json", "processor_config.json"};

bool hub_pictures_choose(const HubRepository *repository, const char **projector, Error *error) {
    const char *model = repository->gguf_name;
    *projector = NULL;
    if (!model || !gguf_is_model(model)) return true;
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    ProjectorFiles ggufs = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        const char *name = files[i].name;
        if (gguf_is_projector(name)) buffer_append(&ggufs.projectors, &name, sizeof name);
        if (gguf_parse_name(name, &(GgufName){0}) && gguf_is_model(name))
            buffer_append(&ggufs.models, &name, sizeof name);
    }
    *projector = projector_choose(model, &ggufs, PROJECTOR_REPOSITORY);
    bool ok = !ggufs.models.failed && !ggufs.projectors.failed;
    projector_files_free(&ggufs);
    return ok || error_memory(error);
}

// A projector may have any name, so the cache notes its absence under this one.
static const char *pictures_stand_in(HubRepository *repository) {
    return arena_printf(&repository->arena, "%s.mmproj", repository->gguf_name);
}

static bool pictures_take_file(HubRepository *repository, const char *name, Error *error) {
    if (!name) return error_memory(error);
    const HubFile *file = hub_repository_find(repository, name);
    if (!file) hub_cache_note_absent(repository, name);
    return !file || hub_cache_provide(repository, file, error);
}

bool hub_pictures_take(HubRepository *repository, Error *error) {
    for (size_t i = 0; !repository->gguf_name && i < COUNT_OF(PROCESSOR_FILES); i++) {
        if (!pictures_take_file(repository, PROCESSOR_FILES[i], error)) return false;
    }
    if (!repository->gguf_name) return true;
    const char *projector;
    if (!hub_pictures_choose(repository, &projector, error)) return false;
    if (projector && !repository->wants_pictures) return true;
    return pictures_take_file(repository, projector ?: pictures_stand_in(repository), error);
}

static bool pictures_are_settled(HubRepository *repository) {
    for (size_t i = 0; !repository->gguf_name && i < COUNT_OF(PROCESSOR_FILES); i++) {
        if (!hub_repository_find(repository, PROCESSOR_FILES[i]) &&
            !hub_cache_is_absent(repository, PROCESSOR_FILES[i]))
            return false;
    }
    if (!repository->gguf_name) return true;
    const char *projector, *stand_in = pictures_stand_in(repository);
    return (hub_pictures_choose(repository, &projector, &(Error){0}) && projector) ||
           (stand_in && hub_cache_is_absent(repository, stand_in));
}

void hub_pictures_complete(HubRepository *repository) {
    if (!repository->wants_pictures || pictures_are_settled(repository)) return;
    Error error;
    long stall_seconds = repository->stall_seconds;
    repository->stall_seconds = MIN(stall_seconds, MOST_LIST_SECONDS);
    repository->tries_once = true;
    bool is_listed = hub_remote_list_commit(repository, &error);
    repository->stall_seconds = stall_seconds;
    if (is_listed && hub_pictures_take(repository, &error)) return;
    log_warning("%s starts without any files for pictures that it may have: %s", repository->name,
                error.message);
    hub_cache_list(repository, text_of(repository->commit), &error);
}
