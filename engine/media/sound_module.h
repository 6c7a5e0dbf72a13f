// What the media module's part for sound, pagoda-sound.so, gives the program. sound.h describes
// the functions.
#pragma once

#include "engine/media/loader.h"
#include "engine/media/sound.h"

typedef struct {
    MediaStart *start;
    // It calls `check` for each frame, and fails if that does.
    bool (*measure)(Text file, double most_seconds, bool (*check)(Error *), double *seconds,
                    Error *error);
    SoundReader *(*open)(Text file, Error *error);
    bool (*read)(SoundReader *reader, float *samples, size_t most, size_t *count, Error *error);
    void (*close)(SoundReader *reader);
} SoundModule;

// The number changes with this interface.
#define SOUND_MODULE_SYMBOL pagoda_sound_1
#define SOUND_MODULE_NAME "pagoda_sound_1"
