#include "config/ollama_store.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/common.h"
#include "config/hub_variables.h"
#include "engine/load/changes.h"

#define SERVICE_STORE "/usr/share/ollama/.ollama/models"
#define MEDIA_PREFIX "application/vnd.ollama.image."

// ---- Stores ----

const char *ollama_store_own(Arena *arena, Error *error) {
    const char *caches = hub_variable("XDG_CACHE_HOME", NULL), *home = hub_variable("HOME", NULL);
    if (!caches && !home) {
        error_set(error, ERROR_NOT_FOUND, "neither XDG_CACHE_HOME nor HOME is set");
        return NULL;
    }
    const char *path =
        arena_printf(arena, "%s%s/pagoda/ollama", caches ?: home, caches ? "" : "/.cache");
    if (!path) error_memory(error);
    return path;
}

size_t ollama_store_others(const char *ollama_dir, Arena *arena,
                           const char *stores[OLLAMA_MAX_STORES - 1]) {
    if ((stores[0] = ollama_dir ?: hub_variable("OLLAMA_MODELS", NULL))) return 1;
    const char *home = hub_variable("HOME", NULL);
    size_t count = home && (stores[0] = arena_printf(arena, "%s/.ollama/models", home));
    stores[count] = SERVICE_STORE;
    return count + 1;
}

// ---- Names ----

typedef enum { PART_HOST, PART_SPACE, PART_MODEL, PART_TAG, PART_COUNT } NamePart;

// No part starts with a dot or holds a slash.
static bool part_is_valid(NamePart part, Text text) {
    static const struct {
        size_t limit;
        const char *marks;
    } RULES[] = {{NAME_MAX, "-.:"}, {80, "-"}, {80, "-."}, {80, "-."}};
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        bool is_mark = i && byte && strchr(RULES[part].marks, byte);
        if (!isalnum((unsigned char)byte) && byte != '_' && !is_mark) return false;
    }
    return text.size && text.size <= RULES[part].limit;
}

// Takes what follows the last `mark` off `*rest`, and the mark too. False if there is none.
static bool take_last(Text *rest, char mark, Text *last) {
    const char *at = rest->size ? memrchr(rest->data, mark, rest->size) : NULL;
    if (!at) return false;
    *last = text_slice(*rest, (size_t)(at + 1 - rest->data), rest->size);
    rest->size -= last->size + 1;
    return true;
}

bool ollama_name_parse(Text text, OllamaName *name, Error *error) {
    Text parts[] = {TEXT(OLLAMA_DEFAULT_HOST), TEXT(OLLAMA_DEFAULT_NAMESPACE), TEXT(""),
                    TEXT(OLLAMA_DEFAULT_TAG)};
    Text rest = text;
    NamePart first = PART_MODEL;
    while (first > PART_HOST && take_last(&rest, '/', &parts[first])) first--;
    parts[first] = rest;
    take_last(&parts[PART_MODEL], ':', &parts[PART_TAG]);
    *name = (OllamaName){parts[PART_HOST], parts[PART_SPACE], parts[PART_MODEL], parts[PART_TAG]};
    for (NamePart part = 0; part < PART_COUNT; part++) {
        if (!part_is_valid(part, parts[part]))
            return error_set(error, ERROR_INVALID,
                             "'%.*s' is not a name like MODEL, MODEL:TAG or NAMESPACE/MODEL:TAG",
                             TEXT_ARGS(text));
    }
    return true;
}

static const char *name_join(Arena *arena, const OllamaName *name, char before_tag) {
    return arena_printf(arena, "%.*s/%.*s/%.*s%c%.*s", (int)name->host.size, name->host.data,
                        TEXT_ARGS(name->space), TEXT_ARGS(name->model), before_tag,
                        TEXT_ARGS(name->tag));
}

const char *ollama_name_short(Arena *arena, const OllamaName *name) {
    const char *whole = name_join(arena, name, ':');
    if (!whole || !text_equal_in_any_case(name->host, TEXT(OLLAMA_DEFAULT_HOST))) return whole;
    bool is_library = text_equal_in_any_case(name->space, TEXT(OLLAMA_DEFAULT_NAMESPACE));
    return whole + name->host.size + 1 + (is_library ? name->space.size + 1 : 0);
}

const char *ollama_manifest_path(Arena *arena, const char *store, const OllamaName *name) {
    const char *inside = name_join(arena, name, '/');
    return inside ? arena_printf(arena, "%s/manifests/%s", store, inside) : NULL;
}

