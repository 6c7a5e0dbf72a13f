// A picture's file, and the limits that it is held to before it is decoded. Any thread may call
// these. Errors say what the picture is or has, to follow its name: "is damaged".
#pragma once

#include "engine/media/module.h"

enum {
    PICTURE_MOST_BYTES = 40 << 20,
    PICTURE_MOST_PIXELS = 128 << 20,
    PICTURE_MOST_SIDE = 65535,
    PICTURE_MOST_SCANS = 100, // of a JPEG, each of which goes over all pixels
    // Debian's ImageMagick takes little more.
    BMP_MOST_PIXELS = 64 << 20,
    BMP_MOST_SIDE = 16000,
};

// It borrows the file.
typedef struct {
    Text file;
    PictureFormat format; // by its first bytes
    Size size;            // upright
    uint8_t digest[32];   // of the file, and of what decodes it
} Picture;

// Before the others. Its error is a whole sentence.
bool picture_load_module(Error *error);

// Decodes nothing.
bool picture_open(Picture *picture, Text file, Error *error);
// Decodes it only to see that it is whole.
bool picture_check(const Picture *picture, Error *error);
// The views, one after another, each as rows of red, green and blue bytes. The caller frees them.
uint8_t *picture_decode_views(const Picture *picture, const Layout *layout, Filter filter,
                              Error *error);

static inline size_t size_bytes_of(Size size) {
    return (size_t)size.width * size.height * 3;
}
