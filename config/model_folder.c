#include "config/model_folder.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/common.h"
#include "config/hub_refs.h"
#include "config/quant_label.h"
#include "engine/load/gguf.h"
#include "engine/load/safetensors.h"
#include "engine/load/whisper_cpp.h"

#define CACHE_PREFIX "models--" // of a repository in the Hugging Face cache: models--OWNER--REPO

typedef struct {
    const char *path;
    int depth; // 0 for the one that is scanned
    struct stat status;
    const char *parent; // the path of the one that holds it
} Folder;

// One model of a repository, or of a plain folder.
typedef struct {
    const char *path;
    const char *file_name; // NULL for a folder of safetensors
    Companions companions;
} Weights;

typedef struct {
    Arena arena;
    Buffer queue; // each Folder that it has met, once: so links that form a loop end
    size_t nested_count;
    Buffer weights; // of the repository or folder at hand
    bool lacks_memory;
} Scan;

// What a folder holds, as paths in the order of their names.
typedef struct {
    GgufFiles ggufs; // of a split model, the first part
    Buffer whisper_cpp_files;
    Buffer folders;
    bool has_safetensors;
    const char *mtp_safetensors; // or NULL
} Contents;

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && !access(path, F_OK);
}

// Only an allocation fails here, which the scan notes once for all.
static const char *scan_check(Scan *scan, const char *text) {
    scan->lacks_memory |= !text;
    return text ?: "";
}

// ---- One folder ----

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

// A GGUF link that leads nowhere is listed, so that its load can say what is wrong.
static void contents_add(Contents *contents, Scan *scan, const Folder *parent, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", parent->path, name) >= PATH_MAX) return;
    Folder folder = {.depth = parent->depth + 1, .parent = parent->path};
    GgufName gguf;
    bool is_file = stat(path, &folder.status) || S_ISREG(folder.status.st_mode);
    if (is_file && gguf_parse_name(name, &gguf) && gguf_is_model(name) && gguf.part == 1) {
        if (gguf_is_drafter(path, NULL)) return;
        const char *copy = scan_check(scan, arena_copy(&scan->arena, text_of(path)));
        buffer_append(&contents->ggufs.models, &copy, sizeof copy);
    } else if (is_file && companion_is_gguf(name)) {
        if (access(path, F_OK)) return;
        const char *copy = scan_check(scan, arena_copy(&scan->arena, text_of(path)));
        buffer_append(&contents->ggufs.companions, &copy, sizeof copy);
    } else if (is_file && whisper_cpp_is_model(path)) {
        const char *copy = scan_check(scan, arena_copy(&scan->arena, text_of(path)));
        buffer_append(&contents->whisper_cpp_files, &copy, sizeof copy);
    } else if (is_file) {
        contents->has_safetensors |= text_ends_with(text_of(name), TEXT(".safetensors"));
        if (companion_is_mtp_safetensors(name))
            contents->mtp_safetensors = scan_check(scan, arena_copy(&scan->arena, text_of(path)));
    } else if (S_ISDIR(folder.status.st_mode)) {
        folder.path = scan_check(scan, arena_copy(&scan->arena, text_of(path)));
        buffer_append(&contents->folders, &folder, sizeof folder);
    }
}

