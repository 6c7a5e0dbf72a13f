// The catalog: the names that a server answers to, each with its settings. It is made from the
// command line, the settings file and the models folder.
//
// A catalog never changes, so any thread may read it. One thread loads, retains and releases.
#pragma once

#include "config/settings.h"

enum { CATALOG_MAX_ENTRIES = 1024, CATALOG_MAX_NAME_BYTES = 255 };

typedef struct {
    const char *name;
    Settings settings;              // of which `model` or `hf_repo` is set
    const Json *template_variables; // an object, or NULL
    int line_number;                // of its section in the settings file, or 0
    // For the name of an adapter: which of its model's it is, counted from 1, and that model's
    // name.
    int adapter;
    const char *parent;
    const char *first_name; // for the further names in a list of aliases, or NULL
    Companions companions;  // those that the models folder has for it
    bool gives_way;         // found deep in the models folder: any other model may take its name
} CatalogEntry;

typedef struct {
    Settings settings; // the server's
    const CatalogEntry *entries;
    size_t entry_count;
    size_t model_count; // so many come first; the rest are their further aliases, then adapters
    bool is_lone;       // one model was named, and there is no list that could name another

    Arena arena;
    Buffer entry_list;
    bool keeps_commas; // an alias in the settings file is one name, and no list
    int reference_count;
} Catalog;

// `command_line` must outlive the catalog, which starts with one reference.
Catalog *catalog_load(const Settings *command_line, Error *error);
Catalog *catalog_retain(Catalog *catalog);
void catalog_release(Catalog *catalog);

// Names match in any letter case. A single model needs no name, and without adapters it takes any.
// ERROR_NOT_FOUND lists the known ones.
const CatalogEntry *catalog_find(const Catalog *catalog, Text name, Error *error);
