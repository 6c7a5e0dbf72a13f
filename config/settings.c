#include "config/settings.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/common.h"

enum {
    SERVE = 1 << COMMAND_SERVE,
    PULL = 1 << COMMAND_PULL,
    BENCH = 1 << COMMAND_BENCH,
    MAX_TOKENS = 1 << 24,
    MAX_SEQUENCES = 1024,
    MAX_FLAG_SIZE = 32,
    HELP_COLUMN = 30,
};

#define AS(type, field) offsetof(Settings, field), SETTING_##type
#define RANGE(low, high) .minimum = (low), .maximum = (high)

const Setting SETTINGS[] = {
    {"--model", "-m", "PATH", AS(TEXT, model), SERVE | BENCH,
     "A GGUF file or a Hugging Face folder", .names_model = true},
    {"--hf-repo", "-hf", "OWNER/REPO[:QUANT]", AS(TEXT, hf_repo), SERVE | PULL | BENCH,
     "A model on Hugging Face, downloaded once", .names_model = true},
    {"--shape", NULL, "1B|8B", AS(CHOICE, shape), BENCH, "Random weights in this shape",
     .names_model = true},
    {"--url", NULL, "URL", AS(TEXT, url), BENCH, .help = "Measure this OpenAI-compatible server"},
    {"--alias", "-a", "NAME", AS(TEXT, alias), SERVE | BENCH,
     .help = "The model's name in the API, if not its file's"},
    {"--chat-template-file", NULL, "FILE", AS(TEXT, chat_template_file), SERVE,
     .help = "A Jinja template to use for the model's own"},

    {"--host", NULL, "HOST", AS(TEXT, host), SERVE, "The name, IPv4 or IPv6 address to listen on",
     .default_value = "127.0.0.1"},
    {"--port", NULL, "N", AS(INTEGER, port), SERVE, "The port; 0 picks a free one", "8080",
     RANGE(0, UINT16_MAX)},
    {"--api-key", NULL, "KEY", AS(TEXT, api_key), SERVE | BENCH,
     .help = "The Bearer token that requests must carry"},
    {"--timeout", "-to", "SECONDS", AS(INTEGER, timeout_seconds), SERVE,
     "Drop a client that is silent for this long", "600", RANGE(1, 86400)},
    {"--sse-ping-interval", NULL, "SECONDS", AS(INTEGER, sse_keepalive_seconds), SERVE,
     "Send a comment on a stream this quiet; -1 never does", "15", RANGE(-1, 86400)},
    {"--log-prompts", NULL, NULL, AS(SWITCH, log_prompts), SERVE,
     .help = "Log each prompt as the model reads it"},

    {"--temp", NULL, "X", AS(NUMBER, temperature), SERVE, "The default temperature", RANGE(0, 100)},
    {"--top-k", NULL, "N", AS(WHOLE, top_k), SERVE, "The default top_k; 0 keeps all tokens",
     RANGE(-1, MAX_TOKENS)},
    {"--top-p", NULL, "X", AS(NUMBER, top_p), SERVE, "The default top_p", RANGE(0, 1)},
    {"--min-p", NULL, "X", AS(NUMBER, min_p), SERVE, "The default min_p", RANGE(0, 1)},
    {"--repeat-penalty", NULL, "X", AS(NUMBER, repeat_penalty), SERVE,
     "The default repetition_penalty", RANGE(0.01, 100)},
    {"--repeat-last-n", NULL, "N", AS(WHOLE, repeat_window), SERVE,
     "The tokens that it looks back on; -1 is all, 0 none", RANGE(-1, MAX_TOKENS)},
    {"--presence-penalty", NULL, "X", AS(NUMBER, presence_penalty), SERVE,
     "The default presence_penalty", RANGE(-2, 2)},
    {"--frequency-penalty", NULL, "X", AS(NUMBER, frequency_penalty), SERVE,
     "The default frequency_penalty", RANGE(-2, 2)},
    {"--seed", "-s", "N", AS(WHOLE, seed), SERVE, "The default seed; -1 draws one for each request",
     RANGE(-1, 0x1p53 - 1)},
    {"--n-predict", "-n", "N", AS(WHOLE, max_tokens), SERVE,
     "The default max_tokens; -1 is no limit", RANGE(-2, MAX_TOKENS)},
    {"--ignore-eos", NULL, NULL, AS(SWITCH, ignore_eos), SERVE,
     .help = "By default, go on past the end token"},
    {"--chat-template-kwargs", NULL, "JSON", AS(TEXT, template_variables), SERVE,
     .help = "Default variables for the chat template"},
    {"--reasoning", "-rea", "on|off|auto", AS(CHOICE, reasoning), SERVE,
     "Whether the model thinks; auto asks the template", .default_value = "auto"},
    {"--reasoning-budget", NULL, "N", AS(INTEGER, reasoning_budget), SERVE,
     "The default limit on thinking tokens; -1 is none", "-1", RANGE(-1, MAX_TOKENS)},

    {"--device", "-dev", "NAME", AS(TEXT, device), SERVE | BENCH, "One that `pagoda devices` lists",
     .default_value = "auto"},
    {"--threads", "-t", "N", AS(INTEGER, threads), SERVE | BENCH,
     "CPU threads; 0 is one for each usable core", "0", RANGE(0, WORKERS_MAX)},
    {"--quantize", NULL, "TYPE", AS(TEXT, quantize), SERVE | BENCH,
     .help = "Quantize float weights on load, as in q8_0"},
    {"--ctx-size", "-c", "N", AS(INTEGER, context_size), SERVE | BENCH,
     "The longest sequence; 0 is the model's limit", "0", RANGE(0, MAX_TOKENS)},
    {"--parallel", "-np", "N", AS(INTEGER, parallel), SERVE | BENCH,
     "The most requests that run at once; 0 is automatic", "0", RANGE(0, MAX_SEQUENCES)},
    {"--batch-size", "-b", "N", AS(INTEGER, batch_rows), SERVE | BENCH,
     "The most tokens in one step; 0 is automatic", "0", RANGE(0, 1 << 14)},
    {"--kv-memory", NULL, "SIZE", AS(SIZE, kv_memory_bytes), SERVE | BENCH,
     "The KV page pool, as in 512M or 2G; 0 is automatic", .default_value = "0"},
    {"--kv-type", NULL, "f16", AS(CHOICE, kv_type), SERVE | BENCH, "The number format of KV pages",
     .default_value = "f16"},
    {"--no-prefix-cache", NULL, NULL, AS(SWITCH, no_prefix_cache), SERVE | BENCH,
     .help = "Never start from an earlier request's pages"},

    {"--n-prompt", "-p", "N", AS(INTEGER, prompt_tokens), BENCH, "Tokens in the prefill test",
     "512", RANGE(0, MAX_TOKENS)},
    {"--n-gen", "-n", "N", AS(INTEGER, generate_tokens), BENCH, "Tokens that each answer has",
     "128", RANGE(0, MAX_TOKENS)},
    {"--streams", NULL, "N", AS(INTEGER, streams), BENCH, "Requests at once in the streams test",
     "16", RANGE(0, MAX_SEQUENCES)},
    {"--stream-prompt", NULL, "N", AS(INTEGER, stream_prompt_tokens), BENCH,
     "Tokens in each stream's prompt", "128", RANGE(1, MAX_TOKENS)},
    {"--rounds", NULL, "N", AS(INTEGER, rounds), BENCH, "How often each test runs", "3",
     RANGE(1, 1000)},
    {"--profile", NULL, NULL, AS(SWITCH, profile), BENCH,
     .help = "Show where the time goes, by op"},
    {"--json", NULL, NULL, AS(SWITCH, json), BENCH, .help = "Print the results as JSON"},
};
const size_t SETTING_COUNT = COUNT_OF(SETTINGS);

