#include "config/settings.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/common.h"
#include "config/llama_flags.h"

enum { MAX_FLAG_SIZE = 48, HELP_COLUMN = 30 };

static const struct {
    const char *name, *arguments, *help, *note;
} COMMANDS[COMMAND_COUNT] = {
    [COMMAND_SERVE] =
        {"serve", " -m PATH | -hf OWNER/REPO[:QUANT] | --models-dir DIR | --config FILE [FLAGS]",
         "Serve models through OpenAI's API",
         "Repeat or mix -m and -hf to serve several models, with one --alias for each or none.\n"},
    [COMMAND_PULL] = {"pull", " OWNER/REPO[:QUANT]",
                      "Download a model from Hugging Face, and print its path"},
    [COMMAND_BENCH] = {"bench",
                       " -m PATH | -hf OWNER/REPO[:QUANT] | --shape NAME | --url URL [FLAGS]",
                       "Measure prefill, decode and many streams"},
    [COMMAND_DEVICES] = {"devices", "", "List the devices that --device takes"},
};

const char *command_name(Command command) {
    return COMMANDS[command].name;
}

static bool setting_applies(const Setting *setting, Command command) {
    return setting->commands >> command & 1;
}

void setting_variable(const Setting *setting, char name[SETTING_VARIABLE_SIZE]) {
    snprintf(name, SETTING_VARIABLE_SIZE, "PAGODA_%s", setting->flag + strlen("--"));
    for (char *at = name; *at; at++) *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
}

// ---- Values ----

// Where `word` stands in "one|other", in any letter case, or NULL.
static const char *choice_find(const char *choices, const char *word) {
    for (const char *at = choices; *at; at += *at == '|') {
        size_t size = strcspn(at, "|");
        if (size == strlen(word) && !strncasecmp(at, word, size)) return at;
        at += size;
    }
    return NULL;
}

static bool parse_switch(const char *text, bool *value, Error *error) {
    *value = choice_find("1|true|yes|on", text);
    return *value || choice_find("0|false|no|off", text) ||
           error_set(error, ERROR_INVALID, "expected true or false");
}

static bool parse_choice(const Setting *setting, const char *text, const char **value,
                         Error *error) {
    *value = text;
    return choice_find(setting->value_name, text) ||
           error_set(error, ERROR_INVALID, "expected %s", setting->value_name);
}

static bool parse_number(const Setting *setting, const char *text, double *value, Error *error) {
    char *end;
    bool is_whole = setting->type != SETTING_NUMBER;
    *value = is_whole ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (!*end && *value >= setting->minimum && *value <= setting->maximum) return true;
    return error_set(error, ERROR_INVALID, "expected a %snumber from %.16g to %.16g",
                     is_whole ? "whole " : "", setting->minimum, setting->maximum);
}

static bool parse_integer(const Setting *setting, const char *text, int *value, Error *error) {
    double number;
    if (!parse_number(setting, text, &number, error)) return false;
    *value = (int)number;
    return true;
}

// 512M, 1.5G, 2GiB and 2gb all count in powers of 1024.
static bool parse_size(const Setting *setting, const char *text, size_t *value, Error *error) {
    static const char units[] = "KMGT";
    *value = SETTING_AUTOMATIC_SIZE;
    if (!strcmp(setting->default_value, "auto") && !strcasecmp(text, "auto")) return true;
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(1ull << 10 * (unit - units + 1));
        end++;
    }
    bool ends_well = !*end || choice_find(unit ? "B|iB" : "B", end);
    if (!isdigit((unsigned char)*text) || !ends_well || bytes >= 0x1p60)
        return error_set(error, ERROR_INVALID, "expected a size such as 512M or 2G");
    *value = (size_t)bytes;
    return true;
}

bool setting_store(const Setting *setting, const char *source, const char *text, Settings *settings,
                   Error *error) {
    void *field = (char *)settings + setting->offset;
    bool ok = true;
    if (!*text) return error_set(error, ERROR_INVALID, "%s needs a value", source);
    switch (setting->type) {
    case SETTING_SWITCH: ok = parse_switch(text, field, error); break;
    case SETTING_TEXT: *(const char **)field = text; break;
    case SETTING_CHOICE: ok = parse_choice(setting, text, field, error); break;
    case SETTING_INTEGER: ok = parse_integer(setting, text, field, error); break;
    case SETTING_SIZE: ok = parse_size(setting, text, field, error); break;
    case SETTING_NUMBER:
    case SETTING_WHOLE: ok = parse_number(setting, text, field, error); break;
    }
    return ok || error_prefix(error, "%s cannot be '%.80s'", source, text);
}

