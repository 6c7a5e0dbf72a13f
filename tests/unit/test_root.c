// A model's root changes with all that a program means, and with nothing else.
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/kv/root.h"
#include "kernels/device.h"
#include "tests/support/testing.h"

enum { MOST = 32, WIDTH = 32 };

// A new member of one of these structs stops the build here. Hash it in root.c if it bears on
// pages, and change it in a test below.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wmissing-field-initializers"
static const Program EMPTY_PROGRAM = {
    NULL, NULL, NULL, NULL, {{0}}, 0, 1, 1, 0, 0, {0, 0, 0, 0, 0, 0}, 0, 0, 0};
static const Op EMPTY_OP = {OP_EMBED, false, false,
                            0,        0,     {{{0, 0, 0}, {0, 0, 0}, FUNCTION_NONE, 0, 0}}};
static const Weight MATRIX = {WEIGHT_MATRIX, FORMAT_Q8_0, WIDTH, WIDTH, false};
static const Activation ROWS = {WIDTH, false};
#pragma GCC diagnostic pop

// A program with all that its root is made of. It is only hashed, so its sizes need not fit.
typedef struct {
    Program program; // but for its pointers
    Op ops[MOST];
    Weight weights[MOST];
    Activation activations[MOST];
    CacheLayer layers[2];
    WeightDigest digests[MOST];
    OpInfo kinds[OP_KIND_COUNT];
    const char *numerics;
    uint8_t op_devices[MOST];
} Subject;

static PageName root_of(const Subject *subject) {
    Program program = subject->program;
    program.ops = subject->ops, program.weights = subject->weights;
    program.activations = subject->activations, program.cache_layers = subject->layers;
    PageName root;
    RootSource source = {&program, subject->kinds, subject->digests, subject->numerics,
                         subject->op_devices};
    assert_true(root_of_model(&source, &root, &(Error){0}));
    return root;
}

static bool roots_match(const Subject *left, const Subject *right) {
    PageName roots[] = {root_of(left), root_of(right)};
    return !name_compare(&roots[0], &roots[1]);
}

static int add_weight(Subject *subject) {
    int index = subject->program.weight_count++;
    subject->weights[index] = MATRIX;
    subject->digests[index] = (WeightDigest){{index, 7}};
    return index;
}

// Returns its output, which is a new activation unless the op has one.
static int add_op(Subject *subject, Op op) {
    if (op_is(&op, OP_WRITES) && !op.output) {
        op.output = subject->program.activation_count++;
        subject->activations[op.output] = ROWS;
    }
    subject->ops[subject->program.op_count++] = op;
    return op.output;
}

static int add_product(Subject *subject, int input) {
    return add_op(subject,
                  (Op){OP_MATMUL, .input = input, .matmul.matrix.weight = add_weight(subject)});
}

// The ops of `small_model`.
enum { EMBED, NORM, QUERIES, KEYS, VALUES, STORE, ATTEND, ATTEND_AGAIN, MIX, CONVOLVE, SELECT };

static Subject small_model(void) {
    Subject subject = {EMPTY_PROGRAM, .numerics = "test 1"}, *own = &subject;
    memcpy(subject.kinds, OPS, sizeof OPS);
    subject.layers[0] = (CacheLayer){0, 4, 2, 8};
    subject.layers[1] = (CacheLayer){1, 2, 1, 16, CACHE_Q8, CACHE_Q4};
    subject.program.cache_layer_count = subject.program.group_count = 2;
    subject.program.groups[1].window = 64;
    subject.program.recurrence = (Recurrence){2, 1, 2, 32};

    int residual = add_op(own, (Op){OP_EMBED, .embed.table = add_weight(own)});
    NormOp norm = {{add_weight(own)}, NORM_LAYER, 0.5f};
    int normed = add_op(own, (Op){OP_NORM, .input = residual, .norm = norm});
    int queries = add_product(own, normed), keys = add_product(own, normed);
    int values = add_product(own, normed);
    add_op(own, (Op){OP_STORE_KV, .output = queries, .store_kv = {1, keys, values}});
    int mixed = add_op(own, (Op){OP_ATTENTION, .input = queries, .attention = {1, .scale = 2}});
    int other = add_op(own, (Op){OP_ATTENTION, .input = normed, .attention = {1, .scale = 2}});
    add_op(own, (Op){OP_MATMUL, .accumulate = true, .input = mixed, .output = residual,
                     .matmul.matrix.weight = add_weight(own)});
    add_op(own, (Op){OP_CONVOLVE, .input = other, .convolve = {1, add_weight(own)}});
    int last = add_op(own, (Op){OP_SELECT_ROWS, .selected = true, .input = residual});
    add_op(own, (Op){OP_SAMPLE, .selected = true, .input = last});
    return subject;
}

