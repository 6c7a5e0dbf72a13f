#include "server/hub/cache_removal.h"

#include <dirent.h>
#include <fts.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/common.h"
#include "base/log.h"
#include "engine/load/gguf.h"
#include "engine/load/safetensors.h"
#include "engine/load/whisper_cpp.h"
#include "server/hub/cache.h"
#include "server/hub/companions.h"
#include "server/hub/model_files.h"
#include "server/hub/record.h"
#include "server/hub/tidy.h"

typedef struct {
    HubRepository *repository;
    const char *quant;
    bool is_folder; // the name has turned out to mean safetensors
    bool has_removed;
    bool has_foreign_copy; // whose weights another program downloaded
} Removal;

static bool is_ours(const HubRepository *repository, const char *path) {
    return path && hub_record_has(text_of(repository->folder), path);
}

// ---- Which files of a snapshot ----

static bool is_gguf(const char *name) {
    return gguf_parse_name(name, &(GgufName){0});
}

static bool is_whisper_cpp(const char *name) {
    return whisper_cpp_parse_name(name, &(Text){0}); // pagoda downloads no other such file
}

static bool is_companion_of(HubRepository *repository, const char *model, const char *name) {
    HubRepository view = *repository;
    view.file_name = model;
    Companions companions;
    if (!hub_companions_find(&view, &companions, &(Error){0})) return false;
    for (CompanionKind kind = 0; kind < COMPANION_KIND_COUNT; kind++) {
        if (companions.paths[kind] && strcmp(companions.paths[kind], name) == 0) return true;
    }
    return false;
}

static bool is_part_of(const char *first, const char *name) {
    GgufName whole, part;
    return gguf_parse_name(first, &whole) && gguf_parse_name(name, &part) &&
           text_equal(whole.stem, part.stem) && whole.part_count == part.part_count;
}

// Whether the file is of the model that was taken last, and of no other.
static bool is_of_model(HubRepository *repository, const char *name) {
    const char *model = repository->file_name;
    if (!model) return !is_gguf(name) && !is_whisper_cpp(name);
    if (!strcmp(model, name) || is_part_of(model, name)) return true;
    if (!is_companion_of(repository, model, name)) return false;
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        const char *other = files[i].name;
        if (is_gguf(other) && gguf_is_model(other) && !is_part_of(model, other) &&
            is_companion_of(repository, other, name))
            return false;
    }
    return true;
}

static bool file_is_ours(HubRepository *repository, const char *name) {
    return is_ours(repository, hub_repository_path(repository, name));
}

static bool weights_are_ours(HubRepository *repository) {
    if (repository->file_name) return file_is_ours(repository, repository->file_name);
    if (hub_repository_find(repository, SAFETENSORS_SINGLE_FILE))
        return file_is_ours(repository, SAFETENSORS_SINGLE_FILE);
    Buffer shards = {0};
    bool are_ours =
        safetensors_list_shards(repository->snapshot, &repository->arena, &shards, &(Error){0});
    for (size_t i = 0; are_ours && i < BUFFER_COUNT(&shards, const char *); i++)
        are_ours = file_is_ours(repository, BUFFER_ITEMS(&shards, const char *)[i]);
    buffer_free(&shards);
    return are_ours;
}

// Unlike a GGUF file, such weights need the configuration and the tokenizer beside them.
static bool is_bare_weights(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && text_is_listed(text_of(dot + 1), "safetensors bin pt pth onnx h5 msgpack", ' ');
}

static bool has_foreign_bare_weights(HubRepository *repository) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        if (is_bare_weights(files[i].name) && !file_is_ours(repository, files[i].name)) return true;
    }
    return false;
}

// ---- Links and refs ----

static bool removal_delete(Removal *removal, const char *path, Error *error) {
    HubRepository *repository = removal->repository;
    if (!path) return error_memory(error);
    if (!tidy_delete(repository->folder, path, error)) return error->kind == ERROR_NOT_FOUND;
    hub_record_drop(repository, path);
    return removal->has_removed = true;
}

static bool removal_delete_all(Removal *removal, const Buffer *paths, Error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < BUFFER_COUNT(paths, const char *); i++)
        ok = removal_delete(removal, BUFFER_ITEMS(paths, const char *)[i], error);
    return ok;
}

