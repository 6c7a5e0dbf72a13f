#include "config/llama_flags.h"

#include <stdio.h>

#include "base/common.h"
#include "config/values.h"

// The values that leave a switch on. In a preset it may be off, as in "webui = false".
#define SWITCHED_ON "|" VALUES_FOR_ON

// The first row that matches counts.
static const LlamaFlag LLAMA_FLAGS[] = {
    {"--temperature", LLAMA_RENAMED, .setting = "--temp"},
    {"--predict", LLAMA_RENAMED, .setting = "--n-predict"},
    {"-hfr", LLAMA_RENAMED, .setting = "--hf-repo"},
    {"--models-preset", LLAMA_RENAMED, .setting = "--config"},
    {"--n-gpu-layers", LLAMA_RENAMED, .setting = "--gpu-layers"},
    {"--no-cache-prompt", LLAMA_RENAMED, .setting = "--no-prefix-cache"},
    {"--no-webui", LLAMA_RENAMED, .setting = "--no-ui"},
    {"--log-jsonl", LLAMA_RENAMED, .setting = "--log-json"},
    {"--no-mmproj-auto", LLAMA_RENAMED, .setting = "--no-mmproj"},
    {"--spec-draft-model", LLAMA_RENAMED, .setting = "--model-draft"},
    {"--spec-draft-hf -hfrd", LLAMA_RENAMED, .setting = "--hf-repo-draft"},
    {"--draft --draft-n --draft-max", LLAMA_RENAMED, .setting = "--spec-draft-n-max"},

    // What is on anyway, and must not stay on if it is switched off
    {"--ui --webui", LLAMA_OPPOSITE, LLAMA_NO_VALUE, .setting = "--no-ui"},
    {"--cache-prompt", LLAMA_OPPOSITE, LLAMA_NO_VALUE, .setting = "--no-prefix-cache"},
    {"--prefill-assistant", LLAMA_OPPOSITE, LLAMA_NO_VALUE, .setting = "--no-prefill-assistant"},
    {"--mmproj-auto", LLAMA_OPPOSITE, LLAMA_NO_VALUE, .setting = "--no-mmproj"},

    // Settings of the whole server, which a preset may also have for one model's process
    {"--log-file --no-ui", LLAMA_IGNORED, LLAMA_VALUE},

    // Threads, memory and devices
    {"-tb --threads-batch --threads-http -C -Cb --cpu-mask* -Cr -Crb --cpu-range* --cpu-strict* "
     "--prio* --poll* --numa -ub --ubatch-size -lm --load-mode -sm --split-mode -mg --main-gpu "
     "-ot --override-tensor -fitt --fit-target -fitc --fit-ctx",
     LLAMA_IGNORED, LLAMA_VALUE},
    {"--mlock --mmap --no-mmap -dio --direct-io -ndio --no-direct-io --repack -nr --no-repack "
     "--no-host --op-offload --no-op-offload --check-tensors --warmup --no-warmup "
     "-cb --cont-batching -nocb --no-cont-batching -bs --backend-sampling",
     LLAMA_IGNORED, LLAMA_NO_VALUE},
    {"-fa --flash-attn --log-colors", LLAMA_IGNORED, LLAMA_OPTIONAL_VALUE},

    // The KV cache
    {"-dt --defrag-thold --keep -cram --cache-ram "
     "--cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step -sps "
     "--slot-prompt-similarity --slot-save-path",
     LLAMA_IGNORED, LLAMA_VALUE},
    {"--swa-full -kvo --kv-offload -nkvo --no-kv-offload -kvu --kv-unified -no-kvu --no-kv-unified "
     "--cache-idle-slots --no-cache-idle-slots --no-context-shift",
     LLAMA_IGNORED, LLAMA_NO_VALUE},

    // Speculation, which changes only the speed. --spec-draft-n-min skips drafts that are too short
    // to pay, which pagoda measures.
    {"--spec-default --spec-draft-cpu-moe -cmoed --cpu-moe-draft --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling",
     LLAMA_IGNORED, LLAMA_NO_VALUE},
    {"--spec-* --draft* -ngld --gpu-layers-draft "
     "--n-gpu-layers-draft -devd --device-draft -td --threads-draft -tbd --threads-batch-draft "
     "-ctkd --cache-type-k-draft -ctvd --cache-type-v-draft -otd --override-tensor-draft -ncmoed "
     "--n-cpu-moe-draft -lcs --lookup-cache-static -lcd --lookup-cache-dynamic",
     LLAMA_IGNORED, LLAMA_VALUE},

    // Logs, and what is always on or always off
    {"-lv --verbosity --log-verbosity --tags --ui-config* --webui-config* "
     "--cors-methods --cors-headers",
     LLAMA_IGNORED, LLAMA_VALUE},
    {"-v --verbose --log-verbose --log-disable --log-prefix --no-log-prefix --log-timestamps "
     "--no-log-timestamps --perf --no-perf -e --escape --no-escape --jinja --metrics --props "
     "--slots --no-slots --no-ui-mcp-proxy --no-webui-mcp-proxy "
     "-no-ag --no-agent --mmproj-offload --no-mmproj-offload --no-skip-chat-parsing "
     "--cors-credentials --no-cors-credentials "
     "--reuse-port --models-autoload --no-log-jsonl",
     LLAMA_IGNORED, LLAMA_NO_VALUE},

    // A model's own files say what it serves.
    {"--embedding --embeddings --rerank --reranking", LLAMA_IGNORED, LLAMA_NO_VALUE},

    {"--version", LLAMA_IGNORED}, // as the key that opens a preset file

    // Samplers that pagoda lacks: the flags that turn them on, and those that only tune them
    {"--mirostat --dry-multiplier --xtc-probability --dynatemp-range", LLAMA_REFUSED, LLAMA_VALUE,
     .neutral = "0|0.0|0.00"},
    {"--typical --typical-p", LLAMA_REFUSED, LLAMA_VALUE, .neutral = "1|1.0|1.00"},
    {"--top-nsigma --top-n-sigma --adaptive-target", LLAMA_REFUSED, LLAMA_VALUE,
     .neutral = "-1|-1.0|-1.00"},
    {"--mirostat-* --dry-* --xtc-threshold --dynatemp-exp --adaptive-decay", LLAMA_IGNORED,
     LLAMA_VALUE},

    {"--chat-template", LLAMA_REFUSED, .advice = "use --chat-template-file"},
    {"--reasoning-preserve --no-reasoning-preserve", LLAMA_REFUSED,
     .advice = "set the template's own variable with --chat-template-kwargs"},
    {"-l --logit-bias --grammar* -j -jf --json-schema* -r --reverse-prompt", LLAMA_REFUSED,
     .advice = "send it in each request"},
    {"-hff --hf-file -mu --model-url -dr --docker-repo", LLAMA_REFUSED,
     .advice = "use -hf OWNER/REPO:QUANT"},
    {"-mmu --mmproj-url", LLAMA_REFUSED, .advice = "download the file, and give it to --mmproj"},
    {"--log-prompts-dir", LLAMA_REFUSED, .advice = "use --log-prompts"},
    {"--samplers --sampler-seq --sampling-seq --lora-* "
     "--control-vector* --context-shift -sp --special --no-jinja --skip-chat-parsing "
     "--reasoning-budget-message --mmproj-* --image-* --embd-* "
     "--spm-infill --rpc --api-prefix --path --no-models-autoload --tools "
     "--mcp-* -ag "
     "--agent --ui-mcp-proxy --webui-mcp-proxy -mv --model-vocoder --fim-* --gpt-oss-* --vision-*",
     LLAMA_REFUSED},
};

