#include "engine/speculation/scout.h"

#include "base/common.h"
#include "kernels/sampling.h"

enum { DOUBT_THAT_STOPS = 3, MOST_DOUBT = 5 };

bool scout_create(Scout *scout, const Tokenizer *tokenizer, GrammarCache *grammars,
                  int32_t vocabulary_size, Text grammar, Error *error) {
    *scout = (Scout){tokenizer, matcher_create(grammars, grammar, error),
                     DIVIDE_UP((size_t)vocabulary_size, 32)};
    return scout->matcher != NULL;
}

void scout_free(Scout *scout) {
    matcher_free(scout->matcher);
    buffer_free(&scout->masks);
}

// The longest allowed token, if all others only begin its text; or -1. Models prefer long tokens.
static int32_t scout_forced_token(const Scout *scout, const uint32_t *allowed) {
    int32_t forced = -1;
    Text longest = TEXT("");
    for (size_t word = 0; word < scout->word_count; word++) {
        for (uint32_t bits = allowed[word]; bits; bits &= bits - 1) {
            int32_t token = 32 * (int32_t)word + __builtin_ctz(bits);
            Text piece = tokenizer_piece(scout->tokenizer, token);
            if (tokenizer_is_end(scout->tokenizer, token)) return -1; // which needs no row
            if (text_starts_with(longest, piece)) continue;
            if (!text_starts_with(piece, longest)) return -1;
            forced = token, longest = piece;
        }
    }
    return forced;
}

static void scout_judge(Scout *scout, const uint32_t *allowed, Draft draft) {
    if (scout->guess_position == draft.start) return;
    if (scout->guess_position) {
        bool has_hit = draft.tokens[scout->guess_position] == scout->guess;
        scout->doubt = has_hit ? MAX(scout->doubt - 1, 0) : MIN(scout->doubt + 1, MOST_DOUBT);
    }
    scout->guess = scout_forced_token(scout, allowed);
    scout->guess_position = scout->guess < 0 ? 0 : draft.start;
}

int scout_draft(Scout *scout, const Matcher *leader, const uint32_t *allowed, Draft draft,
                double end_seconds) {
    scout_judge(scout, allowed, draft);
    matcher_join(scout->matcher, leader);
    buffer_truncate(&scout->masks, 0);
    Error ignored; // the leader will meet it, if the answer goes this way
    int count = 0;
    for (; count < draft.most && clock_seconds() < end_seconds; count++) {
        int32_t *token = &draft.tokens[draft.start + count];
        if (count >= draft.count || !mask_allows(allowed, *token)) {
            draft.count = 0;
            *token = scout->doubt < DOUBT_THAT_STOPS ? scout_forced_token(scout, allowed) : -1;
        }
        if (*token < 0 || !matcher_accept(scout->matcher, *token, &ignored)) break;
        allowed = matcher_mask(scout->matcher, &ignored);
        if (allowed) buffer_append(&scout->masks, allowed, scout->word_count * sizeof *allowed);
        if (!allowed || scout->masks.failed) break;
    }
    return count;
}
