#include "config/catalog.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/common.h"
#include "base/log.h"
#include "config/adapter_list.h"
#include "config/catalog_entries.h"
#include "config/file.h"
#include "config/names.h"
#include "config/values.h"

// ---- Entries ----

// The result is valid until the next is added.
static CatalogEntry *catalog_add(Catalog *catalog, Text name, const ModelSource *source,
                                 Error *error) {
    CatalogEntry *entry = NULL;
    CatalogEntry *twin = catalog_entry_named(catalog, name);
    if (twin && twin->gives_way) {
        entry = twin;
        *entry = (CatalogEntry){twin->name, catalog->settings};
    } else if (twin) {
        error_set(error, ERROR_INVALID, "two models have the name '%s': %s and %s", twin->name,
                  twin->settings.model ? twin->settings.model : twin->settings.hf_repo,
                  source->model ? source->model : source->hf_repo);
    } else if (!name.size || name.size > CATALOG_MAX_NAME_BYTES) {
        error_set(error, ERROR_INVALID, "a model's name must have from 1 to %d bytes",
                  CATALOG_MAX_NAME_BYTES);
    } else if (BUFFER_COUNT(&catalog->entry_list, CatalogEntry) == CATALOG_MAX_ENTRIES) {
        error_set(error, ERROR_INVALID, "there are more than %d models", CATALOG_MAX_ENTRIES);
    } else {
        const char *copy = arena_copy(&catalog->arena, name);
        entry = copy ? buffer_extend(&catalog->entry_list, sizeof *entry) : NULL;
        if (!entry) error_memory(error);
        if (entry) *entry = (CatalogEntry){copy, catalog->settings};
    }
    if (!entry) return NULL;
    entry->settings.model = source->model;
    entry->settings.hf_repo = source->hf_repo;
    entry->settings.adapters = source->adapters;
    entry->settings.mmproj = source->mmproj;
    entry->settings.draft = source->draft;
    if (source->pooling) entry->settings.pooling = source->pooling;
    return entry;
}

// The repository, or the last part of the path.
static Text source_name(const ModelSource *source) {
    if (source->hf_repo) return text_of(source->hf_repo);
    Text path = text_of(source->model);
    while (path.size > 1 && text_ends_with(path, TEXT("/"))) path.size--;
    const char *slash = memrchr(path.data, '/', path.size - 1);
    return slash ? text_slice(path, (size_t)(slash + 1 - path.data), path.size) : path;
}

// ---- Aliases ----

// Adds each name in a list such as "chat,code". `*first_name` is NULL until the model has one.
static bool catalog_add_aliases(Catalog *catalog, const char *list, bool is_in_file,
                                const ModelSource *source, const char **first_name, Error *error) {
    bool is_whole = is_in_file && catalog->keeps_commas;
    for (Text rest = text_of(list); rest.size;) {
        Text name = text_take_until(&rest, is_whole ? '\0' : ',');
        if (!is_whole) name = text_trim(name);
        const CatalogEntry *twin = catalog_entry_named(catalog, name);
        if (!name.size || (twin && (twin->first_name ?: twin->name) == *first_name)) continue;
        CatalogEntry *entry = catalog_add(catalog, name, source, error);
        if (!entry) return false;
        entry->first_name = *first_name;
        *first_name = *first_name ?: entry->name;
    }
    return *first_name || error_set(error, ERROR_INVALID, "the alias '%.80s' has no name", list);
}

// The entry that holds the settings for a name, or NULL.
static CatalogEntry *catalog_model_named(const Catalog *catalog, const char *name) {
    CatalogEntry *entry = catalog_entry_named(catalog, text_of(name));
    return entry && entry->first_name ? catalog_entry_named(catalog, text_of(entry->first_name))
                                      : entry;
}

// A model of a later rank changes nothing for the clients of the others: it is listed after them,
// and an only model before it stays the default.
typedef enum { RANK_MAIN, RANK_FOUND_FOR_SPEECH, RANK_PULLED, RANK_COUNT } Rank;

static Rank entry_rank(const CatalogEntry *entry) {
    if (entry->is_pulled) return RANK_PULLED;
    return entry->is_found && entry->hears ? RANK_FOUND_FOR_SPEECH : RANK_MAIN;
}

