#include "engine/text/turn/harmony.h"

#include "base/common.h"
#include "engine/text/turn/formats.h"

// A header is read afresh whenever it has grown, so it has a limit.
enum { MAX_HEADER_BYTES = 2 * TURN_MAX_NAME_BYTES };

typedef enum { PART_START, PART_CHANNEL, PART_CONSTRAIN, PART_MESSAGE, PART_WORD, PART_CUT } Part;

// Takes a marker, or else a word, which may be empty.
static Part take_part(Text *text, Text *word) {
    static const char *const markers[] = {HARMONY_START, HARMONY_CHANNEL, HARMONY_CONSTRAIN,
                                          HARMONY_MESSAGE};
    *text = turn_trim_start(*text);
    for (Part part = 0; part < COUNT_OF(markers); part++) {
        Text marker = text_of(markers[part]);
        if (text_starts_with(*text, marker)) {
            *text = text_slice(*text, marker.size, text->size);
            return part;
        }
        if (text_starts_with(marker, *text)) return PART_CUT;
    }
    *word = text_slice(*text, 0, turn_name_size(NULL, *text));
    *text = text_slice(*text, word->size, text->size);
    return text->size ? PART_WORD : PART_CUT;
}

static bool may_be_recipient(Text word) {
    return text_starts_with(word, TEXT("to=")) || text_starts_with(TEXT("to="), word);
}

bool harmony_read_header(Text text, HarmonyHeader *header) {
    *header = (HarmonyHeader){.function = TEXT("")};
    Text rest = text_slice(text, 0, MIN(text.size, MAX_HEADER_BYTES));
    bool has_type = false; // a word that no marker explains, such as "json"
    for (Part previous = PART_WORD, part; previous != PART_MESSAGE; previous = part) {
        Text word = TEXT("");
        part = take_part(&rest, &word);
        bool is_type =
            previous == PART_WORD && word.size &&
            !(part == PART_CUT ? may_be_recipient(word) : text_starts_with(word, TEXT("to=")));
        if (is_type && (has_type || !header->size)) return true;
        has_type |= is_type;
        if (part == PART_CUT) return text.size >= MAX_HEADER_BYTES;
        if (part == PART_WORD && !word.size) return true;
        if (text_starts_with(word, TEXT(HARMONY_TO_FUNCTION))) {
            header->function = text_slice(word, strlen(HARMONY_TO_FUNCTION), word.size);
        } else if (previous == PART_CHANNEL) {
            header->is_analysis = text_starts_with(word, TEXT("analysis"));
        }
        if (!is_type) header->size = (size_t)(rest.data - text.data);
    }
    return true;
}
