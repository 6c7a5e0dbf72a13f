#include "server/routes/recall.h"

#include <stdio.h>

#include "base/log.h"
#include "server/api/responses.h"

enum {
    MAX_ITEM_ID_BYTES = 256, // a longer one is replaced
    // Of a stored conversation. Each is a row, and all callers wait while those are read or saved.
    MAX_ITEMS = 32768,
};

// ---- The body's own items ----

static void recall_keep_item(Call *call, const Json *item) {
    Recording *recording = &call->recording;
    Buffer json = {0};
    if (!responses_is_reference(item)) responses_print_input(item, &json);
    ArchiveItem kept = {json_text(json_get(item, "id")), buffer_text(&json)};
    if (kept.id.size > MAX_ITEM_ID_BYTES) kept.id = TEXT("");
    bool ok = !json.failed && arena_keep(&recording->arena, &kept.id) &&
              arena_keep(&recording->arena, &kept.json);
    buffer_append(&recording->inputs, &kept, sizeof kept);
    if (!ok || recording->inputs.failed) api_error_memory(&call->error);
    buffer_free(&json);
}

static void recall_keep_input(Call *call, const Json *input) {
    if (json_is(input, JSON_STRING)) {
        const Json members[] = {{JSON_STRING, .key = TEXT("role"), .text = TEXT("user")},
                                {JSON_STRING, .key = TEXT("content"), .text = input->text}};
        recall_keep_item(call, &(Json){JSON_OBJECT, .count = 2, .items = members});
    }
    for (size_t i = 0; json_is(input, JSON_ARRAY) && i < input->count && !call->error.status; i++)
        recall_keep_item(call, &input->items[i]);
}

// ---- Stored items ----

static bool has_references(const Json *input) {
    for (size_t i = 0; json_is(input, JSON_ARRAY) && i < input->count; i++) {
        if (responses_is_reference(&input->items[i])) return true;
    }
    return false;
}

static void recall_print_input(Call *call, const Fields *body, const Json *input, Buffer *out) {
    ApiError *error = &call->error;
    buffer_append_text(out, TEXT("\"input\":["));
    for (size_t i = 0; i < input->count && fields_ok(body) && out->size <= HTTP_MAX_BODY_BYTES;
         i++) {
        if (i) buffer_append_text(out, TEXT(","));
        if (!responses_is_reference(&input->items[i])) {
            responses_print(&input->items[i], out);
            continue;
        }
        Fields item = fields_item(body, input, i);
        const Json *id = fields_require(&item, "id", JSON_STRING);
        if (id && !archive_read_item(call->calls->archive, &call->caller, id->text, out, error))
            snprintf(error->param, sizeof error->param, "input[%zu]", i);
    }
    buffer_append_text(out, TEXT("]"));
}

static void recall_print_history(Call *call, Text previous_id, Buffer *out, size_t *item_count) {
    ApiError *error = &call->error;
    buffer_append_text(out, TEXT(",\"" RESPONSES_HISTORY_KEY "\":"));
    if (archive_read_history(call->calls->archive, &call->caller, previous_id, HTTP_MAX_BODY_BYTES,
                             out, item_count, error))
        return;
    // OpenAI's code, after which some clients send the whole conversation instead.
    if (error->status == STATUS_NOT_FOUND) {
        error->status = STATUS_BAD_REQUEST;
        error->code = "previous_response_not_found";
    }
    snprintf(error->param, sizeof error->param, "previous_response_id");
}

// Adds the items of earlier turns to `*item_count`.
static void recall_print_body(Call *call, const Fields *body, const Json *previous_id,
                              size_t *item_count) {
    Buffer *out = &call->recording.whole_body;
    const Json *input = json_get(body->object, "input");
    for (size_t i = 0; i < body->object->count && fields_ok(body); i++) {
        const Json *member = &body->object->items[i];
        buffer_append(out, i ? "," : "{", 1);
        if (member == input && input->kind == JSON_ARRAY) {
            recall_print_input(call, body, input, out);
        } else {
            responses_print_member(member, out);
        }
    }
    if (previous_id && fields_ok(body))
        recall_print_history(call, previous_id->text, out, item_count);
    buffer_append_text(out, TEXT("}"));
    if (out->failed) api_error_memory(&call->error);
    if (out->size > HTTP_MAX_BODY_BYTES && fields_ok(body)) {
        api_error_set(&call->error, STATUS_TOO_LARGE, "request_too_large",
                      "with its stored items, the request is larger than the limit of %d bytes",
                      HTTP_MAX_BODY_BYTES);
    }
}

// A conversation with too many items is still answered, if it can do without the archive.
static void recall_forgo(Call *call, size_t item_count, bool needs_items) {
    Recording *recording = &call->recording;
    ApiError refusal;
    api_error_set(&refusal, STATUS_TOO_LARGE, "request_too_large",
                  "the conversation has %zu items, and a stored one may have %d", item_count,
                  MAX_ITEMS);
    if (needs_items || recording->is_background) {
        call->error = refusal;
    } else if (recording->is_stored) {
        log_warning("a response is not stored: %s", refusal.cause.message);
        recording->is_stored = false;
    }
}

void recall_read(Call *call, const Json *json) {
    Recording *recording = &call->recording;
    const Fields body = {json, &call->error};
    recording_free(recording); // the job may have run before
    const Json *input = json_get(json, "input");
    const Json *previous_id = fields_get(&body, "previous_response_id", JSON_STRING);
    if (!json_text(previous_id).size) previous_id = NULL;
    bool generates = call->dialect == &OPENAI_RESPONSES;
    bool has_room = call->calls->stores_responses;
    recording->is_stored = generates && fields_bool(&body, "store", true) && has_room;
    recording->is_background = generates && fields_bool(&body, "background", false);
    if (recording->is_background && !recording->is_stored) {
        fields_refuse(&body, "background", "invalid_value", "needs a stored response, but %s",
                      has_room ? "'store' is false" : "--responses-size is 0");
    }
    size_t item_count = json_is(input, JSON_ARRAY) ? input->count : input != NULL;
    bool needs_items = previous_id || has_references(input);
    if (needs_items && item_count <= MAX_ITEMS) {
        if (!fields_ok(&body) || !call_has_reached(call, LANE_ARCHIVE)) return;
        recall_print_body(call, &body, previous_id, &item_count);
    }
    if (item_count > MAX_ITEMS && fields_ok(&body)) recall_forgo(call, item_count, needs_items);
    if (!recording->is_stored || !fields_ok(&body)) return;
    recording->previous_id = json_text(previous_id);
    if (!arena_keep(&recording->arena, &recording->previous_id)) api_error_memory(&call->error);
    recall_keep_input(call, input);
}
