#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "config/command_line.h"
#include "config/help.h"
#include "config/names.h"
#include "tests/support/testing.h"

#define PARSE(...) parse((char *[]){"pagoda", __VA_ARGS__, NULL})

static Settings settings;
static Error error;

static bool parse(char *arguments[]) {
    int count = 0;
    while (arguments[count]) count++;
    arena_free(&settings.strings);
    return command_line_read(&settings, count, arguments, &error);
}

static int clear_environment(void **state) {
    (void)state;
    return clearenv();
}

static void defaults_come_from_the_table(void **state) {
    (void)state;
    assert_true(PARSE("serve", "-m", "a.gguf"));
    assert_string_equal(settings.host, "127.0.0.1");
    assert_int_equal(settings.port, 8080);
    assert_null(settings.api_key);
    assert_true(PARSE("bench", "--shape", "1b"));
    assert_int_equal(settings.prompt_tokens, 512);
    assert_int_equal(settings.streams, 16);
}

static void flags_reach_the_engine_in_every_spelling(void **state) {
    (void)state;
    assert_true(PARSE("serve", "-hf", "a/b:Q8_0", "-c", "99", "--parallel=3", "-b=7", "--api-key",
                      "-x=y", "--quantize", "q8_0", "--kv-memory", "2M", "--no-prefix-cache"));
    EngineOptions options = settings_engine_options(&settings);
    assert_string_equal(settings.hf_repo, "a/b:Q8_0");
    assert_string_equal(settings.api_key, "-x=y");
    assert_string_equal(options.quantize, "q8_0");
    assert_int_equal(options.context_size, 99);
    assert_int_equal(options.parallel, 3);
    assert_int_equal(options.batch_rows, 7);
    assert_int_equal(options.kv_memory_bytes, 2 << 20);
    assert_true(options.no_prefix_cache);
}

static void flag_beats_variable_beats_default(void **state) {
    (void)state;
    setenv("PAGODA_PORT", "nonsense", 1);
    setenv("PAGODA_CTX_SIZE", "64", 1);
    setenv("PAGODA_NO_PREFIX_CACHE", "Yes", 1);
    setenv("PAGODA_HOST", "", 1);
    setenv("PAGODA_MODEL", "a.gguf", 1);
    assert_true(PARSE("serve", "--port", "1", "-hf", "a/b"));
    assert_int_equal(settings.port, 1);
    assert_int_equal(settings.context_size, 64);
    assert_true(settings.no_prefix_cache);
    assert_string_equal(settings.host, "127.0.0.1");
    assert_null(settings.model);

    assert_true(PARSE("pull", "a/b"));
    assert_false(PARSE("serve"));
    assert_non_null(strstr(error.message, "PAGODA_PORT cannot be 'nonsense'"));
}

static DraftOptions drafts(void) {
    return settings_engine_options(&settings).drafts;
}

static void draft_flags_are_read_in_llama_server_s_spellings(void **state) {
    (void)state;
    assert_true(PARSE("-m", "a", "--draft-min", "5", "--spec-draft-model", "d"));
    assert_string_equal(settings.draft.path, "d");
    assert_false(drafts().no_ngrams || drafts().least_count || drafts().most_count);

    assert_true(PARSE("-m", "a", "--spec-type", "draft-mtp", "--draft-max", "3", "-hfrd", "o/r",
                      "--spec-draft-n-force", "5"));
    assert_string_equal(settings.draft.hf_repo, "o/r");
    assert_true(drafts().has_kinds && drafts().no_ngrams);
    assert_int_equal(drafts().kinds, 1 << DRAFT_MTP | 1 << DRAFT_ASSISTANT);
    assert_true(drafts().most_count == 3 && drafts().least_count == 3);

    assert_true(
        PARSE("-m", "a", "--spec-type", "draft-self,draft-dflash", "--spec-type", "ngram-mod"));
    assert_true(drafts().kinds == 1 << DRAFT_SELF && !drafts().no_ngrams);
    assert_true(PARSE("-m", "a", "--spec-type", "ngram-map-k"));
    assert_true(drafts().has_kinds && !drafts().kinds && !drafts().no_ngrams);
    assert_true(PARSE("-m", "a", "--spec-type", "draft-dspark"));
    assert_true(settings_speculate(&settings) && !drafts().has_kinds && !drafts().no_ngrams);

    assert_true(PARSE("-m", "a", "--spec-type", "none") && !settings_speculate(&settings));
    assert_true(PARSE("-m", "a", "--draft", "0") && !settings_speculate(&settings));
    assert_false(PARSE("-m", "a", "--spec-type", "ngram,medusa"));
    assert_non_null(strstr(error.message, "--spec-type cannot be 'ngram,medusa': expected none"));
}

