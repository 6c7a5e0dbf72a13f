// The JSON wrapper's promises, and the count of cores.
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/common.h"
#include "base/json.h"
#include "base/machine.h"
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

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

// The count of cores on a machine whose system files are `files`: paths and contents in turn.
static int core_count_with(const char *const *files) {
    char root[] = "/tmp/pagoda-machine-XXXXXX", path[256];
    assert_non_null(mkdtemp(root));
    for (; *files; files += 2) {
        snprintf(path, sizeof path, "%s/%s", root, files[0]);
        for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
            *slash = '\0';
            mkdir(path, 0700);
            *slash = '/';
        }
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fputs(files[1], file);
        fclose(file);
    }
    int count = machine_core_count(root);
    nftw(root, remove_entry, 8, FTW_DEPTH);
    return count;
}

#define CORE_COUNT_WITH(...) core_count_with((const char *const[]){__VA_ARGS__, NULL})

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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_strings_keep_nuls_and_mend_what_is_not_unicode),
        cmocka_unit_test(json_numbers_keep_their_spelling_and_all_64_bits),
        cmocka_unit_test(bad_json_is_refused_with_its_place),
        cmocka_unit_test(core_count_follows_siblings_and_the_containers_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
