#include "base/common.h"
#include "engine/text/detokenizer.h"
#include "tests/support/testing.h"

// `pieces` and `stops` are separated by '|'. Returns what each piece released, separated the same
// way, and then either "!" for a stop or what was left at the end.
static void check(const char *pieces, const char *stops, const char *expected) {
    Text texts[4];
    size_t count = 0;
    for (; *stops; stops += *stops == '|') {
        texts[count] = (Text){stops, strcspn(stops, "|")};
        stops += texts[count++].size;
    }
    Detokenizer detokenizer;
    Error error;
    Arena arena = {0};
    Stops prepared;
    assert_true(stops_create(&prepared, texts, count, &arena));
    assert_true(detokenizer_create(&detokenizer, prepared, &error));
    Buffer out = {0};
    bool stopped = false;
    for (; *pieces && !stopped; pieces += *pieces == '|') {
        Text piece = {pieces, strcspn(pieces, "|")};
        pieces += piece.size;
        stopped = detokenizer_add(&detokenizer, piece, STOPPABLE_YES, &out) >= 0;
        buffer_append_text(&out, stopped ? TEXT("!") : TEXT("|"));
    }
    if (!stopped) detokenizer_finish(&detokenizer, &out);
    assert_string_equal(buffer_text(&out).data, expected);
    buffer_free(&out);
    detokenizer_free(&detokenizer);
    arena_free(&arena);
}

static void character_over_several_tokens_comes_out_whole(void **state) {
    (void)state;
    check("a\xf0|\x9f\xa6|\x99\xe6|\xbc\xa2", "", "a||🦙|漢|");
}

static void stray_and_unfinished_bytes_become_one_replacement_each(void **state) {
    (void)state;
    check("\x80|a|\xe6\xbc|z|\xf0\x9f", "", "\uFFFD|a||\uFFFDz||\uFFFD");
}

static void no_part_of_a_stop_is_released(void **state) {
    (void)state;
    check("ok E|ND more", "END", "ok |!");
    check("a|a|a|b", "aab", "||a|!");
    check("x\xe6|\xbc\xa2", "漢", "x|!");
}

static void text_that_only_began_like_a_stop_is_released(void **state) {
    (void)state;
    check("E|N|d|EN", "END", "||ENd||EN");
}

static void stop_that_starts_first_wins_and_empty_ones_do_nothing(void **state) {
    (void)state;
    check("-abcd", "bc||abcd", "-!");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(character_over_several_tokens_comes_out_whole),
        cmocka_unit_test(stray_and_unfinished_bytes_become_one_replacement_each),
        cmocka_unit_test(no_part_of_a_stop_is_released),
        cmocka_unit_test(text_that_only_began_like_a_stop_is_released),
        cmocka_unit_test(stop_that_starts_first_wins_and_empty_ones_do_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
