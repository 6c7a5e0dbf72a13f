// The feeder gets each running sequence the features of its next picture, and only when a row of
// that has to be computed. It tries the cheapest way first:
//
//     a sequence needs it -> the feeder's thread looks in the tiers ------------------> ready
//                            or loads the tower and decodes -> the engine's thread encodes -^
//
// Sequences that need the same picture share the work. The engine's thread makes all calls.
#pragma once

#include <pthread.h>

#include "engine/generation/generation.h"
#include "engine/pictures/encoder.h"
#include "engine/pictures/features.h"

typedef struct Supply Supply;

// Set the first five, and zero the rest.
typedef struct {
    Encoder *encoder;
    FeatureTiers tiers;
    atomic_uint_fast64_t *decode_count;
    void (*on_news)(void *context); // called on the feeder's thread
    void *context;

    Supply *encoding;    // whose view the encoder has
    Supply *holder;      // that holds back the count of steps
    uint64_t view_count; // that were encoded; the caller may reset it
    int turn_step_count; // that are no longer held back; likewise

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; // for what follows
    pthread_cond_t wanted;
    TAILQ_HEAD(, Supply) supplies;
    enum { ROOT_UNKNOWN, ROOT_WANTED, ROOT_FAILED, ROOT_KNOWN } root_state;
    Error root_error;
    bool is_busy, closing;
} Feeder;

// Stop it even if this fails. Without a tower it starts no thread, and all calls do nothing.
bool feeder_start(Feeder *feeder, Error *error);
void feeder_stop(Feeder *feeder);

// Pages after a picture are named by the tower too, which has to be read once for that. Returns its
// root, or NULL. If `error` is not set then, the feeder is at it.
const PageName *feeder_find_root(Feeder *feeder, Error *error);

// Between steps: serves the running ones of `sequences`, which are generations, and drops what none
// of them needs. It fails those whose picture cannot be had. True if any has got something new.
bool feeder_serve(Feeder *feeder, SequenceList *sequences);
// Whether feeder_encode has anything to do.
bool feeder_has_views(Feeder *feeder);
// For about so long. False if the device has faulted.
bool feeder_encode(Feeder *feeder, double seconds, Error *error);
// Counts a step, or a piece of encoding, towards the model's turn. A sleep may lose a picture that
// is under way, so the count waits until one is done. One that only repeats lost work counts
// nothing.
void feeder_count_step(Feeder *feeder);
// For a sleep: drops all. False as long as its thread is still busy.
bool feeder_vacate(Feeder *feeder);
