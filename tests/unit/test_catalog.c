#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/common.h"
#include "base/files.h"
#include "config/catalog.h"
#include "config/command_line.h"
#include "config/file.h"
#include "tests/support/folders.h"
#include "tests/support/testing.h"

#define LOAD(...) load((char *[]){"pagoda", __VA_ARGS__, NULL})
// Loads `text` as a settings file, with any further flags.
#define LOAD_FILE(text, ...) (save(INI, text_of(text)), LOAD("--config", INI, ##__VA_ARGS__))
#define TEST(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)
#define INI "etc/p.ini"

static Settings command_line;
static Catalog *catalog;
static Error error;
static Buffer sample;

static int enter_folder(void **state) {
    return folder_set_up(state) || chdir(*state) || clearenv();
}

static int leave_folder(void **state) {
    catalog_release(catalog);
    catalog = NULL;
    return chdir("/") || folder_tear_down(state);
}

static void save(const char *path, Text text) {
    assert_true(files_make_parents(path, 0700, &error));
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(text.data, 1, text.size, file), text.size);
    assert_int_equal(fclose(file), 0);
}

static bool load(char *arguments[]) {
    int count = 0;
    while (arguments[count]) count++;
    catalog_release(catalog);
    assert_true(command_line_read(&command_line, count, arguments, &error));
    catalog = catalog_load(&command_line, &error);
    return catalog;
}

static const Settings *settings_of(const char *name) {
    const CatalogEntry *entry = catalog_find(catalog, text_of(name), &error);
    assert_non_null(entry);
    return &entry->settings;
}

static void assert_names(const char *wanted) {
    Buffer names = {0};
    for (size_t i = 0; i < catalog->entry_count; i++)
        buffer_printf(&names, "%s%s", i ? " " : "", catalog->entries[i].name);
    assert_string_equal(buffer_text(&names).data, wanted);
    buffer_free(&names);
}

static void assert_refused(bool loaded, const char *cause) {
    if (loaded || !strstr(error.message, cause))
        fail_msg("wanted: %s\ngot: %s", cause, loaded ? "no error" : error.message);
}

// ---- Which value counts ----

static void flag_beats_variable_beats_section_beats_top_beats_default(void **state) {
    (void)state;
    setenv("PAGODA_CTX_SIZE", "2", 1);
    setenv("PAGODA_PARALLEL", "2", 1);
    setenv("PAGODA_PORT", "2", 1);
    assert_true(LOAD_FILE("port=4\nctx-size=4\nparallel=4\nbatch-size=4\ntop-k=4\n"
                          "[a]\nmodel=a\nctx-size=3\nparallel=3\nbatch-size=3\n[b]\nmodel=b\n",
                          "-c", "1"));
    const Settings *a = settings_of("a");
    assert_int_equal(a->context_size, 1);
    assert_int_equal(a->parallel, 2);
    assert_int_equal(a->batch_rows, 3);
    assert_true(a->sampling[SAMPLING_TOP_K] == 4 && isnan(a->sampling[SAMPLING_TOP_P]));
    assert_int_equal(a->reasoning_budget, -1);
    assert_int_equal(settings_of("b")->batch_rows, 4);
    assert_int_equal(catalog->settings.port, 2);
    assert_refused(LOAD_FILE("port = many"), "line 1: port cannot be 'many'");
}

static void star_section_holds_for_all_wherever_it_stands(void **state) {
    (void)state;
    assert_true(LOAD_FILE("[a]\nm=a\n[*]\nc=9\nport=5\n[b]\nm=b\nc=8\n", "-m", "flag"));
    assert_names("flag a b");
    assert_int_equal(settings_of("flag")->context_size, 9);
    assert_int_equal(settings_of("a")->context_size, 9);
    assert_int_equal(settings_of("b")->context_size, 8);
    assert_int_equal(catalog->settings.port, 5);
}

static void flag_replaces_the_model_at_the_top_but_not_a_sections(void **state) {
    (void)state;
    const char *text = "hf-repo = a/top\nalias = top\n[own]\nmodel = /own\n";
    assert_true(LOAD_FILE(text));
    assert_names("top own");
    assert_true(LOAD_FILE(text, "-m", "flag", "-a", "named"));
    assert_names("named own");
    assert_null(settings_of("named")->hf_repo);
    assert_string_equal(settings_of("own")->model, "/own");
}

static void llama_server_preset_is_read(void **state) {
    (void)state;
    assert_true(LOAD_FILE("version = 1\n[*]\nngl = 9\n[a]\nhf = a/b\njinja = true\n"
                          "temperature = 0.5\nmirostat = 0\n"));
    assert_true(settings_of("a")->sampling[SAMPLING_TEMPERATURE] == 0.5);
    assert_string_equal(catalog->settings.ignored_flags, " version jinja mirostat");
}