// `folder` holds the choices for `part`, and `parts` has those before it.
static void store_walk(const char *folder, NamePart part, Text parts[PART_COUNT], Arena *arena,
                       Buffer *names) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        parts[part] = text_of(entries[i]->d_name);
        if (part_is_valid(part, parts[part]) &&
            snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name) < PATH_MAX) {
            names->failed |= !arena_keep(arena, &parts[part]);
            OllamaName name = {parts[0], parts[1], parts[2], parts[3]};
            if (part == PART_TAG) buffer_append(names, &name, sizeof name);
            if (part < PART_TAG) store_walk(path, part + 1, parts, arena, names);
        }
        free(entries[i]);
    }
    free(entries);
}

bool ollama_store_list(const char *store, Arena *arena, Buffer *names, Error *error) {
    const char *folder = arena_printf(arena, "%s/manifests", store);
    if (folder) store_walk(folder, PART_HOST, (Text[PART_COUNT]){0}, arena, names);
    return (folder && !names->failed) || error_memory(error);
}

bool ollama_store_find(const char *store, Arena *arena, OllamaName *name) {
    Buffer names = {0};
    ollama_store_list(store, arena, &names, &(Error){0});
    bool is_found = false;
    for (size_t i = 0; !is_found && i < BUFFER_COUNT(&names, OllamaName); i++) {
        const OllamaName *known = &BUFFER_ITEMS(&names, OllamaName)[i];
        is_found = text_equal_in_any_case(known->host, name->host) &&
                   text_equal_in_any_case(known->space, name->space) &&
                   text_equal_in_any_case(known->model, name->model) &&
                   text_equal_in_any_case(known->tag, name->tag);
        if (is_found) *name = *known;
    }
    buffer_free(&names);
    return is_found;
}

// ---- Manifests ----

static OllamaLayerKind layer_kind(Text media_type) {
    static const char *const TYPES[] = {
        [OLLAMA_LAYER_MODEL] = MEDIA_PREFIX "model",
        [OLLAMA_LAYER_PROJECTOR] = MEDIA_PREFIX "projector",
        [OLLAMA_LAYER_ADAPTER] = MEDIA_PREFIX "adapter",
        [OLLAMA_LAYER_DRAFT] = MEDIA_PREFIX "draft",
        [OLLAMA_LAYER_TENSOR] = MEDIA_PREFIX "tensor",
        [OLLAMA_LAYER_TEMPLATE] = MEDIA_PREFIX "template|" MEDIA_PREFIX "prompt",
        [OLLAMA_LAYER_SYSTEM] = MEDIA_PREFIX "system",
        [OLLAMA_LAYER_PARAMETERS] = MEDIA_PREFIX "params",
        [OLLAMA_LAYER_MESSAGES] = MEDIA_PREFIX "messages",
        [OLLAMA_LAYER_LICENSE] = MEDIA_PREFIX "license",
    };
    for (OllamaLayerKind kind = 0; kind < COUNT_OF(TYPES); kind++) {
        if (text_is_listed(media_type, TYPES[kind], '|')) return kind;
    }
    return OLLAMA_LAYER_OTHER;
}

static bool layer_parse(const Json *json, OllamaLayer *layer, Error *error) {
    static const int64_t MAX_LAYER_BYTES = INT64_C(1) << 48; // so that no sum overflows
    Text digest = json_text(json_get(json, "digest")), hash = digest;
    if (!text_is(text_take_until(&hash, ':'), "sha256") || hash.size != OLLAMA_HASH_SIZE - 1 ||
        strspn(hash.data, "0123456789abcdef") != hash.size)
        return error_set(error, ERROR_INVALID, "'%.*s' is not a SHA-256 digest", TEXT_ARGS(digest));
    int64_t size_bytes;
    if (!json_integer(json_get(json, "size"), &size_bytes) || size_bytes < 0 ||
        size_bytes > MAX_LAYER_BYTES)
        return error_set(error, ERROR_INVALID, "the layer %s has no valid size", digest.data);
    // A layer that was made from a file may have that file's path here.
    Text from = json_text(json_get(json, "from"));
    *layer = (OllamaLayer){layer_kind(json_text(json_get(json, "mediaType"))),
                           .size_bytes = (uint64_t)size_bytes,
                           .is_inherited = memchr(from.data, ':', from.size) &&
                                           ollama_name_parse(from, &(OllamaName){0}, &(Error){0})};
    memcpy(layer->hash, hash.data, hash.size);
    return true;
}

