#include "server/hub/hugging_face.h"

#include <unistd.h>

#include "base/log.h"
#include "engine/load/gguf.h"
#include "server/hub/cache.h"
#include "server/hub/companions.h"
#include "server/hub/model_files.h"
#include "server/hub/remote.h"

// ---- One repository ----

static bool hub_open(HubRepository *repository, const HubFetch *fetch,
                     const ModelReference *reference, HubRole role, Error *error) {
    bool ok = hub_repository_open(repository, fetch->settings, reference, error);
    repository->role = role;
    repository->watcher = fetch->watcher;
    return ok;
}

static bool hub_take_cached(HubRepository *repository, Text commit, const char *quant,
                            Buffer *path) {
    Error miss;
    return hub_cache_list(repository, commit, &miss) &&
           hub_take_model(repository, quant, path, &miss);
}

static bool hub_take_current(HubRepository *repository, const char *quant, Buffer *path) {
    return hub_take_cached(repository, hub_cache_current_commit(repository), quant, path);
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
    bool is_main = strcmp(repository->revision, "main") == 0;
    // The ref moves last, so an update that is cut short leaves the older copy in use.
    return (hub_remote_list(repository, error) && hub_take_model(repository, quant, path, error) &&
            hub_companions_take(repository, error) && hub_cache_publish(repository, error)) ||
           error_prefix(error, "cannot fetch %s%s%s", repository->name, is_main ? "" : "@",
                        is_main ? "" : repository->revision);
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

static bool hub_take_reference(HubRepository *repository, const ModelReference *reference,
                               HubAccess access, Buffer *path, Error *error) {
    const char *name = reference->hub_name, *quant = reference->selector;
    if (access == HUB_CACHE_ONLY)
        return hub_take_any_cached(repository, quant, path) ||
               error_set(error, ERROR_NOT_FOUND,
                         "%s is not downloaded; run `pagoda pull %s%s` first", name,
                         repository->role == HUB_MODEL ? "" : "MODEL -hfd ", name);
    if (repository->offline_cause)
        return hub_take_any_cached(repository, quant, path) ||
               error_set(error, ERROR_NOT_FOUND, "%s is not downloaded, and %s forbids the network",
                         name, repository->offline_cause);
    repository->is_pull = access == HUB_PULL;
    if (repository->is_pull) return hub_download(repository, quant, path, error);
    if (!hub_take_current(repository, quant, path))
        return hub_download_or_take_older(repository, quant, path, error);
    hub_companions_complete(repository);
    return true;
}

// ---- A model and what goes with it ----

// Of two heads, the first counts.
static bool hub_add_companions(const HubRepository *repository, HubModel *model, Error *error) {
    Companions companions;
    if (!hub_companions_choose(repository, &companions, error)) return false;
    for (CompanionKind kind = 0; kind < COMPANION_KIND_COUNT; kind++) {
        Buffer *path = kind == COMPANION_PROJECTOR ? &model->projector : &model->drafter;
        if (companions.paths[kind] && !path->size)
            buffer_printf(path, "%s/%s", repository->snapshot, companions.paths[kind]);
    }
    return true;
}

// Gemma 4's assistant has a repository of its own: OWNER/REPO-assistant. Most models that derive
// from Gemma 4 have none, which the model's cache then notes.
static void hub_add_assistant(HubRepository *model, const HubFetch *fetch, Buffer *path) {
    static const char STAND_IN[] = "model.assistant";
    if (model->file_name || !model->wants[COMPANION_MTP] || path->size ||
        !text_starts_with(hub_model_type(model), TEXT("gemma4")))
        return;
    const char *name = arena_printf(&model->arena, "%s-assistant", model->name);
    Error error;
    ModelReference reference;
    if (!name || !model_reference_parse(text_of(name), &reference, &error) || !reference.fits_hub)
        return;
    HubAccess access = fetch->access;
    if (model->offline_cause || (access != HUB_PULL && hub_cache_is_absent(model, STAND_IN)))
        access = HUB_CACHE_ONLY;
    HubRepository repository;
    bool ok = hub_open(&repository, fetch, &reference, HUB_ASSISTANT, &error);
    repository.is_optional = true;
    if (!ok || !hub_take_reference(&repository, &reference, access, path, &error)) {
        if (error.kind != ERROR_NOT_FOUND)
            log_warning("%s goes without any assistant that it may have: %s", model->name,
                        error.message);
        else if (access != HUB_CACHE_ONLY)
            hub_cache_note_absent(model, STAND_IN);
        buffer_free(path);
    }
    hub_repository_close(&repository);
}

bool hugging_face_fetch(HubFetch *fetch, const ModelReference *reference, HubModel *model,
                        Error *error) {
    HubRepository repository;
    bool ok = hub_open(&repository, fetch, reference, HUB_MODEL, error);
    repository.overrides = fetch->settings->overrides;
    for (CompanionKind kind = 0; fetch->takes_companions && kind < COMPANION_KIND_COUNT; kind++)
        repository.wants[kind] = settings_want_companion(fetch->settings, kind);
    ok = ok && hub_take_reference(&repository, reference, fetch->access, &model->path, error) &&
         hub_add_companions(&repository, model, error);
    if (ok) hub_add_assistant(&repository, fetch, &model->drafter);
    fetch->is_unknown = repository.is_unknown;
    hub_repository_close(&repository);
    return ok;
}

// The cache may have had only the repository's model, whose head is then the drafter.
bool hugging_face_fetch_drafter(const HubFetch *fetch, const ModelReference *reference,
                                HubModel *model, Error *error) {
    HubRepository repository;
    Buffer path = {0};
    bool ok = hub_open(&repository, fetch, reference, HUB_DRAFTER, error);
    bool names_file = gguf_parse_name(reference->selector, &(GgufName){0});
    for (CompanionKind kind = COMPANION_MTP; kind < COMPANION_KIND_COUNT; kind++)
        repository.wants[kind] = !names_file && settings_allow_head(fetch->settings, kind);
    ok = ok && hub_take_reference(&repository, reference, fetch->access, &path, error) &&
         hub_add_companions(&repository, model, error);
    if (ok && !model->drafter.size) buffer_append_text(&model->drafter, buffer_text(&path));
    model->drafter.failed |= path.failed;
    buffer_free(&path);
    hub_repository_close(&repository);
    return ok;
}

bool hugging_face_knows(const Settings *settings, const ModelReference *reference) {
    HubRepository repository;
    bool knows = hub_repository_open(&repository, settings, reference, &(Error){0}) &&
                 access(repository.folder, F_OK) == 0;
    hub_repository_close(&repository);
    return knows;
}
