// How model families spell tool calls. The grammar and the parser both follow these rows:
//
//   opener before_name NAME [id] before_arguments ARGUMENTS [id] after_arguments
//              between NAME [id] before_arguments ARGUMENTS [id] after_arguments ... end
//
// All of it is constant, so any thread may use it.
#pragma once

#include "engine/text/turn/turn.h"

enum {
    TURN_MAX_OPENERS = 4,
    TURN_MAX_NAME_BYTES = 128,
    TURN_ID_BYTES = 9,
    TURN_MAX_GAP_BYTES = 32
};

typedef enum {
    ARGUMENTS_JSON,
    ARGUMENTS_PARAMETERS, // a list of the parameters below
    ARGUMENTS_DELIMITED,  // as in delimited.h
} ArgumentSyntax;

struct CallFormat {
    const char *signs[3];                  // what the source of a template of this format holds
    const char *openers[TURN_MAX_OPENERS]; // any of them ends the content
    const char *before_name, *before_arguments, *after_arguments;
    const char *untagged_end; // `after_arguments` without its closing tag, if it has one
    const char *between;      // NULL if there is one call at most
    const char *end;
    // An id is optional. It follows either the name and `id_marker`, or the arguments and
    // `id_member`, as a JSON string.
    const char *id_marker, *id_member;
    bool only_at_start; // no marker sets calls apart, so no content comes before them
    bool is_message;    // all before ARGUMENTS is a header, as in harmony.h
    ArgumentSyntax syntax;
};

#define PARAMETER_BEFORE_NAME "<parameter="
#define PARAMETER_BEFORE_VALUE ">\n"
#define PARAMETER_AFTER_VALUE "\n</parameter>\n"
// The part of that which a value cannot hold.
#define PARAMETER_END "\n</parameter>"

#define TURN_BLANKS " \t\r\n"

static inline bool turn_is_blank(char byte) {
    return byte && strchr(TURN_BLANKS, byte);
}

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
// A row's markup, with any blanks where turn_markup_word leaves a gap.
Match turn_take_markup(Text *text, const char *markup, bool is_last);
Match turn_take_name(const CallFormat *format, Text *text, bool is_last, Text *name);
// Takes all that is certain to come before `marker`, and the marker too if it is there.
bool turn_take_until(Text *text, Text marker, bool is_last, Text *before);
// Beside blanks, the bytes that could be taken for what follows a tool's name. `format` may be
// NULL.
const char *turn_name_enders(const CallFormat *format);
// How much of the start of `text` is without those.
size_t turn_name_size(const CallFormat *format, Text text);
// The "function" of the tool of this name, or NULL.
const Json *turn_find_function(const Json *tools, Text name);
// Appends `text` as the inside of a JSON string.
void turn_append_escaped(Buffer *out, Text text);
