#include "server/api/subtitles.h"
#include "tests/support/testing.h"

#define JOINER "\xe2\x81\xa0"

static void check(void (*write)(const Transcript *, Buffer *), const char *wanted) {
    static const char *const TEXTS[] = {" ", " <i>a & b\n\n2\n--> {\\an8} ", " \xc3\xa9"};
    Transcript transcript = {0};
    for (int i = 0; i < 3; i++) {
        Segment segment = {transcript.text.size, strlen(TEXTS[i]), .start_seconds = i * 1830.01,
                           .end_seconds = i * 1830 + 29.9996};
        buffer_append_text(&transcript.text, text_of(TEXTS[i]));
        buffer_append(&transcript.segments, &segment, sizeof segment);
    }
    Buffer out = {0};
    write(&transcript, &out);
    assert_string_equal(out.data, wanted);
    buffer_free(&out);
    buffer_free(&transcript.text);
    buffer_free(&transcript.segments);
}

static void text_stays_text_in_srt(void **state) {
    (void)state;
    check(subtitles_write_srt,
          "1\n00:30:30,010 --> 00:31:00,000\n"
          "<" JOINER "i" JOINER ">a & b  2 --" JOINER "> {" JOINER "\\" JOINER "an8}\n\n"
          "2\n01:01:00,020 --> 01:01:30,000\n\xc3\xa9\n\n");
}

static void text_stays_text_in_vtt(void **state) {
    (void)state;
    check(subtitles_write_vtt, "WEBVTT\n\n00:30:30.010 --> 00:31:00.000\n"
                               "&lt;i&gt;a &amp; b  2 --&gt; {\\an8}\n\n"
                               "01:01:00.020 --> 01:01:30.000\n\xc3\xa9\n\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_stays_text_in_srt),
        cmocka_unit_test(text_stays_text_in_vtt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