static void swap_ops(Subject *subject, int left, int right) {
    Op op = subject->ops[left];
    subject->ops[left] = subject->ops[right];
    subject->ops[right] = op;
    uint8_t device = subject->op_devices[left];
    subject->op_devices[left] = subject->op_devices[right];
    subject->op_devices[right] = device;
}

#define FOR_OPS(op, subject)                                                                       \
    for (Op * (op) = (subject).ops; (op) < (subject).ops + (subject).program.op_count; (op)++)

// ---- What leaves a root alone ----

// If this fails, every stored page of every model misses once. The changelog has to say so.
static void root_of_a_fixed_program_is_pinned(void **state) {
    (void)state;
    Subject subject = small_model();
    PageName root = root_of(&subject);
    char text[2 * sizeof root + 1];
    for (size_t i = 0; i < sizeof root; i++) snprintf(text + 2 * i, 3, "%02x", root.bytes[i]);
    assert_string_equal(text, "ad57eaa984762c2ecdea8cea8ca4d5a9a06032a685277aef021c6eec0501c8d0");
}

static void numbers_of_buffers_and_weights_do_not_count(void **state) {
    (void)state;
    Subject before = small_model(), after = before;
    after.program.weight_count = after.program.activation_count = MOST;
    for (int i = 1; i < MOST; i++) {
        after.weights[MOST - i] = before.weights[i];
        after.digests[MOST - i] = before.digests[i];
        after.activations[MOST - i] = before.activations[i];
    }
    FOR_OPS (op, after) {
        int *fields[OP_MOST_FIELDS + 1],
            count = op_fields(op, FIELD_ACTIVATION | FIELD_WEIGHT, fields);
        fields[count++] = &op->output;
        while (count--) *fields[count] = (MOST - *fields[count]) % MOST;
    }
    assert_true(roots_match(&before, &after));
}

static void using_a_buffer_again_does_not_count(void **state) {
    (void)state;
    Subject before = small_model(), after = before;
    after.ops[ATTEND].output = after.ops[MIX].input = after.ops[KEYS].output;
    assert_true(roots_match(&before, &after));
}

static void order_counts_only_between_dependent_ops(void **state) {
    (void)state;
    const Subject before = small_model();
    Subject after = before;
    swap_ops(&after, QUERIES, VALUES);
    swap_ops(&after, ATTEND, ATTEND_AGAIN);
    swap_ops(&after, MIX, CONVOLVE);
    assert_true(roots_match(&before, &after));

    // It then reads the residual before the sum.
    after = before;
    swap_ops(&after, MIX, SELECT);
    assert_false(roots_match(&before, &after));

    // It then attends to a layer that nothing has written, though its queries are the same.
    after = before;
    swap_ops(&after, ATTEND, ATTEND_AGAIN);
    swap_ops(&after, STORE, ATTEND);
    assert_false(roots_match(&before, &after));

    // Keys that were stored may have been rotated.
    Subject reading = before;
    reading.ops[ATTEND] =
        (Op){OP_NORM, .input = before.ops[KEYS].output, .output = before.ops[ATTEND].output};
    after = reading;
    swap_ops(&after, STORE, ATTEND);
    assert_false(roots_match(&reading, &after));
}

static void device_of_an_op_counts_wherever_the_op_stands(void **state) {
    (void)state;
    Subject before = small_model();
    before.op_devices[QUERIES] = 1;
    Subject after = before;
    swap_ops(&after, QUERIES, VALUES);
    assert_true(roots_match(&before, &after));

    // The list of devices is the same again, but another op is on the second one.
    memcpy(after.op_devices, before.op_devices, sizeof after.op_devices);
    assert_false(roots_match(&before, &after));
}

