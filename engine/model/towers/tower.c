// Finds a tower's kind, reads its files, and has the kind describe it.
#include "engine/model/towers/tower.h"

#include <stdlib.h>

#include "engine/model/config/file_kinds.h"
#include "engine/model/config/unread_keys.h"
#include "engine/model/towers/parts.h"
#include "engine/model/weights/unread_tensors.h"

bool tower_is_in(const Checkpoint *checkpoint) {
    if (checkpoint->kind == CHECKPOINT_GGUF)
        return json_get(checkpoint->metadata, "clip.projector_type");
    return json_is(json_get(checkpoint->metadata, "vision_config"), JSON_OBJECT);
}

static const TowerKind *find_kind(const Checkpoint *checkpoint, Error *error) {
    static const TowerKind *const ALL[] = {SIGLIP_TOWERS, QWEN_TOWERS, GEMMA4_TOWERS,
                                           PIXTRAL_TOWERS};
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF;
    const Reader reader = {checkpoint->metadata, error};
    Text name = json_text(reader_get(
        &reader, is_gguf ? "clip.vision.projector_type|clip.projector_type" : "model_type"));
    for (size_t i = 0; i < COUNT_OF(ALL); i++) {
        for (const TowerKind *kind = ALL[i]; kind->name; kind++) {
            if (text_is_listed(name, is_gguf ? kind->name : kind->model_types, '|')) return kind;
        }
    }
    if (name.size) {
        error_set(error, ERROR_UNSUPPORTED, "the tower \"%.*s\" is not supported", TEXT_ARGS(name));
    } else {
        error_set(error, ERROR_INVALID, "it is not a projector for pictures");
    }
    return NULL;
}

// Newer folders have it inside the file of the whole processor.
static bool find_processor(const Checkpoint *checkpoint, Arena *arena, const Json **processor,
                           Error *error) {
    if (!checkpoint_side_file(checkpoint, "processor_config.json", arena, processor, error))
        return false;
    *processor = json_get(*processor, "image_processor");
    return *processor ||
           checkpoint_side_file(checkpoint, "preprocessor_config.json", arena, processor, error);
}

static bool tower_read(Tower *tower, ModelConfig *decoder, Arena *arena, Error *error) {
    const Checkpoint *checkpoint = tower->config.checkpoint;
    const Json *metadata = checkpoint->metadata;
    TowerFiles files = {
        {metadata, error, "clip", tower->config.convention},
        {.error = error},
        {.error = error},
        {config_text_part(decoder->checkpoint), error,
         file_kind(decoder->checkpoint)->prefixes_keys ? decoder->architecture->name : NULL}};
    if (checkpoint->kind == CHECKPOINT_FOLDER) {
        files.whole.object = metadata;
        files.vision.object = json_get(metadata, "vision_config"), files.vision.prefix = NULL;
        if (!tower_is_in(checkpoint))
            return error_set(error, ERROR_INVALID, "it has no vision_config");
        if (!find_processor(checkpoint, arena, &files.processor.object, error)) return false;
    }
    files.vision.was_read = ARENA_NEW(arena, bool, files.vision.object->count + 1);
    if (!files.vision.was_read) return error_memory(error);
    error->kind = ERROR_NONE;
    tower->kind->read(&files, tower, decoder);
    refuse_unread_keys(&files.vision, &tower->config);
    return reader_ok(&files.vision);
}

static bool tower_find_positions(Tower *tower, Weights *weights) {
    Positions *positions = &tower->positions;
    if (!positions->kind) return true;
    const char *name = "v.position_embd";
    int row_count = weights_row_count(weights, name);
    if (!weights_ok(weights)) return false;
    positions->tensor = weights_tensor(weights, name);
    if (positions->kind == POSITIONS_GRID) {
        positions->side = positions->side ?: (int)sqrt(row_count);
        row_count = positions->side * positions->side;
    } else { // a picture may be a single row of squares
        int *most_tokens = &tower->processor.most_tokens;
        *most_tokens = MAX(1, MIN(*most_tokens, row_count / 2 / tower->square_side));
        positions->side = *most_tokens * tower->square_side;
        positions->axes_alternate = weights_storage(weights, name) & STORED_INTERLEAVED;
        row_count = 2 * MAX(positions->side, row_count / 2);
    }
    return tensor_check(positions->tensor, (size_t)row_count, (size_t)tower->config.width,
                        weights->error);
}

static bool tower_check_views(const Tower *tower, Error *error) {
    int tile_side = tower->processor.tile_side, side = tower->square_side;
    if (tile_side && (tower->positions.side % side || tile_side < tower->patch_side))
        return error_set(error, ERROR_UNSUPPORTED,
                         "a tile of %d pixels is not made of whole squares", tile_side);
    return (int64_t)tower_most_view_tokens(tower) * side * side <= TOWER_MOST_VIEW_PATCHES ||
           error_set(error, ERROR_UNSUPPORTED,
                     "a picture of more than %d patches is not supported; lower --image-max-tokens",
                     TOWER_MOST_VIEW_PATCHES);
}

bool tower_build(Tower *tower, ModelProgram *program, const Checkpoint *checkpoint,
                 ModelConfig *decoder, int most_tokens, bool quantizes, Error *error) {
    const TowerKind *kind = find_kind(checkpoint, error);
    if (!kind) return false;
    *tower =
        (Tower){kind, program, .text_width = decoder->width, .text_epsilon = decoder->norm_epsilon};
    tower->config.architecture = decoder->architecture;
    tower->config.checkpoint = checkpoint;
    tower->config.convention = checkpoint->kind == CHECKPOINT_GGUF ? kind->gguf : kind->folder;
    Arena arena = {0};
    bool ok = tower_read(tower, decoder, &arena, error);
    arena_free(&arena);
    if (!ok) return false;
    int *own = &tower->processor.most_tokens;
    *own = most_tokens ?: MIN(*own ?: INT32_MAX, TOWER_USUAL_MOST_TOKENS);

    // Towers lose much at fewer bits than 8.
    Weights weights = {&tower->config,    quantizes,      FORMAT_Q8_0,      .avoids_fp8 = true,
                       .layer = NO_LAYER, .error = error, .may_round = true};
    if (!tower_find_positions(tower, &weights) || !tower_check_views(tower, error)) return false;
    Adapters adapters;
    adapters_start(&adapters, &weights);
    Builder builder = {PROGRAM_TOWER, &tower->config, &(Readout){0}, &weights,
                       &adapters,     program,        .tower = tower};
    builder_start(&builder);
    kind->describe(&builder);
    builder_finish(&builder);
    adapters_finish(&adapters);
    refuse_unread_layer_tensors(&weights, &program->weights);
    decoder->sight.part_count = 1 + tower->tap_count;
    return weights_ok(&weights);
}

int tower_most_view_tokens(const Tower *tower) {
    int side = tower->processor.tile_side / tower_square_pixels(tower);
    int edge = DIVIDE_UP(tower->processor.longest_edge, tower_square_pixels(tower));
    return side ? side * side
                : (int)MIN(edge ? (int64_t)edge * edge : INT32_MAX, tower->processor.most_tokens);
}

Layout tower_lay_out(const Tower *tower, Size picture, bool is_low_detail) {
    int most = tower->processor.most_tokens;
    return tower->kind->lay_out(tower, picture,
                                is_low_detail ? MIN(most, tower->kind->low_tokens) : most);
}
