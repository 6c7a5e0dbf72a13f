// A log whose reader stops, comes back or leaves.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log_sink.h"
#include "tests/support/testing.h"

enum { LINE_BYTES = 100, LINES = 4 * LOG_QUEUE_BYTES / LINE_BYTES };

static _Atomic uint64_t reported_count;

static void count_dropped(uint64_t count) {
    reported_count += count;
}

// Returns the end to read from.
static int start_on_pipe(LogSink *sink) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    sink->descriptor = ends[1];
    assert_true(log_sink_start(sink, count_dropped, &(Error){0}));
    return ends[0];
}

static void lines_that_nobody_reads_are_dropped_whole_and_counted(void **state) {
    (void)state;
    static LogSink sink = LOG_SINK(-1);
    FILE *reader = fdopen(start_on_pipe(&sink), "r");
    char line[2 * LINE_BYTES];
    for (int i = 0; i < LINES; i++) {
        snprintf(line, sizeof line, "%0*d", LINE_BYTES - 2, i);
        log_sink_put(&sink, text_of(line), TEXT("."));
    }
    log_sink_flush(&sink, 0.001);
    assert_in_range(sink.dropped_count, LINES / 4, LINES * 3 / 4);
    for (long left = LINES - (long)sink.dropped_count, last = -1; left; left--) {
        assert_non_null(fgets(line, sizeof line, reader));
        assert_int_equal(strlen(line), LINE_BYTES);
        assert_true(strtol(line, NULL, 10) > last);
        last = strtol(line, NULL, 10);
    }
    assert_int_equal(reported_count, sink.dropped_count);
    log_sink_put(&sink, TEXT("back"), TEXT(""));
    assert_string_equal(fgets(line, sizeof line, reader), "back\n");
    fclose(reader);
}

static void reader_that_has_left_costs_only_the_lines(void **state) {
    (void)state;
    static LogSink sink = LOG_SINK(-1);
    close(start_on_pipe(&sink));
    for (int i = 0; i < 3; i++) log_sink_put(&sink, TEXT("lost"), TEXT(""));
    log_sink_flush(&sink, 60);
    assert_int_equal(sink.dropped_count, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_that_nobody_reads_are_dropped_whole_and_counted),
        cmocka_unit_test(reader_that_has_left_costs_only_the_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
