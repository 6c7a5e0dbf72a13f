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
        {{"", "-m", "a", "--lora-scaled", "b"}, "llama-server's --lora-scaled is not supported"},
        {{"", "--mirostat", "2"}, "--mirostat 2 is not supported"},
        {{"", "--chat-template", "chatml"}, "use --chat-template-file"},
        {{"", "--mmproj-url", "u"}, "give it to --mmproj"},
        {{"", "--image-min-tokens", "9"}, "--image-min-tokens is not supported"},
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

static void append_manual_row(const Setting *setting, Buffer *out) {
    buffer_printf(out, "| ");
    if (setting->short_flag) buffer_printf(out, "`%s`, ", setting->short_flag);
    buffer_printf(out, "`%s%s", setting->flag, setting->value_name ? " " : "");
    for (const char *at = setting->value_name; at && *at; at++)
        buffer_printf(out, "%s%c", *at == '|' ? "\\" : "", *at);
    char variable[SETTING_VARIABLE_SIZE];
    names_variable(setting, variable);
    buffer_printf(out, "` | `%s` |", variable);
    for (Command command = COMMAND_SERVE; command < COMMAND_COUNT; command++) {
        if (setting->commands >> command & 1) buffer_printf(out, " %s", COMMANDS[command].name);
    }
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
        cmocka_unit_test(sizes_count_in_powers_of_1024),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(help_lists_just_the_flags_of_its_command),
        cmocka_unit_test(manual_holds_the_table),
        cmocka_unit_test(manual_lists_the_keys_of_each_scope_and_those_that_need_a_restart),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
