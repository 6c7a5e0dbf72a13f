// Reads the parts of a message's content, which all dialects spell much alike. A fault is kept in
// the fields' error.
#pragma once

#include "server/api/fields.h"

// What becomes of a part that has no text, unless it is a picture that the model takes.
typedef enum {
    // In the current turn it is refused, since the answer would be about something unseen.
    PART_IS_NEW,
    // In the history it must not make all later turns fail, and gives a placeholder: "[image]".
    PART_IS_HISTORY,
    // An agent cannot help what its tool returns, so the model gets a note on what it is missing.
    PART_IS_RESULT,
} PartPlace;

// How many of a conversation's messages or items are history. The current turn starts with the last
// messages of the user in a row, and includes the calls and results that have followed them.
size_t parts_history_count(const Json *messages);

static inline PartPlace parts_place(size_t message_index, size_t history_count) {
    return message_index < history_count ? PART_IS_HISTORY : PART_IS_NEW;
}

// A picture that the model takes joins `pictures`, and gives its marker.
Text parts_read_text(const Fields *part, PartPlace place, PictureList *pictures);
// The same for `address`, which is or is in the field at hand.
Text parts_add_picture(const Fields *field, Text address, bool is_low_detail,
                       PictureList *pictures);
