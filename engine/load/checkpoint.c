// Works out what kind of model a path names, and which files belong to it.
#include "engine/load/checkpoint.h"

#include <dirent.h>
#include <libgen.h>
#include <sys/stat.h>

#include "engine/load/changes.h"
#include "engine/load/gaps.h"
#include "engine/load/gguf.h"
#include "engine/load/modules.h"
#include "engine/load/ollama.h"
#include "engine/load/quantization.h"
#include "engine/load/safetensors.h"
#include "engine/load/whisper_cpp.h"

#define ADAPTER_FILE "adapter_model.safetensors"

// The weight files in a folder.
typedef struct {
    bool has_single_file, has_index, has_pytorch, has_adapter, has_bare_model;
    size_t safetensors_count, gguf_count, whisper_cpp_count; // a split GGUF model counts once
    const char *safetensors_name, *gguf_name, *whisper_cpp_path;
} Listing;

static bool listing_add(Listing *listing, Arena *arena, const char *folder, const char *entry) {
    Text name = text_of(entry);
    GgufName gguf, known;
    if (entry[0] == '.') return true; // such as the "._" companions that macOS writes
    listing->has_single_file |= text_is(name, SAFETENSORS_SINGLE_FILE);
    listing->has_index |= text_is(name, SAFETENSORS_INDEX_FILE);
    listing->has_pytorch |=
        text_starts_with(name, TEXT("pytorch_model")) || text_is(name, "adapter_model.bin");
    listing->has_bare_model |= text_is(name, CTRANSLATE2_FILE);
    listing->has_adapter |= text_is(name, ADAPTER_FILE);
    if (text_ends_with(name, TEXT(".safetensors"))) {
        listing->safetensors_count++;
        listing->safetensors_name = arena_copy(arena, name);
        return listing->safetensors_name != NULL;
    }
    const char *path = arena_printf(arena, "%s/%s", folder, entry);
    if (!path) return false;
    if (whisper_cpp_is_model(path)) {
        listing->whisper_cpp_count++;
        listing->whisper_cpp_path = path;
    }
    if (!gguf_parse_name(entry, &gguf) || !gguf_is_model(entry) || gguf_is_drafter(path, NULL))
        return true;
    if (listing->gguf_name && gguf_parse_name(listing->gguf_name, &known) &&
        text_equal(known.stem, gguf.stem) && known.part_count == gguf.part_count)
        return true;
    listing->gguf_count++;
    listing->gguf_name = arena_copy(arena, name);
    return listing->gguf_name != NULL;
}

static bool listing_read(Listing *listing, Arena *arena, const char *folder, Error *error) {
    DIR *directory = opendir(folder);
    if (!directory) return error_errno(error, "cannot open %s", folder);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(directory));)
        ok = listing_add(listing, arena, folder, entry->d_name);
    closedir(directory);
    return ok || error_memory(error);
}

static bool checkpoint_is_shard(const char *name) {
    return strstr(name, "-of-") != NULL;
}

static bool checkpoint_load_config(Loader *loader, const char *folder, Error *error) {
    Checkpoint *checkpoint = &loader->checkpoint;
    checkpoint->kind = CHECKPOINT_FOLDER;
    checkpoint->path = folder;
    loader->side_stamp = changes_stamp_side_files(folder);
    const char *name = loader->is_adapter ? "adapter_config.json" : "config.json";
    if (!checkpoint_side_file(checkpoint, name, &loader->arena, &checkpoint->metadata, error))
        return false;
    if (!checkpoint->metadata)
        return error_set(error, ERROR_NOT_FOUND, "%s has no %s", folder, name);
    return json_is(checkpoint->metadata, JSON_OBJECT) ||
           error_set(error, ERROR_INVALID, "%s/%s is not a JSON object", folder, name);
}

static bool refuse_adapter(const char *path, Error *error) {
    return error_set(error, ERROR_INVALID, "%s is an adapter: give it to --lora, beside its model",
                     path);
}

