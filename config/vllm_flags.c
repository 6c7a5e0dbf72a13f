#include "config/vllm_flags.h"

#include <stdio.h>

#include "base/common.h"
#include "config/model_reference.h"
#include "config/vllm_values.h"
#include "engine/text/named_templates.h"

#define TRANSLATED(function) PEER_TRANSLATED, PEER_VALUE, .translate = vllm_read_##function
#define OBJECT(function) PEER_TRANSLATED, PEER_VALUE, .translate_member = vllm_read_##function
#define NO_PYTHON "pagoda runs no Python"
#define ONE_MACHINE "a model runs on one machine; put several servers behind a balancer"

// The first row that matches counts.
static const PeerFlag VLLM_FLAGS[] = {
    {"--served-model-name", PEER_RENAMED, PEER_VALUES, .setting = "--alias"},
    {"--allowed-media-domains", PEER_RENAMED, PEER_VALUES, .setting = "--media-hosts"},
    {"--allowed-local-media-path", PEER_RENAMED, PEER_VALUE, .setting = "--media-path"},
    {"--default-chat-template-kwargs", PEER_RENAMED, PEER_VALUE,
     .setting = "--chat-template-kwargs"},
    {"--ssl-certfile", PEER_RENAMED, PEER_VALUE, .setting = "--ssl-cert-file"},
    {"--ssl-keyfile", PEER_RENAMED, PEER_VALUE, .setting = "--ssl-key-file"},
    {"--rope-theta", PEER_RENAMED, PEER_VALUE, .setting = "--rope-freq-base"},
    {"--max-num-queued-reqs", PEER_RENAMED, PEER_VALUE, .setting = "--max-queue"},
    {"--shutdown-timeout", PEER_RENAMED, PEER_VALUE, .setting = "--drain-seconds"},
    {"--language-model-only", PEER_RENAMED, .setting = "--no-mmproj"},
    {"--no-enable-prefix-caching", PEER_RENAMED, .setting = "--no-prefix-cache"},
    {"--enable-prefix-caching", PEER_OPPOSITE, .setting = "--no-prefix-cache"},

    {"--max-model-len", TRANSLATED(context_size)},
    {"--max-num-seqs", TRANSLATED(sequence_count)},
    {"--max-num-batched-tokens", TRANSLATED(batch_size)},
    {"--kv-cache-memory-bytes --kv-cache-memory", TRANSLATED(kv_memory)},
    {"--kv-cache-dtype", TRANSLATED(kv_type)},
    {"--gpu-memory-utilization", TRANSLATED(gpu_share)},
    {"--quantization -q", TRANSLATED(quantization)},
    {"--allowed-origins", TRANSLATED(origins)},
    {"--download-dir", TRANSLATED(download_dir)},
    {"--generation-config", TRANSLATED(generation_source)},
    {"--lora-modules", PEER_TRANSLATED, PEER_VALUES, .translate = vllm_read_adapter},
    {"--override-generation-config", OBJECT(generation_member)},
    {"--hf-overrides", OBJECT(override_member)},
    {"--pooler-config --override-pooler-config", OBJECT(pooler_member)},
    {"--limit-mm-per-prompt", OBJECT(media_limit_member)},

    // What would change answers, or weaken a guard
    {"--task --convert", PEER_REFUSED, PEER_VALUE,
     .neutral = "auto|none|generate|embed|embedding|score",
     .advice = "pagoda generates, embeds and reranks, as the model's files say"},
    {"--load-format", PEER_REFUSED, PEER_VALUE,
     .neutral = "auto|hf|safetensors|fastsafetensors|runai_streamer|gguf|mistral",
     .advice = "pagoda reads safetensors and GGUF"},
    {"--tokenizer --hf-config-path", PEER_REFUSED, PEER_VALUE,
     .advice = "pagoda reads that from the model's own folder or GGUF file"},
    {"--skip-tokenizer-init --tokens-only", PEER_REFUSED,
     .advice = "send token ids as the prompt instead"},
    {"--logprobs-mode", PEER_REFUSED, PEER_VALUE, .neutral = "raw_logprobs",
     .advice = "log-probabilities are always the model's own"},
    {"--response-role", PEER_REFUSED, PEER_VALUE, .neutral = "assistant",
     .advice = "the role is always assistant"},
    {"--return-tokens-as-token-ids", PEER_REFUSED,
     .advice = "send return_token_ids in each request"},
    {"--enable-force-include-usage", PEER_REFUSED,
     .advice = "send stream_options.include_usage in each request"},
    {"--exclude-tools-when-tool-choice-none", PEER_REFUSED,
     .advice = "leave the tools out of such a request"},
    {"--enable-prompt-embeds --enable-mm-embeds", PEER_REFUSED,
     .advice = "prompts are text, token ids and pictures"},
    {"--disable-sliding-window", PEER_REFUSED, .advice = "a model attends as its files say"},
    {"--mm-processor-kwargs", PEER_REFUSED, PEER_VALUE, .advice = "use --image-max-tokens"},
    {"--quantization-config", PEER_REFUSED, PEER_VALUE, .advice = "use --quantize"},
    {"--kv-cache-dtype-skip-layers", PEER_REFUSED, PEER_VALUE, .advice = "use --kv-layers"},
    {"--reasoning-config", PEER_REFUSED, PEER_VALUE,
     .advice = "the marks of a thought are read from the chat template"},
    {"--device-ids", PEER_REFUSED, PEER_VALUE, .advice = "use --device"},
    {"--uds", PEER_REFUSED, PEER_VALUE, .advice = "use --host and --port"},
    {"--ssl-cert-reqs", PEER_REFUSED, PEER_VALUE, .neutral = "0",
     .advice = "check clients' certificates in a proxy, or use --api-key"},
    {"--ssl-ciphers", PEER_REFUSED, PEER_VALUE, .advice = "choose ciphers in a proxy"},
    {"--tool-server", PEER_REFUSED, PEER_VALUE, .advice = "the client runs the tools"},
    {"--logits-processors --middleware --io-processor-plugin --worker-cls --worker-extension-cls "
     "--scheduler-cls --model-class-overrides",
     PEER_REFUSED, PEER_VALUE, .advice = NO_PYTHON},
    {"--omni", PEER_REFUSED, .advice = "pagoda makes no pictures or sound"},
    {"--kv-transfer-config --kv-events-config --ec-transfer-config", PEER_REFUSED, PEER_VALUE,
     .advice = "servers share pages through --kv-store"},
    {"--nnodes", PEER_REFUSED, PEER_VALUE, .neutral = "1", .advice = ONE_MACHINE},
    {"--node-rank --master-* --data-parallel-rank --data-parallel-start-rank "
     "--data-parallel-address --data-parallel-rpc-port",
     PEER_REFUSED, PEER_VALUE, .advice = ONE_MACHINE},
    {"--headless --data-parallel-hybrid-lb --data-parallel-external-lb", PEER_REFUSED,
     .advice = ONE_MACHINE},

    // What the model's files or its chat template say
    {"--dtype --runner --tokenizer-mode --config-format --model-impl --tokenizer-revision "
     "--code-revision --tool-call-parser --tool-parser-plugin --reasoning-parser "
     "--reasoning-parser-plugin --chat-template-content-format --lora-dtype --mamba-*",
     PEER_IGNORED, PEER_VALUE},
    {"--trust-remote-code --enable-auto-tool-choice --enable-reasoning --enable-lora "
     "--trust-request-chat-template --calculate-kv-scales",
     PEER_IGNORED},

    // Switches of speed and memory, logs, and what is always on
    {"--enforce-eager --async-scheduling --enable-chunked-prefill --enable-expert-parallel -ep "
     "--enable-eplb --enable-dbo --enable-sleep-mode --enable-flashinfer-autotune "
     "--disable-custom-all-reduce --disable-cascade-attn --disable-chunked-mm-input "
     "--disable-hybrid-kv-cache-manager --disable-mm-preprocessor-cache --skip-mm-profiling "
     "--disable-async-output-proc --disable-frontend-multiprocessing --fully-sharded-loras "
     "--kv-sharing-fast-prefill --numa-bind --use-v2-block-manager --use-tqdm-on-load "
     "--disable-log-* --enable-log-* --disable-uvicorn-access-log --log-error-stack "
     "--aggregate-engine-logging --kv-cache-metrics --enable-mfu-metrics "
     "--enable-prompt-tokens-details --enable-server-load-tracking --enable-request-id-headers "
     "--enable-tokenizer-info-endpoint --disable-fastapi-docs --enable-offline-docs "
     "--enable-ssl-refresh --allow-credentials",
     PEER_IGNORED},

    // pagoda spreads a model over the cards, and chooses its kernels and its drafter.
    {"-tp --tensor-parallel* -pp --pipeline-parallel* -dp --data-parallel* -dcp "
     "--decode-context-parallel-size -pcp --prefill-context-parallel-size "
     "--distributed-executor-backend --all2all-backend --eplb-config -asc --api-server-count "
     "--cpu-offload-gb --offload-* --swap-space --block-size --num-gpu-blocks-override "
     "--kv-offloading-* --prefix-caching-hash-algo --max-parallel-loading-workers "
     "--safetensors-* --model-loader-extra-config --ignore-patterns --max-loras --max-lora-rank "
     "--max-cpu-loras --attention-* -ac --moe-backend --linear-backend --gdn-prefill-backend "
     "--kernel-config --compilation-config -cc --optimization-level --performance-mode "
     "--max-cudagraph-capture-size --max-seq-len-to-capture --additional-config "
     "--speculative-* -sc --num-speculative-tokens --spec-method --spec-model --spec-tokens "
     "--scheduling-policy --num-scheduler-steps --long-prefill-token-threshold "
     "--max-num-partial-prefills --max-long-partial-prefills --stream-interval "
     "--structured-outputs-config --guided-decoding-backend --mm-* --media-io-kwargs",
     PEER_IGNORED, PEER_VALUE},
    {"--cudagraph-capture-sizes --cuda-graph-sizes", PEER_IGNORED, PEER_VALUES},
    {"-O0 -O1 -O2 -O3", PEER_IGNORED},
    {"-O", PEER_IGNORED, PEER_VALUE},

    // Logs and HTTP. The proxy in front takes a root path off.
    {"--uvicorn-log-level --log-level --log-config-file --logging-config --max-log-len "
     "--disable-access-log-for-endpoints --otlp-traces-endpoint --collect-detailed-traces "
     "--profiler-config --max-logprobs --allowed-methods --allowed-headers --ssl-ca-certs "
     "--root-path --h11-*",
     PEER_IGNORED, PEER_VALUE},
};

