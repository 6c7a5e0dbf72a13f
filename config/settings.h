// What the user has set, by a flag, a variable or the settings file.
//
// Settings borrow their strings from those sources, but for the few in `strings`. Once they are
// filled in, any thread may read them.
#pragma once

#include "config/companions.h"
#include "engine/engine.h"
#include "engine/requests/sampling_fields.h"

typedef enum {
    COMMAND_NONE, // only with `help` or `version`
    COMMAND_SERVE,
    COMMAND_RUN,
    COMMAND_PULL,
    COMMAND_LIST,
    COMMAND_PS,
    COMMAND_STOP,
    COMMAND_RM,
    COMMAND_BENCH,
    COMMAND_DEVICES,
    COMMAND_COUNT,
} Command;

enum {
    SETTING_MAX_COUNT = 192,
    SETTINGS_MAX_SOURCES = 32,
    SETTINGS_MAX_OPERANDS = 128,
    SETTING_OVERRIDES_BYTES = 1024,
    SETTING_MAX_TEXTS = 16,
};
#define SETTING_AUTOMATIC_SIZE SIZE_MAX

// The values of a flag that may be repeated.
typedef struct {
    bool is_given; // with no items, the value was "none"
    size_t count;
    Text items[SETTING_MAX_TEXTS];
} SettingTexts;

// One --lora on the command line.
typedef struct {
    const char *list;
    int source; // the model before it
} AdapterFlag;

// What -md or -hfd named.
typedef struct {
    const char *path, *hf_repo;
} DraftSource;

static inline bool draft_is_named(DraftSource draft) {
    return draft.path || draft.hf_repo;
}

typedef struct {
    const char *model, *hf_repo; // one of the two
    const char *alias, *adapters, *pooling, *mmproj;
    DraftSource draft;
} ModelSource;

