#include "server/routes/recording.h"

#include "base/common.h"
#include "base/log.h"
#include "server/api/responses.h"
#include "server/routes/call.h"
#include "server/routes/replay.h"

enum {
    MAX_PIECE_BYTES = 12,
    EVENT_BYTES_PER_BYTE = 40, // with a word in each event
};

bool recording_open(Call *call, Answer *answer, Query *query, Buffer *prompt) {
    Recording *recording = &call->recording;
    if (!recording->is_stored) return true;
    recording->answer = answer;
    responses_mark_stored(&answer->reply, true);
    if (!recording->is_background) return true;
    recording->client_streams = query->stream;
    query->stream = true;
    if (recording->resumed_id) return replay_restore(call, answer, query, prompt);
    return replay_describe(call, answer, prompt);
}

// ---- Writing ----

// The size of the first piece of `text`, or 0 if that has not ended. A piece is about a word.
static size_t find_piece(Text text) {
    for (size_t size = 1; size <= text.size; size++) {
        bool ends_character = size == text.size || !byte_continues_character(text.data[size]);
        if (isspace((unsigned char)text.data[size - 1]) ||
            (size >= MAX_PIECE_BYTES && ends_character))
            return size;
    }
    return 0;
}

// How much text the engine hands over at once depends on timing. So the text is cut anew, at places
// that depend on nothing else, and each piece is written by itself. A replay then makes the same
// events.
static void recording_write_pieces(Recording *recording, Buffer *out) {
    Answer *answer = recording->answer;
    Progress *progress = &answer->strands->progress;
    if (recording->replay.cached_count < 0 && progress->generated_count)
        recording->replay.cached_count = (int64_t)progress->cached_count;
    progress->cached_count = (size_t)MAX(recording->replay.cached_count, 0);
    buffer_append_text(&recording->uncut, buffer_text(&progress->text));
    buffer_truncate(&progress->text, 0);

    FinishReason finish = progress->finish;
    progress->finish = FINISH_NONE;
    Text rest = buffer_text(&recording->uncut);
    for (size_t size; (size = find_piece(rest)); rest = text_slice(rest, size, rest.size)) {
        buffer_append(&progress->text, rest.data, size);
        answer_write(answer, out);
    }
    progress->finish = finish;
    if (finish) {
        buffer_append_text(&progress->text, rest);
        answer_write(answer, out);
    }
    out->failed |= recording->uncut.failed || progress->text.failed;
    buffer_drop_front(&recording->uncut, recording->uncut.size - rest.size);
}

size_t recording_write_bytes(const Recording *recording) {
    if (!recording->is_background) return 0;
    return recording->answer->strands->progress.text.size * EVENT_BYTES_PER_BYTE;
}

void recording_write(Call *call) {
    Recording *recording = &call->recording;
    if (recording->is_background) {
        recording_write_pieces(recording, &call->output);
    } else {
        answer_write(recording->answer, &call->output);
    }
    recording->must_save = answer_is_complete(recording->answer);
}

// ---- Saving ----

// Items that came without an id get one, now that their response has its own.
static bool recording_name_inputs(Recording *recording, const char *response_id) {
    ArchiveItem *items = BUFFER_ITEMS(&recording->inputs, ArchiveItem);
    for (size_t i = 0; i < BUFFER_COUNT(&recording->inputs, ArchiveItem); i++) {
        if (items[i].id.size) continue;
        char id[RESPONSES_ITEM_ID_BYTES];
        bool is_message = text_starts_with(items[i].json, TEXT("{\"type\":\"message\""));
        responses_name_item(id, is_message ? "msg" : "item", text_of(response_id), false, i);
        items[i].id = text_of(id);
        if (!arena_keep(&recording->arena, &items[i].id)) return false;
    }
    return true;
}

// Appends an ArchiveItem for each.
static void list_outputs(const Reply *reply, Arena *arena, Buffer *outputs) {
    char id[RESPONSES_ITEM_ID_BYTES];
    Buffer json = {0};
    for (size_t i = 0; responses_print_output(reply, i, id, &json); i++) {
        ArchiveItem item = {text_of(id), buffer_text(&json)};
        outputs->failed |=
            json.failed || !arena_keep(arena, &item.id) || !arena_keep(arena, &item.json);
        buffer_append(outputs, &item, sizeof item);
        buffer_free(&json);
    }
}

// A response that is too large to keep is still given to a client that waits for it.
static void recording_end_foreground(Call *call) {
    Reply *reply = &call->recording.answer->reply;
    if (call->error.status && !strcmp(call->error.code, ARCHIVE_NO_ROOM)) {
        responses_mark_stored(reply, false);
        log_warning("%s is not stored: %s", reply->id, call->error.cause.message);
        call->error = (ApiError){0};
    }
    if (!call->error.status) responses_write_end(reply, &call->output);
}

void recording_save(Call *call) {
    Recording *recording = &call->recording;
    const Reply *reply = &recording->answer->reply;
    bool is_new = !recording->has_row && !recording->resumed_id;
    bool has_ended = answer_is_complete(recording->answer);
    Buffer response = {0}, outputs = {0};
    if (is_new || has_ended) responses_print_object(reply, &response);
    if (has_ended) list_outputs(reply, &recording->arena, &outputs);
    if (has_ended && recording->is_background) responses_write_end(reply, &call->output);
    ArchiveUpdate update = {reply->id,
                            .replay.cached_count = recording->replay.cached_count,
                            .response = buffer_text(&response),
                            .outputs = has_ended ? &outputs : NULL,
                            .events =
                                recording->is_background ? buffer_text(&call->output) : TEXT(""),
                            .first_sequence = recording->saved_count};
    if (is_new) {
        update.caller = &call->caller;
        update.previous_id = recording->previous_id;
        update.inputs = &recording->inputs;
        update.replay = recording->replay;
    }
    if (response.failed || outputs.failed || call->output.failed ||
        !recording_name_inputs(recording, reply->id)) {
        api_error_memory(&call->error);
    } else {
        recording->has_row |= archive_save(call->calls->archive, &update, &call->error);
    }
    buffer_free(&response);
    buffer_free(&outputs);
    buffer_free(&recording->inputs);
    arena_free(&recording->arena);
    if (recording->is_background) {
        recording->saved_count = responses_event_count(reply);
        buffer_free(&call->output);
    } else {
        recording_end_foreground(call);
    }
    recording->must_save = false;
    call->is_complete = has_ended && !call->error.status;
}

size_t recording_save_bytes(const Call *call) {
    const Answer *answer = call->recording.answer;
    return answer_is_complete(answer) ? answer_write_bytes(answer) * call->kind->write_factor : 0;
}

size_t recording_held_bytes(const Recording *recording) {
    return recording->whole_body.size + recording->arena.used_bytes + recording->inputs.size +
           recording->uncut.size;
}

void recording_free(Recording *recording) {
    buffer_free(&recording->whole_body);
    buffer_free(&recording->inputs);
    buffer_free(&recording->uncut);
    arena_free(&recording->arena);
}
