// Saving a call's response in the archive. A response is saved before its client sees it end, and
// one in the background before anybody sees any of its events.
//
// A Recording is part of its call's second half, and starts as zeroes.
#pragma once

#include "server/api/answer.h"
#include "server/archive/archive.h"

typedef struct Call Call;

typedef struct {
    bool must_recall; // its body has yet to go through recall_read
    bool is_stored, is_background;
    Buffer whole_body; // which takes the place of the call's

    // For its first save.
    Arena arena;
    Text previous_id;
    Buffer inputs; // ArchiveItem

    Answer *answer; // once it is prepared
    bool must_save; // before the call's output goes anywhere

    // In the background.
    const char *resumed_id; // of the response that it computes again, or NULL
    ArchiveReplay replay;
    bool client_streams;
    bool has_row;        // in the archive
    int64_t saved_count; // of its events
    Buffer uncut;        // text that does not yet fill an event
} Recording;

// In the job that prepares the call, once its answer is open. A resumed one gets its old id, seed
// and `prompt` back.
bool recording_open(Call *call, Answer *answer, Query *query, Buffer *prompt);
// In place of answer_write.
void recording_write(Call *call);
// What that writes beyond answer_write_bytes.
size_t recording_write_bytes(const Recording *recording);
// In a job, after `must_save` was set. It writes the end of the reply, and sets `is_complete`.
void recording_save(Call *call);
// About what that takes.
size_t recording_save_bytes(const Call *call);
size_t recording_held_bytes(const Recording *recording);
// Frees its memory, and leaves the flags.
void recording_free(Recording *recording);
