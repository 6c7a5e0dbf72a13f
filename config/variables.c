#include "config/variables.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/common.h"
#include "config/given.h"
#include "config/names.h"
#include "config/values.h"

// An empty variable counts as unset, except where that would turn a missing secret into an open
// server.
static bool variable_counts(const Setting *setting, const char *value) {
    return value && (*value || setting->holds_keys);
}

static bool variables_read_own(Settings *settings, Error *error) {
    const Settings flags = *settings;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (given_has(setting, &flags) || !setting_applies(setting, settings->command)) continue;
        char name[SETTING_VARIABLE_SIZE];
        names_variable(setting, name);
        const char *value = getenv(name);
        if (variable_counts(setting, value) && !given_store(setting, name, value, settings, error))
            return false;
    }
    return true;
}

// The log names such a variable, since it may be left over from the other server.
static void variable_note_use(const char *name, Settings *settings) {
    size_t size = strlen(settings->borrowed_variables);
    snprintf(settings->borrowed_variables + size, sizeof settings->borrowed_variables - size, " %s",
             name);
}

static bool variable_borrow(const char *flag, const char *name, const char *value,
                            Settings *settings, Error *error) {
    const Setting *setting = names_setting(text_of(flag), COMMAND_SERVE);
    if (!variable_counts(setting, value) || given_has(setting, settings)) return true;
    variable_note_use(name, settings);
    return given_store(setting, name, value, settings, error);
}

// ---- llama-server ----

// The variables that are not spelled like their flags.
static const struct {
    const char *name, *flag;
} LLAMA_VARIABLES[] = {
    {"BATCH", "--batch-size"},
    {"UBATCH", "--ubatch-size"},
    {"N_PARALLEL", "--parallel"},
    {"DIO", "--direct-io"},
    {"ROPE_SCALING_TYPE", "--rope-scaling"},
    {"CHECKPOINT_MIN_SPACING_NT", "--checkpoint-min-step"},
    {"SPEC_DRAFT_HF_REPO", "--hf-repo-draft"},
    {"STATIC_PATH", "--path"},
    {"ENDPOINT_METRICS", "--metrics"},
    {"ENDPOINT_PROPS", "--props"},
    {"ENDPOINT_SLOTS", "--slots"},
    {"NO_ENDPOINT_SLOTS", "--no-slots"},
    {"THINK", "--reasoning-format"},
    {"THINK_BUDGET", "--reasoning-budget"},
    {"THINK_BUDGET_MESSAGE", "--reasoning-budget-message"},
};

#define LLAMA_PREFIX "LLAMA_ARG_"

static bool variable_read_llama(const char *name, const char *value, Settings *settings,
                                Error *error) {
    const char *key = name + strlen(LLAMA_PREFIX);
    for (size_t i = 0; i < COUNT_OF(LLAMA_VARIABLES); i++) {
        if (!strcmp(key, LLAMA_VARIABLES[i].name)) key = LLAMA_VARIABLES[i].flag;
    }
    Meaning meaning;
    if (!names_find_key(key, &meaning, &(Error){0}))
        return peer_flag_ignore(text_of(name), settings);
    if (meaning.setting)
        return variable_borrow(meaning.setting->flag, name, value, settings, error);
    const PeerFlag *row = meaning.llama_flag;
    if (!*value) return true;
    if (row->treatment == PEER_OPPOSITE && !value_is_among(VALUES_FOR_ON, value))
        return variable_borrow(row->setting, name, "on", settings, error);
    // Of the translated flags, only --reasoning-preserve and its opposite have variables.
    if (!row->translate)
        return peer_flag_pass_over(LLAMA_SERVER, row, text_of(name), value, settings, error);
    if (settings->thought_variables) return true;
    variable_note_use(name, settings);
    return row->translate(value, settings, error);
}

static bool variables_read_llama(Settings *settings, Error *error) {
    // Beside a repository, llama-server takes the model's path as the place to download to.
    if (!variable_borrow("--hf-repo", "LLAMA_ARG_HF_REPO", getenv("LLAMA_ARG_HF_REPO"), settings,
                         error))
        return false;
    for (char **entry = environ; entry && *entry; entry++) {
        Text value = text_of(*entry), name = text_take_until(&value, '=');
        if (!text_starts_with(name, TEXT(LLAMA_PREFIX))) continue;
        char copy[SETTING_VARIABLE_SIZE];
        snprintf(copy, sizeof copy, "%.*s", TEXT_ARGS(name));
        if (!variable_read_llama(copy, value.data, settings, error)) return false;
    }
    return variable_borrow("--api-key", "LLAMA_API_KEY", getenv("LLAMA_API_KEY"), settings, error);
}

