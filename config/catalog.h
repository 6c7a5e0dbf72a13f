// The catalog: the names that a server answers to, each with its settings. It is made from the
// command line, the settings file, the models folder and what has been downloaded.
//
// A catalog never changes, so any thread may read or rescan it. One thread retains and releases.
#pragma once

#include "config/downloaded.h"
#include "config/settings.h"

enum { CATALOG_MAX_ENTRIES = 1024, CATALOG_MAX_NAME_BYTES = 255 };

typedef struct {
    const char *name;
    Settings settings;              // of which `model` or `hf_repo` is set
    const Json *template_variables; // an object, or NULL
    int line_number;                // of its section in the settings file, or 0
    // For the name of an adapter: which of its model's it is, counted from 1, and that model's
    // name. A model that has an adapter with no name, or one of Ollama's as a layer, has no parent.
    int adapter;
    const char *parent;
    const char *first_name; // for the further names in a list of aliases, or NULL
    Companions companions;  // those that the models folder has for it
    bool gives_way;         // found deep in the models folder: any other model may take its name

    ModelOrigin origin;
    bool is_found;       // in a folder or a cache, and not named by the user
    bool is_pulled;      // it is served only because it was pulled through this server
    const char *path;    // its file or folder; NULL until it is downloaded
    uint64_t size_bytes; // of its files
    int64_t modified;    // Unix time
    bool hears; // it turns speech into text; until it is downloaded, its repository's name tells

    // For a model from a store of Ollama's layout, as OllamaDetails has them. Its parameters are in
    // `settings` too, where no flag beats them. Other models have NULL and empty texts.
    const OllamaModel *ollama;
    bool limits_context; // its context is num_ctx, or the model's own if that is shorter
    bool replaces_template;
    const char *digest;
    Text system, go_template, license;
    const Json *parameters, *stops, *messages, *config;
} CatalogEntry;

typedef struct Catalog {
    Settings settings; // the server's
    const CatalogEntry *entries;
    size_t entry_count;
    size_t model_count;  // so many come first; the rest are their further aliases, then adapters
    bool is_lone;        // one model was named, and there is no list that could name another
    bool has_default;    // the first needs no name: any others were pulled, or found and hear
    bool takes_any_name; // it also answers to names that mean no entry
    bool finds_models;   // a rescan may find new ones
    bool may_change;     // a rescan may find that, or that a download has come or gone

    const Settings *command_line;
    Arena arena;
    Buffer lines;                   // of the settings file
    Buffer warnings;                // a `const char *` for each thing that was left out
    const struct Catalog *previous; // while a rescan fills it
    Buffer entry_list;
    bool keeps_commas; // an alias in the settings file is one name, and no list
    int reference_count;
} Catalog;

// `command_line` must outlive the catalog, which starts with one reference.
Catalog *catalog_load(const Settings *command_line, Error *error);
// A new one from the same command line, which keeps the pulled models.
Catalog *catalog_reload(const Catalog *catalog, Error *error);
// The same, but the settings file is not read again, and no warning is logged. `pulled` is NULL, or
// names a download that is to be served from now on.
Catalog *catalog_rescan(const Catalog *catalog, const char *pulled, Error *error);
// Logs those that `known`, which may be NULL, does not have, and returns their number.
size_t catalog_log_warnings(const Catalog *catalog, const Catalog *known);
Catalog *catalog_retain(Catalog *catalog);
void catalog_release(Catalog *catalog);

// Whether one loaded model can serve both.
bool catalog_entries_load_alike(const CatalogEntry *first, const CatalogEntry *second);

// The entry with just that name, in any letter case; or NULL.
CatalogEntry *catalog_entry_named(const Catalog *catalog, Text name);
// Or else the one that the name means: with or without ":latest", or as model_reference.h reads it.
const CatalogEntry *catalog_match(const Catalog *catalog, Text name);
// Whether a rescan may give the name another meaning: it has none, or its manifest has changed.
// This asks the disk.
bool catalog_may_be_stale_for(const Catalog *catalog, Text name);
// What catalog_match finds, or else the default, if that takes the name. ERROR_NOT_FOUND lists the
// known ones.
const CatalogEntry *catalog_find(const Catalog *catalog, Text name, Error *error);
