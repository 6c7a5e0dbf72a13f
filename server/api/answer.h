// Turns what the engine has produced into Events, and has a dialect write them. One thread at a
// time.
#pragma once

#include "server/api/api.h"

// Start from zeroes, and fill `progress` with generation_take.
typedef struct {
    Progress progress;
    bool has_begun;     // the first text is out, or the echo
    size_t next_offset; // in characters
} Answer;

// Whether there is something to write: for a stream any news, and otherwise the end.
bool answer_is_due(const Answer *answer, const Query *query);
// How many tokens answer_write would write log probabilities for.
size_t answer_sample_count(const Answer *answer, const Query *query);
// Writes what is due, and empties the buffers of `progress`. Only a stream can end in FINISH_ERROR.
void answer_write(Answer *answer, const Dialect *dialect, const Reply *reply, Buffer *out);
void answer_free(Answer *answer);