// Orders the models by rank, moves the further aliases behind them, and gives each its model's
// final settings.
static bool catalog_finish_aliases(Catalog *catalog, Error *error) {
    const CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    size_t count = BUFFER_COUNT(&catalog->entry_list, CatalogEntry);
    Buffer ordered = {0};
    for (Rank rank = 0; rank < RANK_COUNT; rank++) {
        for (size_t i = 0; i < count; i++) {
            if (!entries[i].first_name && entry_rank(&entries[i]) == rank)
                buffer_append(&ordered, &entries[i], sizeof *entries);
        }
    }
    catalog->model_count = BUFFER_COUNT(&ordered, CatalogEntry);
    for (size_t i = 0; i < count; i++) {
        if (!entries[i].first_name) continue;
        CatalogEntry alias = *catalog_model_named(catalog, entries[i].name);
        alias.first_name = alias.name;
        alias.name = entries[i].name;
        buffer_append(&ordered, &alias, sizeof alias);
    }
    buffer_free(&catalog->entry_list);
    catalog->entry_list = ordered;
    return !ordered.failed || error_memory(error);
}

// ---- Flags and variables ----

// Ends a list of adapters, which then lasts as long as the catalog.
static const char *catalog_keep_list(Catalog *catalog, Buffer *list) {
    const char *copy = list->failed ? NULL : arena_copy(&catalog->arena, buffer_text(list));
    buffer_free(list);
    return copy;
}

static bool catalog_add_source(Catalog *catalog, ModelSource source, int index, Error *error) {
    const Settings *settings = &catalog->settings;
    Buffer list = {0};
    for (int i = 0; i < settings->adapter_flag_count; i++) {
        if (settings->adapter_flags[i].source == index)
            buffer_printf(&list, "%s%s", list.size ? "," : "", settings->adapter_flags[i].list);
    }
    if ((list.size || list.failed) && !(source.adapters = catalog_keep_list(catalog, &list)))
        return error_memory(error);
    if (!source.alias) return catalog_add(catalog, source_name(&source), &source, error);
    // A single model has the names of every --alias.
    const char *first_name = NULL;
    for (int i = 0; settings->source_count <= 1 && i < settings->alias_count; i++) {
        if (!catalog_add_aliases(catalog, settings->sources[i].alias, false, &source, &first_name,
                                 error))
            return false;
    }
    return catalog_add_aliases(catalog, source.alias, !settings->alias_count, &source, &first_name,
                               error);
}

static bool catalog_add_sources(Catalog *catalog, Error *error) {
    const Settings *settings = &catalog->settings;
    ModelSource single = {settings->model,    settings->hf_repo,          settings->alias,
                          settings->adapters, .mmproj = settings->mmproj, .draft = settings->draft};
    if (single.model || single.hf_repo) return catalog_add_source(catalog, single, 0, error);
    if (single.adapters && !(settings->adapter_flag_count && settings->source_count))
        return error_set(error, ERROR_INVALID,
                         "lora needs a single model or hf-repo beside it, or a model's section");
    if (single.mmproj)
        return error_set(error, ERROR_INVALID,
                         "mmproj needs a single model or hf-repo beside it, or a model's section");
    if (draft_is_named(single.draft) && !catalog->previous)
        log_warning("the drafter %s is not used: it needs a single model or hf-repo beside it, or "
                    "a model's section",
                    single.draft.path ?: single.draft.hf_repo);
    if (single.alias)
        return error_set(error, ERROR_INVALID,
                         "the alias '%.80s' needs a single model or hf-repo beside it",
                         single.alias);
    for (int i = 0; i < settings->source_count; i++) {
        if (!catalog_add_source(catalog, settings->sources[i], i, error)) return false;
    }
    return true;
}

// ---- Adapters ----

