// picture FILE [WIDTH HEIGHT FILTER]
//
// Writes what a tower would see of a file, as a PPM. A refusal goes to the standard error.
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "engine/media/picture.h"

static int number_of(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static bool write_view(Text file, char *resizing[], Error *error) {
    Picture picture;
    if (!picture_load_module(error) || !picture_open(&picture, file, error) ||
        !picture_check(&picture, error))
        return false;
    Size size = resizing[0] ? (Size){number_of(resizing[0]), number_of(resizing[1])} : picture.size;
    Layout layout = layout_whole(size);
    uint8_t *pixels =
        picture_decode_views(&picture, &layout, resizing[0] ? number_of(resizing[2]) : 0, error);
    if (!pixels) return false;
    printf("P6 %d %d 255\n", size.width, size.height);
    fwrite(pixels, 1, size_bytes_of(size), stdout);
    free(pixels);
    return true;
}

int main(int argc, char *argv[]) {
    Buffer file = {0};
    Error error = {.message = "usage: picture FILE [WIDTH HEIGHT FILTER]"};
    bool ok = (argc == 2 || argc == 5) &&
              buffer_read_file(&file, argv[1], 2 * PICTURE_MOST_BYTES, &error) &&
              write_view(buffer_text(&file), argv + 2, &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    buffer_free(&file);
    return ok ? 0 : 3;
}