// ---- Names and paths ----

static void flags_name_models_by_alias_repository_or_file(void **state) {
    (void)state;
    assert_true(LOAD("-m", "x/a.gguf", "-hf", "o/r:Q8_0", "-m", "/y/folder//"));
    assert_names("a.gguf o/r:Q8_0 folder");
    assert_false(catalog->is_lone);
    assert_string_equal(settings_of("A.GGUF")->model, "x/a.gguf");
    assert_refused(catalog_find(catalog, TEXT("b"), &error), "are a.gguf, o/r:Q8_0, folder");
    assert_refused(LOAD("-m", "x/a", "-m", "y/A"), "two models have the name 'a': x/a and y/A");
    assert_true(LOAD("-m", "x/a", "-m", "y/a", "-a", "one", "-a", "two"));
    assert_names("one two");
    assert_true(LOAD("-m", "a"));
    assert_true(catalog->is_lone);
    assert_string_equal(settings_of("anything")->model, "a");
}

static void names_share_a_model_unless_it_loads_differently(void **state) {
    (void)state;
    assert_true(LOAD_FILE("[a]\nm=x\n[b]\nm=x\ntemp=0\nrea=off\n[c]\nm=x\nc=64\n[d]\nm=X\n"));
    assert_true(settings_load_alike(settings_of("a"), settings_of("b")));
    assert_false(settings_load_alike(settings_of("a"), settings_of("c")));
    assert_false(settings_load_alike(settings_of("a"), settings_of("d")));
}

static void paths_start_at_the_files_folder(void **state) {
    (void)state;
    setenv("HOME", "/home/u", 1);
    assert_true(LOAD_FILE("kv-dir = kv\napi-key-file = ../keys\n[a]\nmodel = a b.gguf\n"
                          "chat-template-file = /t\n[b]\nmodel = ~/b\n[c]\nhf-repo = o/r\n",
                          "-m", "here"));
    assert_string_equal(catalog->settings.kv_dir, "etc/kv");
    assert_string_equal(catalog->settings.api_key_file, "etc/../keys");
    assert_string_equal(settings_of("a")->model, "etc/a b.gguf");
    assert_string_equal(settings_of("a")->chat_template_file, "/t");
    assert_string_equal(settings_of("b")->model, "/home/u/b");
    assert_string_equal(settings_of("c")->hf_repo, "o/r");
    assert_string_equal(settings_of("here")->model, "here");
}

static void folder_lists_each_model_once_and_no_junk(void **state) {
    (void)state;
    static const char *const files[] = {
        "m/a.gguf", "m/big-00001-of-00002.gguf", "m/big-00002-of-00002.gguf",
        "m/hf/model.safetensors", "m/vision/v.gguf", "m/vision/mmproj-v.gguf",
        // The junk:
        "m/mmproj-a.gguf", "m/a.imatrix.gguf", "m/._a.gguf", "m/b.gguf.part", "m/README.md",
        "m/loose.safetensors", "m/notes/x.txt", "m/eye/mmproj.gguf", "m/hollow.gguf/x",
        "m/.cache/c.gguf", "m/tail-00002-of-00002.gguf"};
    for (size_t i = 0; i < COUNT_OF(files); i++) save(files[i], TEXT(""));
    assert_int_equal(mkfifo("m/pipe.gguf", 0600) | symlink("a.gguf", "m/link.gguf"), 0);
    assert_true(LOAD("--models-dir", "m"));
    assert_names("a big hf link vision");
    assert_string_equal(settings_of("big")->model, "m/big-00001-of-00002.gguf");
    assert_string_equal(settings_of("hf")->model, "m/hf");

    assert_true(LOAD("--models-dir", "m/notes"));
    assert_refused(catalog_find(catalog, TEXT("a"), &error), "the models are none");
    assert_refused(LOAD("--models-dir", "absent"), "absent: No such file");
    assert_refused(LOAD("--models-dir", "m", "-a", "x"), "the alias 'x' needs a single model");
    save("m/hf.gguf", TEXT(""));
    assert_refused(LOAD("--models-dir", "m"), "the name 'hf': m/hf and m/hf.gguf");
}

static void section_amends_a_listed_model_or_gives_it_another_name(void **state) {
    (void)state;
    save("etc/m/a.gguf", TEXT(""));
    save("etc/m/b.gguf", TEXT(""));
    assert_true(LOAD_FILE("models-dir=m\n[A]\nc=9\n[b]\nalias=cold\ntemp=0\n[c]\nm=x\na=d\n"));
    assert_names("a b cold d");
    assert_int_equal(settings_of("a")->context_size, 9);
    assert_string_equal(settings_of("a")->model, "etc/m/a.gguf");
    assert_true(isnan(settings_of("b")->sampling[SAMPLING_TEMPERATURE]) &&
                settings_of("cold")->sampling[SAMPLING_TEMPERATURE] == 0);
    assert_true(settings_load_alike(settings_of("b"), settings_of("cold")));
    assert_refused(LOAD_FILE("models-dir=m\n[a]\nm=/x"), "line 2: two models have the name 'a'");
}

