#include "config/given.h"

#include "base/common.h"
#include "config/names.h"
#include "config/values.h"

// `serve` takes many models, and an alias for each in the same order.
static bool given_note_source(const Setting *setting, Settings *settings, Error *error) {
    bool is_alias = setting->offset == offsetof(Settings, alias);
    int *count = is_alias ? &settings->alias_count : &settings->source_count;
    if (settings->command != COMMAND_SERVE || (!is_alias && !setting->names_model)) return true;
    if (*count == SETTINGS_MAX_SOURCES) {
        return error_set(error, ERROR_INVALID, "flags can name only %d models; use --config",
                         SETTINGS_MAX_SOURCES);
    }
    ModelSource *source = &settings->sources[(*count)++];
    if (is_alias) {
        source->alias = settings->alias;
    } else if (setting->offset == offsetof(Settings, model)) {
        source->model = settings->model;
    } else {
        source->hf_repo = settings->hf_repo;
    }
    return true;
}

// These go with the model before them.
static bool given_note_addition(const Setting *setting, Settings *settings, Error *error) {
    int source = MAX(0, settings->source_count - 1);
    if (setting->offset == offsetof(Settings, pooling))
        settings->sources[source].pooling = settings->pooling;
    if (setting->offset == offsetof(Settings, mmproj))
        settings->sources[source].mmproj = settings->mmproj;
    if (setting->offset == offsetof(Settings, draft.path))
        settings->sources[source].draft.path = settings->draft.path;
    if (setting->offset == offsetof(Settings, draft.hf_repo))
        settings->sources[source].draft.hf_repo = settings->draft.hf_repo;
    if (setting->offset != offsetof(Settings, adapters)) return true;
    if (settings->adapter_flag_count == MAX_ADAPTERS)
        return error_set(error, ERROR_INVALID, "--lora is given more than %d times; use --config",
                         MAX_ADAPTERS);
    settings->adapter_flags[settings->adapter_flag_count++] =
        (AdapterFlag){settings->adapters, source};
    return true;
}

bool given_store(const Setting *setting, const char *source, const char *value, Settings *settings,
                 Error *error) {
    for (size_t i = 0; i < SETTING_COUNT; i++)
        settings->is_given[i] |= &SETTINGS[i] == setting || setting_replaces(setting, &SETTINGS[i]);
    return value_store(setting, source, value, settings, error);
}

bool given_add(const Setting *setting, const char *value, Settings *settings, Error *error) {
    if (setting->holds_keys && settings->is_given[setting - SETTINGS])
        return error_set(error, ERROR_INVALID, "%s is given twice; list all keys in one",
                         setting->flag);
    if (setting->offset == offsetof(Settings, template_variables))
        value = value_join_objects(settings->template_variables, value, &settings->strings);
    if (!value) return error_memory(error);
    unsigned earlier_types = settings->draft_types;
    if (!given_store(setting, setting->flag, value, settings, error)) return false;
    settings->draft_types |= earlier_types;
    return given_note_source(setting, settings, error) &&
           given_note_addition(setting, settings, error);
}

bool given_set(const char *flag, const char *value, Settings *settings, Error *error) {
    if (!value) return error_memory(error);
    return given_add(names_setting(text_of(flag), COMMAND_SERVE), value, settings, error);
}

bool given_has(const Setting *setting, const Settings *settings) {
    return settings->is_given[setting - SETTINGS] ||
           (setting->names_model && (settings->model || settings->hf_repo || settings->shape));
}

bool given_defaults(const char *list, Settings *settings, Error *error) {
    for (Text rest = text_of(list); rest.size;) {
        const Setting *setting = names_setting(text_take_until(&rest, ' '), COMMAND_SERVE);
        const char *value = arena_copy(&settings->strings, text_take_until(&rest, ' '));
        if (!value) return error_memory(error);
        if (!given_has(setting, settings) && !given_add(setting, value, settings, error))
            return false;
    }
    return true;
}
