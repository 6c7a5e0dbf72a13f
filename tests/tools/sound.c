// sound FILE [PIECE_SAMPLES [MOST_SECONDS]]
//
// Writes what a model would hear of a file: its measured seconds as a double, and then its samples
// as floats. A refusal goes to the standard error.
#include "engine/media/sound.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"

enum { MOST_FILE_BYTES = 1 << 30 };

static bool write_samples(Text file, size_t piece_samples, double most_seconds, Error *error) {
    double seconds;
    if (!sound_load_module(error) || !sound_measure(file, most_seconds, &seconds, error))
        return false;
    fwrite(&seconds, sizeof seconds, 1, stdout);
    SoundReader *reader = sound_open(file, error);
    float *samples = calloc(piece_samples, sizeof *samples);
    bool ok = reader && (samples || error_memory(error));
    for (size_t count = piece_samples; ok && count == piece_samples;) {
        ok = sound_read(reader, samples, piece_samples, &count, error);
        fwrite(samples, sizeof *samples, count, stdout);
    }
    free(samples);
    sound_close(reader);
    return ok;
}

int main(int argc, char *argv[]) {
    Buffer file = {0};
    Error error = {.message = "usage: sound FILE [PIECE_SAMPLES [MOST_SECONDS]]"};
    bool ok = argc >= 2 && buffer_read_file(&file, argv[1], MOST_FILE_BYTES, &error) &&
              write_samples(buffer_text(&file), argc > 2 ? strtoul(argv[2], NULL, 10) : SOUND_RATE,
                            argc > 3 ? strtod(argv[3], NULL) : INFINITY, &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    buffer_free(&file);
    return ok ? 0 : error.kind == ERROR_INVALID ? 3 : 4;
}