static void save_all(const char *const *paths, size_t count) {
    for (size_t i = 0; i < count; i++) save(paths[i], TEXT(""));
}

static void folder_of_publishers_lists_each_quant(void **state) {
    (void)state;
    static const char *const files[] = {"m/pub/One-GGUF/One-Q4_K_M.gguf",
                                        "m/pub/One-GGUF/mmproj-F16.gguf",
                                        "m/pub/One-GGUF/mtp-One-Q4_0.gguf",
                                        "m/pub/One-GGUF/downloading_One-Q8_0.gguf.part",
                                        "m/pub/Two/two.Q4_0.gguf",
                                        "m/pub/Two/two-Q8_0-00001-of-00002.gguf",
                                        "m/pub/Two/two-Q8_0-00002-of-00002.gguf",
                                        "m/pub/Two/two-F16-00001-of-00002.gguf",
                                        "m/pub/Same/a-Q4_0.gguf",
                                        "m/pub/Same/b-Q4_0.gguf",
                                        "m/pub/st/model.safetensors",
                                        "m/pub/st/config.json",
                                        "m/pub/st/2_Dense/model.safetensors",
                                        "m/pub/st/2_Dense/config.json",
                                        "m/pub/lora/adapter_model.safetensors",
                                        "m/many/x-Q4_0.gguf",
                                        "m/many/x-BF16.gguf",
                                        "m/1/2/3/4/deep.gguf",
                                        "m/1/2/3/4/5/too-deep.gguf"};
    save_all(files, COUNT_OF(files));
    assert_int_equal(symlink("..", "m/pub/up") | symlink(".", "m/self") |
                         symlink("../../pub", "m/pub/Two/back") | symlink("ring", "m/pub/ring"),
                     0);
    assert_true(LOAD("--models-dir", "m"));
    assert_names("1/2/3/4 many:BF16 many:Q4_0 pub/One-GGUF pub/Same:a-Q4_0.gguf "
                 "pub/Same:b-Q4_0.gguf pub/Two:Q8_0 pub/Two:Q4_0 pub/st");
    assert_string_equal(settings_of("pub/one-gguf")->model, "m/pub/One-GGUF/One-Q4_K_M.gguf");
    assert_string_equal(settings_of("pub/Two:Q8_0")->model,
                        "m/pub/Two/two-Q8_0-00001-of-00002.gguf");
    assert_string_equal(settings_of("pub/st")->model, "m/pub/st");
}

static void save_cache(void) {
    static const char *const files[] = {"hub/models--o--st/snapshots/new/config.json",
                                        "hub/models--o--st/blobs/1.incomplete",
                                        "hub/models--o--st/snapshots/old/config.json",
                                        "hub/models--o--st/snapshots/old/model.safetensors",
                                        "hub/models--o--g/snapshots/a/g-Q4_0.gguf",
                                        "hub/models--o--g/snapshots/a/g-Q8_0.gguf",
                                        "hub/models--o--g/snapshots/b/g-Q4_0.gguf",
                                        "hub/models--o--g/snapshots/c/g-Q4_0.gguf",
                                        "hub/models--o--g/snapshots/b/BF16/g-BF16.gguf",
                                        "hub/models--o--g/snapshots/b/MTP/mtp-g-Q5_0.gguf",
                                        "hub/models--gpt2/snapshots/a/config.json",
                                        "hub/models--gpt2/blobs/2",
                                        "hub/models--o--half/snapshots/a/config.json",
                                        "hub/models--o--half/snapshots/a/model-1-of-2.safetensors",
                                        "hub/datasets--o--d/snapshots/a/d.gguf",
                                        "hub/.locks/models--o--g/1.lock"};
    save_all(files, COUNT_OF(files));
    save("hub/models--o--st/refs/main", TEXT("new"));
    save("hub/models--o--g/refs/main", TEXT("b\n"));
    save("hub/models--o--half/snapshots/a/model.safetensors.index.json",
         TEXT("{\"weight_map\": {\"a\": \"model-1-of-2.safetensors\", "
              "\"b\": \"model-2-of-2.safetensors\"}}"));
    assert_int_equal(symlink("../../blobs/2", "hub/models--gpt2/snapshots/a/model.safetensors") |
                         symlink("../../blobs/gone", "hub/models--o--g/snapshots/b/g-Q6_K.gguf"),
                     0);
}

