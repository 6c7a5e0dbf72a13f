// Loose calls: those that a model writes without their opening tag, or inside its thought. Such
// text may also be prose about a call, or a draft of one, so the grammar does not hold it to
// anything. It counts as calls only if it is well formed and the answer ends with it. Until that is
// clear, the parser holds it back.
//
// For this folder only, and one thread at a time.
#pragma once

#include "engine/text/grammar/grammar.h"
#include "engine/text/turn/writer.h"

// Defines the rest of an answer from the first loose call on: `loose-calls` as the whole content,
// `late-calls` after prose and, if the model may think, `thought-calls`. The caller defines the
// rules of ordinary calls, and `thought-close`.
void loose_put_rules(Writer *writer);

typedef enum {
    LOOSE_IN_THOUGHT,
    LOOSE_AS_CONTENT,
    LOOSE_AFTER_CONTENT,
    LOOSE_PLACE_COUNT
} LoosePlace;

// Follows text that may turn out to be loose calls. Start from zeroes.
typedef struct {
    Matcher *matchers[LOOSE_PLACE_COUNT]; // each made when it is first needed
    size_t size;                          // how much of the text has fitted so far
    bool failed;                          // for want of memory
} LooseSearch;

// Whether `text` starts with a call's markup and a tool's name, without the opening tag.
Match loose_starts(const TurnPlan *plan, Text text, bool is_last);
// Finds the first place where a call's markup and a tool's name begin, or else the text's end. Only
// `in_thought` does it look for the opening tag too.
Match loose_find(const TurnPlan *plan, Text text, bool in_thought, bool is_last, size_t *start);
// Whether all from there to the answer's end is calls. After MATCH_MAYBE, ask again with more text.
// After MATCH_NO, no loose call is to be looked for in the first `*plain_size` bytes.
Match loose_judge(LooseSearch *search, const TurnPlan *plan, LoosePlace place, Text text,
                  bool is_last, size_t *plain_size);
void loose_free(LooseSearch *search);