static bool catalog_add_adapter(Catalog *catalog, CatalogEntry base, AdapterName item, int number,
                                Error *error) {
    if (!item.path.size)
        return error_set(error, ERROR_INVALID, "the adapter '%.*s' of %s has no path",
                         TEXT_ARGS(item.name), base.name);
    if (number > MAX_ADAPTERS)
        return error_set(error, ERROR_INVALID, "%s has more than %d adapters", base.name,
                         MAX_ADAPTERS);
    if (!item.name.size) return true;
    catalog->takes_any_name = false;
    const CatalogEntry *twin = catalog_entry_named(catalog, item.name);
    // A model's further names have its list too.
    if (twin && twin->adapter == number && twin->settings.adapters == base.settings.adapters)
        return true;
    if (twin)
        return error_set(error, ERROR_INVALID, "the name '%s' of an adapter is taken", twin->name);
    CatalogEntry *entry = catalog_add(catalog, item.name, &(ModelSource){0}, error);
    if (!entry) return false;
    base.parent = base.name;
    base.name = entry->name;
    base.adapter = number;
    *entry = base;
    return true;
}

// As in llama-server, an adapter with no name applies to the model under its own names.
static bool entry_apply_unnamed_adapter(CatalogEntry *entry, Error *error) {
    if (entry->adapter || entry->settings.adapters_start_off) return true;
    int number = 1;
    for (Text rest = text_of(entry->settings.adapters ?: ""); rest.size; number++) {
        AdapterName item = adapter_list_take(&rest);
        if (item.name.size || item.scale == 0) continue;
        if (entry->adapter)
            return error_set(error, ERROR_UNSUPPORTED,
                             "only one adapter applies at a time, and %s has several with no name; "
                             "give them as NAME=PATH, or use --lora-init-without-apply",
                             entry->name);
        entry->adapter = number;
    }
    return true;
}

static bool catalog_add_adapters(Catalog *catalog, Error *error) {
    for (size_t i = 0; catalog->entry_list.data && i < catalog->model_count; i++) {
        CatalogEntry base = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry)[i];
        if (base.adapter) continue; // it is a layer of the model, with no name of its own
        int number = 0;
        for (Text rest = text_of(base.settings.adapters ?: ""); rest.size;) {
            if (!catalog_add_adapter(catalog, base, adapter_list_take(&rest), ++number, error))
                return false;
        }
    }
    CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->entry_list, CatalogEntry); i++) {
        if (!entry_apply_unnamed_adapter(&entries[i], error)) return false;
    }
    return true;
}

// ---- The models folder, and downloads ----

static void entry_take_found(CatalogEntry *entry, const FoundModel *found) {
    entry->settings.model = entry->path = found->path;
    entry->settings.hf_repo = NULL;
    entry->companions = found->companions;
    entry->origin = found->origin;
    entry->ollama = found->ollama;
}

// What lies deep in a folder that other programs fill must not stop the start, and nothing that is
// found may stop a rescan.
static bool catalog_add_found(Catalog *catalog, const FoundModel *found, Error *error) {
    if (found->warning) return catalog_warn(catalog, found->warning, error);
    Text name = text_of(found->name);
    ModelSource source = {found->path};
    if (found->is_nested && catalog_entry_named(catalog, name)) return true;
    CatalogEntry *entry = catalog_add(catalog, name, &source, error);
    if (entry) {
        entry->is_found = true;
        entry->gives_way = found->is_nested;
        entry_take_found(entry, found);
    }
    if (entry || !(found->is_nested || catalog->previous) || error->kind == ERROR_MEMORY)
        return entry;
    return catalog_warn(
        catalog, arena_printf(&catalog->arena, "%s is not listed: %s", found->path, error->message),
        error);
}

static bool catalog_add_all_found(Catalog *catalog, Error *error) {
    const Settings *settings = &catalog->settings;
    const char *folder = settings->models_dir;
    Arena *arena = &catalog->arena;
    Buffer found = {0};
    bool ok = !folder || (model_folder_scan(folder, arena, &found, error) &&
                          downloads_list_store(folder, ORIGIN_OLLAMA, arena, &found, error));
    if (ok && settings->serves_downloads)
        ok = downloads_list(settings->ollama_dir, arena, &found, error);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&found, FoundModel); i++)
        ok = catalog_add_found(catalog, &BUFFER_ITEMS(&found, FoundModel)[i], error);
    buffer_free(&found);
    return ok;
}

