// A family: the generations that one caller asked for together. They share one copy of what their
// request points to, and one part of the engine's places and time.
//
// Any thread may retain and release it. Only the engine's thread changes the rest.
#pragma once

#include <stdatomic.h>

#include "engine/engine.h"
#include "engine/kv/sequence.h"
#include "engine/text/detokenizer.h"

typedef struct {
    atomic_int reference_count;
    Arena arena;
    const TokenBias *biases;
    const int32_t *stop_tokens, *spelled_tokens;
    Stops stops;

    Siblings siblings;
    double mask_seconds; // spent on its grammar's masks, and not yet earned back
} Family;

Family *family_create(const Request *request, Error *error);
Family *family_retain(Family *family);
void family_release(Family *family);