static void unused_bytes_of_an_op_do_not_count(void **state) {
    (void)state;
    Subject before = small_model(), after = before;
    FOR_OPS (op, after) {
        size_t used_bytes = offsetof(Op, matmul) + OPS[op->kind].parameter_bytes;
        memset((char *)op + used_bytes, 0xa5, sizeof *op - used_bytes);
    }
    assert_memory_not_equal(before.ops, after.ops, sizeof before.ops);
    assert_true(roots_match(&before, &after));
}

static void order_in_the_table_does_not_count(void **state) {
    (void)state;
    Subject before = small_model(), after = before;
    for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++) {
        OpInfo *moved = &after.kinds[OP_KIND_COUNT - 1 - kind];
        *moved = OPS[kind];
        int count = 0;
        while (moved->fields[count].name) count++;
        for (int i = 0; i < count; i++) moved->fields[i] = OPS[kind].fields[count - 1 - i];
    }
    FOR_OPS (op, after) op->kind = OP_KIND_COUNT - 1 - op->kind;
    assert_true(roots_match(&before, &after));
}

static void new_field_counts_only_once_it_is_used(void **state) {
    (void)state;
    static const FieldRole roles[] = {FIELD_INPUT, FIELD_WEIGHT, FIELD_PARAMETER};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        Subject before = small_model(), after = before;
        OpField *field = after.kinds[OP_NORM].fields;
        while (field->name) field++;
        *field = (OpField){"norm.added", roles[i], offsetof(Op, norm) + sizeof(NormOp)};
        char *added = (char *)&after.ops[NORM] + field->offset;
        memset(added, 0, sizeof(int));
        assert_true(roots_match(&before, &after));
        memcpy(added, &(int){1}, sizeof(int));
        assert_false(roots_match(&before, &after));
    }
}

// ---- What changes it ----

// A member that the table lacks would not be hashed, and pages of another model would be taken.
static void table_lists_every_member_of_each_kind_once(void **state) {
    (void)state;
    for (const OpInfo *kind = OPS; kind < OPS + OP_KIND_COUNT; kind++) {
        assert_non_null(kind->name);
        for (const OpInfo *other = OPS; other < kind; other++)
            assert_string_not_equal(kind->name, other->name);
        int counts[sizeof(Op)] = {0};
        for (const OpField *field = kind->fields; field->name; field++) {
            for (size_t i = 0; i < sizeof(int); i++) counts[field->offset + i]++;
        }
        for (size_t i = 0; i < sizeof(Op) - offsetof(Op, matmul); i++) {
            int count = counts[offsetof(Op, matmul) + i];
            if (count != (i < kind->parameter_bytes))
                fail_msg("byte %zu of \"%s\" is in %d fields", i, kind->name, count);
        }
    }
}

// Each kind is added with nothing set, and then with each field at each of two values. All of those
// programs have roots of their own.
static void every_kind_flag_and_field_counts(void **state) {
    (void)state;
    PageName roots[OP_KIND_COUNT * (2 * OP_MOST_FIELDS + 4)];
    size_t count = 0;
    for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++) {
        Subject subject = small_model();
        Op plain = EMPTY_OP, *op = &subject.ops[subject.program.op_count++];
        plain.kind = kind, plain.output = subject.ops[NORM].output;
        *op = plain;
        roots[count++] = root_of(&subject);
        op->selected = true;
        roots[count++] = root_of(&subject);
        op->accumulate = true;
        roots[count++] = root_of(&subject);
        op->output = subject.ops[EMBED].output;
        roots[count++] = root_of(&subject);
        for (const OpField *field = OPS[kind].fields; field->name; field++) {
            for (int value = 1; value <= (field->role & FIELD_STATE ? 1 : 2); value++) {
                *op = plain;
                memcpy((char *)op + field->offset, &value, sizeof value);
                roots[count++] = root_of(&subject);
            }
        }
    }
    qsort(roots, count, sizeof *roots, name_compare);
    for (size_t i = 1; i < count; i++)
        assert_memory_not_equal(&roots[i - 1], &roots[i], sizeof *roots);
}

