#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/common.h"
#include "config/catalog.h"
#include "config/command_line.h"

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
    int file = memfd_create("settings", 0);
    check(write(file, data, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    // The flag keeps an input from naming a folder to list.
    char *arguments[] = {"pagoda", "--config", path, "--models-dir", "tests/fuzz", "-c", "7"};
    Settings settings;
    Error error = {0};
    check(command_line_read(&settings, (int)COUNT_OF(arguments), arguments, &error));
    Catalog *catalog = catalog_load(&settings, &error);
    if (catalog) check_entries(catalog);
    check(catalog || (error.kind && *error.message));
    catalog_release(catalog);
    close(file);
    return 0;
}
