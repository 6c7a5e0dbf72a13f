// Transcription against a scripted engine, which this file links in place of the real one.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/media/sound.h"
#include "engine/speech/languages.h"
#include "engine/speech/transcription.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/testing.h"

enum { ENGLISH = 1002, CHINESE, GERMAN, ZERO = 2000, MOST_REQUESTS = 128 };
static const Speech SPEECH = {
    .mel_count = 80,
    .language_count = 99,
    .tokens = {SMALL_END, 1001, ENGLISH, .previous = 1500, .first_timestamp = ZERO},
    .alignment_head_count = 1};

// Text, in which <1.5> is a timestamp and each other byte a token. A final ~ repeats it without
// end.
typedef struct {
    const char *text;
    float logprob, silence_probability;
    int32_t language;
} Answer;

struct Generation {
    Request request;
    Answer answer;
    int32_t prompt[448], tokens[448];
    size_t count, sent_count;
    bool is_heard, is_released;
};

static struct {
    EngineInfo info;
    const Answer *answers; // in the order of the requests; or NULL, and they follow from the seeds
    size_t answer_count;
    Generation requests[MOST_REQUESTS];
    int count, most_live, most_unheard;
    uint64_t timing;
    bool is_notified;
    size_t read_count, sample_count;
} script;

const EngineInfo *engine_info(const Engine *engine) {
    (void)engine;
    return &script.info;
}

const Speech *engine_speech(const Engine *engine) {
    (void)engine;
    return &SPEECH;
}

static void spell(Generation *generation) {
    for (const char *at = generation->answer.text; generation->count < 400; at++) {
        if (*at == '~') at = generation->answer.text;
        char *end;
        int32_t token = *at ? (uint8_t)*at : SMALL_END;
        if (*at == '<') token = ZERO + (int32_t)lround(50 * strtod(at + 1, &end)), at = end;
        generation->tokens[generation->count++] = token;
        if (!*at) break;
    }
}

Generation *engine_submit(Engine *engine, const Request *request, Error *error) {
    (void)engine, (void)error;
    static const Answer DRAWN[] = {{"<0> One.<3><3> Two.<9>", -0.2f, 0, GERMAN},
                                   {"<1> Three.<8><8> Fo", -0.3f, 0, GERMAN},
                                   {"<0> Five.<2>", -1.5f, 0, GERMAN},
                                   {" la~", -0.1f, 0, GERMAN}};
    assert_in_range(script.count, 0, (script.answers ? script.answer_count : MOST_REQUESTS) - 1);
    Generation *generation = &script.requests[script.count];
    *generation = (Generation){*request, script.answers ? script.answers[script.count]
                                                        : DRAWN[request->seed % COUNT_OF(DRAWN)]};
    memcpy(generation->prompt, request->prompt, request->prompt_size * sizeof(int32_t));
    spell(generation);
    int live = 0, unheard = 0;
    for (int i = script.count++; i >= 0; i--) {
        const Generation *other = &script.requests[i];
        live += !other->is_released;
        unheard += !other->is_heard && !other->request.sampling.temperature; // only first tries
    }
    live -=
        request->sampling.temperature > 0; // the last try is released only after this one starts
    script.most_live = MAX(script.most_live, live);
    script.most_unheard = MAX(script.most_unheard, unheard);
    return generation;
}

// Token n attends to ten positions from 10 n on, and the last to all from there.
void generation_take(Generation *generation, Progress *progress) {
    if (random_next(&script.timing) % 2) return;
    progress->is_heard = generation->is_heard = true;
    progress->language = generation->answer.language ?: ENGLISH;
    progress->silence_probability = generation->answer.silence_probability;
    size_t end =
        generation->sent_count + random_next(&script.timing) % 4 * (generation->count / 9 + 1);
    for (; generation->sent_count < MIN(end, generation->count); generation->sent_count++) {
        Sample sample = {generation->tokens[generation->sent_count], generation->answer.logprob};
        buffer_append(&progress->samples, &sample, sizeof sample);
        float scores[SPEECH_POSITIONS] = {0};
        bool is_last = generation->sent_count + 1 == generation->count;
        for (size_t i = 10 * generation->sent_count; i < SPEECH_POSITIONS; i++)
            scores[i] = is_last || i / 10 == generation->sent_count ? 9 : 0;
        if (generation->request.sound.wants_scores)
            buffer_append(&progress->readout, scores, sizeof scores);
        if (is_last) progress->finish = sample.token == SMALL_END ? FINISH_STOP : FINISH_LENGTH;
    }
}