// A model of the hub keeps its reference, since its download also looks for companions.
static void catalog_locate_references(Catalog *catalog) {
    CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->entry_list, CatalogEntry); i++) {
        CatalogEntry *entry = &entries[i];
        entry->path = entry->settings.model;
        if (!entry->settings.hf_repo) continue;
        entry->origin = ORIGIN_HUB;
        catalog->may_change = true;
        FoundModel found;
        if (!downloads_find(entry->settings.hf_repo, catalog->settings.ollama_dir, &catalog->arena,
                            &found, &(Error){0}))
            continue;
        entry->path = found.path;
        if (found.ollama) entry_take_found(entry, &found);
    }
}

// Beside a single model, the flags that describe a model were meant for that one alone.
static void entry_mark_pulled(CatalogEntry *entry, bool is_beside_lone) {
    entry->is_pulled = true;
    if (!is_beside_lone) return;
    Settings *settings = &entry->settings;
    settings->chat_template = settings->chat_template_file = settings->pooling = NULL;
    *settings->overrides = 0;
}

// One that is gone is forgotten, even if Ollama's own store has a model of that name.
static bool catalog_add_pulled(Catalog *catalog, const char *typed, Error *error) {
    FoundModel found;
    if (!downloads_find(typed, catalog->settings.ollama_dir, &catalog->arena, &found, error))
        return error->kind != ERROR_MEMORY;
    if (found.origin == ORIGIN_OLLAMA || catalog_match(catalog, text_of(found.name))) return true;
    size_t count = BUFFER_COUNT(&catalog->entry_list, CatalogEntry);
    if (!catalog_add_found(catalog, &found, error)) return false;
    if (count == BUFFER_COUNT(&catalog->entry_list, CatalogEntry)) return true;
    entry_mark_pulled(&BUFFER_ITEMS(&catalog->entry_list, CatalogEntry)[count], catalog->is_lone);
    catalog->may_change = true;
    return true;
}

static bool catalog_add_all_pulled(Catalog *catalog, const Catalog *earlier, const char *pulled,
                                   Error *error) {
    for (size_t i = 0; earlier && i < earlier->model_count; i++) {
        const CatalogEntry *entry = &earlier->entries[i];
        if (entry->is_pulled && !catalog_add_pulled(catalog, entry->name, error)) return false;
    }
    return !pulled || catalog_add_pulled(catalog, pulled, error);
}

// ---- The settings file ----

// A path starts at the file's own folder, or with "~/" at the user's.
static const char *catalog_resolve(Catalog *catalog, const char *path) {
    const char *file = catalog->settings.config_file, *slash = strrchr(file, '/');
    const char *home = getenv("HOME");
    if (home && text_starts_with(text_of(path), TEXT("~/")))
        return arena_printf(&catalog->arena, "%s%s", home, path + 1);
    if (!slash || !*path || *path == '/') return path;
    return arena_printf(&catalog->arena, "%.*s/%s", (int)(slash - file), file, path);
}

static const char *catalog_resolve_adapters(Catalog *catalog, const char *given) {
    Buffer list = {0};
    for (Text rest = text_of(given); rest.size;) {
        AdapterName item = adapter_list_take(&rest);
        const char *path = arena_copy(&catalog->arena, item.path);
        if (path) path = catalog_resolve(catalog, path);
        list.failed |= !path;
        buffer_printf(&list, "%s", list.size ? "," : "");
        buffer_append_text(&list, item.name);
        buffer_printf(&list, "%s%s", item.scale == 1 ? "=" : "", path ?: "");
        if (item.scale != 1) buffer_printf(&list, ":%.17g", item.scale);
    }
    return catalog_keep_list(catalog, &list);
}

// The lines that set one thing: the server, or a model.
typedef struct {
    Settings *settings;
    bool is_model;
    int line_numbers[SETTING_MAX_COUNT]; // where each setting was last given
} Part;

// Flags for such a setting leave the models of sections alone.
static bool setting_is_of_source(const Setting *setting) {
    return setting->names_model || setting->offset == offsetof(Settings, alias) ||
           setting->offset == offsetof(Settings, adapters) ||
           setting->offset == offsetof(Settings, mmproj) ||
           setting->offset == offsetof(Settings, draft.path) ||
           setting->offset == offsetof(Settings, draft.hf_repo);
}

