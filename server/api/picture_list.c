#include "server/api/picture_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

Text picture_list_add(PictureList *list, ListedPicture picture) {
    if (!list->items) {
        uint64_t random[2];
        if (getentropy(random, sizeof random)) return TEXT("");
        snprintf(list->stem, sizeof list->stem, "PICTURE%016" PRIX64 "%016" PRIX64, random[0],
                 random[1]);
        list->items = ARENA_NEW(list->arena, ListedPicture, QUERY_MAX_PICTURES);
    }
    const char *marker =
        list->items ? arena_printf(list->arena, "%s%03zu", list->stem, list->count) : NULL;
    if (marker) list->items[list->count++] = picture;
    return text_of(marker ?: "");
}

// A template may cut a marker up, and what is left is then text.
Marker picture_list_find(const PictureList *list, Text text, size_t start) {
    for (const char *at;
         list->count && start + MARKER_BYTES <= text.size &&
         (at = memmem(text.data + start, text.size - start - (MARKER_BYTES - MARKER_STEM_BYTES),
                      list->stem, MARKER_STEM_BYTES));) {
        size_t index = 0;
        for (int i = MARKER_STEM_BYTES; i < MARKER_BYTES; i++)
            index = 10 * index + (isdigit((uint8_t)at[i]) ? at[i] - '0' : QUERY_MAX_PICTURES);
        start = (size_t)(at - text.data);
        if (index < list->count) return (Marker){start, &list->items[index]};
        start++;
    }
    return (Marker){text.size};
}

static bool is_marker(const PictureList *list, Text text) {
    return text.size == MARKER_BYTES && picture_list_find(list, text, 0).picture;
}

bool picture_list_needs_break(const PictureList *list, Text before, Text after) {
    return !is_marker(list, after) &&
           !is_marker(
               list, text_slice(before, before.size - MIN(before.size, MARKER_BYTES), before.size));
}
