// The store's tiers, with a disk that misbehaves.
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/common.h"
#include "base/files.h"
#include "engine/kv/store.h"
#include "tests/support/folders.h"
#include "tests/support/testing.h"

enum { FILE_BYTES = 8192, PAGE_BYTES = FILE_BYTES - 64, PLENTY = 1 << 30 };

static Store *open_with(uint64_t host_bytes, const char *folder, uint64_t disk_bytes) {
    Error error;
    Store *store = store_open(&(StoreLimits){host_bytes, folder, disk_bytes}, &error);
    if (!store) fail_msg("%s", error.message);
    return store;
}

static PageName key_of(int number) {
    return (PageName){{(uint8_t)number}};
}

static bool fill(void *number, void *page) {
    memset(page, *(int *)number, PAGE_BYTES);
    return true;
}

static void put(Store *store, int first, int end) {
    for (int number = first; number < end; number++) {
        PageName key = key_of(number);
        store_put(store, &key, PAGE_BYTES, true, fill, &number);
    }
}

// A page that is handed back must be the right one.
static bool gets(Store *store, int number) {
    uint8_t page[PAGE_BYTES], expected[PAGE_BYTES];
    PageName key = key_of(number);
    if (!store_has(store, &key) || !store_get(store, &key, page, PAGE_BYTES)) return false;
    fill(&number, expected);
    assert_memory_equal(page, expected, PAGE_BYTES);
    return true;
}

static void put_on_disk(const char *folder, uint64_t disk_bytes, int first, int end) {
    Store *store = open_with(0, folder, disk_bytes);
    put(store, first, end);
    store_close(store);
}

static char *path_of(const char *folder, int number) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/pages-v1/%02x%062d", folder, number, 0);
    return path;
}

