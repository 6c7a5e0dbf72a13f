// llama-server's POST /slots/{id}?action=save, restore or erase, on a cache that has no slots.
//
// A saved slot is a file of tokens. To restore it is to put those through the model as a prompt,
// which takes from the cache's tiers whatever they still have.
#pragma once

#include "server/routes/call.h"

// For the loop's thread.
void llama_saves_start(Calls *calls, Exchange *exchange, const Caller *caller);

// Follows a request, so that its `id_slot`, or else slot 0, can be saved later. It belongs to the
// request's call, starts as zeroes, and does nothing without --slot-save-path.
typedef struct {
    bool is_on;
    HistoryKey key;
    History history;
    size_t prompt_count;
} SlotUse;

// In the call's job. It adds the slot's part to the request's salt, in `scratch`.
bool slot_use_start(SlotUse *use, Call *call, const Json *body, TokenList prompt, Request *request,
                    Arena *scratch);
// After each generation_take of the first choice.
void slot_use_follow(SlotUse *use, const Progress *progress);
void slot_use_finish(SlotUse *use, Call *call);
void slot_use_free(SlotUse *use);
