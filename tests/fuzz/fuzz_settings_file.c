#include <stdlib.h>
#include <unistd.h>

#include "base/common.h"
#include "config/catalog.h"
#include "config/command_line.h"
#include "tests/support/memory_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(bool holds) {
    if (!holds) abort();
}

static void check_entries(const Catalog *catalog) {
    for (size_t i = 0; i < catalog->entry_count; i++) {
        const CatalogEntry *entry = &catalog->entries[i];
        check(catalog_find(catalog, text_of(entry->name), &(Error){0}) == entry);
        check(!entry->settings.model != !entry->settings.hf_repo);
        check(entry->settings.context_size == 7);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    MemoryFile input = memory_file_create(data, size);
    // The flag keeps an input from naming a folder to list.
    char *arguments[] = {"pagoda", "--config", input.path, "--models-dir", "tests/fuzz", "-c", "7"};
    Settings settings;
    Error error = {0};
    check(command_line_read(&settings, (int)COUNT_OF(arguments), arguments, &error));
    Catalog *catalog = catalog_load(&settings, &error);
    if (catalog) check_entries(catalog);
    check(catalog || (error.kind && *error.message));
    catalog_release(catalog);
    close(input.descriptor);
    return 0;
}