static void llama_server_command_line_is_read(void **state) {
    (void)state;
    assert_true(PARSE("-m", "a.gguf", "--jinja", "-fa", "-ngl", "-1", "--flash-attn", "on", "-t",
                      "-1", "-np", "-1", "-c", "0", "--temperature", "0.5", "--top_k=20", "-n", "9",
                      "--mirostat", "0", "--spec-draft-n-min", "4", "-dev", "none",
                      "--no-cache-prompt", "-fa"));
    assert_int_equal(settings.command, COMMAND_SERVE);
    assert_string_equal(settings.ignored_flags,
                        " --jinja -fa --flash-attn --mirostat --spec-draft-n-min -fa");
    assert_int_equal(settings.threads, 0);
    assert_int_equal(settings.parallel, 0);
    assert_string_equal(settings.device, "cpu");
    assert_true(settings.sampling[SAMPLING_TEMPERATURE] == 0.5 &&
                settings.sampling[SAMPLING_TOP_K] == 20 && settings.max_tokens == 9);
    assert_true(isnan(settings.sampling[SAMPLING_TOP_P]) && settings.no_prefix_cache);
}

static void picture_flags_are_read_in_llama_server_s_spellings(void **state) {
    (void)state;
    assert_true(PARSE("-m", "a", "-mm", "p", "--image-max-tokens", "-1", "--mmproj-auto",
                      "--mmproj-offload", "--no-mmproj-offload", "--media-hosts",
                      "a.example, b_2.example:8443,127.0.0.1:1,[::1],[::1]:65535,"));
    assert_string_equal(settings.mmproj, "p");
    assert_false(settings.no_mmproj || settings.image_max_tokens);
    assert_string_equal(settings.ignored_flags,
                        " --mmproj-auto --mmproj-offload --no-mmproj-offload");
    static char *const without[] = {"--no-mmproj", "--no-mmproj-auto", "--mmproj-auto=off"};
    for (size_t i = 0; i < COUNT_OF(without); i++)
        assert_true(PARSE("-m", "a", without[i]) && settings.no_mmproj);
    assert_true(PARSE("pull", "--no-mmproj", "a/b") && settings.no_mmproj);
}

static PlacementOptions asked(void) {
    return settings_engine_options(&settings).placement;
}

static void placement_is_read_in_llama_server_s_spellings(void **state) {
    (void)state;
    static char *const unlimited[] = {"auto", "ALL", "-1", "-2"};
    for (size_t i = 0; i < COUNT_OF(unlimited); i++) {
        assert_true(PARSE("-m", "a", "--fit", "-ngl", "3", "-ngl", unlimited[i]));
        assert_false(asked().limits_layers || asked().is_strict || asked().host_expert_layer_count);
    }
    assert_true(
        PARSE("bench", "--n-gpu-layers", "0", "-ncmoe", "7", "-fit", "off", "-ts", "3/0.5"));
    assert_true(asked().limits_layers && asked().is_strict);
    assert_int_equal(asked().card_layer_count, 0);
    assert_int_equal(asked().host_expert_layer_count, 7);
    assert_true(asked().split[0] == 3 && asked().split[1] == 0.5 && asked().split[2] == 0);

    assert_true(PARSE("-m", "a", "-cmoe", "--gpu-layers=99999999999", "--gpu-memory", "20G, 512M",
                      "-ts", "1,2,3,4,5,6,7,8,9,10,", "-ot", "exps=CPU", "--fit"));
    assert_true(asked().card_layer_count > 1000 && asked().host_expert_layer_count > 1000);
    assert_true(asked().split[7] == 8 && !asked().is_strict);
    assert_int_equal(asked().card_limit_count, 2);
    assert_int_equal(asked().card_limits_bytes[0], 20ull << 30);
    assert_int_equal(asked().card_limits_bytes[1], 512 << 20);
    assert_string_equal(settings.ignored_flags, " -ot");
}

