#include "server/api/subtitles.h"

#include <math.h>

#define WORD_JOINER "\xe2\x81\xa0"

// What stands for each character that would start markup.
typedef const char *const Escapes[128];

static Escapes VTT_ESCAPES = {['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;"};
// SRT has no escapes. An invisible character keeps players from seeing <i>, {\an8}, \N or -->.
static Escapes SRT_ESCAPES = {['<'] = "<" WORD_JOINER,
                              ['{'] = "{" WORD_JOINER,
                              ['\\'] = "\\" WORD_JOINER,
                              ['>'] = WORD_JOINER ">"};

static void write_time(double seconds, char point, Buffer *out) {
    long ms = lround(seconds * 1000);
    buffer_printf(out, "%02ld:%02ld:%02ld%c%03ld", ms / 3600000, ms / 60000 % 60, ms / 1000 % 60,
                  point, ms % 1000);
}

// On one line, since an empty one would end the cue.
static void write_line(Text text, Escapes escapes, Buffer *out) {
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        const char *escape = byte < ' ' ? " " : byte < 128 ? escapes[byte] : NULL;
        buffer_append_text(out, escape ? text_of(escape) : text_slice(text, i, i + 1));
    }
}

static void write_cues(const Transcript *transcript, bool is_srt, Buffer *out) {
    for (size_t i = 0, number = 0; i < BUFFER_COUNT(&transcript->segments, Segment); i++) {
        const Segment *segment = &BUFFER_ITEMS(&transcript->segments, Segment)[i];
        Text text = text_trim(text_slice(buffer_text(&transcript->text), segment->offset,
                                         segment->offset + segment->size));
        if (!text.size) continue;
        if (is_srt) buffer_printf(out, "%zu\n", ++number);
        write_time(segment->start_seconds, is_srt ? ',' : '.', out);
        buffer_append_text(out, TEXT(" --> "));
        write_time(segment->end_seconds, is_srt ? ',' : '.', out);
        buffer_append_text(out, TEXT("\n"));
        write_line(text, is_srt ? SRT_ESCAPES : VTT_ESCAPES, out);
        buffer_append_text(out, TEXT("\n\n"));
    }
}

void subtitles_write_srt(const Transcript *transcript, Buffer *out) {
    write_cues(transcript, true, out);
}

void subtitles_write_vtt(const Transcript *transcript, Buffer *out) {
    buffer_append_text(out, TEXT("WEBVTT\n\n"));
    write_cues(transcript, false, out);
}
