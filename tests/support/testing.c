#include "tests/support/testing.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool is_left_out(const char *name) {
    for (const char *rest = getenv("PAGODA_TEST_LEAVE_OUT") ?: ""; *rest;) {
        size_t size = strcspn(rest, "|");
        if (size == strlen(name) && !strncmp(rest, name, size)) return true;
        rest += size + (rest[size] == '|');
    }
    return false;
}

int testing_run(const struct CMUnitTest *tests, size_t count, CMFixtureFunction set_up,
                CMFixtureFunction tear_down) {
    struct CMUnitTest *chosen = calloc(count + 1, sizeof *chosen);
    if (!chosen) return EXIT_FAILURE;
    size_t chosen_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_left_out(tests[i].name)) chosen[chosen_count++] = tests[i];
    }
    int failed_count = _cmocka_run_group_tests("tests", chosen, chosen_count, set_up, tear_down);
    free(chosen);
    return failed_count;
}
