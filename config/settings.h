// The command line and the environment. One table row for each setting yields its flag, its
// PAGODA_* variable, its key in the settings file, its default and its line of help.
//
// Settings borrow their strings from `argv` and the environment. Parse before other threads start;
// after that any thread may read them.
#pragma once

#include "engine/engine.h"

typedef enum {
    COMMAND_NONE, // only with `help` or `version`
    COMMAND_SERVE,
    COMMAND_PULL,
    COMMAND_BENCH,
    COMMAND_DEVICES,
    COMMAND_COUNT,
} Command;

enum { SETTING_VARIABLE_SIZE = 64, SETTING_MAX_COUNT = 128, SETTINGS_MAX_SOURCES = 32 };
#define SETTING_AUTOMATIC_SIZE SIZE_MAX

typedef struct {
    const char *model, *hf_repo; // one of the two
    const char *alias;
} ModelSource;

// A string that was not given is NULL. A size or count of 0 leaves the choice to the engine.
typedef struct {
    Command command;
    bool help, version;

    const char *model, *hf_repo, *shape; // at most one of the three is set
    const char *alias, *chat_template_file;
    // What -m and -hf named. If there are several, the fields above name none.
    ModelSource sources[SETTINGS_MAX_SOURCES];
    int source_count, alias_count;
    bool is_given[SETTING_MAX_COUNT]; // by a flag or a variable, for each row of the table

    const char *config_file, *models_dir, *kv_dir;
    int models_max, sleep_idle_seconds, drain_seconds;
    size_t models_memory_bytes, kv_host_bytes, kv_dir_bytes;
    bool pinned;

    const char *host, *certificate_file, *private_key_file;
    const char *api_key, *cors_origins, *allowed_hosts; // lists, with commas between the items
    const char *api_key_file, *admin_key, *admin_key_file;
    int port, timeout_seconds, max_connections, max_queue;
    int sse_keepalive_seconds; // 0 or less sends none
    bool log_prompts, log_json;
    char ignored_flags[512]; // those of llama-server that mean nothing here, each after a space

    // What a request gets for a field that it leaves out. A number that was not given is NAN.
    double temperature, top_k, top_p, min_p, seed, max_tokens;
    double repeat_penalty, repeat_window, presence_penalty, frequency_penalty;
    const char *template_variables, *reasoning;
    int reasoning_budget;
    bool ignore_eos;

    const char *device, *quantize, *kv_type;
    int context_size, parallel, batch_rows, threads;
    size_t kv_memory_bytes;
    bool no_prefix_cache;

    const char *url;
    int prompt_tokens, generate_tokens, streams, stream_prompt_tokens, rounds;
    bool profile, json;
} Settings;

typedef enum {
    SETTING_SWITCH,  // bool
    SETTING_TEXT,    // const char *
    SETTING_CHOICE,  // const char *, one of `value_name`, as in "one|other", in any letter case
    SETTING_INTEGER, // int
    SETTING_SIZE,    // size_t
    SETTING_NUMBER,  // double, NAN unless given
    SETTING_WHOLE,   // the same, for whole numbers
} SettingType;

typedef enum {
    SCOPE_SERVER,
    SCOPE_LOAD, // a model's: names that differ in it cannot share a loaded model
    SCOPE_NAME, // a model's, and each of its names may have its own
} SettingScope;

typedef struct {
    const char *flag, *short_flag; // "--ctx-size" and "-c"; the second may be NULL
    const char *value_name;        // "N"; NULL for a switch
    size_t offset;                 // in Settings
    SettingType type;
    unsigned commands; // bit `1 << command` for each Command that takes it
    const char *help;
    const char *default_value; // as a user would type it, or NULL
    double minimum, maximum;   // of a number
    bool names_model;          // such settings exclude each other
    bool holds_keys;           // it is a mistake to give it twice, or to leave its variable empty
    bool is_path;
    SettingScope scope;
} Setting;

extern const Setting SETTINGS[];
extern const size_t SETTING_COUNT;

// Writes the name of the setting's environment variable, such as "PAGODA_CTX_SIZE".
void setting_variable(const Setting *setting, char name[SETTING_VARIABLE_SIZE]);
// "serve", and so on.
const char *command_name(Command command);

// A flag beats a variable, which beats the default.
bool settings_parse(Settings *settings, int argc, char *const argv[], Error *error);
// Appends the help for `command`, or the general help for COMMAND_NONE.
void settings_help(Command command, Buffer *out);

// For the settings file. A key is one of `serve`'s flags without its dashes, in any letter case.
const Setting *setting_for_key(const char *key, Error *error);
// `source` is what gave `text`, which the settings then borrow.
bool setting_store(const Setting *setting, const char *source, const char *text, Settings *settings,
                   Error *error);
// Checks and completes settings once all have been stored.
bool settings_finish(Settings *settings, Error *error);

// Whether one loaded model can serve both.
bool settings_load_alike(const Settings *first, const Settings *second);
EngineOptions settings_engine_options(const Settings *settings);
// The size of the worker pool: --threads, or else what suits this machine.
int settings_thread_count(const Settings *settings);
