#include "engine/pictures/encoder.h"

#include "engine/kv/root.h"
#include "engine/model/weights/upload.h"
#include "kernels/registry/registry.h"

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
    pieces_drop(&encoder->pieces);
    if (!device || encoder->is_suspended) return;
    encoder->is_suspended = true;
    if (device->functions->suspend && !device->functions->suspend(device, &(Error){0}))
        encoder_unload(encoder);
}

void encoder_unload(Encoder *encoder) {
    pieces_drop(&encoder->pieces);
    device_close(encoder->device);
    encoder->device = NULL;
    arena_free(&encoder->arena);
}

// ---- Views ----

// A selected OP_RECEIVE takes a square's rows as one: side by side if it is so wide, or their mean.
static void take_square(const Tower *tower, const float *rows, int width, float *values) {
    int count = tower->square_side * tower->square_side;
    memcpy(values, rows, width * sizeof(float));
    if (width != tower->config.width) return;
    for (int row = 1; row < count; row++) {
        for (int i = 0; i < width; i++) values[i] += rows[row * width + i];
    }
    for (int i = 0; i < width; i++) values[i] /= (float)count;
}

static bool view_receive(const Pieces *pieces, const Op *op, int row, float *values) {
    const Encoder *encoder = pieces->owner;
    const Tower *tower = encoder->tower;
    int stash = op->hand_over.stash;
    size_t square_width = (size_t)tower->square_side * tower->square_side * tower->config.width;
    if (stash == STASH_INPUT) {
        patches_fill_pixels(&encoder->patches, row, values);
    } else if (stash == STASH_POSITIONS) {
        patches_fill_position(&encoder->patches, row, values);
    } else if (op->selected) {
        take_square(tower, pieces->stashes[stash] + row * square_width,
                    pieces->program->activations[op->output].width, values);
    } else {
        return false;
    }
    return true;
}

static int view_row_count(const Pieces *pieces, const Op *first) {
    const Encoder *encoder = pieces->owner;
    int side = first->selected ? encoder->tower->square_side : 1;
    return encoder->patches.range.row_count / (side * side);
}

static Run view_run(const Pieces *pieces, const Op *first, int first_row, int row_count) {
    const Encoder *encoder = pieces->owner;
    int patch_count = encoder->patches.range.row_count;
    return (Run){encoder->tokens,
                 patch_count,
                 first_row,
                 row_count,
                 first->selected ? row_count : 0,
                 .ahead_count = patch_count - first_row - row_count,
                 .pages = {encoder->pages},
                 .pictures = &encoder->patches.range,
                 .picture_count = 1};
}

bool encoder_start(Encoder *encoder, const uint8_t *pixels, Size size, float *features,
                   Error *error) {
    static const PiecesKind VIEW = {view_row_count, view_run, view_receive};
    Patches patches = patches_of(encoder->tower, encoder->positions, pixels, size);
    bool is_alike = patches.range.row_count == encoder->patches.range.row_count;
    encoder->patches = patches;
    encoder->pieces = (Pieces){&VIEW,
                               encoder,
                               encoder->device,
                               &encoder->tower->program->program,
                               &encoder->capacity,
                               .samples = encoder->samples,
                               .features = features,
                               .feature_width = tower_feature_width(encoder->tower),
                               .row_seconds = is_alike ? encoder->pieces.row_seconds : 0};
    return pieces_start(&encoder->pieces, error);
}