static bool checkpoint_load_safetensors(Loader *loader, const char *folder, const Listing *listing,
                                        Error *error) {
    if (listing->has_adapter && loader->is_adapter)
        return safetensors_load(loader, folder, ADAPTER_FILE, error);
    if (listing->has_single_file)
        return safetensors_load(loader, folder, SAFETENSORS_SINGLE_FILE, error);
    if (listing->has_index) return safetensors_load_shards(loader, folder, error);
    if (listing->safetensors_count == 1 && !checkpoint_is_shard(listing->safetensors_name))
        return safetensors_load(loader, folder, listing->safetensors_name, error);
    return error_set(error, ERROR_NOT_FOUND, "%s has shards, but no " SAFETENSORS_INDEX_FILE,
                     folder);
}

// The file's first bytes tell its format. `path` must live as long as the loader.
static bool checkpoint_load_file(Loader *loader, const char *path, Error *error) {
    Error other;
    if (whisper_cpp_peek(path, NULL, &other)) return whisper_cpp_load(loader, path, error);
    if (other.kind == ERROR_UNSUPPORTED) return error_set(error, other.kind, "%s", other.message);
    if (text_ends_with(text_of(path), TEXT(".pt")))
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s is a PyTorch checkpoint: convert it to safetensors or GGUF. If it is "
                         "OpenAI's Whisper, " WHISPER_ADVICE,
                         path);
    return gguf_load(loader, path, error);
}

static bool checkpoint_load_folder(Loader *loader, const char *folder, Error *error) {
    Listing listing = {0};
    if (!listing_read(&listing, &loader->arena, folder, error)) return false;
    if (listing.has_adapter && listing.safetensors_count == 1 && !loader->is_adapter)
        return refuse_adapter(folder, error);
    if (listing.safetensors_count || (listing.has_index && !listing.gguf_count)) {
        return checkpoint_load_config(loader, folder, error) &&
               checkpoint_load_safetensors(loader, folder, &listing, error);
    }
    if (listing.gguf_count == 1) {
        const char *path = arena_printf(&loader->arena, "%s/%s", folder, listing.gguf_name);
        return path ? gguf_load(loader, path, error) : error_memory(error);
    }
    if (listing.gguf_count)
        return error_set(error, ERROR_INVALID, "%s holds several GGUF models: name one", folder);
    if (listing.whisper_cpp_count == 1)
        return checkpoint_load_file(loader, listing.whisper_cpp_path, error);
    if (listing.whisper_cpp_count)
        return error_set(error, ERROR_INVALID, "%s holds several models of whisper.cpp's: name one",
                         folder);
    if (listing.has_bare_model) { // which says what it is
        const char *path = arena_printf(&loader->arena, "%s/" CTRANSLATE2_FILE, folder);
        return path ? checkpoint_load_file(loader, path, error) : error_memory(error);
    }
    if (listing.has_pytorch) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s has only PyTorch weights: convert them to safetensors or GGUF",
                         folder);
    }
    return error_set(error, ERROR_NOT_FOUND, "%s holds no GGUF or safetensors file", folder);
}

static bool checkpoint_load(Loader *loader, const char *given_path, Error *error) {
    char *path = arena_copy(&loader->arena, text_of(given_path));
    if (!path) return error_memory(error);
    struct stat status;
    if (stat(path, &status) != 0) return error_errno(error, "cannot open %s", path);
    if (S_ISDIR(status.st_mode)) return checkpoint_load_folder(loader, path, error);
    if (!text_ends_with(text_of(path), TEXT(".safetensors")))
        return checkpoint_load_file(loader, path, error);
    const char *name = basename(path), *folder = dirname(path);
    if (checkpoint_is_shard(name)) return checkpoint_load_folder(loader, folder, error);
    return checkpoint_load_config(loader, folder, error) &&
           safetensors_load(loader, folder, name, error);
}