static bool catalog_apply(Catalog *catalog, Part *part, const FileLine *line, Error *error) {
    Meaning meaning;
    if (!names_find_key(line->key, &meaning, error)) return false;
    const Setting *setting = meaning.setting;
    if (setting && part->is_model && setting->scope == SCOPE_SERVER)
        meaning.llama_flag = llama_flag_find(text_of(setting->flag));
    if (!setting || meaning.llama_flag)
        return llama_flag_pass_over(meaning.llama_flag, text_of(line->key), line->value,
                                    &catalog->settings, part->settings, error);
    if (setting->offset == offsetof(Settings, config_file))
        return error_set(error, ERROR_INVALID, "a settings file cannot name another");
    if (part->is_model && setting->scope == SCOPE_SERVER)
        return error_set(error, ERROR_INVALID,
                         "%s is no model's setting; move it above the first section", line->key);
    int *earlier = &part->line_numbers[setting - SETTINGS];
    if (*earlier)
        return error_set(error, ERROR_INVALID, "%s was given on line %d already", line->key,
                         *earlier);
    *earlier = line->number;
    __auto_type resolve = setting->offset == offsetof(Settings, adapters) ? catalog_resolve_adapters
                                                                          : catalog_resolve;
    const char *value = setting->is_path ? resolve(catalog, line->value) : line->value;
    if (!value) return error_memory(error);
    // A value that a flag beats is checked all the same.
    Settings beaten = {0}, *settings = part->settings;
    if (settings->is_given[setting - SETTINGS] &&
        !(part->is_model && setting_is_of_source(setting)))
        settings = &beaten;
    return value_store(setting, line->key, value, settings, error);
}

static bool line_opens_model(const FileLine *line) {
    return line->section && strcmp(line->section, "*") != 0;
}

// The lines before the first section, and those of [*], hold for the server and all its models.
static bool catalog_apply_common(Catalog *catalog, const FileLine *lines, size_t count,
                                 Error *error) {
    Part part = {&catalog->settings};
    bool is_common = true;
    for (const FileLine *line = lines; line < lines + count; line++) {
        if (line->section) is_common = !line_opens_model(line);
        if (!line->section && is_common && !catalog_apply(catalog, &part, line, error))
            return error_prefix(error, "line %d", line->number);
    }
    return settings_join_reference(&catalog->settings, &catalog->arena, error) &&
           settings_finish(&catalog->settings, error);
}

// A section adds a model, or has settings for one that is listed already. With an alias, it then
// adds a further name for that one.
static bool catalog_add_section(Catalog *catalog, const FileLine *head, Settings *settings,
                                Error *error) {
    if (!settings_join_reference(settings, &catalog->arena, error) ||
        !settings_finish(settings, error))
        return false;
    CatalogEntry *entry = catalog_model_named(catalog, head->section);
    if (entry && entry->line_number)
        return error_set(error, ERROR_INVALID, "[%s] has the section on line %d already",
                         entry->name, entry->line_number);
    bool amends = !settings->model && !settings->hf_repo;
    if (amends && !entry && catalog->previous) return true; // its model has been removed
    if (amends && !entry)
        return error_set(error, ERROR_INVALID,
                         "[%.255s] is not the name of a model, so it needs a model or an hf-repo",
                         head->section);
    FoundModel found = {0};
    if (amends) {
        found = (FoundModel){
            .companions = entry->companions, .origin = entry->origin, .ollama = entry->ollama};
        settings->model = entry->settings.model;
        settings->hf_repo = entry->settings.hf_repo;
        settings->adapters = settings->adapters ?: entry->settings.adapters;
        settings->mmproj = settings->mmproj ?: entry->settings.mmproj;
        if (!draft_is_named(settings->draft)) settings->draft = entry->settings.draft;
    }
    if (!amends || settings->alias) {
        ModelSource source = {settings->model, settings->hf_repo};
        const char *name = settings->alias ? NULL : head->section;
        if (name ? !catalog_add(catalog, text_of(name), &source, error)
                 : !catalog_add_aliases(catalog, settings->alias, true, &source, &name, error))
            return false;
        entry = catalog_model_named(catalog, name);
    }
    entry->gives_way = false;
    entry_take_found(entry, &found);
    entry->settings = *settings;
    entry->line_number = head->number;
    return true;
}