static bool is_weights(const char *name) {
    return is_gguf(name) ? gguf_is_model(name)
                         : text_ends_with(text_of(name), TEXT(".safetensors")) ||
                               whisper_cpp_has_usual_name(name);
}

// What a removal takes from a snapshot.
typedef struct {
    Buffer links; // their paths
    bool leaves_files, leaves_weights;
} Selection;

// The model that was taken last, or else all that is ours but whisper.cpp's files, which go only by
// name. Another program that fetched weights has used the small files that it found, so those stay.
static Selection selection_make(HubRepository *repository, bool is_model) {
    const HubFile *files = BUFFER_ITEMS(&repository->files, HubFile);
    Selection selection = {0};
    bool keeps_small_files = has_foreign_bare_weights(repository);
    for (size_t i = 0; i < BUFFER_COUNT(&repository->files, HubFile); i++) {
        const char *name = files[i].name, *path = hub_repository_path(repository, name);
        bool is_small = !is_bare_weights(name) && !is_gguf(name);
        if ((is_model ? is_of_model(repository, name) : !is_whisper_cpp(name)) &&
            !(is_small && keeps_small_files) && is_ours(repository, path)) {
            buffer_append(&selection.links, &path, sizeof path);
        } else {
            selection.leaves_files = true;
            selection.leaves_weights |= is_weights(name);
        }
    }
    return selection;
}

static bool removal_apply(Removal *removal, const Selection *selection, Error *error) {
    HubRepository *repository = removal->repository;
    const char *ref = hub_cache_ref_path(repository);
    bool is_named = text_is(hub_read_word(&repository->arena, ref), repository->commit);
    // Where another revision is at the same commit, the last model stays, and only this name goes.
    if (!selection->leaves_weights &&
        hub_cache_is_shared(repository, text_of(repository->commit))) {
        if (selection->leaves_files && strcmp(repository->revision, "main") == 0)
            return error_set(error, ERROR_UNSUPPORTED,
                             "another revision uses the same files; remove that one first");
        return !is_named || removal_delete(removal, ref, error);
    }
    // Other programs find their files by a branch or a tag, but need no ref for a commit. The ref
    // goes first, so that it is never left without its snapshot.
    bool is_commit = strcmp(repository->revision, repository->commit) == 0;
    bool keeps_ref = is_commit ? selection->leaves_weights : selection->leaves_files;
    return (!is_named || keeps_ref || removal_delete(removal, ref, error)) &&
           removal_delete_all(removal, &selection->links, error);
}

// From the snapshot that is listed.
static bool removal_clear(Removal *removal, bool is_model, Error *error) {
    Selection selection = selection_make(removal->repository, is_model);
    bool ok = selection.links.failed
                  ? error_memory(error)
                  : !selection.links.size || removal_apply(removal, &selection, error);
    buffer_free(&selection.links);
    return ok;
}

static bool removal_visit(Removal *removal, Text commit, bool wants_model, Error *error) {
    HubRepository *repository = removal->repository;
    Error miss;
    if (!hub_cache_list(repository, commit, &miss)) return true;
    if (!wants_model) return removal_clear(removal, false, error);
    Buffer path = {0};
    bool has_model = hub_take_model(repository, removal->quant, &path, &miss);
    buffer_free(&path);
    if (!has_model || (removal->is_folder && repository->file_name)) return true;
    if (!weights_are_ours(repository)) return removal->has_foreign_copy = true;
    // Under an older commit, the same name might stand for another model.
    removal->quant = repository->file_name ?: "";
    removal->is_folder = !repository->file_name;
    return removal_clear(removal, true, error);
}

static bool removal_visit_all(Removal *removal, bool wants_model, Error *error) {
    HubRepository *repository = removal->repository;
    Text current = hub_cache_current_commit(repository);
    Buffer older = {0};
    hub_cache_list_snapshots(repository, &older);
    bool ok = removal_visit(removal, current, wants_model, error);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&older, HubSnapshot); i++) {
        Text commit = BUFFER_ITEMS(&older, HubSnapshot)[i].commit;
        // Nothing goes if the copy that is in use has to stay.
        if (removal->has_foreign_copy && !removal->has_removed) break;
        if (!text_equal(commit, current)) ok = removal_visit(removal, commit, wants_model, error);
    }
    buffer_free(&older);
    return ok;
}

