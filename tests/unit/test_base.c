// The JSON wrapper's promises, and what the machine offers.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/files.h"
#include "base/json.h"
#include "base/machine.h"
#include "tests/support/folders.h"
#include "tests/support/testing.h"

static void json_strings_keep_nuls_and_mend_what_is_not_unicode(void **state) {
    (void)state;
    Arena arena = {0};
    Error error;
    const Json *json = json_parse(
        &arena,
        TEXT("\xef\xbb\xbf{\"k\\u0000\": \"a\\u0000b\\ud83e\\udd99\\ud83e.\xc0\x80\\\\u0000\"}"),
        &error);
    assert_non_null(json);
    assert_true(text_equal(json->items[0].key, TEXT("k\0")));
    assert_true(text_equal(json->items[0].text, TEXT("a\0b🦙\uFFFD.\uFFFD\uFFFD\\u0000")));
    Buffer out = {0};
    json_print(json_create_text(TEXT("a\0\xff\"")), &out);
    assert_string_equal(out.data, "\"a\\u0000\uFFFD\\\"\"");
    buffer_free(&out);
    arena_free(&arena);
}

static void json_numbers_keep_their_spelling_and_all_64_bits(void **state) {
    (void)state;
    Arena arena = {0};
    Error error;
    const Json *json = json_parse(
        &arena, TEXT("[\"7\", 9223372036854775807, 1.0, 1.5, 1e999, 9223372036854775808]"), &error);
    assert_non_null(json);
    int64_t value;
    assert_true(json_integer(&json->items[1], &value) && value == INT64_MAX);
    assert_true(json_integer(&json->items[2], &value) && value == 1);
    assert_string_equal(json->items[2].text.data, "1.0");
    for (int i = 3; i < 6; i++) assert_false(json_integer(&json->items[i], &value));
    arena_free(&arena);
}

static void bad_json_is_refused_with_its_place(void **state) {
    (void)state;
    char deep[JSON_MAX_DEPTH + 2] = {0};
    memset(deep, '[', JSON_MAX_DEPTH + 1);
    const char *const cases[][2] = {{"{}\n x", "line 2, column 2"},
                                    {"", "line 1"},
                                    {"\"\\u12\"", "line 1"},
                                    {"\"open\\", "line 1"},
                                    {deep, "deeper"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Arena arena = {0};
        Error error;
        assert_null(json_parse(&arena, text_of(cases[i][0]), &error));
        assert_non_null(strstr(error.message, cases[i][1]));
    }
}

// Measures a machine whose system files are `files`: paths and contents in turn.
static uint64_t measure_with(bool memory, const char *const *files) {
    void *root;
    assert_int_equal(folder_set_up(&root), 0);
    for (; *files; files += 2) {
        char path[256];
        Error error;
        snprintf(path, sizeof path, "%s/%s", (char *)root, files[0]);
        assert_true(files_make_parents(path, 0700, &error));
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fputs(files[1], file);
        fclose(file);
    }
    uint64_t figure = memory ? machine_free_bytes(root) : (uint64_t)machine_core_count(root);
    folder_tear_down(&root);
    return figure;
}

#define CORE_COUNT_WITH(...) measure_with(false, (const char *const[]){__VA_ARGS__, NULL})
#define FREE_BYTES_WITH(...) measure_with(true, (const char *const[]){__VA_ARGS__, NULL})

static void core_count_follows_siblings_and_the_containers_quota(void **state) {
    (void)state;
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed)) {
        print_message("processors 0 and 1 are not both in this process's affinity mask\n");
        skip();
    }
    int all = CPU_COUNT(&allowed);
    assert_int_equal(CORE_COUNT_WITH("sys/fs/cgroup/cpu.max", "max 100000\n"), all);
    assert_int_equal(CORE_COUNT_WITH("sys/fs/cgroup/cpu.max", "150000 100000\n"), 2);
    assert_int_equal(CORE_COUNT_WITH("sys/fs/cgroup/cpu.max", "50000 100000\n"), 1);
    assert_int_equal(CORE_COUNT_WITH("proc/self/cgroup", "0::/a/b\n", "sys/fs/cgroup/a/cpu.max",
                                     "100000 100000\n", "sys/fs/cgroup/a/b/cpu.max",
                                     "max 100000\n"),
                     1);
    assert_int_equal(CORE_COUNT_WITH("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n",
                                     "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
                     1);
    assert_int_equal(
        CORE_COUNT_WITH("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "0-1\n"),
        all - 1);
}

static void free_memory_follows_the_containers_limit(void **state) {
    (void)state;
    const char *info = "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:    5000 kB\n";
    assert_int_equal(FREE_BYTES_WITH("proc/meminfo", info, "sys/fs/cgroup/memory.max", "max\n"),
                     5000 << 10);
    assert_int_equal(FREE_BYTES_WITH("proc/meminfo", info, "sys/fs/cgroup/memory.max", "8192\n"),
                     8192);
    assert_int_equal(FREE_BYTES_WITH("proc/meminfo", info,
                                     "sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n"),
                     4096);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_strings_keep_nuls_and_mend_what_is_not_unicode),
        cmocka_unit_test(json_numbers_keep_their_spelling_and_all_64_bits),
        cmocka_unit_test(bad_json_is_refused_with_its_place),
        cmocka_unit_test(core_count_follows_siblings_and_the_containers_quota),
        cmocka_unit_test(free_memory_follows_the_containers_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
