// clips MEL_COUNT SOUND FILE
//
// Cuts a recording as for a model. For each clip it prints where it starts, where its speech ends
// and where it ends, in seconds, and writes its window's spectrogram to FILE as floats.
#include <stdio.h>
#include <stdlib.h>

#include "engine/speech/clips.h"

enum { EXIT_USAGE = 2, EXIT_REFUSED = 3 }; // not 1, which is what a sanitizer exits with

static bool write_clips(Text sound, int mel_count, FILE *file, Error *error) {
    static float window[SPEECH_FRAMES * SPEECH_MOST_MELS];
    ClipReader reader;
    bool ok = clip_reader_open(&reader, sound, mel_count, error);
    while (ok && !reader.is_over) {
        Clip clip = {0};
        ok = clip_reader_next(&reader, &clip, error);
        if (!clip.frames.size) continue;
        printf("%.2f %.2f %.9g\n", frame_seconds(clip.first_frame),
               frame_seconds(clip.speech_end_frame), clip.end_seconds);
        spectrogram_make_window(BUFFER_ITEMS(&clip.frames, float),
                                BUFFER_COUNT(&clip.frames, float), mel_count, window);
        fwrite(window, sizeof(float) * mel_count, SPEECH_FRAMES, file);
        buffer_free(&clip.frames);
    }
    clip_reader_close(&reader);
    return ok;
}

int main(int count, char **arguments) {
    FILE *file = count == 4 ? fopen(arguments[3], "wb") : NULL;
    if (!file) return EXIT_USAGE;
    Error error;
    Buffer sound = {0};
    bool ok = sound_load_module(&error) &&
              buffer_read_file(&sound, arguments[2], SIZE_MAX, &error) &&
              write_clips(buffer_text(&sound), (int)strtol(arguments[1], NULL, 10), file, &error);
    if (!ok) fputs(error.message, stderr);
    buffer_free(&sound);
    return fclose(file) || !ok ? EXIT_REFUSED : 0;
}
