// The listener fills the memory of each running sequence that awaits one, oldest first, by taking
// its sound through the encoder's pass. For the engine's thread.
//
// Few sounds come twice, and their pages are large: 55 MB for a window of whisper-small. So the
// cache keeps a sound until its generation is released, and after that only the last few.
#pragma once

#include "engine/generation/generation.h"
#include "engine/pieces/pieces.h"

enum { LISTENER_KEPT_SOUNDS = 4 };

typedef struct {
    Pieces pieces;           // its device is set while the engine sleeps
    uint64_t encoded_count;  // of sounds; the caller may reset it
    const Generation *heard; // during listener_encode
    int32_t positions[SPEECH_POSITIONS];
    LIST_HEAD(, Generation) claims; // those with a sound that have started and are not released
    PageName kept[LISTENER_KEPT_SOUNDS]; // the sounds of released ones, the newest first
    int kept_count;
} Listener;

// For a model that does not hear too. `capacity` must outlive it.
void listener_init(Listener *listener, const Model *model, const Capacity *capacity);
// Frees what it needs only while it encodes. No sequence may be running.
void listener_rest(Listener *listener);

// The one of `sequences` that listener_encode would work on, or NULL.
Generation *listener_next(const SequenceList *sequences);
// For about so long. It fails the generation if it cannot. False if the device has faulted.
bool listener_encode(Listener *listener, Generation *generation, PagePool *pool, double seconds,
                     Error *error);

// For each generation as it starts, and before it is freed.
void listener_claim(Listener *listener, Generation *generation);
void listener_release(Listener *listener, Generation *generation, Cache *cache);
// Forgets released sounds before the pool would have to evict them, which fills the lower tiers.
void listener_make_room(Listener *listener, Cache *cache, int waiting_count);
