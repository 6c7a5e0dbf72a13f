#include "server/routes/audio_models.h"

// "whisper-1", and those like "gpt-4o-mini-transcribe-2025-12-15".
static bool is_openais(Text name) {
    Text mark = TEXT("-transcribe");
    return text_is(name, "whisper-1") || (text_starts_with(name, TEXT("gpt-")) &&
                                          memmem(name.data, name.size, mark.data, mark.size));
}

const CatalogEntry *audio_models_find(const Catalog *catalog, Text name, Error *error) {
    bool is_any = !name.size || is_openais(name) || catalog->takes_any_name;
    if (!is_any || catalog_match(catalog, name)) return catalog_find(catalog, name, error);
    if (catalog->has_default && catalog->entries->hears) return catalog->entries;
    const CatalogEntry *only = NULL;
    for (const CatalogEntry *entry = catalog->entries;
         entry < catalog->entries + catalog->model_count; entry++) {
        if (!entry->hears || (only && catalog_entries_load_alike(only, entry))) continue;
        if (only) {
            error_set(error, name.size ? ERROR_NOT_FOUND : ERROR_INVALID,
                      "name one of the models for speech, such as %s or %s", only->name,
                      entry->name);
            return NULL;
        }
        only = entry;
    }
    return only ?: catalog_find(catalog, name, error);
}

bool audio_models_may_be_stale_for(const Catalog *catalog, Text name) {
    if (name.size && !is_openais(name)) return catalog_may_be_stale_for(catalog, name);
    const CatalogEntry *entry = audio_models_find(catalog, name, &(Error){0});
    return !entry || !entry->hears;
}
