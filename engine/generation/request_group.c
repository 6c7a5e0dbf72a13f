#include "engine/generation/request_group.h"

#include <stdlib.h>

#include "engine/sampling/bans.h"

static const void *request_group_copy(RequestGroup *group, const void *items, size_t count,
                                      size_t size) {
    return arena_copy(&group->arena, (Text){items, count * size});
}

static bool request_group_fill(RequestGroup *group, const Request *request) {
    group->biases =
        request_group_copy(group, request->biases, request->bias_count, sizeof(TokenBias));
    group->stop_tokens =
        request_group_copy(group, request->stop_tokens, request->stop_token_count, sizeof(int32_t));
    group->spelled_tokens = request_group_copy(group, request->spelled_tokens,
                                               request->spelled_token_count, sizeof(int32_t));
    group->breakers =
        arena_copy_texts(&group->arena, request->dry.breakers, request->dry.breaker_count);
    group->pictures = request_keep_pictures(request, &group->arena);
    return group->pictures && group->biases && group->stop_tokens && group->spelled_tokens &&
           group->breakers &&
           stops_create(&group->stops, request->stops, request->stop_count, &group->arena);
}

RequestGroup *request_group_create(const Request *request, const Tokenizer *tokenizer,
                                   Error *error) {
    RequestGroup *group = calloc(1, sizeof *group);
    if (!group) {
        error_memory(error);
        return NULL;
    }
    request_group_retain(group);
    if ((request_group_fill(group, request) || error_memory(error)) &&
        bans_create(&group->bans, request, tokenizer, &group->arena, error))
        return group;
    request_group_release(group);
    return NULL;
}

RequestGroup *request_group_retain(RequestGroup *group) {
    group->reference_count++;
    return group;
}

void request_group_release(RequestGroup *group) {
    if (!group || --group->reference_count) return;
    arena_free(&group->arena);
    free(group);
}
