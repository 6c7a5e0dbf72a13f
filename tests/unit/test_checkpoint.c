// Reading after opening. tests/oracle/test_checkpoint.py covers the files' formats.
#include <stdlib.h>
#include <unistd.h>

#include "engine/load/checkpoint.h"
#include "tests/support/testing.h"

static const struct __attribute__((packed)) {
    char magic[4];
    uint32_t version;
    uint64_t tensor_count, key_count, name_size;
    char name[8];
    uint32_t dimension_count;
    uint64_t width, row_count;
    uint32_t type;
    uint64_t offset;
    char padding[24];
    float rows[3];
} SMALL_GGUF = {"GGUF", 3, 1, 0, 8, "a.weight", 2, 1, 3, 0, 0, "", {10, 20, 30}};

typedef struct {
    int descriptor;
    Checkpoint *checkpoint;
    const Tensor *tensor;
} Opened;

static int open_small_gguf(void **state) {
    static Opened opened;
    char path[] = "/tmp/pagoda-test-XXXXXX";
    opened.descriptor = mkstemp(path);
    assert_int_equal(write(opened.descriptor, &SMALL_GGUF, sizeof SMALL_GGUF), sizeof SMALL_GGUF);
    opened.checkpoint = checkpoint_open(path, &(Error){0});
    unlink(path);
    assert_non_null(opened.checkpoint);
    opened.tensor = checkpoint_find(opened.checkpoint, "a.weight");
    *state = &opened;
    return opened.tensor == NULL;
}

static int close_small_gguf(void **state) {
    Opened *opened = *state;
    checkpoint_close(opened->checkpoint);
    return close(opened->descriptor);
}

static void only_rows_of_the_tensor_are_read(void **state) {
    const Opened *opened = *state;
    float rows[2] = {0};
    Error error;
    assert_true(checkpoint_read(opened->checkpoint, opened->tensor, 1, 2, rows, &error));
    assert_true(rows[0] == 20 && rows[1] == 30);
    assert_false(checkpoint_read(opened->checkpoint, opened->tensor, 2, 2, rows, &error));
    assert_string_equal(error.message, "tensor a.weight has only 3 rows");
    assert_null(checkpoint_find(opened->checkpoint, "a"));
}

static void file_that_shrinks_is_reported(void **state) {
    const Opened *opened = *state;
    float rows[3];
    Error error;
    assert_int_equal(ftruncate(opened->descriptor, sizeof SMALL_GGUF - 1), 0);
    assert_false(checkpoint_read(opened->checkpoint, opened->tensor, 0, 3, rows, &error));
    assert_non_null(strstr(error.message, "shrank after it was opened"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_rows_of_the_tensor_are_read, open_small_gguf,
                                        close_small_gguf),
        cmocka_unit_test_setup_teardown(file_that_shrinks_is_reported, open_small_gguf,
                                        close_small_gguf),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
