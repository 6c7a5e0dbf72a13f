// OpenAI's Responses dialect, /v1/responses. responses_request.c reads, responses_reply.c writes,
// responses_items.c has the stored form of items, and responses_tools.c turns every kind of tool
// into a plain function, and back. Nothing here knows the archive: by the time a body is read, the
// stored items that it needs have been put into it.
#pragma once

#include "server/api/fields.h"
#include "server/api/transcript.h"

extern const Dialect OPENAI_RESPONSES, OPENAI_INPUT_TOKENS;

// ---- For stored responses ----

// The member of a body that holds the items which its `previous_response_id` stands for.
#define RESPONSES_HISTORY_KEY "previous_items"

enum { RESPONSES_ITEM_ID_BYTES = 80 };

// Where an item is stored.
typedef struct {
    char response_id[48];
    bool is_output;
    size_t position;
} ItemPlace;

// `kind` starts the id, as in "msg".
void responses_name_item(char id[RESPONSES_ITEM_ID_BYTES], const char *kind, Text response_id,
                         bool is_output, size_t position);
// False for an id that is not of this server's making.
bool responses_locate_item(Text id, ItemPlace *place);
// An item_reference, or an item with only an id.
bool responses_is_reference(const Json *item);

// As it was read, with each number's spelling.
void responses_print(const Json *json, Buffer *out);
void responses_print_member(const Json *member, Buffer *out);
// An item as the API lists it, but without its id. The model reads it as it does the original.
void responses_print_input(const Json *item, Buffer *out);
// The same for an item of the output, and its id. False past the last.
bool responses_print_output(const Reply *reply, size_t index, char id[RESPONSES_ITEM_ID_BYTES],
                            Buffer *out);
void responses_print_object(const Reply *reply, Buffer *out);

// A reply that is marked as stored says so. The dialect then leaves its last event, or the whole
// reply, to responses_write_end.
void responses_mark_stored(Reply *reply, bool is_stored);
void responses_write_end(const Reply *reply, Buffer *out);
// How many events have been written.
int64_t responses_event_count(const Reply *reply);
// Takes the first server-sent event off `*events`.
Text responses_take_event(Text *events);

// From the object of a response in progress, that of a failed one or, for NULL, a cancelled one.
void responses_write_stopped(Text object, const ApiError *failure, Buffer *out);
// The event that ends the stream of a response with this failed object, which a NUL follows.
void responses_write_failed(Text object, int64_t sequence, Buffer *out);
// The event that ends a reader's stream while the response itself has not ended.
void responses_write_error_event(const ApiError *error, int64_t sequence, Buffer *out);

// ---- Between this module's files ----

bool responses_read(const Json *json, Arena *arena, Query *query, ApiError *error);
// The type of an input item that holds further tools.
#define RESPONSES_TOOLS_ITEM "additional_tools"
// The body's `tools`, those of such items, and `tool_choice`.
void responses_read_tools(const Fields *body, Transcript *transcript, Query *query);
// A function_call or a custom_tool_call of the input.
void responses_read_call(const Fields *item, Transcript *transcript);

// A tool as the client knows it. It borrows from the body.
typedef struct {
    Text namespace, name;
    bool is_custom;
} ResponsesTool;

// The tool that the model calls `name`.
ResponsesTool responses_find_tool(const Query *query, Text name);
// Whether an entry of `tools` is one that runs on OpenAI's servers, and so is left out.
bool responses_is_hosted(const Json *tool);
