#include "server/hub/remove.h"

#include <limits.h>
#include <stdio.h>

#include "engine/load/safetensors.h"
#include "server/hub/cache_removal.h"
#include "server/hub/hub.h"
#include "server/hub/own_store.h"
#include "server/hub/record.h"
#include "server/hub/registry.h"

static bool remove_from_store(const Settings *settings, const ModelReference *reference,
                              Error *error) {
    OllamaName name;
    if (!ollama_name_parse(text_of(reference->ollama_name), &name, error))
        return error_set(error, ERROR_NOT_FOUND, "it is no name of Ollama's");
    HubRepository store;
    bool ok = own_store_open(&store, settings, registry_endpoint(settings), &name, error) &&
              own_store_remove(&store, &name, error);
    hub_repository_close(&store);
    return ok;
}

static bool remove_from_cache(const Settings *settings, ModelReference reference, Error *error) {
    if (!hub_narrow_sources(settings, &reference, error) || !reference.fits_hub)
        return error_set(error, ERROR_NOT_FOUND, "it is no name on the hub");
    HubRepository repository;
    bool ok = hub_repository_open(&repository, settings, &reference, error) &&
              cache_removal_run(&repository, reference.selector, error);
    hub_repository_close(&repository);
    return ok;
}

// A name that both sources have means the hub's model, as it does when it is loaded. But only a
// store's models are listed with a host or with ":latest".
static bool name_means_store(const Settings *settings, const char *name,
                             const ModelReference *reference) {
    return (!reference->fits_ollama ||
            text_ends_with(text_of(name), TEXT(":" OLLAMA_DEFAULT_TAG))) &&
           registry_has_copy(settings, reference);
}

bool hub_remove(const Settings *settings, const char *name, Error *error) {
    ModelReference reference;
    if (!model_reference_parse(text_of(name), &reference, error)) return false;
    bool means_store = name_means_store(settings, name, &reference);
    if ((!means_store && remove_from_cache(settings, reference, error)) ||
        ((means_store || error->kind == ERROR_NOT_FOUND) &&
         remove_from_store(settings, &reference, error)))
        return true;
    if (error->kind != ERROR_NOT_FOUND) return error_prefix(error, "%s is not deleted", name);
    if (registry_has_copy(settings, &reference))
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s is not deleted: it is in Ollama's store, which pagoda only reads; run "
                         "`ollama rm %s`",
                         name, reference.ollama_name);
    return error_set(error, ERROR_NOT_FOUND,
                     "there is no model '%s' among those that pagoda downloaded; `pagoda list` "
                     "shows the names",
                     name);
}

bool hub_can_remove(const CatalogEntry *entry) {
    if (!entry->is_pulled && !entry->settings.serves_downloads) return false;
    if (entry->origin == ORIGIN_OLLAMA_PULLED) return true;
    const char *path = entry->path;
    const char *repository = entry->origin == ORIGIN_HUB && path ? strstr(path, "/models--") : NULL;
    const char *snapshots = repository ? strstr(repository, "/snapshots/") : NULL;
    if (!snapshots) return false;
    Text folder = {path, (size_t)(snapshots - path)};
    char single[PATH_MAX], index[PATH_MAX];
    snprintf(single, sizeof single, "%s/%s", path, SAFETENSORS_SINGLE_FILE);
    snprintf(index, sizeof index, "%s/%s", path, SAFETENSORS_INDEX_FILE);
    return hub_record_has(folder, path) || hub_record_has(folder, single) ||
           hub_record_has(folder, index);
}