static void hugging_face_cache_lists_whole_models_by_repository(void **state) {
    (void)state;
    save_cache();
    static char *const tops[] = {"hub", "hub/", "."};
    for (size_t i = 0; i < COUNT_OF(tops); i++) {
        assert_true(LOAD("--models-dir", tops[i]));
        assert_names("gpt2 o/g:Q8_0 o/g:BF16 o/g:Q4_0 o/st");
    }
    assert_string_equal(settings_of("o/g:Q4_0")->model,
                        "./hub/models--o--g/snapshots/b/g-Q4_0.gguf");
    assert_string_equal(settings_of("o/st")->model, "./hub/models--o--st/snapshots/old");
    save("hub/models--o--half/snapshots/a/model-2-of-2.safetensors", TEXT(""));
    assert_true(LOAD("--models-dir", "hub/models--o--half/"));
    assert_names("o/half");
}

static void nested_model_gives_its_name_to_any_other(void **state) {
    (void)state;
    save_cache();
    save("hub/gpt2.gguf", TEXT(""));
    assert_true(
        LOAD_FILE("[o/g:Q8_0]\nm=/own\n[o/g:BF16]\nc=9\n", "--models-dir", "hub", "-hf", "o/st"));
    assert_names("o/st gpt2 o/g:Q8_0 o/g:BF16 o/g:Q4_0");
    assert_null(settings_of("o/st")->model);
    assert_string_equal(settings_of("gpt2")->model, "hub/gpt2.gguf");
    assert_string_equal(settings_of("o/g:Q8_0")->model, "/own");
    assert_int_equal(settings_of("o/g:BF16")->context_size, 9);
}

static void aliases_are_names_of_one_model(void **state) {
    (void)state;
    assert_true(LOAD("-m", "x", "-a", "chat, code,,Chat"));
    assert_names("chat code");
    assert_true(catalog->is_lone);
    assert_string_equal(catalog_find(catalog, TEXT("code"), &error)->name, "code");
    assert_string_equal(catalog_find(catalog, TEXT("any"), &error)->name, "chat");
    assert_true(LOAD("-m", "x", "-a", "a", "-a", "b,c"));
    assert_names("a b c");
    assert_true(LOAD("-m", "x", "--lora", "l=p", "-m", "y", "-a", "a,b", "-a", "c,d"));
    assert_names("a c b d l");
    assert_true(settings_load_alike(settings_of("a"), settings_of("b")));
    assert_string_equal(settings_of("d")->model, "y");
    assert_refused(LOAD("-m", "x", "-m", "y", "-a", "a,b", "-a", "b"), "the name 'b': x and y");
    assert_refused(LOAD("-m", "x", "-a", " ,"), "has no name");
    setenv("PAGODA_ALIAS", "e,f", 1);
    assert_true(LOAD("-m", "x"));
    assert_names("e f");
}

static void settings_file_takes_lists_of_aliases(void **state) {
    (void)state;
    assert_true(LOAD_FILE("m=/x\nalias=a,b\n[b]\nc=9\n[s]\nm=/y\nalias=c,d\ntemp=0\n[e,f]\nm=/z"));
    assert_names("a c e,f b d");
    assert_true(settings_of("a")->context_size == 9 && settings_of("b")->context_size == 9);
    assert_true(settings_of("d")->sampling[SAMPLING_TEMPERATURE] == 0);
}

static void settings_file_whose_commas_make_no_lists_still_opens(void **state) {
    (void)state;
    assert_true(LOAD_FILE("[s]\nm=x\nalias=Q, small\n[l]\nm=y\nalias=Q, large\n"));
    assert_names("Q, small Q, large");
    assert_true(LOAD_FILE("m=x\nalias=a,b\n[a,b]\nc=9\n"));
    assert_names("a,b");
}

// ---- The file's form ----

static void file_reads_the_same_however_it_is_saved(void **state) {
    (void)state;
    static const char *const forms[] = {
        "port = 5\n[my model]\nmodel = /a#b;c\ntop-k = 3\npinned = true\n",
        "port = 5\r\n[my model]\r\nmodel = /a#b;c\r\ntop-k = 3\r\npinned = true\r\n",
        "port = 5\r[my model]\rmodel = /a#b;c\rtop-k = 3\rpinned = true",
        "\xef\xbb\xbf[my model]\nmodel=/a#b;c\ntop-k=3\npinned=1\n[*]\nport=5",
        "port\u00a0=\u00a05\n\u00a0[my\u00a0model]\nm =\u00a0/a#b;c\u00a0# d\ntop-k=3\npinned=on",
        "PORT = 5\n[my model]\nModel = /a#b;c\nTOP_K = 3\nPinned = YES\n",
        " port\t=\t5 \n\t[ my model ] \n  --model : /a#b;c\t\n    top k = 3\n\tpinned = on\n",
        "port = \"5\"\n[my model]\nmodel = '/a#b;c'\ntop-k = \"3\" # \"k\"\npinned = 'true';\n",
        "\n# a\n;\nport=5 ; c\n\n \n[my model] # d\n #\nm=/a#b;c\t# e\ntop-k=3\npinned=on\n\n",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!LOAD_FILE(forms[i])) fail_msg("form %zu: %s", i, error.message);
        assert_names("my model");
        const Settings *settings = settings_of("my model");
        assert_string_equal(settings->model, "/a#b;c");
        assert_true(catalog->settings.port == 5 && settings->sampling[SAMPLING_TOP_K] == 3 &&
                    settings->pinned);
    }
}