static bool llama_flag_is_named(const LlamaFlag *row, Text flag) {
    for (const char *at = row->names; *at; at += *at == ' ') {
        Text name = {at, strcspn(at, "* ")};
        bool is_start = at[name.size] == '*';
        if (is_start ? text_starts_with(flag, name) : text_equal(flag, name)) return true;
        at += name.size + is_start;
    }
    return false;
}

const LlamaFlag *llama_flag_find(Text flag) {
    for (size_t i = 0; i < COUNT_OF(LLAMA_FLAGS); i++) {
        if (llama_flag_is_named(&LLAMA_FLAGS[i], flag)) return &LLAMA_FLAGS[i];
    }
    return NULL;
}

static bool switch_on(const char *flag, Settings *server, Settings *model, Error *error) {
    const Setting *setting = SETTINGS;
    while (strcmp(setting->flag, flag) != 0) setting++;
    return value_store(setting, flag, "true", setting->scope == SCOPE_SERVER ? server : model,
                       error);
}

bool llama_flag_pass_over(const LlamaFlag *row, Text flag, const char *value, Settings *settings,
                          Settings *model, Error *error) {
    if (row->treatment == LLAMA_OPPOSITE && !value_is_among(SWITCHED_ON, value))
        return switch_on(row->setting, settings, model, error);
    if (row->treatment == LLAMA_REFUSED && !(row->neutral && value_is_among(row->neutral, value))) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "llama-server's %.*s%s%.80s is not supported; %s", TEXT_ARGS(flag),
                         *value ? " " : "", value,
                         row->advice ? row->advice : "leave it out to start without it");
    }
    size_t size = strlen(settings->ignored_flags);
    snprintf(settings->ignored_flags + size, sizeof settings->ignored_flags - size, " %.*s",
             TEXT_ARGS(flag));
    return true;
}