// A string that was not given is NULL. A size or count of 0 leaves the choice to the engine.
typedef struct {
    Command command;
    bool help, version;
    Arena strings; // made from flags; whoever read the command line frees it, and no copy does
    // The arguments that are no flags: a model and the words of a prompt for `run`, and models for
    // `stop` and `rm`. Each of these commands has at least one.
    const char *operands[SETTINGS_MAX_OPERANDS];
    int operand_count;

    const char *model, *hf_repo, *shape; // at most one of the three is set
    bool serves_downloads;               // `serve` was given no model, folder or settings file
    const char *hf_file, *revision; // until settings_join_reference makes them part of `hf_repo`
    const char *hf_token;
    const char *ollama_dir;      // Ollama's store; NULL means $OLLAMA_MODELS or its usual places
    const char *ollama_registry; // NULL means Ollama's own
    bool offline;
    const char *alias, *chat_template, *chat_template_file; // at most one template is set
    bool no_jinja;
    // What -m and -hf named. If there are several, the fields above name none.
    ModelSource sources[SETTINGS_MAX_SOURCES];
    int source_count, alias_count;
    // As adapter_list.h reads them. The catalog joins the flags' for each model.
    const char *adapters;
    AdapterFlag adapter_flags[MAX_ADAPTERS];
    int adapter_flag_count;
    bool adapters_start_off; // those without a name are loaded, but not applied
    const char *mmproj;
    bool no_mmproj; // never set beside `mmproj` in a catalog's entry
    int image_max_tokens;
    // The catalog sets these for each model: the files that are named, or else those that it has
    // found beside `model`, or NULL.
    const char *projector, *drafter;
    uint64_t projector_stamp, drafter_stamp; // each changes when its file is replaced
    bool is_given[SETTING_MAX_COUNT];        // by a flag or a variable, for each row of the table

    const char *config_file, *models_dir, *kv_dir, *kv_store, *kv_store_ca_file;
    int models_max, turn_steps, sleep_idle_seconds, drain_seconds, drain_delay_seconds,
        kv_store_seconds;
    size_t models_memory_bytes, kv_host_bytes, kv_dir_bytes;
    bool pinned, no_autoload, dry_run;
    const char *state_dir, *slot_save_path;
    size_t responses_bytes;
    int responses_seconds;

    const char *host, *certificate_file, *private_key_file;
    const char *api_key, *cors_origins, *allowed_hosts; // lists, with commas between the items
    const char *media_hosts, *media_path;               // the first as host_list.h says
    const char *api_key_file, *admin_key, *admin_key_file;
    const char *api_prefix; // such as "/llm", with no slash at its end
    bool share_cache, no_ui, no_slots, resumable_streams;
    int port, timeout_seconds, max_connections, max_queue;
    size_t request_memory_bytes, audio_memory_bytes;
    int audio_seconds;
    int sse_keepalive_seconds; // 0 or less sends none
    const char *log_file;
    bool log_prompts, log_json;
    // For the log, each after a space: the flags and variables of other servers that mean nothing
    // here, and those of their variables that have set something.
    char ignored_flags[512], borrowed_variables[960];

    // What a request gets for a field that it leaves out. A number that was not given is NAN.
    double sampling[SAMPLING_FIELD_COUNT], seed, max_tokens;
    const char *samplers; // as sampler_order.h reads them
    SettingTexts dry_breakers;
    const char *template_variables, *reasoning, *reasoning_format;
    const char *thought_variables; // of --reasoning-preserve, which `template_variables` beat
    int reasoning_budget;
    bool no_prefill_assistant;
    bool ignore_eos, auto_truncate;

    const char *device, *quantize, *pooling;
    char overrides[SETTING_OVERRIDES_BYTES]; // as overrides.h reads them
    const char *rope_scaling;
    Stretch stretch; // only its numbers, which are NAN unless given
    double rope_frequency_scale;
    const char *gpu_layers, *tensor_split, *gpu_memory; // as placement_values.h reads them
    int cpu_moe_layer_count;
    bool cpu_moe, fit, fp4_activations, check;
    CacheChoice cache;
    int context_size, parallel, batch_rows, threads;
    size_t kv_memory_bytes;
    bool no_prefix_cache, no_speculation, no_precompute;
    DraftSource draft;
    unsigned draft_types; // as draft_types.h reads them
    int most_draft_count, forced_draft_count;

    const char *url, *system_prompt;
    const char *think, *answer_format, *keep_alive;
    bool verbose, hide_thinking, no_word_wrap;

    const char *quality_file;
    int prompt_tokens, generate_tokens, streams, stream_prompt_tokens, depth, rounds,
        quality_tokens;
    bool profile, json;
} Settings;

// Checks and completes settings once all have been stored.
bool settings_finish(Settings *settings, Error *error);

// Whether what a user typed for a model means a file or folder, be it there or not.
bool settings_is_path(const char *typed);
// Sets `model` or `hf_repo`, by what a user typed for a model: a path, or a reference to a hub.
bool settings_name_model(Settings *settings, const char *typed, Error *error);
// Puts --hf-file and --revision into `hf_repo`, as in OWNER/REPO@REVISION:FILE.
bool settings_join_reference(Settings *settings, Arena *arena, Error *error);

// Whether one loaded model can serve both.
bool settings_load_alike(const Settings *first, const Settings *second);
// checkpoint_open for a model, with --override-kv applied. A projector or a head is refused.
Checkpoint *settings_open_checkpoint(const Settings *settings, const char *path, Error *error);
// Whether tokens are guessed ahead at all.
bool settings_speculate(const Settings *settings);
// Whether --spec-type lets the model have that kind of companion as its drafter.
bool settings_allow_head(const Settings *settings, CompanionKind kind);
// Whether the model is to use one that is found with it.
bool settings_want_companion(const Settings *settings, CompanionKind kind);
EngineOptions settings_engine_options(const Settings *settings);
// The size of the worker pool: --threads, or else what suits this machine.
int settings_thread_count(const Settings *settings);
