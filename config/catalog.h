// The catalog: the names that a server answers to, each with its settings. It is made from the
// command line, the settings file, the models folder and what has been downloaded.
//
// A catalog never changes, so any thread may read or rescan it. One thread retains and releases.
#pragma once

#include "config/settings.h"

enum { CATALOG_MAX_ENTRIES = 1024, CATALOG_MAX_NAME_BYTES = 255 };

// Where a model's files are.
typedef enum {
    ORIGIN_PATH,          // at a path that the user gave
    ORIGIN_FOLDER,        // in the models folder
    ORIGIN_HUB,           // in the Hugging Face cache, or still on a hub
    ORIGIN_LLAMA_CACHE,   // in the cache of older versions of llama.cpp
    ORIGIN_OLLAMA,        // in Ollama's store
    ORIGIN_OLLAMA_PULLED, // in pagoda's own store of that layout
} ModelOrigin;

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

    ModelOrigin origin;
    const char *path;    // its file or folder; NULL until it is downloaded
    uint64_t size_bytes; // of its files
    int64_t modified;    // Unix time

    // For a model from a store of Ollama's layout, as OllamaDetails has them. Its parameters are in
    // `settings` too, where no flag beats them. Other models have NULL and empty texts.
    const char *digest;
    Text system, go_template, license;
    const Json *parameters, *stops, *messages, *config;
} CatalogEntry;

typedef struct {
    Settings settings; // the server's
    const CatalogEntry *entries;
    size_t entry_count;
    size_t model_count; // so many come first; the rest are their further aliases, then adapters
    bool is_lone;       // one model was named, and there is no list that could name another

    const Settings *command_line;
    Arena arena;
    Buffer lines; // of the settings file
    Buffer entry_list;
    bool keeps_commas; // an alias in the settings file is one name, and no list
    int reference_count;
} Catalog;

// `command_line` must outlive the catalog, which starts with one reference.
Catalog *catalog_load(const Settings *command_line, Error *error);
// A new one, with the models that are there now. The settings file is not read again.
Catalog *catalog_rescan(const Catalog *catalog, Error *error);
Catalog *catalog_retain(Catalog *catalog);
void catalog_release(Catalog *catalog);

// Names match in any letter case. A single model needs no name, and without adapters it takes any.
// ERROR_NOT_FOUND lists the known ones.
const CatalogEntry *catalog_find(const Catalog *catalog, Text name, Error *error);
