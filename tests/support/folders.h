// Scratch folders for tests.
#pragma once

// A cmocka fixture, whose state is the path of an empty folder.
int folder_set_up(void **state);
int folder_tear_down(void **state);

#define TEST_IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, folder_set_up, folder_tear_down)