bool ollama_manifest_parse(Text source, Arena *arena, OllamaManifest *manifest, Error *error) {
    const Json *json = json_parse(arena, source, error);
    if (!json) return false;
    const Json *list = json_get(json, "layers"), *config = json_get(json, "config");
    bool has_config = json_text(json_get(config, "digest")).size;
    if (list ? list->kind != JSON_ARRAY : !has_config)
        return error_set(error, ERROR_INVALID, "the manifest has no list of layers");
    size_t listed_count = list ? list->count : 0;
    OllamaLayer *layers = ARENA_NEW(arena, OllamaLayer, listed_count + 1);
    if (!layers) return error_memory(error);
    *manifest = (OllamaManifest){layers, listed_count + has_config};
    for (size_t i = 0; i < manifest->layer_count; i++) {
        if (!layer_parse(i < listed_count ? &list->items[i] : config, &layers[i], error))
            return false;
        manifest->size_bytes += layers[i].size_bytes;
    }
    if (has_config) layers[listed_count].kind = OLLAMA_LAYER_CONFIG;
    uint8_t digest[SHA256_DIGEST_SIZE];
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, source.size, (const uint8_t *)source.data);
    sha256_digest(&hash, sizeof digest, digest);
    base16_encode_update(manifest->hash, sizeof digest, digest);
    return true;
}

bool ollama_manifest_read(const char *store, const OllamaName *name, Arena *arena,
                          OllamaManifest *manifest, Error *error) {
    const char *path = ollama_manifest_path(arena, store, name);
    if (!path) return error_memory(error);
    struct stat status;
    if (!stat(path, &status) && !S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID, "%s is not a file", path);
    Buffer source = {0};
    bool ok = buffer_read_file(&source, path, OLLAMA_MAX_MANIFEST_BYTES, error) &&
              (ollama_manifest_parse(buffer_text(&source), arena, manifest, error) ||
               error_prefix(error, "%s", path));
    buffer_free(&source);
    return ok;
}

const OllamaLayer *ollama_manifest_layer(const OllamaManifest *manifest, OllamaLayerKind kind) {
    for (size_t i = 0; i < manifest->layer_count; i++) {
        if (manifest->layers[i].kind == kind) return &manifest->layers[i];
    }
    return NULL;
}

const char *ollama_blob_path(Arena *arena, const char *store, const OllamaLayer *layer) {
    return arena_printf(arena, "%s/blobs/sha256-%s", store, layer->hash);
}

bool ollama_blob_check(const char *store, const OllamaLayer *layer, Error *error) {
    Arena arena = {0};
    const char *path = ollama_blob_path(&arena, store, layer);
    struct stat status;
    bool ok = (path || error_memory(error)) &&
              (!stat(path, &status) || error_errno(error, "cannot open %s", path)) &&
              ((S_ISREG(status.st_mode) && (uint64_t)status.st_size == layer->size_bytes) ||
               error_set(error, ERROR_INVALID, "%s is not a file of %" PRIu64 " bytes", path,
                         layer->size_bytes));
    arena_free(&arena);
    return ok;
}

// ---- Models ----

// Adds a line to `text`, if it has any.
static bool blob_read_text(const char *path, Arena *arena, Text *text, Error *error) {
    Buffer bytes = {0}, mended = {0};
    bool ok = buffer_read_file(&bytes, path, OLLAMA_MAX_TEXT_BYTES, error);
    buffer_append_text(&mended, *text);
    if (text->size) buffer_append_text(&mended, TEXT("\n"));
    buffer_append_utf8(&mended, buffer_text(&bytes));
    *text = buffer_text(&mended);
    ok = ok && ((!mended.failed && arena_keep(arena, text)) || error_memory(error));
    buffer_free(&bytes);
    buffer_free(&mended);
    return ok;
}

static bool blob_read_json(const char *path, JsonKind kind, Arena *arena, const Json **json,
                           Error *error) {
    Text text = TEXT("");
    if (!blob_read_text(path, arena, &text, error)) return false;
    if (!(*json = json_parse(arena, text, error))) return error_prefix(error, "%s", path);
    if ((*json)->kind == JSON_NULL) *json = NULL;
    return !*json || (*json)->kind == kind ||
           error_set(error, ERROR_INVALID, "%s is not %s", path, json_kind_name(kind));
}

static bool take_single(const char **member, const char *path, const char *what, Error *error) {
    if (*member) return error_set(error, ERROR_UNSUPPORTED, "it has more than one %s", what);
    *member = path;
    return true;
}

