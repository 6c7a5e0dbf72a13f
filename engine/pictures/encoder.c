#include "engine/pictures/encoder.h"

#include <math.h>

#include "engine/kv/root.h"
#include "engine/model/weights/upload.h"
#include "kernels/registry/registry.h"

// With fewer rows, reading the weights would take most of a piece.
enum { LEAST_PIECE_ROWS = 32 };

// ---- The device ----

static bool encoder_find_root(Encoder *encoder, const WeightDigest *digests, Error *error) {
    const Tower *tower = encoder->tower;
    PageName program;
    if (!root_of_model(
            &(RootSource){&tower->program->program, OPS, digests, encoder->device->numerics},
            &program, error))
        return false;
    const int shape[] = {tower->patch_side,     tower->square_side,
                         tower->colours_last,   tower->processor.filter,
                         tower->positions.kind, encoder->device->rounds_weights};
    const Text parts[] = {BYTES_OF(&program, 1),
                          BYTES_OF(shape, COUNT_OF(shape)),
                          BYTES_OF(tower->processor.mean, 3),
                          BYTES_OF(tower->processor.deviation, 3),
                          {(const char *)encoder->positions, patches_position_bytes(tower)}};
    PageName root = name_of_parts('T', parts, COUNT_OF(parts));
    if (encoder->has_root)
        return !name_compare(&root, &encoder->root) ||
               error_set(error, ERROR_UNAVAILABLE,
                         "the tower of %s has changed since it was first read",
                         encoder->checkpoint->path);
    encoder->root = root;
    return encoder->has_root = true;
}

static bool encoder_read_weights(Encoder *encoder, Error *error) {
    const ModelProgram *program = encoder->tower->program;
    const Capacity *capacity = &encoder->capacity;
    Arena *arena = &encoder->arena;
    WeightDigest *digests = ARENA_NEW(arena, WeightDigest, program->program.weight_count);
    encoder->positions = arena_allocate(arena, 1, patches_position_bytes(encoder->tower) + 1);
    encoder->tokens = ARENA_NEW(arena, int32_t, capacity->context_size);
    encoder->pages = ARENA_NEW(arena, int32_t, capacity->page_count);
    encoder->samples = ARENA_NEW(arena, Sample, capacity->output_count);
    if (!digests || !encoder->positions || !encoder->tokens || !encoder->pages || !encoder->samples)
        return error_memory(error);
    for (int i = 0; i < capacity->page_count; i++) encoder->pages[i] = i;
    Device *device = encoder->device = device_open(encoder->device_name, encoder->workers, error);
    bool ok = device && device->functions->prepare(device, &program->program, capacity, error) &&
              checkpoint_reopen(encoder->checkpoint, error) &&
              patches_read_positions(encoder->tower, encoder->positions, error) &&
              weights_upload(&program->weights, encoder->checkpoint, device, encoder->workers, NULL,
                             digests, error);
    checkpoint_rest(encoder->checkpoint);
    return ok && encoder_find_root(encoder, digests, error);
}

bool encoder_load(Encoder *encoder, Error *error) {
    if (encoder->device && !encoder->is_suspended) return true;
    bool ok = (encoder->device || encoder_read_weights(encoder, error)) &&
              device_resume(encoder->device, error);
    encoder->is_suspended = false;
    if (ok) return true;
    encoder_unload(encoder);
    return error->kind == ERROR_UNAVAILABLE &&
           error_prefix(error, "the model takes no pictures until it has been unloaded");
}

void encoder_suspend(Encoder *encoder) {
    Device *device = encoder->device;
    encoder_drop_view(encoder);
    if (!device || encoder->is_suspended) return;
    encoder->is_suspended = true;
    if (device->functions->suspend && !device->functions->suspend(device, &(Error){0}))
        encoder_unload(encoder);
}

void encoder_unload(Encoder *encoder) {
    if (encoder_has_view(encoder)) encoder_drop_view(encoder);
    device_close(encoder->device);
    encoder->device = NULL;
    arena_free(&encoder->arena);
}

// ---- Hand-overs ----

static const Program *encoder_program(const Encoder *encoder) {
    return &encoder->tower->program->program;
}

// A square's rows from a stash: side by side, or their mean.
static void take_square(const Encoder *encoder, const float *rows, int width, float *values) {
    int count = encoder->tower->square_side * encoder->tower->square_side;
    memcpy(values, rows, width * sizeof(float));
    if (width != encoder->tower->config.width) return;
    for (int row = 1; row < count; row++) {
        for (int i = 0; i < width; i++) values[i] += rows[row * width + i];
    }
    for (int i = 0; i < width; i++) values[i] /= (float)count;
}

static void encoder_fill_mailbox(const Encoder *encoder, const Op *op, int row_count) {
    const EncoderView *view = &encoder->view;
    const Tower *tower = encoder->tower;
    Mailbox mailbox = encoder->device->functions->mailbox(encoder->device, op->output);
    int width = encoder_program(encoder)->activations[op->output].width,
        stash = op->hand_over.stash;
    size_t square_width = (size_t)tower->square_side * tower->square_side * tower->config.width;
    for (int row = view->first_row; row < view->first_row + row_count;
         row++, mailbox.rows += mailbox.stride) {
        if (stash == STASH_PIXELS) {
            patches_fill_pixels(&view->patches, row, mailbox.rows);
        } else if (stash == STASH_POSITIONS) {
            patches_fill_position(&view->patches, row, mailbox.rows);
        } else if (op->selected) {
            take_square(encoder, view->stashes[stash] + row * square_width, width, mailbox.rows);
        } else {
            memcpy(mailbox.rows, view->stashes[stash] + (size_t)row * width, width * sizeof(float));
        }
    }
}