static bool catalog_add_sections(Catalog *catalog, const FileLine *lines, size_t count,
                                 Error *error) {
    const FileLine *end = lines + count;
    for (const FileLine *head = lines; head < end; head++) {
        if (!line_opens_model(head)) continue;
        Settings settings = catalog->settings;
        settings.model = settings.hf_repo = settings.alias = settings.adapters = NULL;
        settings.mmproj = NULL;
        settings.draft = (DraftSource){0};
        Part part = {&settings, .is_model = true};
        for (const FileLine *line = head + 1; line < end && !line->section; line++) {
            if (!catalog_apply(catalog, &part, line, error))
                return error_prefix(error, "line %d", line->number);
        }
        if (!catalog_add_section(catalog, head, &settings, error))
            return error_prefix(error, "line %d", head->number);
    }
    return true;
}

// ---- The whole ----

static bool variables_parse(const Settings *settings, Arena *arena, const Json **variables,
                            Error *error) {
    const char *source =
        value_join_objects(settings->thought_variables, settings->template_variables, arena);
    if (!source && settings->thought_variables) return error_memory(error);
    *variables = source ? json_parse(arena, text_of(source), error) : NULL;
    if (!source || json_is(*variables, JSON_OBJECT)) return true;
    if (*variables)
        error_set(error, ERROR_INVALID, "expected an object, not %s",
                  json_kind_name((*variables)->kind));
    return error_prefix(error, "--chat-template-kwargs");
}

// What the entries inherit is parsed once for all of them.
static bool catalog_read_variables(Catalog *catalog, Error *error) {
    const Json *common;
    if (!variables_parse(&catalog->settings, &catalog->arena, &common, error)) return false;
    for (size_t i = 0; i < catalog->entry_count; i++) {
        CatalogEntry *entry = &BUFFER_ITEMS(&catalog->entry_list, CatalogEntry)[i];
        entry->template_variables = common;
        if (entry->settings.template_variables != catalog->settings.template_variables &&
            !variables_parse(&entry->settings, &catalog->arena, &entry->template_variables, error))
            return error_prefix(error, "%s: line %d: [%s]", catalog->settings.config_file,
                                entry->line_number, entry->name);
    }
    return true;
}

static bool media_path_check(const char *path, Error *error) {
    struct stat status;
    if (!path) return true;
    if (stat(path, &status)) return error_errno(error, "--media-path: cannot open %s", path);
    return S_ISDIR(status.st_mode) ||
           error_set(error, ERROR_INVALID, "--media-path: %s is not a folder", path);
}

static bool catalog_copy_lines(Catalog *catalog, const Catalog *previous, Error *error) {
    Arena *arena = &catalog->arena;
    for (size_t i = 0; i < BUFFER_COUNT(&previous->lines, FileLine); i++) {
        FileLine line = BUFFER_ITEMS(&previous->lines, FileLine)[i];
        const char **texts[] = {&line.section, &line.key, &line.value};
        for (size_t j = 0; j < COUNT_OF(texts); j++) {
            if (*texts[j] && !(*texts[j] = arena_copy(arena, text_of(*texts[j]))))
                return error_memory(error);
        }
        buffer_append(&catalog->lines, &line, sizeof line);
    }
    return !catalog->lines.failed || error_memory(error);
}

// Before the pulled models are added, which change nothing for the clients of the others.
static void catalog_settle_rules(Catalog *catalog) {
    const Settings *settings = &catalog->settings;
    const CatalogEntry *entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    size_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&catalog->entry_list, CatalogEntry); i++)
        count += !entries[i].first_name;
    catalog->finds_models = settings->models_dir || settings->serves_downloads;
    catalog->may_change |= catalog->finds_models;
    catalog->is_lone = count == 1 && !settings->config_file && !catalog->finds_models;
}

// Once the models are in order.
static void catalog_settle_default(Catalog *catalog) {
    const CatalogEntry *models = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    size_t count = catalog->model_count;
    catalog->has_default = count && !models[0].is_pulled &&
                           (count == 1 || entry_rank(&models[1]) != entry_rank(&models[0]));
    catalog->takes_any_name = catalog->has_default && !catalog->settings.serves_downloads;
}

