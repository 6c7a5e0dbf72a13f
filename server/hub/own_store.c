#include "server/hub/own_store.h"

#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <unistd.h>

#include "base/log.h"
#include "server/hub/cache.h"
#include "server/hub/tidy.h"

typedef enum { STAGE_FINISHED, STAGE_UNFINISHED, STAGE_COUNT } Stage;

// The folder that holds manifests/. NULL if memory runs out.
static const char *stage_folder(HubRepository *store, Stage stage) {
    return stage == STAGE_FINISHED ? store->folder
                                   : arena_printf(&store->arena, "%s/incomplete", store->folder);
}

static const char *stage_manifest(HubRepository *store, Stage stage, const OllamaName *name) {
    const char *folder = stage_folder(store, stage);
    return folder ? ollama_manifest_path(&store->arena, folder, name) : NULL;
}

bool own_store_open(HubRepository *store, const Settings *settings, const char *endpoint,
                    OllamaName *name, Error *error) {
    Arena *arena = &store->arena;
    if (!hub_repository_start(store, settings, endpoint, error) ||
        !(store->folder = ollama_store_own(arena, error)))
        return false;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        const char *folder = stage_folder(store, stage);
        if (folder && ollama_store_find(folder, arena, name)) break;
    }
    store->is_registry = true;
    store->name = arena_printf(arena, "%.*s/%.*s", TEXT_ARGS(name->space), TEXT_ARGS(name->model));
    store->snapshot = arena_printf(arena, "%s/blobs", store->folder);
    store->lock_folder = arena_printf(arena, "%s/.locks", store->folder);
    return (store->name && store->snapshot && store->lock_folder) || error_memory(error);
}

// Appends the hashes of a manifest's blobs. A damaged one has none.
static bool manifest_list_blobs(const char *path, Buffer *hashes) {
    Arena arena = {0};
    Buffer source = {0};
    OllamaManifest manifest;
    Error error;
    bool ok = buffer_read_file(&source, path, OLLAMA_MAX_MANIFEST_BYTES, &error) &&
              ollama_manifest_parse(buffer_text(&source), &arena, &manifest, &error);
    for (size_t i = 0; ok && i < manifest.layer_count; i++)
        buffer_printf(hashes, "%s ", manifest.layers[i].hash);
    buffer_free(&source);
    arena_free(&arena);
    return ok || error.kind == ERROR_INVALID;
}

// Appends the hashes of all blobs that are in use. Unlike ollama_store_list, it fails at whatever
// it cannot read, since that may use any of them.
static bool store_list_used(HubRepository *store, Buffer *hashes) {
    char *roots[STAGE_COUNT + 1] = {0};
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        const char *folder = stage_folder(store, stage);
        if (!folder || !(roots[stage] = arena_printf(&store->arena, "%s/manifests", folder)))
            return false;
    }
    FTS *walk = fts_open(roots, FTS_LOGICAL, NULL);
    bool ok = walk;
    for (const FTSENT *entry; ok && (errno = 0, entry = fts_read(walk));) {
        int kind = entry->fts_info;
        ok = kind == FTS_F ? manifest_list_blobs(entry->fts_path, hashes)
                           : kind == FTS_D || kind == FTS_DP ||
                                 (kind == FTS_NS && entry->fts_errno == ENOENT);
    }
    ok = ok && !errno;
    if (walk) fts_close(walk);
    return ok && !hashes->failed;
}

static void store_delete_unused(HubRepository *store) {
    Buffer used = {0};
    bool is_known = store_list_used(store, &used);
    if (!is_known)
        log_warning("some manifests in %s cannot be read, so no blob is deleted", store->folder);
    DIR *blobs = is_known ? opendir(store->snapshot) : NULL;
    for (const struct dirent *entry; blobs && (entry = readdir(blobs));) {
        Text rest = text_of(entry->d_name);
        if (text_is(text_take_until(&rest, '-'), "sha256") &&
            !text_is_listed(text_take_until(&rest, '.'), used.data, ' '))
            unlinkat(dirfd(blobs), entry->d_name, 0);
    }
    if (blobs) closedir(blobs);
    buffer_free(&used);
}

static int store_lock(HubRepository *store, Error *error) {
    return hub_cache_lock(store, "manifests", store->name, error);
}

static bool store_write(HubRepository *store, Stage stage, const OllamaName *name, Text manifest,
                        Error *error) {
    const char *path = stage_manifest(store, stage, name);
    const char *partial = arena_printf(&store->arena, "%s/manifest.incomplete", store->folder);
    return path && partial ? hub_cache_replace(path, partial, manifest, error)
                           : error_memory(error);
}

// ERROR_NOT_FOUND if it is not there.
static bool store_unlink(HubRepository *store, Stage stage, const OllamaName *name, Error *error) {
    const char *path = stage_manifest(store, stage, name);
    return path ? tidy_delete(store->folder, path, error) : error_memory(error);
}

bool own_store_begin(HubRepository *store, const OllamaName *name, Text manifest, Error *error) {
    int lock = store_lock(store, error);
    if (lock < 0) return false;
    bool ok = store_write(store, STAGE_UNFINISHED, name, manifest, error);
    close(lock);
    return ok;
}

bool own_store_finish(HubRepository *store, const OllamaName *name, Text manifest,
                      const OllamaManifest *parsed, Error *error) {
    int lock = store_lock(store, error);
    if (lock < 0) return false;
    bool ok = true;
    for (size_t i = 0; ok && i < parsed->layer_count; i++) {
        ok = ollama_blob_check(store->folder, &parsed->layers[i], error) ||
             error_prefix(error, "it was removed meanwhile");
    }
    ok = ok && store_write(store, STAGE_FINISHED, name, manifest, error);
    if (ok) store_unlink(store, STAGE_UNFINISHED, name, &(Error){0});
    store_delete_unused(store);
    close(lock);
    return ok;
}

void own_store_abandon(HubRepository *store, const OllamaName *name) {
    Error error;
    int lock = store_lock(store, &error);
    if (lock < 0) return;
    store_unlink(store, STAGE_UNFINISHED, name, &error);
    store_delete_unused(store);
    close(lock);
}

bool own_store_remove(HubRepository *store, const OllamaName *name, Error *error) {
    if (access(store->folder, F_OK) != 0)
        return error_errno(error, "cannot open %s", store->folder);
    int lock = store_lock(store, error);
    if (lock < 0) return false;
    bool was_unfinished = store_unlink(store, STAGE_UNFINISHED, name, error);
    bool ok = store_unlink(store, STAGE_FINISHED, name, error) ||
              (was_unfinished && error->kind == ERROR_NOT_FOUND);
    if (ok) store_delete_unused(store);
    close(lock);
    return ok;
}
