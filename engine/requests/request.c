#include "engine/requests/request.h"

static Buffer move_bytes(Buffer to, Buffer *from) {
    if (from->size) buffer_append(&to, from->data, from->size);
    to.failed |= from->failed;
    buffer_truncate(from, 0);
    return to;
}

void progress_move(Progress *to, Progress *from) {
    Progress moved = *from;
    moved.text = move_bytes(to->text, &from->text);
    moved.samples = move_bytes(to->samples, &from->samples);
    moved.prompt_samples = move_bytes(to->prompt_samples, &from->prompt_samples);
    moved.readout = move_bytes(to->readout, &from->readout);
    *to = moved;
    if (!to->text.failed && !to->samples.failed && !to->prompt_samples.failed &&
        !to->readout.failed)
        return;
    error_memory(&to->error);
    to->finish = FINISH_ERROR;
}

size_t progress_bytes(const Progress *progress) {
    return progress->text.size + progress->samples.size + progress->prompt_samples.size +
           progress->readout.size;
}

void progress_free(Progress *progress) {
    buffer_free(&progress->text);
    buffer_free(&progress->samples);
    buffer_free(&progress->prompt_samples);
    buffer_free(&progress->readout);
}

const PromptPicture *request_keep_pictures(const Request *request, Arena *arena) {
    PromptPicture *copies = ARENA_NEW(arena, PromptPicture, request->picture_count);
    for (size_t i = 0; copies && i < request->picture_count; i++) {
        PromptPicture *copy = &copies[i];
        *copy = request->pictures[i];
        Text starts = {(const char *)copy->starts, copy->range_count * sizeof *copy->starts};
        copy->starts = (const int32_t *)arena_copy(arena, starts);
        if (!copy->starts || !arena_keep(arena, &copy->picture.file)) return NULL;
    }
    return copies;
}