static void models_are_repeated_and_mixed(void **state) {
    (void)state;
    assert_true(PARSE("-m", "a.gguf", "-a", "one", "-a", "two", "-hf", "a/b"));
    assert_int_equal(settings.source_count, 2);
    assert_string_equal(settings.sources[0].model, "a.gguf");
    assert_string_equal(settings.sources[0].alias, "one");
    assert_string_equal(settings.sources[1].hf_repo, "a/b");
    assert_string_equal(settings.sources[1].alias, "two");

    char *many[SETTINGS_MAX_SOURCES + 3] = {"pagoda"};
    for (int i = 1; i <= SETTINGS_MAX_SOURCES; i++) many[i] = "-m=a";
    assert_true(parse(many));
    many[SETTINGS_MAX_SOURCES + 1] = "-hf=a/b";
    assert_false(parse(many));
    assert_non_null(strstr(error.message, "use --config"));
}

static void commands_take_their_operands(void **state) {
    (void)state;
    assert_true(PARSE("run", "m", "why", "--system", "s", "--temp", "0", "--", "--help", "-x"));
    assert_true(settings.command == COMMAND_RUN && !settings.help && settings.operand_count == 4);
    assert_string_equal(settings.operands[2], "--help");
    assert_true(PARSE("ls") && settings.command == COMMAND_LIST);
    assert_true(PARSE("help", "rm") && settings.help && settings.command == COMMAND_RM);
    assert_true(PARSE("-m", "a", "--list-devices") && settings.command == COMMAND_DEVICES);
    assert_true(PARSE("serve") && settings.serves_downloads);

    assert_true(PARSE("serve", "docs") && settings.model && !settings.serves_downloads);
    assert_true(PARSE("serve", "--api-key", "one", "docs") && settings.model);
    static char *const remote[] = {"a/b",
                                   "a/b:Q8_0",
                                   "a/b:f.gguf",
                                   "qwen3",
                                   "qwen3.5:8b",
                                   "https://huggingface.co/a/b/tree/v1",
                                   "hf.co/a/b/blob/main/f.gguf"};
    for (size_t i = 0; i < COUNT_OF(remote); i++) {
        assert_true(PARSE("serve", remote[i]) && !settings.model);
        assert_string_equal(settings.hf_repo, remote[i]);
    }
    assert_true(PARSE("-hff", "f.gguf", "-hf", "a/b:Q8_0", "--revision", "v1"));
    assert_string_equal(settings.hf_repo, "a/b@v1:f.gguf");
    assert_string_equal(settings.alias, "a/b:Q8_0");
}

static void llama_server_s_shorthands_become_settings(void **state) {
    (void)state;
    assert_true(PARSE("--port", "1", "--gpt-oss-20b-default", "--temp", "0.5"));
    assert_string_equal(settings.hf_repo, "ggml-org/gpt-oss-20b-GGUF");
    assert_true(settings.port == 1 && settings.sampling[SAMPLING_TEMPERATURE] == 0.5);
    assert_true(PARSE("--fim-qwen-7b-spec") && settings.port == 8012 && settings.draft.hf_repo);

    assert_true(PARSE("-m", "a", "--chat-template-kwargs", "{\"b\": true}",
                      "--chat-template-kwargs", "{\"a\": 1}"));
    const Json *variables =
        json_parse(&settings.strings, text_of(settings.template_variables), &error);
    assert_true(json_true(json_get(variables, "b")) && json_get(variables, "a"));

    assert_true(PARSE("-m", "a", "--chat-template-file", "f", "--chat-template", "gemma"));
    assert_true(settings.chat_template && !settings.chat_template_file);
    assert_true(PARSE("-m", "a", "--dry-sequence-breaker", "\\n", "--dry-sequence-breaker", ","));
    assert_true(settings.dry_breakers.count == 2 && text_is(settings.dry_breakers.items[0], "\n"));
}