// ---- Names ----

// The edits that turn the start of `typed` into `known`.
static size_t edit_distance(Text typed, const char *known) {
    size_t size = MIN(typed.size, MAX_FLAG_SIZE), row[MAX_FLAG_SIZE + 1];
    for (size_t i = 0; i <= size; i++) row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= size; i++) {
            size_t replaced = diagonal + (tolower((unsigned char)typed.data[i - 1]) != *known);
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[size];
}

typedef struct {
    const char *name;
    size_t distance;
} Nearest;

static void nearest_consider(Nearest *nearest, Text typed, const char *known) {
    if (!known) return;
    // The start of a name, as in --ctx, is closer than any misspelling.
    size_t distance = text_starts_with(text_of(known), typed) ? 0 : edit_distance(typed, known);
    if (!nearest->name || distance < nearest->distance) *nearest = (Nearest){known, distance};
}

static bool command_find(const char *name, Command *command, Error *error) {
    Nearest nearest = {0};
    for (*command = COMMAND_SERVE; *command < COMMAND_COUNT; ++*command) {
        if (!strcmp(name, command_name(*command))) return true;
        nearest_consider(&nearest, text_of(name), command_name(*command));
    }
    return error_set(error, ERROR_INVALID, "unknown command '%.80s'; the nearest is '%s'", name,
                     nearest.name);
}

static const Setting *setting_find(Text flag, Command command, Error *error) {
    Nearest nearest = {0};
    bool is_for_another = false;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        bool is_named = text_is(flag, setting->flag) ||
                        (setting->short_flag && text_is(flag, setting->short_flag));
        if (setting_applies(setting, command)) {
            if (is_named) return setting;
            nearest_consider(&nearest, flag, setting->flag);
            nearest_consider(&nearest, flag, setting->short_flag);
        }
        is_for_another |= is_named;
    }
    if (is_for_another) {
        error_set(error, ERROR_INVALID, "'pagoda %s' does not take %.*s", command_name(command),
                  TEXT_ARGS(flag));
        return NULL;
    }
    nearest_consider(&nearest, flag, "--help");
    error_set(error, ERROR_INVALID, "unknown flag %.*s; the nearest is %s", TEXT_ARGS(flag),
              nearest.name);
    return NULL;
}

const Setting *setting_for_key(const char *key, Error *error) {
    char spelling[MAX_FLAG_SIZE];
    Text typed = {spelling, 0};
    for (const char *at = key + strspn(key, "-"); *at && typed.size < MAX_FLAG_SIZE; at++)
        spelling[typed.size++] =
            (char)(*at == '_' || *at == ' ' ? '-' : tolower((unsigned char)*at));
    Nearest nearest = {0};
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (!setting_applies(setting, COMMAND_SERVE)) continue;
        const char *own = setting->flag + strlen("--");
        if (text_is(typed, own) || (setting->short_flag && text_is(typed, setting->short_flag + 1)))
            return setting;
        nearest_consider(&nearest, typed, own);
    }
    error_set(error, ERROR_INVALID, "unknown key '%.80s'; the nearest is '%s'", key, nearest.name);
    return NULL;
}

// ---- Parsing ----

// The arguments that are still to be read.
typedef struct {
    char *const *next, *const *end;
    const char *value; // what followed the last flag's '=', or NULL
} Arguments;

static const char *arguments_take_value(Arguments *arguments) {
    if (arguments->value) return arguments->value;
    return arguments->next < arguments->end ? *arguments->next++ : "";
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
    bool has_value =
        row->arity == LLAMA_VALUE || (row->arity == LLAMA_OPTIONAL_VALUE &&
                                      arguments->next < arguments->end && **arguments->next != '-');
    const char *value = has_value ? arguments_take_value(arguments) : "";
    if (has_value && !*value)
        return error_set(error, ERROR_INVALID, "%.*s needs a value", TEXT_ARGS(flag));
    if (row->treatment == LLAMA_REFUSED && !(row->neutral && choice_find(row->neutral, value))) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "llama-server's %.*s%s%.80s is not supported; %s", TEXT_ARGS(flag),
                         has_value ? " " : "", value,
                         row->advice ? row->advice : "leave it out to start without it");
    }
    size_t size = strlen(settings->ignored_flags);
    snprintf(settings->ignored_flags + size, sizeof settings->ignored_flags - size, " %.*s",
             TEXT_ARGS(flag));
    return true;
}