// `earlier` is the catalog that it replaces, and `pulled` a further download; or NULL.
static bool catalog_fill(Catalog *catalog, const Catalog *earlier, const char *pulled,
                         Error *error) {
    const Settings *settings = &catalog->settings;
    const char *path = settings->config_file;
    if (catalog->previous ? !catalog_copy_lines(catalog, catalog->previous, error)
                          : path && !file_read(path, &catalog->arena, &catalog->lines, error))
        return false;
    const FileLine *lines = BUFFER_ITEMS(&catalog->lines, FileLine);
    size_t count = path ? BUFFER_COUNT(&catalog->lines, FileLine) : 0;
    if (count && !catalog_apply_common(catalog, lines, count, error))
        return error_prefix(error, "%s", path);
    if (!catalog->previous && !media_path_check(settings->media_path, error)) return false;
    if (!catalog_add_sources(catalog, error) || !catalog_add_all_found(catalog, error))
        return false;
    if (count && !catalog_add_sections(catalog, lines, count, error))
        return error_prefix(error, "%s", path);
    catalog_locate_references(catalog);
    catalog_settle_rules(catalog);
    if (!catalog->entry_list.size && !catalog->finds_models)
        return error_set(error, ERROR_INVALID, "%s names no model and no models-dir", path);
    if (!catalog_add_all_pulled(catalog, earlier, pulled, error) ||
        !catalog_settle_entries(catalog, error) || !catalog_finish_aliases(catalog, error))
        return false;
    catalog_settle_default(catalog);
    if (!catalog_add_adapters(catalog, error)) return false;

    catalog->entries = BUFFER_ITEMS(&catalog->entry_list, CatalogEntry);
    catalog->entry_count = BUFFER_COUNT(&catalog->entry_list, CatalogEntry);
    catalog->previous = NULL;
    return catalog_read_variables(catalog, error);
}

static Catalog *catalog_create(const Catalog *start, const Catalog *earlier, const char *pulled,
                               Error *error) {
    Catalog *catalog = malloc(sizeof *catalog);
    if (!catalog) {
        error_memory(error);
        return NULL;
    }
    *catalog = *start;
    catalog->settings = *start->command_line;
    catalog->reference_count = 1;
    Error problem = {0}; // which may be set on the way to success
    if (catalog_fill(catalog, earlier, pulled, &problem)) return catalog;
    *error = problem;
    catalog_release(catalog);
    return NULL;
}

// A stored file may have commas inside its names, as in "Qwen, small" and "Qwen, large".
static Catalog *catalog_read(const Settings *command_line, const Catalog *earlier, Error *error) {
    Catalog start = {.command_line = command_line};
    Catalog *catalog = catalog_create(&start, earlier, NULL, error);
    start.keeps_commas = !catalog && command_line->config_file && error->kind == ERROR_INVALID;
    if (start.keeps_commas && (catalog = catalog_create(&start, earlier, NULL, &(Error){0})))
        log_warning("each alias in the settings file is one name, commas and all; as lists they "
                    "fail: %s",
                    error->message);
    if (catalog) catalog_log_warnings(catalog, NULL);
    return catalog;
}

Catalog *catalog_load(const Settings *command_line, Error *error) {
    return catalog_read(command_line, NULL, error);
}

Catalog *catalog_reload(const Catalog *catalog, Error *error) {
    return catalog_read(catalog->command_line, catalog, error);
}

Catalog *catalog_rescan(const Catalog *catalog, const char *pulled, Error *error) {
    Catalog start = {.command_line = catalog->command_line,
                     .previous = catalog,
                     .keeps_commas = catalog->keeps_commas};
    return catalog_create(&start, catalog, pulled, error);
}

bool catalog_entries_load_alike(const CatalogEntry *first, const CatalogEntry *second) {
    return settings_load_alike(&first->settings, &second->settings) &&
           text_equal(first->go_template, second->go_template) &&
           first->replaces_template == second->replaces_template &&
           text_equal(json_text(json_get(first->config, "renderer")),
                      json_text(json_get(second->config, "renderer")));
}

Catalog *catalog_retain(Catalog *catalog) {
    catalog->reference_count++;
    return catalog;
}

void catalog_release(Catalog *catalog) {
    if (!catalog || --catalog->reference_count) return;
    buffer_free(&catalog->entry_list);
    buffer_free(&catalog->lines);
    buffer_free(&catalog->warnings);
    arena_free(&catalog->arena);
    free(catalog);
}