// vLLM takes more than pagoda in three flags that both have.
static const PeerFlag *vllm_flag_find_wider(Text flag, const char *value) {
    static const PeerFlag REPOSITORY = {"--model", PEER_RENAMED, PEER_VALUE, "--hf-repo"},
                          ROPE = {"--rope-scaling", OBJECT(rope_member)},
                          TEMPLATE_FILE = {"--chat-template", PEER_RENAMED, PEER_VALUE,
                                           "--chat-template-file"};
    if (text_is(flag, ROPE.names) && *value == '{') return &ROPE;
    if (text_is(flag, TEMPLATE_FILE.names) && !strchr(value, '{') && strpbrk(value, "./") &&
        !named_template_is_known(value))
        return &TEMPLATE_FILE;
    ModelReference reference;
    bool is_repository = text_is(flag, REPOSITORY.names) &&
                         model_reference_parse(text_of(value), &reference, &(Error){0}) &&
                         reference.fits_hub && !settings_is_path(value);
    return is_repository ? &REPOSITORY : NULL;
}

const PeerFlag *vllm_flag_find(Text flag, const char *value) {
    static const PeerFlag SWITCHED_OFF = {"--no-*", PEER_IGNORED};
    flag = text_take_until(&flag, '.');
    const PeerFlag *row = peer_flag_find(VLLM_FLAGS, COUNT_OF(VLLM_FLAGS), flag);
    if (row || !text_starts_with(flag, TEXT("--no-")))
        return row ?: vllm_flag_find_wider(flag, value);
    // Each switch has such an opposite.
    char name[64];
    snprintf(name, sizeof name, "--%.*s", TEXT_ARGS(text_slice(flag, strlen("--no-"), flag.size)));
    row = peer_flag_find(VLLM_FLAGS, COUNT_OF(VLLM_FLAGS), text_of(name));
    return row && row->arity == PEER_NO_VALUE ? &SWITCHED_OFF : NULL;
}

const char *vllm_flag_nest(Text keys, const char *value, Arena *arena) {
    cJSON *object = cJSON_CreateObject(), *inner = object;
    const char *key;
    while ((key = arena_copy(arena, text_take_until(&keys, '.'))) && keys.size)
        inner = cJSON_AddObjectToObject(inner, key);
    // Python's spellings of true and false work too. What is no JSON is a string.
    value = !strcmp(value, "True") ? "true" : !strcmp(value, "False") ? "false" : value;
    bool is_json = json_parse(arena, text_of(value), &(Error){0});
    bool ok = (is_json ? cJSON_AddRawToObject : cJSON_AddStringToObject)(inner, key, value);
    Buffer printed = {0};
    json_print(object, &printed);
    const char *copy = ok && !printed.failed ? arena_copy(arena, buffer_text(&printed)) : NULL;
    buffer_free(&printed);
    return copy;
}
