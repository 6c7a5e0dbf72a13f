// What the media module's part for pictures, pagoda-media.so, gives the program. It is loaded only
// for a model that has a tower. Any thread may call it.
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "engine/media/layout.h"
#include "engine/media/loader.h"

typedef enum { PICTURE_JPEG, PICTURE_PNG, PICTURE_WEBP, PICTURE_GIF, PICTURE_BMP } PictureFormat;

// The last three fail if the file is damaged.
typedef struct {
    MediaStart *start;
    // From the header alone, once the picture is turned upright.
    bool (*measure)(PictureFormat format, Text file, Size *size);
    // Decodes it, and keeps nothing.
    bool (*check)(PictureFormat format, Text file);
    // Upright rows of red, green and blue bytes, with white behind what is transparent. Of an
    // animation it takes the first frame. The caller frees them.
    uint8_t *(*decode)(PictureFormat format, Text file, Size size);
} MediaModule;

// The number changes with this interface.
#define MEDIA_MODULE_SYMBOL pagoda_media_1
#define MEDIA_MODULE_NAME "pagoda_media_1"
