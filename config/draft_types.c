#include "config/draft_types.h"

#include "base/common.h"
#include "base/text.h"

static const struct {
    const char *name;
    unsigned bits;
} TYPES[] = {
    {"none", DRAFT_TYPES_NONE},
    {"draft-simple", 1 << DRAFT_MODEL},
    {"draft-mtp", 1 << DRAFT_MTP | 1 << DRAFT_ASSISTANT},
    {"draft-eagle3", 1 << DRAFT_EAGLE3},
    {"draft-self", 1 << DRAFT_SELF},
    {"draft-dflash", DRAFT_TYPES_LACKING},
    {"draft-dspark", DRAFT_TYPES_LACKING},
};

// pagoda has one drafter of n-grams, which stands in for all of llama-server's.
static unsigned type_bits(Text name) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (text_equal_in_any_case(name, text_of(TYPES[i].name))) return TYPES[i].bits;
    }
    return text_starts_with(name, TEXT("ngram")) ? DRAFT_TYPES_NGRAMS : 0;
}

bool draft_types_read(const char *text, unsigned *types, Error *error) {
    *types = 0;
    for (Text rest = text_of(text); rest.size;) {
        unsigned bits = type_bits(text_trim(text_take_until(&rest, ',')));
        if (!bits)
            return error_set(error, ERROR_INVALID,
                             "expected none, or some of ngram, draft-simple, draft-mtp, "
                             "draft-eagle3 and draft-self, with commas between");
        *types |= bits;
    }
    return true;
}

DraftOptions draft_types_options(unsigned types) {
    types &= ~(unsigned)DRAFT_TYPES_LACKING;
    return (DraftOptions){.has_kinds = types != 0,
                          .kinds = types & (DRAFT_TYPES_NONE - 1),
                          .no_ngrams = types && !(types & DRAFT_TYPES_NGRAMS)};
}
