// A call's pictures: what they add to its body, getting their files, and seeing that they are
// whole.
//
// Fetching and decoding each have a lane. In an earlier one the last two functions fail, and have
// the call's job start again there.
#pragma once

#include "server/routes/call.h"

// Of a body's bytes, those in strings that may be pictures. They cost less to prepare than text.
size_t pictures_count_bytes(Text body);

// In a job, once the query is read. The files live in `scratch`.
bool pictures_load(Call *call, Query *query, Arena *scratch);
// Once the query has its salt too. It decodes nothing for a prompt that is too long anyway.
bool pictures_check(Call *call, const Query *query, size_t prompt_size);
