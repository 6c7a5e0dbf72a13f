// The generations that were asked for together. They share one copy of what their request points
// to, and one part of their caller's places.
//
// Any thread may retain and release it. Only the engine's thread changes the rest.
#pragma once

#include <stdatomic.h>

#include "engine/kv/sequence.h"
#include "engine/requests/request.h"
#include "engine/text/detokenizer.h"
#include "engine/text/tokenizer/tokenizer.h"

typedef struct {
    atomic_int reference_count;
    Arena arena;
    const TokenBias *biases;
    const int32_t *stop_tokens, *spelled_tokens;
    Stops stops;
    const Text *breakers;
    TokenRules bans;
    const PromptPicture *pictures;

    Siblings siblings;
    double mask_seconds; // spent on its grammar's masks, and not yet earned back
} RequestGroup;

RequestGroup *request_group_create(const Request *request, const Tokenizer *tokenizer,
                                   Error *error);
RequestGroup *request_group_retain(RequestGroup *group);
void request_group_release(RequestGroup *group);
