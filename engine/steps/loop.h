// The engine's thread. It takes requests and commands from the inbox, plans and runs steps, and
// hands the news back. All that it works with is its own, so it holds no lock meanwhile.
//
// Where it can, it submits a step before it waits for the one before, so that a device which works
// by itself has something to do while the host hands out tokens.
#pragma once

#include "engine/generation/inbox.h"
#include "engine/pictures/encoder.h"

typedef struct Loop Loop;

// Sets `served->cache`. `store` and `remote` may be NULL. All must outlive the loop.
Loop *loop_start(ServedModel *served, const Capacity *capacity, Inbox *inbox, Encoder *encoder,
                 Store *store, Remote *remote, Error *error);
// Every generation must have been released. `loop` may be NULL.
void loop_stop(Loop *loop);
// While the engine sleeps: the device for its next wake, and the root of its pages' keys.
void loop_attach(Loop *loop, Device *device, PageName root);
