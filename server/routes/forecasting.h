// After an answer: has the conversation's next turn forecast in a job, and hands that to the
// engine. No request waits for any of this, and it is left undone where memory or time is short.
// For the loop's thread.
#pragma once

#include "server/api/next_turn.h"
#include "server/routes/call.h"

// For a call that has answered, and is about to end. It may take over `next`, `prompt`, the call's
// generation and its use of the model.
void forecasting_start(Call *call, NextTurn *next, const Choice *choice, Buffer *prompt);
