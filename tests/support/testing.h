// cmocka, with the headers that it needs first.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

// As cmocka runs a group, but without the cases that PAGODA_TEST_LEAVE_OUT lists, as in "one|two".
// That is how pytest selects cases, so cmocka's usual macro is made to call this.
int testing_run(const struct CMUnitTest *tests, size_t count, CMFixtureFunction set_up,
                CMFixtureFunction tear_down);
#undef cmocka_run_group_tests
#define cmocka_run_group_tests(tests, set_up, tear_down)                                           \
    testing_run(tests, sizeof(tests) / sizeof *(tests), set_up, tear_down)

// A failed assertion jumps away, which the analyzer cannot see.
#ifdef __clang_analyzer__
#undef assert_non_null
#define assert_non_null(pointer) ((pointer) ? (void)0 : __builtin_abort())
#endif
