#include "engine/drafts/ngram_drafter.h"

#include <stdlib.h>
#include <string.h>

#include "base/common.h"

enum { GRAM_TOKENS = 3, MOST_PLACES = 1 << 16, TOKENS_PER_STREAK = 3, MOST_MISSES = 16 };

bool ngram_drafter_create(NgramDrafter *drafter, int capacity, Error *error) {
    size_t count = 1;
    while (count < 2 * (size_t)capacity && count < MOST_PLACES) count *= 2;
    *drafter = (NgramDrafter){calloc(count, sizeof(int32_t)), (uint32_t)count - 1};
    return drafter->places || error_memory(error);
}

void ngram_drafter_free(NgramDrafter *drafter) {
    free(drafter->places);
}

// Files the tokens before `end`, and takes up their earlier occurrence if it follows none.
static void ngram_drafter_look_up(NgramDrafter *drafter, const int32_t *tokens, int end) {
    const int32_t *gram = tokens + end - GRAM_TOKENS;
    uint64_t hash = 0;
    for (int i = 0; i < GRAM_TOKENS; i++) hash = (hash + (uint64_t)gram[i]) * 0x9e3779b97f4a7c15u;
    int32_t *place = &drafter->places[hash >> 32 & drafter->place_mask];
    if (!drafter->source && *place &&
        !memcmp(tokens + *place - GRAM_TOKENS, gram, GRAM_TOKENS * sizeof *gram))
        drafter->source = *place;
    *place = end;
}

int ngram_drafter_follow(NgramDrafter *drafter, const int32_t *tokens, int token_count) {
    while (drafter->seen_count < token_count) {
        bool holds = drafter->source && tokens[drafter->source] == tokens[drafter->seen_count];
        drafter->source = holds ? drafter->source + 1 : 0;
        drafter->streak = holds ? drafter->streak + 1 : 0;
        if (++drafter->seen_count >= GRAM_TOKENS)
            ngram_drafter_look_up(drafter, tokens, drafter->seen_count);
    }
    return TOKENS_PER_STREAK * MAX(0, drafter->streak - drafter->miss_count);
}

// Token by token, since a short period makes the source run into the draft.
void ngram_drafter_write(const NgramDrafter *drafter, int32_t *tokens, int count) {
    for (int i = 0; i < count; i++) tokens[drafter->seen_count + i] = tokens[drafter->source + i];
}

void ngram_drafter_judge(NgramDrafter *drafter, bool has_hit) {
    drafter->miss_count =
        has_hit ? drafter->miss_count / 2 : MIN(drafter->miss_count + 1, MOST_MISSES);
}
