#include "engine/model/config/convention.h"

static void merge_rows(const Name *rows, Name *found) {
    for (const Name *row = rows; row && row->name; row++) {
        if (!text_is_listed(text_of(found->name), row->name, '|')) continue;
        found->spellings = found->spellings ?: row->spellings;
        found->storage |= row->storage;
    }
}

const char *convention_key(const Convention *convention, const char *key) {
    Name found = {key};
    for (; convention; convention = convention->base) merge_rows(convention->keys, &found);
    return found.spellings ?: key;
}

Name convention_tensor(const Convention *convention, const char *name) {
    Name found = {name};
    for (; convention; convention = convention->base) merge_rows(convention->tensors, &found);
    found.spellings = found.spellings ?: name;
    return found;
}

const char *convention_model_prefix(const Convention *convention) {
    while (!convention->model_prefix) convention = convention->base;
    return convention->model_prefix;
}

const char *convention_layer_prefix(const Convention *convention) {
    while (!convention->layer_prefix) convention = convention->base;
    return convention->layer_prefix;
}

static const Default *find_default(const Default *rows, const char *key) {
    for (const Default *row = rows; row && row->key; row++) {
        if (!strcmp(row->key, key)) return row;
    }
    return NULL;
}

const Default *convention_default(const Convention *convention, const char *key, bool is_part) {
    const Default *found = NULL;
    for (; convention && !found; convention = convention->base) {
        found = find_default(convention->defaults, key);
        if (!found && is_part) found = find_default(convention->part_defaults, key);
    }
    return found;
}

bool convention_ignores(const Convention *convention, Text key) {
    while (convention && !text_is_listed(key, convention->ignored_keys, '|'))
        convention = convention->base;
    return convention != NULL;
}
