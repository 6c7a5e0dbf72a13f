#include "engine/text/detokenizer.h"

#include <stdlib.h>

#include "base/common.h"

// A stop string, matched byte by byte as Knuth, Morris and Pratt do, so a long one costs no more.
typedef struct StopString {
    Text text;
    size_t *borders; // for each size of match, the next shorter one that ends the same way
    int index;       // as it was given
} StopString;

static size_t stop_advance(const StopString *stop, size_t matched_size, char byte) {
    while (matched_size && stop->text.data[matched_size] != byte)
        matched_size = stop->borders[matched_size];
    return matched_size + (stop->text.data[matched_size] == byte);
}

bool stops_create(Stops *stops, const Text *texts, size_t count, Arena *arena) {
    *stops = (Stops){.items = ARENA_NEW(arena, StopString, count)};
    if (!stops->items) return false;
    for (const Text *text = texts; count-- > 0; text++) {
        if (!text->size) continue;
        StopString *stop = &stops->items[stops->count++];
        stop->index = (int)(text - texts);
        stop->text = (Text){arena_copy(arena, *text), text->size};
        stop->borders = ARENA_NEW(arena, size_t, text->size);
        if (!stop->text.data || !stop->borders) return false;
        for (size_t size = 2; size < text->size; size++) {
            stop->borders[size] = stop_advance(stop, stop->borders[size - 1], text->data[size - 1]);
        }
    }
    return true;
}

bool detokenizer_create(Detokenizer *detokenizer, Stops stops, Error *error) {
    *detokenizer = (Detokenizer){stops, .matched_sizes = calloc(stops.count + 1, sizeof(size_t))};
    return detokenizer->matched_sizes || error_memory(error);
}

void detokenizer_free(Detokenizer *detokenizer) {
    free(detokenizer->matched_sizes);
    buffer_free(&detokenizer->unfinished);
    buffer_free(&detokenizer->held);
}

// How many bytes at the end of `text` start a character and need more.
static size_t unfinished_size(Text text) {
    for (size_t size = 1; size <= MIN(3, text.size); size++) {
        uint8_t byte = (uint8_t)text.data[text.size - size];
        if (byte >= 0xc0) return size < (byte >= 0xf0 ? 4u : byte >= 0xe0 ? 3u : 2u) ? size : 0;
        if (byte < 0x80) break;
    }
    return 0;
}

static void detokenizer_release(Detokenizer *detokenizer, size_t size, Buffer *out) {
    buffer_append(out, detokenizer->held.data, size);
    buffer_drop_front(&detokenizer->held, size);
    detokenizer->searched_size = detokenizer->held.size;
    out->failed |= detokenizer->held.failed || detokenizer->unfinished.failed;
}

int detokenizer_add(Detokenizer *detokenizer, Text piece, Stoppable stoppable, Buffer *out) {
    Buffer *held = &detokenizer->held;
    buffer_append_text(&detokenizer->unfinished, piece);
    Text bytes = buffer_text(&detokenizer->unfinished);
    size_t whole_size = bytes.size - unfinished_size(bytes);
    buffer_append_utf8(held, text_slice(bytes, 0, whole_size));
    buffer_drop_front(&detokenizer->unfinished, whole_size);
    if (stoppable == STOPPABLE_UNDECIDED) return -1;

    // Of the stops that this piece completes, the one that starts first counts.
    size_t safe_size = held->size, stop_start = SIZE_MAX;
    int stop_index = -1;
    for (size_t i = 0; i < detokenizer->stops.count; i++) {
        const StopString *stop = &detokenizer->stops.items[i];
        size_t *matched_size = &detokenizer->matched_sizes[i];
        if (stoppable == STOPPABLE_NO) {
            *matched_size = 0;
            continue;
        }
        size_t end = detokenizer->searched_size;
        while (end < held->size && *matched_size < stop->text.size) {
            *matched_size = stop_advance(stop, *matched_size, held->data[end++]);
        }
        size_t start = end - *matched_size;
        safe_size = MIN(safe_size, start);
        if (*matched_size < stop->text.size || start >= stop_start) continue;
        stop_start = start;
        stop_index = stop->index;
    }
    detokenizer_release(detokenizer, stop_index < 0 ? safe_size : stop_start, out);
    return stop_index;
}

void detokenizer_finish(Detokenizer *detokenizer, Buffer *out) {
    buffer_append_utf8(&detokenizer->held, buffer_text(&detokenizer->unfinished));
    buffer_truncate(&detokenizer->unfinished, 0);
    detokenizer_release(detokenizer, detokenizer->held.size, out);
}