static void encoder_empty_mailbox(const Encoder *encoder, const Op *op, int row_count) {
    const EncoderView *view = &encoder->view;
    Mailbox mailbox = encoder->device->functions->mailbox(encoder->device, op->input);
    size_t width = (size_t)encoder_program(encoder)->activations[op->input].width;
    int stash = op->hand_over.stash;
    bool is_result = stash >= STASH_FEATURES;
    size_t stride = is_result ? (size_t)tower_feature_width(encoder->tower) : width;
    float *rows =
        is_result ? view->features + (stash - STASH_FEATURES) * width : view->stashes[stash];
    for (int row = 0; row < row_count; row++)
        memcpy(rows + (view->first_row + row) * stride, mailbox.rows + row * mailbox.stride,
               width * sizeof(float));
}

// ---- Pieces ----

bool encoder_start(Encoder *encoder, const uint8_t *pixels, Size size, float *features,
                   Error *error) {
    const Program *program = encoder_program(encoder);
    EncoderView *view = &encoder->view;
    *view = (EncoderView){patches_of(encoder->tower, encoder->positions, pixels, size), features};
    int patch_count = view->patches.range.row_count;
    if (patch_count != encoder->paced_patch_count) encoder->row_seconds = 0;
    encoder->paced_patch_count = patch_count;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_SEND || op->hand_over.stash >= STASH_FEATURES) continue;
        float **stash = &view->stashes[op->hand_over.stash];
        if (!*stash)
            *stash = ARENA_NEW(&view->arena, float,
                               (size_t)patch_count * program->activations[op->input].width);
        if (*stash) continue;
        encoder_drop_view(encoder);
        return error_memory(error);
    }
    return true;
}

void encoder_drop_view(Encoder *encoder) {
    arena_free(&encoder->view.arena);
    encoder->view = (EncoderView){0};
}

static int stage_end(const Program *program, int first_op) {
    int end = first_op + 1;
    while (end < program->op_count &&
           !(program->ops[end - 1].kind == OP_SEND && program->ops[end].kind == OP_RECEIVE))
        end++;
    return end;
}

static int encoder_piece_rows(const Encoder *encoder, bool selected, double seconds) {
    double fitting = encoder->row_seconds ? fmin(seconds / encoder->row_seconds, INT16_MAX) : 0;
    int count = MAX(1, (int)fitting / LEAST_PIECE_ROWS) * LEAST_PIECE_ROWS;
    return MIN(count, capacity_row_count(&encoder->capacity, selected));
}

static bool encoder_run(Encoder *encoder, int first_op, int end_op, int row_count, Error *error) {
    const EncoderView *view = &encoder->view;
    const Op *ops = encoder_program(encoder)->ops;
    bool selected = ops[first_op].selected;
    int patch_count = view->patches.range.row_count;
    Run run = {encoder->tokens,           patch_count,
               view->first_row,           row_count,
               selected ? row_count : 0,  .ahead_count = patch_count - view->first_row - row_count,
               .pages = {encoder->pages}, .pictures = &view->patches.range,
               .picture_count = 1};
    Batch batch = {&run, 1, row_count, run.output_count, encoder->samples, first_op, end_op, true};
    for (const Op *op = ops + first_op; op->kind == OP_RECEIVE; op++)
        encoder_fill_mailbox(encoder, op, row_count);
    if (!device_run(encoder->device, &batch, NULL, error)) return false;
    for (const Op *op = ops + end_op - 1; op->kind == OP_SEND; op--)
        encoder_empty_mailbox(encoder, op, row_count);
    return true;
}

// Where this stage and the next take all rows at once, the state and the queries stay on the
// device.
static bool encoder_compute_piece(Encoder *encoder, double seconds, Error *error) {
    enum { CARRIED_COUNT = 2 };
    const Program *program = encoder_program(encoder);
    EncoderView *view = &encoder->view;
    const Op *first = &program->ops[view->first_op];
    int end_op = stage_end(program, view->first_op),
        side = first->selected ? encoder->tower->square_side : 1;
    int total = view->patches.range.row_count / (side * side);
    int most = encoder_piece_rows(encoder, first->selected, seconds);
    int row_count = view->is_resident ? total : MIN(most, total - view->first_row);
    bool stays = row_count == total && most >= total &&
                 program->ops[end_op - 1].hand_over.stash == STASH_QUERIES;
    double start_seconds = clock_seconds();
    if (!encoder_run(encoder, view->first_op + CARRIED_COUNT * view->is_resident,
                     end_op - CARRIED_COUNT * stays, row_count, error))
        return false;
    // The first stage and the last say little about the layers between. Nor does a short rest.
    bool is_usual =
        first->hand_over.stash == STASH_STATE ? !first->selected : !program->cache_layer_count;
    if (is_usual && row_count >= MIN(most, total))
        encoder->row_seconds = (clock_seconds() - start_seconds) / row_count;
    view->is_resident = stays;
    view->first_row += row_count;
    if (view->first_row == total) view->first_op = end_op, view->first_row = 0;
    if (view->first_op == program->op_count) encoder_drop_view(encoder);
    return true;
}

bool encoder_work(Encoder *encoder, double seconds, Error *error) {
    double start_seconds = clock_seconds(), piece_seconds = 0, spent_seconds = 0;
    while (encoder_has_view(encoder) && spent_seconds + piece_seconds <= seconds) {
        if (!encoder_compute_piece(encoder, seconds, error)) return false;
        piece_seconds = clock_seconds() - start_seconds - spent_seconds;
        spent_seconds += piece_seconds;
    }
    return true;
}
