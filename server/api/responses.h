// OpenAI's Responses dialect, /v1/responses, without stored state: each request carries its whole
// conversation. responses_request.c reads, responses_reply.c writes, and responses_tools.c turns
// every kind of tool into a plain function, and back.
#pragma once

#include "server/api/fields.h"
#include "server/api/transcript.h"

extern const Dialect OPENAI_RESPONSES;

// Between this module's files.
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
// A custom tool's input, from the function's arguments. It is empty if they were cut short.
cJSON *responses_create_input(Text arguments);
