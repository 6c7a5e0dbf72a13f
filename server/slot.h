// A slot: one model under its name, and the state that it is in. It loads on a thread of its own.
//
//   SLOT_EMPTY --slot_load--> SLOT_LOADING --+--> SLOT_READY --slot_close--> SLOT_EMPTY
//                                            +--> SLOT_FAILED
//
// Only the loop's thread may call these or read `state`. The parts of a ready slot may be used from
// any thread.
#pragma once

#include <uv.h>

#include "config/settings.h"
#include "server/api/prompt.h"
#include "server/defaults.h"

typedef enum { SLOT_EMPTY, SLOT_LOADING, SLOT_READY, SLOT_FAILED } SlotState;

typedef struct Slot Slot;

// The owner fills the first group and leaves the rest zero. What it points to outlives the slot.
struct Slot {
    const Settings *settings;
    Workers *workers;
    void (*on_loaded)(Slot *slot); // called on the loop, when the slot is ready or has failed
    void *context;

    SlotState state;
    char name[256];
    int64_t created; // Unix time
    Error error;     // why it failed

    Tokenizer *tokenizer;
    ChatTemplate *chat; // NULL if the model cannot chat
    Error chat_error;   // and then, why not
    Defaults defaults;
    Engine *engine;
    double load_seconds; // without the download

    uv_thread_t loader;
    uv_async_t loaded;
};

// Starts to download and load the model. That cannot be interrupted.
bool slot_load(Slot *slot, uv_loop_t *loop, Error *error);
// The parts of a ready slot that make prompts. Any thread may call it.
Prompter slot_prompter(const Slot *slot);
// Frees the model. The slot must not be loading, and no request may be using it.
void slot_close(Slot *slot);
