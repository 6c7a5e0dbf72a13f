#include "engine/text/detokenizer.h"

#include "base/common.h"

// A stop string, matched byte by byte as Knuth, Morris and Pratt do, so a long one costs no more.
typedef struct StopString {
    Text text;
    size_t *borders; // for each size of match, the next shorter one that ends the same way
    size_t matched_size;
    int index; // as it was given
} StopString;

static size_t stop_advance(const StopString *stop, size_t matched_size, char byte) {
    while (matched_size && stop->text.data[matched_size] != byte)
        matched_size = stop->borders[matched_size];
    return matched_size + (stop->text.data[matched_size] == byte);
}

bool detokenizer_create(Detokenizer *detokenizer, const Text *stops, size_t stop_count,
                        Error *error) {
    *detokenizer = (Detokenizer){0};
    detokenizer->stops = ARENA_NEW(&detokenizer->arena, StopString, stop_count);
    if (!detokenizer->stops) return error_memory(error);
    for (const Text *text = stops; stop_count-- > 0; text++) {
        if (!text->size) continue;
        StopString *stop = &detokenizer->stops[detokenizer->stop_count++];
        stop->index = (int)(text - stops);
        stop->text = (Text){arena_copy(&detokenizer->arena, *text), text->size};
        stop->borders = ARENA_NEW(&detokenizer->arena, size_t, text->size);
        if (!stop->text.data || !stop->borders) return error_memory(error);
        for (size_t size = 2; size < text->size; size++) {
            stop->borders[size] = stop_advance(stop, stop->borders[size - 1], text->data[size - 1]);
        }
    }
    return true;
}

void detokenizer_free(Detokenizer *detokenizer) {
    arena_free(&detokenizer->arena);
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
    out->failed |= detokenizer->held.failed || detokenizer->unfinished.failed;
}

int detokenizer_add(Detokenizer *detokenizer, Text piece, bool stoppable, Buffer *out) {
    Buffer *held = &detokenizer->held;
    buffer_append_text(&detokenizer->unfinished, piece);
    Text bytes = buffer_text(&detokenizer->unfinished);
    size_t at = held->size, whole_size = bytes.size - unfinished_size(bytes);
    buffer_append_utf8(held, text_slice(bytes, 0, whole_size));
    buffer_drop_front(&detokenizer->unfinished, whole_size);

    // Of the stops that this piece completes, the one that starts first counts.
    size_t safe_size = held->size, stop_start = SIZE_MAX;
    int stop_index = -1;
    for (StopString *stop = detokenizer->stops; stop < detokenizer->stops + detokenizer->stop_count;
         stop++) {
        if (!stoppable) {
            stop->matched_size = 0;
            continue;
        }
        size_t end = at;
        while (end < held->size && stop->matched_size < stop->text.size) {
            stop->matched_size = stop_advance(stop, stop->matched_size, held->data[end++]);
        }
        size_t start = end - stop->matched_size;
        safe_size = MIN(safe_size, start);
        if (stop->matched_size < stop->text.size || start >= stop_start) continue;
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
