// How a model spells tool calls. The grammar and the parser both follow this description:
//
//   opener before_name NAME [id_marker] before_arguments ARGUMENTS [id_member] after_arguments
//              between NAME [id_marker] before_arguments ARGUMENTS [id_member] after_arguments ...
//   end
//
// A format never changes once it is made, so any thread may use it.
#pragma once

#include "engine/text/turn/turn.h"

enum {
    TURN_MAX_OPENERS = 4,
    TURN_MAX_NAME_BYTES = 128,
    TURN_SHORT_ID_BYTES = 9,
    TURN_MAX_ID_BYTES = 64,
    TURN_MAX_INDEX_BYTES = 6,
    TURN_MAX_GAP_BYTES = 32
};

// Markup has these bytes where the model writes a call's id, or its number.
#define HOLE_ID "\x01"
#define HOLE_INDEX "\x02"
#define HOLES HOLE_ID HOLE_INDEX

typedef enum {
    ARGUMENTS_JSON,
    ARGUMENTS_PARAMETERS, // as in ParameterFormat
    ARGUMENTS_DELIMITED,  // as in delimited.h
} ArgumentSyntax;

// What stands between a parameter's name and its value, and after the value.
typedef struct {
    const char *before, *after; // both are NULL if the format lacks this style
    // Of raw text: what it cannot hold, since that ends it. Each starts as `after` does, and the
    // second may be NULL.
    const char *ends[2];
} ValueStyle;

// Arguments as a list, in which `style` is one of the three below:
//
//   before_name NAME style.before VALUE style.after separator before_name NAME ...
//
// So `<parameter=city>Oslo</parameter>` and `city='Oslo', days=3` are both of this kind.
typedef struct {
    const char *before_name, *separator;
    const char *name_end; // the start that every style's `before` has
    ValueStyle literal;   // JSON, and with `is_python` also Python's spelling of it
    ValueStyle text;      // a string as it is, with no escapes
    ValueStyle quoted;    // the same, for strings that hold markup: XML's CDATA
    bool is_python;
} ParameterFormat;

// Whether strings look like other values, so that only the schema tells "12" from 12.
static inline bool turn_has_bare_values(const ParameterFormat *list) {
    return list->text.before && list->literal.before &&
           !strcmp(list->text.before, list->literal.before);
}

struct CallFormat {
    const char *openers[TURN_MAX_OPENERS]; // any of them ends the content
    const char *before_name, *before_arguments, *after_arguments;
    const char *untagged_end; // `after_arguments` without its closing tag, if it has one
    const char *between;      // NULL if there is one call at most
    const char *end;
    const char *id_marker, *id_member; // NULL, or markup with an id that may be left out
    bool has_short_ids;                // of TURN_SHORT_ID_BYTES letters and digits
    bool may_omit_end;
    bool only_at_start;  // no marker sets calls apart, so no content comes before them
    bool is_message;     // all before ARGUMENTS is a header, as in harmony.h
    char name_enders[4]; // the bytes that may follow a name, beside the usual enders
    ArgumentSyntax syntax;
    ParameterFormat parameters; // with ARGUMENTS_PARAMETERS
    const char *delimiter;      // with ARGUMENTS_DELIMITED
};

// No tool's name has one of these, or a blank.
#define TURN_NAME_ENDERS "\"\\<>[]"

#define TURN_BLANKS " \t\r\n"

static inline bool turn_is_blank(char byte) {
    return byte && strchr(TURN_BLANKS, byte);
}

static inline bool turn_starts_as_json(const char *markup) {
    return markup[strspn(markup, "[" TURN_BLANKS)] == '{';
}

// The first byte of what follows a call's arguments, blanks aside; 0 if nothing need follow.
char turn_byte_after_arguments(const CallFormat *format);
// What comes before a call's name if its opening tag is left out.
const char *turn_untagged_start(const CallFormat *format);
// The same for a call that follows another; NULL if there is no tag between calls.
const char *turn_untagged_between(const CallFormat *format);

// A model that nothing steers may write markup with more or fewer blanks. This takes the next word
// of `*markup`, which may be empty. `*has_gap` says whether blanks may follow it: where the markup
// has some, and after a brace.
Text turn_markup_word(Text *markup, bool *has_gap);

Text turn_trim_start(Text text);
Text turn_trim_end(Text text);
// MATCH_MAYBE: it takes more text to tell, and so is never the result for the last.
typedef enum { MATCH_NO, MATCH_YES, MATCH_MAYBE } Match;

// These take what `text` starts with.
Match turn_take_marker(Text *text, Text marker, bool is_last);
// A format's markup, with any blanks where turn_markup_word leaves a gap. Unless `id` is NULL, it
// gets what stands in a HOLE_ID.
Match turn_take_markup(Text *text, const char *markup, bool is_last, Text *id);
Match turn_take_name(const CallFormat *format, Text *text, bool is_last, Text *name);
// Takes all that is certain to come before `marker`, and the marker too if it is there.
bool turn_take_until(Text *text, Text marker, bool is_last, Text *before);
// How much of the start of `text` could be a tool's name. `format` may be NULL.
size_t turn_name_size(const CallFormat *format, Text text);
// The "function" of the tool of this name, or NULL.
const Json *turn_find_function(const Json *tools, Text name);
// Appends `text` as the inside of a JSON string.
void turn_append_escaped(Buffer *out, Text text);
