// Which of a catalog's entries a name means.
#include "base/common.h"
#include "config/catalog.h"

CatalogEntry *catalog_entry_named(const Catalog *catalog, Text name) {
    CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->entry_list, CatalogEntry); i++) {
        if (text_equal_in_any_case(text_of(entries[i].name), name)) return &entries[i];
    }
    return NULL;
}

static Text without_default_tag(Text name) {
    Text tag = TEXT(":" OLLAMA_DEFAULT_TAG);
    bool has_tag = name.size > tag.size &&
                   text_equal_in_any_case(text_slice(name, name.size - tag.size, name.size), tag);
    return text_slice(name, 0, name.size - (has_tag ? tag.size : 0));
}

// `reference` is all zero if the name is none.
static int entry_fit(const CatalogEntry *entry, Text name, const ModelReference *reference) {
    Text own = without_default_tag(text_of(entry->name));
    if (text_equal_in_any_case(own, without_default_tag(name))) return INT_MAX;
    if (*reference->ollama_name &&
        text_equal_in_any_case(own, without_default_tag(text_of(reference->ollama_name))))
        return INT_MAX - 1;
    if (reference->fits_hub && text_equal_in_any_case(own, text_of(reference->hub_name)))
        return INT_MAX - 2;
    return entry->parent || entry->ollama ? 0 : download_fit(reference, entry->name, entry->path);
}

const CatalogEntry *catalog_match(const Catalog *catalog, Text name) {
    const CatalogEntry *best = catalog_entry_named(catalog, name);
    if (best) return best;
    ModelReference reference;
    if (!model_reference_parse(name, &reference, &(Error){0})) reference = (ModelReference){0};
    int best_fit = 0;
    const CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->entry_list, CatalogEntry); i++) {
        int fit = entry_fit(&entries[i], name, &reference);
        if (fit > best_fit) best_fit = fit, best = &entries[i];
    }
    return best;
}

bool catalog_may_be_stale_for(const Catalog *catalog, Text name) {
    if (!catalog->entry_count) return true;
    const CatalogEntry *entry = name.size ? catalog_match(catalog, name) : catalog->entries;
    return !entry || (entry->ollama && ollama_model_has_changed(entry->ollama));
}

const CatalogEntry *catalog_find(const Catalog *catalog, Text name, Error *error) {
    enum { LIST_BYTES = 320, NAME_BYTES = 100 }; // so that the sentence fits an error
    const CatalogEntry *entry = catalog_match(catalog, name);
    if (entry) return entry;
    if (name.size ? catalog->takes_any_name : catalog->has_default) return catalog->entries;
    Buffer list = {0};
    size_t count = 0;
    for (; count < catalog->entry_count &&
           list.size + strlen(catalog->entries[count].name) < LIST_BYTES;
         count++)
        buffer_printf(&list, "%s%s", count ? ", " : "", catalog->entries[count].name);
    if (count < catalog->entry_count)
        buffer_printf(&list, " and %zu more, which /v1/models lists", catalog->entry_count - count);
    const char *known = count ? buffer_text(&list).data : "none";
    if (name.size) {
        error_set(error, ERROR_NOT_FOUND, "there is no model '%.*s'; the models are %s",
                  (int)MIN(name.size, NAME_BYTES), name.data, known);
    } else {
        error_set(error, ERROR_INVALID, "name a model; the models are %s", known);
    }
    buffer_free(&list);
    return NULL;
}