// `serve` takes many models, and an alias for each in the same order.
static bool settings_note_source(Settings *settings, const Setting *setting, Error *error) {
    bool is_alias = setting->offset == offsetof(Settings, alias);
    int *count = is_alias ? &settings->alias_count : &settings->source_count;
    if (settings->command != COMMAND_SERVE || (!is_alias && !setting->names_model)) return true;
    if (*count == SETTINGS_MAX_SOURCES) {
        return error_set(error, ERROR_INVALID, "%s is given more than %d times; use --config",
                         setting->flag, SETTINGS_MAX_SOURCES);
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

// Reads one flag with its value.
static bool settings_read_flag(Settings *settings, Arguments *arguments, Error *error) {
    char spelling[MAX_FLAG_SIZE];
    const char *argument = *arguments->next;
    Text flag = arguments_take_flag(arguments, spelling);
    if (*argument != '-') {
        if (settings->command != COMMAND_PULL || settings->hf_repo)
            return error_set(error, ERROR_INVALID, "expected a flag, not '%.80s'", argument);
        flag = TEXT("--hf-repo");
        arguments->value = argument;
    }
    const Setting *setting = setting_find(flag, settings->command, error);
    const LlamaFlag *row =
        !setting && settings->command == COMMAND_SERVE ? llama_flag_find(flag) : NULL;
    if (row && row->treatment != LLAMA_RENAMED)
        return settings_pass_over(settings, row, flag, arguments, error);
    if (row) setting = setting_find(text_of(row->setting), settings->command, error);
    if (!setting) return false;

    if (setting->holds_keys && settings->is_given[setting - SETTINGS])
        return error_set(error, ERROR_INVALID, "%s is given twice; list all keys in one",
                         setting->flag);
    settings->is_given[setting - SETTINGS] = true;
    if (setting->type == SETTING_SWITCH && !arguments->value) arguments->value = "true";
    return setting_store(setting, setting->flag, arguments_take_value(arguments), settings,
                         error) &&
           settings_note_source(settings, setting, error);
}

// Fills in what no flag gave. An empty variable counts as unset, except where that would turn a
// missing secret into an open server.
static bool settings_read_environment(Settings *settings, Error *error) {
    bool flag_names_model = settings->model || settings->hf_repo || settings->shape;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        bool *is_given = &settings->is_given[setting - SETTINGS];
        if (*is_given || (setting->names_model && flag_names_model)) continue;
        char variable[SETTING_VARIABLE_SIZE];
        setting_variable(setting, variable);
        const char *value = setting_applies(setting, settings->command) ? getenv(variable) : NULL;
        *is_given = value && (*value || setting->holds_keys);
        if (!*is_given) value = setting->default_value;
        if (setting->type == SETTING_NUMBER || setting->type == SETTING_WHOLE)
            *(double *)((char *)settings + setting->offset) = NAN;
        if (value && !setting_store(setting, variable, value, settings, error)) return false;
    }
    return true;
}

bool settings_finish(Settings *settings, Error *error) {
    // llama-server's words for "automatic" and for "no GPU".
    settings->threads = MAX(settings->threads, 0);
    settings->parallel = MAX(settings->parallel, 0);
    if (!strcmp(settings->device, "none")) settings->device = "cpu";
    return !!settings->model + !!settings->hf_repo + !!settings->shape <= 1 ||
           error_set(error, ERROR_INVALID, "%s and %s both name a model; give only one",
                     settings->model ? "--model" : "--hf-repo",
                     settings->shape ? "--shape" : "--hf-repo");
}

static bool settings_check_models(Settings *settings, Error *error) {
    bool has_model = settings->model || settings->hf_repo || settings->shape;
    // A model that is named here beats one at the top of the settings file, of either kind.
    for (size_t i = 0; i < SETTING_COUNT; i++)
        settings->is_given[i] |= has_model && SETTINGS[i].names_model;
    if (settings->source_count > 1) {
        settings->model = settings->hf_repo = settings->alias = NULL;
        return !settings->alias_count || settings->alias_count == settings->source_count ||
               error_set(error, ERROR_INVALID,
                         "there are %d models and %d of --alias; give one for each, or none",
                         settings->source_count, settings->alias_count);
    }
    if (has_model || settings->models_dir || settings->config_file ||
        settings->command == COMMAND_BENCH || settings->command == COMMAND_DEVICES)
        return true;
    return error_set(error, ERROR_INVALID, "name a model: pagoda %s%s",
                     command_name(settings->command), COMMANDS[settings->command].arguments);
}

bool settings_parse(Settings *settings, int argc, char *const argv[], Error *error) {
    *settings = (Settings){.help = argc < 2};
    for (int i = 1; i < argc; i++) {
        settings->help |= !strcmp(argv[i], "--help") || !strcmp(argv[i], "-h");
        settings->version |= !strcmp(argv[i], "--version");
    }
    bool has_command = argc > 1 && argv[1][0] != '-';
    if (has_command && !command_find(argv[1], &settings->command, error)) return false;
    if (settings->help || settings->version) return true;
    if (!has_command) settings->command = COMMAND_SERVE;

    Arguments arguments = {.next = argv + 1 + has_command, .end = argv + argc};
    while (arguments.next < arguments.end) {
        if (!settings_read_flag(settings, &arguments, error)) return false;
    }
    return settings_read_environment(settings, error) && settings_check_models(settings, error) &&
           settings_finish(settings, error);
}

// ---- Help ----

static void setting_help(const Setting *setting, Buffer *out) {
    size_t start = out->size;
    buffer_printf(out, "  ");
    if (setting->short_flag) buffer_printf(out, "%s, ", setting->short_flag);
    buffer_printf(out, "%s", setting->flag);
    if (setting->value_name) buffer_printf(out, " %s", setting->value_name);
    int width = (int)(out->size - start);
    if (width >= HELP_COLUMN) {
        buffer_printf(out, "\n");
        width = 0;
    }
    buffer_printf(out, "%*s%s", HELP_COLUMN - width, "", setting->help);
    if (setting->default_value) buffer_printf(out, " (default %s)", setting->default_value);
    buffer_printf(out, "\n");
}

static void settings_general_help(Buffer *out) {
    buffer_printf(out, "pagoda, an OpenAI-compatible inference server\n\n"
                       "Usage: pagoda [COMMAND] [FLAGS]\n\n");
    for (Command command = COMMAND_SERVE; command < COMMAND_COUNT; command++)
        buffer_printf(out, "  %-10s%s\n", command_name(command), COMMANDS[command].help);
    buffer_printf(out, "\nFlags without a command mean 'serve'.\n"
                       "'pagoda COMMAND --help' lists a command's flags. "
                       "'pagoda --version' prints the version.\n");
}

void settings_help(Command command, Buffer *out) {
    if (command == COMMAND_NONE) {
        settings_general_help(out);
        return;
    }
    buffer_printf(out, "%s.\n\nUsage: pagoda %s%s\n", COMMANDS[command].help, command_name(command),
                  COMMANDS[command].arguments);
    if (COMMANDS[command].note) buffer_printf(out, "%s", COMMANDS[command].note);
    const Setting *example = NULL;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (!setting_applies(setting, command)) continue;
        if (!example) {
            example = setting;
            buffer_printf(out, "\n");
        }
        setting_help(setting, out);
    }
    if (!example) return;
    char variable[SETTING_VARIABLE_SIZE];
    setting_variable(example, variable);
    buffer_printf(out, "\nEach flag is also a variable, as %s is for %s. The flag wins.\n",
                  variable, example->flag);
}

