#include "config/command_line.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "config/names.h"
#include "config/values.h"

// The arguments that are still to be read.
typedef struct {
    char *const *next, *const *end;
    const char *value; // what followed the last flag's '=', or NULL
} Arguments;

static const char *arguments_take_value(Arguments *arguments) {
    if (arguments->value) return arguments->value;
    return arguments->next < arguments->end ? *arguments->next++ : "";
}

static bool arguments_have_value(const Arguments *arguments) {
    return arguments->next < arguments->end && **arguments->next != '-';
}

// As in llama-server, --top_p is --top-p.
static Text arguments_take_flag(Arguments *arguments, char flag[MAX_FLAG_SIZE]) {
    const char *argument = *arguments->next++;
    size_t size = strcspn(argument, "=");
    arguments->value = argument[size] ? argument + size + 1 : NULL;
    size = MIN(size, MAX_FLAG_SIZE);
    for (size_t i = 0; i < size; i++) flag[i] = (char)(argument[i] == '_' ? '-' : argument[i]);
    return (Text){flag, size};
}

static bool settings_pass_over(Settings *settings, const LlamaFlag *row, Text flag,
                               Arguments *arguments, Error *error) {
    bool has_value = arguments->value || row->arity == LLAMA_VALUE ||
                     (row->arity == LLAMA_OPTIONAL_VALUE && arguments_have_value(arguments));
    const char *value = has_value ? arguments_take_value(arguments) : "";
    if (has_value && !*value)
        return error_set(error, ERROR_INVALID, "%.*s needs a value", TEXT_ARGS(flag));
    return llama_flag_pass_over(row, flag, value, settings, settings, error);
}

