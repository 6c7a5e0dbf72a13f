#include "config/llama_flags.h"

#include "base/common.h"
#include "config/names.h"
#include "config/values.h"

// The values that leave a switch on. In a preset it may be off, as in "webui = false".
#define SWITCHED_ON "|" VALUES_FOR_ON

// Each family of templates has its own variable for this.
static bool keep_thoughts(const char *value, Settings *settings, Error *error) {
    bool keeps = value_is_among(SWITCHED_ON, value);
    const char *same = keeps ? "true" : "false", *opposite = keeps ? "false" : "true";
    settings->thought_variables =
        arena_printf(&settings->strings,
                     "{\"preserve_thinking\": %s, \"clear_thinking\": %s, "
                     "\"truncate_history_thinking\": %s, \"drop_thinking\": %s}",
                     same, opposite, opposite, opposite);
    return settings->thought_variables || error_memory(error);
}

static bool drop_thoughts(const char *value, Settings *settings, Error *error) {
    return keep_thoughts(value_is_among(SWITCHED_ON, value) ? "off" : "on", settings, error);
}

#define IN_REQUEST "send it in each request"
#define NO_SAMPLER "pagoda has no such sampler"
#define CODER(size) "ggml-org/Qwen2.5-Coder-" size "-Q8_0-GGUF"
#define GPT_OSS " --port 8013 --temp 1 --top-p 1 --top-k 0 --min-p 0.01"
#define PRESET(flags) PEER_TRANSLATED, .defaults = "--hf-repo " flags