// A folder that cannot be read holds nothing.
static Contents contents_read(Scan *scan, const Folder *folder) {
    Contents contents = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder->path, &entries, is_visible, alphasort);
    for (int i = 0; i < count; i++) {
        contents_add(&contents, scan, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    scan->lacks_memory |= contents.ggufs.models.failed || contents.ggufs.companions.failed ||
                          contents.whisper_cpp_files.failed || contents.folders.failed;
    return contents;
}

static void contents_free(Contents *contents) {
    gguf_files_free(&contents->ggufs);
    buffer_free(&contents->whisper_cpp_files);
    buffer_free(&contents->folders);
}

// Large repositories have a folder for each quant, and the companions above those.
static void contents_inherit(Contents *contents, Scan *scan, const Contents *above) {
    buffer_append_text(&contents->ggufs.models, buffer_text(&above->ggufs.models));
    buffer_append_text(&contents->ggufs.companions, buffer_text(&above->ggufs.companions));
    scan->lacks_memory |= contents->ggufs.models.failed || contents->ggufs.companions.failed;
}

static bool scan_may_enter(Scan *scan, const Folder *folder) {
    if (folder->depth == 1) return true;
    return folder->depth <= MODEL_FOLDER_MAX_DEPTH &&
           ++scan->nested_count <= MODEL_FOLDER_MAX_FOLDERS;
}

// ---- Downloads that have not ended ----

static bool gguf_is_whole(Scan *scan, const char *path) {
    GgufName name;
    bool is_whole = gguf_parse_name(path, &name) && !access(path, F_OK);
    for (int part = 2; is_whole && part <= name.part_count; part++)
        is_whole = !access(scan_check(scan, gguf_part_path(&scan->arena, &name, part)), F_OK);
    return is_whole;
}

static bool safetensors_are_whole(Scan *scan, const char *folder) {
    if (!has_file(folder, "config.json")) return false;
    if (has_file(folder, SAFETENSORS_SINGLE_FILE)) return true;
    Arena arena = {0};
    Buffer names = {0};
    Error error = {0};
    bool is_whole = safetensors_list_shards(folder, &arena, &names, &error);
    for (size_t i = 0; is_whole && i < BUFFER_COUNT(&names, const char *); i++)
        is_whole = has_file(folder, BUFFER_ITEMS(&names, const char *)[i]);
    scan->lacks_memory |= error.kind == ERROR_MEMORY;
    buffer_free(&names);
    arena_free(&arena);
    return is_whole;
}

// Of two models with one file name, the first counts.
static void scan_add_weights(Scan *scan, Weights weights) {
    const Weights *known = BUFFER_ITEMS(&scan->weights, Weights);
    for (size_t i = 0; i < BUFFER_COUNT(&scan->weights, Weights); i++) {
        if (!strcmp(known[i].file_name ?: "", weights.file_name ?: "")) return;
    }
    buffer_append(&scan->weights, &weights, sizeof weights);
}

// `above` is what the folder above holds, if companions may be there; or NULL.
static void scan_add_whole_ggufs(Scan *scan, Contents *contents, const Contents *above,
                                 CompanionPlace place) {
    size_t count = BUFFER_COUNT(&contents->ggufs.models, const char *);
    if (above) contents_inherit(contents, scan, above);
    for (size_t i = 0; i < count; i++) {
        const char *path = BUFFER_ITEMS(&contents->ggufs.models, const char *)[i];
        if (gguf_is_whole(scan, path))
            scan_add_weights(scan, (Weights){path, basename(path),
                                             companions_choose(path, &contents->ggufs, place)});
    }
}

static void scan_add_whole_safetensors(Scan *scan, const char *folder, const Contents *contents) {
    if (contents->has_safetensors && safetensors_are_whole(scan, folder))
        scan_add_weights(scan, (Weights){folder});
}

static void scan_add_whisper_cpp(Scan *scan, const Contents *contents) {
    const char **paths = BUFFER_ITEMS(&contents->whisper_cpp_files, const char *);
    for (size_t i = 0; i < BUFFER_COUNT(&contents->whisper_cpp_files, const char *); i++)
        scan_add_weights(scan, (Weights){paths[i], basename(paths[i])});
}

// ---- The Hugging Face cache ----

static void scan_snapshot(Scan *scan, const char *path) {
    Contents contents = contents_read(scan, &(Folder){path, .depth = 1});
    scan_add_whole_safetensors(scan, path, &contents);
    scan_add_whole_ggufs(scan, &contents, NULL, COMPANION_REPOSITORY);
    scan_add_whisper_cpp(scan, &contents);
    const Folder *folders = BUFFER_ITEMS(&contents.folders, Folder);
    for (size_t i = 0; i < BUFFER_COUNT(&contents.folders, Folder); i++) {
        if (!scan_may_enter(scan, &folders[i])) break;
        Contents inner = contents_read(scan, &folders[i]);
        scan_add_whole_ggufs(scan, &inner, &contents, COMPANION_REPOSITORY);
        scan_add_whisper_cpp(scan, &inner);
        contents_free(&inner);
    }
    contents_free(&contents);
}

static int newest_first(const void *left, const void *right) {
    const Folder *a = left, *b = right;
    time_t a_seconds = a->status.st_mtime, b_seconds = b->status.st_mtime;
    return a_seconds == b_seconds ? strcmp(a->path, b->path) : a_seconds > b_seconds ? -1 : 1;
}

// The commit that refs/main names comes first. Other commits add the models that it lacks.
static void scan_repository(Scan *scan, const char *path) {
    Buffer reference = {0};
    buffer_read_file(&reference, scan_check(scan, arena_printf(&scan->arena, "%s/refs/main", path)),
                     HUB_MAX_REF_BYTES, &(Error){0});
    Text commit = text_trim(buffer_text(&reference));
    Folder parent = {scan_check(scan, arena_printf(&scan->arena, "%s/snapshots", path)), 1};
    Contents contents = contents_read(scan, &parent);
    Folder *snapshots = BUFFER_ITEMS(&contents.folders, Folder);
    size_t count = BUFFER_COUNT(&contents.folders, Folder);
    if (count) qsort(snapshots, count, sizeof *snapshots, newest_first);
    for (int is_main = 1; is_main >= 0; is_main--) {
        for (size_t i = 0; i < count; i++) {
            if (text_is(commit, basename(snapshots[i].path)) == is_main &&
                scan_may_enter(scan, &snapshots[i]))
                scan_snapshot(scan, snapshots[i].path);
        }
    }
    contents_free(&contents);
    buffer_free(&reference);
}

static bool is_repository(const char *path) {
    return text_starts_with(text_of(basename(path)), TEXT(CACHE_PREFIX)) &&
           has_file(path, "snapshots");
}

static const char *repository_name(Scan *scan, const char *path) {
    const char *owner = basename(path) + strlen(CACHE_PREFIX), *mark = strstr(owner, "--");
    if (!mark) return owner;
    return scan_check(scan,
                      arena_printf(&scan->arena, "%.*s/%s", (int)(mark - owner), owner, mark + 2));
}

// ---- Names ----

static Text weights_label(const Weights *weights) {
    GgufName name;
    Text tag = TEXT("");
    if (!weights->file_name || whisper_cpp_parse_name(weights->file_name, &tag)) return tag;
    return gguf_parse_name(weights->file_name, &name) ? quant_label(name.stem) : tag;
}

static bool weights_are_whisper_cpp(const Weights *weights) {
    return weights->file_name && whisper_cpp_parse_name(weights->file_name, &(Text){0});
}

// whisper.cpp's files always have a tag, and do not count for their neighbours.
static bool weights_are_lone(const Weights *weights, const Weights *all, size_t count) {
    for (const Weights *other = all; other < all + count; other++) {
        if (other != weights && !weights_are_whisper_cpp(other)) return false;
    }
    return !weights_are_whisper_cpp(weights);
}

// What tells a model from the others of its repository: its quant, or else its file's name.
static Text weights_tag(const Weights *weights, const Weights *all, size_t count) {
    if (!weights->file_name || weights_are_lone(weights, all, count)) return TEXT("");
    Text label = weights_label(weights);
    for (const Weights *other = all; label.size && other < all + count; other++) {
        if (other != weights && text_equal_in_any_case(label, weights_label(other))) label.size = 0;
    }
    return label.size ? label : text_of(weights->file_name);
}

static bool companions_keep(Companions *companions, Arena *arena) {
    for (const char **path = companions->paths; path < companions->paths + COMPANION_KIND_COUNT;
         path++) {
        if (*path && !(*path = arena_copy(arena, text_of(*path)))) return false;
    }
    return true;
}

static void found_add(Buffer *found, Arena *arena, Text name, Weights weights, bool is_nested) {
    found->failed |= !companions_keep(&weights.companions, arena);
    FoundModel model = {arena_copy(arena, name), arena_copy(arena, text_of(weights.path)),
                        weights.companions, is_nested, ORIGIN_FOLDER};
    buffer_append(found, &model, sizeof model);
    found->failed |= !model.name || !model.path;
}

void found_add_warning(Buffer *found, const char *warning) {
    buffer_append(found, &(FoundModel){.warning = warning}, sizeof(FoundModel));
    found->failed |= !warning;
}

// Names the weights at hand as --hf-repo would: REPOSITORY, or REPOSITORY:QUANT.
static void scan_name_weights(Scan *scan, const char *repository, Arena *arena, Buffer *found) {
    const Weights *all = BUFFER_ITEMS(&scan->weights, Weights);
    size_t count = BUFFER_COUNT(&scan->weights, Weights);
    for (size_t i = 0; i < count; i++) {
        Text tag = weights_tag(&all[i], all, count);
        const char *name = scan_check(scan, arena_printf(&scan->arena, "%s%s%.*s", repository,
                                                         tag.size ? ":" : "", TEXT_ARGS(tag)));
        found_add(found, arena, text_of(name), all[i], true);
    }
    buffer_truncate(&scan->weights, 0);
}

// ---- The walk ----

static bool scan_has_met(const Scan *scan, const Folder *folder) {
    // At the top, a link to a neighbour is a second name for its model.
    size_t count = folder->depth == 1 ? 1 : BUFFER_COUNT(&scan->queue, Folder);
    for (size_t i = 0; i < count; i++) {
        const struct stat *met = &BUFFER_ITEMS(&scan->queue, Folder)[i].status;
        if (met->st_dev == folder->status.st_dev && met->st_ino == folder->status.st_ino)
            return true;
    }
    return false;
}

static void scan_queue_folders(Scan *scan, const Contents *contents) {
    for (size_t i = 0; i < BUFFER_COUNT(&contents->folders, Folder); i++) {
        const Folder *folder = &BUFFER_ITEMS(&contents->folders, Folder)[i];
        Text name = text_of(basename(folder->path));
        bool is_other_cache =
            text_starts_with(name, TEXT("datasets--")) || text_starts_with(name, TEXT("spaces--"));
        if (!is_other_cache && scan_may_enter(scan, folder) && !scan_has_met(scan, folder))
            buffer_append(&scan->queue, folder, sizeof *folder);
    }
}

static void scan_add_nested(Scan *scan, const Folder *folder, Contents *contents) {
    bool is_of_quant = folder->depth > 1 && quant_names_folder(text_of(basename(folder->path)));
    Contents above = is_of_quant ? contents_read(scan, &(Folder){folder->parent}) : (Contents){0};
    scan_add_whole_safetensors(scan, folder->path, contents);
    scan_add_whole_ggufs(scan, contents, is_of_quant ? &above : NULL, COMPANION_FOLDER);
    scan_add_whisper_cpp(scan, contents);
    contents_free(&above);
}

// `name` is the folder's path from the top.
static void scan_folder(Scan *scan, Folder folder, const char *name, Arena *arena, Buffer *found) {
    Contents contents = contents_read(scan, &folder);
    size_t gguf_count = BUFFER_COUNT(&contents.ggufs.models, const char *);
    const char **whisper_cpp = BUFFER_ITEMS(&contents.whisper_cpp_files, const char *);
    size_t whisper_cpp_count = BUFFER_COUNT(&contents.whisper_cpp_files, const char *);
    if (!folder.depth) {
        for (size_t i = 0; i < whisper_cpp_count; i++) {
            Text file = text_of(basename(whisper_cpp[i]));
            file.size -= strlen(WHISPER_CPP_ENDING);
            found_add(found, arena, file, (Weights){whisper_cpp[i]}, false);
        }
        for (size_t i = 0; i < gguf_count; i++) {
            const char *path = BUFFER_ITEMS(&contents.ggufs.models, const char *)[i];
            Weights weights = {path, .companions =
                                         companions_choose(path, &contents.ggufs, COMPANION_LOOSE)};
            GgufName file;
            if (gguf_parse_name(basename(path), &file))
                found_add(found, arena, file.stem, weights, false);
        }
    } else if (folder.depth == 1 && (contents.has_safetensors || gguf_count == 1)) {
        found_add(found, arena, text_of(name), (Weights){folder.path}, false);
        scan_add_whisper_cpp(scan, &contents);
    } else if (folder.depth == 1 && !gguf_count && whisper_cpp_count == 1) {
        found_add(found, arena, text_of(name), (Weights){*whisper_cpp}, false);
    } else {
        scan_add_nested(scan, &folder, &contents);
    }
    scan_name_weights(scan, name, arena, found);
    // The folders beside safetensors are that model's parts and earlier states.
    if (!folder.depth || !contents.has_safetensors) scan_queue_folders(scan, &contents);
    contents_free(&contents);
}

static int by_path(const void *left, const void *right) {
    return strcmp(((const FoundModel *)left)->path, ((const FoundModel *)right)->path);
}

static bool scan_finish(Scan *scan, const Buffer *found, Error *error) {
    bool ok = !scan->lacks_memory && !scan->queue.failed && !scan->weights.failed && !found->failed;
    buffer_free(&scan->queue);
    buffer_free(&scan->weights);
    arena_free(&scan->arena);
    return ok || error_memory(error);
}

bool model_folder_scan(const char *folder, Arena *arena, Buffer *found, Error *error) {
    Folder top = {folder};
    DIR *directory = stat(folder, &top.status) ? NULL : opendir(folder);
    if (!directory) return error_errno(error, "cannot list the models in %s", folder);
    closedir(directory);

    Scan scan = {0};
    Text bare = text_of(folder);
    while (bare.size > 1 && text_ends_with(bare, TEXT("/"))) bare.size--;
    const char *bare_path = scan_check(&scan, arena_copy(&scan.arena, bare));
    if (is_repository(bare_path)) top.path = bare_path;
    buffer_append(&scan.queue, &top, sizeof top);
    for (size_t i = 0; !scan.lacks_memory && i < BUFFER_COUNT(&scan.queue, Folder); i++) {
        Folder next = BUFFER_ITEMS(&scan.queue, Folder)[i];
        if (is_repository(next.path)) {
            scan_repository(&scan, next.path);
            scan_name_weights(&scan, repository_name(&scan, next.path), arena, found);
        } else {
            scan_folder(&scan, next, i ? next.path + strlen(folder) + 1 : "", arena, found);
        }
    }
    if (!found->failed && found->size)
        qsort(found->data, BUFFER_COUNT(found, FoundModel), sizeof(FoundModel), by_path);
    if (scan.nested_count > MODEL_FOLDER_MAX_FOLDERS)
        found_add_warning(
            found,
            arena_printf(arena, "%s has more than %d folders; models in the rest are not listed",
                         folder, MODEL_FOLDER_MAX_FOLDERS));
    return scan_finish(&scan, found, error);
}

bool model_folder_scan_snapshot(const char *snapshot, const char *repository, Arena *arena,
                                Buffer *found, Error *error) {
    Scan scan = {0};
    scan_snapshot(&scan, snapshot);
    scan_name_weights(&scan, repository, arena, found);
    return scan_finish(&scan, found, error);
}

// ---- One model ----

static void file_measure(const char *path, uint64_t *size_bytes, int64_t *modified) {
    struct stat status;
    if (!path || stat(path, &status) || !S_ISREG(status.st_mode)) return;
    *size_bytes += (uint64_t)status.st_size;
    *modified = MAX(*modified, status.st_mtime);
}

static bool is_weight_file(const char *path) {
    return text_ends_with(text_of(path), TEXT(".safetensors")) ||
           gguf_parse_name(path, &(GgufName){0});
}

static void folder_measure(const char *folder, bool (*counts)(const char *path), Arena *arena,
                           uint64_t *size_bytes, int64_t *modified) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_visible, NULL);
    for (int i = 0; i < count; i++) {
        const char *path = arena_printf(arena, "%s/%s", folder, entries[i]->d_name);
        if (path && counts(path)) file_measure(path, size_bytes, modified);
        free(entries[i]);
    }
    free(entries);
}

