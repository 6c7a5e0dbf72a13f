#include "config/settings_table.h"

#include "base/common.h"
#include "config/host_list.h"
#include "config/placement_values.h"
#include "engine/text/named_templates.h"

enum {
    SERVE = 1 << COMMAND_SERVE,
    PULL = 1 << COMMAND_PULL,
    RUN = 1 << COMMAND_RUN,
    LIST = 1 << COMMAND_LIST,
    PS = 1 << COMMAND_PS,
    STOP = 1 << COMMAND_STOP,
    RM = 1 << COMMAND_RM,
    BENCH = 1 << COMMAND_BENCH,
    DEVICES = 1 << COMMAND_DEVICES,
    CLIENTS = RUN | LIST | PS | STOP, // those that talk to a running server
    MAX_TOKENS = 1 << 24,
    MAX_SEQUENCES = 1024,
};

const CommandInfo COMMANDS[COMMAND_COUNT] = {
    [COMMAND_SERVE] =
        {"serve", " [MODEL] [FLAGS]", "Serve models over HTTP",
         "MODEL is a path, OWNER/REPO[:QUANT], an address on Hugging Face, or a name of Ollama's.\n"
         "With no MODEL, -m, -hf, --models-dir or --config, all downloaded models are served.\n"
         "Repeat or mix -m and -hf to serve several models, with one --alias for each or none.\n"
         "Most flags of llama-server and of `vllm serve` work too.\n",
         0, 1},
    [COMMAND_RUN] = {"run", " MODEL [PROMPT...] [FLAGS]", "Chat with a model, or answer one prompt",
                     "Text that is piped in becomes part of the prompt. Words after -- are never "
                     "flags.\n",
                     1, SETTINGS_MAX_OPERANDS},
    [COMMAND_PULL] = {"pull", " MODEL [FLAGS]", "Download a model, and print its path",
                      "MODEL is OWNER/REPO[:QUANT], an address on Hugging Face, or a name of "
                      "Ollama's.\n",
                      0, 1},
    [COMMAND_LIST] = {"list", " [FLAGS]", "List the downloaded models", .short_name = "ls"},
    [COMMAND_PS] = {"ps", " [FLAGS]", "List the models that a server has loaded"},
    [COMMAND_STOP] = {"stop", " MODEL... [FLAGS]", "Unload models from a server", NULL, 1,
                      SETTINGS_MAX_OPERANDS},
    [COMMAND_RM] = {"rm", " MODEL... [FLAGS]", "Remove downloaded models", NULL, 1,
                    SETTINGS_MAX_OPERANDS},
    [COMMAND_BENCH] = {"bench",
                       " -m PATH | -hf OWNER/REPO[:QUANT] | --shape NAME | --url URL [FLAGS]",
                       "Measure speed, or what a KV type costs in quality"},
    [COMMAND_DEVICES] =
        {"devices", " [--check]", "List the devices that --device takes",
         "With --check, the exit status is 1 if a GPU's kernels fail, or if there is no GPU.\n"},
};

static bool template_check(const char *text, Error *error) {
    return named_template_resolve(text, &(Text){0}, error);
}

static bool samplers_check(const char *text, Error *error) {
    return sampler_order_parse(&(SamplerOrder){0}, text_of(text)) ||
           error_set(error, ERROR_INVALID,
                     "expected names as in penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;"
                     "temperature, or their letters as in edskypmxt");
}

// The prefix is compared with paths byte for byte, so it has nothing that a client would rewrite.
static bool prefix_check(const char *text, Error *error) {
    enum { MAX_PREFIX_BYTES = 200 };
    Text rest = text_of(text);
    bool ok = rest.size <= MAX_PREFIX_BYTES && !text_ends_with(rest, TEXT("/")) &&
              !text_take_until(&rest, '/').size;
    for (const char *at = text; *at; at++)
        ok &= isalnum((unsigned char)*at) || strchr("/-_.~", *at);
    while (ok && rest.size) {
        Text part = text_take_until(&rest, '/');
        ok = part.size && !text_is(part, ".") && !text_is(part, "..");
    }
    return ok || error_set(error, ERROR_INVALID,
                           "expected a path such as /llm, with no slash at its end, of up to %d "
                           "letters, digits and -_.~",
                           MAX_PREFIX_BYTES);
}