// The first row that matches counts.
static const PeerFlag LLAMA_FLAGS[] = {
    {"--temperature", PEER_RENAMED, .setting = "--temp"},
    {"--typical-p", PEER_RENAMED, .setting = "--typical"},
    {"--top-nsigma", PEER_RENAMED, .setting = "--top-n-sigma"},
    {"--sampler-seq --sampling-seq", PEER_RENAMED, .setting = "--samplers"},
    {"--lora-scaled", PEER_RENAMED, .setting = "--lora"},
    {"--predict", PEER_RENAMED, .setting = "--n-predict"},
    {"-hfr -mu --model-url", PEER_RENAMED, .setting = "--hf-repo"},
    {"--models-preset", PEER_RENAMED, .setting = "--config"},
    {"--n-gpu-layers", PEER_RENAMED, .setting = "--gpu-layers"},
    {"--no-cache-prompt", PEER_RENAMED, .setting = "--no-prefix-cache"},
    {"--no-webui", PEER_RENAMED, .setting = "--no-ui"},
    {"--log-jsonl", PEER_RENAMED, .setting = "--log-json"},
    {"--no-mmproj-auto", PEER_RENAMED, .setting = "--no-mmproj"},
    {"--spec-draft-model", PEER_RENAMED, .setting = "--model-draft"},
    {"--spec-draft-hf -hfrd", PEER_RENAMED, .setting = "--hf-repo-draft"},
    {"--draft --draft-n --draft-max", PEER_RENAMED, .setting = "--spec-draft-n-max"},

    // What is on anyway, and must not stay on if it is switched off
    {"--ui --webui", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-ui"},
    {"--cache-prompt", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-prefix-cache"},
    {"--prefill-assistant", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-prefill-assistant"},
    {"--mmproj-auto", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-mmproj"},
    {"--jinja", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-jinja"},
    {"--models-autoload", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-models-autoload"},
    {"--slots", PEER_OPPOSITE, PEER_NO_VALUE, .setting = "--no-slots"},

    {"--reasoning-preserve", PEER_TRANSLATED, .translate = keep_thoughts},
    {"--no-reasoning-preserve", PEER_TRANSLATED, .translate = drop_thoughts},

    // A model and a port in one flag, as editors' plug-ins expect them
    {"--fim-qwen-1.5b-default", PRESET(CODER("1.5B") " --port 8012")},
    {"--fim-qwen-3b-default", PRESET(CODER("3B") " --port 8012")},
    {"--fim-qwen-7b-default", PRESET(CODER("7B") " --port 8012")},
    {"--fim-qwen-7b-spec", PRESET(CODER("7B") " --port 8012 -hfd " CODER("0.5B"))},
    {"--fim-qwen-14b-spec", PRESET(CODER("14B") " --port 8012 -hfd " CODER("0.5B"))},
    {"--fim-qwen-30b-default",
     PRESET("ggml-org/Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF --port 8012")},
    {"--embd-gemma-default", PRESET("ggml-org/embeddinggemma-300M-qat-q4_0-GGUF --port 8011")},
    {"--gpt-oss-20b-default", PRESET("ggml-org/gpt-oss-20b-GGUF" GPT_OSS)},
    {"--gpt-oss-120b-default", PRESET("ggml-org/gpt-oss-120b-GGUF" GPT_OSS)},
    {"--vision-gemma-4b-default", PRESET("ggml-org/gemma-3-4b-it-qat-GGUF --port 8014")},
    {"--vision-gemma-12b-default", PRESET("ggml-org/gemma-3-12b-it-qat-GGUF --port 8014")},

    // Settings of the whole server, which a preset may also have for one model's process
    {"--log-file --no-ui --no-slots --slot-save-path", PEER_IGNORED, PEER_VALUE},

    // Threads, memory and devices
    {"-tb --threads-batch --threads-http -C -Cb --cpu-mask* -Cr -Crb --cpu-range* --cpu-strict* "
     "--prio* --poll* --numa -ub --ubatch-size -lm --load-mode -sm --split-mode -mg --main-gpu "
     "-ot --override-tensor -fitt --fit-target -fitc --fit-ctx --mtmd-batch-max-tokens",
     PEER_IGNORED, PEER_VALUE},
    {"--mlock --mmap --no-mmap -dio --direct-io -ndio --no-direct-io --repack -nr --no-repack "
     "--no-host --op-offload --no-op-offload --check-tensors --warmup --no-warmup "
     "-cb --cont-batching -nocb --no-cont-batching -bs --backend-sampling",
     PEER_IGNORED, PEER_NO_VALUE},
    {"-fa --flash-attn --log-colors", PEER_IGNORED, PEER_OPTIONAL_VALUE},

    // The KV cache
    {"-dt --defrag-thold --keep -cram --cache-ram "
     "--cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step -sps "
     "--slot-prompt-similarity",
     PEER_IGNORED, PEER_VALUE},
    {"--swa-full -kvo --kv-offload -nkvo --no-kv-offload -kvu --kv-unified -no-kvu --no-kv-unified "
     "--cache-idle-slots --no-cache-idle-slots --no-context-shift",
     PEER_IGNORED, PEER_NO_VALUE},

    // Speculation, which changes only the speed. --spec-draft-n-min skips drafts that are too short
    // to pay, which pagoda measures.
    {"--spec-default --spec-draft-cpu-moe -cmoed --cpu-moe-draft --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling",
     PEER_IGNORED, PEER_NO_VALUE},
    {"--spec-* --draft* -Cd -Crd -Cbd -ngld --gpu-layers-draft "
     "--n-gpu-layers-draft -devd --device-draft -td --threads-draft -tbd --threads-batch-draft "
     "-ctkd --cache-type-k-draft -ctvd --cache-type-v-draft -otd --override-tensor-draft -ncmoed "
     "--n-cpu-moe-draft -lcs --lookup-cache-static -lcd --lookup-cache-dynamic",
     PEER_IGNORED, PEER_VALUE},

    // Logs, and what is always on or always off
    {"-lv --verbosity --log-verbosity --tags --ui-config* --webui-config* "
     "--cors-methods --cors-headers",
     PEER_IGNORED, PEER_VALUE},
    {"-v --verbose --log-verbose --log-disable --log-prefix --no-log-prefix --log-timestamps "
     "--no-log-timestamps --perf --no-perf -e --escape --no-escape --metrics --props "
     "--no-ui-mcp-proxy --no-webui-mcp-proxy "
     "-no-ag --no-agent --mmproj-offload --no-mmproj-offload --no-skip-chat-parsing "
     "--cors-credentials --no-cors-credentials "
     "--reuse-port --no-log-jsonl",
     PEER_IGNORED, PEER_NO_VALUE},

    // A model's own files say what it serves.
    {"--embedding --embeddings --rerank --reranking", PEER_IGNORED, PEER_NO_VALUE},

    {"--version", PEER_IGNORED}, // as the key that opens a preset file

    // Samplers that pagoda lacks: the flags that turn them on, and those that only tune them
    {"--mirostat --dynatemp-range", PEER_REFUSED, PEER_VALUE, .neutral = "0|0.0|0.00",
     .advice = NO_SAMPLER},
    {"--adaptive-target", PEER_REFUSED, PEER_VALUE, .neutral = "-1|-1.0|-1.00",
     .advice = NO_SAMPLER},
    {"--mirostat-* --dynatemp-exp --adaptive-decay", PEER_IGNORED, PEER_VALUE},

    {"-l --logit-bias --grammar* -j -jf --json-schema* -r --reverse-prompt", PEER_REFUSED,
     PEER_VALUE, .advice = IN_REQUEST},
    {"-dr --docker-repo", PEER_REFUSED, PEER_VALUE, .advice = "use -hf OWNER/REPO:QUANT"},
    {"-mmu --mmproj-url", PEER_REFUSED, PEER_VALUE,
     .advice = "download the file, and give it to --mmproj"},
    {"--log-prompts-dir", PEER_REFUSED, PEER_VALUE, .advice = "use --log-prompts"},
    {"--control-vector*", PEER_REFUSED, .advice = "pagoda has no control vectors"},
    {"--context-shift", PEER_REFUSED,
     .advice = "an answer ends where the context does, since shifting it changes the results"},
    {"-sp --special", PEER_REFUSED, .advice = "ask for logprobs to see every token"},
    {"--skip-chat-parsing", PEER_REFUSED,
     .advice = "use --reasoning-format none, and send no tools"},
    {"--reasoning-budget-message", PEER_REFUSED, PEER_VALUE,
     .advice = "a thought that reaches its budget is closed with no message"},
    {"--image-min-tokens", PEER_REFUSED, PEER_VALUE, .neutral = "-1|0",
     .advice = "enlarge small pictures before you send them"},
    {"--embd-normalize", PEER_REFUSED, PEER_VALUE, .neutral = "2",
     .advice = "vectors have the length 1, unless a request turns that off"},
    {"--spm-infill", PEER_REFUSED, .advice = "the model's tokens decide the order"},
    {"--rpc", PEER_REFUSED, PEER_VALUE, .advice = "a model runs on one machine"},
    {"--path", PEER_REFUSED, PEER_VALUE, .advice = "serve your own pages from a proxy"},
    {"--tools --mcp-* -ag --agent --ui-mcp-proxy --webui-mcp-proxy", PEER_REFUSED,
     .advice = "the client runs the tools"},
    {"-mv --model-vocoder", PEER_REFUSED, PEER_VALUE, .advice = "pagoda makes no sound"},
    {"--completion-bash", PEER_REFUSED, .advice = "pagoda's completions are installed with it"},
};

const PeerFlag *llama_flag_find(Text flag) {
    return peer_flag_find(LLAMA_FLAGS, COUNT_OF(LLAMA_FLAGS), flag);
}

bool llama_flag_pass_over(const PeerFlag *row, Text key, const char *value, Settings *settings,
                          Settings *model, Error *error) {
    if (row->treatment == PEER_TRANSLATED)
        return error_set(error, ERROR_UNSUPPORTED, "%s's %.*s works only on the command line",
                         LLAMA_SERVER, TEXT_ARGS(key));
    if (row->treatment != PEER_OPPOSITE || value_is_among(SWITCHED_ON, value))
        return peer_flag_pass_over(LLAMA_SERVER, row, key, value, settings, error);
    const Setting *setting = names_setting(text_of(row->setting), COMMAND_SERVE);
    return value_store(setting, row->setting, "true",
                       setting->scope == SCOPE_SERVER ? settings : model, error);
}