static bool model_add_layer(OllamaModel *model, OllamaLayerKind kind, const char *path,
                            Arena *arena, Error *error) {
    OllamaDetails *details = &model->details;
    switch (kind) {
    case OLLAMA_LAYER_MODEL: return take_single(&model->model, path, "file of weights", error);
    case OLLAMA_LAYER_ADAPTER: return take_single(&model->adapter, path, "adapter", error);
    case OLLAMA_LAYER_PROJECTOR: model->projector = model->projector ?: path; return true;
    case OLLAMA_LAYER_DRAFT: model->drafter = path; return true;
    case OLLAMA_LAYER_TEMPLATE:
        details->go_template.size = 0;
        return blob_read_text(path, arena, &details->go_template, error);
    case OLLAMA_LAYER_SYSTEM:
        details->system.size = 0;
        return blob_read_text(path, arena, &details->system, error);
    case OLLAMA_LAYER_LICENSE: return blob_read_text(path, arena, &details->license, error);
    case OLLAMA_LAYER_PARAMETERS:
        return blob_read_json(path, JSON_OBJECT, arena, &details->parameters, error);
    case OLLAMA_LAYER_MESSAGES:
        return blob_read_json(path, JSON_ARRAY, arena, &details->messages, error);
    case OLLAMA_LAYER_CONFIG:
        return blob_read_json(path, JSON_OBJECT, arena, &details->config, error);
    default: return true;
    }
}

static bool details_check(OllamaDetails *details, Error *error) {
    const Json *stops = details->stops = json_get(details->parameters, "stop");
    bool are_strings = !stops || stops->kind == JSON_ARRAY;
    for (size_t i = 0; are_strings && stops && i < stops->count; i++)
        are_strings = stops->items[i].kind == JSON_STRING;
    if (!are_strings) return error_set(error, ERROR_INVALID, "its stop is not a list of strings");
    for (size_t i = 0; details->messages && i < details->messages->count; i++) {
        if (!json_text(json_get(&details->messages->items[i], "role")).size)
            return error_set(error, ERROR_INVALID, "one of its messages has no role");
    }
    return true;
}

static bool model_check(const OllamaModel *model, const OllamaManifest *manifest, Error *error) {
    if (json_text(json_get(model->details.config, "remote_host")).size)
        return error_set(error, ERROR_UNSUPPORTED, "it runs in Ollama's cloud");
    if (!model->model && !ollama_manifest_layer(manifest, OLLAMA_LAYER_TENSOR))
        return error_set(error, ERROR_INVALID, "it has no weights");
    char magic[4] = {0};
    FILE *file = model->model ? fopen(model->model, "re") : NULL;
    if (model->model && !file) return error_errno(error, "cannot open %s", model->model);
    bool is_gguf = file && fread(magic, sizeof magic, 1, file) && !memcmp(magic, "GGUF", 4);
    if (file) fclose(file);
    return is_gguf || error_set(error, ERROR_UNSUPPORTED, "its weights are not in GGUF");
}

bool ollama_model_read(const char *store, const OllamaName *name, Arena *arena, OllamaModel *model,
                       Error *error) {
    const char *manifest_path = ollama_manifest_path(arena, store, name);
    if (!manifest_path) return error_memory(error);
    struct stat status; // taken first, so that a write meanwhile counts as a change
    if (stat(manifest_path, &status)) return error_errno(error, "cannot open %s", manifest_path);
    OllamaManifest manifest;
    if (!ollama_manifest_read(store, name, arena, &manifest, error)) return false;
    *model = (OllamaModel){
        .details = {arena_copy(arena, text_of(manifest.hash)), TEXT(""), TEXT(""), TEXT("")},
        .size_bytes = manifest.size_bytes,
        .modified = status.st_mtime,
        .manifest_path = manifest_path,
        .manifest_stamp = changes_stamp(&status)};
    if (!model->details.digest) return error_memory(error);
    for (size_t i = 0; i < manifest.layer_count; i++) {
        const OllamaLayer *layer = &manifest.layers[i];
        if (layer->kind == OLLAMA_LAYER_OTHER || layer->kind == OLLAMA_LAYER_TENSOR) continue;
        const char *path = ollama_blob_path(arena, store, layer);
        if (!path) return error_memory(error);
        if (!ollama_blob_check(store, layer, error) ||
            !model_add_layer(model, layer->kind, path, arena, error))
            return false;
    }
    const OllamaLayer *weights = ollama_manifest_layer(&manifest, OLLAMA_LAYER_MODEL);
    const OllamaLayer *template = ollama_manifest_layer(&manifest, OLLAMA_LAYER_TEMPLATE);
    model->details.replaces_template =
        weights && weights->is_inherited && template && !template->is_inherited;
    return model_check(model, &manifest, error) && details_check(&model->details, error);
}

bool ollama_model_has_changed(const OllamaModel *model) {
    struct stat status;
    return stat(model->manifest_path, &status) || changes_stamp(&status) != model->manifest_stamp;
}