// ---- vLLM ----

// Its other variables only tune it. Without this one, a server that had a key would be open.
static bool variables_read_vllm(Settings *settings, Error *error) {
    return variable_borrow("--api-key", "VLLM_API_KEY", getenv("VLLM_API_KEY"), settings, error);
}

// ---- Ollama ----

Text variables_ollama_port(void) {
    const char *address = getenv("OLLAMA_HOST") ?: "", *scheme_end = strstr(address, "://");
    if (!*address) return TEXT("");
    Text rest = text_of(scheme_end ? scheme_end + strlen("://") : address);
    Text host = text_trim(text_take_until(&rest, '/')), port = host;
    bool has_brackets = text_starts_with(host, TEXT("["));
    if (has_brackets) text_take_until(&port, ']');
    text_take_until(&port, ':');
    return !port.size || memchr(port.data, ':', port.size) ? TEXT("11434") : port;
}

// Only the port is taken: the host is often 0.0.0.0, and that must be asked for with --host.
static bool variable_read_ollama_host(Settings *settings, Error *error) {
    const char *copy = arena_copy(&settings->strings, variables_ollama_port());
    if (!copy) return error_memory(error);
    return variable_borrow("--port", "OLLAMA_HOST (only its port)", copy, settings, error);
}

static bool variable_read_ollama_keep_alive(Settings *settings, Error *error) {
    const char *name = "OLLAMA_KEEP_ALIVE", *value = getenv(name) ?: "";
    if (!*value) return true;
    double seconds = value_read_duration(text_of(value));
    if (isnan(seconds))
        return error_set(error, ERROR_INVALID,
                         "%s cannot be '%.80s': expected seconds, or a time such as 10m", name,
                         value);
    value = arena_printf(&settings->strings, "%.0f", seconds < 0 ? -1 : fmin(ceil(seconds), 1e9));
    if (!value) return error_memory(error);
    return variable_borrow("--sleep-idle-seconds", name, value, settings, error);
}

static bool variables_read_ollama(Settings *settings, Error *error) {
    static const struct {
        const char *name, *flag; // with no flag, it is logged as having no effect
    } VARIABLES[] = {
        {"OLLAMA_NUM_PARALLEL", "--parallel"},
        {"OLLAMA_MAX_QUEUE", "--max-queue"},
        {"OLLAMA_MAX_LOADED_MODELS", "--models-max"},
        {"OLLAMA_KV_CACHE_TYPE", "--cache-type-k"},
        {"OLLAMA_KV_CACHE_TYPE", "--cache-type-v"},
        {"OLLAMA_CONTEXT_LENGTH"}, // unlike --ctx-size, it stops at each model's own limit
        {"OLLAMA_ORIGINS"},
    };
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *name = VARIABLES[i].name, *flag = VARIABLES[i].flag, *value = getenv(name);
        if (value && !flag) peer_flag_ignore(text_of(name), settings);
        if (flag && !variable_borrow(flag, name, value, settings, error)) return false;
    }
    return variable_read_ollama_host(settings, error) &&
           variable_read_ollama_keep_alive(settings, error);
}

// ---- All ----

static bool settings_fill_defaults(Settings *settings, Error *error) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (settings->is_given[setting - SETTINGS]) continue;
        if (setting->type == SETTING_NUMBER || setting->type == SETTING_WHOLE)
            *(double *)((char *)settings + setting->offset) = NAN;
        if (setting->default_value &&
            !value_store(setting, setting->flag, setting->default_value, settings, error))
            return false;
    }
    return true;
}

bool variables_read(Settings *settings, Error *error) {
    if (!variables_read_own(settings, error)) return false;
    if (settings->command == COMMAND_SERVE) {
        if (!variables_read_llama(settings, error) || !variables_read_vllm(settings, error))
            return false;
        settings->serves_downloads = !settings->model && !settings->hf_repo &&
                                     !settings->models_dir && !settings->config_file;
    }
    // Ollama's are for a server that stands in for `ollama serve`. Any other may run beside Ollama.
    return (!settings->serves_downloads || variables_read_ollama(settings, error)) &&
           settings_fill_defaults(settings, error);
}
