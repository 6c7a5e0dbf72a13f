#include "engine/media/sound.h"

#include "base/cancel.h"
#include "engine/media/sound_module.h"

static MediaLibrary library = {"pagoda-sound.so", SOUND_MODULE_NAME,
                               "sound needs the media module, and that needs FFmpeg's libraries"};

static const SoundModule *module(void) {
    return library.functions;
}

bool sound_load_module(Error *error) {
    return media_library_load(&library, error);
}

bool sound_measure(Text file, double most_seconds, double *seconds, Error *error) {
    return module()->measure(file, most_seconds, cancel_check, seconds, error);
}

SoundReader *sound_open(Text file, Error *error) {
    return module()->open(file, error);
}

bool sound_read(SoundReader *reader, float *samples, size_t most, size_t *count, Error *error) {
    return module()->read(reader, samples, most, count, error);
}

void sound_close(SoundReader *reader) {
    if (reader) module()->close(reader);
}
