#include "engine/text/answer.h"

#include "base/common.h"

// A stop string, matched byte by byte as Knuth, Morris and Pratt do, so a long one costs no more.
typedef struct AnswerStop {
    Text text;
    size_t *borders; // for each size of match, the next shorter one that ends the same way
    size_t matched_size;
} AnswerStop;

static size_t stop_advance(const AnswerStop *stop, size_t matched_size, char byte) {
    while (matched_size && stop->text.data[matched_size] != byte)
        matched_size = stop->borders[matched_size];
    return matched_size + (stop->text.data[matched_size] == byte);
}

bool answer_create(Answer *answer, const Text *stops, size_t stop_count, Error *error) {
    *answer = (Answer){0};
    answer->stops = ARENA_NEW(&answer->arena, AnswerStop, stop_count);
    if (!answer->stops) return error_memory(error);
    for (const Text *text = stops; stop_count-- > 0; text++) {
        if (!text->size) continue;
        AnswerStop *stop = &answer->stops[answer->stop_count++];
        stop->text = (Text){arena_copy(&answer->arena, *text), text->size};
        stop->borders = ARENA_NEW(&answer->arena, size_t, text->size);
        if (!stop->text.data || !stop->borders) return error_memory(error);
        for (size_t size = 2; size < text->size; size++) {
            stop->borders[size] = stop_advance(stop, stop->borders[size - 1], text->data[size - 1]);
        }
    }
    return true;
}

void answer_free(Answer *answer) {
    arena_free(&answer->arena);
    buffer_free(&answer->unfinished);
    buffer_free(&answer->held);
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

static void answer_release(Answer *answer, size_t size, Buffer *out) {
    buffer_append(out, answer->held.data, size);
    buffer_drop_front(&answer->held, size);
    out->failed |= answer->held.failed || answer->unfinished.failed;
}

bool answer_add(Answer *answer, Text piece, Buffer *out) {
    Buffer *held = &answer->held;
    buffer_append_text(&answer->unfinished, piece);
    Text bytes = buffer_text(&answer->unfinished);
    size_t at = held->size, whole_size = bytes.size - unfinished_size(bytes);
    buffer_append_utf8(held, text_slice(bytes, 0, whole_size));
    buffer_drop_front(&answer->unfinished, whole_size);

    // Of the stops that this piece completes, the one that starts first counts.
    size_t safe_size = held->size, stop_start = SIZE_MAX;
    for (AnswerStop *stop = answer->stops; stop < answer->stops + answer->stop_count; stop++) {
        size_t end = at;
        while (end < held->size && stop->matched_size < stop->text.size) {
            stop->matched_size = stop_advance(stop, stop->matched_size, held->data[end++]);
        }
        size_t start = end - stop->matched_size;
        safe_size = MIN(safe_size, start);
        if (stop->matched_size == stop->text.size) stop_start = MIN(stop_start, start);
    }
    answer_release(answer, stop_start == SIZE_MAX ? safe_size : stop_start, out);
    return stop_start != SIZE_MAX;
}

void answer_finish(Answer *answer, Buffer *out) {
    buffer_append_utf8(&answer->held, buffer_text(&answer->unfinished));
    buffer_truncate(&answer->unfinished, 0);
    answer_release(answer, answer->held.size, out);
}