static void vllm_command_line_is_read(void **state) {
    (void)state;
    assert_true(PARSE("serve", "Qwen/Qwen3-8B", "--served-model-name", "a", "b", "--max-model-len",
                      "32K", "--max_num_batched_tokens=8k", "--max-num-seqs", "4096", "-tp", "2",
                      "--gpu-memory-utilization", "0.85", "--kv-cache-dtype", "fp8_e4m3",
                      "--no-enable-prefix-caching", "--no-enforce-eager", "-cc.level=3",
                      "--lora-modules", "x=p", "{\"name\": \"y\", \"path\": \"q\"}",
                      "--allowed-origins", "[\"http://a\", \"http://b\"]", "--chat-template",
                      "t.jinja", "--limit-mm-per-prompt.image", "0", "-q", "awq"));
    assert_string_equal(settings.alias, "a,b");
    assert_true(settings.context_size == 32768 && settings.batch_rows == 8000);
    assert_true(settings.parallel == 1024 && asked().card_share == 0.85);
    assert_true(settings.no_prefix_cache && settings.no_mmproj && !settings.quantize);
    assert_string_equal(settings.cache.type, "q8");
    assert_int_equal(settings.adapter_flag_count, 2);
    assert_string_equal(settings.adapter_flags[1].list, "y=q");
    assert_string_equal(settings.cors_origins, "http://a,http://b");
    assert_string_equal(settings.chat_template_file, "t.jinja");
    assert_string_equal(settings.ignored_flags, " -tp --no-enforce-eager -cc --quantization");
}

static void vllm_s_objects_become_settings(void **state) {
    (void)state;
    char *yarn = "{\"rope_type\":\"yarn\",\"factor\":4.0,"
                 "\"original_max_position_embeddings\":32768}";
    assert_true(PARSE("--model", "Qwen/Qwen3-8B", "--rope-scaling", yarn,
                      "--override-generation-config", "{\"temperature\": 0.6, \"top_k\": 20.0}",
                      "--generation-config", "vllm", "--hf-overrides.text_config.head_dim", "8",
                      "--hf-overrides",
                      "{\"a\": true, \"rope_parameters\": {\"rope_theta\": 1e6}}"));
    assert_string_equal(settings.hf_repo, "Qwen/Qwen3-8B");
    Stretch stretch = settings_engine_options(&settings).stretch;
    assert_true(stretch.kind == STRETCH_YARN && stretch.factor == 4 && stretch.base == 1e6 &&
                stretch.original_context == 32768);
    assert_true(settings.sampling[SAMPLING_TEMPERATURE] == 0.6 &&
                settings.sampling[SAMPLING_TOP_K] == 20 && settings.sampling[SAMPLING_TOP_P] == 1);
    assert_string_equal(settings.overrides, "\"text_config.head_dim=int:8\",\"a=bool:true\"");
}

static void llama_server_s_variables_rank_below_pagoda_s(void **state) {
    (void)state;
    setenv("LLAMA_ARG_MODEL", "a.gguf", 1);
    setenv("LLAMA_ARG_N_PARALLEL", "3", 1);
    setenv("LLAMA_ARG_CTX_SIZE", "64", 1);
    setenv("PAGODA_CTX_SIZE", "32", 1);
    setenv("LLAMA_ARG_PORT", "2", 1);
    setenv("LLAMA_ARG_UI", "0", 1);
    setenv("LLAMA_ARG_CONTEXT_SHIFT", "false", 1);
    setenv("LLAMA_API_KEY", "k", 1);
    assert_true(PARSE("--port", "1"));
    assert_true(settings.model && settings.parallel == 3 && settings.context_size == 32 &&
                settings.port == 1 && settings.no_ui && settings.api_key);
    assert_string_equal(settings.borrowed_variables,
                        " LLAMA_ARG_MODEL LLAMA_ARG_N_PARALLEL LLAMA_ARG_UI LLAMA_API_KEY");
    assert_true(PARSE("serve", "a/b", "--ui") && !settings.model && !settings.no_ui);
    assert_true(PARSE("ps") && !settings.api_key);

    setenv("LLAMA_API_KEY", "", 1);
    assert_false(PARSE("serve"));
    setenv("LLAMA_ARG_CONTEXT_SHIFT", "1", 1);
    assert_false(PARSE("serve"));
    assert_non_null(strstr(error.message, "LLAMA_ARG_CONTEXT_SHIFT is not supported"));
}

static void vllm_s_key_variable_guards_the_server(void **state) {
    (void)state;
    setenv("VLLM_API_KEY", "k", 1);
    assert_true(PARSE("serve", "a/b", "--host", "0.0.0.0"));
    assert_string_equal(settings.api_key, "k");
    assert_string_equal(settings.borrowed_variables, " VLLM_API_KEY");
    setenv("VLLM_API_KEY", "", 1);
    assert_false(PARSE("serve", "a/b"));
}