static size_t file_count(const char *folder) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/pages-v1/*", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void host_memory_drops_the_page_used_longest_ago(void **state) {
    (void)state;
    Store *store = open_with(3 * PAGE_BYTES, NULL, 0);
    put(store, 0, 3);
    put(store, 0, 1);
    put(store, 3, 4);
    assert_false(gets(store, 1));
    assert_true(gets(store, 3)); // which a device now has, so it goes first
    put(store, 4, 5);
    assert_false(gets(store, 3));
    assert_true(gets(store, 0) && gets(store, 2) && gets(store, 4));
    assert_int_equal(store_stats(store).host_bytes, 3 * PAGE_BYTES);
    store_close(store);
}

static void pages_outlive_the_store_and_are_private(void **folder) {
    mode_t mask = umask(0);
    put_on_disk(*folder, PLENTY, 0, 5);
    umask(mask);
    Store *store = open_with(0, *folder, PLENTY);
    for (int i = 0; i < 5; i++) assert_true(gets(store, i));
    assert_int_equal(store_stats(store).disk_hit_count, 5);
    assert_int_equal(store_stats(store).disk_bytes, 5 * FILE_BYTES);
    store_close(store);
    struct stat status;
    char *path = path_of(*folder, 0);
    assert_true(!stat(path, &status) && (status.st_mode & 0777) == 0600);
    *strrchr(path, '/') = '\0';
    assert_true(!stat(path, &status) && (status.st_mode & 0777) == 0700);
}

// Users have such files: this must keep passing.
static void file_of_version_1_is_read(void **folder) {
    static const uint8_t file_bytes[] = {
        'P',  'G',  'K',  'V',  1,    [8] = 7, [40] = 3, [48] = 0x06, 0xb0, 0x5a, 0xb6, 0x73, 0x3a,
        0x61, 0x85, 0x78, 0xaf, 0x5f, 0x94,    0x89,     0x2f,        0x39, 0x50, 'a',  'b',  'c'};
    Error error;
    assert_true(files_make_parents(path_of(*folder, 7), 0700, &error));
    FILE *file = fopen(path_of(*folder, 7), "wb");
    assert_non_null(file);
    fwrite(file_bytes, 1, sizeof file_bytes, file);
    fclose(file);
    Store *store = open_with(0, *folder, PLENTY);
    char page[4] = {0};
    PageName key = key_of(7);
    assert_true(store_has(store, &key) && store_get(store, &key, page, 3));
    assert_string_equal(page, "abc");
    store_close(store);
}

static void disk_keeps_the_pages_used_last_within_its_limit(void **folder) {
    put_on_disk(*folder, 16 * FILE_BYTES, 0, 16);
    Store *store = open_with(0, *folder, 16 * FILE_BYTES);
    assert_true(gets(store, 3));
    put(store, 16, 24);
    store_close(store);
    assert_in_range(file_count(*folder), 14, 16);
    store = open_with(0, *folder, 16 * FILE_BYTES);
    assert_true(gets(store, 3) && gets(store, 23));
    assert_false(gets(store, 4));
    store_close(store);
    store_close(open_with(0, *folder, 2 * FILE_BYTES));
    assert_int_equal(file_count(*folder), 2);
}

static void flip_byte(const char *path, long offset) {
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    fseek(file, offset, SEEK_SET);
    int byte = fgetc(file);
    fseek(file, offset, SEEK_SET);
    fputc(byte ^ 1, file);
    fclose(file);
}

static void damaged_file_is_a_miss_and_is_replaced(void **folder) {
    static const long offsets[] = {0, 4, 9, 40, 48, 64, FILE_BYTES - 1};
    enum { CUT = COUNT_OF(offsets), EMPTY, SWAPPED, GONE, COUNT };
    put_on_disk(*folder, PLENTY, 0, COUNT);
    Store *store = open_with(0, *folder, PLENTY);
    for (int i = 0; i < CUT; i++) flip_byte(path_of(*folder, i), offsets[i]);
    assert_int_equal(truncate(path_of(*folder, CUT), 5000), 0);
    assert_int_equal(truncate(path_of(*folder, EMPTY), 0), 0);
    char gone[PATH_MAX];
    snprintf(gone, sizeof gone, "%s", path_of(*folder, GONE));
    assert_int_equal(rename(gone, path_of(*folder, SWAPPED)), 0);
    for (int i = 0; i < COUNT; i++) assert_false(gets(store, i));
    put(store, 0, COUNT);
    store_close(store);
    store = open_with(0, *folder, PLENTY);
    for (int i = 0; i < COUNT; i++) assert_true(gets(store, i));
    store_close(store);
}

static void write_that_fails_leaves_no_file(void **folder) {
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    static const rlim_t room_bytes[] = {0, 10, 64, FILE_BYTES - 1};
    for (size_t i = 0; i < COUNT_OF(room_bytes); i++) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room_bytes[i], before.rlim_max});
        put_on_disk(*folder, PLENTY, 0, 3);
        setrlimit(RLIMIT_FSIZE, &before);
        assert_int_equal(file_count(*folder), 0);
    }
}

static void two_stores_share_a_folder_and_its_limit(void **folder) {
    Store *first = open_with(0, *folder, 32 * FILE_BYTES);
    Store *second = open_with(0, *folder, 32 * FILE_BYTES);
    for (int i = 0; i < 200; i++) {
        put(i % 3 ? first : second, i, i + 2);
        gets(i % 2 ? first : second, i / 2);
    }
    store_close(first);
    store_close(second);
    assert_in_range(file_count(*folder), 16, 32 + 32 / 8);
}

static void link_in_place_of_the_folder_is_refused(void **folder) {
    char *path = path_of(*folder, 0);
    *strrchr(path, '/') = '\0';
    assert_int_equal(symlink(".", path), 0);
    Error error;
    assert_null(store_open(&(StoreLimits){0, *folder, PLENTY}, &error));
    assert_non_null(strstr(error.message, path));
}

static void pages_written_behind_push_nothing_out_of_host_memory(void **folder) {
    Store *store = open_with(PAGE_BYTES, *folder, PLENTY);
    put(store, 0, 1);
    for (int number = 1; number < 5; number++) {
        PageName key = key_of(number);
        assert_true(store_write_behind(store, &key, PAGE_BYTES, fill, &number));
    }
    assert_true(gets(store, 0));
    StoreStats stats = store_stats(store);
    assert_true(stats.host_bytes == PAGE_BYTES && stats.host_hit_count == 1);
    store_close(store);
    store = open_with(0, *folder, PLENTY);
    for (int number = 0; number < 5; number++) assert_true(gets(store, number));
    store_close(store);
}

// Root may write anywhere, so it acts as another user.
static void folder_that_cannot_be_written_leaves_host_memory(void **folder) {
    uid_t user = geteuid();
    assert_int_equal(chmod(*folder, 0555), 0);
    if (!user && seteuid(65534)) {
        print_message("root cannot become another user here\n");
        skip();
    }
    Store *store = store_open(&(StoreLimits){PLENTY, *folder, PLENTY}, &(Error){0});
    assert_int_equal(seteuid(user), 0);
    assert_non_null(store);
    put(store, 0, 1);
    assert_true(gets(store, 0));
    assert_int_equal(store_stats(store).disk_limit_bytes, 0);
    store_close(store);
}

static void pages_of_the_first_release_are_read(void **state) {
    enum { RELEASED_PAGE_BYTES = 4096 };
    glob_t found;
    assert_int_equal(glob("tests/release/0.1/kv/pages-v1/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        Error error;
        Buffer file = {0}, path = {0};
        assert_true(buffer_read_file(&file, found.gl_pathv[i], FILE_BYTES, &error));
        buffer_printf(&path, "%s/pages-v1%s", (char *)*state, strrchr(found.gl_pathv[i], '/'));
        assert_true(files_make_parents(path.data, 0700, &error));
        FILE *copy = fopen(path.data, "w");
        assert_true(copy && fwrite(file.data, file.size, 1, copy) && !fclose(copy));
        Store *store = open_with(0, *state, PLENTY);
        char page[RELEASED_PAGE_BYTES];
        assert_true(store_get(store, (const PageName *)(file.data + 8), page, sizeof page));
        assert_memory_equal(page, file.data + 64, sizeof page);
        store_close(store);
        buffer_free(&file);
        buffer_free(&path);
    }
    globfree(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_FOLDER(pages_of_the_first_release_are_read),
        cmocka_unit_test(host_memory_drops_the_page_used_longest_ago),
        TEST_IN_FOLDER(pages_outlive_the_store_and_are_private),
        TEST_IN_FOLDER(file_of_version_1_is_read),
        TEST_IN_FOLDER(disk_keeps_the_pages_used_last_within_its_limit),
        TEST_IN_FOLDER(damaged_file_is_a_miss_and_is_replaced),
        TEST_IN_FOLDER(write_that_fails_leaves_no_file),
        TEST_IN_FOLDER(two_stores_share_a_folder_and_its_limit),
        TEST_IN_FOLDER(link_in_place_of_the_folder_is_refused),
        TEST_IN_FOLDER(pages_written_behind_push_nothing_out_of_host_memory),
        TEST_IN_FOLDER(folder_that_cannot_be_written_leaves_host_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
