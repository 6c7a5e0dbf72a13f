// What goes on with no client: background responses, and the expiry of stored ones.
//
// A Task stands for one background response until its end is in the archive. Its call has no
// exchange, and whoever wants its events reads them from the archive. For the loop's thread.
#pragma once

#include "server/routes/call.h"

// Opens the archive. It blocks, so call it before the loop runs. Borrows the guard.
bool background_open(Calls *calls, const Settings *settings, const Guard *guard, Error *error);
// Computes the responses again that were running when the last server stopped.
void background_resume(Calls *calls);
// Ends all calls, and leaves their responses for the next server. Run the loop dry, then close.
void background_stop(Calls *calls);
void background_close(Calls *calls);

// Takes over a call that was just submitted. Its client is answered once its start is saved.
bool background_adopt(Call *call);
// For a call that has a task.
void background_note_save(Call *call);
void background_note_end(Call *call);

// The response was cancelled or deleted, so its call can end.
void background_abandon(Calls *calls, const char *id);
// Why a response has stopped, if the archive could not be told that it has. Otherwise NULL.
const ApiError *background_find_fault(const Calls *calls, const char *id);
