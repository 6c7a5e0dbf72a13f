// Decides which repositories a model needs, and for each between the cache's copy and the hub's.
#include "server/hub/hub.h"

#include "base/log.h"
#include "engine/load/gguf.h"
#include "server/hub/cache.h"
#include "server/hub/companions.h"
#include "server/hub/model_files.h"
#include "server/hub/remote.h"

// ---- One repository ----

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
            hub_companions_take(repository, error) && hub_cache_publish(repository, error)) ||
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
                               HubAccess access, Buffer *path, Error *error) {
    if (access == HUB_CACHE_ONLY)
        return hub_take_any_cached(repository, quant, path) ||
               error_set(error, ERROR_NOT_FOUND,
                         "%s is not downloaded; run `pagoda pull %s%s` first", reference,
                         repository->role == HUB_MODEL ? "" : "MODEL -hfd ", reference);
    if (repository->offline_variable)
        return hub_take_any_cached(repository, quant, path) ||
               error_set(error, ERROR_NOT_FOUND, "%s is not downloaded, and %s forbids the network",
                         reference, repository->offline_variable);
    repository->is_pull = access == HUB_PULL;
    if (repository->is_pull) return hub_download(repository, quant, path, error);
    if (!hub_take_current(repository, quant, path))
        return hub_download_or_take_older(repository, quant, path, error);
    hub_companions_complete(repository);
    return true;
}

bool hub_fetch(const char *reference, const char *overrides, bool refresh, Meter *meter,
               Buffer *path, Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open(&repository, reference, &quant, error);
    repository.meter = meter;
    repository.overrides = overrides;
    ok = ok && hub_take_reference(&repository, reference, quant, refresh ? HUB_PULL : HUB_AS_NEEDED,
                                  path, error);
    hub_repository_close(&repository);
    return ok && (!path->failed || error_memory(error));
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
static void hub_add_assistant(HubRepository *model, HubAccess access, Buffer *path) {
    static const char STAND_IN[] = "model.assistant";
    if (model->gguf_name || !model->wants[COMPANION_MTP] || path->size ||
        !text_starts_with(hub_model_type(model), TEXT("gemma4")))
        return;
    const char *name = arena_printf(&model->arena, "%s-assistant", model->name);
    if (!name) return;
    if (model->offline_variable || (access != HUB_PULL && hub_cache_is_absent(model, STAND_IN)))
        access = HUB_CACHE_ONLY;
    Error error;
    HubRepository repository;
    bool ok = hub_repository_open(&repository, text_of(name), &error);
    repository.role = HUB_ASSISTANT;
    repository.meter = model->meter;
    repository.is_optional = true;
    if (!ok || !hub_take_reference(&repository, name, "", access, path, &error)) {
        if (error.kind != ERROR_NOT_FOUND)
            log_warning("%s goes without any assistant that it may have: %s", model->name,
                        error.message);
        else if (access != HUB_CACHE_ONLY)
            hub_cache_note_absent(model, STAND_IN);
        buffer_free(path);
    }
    hub_repository_close(&repository);
}

static bool hub_add_model(const Settings *settings, HubAccess access, Meter *meter, HubModel *model,
                          Error *error) {
    const char *quant;
    HubRepository repository;
    bool ok = hub_open(&repository, settings->hf_repo, &quant, error);
    repository.meter = meter;
    repository.overrides = settings->overrides;
    for (CompanionKind kind = 0; kind < COMPANION_KIND_COUNT; kind++)
        repository.wants[kind] = settings_want_companion(settings, kind);
    ok = ok &&
         hub_take_reference(&repository, settings->hf_repo, quant, access, &model->path, error) &&
         hub_add_companions(&repository, model, error);
    if (ok) hub_add_assistant(&repository, access, &model->drafter);
    hub_repository_close(&repository);
    return ok;
}

// The cache may have had only the repository's model, whose head is then the drafter.
static bool hub_add_drafter(const Settings *settings, HubAccess access, Meter *meter,
                            HubModel *model, Error *error) {
    const char *quant, *reference = settings->draft.hf_repo;
    HubRepository repository;
    Buffer path = {0};
    bool ok = hub_open(&repository, reference, &quant, error);
    repository.role = HUB_DRAFTER;
    repository.meter = meter;
    bool names_file = ok && gguf_parse_name(quant, &(GgufName){0});
    for (CompanionKind kind = COMPANION_MTP; kind < COMPANION_KIND_COUNT; kind++)
        repository.wants[kind] = !names_file && settings_allow_head(settings, kind);
    ok = ok && hub_take_reference(&repository, reference, quant, access, &path, error) &&
         hub_add_companions(&repository, model, error);
    if (ok && !model->drafter.size) buffer_append_text(&model->drafter, buffer_text(&path));
    model->drafter.failed |= path.failed;
    buffer_free(&path);
    hub_repository_close(&repository);
    return ok;
}

bool hub_fetch_model(const Settings *settings, HubAccess access, Meter *meter, HubModel *model,
                     Error *error) {
    return (!settings->hf_repo || hub_add_model(settings, access, meter, model, error)) &&
           (!settings->draft.hf_repo || !settings_speculate(settings) ||
            hub_add_drafter(settings, access, meter, model, error)) &&
           ((!model->path.failed && !model->projector.failed && !model->drafter.failed) ||
            error_memory(error));
}

void hub_model_free(HubModel *model) {
    buffer_free(&model->path);
    buffer_free(&model->projector);
    buffer_free(&model->drafter);
}