void model_folder_measure(const char *path, uint64_t *size_bytes, int64_t *modified) {
    *size_bytes = 0, *modified = 0;
    Arena arena = {0};
    GgufName name;
    bool is_split = gguf_parse_name(path, &name) && name.part_count > 1;
    for (int part = 1; part <= (is_split ? name.part_count : 1); part++)
        file_measure(is_split ? gguf_part_path(&arena, &name, part) : path, size_bytes, modified);
    folder_measure(path, is_weight_file, &arena, size_bytes, modified);
    // Beside other weights, whisper.cpp's files are models of their own.
    if (!*size_bytes) folder_measure(path, whisper_cpp_is_model, &arena, size_bytes, modified);
    arena_free(&arena);
}

bool model_folder_is_whisper(const char *folder) {
    Arena arena = {0};
    const char *path = arena_printf(&arena, "%s/config.json", folder);
    const Json *config = path ? json_parse_file(&arena, path, &(Error){0}) : NULL;
    bool is_whisper = text_is(json_text(json_get(config, "model_type")), "whisper");
    arena_free(&arena);
    return is_whisper;
}

bool model_folder_hears(const char *path) {
    if (whisper_cpp_peek(path, NULL, &(Error){0})) return true;
    if (text_ends_with(text_of(path), TEXT(".safetensors"))) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
        return model_folder_is_whisper(folder);
    }
    Scan scan = {0};
    Contents contents = contents_read(&scan, &(Folder){path});
    bool hears = contents.has_safetensors
                     ? model_folder_is_whisper(path)
                     : contents.whisper_cpp_files.size && !contents.ggufs.models.size;
    contents_free(&contents);
    arena_free(&scan.arena);
    return hears;
}

bool model_folder_find_companions(const char *path, Arena *arena, Companions *companions,
                                  Error *error) {
    Scan scan = {0};
    Text bare = text_of(path);
    while (bare.size > 1 && text_ends_with(bare, TEXT("/"))) bare.size--;
    Contents contents =
        contents_read(&scan, &(Folder){scan_check(&scan, arena_copy(&scan.arena, bare))});
    *companions = (Companions){.paths[COMPANION_MTP] = contents.mtp_safetensors};
    if (!contents.has_safetensors && BUFFER_COUNT(&contents.ggufs.models, const char *) == 1)
        *companions = companions_choose(*BUFFER_ITEMS(&contents.ggufs.models, const char *),
                                        &contents.ggufs, COMPANION_FOLDER);
    bool ok = companions_keep(companions, arena) && !scan.lacks_memory;
    contents_free(&contents);
    arena_free(&scan.arena);
    return ok || error_memory(error);
}
