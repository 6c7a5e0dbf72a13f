// The pictures that a body names. While a conversation is read and shaped, each is a *marker* in
// its message's text: a word with a random part, which nobody can type.
//
// A list lives in its request's arena, and borrows from the body. One thread at a time.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "engine/media/picture.h"

enum { QUERY_MAX_PICTURES = 256, MARKER_STEM_BYTES = 39, MARKER_BYTES = MARKER_STEM_BYTES + 3 };

typedef struct {
    Text address; // a URL of any kind, or base64
    bool is_low_detail;
    const char *field; // that has it, as in "messages[0].content[1]"
    Picture picture;   // once it is loaded
} ListedPicture;

// Start from zeroes.
typedef struct {
    Arena *arena; // NULL for a model that reads only text
    ListedPicture *items;
    size_t count;
    size_t spelled_bytes; // of all addresses in the body, also those that were left out
    char stem[MARKER_STEM_BYTES + 1];
} PictureList;

// Returns its marker, which is empty if memory runs out. The list must have room.
Text picture_list_add(PictureList *list, ListedPicture picture);

typedef struct {
    size_t start; // the text's size if there is none
    const ListedPicture *picture;
} Marker;

// The first marker from `start` on.
Marker picture_list_find(const PictureList *list, Text text, size_t start);
// Whether a new line has to part two pieces of a message. Beside a picture none does.
bool picture_list_needs_break(const PictureList *list, Text before, Text after);