static const struct {
    const char *name, *arguments, *help;
} COMMANDS[COMMAND_COUNT] = {
    [COMMAND_SERVE] = {"serve", " -m PATH | -hf OWNER/REPO[:QUANT] [FLAGS]",
                       "Serve a model through OpenAI's API"},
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
static bool parse_size(const char *text, size_t *value, Error *error) {
    static const char units[] = "KMGT";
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

// `source` is the flag or variable that gave `text`.
static bool setting_store(const Setting *setting, const char *source, const char *text,
                          Settings *settings, Error *error) {
    void *field = (char *)settings + setting->offset;
    bool ok = true;
    if (!*text) return error_set(error, ERROR_INVALID, "%s needs a value", source);
    switch (setting->type) {
    case SETTING_SWITCH: ok = parse_switch(text, field, error); break;
    case SETTING_TEXT: *(const char **)field = text; break;
    case SETTING_CHOICE: ok = parse_choice(setting, text, field, error); break;
    case SETTING_INTEGER: ok = parse_integer(setting, text, field, error); break;
    case SETTING_SIZE: ok = parse_size(text, field, error); break;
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

// ---- Parsing ----

// Reads what follows the command, and marks in `given` the settings that it names.
static bool settings_read_flags(Settings *settings, char *const *argument, char *const *end,
                                bool given[], Error *error) {
    for (; argument < end; argument++) {
        Text flag = {*argument, strcspn(*argument, "=")};
        const char *value = flag.data[flag.size] ? flag.data + flag.size + 1 : NULL;
        if (**argument != '-') {
            if (settings->command != COMMAND_PULL || settings->hf_repo)
                return error_set(error, ERROR_INVALID, "expected a flag, not '%.80s'", *argument);
            flag = TEXT("--hf-repo");
            value = *argument;
        }
        const Setting *setting = setting_find(flag, settings->command, error);
        if (!setting) return false;
        if (!value && setting->type == SETTING_SWITCH) value = "true";
        if (!value) value = argument + 1 < end ? *++argument : "";
        if (!setting_store(setting, setting->flag, value, settings, error)) return false;
        given[setting - SETTINGS] = true;
    }
    return true;
}

// Fills in what no flag gave. An empty variable counts as unset.
static bool settings_read_environment(Settings *settings, const bool given[], Error *error) {
    bool flag_names_model = settings->model || settings->hf_repo || settings->shape;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (given[setting - SETTINGS] || (setting->names_model && flag_names_model)) continue;
        char variable[SETTING_VARIABLE_SIZE];
        setting_variable(setting, variable);
        const char *value = setting_applies(setting, settings->command) ? getenv(variable) : NULL;
        if (!value || !*value) value = setting->default_value;
        if (setting->type == SETTING_NUMBER || setting->type == SETTING_WHOLE)
            *(double *)((char *)settings + setting->offset) = NAN;
        if (value && !setting_store(setting, variable, value, settings, error)) return false;
    }
    return true;
}

static bool settings_check_model(const Settings *settings, Error *error) {
    int count = !!settings->model + !!settings->hf_repo + !!settings->shape;
    if (count > 1) {
        return error_set(error, ERROR_INVALID, "%s and %s both name a model; give only one",
                         settings->model ? "--model" : "--hf-repo",
                         settings->shape ? "--shape" : "--hf-repo");
    }
    if (count || settings->command == COMMAND_BENCH || settings->command == COMMAND_DEVICES)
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
    if (!has_command) {
        return error_set(error, ERROR_INVALID, "a command comes first, as in 'pagoda serve %.80s'",
                         argv[1]);
    }
    bool given[COUNT_OF(SETTINGS)] = {0};
    return settings_read_flags(settings, argv + 2, argv + argc, given, error) &&
           settings_read_environment(settings, given, error) &&
           settings_check_model(settings, error);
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
                       "Usage: pagoda COMMAND [FLAGS]\n\n");
    for (Command command = COMMAND_SERVE; command < COMMAND_COUNT; command++)
        buffer_printf(out, "  %-10s%s\n", command_name(command), COMMANDS[command].help);
    buffer_printf(out, "\n'pagoda COMMAND --help' lists a command's flags. "
                       "'pagoda --version' prints the version.\n");
}

void settings_help(Command command, Buffer *out) {
    if (command == COMMAND_NONE) {
        settings_general_help(out);
        return;
    }
    buffer_printf(out, "%s.\n\nUsage: pagoda %s%s\n", COMMANDS[command].help, command_name(command),
                  COMMANDS[command].arguments);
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
