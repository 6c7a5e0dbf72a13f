// Reads any bytes as a manifest of Ollama's, and as a model's name. No path that is made from
// either may leave its folder.
#include <stdlib.h>

#include "config/ollama_store.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_path(const char *path, size_t depth) {
    size_t slash_count = 0;
    for (const char *at = path; *at; at++) slash_count += *at == '/';
    if (slash_count != depth || strstr(path, "/.") || strstr(path, "//")) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text text = {(const char *)data, size};
    Arena arena = {0};
    Error error;
    OllamaManifest manifest;
    bool is_manifest = ollama_manifest_parse(text, &arena, &manifest, &error);
    for (size_t i = 0; is_manifest && i < manifest.layer_count; i++)
        check_path(ollama_blob_path(&arena, "store", &manifest.layers[i]), 2);
    OllamaName name;
    if (ollama_name_parse(text, &name, &error))
        check_path(ollama_manifest_path(&arena, "store", &name), 5);
    arena_free(&arena);
    return 0;
}