static void quotes_keep_blanks_and_comment_signs(void **state) {
    (void)state;
    assert_true(
        LOAD_FILE("m = \"/a\u00a0#1; b \"\nchat-template-kwargs = '{\"a\": \"it's #1\"}' # c"));
    assert_string_equal(catalog->entries->settings.model, "/a\u00a0#1; b ");
    assert_true(text_is(json_text(json_get(catalog->entries->template_variables, "a")), "it's #1"));
}

static void mistakes_name_their_line_and_cause(void **state) {
    (void)state;
    static const char *const mistakes[][2] = {
        {"\r\n\r[a]\nctx-sise = 1",
         INI ": line 4: unknown key 'ctx-sise'; the nearest is 'ctx-size'"},
        {"Sleep_Idle = 1", "line 1: unknown key 'Sleep_Idle'; the nearest is 'sleep-idle-seconds'"},
        {"rounds = 1", "line 1: unknown key 'rounds'"},
        {"m=a\npinned", "line 2: expected KEY = VALUE"},
        {"[a\nm=a", "line 1: expected a model's name"},
        {"[a] m=a", "line 1: expected a model's name"},
        {"\n[]\nm=a", "line 2: a model's name must have from 1"},
        {"m = \"a", "line 1: the value opens a quote"},
        {"m = a\napi-key = “key”", "line 2: the value is in curly quotes"},
        {"m = a\napi-key =", "line 2: api-key needs a value"},
        {"m = a\napi-key = # to do", "line 2: api-key needs a value"},
        {"m = a\ntemp = 0,7", "line 2: temp cannot be '0,7'"},
        {"c=1\n[*]\nctx-size=2", "line 3: ctx-size was given on line 1 already"},
        {"[a]\nm=a\n[A]\nc=1", "line 3: [a] has the section on line 1 already"},
        {"[a]\nm=a\nalias=b\n[b]\nc=1", "line 4: [b] has the section on line 1 already"},
        {"[a]\nm=a\nport=1", "line 3: port is no model's setting"},
        {"m=a\n[b]\nc=1", "line 2: [b] is not the name of a model"},
        {"[a]\nm=a\nhf=o/r", "line 1: --model and --hf-repo both name a model"},
        {"[a]\nm=a\nlora=b=", "the adapter 'b' of a has no path"},
        {"[a]\nm=a\nlora=b,c:0.5", "only one adapter applies at a time"},
        {"[a]\nm=a\nlora=A=b", "the name 'a' of an adapter is taken"},
        {"lora=x=b\n[a]\nm=a", "lora needs a single model"},
        {"[a]\nm=a\nmmproj-url=b", "line 3: llama-server's mmproj-url b is not supported"},
        {"mmproj=p\n[a]\nm=a", "mmproj needs a single model"},
        {"m=a\nmedia-hosts=*.example", "line 2: media-hosts cannot be"},
        {"m=a\nmedia-path=absent", "--media-path: cannot open etc/absent: No such file"},
        {"m=a\nmedia-path=p.ini", "--media-path: etc/p.ini is not a folder"},
        {"[a]\nm=a\nmedia-path=.", "line 3: media-path is no model's setting"},
        {"\n[a]\nm=a\nchat-template-kwargs=[]", "line 2: [a]: --chat-template-kwargs: expected an"},
        {"config = other.ini", "line 1: a settings file cannot name another"},
        {"", "names no model"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        assert_refused(LOAD_FILE(mistakes[i][0]), mistakes[i][1]);
    save(INI, TEXT("\xff\xfem\0=\0a\0"));
    assert_refused(LOAD("--config", INI), "is not UTF-8");
    assert_refused(LOAD("--config", "absent.ini"), "absent.ini: No such file");
}

static void sample_loads_with_and_without_its_options(void **state) {
    (void)state;
    assert_true(LOAD_FILE(sample.data));
    assert_names("smol smol-greedy");
    assert_true(settings_load_alike(settings_of("smol"), settings_of("smol-greedy")));
    for (char *at = sample.data; (at = strstr(at, "\n;"));) *++at = ' ';
    save("etc/models/a.gguf", TEXT(""));
    assert_true(LOAD_FILE(sample.data));
    assert_names("a smol smol-greedy assistant");
    assert_true(settings_of("assistant")->pinned);
}

static void adapters_go_with_the_model_before_them(void **state) {
    (void)state;
    assert_true(LOAD_FILE("[c]\nm=c\nlora = w = ./w , z=/z\n[a]\nalias=again\n", "--lora", "u=1",
                          "-m", "a", "--lora", "v=2,x=3", "-m", "b", "--lora", "y=4", "--pooling",
                          "last"));
    assert_names("a b c again u v x y w z");
    assert_string_equal(settings_of("a")->pooling, "auto");
    assert_string_equal(settings_of("b")->pooling, "last");
    assert_string_equal(settings_of("again")->adapters, "u=1,v=2,x=3");
    assert_string_equal(settings_of("c")->adapters, "w=etc/./w,z=/z");
    assert_true(settings_load_alike(settings_of("y"), settings_of("b")));
    assert_int_equal(catalog_find(catalog, TEXT("x"), &error)->adapter, 3);
    assert_string_equal(catalog_find(catalog, TEXT("z"), &error)->parent, "c");
}

// ---- Projectors ----

static void named_projector_goes_only_with_its_model(void **state) {
    (void)state;
    save("m/listed.gguf", TEXT(""));
    assert_true(LOAD_FILE("[c]\nm=c\nmmproj=q\n[d]\nm=d\nmmproj-auto=false\n[a]\nalias=again\n",
                          "-m", "a", "--mmproj", "p", "-m", "b", "--models-dir", "m"));
    assert_string_equal(settings_of("a")->mmproj, "p");
    assert_string_equal(settings_of("c")->mmproj, "etc/q");
    assert_true(settings_load_alike(settings_of("a"), settings_of("again")));
    assert_false(settings_of("b")->mmproj || settings_of("d")->mmproj ||
                 settings_of("listed")->mmproj);
    assert_true(settings_of("d")->no_mmproj && !settings_of("c")->no_mmproj);

    assert_true(LOAD_FILE("[c]\nm=c\n", "--mmproj", "p", "-m", "a", "--models-dir", "m"));
    assert_string_equal(settings_of("a")->mmproj, "p");
    assert_false(settings_of("c")->mmproj || settings_of("listed")->mmproj);
    setenv("PAGODA_MMPROJ", "p", 1);
    assert_refused(LOAD("-m", "a", "-m", "b"), "mmproj needs a single model");
}

static void assert_projector(const char *name, const char *wanted) {
    assert_string_equal(settings_of(name)->projector ?: "none", wanted);
}

static void assert_drafter(const char *name, const char *wanted) {
    assert_string_equal(settings_of(name)->drafter ?: "none", wanted);
}

static void named_drafter_goes_only_with_its_model(void **state) {
    (void)state;
    assert_true(
        LOAD_FILE("[c]\nm=c\nmd=e\n[d]\nm=d\n[a]\ntemp=0\n[off]\nm=c\nmd=e\nspec-type=none\n", "-m",
                  "a", "-md", "x", "-m", "b", "-hfd", "o/r"));
    assert_drafter("a", "x");
    assert_drafter("b", "none");
    assert_drafter("c", "etc/e");
    assert_drafter("d", "none");
    assert_drafter("off", "none");
    assert_string_equal(settings_of("b")->draft.hf_repo, "o/r");
    assert_false(settings_of("a")->draft.hf_repo || settings_of("d")->draft.hf_repo);

    assert_true(LOAD("-m", "a", "-md", "x", "--spec-type", "draft-dflash"));
    assert_drafter("a", "none");
    assert_refused(LOAD("-m", "a", "-md", "x", "-hfd", "o/r"), "both name a drafter for a");
}

static void head_is_found_beside_its_model(void **state) {
    (void)state;
    static const char *const files[] = {"m/a-Q4_K_M.gguf",
                                        "m/a-Q6_K.gguf",
                                        "m/mtp-a-Q4_K_M.gguf",
                                        "m/mtp-a-Q4_0.gguf",
                                        "m/mtp-a-Q5_0.gguf",
                                        "m/eagle3-a.gguf",
                                        "m/b.gguf",
                                        "m/mtp-c.gguf",
                                        "m/one/x-Q4_K_M.gguf",
                                        "m/one/mtp-y.gguf",
                                        "m/one/mtp-y-Q4_0.gguf",
                                        "m/st/model.safetensors",
                                        "m/st/mtp.safetensors"};
    for (size_t i = 0; i < COUNT_OF(files); i++) save(files[i], TEXT(""));
    assert_true(LOAD_FILE("[b]\ntemp=0\n[a-Q6_K]\ntemp=0\n", "--models-dir", "m"));
    assert_names("a-Q4_K_M a-Q6_K b one st");
    assert_drafter("a-Q4_K_M", "m/mtp-a-Q4_K_M.gguf");
    assert_drafter("a-Q6_K", "m/mtp-a-Q5_0.gguf");
    assert_drafter("b", "none");
    assert_drafter("one", "m/one/mtp-y.gguf");
    assert_drafter("st", "m/st/mtp.safetensors");

    assert_true(LOAD("--models-dir", "m", "--spec-type", "draft-eagle3"));
    assert_drafter("a-Q6_K", "m/eagle3-a.gguf");
    assert_drafter("one", "none");
    assert_true(LOAD("--models-dir", "m", "--spec-type", "ngram"));
    assert_drafter("one", "none");
    assert_true(LOAD("--models-dir", "m", "--no-speculation"));
    assert_drafter("one", "none");
}

static void loose_projector_must_be_named_for_its_model(void **state) {
    (void)state;
    static const char *const pairs[][3] = {
        {"a-4b-Q4_K_M", "m/mmproj-a-4b-f16.gguf"},
        {"A_4B-UD-Q6_K_XL", "m/mmproj-a-4b-f16.gguf"},
        {"b.i1-IQ2_M", "m/b.mmproj-Q8_0.gguf"},
        {"c-Q4_0", "m/c-mmproj-model-f16.gguf"},
        {"d", "m/d_bf16_MMPROJ.GGUF"},
        {"a-Q4_K_M", "none", "m/mmproj-F16.gguf"},
        {"a-4b-it-Q4_K_M", "none", "m/mmproj-model-f16.gguf"},
        {"Q8_0", "none", "m/mmproj.gguf"},
        {"e", "none", "m/mmproj-e-f16.gguf.part"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        char path[64];
        snprintf(path, sizeof path, "m/%s.gguf", pairs[i][0]);
        save(path, TEXT(""));
        save(pairs[i][2] ?: pairs[i][1], TEXT(""));
    }
    save("m/d.mmproj-f32.gguf", TEXT(""));
    assert_int_equal(symlink("gone", "m/mmproj-e.gguf"), 0);
    assert_true(LOAD("--models-dir", "m"));
    for (size_t i = 0; i < COUNT_OF(pairs); i++) assert_projector(pairs[i][0], pairs[i][1]);
}

static void projector_is_found_in_the_models_own_folder(void **state) {
    (void)state;
    static const char *const files[] = {"m/mmproj-F16.gguf",
                                        "m/bare/x.gguf",
                                        "m/Q8_0/y-Q4_0.gguf",
                                        "m/Q8_0/y-Q8_0.gguf",
                                        "m/one/x.gguf",
                                        "m/one/mmproj-F32.gguf",
                                        "m/one/mmproj-BF16.gguf",
                                        "m/one/mmproj-Q8_0.gguf",
                                        "m/st/model.safetensors",
                                        "m/st/x.gguf",
                                        "m/st/mmproj-F16.gguf",
                                        "m/pub/r/x-Q4_0.gguf",
                                        "m/pub/r/x-UD-Q6_K_XL.gguf",
                                        "m/pub/r/mmproj-model-f16.gguf",
                                        "m/pub/r/UD-Q8_K_XL/x-UD-Q8_K_XL.gguf",
                                        "m/pub/r/other/z.gguf",
                                        "m/mix/a-Q4_0.gguf",
                                        "m/mix/b-Q8_0.gguf",
                                        "m/mix/mmproj-F16.gguf",
                                        "m/mix/mmproj-a-F32.gguf",
                                        "m/models--o--g/snapshots/a/g-Q4_0.gguf",
                                        "m/models--o--g/snapshots/a/big/g-BF16.gguf",
                                        "m/models--o--g/snapshots/a/mmproj-F16.gguf"};
    save_all(files, COUNT_OF(files));
    assert_true(LOAD("--models-dir", "m"));
    static const char *const pairs[][2] = {
        {"bare", "none"},
        {"Q8_0:Q8_0", "none"},
        {"one", "m/one/mmproj-BF16.gguf"},
        {"st", "none"},
        {"pub/r:Q4_0", "m/pub/r/mmproj-model-f16.gguf"},
        {"pub/r:Q6_K_XL", "m/pub/r/mmproj-model-f16.gguf"},
        {"pub/r/UD-Q8_K_XL", "m/pub/r/mmproj-model-f16.gguf"},
        {"pub/r/other", "none"},
        {"mix:Q4_0", "m/mix/mmproj-a-F32.gguf"},
        {"mix:Q8_0", "none"},
        {"o/g:Q4_0", "m/models--o--g/snapshots/a/mmproj-F16.gguf"},
        {"o/g:BF16", "m/models--o--g/snapshots/a/mmproj-F16.gguf"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) assert_projector(pairs[i][0], pairs[i][1]);

    assert_true(LOAD("-m", "m/one/", "-m", "m/one/x.gguf"));
    assert_projector("one", "m/one/mmproj-BF16.gguf");
    assert_projector("x.gguf", "none");
}

static void settings_beat_a_found_projector(void **state) {
    (void)state;
    static const char *const files[] = {"m/a.gguf",        "m/b.gguf",        "m/c.gguf",
                                        "m/mmproj-a.gguf", "m/mmproj-b.gguf", "m/mmproj-c.gguf"};
    save_all(files, COUNT_OF(files));
    assert_true(
        LOAD_FILE("[a]\nalias=d,e\nlora=l=x\n[b]\nno-mmproj=1\n[c]\nmm=/p", "--models-dir", "m"));
    assert_projector("e", "m/mmproj-a.gguf");
    assert_projector("l", "m/mmproj-a.gguf");
    assert_projector("b", "none");
    assert_projector("c", "/p");
    assert_true(LOAD_FILE("no-mmproj=1\n[c]\nmm=/p", "--models-dir", "m"));
    assert_projector("a", "none");
    assert_projector("c", "/p");
    assert_false(settings_of("c")->no_mmproj);
}

// ---- Limits ----

static void most_models_share_what_they_inherit(void **state) {
    (void)state;
    Buffer text = {0};
    buffer_printf(&text, "chat-template-kwargs = {\"a\": \"%060000d\"}\n", 0);
    for (int i = 0; i < 100000; i++) buffer_printf(&text, "[*]\n");
    for (int i = 0; i < CATALOG_MAX_ENTRIES; i++)
        buffer_printf(&text, "[%0*d]\nm=a\n", CATALOG_MAX_NAME_BYTES, i);
    assert_true(LOAD_FILE(text.data));
    assert_int_equal(catalog->entry_count, CATALOG_MAX_ENTRIES);
    assert_in_range(catalog->arena.used_bytes, 0, 4 * text.size);
    assert_refused(catalog_find(catalog, buffer_text(&text), &error),
                   "and 1023 more, which /v1/models lists");
    buffer_printf(&text, "[one more]\nm=a\n");
    assert_refused(LOAD_FILE(text.data), "more than 1024 models");
    buffer_free(&text);
}

static bool load_padded(const char *start, int size, const char *end) {
    Buffer text = {0};
    buffer_printf(&text, "%s%0*d%s", start, size, 0, end);
    bool loaded = LOAD_FILE(text.data);
    buffer_free(&text);
    return loaded;
}

static void long_line_is_read_whole_or_refused(void **state) {
    (void)state;
    enum { PADDING = FILE_MAX_LINE_BYTES - sizeof "api-key=" + 1 };
    assert_true(load_padded("api-key=", PADDING, "\nm=a"));
    assert_int_equal(strlen(catalog->settings.api_key), PADDING);
    assert_refused(load_padded("api-key=", PADDING + 1, "\nm=a"), "line 1: it is longer than");
    assert_refused(load_padded("[", CATALOG_MAX_NAME_BYTES + 1, "]\nm=a"), "from 1 to 255 bytes");
    assert_refused(load_padded("#", FILE_MAX_BYTES, ""), "larger than the limit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(flag_beats_variable_beats_section_beats_top_beats_default),
        TEST(star_section_holds_for_all_wherever_it_stands),
        TEST(flag_replaces_the_model_at_the_top_but_not_a_sections),
        TEST(llama_server_preset_is_read),
        TEST(flags_name_models_by_alias_repository_or_file),
        TEST(names_share_a_model_unless_it_loads_differently),
        TEST(paths_start_at_the_files_folder),
        TEST(folder_lists_each_model_once_and_no_junk),
        TEST(section_amends_a_listed_model_or_gives_it_another_name),
        TEST(folder_of_publishers_lists_each_quant),
        TEST(hugging_face_cache_lists_whole_models_by_repository),
        TEST(nested_model_gives_its_name_to_any_other),
        TEST(aliases_are_names_of_one_model),
        TEST(settings_file_takes_lists_of_aliases),
        TEST(settings_file_whose_commas_make_no_lists_still_opens),
        TEST(file_reads_the_same_however_it_is_saved),
        TEST(quotes_keep_blanks_and_comment_signs),
        TEST(mistakes_name_their_line_and_cause),
        TEST(sample_loads_with_and_without_its_options),
        TEST(adapters_go_with_the_model_before_them),
        TEST(named_projector_goes_only_with_its_model),
        TEST(loose_projector_must_be_named_for_its_model),
        TEST(projector_is_found_in_the_models_own_folder),
        TEST(settings_beat_a_found_projector),
        TEST(named_drafter_goes_only_with_its_model),
        TEST(head_is_found_beside_its_model),
        TEST(most_models_share_what_they_inherit),
        TEST(long_line_is_read_whole_or_refused),
    };
    if (!buffer_read_file(&sample, "config/pagoda.ini", FILE_MAX_BYTES, &error)) {
        puts(error.message);
        return EXIT_FAILURE;
    }
    int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
    buffer_free(&sample);
    return failure_count;
}