static bool loader_check_type(const Loader *loader, Error *error) {
    const Checkpoint *checkpoint = &loader->checkpoint;
    bool is_adapter = text_is(json_text(json_get(checkpoint->metadata, "general.type")), "adapter");
    if (checkpoint->kind == CHECKPOINT_FOLDER || is_adapter == loader->is_adapter) return true;
    return is_adapter ? refuse_adapter(checkpoint->path, error)
                      : error_set(error, ERROR_INVALID, "%s is not an adapter", checkpoint->path);
}

static Checkpoint *checkpoint_open_as(const char *path, bool is_adapter, Error *error) {
    Loader *loader = loader_create(error);
    if (!loader) return NULL;
    loader->is_adapter = is_adapter;
    if (checkpoint_load(loader, path, error) && loader_check_type(loader, error) &&
        ollama_translate(loader, error) && modules_load_weights(loader, error) &&
        loader_finish(loader, error) && gaps_survey(loader, error) &&
        quantization_apply(loader, error))
        return &loader->checkpoint;
    checkpoint_close(&loader->checkpoint);
    return NULL;
}

Checkpoint *checkpoint_open(const char *path, Error *error) {
    return checkpoint_open_as(path, false, error);
}

static bool checkpoint_load_remote(Loader *loader, const char *given_path, Error *error) {
    char *path = arena_copy(&loader->arena, text_of(given_path));
    if (!path) return error_memory(error);
    if (gguf_parse_name(path, &(GgufName){0})) return gguf_load(loader, path, error);
    const char *name = basename(path), *folder = dirname(path);
    if (!checkpoint_load_config(loader, folder, error)) return false;
    if (strcmp(name, SAFETENSORS_INDEX_FILE) == 0)
        return safetensors_load_shards(loader, folder, error);
    return strcmp(name, "config.json") == 0 || safetensors_load(loader, folder, name, error);
}

Checkpoint *checkpoint_open_remote(const char *path, const RemoteFiles *remote, Error *error) {
    Loader *loader = loader_create(error);
    if (!loader) return NULL;
    loader->remote = remote;
    if (checkpoint_load_remote(loader, path, error) && ollama_translate(loader, error) &&
        modules_load_weights(loader, error) && loader_finish(loader, error) &&
        quantization_apply(loader, error))
        return &loader->checkpoint;
    checkpoint_close(&loader->checkpoint);
    return NULL;
}

bool checkpoint_add_drafter(Checkpoint *checkpoint, const char *path, Error *error) {
    checkpoint->drafter = checkpoint_open(path, error);
    return checkpoint->drafter != NULL;
}

bool checkpoint_add_adapter(Checkpoint *checkpoint, const char *path, Error *error) {
    Buffer *adapters = &((Loader *)checkpoint)->adapters;
    Checkpoint *adapter = checkpoint_open_as(path, true, error);
    if (!adapter) return false;
    buffer_append(adapters, &adapter, sizeof(Checkpoint *));
    checkpoint->adapters = BUFFER_ITEMS(adapters, Checkpoint *);
    checkpoint->adapter_count = (int)BUFFER_COUNT(adapters, Checkpoint *);
    if (adapters->failed) checkpoint_close(adapter);
    return !adapters->failed || error_memory(error);
}

bool checkpoint_side_file(const Checkpoint *checkpoint, const char *name, Arena *arena,
                          const Json **json, Error *error) {
    *json = NULL;
    if (checkpoint->kind != CHECKPOINT_FOLDER) return true;
    const char *path = arena_printf(arena, "%s/%s", checkpoint->path, name);
    if (!path) return error_memory(error);
    Error cause;
    *json = json_parse_file(arena, path, &cause);
    if (*json || cause.kind == ERROR_NOT_FOUND) return true;
    *error = cause;
    return false;
}
