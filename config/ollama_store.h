// A store of models in Ollama's layout: Ollama's own, or the one that pagoda pulls into.
//
//   manifests/HOST/NAMESPACE/MODEL/TAG   JSON that lists a model's layers by their digests
//   blobs/sha256-HEX                     a layer: weights, a template, parameters and so on
//
// Names and digests are checked when they are parsed, so the paths made from them stay inside the
// store. Nothing here writes. Results live in the caller's arena. Any thread may call these.
#pragma once

#include "base/json.h"

#define OLLAMA_DEFAULT_HOST "registry.ollama.ai"
#define OLLAMA_DEFAULT_NAMESPACE "library"
#define OLLAMA_DEFAULT_TAG "latest"

enum {
    OLLAMA_MAX_STORES = 3,
    OLLAMA_MAX_MANIFEST_BYTES = 1 << 20,
    OLLAMA_MAX_TEXT_BYTES = 1 << 20, // of a layer that holds no weights
    OLLAMA_HASH_SIZE = 64 + 1,       // a SHA-256 in hex, with its NUL
};

// ---- Stores ----

// Where pagoda pulls to: $XDG_CACHE_HOME/pagoda/ollama, or ~/.cache/pagoda/ollama.
const char *ollama_store_own(Arena *arena, Error *error);
// Ollama's: `ollama_dir` unless it is NULL, or else $OLLAMA_MODELS, or else ~/.ollama/models and
// the Linux service's. Returns how many there are. They need not exist.
size_t ollama_store_others(const char *ollama_dir, Arena *arena,
                           const char *stores[OLLAMA_MAX_STORES - 1]);

// ---- Names ----

// Its texts borrow from what was parsed.
typedef struct {
    Text host, space, model, tag;
} OllamaName;

// Reads [[HOST/]NAMESPACE/]MODEL[:TAG], and fills in the defaults.
bool ollama_name_parse(Text text, OllamaName *name, Error *error);
// As `ollama list` shows it: with its tag, but without a default host or namespace. NULL if memory
// runs out, as for the paths below.
const char *ollama_name_short(Arena *arena, const OllamaName *name);
// Appends an OllamaName for each manifest, in order. A store that is not there has none.
bool ollama_store_list(const char *store, Arena *arena, Buffer *names, Error *error);
// Names match in any letter case. If the store has `name`, this gives it the store's spelling.
bool ollama_store_find(const char *store, Arena *arena, OllamaName *name);
const char *ollama_manifest_path(Arena *arena, const char *store, const OllamaName *name);

// ---- Manifests ----

typedef enum {
    OLLAMA_LAYER_OTHER,
    OLLAMA_LAYER_CONFIG,
    OLLAMA_LAYER_MODEL,
    OLLAMA_LAYER_PROJECTOR,
    OLLAMA_LAYER_ADAPTER,
    OLLAMA_LAYER_DRAFT,
    OLLAMA_LAYER_TENSOR, // of a model that is not in GGUF
    OLLAMA_LAYER_TEMPLATE,
    OLLAMA_LAYER_SYSTEM,
    OLLAMA_LAYER_PARAMETERS,
    OLLAMA_LAYER_MESSAGES,
    OLLAMA_LAYER_LICENSE,
} OllamaLayerKind;

typedef struct {
    OllamaLayerKind kind;
    char hash[OLLAMA_HASH_SIZE]; // its digest, after "sha256:"
    uint64_t size_bytes;
    bool is_inherited; // from the model that its Modelfile names after FROM
} OllamaLayer;

typedef struct {
    const OllamaLayer *layers; // the config is one of them
    size_t layer_count;
    char hash[OLLAMA_HASH_SIZE]; // of the manifest itself, which is the model's ID
    uint64_t size_bytes;         // of all layers
} OllamaManifest;

bool ollama_manifest_parse(Text source, Arena *arena, OllamaManifest *manifest, Error *error);
// ERROR_NOT_FOUND if the store has no such model.
bool ollama_manifest_read(const char *store, const OllamaName *name, Arena *arena,
                          OllamaManifest *manifest, Error *error);
// The first of that kind, or NULL.
const OllamaLayer *ollama_manifest_layer(const OllamaManifest *manifest, OllamaLayerKind kind);
const char *ollama_blob_path(Arena *arena, const char *store, const OllamaLayer *layer);
// Whether the blob is there, with the size that the manifest says. Its bytes are not read.
bool ollama_blob_check(const char *store, const OllamaLayer *layer, Error *error);

// ---- Models ----

// What a model has beside its weights. All is empty or NULL unless a layer has it.
typedef struct {
    const char *digest; // of the manifest, in hex
    Text system, go_template, license;
    const Json *parameters; // an object
    const Json *stops;      // its member "stop": an array of strings
    const Json *messages;   // an array of objects, each with a role and a content
    const Json *config;     // an object: model_family, model_type, file_type, renderer and so on
    bool replaces_template; // it has another model's weights, and a template of its own
} OllamaDetails;

typedef struct {
    const char *model, *projector, *adapter, *drafter; // paths; all but the first may be NULL
    OllamaDetails details;
    uint64_t size_bytes;
    int64_t modified; // Unix time
    const char *manifest_path;
    uint64_t manifest_stamp; // as in changes.h
} OllamaModel;

// Fails for one that is damaged or partial; with ERROR_UNSUPPORTED if it runs in Ollama's cloud, or
// is not in GGUF.
bool ollama_model_read(const char *store, const OllamaName *name, Arena *arena, OllamaModel *model,
                       Error *error);
// Whether its manifest has been written or removed since it was read.
bool ollama_model_has_changed(const OllamaModel *model);