// ---- Uses ----

static bool setting_is_equal(const Setting *setting, const Settings *first,
                             const Settings *second) {
    const void *a = (const char *)first + setting->offset,
               *b = (const char *)second + setting->offset;
    switch (setting->type) {
    case SETTING_TEXT:
    case SETTING_CHOICE: {
        const char *text = *(const char *const *)a, *other = *(const char *const *)b;
        if (!text || !other) return text == other;
        return !(setting->is_path ? strcmp : strcasecmp)(text, other);
    }
    case SETTING_SWITCH: return !memcmp(a, b, sizeof(bool));
    case SETTING_INTEGER: return !memcmp(a, b, sizeof(int));
    case SETTING_SIZE: return !memcmp(a, b, sizeof(size_t));
    default: return !memcmp(a, b, sizeof(double));
    }
}

bool settings_load_alike(const Settings *first, const Settings *second) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (setting->scope == SCOPE_LOAD && !setting_is_equal(setting, first, second)) return false;
    }
    return true;
}

EngineOptions settings_engine_options(const Settings *settings) {
    return (EngineOptions){
        .device = settings->device,
        .quantize = settings->quantize,
        .context_size = settings->context_size,
        .parallel = settings->parallel,
        .batch_rows = settings->batch_rows,
        .kv_memory_bytes = settings->kv_memory_bytes,
        .no_prefix_cache = settings->no_prefix_cache,
    };
}

int settings_thread_count(const Settings *settings) {
    return settings->threads ? settings->threads : workers_default_count();
}
