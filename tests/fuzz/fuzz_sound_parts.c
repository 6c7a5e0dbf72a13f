// Splits any bytes as each container would be. Parts lie within the file, in order, and end.
#include <stdlib.h>

#include "base/common.h"
#include "engine/media/sound_parts.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    SoundPartTaker *const takers[] = {sound_take_wav, sound_take_flac, sound_take_mp3,
                                      sound_take_ogg, sound_take_mp4,  sound_take_webm};
    const Text file = sound_skip_tags((Text){(const char *)data, size});
    for (size_t i = 0; i < COUNT_OF(takers); i++) {
        Text before = file, rest = file, part;
        for (; rest.size && takers[i](&rest, &part, &(Error){0}); before = rest) {
            if (rest.size >= before.size || rest.data + rest.size != file.data + file.size ||
                part.data < before.data || part.data + part.size > rest.data)
                abort();
        }
    }
    return 0;
}