static void ollama_s_variables_never_open_the_server_to_a_network(void **state) {
    (void)state;
    static const struct {
        const char *host;
        int port;
    } hosts[] = {
        {"0.0.0.0", 11434}, {"http://0.0.0.0:9/", 9}, {"[::]:9", 9}, {"::", 11434}, {":9", 9}};
    setenv("OLLAMA_KEEP_ALIVE", "1h30m", 1);
    setenv("OLLAMA_ORIGINS", "*", 1);
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        setenv("OLLAMA_HOST", hosts[i].host, 1);
        assert_true(PARSE("serve") && settings.sleep_idle_seconds == 5400);
        assert_int_equal(settings.port, hosts[i].port);
        assert_string_equal(settings.host, "127.0.0.1");
        assert_null(settings.cors_origins);
    }
    assert_true(PARSE("-m", "a") && settings.port == 8080 && settings.sleep_idle_seconds == -1);
}

static void sizes_count_in_powers_of_1024(void **state) {
    (void)state;
    static const struct {
        char *text;
        size_t bytes;
    } sizes[] = {{"100", 100},       {"4k", 4096},       {"512M", 512 << 20},
                 {"1.5G", 3u << 29}, {"2GiB", 2u << 30}, {"1tb", 1ull << 40}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_true(PARSE("serve", "-m", "a", "--kv-memory", sizes[i].text));
        assert_int_equal(settings.kv_memory_bytes, sizes[i].bytes);
    }
    static char *const wrong[] = {"-1", "G", "nan", "1X", "1iB", "1e30", "2 G", "1GG"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(PARSE("serve", "-m", "a", "--kv-memory", wrong[i]));
}

static void mistakes_are_named(void **state) {
    (void)state;
    static struct {
        char *arguments[8];
        const char *message;
    } mistakes[] = {
        {{"", "serv"}, "the nearest is 'serve'"},
        {{"", "show"}, "unknown command 'show'; 'pagoda help' lists them"},
        {{"", "--control-vector", "b"}, "llama-server's --control-vector is not supported"},
        {{"", "--mirostat", "2"}, "--mirostat 2 is not supported"},
        {{"", "--chat-template", "chatlm"}, "expected Jinja, or one of phi4"},
        {{"", "--api-prefix", "llm"}, "expected a path such as /llm"},
        {{"", "--api-prefix", "/llm/"}, "expected a path"},
        {{"", "--api-prefix", "/a/../b"}, "expected a path"},
        {{"", "--api-prefix", "/a?b"}, "expected a path"},
        {{"", "--samplers", "top_k;magic"}, "expected names as in"},
        {{"", "--dry-sequence-breaker", "a\\n"}, "the only escapes"},
        {{"", "-m", "a", "--hf-file", "f"}, "--hf-file needs a single model on Hugging Face"},
        {{"", "serve", "./missing"}, "cannot open ./missing: No such file"},
        {{"", "serve", "missing.gguf"}, "cannot open missing.gguf"},
        {{"", "serve", "docs/missing"}, "cannot open docs/missing"},
        {{"", "serve", "a/b", "--api-key", "one", "two"}, "list keys with commas"},
        {{"", "--api-key", "one", "two", "-m", "a"}, "list keys with commas"},
        {{"", "--jinja", "true", "-m", "a"}, "expected a flag, not 'true'"},
        {{"", "--max-model-len", "8x"}, "vLLM's --max-model-len: expected a number such as"},
        {{"", "--gpu-memory-utilization", "90"}, "above 0, up to 1"},
        {{"", "--gpu-memory", "101%"}, "one share for all cards"},
        {{"", "--ssl-cert-reqs", "2"}, "vLLM's --ssl-cert-reqs 2 is not supported"},
        {{"", "--load-format", "dummy"}, "pagoda reads safetensors and GGUF"},
        {{"", "--hf-overrides", "{\"architectures\": []}"}, "not supported for \"architectures\""},
        {{"", "--hf-overrides", "[]"}, "expected a JSON object"},
        {{"", "--watermark-config", "{}"}, "'pagoda help serve' lists the flags"},
        {{"", "bench", "--max-model-len", "1"}, "'pagoda bench' does not take --max-model-len"},
        {{"", "--mmproj-url", "u"}, "give it to --mmproj"},
        {{"", "--image-min-tokens", "9"}, "--image-min-tokens 9 is not supported"},
        {{"", "--image-max-tokens", "16385"}, "from -1 to 16384"},
        {{"", "--media-hosts", "a,https://b.example"}, "'https://b.example' is a URL"},
        {{"", "--media-hosts", "b.example/pictures"}, "is a URL"},
        {{"", "--media-hosts", "*"}, "'*' is a wildcard"},
        {{"", "--media-hosts", ".b.example"}, "is a wildcard"},
        {{"", "--media-hosts", "a:65536"}, "'a:65536' is not like"},
        {{"", "--media-hosts", "a:"}, "is not like"},
        {{"", "--media-hosts", "a b"}, "is not like"},
        {{"", "--media-hosts", "::1"}, "is not like"},
        {{"", "--media-hosts", "[a]:1"}, "is not like"},
        {{"", "-ngl"}, "--gpu-layers needs a value"},
        {{"", "-ub"}, "-ub needs a value"},
        {{"", "-ngl", "most"},
         "--gpu-layers cannot be 'most': expected a whole number, auto or all"},
        {{"", "-ncmoe", "-1"}, "--n-cpu-moe cannot be '-1'"},
        {{"", "-ts", "3:1"}, "as in 3,1"},
        {{"", "-ts", "3,-1"}, "as in 3,1"},
        {{"", "-ts", "nan"}, "as in 3,1"},
        {{"", "--fit", "maybe"}, "--fit cannot be 'maybe'"},
        {{"", "--gpu-memory", "8G,,4G"}, "expected a size"},
        {{"", "--gpu-memory", "1,2,3,4,5,6,7,8,9"}, "at most 8 sizes"},
        {{"", "bench", "--predict", "1"}, "unknown flag --predict"},
        {{"", "--temp", "nan"}, "expected a number from 0 to 100"},
        {{"", "--top-k", "1.5"}, "expected a whole number"},
        {{"", "--api-key", "a", "--api-key", "b"}, "given twice"},
        {{"", "bench", "--jinja"}, "unknown flag --jinja"},
        {{"", "run"}, "name a model"},
        {{"", "pull"}, "name a model"},
        {{"", "pull", "a/b", "c/d"}, "expected a flag, not 'c/d'"},
        {{"", "serve", "--prot", "1"}, "the nearest is --port"},
        {{"", "serve", "--ctx=1"}, "the nearest is --ctx-size"},
        {{"", "serve", "--apikey", "k"}, "the nearest is --api-key"},
        {{"", "serve", "--rounds", "1"}, "'pagoda serve' does not take --rounds"},
        {{"", "serve", "-m"}, "--model needs a value"},
        {{"", "serve", "--api-key", ""}, "--api-key needs a value"},
        {{"", "serve", "--port", "65536"}, "from 0 to 65535"},
        {{"", "serve", "-t", "2x"}, "--threads cannot be '2x'"},
        {{"", "serve", "--kv-type", "q5"}, "expected f16|q8|q6|q4"},
        {{"", "serve", "-m", "m", "-ctv", "q3_k"}, "the values' type: 'q3_k' is no KV type"},
        {{"", "serve", "-m", "m", "--kv-layers", "3"}, "--kv-layers: '3' is not like 0=f16"},
        {{"", "serve", "--no-prefix-cache=maybe"}, "expected true or false"},
        {{"", "bench", "-m", "a", "-hf", "a/b"}, "--model and --hf-repo both name a model"},
        {{"", "-m", "a", "-m", "b", "-a", "c"}, "give one for each, or none"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        assert_false(parse(mistakes[i].arguments));
        if (!strstr(error.message, mistakes[i].message)) fail_msg("got: %s", error.message);
    }
}

static void help_lists_just_the_flags_of_its_command(void **state) {
    (void)state;
    assert_true(PARSE("serve", "--nonsense", "--help"));
    assert_true(settings.help);
    for (Command command = COMMAND_SERVE; command < COMMAND_COUNT; command++) {
        Buffer help = {0};
        help_write(command, &help);
        for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
            bool is_listed = strstr(help.data, setting->help);
            assert_int_equal(is_listed, setting->commands >> command & 1);
        }
        buffer_free(&help);
    }
}

static void append_commands(unsigned commands, Buffer *out) {
    for (Command command = COMMAND_SERVE; command < COMMAND_COUNT; command++) {
        if (commands >> command & 1) buffer_printf(out, " %s", COMMANDS[command].name);
    }
}

static void append_manual_row(const Setting *setting, Buffer *out) {
    buffer_printf(out, "| ");
    if (setting->short_flag) buffer_printf(out, "`%s`, ", setting->short_flag);
    buffer_printf(out, "`%s%s", setting->flag, setting->value_name ? " " : "");
    for (const char *at = setting->value_name; at && *at; at++)
        buffer_printf(out, "%s%c", *at == '|' ? "\\" : "", *at);
    char variable[SETTING_VARIABLE_SIZE];
    names_variable(setting, variable);
    buffer_printf(out, "` | `%s` |", variable);
    // The commands of release 0.1 come first, so that its rows still start alike.
    unsigned released = 1 << COMMAND_SERVE | 1 << COMMAND_PULL | 1 << COMMAND_BENCH;
    append_commands(setting->commands & released, out);
    append_commands(setting->commands & ~released, out);
    buffer_printf(out, " | %s | %s |\n", setting->default_value ? setting->default_value : "",
                  setting->help);
}

// Frees `expected`.
static void assert_in_manual(Buffer *expected) {
    Buffer manual = {0};
    assert_true(buffer_read_file(&manual, "docs/settings.md", 1 << 20, &error));
    if (!strstr(manual.data, expected->data)) {
        fputs(expected->data, stderr);
        fail_msg("docs/settings.md should read as above");
    }
    buffer_free(&manual);
    buffer_free(expected);
}

static void manual_holds_the_table(void **state) {
    (void)state;
    Buffer table = {0};
    buffer_printf(&table, "|---|---|---|---|---|\n");
    for (size_t i = 0; i < SETTING_COUNT; i++) append_manual_row(&SETTINGS[i], &table);
    buffer_printf(&table, "\n");
    assert_in_manual(&table);
}

static void append_key(const Setting *setting, Buffer *cell) {
    buffer_printf(cell, "%s `%s`", cell->size ? "," : "|", setting->flag + strlen("--"));
}

static void manual_lists_the_keys_of_each_scope_and_those_that_need_a_restart(void **state) {
    (void)state;
    Buffer load = {0}, name = {0}, restart = {0};
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (setting->scope == SCOPE_LOAD) append_key(setting, &load);
        if (setting->scope == SCOPE_NAME) append_key(setting, &name);
        if (setting->needs_restart) append_key(setting, &restart);
    }
    Buffer *cells[] = {&load, &name, &restart};
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        buffer_printf(cells[i], " |\n");
        assert_in_manual(cells[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_come_from_the_table),
        cmocka_unit_test(flags_reach_the_engine_in_every_spelling),
        cmocka_unit_test_teardown(flag_beats_variable_beats_default, clear_environment),
        cmocka_unit_test(llama_server_command_line_is_read),
        cmocka_unit_test(draft_flags_are_read_in_llama_server_s_spellings),
        cmocka_unit_test(picture_flags_are_read_in_llama_server_s_spellings),
        cmocka_unit_test(placement_is_read_in_llama_server_s_spellings),
        cmocka_unit_test(models_are_repeated_and_mixed),
        cmocka_unit_test(commands_take_their_operands),
        cmocka_unit_test(llama_server_s_shorthands_become_settings),
        cmocka_unit_test(vllm_command_line_is_read),
        cmocka_unit_test(vllm_s_objects_become_settings),
        cmocka_unit_test_teardown(llama_server_s_variables_rank_below_pagoda_s, clear_environment),
        cmocka_unit_test_teardown(vllm_s_key_variable_guards_the_server, clear_environment),
        cmocka_unit_test_teardown(ollama_s_variables_never_open_the_server_to_a_network,
                                  clear_environment),
        cmocka_unit_test(sizes_count_in_powers_of_1024),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(help_lists_just_the_flags_of_its_command),
        cmocka_unit_test(manual_holds_the_table),
        cmocka_unit_test(manual_lists_the_keys_of_each_scope_and_those_that_need_a_restart),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
