// A generation's pictures: their ranges in its sequence, their names, and their features.
#include <stdlib.h>

#include "engine/generation/generation.h"
#include "engine/model/weights/adapters.h"

// Features are asked for only this far ahead, as few can be held at once. That spans any text
// between two ranges of one picture.
enum { NEAR_ROWS = 256 };

static bool request_check_pictures(const Request *request, const Model *model, Error *error) {
    const Tower *tower = model->tower;
    if (!tower) return error_set(error, ERROR_UNSUPPORTED, "the model reads only text");
    if (request->adapter &&
        adapter_changes_tower(model->config.checkpoint->adapters[request->adapter - 1]))
        return error_set(
            error, ERROR_UNSUPPORTED,
            "this adapter takes no pictures: it changes the tower, which is not supported");
    if (request->score_prompt)
        return error_set(error, ERROR_UNSUPPORTED, "a prompt with pictures cannot be scored");
    int64_t end = 0;
    for (const PromptPicture *shown = request->pictures;
         shown < request->pictures + request->picture_count; shown++) {
        int row_count = tower_range_tokens(tower, &shown->layout);
        bool fits = shown->range_count * row_count == tower_tokens(tower, &shown->layout);
        for (int i = 0; fits && i < shown->range_count;
             end = (int64_t)shown->starts[i++] + row_count)
            fits = shown->starts[i] >= end;
        if (!fits || (size_t)end >= request->prompt_size)
            return error_set(error, ERROR_INVALID,
                             "a picture does not fit its place in the prompt");
    }
    return true;
}

// A range takes as many rotary coordinates as its grid's longer side. That matters only to a model
// with M-RoPE, whose pictures are one range each.
bool generation_place_pictures(Generation *generation, const Request *request, Error *error) {
    const Model *model = generation->served->model;
    const Tower *tower = model->tower;
    Sequence *sequence = &generation->sequence;
    if (!request->picture_count) return true;
    if (!request_check_pictures(request, model, error)) return false;
    size_t count = 0;
    for (size_t i = 0; i < request->picture_count; i++)
        count += (size_t)request->pictures[i].range_count;
    PictureRange *range = sequence->pictures = calloc(count + 1, sizeof *range);
    generation->picture_names = calloc(request->picture_count + count, sizeof(PageName));
    if (!range || !generation->picture_names) return error_memory(error);
    int shift = 0; // from a position to its coordinates
    for (const PromptPicture *shown = request->pictures;
         shown < request->pictures + request->picture_count; shown++) {
        int row_count = tower_range_tokens(tower, &shown->layout),
            columns = tower_squares(tower, &shown->layout).width;
        int extent = MAX(columns, row_count / columns);
        for (int i = 0; i < shown->range_count; i++, shift += extent - row_count) {
            int start = shown->starts[i];
            *range++ = (PictureRange){start,
                                      row_count,
                                      columns,
                                      1,
                                      start + shift,
                                      start + shift + extent,
                                      .width = tower_feature_width(tower)};
            if (tower->kind->blanks_tokens)
                memset(sequence->tokens + start, 0, row_count * sizeof(int32_t));
        }
    }
    generation->salt = name_with_salt(&(PageName){0}, request->cache_salt);
    sequence->picture_names = generation->picture_names + request->picture_count;
    sequence->has_two_way_pictures = model->config.sight.two_way;
    if (generation->served->info->forgets)
        sequence->states.marks[MARK_PICTURE_END] = range[-1].position + range[-1].row_count;
    return true;
}

// The model's root leaves out which of its layers see a picture both ways, so that comes in here.
void generation_name_pictures(Generation *generation, const PageName *tower_root) {
    Sequence *sequence = &generation->sequence;
    size_t count = generation->request.picture_count;
    PageName *range_name = generation->picture_names + count;
    for (size_t index = 0; index < count; index++) {
        const PromptPicture *shown = &generation->group->pictures[index];
        const Text parts[] = {BYTES_OF(tower_root, 1), BYTES_OF(&generation->salt, 1),
                              BYTES_OF(shown->picture.digest, sizeof shown->picture.digest),
                              BYTES_OF(&shown->layout, 1)};
        PageName *name = &generation->picture_names[index];
        *name = name_of_parts('E', parts, COUNT_OF(parts));
        for (int i = 0; i < shown->range_count; i++) {
            const int facts[] = {i, generation->served->model->config.sight.two_way};
            *range_name++ = name_of_parts('R', (Text[]){BYTES_OF(name, 1), BYTES_OF(facts, 2)}, 2);
        }
        sequence->picture_count += shown->range_count;
    }
    sequence_rename(sequence);
}

bool generation_needs_picture(const Generation *generation, PictureNeed *need) {
    const Sequence *sequence = &generation->sequence;
    const PictureRange *range = sequence_next_picture(sequence, sequence->computed_count);
    if (!range || range->position > sequence->computed_count + NEAR_ROWS) return false;
    const PromptPicture *shown = generation->group->pictures;
    int index = (int)(range - sequence->pictures);
    for (; index >= shown->range_count; shown++) index -= shown->range_count;
    *need = (PictureNeed){(int)(shown - generation->group->pictures),
                          index * range->row_count +
                              MAX(0, sequence->computed_count - range->position)};
    return true;
}

void generation_take_features(Generation *generation, int picture, const float *features) {
    const PromptPicture *pictures = generation->group->pictures;
    PictureRange *range = generation->sequence.pictures;
    for (int i = 0; i < picture; i++) range += pictures[i].range_count;
    for (int i = 0; i < pictures[picture].range_count; i++, range++) {
        range->features = features + (size_t)i * range->row_count * range->width;
        generation->sequence.featured_end = range->position + range->row_count;
    }
}
