// What is guessed from a sequence's own tokens, and when.
#include <string.h>

#include "base/common.h"
#include "engine/drafts/ngram_drafter.h"
#include "tests/support/testing.h"

enum { ROOM = 64 };

// The draft after `text`, whose letters are the tokens, and so many drafts that missed.
static void check_draft(const char *text, int miss_count, const char *expected) {
    int32_t tokens[ROOM];
    int size = (int)strlen(text);
    for (int i = 0; i < size; i++) tokens[i] = (unsigned char)text[i];
    NgramDrafter drafter;
    assert_true(ngram_drafter_create(&drafter, 1 << 14, &(Error){0}));
    for (int i = 0; i < miss_count; i++) ngram_drafter_judge(&drafter, false);
    ngram_drafter_follow(&drafter, tokens, size / 2);
    int count = ngram_drafter_follow(&drafter, tokens, size);
    assert_int_equal(count, strlen(expected));
    ngram_drafter_write(&drafter, tokens, count);
    for (int i = 0; i < count; i++) assert_int_equal(tokens[size + i], expected[i]);
    ngram_drafter_free(&drafter);
}

static void draft_grows_as_its_guess_holds(void **state) {
    (void)state;
    check_draft("abcdefghijklm abc", 0, "");
    check_draft("abcdefghijklm abcd", 0, "efg");
    check_draft("abcdefghijklm abcde", 0, "fghijk");
    check_draft("abcdefghijklm abcdeX", 0, "");
}

static void short_period_repeats_itself(void **state) {
    (void)state;
    check_draft("abababa", 0, "bababa");
}

static void misses_make_a_draft_wait(void **state) {
    (void)state;
    check_draft("abcdefghijklm abcde", 2, "");
    check_draft("abcdefghijklm abcdef", 2, "ghi");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draft_grows_as_its_guess_holds),
        cmocka_unit_test(short_period_repeats_itself),
        cmocka_unit_test(misses_make_a_draft_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