// Changes the lowest bit of each `step` bytes of a member of Subject, one at a time.
static void expect_bytes_count(const char *name, size_t offset, size_t size_bytes, size_t step) {
    const Subject before = small_model();
    for (size_t i = 0; i < size_bytes; i += step) {
        Subject after = before;
        ((char *)&after)[offset + i] ^= 1;
        if (roots_match(&before, &after)) fail_msg("byte %zu of %s does not count", i, name);
    }
}

#define EXPECT_COUNTS(member, step)                                                                \
    expect_bytes_count(#member, offsetof(Subject, member), sizeof((Subject){0}.member), step)

static void weights_widths_layout_and_numerics_count(void **state) {
    (void)state;
    EXPECT_COUNTS(weights[1], sizeof(int));
    EXPECT_COUNTS(digests[1], 1);
    EXPECT_COUNTS(activations[1].width, 1);
    EXPECT_COUNTS(layers, 1);
    // A group's reach bears only on pictures, and is in their names instead.
    EXPECT_COUNTS(program.groups[0].window, 1);
    EXPECT_COUNTS(program.groups[1].window, 1);
    EXPECT_COUNTS(program.group_count, sizeof(int));
    EXPECT_COUNTS(program.recurrence, sizeof(int));
    EXPECT_COUNTS(program.more_page_strips, 1);
    EXPECT_COUNTS(program.short_context, 1);

    const Subject before = small_model();
    Subject after = before;
    after.numerics = "test 2";
    assert_false(roots_match(&before, &after));
    after = before;
    after.layers[0] = before.layers[1], after.layers[1] = before.layers[0];
    assert_false(roots_match(&before, &after));
    after = before;
    after.program.groups[0] = before.program.groups[1],
    after.program.groups[1] = before.program.groups[0];
    assert_false(roots_match(&before, &after));
}

// ---- Digests ----

enum { BAND = UPLOAD_ROW_MULTIPLE, ROW_COUNT = 3 * BAND + 5 };

static WeightDigest digest_in_chunks(const float *values, int chunk_rows) {
    const Weight weight = {WEIGHT_MATRIX, FORMAT_F32, ROW_COUNT, WIDTH};
    WeightDigest sum = {0};
    for (int row = 0; row < ROW_COUNT; row += chunk_rows)
        digest_add(&sum, digest_of_rows(&weight, row, MIN(chunk_rows, ROW_COUNT - row),
                                        values + row * WIDTH));
    return sum;
}

static void digest_covers_every_value_and_its_place_in_any_chunks(void **state) {
    (void)state;
    float values[ROW_COUNT * WIDTH] = {0};
    WeightDigest digests[COUNT_OF(values)];
    for (size_t i = 0; i < COUNT_OF(values); values[i++] = 0) {
        values[i] = 1;
        digests[i] = digest_in_chunks(values, ROW_COUNT);
        WeightDigest chunked = digest_in_chunks(values, (int)(1 + i % 3) * BAND);
        assert_memory_equal(&digests[i], &chunked, sizeof chunked);
        for (size_t k = 0; k < i; k++) assert_true(digests[k].bits[0] != digests[i].bits[0]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(root_of_a_fixed_program_is_pinned),
        cmocka_unit_test(numbers_of_buffers_and_weights_do_not_count),
        cmocka_unit_test(using_a_buffer_again_does_not_count),
        cmocka_unit_test(order_counts_only_between_dependent_ops),
        cmocka_unit_test(device_of_an_op_counts_wherever_the_op_stands),
        cmocka_unit_test(unused_bytes_of_an_op_do_not_count),
        cmocka_unit_test(order_in_the_table_does_not_count),
        cmocka_unit_test(new_field_counts_only_once_it_is_used),
        cmocka_unit_test(table_lists_every_member_of_each_kind_once),
        cmocka_unit_test(every_kind_flag_and_field_counts),
        cmocka_unit_test(weights_widths_layout_and_numerics_count),
        cmocka_unit_test(digest_covers_every_value_and_its_place_in_any_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