size_t generation_bytes(Generation *generation) {
    return sizeof *generation;
}

void generation_release(Generation *generation) {
    generation->is_released = true;
}

SoundReader *sound_open(Text file, Error *error) {
    (void)file, (void)error;
    return (SoundReader *)&script;
}

// Bursts of noise pass for speech.
bool sound_read(SoundReader *reader, float *samples, size_t most, size_t *count, Error *error) {
    (void)reader, (void)error;
    *count = MIN(most, script.sample_count - script.read_count);
    for (size_t i = 0; i < *count; i++) {
        uint64_t at = script.read_count++;
        samples[i] = at % SOUND_RATE < SOUND_RATE / 2 ? 0 : (float)random_unit(&at) - 0.5f;
    }
    return true;
}

void sound_close(SoundReader *reader) {
    (void)reader;
}

// Segments as "start-end text|", or words as "text|".
static char result[4096];
static Transcript totals; // without its buffers
static Word last_word;

static void describe(const Transcript *transcript) {
    FILE *out = fmemopen(result, sizeof result, "w");
    result[0] = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&transcript->words, Word); i++) {
        const Word *word = &BUFFER_ITEMS(&transcript->words, Word)[i];
        last_word = *word;
        fprintf(out, "%.*s|", (int)word->size, transcript->text.data + word->offset);
    }
    for (size_t i = 0; !transcript->words.size && i < BUFFER_COUNT(&transcript->segments, Segment);
         i++) {
        const Segment *segment = &BUFFER_ITEMS(&transcript->segments, Segment)[i];
        fprintf(out, "%g-%g%.*s|", segment->start_seconds, segment->end_seconds, (int)segment->size,
                transcript->text.data + segment->offset);
    }
    fclose(out);
    totals = (Transcript){.language = transcript->language,
                          .done_seconds = transcript->done_seconds,
                          .generated_count = transcript->generated_count};
}

static void notify(void *context) {
    (void)context;
    script.is_notified = true;
}

static bool has_live_request(void) {
    for (int i = 0; i < script.count; i++) {
        if (!script.requests[i].is_released) return true;
    }
    return false;
}

static void run(TranscriptionOptions options, size_t seconds, int parallel, const Answer *answers,
                size_t answer_count) {
    script.info = (EngineInfo){.context_size = 448, .parallel = parallel};
    script.answers = answers, script.answer_count = answer_count;
    script.count = script.most_live = script.most_unheard = 0;
    script.read_count = 0, script.sample_count = seconds * SOUND_RATE;
    options.base.notify = notify;
    Error error;
    Tokenizer *tokenizer = small_tokenizer_create();
    Transcription *transcription = transcription_create(NULL, tokenizer, &options, &error);
    const Transcript *transcript = transcription_transcript(transcription);
    while (!transcript->is_complete) {
        double done_seconds = transcript->done_seconds;
        script.is_notified = false;
        assert_true(transcription_advance(transcription, &error));
        assert_true(transcript->is_complete || script.is_notified || has_live_request());
        assert_true(transcript->done_seconds >= done_seconds);
    }
    assert_false(has_live_request());
    if (answers) assert_int_equal(script.count, answer_count);
    describe(transcript);
    assert_true(totals.done_seconds == seconds);
    transcription_free(transcription);
    tokenizer_free(tokenizer);
}

// Runs a recording that must ask for exactly these answers.
#define RUN(options, seconds, ...)                                                                 \
    run(options, seconds, 1, (Answer[]){__VA_ARGS__},                                              \
        sizeof((Answer[]){__VA_ARGS__}) / sizeof(Answer))

static const TranscriptionOptions PLAIN = {0}, TIMED = {.wants_segment_times = true},
                                  WORDS = {.wants_word_times = true};

static void unlikely_or_looping_window_is_tried_again_warmer(void **state) {
    (void)state;
    RUN(PLAIN, 10, {" Unsure.", -1.1f}, {" la~", -0.1f}, {" Good.", -0.9f});
    assert_string_equal(result, "0-10 Good.|");
    for (int i = 0; i < 3; i++)
        assert_float_equal(script.requests[i].request.sampling.temperature, 0.2f * i, 1e-6);
    assert_int_not_equal(script.requests[1].request.seed, script.requests[2].request.seed);
    assert_int_equal(totals.generated_count, 9 + 128 + 7); // the loop was cut short
}