#define AS(type, field) offsetof(Settings, field), SETTING_##type
#define LOAD .scope = SCOPE_LOAD
#define NAME .scope = SCOPE_NAME
#define RESTART .needs_restart = true
#define RANGE(low, high) .minimum = (low), .maximum = (high)
#define SAMPLING_SETTING(id, type, member, low, high, flag, help, ...)                             \
    {flag,                                                                                         \
     NULL,                                                                                         \
     (type) == SAMPLING_REAL ? "X" : "N",                                                          \
     offsetof(Settings, sampling[SAMPLING_##id]),                                                  \
     (type) == SAMPLING_REAL ? SETTING_NUMBER : SETTING_WHOLE,                                     \
     SERVE | RUN,                                                                                  \
     help,                                                                                         \
     RANGE(low, (high) < MAX_TOKENS ? (high) : MAX_TOKENS),                                        \
     NAME},

const Setting SETTINGS[] = {
    {"--model", "-m", "PATH", AS(TEXT, model), SERVE | BENCH,
     "A GGUF file or a Hugging Face folder", .names_model = true, .is_path = true, LOAD},
    {"--hf-repo", "-hf", "OWNER/REPO[:QUANT]", AS(TEXT, hf_repo), SERVE | PULL | BENCH,
     "A model on Hugging Face, downloaded once", .names_model = true, LOAD},
    {"--hf-file", "-hff", "FILE", AS(TEXT, hf_file), SERVE | PULL | BENCH,
     .help = "The GGUF file to take from the repository", LOAD},
    {"--revision", NULL, "NAME", AS(TEXT, revision), SERVE | PULL | BENCH,
     .help = "The repository's branch, tag or commit, if not main", LOAD},
    {"--hf-token", "-hft", "TOKEN", AS(TEXT, hf_token), SERVE | RUN | PULL | BENCH,
     .help = "For gated repositories, instead of HF_TOKEN", RESTART},
    {"--offline", NULL, NULL, AS(SWITCH, offline), SERVE | RUN | PULL | BENCH,
     .help = "Use only what is downloaded already", RESTART},
    {"--ollama-dir", NULL, "DIR", AS(TEXT, ollama_dir), SERVE | RUN | PULL | LIST | RM | BENCH,
     .help = "Ollama's models, if not in OLLAMA_MODELS or their usual place", .is_path = true},
    {"--ollama-registry", NULL, "URL", AS(TEXT, ollama_registry), SERVE | RUN | PULL | BENCH,
     .help = "Where Ollama's names are pulled from, if not its own registry", RESTART},
    {"--shape", NULL, "1B|8B|30B-A3B|4B-hybrid", AS(CHOICE, shape), BENCH,
     "Random weights in this shape", .names_model = true},
    {"--url", NULL, "URL", AS(TEXT, url), BENCH, .help = "Measure this OpenAI-compatible server"},
    {"--alias", "-a", "NAME", AS(TEXT, alias), SERVE | BENCH,
     .help = "The model's names in the API, with commas between, if not its file's", NAME},
    {"--chat-template", NULL, "TEMPLATE", AS(TEXT, chat_template), SERVE | RUN,
     .help = "Jinja, or a name such as chatml, to use for the model's own template", LOAD,
     .keeps_case = true, .replaces = offsetof(Settings, chat_template_file),
     .check = template_check},
    {"--chat-template-file", NULL, "FILE", AS(TEXT, chat_template_file), SERVE | RUN,
     .help = "A Jinja template to use for the model's own", .is_path = true, LOAD,
     .replaces = offsetof(Settings, chat_template)},
    {"--no-jinja", NULL, NULL, AS(SWITCH, no_jinja), SERVE | RUN,
     .help = "Use the named template that resembles the model's own", LOAD},
    {"--lora", NULL, "NAME=PATH,...", AS(TEXT, adapters), SERVE | RUN,
     .help = "Adapters for the model before it; a bare PATH always applies", .is_path = true, LOAD},
    {"--lora-init-without-apply", NULL, NULL, AS(SWITCH, adapters_start_off), SERVE,
     .help = "Load the adapters that have no name, but do not apply them", NAME},
    {"--pooling", NULL, "auto|mean|cls|last|rank", AS(CHOICE, pooling), SERVE,
     "How the model before it makes one vector of a text; or none, for one per token",
     .takes_none = true, .default_value = "auto", LOAD},
    {"--mmproj", "-mm", "FILE", AS(TEXT, mmproj), SERVE | RUN,
     .help = "The projector with which the GGUF model before it reads pictures", .is_path = true,
     LOAD},
    {"--no-mmproj", NULL, NULL, AS(SWITCH, no_mmproj), SERVE | RUN | PULL,
     .help = "Read only text, and download no projector", LOAD},
    {"--image-max-tokens", NULL, "N", AS(INTEGER, image_max_tokens), SERVE | RUN,
     "The most for a picture; 0 is the model's own, at most 4096", "0", RANGE(-1, 1 << 14), LOAD},

    {"--config", NULL, "FILE", AS(TEXT, config_file), SERVE,
     .help = "An INI file of settings, with a section for each model", .is_path = true},
    {"--models-dir", NULL, "DIR", AS(TEXT, models_dir), SERVE | RUN,
     .help = "Serve each model in this folder", .is_path = true},
    {"--no-models-autoload", NULL, NULL, AS(SWITCH, no_autoload), SERVE,
     .help = "Refuse requests to a model until /models/load has loaded it"},
    {"--models-max", NULL, "N", AS(INTEGER, models_max), SERVE,
     "The most models awake at once; 0 is no limit", "4", RANGE(0, 1 << 20)},
    {"--models-turn", NULL, "STEPS", AS(INTEGER, turn_steps), SERVE,
     "A busy model yields to another after so many; 0 never does", "512", RANGE(0, 1 << 30)},
    {"--models-memory", NULL, "SIZE", AS(SIZE, models_memory_bytes), SERVE,
     "For models, on the host and on each card; 0 is what is free", .default_value = "0", RESTART},
    {"--sleep-idle-seconds", NULL, "N", AS(INTEGER, sleep_idle_seconds), SERVE,
     "Put a model to sleep when idle this long; -1 never does", "-1", RANGE(-1, 1 << 30), NAME},
    {"--pinned", NULL, NULL, AS(SWITCH, pinned), SERVE,
     .help = "Load at the start, and sleep only when told to", NAME},
    {"--kv-host-memory", NULL, "SIZE", AS(SIZE, kv_host_bytes), SERVE,
     "Host memory for KV pages that leave a pool", .default_value = "auto", RESTART},
    {"--kv-dir", NULL, "DIR", AS(TEXT, kv_dir), SERVE,
     .help = "Keep KV pages in this folder, across restarts", .is_path = true, RESTART},
    {"--kv-dir-size", NULL, "SIZE", AS(SIZE, kv_dir_bytes), SERVE, "The most that it holds",
     .default_value = "16G", RESTART},
    {"--kv-store", NULL, "URL", AS(TEXT, kv_store), SERVE,
     .help = "Share KV pages through Valkey or Redis, as in redis://HOST", RESTART},
    {"--kv-store-seconds", NULL, "N", AS(INTEGER, kv_store_seconds), SERVE,
     "How long a page stays there unused", "3600", RANGE(1, 1 << 30), RESTART},
    {"--kv-store-ca-file", NULL, "FILE", AS(TEXT, kv_store_ca_file), SERVE,
     .help = "PEM certificates that vouch for a rediss:// store", .is_path = true, RESTART},
    {"--state-dir", NULL, "DIR", AS(TEXT, state_dir), SERVE,
     .help = "Keep stored responses in this folder, across restarts", .is_path = true, RESTART},
    {"--responses-size", NULL, "SIZE", AS(SIZE, responses_bytes), SERVE,
     "For stored responses; auto is 64M, or 1G in that folder", .default_value = "auto", RESTART},
    {"--responses-seconds", NULL, "N", AS(INTEGER, responses_seconds), SERVE,
     "How long a stored response lasts", "2592000", RANGE(1, 1 << 30), RESTART},
    {"--drain-delay-seconds", NULL, "N", AS(INTEGER, drain_delay_seconds), SERVE,
     "How long after SIGTERM only /health refuses", "0", RANGE(0, 86400)},
    {"--drain-seconds", NULL, "N", AS(INTEGER, drain_seconds), SERVE,
     "How long SIGTERM waits for running requests", "60", RANGE(0, 86400)},
    {"--dry-run", NULL, NULL, AS(SWITCH, dry_run), SERVE,
     .help = "Print each model's plan, and exit", RESTART},

    {"--host", NULL, "HOST", AS(TEXT, host), SERVE, "The name, IPv4 or IPv6 address to listen on",
     .default_value = "127.0.0.1", RESTART},
    {"--port", NULL, "N", AS(INTEGER, port), SERVE, "The port; 0 picks a free one", "8080",
     RANGE(0, UINT16_MAX), RESTART},
    {"--api-key", NULL, "KEY,...", AS(TEXT, api_key), SERVE | BENCH,
     "Keys, of which a request must carry one", .holds_keys = true},
    {"--api-key-file", NULL, "FILE", AS(TEXT, api_key_file), SERVE, "More keys, one on each line",
     .holds_keys = true, .is_path = true},
    {"--admin-key", NULL, "KEY,...", AS(TEXT, admin_key), SERVE,
     "Keys that alone may sleep, wake, load and unload", .holds_keys = true},
    {"--admin-key-file", NULL, "FILE", AS(TEXT, admin_key_file), SERVE,
     "More of those, one on each line", .holds_keys = true, .is_path = true},
    {"--share-cache", NULL, NULL, AS(SWITCH, share_cache), SERVE,
     .help = "One KV cache for all keys, which can then guess each other's prompts"},
    {"--ssl-cert-file", NULL, "FILE", AS(TEXT, certificate_file), SERVE,
     .help = "Serve HTTPS with this PEM certificate chain", .is_path = true, RESTART},
    {"--ssl-key-file", NULL, "FILE", AS(TEXT, private_key_file), SERVE,
     .help = "The certificate's PEM private key", .is_path = true, RESTART},
    {"--cors-origins", NULL, "ORIGIN,...", AS(TEXT, cors_origins), SERVE,
     .help = "Web pages that may call the server"},
    {"--allowed-hosts", NULL, "NAME,...", AS(TEXT, allowed_hosts), SERVE,
     .help = "Further host names for a server with no key"},
    {"--media-hosts", NULL, "HOST,...", AS(TEXT, media_hosts), SERVE,
     .help = "Hosts, each perhaps with :PORT, to fetch pictures from", .check = host_list_check},
    {"--media-path", NULL, "DIR", AS(TEXT, media_path), SERVE,
     .help = "The folder that file:// addresses of pictures are read from", .is_path = true},
    {"--api-prefix", NULL, "/PATH", AS(TEXT, api_prefix), SERVE,
     .help = "Serve every route under this path", RESTART, .check = prefix_check},
    {"--slot-save-path", NULL, "DIR", AS(TEXT, slot_save_path), SERVE,
     .help = "The folder for llama-server's saved slots", .is_path = true},
    {"--resumable-streams", NULL, NULL, AS(SWITCH, resumable_streams), SERVE,
     .help = "Let a chat with an X-Conversation-Id outlast its connection"},
    {"--no-slots", NULL, NULL, AS(SWITCH, no_slots), SERVE, .help = "Do not serve /slots"},
    {"--no-ui", NULL, NULL, AS(SWITCH, no_ui), SERVE, .help = "Do not serve the web UI"},
    {"--timeout", "-to", "SECONDS", AS(INTEGER, timeout_seconds), SERVE,
     "Drop a client that stalls for this long", "75", RANGE(1, 86400), RESTART},
    {"--max-connections", NULL, "N", AS(INTEGER, max_connections), SERVE,
     "The most open connections", "4096", RANGE(1, 1 << 20), RESTART},
    {"--max-queue", NULL, "N", AS(INTEGER, max_queue), SERVE,
     "The most answers that wait, beyond --parallel", "1024", RANGE(0, 1 << 20)},
    {"--request-memory", NULL, "SIZE", AS(SIZE, request_memory_bytes), SERVE,
     "For all that requests hold; 0 picks 64M to 512M", .default_value = "0", RESTART},
    {"--sse-ping-interval", NULL, "SECONDS", AS(INTEGER, sse_keepalive_seconds), SERVE,
     "Send a comment on a stream this quiet; -1 never does", "15", RANGE(-1, 86400)},
    {"--log-prompts", NULL, NULL, AS(SWITCH, log_prompts), SERVE,
     .help = "Log each prompt as the model reads it", NAME},
    {"--log-json", NULL, NULL, AS(SWITCH, log_json), SERVE, .help = "Write the log as JSON lines",
     RESTART},
    {"--log-file", NULL, "FILE", AS(TEXT, log_file), SERVE,
     .help = "Append the log to this file too", .is_path = true, RESTART},

    SAMPLING_FIELD_TABLE(SAMPLING_SETTING) // --temp, --top-k and the like
    {"--dry-sequence-breaker", NULL, "TEXT", AS(TEXTS, dry_breakers), SERVE | RUN,
     .help = "A text that ends a repeat for DRY, or none; may be repeated", NAME},
    {"--samplers", NULL, "NAME;...", AS(TEXT, samplers), SERVE | RUN,
     .help = "The samplers that apply by default, in their order", NAME, .check = samplers_check},
    {"--seed", "-s", "N", AS(WHOLE, seed), SERVE | RUN,
     "The default seed; -1 draws one for each request", RANGE(-1, 0x1p53 - 1), NAME},
    {"--n-predict", "-n", "N", AS(WHOLE, max_tokens), SERVE | RUN,
     "The default max_tokens; -1 is no limit", RANGE(-2, MAX_TOKENS), NAME},
    {"--ignore-eos", NULL, NULL, AS(SWITCH, ignore_eos), SERVE | RUN,
     .help = "By default, go on past the end token", NAME},
    {"--chat-template-kwargs", NULL, "JSON", AS(TEXT, template_variables), SERVE | RUN,
     .help = "Default variables for the chat template", NAME},
    {"--reasoning", "-rea", "on|off|auto", AS(CHOICE, reasoning), SERVE | RUN,
     "Whether the model thinks; auto asks the template", .default_value = "auto", NAME},
    {"--reasoning-format", NULL, "auto|deepseek|deepseek-legacy|none", AS(CHOICE, reasoning_format),
     SERVE, "Where thinking goes; none leaves it in the content", .default_value = "auto", NAME},
    {"--reasoning-budget", NULL, "N", AS(INTEGER, reasoning_budget), SERVE | RUN,
     "The default limit on thinking tokens; -1 is none", "-1", RANGE(-1, MAX_TOKENS), NAME},
    {"--no-prefill-assistant", NULL, NULL, AS(SWITCH, no_prefill_assistant), SERVE,
     .help = "By default, do not continue a last message of the assistant's", NAME},
    {"--auto-truncate", NULL, NULL, AS(SWITCH, auto_truncate), SERVE,
     .help = "By default, cut texts that are too long to embed or rerank", NAME},

    {"--device", "-dev", "NAME,...", AS(TEXT, device), SERVE | RUN | BENCH | DEVICES,
     "auto, cpu, cuda, vulkan, or those that `devices` lists", .default_value = "auto", LOAD},
    {"--gpu-layers", "-ngl", "N", AS(TEXT, gpu_layers), SERVE | RUN | BENCH,
     "The most layers on GPUs; auto and all set no limit", .default_value = "auto", LOAD,
     .place = placement_read_layers},
    {"--cpu-moe", "-cmoe", NULL, AS(SWITCH, cpu_moe), SERVE | RUN | BENCH,
     .help = "Keep all experts on the CPU", LOAD},
    {"--n-cpu-moe", "-ncmoe", "N", AS(INTEGER, cpu_moe_layer_count), SERVE | RUN | BENCH,
     "Keep the first N layers' experts on the CPU", "0", RANGE(0, INT32_MAX), LOAD},
    {"--tensor-split", "-ts", "N,...", AS(TEXT, tensor_split), SERVE | RUN | BENCH,
     .help = "Each GPU's part of the layers, as in 3,1", LOAD, .place = placement_read_split},
    {"--gpu-memory", NULL, "SIZE,...", AS(TEXT, gpu_memory), SERVE | RUN | BENCH,
     "The most to use of each GPU, or a share such as 90%; 0 is what is free", .default_value = "0",
     LOAD, .place = placement_read_limits},
    {"--fit", "-fit", "on|off", AS(SWITCH, fit), SERVE | RUN | BENCH,
     "Move to the CPU what the GPUs cannot hold", .default_value = "on", LOAD},
    {"--fp4-activations", NULL, NULL, AS(SWITCH, fp4_activations), SERVE | RUN | BENCH | DEVICES,
     .help = "Use FP4 tensor cores for MXFP4, at a cost in quality", RESTART},
    {"--check", NULL, NULL, AS(SWITCH, check), DEVICES,
     .help = "Prove each GPU's kernels anew, and print a report"},
    {"--threads", "-t", "N", AS(INTEGER, threads), SERVE | RUN | BENCH,
     "CPU threads; 0 is one for each usable core", "0", RANGE(-1, WORKERS_MAX), RESTART},
    {"--quantize", NULL, "TYPE", AS(TEXT, quantize), SERVE | RUN | BENCH,
     .help = "Quantize float weights on load, as in q8_0", LOAD},
    {"--ctx-size", "-c", "N", AS(INTEGER, context_size), SERVE | RUN | BENCH,
     "The longest sequence; 0 is the model's limit", "0", RANGE(0, MAX_TOKENS), LOAD},
    {"--rope-scaling", NULL, "none|linear|yarn", AS(CHOICE, rope_scaling), SERVE | RUN | BENCH,
     .help = "How RoPE is stretched, if not as the model says", LOAD},
    {"--rope-scale", NULL, "X", AS(NUMBER, stretch.factor), SERVE | RUN | BENCH,
     "Stretch it over a context X times as long", RANGE(0.001, 1e6), LOAD},
    {"--rope-freq-scale", NULL, "X", AS(NUMBER, rope_frequency_scale), SERVE | RUN | BENCH,
     "The same as --rope-scale 1/X", RANGE(0, 1000), LOAD},
    {"--rope-freq-base", NULL, "X", AS(NUMBER, stretch.base), SERVE | RUN | BENCH,
     "RoPE's base, if not the model's", RANGE(0, 1e12), LOAD},
    {"--yarn-orig-ctx", NULL, "N", AS(WHOLE, stretch.original_context), SERVE | RUN | BENCH,
     "The context that is stretched, if not the model's", RANGE(0, MAX_TOKENS), LOAD},
    {"--yarn-beta-fast", NULL, "X", AS(NUMBER, stretch.fast_turns), SERVE | RUN | BENCH,
     "Channels that turn this often in it keep their speed", RANGE(-1, 1e6), LOAD},
    {"--yarn-beta-slow", NULL, "X", AS(NUMBER, stretch.slow_turns), SERVE | RUN | BENCH,
     "Those that turn this seldom are slowed in full", RANGE(-1, 1e6), LOAD},
    {"--yarn-ext-factor", NULL, "X", AS(NUMBER, stretch.extrapolation), SERVE | RUN | BENCH,
     "From 0 for linear scaling to 1 for YaRN", RANGE(-1, 1), LOAD},
    {"--yarn-attn-factor", NULL, "X", AS(NUMBER, stretch.attention_factor), SERVE | RUN | BENCH,
     "A further factor on what RoPE rotates", RANGE(-1, 1000), LOAD},
    {"--override-kv", NULL, "KEY=TYPE:VALUE,...", AS(OVERRIDES, overrides), SERVE | RUN | BENCH,
     .help = "Other values for keys of the GGUF file or config.json", LOAD},
    {"--parallel", "-np", "N", AS(INTEGER, parallel), SERVE | RUN | BENCH,
     "The most requests that run at once; 0 is automatic", "0", RANGE(-1, MAX_SEQUENCES), LOAD},
    {"--batch-size", "-b", "N", AS(INTEGER, batch_rows), SERVE | RUN | BENCH,
     "The most tokens in one step; 0 is automatic", "0", RANGE(0, 1 << 14), LOAD},
    {"--kv-memory", NULL, "SIZE", AS(SIZE, kv_memory_bytes), SERVE | RUN | BENCH,
     "The KV page pool, as in 512M or 2G; 0 is automatic", .default_value = "0", LOAD},
    {"--kv-type", NULL, "f16|q8|q6|q4", AS(CHOICE, cache.type), SERVE | RUN | BENCH,
     "The number format of KV pages", .default_value = "f16", LOAD},
    {"--cache-type-k", "-ctk", "TYPE", AS(TEXT, cache.keys), SERVE | RUN | BENCH,
     .help = "Another for keys; llama.cpp's names work too", LOAD},
    {"--cache-type-v", "-ctv", "TYPE", AS(TEXT, cache.values), SERVE | RUN | BENCH,
     .help = "Another for values", LOAD},
    {"--kv-layers", NULL, "LIST", AS(TEXT, cache.layers), SERVE | RUN | BENCH,
     .help = "Others for some layers, as in 0=f16,3-5=q8/q4", LOAD},
    {"--no-prefix-cache", NULL, NULL, AS(SWITCH, no_prefix_cache), SERVE | RUN | BENCH,
     .help = "Never start from an earlier request's pages", LOAD},
    {"--no-speculation", NULL, NULL, AS(SWITCH, no_speculation), SERVE | RUN | PULL,
     .help = "Guess no tokens ahead, and fetch no drafter; only the speed changes", LOAD},
    {"--model-draft", "-md", "PATH", AS(TEXT, draft.path), SERVE | RUN,
     .help = "A draft model or head that guesses for the model before it", .is_path = true, LOAD},
    {"--hf-repo-draft", "-hfd", "OWNER/REPO[:QUANT]", AS(TEXT, draft.hf_repo), SERVE | RUN | PULL,
     .help = "Such a drafter on Hugging Face", LOAD},
    {"--spec-type", NULL, "TYPE,...", AS(DRAFT_TYPES, draft_types), SERVE | RUN | PULL,
     .help = "Only these drafters: ngram, draft-simple, draft-mtp, draft-eagle3, draft-self", LOAD},
    {"--spec-draft-n-max", NULL, "N", AS(INTEGER, most_draft_count), SERVE | RUN,
     "The most tokens in a draft; -1 is automatic", "-1", RANGE(-1, MAX_TOKENS), LOAD},
    {"--spec-draft-n-force", NULL, "N", AS(INTEGER, forced_draft_count), SERVE | RUN,
     "A learned drafter guesses so many even at a loss", "0", RANGE(0, 15), LOAD},
    {"--no-precompute", NULL, NULL, AS(SWITCH, no_precompute), SERVE | RUN,
     .help = "Never compute a conversation's next turn while idle", NAME},

    {"--url", NULL, "URL", AS(TEXT, url), CLIENTS,
     .help = "The server to ask, if not http://127.0.0.1:8080"},
    {"--api-key", NULL, "KEY", AS(TEXT, api_key), CLIENTS, .help = "The key to send to it"},
    {"--admin-key", NULL, "KEY", AS(TEXT, admin_key), RUN | STOP,
     .help = "Its admin key, if it has one"},
    {"--system", NULL, "TEXT", AS(TEXT, system_prompt), RUN, .help = "The system prompt"},
    {"--verbose", "-v", NULL, AS(SWITCH, verbose), RUN, .help = "Print the speed of each answer"},

    {"--n-prompt", "-p", "N", AS(INTEGER, prompt_tokens), BENCH, "Tokens in the prefill test",
     "512", RANGE(0, MAX_TOKENS)},
    {"--n-gen", "-n", "N", AS(INTEGER, generate_tokens), BENCH, "Tokens that each answer has",
     "128", RANGE(0, MAX_TOKENS)},
    {"--streams", NULL, "N", AS(INTEGER, streams), BENCH, "Requests at once in the streams test",
     "16", RANGE(0, MAX_SEQUENCES)},
    {"--stream-prompt", NULL, "N", AS(INTEGER, stream_prompt_tokens), BENCH,
     "Tokens in each stream's prompt", "128", RANGE(1, MAX_TOKENS)},
    {"--depth", "-d", "N", AS(INTEGER, depth), BENCH, "Cached tokens before each test's prompt",
     "0", RANGE(0, MAX_TOKENS)},
    {"--quality", NULL, "FILE", AS(TEXT, quality_file), BENCH,
     .help = "Instead of speed, compare KV types on this text", .is_path = true},
    {"--quality-tokens", NULL, "N", AS(INTEGER, quality_tokens), BENCH,
     "Score whole windows until this many tokens", "20480", RANGE(1, MAX_TOKENS)},
    {"--rounds", NULL, "N", AS(INTEGER, rounds), BENCH, "How often each test runs", "3",
     RANGE(1, 1000)},
    {"--profile", NULL, NULL, AS(SWITCH, profile), BENCH,
     .help = "Show where the time goes, by op"},
    {"--json", NULL, NULL, AS(SWITCH, json), BENCH, .help = "Print the results as JSON"},
};
const size_t SETTING_COUNT = COUNT_OF(SETTINGS);
_Static_assert(COUNT_OF(SETTINGS) <= SETTING_MAX_COUNT, "raise SETTING_MAX_COUNT");
