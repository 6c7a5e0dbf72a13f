// Builds a query's messages and tools, in OpenAI's chat shape, for the dialects that cut a
// conversation differently: into items, or into blocks.
//
// Start from zeroes but for the first three members, and always end with transcript_finish. What it
// builds is in the arena, and borrows the texts and JSON that it was given, each of which must have
// a NUL after it. A lack of memory is kept in the error. One thread at a time.
#pragma once

#include "server/api/api.h"

typedef struct {
    Arena *arena;
    PictureList *pictures;
    ApiError *error;
    Buffer messages, tools; // Json
    // The message that is still growing, if it has a role.
    Text role, call_id;
    Buffer content, reasoning;
    Buffer calls; // Json
} Transcript;

// What is added next belongs to `role`. A message of the same role just goes on, since many
// templates refuse two in a row.
void transcript_speak(Transcript *transcript, Text role);
// What is added next is the result of a call.
void transcript_answer(Transcript *transcript, Text call_id);

// Each adds a line. The last two make it the assistant's turn.
void transcript_add_text(Transcript *transcript, Text text);
void transcript_add_reasoning(Transcript *transcript, Text text);
void transcript_add_call(Transcript *transcript, Text id, Text name, Json arguments);

// `parameters` may be NULL.
void transcript_add_tool(Transcript *transcript, Text name, Text description,
                         const Json *parameters, bool strict);
// Of tools with one name, keeps the last definition in the place of the first.
void transcript_drop_redefined_tools(Transcript *transcript);

// Sets the query's `messages` and `rules.tools`, each to NULL if there are none.
void transcript_finish(Transcript *transcript, Query *query);