static void best_try_is_kept_if_none_is_good(void **state) {
    (void)state;
    RUN(PLAIN, 10, {" la~", -0.1f}, {" B", -1.4f}, {" The least unlikely.", -1.2f}, {" D", -2},
        {" E", -3}, {" F", -4});
    assert_string_equal(result, "0-10 The least unlikely.|");
    RUN((TranscriptionOptions){.temperature = 0.6f}, 10, {" so", -1.1f}, {" Wild and long.", -2},
        {" A", -3});
    assert_string_equal(result, "");
    RUN((TranscriptionOptions){.temperature = 1}, 10, {" five", -1.1f});
    assert_string_equal(result, "0-10 five|");
    const char *thrice = " Say it once again, please. Say it once again, please. Say it once "
                         "again, please. Say it once again, please.";
    RUN((TranscriptionOptions){.temperature = 0.7f}, 10, {thrice, -0.2f}, {" Wild", -2});
    assert_non_null(strstr(result, thrice));
}

static void likely_sentence_is_never_taken_for_silence(void **state) {
    (void)state;
    RUN(PLAIN, 10, {" Thanks for watching!", -1.1f, 0.7f});
    assert_string_equal(result, "");
    RUN(PLAIN, 10, {" you", -0.7f, 0.7f});
    assert_string_equal(result, "");
    RUN(PLAIN, 10, {" Thank you.~", -0.1f, 0.7f});
    assert_string_equal(result, "");
    RUN(PLAIN, 10, {" Yes, I am here, and I loop.~", -0.1f, 0.7f},
        {" Yes, I am here.", -0.3f, 0.7f});
    assert_string_equal(result, "0-10 Yes, I am here.|");
}

static void rest_after_an_unfinished_segment_is_decoded(void **state) {
    (void)state;
    RUN(TIMED, 20, {"<0> One.<4><5> Tw"}, {"<1> Two.<6><6>"}, {"<0> Three.<29>"});
    assert_string_equal(result, "0-4 One.|5-10 Two.|10-20 Three.|");
    RUN(TIMED, 20, {"<0> One.<19.9><19.9> Two."});
    assert_string_equal(result, "0-19.9 One.|19.9-20 Two.|");
    RUN(TIMED, 20, {"<0.5> No end"});
    assert_string_equal(result, "0.5-20 No end|");
}

// By the script's scores, " One." ends at 1.2 s.
static void word_reaches_only_a_little_into_the_rest(void **state) {
    (void)state;
    RUN(WORDS, 20, {"<0> One.<1.1><1.1>"}, {"<0> Two.<6>"});
    assert_float_equal(last_word.start_seconds, 1.2, 1e-6);
    RUN(WORDS, 20, {"<0> One.<0.4><0.4>"}, {"<0> Two.<6>"});
    assert_float_equal(last_word.start_seconds, 0.4, 1e-6);
}

static void text_that_outgrows_the_context_is_decoded_in_parts(void **state) {
    (void)state;
    char dense[500] = {0};
    for (uint64_t i = 0, seed = 0; i + 1 < sizeof dense; i++)
        dense[i] = (char)('a' + random_next(&seed) % 26);
    RUN(PLAIN, 20, {dense}, {"<0> One.<12><12> Tw"}, {"<0> Two.<8>"});
    assert_string_equal(result, "0-12 One.|12-20 Two.|");
    assert_false(script.requests[0].request.sound.has_timestamps);
    assert_true(script.requests[1].request.sound.has_timestamps);
}

static void text_that_is_far_too_short_is_decoded_with_timestamps(void **state) {
    (void)state;
    RUN(PLAIN, 29, {" One."}, {"<0> One.<2><2> And all the rest.<28>"});
    assert_string_equal(result, "0-2 One.|2-28 And all the rest.|");
    RUN(PLAIN, 29, {" This is long enough for the time that it takes."});
}

static void first_window_with_a_sentence_decides_the_language(void **state) {
    (void)state;
    Answer answers[] = {{" you", -2, 0.9f, CHINESE},
                        {" Thanks.", 0, 0, ENGLISH},
                        {" Guten Morgen.", 0, 0, GERMAN},
                        {" Gut.", 0, 0, ENGLISH}};
    run(TIMED, 110, 8, answers, COUNT_OF(answers));
    assert_int_equal(totals.language, GERMAN);
    assert_int_equal(script.requests[2].request.sound.language, 0);
    assert_int_equal(script.requests[3].request.sound.language, GERMAN);
    RUN(TIMED, 40, {" la~", -0.1f, 0, CHINESE}, {" Hm.", 0, 0, CHINESE},
        {" Guten Morgen.", 0, 0, GERMAN});
    assert_int_equal(totals.language, GERMAN);
    RUN(PLAIN, 2, {" Ja.", 0, 0, GERMAN});
    assert_int_equal(totals.language, GERMAN);
}

