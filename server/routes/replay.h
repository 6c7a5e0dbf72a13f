// What a background response needs, beside its body, to come out the same after a restart: its ids
// and time, its seed, the sampling defaults that it got, and its prompt, since a template may print
// the date. For the job that prepares its call.
#pragma once

#include "server/routes/call.h"

// Fills the `replay` of the call's recording.
bool replay_describe(Call *call, const Answer *answer, const Buffer *prompt);
// Puts what that holds in place of what the call has just drawn and rendered.
bool replay_restore(Call *call, Answer *answer, Query *query, Buffer *prompt);
