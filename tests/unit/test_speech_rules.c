// Whisper's rules for drawing, on logits that are made by hand.
#include <math.h>

#include "engine/sampling/speech_rules.h"
#include "tests/support/testing.h"

enum {
    WORD = 3,
    BLANK = 4,
    BANNED = 5,
    END = 10,
    TIME = 20,
    VOCABULARY = TIME + SPEECH_TIMESTAMPS
};

static const Speech SPEECH = {.language_count = 2,
                              .vocabulary_size = VOCABULARY,
                              .tokens = {END, 11, 12, 14, 15, 17, 18, 19, TIME},
                              .never = {{BANNED}, 1},
                              .not_first = {{BLANK, END}, 2},
                              .latest_first_timestamp = 50};

// `liked` ends with -1, and each is far likelier than the next.
static void fill_logits(float *logits, const int32_t *liked) {
    for (int i = 0; i < VOCABULARY; i++) logits[i] = 0;
    for (int i = 0; liked[i] >= 0; i++) logits[liked[i]] = (float)(200 - 30 * i);
}

static int32_t draw_greedily(bool has_timestamps, const int32_t *drawn, const int32_t *liked) {
    float logits[VOCABULARY];
    fill_logits(logits, liked);
    SpeechDraw draw = {drawn, .has_timestamps = has_timestamps};
    while (drawn[draw.drawn_count] >= 0) draw.drawn_count++;
    return speech_draw(&SPEECH, &draw, logits).token;
}

#define TOKENS(...) ((const int32_t[]){__VA_ARGS__, -1})
#define NOTHING ((const int32_t[]){-1})

static void only_text_comes_without_timestamps(void **state) {
    (void)state;
    assert_int_equal(draw_greedily(false, NOTHING, TOKENS(TIME, 12, BANNED, BLANK, END, WORD)),
                     WORD);
    assert_int_equal(draw_greedily(false, TOKENS(WORD), TOKENS(BANNED, BLANK, WORD)), BLANK);
    assert_int_equal(draw_greedily(false, TOKENS(WORD), TOKENS(TIME + 9, END, WORD)), END);
}

static void timestamps_enclose_text_and_never_go_back(void **state) {
    (void)state;
    assert_int_equal(draw_greedily(true, NOTHING, TOKENS(WORD, TIME + 51, TIME + 50)), TIME + 50);
    assert_int_equal(draw_greedily(true, TOKENS(TIME), TOKENS(TIME + 1, WORD)), WORD);
    const int32_t *liked = TOKENS(TIME + 6, TIME + 7, TIME + 8, WORD);
    assert_int_equal(draw_greedily(true, TOKENS(TIME + 7, WORD), liked), TIME + 8);
    assert_int_equal(draw_greedily(true, TOKENS(TIME, WORD, TIME + 7), liked), TIME + 7);
    assert_int_equal(draw_greedily(true, TOKENS(TIME, WORD, TIME + 7), TOKENS(WORD, END)), END);
    assert_int_equal(draw_greedily(true, TOKENS(TIME, WORD, TIME + 7, TIME + 7), liked), WORD);
    int32_t last = VOCABULARY - 1;
    assert_int_equal(draw_greedily(true, TOKENS(last, WORD), TOKENS(last, END)), END);
}

static void timestamps_win_if_they_are_likelier_together(void **state) {
    (void)state;
    for (int count = 2; count <= 3; count++) { // e is between those
        float logits[VOCABULARY];
        fill_logits(logits, TOKENS(WORD));
        for (int i = 0; i < count; i++) logits[TIME + 5 + i] = logits[WORD] - 1;
        TokenLogprob drawn =
            speech_draw(&SPEECH, &(SpeechDraw){TOKENS(TIME, WORD), 2, true}, logits);
        assert_int_equal(drawn.token, count == 2 ? WORD : TIME + 5);
        assert_float_equal(drawn.logprob, -log(count == 2 ? 1 + 2 / M_E : 3), 1e-6);
    }
}

static void temperature_flattens_the_draw_but_not_its_log_probability(void **state) {
    (void)state;
    enum { DRAWS = 1000 };
    int word_count = 0;
    for (int i = 0; i < DRAWS; i++) {
        float logits[VOCABULARY];
        fill_logits(logits, TOKENS(WORD));
        logits[END] = logits[WORD] - logf(9);
        SpeechDraw draw = {TOKENS(WORD), 1, .temperature = 2, .random = (i + 0.5) / DRAWS};
        TokenLogprob drawn = speech_draw(&SPEECH, &draw, logits);
        word_count += drawn.token == WORD;
        assert_float_equal(drawn.logprob, log(drawn.token == WORD ? 0.9 : 0.1), 1e-4);
    }
    assert_int_equal(word_count, DRAWS * 3 / 4);
}

static void the_first_logits_tell_the_language_and_silence(void **state) {
    (void)state;
    float logits[VOCABULARY];
    fill_logits(logits, TOKENS(WORD, 14, 13, 12));
    logits[SPEECH.tokens.no_speech] = logits[WORD];
    assert_int_equal(speech_likeliest_language(&SPEECH, logits), 13);
    assert_float_equal(speech_silence_probability(&SPEECH, logits), 0.5, 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_text_comes_without_timestamps),
        cmocka_unit_test(timestamps_enclose_text_and_never_go_back),
        cmocka_unit_test(timestamps_win_if_they_are_likelier_together),
        cmocka_unit_test(temperature_flattens_the_draw_but_not_its_log_probability),
        cmocka_unit_test(the_first_logits_tell_the_language_and_silence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