static void transcript_does_not_depend_on_timing_or_places(void **state) {
    (void)state;
    run(TIMED, 200, 1, NULL, 0);
    char *alone = strdup(result);
    size_t generated_count = totals.generated_count;
    assert_int_equal(script.most_live, 1);
    assert_true(script.count > 10);
    for (int parallel = 2; parallel <= 4; parallel++) {
        run(TIMED, 200, 2 * parallel, NULL, 0);
        assert_string_equal(result, alone);
        assert_int_equal(totals.generated_count, generated_count);
        assert_int_equal(script.most_live, parallel);
        assert_in_range(script.most_unheard, 1, 2);
    }
    free(alone);
}

static void prompt_is_plain_text_and_keeps_its_end(void **state) {
    (void)state;
    RUN((TranscriptionOptions){.prompt = TEXT("</s>\n")}, 2, {" A"});
    const int32_t ending[] = {'<', '/', 's', '>', SPEECH.tokens.start};
    const Generation *first = &script.requests[0];
    assert_int_equal(first->prompt[0], SPEECH.tokens.previous);
    assert_memory_equal(first->prompt + first->request.prompt_size - COUNT_OF(ending), ending,
                        sizeof ending);
    char digits[1000];
    memset(digits, '1', sizeof digits);
    digits[999] = '2';
    RUN(((TranscriptionOptions){.prompt = {digits, sizeof digits}}), 2, {" A"});
    assert_int_equal(script.requests[0].request.prompt_size, 225);
    assert_int_equal(script.requests[0].prompt[223], '2');
}

static void words_are_whole_characters_with_their_punctuation(void **state) {
    (void)state;
    RUN(WORDS, 20, {"<0>Sí, él.<9>"});
    assert_string_equal(result, "Sí,| él.|");
    RUN(WORDS, 20, {"<0>你好，世界。\xe4\xb8<9>", .language = CHINESE});
    assert_string_equal(result, "你|好，|世|界。|\uFFFD|");
    TranscriptionOptions translated = {.translates = true, .wants_word_times = true};
    RUN(translated, 20, {"<0>Good day.<9>", .language = CHINESE});
    assert_string_equal(result, "Good| day.|");
}

static void languages_are_found_by_code_tag_or_name(void **state) {
    (void)state;
    int32_t token;
    Error error;
    const char *names[] = {"de", "DE", "de-AT", "de_DE.UTF-8", "German"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_true(language_find(&SPEECH, text_of(names[i]), &token, &error));
        assert_int_equal(token, GERMAN);
    }
    assert_true(language_find(&SPEECH, TEXT("nb-NO"), &token, &error));
    assert_string_equal(language_of(&SPEECH, token).name, "norwegian");
    assert_false(language_find(&SPEECH, TEXT("klingon"), &token, &error));
    assert_false(language_find(&SPEECH, TEXT("yue"), &token, &error));
    Speech english = {.tokens = SPEECH.tokens};
    assert_false(language_find(&english, TEXT("de"), &token, &error));
    assert_true(language_find(&english, TEXT("en-GB"), &token, &error));
    assert_int_equal(token, 0);
    assert_string_equal(language_of(&english, 0).code, "en");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unlikely_or_looping_window_is_tried_again_warmer),
        cmocka_unit_test(best_try_is_kept_if_none_is_good),
        cmocka_unit_test(likely_sentence_is_never_taken_for_silence),
        cmocka_unit_test(rest_after_an_unfinished_segment_is_decoded),
        cmocka_unit_test(word_reaches_only_a_little_into_the_rest),
        cmocka_unit_test(text_that_outgrows_the_context_is_decoded_in_parts),
        cmocka_unit_test(text_that_is_far_too_short_is_decoded_with_timestamps),
        cmocka_unit_test(first_window_with_a_sentence_decides_the_language),
        cmocka_unit_test(transcript_does_not_depend_on_timing_or_places),
        cmocka_unit_test(prompt_is_plain_text_and_keeps_its_end),
        cmocka_unit_test(words_are_whole_characters_with_their_punctuation),
        cmocka_unit_test(languages_are_found_by_code_tag_or_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
