#include "base/common.h"
#include "config/model_reference.h"
#include "tests/support/testing.h"

static void references_are_taken_apart(void **state) {
    (void)state;
    static const struct {
        const char *text, *hub_name, *ollama_name, *host;
        bool fits_ollama;
    } CASES[] = {
        {"qwen3", "", "qwen3:latest", "", true},
        {"llama3.2:1b-q8_0", "", "llama3.2:1b-q8_0", "", true},
        {"library/qwen3:8b", "library/qwen3:8b", "qwen3:8b", "", true},
        {"a/b", "a/b", "a/b:latest", "", true},
        {"a/b:latest", "a/b", "a/b:latest", "", true},
        {"a.i/b:Q8_0", "a.i/b:Q8_0", "", "", false},
        {"a/b:Q8_0/b 1.gguf", "a/b:Q8_0/b 1.gguf", "", "", false},
        {"a/b@main", "a/b", "", "", false},
        {"a/b@refs/pr/3:Q8_0", "a/b@refs/pr/3:Q8_0", "", "", false},
        {"hf.co/a/b:Q8_0", "a/b:Q8_0", "hf.co/a/b:Q8_0", "", false},
        {"https://huggingface.co/a/b/", "a/b", "huggingface.co/a/b:latest", "", false},
        {"https://huggingface.co/a/b/tree/v1.0/", "a/b@v1.0", "", "", false},
        {"https://huggingface.co/a/b/tree/main/Q8_0", "a/b:Q8_0", "", "", false},
        {"huggingface.co/a/b/blob/main/config.json#L3", "a/b", "", "", false},
        {"https://hf.co/a/b/blob/refs%2Fpr%2F3/m.gguf", "a/b@refs/pr/3:m.gguf", "", "", false},
        {"https://hf.co/a/b/resolve/refs/pr/3/x/m%2B.gguf?download=true", "a/b@refs/pr/3:x/m+.gguf",
         "", "", false},
        {"https://ollama.com/library/qwen3:8b", "", "qwen3:8b", "", true},
        {"ollama.com/a/b", "", "a/b:latest", "", true},
        {"registry.ollama.ai/library/qwen3", "", "qwen3:latest", "", true},
        {"localhost:5000/a/b:c", "a/b:c", "localhost:5000/a/b:c", "localhost:5000", true},
        {"http://mirror/a/b/tree/dev", "a/b@dev", "", "mirror", false},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        ModelReference reference;
        Error error;
        if (!model_reference_parse(text_of(CASES[i].text), &reference, &error))
            fail_msg("%s", error.message);
        assert_string_equal(reference.hub_name, CASES[i].hub_name);
        assert_string_equal(reference.ollama_name, CASES[i].ollama_name);
        assert_string_equal(reference.host, CASES[i].host);
        assert_int_equal(reference.fits_hub, *CASES[i].hub_name != 0);
        assert_int_equal(reference.fits_ollama, CASES[i].fits_ollama);
    }
}

static void paths_and_malformed_references_are_refused(void **state) {
    (void)state;
    static const char CASES[] =
        "|/a/b|./a/b|../b|a/..|a/|a/b/c|a b/c|a/b@|a/b@../c|a/b:../c|a:|a\n|hf.co/a|https://|"
        "https:///a/b|hf.co/datasets/a/b|hf.co/a/b/tree|hf.co/a/b/blob/%2e%2e/m.gguf|"
        "hf.co/a/b/blob/main/%00.gguf|https://user@host/a/b|ftp://host/a/b";
    for (Text all = text_of(CASES); all.size;) {
        Text text = text_take_until(&all, '|');
        Error error;
        if (model_reference_parse(text, &(ModelReference){0}, &error))
            fail_msg("%.*s was taken", TEXT_ARGS(text));
        assert_int_equal(error.kind, ERROR_INVALID);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(references_are_taken_apart),
        cmocka_unit_test(paths_and_malformed_references_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
