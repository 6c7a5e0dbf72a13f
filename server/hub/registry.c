#include "server/hub/registry.h"

#include "base/cancel.h"
#include "base/log.h"
#include "server/hub/cache.h"
#include "server/hub/own_store.h"
#include "server/hub/preview.h"
#include "server/hub/remote.h"
#include "server/hub/transfer.h"

static const char IN_CLOUD[] = "it runs only in Ollama's cloud, and has no weights to download";

const char *registry_endpoint(const Settings *settings) {
    return settings->ollama_registry ?: "https://" OLLAMA_DEFAULT_HOST;
}

// ---- Copies ----

// pagoda's own comes first.
static size_t registry_list_stores(const Settings *settings, Arena *arena,
                                   const char *stores[OLLAMA_MAX_STORES]) {
    size_t count = (stores[0] = ollama_store_own(arena, &(Error){0})) != NULL;
    return count + ollama_store_others(settings->ollama_dir, arena, stores + count);
}

// The first store that has `name`, or NULL.
static const char *registry_find_store(const Settings *settings, Arena *arena, OllamaName *name) {
    const char *stores[OLLAMA_MAX_STORES];
    size_t count = registry_list_stores(settings, arena, stores);
    for (size_t i = 0; i < count; i++) {
        if (ollama_store_find(stores[i], arena, name)) return stores[i];
    }
    return NULL;
}

bool registry_has_copy(const Settings *settings, const ModelReference *reference) {
    Arena arena = {0};
    OllamaName name;
    bool has = ollama_name_parse(text_of(reference->ollama_name), &name, &(Error){0}) &&
               registry_find_store(settings, &arena, &name);
    arena_free(&arena);
    return has;
}

static bool registry_take_copy(const HubFetch *fetch, OllamaName name, HubModel *model,
                               Error *error) {
    Arena arena = {0};
    OllamaModel copy;
    const char *store = registry_find_store(fetch->settings, &arena, &name);
    bool ok =
        store ? ollama_model_read(store, &name, &arena, &copy, error)
              : error_set(error, ERROR_NOT_FOUND, "it is not downloaded; `pagoda pull` does that");
    if (ok) {
        model->is_ollama = true;
        buffer_printf(&model->path, "%s", copy.model);
        if (copy.projector && settings_want_companion(fetch->settings, COMPANION_PROJECTOR))
            buffer_printf(&model->projector, "%s", copy.projector);
        if (copy.drafter && settings_want_companion(fetch->settings, COMPANION_MTP))
            buffer_printf(&model->drafter, "%s", copy.drafter);
    }
    arena_free(&arena);
    return ok;
}

// ---- Before the weights ----

static bool registry_get_manifest(HubRepository *store, const OllamaName *name, Buffer *source,
                                  OllamaManifest *manifest, Error *error) {
    if (text_is(name->tag, "cloud") || text_ends_with(name->tag, TEXT("-cloud")))
        return error_set(error, ERROR_UNSUPPORTED, IN_CLOUD);
    Transfer transfer = {.repository = store,
                         .error = error,
                         .body = source,
                         .accepts = "Accept: application/vnd.docker.distribution.manifest.v2+json"};
    const char *url = arena_printf(&store->arena, "%s/v2/%s/manifests/%.*s", store->endpoint,
                                   store->name, TEXT_ARGS(name->tag));
    bool ok = transfer_open(&transfer) && transfer_run(&transfer, url);
    store->is_unknown = !ok && transfer_found_nothing(&transfer);
    transfer_close(&transfer);
    if (ok && source->size > OLLAMA_MAX_MANIFEST_BYTES)
        return error_set(error, ERROR_UNSUPPORTED, "its manifest has more than %d bytes",
                         OLLAMA_MAX_MANIFEST_BYTES);
    return ok && (ollama_manifest_parse(buffer_text(source), &store->arena, manifest, error) ||
                  error_prefix(error, "%s does not answer as a registry does", store->endpoint));
}

// Its name is NULL if memory runs out.
static HubFile registry_file(HubRepository *store, const OllamaLayer *layer, const char *ending) {
    return (HubFile){arena_printf(&store->arena, "sha256-%s%s", layer->hash, ending), layer->hash,
                     layer->size_bytes};
}

// Takes a blob from Ollama's store, if that has it whole. False only if the pull cannot go on.
static bool registry_adopt(HubRepository *store, const Settings *settings, const OllamaLayer *layer,
                           Error *error) {
    HubFile file = registry_file(store, layer, "");
    if (!file.name) return error_memory(error);
    const char *others[OLLAMA_MAX_STORES - 1];
    size_t count = ollama_store_others(settings->ollama_dir, &store->arena, others);
    for (size_t i = 0; i < count && !hub_cache_has(store, &file); i++) {
        const char *source = ollama_blob_path(&store->arena, others[i], layer);
        if (!source || !ollama_blob_check(others[i], layer, error) ||
            hub_cache_adopt(store, &file, source, error))
            continue;
        if (!cancel_check(error)) return false;
        log_warning("Ollama's copy is not used: %s", error->message);
    }
    return true;
}