// `serve` takes many models, and an alias for each in the same order.
static bool settings_note_source(Settings *settings, const Setting *setting, Error *error) {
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
static bool settings_note_addition(Settings *settings, const Setting *setting, Error *error) {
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

// Reads one flag with its value.
static bool settings_read_flag(Settings *settings, Arguments *arguments, Error *error) {
    char spelling[MAX_FLAG_SIZE];
    Text flag = arguments_take_flag(arguments, spelling);
    Meaning meaning;
    if (!names_find_flag(flag, settings->command, &meaning, error)) return false;
    const Setting *setting = meaning.setting;
    if (!setting) return settings_pass_over(settings, meaning.llama_flag, flag, arguments, error);

    if (setting->holds_keys && settings->is_given[setting - SETTINGS])
        return error_set(error, ERROR_INVALID, "%s is given twice; list all keys in one",
                         setting->flag);
    settings->is_given[setting - SETTINGS] = true;
    bool has_value = arguments->value || (setting->value_name && arguments_have_value(arguments));
    if (setting->type == SETTING_SWITCH && !has_value) arguments->value = "true";
    unsigned earlier_types = settings->draft_types;
    if (!value_store(setting, setting->flag, arguments_take_value(arguments), settings, error))
        return false;
    settings->draft_types |= earlier_types;
    return settings_note_source(settings, setting, error) &&
           settings_note_addition(settings, setting, error);
}

// Fills in what no flag gave. An empty variable counts as unset, except where that would turn a
// missing secret into an open server.
static bool settings_read_environment(Settings *settings, Error *error) {
    bool flag_names_model = settings->model || settings->hf_repo || settings->shape;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        bool *is_given = &settings->is_given[setting - SETTINGS];
        if (*is_given || (setting->names_model && flag_names_model)) continue;
        char variable[SETTING_VARIABLE_SIZE];
        names_variable(setting, variable);
        const char *value = setting_applies(setting, settings->command) ? getenv(variable) : NULL;
        *is_given = value && (*value || setting->holds_keys);
        if (!*is_given) value = setting->default_value;
        if (setting->type == SETTING_NUMBER || setting->type == SETTING_WHOLE)
            *(double *)((char *)settings + setting->offset) = NAN;
        if (value && !value_store(setting, variable, value, settings, error)) return false;
    }
    return true;
}

static bool settings_check_models(Settings *settings, Error *error) {
    bool has_model = settings->model || settings->hf_repo || settings->shape;
    // A model that is named here beats one at the top of the settings file, of either kind.
    for (size_t i = 0; i < SETTING_COUNT; i++)
        settings->is_given[i] |= has_model && SETTINGS[i].names_model;
    if (settings->source_count > 1) {
        settings->model = settings->hf_repo = settings->alias = NULL;
        for (int i = 0; i < settings->source_count; i++) {
            if (settings->sources[i].pooling) settings->pooling = "auto";
            if (settings->sources[i].mmproj) settings->mmproj = NULL;
            if (draft_is_named(settings->sources[i].draft)) settings->draft = (DraftSource){0};
        }
        return !settings->alias_count || settings->alias_count == settings->source_count ||
               error_set(error, ERROR_INVALID,
                         "there are %d models and %d of --alias; give one for each, or none",
                         settings->source_count, settings->alias_count);
    }
    settings->serves_downloads = settings->command == COMMAND_SERVE && !has_model &&
                                 !settings->models_dir && !settings->config_file;
    const CommandInfo *info = &COMMANDS[settings->command];
    bool lacks_model = settings->command == COMMAND_PULL
                           ? !has_model
                           : settings->operand_count < info->least_operands;
    return !lacks_model || error_set(error, ERROR_INVALID, "name a model: pagoda %s%s", info->name,
                                     info->arguments);
}

// The operand of `serve` or `pull` stands for -m or -hf.
static bool settings_read_operand(Settings *settings, const char *operand, Error *error) {
    int most = COMMANDS[settings->command].most_operands;
    if (most > 1 && settings->operand_count == most)
        return error_set(error, ERROR_INVALID, "there are more than %d words; put them in quotes",
                         most);
    if (settings->operand_count == most || (most == 1 && settings->source_count))
        return error_set(error, ERROR_INVALID, "expected a flag, not '%.80s'", operand);
    settings->operands[settings->operand_count++] = operand;
    if (settings->command == COMMAND_PULL) settings->hf_repo = operand;
    if (settings->command != COMMAND_SERVE) return true;
    if (!settings_name_model(settings, operand, error)) return false;
    ModelSource *source = &settings->sources[settings->source_count++];
    source->model = settings->model;
    source->hf_repo = settings->hf_repo;
    return true;
}

static bool settings_read_arguments(Settings *settings, Arguments *arguments, Error *error) {
    bool takes_flags = true, ok = true;
    while (ok && arguments->next < arguments->end) {
        if (!takes_flags || **arguments->next != '-') {
            ok = settings_read_operand(settings, *arguments->next++, error);
        } else if (!strcmp(*arguments->next, "--")) {
            takes_flags = false;
            arguments->next++;
        } else {
            ok = settings_read_flag(settings, arguments, error);
        }
    }
    return ok;
}

bool command_line_read(Settings *settings, int argc, char *const argv[], Error *error) {
    *settings = (Settings){.help = argc < 2};
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        settings->help |= !strcmp(argv[i], "--help") || !strcmp(argv[i], "-h");
        settings->version |= !strcmp(argv[i], "--version");
    }
    Arguments arguments = {.next = argv + 1, .end = argv + argc};
    if (argc > 1 && !strcmp(argv[1], "help")) {
        settings->help = true;
        arguments.next++;
    }
    bool has_command = arguments_have_value(&arguments);
    if (has_command && !names_find_command(*arguments.next++, &settings->command, error))
        return false;
    if (settings->help || settings->version) return true;
    if (!has_command) settings->command = COMMAND_SERVE;
    return settings_read_arguments(settings, &arguments, error) &&
           settings_read_environment(settings, error) && settings_check_models(settings, error) &&
           settings_finish(settings, error);
}