// ---- Blobs ----

// In doubt, it is.
static bool blob_is_linked(const char *snapshots, const char *hash) {
    FTS *walk = fts_open((char *[]){(char *)snapshots, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    bool is_linked = !walk;
    for (const FTSENT *entry; !is_linked && (entry = fts_read(walk));) {
        char target[PATH_MAX] = {0};
        is_linked = entry->fts_info == FTS_DNR ||
                    (readlink(entry->fts_path, target, sizeof target - 1) > 0 &&
                     text_ends_with(text_of(target), text_of(hash)));
    }
    if (walk) fts_close(walk);
    return is_linked;
}

// A blob whose lock is held is being downloaded.
static bool removal_sweep(Removal *removal, const char *blobs, const char *snapshots,
                          bool takes_unfinished, Error *error) {
    HubRepository *repository = removal->repository;
    DIR *folder = opendir(blobs);
    bool ok = true;
    for (const struct dirent *entry; ok && folder && (entry = readdir(folder));) {
        Text ending = text_of(entry->d_name);
        const char *hash = arena_copy(&repository->arena, text_take_until(&ending, '.'));
        const char *path = arena_printf(&repository->arena, "%s/%s", blobs, entry->d_name);
        if (!hash || (ending.size && !takes_unfinished) || !is_ours(repository, path)) continue;
        int lock = hub_cache_lock(repository, hash, NULL, &(Error){0});
        if (lock < 0) continue;
        if (ending.size || !blob_is_linked(snapshots, hash))
            ok = removal_delete(removal, path, error);
        close(lock);
    }
    if (folder) closedir(folder);
    return ok;
}

// These only describe files, of which none is left.
static void repository_delete_notes(HubRepository *repository) {
    static const char *const NOTES[] = {HUB_RECORD_FOLDER, ".no_exist", "refs", "trees"};
    for (size_t i = 0; i < COUNT_OF(NOTES); i++) {
        const char *path = arena_printf(&repository->arena, "%s/%s", repository->folder, NOTES[i]);
        if (path) tidy_delete_tree(path);
    }
    rmdir(repository->folder);
}

static bool removal_finish(Removal *removal, bool takes_unfinished, Error *error) {
    HubRepository *repository = removal->repository;
    const char *blobs = arena_printf(&repository->arena, "%s/blobs", repository->folder);
    const char *snapshots = arena_printf(&repository->arena, "%s/snapshots", repository->folder);
    if (!blobs || !snapshots) return error_memory(error);
    bool ok = removal_sweep(removal, blobs, snapshots, takes_unfinished, error);
    if (!removal->has_removed) return ok;
    rmdir(blobs);
    rmdir(snapshots);
    if (access(blobs, F_OK) != 0 && access(snapshots, F_OK) != 0)
        repository_delete_notes(repository);
    // huggingface_hub takes a repository without a folder of snapshots for damaged.
    if (access(repository->folder, F_OK) == 0) mkdir(snapshots, 0777);
    return ok;
}

bool cache_removal_run(HubRepository *repository, const char *quant, Error *error) {
    Removal removal = {repository, quant};
    bool ok = removal_visit_all(&removal, true, error);
    if (removal.has_foreign_copy && !removal.has_removed)
        return error_set(error, ERROR_UNSUPPORTED,
                         "pagoda has no record of downloading it, so another program may need it; "
                         "`hf cache rm model/%s` deletes the whole repository",
                         repository->name);
    if (removal.has_foreign_copy)
        log_warning("%s keeps an older copy, which pagoda did not download", repository->name);
    bool takes_unfinished = ok && !removal.has_removed && !*quant;
    if (takes_unfinished) ok = removal_visit_all(&removal, false, error);
    if (removal.has_removed || takes_unfinished)
        ok = removal_finish(&removal, takes_unfinished, ok ? error : &(Error){0}) && ok;
    return ok && (removal.has_removed || error_set(error, ERROR_NOT_FOUND, "it is not downloaded"));
}
