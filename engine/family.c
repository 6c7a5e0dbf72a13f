#include "engine/family.h"

#include <stdlib.h>

static const void *family_copy(Family *family, const void *items, size_t count, size_t size) {
    return arena_copy(&family->arena, (Text){items, count * size});
}

Family *family_create(const Request *request, Error *error) {
    Family *family = calloc(1, sizeof *family);
    if (family) {
        family_retain(family);
        family->biases =
            family_copy(family, request->biases, request->bias_count, sizeof(TokenBias));
        family->stop_tokens =
            family_copy(family, request->stop_tokens, request->stop_token_count, sizeof(int32_t));
        family->spelled_tokens = family_copy(family, request->spelled_tokens,
                                             request->spelled_token_count, sizeof(int32_t));
        if (family->biases && family->stop_tokens && family->spelled_tokens &&
            stops_create(&family->stops, request->stops, request->stop_count, &family->arena))
            return family;
    }
    family_release(family);
    error_memory(error);
    return NULL;
}

Family *family_retain(Family *family) {
    family->reference_count++;
    return family;
}

void family_release(Family *family) {
    if (!family || --family->reference_count) return;
    arena_free(&family->arena);
    free(family);
}