static bool registry_provide(HubRepository *store, const OllamaLayer *layer, Error *error) {
    HubFile file = registry_file(store, layer, "");
    return file.name ? hub_cache_provide(store, &file, error) : error_memory(error);
}

static bool registry_check_config(HubRepository *store, const OllamaLayer *layer, Error *error) {
    if (layer->size_bytes > OLLAMA_MAX_TEXT_BYTES)
        return error_set(error, ERROR_UNSUPPORTED, "its config has more than %d bytes",
                         OLLAMA_MAX_TEXT_BYTES);
    if (!registry_provide(store, layer, error)) return false;
    const char *path = ollama_blob_path(&store->arena, store->folder, layer);
    if (!path) return error_memory(error);
    const Json *config = json_parse_file(&store->arena, path, error);
    if (!config) return false;
    if (json_text(json_get(config, "remote_host")).size)
        return error_set(error, ERROR_UNSUPPORTED, IN_CLOUD);
    Text format = json_text(json_get(config, "model_format"));
    return !format.size || text_is(format, "gguf") ||
           error_set(error, ERROR_UNSUPPORTED, "its weights are in %.*s, not GGUF",
                     TEXT_ARGS(format));
}

// The preview knows a GGUF file by the ending of its name.
static bool registry_check_weights(HubRepository *store, const OllamaLayer *layer, Error *error) {
    if (!layer) return error_set(error, ERROR_UNSUPPORTED, "it has no weights in GGUF");
    HubFile weights = registry_file(store, layer, ".gguf");
    buffer_append(&store->files, &weights, sizeof weights);
    if (!weights.name || store->files.failed) return error_memory(error);
    if (hub_cache_has(store, &weights)) return true;
    Text wanted = TEXT("GGUF");
    Buffer magic = {0};
    bool ok = (layer->size_bytes < wanted.size ||
               hub_remote_read(store, &weights, 0, wanted.size, &magic, error)) &&
              (text_equal(buffer_text(&magic), wanted) ||
               error_set(error, ERROR_UNSUPPORTED, "its weights are not in GGUF"));
    buffer_free(&magic);
    return ok && hub_preview_check(store, weights.name, error);
}

// ---- Pulling ----

static bool registry_take_layers(HubRepository *store, const Settings *settings,
                                 const OllamaManifest *manifest, Error *error) {
    if (ollama_manifest_layer(manifest, OLLAMA_LAYER_TENSOR))
        return error_set(error, ERROR_UNSUPPORTED,
                         "its weights are in Ollama's format for MLX, not GGUF; try another tag");
    const OllamaLayer *config = ollama_manifest_layer(manifest, OLLAMA_LAYER_CONFIG);
    bool ok = true;
    for (size_t i = 0; ok && i < manifest->layer_count; i++)
        ok = registry_adopt(store, settings, &manifest->layers[i], error);
    ok = ok && (!config || registry_check_config(store, config, error)) &&
         registry_check_weights(store, ollama_manifest_layer(manifest, OLLAMA_LAYER_MODEL), error);
    for (size_t i = 0; ok && i < manifest->layer_count; i++) {
        if (&manifest->layers[i] != config)
            ok = registry_provide(store, &manifest->layers[i], error);
    }
    return ok;
}

static bool registry_pull(HubRepository *store, const Settings *settings, const OllamaName *name,
                          Error *error) {
    Buffer source = {0};
    OllamaManifest manifest;
    bool ok = registry_get_manifest(store, name, &source, &manifest, error) &&
              own_store_begin(store, name, buffer_text(&source), error);
    if (ok && !(ok = registry_take_layers(store, settings, &manifest, error)) &&
        error->kind == ERROR_UNSUPPORTED)
        own_store_abandon(store, name);
    ok = ok && own_store_finish(store, name, buffer_text(&source), &manifest, error);
    buffer_free(&source);
    return ok;
}

static bool registry_take(HubRepository *store, const HubFetch *fetch, const OllamaName *name,
                          HubModel *model, Error *error) {
    if (fetch->access == HUB_CACHE_ONLY) return registry_take_copy(fetch, *name, model, error);
    if (store->offline_cause)
        return registry_take_copy(fetch, *name, model, error) ||
               error_prefix(error, "%s forbids the network", store->offline_cause);
    // A copy that is damaged is downloaded again.
    return (fetch->access != HUB_PULL && registry_take_copy(fetch, *name, model, error)) ||
           (registry_pull(store, fetch->settings, name, error) &&
            registry_take_copy(fetch, *name, model, error));
}

bool registry_fetch(HubFetch *fetch, const ModelReference *reference, HubModel *model,
                    Error *error) {
    const Settings *settings = fetch->settings;
    OllamaName name;
    if (!ollama_name_parse(text_of(reference->ollama_name), &name, error)) return false;
    HubRepository store;
    bool ok = own_store_open(&store, settings, registry_endpoint(settings), &name, error);
    store.watcher = fetch->watcher;
    store.overrides = settings->overrides;
    ok = ok && registry_take(&store, fetch, &name, model, error);
    fetch->is_unknown = store.is_unknown;
    hub_repository_close(&store);
    return ok || error_prefix(error, "cannot fetch %s", reference->ollama_name);
}
