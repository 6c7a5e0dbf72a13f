#include "engine/drafts/grammar_drafter.h"

#include "base/common.h"
#include "kernels/ops/sampling.h"

enum { DOUBT_THAT_STOPS = 3, MOST_DOUBT = 5 };

bool grammar_drafter_create(GrammarDrafter *drafter, const Tokenizer *tokenizer,
                            GrammarCache *grammars, int32_t vocabulary_size, Text grammar,
                            Error *error) {
    *drafter = (GrammarDrafter){tokenizer, matcher_create(grammars, grammar, error),
                                DIVIDE_UP((size_t)vocabulary_size, 32)};
    return drafter->matcher != NULL;
}

void grammar_drafter_free(GrammarDrafter *drafter) {
    matcher_free(drafter->matcher);
    buffer_free(&drafter->masks);
}

// The longest allowed token, if all others only begin its text; or -1. Models prefer long tokens.
static int32_t grammar_drafter_forced_token(const GrammarDrafter *drafter,
                                            const uint32_t *allowed) {
    int32_t forced = -1;
    Text longest = TEXT("");
    for (size_t word = 0; word < drafter->word_count; word++) {
        for (uint32_t bits = allowed[word]; bits; bits &= bits - 1) {
            int32_t token = 32 * (int32_t)word + __builtin_ctz(bits);
            Text piece = tokenizer_piece(drafter->tokenizer, token);
            if (tokenizer_is_end(drafter->tokenizer, token)) return -1; // which needs no row
            if (text_starts_with(longest, piece)) continue;
            if (!text_starts_with(piece, longest)) return -1;
            forced = token, longest = piece;
        }
    }
    return forced;
}

static void grammar_drafter_judge(GrammarDrafter *drafter, const uint32_t *allowed, Draft draft) {
    if (drafter->guess_position == draft.start) return;
    if (drafter->guess_position) {
        bool has_hit = draft.tokens[drafter->guess_position] == drafter->guess;
        drafter->doubt = has_hit ? MAX(drafter->doubt - 1, 0) : MIN(drafter->doubt + 1, MOST_DOUBT);
    }
    drafter->guess = grammar_drafter_forced_token(drafter, allowed);
    drafter->guess_position = drafter->guess < 0 ? 0 : draft.start;
}

int grammar_drafter_draft(GrammarDrafter *drafter, const Matcher *leader, const uint32_t *allowed,
                          Draft draft, double end_seconds) {
    grammar_drafter_judge(drafter, allowed, draft);
    matcher_join(drafter->matcher, leader);
    buffer_truncate(&drafter->masks, 0);
    Error ignored; // the leader will meet it, if the answer goes this way
    int count = 0;
    for (; count < draft.most && clock_seconds() < end_seconds; count++) {
        int32_t *token = &draft.tokens[draft.start + count];
        if (count >= draft.count || !mask_allows(allowed, *token)) {
            draft.count = 0;
            *token = drafter->doubt < DOUBT_THAT_STOPS
                         ? grammar_drafter_forced_token(drafter, allowed)
                         : -1;
        }
        if (*token < 0 || !matcher_accept(drafter->matcher, *token, &ignored)) break;
        allowed = matcher_mask(drafter->matcher, &ignored);
        if (allowed) buffer_append(&drafter->masks, allowed, drafter->word_count * sizeof *allowed);
        if (!allowed || drafter->masks.failed) break;
    }
    return count;
}
